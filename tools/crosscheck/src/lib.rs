//! Compares the simulator with real hardware.
//!
//! A whole launch runs on a [`Card`], through CUDA. Single instructions run on any [`Executor`]: a card, or a
//! [`Shader`] on a wgpu adapter. A [`Replay`] gives executors the `mma` tiles of a simulated run, and a [`Suite`] gives
//! them hard inputs.
//!
//! This crate is the inside of `lanescope crosscheck`, which is the interface to build on. It may change at any time.

mod compare;
mod cuda;
mod distance;
mod probe;
mod probe_tcgen05;
mod replay;
mod shaders;
mod suite;

pub use compare::{Executor, MismatchCase};
pub use cuda::{Card, LoadedKernel, Memory};
pub use distance::Distances;
pub use replay::Replay;
pub use shaders::{Adapter, Mode, Shader};
pub use suite::{Suite, SuiteReport};

/// Why the comparison with the hardware could not run.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

type Result<T> = std::result::Result<T, Error>;

impl From<lanescope_sim::Error> for Error {
    fn from(error: lanescope_sim::Error) -> Self {
        Self(error.to_string())
    }
}
