//! A block: its warps run one after the other, and wait for each other at its barriers.

use lanescope_isa::op::{BarrierKind, Op};
use lanescope_isa::{Lanes, Pc, Row};

use super::Grid;
use super::barrier::{BARRIERS, Barriers, WarpAtBarrier};
use super::cluster::ClusterState;
use super::fault::{Execution, Fault};
use super::warp::{Pause, Warp};
use crate::detail::DivergentSync;
use crate::events::{Arrival, BarrierId, Completion, Observer, Phase, Release, WarpAt, Warps};

/// A thread block. Its sets of warps are masks with a bit for each warp.
pub(super) struct Block {
    /// The block's rank in its cluster.
    pub(super) rank: u32,
    pub(super) warps: Vec<Warp>,
    pub(super) barriers: Barriers,
    /// The number of phases that each named barrier has completed.
    phases: [u32; BARRIERS],
    /// The warps that have not exited.
    pub(super) live: u32,
    /// The warps that wait at any barrier.
    pub(super) blocked: u32,
    pub(super) cluster_barrier: ClusterBarrier,
}

/// The state of one block's warps at their cluster's barrier.
#[derive(Default, Hash)]
pub(super) struct ClusterBarrier {
    /// The warps that have arrived in the current phase.
    pub(super) arrived: u32,
    /// The warps that have arrived in the phase that is complete, and have yet to wait for it.
    pub(super) may_pass: u32,
    pub(super) waiting: u32,
}

/// What the warps have done in one round.
#[derive(Default)]
pub(super) struct Round {
    /// Whether any warp has done more than spin.
    pub(super) has_progressed: bool,
    /// Whether any warp has stopped at a strong access to global memory.
    pub(super) needs_turn: bool,
    /// Whether any warp has done what another may be waiting for.
    pub(super) has_changed: bool,
    /// Whether any warp has spun on something other than an `mbarrier`.
    pub(super) has_polled: bool,
}

impl Block {
    pub(super) fn new(grid: &Grid, rank: u32) -> Self {
        Self {
            rank,
            warps: (0..grid.block_warps()).map(|index| Warp::new(grid, rank, index)).collect(),
            barriers: Barriers::default(),
            phases: [0; BARRIERS],
            live: Lanes::below(grid.block_warps() as usize).0,
            blocked: 0,
            cluster_barrier: ClusterBarrier::default(),
        }
    }

    /// The warps that have neither exited nor wait at a barrier.
    pub(super) fn ready_warps(&self) -> impl Iterator<Item = &Warp> {
        Lanes(self.live & !self.blocked).iter().map(|index| &self.warps[index])
    }

    pub(super) fn exited(&self) -> Warps {
        self.subset(Lanes::below(self.warps.len()).0 & !self.live)
    }

    fn subset(&self, mask: u32) -> Warps {
        Warps { first: self.rank * self.warps.len() as u32, mask }
    }

    fn phase(&self, number: u32) -> Phase {
        Phase { barrier: BarrierId::Named { rank: self.rank, number }, number: self.phases[number as usize] }
    }

    /// Lets each warp run once. With `is_turn`, only the warps that have stopped at a strong access to global memory run.
    pub(super) fn run_warps<O: Observer>(
        &mut self,
        grid: &Grid,
        cluster: &mut ClusterState<O>,
        is_turn: bool,
        round: &mut Round,
    ) -> Execution<()> {
        for index in 0..self.warps.len() {
            let warp = &mut self.warps[index];
            let bit = 1 << index;
            if self.live & !self.blocked & bit == 0 || is_turn && warp.next_strong.is_none() {
                continue;
            }
            let pause = warp.run(grid, cluster, is_turn)?;
            round.has_progressed |= warp.has_written || !matches!(pause, Pause::Spinning | Pause::Suspended);
            round.has_changed |= warp.has_written || matches!(pause, Pause::Exited | Pause::Barrier(_));
            round.has_polled |= !warp.is_waiting;
            match pause {
                Pause::Exited => self.exit(grid, cluster, index)?,
                Pause::Barrier(at) => self.reach_barrier(grid, cluster, index, at).map_err(|fault| {
                    fault.at(cluster.index, at.pc, grid.warp_role(cluster.index, self.warps[index].index))
                })?,
                Pause::NeedsTurn => round.needs_turn = true,
                Pause::Suspended | Pause::Spinning | Pause::Preempted => {}
            }
            self.complete_barriers(grid, cluster);
        }
        Ok(())
    }

