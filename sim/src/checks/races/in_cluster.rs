//! Races among the threads of one cluster.

use std::ops::Range;

use lanescope_isa::op::{Queue, Scope};
use lanescope_isa::{Lanes, Pc, Space};
use smallvec::SmallVec;

use super::cell::RaceDetector;
use super::clock::{Agent, ClusterClock};
use super::conflict::{
    Awaited, Confirmation, Conflict, Conflicts, CopyInConflict, EqualWrites, RacingLoads, Side, missing_by_kind,
};
use super::order::{Order, Warp};
use super::record::{AccessKind, ByteMask, CELL_BYTES, Channel, Record};
use super::signals::Signals;
use super::waits::{ThreadAt, missing_issuer_wait, missing_wait};
use crate::detail::{MissingOrder, MissingWait};
use crate::events::{Queues, Time};

/// The other instruction, whether that is of the same warp, and whether the two write the same value.
type ConflictKey = (Pc, bool, bool);

/// The owner of the records that need not be merged into the grid's shadow: records of shared memory, and records that
/// have been merged already.
pub(super) const MERGED: u32 = u32::MAX;

/// Checks one warp instruction, lane by lane.
pub(super) struct ClusterDetector<'a> {
    pub(super) order: &'a Order,
    /// The clocks of the instruction's warp.
    pub(super) warp: &'a Warp,
    /// The warps of the instruction's block.
    pub(super) block: Range<u16>,
    pub(super) groups: &'a [Queues],
    pub(super) signals: &'a Signals,
    pub(super) cluster: u64,
    pub(super) space: Space,
    /// Whether a warp's instructions are in program order for all its lanes.
    pub(super) is_lockstep: bool,
    /// Whether other blocks may access a block's shared memory, so that its barriers settle nothing.
    pub(super) has_peers: bool,
    /// For each word of shared memory, the global address from which a copy last filled it.
    pub(super) sources: &'a [u64],
    pub(super) conflicts: &'a mut Conflicts,
    /// The conflicts that this instruction has been counted in, with their indices.
    pub(super) counted: SmallVec<[(ConflictKey, usize); 4]>,
    /// The present lane's access.
    pub(super) new: Record,
    pub(super) lane: usize,
    pub(super) address: u64,
}

/// The subset of `lanes` whose accesses in `old` do not happen before the clock `times`.
#[inline(always)]
pub(super) fn uncovered(times: &ClusterClock, old: &Record, lanes: Lanes) -> Lanes {
    match old.kind {
        AccessKind::WarpRead if times.unordered(Agent::Threads(old.warp), old.time, Lanes::ALL) != Lanes::ALL => {
            Lanes::NONE
        }
        _ => times.unordered(old.agent(), old.time, lanes),
    }
}

/// The earliest time at which a load by `lanes` would not happen before the clock `times`. The record `old` has
/// replaced all such loads from then on.
pub(super) fn first_uncovered(times: &ClusterClock, old: &Record, lanes: Lanes) -> Time {
    let of = |agent: Agent, lanes: Lanes| lanes.iter().map(move |lane| times.of(agent, lane));
    let first = match old.kind {
        AccessKind::WarpRead => of(Agent::Threads(old.warp), Lanes::ALL).max(),
        _ => of(old.agent(), lanes).min(),
    };
    first.unwrap_or(0).min(old.time)
}

