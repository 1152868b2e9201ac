//! What all launches of a run have found: a report for each kernel, a list of causes, and what was left unchecked.

use std::collections::{BTreeMap, HashMap};
use std::process::ExitStatus;
use std::sync::Arc;

use lanescope_cuda::KernelName;
use lanescope_session::ci::CiReport;
use lanescope_session::files::{Ptx, Sources};
use lanescope_session::{Failure, Session};
use lanescope_sim::detail::Remark;
use lanescope_sim::{Finding, Gap, Html, Kind, Report, Severity, Text, Verdict};
use serde_json::json;

use super::causes::{Cause, Causes, Occasion};

/// The most gaps that are listed for one reason.
const MAX_ALIKE: usize = 4;

#[derive(Default)]
pub(super) struct Summary {
    pub(super) kernels: Vec<KernelSummary>,
    /// The positions of the kernels with each name.
    positions: HashMap<String, Vec<usize>>,
    /// The causes in all kernels, and those that belong to none.
    pub(super) causes: Causes,
    /// The gaps of all kernels, and those that belong to none.
    pub(super) unchecked: Vec<Gap>,
    pub(super) checks: Vec<&'static str>,
    pub(super) launches: u64,
    /// The launches that `--kernel` and `--launches` have left out.
    unselected: u64,
    /// How often each call of cuBLAS was made.
    pub(super) computed_on_host: BTreeMap<String, u64>,
    /// What could not be simulated, each as it is printed.
    pub(super) refusals: Vec<String>,
    /// Whether the host can have seen anything that a kernel computed.
    pub(super) has_read_results: bool,
}

pub(super) struct KernelSummary {
    pub(super) ptx: Ptx,
    pub(super) launches: u64,
    /// The report of the first launch that has an error, or else of the first launch, with the gaps of all launches.
    pub(super) report: Report,
    pub(super) causes: Causes,
}

pub(super) fn ptx_file(ptx: &Arc<str>) -> Ptx {
    Ptx { path: "kernel.ptx".into(), text: ptx.clone() }
}

fn merge_gap(all: &mut Vec<Gap>, gap: Gap) {
    let mut alike: Vec<_> = all.iter_mut().filter(|known| known.reason() == gap.reason()).collect();
    match (&mut alike[..], &gap) {
        ([Gap::Operands { count, of }], Gap::Operands { count: more, of: of_more })
        | ([Gap::Arithmetic { blocks: count, of }], Gap::Arithmetic { blocks: more, of: of_more }) => {
            *count += more;
            *of += of_more;
        }
        (alike, _) if alike.len() == MAX_ALIKE || alike.iter().any(|known| **known == gap) => {}
        _ => all.push(gap),
    }
}

impl KernelSummary {
    /// The kernel's report, with `findings`, which are those of all its launches, in place of its own.
    pub(super) fn report_with(&self, findings: Vec<Finding>) -> Report {
        let mut report = self.report.clone();
        report.findings = findings;
        if self.launches > 1 {
            let launches = Text::count(self.launches);
            report.notes.push(format!("the findings are those of {launches} launches, and the figures those of one"));
        }
        report
    }
}

impl Summary {
    pub(super) fn position(&self, ptx: &Arc<str>, name: &str) -> Option<usize> {
        let positions = self.positions.get(name)?.iter().copied();
        let text = |position: usize| &self.kernels[position].ptx.text;
        positions
            .clone()
            .find(|&known| Arc::ptr_eq(text(known), ptx))
            .or_else(|| positions.clone().find(|&known| text(known) == ptx))
    }

    /// Adds a launch. One that was not selected has only the findings that are always made.
    pub(super) fn add(&mut self, ptx: &Arc<str>, report: &Report, is_selected: bool, test: Option<String>) {
        // The gaps are merged below. A kernel that is never checked keeps those that say so.
        let without_gaps = || {
            let mut report = report.clone();
            report.unchecked.retain(|gap| !is_selected && matches!(gap, Gap::Check(_)));
            report
        };
        let position = self.position(ptx, &report.kernel).unwrap_or_else(|| {
            self.positions.entry(report.kernel.clone()).or_default().push(self.kernels.len());
            self.kernels.push(KernelSummary {
                ptx: ptx_file(ptx),
                launches: 0,
                report: without_gaps(),
                causes: Causes::default(),
            });
            self.kernels.len() - 1
        });
        let kernel = &mut self.kernels[position];
        if report.has_errors() && !kernel.report.has_errors() {
            let gaps = std::mem::take(&mut kernel.report.unchecked);
            kernel.report = report.clone();
            kernel.report.unchecked = gaps;
        }
        kernel.launches += 1;
        self.launches += 1;
        self.unselected += u64::from(!is_selected);
        for gap in report.unchecked.iter().filter(|gap| is_selected || !matches!(gap, Gap::Check(_))) {
            merge_gap(&mut kernel.report.unchecked, gap.clone());
            merge_gap(&mut self.unchecked, gap.clone());
        }
        for finding in &report.findings {
            self.add_cause(finding, Some(position), test.clone());
        }
    }

