//! The part of a report that needs no check: the launch, its faults, and what is only modelled in it.

use std::sync::Arc;

use lanescope_isa::op::{Op, Special};
use lanescope_isa::{Gpu, Kernel, Program};

use crate::machine::{Fault, Grid, MAX_OUTPUT_BYTES};
use crate::report::exhibits::Exhibits;
use crate::report::locations;
use crate::schedule::Outcome;
use crate::{Detail, Finding, Gap, Launch, Location, Options, Rejection, Report, Rewrites};

const MAX_NAMED_BLOCKS: usize = 12;

impl Report {
    pub(crate) fn new(kernel: &Kernel, grid: &Grid, options: &Options, outcome: Outcome) -> Self {
        let gpu = grid.gpu;
        let program = grid.program;
        let guessed = |op: &Op| {
            matches!(op, Op::Special(Special::Clock(_) | Special::Timer(_) | Special::Multiprocessor | Special::Warp))
        };
        let notes = [
            (!gpu.measured).then(|| {
                format!("{} follows published rules and was not measured here; `crosscheck --suite` settles it on your card", gpu.arch)
            }),
            program.code.iter().any(|instruction| guessed(&instruction.op)).then(|| {
                "the kernel reads a clock, `%smid` or `%warpid`, whose values are modelled and differ from a GPU's"
                    .into()
            }),
            (program.listing.is_some() && program.uses_tensor_memory)
                .then(|| "there is no estimate of cycles, since the costs of `tcgen05` have not been measured".into()),
            grid.selected.map(|clusters| ran(grid, clusters)),
            (program.listing.is_some() && grid.selected.is_some()).then(|| "cycles are estimated only for a whole grid".into()),
            outcome
                .output_is_cut
                .then(|| format!("some `printf` output was dropped: a launch keeps {} MiB", MAX_OUTPUT_BYTES >> 20)),
        ];
        let lanescope_isa::Rewrites { fused, folded, merged, .. } = program.rewrites;
        let mut report = Self::blank(&kernel.name, gpu, grid.launch, options);
        report.unchecked.extend((!outcome.complete).then_some(Gap::Rest));
        let left_out = (grid.clusters() - grid.running_clusters()) * u64::from(grid.cluster_blocks());
        report.unchecked.extend((left_out > 0).then_some(Gap::Blocks { count: left_out, of: grid.launch.blocks() }));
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
            inputs: Vec::new(),
            computed: Vec::new(),
            timing: None,
            comparisons: Vec::new(),
            agreements: Vec::new(),
            findings: Vec::new(),
            unchecked: options.checks.names(false).into_iter().map(Gap::Check).collect(),
            footprint: None,
            source_lines: Arc::default(),
            exhibits: None,
        }
    }

    /// The report of a launch that ended with [`Error::Rejected`](crate::Error::Rejected), for a caller that goes on.
    pub fn rejected(gpu: &Gpu, launch: &Launch, options: &Options, reason: Rejection, why: &str) -> Self {
        let finding = Finding::new(Detail::Rejected { reason, explanation: why.into() }, Vec::new());
        let gap = Gap::Other { reason: "rejected", message: format!("a launch that is rejected ({why})") };
        let report = Self::blank(launch.kernel.as_deref().unwrap_or_default(), gpu, launch, options);
        Self { findings: vec![finding], unchecked: vec![gap], ..report }
    }
}

/// Says which clusters have run, by their first blocks.
fn ran(grid: &Grid, clusters: &[u64]) -> String {
    let name = |&cluster: &u64| {
        let [x, y, z] = grid.block_coordinates(cluster, 0);
        format!("({x},{y},{z})")
    };
    let names: Vec<_> = clusters.iter().take(MAX_NAMED_BLOCKS).map(name).collect();
    let rest = if clusters.len() > names.len() {
        format!(" and {} more", clusters.len() - names.len())
    } else {
        String::new()
    };
    let what = if grid.cluster_blocks() > 1 { "the clusters of these blocks" } else { "these blocks" };
    format!("only {what} ran: {}{rest}", names.join(", "))
}

/// One finding for each kind and source line.
fn findings(program: &Program, faults: Vec<Fault>) -> Vec<Finding> {
    let mut findings = Vec::<(_, Finding)>::new();
    for Fault { detail, places, remark, count, .. } in faults {
        let origin = program[places[0].0].origin;
        let cause = (detail.kind(), origin.source.ok_or(origin.line));
        if let Some((_, known)) = findings.iter_mut().find(|known| known.0 == cause) {
            known.count += count;
            continue;
        }
        let locations = places.into_iter().flat_map(|(pc, role)| locations(program, pc, Some(role))).collect();
        let mut finding = Finding { count, ..Finding::in_language(program.language, detail, locations) };
        if let Some(remark) = remark {
            finding.add_remark(remark);
        }
        findings.push((cause, finding));
    }
    findings.into_iter().map(|(_, finding)| finding).collect()
}
