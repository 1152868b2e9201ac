//! One report for each kernel, with the findings of all its launches, and one verdict on the whole program.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::process::ExitStatus;
use std::sync::Arc;

use lanescope_cuda::{KernelName, Refusal};
use lanescope_session::files::{Ptx, Sources};
use lanescope_session::{Failure, Session};
use lanescope_sim::detail::Remark;
use lanescope_sim::{Finding, Gap, Html, Kind, Report, Severity, Text, Verdict};
use serde_json::json;

/// The most gaps that are listed for one reason, and the most findings without a location for one kind.
const MAX_ALIKE: usize = 4;

#[derive(Default)]
pub(super) struct Summary {
    kernels: Vec<KernelSummary>,
    /// The positions of the kernels with each name.
    positions: HashMap<String, Vec<usize>>,
    /// The findings that belong to no kernel.
    findings: Vec<Finding>,
    /// The gaps that belong to no kernel. `conclude` adds the gaps of the kernels.
    unchecked: Vec<Gap>,
    checks: Vec<&'static str>,
    /// Whether the host can have seen anything that a kernel computed.
    pub(super) has_read_results: bool,
}

struct KernelSummary {
    ptx: Ptx,
    launches: u64,
    /// The report of the first launch that has an error, or else of the first launch. It has the findings and the gaps
    /// of all launches.
    report: Report,
}

fn ptx_file(ptx: &Arc<str>) -> Ptx {
    Ptx { path: "kernel.ptx".into(), text: ptx.clone() }
}

impl KernelSummary {
    fn annotated(&self) -> Report {
        let mut report = self.report.clone();
        let launches = Text::count(self.launches);
        if self.launches > 1 {
            report.notes.push(format!("the findings are those of {launches} launches, and the figures those of one"));
        }
        report
    }
}

pub(super) fn explain(refusal: Refusal) -> Failure {
    match refusal {
        Refusal::Message(message) => message.into(),
        Refusal::Simulator(ptx, error) => ptx_file(&ptx).explain(error),
    }
}

/// The key by which findings are merged: the kind, and the guilty source line with its callers, or else the PTX line.
fn cause(finding: &Finding) -> impl PartialEq {
    let place = finding.locations.split_inclusive(|frame| !frame.inlined).next().unwrap_or_default();
    let lines: Vec<_> = place.iter().map(|frame| (&frame.file, frame.line.unwrap_or(frame.ptx_line))).collect();
    (finding.kind, finding.severity, finding.detail.is_unfilled_input(), lines)
}

fn merge_finding(all: &mut Vec<Finding>, finding: Finding) {
    let alike: Vec<usize> = (0..all.len()).filter(|&index| cause(&all[index]) == cause(&finding)).collect();
    let may_differ = finding.locations.is_empty() && finding.kind != Kind::Unchecked && alike.len() < MAX_ALIKE;
    match alike.into_iter().rfind(|&index| !may_differ || all[index].message == finding.message) {
        Some(same) => all[same].count += finding.count,
        None => all.push(finding),
    }
}

fn merge_gap(all: &mut Vec<Gap>, gap: Gap) {
    let mut alike: Vec<_> = all.iter_mut().filter(|known| known.reason() == gap.reason()).collect();
    match (&mut alike[..], &gap) {
        ([Gap::Operands { count, of }], Gap::Operands { count: more, of: of_more }) => {
            *count += more;
            *of += of_more;
        }
        (alike, _) if alike.len() == MAX_ALIKE || alike.iter().any(|known| **known == gap) => {}
        _ => all.push(gap),
    }
}

impl Summary {
    fn position(&self, ptx: &Arc<str>, name: &str) -> Option<usize> {
        let is_same = |&position: &usize| {
            Arc::ptr_eq(&self.kernels[position].ptx.text, ptx) || self.kernels[position].ptx.text == *ptx
        };
        self.positions.get(name)?.iter().copied().find(is_same)
    }

    pub(super) fn add(&mut self, ptx: &Arc<str>, report: &Report) {
        let mut other = report.clone();
        let Some(known) = self.position(ptx, &report.kernel).map(|position| &mut self.kernels[position]) else {
            self.positions.entry(report.kernel.clone()).or_default().push(self.kernels.len());
            return self.kernels.push(KernelSummary { ptx: ptx_file(ptx), launches: 1, report: other });
        };
        if report.has_errors() && !known.report.has_errors() {
            std::mem::swap(&mut known.report, &mut other);
        }
        known.launches += 1;
        for finding in other.findings {
            merge_finding(&mut known.report.findings, finding);
        }
        for gap in other.unchecked {
            merge_gap(&mut known.report.unchecked, gap);
        }
    }

