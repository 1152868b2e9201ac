//! `mma.sync` over fragments.

use lanescope_layout::atom::{MmaAtom, Shape};
use lanescope_sim::Type::{Bf16, E4m3, E5m2, F16, F32, S8, S32, Tf32, U8};

use super::registers::{vector, whole_registers};
use super::{Kernel, Tensor};
use crate::{Result, refuse};

impl Kernel {
    /// `c += a · bᵀ` on the tensor cores, for fragments of the shapes (values, M, N), (values, M, K) and (values, N,
    /// K). Their element types and their numbers of values choose the instruction, whose M is 16.
    #[track_caller]
    pub fn gemm(&mut self, c: &Tensor, a: &Tensor, b: &Tensor) -> Result<()> {
        self.begin([c, a, b])?;
        let names = [c, a, b].map(Tensor::name);
        let extents = [c, a, b].map(Tensor::extents);
        let (values, [m, n, k]) = match extents.each_ref().map(Vec::as_slice) {
            [&[vc, m, n], &[va, ma, k], &[vb, nb, kb]] if (m, n, k) == (ma, nb, kb) => ([vc, va, vb], [m, n, k]),
            _ => refuse!("the fragments {names:?} have the extents {extents:?}, which make no product"),
        };
        // A warp holds a 16×8 C, a 16×k A and an 8×k B.
        let atom_k = 4 * values[2];
        let types = [c, a, b].map(Tensor::ty);
        let target = match types {
            [F32 | F16, F16, F16] | [F32, Bf16, Bf16] | [F32, Tf32, Tf32] | [S32, S8 | U8, S8 | U8] => Some(80),
            [F32, E4m3 | E5m2, E4m3 | E5m2] if atom_k == 32 => Some(89),
            _ => None,
        };
        let shape = Shape::new(16, 8, atom_k as usize);
        let [c_type, a_type, b_type] = types.map(|ty| ty.name());
        let exists = values[..2] == [4, 2 * values[2]] && MmaAtom::dense(shape, a.ty().bits() as usize).is_some();
        let Some(target) = target.filter(|_| exists) else {
            refuse!("no mma takes {values:?} values a lane of {c_type}, {a_type} and {b_type}, as {names:?} have")
        };
        self.target = self.target.max(target);
        self.code.comment(format!("{} += {} * {}", names[0], names[1], names[2]));

        let mut operands = |tensor: &Tensor, values: i64| {
            let bytes = tensor.register_bytes()?;
            let atoms = bytes.chunks((values * tensor.bytes()) as usize);
            Result::Ok(atoms.map(|bytes| vector(&self.code.gather_words(bytes))).collect::<Vec<_>>())
        };
        let a = operands(a, values[1])?;
        let b = operands(b, values[2])?;
        let accumulators = c.register_bytes()?;
        let Some(accumulators) =
            accumulators.chunks(4 * c.bytes() as usize).map(whole_registers).collect::<Option<Vec<_>>>()
        else {
            refuse!("the values of `{}` do not lie in their registers in the order of an accumulator", names[0])
        };
        let [m, n, k] = [m, n, k].map(|extent| extent as usize);
        for step in 0..k {
            for (i, c) in accumulators.iter().map(|accumulator| vector(accumulator)).enumerate() {
                let a = &a[i % m + m * step];
                let b = &b[i / m + n * step];
                self.code.emit(format!(
                    "mma.sync.aligned.{shape}.row.col.{c_type}.{a_type}.{b_type}.{c_type} {c}, {a}, {b}, {c}"
                ));
            }
            self.code.check_length()?;
        }
        Ok(())
    }
}
