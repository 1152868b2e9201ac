//! What the `fragments` check says besides its findings.

use serde::Serialize;

use super::Location;

/// The A and B operands of all executed `mma`s.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Operands {
    /// Two for each `mma` of each warp.
    pub count: u64,
    /// The number of operands that were judged, right or wrong.
    pub checked: u64,
    /// The operands that were not judged, the commonest reason first.
    pub unchecked: Vec<Unchecked>,
}

/// Operands whose origins prove nothing, for one reason.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Unchecked {
    /// A short name, such as `packed`.
    pub reason: &'static str,
    /// The reason in words.
    pub message: &'static str,
    /// The number of such operands.
    pub count: u64,
    /// One `mma` for each source line.
    pub locations: Vec<Location>,
}

/// A tensor that the kernel wrote.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Computed {
    /// Its name.
    pub tensor: String,
    /// The number of its elements.
    pub elements: u64,
    /// Whether it is an allocation without a shape, whose bytes are counted in place of elements.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub in_bytes: bool,
    /// The products that were stored in it.
    pub formulas: Vec<Formula>,
    /// How many elements were never written.
    pub unwritten: u64,
    /// For each axis, the first coordinate of the unwritten elements and one past the last. Empty if there are none.
    pub unwritten_within: Vec<[u64; 2]>,
    /// How many elements were stored more than once. Only the `fragments` check counts them.
    pub rewritten: u64,
    /// The bounds of the rewritten elements on each axis.
    pub rewritten_within: Vec<[u64; 2]>,
}

/// A tensor that the kernel only reads.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Input {
    /// Its name.
    pub tensor: String,
    /// The number of its elements.
    pub elements: u64,
    /// Whether it is an allocation without a shape, whose bytes are counted in place of elements.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub in_bytes: bool,
    /// How many elements were never read.
    pub unread: u64,
    /// For each axis, the first coordinate of the unread elements and one past the last. Empty if there are none.
    pub unread_within: Vec<[u64; 2]>,
    /// How many were read, and reached no output, address or condition. `None` unless all blocks were followed.
    pub unused: Option<u64>,
    /// The bounds of the unused elements on each axis.
    pub unused_within: Vec<[u64; 2]>,
}

/// What some elements of a tensor are.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Formula {
    /// Such as `C[m, n] = Σ A[m, k] · B[k, n] over k in 0..192 of 232`.
    pub text: String,
    /// The number of elements with that formula.
    pub elements: u64,
}

impl Computed {
    /// A tensor of which nothing is known yet.
    pub(crate) fn new(tensor: &str, elements: u64) -> Self {
        Self {
            tensor: tensor.into(),
            elements,
            in_bytes: false,
            formulas: Vec::new(),
            unwritten: 0,
            unwritten_within: Vec::new(),
            rewritten: 0,
            rewritten_within: Vec::new(),
        }
    }
}
