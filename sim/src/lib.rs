//! Runs PTX kernels on a CPU, bit for bit as a GPU does, and reports what they do wrong.
//!
//! ```
//! use lanescope_sim::{Argument, Device, Gpu, Launch, Options};
//!
//! let ptx = "
//!     .version 8.0
//!     .target sm_80
//!     .entry squares(.param .u64 out) {
//!         .reg .b32 %i, %square;
//!         .reg .b64 %at;
//!         ld.param.u64 %at, [out];
//!         mov.u32 %i, %tid.x;
//!         mul.lo.u32 %square, %i, %i;
//!         mad.wide.u32 %at, %i, 1, %at;
//!         st.global.u8 [%at], %square;
//!     }";
//! let mut device = Device::new(&Gpu::SM_90);
//! let module = device.load(ptx)?;
//! let out = device.allocate("out", 4)?;
//!
//! let launch = Launch::new([1, 1, 1], [4, 1, 1], vec![Argument::Address(out)]);
//! let report = device.launch(&module, &launch, &Options::default())?;
//! assert!(report.findings.is_empty());
//!
//! let mut squares = [0; 4];
//! device.read(out, &mut squares)?;
//! assert_eq!(squares, [0, 1, 4, 9]);
//! # Ok::<(), lanescope_sim::Error>(())
//! ```
//!
//! A fault in the kernel is a [`Finding`] in the report. Input that cannot be run is an [`Error`].
//!
//! What this documentation does not show is public only for lanescope's own tools, and may change at any time.

// From the bottom up: each module imports only those before it, which `tests/layers.rs` checks.
mod error;

mod names;

mod swizzle;

mod report;

mod render;

mod waiver;

mod memory;

mod launch;

#[doc(hidden)]
pub mod assembler;
mod module;

mod events;

#[doc(hidden)]
pub mod tap;

mod expectation;

mod blocks;
mod options;

mod machine;

mod workers;

mod schedule;

mod shadow;

mod history;

mod checks;

mod timing;

mod admission;

pub mod inspect;

mod run;

mod device;

pub use blocks::Blocks;
pub use device::{Device, Extent};
pub use error::{Error, Rejection};
#[doc(hidden)]
pub use expectation::{Derivation, Expectation, Expected, Intermediate, Reference, Selection, Tolerance};
#[doc(hidden)]
pub use lanescope_isa::link;
pub use lanescope_isa::{Gpu, Kernel, Limits, Parameter, Problem, PtxLine, Type};
pub use lanescope_isa::{
    HardwareMap, TENSOR_MAP_BYTES, decode_hardware_tensor_map, decode_tensor_map, encode_tensor_map, find_tensor_maps,
};
pub use lanescope_layout::atom::{Interleave, MapBox, MapElement, SwizzleMode, TensorMap};
pub use launch::{Argument, Launch, Tensor};
pub use memory::{HostMemory, Mapping, View};
pub use module::Module;
#[doc(hidden)]
pub use names::is_called;
pub use names::{demangled, short_name};
pub use options::{Checks, Options, Progress, Waiting};
pub use render::{Html, Text};
pub use report::detail::{self, Detail};
#[doc(hidden)]
pub use report::{Accesses, Footprint};
pub use report::{
    Advice, Agreement, Busy, Comparison, Computed, Finding, Formula, Gap, HardwareLayout, Input, Kind, Location,
    Operands, Price, Remedy, Report, Rewrites, Severity, SharedAccess, SharedLine, Stalls, Timeline, Timing, Traffic,
    Ulps, Unchecked, Uncoalesced, Verdict, why,
};
#[doc(hidden)]
pub use timing::Resources;
pub use waiver::{SourceReader, Waiver, Waivers};

/// A thread that panics ends the run anyway, so what it left half done does not matter.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
