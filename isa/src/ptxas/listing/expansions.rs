//! The machine instructions that each computation expands to, as `ptxas` 13.0 has them for sm_90.

use super::{Kind, Pipe};
use crate::gpu::{Cost, Speeds};
use crate::scalar::Scalar;
use crate::scalar::approximate::{Approximate, SpecialFunction};
use crate::scalar::bits::Bits;
use crate::scalar::convert::{Conversion, Convert};
use crate::scalar::float::Arithmetic;
use crate::scalar::integer::{Addend, Integer, ProductPart};
use crate::scalar::moves::Move;
use crate::types::Type;

/// A class of machine instructions with the same cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum CostClass {
    Add,
    Logic,
    /// A comparison whose predicate guards the instructions after it in a chain.
    Test,
    Multiply,
    /// An instruction with a result of 64 bits, which takes two passes.
    Wide,
    Float,
    Half,
    Double,
    Special,
    DivideF32,
    DivideF64,
    Divide64,
}

/// The form of a computation, which decides whether it can be combined with an instruction that uses its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pattern {
    /// `x + constant`
    Offset,
    /// `x | constant`, which in an address is an offset.
    Mask,
    /// `x + y`
    Sum,
    /// `x << constant`
    Scale,
    /// `x × y`
    Product,
    /// A conversion from 32 bits to 64.
    Widening,
    /// A function of the bits of up to three operands.
    Bitwise,
    Comparison,
    /// `-x` and `|x|`
    SignModifier,
    /// Arithmetic whose operands may be negated or made absolute at no cost.
    TakesSignModifiers,
    /// A conversion from f32 to 16 bits.
    Narrowing,
    /// Two halves in a register.
    Pair,
    Other,
}

