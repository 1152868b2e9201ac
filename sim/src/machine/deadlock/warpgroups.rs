//! Warpgroups that cannot go on: some warps never come to a `wgmma`, or there are too few registers.

use lanescope_isa::op::{Op, WARPGROUP_WARPS, Warpgroup};
use lanescope_isa::{Lanes, Pc};

use crate::detail::{Detail, DivergentSync, IndexSet};
use crate::machine::Grid;
use crate::machine::block::Block;
use crate::machine::cluster::ClusterState;
use crate::machine::fault::Fault;

impl Block {
    /// The fault of a `wgmma` that some warps of a warpgroup have issued, and the others have not.
    pub(in crate::machine) fn partial_warpgroup<O>(
        &self,
        grid: &Grid,
        cluster: &ClusterState<O>,
    ) -> Option<Box<Fault>> {
        let mut groups = (0..).zip(cluster.warpgroups_of(grid, self.rank));
        let (group, (pc, absent)) = groups.find_map(|(index, group)| Some((index, group.first_open()?)))?;
        Some(self.absent_warps(grid, cluster.index, pc, group, absent))
    }

    /// The fault of a warp that is suspended at an instruction of its warpgroup, if there is one.
    pub(super) fn stalled_warpgroup<O>(&self, grid: &Grid, cluster: &ClusterState<O>) -> Option<Box<Fault>> {
        let (warp, pc) = self.ready_warps().find_map(|warp| Some((warp, warp.stalled_at?)))?;
        let groups = cluster.warpgroups_of(grid, self.rank);
        if let Op::Warpgroup(Warpgroup::SetRegisters { count, .. }) = grid.program[pc].op {
            let detail = Detail::RegisterShortage {
                count,
                initial: grid.initial_registers(),
                held: grid.warp_registers(groups),
            };
            return Some(Fault::new(detail).at(cluster.index, pc, grid.warp_role(cluster.index, warp.index)));
        }
        let group = warp.index_in_block / WARPGROUP_WARPS;
        let state = &groups[group as usize];
        let (pc, absent) = state.first_open().unwrap_or((pc, state.behind(warp.index_in_block)));
        Some(self.absent_warps(grid, cluster.index, pc, group, absent))
    }

    /// `absent` has a bit for each warp of the warpgroup with that index.
    fn absent_warps(&self, grid: &Grid, cluster: u64, pc: Pc, group: u32, absent: u32) -> Box<Fault> {
        let first = group * WARPGROUP_WARPS;
        let present = &self.warps[first as usize + Lanes(!absent).first().unwrap_or(0)];
        let instruction = grid.program[pc].op.name();
        let are_launched = first + WARPGROUP_WARPS <= grid.block_warps();
        Fault::divergent(DivergentSync::PartialWarpgroup {
            instruction,
            absent: IndexSet(absent << first),
            are_launched,
        })
        .at(cluster, pc, grid.warp_role(cluster, present.index))
    }
}
