//! Takes the place of the CUDA runtime, for `lanescope exec`. It may change at any time.
//!
//! ```text
//! program ─ libcudart.so (library/) ═ socket ═ serve ─ Device
//!                                                └──── Host: checks, captures, reports
//! ```
//!
//! Every call is carried out at once, so streams and events only order what is in order anyway.
#![cfg(target_os = "linux")]

mod calls;
mod codes;
mod fatbin;
mod kernels;
mod memory;
mod program;
mod properties;
mod protocol;
mod runtime;

use std::collections::BTreeMap;
use std::sync::Arc;

use lanescope_sim::{Device, Error, Gpu, Launch, Limits, Module, Report};
pub use runtime::serve;

/// The files to preload, with their names.
pub const LIBRARIES: [(&str, &[u8]); 2] = [
    ("libcudart.so.12", include_bytes!(concat!(env!("OUT_DIR"), "/libcudart.so.12"))),
    ("libcudart.so.13", include_bytes!(concat!(env!("OUT_DIR"), "/libcudart.so.13"))),
];

/// The variable that tells them where to connect.
pub const SOCKET_VARIABLE: &str = protocol::SOCKET_VARIABLE;

/// Memory that the program has asked for.
pub struct Allocation {
    /// Counted from 1, in the order of the program's calls.
    pub number: u64,
    /// From [`Host::name`].
    pub name: String,
    /// Its size.
    pub bytes: u64,
    /// Whether the program has it too, at the same address. Between launches, that copy counts.
    is_mapped: bool,
}

/// A launch that the program has asked for.
pub struct Request<'a> {
    /// The program's.
    pub device: &'a mut Device,
    /// It has the kernel.
    pub module: &'a Module,
    /// Its text.
    pub ptx: &'a Arc<str>,
    /// Without tensors.
    pub launch: Launch,
    /// By their addresses.
    pub allocations: &'a BTreeMap<u64, Allocation>,
}

/// Why the program cannot go on.
pub enum Refusal {
    /// With the way out.
    Message(String),
    /// About this PTX.
    Simulator(Arc<str>, Error),
}

/// Who runs the launches.
pub trait Host {
    /// What the program sees.
    fn gpu(&self) -> &'static Gpu;

    /// What its device accepts.
    fn limits(&self) -> Limits;

    /// What findings call an allocation.
    fn name(&self, number: u64) -> String;

    /// Runs it.
    fn launch(&self, request: Request) -> Result<Report, Refusal>;

    /// Hears of what CUDA would refuse too. The program gets an error code.
    fn warn(&self, warning: &str);
}