    pub(super) fn add_finding(&mut self, finding: Finding, kernel: Option<KernelName>) {
        match kernel.and_then(|kernel| self.position(&kernel.ptx, &kernel.name)) {
            Some(position) => merge_finding(&mut self.kernels[position].report.findings, finding),
            None => merge_finding(&mut self.findings, finding),
        }
    }

    pub(super) fn leave_unchecked(&mut self, gap: Gap) {
        merge_gap(&mut self.unchecked, gap);
    }

    /// Adds the gaps and the findings that are known only when the program has ended.
    pub(super) fn conclude(&mut self, session: &Session, is_cut_short: bool) {
        let gap = |reason, message: &str| Gap::Other { reason, message: message.into() };
        if is_cut_short {
            self.unchecked.push(gap("unfinished", "the rest of the program"));
        } else if self.kernels.is_empty() {
            self.unchecked.push(gap("no-launch", "any kernel, since none was launched"));
        }
        self.checks = session.config.checking.checks().names(true);
        let verdict = Verdict { findings: &[], checks: &[], unchecked: &self.unchecked };
        if session.denies(Kind::Unchecked)
            && let Some(denial) = verdict.denial()
        {
            self.findings.push(denial);
        }
        if !is_cut_short {
            self.findings.extend(session.unused_waivers());
        }
        for KernelSummary { report, .. } in &mut self.kernels {
            for gap in &report.unchecked {
                merge_gap(&mut self.unchecked, gap.clone());
            }
            // Benchmarks leave their inputs unfilled on purpose.
            let is_harmless = !self.has_read_results && !session.denies(Kind::UninitializedRead);
            for finding in
                report.findings.iter_mut().filter(|finding| is_harmless && finding.detail.is_unfilled_input())
            {
                if finding.severity == Severity::Error {
                    finding.severity = Severity::Warning;
                }
                finding.add_remark(Remark::ResultsUnused);
            }
        }
    }

    fn all_findings(&self) -> impl Iterator<Item = &Finding> {
        self.kernels.iter().flat_map(|kernel| &kernel.report.findings).chain(&self.findings)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.kernels.is_empty() && self.findings.is_empty()
    }

    pub(super) fn has_errors(&self) -> bool {
        self.all_findings().any(|finding| finding.severity == Severity::Error)
    }

    /// The page has no place for the program as a whole, so what belongs to no kernel is shown with the first.
    pub(super) fn html(&self, sources: &Sources) -> String {
        let mut html = Html::default();
        for (position, kernel) in self.kernels.iter().enumerate() {
            let mut report = kernel.annotated();
            if position == 0 {
                report.findings.extend(self.findings.clone());
                report.unchecked.clone_from(&self.unchecked);
            }
            kernel.ptx.add_to(&mut html, &report, sources);
        }
        html.page()
    }

    pub(super) fn text(&self, program: &OsStr, status: ExitStatus, sources: &Sources) -> String {
        let mut text: String = self
            .kernels
            .iter()
            .map(|kernel| "\n".to_owned() + &kernel.ptx.report(&kernel.annotated(), sources))
            .collect();
        let locations = self.findings.iter().flat_map(|finding| &finding.locations);
        text += "\n";
        text += &ptx_file(&"".into())
            .render(locations, sources, |text| self.findings.iter().map(|finding| text.finding(finding)).collect());
        if !status.success() {
            text += &format!("the program ended with {status}\n");
        }
        let findings: Vec<_> = self.all_findings().cloned().collect();
        let verdict = Verdict { findings: &findings, checks: &self.checks, unchecked: &self.unchecked };
        let launches = Text::counted(self.kernels.iter().map(|kernel| kernel.launches).sum(), "launch");
        let program = program.to_string_lossy();
        let kernels = Text::counted(self.kernels.len() as u64, "kernel");
        text + &format!("{}: {launches} of {kernels}, {verdict}\n", program.escape_debug())
    }

    pub(super) fn json(&self, status: ExitStatus) -> serde_json::Value {
        let kernels: Vec<_> =
            self.kernels.iter().map(|kernel| json!({ "launches": kernel.launches, "report": kernel.report })).collect();
        let findings: Vec<_> = self.all_findings().collect();
        json!({ "schema": 1, "status": status.code(), "kernels": kernels, "findings": findings, "unchecked": self.unchecked })
    }
}
