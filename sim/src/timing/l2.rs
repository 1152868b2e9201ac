//! How the replayed multiprocessor shares the L2 cache and DRAM with the others.

use lanescope_isa::Speeds;
use rustc_hash::{FxHashMap, FxHashSet};

use super::workload::{Footprint, hash};

/// From this [`L2Sharing::exposure`] on, some multiprocessor is sure to miss on one of its last lines.
const LAST_MISS_EXPOSURE: f64 = 0.25;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct L2Sharing {
    /// The ratio of all multiprocessors' work to this one's. The bandwidths of L2 and DRAM are divided by it.
    pub(super) sharers: f64,
    /// The fraction of the GPU's multiprocessors that have any blocks.
    pub(super) active_fraction: f64,
    /// The fraction that would be active if each had as much work as this one.
    pub(super) loaded_fraction: f64,
    /// How many requests of neighbouring multiprocessors are combined into one on their way to the L2 cache.
    pub(super) combining: f64,
    /// The fraction of its fills for which the multiprocessor waits on DRAM, as the first to read a line that was lost.
    pub(super) lost: f64,
    /// How much the multiprocessor feels the lines that even a warm cache has lost. That grows with the footprint, but
    /// of the readers of a line only the first waits for it.
    pub(super) exposure: f64,
    /// The bytes that DRAM moves for each byte that is asked of the L2 cache or written to it.
    pub(super) dram_share: f64,
    /// The cycles for which the line with the most atomics is busy, for each line of this multiprocessor's atomics.
    pub(super) atomic_cycles: f64,
    /// How often the multiprocessor fills a line of its L1 cache.
    pub(super) fills: u64,
}

/// How much the reads of consecutive blocks overlap. Such blocks run on neighbouring multiprocessors.
#[derive(Default)]
pub(super) struct Overlap {
    /// For each line, the sectors that the current group of blocks has read.
    lines: FxHashMap<u32, u8>,
    /// The sum of the blocks' distinct sectors.
    block_sectors: u64,
    /// The sum of the groups' distinct sectors.
    group_sectors: u64,
}

impl Overlap {
    pub(super) fn start_group(&mut self) {
        self.lines.clear();
    }

    /// Counts all that one block has read of a line.
    pub(super) fn add(&mut self, tag: u32, sectors: u8) {
        let known = self.lines.entry(tag).or_default();
        self.block_sectors += u64::from(sectors.count_ones());
        self.group_sectors += u64::from((sectors & !*known).count_ones());
        *known |= sectors;
    }

    /// How many blocks of a group read a sector, on average.
    pub(super) fn readers(&self) -> f64 {
        self.block_sectors.max(1) as f64 / self.group_sectors.max(1) as f64
    }
}

/// Decides which of a multiprocessor's reads come from DRAM.
pub(super) struct Misses {
    sharing: L2Sharing,
    /// The fraction of lines that come from DRAM when the multiprocessor first reads them.
    rate: f64,
    /// The tags of the lines that have come from DRAM.
    missed: FxHashSet<u32>,
    /// The number of fills so far.
    pub(super) fills: u64,
}

impl Misses {
    pub(super) fn new(speeds: &Speeds, sharing: L2Sharing) -> Self {
        let rate = sharing.lost.max(f64::from(speeds.stray_misses) * sharing.exposure);
        Self { sharing, rate, missed: FxHashSet::default(), fills: 0 }
    }

    /// The share of a miss that the next fill pays. A launch ends with its unluckiest multiprocessor, which is one that
    /// misses on its last line, when nothing is left to hide the wait.
    pub(super) fn of_fill(&mut self, tag: u32) -> f64 {
        self.fills += 1;
        if f64::from(hash(!tag)) < self.rate * f64::from(u32::MAX) && self.missed.insert(tag) {
            1.0
        } else if self.fills == self.sharing.fills {
            (self.sharing.exposure / LAST_MISS_EXPOSURE).min(1.0)
        } else {
            0.0
        }
    }

    /// The chance that any of some lines misses.
    pub(super) fn among(&self, lines: u16) -> f64 {
        1.0 - (1.0 - self.rate).powi(lines.into())
    }
}

/// The value at `x` of the line through some points, which is level beyond them.
fn interpolate(points: impl Iterator<Item = (f64, f64)> + Clone, x: f64) -> f64 {
    let rise = |((x0, y0), (x1, y1)): ((f64, f64), (f64, f64))| (y1 - y0) * ((x - x0) / (x1 - x0)).clamp(0.0, 1.0);
    points.clone().next().map_or(0.0, |(_, first)| first) + points.clone().zip(points.skip(1)).map(rise).sum::<f64>()
}

impl Footprint {
    pub(super) fn read(self) -> f64 {
        self.only_read + self.updated
    }

    /// The bytes of the L2 cache that it takes. What is written counts twice, since the profiler restores it from a copy.
    fn pressure(self) -> f64 {
        self.only_read + 2.0 * (self.only_written + self.updated)
    }

    /// The fraction of its size by which the footprint crowds the L2 cache. The measured footprints had a GPU full of
    /// warps, and the profiler evicts less between its passes if only a fraction of them is `resident`.
    fn crowding(self, speeds: &Speeds, resident: f64) -> f64 {
        let spared = f64::from(speeds.evicted_by_warps * speeds.l2_bytes as f32) * (1.0 - resident);
        (1.0 - spared / self.pressure().max(1.0)).max(0.0)
    }

    /// The fraction of the bytes that are read which a warm L2 cache has lost.
    pub(super) fn lost(self, speeds: &Speeds, resident: f64) -> f64 {
        let size = self.crowding(speeds, resident) * self.pressure() / f64::from(speeds.l2_bytes);
        let [none, all] = speeds.losing_footprints.map(f64::from);
        interpolate([(none, 0.0), (all, 1.0)].into_iter(), size) * self.only_read / self.read().max(1.0)
    }

    /// The bytes that DRAM moves in a run with warm caches, interpolated between measured kinds and sizes of footprints.
    pub(super) fn dram_bytes(self, speeds: &Speeds, resident: f64) -> f64 {
        let streamed = self.only_read + self.only_written;
        let size = self.crowding(speeds, resident) * (streamed + self.updated) / f64::from(speeds.l2_bytes);
        let [written, copied, read, updated] = [0, 1, 2, 3].map(|kind| {
            interpolate(speeds.dram_traffic.iter().map(|(size, shares)| (f64::from(*size), shares[kind].into())), size)
        });
        let mixed = [(0.0, written), (0.5, copied), (1.0, read)];
        streamed * interpolate(mixed.into_iter(), self.only_read / streamed.max(1.0)) + self.updated * updated
    }
}
