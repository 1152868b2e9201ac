//! Compares outputs with what is expected of them, and explains a difference.
//!
//! 1. *Is it wrong?* The elements that are farthest off are followed through their [history](crate::history), which gives
//!    each its own tolerance.
//! 2. *Where?* See [`patterns`] and [`relations`].
//! 3. *Why?* A few wrong elements and a few right ones make a [`Case`], and [`diagnosis`] ranks the lines to edit.

mod case;
mod dependence;
mod diagnosis;
mod edits;
mod evaluator;
mod exhibit;
mod inquiry;
mod intermediates;
mod output;
mod patterns;
mod probes;
mod relations;
mod statements;
mod suspects;
mod terms;
mod unwritten;

use std::collections::BTreeSet;

use self::case::{Case, Sample};
use self::output::Output;
use self::suspects::Suspects;
use crate::checks::{Check, Draft, Subject};
use crate::detail::{Clue, Detail, Explanation, Mismatch, Reference};
use crate::history::{Arrays, Context, Lines, Writers};
use crate::render::decimal;
use crate::report::exhibits::MismatchMap;
use crate::schedule::synchronizes_clusters;
use crate::{Agreement, Error, Finding, Gap, Report, Severity, Tolerance};

/// The most places of all errors together. More are no answer.
const MAX_PLACES: usize = 8;
/// The most wrong elements that a finding lists.
const MAX_EXAMPLES: usize = 8;
/// The most outputs whose histories are searched for a cause.
const MAX_DIAGNOSED: usize = 4;

/// An output that differs.
struct Fault<'a> {
    output: &'a Output<'a>,
    /// The indices of its wrong elements, in order.
    wrong: Vec<u64>,
    worst: u64,
    /// The tolerance that was derived for the worst.
    tolerance: f64,
    explanation: Explanation,
    suspects: Suspects,
    map: Option<MismatchMap>,
}

impl<'a> Check<'a> for Writers<'a> {
    fn start(subject: &Subject<'a>) -> Option<Self> {
        let expectation = subject.options.expectation?;
        let arrays = Arrays::new(&expectation.arrays, subject.grid.global);
        Some(Self::new(subject.grid, &arrays, expectation.outputs.iter().map(|output| output.array)))
    }

    fn conclude(self, &Subject { grid, options, .. }: &Subject<'a>, draft: &mut Draft) -> Result<(), Error> {
        let Some(expectation) = options.expectation else { return Ok(()) };
        let report = &mut draft.report;
        let arrays = &Arrays::new(&expectation.arrays, grid.global);
        if !report.complete {
            let names = expectation.outputs.iter().map(|output| &arrays.views[output.array].name);
            report.notes.extend(names.map(|name| format!("`{name}` was not compared, since the run stopped early")));
            return Ok(());
        }
        if !report.is_whole() && synchronizes_clusters(grid) {
            let message = "the outputs, to which the other blocks may add".into();
            report.leave_unchecked(Gap::Other { reason: "partial-sums", message });
            return Ok(());
        }
        let context = &Context { grid, options, arrays, writers: &self.into_table(), lines: Lines::of(grid.program) };
        let outputs: Vec<_> = expectation.outputs.iter().map(|expected| Output::new(context, expected)).collect();
        let mut faults = Vec::new();
        grid.journal.with_old_contents(grid.global, || {
            outputs.iter().try_for_each(|output| {
                let fault = judge(context, output, report, faults.len() < MAX_DIAGNOSED)?;
                faults.extend(fault);
                Ok::<_, Error>(())
            })
        })?;
        add_findings(context, faults, report);
        Ok(())
    }
}

