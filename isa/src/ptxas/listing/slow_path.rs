//! The operands with which an IEEE division, reciprocal or square root of f32 leaves its usual path.

use crate::gpu::{Cost, Speeds};
use crate::lanes::{Lanes, Registers, Slot};
use crate::scalar::Scalar;
use crate::scalar::float::Arithmetic;
use crate::types::Type;

/// A routine that a warp calls if any of its lanes has an unusual operand, of which zero is the most common.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum SlowPath {
    Division,
    Reciprocal,
    Root,
}

impl SlowPath {
    pub(super) fn of(scalar: Scalar) -> Option<Self> {
        let Scalar::Float(float) = scalar else { return None };
        match (float.op, float.ty) {
            (Arithmetic::Div, Type::F32) => Some(Self::Division),
            (Arithmetic::Rcp, Type::F32) => Some(Self::Reciprocal),
            (Arithmetic::Sqrt, Type::F32) => Some(Self::Root),
            _ => None,
        }
    }

    /// Whether the lanes call it. The hardware also does so near the ends of the range, which is left out here.
    pub fn is_taken(self, registers: &Registers, inputs: &[Slot], lanes: Lanes) -> bool {
        let is_unusual = |bits: u32| !f32::from_bits(bits).is_normal() || self == Self::Root && bits >> 31 == 1;
        inputs.iter().any(|&input| lanes.iter().any(|lane| is_unusual(registers[input][lane])))
    }

    /// What it adds to the usual path.
    pub fn cost(self, speeds: &Speeds) -> Cost {
        if self == Self::Division { speeds.slow_division } else { speeds.slow_root }
    }
}
