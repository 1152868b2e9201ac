//! What a launch found. Its serialized form is the JSON report, and [`Text`](crate::Text) renders it for a terminal.

mod advice;
mod comparison;
pub mod detail;
pub(crate) mod exhibits;
mod finding;
mod footprint;
mod places;
mod products;
pub(crate) mod timeline;
mod timing;
mod verdict;
pub mod why;

use std::ops::AddAssign;
use std::sync::Arc;

use lanescope_isa::SourceFiles;
use serde::Serialize;

pub use advice::{Advice, HardwareLayout, Remedy};
pub use comparison::{Agreement, Comparison, Ulps};
pub use finding::{Finding, Kind, Location, Severity};
pub use footprint::{Accesses, Footprint};
pub(crate) use places::{SourceLine, Statements, finding_locations, locations, ptx_lines};
pub use products::{Computed, Formula, Input, Operands, Unchecked};
pub use timeline::Timeline;
pub use timing::{Busy, Price, Stalls, Timing, Uncoalesced};
pub use verdict::{Gap, Verdict};

use self::exhibits::Exhibits;

/// The account of one launch.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The version of this format.
    pub schema: u32,
    /// The kernel's name.
    pub kernel: String,
    /// The settings that an autotuner was trying.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub configuration: Option<String>,
    /// The GPU that was imitated.
    pub arch: &'static str,
    /// Blocks in x, y and z.
    pub grid: [u32; 3],
    /// Threads in x, y and z.
    pub block: [u32; 3],
    /// Whether `mul` and `add` were fused.
    pub fmad: bool,
    /// The optional checks that were on.
    pub checks: Vec<&'static str>,
    /// False if a finding ended the run early.
    pub complete: bool,
    /// Instructions executed, counted once for a warp, after lowering.
    pub warp_instructions: u64,
    /// What the model of `ptxas` changed.
    pub rewrites: Rewrites,
    /// What in this run is only modelled or was left out.
    pub notes: Vec<String>,
    /// What the kernel printed, in block order.
    pub output: String,
    /// The traffic of each PTX line that touched shared memory.
    pub shared: Vec<SharedAccess>,
    /// The shared-memory traffic of each source line, worst first.
    pub shared_lines: Vec<SharedLine>,
    /// The advice for each region of shared memory with conflicts.
    pub advice: Vec<Advice>,
    /// How far the `fragments` check could see.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operands: Option<Operands>,
    /// For each input: what was never read of it, and what was never used. Only the `fragments` check lists them.
    pub inputs: Vec<Input>,
    /// For each output: what was never written of it, and what the `fragments` check found in it.
    pub computed: Vec<Computed>,
    /// The estimate of its time, if it was asked for, and the run is complete.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timing: Option<Timing>,
    /// The comparisons with real hardware, or with a golden file.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub comparisons: Vec<Comparison>,
    /// The outputs that agree with their expected tensors or with a reference function.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub agreements: Vec<Agreement>,
    /// The faults of the kernel, then the warnings, worst first.
    pub findings: Vec<Finding>,
    /// What the run has not judged.
    pub unchecked: Vec<Gap>,
    /// The bytes that the launch has touched, if they were asked for.
    #[doc(hidden)]
    #[serde(skip)]
    pub footprint: Option<Footprint>,
    #[serde(skip)]
    pub(crate) source_lines: Arc<SourceFiles>,
    #[serde(skip)]
    pub(crate) exhibits: Option<Box<Exhibits>>,
}

/// How many PTX instructions the model of `ptxas` changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Rewrites {
    /// Instructions that took in the multiplication before them.
    pub fused: u32,
    /// Instructions that were worked out beforehand, where that can show in the bits.
    pub folded: u32,
    /// Shared-memory accesses that were merged, narrowed, combined or dropped.
    pub merged: u32,
}

/// The cost of shared-memory requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Traffic {
    /// Warp-wide accesses of the machine code.
    pub requests: u64,
    /// The passes through the banks that they took.
    pub wavefronts: u64,
    /// The passes that they would take without conflicts.
    pub ideal: u64,
}

/// The shared-memory traffic of one PTX line.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct SharedAccess {
    /// The line of the opcode, counted from 1.
    pub ptx_line: u32,
    /// `ld`, `st`, `atom`, `cp.async`, `ldmatrix`, `stmatrix`, `wmma.load` or `wmma.store`.
    pub op: &'static str,
    /// Its cost.
    #[serde(flatten)]
    pub traffic: Traffic,
}

/// The shared-memory traffic of one source line. Without line information: of PTX lines that fare alike.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct SharedLine {
    /// The instruction, as in [`SharedAccess::op`].
    pub op: &'static str,
    /// The line, then those of the calls that it was inlined through.
    pub locations: Vec<Location>,
    /// The instructions that it was compiled to.
    pub ptx_lines: Vec<u32>,
    /// Their cost.
    #[serde(flatten)]
    pub traffic: Traffic,
}

impl Traffic {
    pub(crate) fn excess(self) -> u64 {
        self.wavefronts - self.ideal
    }
}

impl AddAssign for Traffic {
    fn add_assign(&mut self, other: Self) {
        self.requests += other.requests;
        self.wavefronts += other.wavefronts;
        self.ideal += other.ideal;
    }
}

impl Report {
    /// Adds to what the run has not judged, unless that is there already.
    pub fn leave_unchecked(&mut self, gap: Gap) {
        if !self.unchecked.contains(&gap) {
            self.unchecked.push(gap);
        }
    }

    /// What it has found and what it has left out.
    pub fn verdict(&self) -> Verdict<'_> {
        Verdict { findings: &self.findings, checks: &self.checks, unchecked: &self.unchecked }
    }

    /// Whether every block of the grid has run to its end.
    pub fn is_whole(&self) -> bool {
        self.complete && !self.unchecked.iter().any(|gap| matches!(gap, Gap::Blocks { .. }))
    }

    /// Whether any finding is an error.
    pub fn has_errors(&self) -> bool {
        self.findings.iter().any(|finding| finding.severity == Severity::Error)
    }
}