/// A computation's pattern, and a chain of instructions of which each uses the result of the one before. An empty chain
/// means that the result is the operand.
pub(super) type Expansion = (Pattern, &'static [CostClass]);

use CostClass::*;

/// The part of a 32-bit division that depends only on the divisor.
pub(super) const INTEGER_RECIPROCAL: &[CostClass] = &[Logic, Special, Special, Add, Special, Add, Multiply, Multiply];
/// The rest: an estimate of the quotient, its remainder, two corrections, and the result for a divisor of zero.
const QUOTIENT: &[CostClass] = &[Wide, Add, Multiply, Test, Add, Test, Add, Logic];
/// The same for magnitudes, and then the sign.
const SIGNED_QUOTIENT: &[CostClass] = &[Logic, Wide, Add, Multiply, Test, Add, Test, Add, Logic, Add, Logic];

impl CostClass {
    pub(super) fn on(self, speeds: &Speeds) -> (Kind, Cost) {
        match self {
            Add => (Kind::Either, speeds.logic),
            Logic | Test => (Kind::Compute(Pipe::Logic), speeds.logic),
            Multiply => (Kind::Compute(Pipe::Multiply), speeds.multiply),
            Wide => (Kind::Compute(Pipe::Multiply), speeds.wide),
            Float => (Kind::Compute(Pipe::Float), speeds.float),
            Half => (Kind::Compute(Pipe::Float), speeds.half),
            Double => (Kind::Compute(Pipe::Double), speeds.double),
            Special => (Kind::Compute(Pipe::Special), speeds.special),
            DivideF32 => (Kind::Routine(Pipe::Special), speeds.divide_f32),
            DivideF64 => (Kind::Routine(Pipe::Double), speeds.divide_f64),
            Divide64 => (Kind::Routine(Pipe::Logic), speeds.divide_64),
        }
    }
}

impl Pattern {
    /// Whether an instruction with this pattern can take the operands of one with the pattern `other`, in place of that
    /// instruction's result.
    pub(super) fn absorbs(self, other: Self) -> bool {
        use Pattern::*;
        matches!(
            (self, other),
            (Offset | Sum, Offset | Sum | Scale | Product)
                | (Scale | Product | Sum, Widening)
                | (Scale, Scale)
                | (Bitwise | Mask, Bitwise | Mask | Comparison)
                | (TakesSignModifiers | Comparison, SignModifier)
                | (Pair, Narrowing)
        )
    }

    /// Whether `ptxas` repeats such a computation in each of several uses, and does not share its result.
    pub(super) fn is_repeated(self, outputs: usize) -> bool {
        match self {
            Self::Sum | Self::Bitwise => false,
            Self::Product => outputs > 1,
            _ => true,
        }
    }
}

/// The expansion of a computation. `constant` gives the value of an input row that is a constant.
pub(super) fn expansion(scalar: Scalar, outputs: usize, constant: impl Fn(usize) -> Option<u32>) -> Expansion {
    let has_constant = |ty: Type| constant(0).or(constant(ty.rows())).is_some();
    let each_row = |chain: &'static [CostClass; 2]| &chain[..outputs.min(2)];
    match scalar {
        Scalar::Move(Move::Copy | Move::Unpack { parts: ..=2 }) => (Pattern::Other, &[]),
        Scalar::Move(Move::Pack { parts: ..=2 }) => (Pattern::Pair, &[Logic]),
        Scalar::Move(Move::Pack { .. } | Move::Unpack { .. }) => (Pattern::Other, &[Logic; 3]),
        // A choice may also become a guarded move.
        Scalar::Move(Move::Select | Move::SelectF32) => (Pattern::TakesSignModifiers, each_row(&[Add; 2])),
        Scalar::Move(_) => (Pattern::Other, each_row(&[Logic; 2])),
        Scalar::Integer(op, ty) => match (op, ty.rows() > 1) {
            (Integer::Add | Integer::Sub | Integer::Neg, _) => (
                if has_constant(ty) { Pattern::Offset } else { Pattern::Sum },
                if outputs > 1 { &[Logic, Add] } else { &[Add] },
            ),
            (Integer::Mad(part @ (ProductPart::Low | ProductPart::Wide)), false) => {
                let pattern = if constant(2) == Some(0) { Pattern::Product } else { Pattern::Other };
                (pattern, if part == ProductPart::Wide { &[Wide] } else { &[Multiply] })
            }
            (Integer::Mad(ProductPart::Low), true) => (Pattern::Other, &[Multiply, Multiply, Multiply, Add]),
            (Integer::Mad(_), true) => (Pattern::Other, &[Multiply; 8]),
            (Integer::Div | Integer::Rem, true) => (Pattern::Other, &[Divide64]),
            (Integer::Div | Integer::Rem, _) if constant(1).is_some() => (Pattern::Other, &[Multiply, Logic, Add, Add]),
            (Integer::Div | Integer::Rem, _) if ty.is_signed() => (Pattern::Other, SIGNED_QUOTIENT),
            (Integer::Div | Integer::Rem, _) => (Pattern::Other, QUOTIENT),
            (Integer::Mad(_), _) => (Pattern::Other, &[Wide]),
            (Integer::Mad24 { .. } | Integer::Dot { .. }, _) => (Pattern::Other, &[Multiply]),
            (Integer::Carrying(Addend::Plus | Addend::Minus), _) => (Pattern::Other, &[Add]),
            (_, true) => (Pattern::Other, &[Logic; 4]),
            _ => (Pattern::Other, &[Logic]),
        },
        Scalar::Bits(op, ty) => match op {
            // Any use of a predicate may negate it.
            Bits::Xor if ty == Type::Pred && has_constant(ty) => (Pattern::Other, &[]),
            Bits::IsZero if ty == Type::Pred => (Pattern::Other, &[]),
            Bits::Or if has_constant(ty) => (Pattern::Mask, &[Logic]),
            Bits::And | Bits::Or | Bits::Xor | Bits::Lop3(_) => (Pattern::Bitwise, each_row(&[Logic; 2])),
            Bits::ShiftLeft if constant(ty.rows()).is_some() => (Pattern::Scale, each_row(&[Add, Logic])),
            // The bits above a narrow value are cleared first.
            Bits::ShiftRight if ty.bits() < 32 => (Pattern::Other, &[Logic; 2]),
            Bits::Count | Bits::LeadingZeros | Bits::Reverse | Bits::Find { .. } => (Pattern::Other, &[Special]),
            Bits::Extract | Bits::Insert => (Pattern::Bitwise, &[Logic; 2]),
            _ => (Pattern::Other, each_row(&[Logic; 2])),
        },
        Scalar::Float(float) => match (float.op, float.ty) {
            (Arithmetic::Div | Arithmetic::Rcp | Arithmetic::Sqrt, Type::F64) => (Pattern::Other, &[DivideF64]),
            (Arithmetic::Div | Arithmetic::Rcp | Arithmetic::Sqrt, _) => (Pattern::Other, &[DivideF32]),
            (Arithmetic::Neg | Arithmetic::Abs, _) => (Pattern::SignModifier, &[Float]),
            (_, Type::F64) => (Pattern::TakesSignModifiers, &[Double]),
            (Arithmetic::Extreme { .. } | Arithmetic::CopySign, _) => (Pattern::TakesSignModifiers, &[Logic]),
            (_, Type::F32) => (Pattern::TakesSignModifiers, &[Float]),
            _ => (Pattern::TakesSignModifiers, &[Half]),
        },
        Scalar::Approximate(op) => (Pattern::TakesSignModifiers, approximate(op)),
        Scalar::Compare(_, Type::F64) => (Pattern::Comparison, &[Double]),
        Scalar::Compare(_, ty) => (Pattern::Comparison, &[Logic; 2][..ty.rows().min(2)]),
        Scalar::Convert(Convert::Extend(ty)) if ty.is_signed() => (Pattern::Widening, &[Logic]),
        Scalar::Convert(Convert::Extend(_)) => (Pattern::Other, &[]),
        Scalar::Convert(Convert::Number(conversion)) => convert(conversion),
        Scalar::Convert(Convert::Pack(_)) => (Pattern::Other, &[Logic]),
        Scalar::Video(_) => (Pattern::Other, &[Logic; 8]),
    }
}

/// The instructions of an approximate function. Without `.ftz`, guarded multiplications before and after the special
/// function unit scale subnormals.
fn approximate(Approximate { function, ty, ftz }: Approximate) -> &'static [CostClass] {
    match function {
        SpecialFunction::Rsqrt if ty == Type::F64 && !ftz => &[DivideF64],
        _ if ty.is_packed() => &[Special, Special, Logic],
        SpecialFunction::Sin | SpecialFunction::Cos => &[Float, Special],
        _ if ftz || ty != Type::F32 || function == SpecialFunction::Tanh => &[Special],
        _ => &[Test, Float, Special, Float],
    }
}

fn convert(Conversion { to, from, .. }: Conversion) -> Expansion {
    match (from.element(), to.element()) {
        (Type::F32, Type::F16 | Type::Bf16) if !to.is_packed() => (Pattern::Narrowing, &[Logic]),
        (Type::F16, Type::F32) => (Pattern::Other, &[Float]),
        (Type::Bf16, Type::F32) => (Pattern::Other, &[Add]),
        (Type::F32, Type::Tf32) => (Pattern::Other, &[Logic, Add, Logic, Logic]),
        (Type::S16 | Type::U16 | Type::S8 | Type::U8, to) if to.is_float() => (Pattern::Other, &[Logic, Special]),
        (Type::S32 | Type::U32, Type::F32) => (Pattern::Other, &[Logic]),
        (from, to) if from.is_float() != to.is_float() || from == to && to.is_float() => (Pattern::Other, &[Special]),
        (Type::F64, _) | (_, Type::F64) => (Pattern::Other, &[Special]),
        _ => (Pattern::Other, &[Logic]),
    }
}
