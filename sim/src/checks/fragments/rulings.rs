//! What has been made of each contradiction: an excuse, a suspicion or a finding.

use lanescope_isa::Pc;
use rustc_hash::{FxHashMap, FxHashSet};

use super::excuses::Reason;
use crate::Finding;
use crate::checks::fragments::origins::{Marks, SUSPICIONS};
use crate::report::exhibits;

/// A suspicion that is never reported. It marks results that no formula accounts for.
pub(super) const UNFOLLOWED: u8 = 1;
/// How often a block looks into one violation while its cause is in doubt.
const MAX_LOOKS: u64 = 64;

/// The rule that is broken, and how.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Violation {
    /// A coordinate of this operand depends on both the row and the slot.
    Mixed(usize),
    /// The operands have their k in different orders.
    Order,
    /// They have different ranges of k.
    Offset,
    /// The accumulator belongs to other lines of this operand.
    Moved(usize),
    /// This operand's tiles are read transposed.
    Transposed(usize),
    Twice,
    /// An axis of the destination follows both a result's row and its column.
    Scattered,
    /// A result, or a line of them, goes to two places.
    Repeated,
}

/// Breaches with the same key have the same cause, so only the first is looked into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub(super) violation: Violation,
    /// The lines of the instructions that are to blame, and the families of their data.
    pub(super) lines: [Option<Pc>; 2],
    pub(super) families: [Option<usize>; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ruling {
    /// It is not judged. It has the reason, and the operand that is to blame if that is known.
    Excused(Reason, Option<usize>),
    /// It is suspected. It has the suspicion's number.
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
    /// If no known cause bears it out: the family whose layout it takes for granted.
    pub(super) rests_on: Option<usize>,
    /// Whether a later violation may tell more of the cause.
    pub(super) is_tentative: bool,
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

struct Case {
    key: Key,
    pending_finding: PendingFinding,
    is_confirmed: bool,
}

#[derive(Default)]
pub(super) struct Rulings {
    known: FxHashMap<Key, Ruling>,
    /// Suspicions, by their numbers from the top.
    suspicions: Vec<Case>,
    cases: Vec<Case>,
    /// Families that are laid out in some way of their own.
    irregular: FxHashSet<usize>,
}

impl Rulings {
    pub(super) fn get(&self, key: Key) -> Option<Ruling> {
        self.known.get(&key).copied()
    }

    /// Counts one more violation with a verdict. False if it is worth looking into again, and then it is not counted.
    pub(super) fn repeat(&mut self, ruling: Ruling) -> bool {
        let Ruling::Suspected(number) = ruling else { return true };
        let pending_finding = &mut self.suspicions[SUSPICIONS - usize::from(number)].pending_finding;
        let is_closed = !pending_finding.is_tentative || pending_finding.finding.count >= MAX_LOOKS;
        pending_finding.finding.count += u64::from(is_closed);
        is_closed
    }

    pub(super) fn excuse(&mut self, key: Key, reason: Reason, side: Option<usize>) -> Ruling {
        self.irregular.extend(side.and_then(|side| key.families[side]).filter(|_| reason.is_layout()));
        *self.known.entry(key).or_insert(Ruling::Excused(reason, side))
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
        self.irregular.extend(cluster.irregular);
        for case in cluster.suspicions.into_iter().chain(cluster.cases).filter(|case| case.is_confirmed) {
            match self.cases.iter_mut().find(|known| known.key == case.key) {
                Some(known) => known.pending_finding.merge(case.pending_finding),
                None => self.cases.push(case),
            }
        }
    }

    /// Where planes are not known, results from other rows may be the same results from another plane.
    pub(super) fn allow_planes(&mut self) {
        self.cases.retain(|case| !matches!(case.key.violation, Violation::Moved(_)));
    }

    /// One for each cause. A load that breaks one rule mostly breaks others too, elsewhere in its loop.
    pub(super) fn pending_findings(mut self, is_racing: impl Fn(Pc) -> bool) -> Vec<(Violation, PendingFinding)> {
        self.cases.retain(|Case { pending_finding, .. }| {
            !pending_finding.loads.iter().any(|&pc| is_racing(pc))
                && !pending_finding.rests_on.is_some_and(|family| self.irregular.contains(&family))
        });
        self.cases.sort_by_key(|case| (case.pending_finding.rests_on.is_some(), case.pending_finding.cluster));
        let mut kept = Vec::<Case>::new();
        for case in self.cases {
            let shares_line =
                |known: &Case| case.key.lines.iter().flatten().any(|&pc| known.key.lines.contains(&Some(pc)));
            if !kept.iter().any(shares_line) {
                kept.push(case);
            }
        }
        kept.into_iter().map(|case| (case.key.violation, case.pending_finding)).collect()
    }
}
