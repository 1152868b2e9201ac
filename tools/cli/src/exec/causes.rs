//! Merges the findings of many launches, so that each cause is listed once.

use std::collections::HashMap;
use std::mem::{Discriminant, discriminant};

use lanescope_sim::detail::{BadAccess, Memory, StreamRemedy};
use lanescope_sim::{Detail, Finding, Kind, Severity};
use serde::Serialize;

/// The most findings without a location that are listed for one kind.
const MAX_ALIKE: usize = 4;

/// Findings have the same cause if they are of the same sort and have the same guilty source line, with its callers.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    kind: Kind,
    detail: Discriminant<Detail>,
    is_error: bool,
    is_waived: bool,
    is_unfilled_input: bool,
    is_use_after_free: bool,
    remedy: Option<StreamRemedy>,
    lines: Vec<(Option<String>, u32)>,
    /// The kernel, if the lines are those of its PTX.
    kernel: Option<usize>,
}

/// Where in a run a finding was made.
#[derive(Clone, Default)]
pub(super) struct Occasion {
    /// The kernel's position in the summary, and its name.
    pub(super) kernel: Option<(usize, String)>,
    /// The number of the launch, or of the last one before. The launches of all processes are counted from 1.
    pub(super) launch: u64,
    pub(super) test: Option<String>,
}

#[derive(Clone, Serialize)]
pub(super) struct Cause {
    /// Its first finding, with the count of all.
    #[serde(flatten)]
    pub(super) finding: Finding,
    #[serde(skip)]
    pub(super) position: Option<usize>,
    pub(super) kernel: Option<String>,
    pub(super) first_launch: u64,
    pub(super) test: Option<String>,
    /// In how many launches it was found.
    pub(super) launches: u64,
    #[serde(skip)]
    last_launch: u64,
}

#[derive(Default)]
pub(super) struct Causes {
    pub(super) all: Vec<Cause>,
    positions: HashMap<Key, Vec<usize>>,
}

impl Key {
    fn of(finding: &Finding, kernel: Option<usize>) -> Self {
        let place = finding.locations.split_inclusive(|frame| !frame.inlined).next().unwrap_or_default();
        Self {
            kind: finding.kind,
            detail: discriminant(&finding.detail),
            is_error: finding.severity == Severity::Error,
            is_waived: finding.severity == Severity::Waived,
            is_unfilled_input: finding.detail.is_unfilled_input(),
            is_use_after_free: matches!(&finding.detail, Detail::OutOfBounds(BadAccess { bounds: Some(bounds), .. })
                if matches!(bounds.memory, Memory::Allocation { is_freed: true, .. })),
            remedy: if let Detail::StreamRace { remedy, .. } = finding.detail { Some(remedy) } else { None },
            lines: place.iter().map(|frame| (frame.file.clone(), frame.line.unwrap_or(frame.ptx_line))).collect(),
            kernel: kernel.filter(|_| place.iter().any(|frame| frame.file.is_none())),
        }
    }
}

impl Causes {
    pub(super) fn add(&mut self, finding: &Finding, occasion: &Occasion) {
        let (position, kernel) = occasion.kernel.clone().unzip();
        let alike = self.positions.entry(Key::of(finding, position)).or_default();
        let may_differ = finding.locations.is_empty() && finding.kind != Kind::Unchecked && alike.len() < MAX_ALIKE;
        match alike.iter().rfind(|&&index| !may_differ || self.all[index].finding.message == finding.message) {
            Some(&same) => {
                let cause = &mut self.all[same];
                cause.finding.count += finding.count;
                cause.launches += u64::from(cause.last_launch != occasion.launch);
                cause.last_launch = occasion.launch;
            }
            None => {
                alike.push(self.all.len());
                let Occasion { launch, test, .. } = occasion.clone();
                let finding = finding.clone();
                self.all.push(Cause {
                    finding,
                    position,
                    kernel,
                    first_launch: launch,
                    test,
                    launches: 1,
                    last_launch: launch,
                });
            }
        }
    }

    pub(super) fn findings(&self) -> Vec<Finding> {
        self.all.iter().map(|cause| cause.finding.clone()).collect()
    }
}