    fn exit<O: Observer>(&mut self, grid: &Grid, cluster: &mut ClusterState<O>, index: usize) -> Execution<()> {
        self.live &= !(1 << index);
        if self.live != 0 {
            return Ok(());
        }
        cluster.observer.block_exit(self.rank);
        cluster.require_freed(grid, self.rank);
        self.partial_warpgroup(grid, cluster).map_or(Ok(()), Err)
    }

    fn site<'a, O>(&self, grid: &Grid<'a>, cluster: &ClusterState<O>, index: usize, pc: Pc) -> WarpAt<'a> {
        let warp = self.warps[index].index;
        WarpAt { cluster: cluster.index, warp, time: cluster.time, pc, instruction: &grid.program[pc] }
    }

    fn reach_barrier<O: Observer>(
        &mut self,
        grid: &Grid,
        cluster: &mut ClusterState<O>,
        index: usize,
        at: WarpAtBarrier,
    ) -> Execution<()> {
        let bit = 1 << index;
        let (phase, release) = match at.kind {
            BarrierKind::ClusterWait => {
                self.blocked |= bit;
                self.cluster_barrier.waiting |= bit;
                self.pass_cluster_barrier(grid, cluster);
                return Ok(());
            }
            BarrierKind::ClusterArrive { relaxed } => {
                if (self.cluster_barrier.arrived | self.cluster_barrier.may_pass) & bit != 0 {
                    return Err(Fault::divergent(DivergentSync::RepeatedClusterArrival));
                }
                self.cluster_barrier.arrived |= bit;
                let phase = Phase { barrier: BarrierId::Cluster, number: cluster.barrier_phases };
                (phase, if relaxed { Release::Fenced } else { Release::All })
            }
            BarrierKind::Arrive | BarrierKind::Sync | BarrierKind::Count | BarrierKind::All | BarrierKind::Any => {
                self.barriers.arrive(index as u32, at, grid.block_warps())?;
                (self.phase(at.number), Release::All)
            }
        };
        let site = &self.site(grid, cluster, index, at.pc);
        cluster.observer.arrive(site, &Arrival { phase, lanes: Lanes::ALL, release, waits: at.kind.waits() });
        if at.kind.waits() {
            self.blocked |= bit;
        } else {
            self.warps[index].paths.pass(Lanes::ALL);
        }
        Ok(())
    }

    /// Releases the warps that wait for a completed phase of the cluster's barrier.
    pub(super) fn pass_cluster_barrier<O: Observer>(&mut self, grid: &Grid, cluster: &mut ClusterState<O>) {
        let passing = self.cluster_barrier.waiting & self.cluster_barrier.may_pass;
        self.cluster_barrier.waiting &= !passing;
        self.cluster_barrier.may_pass &= !passing;
        self.blocked &= !passing;
        for index in Lanes(passing).iter() {
            let site = &self.site(grid, cluster, index, self.warps[index].paths.waiting[0].pc);
            let phase = Phase { barrier: BarrierId::Cluster, number: cluster.barrier_phases.wrapping_sub(1) };
            cluster.observer.pass_phase(site, Lanes::ALL, phase, true);
            self.warps[index].paths.pass(Lanes::ALL);
        }
    }

    fn complete_barriers<O: Observer>(&mut self, grid: &Grid, cluster: &mut ClusterState<O>) {
        while let Some((number, barrier)) = self.barriers.take_complete(self.live.count_ones()) {
            let exited = if barrier.threads == 0 { &[self.exited()][..] } else { &[] };
            let completion =
                Completion { phase: self.phase(number as u32), waiting: self.subset(barrier.waiting), exited };
            cluster.observer.complete_phase(cluster.time, &completion);
            self.phases[number] = self.phases[number].wrapping_add(1);
            self.blocked &= !barrier.waiting;
            for index in Lanes(barrier.waiting).iter() {
                let warp = &mut self.warps[index];
                for path in &warp.paths.waiting {
                    let instruction = &grid.program[path.pc];
                    if let (Op::Barrier(op), [slot]) = (&instruction.op, &instruction.outputs[..]) {
                        warp.registers[*slot].assign(&Row::splat(barrier.result(op.kind)), path.lanes);
                    }
                }
                warp.paths.pass(Lanes::ALL);
            }
        }
    }
}