impl ClusterDetector<'_> {
    fn thread_at(&self, record: &Record, lane: usize, queue: Queue) -> ThreadAt<'_> {
        ThreadAt { groups: &self.groups[usize::from(record.warp)][queue as usize], lane, time: record.time }
    }

    /// The time before which the instructions of a lane of `old` happen before the new access.
    fn known_time(&self, old: &Record, lane: usize) -> Time {
        let clock = &self.warp.clocks[self.lane].acquired.cluster;
        let is_product = old.channel == Channel::of_queue(Queue::Products);
        if old.warp == self.new.warp && (lane == self.lane || is_product) {
            return Time::MAX;
        }
        let lanes = if is_product { Lanes::ALL } else { Lanes::only(lane) };
        lanes.iter().map(|lane| clock.of(Agent::Threads(old.warp), lane)).max().unwrap_or(0)
    }

    /// The asynchronous operation in the conflict with `old`, if there is one.
    fn copy(&self, old: &Record, lane: usize, address: u64) -> Option<CopyInConflict> {
        let side = [old, &self.new].iter().position(|record| record.channel != Channel::THREAD)?;
        let (record, own_lane) = [(old, lane), (&self.new, self.lane)][side];
        let source =
            self.sources.get(address as usize / 4).filter(|&&source| self.space == Space::Shared && source != 0);
        let source = source.map(|word| word + address % 4).filter(|_| record.kind.writes());
        let queue = match record.agent() {
            Agent::Queue(queue, _) => queue,
            agent => {
                let (awaited, group) = self.signals.phase_of(agent, record.time)?;
                let missing = if side == 0 { MissingWait::Phase } else { MissingWait::BarrierBeforeCopy };
                return Some(CopyInConflict {
                    side,
                    awaited,
                    group,
                    has_commit: true,
                    missing,
                    wait: None,
                    release: None,
                    source,
                });
            }
        };
        let copy = self.thread_at(record, own_lane, queue);
        let known = self.known_time(old, lane);
        let (missing, wait) = match (queue, side) {
            // A wait says something only about the `cp.async`s of its own block.
            (Queue::Copies, _) if !self.block.contains(&old.warp) => return None,
            (Queue::Copies, 0) => missing_wait(copy, self.thread_at(&self.new, self.lane, queue), Some(known)),
            (Queue::Copies, _) => missing_wait(copy, self.thread_at(old, lane, queue), None),
            (_, 0) => missing_issuer_wait(copy, known),
            _ => (MissingWait::BarrierBeforeCopy, None),
        };
        let is_released_early = queue != Queue::Copies && side == 0 && known > old.time;
        Some(CopyInConflict {
            side,
            awaited: Awaited::Group(queue),
            group: copy.open_group(),
            has_commit: copy.has_ever_committed(),
            missing,
            wait,
            release: self.signals.arrival_before(old.warp, known).filter(|_| is_released_early),
            source,
        })
    }

    /// The subset of `lanes` whose accesses in `old` would stay unordered even after an acquire fence.
    fn unobserved(&self, old: &Record, lanes: Lanes) -> Lanes {
        self.warp.clocks[self.lane].observed.iter().fold(lanes, |lanes, clock| uncovered(&clock.cluster, old, lanes))
    }

    fn cell(&self) -> u64 {
        self.address - self.address % CELL_BYTES
    }

    /// Counts the conflict once for the warp's instruction, and returns its index.
    fn count(&mut self, old: &Record, lanes: Lanes, bytes: ByteMask, are_equal: bool) -> usize {
        let key = (old.pc, old.warp == self.new.warp, are_equal);
        if let Some(&(_, position)) = self.counted.iter().find(|known| known.0 == key) {
            return position;
        }
        let sides = [Side::new(self.cluster, old, lanes), Side::new(self.cluster, &self.new, Lanes::only(self.lane))];
        let address = self.cell() + u64::from(bytes.trailing_zeros());
        let missing = missing_by_kind(old, &self.new).unwrap_or_else(|| {
            if self.unobserved(old, lanes).is_empty() { MissingOrder::Acquire } else { MissingOrder::Synchronization }
        });
        let copy = self.copy(old, sides[0].lane, address).filter(|_| missing == MissingOrder::Synchronization);
        let confirmation = Confirmation::needed_by([old.kind, self.new.kind], are_equal);
        let position =
            self.conflicts.add(Conflict { sides, space: self.space, address, copy, missing, confirmation, count: 1 });
        self.counted.push((key, position));
        position
    }
}

