//! Races and missing waits, by the PTX manual's memory model. The verdict comes from the kernel's synchronisation, and
//! not from the order of this run.
//!
//! `order` and `sequences` keep each thread's vector `clock`. `access` enters a `record` of each access in the `cell`s of
//! a `cell_map`, where `within` and `between` compare it with those that are there. `confirm` decides which of the
//! resulting `conflict`s matter.

mod access;
mod between;
mod cell;
mod cell_map;
mod clock;
mod confirm;
mod conflict;
mod exhibits;
mod filter;
mod findings;
mod history;
mod order;
mod pipeline;
mod record;
mod sequences;
mod within;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use lanescope_isa::op::{Mbarrier, Op};
use lanescope_isa::{Exchange, Lanes, Language, Pc, Program, Registers, Space};
use rustc_hash::FxHashMap;

use self::access::address_of;
use self::between::{Between, ClockView, News};
use self::cell_map::CellMap;
use self::clock::Time;
use self::conflict::Conflicts;
use self::exhibits::Histories;
use self::filter::AccessFilter;
use self::history::History;
use self::order::{Arrival, Order, Released, Warp};
use self::record::{OBSERVERS, Use};
use self::sequences::{BlockSequences, Sequences};
use crate::Error;
use crate::checks::{Check, Draft, Subject};
use crate::events::{Meeting, Observer, Site, Touch};
use crate::machine::Grid;
use crate::memory::region_of;

/// A block's later accesses are not judged, since its times would not fit.
const LAST_TIME: Time = Time::MAX - 2;

/// What the blocks of a launch have in common.
struct LaunchState<'a> {
    program: &'a Program,
    warps: u32,
    /// The address after the last byte of shared memory.
    shared_end: u32,
    /// Whether a warp's instructions are in program order for all its lanes. Triton's compiler takes them to be, and its
    /// users cannot say otherwise.
    is_lockstep: bool,
    /// Stands for a warp whose access gets its record late, when the warp's clock has moved on.
    stranger: Warp,
    /// The regions of the buffers that no instruction can write. Reads of them need no records.
    read_only: Vec<u64>,
    wrote_read_only: AtomicBool,
    /// Whether any instruction can acquire. If none can, nothing needs to be released.
    has_observers: bool,
    /// Whether any strong write is no release operation.
    has_relaxed_writes: bool,
    /// Those of global memory. Only a warp that has its turn is here.
    sequences: Sequences,
    /// If blocks are to keep their histories: for each instruction, the first of its kind on its source line.
    lines: Option<&'a [Pc]>,
}

pub(crate) struct Races<'a> {
    common: Arc<LaunchState<'a>>,
    conflicts: Conflicts,
    /// How many instructions the block has issued, and how many it had when its records were last merged.
    time: Time,
    merged_time: Time,
    /// Made at the block's first event.
    order: Option<Box<Order>>,
    sequences: BlockSequences,
    /// What each thread has released with its last release operation on each address, by the address, warp and lane.
    last_releases: FxHashMap<(u64, u32, Option<usize>), Released>,
    access_filter: AccessFilter,
    shared: CellMap,
    global: CellMap,
    /// The clocks under which the records were made that have yet to be merged.
    views: Vec<ClockView>,
    /// For each word of shared memory, where its last `cp.async` read it.
    sources: Vec<u64>,
    /// The records of all blocks. Only the observer that the blocks' are absorbed into has them.
    between: Between,
    history: Option<Box<History<'a>>>,
    histories: Histories<'a>,
}

/// The buffers that only parameters point to from which no address of a write is computed.
fn read_only_regions(grid: &Grid) -> Vec<u64> {
    let (read, others): (Vec<_>, Vec<_>) = grid.pointers().partition(|pointer| pointer.is_written == Some(false));
    let mut regions: Vec<_> = read.iter().map(|pointer| region_of(pointer.address)).collect();
    regions.retain(|&region| others.iter().all(|other| region_of(other.address) != region));
    regions.sort_unstable();
    regions
}

impl LaunchState<'_> {
    /// The lanes whose accesses are in the program order of these.
    fn program_order(&self, lanes: Lanes) -> Lanes {
        if self.is_lockstep { Lanes::ALL } else { lanes }
    }
}

