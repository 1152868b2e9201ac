//! Instructions in which each lane computes on its own registers.
//!
//! Each family has one file, with its operations, their decoding and their effect. To add an instruction, add it to
//! its family's file and name its opcode in `decode::dispatch`. A test then asks for it in `docs/reference/ptx.md`.

pub(crate) mod approximate;
pub(crate) mod bits;
pub(crate) mod compare;
pub(crate) mod convert;
mod dependence;
pub(crate) mod float;
pub(crate) mod integer;
mod kernel;
pub(crate) mod moves;
mod real;
mod value_flow;
pub(crate) mod video;

pub use kernel::Compute;
pub use real::{RealFunction, RealOperation};
pub use value_flow::{ArithmeticKind, BitMove, BitOperation, ValueFlow};

use self::dependence::Dependence;
use crate::types::Type;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Scalar {
    Move(moves::Move),
    Integer(integer::Integer, Type),
    Bits(bits::Bits, Type),
    Float(float::Float),
    Approximate(approximate::Approximate),
    Compare(compare::Compare, Type),
    Convert(convert::Convert),
    Video(video::Video),
}

impl Scalar {
    /// Output row `i` is input row `i`.
    pub(crate) const COPY: Self = Self::Move(moves::Move::Copy);

    /// The effect, for an instruction with that many output rows.
    pub(crate) fn compute(self, outputs: usize) -> Compute {
        let mut compute = match self {
            Self::Move(op) => op.compute(outputs),
            Self::Integer(op, ty) => op.compute(ty),
            Self::Bits(op, ty) => op.compute(ty),
            Self::Float(op) => op.compute(),
            Self::Approximate(op) => op.compute(),
            Self::Compare(op, ty) => op.compute(ty),
            Self::Convert(op) => op.compute(),
            Self::Video(op) => op.compute(),
        };
        compute.dependence = Dependence::of(self, outputs);
        compute.value_flow = ValueFlow::of(self);
        compute.function = RealFunction::of(self);
        compute
    }
}
