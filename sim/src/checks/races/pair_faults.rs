//! Faults of ordering that are no races between two accesses: a missing proxy fence, a peer that need not be running, and the
//! hazards in tensor memory.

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

/// What one edit mends.
#[derive(PartialEq)]
enum Cause<'a> {
    Line(SourceLine<'a>),
    /// One barrier of the cluster, at the start of the kernel or at its end, covers all accesses to peers.
    AbsentPeer {
        has_exited: bool,
    },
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

    /// The instructions whose accesses are at fault.
    pub(super) fn instructions(&self) -> impl Iterator<Item = Pc> {
        let places = self.0.values().flat_map(|(fault, _)| &fault.places);
        places.filter(|place| matches!(place.1, Role::Access { .. })).map(|place| place.0)
    }

    /// One finding for each cause, except where all its instructions are in races.
    pub(super) fn into_findings(self, program: &Program, races: impl Fn(Pc) -> bool) -> Vec<Finding> {
        let mut causes = Vec::<(Cause, PairFault, u64, Vec<(Pc, Role)>)>::new();
        for (pc, (fault, count)) in self.0 {
            let cause = match &fault.detail {
                Detail::AbsentPeer(peer) => Cause::AbsentPeer { has_exited: peer.has_exited },
                _ => Cause::Line(SourceLine::of(program, pc)),
            };
            match causes.iter_mut().find(|known| known.0 == cause) {
                _ if fault.places.iter().all(|place| races(place.0)) => {}
                Some((_, _, total, further)) => {
                    *total += count;
                    if let (Cause::AbsentPeer { .. }, Some(&(_, Role::Access { verb, .. }))) =
                        (cause, fault.places.first())
                    {
                        further.push((pc, Role::Access { verb, thread: None }));
                    }
                }
                None => causes.push((cause, fault, count, Vec::new())),
            }
        }
        let finding = |(_, PairFault { detail, places, .. }, count, further)| Finding {
            count,
            ..Finding::in_language(program.language, detail, finding_locations(program, places, further))
        };
        causes.into_iter().map(finding).collect()
    }
}
