//! Races between clusters.
//!
//! Clusters run in parallel, so each keeps its own records of global memory. Between epochs these are compared with those
//! of the whole grid, in cluster order, and so the findings do not depend on the host's threads.

use lanescope_isa::op::Scope;
use lanescope_isa::{LANES, Lanes, Pc, Space};
use rustc_hash::FxHashMap;

use super::cell::RaceDetector;
use super::cell_map::CellMap;
use super::clock::{Clock, GridClock, PerScope};
use super::conflict::{Confirmation, Conflict, Conflicts, EqualWrites, RacingLoads, Side, missing_by_kind};
use super::in_cluster::{MERGED, first_uncovered, uncovered};
use super::record::{AccessKind, ByteMask, Record};
use crate::detail::MissingOrder;
use crate::events::Time;
use crate::workers::Workers;

/// The fewest pages that are worth a host thread to free them.
const PAGES_PER_THREAD: usize = 4096;

/// A thread's clock as far as it concerns other clusters, at the time of an access.
pub(super) struct ClockView {
    acquired: GridClock,
    observed: PerScope<GridClock>,
}

impl ClockView {
    /// The index in `views` of a clock's view. The view is added unless one of the latest equals it.
    #[inline(always)]
    pub(super) fn intern(views: &mut Vec<Self>, clock: &Clock) -> u32 {
        let acquired = &clock.acquired.others;
        let observed = clock.observed.each_ref().map(|observed| &observed.others);
        let is_same = |view: &Self| {
            view.acquired.ptr_eq(acquired) && view.observed.iter().zip(observed).all(|(a, b)| a.ptr_eq(b))
        };
        let back = views.iter().rev().take(LANES).position(is_same).unwrap_or_else(|| {
            views.push(Self { acquired: acquired.clone(), observed: observed.map(GridClock::clone) });
            0
        });
        (views.len() - 1 - back) as u32
    }
}

/// The accesses of all clusters to global memory. A record's owner is its cluster.
#[derive(Default)]
pub(super) struct GridShadow {
    shadow: CellMap,
}

/// The records that a cluster has made since it was last merged into the grid's.
pub(super) struct NewRecords<'a> {
    pub(super) cluster: u64,
    /// The owners of these records are positions among the views.
    pub(super) shadow: &'a mut CellMap,
    pub(super) views: &'a [ClockView],
    /// The time of the first record.
    pub(super) since: Time,
}

impl GridShadow {
    /// Takes over the pages of an ended cluster that need no comparison, as no other cluster has touched their bytes. It is
    /// called before the cluster's last [`Self::merge`].
    pub(super) fn inherit(&mut self, cluster: u64, own: &mut CellMap) {
        self.shadow.adopt(own, cluster as u32);
    }

    pub(super) fn discard(self, workers: Workers) {
        workers.for_items(self.shadow.pages(), PAGES_PER_THREAD).discard(self);
    }

    pub(super) fn merge(
        &mut self,
        NewRecords { cluster, shadow, views, since }: NewRecords,
        conflicts: &mut Conflicts,
    ) {
        let mut counted = FxHashMap::default();
        let mut fresh = Vec::new();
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
                new.owner = cluster as u32;
                new.is_in_observation = false;
                let mut detector = GridDetector { new, view, since, address, conflicts, counted: &mut counted };
                self.shadow.cell(address).enter(new, value, &mut detector);
            }
        });
    }
}

/// Checks one record of a cluster against those of all others.
struct GridDetector<'a> {
    new: Record,
    view: &'a ClockView,
    since: Time,
    address: u64,
    conflicts: &'a mut Conflicts,
    /// The indices of the conflicts that have been counted, by the time of the new access, the other instruction, and
    /// whether the two write the same value.
    counted: &'a mut FxHashMap<(Time, Pc, bool), usize>,
}

fn uncovered_by(clock: &GridClock, old: &Record, lanes: Lanes) -> Lanes {
    clock.get(old.owner).map_or(lanes, |times| uncovered(times, old, lanes))
}

