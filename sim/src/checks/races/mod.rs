//! Races and missing waits, by the PTX manual's memory model. The verdict comes from the kernel's synchronisation, and
//! not from the order of this run.
//!
//! `order` and `sequences` keep each thread's vector `clock`. `access` enters a `record` of each access in the `cell`s
//! of a `cell_map`, where `in_cluster` and `in_grid` compare it with those that are there. `confirm` decides which of
//! the resulting `conflict`s matter. `proxies` and `peers` have the further rules of Hopper, and `tensor_memory` those
//! of Blackwell.
//!
//! Three shortcuts keep most accesses out of the cells: `filter` between barriers, `stages` in a pipeline, and `runs`
//! in global memory.

mod access;
mod cell;
mod cell_map;
mod clock;
mod confirm;
mod conflict;
mod exhibits;
mod filter;
mod findings;
mod history;
mod in_cluster;
mod in_grid;
mod order;
mod pair_faults;
mod peers;
mod proxies;
mod record;
mod runs;
mod sequences;
mod signals;
mod stages;
mod tensor_memory;
mod waits;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use lanescope_isa::op::{DataFlow, Mbarrier, Op, ProxyFence, Queue, WARPGROUP_WARPS, Warpgroup};
use lanescope_isa::{Exchange, Instruction, LANES, Lanes, Language, Registers, Space};
use rustc_hash::FxHashMap;

use self::cell_map::CellMap;
use self::clock::Clocks;
use self::conflict::Conflicts;
use self::exhibits::Histories;
use self::filter::AccessFilter;
use self::history::History;
use self::in_grid::{ClockView, GridShadow, NewRecords};
use self::order::{Order, Released, Warp};
use self::pair_faults::PairFaults;
use self::peers::Peers;
use self::proxies::OrdinaryWrites;
use self::record::{AccessKind, STRONG_READS};
use self::sequences::{ClusterSequences, Sequences};
use self::signals::Signals;
use self::stages::Stages;
use self::tensor_memory::{Fences, TensorUses};
use crate::Error;
use crate::checks::{Check, Draft, Subject};
use crate::events::{
    Arrival, AsyncOperation, BarrierId, Completion, LAST_TIME, MemoryAccess, Observer, Phase, Release, Site,
    TensorArea, Time, WarpExchange,
};
use crate::machine::Grid;
use crate::memory::region_of;
use crate::report::Statements;
use crate::workers::Workers;

/// What the clusters of a launch have in common.
struct LaunchState<'a> {
    grid: &'a Grid<'a>,
    /// Whether a warp's instructions are in program order for all its lanes. Triton's compiler takes them to be, and its
    /// users cannot say otherwise.
    is_lockstep: bool,
    /// Whether the kernel has bulk copies, `wgmma` or `tcgen05`.
    has_async_proxy: bool,
    tensor_fences: Fences,
    /// Whether blocks can access each other's shared memory.
    has_peers: bool,
    /// Whether block-wide barriers settle all accesses to shared memory but those of `cp.async`, as the filter needs.
    uses_filter: bool,
    /// A warp with an empty clock. Deferred accesses are entered under it, because their own warp's clock has moved on.
    unsynchronized_warp: Warp,
    /// The regions of the buffers that no instruction can write. Reads of them need no records.
    read_only: Vec<u64>,
    wrote_read_only: AtomicBool,
    /// Whether any instruction can acquire. If none can, nothing needs to be released.
    has_strong_reads: bool,
    /// Whether any strong write is no release operation.
    has_relaxed_writes: bool,
    /// The release sequences of global memory. Only a warp that has its turn uses them.
    sequences: Sequences,
    /// The program's statements, if clusters are to keep their histories for the HTML page.
    statements: Option<&'a Statements>,
}

pub(crate) struct Races<'a> {
    launch: Arc<LaunchState<'a>>,
    conflicts: Conflicts,
    pair_faults: PairFaults,
    signals: Signals,
    ordinary_writes: OrdinaryWrites,
    peers: Peers,
    tensor_uses: TensorUses,
    /// The hazards in tensor memory that lack more than a fence.
    tensor_races: PairFaults,
    /// The time of the cluster's last access to global memory.
    last_global_access: Time,
    /// The value of `last_global_access` when the cluster's records were last merged into the grid's.
    merged_time: Time,
    /// The cluster's happens-before order, which exists from its first event until its end.
    order: Option<Box<Order>>,
    sequences: ClusterSequences,
    /// What each thread has released with its last release operation on each address, by the address, warp and lane.
    last_releases: FxHashMap<(u64, u32, Option<usize>), Released>,
    access_filter: AccessFilter,
    stages: Stages,
    shared: CellMap,
    global: CellMap,
    /// The clocks under which the records were made that have yet to be merged.
    views: Vec<ClockView>,
    /// For each word of shared memory, the global address from which a copy last filled it.
    sources: Vec<u64>,
    /// The records of all clusters. Only the launch's own observer has them.
    grid_shadow: GridShadow,
    history: Option<Box<History<'a>>>,
    histories: Histories<'a>,
}

