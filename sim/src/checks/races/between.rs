//! Races between blocks.
//!
//! Blocks run in parallel, so each keeps its own records of global memory. Between epochs these are compared with those
//! of the whole grid, in block order, and so the findings do not depend on the host's threads.

use lanescope_isa::{LANES, Lanes, Pc, Space};
use rustc_hash::FxHashMap;

use super::cell::Judge;
use super::cell_map::CellMap;
use super::clock::{Blocks, Clock, Time};
use super::conflict::{Conflict, Conflicts, EqualWrites, Missing, Party, Proof, RacingLoads};
use super::record::{Bytes, Record, Use};
use super::within::{MERGED, first_uncovered, uncovered};

/// A thread's clock as far as it concerns other blocks, at the time of an access.
pub(super) struct ClockView {
    acquired: Blocks,
    observed: [Blocks; 2],
}

impl ClockView {
    /// The position of a clock's view among the recent ones, where it is added if need be.
    #[inline(always)]
    pub(super) fn number(views: &mut Vec<Self>, clock: &Clock) -> u32 {
        let [acquired, near, far] = [&clock.acquired, &clock.observed[0], &clock.observed[1]].map(|it| &it.others);
        let is_same = |view: &Self| view.acquired.is(acquired) && view.observed[0].is(near) && view.observed[1].is(far);
        let back = views.iter().rev().take(LANES).position(is_same).unwrap_or_else(|| {
            views.push(Self { acquired: acquired.clone(), observed: [near.clone(), far.clone()] });
            0
        });
        (views.len() - 1 - back) as u32
    }
}

/// The accesses of all blocks to global memory. A record's owner is its block.
#[derive(Default)]
pub(super) struct Between {
    shadow: CellMap,
}

/// The records that a block has made since it was last merged into the grid's.
pub(super) struct News<'a> {
    pub(super) block: u64,
    /// Their owners are positions among the views.
    pub(super) shadow: &'a mut CellMap,
    pub(super) views: &'a [ClockView],
    /// The time of the first.
    pub(super) since: Time,
}

impl Between {
    /// Before the last [`Self::merge`] of a block: what no other block has come near needs no comparing.
    pub(super) fn inherit(&mut self, block: u64, own: &mut CellMap) {
        self.shadow.adopt(own, |_, cell| {
            cell.writes.iter_mut().chain(&mut cell.others).for_each(|record| record.owner = block as u32);
        });
    }

    pub(super) fn merge(&mut self, News { block, shadow, views, since }: News, conflicts: &mut Conflicts) {
        let (mut counted, mut fresh) = (FxHashMap::default(), Vec::new());
        shadow.drain_dirty(|address, cell| {
            let value = Some(cell.value());
            let others = cell.others.iter_mut().map(|record| (record, None));
            for (record, value) in others.chain(cell.writes.iter_mut().map(|record| (record, value))) {
                if let Some(view) = views.get(std::mem::replace(&mut record.owner, MERGED) as usize) {
                    fresh.push((*record, value, view));
                }
            }
            fresh.sort_by_key(|(record, ..)| record.time);
            for (mut new, value, view) in fresh.drain(..) {
                (new.owner, new.is_in_observation) = (block as u32, false);
                let mut judge = Across { new, view, since, address, conflicts, counted: &mut counted };
                self.shadow.cell(address).enter(new, value, &mut judge);
            }
        });
    }
}

struct Across<'a> {
    new: Record,
    view: &'a ClockView,
    since: Time,
    address: u64,
    conflicts: &'a mut Conflicts,
    /// The positions of the conflicts: by the time of the new access, the other instruction, and whether they write the
    /// same value.
    counted: &'a mut FxHashMap<(Time, Pc, bool), usize>,
}

fn uncovered_by(clock: &Blocks, old: &Record, lanes: Lanes) -> Lanes {
    clock.get(old.owner).map_or(lanes, |times| uncovered(times, old, lanes))
}

