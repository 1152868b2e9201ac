//! `clusterlaunchcontrol`, with which a running cluster takes over the work of one that has not started.
//!
//! On a GPU, timing decides which requests succeed. Here the clusters form groups of consecutive ones. Only the first of a
//! group starts, and its requests cancel the others in order. So every run is the same, and even a small grid takes a
//! persistent kernel through several tiles and through a request that fails. What a cluster leaves of its group starts after it.

use lanescope_isa::{Lanes, Slot};

use super::Grid;
use super::cluster::ClusterState;
use super::warp::RunningWarp;

/// The clusters of a group. With three, a kernel that has two accumulators uses one of them again.
pub(crate) const CANCELLING_GROUP: u64 = 3;

impl Grid<'_> {
    pub(crate) fn cancels_clusters(&self) -> bool {
        self.program.cancels_clusters && self.selected.is_none()
    }
}

impl<O> ClusterState<O> {
    pub(super) fn next_to_cancel(&self, grid: &Grid) -> Option<u64> {
        let next = self.index + self.cancelled + 1;
        (grid.cancels_clusters() && next < grid.clusters() && !next.is_multiple_of(CANCELLING_GROUP)).then_some(next)
    }
}

impl<O> RunningWarp<'_, O> {
    pub(super) fn cancel_clusters(&mut self, outputs: &[Slot], active: Lanes) {
        for lane in active.iter() {
            let cancelled = self.cluster.next_to_cancel(self.grid);
            self.cluster.cancelled += u64::from(cancelled.is_some());
            let [x, y, z] = cancelled.map_or([0; 3], |cluster| self.grid.block_coordinates(cluster, 0));
            for (&slot, word) in outputs.iter().zip([x, y, z, cancelled.is_some().into()]) {
                self.warp.registers[slot][lane] = word;
            }
        }
    }
}
