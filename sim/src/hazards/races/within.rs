//! Races among the threads of one block.

use lanescope_isa::op::Op;
use lanescope_isa::{Lanes, Pc, Program, Space};
use smallvec::SmallVec;

use super::cell::Judge;
use super::clock::{Agent, Time};
use super::conflict::{Conflict, Conflicts, Copy, Party};
use super::order::{Order, Warp};
use super::pipeline::{Moment, gap};
use super::record::{Bytes, CELL_BYTES, Record, Use};
use super::replicas::Replicas;

/// The owner of records that other blocks need not hear of: those of shared memory, and those that they have heard of.
pub(super) const TOLD: u32 = u32::MAX;

/// Judges one warp instruction, lane by lane.
pub(super) struct Within<'a> {
    pub(super) program: &'a Program,
    pub(super) order: &'a Order,
    pub(super) own: &'a Warp,
    pub(super) block: u64,
    pub(super) space: Space,
    /// For each word of shared memory, where its last `cp.async` read it.
    pub(super) sources: &'a [u64],
    pub(super) conflicts: &'a mut Conflicts,
    pub(super) replicas: &'a mut Replicas,
    /// The instructions that this one has been found to conflict with, and whether that was within the warp.
    pub(super) counted: SmallVec<[(Pc, bool); 4]>,
    /// The present lane's access.
    pub(super) new: Record,
    pub(super) lane: usize,
    pub(super) address: u64,
}

impl Within<'_> {
    fn moment(&self, record: &Record, lane: usize) -> Moment<'_> {
        Moment { pipeline: &self.order.warps[usize::from(record.warp)].pipeline, lane, time: record.time }
    }

    fn copy(&self, old: &Record, lane: usize, address: u64) -> Option<Copy> {
        let (earlier, later) = (self.moment(old, lane), self.moment(&self.new, self.lane));
        let known = match (old.warp, lane) == (self.new.warp, self.lane) {
            true => Time::MAX,
            false => self.own.clocks[self.lane].seen.of(Agent::Threads(old.warp), lane),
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
}

impl Judge for Within<'_> {
    const CAPACITY: usize = 256;

    #[inline(always)]
    fn open(&self, old: &Record, lanes: Lanes) -> Lanes {
        let (seen, is_own) = (&self.own.clocks[self.lane].seen, old.warp == self.new.warp);
        let itself = if is_own { Lanes::only(self.lane) } else { Lanes::NONE };
        match old.how {
            Use::CopyFrom | Use::CopyTo => {
                let landed = if old.time < self.own.pipeline.landed[self.lane] { itself } else { Lanes::NONE };
                seen.open(Agent::Copies(old.warp), old.time, lanes & !landed)
            }
            _ if old.time < self.order.floor => Lanes::NONE,
            Use::WarpRead if is_own || seen.open(Agent::Threads(old.warp), old.time, Lanes::ALL) != Lanes::ALL => {
                Lanes::NONE
            }
            _ => seen.open(Agent::Threads(old.warp), old.time, lanes & !itself),
        }
    }

    #[inline(always)]
    fn may_replace(&self, old: &Record) -> bool {
        old.owner == TOLD || old.owner == self.new.owner
    }

    #[inline(always)]
    fn is_settled(&self, old: &Record) -> bool {
        self.space == Space::Shared && self.order.has_settled(old)
    }

    #[cold]
    fn conflict(&mut self, old: &Record, lanes: Lanes, bytes: Bytes) {
        let rival = (old.pc, old.warp == self.new.warp);
        if lanes.is_empty() || self.counted.contains(&rival) {
            return;
        }

        let parties = [Party::new(self.block, old, lanes), Party::new(self.block, &self.new, Lanes::only(self.lane))];
        let address = self.address - self.address % CELL_BYTES + u64::from(bytes.trailing_zeros());
        let copy = self.copy(old, parties[0].lane, address);
        let conflict = Conflict { parties, space: self.space, address, copy, is_signalled: false, count: 1 };
        let feeds_only = |load: Pc, store| match &self.program[load].op {
            Op::Load(access) => access.only_stored_by == Some(store),
            _ => false,
        };
        match (0..2).find(|&i| self.space == Space::Global && feeds_only(parties[i].pc, parties[1 - i].pc)) {
            Some(reader) => self.replicas.doubt(conflict, reader, [lanes, Lanes::only(self.lane)][reader]),
            None => {
                self.counted.push(rival);
                self.conflicts.add(conflict);
            }
        }
    }
}
