//! The observer that notes which warp has last written each element of some arrays.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use lanescope_isa::Space;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Arrays, Context};
use crate::events::{MemoryAccess, Observer, Site};
use crate::machine::Grid;
use crate::schedule;

/// Where clusters work together, all writers are kept for each piece of global memory of this size.
const PIECE_BYTES: u64 = 32;

struct Watched {
    array: usize,
    start: u64,
    element_shift: u32,
    /// For each element's place in the array's span: 0, or one more than its last writer's number among the grid's warps.
    warps: Box<[AtomicU32]>,
}

#[derive(Default)]
pub(crate) struct WritersTable {
    watched: Vec<Watched>,
    /// The clusters that have written to each piece. It is empty unless clusters synchronise.
    pieces: FxHashMap<u64, Vec<u64>>,
}

pub(crate) struct Writers<'a> {
    grid: &'a Grid<'a>,
    watched: Arc<Vec<Watched>>,
    /// The pieces that each cluster has written, if clusters synchronise.
    pieces: Option<FxHashSet<(u64, u64)>>,
}

impl<'a> Writers<'a> {
    pub(crate) fn new(grid: &'a Grid<'a>, arrays: &Arrays, outputs: impl Iterator<Item = usize>) -> Self {
        let watch = |array: usize| {
            let span = arrays.layouts[array].as_ref()?.span.clone();
            let element_shift = arrays.views[array].element_bytes.trailing_zeros();
            let warps = bytemuck::zeroed_slice_box(((span.end - span.start) >> element_shift) as usize + 1);
            Some(Watched { array, start: span.start, element_shift, warps })
        };
        let pieces = schedule::synchronizes_clusters(grid).then(FxHashSet::default);
        Self { grid, watched: Arc::new(outputs.filter_map(watch).collect()), pieces }
    }

    pub(crate) fn into_table(self) -> WritersTable {
        let mut pieces = FxHashMap::<u64, Vec<u64>>::default();
        for (piece, cluster) in self.pieces.into_iter().flatten() {
            pieces.entry(piece).or_default().push(cluster);
        }
        WritersTable { watched: Arc::into_inner(self.watched).unwrap_or_default(), pieces }
    }
}

impl WritersTable {
    /// The cluster and the warp that have last written an element.
    pub(crate) fn last(&self, context: &Context, array: usize, index: u64) -> Option<(u64, u32)> {
        let watched = self.watched.iter().find(|watched| watched.array == array)?;
        let place = (context.arrays.views[array].address_of(index) - watched.start) >> watched.element_shift;
        let warp = watched.warps[place as usize].load(Relaxed).checked_sub(1)?;
        let warps = context.grid.cluster_warps();
        Some(((warp / warps).into(), warp % warps))
    }

    /// The clusters that may have written a byte, in a kernel whose clusters synchronise.
    pub(super) fn all_near(&self, address: u64) -> impl Iterator<Item = u64> {
        self.pieces.get(&(address / PIECE_BYTES)).into_iter().flatten().copied()
    }
}

impl Observer for Writers<'_> {
    fn fork(&self) -> Self {
        Self {
            grid: self.grid,
            watched: self.watched.clone(),
            pieces: self.pieces.as_ref().map(|_| FxHashSet::default()),
        }
    }

    fn absorb(&mut self, cluster: Self) {
        if let Some((all, own)) = self.pieces.as_mut().zip(cluster.pieces) {
            all.extend(own);
        }
    }

    #[inline]
    fn access(&mut self, site: Site, access: &MemoryAccess) {
        if !access.writes || access.space != Space::Global {
            return;
        }
        let warp = (site.cluster * u64::from(self.grid.cluster_warps()) + u64::from(site.warp) + 1) as u32;
        for Watched { start, element_shift, warps, .. } in self.watched.iter() {
            for lane in access.lanes.iter() {
                let first = (access.addresses[lane].wrapping_sub(*start) >> element_shift) as usize;
                for place in warps.get(first..).unwrap_or_default().iter().take((access.bytes >> element_shift).max(1))
                {
                    place.store(warp, Relaxed);
                }
            }
        }
        if let Some(pieces) = &mut self.pieces {
            pieces.extend(access.lanes.iter().map(|lane| (access.addresses[lane] / PIECE_BYTES, site.cluster)));
        }
    }
}
