//! The machine instructions of each computation, as `ptxas` 13.0 has them for sm_90.

use super::{Kind, Pipe};
use crate::gpu::{Cost, Speeds};
use crate::scalar::Scalar;
use crate::scalar::approximate::{Approximate, Function};
use crate::scalar::bits::Bits;
use crate::scalar::convert::{Conversion, Convert};
use crate::scalar::float::Arithmetic;
use crate::scalar::integer::{Integer, Part, Term};
use crate::scalar::moves::Move;
use crate::types::Type;

/// Instructions that cost alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Class {
    Add,
    Logic,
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

/// What an instruction that uses the result could do in passing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shape {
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
    Sign,
    /// Arithmetic whose operands may have those.
    Signed,
    /// A conversion from f32 to 16 bits.
    Narrowing,
    /// Two halves in a register.
    Pair,
    Other,
}

/// A chain of instructions, of which each needs the one before. Without any, the result is its operand.
pub(super) type Recipe = (Shape, &'static [Class]);

use Class::*;

/// What a 32-bit division does with the divisor alone.
pub(super) const INTEGER_RECIPROCAL: &[Class] = &[Logic, Special, Special, Add, Special, Add, Multiply, Multiply];

impl Class {
    pub(super) fn on(self, speeds: &Speeds) -> (Kind, Cost) {
        match self {
            Add => (Kind::Either, speeds.logic),
            Logic => (Kind::Compute(Pipe::Logic), speeds.logic),
            Multiply => (Kind::Compute(Pipe::Multiply), speeds.multiply),
            Wide => {
                (Kind::Compute(Pipe::Multiply), Cost { interval: 2.0 * speeds.multiply.interval, ..speeds.multiply })
            }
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

impl Shape {
    /// Whether an instruction of this shape can take the operands of one of that shape in place of its result.
    pub(super) fn absorbs(self, other: Self) -> bool {
        use Shape::*;
        matches!(
            (self, other),
            (Offset | Sum, Offset | Sum | Scale | Product)
                | (Scale | Product, Widening)
                | (Scale, Scale)
                | (Bitwise | Mask, Bitwise | Mask | Comparison)
                | (Signed | Comparison, Sign)
                | (Pair, Narrowing)
        )
    }
}

/// `constant` gives an input row if it is known.
pub(super) fn recipe(scalar: Scalar, outputs: usize, constant: impl Fn(usize) -> Option<u32>) -> Recipe {
    let has_constant = |ty: Type| constant(0).or(constant(ty.rows())).is_some();
    let each_row = |chain: &'static [Class; 2]| &chain[..outputs.min(2)];
    match scalar {
        Scalar::Move(Move::Copy | Move::Unpack { parts: ..=2 }) => (Shape::Other, &[]),
        Scalar::Move(Move::Pack { parts: ..=2 }) => (Shape::Pair, &[Logic]),
        Scalar::Move(Move::Pack { .. } | Move::Unpack { .. }) => (Shape::Other, &[Logic; 3]),
        Scalar::Move(_) => (Shape::Other, each_row(&[Logic; 2])),
        Scalar::Integer(op, ty) => match (op, ty.rows() > 1) {
            (Integer::Add | Integer::Sub | Integer::Neg, _) => (
                if has_constant(ty) { Shape::Offset } else { Shape::Sum },
                if outputs > 1 { &[Logic, Add] } else { &[Add] },
            ),
            (Integer::Mad(part @ (Part::Low | Part::Wide)), false) => {
                let shape = if constant(2) == Some(0) { Shape::Product } else { Shape::Other };
                (shape, if part == Part::Wide { &[Wide] } else { &[Multiply] })
            }
            (Integer::Mad(Part::Low), true) => (Shape::Other, &[Multiply, Multiply, Multiply, Add]),
            (Integer::Mad(_), true) => (Shape::Other, &[Multiply; 8]),
            (Integer::Div | Integer::Rem, true) => (Shape::Other, &[Divide64]),
            (Integer::Div | Integer::Rem, _) if constant(1).is_some() => (Shape::Other, &[Multiply, Logic, Add, Add]),
            (Integer::Div | Integer::Rem, _) => {
                (Shape::Other, &[Multiply, Multiply, Logic, Add, Logic, Add, Add, Logic])
            }
            (Integer::Mad(_) | Integer::Mad24 { .. } | Integer::Dot { .. }, _) => (Shape::Other, &[Multiply]),
            (Integer::Carrying(Term::Plus | Term::Minus), _) => (Shape::Other, &[Add]),
            (_, true) => (Shape::Other, &[Logic; 4]),
            _ => (Shape::Other, &[Logic]),
        },
        Scalar::Bits(op, ty) => match op {
            // Any use of a predicate may negate it.
            Bits::Xor if ty == Type::Pred && has_constant(ty) => (Shape::Other, &[]),
            Bits::IsZero if ty == Type::Pred => (Shape::Other, &[]),
            Bits::Or if has_constant(ty) => (Shape::Mask, &[Logic]),
            Bits::And | Bits::Or | Bits::Xor | Bits::Lop3(_) => (Shape::Bitwise, each_row(&[Logic; 2])),
            Bits::ShiftLeft if constant(ty.rows()).is_some() => (Shape::Scale, each_row(&[Add, Logic])),
            // The bits above a narrow value are cleared first.
            Bits::ShiftRight if ty.bits() < 32 => (Shape::Other, &[Logic; 2]),
            Bits::Count | Bits::LeadingZeros | Bits::Reverse | Bits::Find { .. } => (Shape::Other, &[Special]),
            Bits::Extract | Bits::Insert => (Shape::Bitwise, &[Logic; 2]),
            _ => (Shape::Other, each_row(&[Logic; 2])),
        },
        Scalar::Float(float) => match (float.op, float.ty) {
            (Arithmetic::Div | Arithmetic::Rcp | Arithmetic::Sqrt, Type::F64) => (Shape::Other, &[DivideF64]),
            (Arithmetic::Div | Arithmetic::Rcp | Arithmetic::Sqrt, _) => (Shape::Other, &[DivideF32]),
            (Arithmetic::Neg | Arithmetic::Abs, _) => (Shape::Sign, &[Float]),
            (_, Type::F64) => (Shape::Signed, &[Double]),
            (Arithmetic::Extreme { .. } | Arithmetic::CopySign, _) => (Shape::Signed, &[Logic]),
            (_, Type::F32) => (Shape::Signed, &[Float]),
            _ => (Shape::Signed, &[Half]),
        },
        Scalar::Approximate(op) => (Shape::Signed, approximate(op)),
        Scalar::Compare(_, Type::F64) => (Shape::Comparison, &[Double]),
        Scalar::Compare(_, ty) => (Shape::Comparison, &[Logic; 2][..ty.rows().min(2)]),
        Scalar::Convert(Convert::Extend(ty)) if ty.is_signed() => (Shape::Widening, &[Logic]),
        Scalar::Convert(Convert::Extend(_)) => (Shape::Other, &[]),
        Scalar::Convert(Convert::Number(conversion)) => convert(conversion),
        Scalar::Convert(Convert::Pack(_)) => (Shape::Other, &[Logic]),
        Scalar::Video(_) => (Shape::Other, &[Logic; 8]),
    }
}

/// Without `.ftz`, a guarded multiplication on either side makes room for subnormals.
fn approximate(Approximate { function, ty, ftz }: Approximate) -> &'static [Class] {
    match function {
        Function::Rsqrt if ty == Type::F64 && !ftz => &[DivideF64],
        _ if ty.is_packed() => &[Special, Special, Logic],
        Function::Sin | Function::Cos => &[Float, Special],
        _ if ftz || ty != Type::F32 || function == Function::Tanh => &[Special],
        _ => &[Logic, Float, Special, Float],
    }
}

fn convert(Conversion { to, from, .. }: Conversion) -> Recipe {
    match (from.element(), to.element()) {
        (Type::F32, Type::F16 | Type::Bf16) if !to.is_packed() => (Shape::Narrowing, &[Logic]),
        (Type::F16, Type::F32) => (Shape::Other, &[Float]),
        (Type::Bf16, Type::F32) => (Shape::Other, &[Add]),
        (Type::F32, Type::Tf32) => (Shape::Other, &[Logic, Add, Logic, Logic]),
        (Type::S16 | Type::U16 | Type::S8 | Type::U8, to) if to.is_float() => (Shape::Other, &[Logic, Special]),
        (Type::S32 | Type::U32, Type::F32) => (Shape::Other, &[Logic]),
        (from, to) if from.is_float() != to.is_float() || from == to && to.is_float() => (Shape::Other, &[Special]),
        (Type::F64, _) | (_, Type::F64) => (Shape::Other, &[Special]),
        _ => (Shape::Other, &[Logic]),
    }
}
