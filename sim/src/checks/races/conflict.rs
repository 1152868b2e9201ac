//! Pairs of unordered accesses, as they are collected.

use std::mem::{Discriminant, discriminant};
use std::ops::RangeInclusive;

use lanescope_isa::op::Queue;
use lanescope_isa::{Lanes, Pc, Space};
use rustc_hash::FxHashMap;

use super::record::{AccessKind, ByteMask, Channel, Record};
use crate::detail::{MissingOrder, MissingWait};
use crate::events::{Surplus, Time, Wait};

/// The most racing loads that a launch keeps for its replay.
const MAX_LOADS: usize = 1 << 21;
/// The most equal writes of one pair of instructions that are kept from one cluster.
const EQUAL_WRITES_OF_CLUSTER: usize = 512;
/// Equal writes are kept from this many first clusters, and from the last cluster.
const FIRST_CLUSTERS: usize = 3;

/// One side of a conflict.
#[derive(Clone, Copy, Debug)]
pub(super) struct Side {
    pub(super) cluster: u64,
    pub(super) warp: u32,
    pub(super) lane: usize,
    pub(super) pc: Pc,
    pub(super) time: Time,
    pub(super) kind: AccessKind,
    pub(super) is_asynchronous: bool,
}

impl Side {
    pub(super) fn new(cluster: u64, record: &Record, lanes: Lanes) -> Self {
        let Record { warp, pc, time, kind, .. } = *record;
        Self {
            cluster,
            warp: warp.into(),
            lane: lanes.first().unwrap_or(0),
            pc,
            time,
            kind,
            is_asynchronous: record.channel != Channel::THREAD,
        }
    }
}

/// How an asynchronous operation is waited for.
#[derive(Clone, Copy, Debug)]
pub(super) enum Awaited {
    Group(Queue),
    /// At the `mbarrier` with that address.
    Phase(u32, Option<Surplus>),
}

/// What is known of an asynchronous operation in a conflict.
#[derive(Clone, Copy, Debug)]
pub(super) struct CopyInConflict {
    /// The copy's index in [`Conflict::sides`].
    pub(super) side: usize,
    pub(super) awaited: Awaited,
    /// The number of its group or of its phase.
    pub(super) group: u32,
    /// Whether its thread has committed any group so far.
    pub(super) has_commit: bool,
    pub(super) missing: MissingWait,
    /// The wait that falls short, or that only the copying thread has executed.
    pub(super) wait: Option<Wait>,
    /// The arrival with which its thread has let the other go on too early.
    pub(super) release: Option<Pc>,
    /// The global address from which the conflicting byte is copied.
    pub(super) source: Option<u64>,
}

/// The loads of some bytes by some threads over a stretch of time, all of which race with one write.
#[derive(Clone, Debug)]
pub(super) struct RacingLoads {
    pub(super) cluster: u64,
    pub(super) warp: u32,
    pub(super) lanes: Lanes,
    pub(super) times: RangeInclusive<Time>,
    /// The address of the cell that `bytes` are in.
    pub(super) cell: u64,
    pub(super) bytes: ByteMask,
}

/// Two unordered writes that gave some bytes the same value.
#[derive(Clone, Copy, Debug)]
pub(super) struct EqualWrites {
    pub(super) sides: [Side; 2],
    pub(super) cell: u64,
    pub(super) bytes: ByteMask,
}

/// The evidence that is needed to make a conflict a finding.
#[derive(Clone, Debug)]
pub(super) enum Confirmation {
    /// The conflict is a finding without further evidence.
    NotNeeded,
    /// The value of one of these loads has to be used. `is_partial` says that there were more.
    Loads { loads: Vec<RacingLoads>, is_partial: bool },
    /// Two of these writes have to differ on other data. There is a list for each cluster that was sampled.
    EqualWrites(Vec<Vec<EqualWrites>>),
}

#[derive(Clone, Debug)]
pub(super) struct Conflict {
    /// The two accesses, in the order of this run.
    pub(super) sides: [Side; 2],
    pub(super) space: Space,
    pub(super) address: u64,
    pub(super) copy: Option<CopyInConflict>,
    pub(super) missing: MissingOrder,
    pub(super) confirmation: Confirmation,
    /// The number of warp instructions that have been in a conflict of this cause.
    pub(super) count: u64,
}

/// The two instructions, whether they are of different clusters, what a copy lacks, and the kind of confirmation.
type Cause = ([Pc; 2], bool, Option<MissingWait>, Discriminant<Confirmation>);

/// The first example of each cause, in the order in which they were found.
#[derive(Default)]
pub(super) struct Conflicts {
    pub(super) all: Vec<Conflict>,
    positions: FxHashMap<Cause, usize>,
    loads: usize,
    /// Whether an access might have raced with one that was forgotten.
    pub(super) has_missed: bool,
}

impl Confirmation {
    /// What a conflict between accesses of these kinds needs, without any examples yet.
    pub(super) fn needed_by(kinds: [AccessKind; 2], are_equal: bool) -> Self {
        match kinds {
            _ if are_equal => Self::EqualWrites(vec![Vec::new()]),
            [a, b] if a.reads_data() || b.reads_data() => Self::Loads { loads: Vec::new(), is_partial: false },
            _ => Self::NotNeeded,
        }
    }
}

/// Why two accesses are unordered, if their kinds alone show that.
pub(super) fn missing_by_kind(old: &Record, new: &Record) -> Option<MissingOrder> {
    if new.kind == AccessKind::ReadOnly {
        Some(MissingOrder::Coherence)
    } else {
        (!old.kind.is_in(new.kind.conflicting())).then_some(MissingOrder::Scope)
    }
}

