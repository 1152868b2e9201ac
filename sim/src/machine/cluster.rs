//! A cluster: the blocks that run together on one host thread. It runs in *rounds*, in which each warp runs once, and
//! it can be suspended between rounds.

use std::cell::Cell;
use std::hash::{Hash, Hasher};

use lanescope_isa::MmaCache;
use rustc_hash::{FxHashMap, FxHasher};

use super::Grid;
use super::block::{Block, Round};
use super::bulk::KnownMaps;
use super::fault::{Execution, Fault};
use super::mbarrier::MbarrierLog;
use super::printf::Output;
use super::tensor_memory::TensorMemory;
use super::warp::Warp;
use super::warpgroup::WarpgroupState;
use crate::Detail;
use crate::events::{BarrierId, Completion, Observer, Phase, Queues, Time, Warps};

/// A cluster's state is hashed once in this many rounds, after four such periods without a write to global memory.
const HASH_PERIOD: u64 = 64;
/// A cluster that waits for others is also hashed at each power of two from this round on.
const FIRST_WAITING_HASH: u64 = 8;
/// A cluster whose warps have all waited for so many rounds is deadlocked, even if they count their tries.
const MAX_STALLED_ROUNDS: u32 = 1024;

pub(crate) struct Cluster<O> {
    pub(super) blocks: Vec<Block>,
    pub(super) state: ClusterState<O>,
    has_faulted: bool,
    wrote_global: bool,
    cycles: CycleDetector,
    /// For how many rounds no warp has done anything but wait for an `mbarrier` or stall.
    stalled_rounds: u32,
}

/// What the warps of a cluster share.
pub(super) struct ClusterState<O> {
    /// The cluster's linear index in the grid.
    pub(super) index: u64,
    pub(super) time: Time,
    /// The shared memories of its blocks, each [`Grid::shared_stride`] bytes after the one before.
    pub(super) shared: Vec<Cell<u32>>,
    /// The async-groups of each warp. The list is empty if nothing observes the run.
    pub(super) groups: Vec<Queues>,
    /// The number of phases that the cluster's barrier has completed.
    pub(super) barrier_phases: u32,
    /// The `mbarrier` objects, by their addresses.
    pub(super) mbarriers: FxHashMap<u32, MbarrierLog>,
    /// The warpgroups of all blocks.
    pub(super) warpgroups: Vec<WarpgroupState>,
    pub(super) tensor_memory: TensorMemory,
    /// How many of the clusters after it this one has cancelled.
    pub(super) cancelled: u64,
    pub(super) tensor_maps: KnownMaps,
    pub(super) mma_cache: MmaCache,
    /// Whether waits at an `mbarrier` time out: see [`stall`](super::stall).
    pub(super) is_impatient: bool,
    pub(super) output: Output,
    pub(super) faults: Vec<Fault>,
    pub(super) wrote_global: bool,
    /// Whether the cluster has touched global memory that is new to the launch, since the scheduler last asked.
    pub(super) has_progressed: Cell<bool>,
    pub(super) observer: O,
}

/// The results of a cluster that has ended.
pub(crate) struct EndedCluster<O> {
    pub(crate) index: u64,
    pub(crate) complete: bool,
    /// A cluster that it could have cancelled and has not, which is to run now.
    pub(crate) successor: Option<u64>,
    pub(crate) faults: Vec<Fault>,
    pub(crate) output: Output,
    pub(crate) instructions: u64,
    pub(crate) observer: O,
}

/// Brent's cycle detection. A cluster whose state recurs while global memory stays the same will loop for ever.
#[derive(Default)]
struct CycleDetector {
    rounds: u64,
    fingerprint: Option<u64>,
    has_recurred: bool,
}

impl<O> Cluster<O> {
    /// Whether no warp has done anything but wait in the last round.
    pub(super) fn is_stalled(&self) -> bool {
        self.stalled_rounds > 0
    }
}

impl<O> ClusterState<O> {
    pub(super) fn warpgroups_of(&self, grid: &Grid, rank: u32) -> &[WarpgroupState] {
        let count = grid.block_warpgroups() as usize;
        &self.warpgroups[rank as usize * count..][..count]
    }
}

