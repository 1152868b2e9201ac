//! How the replayed multiprocessor shares the L2 cache and DRAM with the others.

use lanescope_isa::Speeds;
use rustc_hash::FxHashSet;

use super::workload::{Footprint, hash};

/// From this [`L2Sharing::exposure`] on, some multiprocessor is sure to miss on one of its last lines.
const LAST_MISS_EXPOSURE: f64 = 0.25;

#[derive(Clone, Copy, Debug)]
pub(super) struct L2Sharing {
    /// The ratio of all multiprocessors' work to this one's. The bandwidths of L2 and DRAM are divided by it.
    pub(super) sharers: f64,
    /// The fraction of the GPU's multiprocessors that have any blocks.
    pub(super) active_fraction: f64,
    /// How many times the L2 cache is asked for each sector that is read.
    pub(super) reuse: f64,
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
        let rate = sharing.dram_share.clamp(f64::from(speeds.stray_misses) * sharing.exposure, 1.0);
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

    /// The bytes that DRAM moves in a run with warm caches, interpolated between measured kinds and sizes of footprints.
    pub(super) fn dram_bytes(self, speeds: &Speeds) -> f64 {
        let streamed = self.only_read + self.only_written;
        let size = (streamed + self.updated) / f64::from(speeds.l2_bytes);
        let [written, copied, read, updated] = [0, 1, 2, 3].map(|kind| {
            interpolate(speeds.dram_traffic.iter().map(|(size, shares)| (f64::from(*size), shares[kind].into())), size)
        });
        let mixed = [(0.0, written), (0.5, copied), (1.0, read)];
        streamed * interpolate(mixed.into_iter(), self.only_read / streamed.max(1.0)) + self.updated * updated
    }
}
