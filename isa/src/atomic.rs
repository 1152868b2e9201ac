//! What `atom`, `red` and `cp.reduce.async.bulk` compute.

use lanescope_layout::atom::MapElement;

use crate::float::Format;
use crate::scalar::float::{Arithmetic, Float};
use crate::types::{Space, Type};

/// An atomic operation on one element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Atomic {
    pub(crate) op: Update,
    pub(crate) ty: Type,
}

/// The operation of a `cp.reduce.async.bulk`. With a tensor map, that gives the type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reduction {
    pub(crate) op: Update,
    pub(crate) ty: Option<Type>,
}

impl Reduction {
    /// The operation on one element, unless the tensor map's type is one that it does not take.
    pub fn on(self, element: Option<MapElement>) -> Option<Atomic> {
        use MapElement::*;
        let of_map = match (self.op, element) {
            (Update::Add, Some(F32 | F32Ftz | Tf32 | Tf32Ftz)) => Some(Type::F32),
            (Update::Add, Some(F64)) => Some(Type::F64),
            (Update::Add | Update::Min | Update::Max, Some(F16)) => Some(Type::F16),
            (Update::Add | Update::Min | Update::Max, Some(Bf16)) => Some(Type::Bf16),
            (Update::Min | Update::Max, Some(I64)) => Some(Type::S64),
            (_, Some(U32)) => Some(Type::U32),
            (Update::Increment | Update::Decrement, _) => None,
            (_, Some(I32)) => Some(Type::S32),
            (_, Some(U64)) => Some(Type::U64),
            _ => None,
        };
        Some(Atomic { op: self.op, ty: self.ty.or(of_map)? })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Update {
    And,
    Or,
    Xor,
    Exchange,
    CompareAndSwap,
    Add,
    Increment,
    Decrement,
    Min,
    Max,
}

impl Atomic {
    /// Whether the new value does not depend on the old one.
    pub fn replaces(self) -> bool {
        self.op == Update::Exchange
    }

    /// Whether the operation is an addition.
    pub fn adds(self) -> bool {
        self.op == Update::Add
    }

    /// Whether the operation is a compare-and-swap.
    pub fn compares(self) -> bool {
        self.op == Update::CompareAndSwap
    }

    /// The value that replaces `old` in memory of `space`. Only `cas` has the operand `c`.
    pub fn apply(self, space: Space, old: u128, b: u128, c: u128) -> u128 {
        // An f32 addition in global memory runs in the L2 cache, which flushes subnormals. In shared memory it is a
        // compare-and-swap loop, which keeps them.
        self.apply_flushing(self.ty == Type::F32 && space == Space::Global, space, old, b, c)
    }

    /// The size of an element.
    pub fn bytes(self) -> usize {
        self.ty.bytes() as usize
    }

    /// The value that a bulk reduction leaves, which keeps subnormals unless its tensor map `flushes`.
    pub fn reduce(self, flushes: bool, old: u128, operand: u128) -> u128 {
        self.apply_flushing(flushes, Space::Global, old, operand, 0)
    }

    fn apply_flushing(self, ftz: bool, space: Space, old: u128, b: u128, c: u128) -> u128 {
        let ty = self.ty;
        let b = b & (u128::MAX >> (128 - ty.bits()));
        let float = |op| Float { ftz, ..Float::nearest(op, ty) }.exact([old as u64, b as u64, 0]).into();
        let max = self.op == Update::Max;
        let is_nan = |bits: u128| Format::F64.is_nan(bits as u64);
        match self.op {
            Update::And => old & b,
            Update::Or => old | b,
            Update::Xor => old ^ b,
            Update::Exchange => b,
            Update::CompareAndSwap if old == b => c,
            Update::CompareAndSwap => old,
            // Given two NaNs, the L2 cache keeps the operand and the compare-and-swap loop keeps the old value. Only
            // the loop makes the NaN quiet.
            Update::Add if ty == Type::F64 && space == Space::Global && (is_nan(b) || is_nan(old)) => {
                if is_nan(b) {
                    b
                } else {
                    old
                }
            }
            Update::Add if ty == Type::F64 && is_nan(old) => Format::F64.quieted(old as u64).into(),
            Update::Add if ty.is_float() => float(Arithmetic::Add),
            Update::Add => old + b,
            Update::Increment if old >= b => 0,
            Update::Increment => old + 1,
            Update::Decrement if old == 0 || old > b => b,
            Update::Decrement => old - 1,
            Update::Min | Update::Max if ty.is_float() => {
                float(Arithmetic::Extreme { max, nan: false, xor_sign: false })
            }
            Update::Min | Update::Max if (ty.integer(old as u64) > ty.integer(b as u64)) == max => old,
            Update::Min | Update::Max => b,
        }
    }
}
