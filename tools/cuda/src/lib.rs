//! Takes the place of the CUDA runtime, for `lanescope exec`. It may change at any time.
//!
//! ```text
//! program ─ libcudart.so (shim/) ═ sockets ═ runtime/ ─ context/ ─ Device
//!                                            the ABI     meaning └─ Host: runs launches, hears of findings
//! ```
#![cfg(target_os = "linux")]

mod codes;
mod context;
mod fatbin;
mod program;
mod protocol;
mod runtime;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use lanescope_sim::{Device, Error, Finding, Gap, Gpu, Launch, Limits, Module, Options, Report, Waiting};
pub use runtime::Server;

/// The files to preload, with their names.
pub const LIBRARIES: [(&str, &[u8]); 2] = [
    ("libcudart.so.12", include_bytes!(concat!(env!("OUT_DIR"), "/libcudart.so.12"))),
    ("libcudart.so.13", include_bytes!(concat!(env!("OUT_DIR"), "/libcudart.so.13"))),
];

/// The variable that tells them where to connect.
pub const SOCKET_VARIABLE: &str = protocol::SOCKET_VARIABLE;

/// A live allocation that [`Host::name`] has named.
#[derive(Clone, Copy)]
pub struct Named {
    /// Counted from 1, in the order of the program's calls.
    pub number: u64,
    /// The device's.
    pub address: u64,
    /// Its size.
    pub bytes: u64,
}

/// A kernel of the program.
#[derive(Clone, Debug)]
pub struct KernelName {
    /// The text of its module.
    pub ptx: Arc<str>,
    /// The name, as in the PTX.
    pub name: String,
}

/// A launch that the program has asked for.
pub struct Request<'a> {
    /// The program's.
    pub device: &'a mut Device,
    /// It has the kernel.
    pub module: &'a Module,
    /// Its text.
    pub ptx: &'a Arc<str>,
    /// The launch, without tensors.
    pub launch: Launch,
    /// The named allocations, by their numbers.
    pub named: &'a [Named],
    /// For [`Options::waiting`].
    pub waiting: &'a (dyn Fn(Waiting) -> bool + Sync),
    /// Whether the program has ended in the middle of the call.
    pub cancelled: &'a AtomicBool,
}

/// Why the program cannot go on.
pub enum Refusal {
    /// A message, with the way out.
    Message(String),
    /// About this PTX.
    Simulator(Arc<str>, Error),
}

/// What a host hears of, besides launches.
pub enum Event {
    /// A launch that a GPU would reject, with its PTX. The program gets an error code.
    Rejected(Arc<str>, Box<Report>),
    /// A fault of the program's, such as a race between streams. Its locations are those of this kernel.
    Found(Finding, Option<KernelName>),
    /// Something that could not be judged.
    Unchecked(Gap),
    /// The host has had the chance to see what a kernel computed.
    ResultsRead,
    /// Something that CUDA would refuse too, and that programs try on purpose.
    Warning(String),
}

/// Who runs the launches.
pub trait Host: Send + Sync {
    /// What the program sees.
    fn gpu(&self) -> &'static Gpu;

    /// What its device accepts.
    fn limits(&self) -> Limits;

    /// How launches will be run.
    fn options(&self) -> Options<'static>;

    /// The user's name for an allocation.
    fn name(&self, number: u64) -> Option<String>;

    /// Runs it. The report needs a footprint if hazards are checked.
    fn launch(&self, request: Request) -> Result<Report, Refusal>;

    /// Takes note of it.
    fn hear(&self, event: Event);
}
