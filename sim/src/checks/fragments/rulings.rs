//! What has been made of each contradiction: nothing, a suspicion or a finding.

use lanescope_isa::Pc;
use rustc_hash::FxHashMap;

use super::points::Family;
use crate::Finding;
use crate::report::exhibits;
use crate::shadow::origins::{Marks, SUSPICIONS};

/// A suspicion that is never reported. It marks results that no formula accounts for.
pub(super) const UNFOLLOWED: u8 = 1;

/// Why an operand was not checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Reason {
    Irregular,
    Derived,
    Constant,
    QuadPairs,
}

/// The rule that is broken, and by which operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Violation {
    /// Its tile is jagged or twisted.
    Jumbled(usize),
    /// Its descriptor does not give its layout.
    Descriptor(usize),
    /// Some of its rows have gone on along k by another distance than the rest.
    StrayRows(usize),
    /// It is read with another leading dimension than its tensor has.
    Stride(usize),
    /// The operands have their k in different orders.
    Order,
    /// They have different ranges of k.
    Offset,
    /// It has a k again, while the other operand goes on.
    Stuck(usize),
    /// Both have a k again.
    Twice,
    /// The accumulator belongs to other rows of it.
    Moved(usize),
    /// It goes on along its rows, and not along k.
    Transposed(usize),
    /// The destination of a tile of results is jagged or twisted.
    Scattered,
    /// A result, or a line of them, goes to two places.
    Repeated,
}

/// Violations with the same key have the same cause, so only the first is looked into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub(super) violation: Violation,
    /// The lines of the instructions that are to blame, and the families of their data.
    pub(super) lines: [Option<Pc>; 2],
    pub(super) families: [Option<Family>; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ruling {
    /// A layout in memory may explain it.
    Excused,
    /// It is a finding if results with the mark of this number reach an output.
    Suspected(u8),
}

#[derive(Clone, Debug)]
pub(super) struct PendingFinding {
    pub(super) finding: Finding,
    /// The sample for the HTML page.
    pub(super) picture: Option<Box<exhibits::Product>>,
    pub(super) cluster: u64,
    /// The loads that the data came through.
    pub(super) loads: Vec<Pc>,
    /// Whether a known slip explains it.
    pub(super) has_cause: bool,
    /// Whether the accumulator's next step would tell more of the cause.
    pub(super) is_tentative: bool,
}

struct Case {
    key: Key,
    pending_finding: PendingFinding,
    is_confirmed: bool,
}

#[derive(Default)]
pub(super) struct Rulings {
    known: FxHashMap<Key, Ruling>,
    /// The suspicions, by their numbers from the highest.
    suspicions: Vec<Case>,
    cases: Vec<Case>,
}

impl Reason {
    /// Its name in reports, and what it means.
    pub(super) fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Irregular => ("irregular", "its elements lie in an order that no layout of rows and k gives"),
            Self::Derived => ("derived", "each of its values is made of many elements or results"),
            Self::Constant => ("constant", "its values come from no memory"),
            Self::QuadPairs => ("quad-pairs", "`m8n8k4` on f16 is four products, which are not followed"),
        }
    }
}

impl Violation {
    /// The operand that is to blame, if it is known.
    pub(super) fn side(self) -> Option<usize> {
        match self {
            Self::Jumbled(side)
            | Self::Descriptor(side)
            | Self::StrayRows(side)
            | Self::Stride(side)
            | Self::Stuck(side)
            | Self::Moved(side)
            | Self::Transposed(side) => Some(side),
            Self::Order | Self::Offset | Self::Twice | Self::Scattered | Self::Repeated => None,
        }
    }
}

impl PendingFinding {
    /// Keeps the better example of the two, and both counts.
    fn merge(&mut self, other: Self) {
        let count = self.finding.count + other.finding.count;
        if (other.is_tentative, other.cluster) < (self.is_tentative, self.cluster) {
            *self = other;
        }
        self.finding.count = count;
    }
}

