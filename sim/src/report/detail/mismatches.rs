//! Results that differ from what they are compared with. Numbers are texts, since JSON has no NaN.

use serde::Serialize;

use super::Explanation;
use crate::report::Ulps;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Mismatch {
    pub tensor: String,
    pub reference: Reference,
    pub compared: u64,
    pub differing: u64,
    /// The first elements that differ.
    pub examples: Vec<Difference>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "is", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Reference {
    /// A launch file's expected tensor, or the result of a reference function.
    Expected {
        is_function: bool,
        /// `atol` and `rtol`, if they were given.
        tolerance: Option<[f64; 2]>,
        /// What rounding explains of the worst element's difference, if the tolerance was derived. Without either, the
        /// bits are compared.
        derived_tolerance: Option<String>,
        /// For each axis, the first coordinate that differs and one past the last.
        within: Vec<[u64; 2]>,
        worst: Difference,
        explanation: Box<Explanation>,
    },
    /// A scenario's result in f64, with the formula of the error that is allowed.
    F64 { bound: String },
    /// A card, or a golden file that has recorded one.
    Device { name: String, ulps: Vec<Ulps> },
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Difference {
    /// Such as `C[3, 8]`.
    pub element: String,
    pub actual: String,
    pub expected: String,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct InstructionMismatch {
    pub compared_with: ComparedInstructions,
    pub compared: u64,
    pub differing: u64,
    pub ulps: Vec<Ulps>,
    /// The instruction and the device of the first result that differs.
    pub instruction: String,
    pub device: String,
    pub first: Difference,
    /// What that result is computed from: each operand's name, and its values.
    pub operands: Vec<(String, Vec<String>)>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "is", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ComparedInstructions {
    /// A family of `crosscheck --suite`.
    Suite { family: String },
    /// The `mma`s of a launch, as a back end has replayed them.
    Replay { backend: String },
}

/// Why a whole kernel's results may differ from a card's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "is", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum HardwareDifference {
    /// The run imitates another architecture than the card's.
    Architecture {
        simulated: String,
        card: String,
    },
    Race,
    /// `ptxas` may fuse other instructions than its model does.
    Fusing,
    /// The kernel shows no reason.
    Unknown,
}