impl<'a> Races<'a> {
    pub(crate) fn new(grid: &Grid<'a>, lines: Option<&'a [Pc]>) -> Self {
        let code = || grid.program.code.iter();
        let is_relaxed_write =
            |op: &Op| matches!(op, Op::Store(it) | Op::Atomic(it, _) if it.order.is_strong() && !it.order.releases());
        Self::with(Arc::new(LaunchState {
            program: grid.program,
            warps: grid.warps(),
            shared_end: grid.program.shared.dynamic + grid.launch.shared,
            is_lockstep: grid.program.language == Language::Triton,
            stranger: Warp::new(),
            read_only: read_only_regions(grid),
            wrote_read_only: AtomicBool::new(false),
            has_observers: code().any(|it| !matches!(it.op, Op::Mbarrier(..)) && Use::of(it, false).is_in(OBSERVERS)),
            has_relaxed_writes: code().any(|instruction| is_relaxed_write(&instruction.op)),
            sequences: Sequences::default(),
            lines,
        }))
    }

    fn with(common: Arc<LaunchState<'a>>) -> Self {
        Self {
            common,
            conflicts: Conflicts::default(),
            time: 0,
            merged_time: 0,
            order: None,
            sequences: BlockSequences::default(),
            last_releases: FxHashMap::default(),
            access_filter: AccessFilter::default(),
            shared: CellMap::default(),
            global: CellMap::default(),
            views: Vec::new(),
            sources: Vec::new(),
            between: Between::default(),
            history: None,
            histories: Histories::default(),
        }
    }

    #[inline]
    fn order(&mut self) -> &mut Order {
        self.order.get_or_insert_with(|| {
            self.access_filter = AccessFilter::new(self.common.shared_end);
            Box::new(Order::new(self.common.warps))
        })
    }

    /// Gives the warp's present instruction a step in the history, if there is one.
    #[inline]
    fn activity(&mut self, warp: u32) -> Option<&mut History<'a>> {
        let history = self.history.as_deref_mut()?;
        history.has_conflict = !self.conflicts.all.is_empty();
        history.activity(warp, self.order.as_ref().map_or(0, |order| order.warps[warp as usize].synchronised));
        Some(history)
    }
}

