//! Kernels that are built from layouts and run in the simulator.

pub mod walkthrough;

/// Why something could not be built or run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The algebra refused.
    #[error(transparent)]
    Layout(#[from] lanescope_layout::Error),
    /// The simulator refused.
    #[error(transparent)]
    Simulator(#[from] lanescope_sim::Error),
    /// The parts do not make a kernel.
    #[error("{0}")]
    Invalid(String),
}

pub(crate) type Result<T> = std::result::Result<T, Error>;
