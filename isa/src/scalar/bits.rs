//! Logic, shifts and bit fields, on integers and predicates.

use super::compare::Compare;
use super::integer::{INTEGERS, Int};
use super::{Compute, Scalar};
use crate::decode::Decoder;
use crate::error::Result;
use crate::ir::Input;
use crate::syntax::Operand;
use crate::types::Type::{self, *};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Bits {
    And,
    Or,
    Xor,
    /// `cnot`, which gives 1 for 0 and otherwise 0.
    IsZero,
    /// Any function of three bits, by its truth table.
    Lop3(u8),
    ShiftLeft,
    ShiftRight,
    /// `shf`: 32 bits of the shifted pair `b:a`.
    Funnel {
        left: bool,
        clamp: bool,
    },
    Count,
    LeadingZeros,
    Reverse,
    /// `bfind`: the highest bit that is no sign bit, or the shift that brings it to the top.
    Find {
        shift: bool,
    },
    /// `fns`
    FindNth,
    Extract,
    Insert,
    /// `bmsk`
    Mask {
        clamp: bool,
    },
    /// `szext`
    Extend {
        clamp: bool,
    },
}

const MODES: &[(&str, bool)] = &[("clamp", true), ("wrap", false)];
const UNTYPED: &[Type] = &[B16, B32, B64];
const FIELD_TYPES: &[Type] = &[U32, U64, S32, S64];

pub(crate) fn logic(decoder: &mut Decoder, op: Bits) -> Result<()> {
    let ty = decoder.ty(&[Pred, B16, B32, B64])?;
    decoder.signature(ty, &[ty, ty])?.scalar(Scalar::Bits(op, ty))
}

pub(crate) fn not(decoder: &mut Decoder) -> Result<()> {
    let ty = decoder.ty(&[Pred, B16, B32, B64])?;
    decoder.signature(ty, &[ty])?;
    decoder.inputs.extend(std::iter::repeat_n(Input::Immediate(if ty == Pred { 1 } else { u32::MAX }), ty.rows()));
    decoder.scalar(Scalar::Bits(Bits::Xor, ty))
}

pub(crate) fn lop3(decoder: &mut Decoder) -> Result<()> {
    let combine = decoder.choice(&[("and", Bits::And), ("or", Bits::Or)]);
    decoder.ty(&[B32])?;
    let (to, predicate) = match (decoder.operand()?, combine) {
        (Operand::Pair(pair), Some(combine)) => (&pair[0], Some((&pair[1], combine))),
        (_, Some(_)) => return decoder.problem("`.and` and `.or` need a predicate among the results, as in `d|p`"),
        (to, None) => (to, None),
    };
    let to = decoder.write(to, B32)?;
    let inputs = [decoder.input(B32)?[0], decoder.input(B32)?[0], decoder.input(B32)?[0]];
    let table = decoder.immediate(0..=255)? as u8;
    let [result] = decoder.temporary(Scalar::Bits(Bits::Lop3(table), B32), &inputs);
    if let Some((predicate, combine)) = predicate {
        let [nonzero] = decoder.temporary(Scalar::Compare(Compare::NOT_EQUAL, B32), &[result.into(), Input::ZERO]);
        let predicate = decoder.write(predicate, Pred)?;
        let other = decoder.input(Pred)?[0];
        decoder.emit_scalar(Scalar::Bits(combine, Pred), &predicate, &[nonzero.into(), other]);
    }
    decoder.emit_scalar(Scalar::COPY, &to, &[result.into()]);
    Ok(())
}

