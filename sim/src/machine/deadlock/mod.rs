//! The report of a deadlock: where the warps of a cluster have stopped, and what they wait for.

mod mbarriers;
mod warpgroups;

use lanescope_isa::{Lanes, Pc};

use super::Grid;
use super::block::Block;
use super::cluster::Cluster;
use super::fault::Fault;
use super::paths::PathState;
use crate::detail::{Deadlock, Detail, IncompleteBarrier, IndexSet, Role};

impl Block {
    /// The instructions at which the live warps have stopped, each with the mask of its warps. Warps that can run come
    /// first.
    fn places(&self) -> Vec<(Pc, u32)> {
        let mut places = Vec::<(Pc, u32)>::new();
        for index in Lanes(self.live & !self.blocked).iter().chain(Lanes(self.blocked).iter()) {
            let paths = &self.warps[index].paths;
            let Some(path) = paths.in_state(PathState::Ready).last().or(paths.waiting.first().copied()) else {
                continue;
            };
            match places.iter_mut().find(|(pc, _)| *pc == path.pc) {
                Some((_, warps)) => *warps |= 1 << index,
                None => places.push((path.pc, 1 << index)),
            }
        }
        places
    }

    fn incomplete_barriers(&self) -> Vec<IncompleteBarrier> {
        let awaited = (0..).zip(&self.barriers.0).filter(|(_, barrier)| barrier.waiting != 0);
        let all = awaited.map(|(number, barrier)| IncompleteBarrier {
            number,
            needed_threads: barrier.needed(self.live.count_ones()),
            arrived_threads: barrier.arrived,
            waiting_warps: IndexSet(barrier.waiting),
            absent_warps: IndexSet(Lanes::below(self.warps.len()).0 & !barrier.present),
        });
        all.collect()
    }
}

impl<O> Cluster<O> {
    /// The block that the others wait for: one that loops, or else one that waits at a barrier of its own.
    fn slowest_block(&self) -> &Block {
        let looping = self.blocks.iter().find(|block| block.live != block.blocked);
        let waiting = || self.blocks.iter().find(|block| block.blocked != block.cluster_barrier.waiting);
        let live = || self.blocks.iter().find(|block| block.live != 0);
        looping.or_else(waiting).or_else(live).unwrap_or(&self.blocks[0])
    }

    /// The coordinates of the cluster's slowest block, and that block's current instruction unless it has ended.
    pub(crate) fn position(&self, grid: &Grid) -> ([u32; 3], Option<Pc>) {
        let block = self.slowest_block();
        (grid.block_coordinates(self.state.index, block.rank), block.places().first().map(|&(pc, _)| pc))
    }

    /// The fault of a cluster whose warps all wait at barriers. With `blocks_not_started`, some loop for ever instead.
    pub(super) fn deadlock(&self, grid: &Grid, blocks_not_started: Option<u64>) -> Box<Fault> {
        let of_block = |block: &Block| {
            block.stalled_allocation(grid, &self.state).or_else(|| block.stalled_warpgroup(grid, &self.state))
        };
        let stalled = self.blocks.iter().find_map(of_block);
        if let Some(fault) = stalled.filter(|_| !self.has_miscounted_mbarrier(grid)) {
            return fault;
        }
        let (mbarriers, mbarrier_places) = self.incomplete_mbarriers(grid);
        let coordinates = |block: &Block| grid.block_coordinates(self.state.index, block.rank);
        let waits_for_cluster = self.blocks.iter().any(|block| block.cluster_barrier.waiting != 0);
        let absent =
            self.blocks.iter().map(|block| (coordinates(block), IndexSet(block.live & !block.cluster_barrier.arrived)));
        let block = self.slowest_block();
        let mut fault = Fault::new(Detail::Deadlock(Deadlock {
            is_loop: blocks_not_started.is_some() && mbarriers.is_empty(),
            mbarriers,
            barriers: block.incomplete_barriers(),
            absent_from_cluster: absent.filter(|(_, warps)| waits_for_cluster && warps.0 != 0).collect(),
            exited_warps: IndexSet(block.exited().mask),
            blocks_not_started: blocks_not_started.unwrap_or(0),
        }));
        let mut places = block.places();
        let first = match mbarrier_places.split_first() {
            Some((first, others)) => {
                fault.places.extend_from_slice(others);
                places.retain(|&(_, warps)| warps & block.blocked != 0);
                first.clone()
            }
            None => {
                let (pc, warps) =
                    if places.is_empty() { (grid.program.functions[0].entry, 0) } else { places.remove(0) };
                (pc, Role::Warps { block: coordinates(block), warps: IndexSet(warps) })
            }
        };
        for (pc, warps) in places {
            fault
                .places
                .push((pc, Role::OtherWarps { warps: IndexSet(warps), are_waiting: warps & block.blocked != 0 }));
        }
        fault.at(self.state.index, first.0, first.1)
    }
}