impl RaceDetector for ClusterDetector<'_> {
    const CAPACITY: usize = 256;

    #[inline(always)]
    fn unordered(&self, old: &Record, lanes: Lanes) -> Lanes {
        let is_own_warp = old.warp == self.new.warp;
        let in_program_order = match old.kind {
            _ if self.new.kind == AccessKind::ReadOnly && old.kind.writes() => return lanes,
            _ if old.channel != Channel::THREAD && old.channel != Channel::of_queue(Queue::Copies) => Lanes::NONE,
            AccessKind::CopyFrom | AccessKind::CopyTo if old.time >= self.warp.completed[self.lane] => Lanes::NONE,
            AccessKind::CopyFrom | AccessKind::CopyTo if !is_own_warp => Lanes::NONE,
            AccessKind::CopyFrom | AccessKind::CopyTo => Lanes::only(self.lane),
            _ if self.block.contains(&old.warp) && self.order.has_settled(old) => return Lanes::NONE,
            _ if !is_own_warp => Lanes::NONE,
            AccessKind::WarpRead => return Lanes::NONE,
            _ if self.is_lockstep && old.time < self.new.time => return Lanes::NONE,
            _ => Lanes::only(self.lane),
        };
        let lanes = uncovered(&self.warp.clocks[self.lane].acquired.cluster, old, lanes & !in_program_order);
        // A volatile access bypasses the caches, so a strong read before it is enough without an acquire.
        if self.new.kind.is_volatile_data() && !lanes.is_empty() { self.unobserved(old, lanes) } else { lanes }
    }

    fn follows(&self, poll: &Record) -> bool {
        let lanes = poll.lanes_at(self.new.bytes);
        self.unordered(poll, lanes) != lanes
    }

    #[inline(always)]
    fn is_own_warp(&self, old: &Record) -> bool {
        old.warp == self.new.warp
    }

    #[inline(always)]
    fn is_out_of_scope(&self, old: &Record) -> bool {
        !self.block.contains(&old.warp) && old.scope.min(self.new.scope) == Scope::Block
    }

    #[inline(always)]
    fn may_replace(&self, old: &Record) -> bool {
        old.owner == MERGED || old.owner == self.new.owner
    }

    #[inline(always)]
    fn is_settled(&self, old: &Record) -> bool {
        self.space == Space::Shared && !self.has_peers && self.order.has_settled(old)
    }

    #[cold]
    fn conflict(&mut self, old: &Record, lanes: Lanes, bytes: ByteMask) {
        if lanes.is_empty() {
            return;
        }
        let position = self.count(old, lanes, bytes, false);
        let (warp, lanes, times) = if old.kind.reads_data() {
            let first = first_uncovered(&self.warp.clocks[self.lane].acquired.cluster, old, lanes);
            let completed = if old.channel == Channel::of_queue(Queue::Copies) && old.warp == self.new.warp {
                self.warp.completed[self.lane]
            } else {
                0
            };
            let own_completed = if lanes == Lanes::only(self.lane) { completed } else { 0 };
            (old.warp, old.reading_lanes(lanes), first.max(own_completed)..=old.time)
        } else {
            (self.new.warp, self.new.reading_lanes(Lanes::only(self.lane)), self.new.time..=self.new.time)
        };
        let loads = RacingLoads { cluster: self.cluster, warp: warp.into(), lanes, times, cell: self.cell(), bytes };
        self.conflicts.add_loads(position, loads);
    }

    fn equal_writes(&mut self, old: &Record, lanes: Lanes, bytes: ByteMask) {
        let position = self.count(old, lanes, bytes, true);
        let cell = self.cell();
        let sides = [(self.cluster, old, lanes), (self.cluster, &self.new, Lanes::ALL)];
        self.conflicts.add_equal_writes(position, || EqualWrites::new(sides, cell, bytes));
    }

    fn missed(&mut self) {
        self.conflicts.has_missed = true;
    }
}
