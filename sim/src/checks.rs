//! Runs a grid under the checks that the options ask for, and puts their results in one report.

use lanescope_isa::Kernel;

use crate::banks::Banks;
use crate::footprint::Recorder;
use crate::fragments::{Fragments, Survey};
use crate::hazards::{self, Races, Unwritten};
use crate::machine::Grid;
use crate::shadow::Shadow;
use crate::tap::Tap;
use crate::timing::Tracer;
use crate::{Checks, Detail, Error, Options, Report, coverage, schedule};

pub(crate) fn run(kernel: &Kernel, grid: &Grid, options: &Options) -> Result<Report, Error> {
    let mut report = observe(kernel, grid, options)?;
    for finding in &report.findings {
        if let Some(Detail::ReadOnly { allocation }) = &finding.detail {
            return Err(Error::Memory(format!("the kernel writes to `{allocation}`, which is read-only")));
        }
    }
    coverage::add(grid, &mut report);
    Ok(report)
}

fn observe(kernel: &Kernel, grid: &Grid, options: &Options) -> Result<Report, Error> {
    let (Checks { banks, hazards, fragments }, survey) = (options.checks, Survey::new(grid, options.html)?);
    let fragments = fragments && survey.has_products();
    let tracer = Tracer::new(grid);
    if !(banks || hazards || fragments || options.tap.is_some() || options.footprint || tracer.is_some()) {
        return Ok(Report::new(kernel, grid, options, schedule::run(grid, options, &mut ())?));
    }
    let lines = options.html.then_some(&survey.lines[..]);
    let hazards = hazards.then(|| (Races::new(grid, lines), Shadow::new(grid, Unwritten::new(grid))));
    let tap = options.tap.map(|listener| Tap::new(listener, grid.program));
    let recorder = options.footprint.then(|| Recorder::new(grid, &survey.lines));
    let mut checks = (
        (banks.then(|| Banks::new(grid, options.html)), ((tap, recorder), tracer)),
        (hazards, fragments.then(|| Fragments::new(&survey))),
    );
    let outcome = schedule::run(grid, options, &mut checks)?;
    let can_replay = !outcome.has_waited;
    let mut report = Report::new(kernel, grid, options, outcome);
    let ((banks, ((_, recorder), tracer)), (hazards, fragments)) = checks;
    let racing = hazards.map(|(races, unwritten)| {
        hazards::report(races, unwritten.domain, grid, can_replay.then_some(options), &mut report)
    });
    let racing = racing.transpose()?;
    if let Some(fragments) = fragments {
        fragments.report(racing.as_ref(), &mut report);
    }
    if let Some(banks) = banks {
        banks.report(options.sources, &mut report);
    }
    if let Some(tracer) = tracer {
        tracer.report(options.timeline || options.html, &mut report);
    }
    report.footprint = recorder.map(Recorder::footprint);
    Ok(report)
}
