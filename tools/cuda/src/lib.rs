//! Takes the place of the CUDA runtime, for `lanescope exec`. It may change at any time.
//!
//! ```text
//! program ─ libcudart.so (shim/) ═ sockets ═ runtime/ ─ context/ ─ Device
//!                                            the ABI    semantics └─ Frontend: runs launches, collects findings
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
pub const LIBRARIES: [(&str, &[u8]); 3] = [
    ("libcudart.so.12", include_bytes!(concat!(env!("OUT_DIR"), "/libcudart.so.12"))),
    ("libcudart.so.13", include_bytes!(concat!(env!("OUT_DIR"), "/libcudart.so.13"))),
    ("libcuda.so.1", include_bytes!(concat!(env!("OUT_DIR"), "/libcuda.so.1"))),
];

/// The environment variable that gives the preloaded libraries the path of the runtime's socket.
pub const SOCKET_VARIABLE: &str = protocol::SOCKET_VARIABLE;

/// A live allocation that [`Frontend::allocation_name`] has named.
#[derive(Clone, Copy)]
pub struct NamedAllocation {
    /// Allocations are numbered from 1, in the order of the program's calls.
    pub number: u64,
    /// The allocation's address on the device.
    pub address: u64,
    /// The allocation's size.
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
pub struct LaunchRequest<'a> {
    /// The device of the process that launches the kernel.
    pub device: &'a mut Device,
    /// The module that contains the kernel.
    pub module: &'a Module,
    /// The text of the module.
    pub ptx: &'a Arc<str>,
    /// The launch, without tensors.
    pub launch: Launch,
    /// The named allocations, by their numbers.
    pub named: &'a [NamedAllocation],
    /// The callback to pass as [`Options::waiting`].
    pub waiting: &'a (dyn Fn(Waiting) -> bool + Sync),
    /// Whether the program has ended in the middle of the call.
    pub cancelled: &'a AtomicBool,
}

/// Why the program cannot go on.
pub enum Refusal {
    /// A message for the user, with advice.
    Message(String),
    /// An error of the simulator, with the PTX that it concerns.
    Simulator(Arc<str>, Error),
}

/// What the runtime reports to its [`Frontend`], besides launches.
pub enum Notification {
    /// A launch that a GPU would reject, with its PTX. The program gets an error code.
    Rejected(Arc<str>, Box<Report>),
    /// A fault in the program, such as a race between streams, with the kernel that its locations refer to.
    Finding(Box<Finding>, Option<KernelName>),
    /// Something that could not be judged.
    Unchecked(Gap),
    /// The host has had the chance to see what a kernel computed.
    ResultsRead,
    /// A warning about a call that would fail in CUDA too, and that programs may make on purpose.
    Warning(String),
}

/// The command that uses the runtime. It supplies the options, runs the launches and collects the findings.
pub trait Frontend: Send + Sync {
    /// The GPU that the program sees.
    fn gpu(&self) -> &'static Gpu;

    /// The limits of the program's device.
    fn limits(&self) -> Limits;

    /// The options that launches run with.
    fn options(&self) -> Options<'static>;

    /// The user's name for an allocation.
    fn allocation_name(&self, number: u64) -> Option<String>;

    /// Runs a launch. The report must have a footprint if hazards are checked.
    fn launch(&self, request: LaunchRequest) -> Result<Report, Refusal>;

    /// Receives a finding, a warning or another notification.
    fn notify(&self, notification: Notification);
}
