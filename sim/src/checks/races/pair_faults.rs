//! Faults of ordering that are no races between two accesses: a missing proxy fence, and a peer that need not be running.

use std::collections::BTreeMap;

use lanescope_isa::{Pc, Program};

use crate::detail::Role;
use crate::report::{SourceLine, finding_locations};
use crate::{Detail, Finding};

pub(super) struct PairFault {
    pub(super) detail: Detail,
    pub(super) cluster: u64,
    pub(super) places: Vec<(Pc, Role)>,
}

/// The first example for each instruction at fault, with a count of all.
#[derive(Default)]
pub(super) struct PairFaults(BTreeMap<Pc, (PairFault, u64)>);

impl PairFaults {
    pub(super) fn add(&mut self, pc: Pc, fault: impl FnOnce() -> PairFault) {
        self.0.entry(pc).or_insert_with(|| (fault(), 0)).1 += 1;
    }

    pub(super) fn absorb(&mut self, cluster: Self) {
        for (pc, (mut fault, mut count)) in cluster.0 {
            if let Some((known, more)) = self.0.remove(&pc) {
                count += more;
                fault = if known.cluster < fault.cluster { known } else { fault };
            }
            self.0.insert(pc, (fault, count));
        }
    }

    /// One finding for each source line at fault, except where all its instructions are in races.
    pub(super) fn into_findings(self, program: &Program, races: impl Fn(Pc) -> bool) -> Vec<Finding> {
        let mut findings = Vec::<(SourceLine, Finding)>::new();
        for (pc, (PairFault { detail, places, .. }, count)) in self.0 {
            let line = SourceLine::of(program, pc);
            match findings.iter_mut().find(|known| known.0 == line) {
                _ if places.iter().all(|place| races(place.0)) => {}
                Some((_, known)) => known.count += count,
                None => {
                    let finding =
                        Finding::in_language(program.language, detail, finding_locations(program, places, []));
                    findings.push((line, Finding { count, ..finding }));
                }
            }
        }
        findings.into_iter().map(|(_, finding)| finding).collect()
    }
}