impl CopyInConflict {
    /// Whether the operation is a `cp.async`.
    pub(super) fn is_per_lane(&self) -> bool {
        matches!(self.awaited, Awaited::Group(Queue::Copies))
    }

    /// Whether the run shows the very instruction that is wrong.
    pub(super) fn has_culprit(&self) -> bool {
        self.release.is_some() || matches!(self.awaited, Awaited::Phase(_, Some(_)))
    }
}

impl Conflict {
    pub(super) fn is_between_clusters(&self) -> bool {
        self.sides[0].cluster != self.sides[1].cluster
    }

    pub(super) fn both_write(&self) -> bool {
        self.sides.iter().all(|side| side.kind.writes())
    }

    /// The `wait_group` count that would cover the copy, if the count is what is wrong.
    pub(super) fn needed_count(&self) -> Option<u32> {
        match self.copy? {
            CopyInConflict { missing: MissingWait::LowerCount, wait: Some(wait), group, .. } => {
                Some(wait.committed - 1 - group)
            }
            _ => None,
        }
    }

    /// Of two examples of one cause, the better is the one whose fix covers both.
    fn is_better_than(&self, other: &Self) -> bool {
        let spans_warps = |conflict: &Self| conflict.sides[0].warp != conflict.sides[1].warp;
        let has_culprit = |conflict: &Self| conflict.copy.is_some_and(|copy| copy.has_culprit());
        has_culprit(self) && !has_culprit(other)
            || self.needed_count() < other.needed_count()
            || other.copy.is_none() && spans_warps(self) && !spans_warps(other)
    }
}

impl Conflicts {
    /// Adds a conflict, and returns the index of its cause in `all`.
    pub(super) fn add(&mut self, conflict: Conflict) -> usize {
        let missing = conflict.copy.map(|copy| copy.missing);
        let pcs = conflict.sides.map(|side| side.pc);
        let cause = (pcs, conflict.is_between_clusters(), missing, discriminant(&conflict.confirmation));
        let position = *self.positions.entry(cause).or_insert(self.all.len());
        match self.all.get_mut(position) {
            None => self.all.push(conflict),
            Some(known) => {
                known.count += conflict.count;
                if conflict.is_better_than(known) {
                    let Conflict { sides, space, address, copy, missing, .. } = conflict;
                    known.sides = sides;
                    known.space = space;
                    known.address = address;
                    known.copy = copy;
                    known.missing = missing;
                }
            }
        }
        position
    }

    pub(super) fn add_loads(&mut self, position: usize, new: RacingLoads) {
        let Confirmation::Loads { loads, is_partial } = &mut self.all[position].confirmation else { return };
        let key = |loads: &RacingLoads| (loads.cluster, loads.warp, loads.times.clone(), loads.cell);
        match loads.last_mut() {
            Some(last) if key(last) == key(&new) && (last.lanes == new.lanes || last.bytes == new.bytes) => {
                last.lanes |= new.lanes;
                last.bytes |= new.bytes;
            }
            _ if self.loads >= MAX_LOADS => *is_partial = true,
            _ => {
                loads.push(new);
                self.loads += 1;
            }
        }
    }

    pub(super) fn add_equal_writes(&mut self, position: usize, writes: impl FnOnce() -> EqualWrites) {
        if let Confirmation::EqualWrites(clusters) = &mut self.all[position].confirmation
            && clusters[0].len() < EQUAL_WRITES_OF_CLUSTER
        {
            clusters[0].push(writes());
        }
    }

    /// Takes in a cluster's conflicts.
    pub(super) fn absorb(&mut self, cluster: Self) {
        self.has_missed |= cluster.has_missed;
        for mut conflict in cluster.all {
            let empty = match conflict.confirmation {
                Confirmation::NotNeeded => Confirmation::NotNeeded,
                Confirmation::Loads { .. } => Confirmation::Loads { loads: Vec::new(), is_partial: false },
                Confirmation::EqualWrites(_) => Confirmation::EqualWrites(Vec::new()),
            };
            let confirmation = std::mem::replace(&mut conflict.confirmation, empty);
            let position = self.add(conflict);
            match (confirmation, &mut self.all[position].confirmation) {
                (Confirmation::Loads { loads, is_partial }, Confirmation::Loads { is_partial: known, .. }) => {
                    *known |= is_partial;
                    for racing in loads {
                        self.add_loads(position, racing);
                    }
                }
                (Confirmation::EqualWrites(own), Confirmation::EqualWrites(known)) => {
                    known.truncate(FIRST_CLUSTERS);
                    known.extend(own);
                }
                _ => {}
            }
        }
    }
}

impl EqualWrites {
    /// An example from two records: the first element among their `common` bytes that one lane of each writes.
    pub(super) fn new(sides: [(u64, &Record, Lanes); 2], cell: u64, common: ByteMask) -> Self {
        let [(_, old, unordered), (_, new, _)] = sides;
        let mut bytes = (0..16).map(|byte| common & 1 << byte);
        let first = bytes.find(|&byte| !(old.lanes_at(byte) & unordered).is_empty()).unwrap_or(common);
        let sides = sides.map(|(cluster, record, lanes)| Side::new(cluster, record, record.lanes_at(first) & lanes));
        Self { sides, cell, bytes: common & old.element_at(first) & new.element_at(first) }
    }
}
