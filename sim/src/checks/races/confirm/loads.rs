//! Taints the bytes that racing loads read.

use lanescope_isa::Space;
use rustc_hash::FxHashMap;

use crate::checks::races::conflict::{Confirmation, RacingLoads};
use crate::checks::races::record::CELL_BYTES;
use crate::shadow::Read;
use crate::shadow::marks::{LaneWords, Mark, Source, TaintSource};

/// The most stretches of time that one load is compared with.
const MAX_COMPARED: usize = 256;

/// A cluster's racing loads by the address of their cell, each with the index of its conflict.
type ClusterLoads = FxHashMap<u64, Vec<(u32, RacingLoads)>>;

/// The loads of these conflicts, by their clusters.
pub(super) fn index<'a>(
    confirmations: impl Iterator<Item = (usize, &'a Confirmation)>,
) -> FxHashMap<u64, ClusterLoads> {
    let mut clusters = FxHashMap::<u64, ClusterLoads>::default();
    for (position, confirmation) in confirmations {
        let Confirmation::Loads { loads, .. } = confirmation else { continue };
        for loads in loads {
            let cluster = clusters.entry(loads.cluster).or_default();
            cluster.entry(loads.cell).or_default().push((position as u32, loads.clone()));
        }
    }
    // Sorting by the end of their times lets a read skip the loads that have ended.
    for of_cell in clusters.values_mut().flat_map(ClusterLoads::values_mut) {
        of_cell.sort_by_key(|(_, loads)| *loads.times.end());
    }
    clusters
}

#[derive(Clone)]
pub(super) struct RacingLoadSource<'a> {
    clusters: &'a FxHashMap<u64, ClusterLoads>,
    cluster_loads: Option<&'a ClusterLoads>,
}

impl<'a> RacingLoadSource<'a> {
    pub(super) fn new(clusters: &'a FxHashMap<u64, ClusterLoads>) -> Self {
        Self { clusters, cluster_loads: None }
    }
}

impl TaintSource for RacingLoadSource<'_> {
    const MARKS_UNDEFINED: bool = false;

    fn start(&mut self, cluster: u64) -> bool {
        self.cluster_loads = self.clusters.get(&cluster);
        self.cluster_loads.is_some()
    }

    fn read(&self, read: &Read) -> Option<Box<LaneWords>> {
        let cluster_loads = self.cluster_loads.filter(|_| matches!(read.space, Space::Shared | Space::Global))?;
        let time = read.site.time;
        let mut marks = None::<Box<LaneWords>>;
        for lane in read.lanes.iter() {
            let address = read.address(lane);
            let Some(all) = cluster_loads.get(&(address - address % CELL_BYTES)) else { continue };
            let ended = all.partition_point(|(_, loads)| *loads.times.end() < time);
            for (position, loads) in all[ended..].iter().take(MAX_COMPARED) {
                let bytes = loads.bytes >> (address % CELL_BYTES) & ((1u32 << read.bytes) - 1) as u16;
                if bytes != 0 && loads.warp == read.site.warp && loads.lanes.has(lane) && loads.times.contains(&time) {
                    let new = Mark::of_bytes(bytes, read.site.pc, Source::Numbered(*position));
                    let known = &mut marks.get_or_insert_default()[lane];
                    *known = std::array::from_fn(|word| known[word].or(new[word]));
                }
            }
        }
        marks
    }
}
