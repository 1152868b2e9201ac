//! One report for each kernel, with the findings of all its launches.

use std::process::ExitStatus;
use std::sync::Arc;

use lanescope_cudart::Refusal;
use lanescope_sim::{Finding, Html, Report, Text};
use serde_json::json;

use crate::Failure;
use crate::files::{Ptx, find_source};

#[derive(Default)]
pub(super) struct Summary {
    kernels: Vec<Merged>,
}

struct Merged {
    ptx: Arc<str>,
    launches: u64,
    /// Of the first launch that has an error, or else of the first. The findings are those of all.
    report: Report,
}

fn file(ptx: &str) -> Ptx {
    Ptx { path: "kernel.ptx".into(), text: ptx.into() }
}

fn source(name: &str) -> Option<(String, String)> {
    find_source(name, &["".as_ref()])
}

impl Merged {
    fn annotated(&self) -> Report {
        let (mut report, launches) = (self.report.clone(), Text::count(self.launches));
        let note = format!("the findings are those of {launches} launches, and the figures those of one");
        report.notes.extend((self.launches > 1).then_some(note));
        report
    }
}

pub(super) fn explain(refusal: Refusal) -> Failure {
    match refusal {
        Refusal::Message(message) => message.into(),
        Refusal::Simulator(ptx, error) => file(&ptx).explain(error),
    }
}

/// The kind, and the guilty source line with its calls, or else the PTX line.
fn cause(finding: &Finding) -> impl PartialEq {
    let place = finding.locations.split_inclusive(|frame| !frame.inlined).next().unwrap_or_default();
    (finding.kind, place.iter().map(|frame| (&frame.file, frame.line.unwrap_or(frame.ptx_line))).collect::<Vec<_>>())
}

impl Summary {
    pub(super) fn add(&mut self, ptx: &Arc<str>, report: &Report) {
        let is_same = |known: &&mut Merged| known.report.kernel == report.kernel && known.ptx == *ptx;
        let Some(known) = self.kernels.iter_mut().find(is_same) else {
            return self.kernels.push(Merged { ptx: ptx.clone(), launches: 1, report: report.clone() });
        };
        let mut other = report.clone();
        if report.has_errors() && !known.report.has_errors() {
            std::mem::swap(&mut known.report, &mut other);
        }
        known.launches += 1;
        for finding in other.findings {
            match known.report.findings.iter_mut().find(|known| cause(known) == cause(&finding)) {
                Some(same) => same.count += finding.count,
                None => known.report.findings.push(finding),
            }
        }
    }

    pub(super) fn has_errors(&self) -> bool {
        self.kernels.iter().any(|kernel| kernel.report.has_errors())
    }

    pub(super) fn html(&self) -> String {
        let mut html = Html::default();
        self.kernels.iter().for_each(|kernel| file(&kernel.ptx).add_to(&mut html, &kernel.annotated(), source));
        html.page()
    }

    pub(super) fn text(&self, status: ExitStatus) -> String {
        let section = |kernel: &Merged| {
            let report = kernel.annotated();
            let locations = report.findings.iter().flat_map(|finding| &finding.locations);
            "\n".to_owned() + &file(&kernel.ptx).render(locations, source, |text| text.report(&report))
        };
        let end = (!status.success()).then(|| format!("\nthe program ended with {status}\n"));
        self.kernels.iter().map(section).chain(end).collect()
    }

    pub(super) fn json(&self, status: ExitStatus) -> serde_json::Value {
        let kernels: Vec<_> =
            self.kernels.iter().map(|it| json!({ "launches": it.launches, "report": it.report })).collect();
        let findings: Vec<_> = self.kernels.iter().flat_map(|kernel| &kernel.report.findings).collect();
        json!({ "schema": 1, "status": status.code(), "kernels": kernels, "findings": findings })
    }
}
