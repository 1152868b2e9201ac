//! Runs a grid under the checks that the options ask for, and puts their results in one report.

mod report;
mod selection;

use lanescope_isa::Kernel;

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

/// They conclude in this order, which is that of their findings.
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

pub(crate) fn run(kernel: &Kernel, grid: &Grid, options: &Options) -> Result<Report, Error> {
    let selected = selection::clusters(grid, options.blocks)?;
    let grid = &Grid { selected: selected.as_deref(), ..*grid };
    let statements = &Statements::of(grid.program);
    let fragments = &FragmentContext::new(grid, statements, options.html)?;
    let traffic = &coverage::Traffic::new(grid);
    let subject = Subject { grid, options, statements, fragments, traffic };
    let (mut report, fitted_views) = match Checks::start(&subject) {
        None => (Report::new(kernel, grid, options, schedule::run(grid, options, &mut ())?), Vec::new()),
        Some(mut checks) => {
            let outcome = schedule::run(grid, options, &mut checks)?;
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