/// Decodes the instructions of this family that have no decoder of their own.
pub(crate) fn decode(decoder: &mut Decoder) -> Result<()> {
    let any = [UNTYPED, INTEGERS].concat();
    let (op, types): (Bits, &[Type]) = match decoder.opcode {
        "cnot" => (Bits::IsZero, UNTYPED),
        "shl" => (Bits::ShiftLeft, UNTYPED),
        "shr" => (Bits::ShiftRight, &any),
        "shf" => (
            Bits::Funnel {
                left: decoder.require_choice(&[("l", true), ("r", false)])?,
                clamp: decoder.require_choice(MODES)?,
            },
            &[B32],
        ),
        "popc" => (Bits::Count, &[B32, B64]),
        "clz" => (Bits::LeadingZeros, &[B32, B64]),
        "brev" => (Bits::Reverse, &[B32, B64]),
        "bfind" => (Bits::Find { shift: decoder.flag("shiftamt") }, FIELD_TYPES),
        "fns" => (Bits::FindNth, &[B32]),
        "bfe" => (Bits::Extract, FIELD_TYPES),
        "bfi" => (Bits::Insert, &[B32, B64]),
        "bmsk" => (Bits::Mask { clamp: decoder.require_choice(MODES)? }, &[B32]),
        _ => (Bits::Extend { clamp: decoder.require_choice(MODES)? }, &[U32, S32]),
    };
    let ty = decoder.ty(types)?;
    match op {
        Bits::IsZero | Bits::Reverse => decoder.signature(ty, &[ty]),
        Bits::Count | Bits::LeadingZeros | Bits::Find { .. } => decoder.signature(U32, &[ty]),
        Bits::Funnel { .. } | Bits::FindNth | Bits::Extract => decoder.signature(ty, &[ty, U32, U32]),
        Bits::Insert => decoder.signature(ty, &[ty, ty, U32, U32]),
        _ => decoder.signature(ty, &[ty, U32]),
    }?
    .scalar(Scalar::Bits(op, ty))
}

/// A mask of the lowest `count` bits.
#[inline(always)]
fn ones(count: u32) -> u64 {
    !u64::MAX.unbounded_shl(count)
}

fn clamp_or_wrap(count: u32, clamp: bool) -> u32 {
    if clamp { count.min(32) } else { count & 31 }
}

