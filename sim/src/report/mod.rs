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
mod verdict;
mod waiver;

use std::ops::AddAssign;
use std::sync::Arc;

use lanescope_isa::op::{Op, Special};
use lanescope_isa::{Gpu, Kernel, Program, SourceFiles};
use serde::Serialize;

pub use advice::{Advice, Remedy};
pub use comparison::{Comparison, Ulps};
pub use finding::{Detail, Finding, Kind, Location, Severity};
pub(crate) use places::{Line, access_name, instruction_name, locate, locations, place_name, ptx_lines};
pub use products::{Computed, Formula, Operands, Unchecked};
pub use text::Text;
pub(crate) use text::{aligned, padded};
pub use timeline::Timeline;
pub use timing::{Busy, Price, Stalls, Timing, Uncoalesced};
pub use verdict::{Gap, Verdict};
pub use waiver::{Waiver, Waivers};

use self::exhibits::Exhibits;
use crate::footprint::Accesses;
use crate::machine::{Fault, Grid, MAX_OUTPUT_BYTES};
use crate::schedule::Outcome;
use crate::{Launch, Options, Rejection};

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
    /// For each PTX line that touched shared memory.
    pub shared: Vec<SharedAccess>,
    /// The same for each source line, worst first.
    pub shared_lines: Vec<SharedLine>,
    /// For each region of shared memory with conflicts.
    pub advice: Vec<Advice>,
    /// How far the `fragments` check could see.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operands: Option<Operands>,
    /// For each output: what was never written of it, and what that check found in it.
    pub computed: Vec<Computed>,
    /// If it was asked for, and the run is complete.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timing: Option<Timing>,
    /// With real hardware, or with a golden file.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub comparisons: Vec<Comparison>,
    /// The faults of the kernel, then the warnings, worst first.
    pub findings: Vec<Finding>,
    /// What the run has not judged.
    pub unchecked: Vec<Gap>,
    #[doc(hidden)]
    #[serde(skip)]
    pub footprint: Option<Vec<Accesses>>,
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
        let mut report = Self::blank(&kernel.name, gpu, grid.launch, options);
        report.unchecked.extend((!outcome.complete).then_some(Gap::Rest));
        report.unchecked.extend(grid.bounds.untraced().map(|pc| {
            Gap::Variable(locations(program, pc, None).last().map(Location::short_name).unwrap_or_default())
        }));
        Self {
            complete: outcome.complete,
            warp_instructions: outcome.instructions,
            rewrites: Rewrites { fused, folded, merged },
            notes: notes.into_iter().flatten().collect(),
            output: outcome.output,
            findings: findings(program, outcome.faults),
            source_lines: program.source_files.clone(),
            exhibits: options.html.then(|| Box::new(Exhibits::new(program))),
            ..report
        }
    }

    fn blank(kernel: &str, gpu: &Gpu, launch: &Launch, options: &Options) -> Self {
        Self {
            schema: 1,
            kernel: kernel.into(),
            configuration: None,
            arch: gpu.arch,
            grid: launch.grid,
            block: launch.block,
            fmad: options.fmad,
            checks: options.checks.names(true),
            complete: false,
            warp_instructions: 0,
            rewrites: Rewrites::default(),
            notes: Vec::new(),
            output: String::new(),
            shared: Vec::new(),
            shared_lines: Vec::new(),
            advice: Vec::new(),
            operands: None,
            computed: Vec::new(),
            timing: None,
            comparisons: Vec::new(),
            findings: Vec::new(),
            unchecked: options.checks.names(false).into_iter().map(Gap::Check).collect(),
            footprint: None,
            source_lines: Arc::default(),
            exhibits: None,
        }
    }

    /// The report of a launch that ended with [`Error::Rejected`](crate::Error::Rejected), for a caller that goes on.
    pub fn rejected(gpu: &Gpu, launch: &Launch, options: &Options, reason: Rejection, why: &str) -> Self {
        let mut finding = Finding::new(Kind::InvalidLaunch, format!("a GPU rejects this launch: {why}"));
        finding.detail = Some(Detail::Rejected { reason });
        let gap = Gap::Other { reason: "rejected", message: format!("a launch that is rejected ({why})") };
        let report = Self::blank(launch.kernel.as_deref().unwrap_or_default(), gpu, launch, options);
        Self { findings: vec![finding], unchecked: vec![gap], ..report }
    }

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

    /// Makes every warning of that kind an error. [`Kind::Unchecked`] adds one if anything was left unchecked.
    pub fn deny(&mut self, kind: Kind) {
        if kind == Kind::Unchecked && self.findings.iter().all(|finding| finding.kind != kind) {
            self.findings.extend(self.verdict().denial());
        }
        for finding in self.findings.iter_mut().filter(|it| (it.kind, it.severity) == (kind, Severity::Warning)) {
            finding.severity = Severity::Error;
        }
    }

    /// Whether any finding is an error.
    pub fn has_errors(&self) -> bool {
        self.findings.iter().any(|finding| finding.severity == Severity::Error)
    }
}

/// One finding for each kind and source line.
fn findings(program: &Program, faults: Vec<Fault>) -> Vec<Finding> {
    let mut findings = Vec::<(_, Finding)>::new();
    for Fault { kind, message, places, notes, help, detail, count, .. } in faults {
        let origin = program[places[0].0].origin;
        let cause = (kind, origin.source.ok_or(origin.line));
        if let Some((_, known)) = findings.iter_mut().find(|known| known.0 == cause) {
            known.count += count;
            continue;
        }
        let locations = places.into_iter().flat_map(|(pc, label)| locations(program, pc, Some(label))).collect();
        findings.push((
            cause,
            Finding { count, locations, notes, detail, help: help.map(Into::into), ..Finding::new(kind, message) },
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
    format!(
        "{} {noun}{}",
        thousands(count),
        if count == 1 {
            ""
        } else if noun.ends_with("ch") {
            "es"
        } else {
            "s"
        }
    )
}
