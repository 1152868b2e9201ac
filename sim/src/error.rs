//! Why a launch could not be run.

use lanescope_isa::Problem;

/// Input that cannot be run. A fault in a kernel that does run is a [`Finding`](crate::Finding) instead.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// PTX that is malformed or not supported: every such line that the kernel can reach.
    #[error("{}", .0.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n"))]
    Ptx(Vec<Problem>),
    /// A launch that does not fit the kernel or the GPU.
    #[error("{0}")]
    Launch(String),
    /// Memory that cannot be had, or an address outside it.
    #[error("{0}")]
    Memory(String),
    /// A kernel that ran past [`Options::max_instructions`](crate::Options::max_instructions).
    #[error("{0}")]
    Limit(String),
    /// The progress callback asked to stop.
    #[error("the run was cancelled")]
    Cancelled,
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self::Ptx(vec![problem])
    }
}