impl Bits {
    pub(super) fn compute(self, ty: Type) -> Compute {
        type Three = (u32, u32, u32);
        type Pair = (u32, u32);
        match (self, ty.rows()) {
            (Self::And, 1) => Compute::new(|(a, b): Pair| a & b),
            (Self::Or, 1) => Compute::new(|(a, b): Pair| a | b),
            (Self::Xor, 1) => Compute::new(|(a, b): Pair| a ^ b),
            (Self::And, _) => Compute::new(|(a, b): (Pair, Pair)| (a.0 & b.0, a.1 & b.1)),
            (Self::Or, _) => Compute::new(|(a, b): (Pair, Pair)| (a.0 | b.0, a.1 | b.1)),
            (Self::Xor, _) => Compute::new(|(a, b): (Pair, Pair)| (a.0 ^ b.0, a.1 ^ b.1)),
            (Self::ShiftLeft, 1) => Compute::new(|(a, n): Pair| a.unbounded_shl(n)),
            (Self::ShiftLeft, _) => Compute::new(|(a, n): (u64, u32)| a.unbounded_shl(n)),
            (Self::ShiftRight, _) => match ty {
                S16 => Compute::new(|(a, n): (i16, u32)| i32::from(a).unbounded_shr(n)),
                S32 => Compute::new(|(a, n): (i32, u32)| a >> n.min(31)),
                S64 => Compute::new(|(a, n): (i64, u32)| a >> n.min(63)),
                B16 | U16 => Compute::new(|(a, n): (u16, u32)| u32::from(a).unbounded_shr(n)),
                B32 | U32 => Compute::new(|(a, n): Pair| a.unbounded_shr(n)),
                _ => Compute::new(|(a, n): (u64, u32)| a.unbounded_shr(n)),
            },
            (Self::Lop3(table), _) => Compute::new(move |(a, b, c): Three| {
                let literal = |x: u32, set: u32| if set != 0 { x } else { !x };
                let minterm = |i: u32| literal(a, i & 4) & literal(b, i & 2) & literal(c, i & 1);
                (0..8).fold(0, |result, i| result | (minterm(i) & u32::from(table >> i & 1).wrapping_neg()))
            }),
            (Self::Funnel { left, clamp }, _) => Compute::new(move |(pair, n): (u64, u32)| {
                (pair >> if left { 32 - clamp_or_wrap(n, clamp) } else { clamp_or_wrap(n, clamp) }) as u32
            }),
            (Self::IsZero, _) => Compute::by_lane(move |a: u64| u64::from(ty.integer(a) == 0)),
            (Self::Count, _) => Compute::by_lane(move |a: u64| ty.integer(a).count_ones()),
            (Self::LeadingZeros, _) => {
                Compute::by_lane(move |a: u64| ty.integer(a).leading_zeros() - (128 - ty.bits()))
            }
            (Self::Reverse, _) => Compute::by_lane(move |a: u64| a.reverse_bits() >> (64 - ty.bits())),
            (Self::Find { shift }, _) => Compute::by_lane(move |a: u64| {
                let position = ty.integer(a).max(!ty.integer(a)).checked_ilog2();
                position.map_or(u32::MAX, |position| if shift { ty.bits() - 1 - position } else { position })
            }),
            (Self::FindNth, _) => Compute::by_lane(|(mask, base, n): (u32, u32, i32)| find_nth(mask, base, n)),
            (Self::Extract, 1) if ty == U32 => {
                Compute::new(|(a, start, n): Three| a.unbounded_shr(start & 0xff) & !u32::MAX.unbounded_shl(n & 0xff))
            }
            (Self::Extract, 1) => Compute::new(|(a, start, n): (i32, u32, u32)| {
                let unused = 32 - (n & 0xff).min(32);
                (a >> (start & 0xff).min(31)).unbounded_shl(unused) >> unused.min(31)
            }),
            (Self::Extract, _) => Compute::by_lane(move |(a, start, n): (u64, u32, u32)| {
                extend((ty.integer(a) >> start.min(64)) as u64, n, ty.is_signed())
            }),
            (Self::Insert, 1) => {
                Compute::new(|(a, b, start, n): (u32, u32, u32, u32)| insert(a, b, start & 0xff, n & 0xff))
            }
            (Self::Insert, _) => Compute::by_lane(|(a, b, start, n): (u64, u64, u32, u32)| insert(a, b, start, n)),
            (Self::Mask { clamp }, _) => Compute::by_lane(move |(start, n): Pair| {
                (ones(clamp_or_wrap(n, clamp)) << clamp_or_wrap(start, clamp)) as u32
            }),
            (Self::Extend { clamp }, _) => {
                Compute::by_lane(move |(a, n): Pair| extend(a.into(), clamp_or_wrap(n, clamp), ty.is_signed()) as u32)
            }
        }
    }
}

/// The lowest `count` bits of `value`, sign-extended or zero-extended.
fn extend(value: u64, count: u32, signed: bool) -> u64 {
    let negative = signed && count > 0 && value >> (count.min(64) - 1) & 1 == 1;
    if negative { value | !ones(count) } else { value & ones(count) }
}

#[inline(always)]
fn insert<T: Int>(field: T, into: T, start: u32, count: u32) -> T {
    let mask = ones(count).unbounded_shl(start);
    T::wrap((into.get() as u64 & !mask | (field.get() as u64).unbounded_shl(start) & mask).into())
}

/// The position of the `n`-th set bit from `base` up, or down for a negative `n`; for 0, `base` if it is set.
fn find_nth(mask: u32, base: u32, n: i32) -> u32 {
    let is_set = |position: &u32| mask.unbounded_shr(*position) & 1 == 1;
    let found = match n {
        0 => Some(base).filter(is_set),
        1.. => (base..32).filter(is_set).nth(n as usize - 1),
        _ => (0..=base.min(31)).rev().filter(is_set).nth(n.unsigned_abs() as usize - 1),
    };
    found.unwrap_or(u32::MAX)
}
