//! Why a launch could not be run.

use lanescope_isa::Problem;

/// Input that cannot be run. A fault in a kernel that does run is a [`Finding`](crate::Finding) instead.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// PTX that is malformed or not supported: every such line that the kernel can reach.
    #[error("{}", .0.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n"))]
    Ptx(Vec<Problem>),
    /// A launch that does not fit the kernel.
    #[error("{0}")]
    Launch(String),
    /// A launch that a GPU would reject.
    #[error("{1}")]
    Rejected(Rejection, String),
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

/// What a GPU rejects a launch for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Rejection {
    /// The extents of the grid or the block.
    Extents,
    /// A cluster that is too large, does not divide the grid, or does not fit the kernel.
    Cluster,
    /// A block that the kernel was not compiled for.
    LaunchBounds,
    /// More registers than a multiprocessor has.
    Registers,
    /// More shared memory than a block can have.
    SharedMemory,
    /// A program that has no code for the GPU's architecture.
    NoKernelImage,
    /// More blocks in a cooperative launch than can be resident.
    CooperativeGrid,
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self::Ptx(vec![problem])
    }
}
