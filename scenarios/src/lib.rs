//! Kernels that are built from layouts and run in the simulator.
//!
//! [`Design`] has two GEMMs and flash attention, with their settings. They are made with the [`builder`], and others
//! can be too.

pub mod builder;
mod design;
pub mod walkthrough;

pub use design::{Design, Fault, Reference, Scenario, Setting};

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

/// What the builder and the scenarios return.
pub type Result<T> = std::result::Result<T, Error>;

/// Returns [`Error::Invalid`], with a formatted text.
macro_rules! refuse {
    ($($text:tt)+) => {
        return Err($crate::Error::Invalid(format!($($text)+)))
    };
}
use refuse;
