//! The video instructions, which CUDA's `__vadd4`, `__vsadu4` and their kin compile to.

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
    op: Operation,
    parts: u32,
    /// Whether d, a and b are signed.
    signed: [bool; 3],
    saturate: bool,
    /// Whether the parts are added to `c`. Otherwise they replace those of `c`.
    accumulate: bool,
    /// For each part: its place in d, if it has one, and the places of its operands in `b:a`.
    places: [(Option<Place>, Place, Place); 4],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Operation {
    Add,
    Sub,
    Average,
    Distance,
    Min,
    Max,
    Set(u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Place {
    start: u8,
    bits: u8,
}

impl Place {
    fn nth(index: u32, bits: u32) -> Self {
        Self { start: (index * bits) as u8, bits: bits as u8 }
    }

    fn read(self, a: u32, b: u32, signed: bool) -> i64 {
        let value = field(if self.start < 32 { a } else { b }, u32::from(self.start % 32), self.bits.into(), signed);
        if signed { value.into() } else { (value as u32).into() }
    }
}

pub(crate) fn decode(d: &mut Decoder, parts: u32) -> Result<()> {
    use Operation::*;
    let name = d.opcode[1..].trim_end_matches(['2', '4']);
    let op = match name {
        "add" => Add,
        "sub" => Sub,
        "avrg" => Average,
        "absdiff" => Distance,
        "min" => Min,
        "max" => Max,
        _ => Set(d.required(&ORDERS)?),
    };
    let mut is_signed = || d.ty(&[U32, S32]).map(Type::is_signed);
    let signed = [name != "set" && is_signed()?, is_signed()?, is_signed()?];
    // With `.sat`, `.min`, `.max` or a selector on d, an H100 does not compute what the manual says for one part.
    let (accumulate, saturate) = (d.flag("add"), parts > 1 && name != "set" && d.flag("sat"));

    let mut selected: [Vec<Place>; 3] = Default::default();
    for (i, places) in selected.iter_mut().enumerate() {
        let (operand, selector) = match d.operand()? {
            Operand::Name(name, selector) => (Operand::Name(name, None), *selector),
            other => (other.clone(), None),
        };
        let Some(parsed) = selection(selector, parts, i).filter(|_| (parts, i) != (1, 0) || selector.is_none()) else {
            return d.problem(format!("`.{}` is not supported on this operand", selector.unwrap_or_default()));
        };
        *places = parsed;
        if i == 0 {
            d.outputs = d.write(&operand, B32)?;
        } else {
            let rows = d.read(&operand, B32)?;
            d.inputs.extend(rows);
        }
    }
    if parts > 1 || accumulate {
        let c = d.input(B32)?;
        d.inputs.extend(c);
    }
    let places = std::array::from_fn(|i| {
        let i = i % parts as usize;
        let target = Place::nth(i as u32, 32 / parts);
        (selected[0].contains(&target).then_some(target), selected[1][i], selected[2][i])
    });
    d.scalar(Scalar::Video(Video { op, parts, signed, saturate, accumulate, places }))
}

/// The places that `.b3210` or `.h1` names, lowest part first, for operand 0 (d), 1 (a) or 2 (b).
fn selection(selector: Option<&str>, parts: u32, operand: usize) -> Option<Vec<Place>> {
    let first = if operand == 2 { parts } else { 0 };
    let Some(selector) = selector else { return Some((0..parts).map(|i| Place::nth(first + i, 32 / parts)).collect()) };
    let (bits, digits) =
        selector.strip_prefix('b').map(|d| (8, d)).or_else(|| Some((16, selector.strip_prefix('h')?)))?;
    let own = 32 / bits;
    let (reach, first) = if parts == 1 { (own, if operand == 2 { own } else { 0 }) } else { (2 * own, 0) };
    let places = digits.chars().rev().map(|digit| Some(Place::nth(first + digit.to_digit(reach)?, bits)));
    let fits = (parts == 1 || own == parts) && (digits.len() as u32 == parts || operand == 0 && parts > 1);
    places.collect::<Option<_>>().filter(|_| fits)
}

impl Operation {
    fn apply(self, a: i64, b: i64) -> i64 {
        match self {
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Average => (a + b + i64::from(a + b >= 0)) >> 1,
            Self::Distance => (a - b).abs(),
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
            self.places[..self.parts as usize].iter().fold(c, |c, &(target, x, y)| {
                let Some(Place { start, bits }) = target else { return c };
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
