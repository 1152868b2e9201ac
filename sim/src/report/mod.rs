//! What a launch found. Its serialized form is the JSON report, and [`Text`] renders it for a terminal.

mod advice;
mod comparison;
pub(crate) mod exhibits;
mod finding;
mod places;
mod products;
mod text;
pub(crate) mod timeline;
mod timing;

use std::ops::AddAssign;

use lanescope_isa::op::{Op, Special};
use lanescope_isa::{Kernel, Program};
use serde::Serialize;

pub use advice::{Advice, Remedy};
pub use comparison::{Comparison, Ulps};
pub use finding::{Finding, Kind, Location, Severity};
pub(crate) use places::{Line, access_name, instruction_name, locate, locations, place_name, ptx_lines};
pub use products::{Computed, Formula, Operands, Unchecked};
pub use text::Text;
pub(crate) use text::{aligned, padded};
pub use timeline::Timeline;
pub use timing::{Busy, Price, Stalls, Timing, Uncoalesced};

use self::exhibits::Exhibits;
use crate::Options;
use crate::machine::{Fault, Grid, MAX_OUTPUT_BYTES};
use crate::schedule::Outcome;

/// The account of one launch.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The version of this format.
    pub schema: u32,
    /// The kernel's name.
    pub kernel: String,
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
    /// For each PTX line that touched shared memory.
    pub shared: Vec<SharedAccess>,
    /// The same for each source line, worst first.
    pub shared_lines: Vec<SharedLine>,
    /// For each region of shared memory with conflicts.
    pub advice: Vec<Advice>,
    /// How far the `fragments` check could see.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operands: Option<Operands>,
    /// What that check found in each tensor that the kernel wrote.
    pub computed: Vec<Computed>,
    /// If it was asked for, and the run is complete.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timing: Option<Timing>,
    /// With real hardware, or with a golden file.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub comparisons: Vec<Comparison>,
    /// The faults of the kernel, then the warnings, worst first.
    pub findings: Vec<Finding>,
    #[serde(skip)]
    pub(crate) exhibits: Option<Box<Exhibits>>,
}

/// How many PTX instructions the model of `ptxas` changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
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
    /// As in [`SharedAccess::op`].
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
    pub(crate) fn new(kernel: &Kernel, grid: &Grid, options: &Options, outcome: Outcome) -> Self {
        let (gpu, program) = (grid.gpu, grid.program);
        let guessed = |op: &Op| {
            matches!(op, Op::Special(Special::Clock(_) | Special::Timer(_) | Special::Multiprocessor | Special::Warp))
        };
        let notes = [
            (!gpu.measured).then(|| {
                format!("{}'s `mma` follows published parameters; all else is as measured on an H100", gpu.arch)
            }),
            program.code.iter().any(|instruction| guessed(&instruction.op)).then(|| {
                "the kernel reads a clock, `%smid` or `%warpid`, whose values are modelled and differ from a GPU's"
                    .into()
            }),
            outcome
                .output_is_cut
                .then(|| format!("some `printf` output was dropped: a launch keeps {} MiB", MAX_OUTPUT_BYTES >> 20)),
        ];
        let lanescope_isa::Rewrites { fused, folded, merged, .. } = program.rewrites;
        Self {
            schema: 1,
            kernel: kernel.name.clone(),
            arch: gpu.arch,
            grid: grid.launch.grid,
            block: grid.launch.block,
            fmad: options.fmad,
            checks: options.checks.names(),
            complete: outcome.complete,
            warp_instructions: outcome.instructions,
            rewrites: Rewrites { fused, folded, merged },
            notes: notes.into_iter().flatten().collect(),
            output: outcome.output,
            shared: Vec::new(),
            shared_lines: Vec::new(),
            advice: Vec::new(),
            operands: None,
            computed: Vec::new(),
            timing: None,
            comparisons: Vec::new(),
            findings: findings(program, outcome.faults),
            exhibits: options.html.then(|| Box::new(Exhibits::new(program))),
        }
    }

    /// Makes every finding of that kind an error.
    pub fn deny(&mut self, kind: Kind) {
        self.findings
            .iter_mut()
            .filter(|finding| finding.kind == kind)
            .for_each(|finding| finding.severity = Severity::Error);
    }

    /// Whether any finding is an error.
    pub fn has_errors(&self) -> bool {
        self.findings.iter().any(|finding| finding.severity == Severity::Error)
    }
}

/// One finding for each kind and source line.
fn findings(program: &Program, faults: Vec<Fault>) -> Vec<Finding> {
    let mut findings = Vec::<(_, Finding)>::new();
    for Fault { kind, message, places, notes, help, count, .. } in faults {
        let origin = program[places[0].0].origin;
        let cause = (kind, origin.source.ok_or(origin.line));
        if let Some((_, known)) = findings.iter_mut().find(|known| known.0 == cause) {
            known.count += count;
            continue;
        }
        let locations = places.into_iter().flat_map(|(pc, label)| locations(program, pc, Some(label))).collect();
        findings.push((
            cause,
            Finding { count, locations, notes, help: help.map(Into::into), ..Finding::new(kind, message) },
        ));
    }
    findings.into_iter().map(|(_, finding)| finding).collect()
}

/// `1,234,567`
pub(crate) fn thousands(n: u64) -> String {
    if n < 1000 { n.to_string() } else { format!("{},{:03}", thousands(n / 1000), n % 1000) }
}

/// `1 block`, `2 blocks`
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", thousands(count), if count == 1 { "" } else { "s" })
}
