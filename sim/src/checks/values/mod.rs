//! The checks of what arithmetic does with loaded values: `non-finite`, `wrong-softmax` and `wrong-scale`. They also find
//! the inputs that never reach an output.
//!
//! Their rules are about whole chains of arithmetic, and count only where a chain ends in an output. So they work on a
//! [`tape`], which a second run records of some clusters. The first run only [watches](watcher) for what to record.

mod non_finite;
mod recorder;
mod scales;
mod softmax;
mod tape;
mod watcher;

use std::num::NonZero;

use lanescope_isa::op::Op;
use lanescope_isa::{ArithmeticKind, LANES, Pc, ValueFlow};
use rustc_hash::FxHashSet;

use self::recorder::{Recorder, multiplies};
use self::scales::Scales;
use self::softmax::Softmaxes;
use self::tape::Recording;
pub(crate) use self::watcher::Watcher;
use crate::checks::{Check, Draft, Subject, coverage};
use crate::machine::{CANCELLING_GROUP, Grid};
use crate::memory::ByteLog;
use crate::report::{SourceLine, Statements};
use crate::schedule::{BRIEF_INSTRUCTIONS, replay};
use crate::shadow::origins::{Origin, OriginDomain, address_of};
use crate::workers::Workers;
use crate::{Error, Finding, Gap, Kind, Options};

/// A launch of up to so many warp instructions is recorded in full.
const SMALL_LAUNCH: u64 = 100_000;
/// Of a larger launch, one cluster in so many is recorded.
const SAMPLED_SHARE: u64 = 128;
/// The most clusters that are recorded for the NaNs or infinities that they store.
const MAX_NON_FINITE_CLUSTERS: usize = 4;
/// So many tapes may always be in memory at once. More may, as long as they add up to a small launch.
const TAPES_AT_ONCE: u64 = 2;

/// What the second run does.
struct Plan<'a> {
    grid: &'a Grid<'a>,
    statements: &'a Statements,
    /// The clusters to record, in order.
    clusters: Vec<u64>,
    has_products: bool,
    has_exponentials: bool,
    finds_softmaxes: bool,
    finds_scales: bool,
    /// Whether all clusters are recorded, and `used` gets the bytes that reach an output or steer the kernel.
    finds_unused: bool,
    used: ByteLog,
}

/// What the tape of one cluster has shown.
struct ClusterAnalysis {
    cluster: u64,
    findings: Vec<(Pc, Finding)>,
    softmaxes: Softmaxes,
    scales: Scales,
}

impl<'a> Plan<'a> {
    fn new(subject: &Subject<'a>, instructions: u64, non_finite: &[u64]) -> Self {
        let grid = subject.grid;
        let has = |test: &dyn Fn(ArithmeticKind) -> bool| {
            grid.program.code.iter().any(|instruction| {
                matches!(&instruction.op, Op::Compute(it) if matches!(it.value_flow, ValueFlow::Numbers(_, to, kind) if to.is_float() && test(kind)))
            })
        };
        let has_products = grid.program.code.iter().any(|instruction| matches!(instruction.op, Op::Mma(_)));
        let has_exponentials = has(&|kind| kind == ArithmeticKind::Exp2);
        let divides = has(&|kind| {
            matches!(kind, ArithmeticKind::Divide | ArithmeticKind::Reciprocal | ArithmeticKind::DivisionFactors)
        });
        let finds_softmaxes = divides && (has_exponentials || has_products);
        let finds_scales = has(&multiplies);
        let all = grid.running_clusters();
        let finds_unused = subject.options.is_exhaustive || instructions <= SMALL_LAUNCH;
        let count = match finds_unused {
            true => all,
            false if finds_softmaxes || finds_scales => {
                (all * SMALL_LAUNCH / 4 / instructions).max(all / SAMPLED_SHARE).max(1)
            }
            false => 0,
        };
        // Neighbours show how tiles fit together, and the last clusters have the ragged ends.
        let positions = (0..count / 2).chain(all - count.div_ceil(2)..all);
        let mut clusters: Vec<_> = positions.map(|position| grid.running_cluster(position)).collect();
        clusters.extend(non_finite.iter().take(MAX_NON_FINITE_CLUSTERS));
        if grid.cancels_clusters() && !finds_unused {
            // Only the first of a group is sure to run.
            clusters.iter_mut().for_each(|cluster| *cluster -= *cluster % CANCELLING_GROUP);
        }
        clusters.sort_unstable();
        clusters.dedup();
        let finds_unused = clusters.len() as u64 == all;
        let used = ByteLog::new(grid.global);
        Self {
            grid,
            statements: subject.statements,
            clusters,
            has_products,
            has_exponentials,
            finds_softmaxes,
            finds_scales,
            finds_unused,
            used,
        }
    }

    /// Adds the bits of an element to those that are used.
    fn mark_used(&self, origin: Origin, bits: u8) {
        if let Some(position) = origin.position().filter(|_| self.finds_unused) {
            let bytes = (position as u64 % 8 + u64::from(bits)).div_ceil(8);
            self.used.insert(self.grid.global, address_of(position), bytes as usize);
        }
    }
}

