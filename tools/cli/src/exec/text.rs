//! The report of a run for a terminal: each kernel's own if there are few, and otherwise one that fits a screen.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::process::ExitStatus;

use lanescope_session::files::{Ptx, Sources};
use lanescope_sim::{Finding, Location, Severity, Text, Verdict, short_name};

use super::causes::Cause;
use super::summary::{Summary, ptx_file};

/// Each kernel gets its whole report if there are no more kernels than this, or no more lines.
const FEW_KERNELS: usize = 4;
const SCREEN_LINES: usize = 60;
/// What the short report has room for: rows of kernels, errors with their sources, and causes of one line.
const MAX_ROWS: usize = 8;
const MAX_QUOTED: usize = 2;
const MAX_LISTED: usize = 10;
const MAX_HEADLINE_CHARS: usize = 100;
const MAX_REFUSALS: usize = 3;

pub(super) fn finding(finding: &Finding, ptx: &Ptx, sources: &Sources) -> String {
    ptx.render(finding.locations.iter(), sources, |text| text.finding(finding))
}

/// A cause's finding, with a note on when it struck.
fn dated(cause: &Cause, summary: &Summary) -> Finding {
    let mut finding = cause.finding.clone();
    if let Some(kernel) = cause.kernel.as_ref().filter(|_| summary.launches > 1) {
        let test = cause.test.as_ref().map(|test| format!(", in {}", test.escape_debug())).unwrap_or_default();
        let launches = Text::counted(cause.launches, "launch");
        finding.notes.push(format!(
            "found in {launches}, first in launch {} (`{}`){test}",
            cause.first_launch,
            short_name(kernel)
        ));
    }
    finding
}

fn quoted(cause: &Cause, summary: &Summary, sources: &Sources) -> String {
    let ptx = cause.position.map_or_else(|| ptx_file(&"".into()), |position| summary.kernels[position].ptx.clone());
    finding(&dated(cause, summary), &ptx, sources)
}

fn whole_reports(summary: &Summary, sources: &Sources) -> String {
    let mut text = String::new();
    for kernel in &summary.kernels {
        let findings = kernel.causes.all.iter().map(|cause| dated(cause, summary)).collect();
        text += "\n";
        text += &kernel.ptx.report(&kernel.report_with(findings), sources);
    }
    text += "\n";
    text.extend(summary.other_causes().map(|cause| quoted(cause, summary, sources)));
    text
}

/// The kernels that have errors or the most launches. Those of one name, such as an autotuner's, share a row.
fn kernel_table(summary: &Summary) -> String {
    let mut totals = BTreeMap::<&str, (bool, u64, u64)>::new();
    for kernel in &summary.kernels {
        let (has_errors, launches, variants) = totals.entry(&kernel.report.kernel).or_default();
        *has_errors |= kernel.report.has_errors();
        *launches += kernel.launches;
        *variants += 1;
    }
    let mut totals: Vec<_> = totals.into_iter().collect();
    totals.sort_by_key(|&(_, total)| std::cmp::Reverse(total));
    let row = |name: String, (has_errors, launches, variants): (bool, u64, u64)| {
        vec![name, Text::count(variants), Text::count(launches), if has_errors { "errors" } else { "" }.into()]
    };
    let mut rows = vec![["kernel", "variants", "launches", ""].map(String::from).to_vec()];
    let rest = totals.split_off(totals.len().min(MAX_ROWS));
    rows.extend(totals.into_iter().map(|(name, total)| row(short_name(name), total)));
    if let Some(total) = rest.iter().map(|&(_, total)| total).reduce(|a, b| (a.0 || b.0, a.1 + b.1, a.2 + b.2)) {
        rows.push(row(Text::counted(rest.len() as u64, "more kernel"), total));
    }
    Text::table(rows, |column| matches!(column, 1 | 2))
}

fn one_line(cause: &Cause) -> String {
    let Finding { severity, kind, message, locations, .. } = &cause.finding;
    let level = match severity {
        Severity::Error => "error",
        Severity::Waived => "waived",
        _ => "warning",
    };
    let place = locations.iter().find(|frame| !frame.inlined).map(Location::short_name);
    let place = place.map(|place| format!(" {place}")).unwrap_or_default();
    let cut = if message.chars().count() > MAX_HEADLINE_CHARS { "…" } else { "" };
    let launches = Text::counted(cause.launches, "launch");
    format!(
        "{level}[{}]{place}: {message:.MAX_HEADLINE_CHARS$}{cut} ({launches}, from {})\n",
        kind.name(),
        cause.first_launch
    )
}

fn short_report(summary: &Summary, sources: &Sources) -> String {
    let mut causes: Vec<_> = summary.causes.all.iter().collect();
    causes.sort_by_key(|cause| (cause.finding.severity != Severity::Error, cause.finding.severity == Severity::Waived));
    let errors = causes.iter().take(MAX_QUOTED).take_while(|cause| cause.finding.severity == Severity::Error).count();
    let (errors, others) = causes.split_at(errors);
    let mut text = format!("\n{}\n", kernel_table(summary));
    text.extend(errors.iter().map(|cause| quoted(cause, summary, sources)));
    text.extend(others.iter().take(MAX_LISTED).map(|cause| one_line(cause)));
    let more = others.len().saturating_sub(MAX_LISTED) as u64;
    let more = if more > 0 { format!("{} not shown; ", Text::counted(more, "more finding")) } else { String::new() };
    text + &format!("note: {more}`--full`, `--json` and `--html` have each kernel's whole report\n")
}

pub(super) fn report(
    summary: &Summary,
    program: &OsStr,
    status: ExitStatus,
    sources: &Sources,
    is_full: bool,
) -> String {
    let is_whole = is_full || summary.kernels.len() <= FEW_KERNELS;
    let whole = (is_whole || summary.kernels.len() < SCREEN_LINES).then(|| whole_reports(summary, sources));
    let whole = whole.filter(|text| is_whole || text.lines().count() <= SCREEN_LINES);
    let mut text = whole.unwrap_or_else(|| short_report(summary, sources));
    for (call, &count) in &summary.computed_on_host {
        text += &format!(
            "note: the results of `{call}` ({}) were computed on the host, and are not the card's bits\n",
            Text::counted(count, "call")
        );
    }
    if !status.success() {
        text += &format!("the program ended with {status}\n");
    }
    let verdict =
        Verdict { findings: &summary.causes.findings(), checks: &summary.checks, unchecked: &summary.unchecked };
    let launches = Text::counted(summary.launches, "launch");
    let kernels = Text::counted(summary.kernels.len() as u64, "kernel");
    text + &format!("{}: {launches} of {kernels}, {verdict}\n", program.to_string_lossy().escape_debug())
}

pub(super) fn refusals(summary: &Summary) -> String {
    let (shown, rest) = summary.refusals.split_at(summary.refusals.len().min(MAX_REFUSALS));
    let more = (!rest.is_empty())
        .then(|| format!("note: `--json` has {}\n", Text::counted(rest.len() as u64, "more refusal")));
    shown.concat() + &more.unwrap_or_default()
}