    fn add_cause(&mut self, finding: &Finding, position: Option<usize>, test: Option<String>) {
        let kernel = position.map(|position| (position, self.kernels[position].report.kernel.clone()));
        let occasion = Occasion { kernel, launch: self.launches, test };
        self.causes.add(finding, &occasion);
        if let Some(position) = position {
            self.kernels[position].causes.add(finding, &occasion);
        }
    }

    /// Adds a finding that was made between launches.
    pub(super) fn add_finding(&mut self, finding: &Finding, kernel: Option<&KernelName>, test: Option<String>) {
        self.add_cause(finding, kernel.and_then(|kernel| self.position(&kernel.ptx, &kernel.name)), test);
    }

    fn leave_unchecked(&mut self, reason: &'static str, message: String) {
        self.add_gap(Gap::Other { reason, message });
    }

    pub(super) fn add_gap(&mut self, gap: Gap) {
        merge_gap(&mut self.unchecked, gap);
    }

    /// Adds the gaps and the findings that are known only when the program has ended.
    pub(super) fn conclude(&mut self, session: &Session, is_interrupted: bool) {
        let is_cut_short = is_interrupted || !self.refusals.is_empty();
        if is_cut_short {
            self.leave_unchecked("unfinished", "the rest of the program".into());
        } else if self.kernels.is_empty() {
            self.leave_unchecked("no-launch", "any kernel, since none was launched".into());
        }
        if self.unselected > 0 {
            let launches = Text::counted(self.unselected, "launch");
            self.leave_unchecked("unselected", format!("{launches} that `--kernel` or `--launches` left out"));
        }
        self.checks = session.config.checking.checks().names(true);
        let is_denied = |cause: &Cause| cause.finding.kind == Kind::Unchecked;
        let verdict = Verdict { findings: &[], checks: &[], unchecked: &self.unchecked };
        let denial =
            verdict.denial().filter(|_| session.denies(Kind::Unchecked) && !self.causes.all.iter().any(is_denied));
        let unused = if is_cut_short { Vec::new() } else { session.unused_waivers() };
        for finding in denial.iter().chain(&unused) {
            self.add_cause(finding, None, None);
        }
        // Benchmarks leave their inputs unfilled on purpose.
        if !self.has_read_results && !session.denies(Kind::UninitializedRead) {
            let causes = self.kernels.iter_mut().flat_map(|kernel| &mut kernel.causes.all).chain(&mut self.causes.all);
            for Cause { finding, .. } in causes.filter(|cause| cause.finding.detail.is_unfilled_input()) {
                if finding.severity == Severity::Error {
                    finding.severity = Severity::Warning;
                }
                finding.add_remark(Remark::ResultsUnused);
            }
        }
        for kernel in &mut self.kernels {
            kernel.report.findings = kernel.causes.findings();
        }
    }

    /// The causes that belong to no kernel.
    pub(super) fn other_causes(&self) -> impl Iterator<Item = &Cause> {
        self.causes.all.iter().filter(|cause| cause.position.is_none())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.kernels.is_empty() && self.causes.all.is_empty()
    }

    pub(super) fn has_errors(&self) -> bool {
        self.causes.all.iter().any(|cause| cause.finding.severity == Severity::Error)
    }

    /// The page has no place for the program as a whole, so what belongs to no kernel is shown with the first.
    pub(super) fn html(&self, sources: &Sources) -> String {
        let mut html = Html::default();
        for (position, kernel) in self.kernels.iter().enumerate() {
            let mut report = kernel.report_with(kernel.causes.findings());
            if position == 0 {
                report.findings.extend(self.other_causes().map(|cause| cause.finding.clone()));
                report.unchecked.clone_from(&self.unchecked);
            }
            kernel.ptx.add_to(&mut html, &report, sources);
        }
        html.page()
    }

    fn plain_refusals(&self) -> Vec<String> {
        self.refusals.iter().map(|text| Failure::Rendered(text.clone()).message()).collect()
    }

    pub(super) fn for_ci<'a>(&'a self, status: ExitStatus, sources: &'a Sources) -> CiReport<'a> {
        let name = |position: usize| &self.kernels[position].report.kernel[..];
        let mut failures = self.plain_refusals();
        failures.extend((!status.success()).then(|| format!("the program has ended with {status}")));
        let kernels = self.kernels.iter().filter(|kernel| kernel.causes.all.is_empty());
        CiReport {
            clean_kernels: kernels.map(|kernel| &kernel.report.kernel[..]).collect(),
            findings: self.causes.all.iter().map(|cause| (cause.position.map(name), &cause.finding)).collect(),
            unchecked: &self.unchecked,
            failures,
            sources,
            ptx: None,
        }
    }

    pub(super) fn json(&self, status: ExitStatus) -> serde_json::Value {
        let kernels: Vec<_> =
            self.kernels.iter().map(|kernel| json!({ "launches": kernel.launches, "report": kernel.report })).collect();
        json!({
            "schema": 1,
            "status": status.code(),
            "kernels": kernels,
            "findings": self.causes.all,
            "unchecked": self.unchecked,
            "computed_on_host": self.computed_on_host,
            "refusals": self.plain_refusals(),
        })
    }
}
