//! `setp`, `set`, `slct` and `testp`.

use super::bits::Bits;
use super::float::fast_path::flushed;
use super::kernel::LaneValue;
use super::moves::{Move, WORDS};
use super::{Compute, Scalar};
use crate::decode::Decoder;
use crate::error::Result;
use crate::ir::{Input, Reg};
use crate::syntax::Operand;
use crate::types::Type::{self, *};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Compare {
    /// A predicate that holds if the outcome of comparing `a` with `b` is in the set. A packed type gives two
    /// predicates.
    Order { outcomes: u8, ftz: bool },
    /// A predicate that holds if the class of `a` is in the set.
    Class(u8),
}

const LESS: u8 = 1;
const EQUAL: u8 = 2;
const GREATER: u8 = 4;
const UNORDERED: u8 = 8;

const ZERO: u8 = 1;
const SUBNORMAL: u8 = 2;
const NORMAL: u8 = 4;
const INFINITE: u8 = 8;
const NAN: u8 = 16;

#[rustfmt::skip]
pub(super) const ORDERS: [(&str, u8); 6] = [
    ("eq", EQUAL), ("ne", LESS | GREATER), ("lt", LESS), ("le", LESS | EQUAL), ("gt", GREATER), ("ge", GREATER | EQUAL),
];
const UNSIGNED_ORDERS: [(&str, u8); 4] = [("lo", LESS), ("ls", LESS | EQUAL), ("hi", GREATER), ("hs", GREATER | EQUAL)];
#[rustfmt::skip]
const FLOAT_ORDERS: [(&str, u8); 8] = [
    ("equ", UNORDERED | EQUAL), ("neu", !EQUAL), ("ltu", UNORDERED | LESS), ("leu", !GREATER),
    ("gtu", UNORDERED | GREATER), ("geu", !LESS), ("num", !UNORDERED), ("nan", UNORDERED),
];
const COMPARABLE: &[Type] = &[B16, B32, B64, U16, U32, U64, S16, S32, S64, F32, F64, F16, F16x2, Bf16, Bf16x2];

/// Reads `a, b` and `c` of `setp` or `set`. Gives the two predicates: for a packed type those of its halves, else
/// that of the comparison and that of its opposite.
fn predicates(decoder: &mut Decoder, ty: Type) -> Result<[Reg; 2]> {
    let type_specific: &[_] = if ty.is_float() { &FLOAT_ORDERS } else { &UNSIGNED_ORDERS };
    let outcomes = decoder.choice(type_specific).map_or_else(|| decoder.require_choice(&ORDERS), Ok)?;
    let order = Compare::Order { outcomes, ftz: ty.is_float() && decoder.flag("ftz") };
    let combine = decoder.choice(&[("and", Bits::And), ("or", Bits::Or), ("xor", Bits::Xor)]);
    let inputs = [decoder.input(ty)?, decoder.input(ty)?].concat();
    let results = if ty.is_packed() {
        decoder.temporary(Scalar::Compare(order, ty), &inputs)
    } else {
        let [holds] = decoder.temporary(Scalar::Compare(order, ty), &inputs);
        [holds, decoder.negated(holds.into())]
    };
    let Some(combine) = combine else { return Ok(results) };
    let c = decoder.input(Pred)?[0];
    Ok(results.map(|result| decoder.temporary::<1>(Scalar::Bits(combine, Pred), &[result.into(), c])[0]))
}

pub(crate) fn setp(decoder: &mut Decoder) -> Result<()> {
    let ty = decoder.ty(COMPARABLE)?;
    let targets = match decoder.operand()? {
        Operand::Pair(pair) => [decoder.write(&pair[0], Pred)?, decoder.write(&pair[1], Pred)?].concat(),
        target => decoder.write(target, Pred)?.to_vec(),
    };
    let results = predicates(decoder, ty)?.map(Input::from);
    decoder.emit_scalar(Scalar::COPY, &targets, &results[..targets.len()]);
    Ok(())
}