impl<O: Observer> Cluster<O> {
    pub(crate) fn new(grid: &Grid, index: u64, observer: O) -> Self {
        let shared_bytes = (grid.cluster_blocks() - 1) * grid.shared_stride() + grid.shared_extent();
        let observed_warps = if O::IS_OBSERVING { grid.cluster_warps() } else { 0 };
        Self {
            blocks: (0..grid.cluster_blocks()).map(|rank| Block::new(grid, rank)).collect(),
            state: ClusterState {
                index,
                time: 0,
                shared: vec![Cell::new(0); shared_bytes.div_ceil(4) as usize],
                groups: vec![Queues::default(); observed_warps as usize],
                barrier_phases: 0,
                mbarriers: FxHashMap::default(),
                warpgroups: vec![WarpgroupState::default(); (grid.cluster_blocks() * grid.block_warpgroups()) as usize],
                tensor_memory: TensorMemory::new(grid),
                cancelled: 0,
                tensor_maps: KnownMaps::new(),
                mma_cache: MmaCache::default(),
                is_impatient: false,
                output: Output::new(grid.clusters()),
                faults: Vec::new(),
                wrote_global: false,
                has_progressed: Cell::new(false),
                observer,
            },
            has_faulted: false,
            wrote_global: false,
            cycles: CycleDetector::default(),
            stalled_rounds: 0,
        }
    }

    /// Lets each warp run once, and returns whether the cluster can continue without other clusters.
    ///
    /// With `is_turn`, only the warps that have stopped at a strong access to global memory run.
    pub(crate) fn round(&mut self, grid: &Grid, is_turn: bool) -> bool {
        let can_continue = self.run_blocks(grid, is_turn).unwrap_or_else(|fault| {
            // A wait that gives up with a trap or an assertion is only the symptom.
            let gives_up = self.is_stalled() && matches!(fault.detail, Detail::Trap | Detail::Assertion { .. });
            self.stop(*if gives_up { self.deadlock(grid, None) } else { fault });
            false
        });
        if std::mem::take(&mut self.state.wrote_global) {
            self.wrote_global = true;
            for warp in self.blocks.iter_mut().flat_map(|block| &mut block.warps) {
                warp.polled_words.clear();
            }
            self.forget_states();
        } else if !is_turn {
            self.remember_state((!can_continue || self.is_stalled()) && !self.has_ended());
        }
        if self.is_stalled() && self.cycles.has_recurred && !self.has_ended() {
            self.stop(*self.deadlock(grid, None));
        }
        can_continue && !self.cycles.has_recurred
    }

    fn run_blocks(&mut self, grid: &Grid, is_turn: bool) -> Execution<bool> {
        let mut round = Round::default();
        for block in &mut self.blocks {
            block.run_warps(grid, &mut self.state, is_turn, &mut round)?;
        }
        self.complete_barrier(grid);
        if self.has_exited() {
            return Ok(false);
        }
        if self.active_warps() == 0 {
            return Err(self.deadlock(grid, None));
        }
        if is_turn {
            return Ok(false);
        }
        let was_impatient = std::mem::replace(&mut self.state.is_impatient, !round.has_changed);
        let is_stalled = was_impatient && !round.has_progressed && !round.has_polled;
        self.stalled_rounds = if is_stalled { self.stalled_rounds + 1 } else { 0 };
        if is_stalled {
            return self.go_on_waiting(grid).map(|()| true);
        }
        Ok((round.has_progressed || !was_impatient) && !round.needs_turn)
    }

    /// Counts a round in which all warps have waited for what nothing outside the cluster can bring. Their clocks run
    /// faster and faster, so that any timeout comes soon.
    fn go_on_waiting(&mut self, grid: &Grid) -> Execution<()> {
        for warp in self.blocks.iter_mut().flat_map(|block| &mut block.warps) {
            warp.slept = (2 * warp.slept + 1).min(1 << 60);
        }
        if self.stalled_rounds < MAX_STALLED_ROUNDS { Ok(()) } else { Err(self.deadlock(grid, None)) }
    }

    /// Completes a phase of the cluster's barrier, if every warp has arrived there or has exited.
    fn complete_barrier(&mut self, grid: &Grid) {
        let has_begun = self.blocks.iter().any(|block| block.cluster_barrier.arrived != 0);
        if !has_begun || self.blocks.iter().any(|block| block.live & !block.cluster_barrier.arrived != 0) {
            return;
        }
        let absent =
            |block: &Block| Warps { mask: block.exited().mask & !block.cluster_barrier.arrived, ..block.exited() };
        let exited: Vec<_> = self.blocks.iter().map(absent).collect();
        let phase = Phase { barrier: BarrierId::Cluster, number: self.state.barrier_phases };
        let completion = Completion { phase, waiting: Warps::default(), exited: &exited };
        self.state.observer.complete_phase(self.state.time, &completion);
        self.state.barrier_phases = phase.number.wrapping_add(1);
        for block in &mut self.blocks {
            block.cluster_barrier.may_pass = std::mem::take(&mut block.cluster_barrier.arrived);
            block.pass_cluster_barrier(grid, &mut self.state);
        }
    }

