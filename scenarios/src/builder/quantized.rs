//! Weights of four bits.

use lanescope_sim::Type;

use super::code::RegisterClass;
use super::registers::whole_registers;
use super::{Kernel, Tensor};
use crate::{Result, refuse};

/// The truth table of `a & b | c`, for `lop3`.
const AND_OR: u8 = 0xf0 & 0xcc | 0xaa;

impl Kernel {
    /// Widens each word of `codes` to the next eight values of `to`, as `(code - 8) × scale` with the next element of
    /// `scales`. All three are in registers: `codes` of `U8`, and the others both of `F16` or of `Bf16`.
    ///
    /// Value `2r + h` comes from nibble `r + 4h` of its word, so one shift and one mask give a register of two values.
    #[track_caller]
    pub fn dequantize(&mut self, to: &Tensor, codes: &Tensor, scales: &Tensor) -> Result<()> {
        self.begin([to, codes, scales])?;
        let names = [to, codes, scales].map(Tensor::name);
        // A code in the last bits of 1024 in f16, or of 128 in bf16, is added to that number.
        let base = match [to, codes, scales].map(Tensor::ty) {
            [Type::F16, Type::U8, Type::F16] => 1024.0,
            [Type::Bf16, Type::U8, Type::Bf16] => 128.0,
            _ => refuse!("{names:?} must hold f16, u8 and f16, or bf16, u8 and bf16"),
        };
        let words = codes.register_bytes()?;
        let factors = scales.register_bytes()?;
        let fits = |pairs: &Vec<String>| pairs.len() == words.len() && 2 * factors.len() == words.len();
        let Some(pairs) = whole_registers(&to.register_bytes()?).filter(fits).filter(|_| words.len() % 4 == 0) else {
            refuse!("{names:?} must have four whole registers and a scale for each four bytes of codes")
        };
        if to.storage.space == scales.storage.space {
            refuse!("the registers `{}` cannot be scaled by themselves", names[0]);
        }
        let code = &mut self.code;
        let name = to.ty().name();
        code.comment(format!("{} = ({} - 8) * {}", names[0], names[1], names[2]));
        let [base, one, offset, zero] = [base, 1.0, -base - 8.0, -0.0].map(|number| {
            let pair = format!("{:#x}", to.ty().nearest(number).unwrap_or(0) * 0x10001);
            code.pure(RegisterClass::Word, "mov.b32", [pair.as_str().into()])
        });
        for ((word, factor), pairs) in words.chunks(4).zip(factors.chunks(2)).zip(pairs.chunks(4)) {
            let word = code.gather(word, None);
            let factor = code.gather(&[factor, factor].concat(), None);
            for (pair, shift) in pairs.iter().zip([0, 4, 8, 12]) {
                let [shifted, biased, centred] = [(); 3].map(|()| code.temporary(RegisterClass::Word));
                code.emit(format!("shr.u32 {shifted}, {word}, {shift}"));
                code.emit(format!("lop3.b32 {biased}, {shifted}, 0x000f000f, {base}, {AND_OR:#x}"));
                // Before Hopper, `fma` is the only arithmetic on bf16.
                code.emit(format!("fma.rn.{name}x2 {centred}, {biased}, {one}, {offset}"));
                code.emit(format!("fma.rn.{name}x2 {pair}, {centred}, {factor}, {zero}"));
            }
        }
        Ok(())
    }
}
