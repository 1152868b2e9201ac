//! Races among the threads of one block.

use lanescope_isa::{LANES, Lanes, Pc, Space};
use smallvec::SmallVec;

use super::cell::Judge;
use super::clock::{Agent, Time, Times};
use super::conflict::{Conflict, Conflicts, Copy, EqualWrites, Missing, Party, Proof, RacingLoads};
use super::order::{Order, Warp};
use super::pipeline::{Moment, gap};
use super::record::{Bytes, CELL_BYTES, Record, Use};

/// The other instruction, whether that is of the same warp, and whether the two write the same value.
type ConflictKey = (Pc, bool, bool);

/// The owner of records that the grid's shadow does not need: those of shared memory, and those that it has already.
pub(super) const MERGED: u32 = u32::MAX;

/// Judges one warp instruction, lane by lane.
pub(super) struct Within<'a> {
    pub(super) order: &'a Order,
    pub(super) own: &'a Warp,
    pub(super) block: u64,
    pub(super) space: Space,
    /// Whether a warp's instructions are in program order for all its lanes.
    pub(super) is_lockstep: bool,
    /// For each word of shared memory, where its last `cp.async` read it.
    pub(super) sources: &'a [u64],
    pub(super) conflicts: &'a mut Conflicts,
    /// The positions of the conflicts that this instruction has.
    pub(super) counted: SmallVec<[(ConflictKey, usize); 4]>,
    /// The present lane's access.
    pub(super) new: Record,
    pub(super) lane: usize,
    pub(super) address: u64,
}

/// Those of a record's `lanes` that these entries do not cover.
#[inline(always)]
pub(super) fn uncovered(times: &Times, old: &Record, lanes: Lanes) -> Lanes {
    match old.how {
        Use::CopyFrom | Use::CopyTo => times.unordered(Agent::Copies(old.warp), old.time, lanes),
        Use::WarpRead if times.unordered(Agent::Threads(old.warp), old.time, Lanes::ALL) != Lanes::ALL => Lanes::NONE,
        _ => times.unordered(Agent::Threads(old.warp), old.time, lanes),
    }
}

/// The time from which on the loads of a record's `lanes` are not covered. The record stands for all of those.
pub(super) fn first_uncovered(times: &Times, old: &Record, lanes: Lanes) -> Time {
    let of = |agent: Agent, lanes: Lanes| lanes.iter().map(move |lane| times.of(agent, lane));
    let first = match old.how {
        Use::CopyFrom => of(Agent::Copies(old.warp), lanes).min(),
        Use::WarpRead => of(Agent::Threads(old.warp), Lanes::below(LANES)).max(),
        _ => of(Agent::Threads(old.warp), lanes).min(),
    };
    first.unwrap_or(0).min(old.time)
}

impl Within<'_> {
    fn moment(&self, record: &Record, lane: usize) -> Moment<'_> {
        Moment { pipeline: &self.order.warps[usize::from(record.warp)].pipeline, lane, time: record.time }
    }

    fn copy(&self, old: &Record, lane: usize, address: u64) -> Option<Copy> {
        let (earlier, later) = (self.moment(old, lane), self.moment(&self.new, self.lane));
        let known = match (old.warp, lane) == (self.new.warp, self.lane) {
            true => Time::MAX,
            false => self.own.clocks[self.lane].acquired.block.of(Agent::Threads(old.warp), lane),
        };
        let (party, copy, gap) = match (old.how.is_copy(), self.new.how.is_copy()) {
            (true, _) => (0, earlier, gap(earlier, later, Some(known))),
            (_, true) => (1, later, gap(later, earlier, None)),
            _ => return None,
        };
        let source =
            self.sources.get(address as usize / 4).filter(|&&source| self.space == Space::Shared && source != 0);
        Some(Copy { party, group: copy.group(), gap, source: source.map(|word| word + address % 4) })
    }

    /// Those of `lanes` that an acquire would not order either.
    fn unobserved(&self, old: &Record, lanes: Lanes) -> Lanes {
        self.own.clocks[self.lane].observed.iter().fold(lanes, |lanes, clock| uncovered(&clock.block, old, lanes))
    }

    fn cell(&self) -> u64 {
        self.address - self.address % CELL_BYTES
    }

    /// Counts the conflict once for the warp's instruction, and gives its position.
    fn count(&mut self, old: &Record, lanes: Lanes, bytes: Bytes, are_equal: bool) -> usize {
        let key = (old.pc, old.warp == self.new.warp, are_equal);
        if let Some(&(_, position)) = self.counted.iter().find(|known| known.0 == key) {
            return position;
        }
        let parties = [Party::new(self.block, old, lanes), Party::new(self.block, &self.new, Lanes::only(self.lane))];
        let address = self.cell() + u64::from(bytes.trailing_zeros());
        let missing = match self.new.how {
            Use::ReadOnly => Missing::Coherence,
            _ if self.unobserved(old, lanes).is_empty() => Missing::Acquire,
            _ => Missing::Anything,
        };
        let copy = self.copy(old, parties[0].lane, address).filter(|_| missing == Missing::Anything);
        let proof = Proof::needed_by([old.how, self.new.how], are_equal);
        let position =
            self.conflicts.add(Conflict { parties, space: self.space, address, copy, missing, proof, count: 1 });
        self.counted.push((key, position));
        position
    }
}

