//! The video instructions, which CUDA's `__vadd4`, `__vsadu4` and similar intrinsics compile to.

use super::compare::{ORDERS, holds};
use super::integer::field;
use super::{Compute, Scalar};
use crate::decode::Decoder;
use crate::error::Result;
use crate::syntax::Operand;
use crate::types::Type::{self, *};

/// A video instruction on `parts` parts of each register: four bytes, two halves or one selected field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Video {
    op: VideoOperation,
    parts: u32,
    /// Whether d, a and b are signed.
    signed: [bool; 3],
    saturate: bool,
    /// Whether the parts are added to `c`. Otherwise they replace those of `c`.
    accumulate: bool,
    /// For each part: its bit field in d, if it has one, and the bit fields of its operands in `b:a`.
    fields: [(Option<BitField>, BitField, BitField); 4],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum VideoOperation {
    Add,
    Sub,
    Average,
    AbsoluteDifference,
    Min,
    Max,
    Set(u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct BitField {
    start: u8,
    bits: u8,
}

impl BitField {
    fn nth(index: u32, bits: u32) -> Self {
        Self { start: (index * bits) as u8, bits: bits as u8 }
    }

    fn read(self, a: u32, b: u32, signed: bool) -> i64 {
        let value = field(if self.start < 32 { a } else { b }, u32::from(self.start % 32), self.bits.into(), signed);
        if signed { value.into() } else { (value as u32).into() }
    }
}

pub(crate) fn decode(decoder: &mut Decoder, parts: u32) -> Result<()> {
    use VideoOperation::*;
    let name = decoder.opcode[1..].trim_end_matches(['2', '4']);
    let op = match name {
        "add" => Add,
        "sub" => Sub,
        "avrg" => Average,
        "absdiff" => AbsoluteDifference,
        "min" => Min,
        "max" => Max,
        _ => Set(decoder.require_choice(&ORDERS)?),
    };
    let mut is_signed = || decoder.ty(&[U32, S32]).map(Type::is_signed);
    let signed = [name != "set" && is_signed()?, is_signed()?, is_signed()?];
    // With `.sat`, `.min`, `.max` or a selector on d, an H100 does not compute what the manual says for one part.
    let accumulate = decoder.flag("add");
    let saturate = parts > 1 && name != "set" && decoder.flag("sat");

    let mut selected: [Vec<BitField>; 3] = Default::default();
    for (i, fields) in selected.iter_mut().enumerate() {
        let (operand, selector) = match decoder.operand()? {
            Operand::Name(name, selector) => (Operand::Name(name, None), *selector),
            other => (other.clone(), None),
        };
        let Some(parsed) = selection(selector, parts, i).filter(|_| (parts, i) != (1, 0) || selector.is_none()) else {
            return decoder.problem(format!("`.{}` is not supported on this operand", selector.unwrap_or_default()));
        };
        *fields = parsed;
        if i == 0 {
            decoder.outputs = decoder.write(&operand, B32)?;
        } else {
            let rows = decoder.read(&operand, B32)?;
            decoder.inputs.extend(rows);
        }
    }
    if parts > 1 || accumulate {
        decoder.push_input(B32)?;
    }
    let fields = std::array::from_fn(|i| {
        let i = i % parts as usize;
        let target = BitField::nth(i as u32, 32 / parts);
        (selected[0].contains(&target).then_some(target), selected[1][i], selected[2][i])
    });
    decoder.scalar(Scalar::Video(Video { op, parts, signed, saturate, accumulate, fields }))
}

/// The bit fields that `.b3210` or `.h1` names, lowest part first, for operand 0 (d), 1 (a) or 2 (b).
fn selection(selector: Option<&str>, parts: u32, operand: usize) -> Option<Vec<BitField>> {
    let first = if operand == 2 { parts } else { 0 };
    let Some(selector) = selector else {
        return Some((0..parts).map(|i| BitField::nth(first + i, 32 / parts)).collect());
    };
    let (bits, digits) =
        selector.strip_prefix('b').map(|digits| (8, digits)).or_else(|| Some((16, selector.strip_prefix('h')?)))?;
    let per_register = 32 / bits;
    let (radix, first) =
        if parts == 1 { (per_register, if operand == 2 { per_register } else { 0 }) } else { (2 * per_register, 0) };
    let fields = digits.chars().rev().map(|digit| Some(BitField::nth(first + digit.to_digit(radix)?, bits)));
    let fits = (parts == 1 || per_register == parts) && (digits.len() as u32 == parts || operand == 0 && parts > 1);
    fields.collect::<Option<_>>().filter(|_| fits)
}

impl VideoOperation {
    fn apply(self, a: i64, b: i64) -> i64 {
        match self {
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Average => (a + b + i64::from(a + b >= 0)) >> 1,
            Self::AbsoluteDifference => (a - b).abs(),
            Self::Min => a.min(b),
            Self::Max => a.max(b),
            Self::Set(outcomes) => holds(outcomes, a, b).into(),
        }
    }
}

impl Video {
    pub(super) fn compute(self) -> Compute {
        Compute::by_lane(move |(a, b, c): (u32, u32, u32)| {
            let [signed, a_signed, b_signed] = self.signed;
            self.fields[..self.parts as usize].iter().fold(c, |c, &(target, x, y)| {
                let Some(BitField { start, bits }) = target else { return c };
                let mut value = self.op.apply(x.read(a, b, a_signed), y.read(a, b, b_signed));
                if self.saturate {
                    let least = if signed { -1 << (bits - 1) } else { 0 };
                    value = value.clamp(least, least + (1 << bits) - 1);
                }
                let mask = (u32::MAX >> (32 - bits)) << start;
                if self.accumulate { c.wrapping_add(value as u32) } else { c & !mask | (value as u32) << start & mask }
            })
        })
    }
}