pub(crate) fn set(decoder: &mut Decoder) -> Result<()> {
    let to = decoder.ty(&[U16, S16, U32, S32, F32, F16, F16x2, Bf16, Bf16x2])?;
    let ty = decoder.ty(COMPARABLE)?;
    let target = decoder.output(to)?;
    let true_value = Input::Immediate(to.format().map_or(u32::MAX, |format| format.one() as u32));
    let [low, high] = predicates(decoder, ty)?
        .map(|holds| decoder.word(Scalar::Move(Move::Select), &[true_value, Input::ZERO, holds.into()]));
    if ty.is_packed() {
        decoder.emit_scalar(Scalar::Move(Move::Pack { parts: 2 }), &target, &[low, high])
    } else {
        decoder.emit_scalar(Scalar::COPY, &target, &[low])
    }
    Ok(())
}

pub(crate) fn slct(decoder: &mut Decoder) -> Result<()> {
    let ty = decoder.ty(WORDS)?;
    let condition_type = decoder.ty(&[S32, F32])?;
    let order = Compare::Order { outcomes: GREATER | EQUAL, ftz: condition_type == F32 && decoder.flag("ftz") };
    let c = decoder.signature(ty, &[ty, ty])?.input(condition_type)?[0];
    let [holds] = decoder.temporary(Scalar::Compare(order, condition_type), &[c, Input::ZERO]);
    decoder.inputs.push(holds.into());
    decoder.scalar(Scalar::Move(Move::select(ty)))
}

pub(crate) fn testp(decoder: &mut Decoder) -> Result<()> {
    let classes = decoder.require_choice(&[
        ("finite", ZERO | SUBNORMAL | NORMAL),
        ("infinite", INFINITE),
        ("number", !NAN),
        ("notanumber", NAN),
        ("normal", ZERO | NORMAL),
        ("subnormal", SUBNORMAL),
    ])?;
    let ty = decoder.ty(&[F32, F64])?;
    decoder.signature(Pred, &[ty])?.scalar(Scalar::Compare(Compare::Class(classes), ty))
}

#[inline(always)]
pub(super) fn holds<T: PartialOrd>(outcomes: u8, a: T, b: T) -> bool {
    let less = a < b;
    let equal = a == b;
    let greater = a > b;
    let wants = |outcome: u8| outcomes & outcome != 0;
    (less & wants(LESS))
        | (equal & wants(EQUAL))
        | (greater & wants(GREATER))
        | (!(less | equal | greater) & wants(UNORDERED))
}

fn ordered<T: LaneValue + PartialOrd>(outcomes: u8) -> Compute {
    Compute::new(move |(a, b): (T, T)| holds(outcomes, a, b))
}

impl Compare {
    pub(crate) const NOT_EQUAL: Self = Self::Order { outcomes: LESS | GREATER, ftz: false };

    pub(super) fn compute(self, ty: Type) -> Compute {
        match (self, ty.format()) {
            (Self::Class(classes), format) => Compute::by_lane(move |a: u64| {
                format.is_some_and(|format| {
                    let class = match format.magnitude(a) {
                        0 => ZERO,
                        magnitude if magnitude < format.smallest_normal() => SUBNORMAL,
                        magnitude if magnitude < format.infinity() => NORMAL,
                        magnitude if magnitude == format.infinity() => INFINITE,
                        _ => NAN,
                    };
                    classes & class != 0
                })
            }),
            (Self::Order { outcomes, ftz }, Some(format)) if ty.element().bits() == 16 => {
                let key = move |bits: u32| {
                    let bits = if ftz { format.flushed(bits.into()) } else { bits.into() };
                    let magnitude = if format.is_nan(bits) { f32::NAN } else { format.magnitude(bits) as f32 };
                    if bits & format.sign() == 0 { magnitude } else { -magnitude }
                };
                let half = move |a: u32, b: u32| holds(outcomes, key(a), key(b));
                Compute::by_lane(move |(a, b): (u32, u32)| (half(a, b), half(a >> 16, b >> 16)))
            }
            (Self::Order { outcomes, ftz }, _) => match ty {
                F32 if ftz => Compute::new(move |(a, b): (f32, f32)| holds(outcomes, flushed(a), flushed(b))),
                F32 => ordered::<f32>(outcomes),
                F64 => ordered::<f64>(outcomes),
                S16 => ordered::<i16>(outcomes),
                S32 => ordered::<i32>(outcomes),
                S64 => ordered::<i64>(outcomes),
                B16 | U16 => ordered::<u16>(outcomes),
                B32 | U32 => ordered::<u32>(outcomes),
                _ => ordered::<u64>(outcomes),
            },
        }
    }
}
