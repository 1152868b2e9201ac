//! Takes the place of CUDA's runtime and driver, and of cuBLAS, for `lanescope exec`. It may change at any time.
//!
//! ```text
//! program ─ shim/ ═ sockets ═ server ─ runtime/ driver/ blas/ support ─ context/ ─ Device
//!    └─ python/                        how arguments are passed        semantics └─ Frontend: runs launches
//! ```
#![cfg(target_os = "linux")]

mod api;
mod blas;
mod builds;
mod codes;
mod context;
mod cubins;
mod driver;
mod fatbin;
mod install;
mod program;
mod protocol;
mod runtime;
mod server;
mod support;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use lanescope_sim::{Device, Error, Finding, Gap, Gpu, Launch, Limits, Module, Options, Report, Waiting};

pub use self::builds::{nvcc_flags, rebuild_advice, shell_word};
pub use self::context::Description;
pub use self::install::{install, install_libraries};
pub use self::server::Server;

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
    /// The launch, with the tensors that Python has described.
    pub launch: Launch,
    /// What else Python says about it.
    pub description: &'a Description,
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
    /// A call of cuBLAS, by its name, whose result is not the card's bits.
    ComputedOnHost(String),
    /// A warning about a call that would fail in CUDA too, and that programs may make on purpose.
    Warning(String),
}

/// The command that runs the program, as one of its processes sees it. It supplies the options, runs the launches and
/// collects the findings.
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

    /// Receives what cannot be simulated, and returns whether the process goes on with an error code.
    fn refuse(&self, refusal: Refusal) -> bool;

    /// Names the test that the process runs from now on, and returns the errors of the one before, as text.
    fn set_test(&self, test: Option<String>) -> String;
}