impl Observer for Races<'_> {
    fn fork(&self) -> Self {
        Self::with(self.common.clone())
    }

    fn meet(&mut self, index: u64, block: &mut Self) {
        if block.views.is_empty() {
            return;
        } else if block.order.is_none() {
            self.between.inherit(index, &mut block.global);
        }
        let (views, since) = (std::mem::take(&mut block.views), std::mem::replace(&mut block.merged_time, block.time));
        self.between
            .merge(News { block: index, shadow: &mut block.global, views: &views, since }, &mut block.conflicts);
        if block.order.is_none() {
            block.global = CellMap::default();
        }
    }

    fn absorb(&mut self, block: Self) {
        if let Some(mut history) = block.history {
            history.has_conflict = !block.conflicts.all.is_empty();
            self.histories.offer(*history);
        }
        self.conflicts.absorb(block.conflicts);
    }

    #[inline(always)]
    fn issue(&mut self, site: Site, _: Lanes, _: Lanes, _: &Registers) {
        self.time = (self.time + 1).min(LAST_TIME);
        if let Some(lines) = self.common.lines {
            let history =
                self.history.get_or_insert_with(|| Box::new(History::new(site.block, self.common.warps, lines)));
            history.issue(site.warp, site.pc);
        }
    }

    fn execute(&mut self, site: Site, active: Lanes, _: &Registers) {
        let time = self.time + 1;
        match site.instruction.op {
            Op::CommitGroup => {
                if let Some(history) = self.activity(site.warp) {
                    history.commit(site.warp);
                }
                self.order().commit(site.warp, active, site.pc, time);
            }
            Op::WaitGroup(allowed) => {
                if let Some(history) = self.activity(site.warp) {
                    history.wait(site.warp, allowed);
                }
                self.order().wait(site.warp, active, site.pc, allowed, time);
            }
            Op::Fence(fence) => {
                self.activity(site.warp);
                let lanes = self.common.program_order(active);
                self.order().fence(site.warp, lanes, fence, time);
            }
            Op::Mma(_) => _ = self.activity(site.warp),
            _ => {}
        }
    }

    fn access(&mut self, site: Site, touch: &Touch) {
        if !matches!(touch.space, Space::Global | Space::Shared) {
            return;
        } else if self.time == LAST_TIME {
            self.conflicts.has_missed = true;
            return;
        }
        let how = Use::of(site.instruction, touch.writes);
        if let Some(history) = self.activity(site.warp).filter(|_| how.is_copy()) {
            history.copy(site.warp);
        }
        if touch.space == Space::Global {
            let region = region_of(touch.addresses[touch.lanes.first().unwrap_or(0)]);
            match (self.common.read_only.binary_search(&region).is_ok(), touch.writes) {
                (true, false) => return,
                (true, true) => self.common.wrote_read_only.store(true, Relaxed),
                _ => {}
            }
        }
        if how.synchronises() { self.strong_access(site, touch, how) } else { self.record(site, touch, how) }
    }

    fn mbarrier(&mut self, site: Site, touch: &Touch, completes: bool) {
        let (Op::Mbarrier(_, operation), Some(lane)) = (&site.instruction.op, touch.lanes.first()) else { return };
        let (address, time) = (address_of(touch, lane), self.time + 1);
        let after_copies = matches!(operation, Mbarrier::ArriveAfterCopies { .. });
        match (self.activity(site.warp), operation) {
            (Some(history), Mbarrier::Test { .. }) if completes => history.pass_mbarrier(site.warp, address),
            (_, Mbarrier::Test { .. }) | (None, _) => {}
            (Some(history), _) => history.arrive_at_mbarrier(site.warp, address, after_copies),
        }
        let own = self.common.program_order(touch.lanes);
        if let Mbarrier::Test { relaxed, .. } = operation
            && completes
        {
            self.order().pass_mbarrier(site.warp, own, address, !relaxed);
        }
        if self.time < LAST_TIME {
            self.record(site, touch, Use::of(site.instruction, touch.writes));
        }
        let (lanes, arrival) = match operation {
            Mbarrier::Init | Mbarrier::Invalidate => return self.order().reset_mbarrier(address),
            Mbarrier::Test { .. } => return,
            Mbarrier::Arrive { relaxed: false, .. } => (own, Arrival::All),
            Mbarrier::Arrive { relaxed: true, .. } => (own, Arrival::Fenced),
            Mbarrier::ArriveAfterCopies { .. } => (touch.lanes, Arrival::Copies),
        };
        self.order().arrive_at_mbarrier(site.warp, lanes, address, arrival, time);
        if completes {
            self.order().complete_phase(address);
        }
    }

    #[inline(always)]
    fn exchange(&mut self, warp: u32, meeting: &Meeting) {
        if meeting.exchange == Exchange::Sync {
            let time = self.time + 1;
            self.activity(warp);
            self.order().sync_warp(warp, meeting.mask, time);
        }
    }

    fn arrive(&mut self, warp: u32, number: usize) {
        let (program, time) = (self.common.program, self.time + 1);
        if let Some(history) = self.activity(warp) {
            history.arrive(program, warp, number);
        }
        self.order().arrive(warp, number, time);
    }

    fn open(&mut self, number: usize, waiting: u32, exited: u32) {
        if let Some(history) = &mut self.history {
            history.open(number, waiting);
        }
        let time = self.time + 1;
        if self.order().open(number, waiting, exited, time)
            && let Some(order) = &self.order
        {
            self.access_filter.settle(|record| order.has_settled(record));
        }
    }

    fn finish(&mut self) {
        (self.order, self.access_filter, self.shared, self.sources, self.sequences, self.last_releases) =
            Default::default();
    }
}

impl<'a> Check<'a> for Races<'a> {
    fn start(subject: &Subject<'a>) -> Option<Self> {
        let lines = subject.options.html.then_some(&subject.context.lines[..]);
        subject.options.checks.hazards.then(|| Self::new(subject.grid, lines))
    }

    fn conclude(self, subject: &Subject, draft: &mut Draft) -> Result<(), Error> {
        draft.racing =
            Some(self.report(subject.grid, draft.can_replay.then_some(subject.options), &mut draft.report)?);
        Ok(())
    }
}
