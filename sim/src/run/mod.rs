//! Runs a grid under the checks that the options ask for, and puts their results in one report.

mod report;
mod selection;

use std::num::NonZero;

use lanescope_isa::op::Op;
use lanescope_isa::{Instruction, Kernel, Pc};

use crate::checks::fragments::FragmentContext;
use crate::checks::{
    Check, Draft, Subject, accumulators, banks, columns, coverage, footprint, fragments, lost_writes, races, tap,
    unwritten, values, wraps,
};
use crate::detail::{BadAccess, Memory};
use crate::machine::Grid;
use crate::report::Statements;
use crate::{Detail, Error, Options, Report, schedule, timing};

/// One type for several checks, so that the machine calls each of them directly.
macro_rules! list {
    () => { () };
    ($first:ty, $($rest:ty,)*) => { (Option<$first>, Option<list!($($rest,)*)>) };
}

/// All checks. They conclude in this order, which is that of their findings.
type Checks<'a> = list!(
    races::Races<'a>,
    accumulators::Accumulators<'a>,
    unwritten::UnwrittenReads<'a>,
    lost_writes::LostWrites<'a>,
    fragments::FragmentCheck<'a>,
    values::Watcher<'a>,
    banks::Banks<'a>,
    timing::Tracer<'a>,
    footprint::FootprintRecorder<'a>,
    columns::Columns<'a>,
    tap::Tap<'a>,
    crate::history::Writers<'a>,
);

/// Whether a launch is sure to be over before other host threads would have started.
fn is_brief(grid: &Grid) -> bool {
    let code = &grid.program.code;
    let may_repeat = |(pc, instruction): (Pc, &Instruction)| match &instruction.op {
        Op::Branch { targets, .. } => targets.iter().any(|&target| target <= pc),
        op => matches!(op, Op::Call(_) | Op::CopyBulk(_) | Op::Tcgen05(_)),
    };
    let warps = grid.running_clusters().saturating_mul(grid.cluster_warps().into());
    warps.saturating_mul(code.len() as u64) <= schedule::BRIEF_INSTRUCTIONS && !(0..).map(Pc).zip(code).any(may_repeat)
}

pub(crate) fn run(kernel: &Kernel, grid: &Grid, options: &Options) -> Result<Report, Error> {
    let selected = selection::clusters(grid, options.blocks)?;
    let grid = &Grid { selected: selected.as_deref(), ..*grid };
    let statements = &Statements::of(grid.program);
    let fragments = &FragmentContext::new(grid, statements, options.html)?;
    let traffic = &coverage::Traffic::new(grid);
    let subject = Subject { grid, options, statements, fragments, traffic };
    let first_run = &Options { threads: if is_brief(grid) { NonZero::new(1) } else { options.threads }, ..*options };
    let (mut report, fitted_views) = match Checks::start(&subject) {
        None => (Report::new(kernel, grid, options, schedule::run(grid, first_run, &mut ())?), Vec::new()),
        Some(mut checks) => {
            let outcome = schedule::run(grid, first_run, &mut checks)?;
            let can_replay = !outcome.has_waited;
            let mut draft = Draft {
                report: Report::new(kernel, grid, options, outcome),
                can_replay,
                racing: None,
                fitted_views: Vec::new(),
            };
            checks.conclude(&subject, &mut draft)?;
            if can_replay && (options.checks.hazards || options.checks.fragments) {
                wraps::explain(grid, options, &mut draft.report.findings);
            }
            (draft.report, draft.fitted_views)
        }
    };
    for finding in &report.findings {
        if let Detail::OutOfBounds(BadAccess { bounds: Some(bounds), writes: true, .. }) = &finding.detail
            && let Memory::Allocation { name, is_writable: false, .. } = &bounds.memory
        {
            return Err(Error::Memory(format!("the kernel writes to `{name}`, which is read-only")));
        }
    }
    coverage::add(grid, traffic, &fitted_views, &mut report);
    Ok(report)
}