impl Rulings {
    pub(super) fn get(&self, key: Key) -> Option<Ruling> {
        self.known.get(&key).copied()
    }

    /// Counts one more violation that has a ruling. One whose cause is in doubt is looked into again if it `tells_more`.
    pub(super) fn repeat(&mut self, key: Key, tells_more: bool) -> Option<Ruling> {
        let ruling = self.get(key)?;
        if let Ruling::Suspected(number) = ruling {
            let pending_finding = &mut self.suspicions[SUSPICIONS - usize::from(number)].pending_finding;
            if pending_finding.is_tentative && tells_more {
                return None;
            }
            pending_finding.finding.count += 1;
        }
        Some(ruling)
    }

    pub(super) fn excuse(&mut self, key: Key) -> Ruling {
        *self.known.entry(key).or_insert(Ruling::Excused)
    }

    /// When the numbers have run out, the last suspicion stands for further ones.
    pub(super) fn suspect(&mut self, key: Key, pending_finding: PendingFinding) -> Ruling {
        if let Some(Ruling::Suspected(number)) = self.get(key) {
            self.suspicions[SUSPICIONS - usize::from(number)].pending_finding.merge(pending_finding);
        } else if self.suspicions.len() < SUSPICIONS - usize::from(UNFOLLOWED) {
            self.suspicions.push(Case { key, pending_finding, is_confirmed: false });
        }
        *self.known.entry(key).or_insert(Ruling::Suspected((SUSPICIONS + 1 - self.suspicions.len()) as u8))
    }

    /// A value with these marks has reached an output.
    #[inline]
    pub(super) fn confirm(&mut self, marks: Marks) {
        if let Some(case) = self.suspicions.get_mut(SUSPICIONS - usize::from(marks.suspicion())) {
            case.is_confirmed = true;
        }
    }

    /// A violation at an output, which needs no confirming.
    pub(super) fn add_certain(&mut self, key: Key, pending_finding: impl FnOnce() -> PendingFinding) {
        match self.cases.iter_mut().find(|case| case.key == key) {
            Some(case) => case.pending_finding.finding.count += 1,
            None => self.cases.push(Case { key, pending_finding: pending_finding(), is_confirmed: true }),
        }
    }

    pub(super) fn absorb(&mut self, cluster: Self) {
        for case in cluster.suspicions.into_iter().chain(cluster.cases).filter(|case| case.is_confirmed) {
            match self.cases.iter_mut().find(|known| known.key == case.key) {
                Some(known) => known.pending_finding.merge(case.pending_finding),
                None => self.cases.push(case),
            }
        }
    }

    /// One finding for each cause. A load that breaks one rule mostly breaks others too, and a wrong operand spoils the
    /// places of its results. What a load that `is_racing` has read proves nothing.
    pub(super) fn pending_findings(mut self, is_racing: impl Fn(Pc) -> bool) -> Vec<(Violation, PendingFinding)> {
        self.cases.retain(|case| !case.pending_finding.loads.iter().any(|&pc| is_racing(pc)));
        self.cases.sort_by_key(|Case { key, pending_finding: it, .. }| {
            (key.violation == Violation::Repeated, !it.has_cause, it.cluster, it.finding.locations[0].ptx_line)
        });
        let mut kept = Vec::<Case>::new();
        for case in self.cases {
            let has_same_cause = |known: &Case| {
                let shares_line = case.key.lines.iter().flatten().any(|&pc| known.key.lines.contains(&Some(pc)));
                let shares_data = case.key.families.iter().flatten().any(|&it| known.key.families.contains(&Some(it)));
                let is_as_clear = case.pending_finding.has_cause && case.key.violation == known.key.violation;
                shares_line || shares_data && !is_as_clear || case.key.violation == Violation::Repeated
            };
            if !kept.iter().any(has_same_cause) {
                kept.push(case);
            }
        }
        kept.into_iter().map(|case| (case.key.violation, case.pending_finding)).collect()
    }
}