/// Notes in the report that an output agrees, or else gives its fault.
fn judge<'a>(
    context: &Context,
    output: &'a Output<'a>,
    report: &mut Report,
    is_diagnosed: bool,
) -> Result<Option<Fault<'a>>, Error> {
    let is_derived = output.expected.tolerance == Tolerance::Derived;
    let survey = output.survey(context);
    let mut followed = Sample::follow(context, output, &survey.farthest)?;
    let beyond_rounding = followed.iter().find(|sample| sample.is_wrong());
    let largest = followed.iter().max_by(|a, b| a.distance.total_cmp(&b.distance));
    let loss = largest.and_then(|sample| sample.loss.clone());
    let Some(&Sample { element, tolerance, .. }) = beyond_rounding.or(largest.filter(|_| !is_derived)) else {
        let tensor = output.view.name.clone();
        if followed.iter().any(|sample| sample.is_partial) {
            let message = format!("the roundings of `{tensor}` that lie too far back");
            report.leave_unchecked(Gap::Other { reason: "rounding", message });
        }
        let agreement = Agreement {
            tensor,
            is_function: output.expected.reference.is_some(),
            compared: output.compared(),
            rounded: survey.differing,
            largest: survey.largest,
            followed: followed.len(),
            loss,
        };
        report.notes.push(agreement.to_string());
        report.agreements.push(agreement);
        return Ok(None);
    };
    let is_wrong = beyond_rounding.is_some();
    if is_derived {
        followed.extend(Sample::follow(context, output, &output.nearest(&survey))?);
    }
    let slack = output.slack(&followed);
    let wrong = output.wrong_elements(slack, &followed);
    drop(followed);
    let mut explanation = Explanation {
        patterns: patterns::find(context, output, &wrong),
        relation: relations::find(context, output, &wrong, slack).filter(|_| is_wrong),
        ..Explanation::default()
    };
    let mut suspects = Suspects::default();
    let mut map = context.options.html.then(|| exhibit::map(context, output, &wrong));
    if !is_wrong {
        explanation.clues.push(Clue::OnlyRounding { loss });
    } else if is_diagnosed {
        Case::with(context, output, &wrong, element.index, report.warp_instructions, |case| {
            diagnosis::diagnose(case, &mut explanation, &mut suspects);
            if let Some(map) = &mut map {
                map.histories = exhibit::histories(case);
            }
        })?;
    }
    Ok(Some(Fault { output, wrong, worst: element.index, tolerance, explanation, suspects, map }))
}

/// Makes one finding for each cause. They share the places that the other errors have left.
fn add_findings(context: &Context, faults: Vec<Fault>, report: &mut Report) {
    let mut causes = Vec::<Fault>::new();
    let mut maps = Vec::new();
    for mut fault in faults {
        let same = causes.iter().position(|known| known.suspects.has_same_cause(&fault.suspects));
        let finding = report.findings.len() + same.unwrap_or(causes.len());
        maps.extend(fault.map.take().map(|map| MismatchMap { finding, ..map }));
        match same {
            Some(same) => {
                causes[same].explanation.also.push(fault.output.view.name.clone());
                causes[same].suspects.narrow_by(&fault.suspects);
            }
            None => causes.push(fault),
        }
    }
    if let Some(exhibits) = &mut report.exhibits {
        exhibits.maps = maps;
    }
    let errors = report.findings.iter().filter(|finding| finding.severity == Severity::Error);
    let used = errors.map(|finding| finding.locations.iter().map(|at| at.ptx_line).collect::<BTreeSet<_>>().len());
    let mut room = MAX_PLACES.saturating_sub(used.sum());
    let count = causes.len();
    for (position, Fault { output, wrong, worst, tolerance, explanation, suspects, .. }) in
        causes.into_iter().enumerate()
    {
        let places = room.div_ceil(count - position).min(suspects.len());
        room -= places;
        let reference = Reference::Expected {
            is_function: output.expected.reference.is_some(),
            tolerance: if let Tolerance::Given { atol, rtol } = output.expected.tolerance {
                Some([atol, rtol])
            } else {
                None
            },
            derived_tolerance: (output.expected.tolerance == Tolerance::Derived).then(|| decimal(tolerance)),
            within: patterns::bounds(output.view, &wrong),
            worst: output.difference(worst),
            explanation: Box::new(explanation),
        };
        let mismatch = Mismatch {
            tensor: output.view.name.clone(),
            reference,
            compared: output.compared(),
            differing: wrong.len() as u64,
            examples: wrong.iter().take(MAX_EXAMPLES).map(|&index| output.difference(index)).collect(),
        };
        report.findings.push(Finding::new(Detail::Mismatch(mismatch), suspects.locations(&context.lines, places)));
    }
}