impl Across<'_> {
    /// Those of `lanes` that an acquire would not order either.
    fn unobserved(&self, old: &Record, lanes: Lanes) -> Lanes {
        self.view.observed.iter().fold(lanes, |lanes, clock| uncovered_by(clock, old, lanes))
    }

    /// Counts the conflict once for the warp's instruction, and gives its position.
    fn count(&mut self, old: &Record, lanes: Lanes, bytes: Bytes, are_equal: bool) -> usize {
        let (new, key) = (&self.new, (self.new.time, old.pc, are_equal));
        if let Some(&position) = self.counted.get(&key) {
            return position;
        }
        let first = 1 << bytes.trailing_zeros();
        let lanes = Some(lanes & old.lanes_at(first)).filter(|lanes| !lanes.is_empty()).unwrap_or(lanes);
        let mut known = [&self.view.acquired].into_iter().chain(&self.view.observed);
        let missing = match new.how {
            Use::ReadOnly => Missing::Coherence,
            how if !old.how.is_in(how.rivals()) => Missing::Scope,
            _ if self.unobserved(old, lanes).is_empty() => Missing::Acquire,
            _ if known.any(|clock| clock.get(old.owner).is_some()) => Missing::Release,
            _ => Missing::Anything,
        };
        let position = self.conflicts.add(Conflict {
            parties: [Party::new(old.owner.into(), old, lanes), Party::new(new.owner.into(), new, new.lanes_at(first))],
            space: Space::Global,
            address: self.address + u64::from(bytes.trailing_zeros()),
            copy: None,
            missing,
            proof: Proof::needed_by([old.how, new.how], are_equal),
            count: 1,
        });
        *self.counted.entry(key).or_insert(position)
    }
}

impl Judge for Across<'_> {
    const CAPACITY: usize = 64;
    const SPANS_BLOCKS: bool = true;

    fn unordered(&self, old: &Record, lanes: Lanes) -> Lanes {
        if old.owner == self.new.owner {
            return if old.warp == self.new.warp { lanes & !self.new.lanes_at(old.bytes) } else { lanes };
        } else if self.new.how == Use::ReadOnly && old.how.writes() {
            return lanes;
        }
        let lanes = uncovered_by(&self.view.acquired, old, lanes);
        if self.new.how.is_volatile_data() { self.unobserved(old, lanes) } else { lanes }
    }

    /// The order within the block is not known here, so any earlier poll of the block counts.
    fn follows(&self, poll: &Record) -> bool {
        let lanes = poll.lanes_at(self.new.bytes);
        poll.owner == self.new.owner || self.unordered(poll, lanes) != lanes
    }

    fn is_own_warp(&self, old: &Record) -> bool {
        (old.owner, old.warp) == (self.new.owner, self.new.warp)
    }

    fn is_out_of_scope(&self, old: &Record) -> bool {
        old.owner != self.new.owner && (old.has_block_scope || self.new.has_block_scope)
    }

    fn may_replace(&self, _: &Record) -> bool {
        true
    }

    fn is_settled(&self, _: &Record) -> bool {
        false
    }

    #[cold]
    fn conflict(&mut self, old: &Record, lanes: Lanes, bytes: Bytes) {
        // The block has judged its own threads.
        if old.owner == self.new.owner || lanes.is_empty() {
            return;
        }
        let position = self.count(old, lanes, bytes, false);
        let (reader, lanes, first) = if old.how.reads_data() {
            (old, lanes, self.view.acquired.get(old.owner).map_or(0, |times| first_uncovered(times, old, lanes)))
        } else {
            (&self.new, self.new.lanes_at(bytes), self.since)
        };
        let (block, warp, times) = (reader.owner.into(), reader.warp.into(), first..=reader.time);
        self.conflicts.add_loads(position, RacingLoads { block, warp, lanes, times, cell: self.address, bytes });
    }

    fn equal_writes(&mut self, old: &Record, lanes: Lanes, bytes: Bytes) {
        if old.owner != self.new.owner {
            let position = self.count(old, lanes, bytes, true);
            let sides = [(old.owner.into(), old, lanes), (self.new.owner.into(), &self.new, Lanes::ALL)];
            self.conflicts.add_equal_writes(position, || EqualWrites::new(sides, self.address, bytes));
        }
    }

    fn missed(&mut self) {
        self.conflicts.has_missed = true;
    }
}