impl GridDetector<'_> {
    /// The subset of `lanes` whose accesses in `old` would stay unordered even after an acquire fence.
    fn unobserved(&self, old: &Record, lanes: Lanes) -> Lanes {
        self.view.observed.iter().fold(lanes, |lanes, clock| uncovered_by(clock, old, lanes))
    }

    /// Counts the conflict once for the warp's instruction, and returns its index.
    fn count(&mut self, old: &Record, lanes: Lanes, bytes: ByteMask, are_equal: bool) -> usize {
        let new = &self.new;
        let key = (self.new.time, old.pc, are_equal);
        if let Some(&position) = self.counted.get(&key) {
            return position;
        }
        let first = 1 << bytes.trailing_zeros();
        let lanes = Some(lanes & old.lanes_at(first)).filter(|lanes| !lanes.is_empty()).unwrap_or(lanes);
        let mut known = [&self.view.acquired].into_iter().chain(&self.view.observed);
        let missing = match missing_by_kind(old, new) {
            Some(missing) => missing,
            _ if self.unobserved(old, lanes).is_empty() => MissingOrder::Acquire,
            _ if known.any(|clock| clock.get(old.owner).is_some()) => MissingOrder::Release,
            _ => MissingOrder::Synchronization,
        };
        let position = self.conflicts.add(Conflict {
            sides: [Side::new(old.owner.into(), old, lanes), Side::new(new.owner.into(), new, new.lanes_at(first))],
            space: Space::Global,
            address: self.address + u64::from(bytes.trailing_zeros()),
            copy: None,
            missing,
            confirmation: Confirmation::needed_by([old.kind, new.kind], are_equal),
            count: 1,
        });
        self.counted.insert(key, position);
        position
    }
}

impl RaceDetector for GridDetector<'_> {
    const CAPACITY: usize = 64;

    fn unordered(&self, old: &Record, lanes: Lanes) -> Lanes {
        if old.owner == self.new.owner {
            return if old.warp == self.new.warp { lanes & !self.new.lanes_at(old.bytes) } else { lanes };
        } else if self.new.kind == AccessKind::ReadOnly && old.kind.writes() {
            return lanes;
        }
        let lanes = uncovered_by(&self.view.acquired, old, lanes);
        if self.new.kind.is_volatile_data() { self.unobserved(old, lanes) } else { lanes }
    }

    /// The order within the cluster is not known here, so any earlier poll of the cluster counts.
    fn follows(&self, poll: &Record) -> bool {
        let lanes = poll.lanes_at(self.new.bytes);
        poll.owner == self.new.owner || self.unordered(poll, lanes) != lanes
    }

    fn is_own_warp(&self, old: &Record) -> bool {
        (old.owner, old.warp) == (self.new.owner, self.new.warp)
    }

    fn is_out_of_scope(&self, old: &Record) -> bool {
        old.owner != self.new.owner && old.scope.min(self.new.scope) < Scope::Device
    }

    fn may_replace(&self, _: &Record) -> bool {
        true
    }

    fn is_settled(&self, _: &Record) -> bool {
        false
    }

    #[cold]
    fn conflict(&mut self, old: &Record, lanes: Lanes, bytes: ByteMask) {
        // The cluster has checked its own threads.
        if old.owner == self.new.owner || lanes.is_empty() {
            return;
        }
        let position = self.count(old, lanes, bytes, false);
        let (reader, lanes, first) = if old.kind.reads_data() {
            (old, lanes, self.view.acquired.get(old.owner).map_or(0, |times| first_uncovered(times, old, lanes)))
        } else {
            (&self.new, self.new.lanes_at(bytes), self.since)
        };
        let cluster = reader.owner.into();
        let warp = reader.warp.into();
        let times = first..=reader.time;
        let lanes = reader.reading_lanes(lanes);
        self.conflicts.add_loads(position, RacingLoads { cluster, warp, lanes, times, cell: self.address, bytes });
    }

    fn equal_writes(&mut self, old: &Record, lanes: Lanes, bytes: ByteMask) {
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
