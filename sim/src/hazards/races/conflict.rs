//! Pairs of unordered accesses, as they are collected.

use lanescope_isa::{Lanes, Pc, Space};
use rustc_hash::FxHashMap;

use super::clock::Time;
use super::pipeline::Gap;
use super::record::{Record, Use};

/// One side of a conflict.
#[derive(Clone, Copy, Debug)]
pub(super) struct Party {
    pub(super) block: u64,
    pub(super) warp: u32,
    pub(super) lane: usize,
    pub(super) pc: Pc,
    pub(super) time: Time,
    pub(super) how: Use,
}

impl Party {
    pub(super) fn new(block: u64, record: &Record, lanes: Lanes) -> Self {
        let Record { warp, pc, time, how, .. } = *record;
        Self { block, warp: warp.into(), lane: lanes.first().unwrap_or(0), pc, time, how }
    }
}

/// What is known of a `cp.async` in a conflict.
#[derive(Clone, Copy, Debug)]
pub(super) struct Copy {
    /// Which of the parties it is.
    pub(super) party: usize,
    pub(super) group: u32,
    pub(super) gap: Gap,
    /// The global address of the byte that it brings.
    pub(super) source: Option<u64>,
}

#[derive(Clone, Debug)]
pub(super) struct Conflict {
    /// In the order of this run.
    pub(super) parties: [Party; 2],
    pub(super) space: Space,
    pub(super) address: u64,
    pub(super) copy: Option<Copy>,
    /// Whether the earlier party's block has fenced anything that the later one knows of.
    pub(super) is_signalled: bool,
    /// Warp instructions.
    pub(super) count: u64,
}

/// The two instructions, how far apart their threads are, and what a copy lacks.
type Cause = ([Pc; 2], bool, Option<std::mem::Discriminant<Gap>>);

/// The first example of each cause, in the order in which they were found.
#[derive(Default)]
pub(super) struct Conflicts {
    pub(super) all: Vec<Conflict>,
    places: FxHashMap<Cause, usize>,
}

impl Conflict {
    pub(super) fn is_between_blocks(&self) -> bool {
        self.parties[0].block != self.parties[1].block
    }

    /// The `wait_group` count that would cover the copy, if the count is what is wrong.
    pub(super) fn needed_count(&self) -> Option<u32> {
        match self.copy? {
            Copy { gap: Gap::Count(wait), group, .. } => Some(wait.committed - 1 - group),
            _ => None,
        }
    }

    /// Of two examples of one cause, the better is the one whose fix covers both.
    pub(super) fn absorb(&mut self, other: Self) {
        let count = self.count + other.count;
        let reach = |conflict: &Self| conflict.parties[0].warp != conflict.parties[1].warp;
        if other.needed_count() < self.needed_count() || self.copy.is_none() && reach(&other) && !reach(self) {
            *self = other;
        }
        self.count = count;
    }
}

impl Conflicts {
    pub(super) fn add(&mut self, conflict: Conflict) {
        let gap = conflict.copy.map(|copy| std::mem::discriminant(&copy.gap));
        let cause = (conflict.parties.map(|party| party.pc), conflict.is_between_blocks(), gap);
        match *self.places.entry(cause).or_insert(self.all.len()) {
            place if place < self.all.len() => self.all[place].absorb(conflict),
            _ => self.all.push(conflict),
        }
    }
}
