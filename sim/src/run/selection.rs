//! Turns a choice of [`Blocks`] into the clusters that run.

use std::collections::BTreeSet;
use std::hash::{Hash, Hasher};

use lanescope_isa::{Lanes, Registers};
use rustc_hash::{FxHashSet, FxHasher};

use crate::events::{MemoryAccess, Observer, Site};
use crate::machine::{Cluster, Grid};
use crate::report::locations;
use crate::{Blocks, Error, Location, timing};

/// The most blocks that coordinates may choose.
const MAX_CHOSEN_BLOCKS: u64 = 1 << 22;
/// The most clusters that a sample starts to find their classes.
const MAX_PROBES: u64 = 4096;
/// The most warp instructions of all those starts.
const MAX_PROBED_INSTRUCTIONS: u64 = 1 << 21;
/// The most classes that a sample adds a cluster for.
const MAX_CLASSES: usize = 32;
/// A prime. Steps of this size go through all clusters of a smaller grid, in an order that follows none of its axes.
const PROBING_STRIDE: u128 = (1 << 61) - 1;

/// A hash of what a cluster does: its paths, its guards, and the sizes of its copies.
#[derive(Default)]
struct Behaviour(FxHasher);

impl Observer for Behaviour {
    fn fork(&self) -> Self {
        Self::default()
    }

    fn absorb(&mut self, _: Self) {}

    fn issue(&mut self, site: Site, _: Lanes, active: Lanes, _: &Registers) {
        (site.pc, active.0).hash(&mut self.0);
    }

    fn access(&mut self, _: Site, access: &MemoryAccess) {
        (access.lanes.0, access.source.map(|source| source.bytes.0)).hash(&mut self.0);
    }
}

/// Each block whose coordinates are among those of each axis.
fn product<I: Iterator<Item = u32> + Clone>([x, y, z]: [I; 3]) -> impl Iterator<Item = [u32; 3]> {
    z.flat_map(move |z| {
        let x = x.clone();
        y.clone().flat_map(move |y| x.clone().map(move |x| [x, y, z]))
    })
}

/// Adds the first, the middle and the last of each axis. Then it starts other clusters, each until its warps first wait,
/// and adds those that behave like none before.
fn sample(grid: &Grid, chosen: &mut BTreeSet<u64>) {
    let landmarks = product(grid.launch.grid.map(|extent| [0, extent / 2, extent - 1].into_iter()));
    let landmarks: BTreeSet<_> = landmarks.map(|block| grid.cluster_of(block).0).collect();
    let all = grid.clusters();
    let others = (0..all.min(MAX_PROBES)).map(|step| (u128::from(step) * PROBING_STRIDE % u128::from(all)) as u64);
    let mut classes = FxHashSet::default();
    let mut instructions = 0;
    grid.run_and_undo(|grid| {
        for index in landmarks.iter().copied().chain(others.filter(|index| !landmarks.contains(index))) {
            if instructions > MAX_PROBED_INSTRUCTIONS || classes.len() >= landmarks.len() + MAX_CLASSES {
                break;
            }
            let mut cluster = Cluster::new(grid, index, Behaviour::default());
            cluster.round(grid, false);
            instructions += cluster.instructions();
            let class = (cluster.has_ended(), cluster.observer().1.0.finish());
            chosen.extend(classes.insert(class).then_some(index));
        }
    });
    chosen.extend(landmarks);
}

/// The clusters that run, in order, or `None` if all do.
pub(super) fn clusters(grid: &Grid, parts: &[Blocks]) -> Result<Option<Vec<u64>>, Error> {
    if parts.is_empty() {
        return Ok(None);
    }
    let alone = &Grid { selected: Some(&[]), ..*grid };
    let mut chosen = BTreeSet::new();
    for Blocks(slices) in parts {
        let Some(slices) = slices else {
            sample(alone, &mut chosen);
            continue;
        };
        let ranges = [0, 1, 2].map(|axis| slices[axis].within(grid.launch.grid[axis]));
        match ranges.iter().map(|range| range.len() as u64).product::<u64>() {
            0 => return Err(Error::Launch(format!("`--blocks` names no block of the grid {:?}", grid.launch.grid))),
            count if count > MAX_CHOSEN_BLOCKS => {
                return Err(Error::Launch(format!(
                    "`--blocks` names {count} blocks, and takes at most {MAX_CHOSEN_BLOCKS}"
                )));
            }
            _ => chosen.extend(product(ranges).map(|block| grid.cluster_of(block).0)),
        }
    }
    if chosen.len() as u64 == grid.clusters() {
        return Ok(None);
    }
    if let Some(poll) = timing::first_poll(grid.program) {
        let place = locations(grid.program, poll, None).last().map(Location::short_name).unwrap_or_default();
        return Err(Error::Launch(format!("`--blocks` cannot leave any block out, since {place} may wait for it")));
    }
    Ok(Some(chosen.into_iter().collect()))
}