impl Judge for Within<'_> {
    const CAPACITY: usize = 256;
    const SPANS_BLOCKS: bool = false;

    #[inline(always)]
    fn unordered(&self, old: &Record, lanes: Lanes) -> Lanes {
        let is_own_warp = old.warp == self.new.warp;
        let in_program_order = match old.how {
            _ if self.new.how == Use::ReadOnly && old.how.writes() => return lanes,
            Use::CopyFrom | Use::CopyTo if old.time >= self.own.pipeline.landed[self.lane] => Lanes::NONE,
            Use::CopyFrom | Use::CopyTo if !is_own_warp => Lanes::NONE,
            Use::CopyFrom | Use::CopyTo => Lanes::only(self.lane),
            _ if old.time < self.order.floor => return Lanes::NONE,
            _ if !is_own_warp => Lanes::NONE,
            Use::WarpRead => return Lanes::NONE,
            _ if self.is_lockstep && old.time < self.new.time => return Lanes::NONE,
            _ => Lanes::only(self.lane),
        };
        let lanes = uncovered(&self.own.clocks[self.lane].acquired.block, old, lanes & !in_program_order);
        // A volatile access goes past the caches, so the strong read before it is enough.
        if self.new.how.is_volatile_data() && !lanes.is_empty() { self.unobserved(old, lanes) } else { lanes }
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
    fn is_out_of_scope(&self, _: &Record) -> bool {
        false
    }

    #[inline(always)]
    fn may_replace(&self, old: &Record) -> bool {
        old.owner == MERGED || old.owner == self.new.owner
    }

    #[inline(always)]
    fn is_settled(&self, old: &Record) -> bool {
        self.space == Space::Shared && self.order.has_settled(old)
    }

    #[cold]
    fn conflict(&mut self, old: &Record, lanes: Lanes, bytes: Bytes) {
        if lanes.is_empty() {
            return;
        }
        let position = self.count(old, lanes, bytes, false);
        let (warp, lanes, times) = if old.how.reads_data() {
            let first = first_uncovered(&self.own.clocks[self.lane].acquired.block, old, lanes);
            let landed =
                if old.how.is_copy() && old.warp == self.new.warp { self.own.pipeline.landed[self.lane] } else { 0 };
            let own = if lanes == Lanes::only(self.lane) { landed } else { 0 };
            (old.warp, lanes, first.max(own)..=old.time)
        } else {
            (self.new.warp, Lanes::only(self.lane), self.new.time..=self.new.time)
        };
        let loads = RacingLoads { block: self.block, warp: warp.into(), lanes, times, cell: self.cell(), bytes };
        self.conflicts.add_loads(position, loads);
    }

    fn equal_writes(&mut self, old: &Record, lanes: Lanes, bytes: Bytes) {
        let (position, cell) = (self.count(old, lanes, bytes, true), self.cell());
        let sides = [(self.block, old, lanes), (self.block, &self.new, Lanes::ALL)];
        self.conflicts.add_equal_writes(position, || EqualWrites::new(sides, cell, bytes));
    }

    fn missed(&mut self) {
        self.conflicts.has_missed = true;
    }
}