    fn stop(&mut self, fault: Fault) {
        self.has_faulted = true;
        fault.add_to(&mut self.state.faults);
    }

    /// Ends the cluster with a deadlock, once it and all other resident clusters are known to loop for ever.
    pub(crate) fn give_up(&mut self, grid: &Grid, blocks_not_started: u64) {
        self.stop(*self.deadlock(grid, Some(blocks_not_started)));
    }

    fn remember_state(&mut self, is_waiting: bool) {
        self.cycles.rounds += 1;
        let rounds = self.cycles.rounds;
        let is_due = rounds.is_multiple_of(HASH_PERIOD) && rounds >= 4 * HASH_PERIOD
            || is_waiting && rounds.is_power_of_two() && rounds >= FIRST_WAITING_HASH;
        if !is_due {
            return;
        }
        let mut hasher = FxHasher::default();
        for block in &self.blocks {
            for warp in &block.warps {
                warp.fingerprint(&mut hasher);
            }
            (&block.barriers, &block.cluster_barrier).hash(&mut hasher);
        }
        for word in &self.state.shared {
            hasher.write_u32(word.get());
        }
        self.state.tensor_memory.words.hash(&mut hasher);
        let fingerprint = Some(hasher.finish());
        self.cycles.has_recurred |= self.cycles.fingerprint == fingerprint;
        if rounds.is_power_of_two() {
            self.cycles.fingerprint = fingerprint;
        }
    }

    /// Restarts the cycle detection. After a change in global memory, a state that recurs need not mean a loop.
    pub(crate) fn forget_states(&mut self) {
        self.cycles = CycleDetector::default();
    }

    pub(crate) fn repeats_itself(&self) -> bool {
        self.cycles.has_recurred
    }

    fn warps(&self) -> impl Iterator<Item = &Warp> {
        self.blocks.iter().flat_map(|block| &block.warps)
    }

    fn ready_warps(&self) -> impl Iterator<Item = &Warp> {
        self.blocks.iter().flat_map(Block::ready_warps)
    }

    /// Whether all its warps that could run are about to repeat a poll.
    pub(crate) fn is_polling(&self) -> bool {
        self.active_warps() > 0 && self.ready_warps().all(Warp::polls_again)
    }

    /// Whether a word that the cluster polls has changed since the cluster last read it.
    pub(crate) fn has_polled_word_changed(&self, grid: &Grid) -> bool {
        let mut polled_words = self.ready_warps().flat_map(|warp| &warp.polled_words);
        polled_words.any(|word| grid.aligned_u64_at(word.address) != Some(word.value))
    }

    /// Whether the cluster has polled global memory, which something outside the launch may change.
    pub(crate) fn watches_global(&self) -> bool {
        self.warps().any(|warp| !warp.polled_words.is_empty())
    }

    pub(crate) fn take_progress(&mut self) -> bool {
        self.state.has_progressed.take()
    }

    pub(crate) fn take_wrote_global(&mut self) -> bool {
        std::mem::take(&mut self.wrote_global)
    }

    pub(crate) fn observer(&mut self) -> (u64, &mut O) {
        (self.state.index, &mut self.state.observer)
    }

    pub(crate) fn index(&self) -> u64 {
        self.state.index
    }

    /// The number of clusters whose work it does: its own, and that of those which it has cancelled.
    pub(crate) fn share(&self) -> u64 {
        1 + self.state.cancelled
    }

    fn has_exited(&self) -> bool {
        self.blocks.iter().all(|block| block.live == 0)
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.has_faulted || self.has_exited()
    }

    /// The number of warps that have not exited and are not at a barrier.
    pub(crate) fn active_warps(&self) -> u64 {
        self.blocks.iter().map(|block| u64::from((block.live & !block.blocked).count_ones())).sum()
    }

    pub(crate) fn instructions(&self) -> u64 {
        self.warps().map(|warp| warp.instructions).sum()
    }

    pub(crate) fn ended(&mut self, grid: &Grid) -> EndedCluster<O> {
        let placeholder = self.state.observer.fork();
        self.state.observer.finish();
        EndedCluster {
            index: self.state.index,
            complete: self.has_exited(),
            successor: self.state.next_to_cancel(grid),
            faults: std::mem::take(&mut self.state.faults),
            output: std::mem::take(&mut self.state.output),
            instructions: self.instructions(),
            observer: std::mem::replace(&mut self.state.observer, placeholder),
        }
    }
}
