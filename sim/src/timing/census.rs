//! What is counted over all blocks: which multiprocessor gets each, and the traffic in global memory.

use std::ops::AddAssign;

use lanescope_isa::Pc;
use rustc_hash::FxHashMap;

use super::trace::{Line, SECTOR_BYTES};

/// One line in two to that power counts for the footprint.
const THINNING: u32 = 6;
/// Atomics are counted by so many bits of a hash of their line.
const ATOMIC_BITS: u32 = 12;
/// The most blocks of one multiprocessor that are replayed.
const MAX_BLOCKS: usize = 256;

/// The counts of one block, or of many.
#[derive(Default)]
pub(super) struct Tallies {
    /// The instructions of the machine code.
    pub(super) instructions: u64,
    /// Its weight, as [`WarpTrace::weight`](super::trace::WarpTrace::weight).
    pub(super) weight: u64,
    pub(super) accesses: FxHashMap<Pc, Sectors>,
    /// The sectors that were touched, of a sample of the lines.
    footprint: FxHashMap<u32, u8>,
    atomics: FxHashMap<u32, u64>,
}

/// The sectors of accesses to global memory.
#[derive(Clone, Copy, Default)]
pub(super) struct Sectors {
    pub(super) requests: u64,
    pub(super) touched: u64,
    /// What would hold their bytes.
    pub(super) ideal: u64,
}

#[derive(Default)]
pub(super) struct Census {
    pub(super) total: Tallies,
    /// For each multiprocessor that has work.
    pub(super) shares: Vec<Share>,
    blocks: u64,
}

/// The work of one multiprocessor.
#[derive(Default)]
pub(super) struct Share {
    pub(super) blocks: u64,
    pub(super) weight: u64,
    /// The weights of its first blocks.
    pub(super) first: Vec<u64>,
}

impl AddAssign for Sectors {
    fn add_assign(&mut self, other: Self) {
        self.requests += other.requests;
        self.touched += other.touched;
        self.ideal += other.ideal;
    }
}

/// Its high bits are well mixed.
pub(super) fn hash(tag: u32) -> u32 {
    let once = tag.wrapping_mul(0x9e37_79b1);
    (once ^ once >> 15).wrapping_mul(0x85eb_ca6b)
}

impl Tallies {
    pub(super) fn touch(&mut self, line: Line, is_atomic: bool) {
        if hash(line.tag).leading_zeros() >= THINNING {
            *self.footprint.entry(line.tag).or_default() |= line.sectors;
        }
        if is_atomic {
            *self.atomics.entry(hash(line.tag) >> (32 - ATOMIC_BITS)).or_default() += 1;
        }
    }

    pub(super) fn count(&mut self, pc: Pc, touched: u32, ideal: u32) {
        *self.accesses.entry(pc).or_default() += Sectors { requests: 1, touched: touched.into(), ideal: ideal.into() };
    }

    /// About how many distinct bytes were touched.
    pub(super) fn footprint(&self) -> f64 {
        let sectors: u64 = self.footprint.values().map(|sectors| u64::from(sectors.count_ones())).sum();
        (sectors << THINNING) as f64 * f64::from(SECTOR_BYTES)
    }

    /// The same, counted each time.
    pub(super) fn traffic(&self) -> f64 {
        self.accesses.values().map(|sectors| sectors.touched).sum::<u64>() as f64 * f64::from(SECTOR_BYTES)
    }

    /// The atomic requests on the line that has most.
    pub(super) fn hottest_line(&self) -> u64 {
        self.atomics.values().copied().max().unwrap_or(0)
    }
}

impl Census {
    /// The first wave is dealt round. Each later block goes where there has been least work.
    pub(super) fn add(&mut self, block: Tallies, multiprocessors: u32, resident: u32) {
        let index = if self.blocks < u64::from(multiprocessors * resident) {
            self.blocks as usize % multiprocessors as usize
        } else {
            (0..self.shares.len()).min_by_key(|&index| self.shares[index].weight).unwrap_or(0)
        };
        self.shares.resize_with(self.shares.len().max(index + 1), Share::default);
        let (share, total) = (&mut self.shares[index], &mut self.total);
        (self.blocks, share.blocks, share.weight) = (self.blocks + 1, share.blocks + 1, share.weight + block.weight);
        share.first.extend((share.first.len() < MAX_BLOCKS).then_some(block.weight));

        (total.instructions, total.weight) = (total.instructions + block.instructions, total.weight + block.weight);
        block.accesses.into_iter().for_each(|(pc, sectors)| *total.accesses.entry(pc).or_default() += sectors);
        block.footprint.into_iter().for_each(|(tag, sectors)| *total.footprint.entry(tag).or_default() |= sectors);
        block.atomics.into_iter().for_each(|(line, count)| *total.atomics.entry(line).or_default() += count);
    }

    pub(super) fn busiest(&self) -> Option<&Share> {
        self.shares.iter().rev().max_by_key(|share| share.weight)
    }
}
