//! The values of the special registers.

use lanescope_isa::op::Special;
use lanescope_isa::{LANES, Lanes, Row, Slot};

use super::grid::coordinates;
use super::warp::RunningWarp;

impl<O> RunningWarp<'_, O> {
    pub(super) fn special(&mut self, special: Special, outputs: &[Slot], active: Lanes) {
        if matches!(special, Special::Clock(_) | Special::Timer(_)) {
            self.warp.time_read = self.warp.instructions + self.warp.slept;
        }
        let grid = self.grid;
        let launch = self.grid.launch;
        let warp = &*self.warp;
        let uniform = |value: u64| [Row::splat(value as u32), Row::splat((value >> 32) as u32)];
        let varying = |row: Row| [row, Row::ZERO];
        let stack = |lane: usize| warp.stacks.get(lane);
        let rows = match special {
            // Each warp then lies within one row of its block.
            Special::Thread(axis) if launch.block[0].is_multiple_of(LANES as u32) => {
                let first = coordinates(u64::from(warp.index_in_block) * LANES as u64, launch.block)[axis];
                varying(if axis == 0 { Row::from_fn(|lane| first + lane as u32) } else { Row::splat(first) })
            }
            Special::Thread(axis) => {
                // Counting on from the first lane saves 32 divisions.
                let mut next = coordinates(u64::from(warp.index_in_block) * LANES as u64, launch.block);
                varying(Row::from_fn(|_| {
                    let [x, y, z] = next;
                    let coordinate = next[axis];
                    next = match (x + 1 == launch.block[0], y + 1 == launch.block[1]) {
                        (false, _) => [x + 1, y, z],
                        (true, false) => [0, y + 1, z],
                        (true, true) => [0, 0, z + 1],
                    };
                    coordinate
                }))
            }
            Special::Lane => varying(Row::from_fn(|lane| lane as u32)),
            Special::LaneMask { below, own, above } => varying(Row::from_fn(|lane| {
                Lanes::such_that(|other| below && other < lane || own && other == lane || above && other > lane).0
            })),
            Special::Frame => varying(Row::from_fn(|lane| stack(lane).map_or(0, |stack| stack.frame()))),
            Special::Stack => varying(Row::from_fn(|lane| stack(lane).map_or(0, |stack| stack.top()))),
            Special::BlockSize(axis) => uniform(launch.block[axis].into()),
            Special::Block(axis) => uniform(grid.block_coordinates(self.cluster.index, warp.rank)[axis].into()),
            Special::Cluster(axis) => uniform(grid.cluster_coordinates(self.cluster.index)[axis].into()),
            Special::Clusters(axis) => uniform(grid.clusters_on_axes()[axis].into()),
            Special::BlockInCluster(axis) => uniform(coordinates(warp.rank.into(), grid.cluster)[axis].into()),
            Special::ClusterSize(axis) => uniform(grid.cluster[axis].into()),
            Special::BlockRank => uniform(warp.rank.into()),
            Special::BlockRanks => uniform(grid.cluster_blocks().into()),
            Special::IsExplicitCluster => uniform(grid.has_explicit_cluster.into()),
            Special::GridSize(axis) => uniform(launch.grid[axis].into()),
            Special::Warp => uniform(warp.index_in_block.into()),
            Special::ActiveMask => uniform(active.0.into()),
            Special::MaxWarps => uniform(grid.gpu.resident_warps.into()),
            Special::Multiprocessor => {
                uniform(grid.block_index(self.cluster.index, warp.rank) % u64::from(grid.gpu.multiprocessors))
            }
            Special::Multiprocessors => uniform(grid.gpu.multiprocessors.into()),
            Special::Grid => uniform(grid.id),
            Special::Clock(shift) | Special::Timer(shift) => uniform(warp.time_read >> shift),
            Special::Workspace(shift) => uniform(grid.workspace >> shift),
            Special::DynamicShared => uniform(launch.shared.into()),
            Special::TotalShared => uniform(grid.shared_bytes.next_multiple_of(128).into()),
        };
        self.warp.registers.assign(outputs, &rows, active);
    }
}
