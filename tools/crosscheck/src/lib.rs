//! Compares the simulator with real hardware.
//!
//! A whole launch runs on a [`Card`], through CUDA. Single instructions run on any [`Witness`]: a card, or a
//! [`Shader`] on a wgpu adapter. A [`Replay`] gives witnesses the `mma` tiles of a simulated run, and a [`Suite`] gives
//! them hard inputs.
//!
//! This crate is the inside of `lanescope crosscheck`, which is the interface to build on. It may change at any time.

mod cuda;
mod distance;
mod probe;
mod replay;
mod shaders;
mod suite;
mod verdict;

pub use cuda::{Card, Loaded, Memory};
pub use distance::Distances;
pub use replay::Replay;
pub use shaders::{Adapter, Mode, Shader};
pub use suite::{Suite, Trial};
pub use verdict::{Case, Witness};

/// Why the hardware could not be asked.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

type Result<T> = std::result::Result<T, Error>;

impl From<lanescope_sim::Error> for Error {
    fn from(error: lanescope_sim::Error) -> Self {
        Self(error.to_string())
    }
}