impl ClusterAnalysis {
    fn of(plan: &Plan, recording: Recording) -> Self {
        let mut live = recording.output_cells();
        recording.close_backwards(&mut live, |input| {
            plan.mark_used(input.origin, input.bits);
            true
        });
        let mut findings = non_finite::findings(plan.grid, recording, &live);
        let softmaxes = plan
            .finds_softmaxes
            .then(|| Softmaxes::of(plan.grid, recording, &live, plan.has_exponentials, &mut findings));
        let scales = plan.finds_scales.then(|| Scales::of(plan, recording, &live));
        if plan.finds_unused {
            mark_steering(plan, recording, &live);
        }
        Self {
            cluster: recording.cluster,
            findings,
            softmaxes: softmaxes.unwrap_or_default(),
            scales: scales.unwrap_or_default(),
        }
    }
}

/// Marks the elements that are copied to an output, and those that go into addresses and predicates.
fn mark_steering(plan: &Plan, recording: Recording, live: &[bool]) {
    for output in &recording.tape.outputs {
        plan.mark_used(output.origin, 1);
    }
    let mut steering = vec![false; recording.cells()];
    for consumed in &recording.tape.consumed {
        for origin in (0..LANES).map(|lane| recording.origins.get(consumed.source, lane)) {
            plan.mark_used(origin, consumed.bits);
            if let Some(cell) = recording.cell_of(origin).filter(|&cell| !live[cell]) {
                steering[cell] = true;
            }
        }
    }
    recording.close_backwards(&mut steering, |input| {
        plan.mark_used(input.origin, input.bits);
        input.cell.is_none_or(|cell| !live[cell])
    });
}

/// Keeps one finding for each kind and source line, and one softmax.
fn distinct(grid: &Grid, all: Vec<(Pc, Finding)>) -> Vec<Finding> {
    let mut kept = Vec::<(Pc, Finding)>::new();
    for (pc, finding) in all {
        let has_same_cause = |(known_pc, known): &&mut (Pc, Finding)| match (known.kind, finding.kind) {
            (Kind::WrongSoftmax, Kind::WrongSoftmax) => true,
            (a, b) => a == b && SourceLine::of(grid.program, *known_pc) == SourceLine::of(grid.program, pc),
        };
        match kept.iter_mut().find(has_same_cause) {
            Some((_, known)) => known.count += finding.count,
            None => kept.push((pc, finding)),
        }
    }
    kept.into_iter().map(|(_, finding)| finding).collect()
}

impl<'a> Check<'a> for Watcher<'a> {
    fn start(subject: &Subject<'a>) -> Option<Self> {
        subject.options.checks.fragments.then(|| Self::new(subject.grid, subject.traffic))
    }

    fn conclude(mut self, subject: &Subject<'a>, draft: &mut Draft) -> Result<(), Error> {
        let grid = subject.grid;
        let report = &mut draft.report;
        if !report.complete {
            return Ok(());
        }
        self.non_finite.sort_unstable();
        let plan = Plan::new(subject, report.warp_instructions, &self.non_finite);
        // What follows from a race or a wrong fragment is no further fault.
        let may_run = draft.can_replay && !plan.clusters.is_empty() && !report.has_errors();
        let is_brief = report.warp_instructions <= BRIEF_INSTRUCTIONS && !plan.finds_softmaxes;
        let tapes = SMALL_LAUNCH * grid.running_clusters() / report.warp_instructions.max(1);
        let threads = if is_brief { 1 } else { Workers::of(subject.options).0.min(tapes.max(TAPES_AT_ONCE) as usize) };
        let options = Options { threads: NonZero::new(threads), ..*subject.options };
        let observer = OriginDomain::observer(grid, Recorder::new(&plan));
        let replayed = if may_run { replay(grid, &options, plan.clusters.clone(), observer)? } else { None };
        let mut clusters = replayed.map(|shadow| shadow.domain.rules.analyses).unwrap_or_default();
        clusters.sort_by_key(|analysis| analysis.cluster);
        let analysed: FxHashSet<_> = clusters.iter().map(|analysis| analysis.cluster).collect();
        let is_whole = analysed.len() as u64 == grid.running_clusters();
        if report.is_whole() {
            report.inputs = coverage::inputs(grid, &subject.traffic.read, is_whole.then_some(&plan.used));
        }

        let mut findings = Vec::new();
        let mut softmaxes = Softmaxes::default();
        let mut scales = Scales::default();
        for mut cluster in clusters {
            findings.append(&mut cluster.findings);
            softmaxes.absorb(cluster.softmaxes);
            scales.absorb(cluster.scales);
        }
        let may_matter = softmaxes.has_quotients
            || !scales.is_empty()
            || analysed.len() < plan.clusters.len() && (plan.finds_softmaxes || plan.finds_scales);
        let misses_non_finite =
            findings.is_empty() && self.non_finite.iter().any(|cluster| !analysed.contains(cluster));
        let is_incomplete = softmaxes.is_incomplete || scales.is_incomplete;
        if (may_matter && !is_whole || misses_non_finite || is_incomplete) && !report.has_errors() {
            let followed = if is_incomplete { 0 } else { analysed.len() as u64 };
            let blocks = u64::from(grid.cluster_blocks());
            report.leave_unchecked(Gap::Arithmetic {
                blocks: (grid.running_clusters() - followed) * blocks,
                of: grid.running_clusters() * blocks,
            });
        }
        findings.extend(softmaxes.findings());
        findings.extend(scales.findings(grid, |position| subject.traffic.may_read(grid, address_of(position))));
        report.findings.extend(distinct(grid, findings));
        Ok(())
    }
}
