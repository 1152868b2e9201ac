//! Constant folding: which instructions `ptxas` evaluates when all their operands are constants, and with what result.
//!
//! `ptxas` leaves all other instructions to the GPU. The difference shows when a result feeds an approximate
//! instruction, which is correctly rounded only for a constant, or is a factor that could fuse across basic blocks.

use crate::float::{Format, Rounding};
use crate::ir::Rows;
use crate::scalar::Scalar;
use crate::scalar::bits::Bits;
use crate::scalar::convert::{Conversion, Convert};
use crate::scalar::float::{Arithmetic, Clamp, Float};
use crate::scalar::integer::{Addend, Integer, ProductPart};
use crate::scalar::moves::Move;
use crate::types::Type::*;

/// The output rows, if `ptxas` folds the instruction. Approximate instructions are folded by `of_constant` instead.
pub(super) fn evaluate(scalar: Scalar, inputs: &[u32], outputs: usize) -> Option<Rows<u32>> {
    if !is_foldable(scalar) {
        return None;
    }
    let operand = inputs.iter().take(2).rfold(0, |bits, &row| bits << 32 | u64::from(row));
    let folded_nan = match scalar {
        Scalar::Float(float) => signed_nan(float, operand),
        Scalar::Convert(Convert::Number(conversion)) => converted_nan(conversion, operand),
        _ => None,
    };
    Some(match folded_nan {
        Some(bits) => [bits as u32, (bits >> 32) as u32].into_iter().take(outputs).collect(),
        None => scalar.compute(outputs).evaluate(inputs, outputs).iter().copied().collect(),
    })
}

fn is_foldable(scalar: Scalar) -> bool {
    match scalar {
        Scalar::Integer(op, ty) => match op {
            Integer::Div | Integer::Rem | Integer::Sad | Integer::Dot { .. } | Integer::Saturating(Addend::High) => {
                false
            }
            Integer::Min { relu: true } | Integer::Max { relu: true } => false,
            _ => !ty.is_packed() && (op, ty.bits()) != (Integer::Mad(ProductPart::High), 64),
        },
        Scalar::Bits(op, _) => !matches!(op, Bits::Lop3(_) | Bits::Mask { .. } | Bits::Extend { .. }),
        Scalar::Move(op) => !matches!(op, Move::Permute(_)),
        Scalar::Float(Float { op, ty, rounding, ftz, clamp }) => match op {
            Arithmetic::Add | Arithmetic::Sub | Arithmetic::Mul => match rounding {
                None => matches!(ty, F32 | F64),
                Some(named) => (ty, named, clamp) == (F32, Rounding::Nearest, Clamp::None),
            },
            Arithmetic::Neg | Arithmetic::Abs => match ty {
                F32 | F64 => true,
                F16 | F16x2 => !ftz,
                _ => (op, ty) == (Arithmetic::Neg, Bf16),
            },
            Arithmetic::Extreme { nan: false, xor_sign: false, .. } => matches!(ty, F32 | F64),
            _ => false,
        },
        Scalar::Compare(_, ty) => !ty.is_float() || matches!(ty, F32 | F64),
        Scalar::Convert(Convert::Extend(_)) => true,
        Scalar::Convert(Convert::Number(conversion)) => is_foldable_conversion(conversion),
        Scalar::Convert(Convert::Pack(_)) | Scalar::Approximate(_) | Scalar::Video(_) => false,
    }
}

fn is_foldable_conversion(Conversion { to, from, rounding, clamp, finite, .. }: Conversion) -> bool {
    let is_nearest = rounding == Rounding::Nearest;
    match (to, from) {
        _ if !to.is_float() && !from.is_float() => true,
        _ if !to.is_float() => to.bits() > 8 && to != S16 && (is_nearest || rounding == Rounding::Zero),
        (F32, F16 | Bf16 | F32) | (F64, F16 | Bf16 | F32 | F64) => true,
        (F32, _) => is_nearest && (from == F64 || from.bits() <= 32),
        (F16 | Bf16, F32 | F64) | (F16x2, F32) => is_nearest && !finite && clamp != Clamp::Relu,
        _ => rounding == Rounding::NearestAway,
    }
}

/// `neg` and `abs` change the sign of a constant NaN, where a GPU gives its own NaN.
fn signed_nan(Float { op, ty, .. }: Float, operand: u64) -> Option<u64> {
    let format = ty.element().format().filter(|_| matches!(ty, F32 | F64 | F16x2))?;
    let sign = if ty.is_packed() { 0x8000_8000 } else { format.sign() };
    let bits = match op {
        Arithmetic::Neg => operand ^ sign,
        Arithmetic::Abs => operand & !sign,
        _ => return None,
    };
    if ty == F32 { format.is_nan(bits).then(|| format.quieted(bits)) } else { Some(bits) }
}

/// A constant NaN goes from and to 16 bits by way of the f32 NaN that has all ones.
fn converted_nan(Conversion { to, from, rounding, clamp, .. }: Conversion, operand: u64) -> Option<u64> {
    let is_nan = from.format()?.is_nan(from.integer(operand) as u64) && clamp == Clamp::None;
    match (to, from) {
        (F64, F16 | Bf16) => Some(0x7fff_ffff_e000_0000),
        (F32, Bf16) if rounding == Rounding::Nearest => Some(Format::F32.nan()),
        (F16 | Bf16, F64) => Some(Format::F16.nan()),
        _ => None,
    }
    .filter(|_| is_nan)
}