/// The regions of the buffers that the kernel cannot write: no write's address is computed from a parameter that points
/// to them.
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

    /// The addresses of a block's shared memory.
    fn shared_addresses(&self, rank: u32) -> Range<u32> {
        let start = rank * self.grid.shared_stride();
        start..start + self.grid.program.shared.dynamic + self.grid.launch.shared
    }
}

impl<'a> Races<'a> {
    fn new(grid: &'a Grid<'a>, statements: Option<&'a Statements>) -> Self {
        let is_strong_read =
            |instruction: &Instruction| AccessKind::of_thread(instruction).is_some_and(|kind| kind.is_in(STRONG_READS));
        let is_relaxed_write = |Instruction { op, .. }: &Instruction| {
            op.data_flow().destination().is_some() && op.order().is_strong() && !op.order().releases()
        };
        let has = |test: fn(&Op) -> bool| grid.program.code.iter().any(|instruction| test(&instruction.op));
        let has_async_proxy = has(|op| matches!(op, Op::CopyBulk(_) | Op::LoadOperand(..) | Op::Tcgen05(_)));
        let has_peers = grid.program.reaches_peers && grid.cluster_blocks() > 1;
        Self::with(Arc::new(LaunchState {
            grid,
            has_async_proxy,
            tensor_fences: Fences::of(grid.program),
            has_peers,
            uses_filter: !(has_async_proxy || has_peers || has(|op| matches!(op, Op::StoreAsync(_)))),
            is_lockstep: grid.program.language == Language::Triton,
            unsynchronized_warp: Warp::new(0),
            read_only: read_only_regions(grid),
            wrote_read_only: AtomicBool::new(false),
            has_strong_reads: grid.program.code.iter().any(is_strong_read),
            has_relaxed_writes: grid.program.code.iter().any(is_relaxed_write),
            sequences: Sequences::default(),
            statements,
        }))
    }

    fn with(launch: Arc<LaunchState<'a>>) -> Self {
        Self {
            sequences: ClusterSequences::new(launch.grid.cluster_blocks() > 1),
            launch,
            conflicts: Conflicts::default(),
            pair_faults: PairFaults::default(),
            signals: Signals::default(),
            ordinary_writes: OrdinaryWrites::default(),
            peers: Peers::default(),
            tensor_uses: TensorUses::default(),
            tensor_races: PairFaults::default(),
            last_global_access: 0,
            merged_time: 0,
            order: None,
            last_releases: FxHashMap::default(),
            access_filter: AccessFilter::default(),
            stages: Stages::default(),
            shared: CellMap::default(),
            global: CellMap::default(),
            views: Vec::new(),
            sources: Vec::new(),
            grid_shadow: GridShadow::default(),
            history: None,
            histories: Histories::default(),
        }
    }

    #[inline]
    fn order(&mut self) -> &mut Order {
        self.order.get_or_insert_with(|| {
            let blocks = self.launch.grid.cluster_blocks();
            self.access_filter = AccessFilter::new(self.launch.shared_addresses(blocks - 1).end);
            Box::new(Order::new(blocks, self.launch.grid.block_warps()))
        })
    }

    fn warp(&mut self, site: Site) -> &mut Warp {
        &mut self.order().warps[site.warp as usize]
    }

    /// Gives the instruction a step in the history, if one is kept, and lets `more` add to that.
    #[inline]
    fn add_to_history(&mut self, site: Site, more: impl FnOnce(&mut History)) {
        let Some(statements) = self.launch.statements else { return };
        let warps = self.launch.grid.cluster_warps();
        let history = self.history.get_or_insert_with(|| Box::new(History::new(site.cluster, warps, statements)));
        history.has_conflict = !self.conflicts.all.is_empty();
        history.add_activity(site);
        more(history);
    }
}

