//! Taints the bytes that racing loads read.

use lanescope_isa::Space;
use rustc_hash::FxHashMap;

use crate::checks::races::conflict::{Confirmation, RacingLoads};
use crate::checks::races::record::CELL_BYTES;
use crate::shadow::Read;
use crate::shadow::marks::{LaneWords, Mark, Source, TaintSource};

/// By the address of the cell: the loads, each with the position of its conflict.
type ClusterLoads = FxHashMap<u64, Vec<(u32, RacingLoads)>>;

/// The loads of these conflicts, by their clusters.
pub(super) fn index<'a>(
    confirmations: impl Iterator<Item = (usize, &'a Confirmation)>,
) -> FxHashMap<u64, ClusterLoads> {
    let mut clusters = FxHashMap::<u64, ClusterLoads>::default();
    for (position, confirmation) in confirmations {
        let Confirmation::Loads { loads, .. } = confirmation else { continue };
        for loads in loads {
            clusters
                .entry(loads.cluster)
                .or_default()
                .entry(loads.cell)
                .or_default()
                .push((position as u32, loads.clone()));
        }
    }
    // Those that end last come last, so that a load can skip those that have ended.
    clusters.values_mut().flat_map(ClusterLoads::values_mut).for_each(|all| all.sort_by_key(|(_, it)| *it.times.end()));
    clusters
}

#[derive(Clone)]
pub(super) struct RacingSource<'a> {
    clusters: &'a FxHashMap<u64, ClusterLoads>,
    own: Option<&'a ClusterLoads>,
}

impl<'a> RacingSource<'a> {
    pub(super) fn new(clusters: &'a FxHashMap<u64, ClusterLoads>) -> Self {
        Self { clusters, own: None }
    }
}

/// The most stretches of time that one load is compared with.
const MAX_COMPARED: usize = 256;

impl TaintSource for RacingSource<'_> {
    const MARKS_UNDEFINED: bool = false;

    fn start(&mut self, cluster: u64) -> bool {
        self.own = self.clusters.get(&cluster);
        self.own.is_some()
    }

    fn read(&self, read: &Read) -> Option<Box<LaneWords>> {
        let own = self.own.filter(|_| matches!(read.space, Space::Shared | Space::Global))?;
        let (time, mut marks) = (read.site.time, None::<Box<LaneWords>>);
        for lane in read.lanes.iter() {
            let address = read.address(lane);
            let Some(all) = own.get(&(address - address % CELL_BYTES)) else { continue };
            for (position, loads) in
                all[all.partition_point(|(_, it)| *it.times.end() < time)..].iter().take(MAX_COMPARED)
            {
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