impl Observer for Races<'_> {
    fn fork(&self) -> Self {
        Self::with(self.launch.clone())
    }

    fn merge_epoch(&mut self, index: u64, cluster: &mut Self) {
        if cluster.views.is_empty() {
            return;
        }
        let has_ended = cluster.order.is_none();
        if has_ended {
            self.grid_shadow.inherit(index, &mut cluster.global);
        }
        let views = std::mem::take(&mut cluster.views);
        let since = std::mem::replace(&mut cluster.merged_time, cluster.last_global_access);
        let records = NewRecords { cluster: index, shadow: &mut cluster.global, views: &views, since };
        self.grid_shadow.merge(records, &mut cluster.conflicts);
        if has_ended {
            cluster.global = CellMap::default();
        }
    }

    fn absorb(&mut self, cluster: Self) {
        if let Some(mut history) = cluster.history {
            history.has_conflict = !cluster.conflicts.all.is_empty();
            self.histories.offer(self.launch.grid, *history);
        }
        self.conflicts.absorb(cluster.conflicts);
        self.pair_faults.absorb(cluster.pair_faults);
        self.tensor_races.absorb(cluster.tensor_races);
    }

    #[inline(always)]
    fn issue(&mut self, site: Site, _: Lanes, active: Lanes, _: &Registers) {
        if !active.is_empty() {
            self.follow_tensor_loads(site);
        }
    }

    fn execute(&mut self, site: Site, active: Lanes, registers: &Registers) {
        let lanes = self.launch.program_order(active);
        match site.instruction.op {
            Op::Fence(fence) => {
                self.add_to_history(site, |history| history.synchronize(site));
                self.warp(site).fence(lanes, fence, site.time + 1);
            }
            Op::ProxyFence(ProxyFence::Async { covers_shared: true }) => {
                self.warp(site).fence_proxy(lanes, site.time + 1)
            }
            Op::ProxyFence(ProxyFence::TensorMap) => {
                for lane in active.iter() {
                    let address = self.launch.grid.global.translate(registers.pair(&site.instruction.inputs, lane));
                    self.ordinary_writes.acquire_map(address);
                }
            }
            // The lanes are together there, and kernels rely on that to order their accesses.
            Op::Warpgroup(Warpgroup::Fence) => self.warp(site).synchronize(Lanes::ALL, site.time + 1),
            Op::Warpgroup(Warpgroup::Issue(_)) if matches!(self.warp(site).clocks, Clocks::PerLane(_)) => {
                self.warp(site).synchronize(Lanes::ALL, site.time + 1);
            }
            Op::Tcgen05(_) | Op::MoveTensor(..) => {
                self.add_to_history(site, |_| {});
                self.execute_tcgen05(site, active);
            }
            Op::Mma(ref mma) if mma.is_tile() && !mma.is_of_wgmma() => {}
            ref op if matches!(op.data_flow(), DataFlow::Multiply(_)) => self.add_to_history(site, |_| {}),
            _ => {}
        }
    }

    fn access(&mut self, site: Site, access: &MemoryAccess) {
        let step = if let Op::Step(step) = &site.instruction.op { Some(step) } else { None };
        if !matches!(access.space, Space::Global | Space::Shared) || step.is_some_and(|step| step.is_repeat) {
            return;
        }
        // Later accesses cannot be told apart by their times.
        if site.time == LAST_TIME {
            self.conflicts.has_missed = true;
            return;
        }
        if step.is_none() {
            self.add_to_history(site, |_| {});
        }
        if access.space == Space::Global {
            self.last_global_access = site.time;
            let region = region_of(access.addresses[access.lanes.first().unwrap_or(0)]);
            if self.launch.read_only.binary_search(&region).is_ok() {
                if !access.writes {
                    return;
                }
                self.launch.wrote_read_only.store(true, Relaxed);
            }
        }
        let kind = AccessKind::of(site.instruction, access);
        match &site.instruction.op {
            // All warps of a warpgroup read all of B, and complete together. Each stands for every fourth line of it.
            Op::LoadOperand(_, load) if load.side == 1 => {
                let lanes = access.lanes & Lanes(0x1111_1111 << (site.warp % WARPGROUP_WARPS));
                self.record(site, &MemoryAccess { lanes, ..*access }, kind, true);
            }
            _ if kind.synchronises() && access.operation.is_none() => self.strong_access(site, access, kind),
            _ => self.record(site, access, kind, true),
        }
    }

    fn tensor_map(&mut self, site: Site, lane: usize, access: &MemoryAccess) {
        if access.space == Space::Global {
            self.require_acquired_map(site, lane, access.addresses[0]);
        }
    }

    fn tensor_area(&mut self, site: Site, lanes: Lanes, area: &TensorArea) {
        if site.time < LAST_TIME {
            self.use_tensor_memory(site, lanes, area);
        }
    }

    fn async_issue(&mut self, site: Site, operation: &AsyncOperation) {
        self.add_to_history(site, |history| history.issue(site, operation));
        self.signals.issue(operation);
    }

    fn async_commit(&mut self, site: Site, _: Lanes, queue: Queue) {
        self.add_to_history(site, |history| history.commit(site, queue));
    }

    fn async_complete(&mut self, site: Site, lanes: Lanes, queue: Queue, completed: &[Time; LANES]) {
        self.add_to_history(site, |history| history.complete(site, queue, completed));
        self.warp(site).complete(lanes, queue, completed);
    }

    fn mbarrier(&mut self, site: Site, access: &MemoryAccess, operation: Mbarrier) {
        self.add_to_history(site, |history| {
            if operation == Mbarrier::Init {
                history.set_up_mbarrier(access.short_address(access.lanes.first().unwrap_or(0)));
            }
        });
        if site.time < LAST_TIME {
            self.record(site, access, AccessKind::of_mbarrier(operation), false);
        }
        if operation == Mbarrier::Init && self.launch.grid.program.uses_tensor_memory {
            // CUTLASS sets up the barrier of a pair's deallocation after its `fence.mbarrier_init`.
            self.warp(site).extend_fences(access.lanes, site.time + 1);
        }
        if matches!(operation, Mbarrier::Init | Mbarrier::Invalidate) {
            self.order().reset(BarrierId::Mbarrier(access.short_address(access.lanes.first().unwrap_or(0))));
        }
    }

    fn arrive(&mut self, site: Site, arrival: &Arrival) {
        let barrier = arrival.phase.barrier;
        if !matches!(barrier, BarrierId::Warpgroup(_)) {
            self.add_to_history(site, |history| history.arrive(site, arrival));
        }
        match (arrival.release, barrier) {
            (Release::Transaction, _) => {
                if let Some(agent) = self.signals.agent(barrier) {
                    self.order().count_transactions(barrier, agent, site.time + 1);
                }
            }
            (Release::TensorCore, BarrierId::Mbarrier(address)) => {
                self.note_commit(site, arrival.lanes, address);
                self.signals.arrive(site);
            }
            (_, BarrierId::Cluster) => self.peers.arrive(site.warp, site.time),
            (_, BarrierId::Mbarrier(_) | BarrierId::Named { .. }) if self.launch.has_async_proxy => {
                self.signals.arrive(site)
            }
            _ => {}
        }
        let lanes = match arrival.release {
            Release::All | Release::Fenced | Release::Transaction | Release::TensorCore => {
                self.launch.program_order(arrival.lanes)
            }
            Release::AsyncOperations => arrival.lanes,
        };
        self.order().arrive(site.warp, &Arrival { lanes, ..*arrival }, site.time + 1);
    }

    fn complete_phase(&mut self, time: Time, completion: &Completion) {
        if let Some(history) = &mut self.history {
            history.complete_phase(completion);
        }
        if completion.phase.barrier == BarrierId::Cluster {
            for warp in completion.exited.iter().flat_map(|warps| warps.iter()) {
                self.peers.arrive(warp, time);
            }
        }
        if let Some(rank) = self.order().complete_phase(completion, time + 1)
            && self.launch.uses_filter
            && let Some(order) = &self.order
        {
            self.access_filter.settle(self.launch.shared_addresses(rank), |record| order.has_settled(record));
        }
    }

    fn pass_phase(&mut self, site: Site, lanes: Lanes, phase: Phase, acquires: bool) {
        self.add_to_history(site, |history| history.pass_phase(site, phase));
        let lanes = self.launch.program_order(lanes);
        self.order().pass_phase(site.warp, lanes, phase, acquires);
        if phase.barrier == BarrierId::Cluster {
            self.peers.pass(site.warp / self.launch.grid.block_warps());
        } else if self.launch.grid.program.uses_tensor_memory {
            self.note_mbarrier_wait(site);
        }
    }

    fn block_exit(&mut self, rank: u32) {
        self.peers.exit(rank);
        if let Some(history) = &mut self.history {
            history.exited_blocks += 1;
        }
    }

    #[inline(always)]
    fn exchange(&mut self, site: Site, exchange: &WarpExchange) {
        if exchange.kind == Exchange::Sync {
            self.add_to_history(site, |history| history.synchronize(site));
            self.warp(site).synchronize(exchange.mask, site.time + 1);
        }
    }

    fn finish(&mut self) {
        self.check_exits();
        (self.signals, self.ordinary_writes, self.peers, self.tensor_uses, self.stages) = Default::default();
        (self.order, self.access_filter, self.shared, self.sources, self.sequences, self.last_releases) =
            Default::default();
    }
}

impl<'a> Check<'a> for Races<'a> {
    fn start(subject: &Subject<'a>) -> Option<Self> {
        let statements = subject.options.html.then_some(subject.statements);
        subject.options.checks.hazards.then(|| Self::new(subject.grid, statements))
    }

    fn conclude(mut self, subject: &Subject, draft: &mut Draft) -> Result<(), Error> {
        std::mem::take(&mut self.grid_shadow).discard(Workers::of(subject.options));
        let replay = draft.can_replay.then_some(subject.options);
        draft.racing = Some(self.report(subject.grid, replay, &mut draft.report)?);
        Ok(())
    }
}
