//! Counters over all blocks of a launch: the multiprocessor that runs each block, and the traffic in global memory.

use std::ops::AddAssign;

use lanescope_isa::{Gpu, Pc, Speeds};
use rustc_hash::FxHashMap;

use super::l2::Overlap;
use super::profile::Cycles;
use super::signals::Signal;
use super::trace::{Line, SECTOR_BYTES};

/// The footprint is estimated from one cache line in `1 << FOOTPRINT_SAMPLING_BITS`, chosen by hash.
const FOOTPRINT_SAMPLING_BITS: u32 = 6;
/// Multiples of this fraction of 2³² spread evenly, so a sample by their high bits has nearly its share of any range.
const GOLDEN_RATIO: u32 = 0x9e37_79b1;
/// Atomics are counted in `1 << ATOMIC_BUCKET_BITS` buckets, by a hash of their cache line.
const ATOMIC_BUCKET_BITS: u32 = 12;
/// The most blocks of one multiprocessor that are replayed.
pub(super) const MAX_REPLAYED_BLOCKS: usize = 256;

/// The counters of one block, or their sum over many blocks.
#[derive(Default)]
pub(super) struct Counters {
    /// The number of machine instructions executed.
    pub(super) instructions: u64,
    /// The weight of all that was executed, also beyond the end of the traces.
    pub(super) weight: u64,
    /// For each instruction that accesses global memory, the sectors of its requests.
    pub(super) accesses: FxHashMap<Pc, SectorCounts>,
    /// For each sampled cache line, the masks of the sectors that were read and of those that were written.
    footprint: FxHashMap<u32, [u8; 2]>,
    /// For each hash bucket of cache lines, the atomics on them.
    atomics: FxHashMap<u32, AtomicCounts>,
}

#[derive(Clone, Copy, Default)]
struct AtomicCounts {
    requests: u64,
    /// The requests whose results are used.
    returning: u64,
    sectors: u64,
}

/// What an access does to its sectors.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Use {
    Read,
    Write,
    /// An atomic whose result is not used.
    Reduction,
    Atomic,
}

/// An estimate of the distinct bytes of global memory that were touched, in whole sectors.
#[derive(Clone, Copy, Default)]
pub(super) struct Footprint {
    pub(super) only_read: f64,
    pub(super) only_written: f64,
    pub(super) updated: f64,
}

/// The sectors of accesses to global memory.
#[derive(Clone, Copy, Default)]
pub(super) struct SectorCounts {
    pub(super) requests: u64,
    pub(super) touched: u64,
    /// The fewest sectors that could hold the bytes of the requests.
    pub(super) ideal: u64,
}

/// The blocks of a launch, distributed over the multiprocessors.
#[derive(Default)]
pub(super) struct Workload {
    pub(super) total: Counters,
    /// One assignment for each multiprocessor that has any blocks.
    pub(super) assignments: Vec<Assignment>,
    /// The signals of all blocks, in the order in which they were made.
    pub(super) signals: Vec<Signal>,
    /// The weight of each block that has signals.
    pub(super) signalling_weights: FxHashMap<u64, u64>,
    pub(super) overlap: Overlap,
    blocks: u64,
}

/// The blocks that one multiprocessor runs.
#[derive(Default)]
pub(super) struct Assignment {
    pub(super) blocks: u64,
    pub(super) weight: u64,
    /// The weights of the first [`MAX_REPLAYED_BLOCKS`] blocks.
    pub(super) first_weights: Vec<u64>,
}

impl AddAssign for SectorCounts {
    fn add_assign(&mut self, other: Self) {
        self.requests += other.requests;
        self.touched += other.touched;
        self.ideal += other.ideal;
    }
}

impl AddAssign for AtomicCounts {
    fn add_assign(&mut self, other: Self) {
        self.requests += other.requests;
        self.returning += other.returning;
        self.sectors += other.sectors;
    }
}

/// A hash whose high bits are well mixed.
pub(super) fn hash(tag: u32) -> u32 {
    let once = tag.wrapping_mul(GOLDEN_RATIO);
    (once ^ once >> 15).wrapping_mul(0x85eb_ca6b)
}

impl Counters {
    pub(super) fn touch(&mut self, line: Line, usage: Use) {
        if line.tag.wrapping_mul(GOLDEN_RATIO).leading_zeros() >= FOOTPRINT_SAMPLING_BITS {
            let [read, written] = self.footprint.entry(line.tag).or_default();
            *read |= if usage == Use::Write { 0 } else { line.sectors };
            *written |= if usage == Use::Read { 0 } else { line.sectors };
        }
        if matches!(usage, Use::Reduction | Use::Atomic) {
            *self.atomics.entry(hash(line.tag) >> (32 - ATOMIC_BUCKET_BITS)).or_default() += AtomicCounts {
                requests: 1,
                returning: (usage == Use::Atomic).into(),
                sectors: line.sectors.count_ones().into(),
            };
        }
    }

    pub(super) fn count(&mut self, pc: Pc, touched: u32, ideal: u32) {
        *self.accesses.entry(pc).or_default() +=
            SectorCounts { requests: 1, touched: touched.into(), ideal: ideal.into() };
    }

    pub(super) fn footprint(&self) -> Footprint {
        let bytes = |select: fn(u8, u8) -> u8| {
            let sectors = self.footprint.values().map(|&[read, written]| u64::from(select(read, written).count_ones()));
            (sectors.sum::<u64>() << FOOTPRINT_SAMPLING_BITS) as f64 * f64::from(SECTOR_BYTES)
        };
        Footprint {
            only_read: bytes(|read, written| read & !written),
            only_written: bytes(|read, written| written & !read),
            updated: bytes(|read, written| read & written),
        }
    }

    /// The cycles that the atomics on the most contended cache line take, one after another.
    pub(super) fn serialized_atomic_cycles(&self, speeds: &Speeds) -> Cycles {
        let cycles = |counts: &AtomicCounts| {
            (counts.returning as f32 * speeds.returning_atomic).max(counts.sectors as f32 * speeds.atomic_interval)
        };
        self.atomics.values().map(cycles).fold(0.0, f32::max).into()
    }

    /// The lines of all atomic requests.
    pub(super) fn atomic_requests(&self) -> u64 {
        self.atomics.values().map(|counts| counts.requests).sum()
    }
}

impl Workload {
    /// Assigns the next block. The first wave is distributed round-robin, and each later block goes to the
    /// multiprocessor with the least weight so far.
    pub(super) fn add(&mut self, block: Counters, gpu: &Gpu, resident: u32) {
        let multiprocessors = gpu.multiprocessors;
        let index = if self.blocks < u64::from(multiprocessors * resident) {
            self.blocks as usize % multiprocessors as usize
        } else {
            (0..self.assignments.len()).min_by_key(|&index| self.assignments[index].weight).unwrap_or(0)
        };
        self.assignments.resize_with(self.assignments.len().max(index + 1), Assignment::default);
        let assignment = &mut self.assignments[index];
        let total = &mut self.total;
        if self.blocks.is_multiple_of(gpu.speeds.neighbours.into()) {
            self.overlap.start_group();
        }
        self.blocks += 1;
        assignment.blocks += 1;
        assignment.weight += block.weight;
        if assignment.first_weights.len() < MAX_REPLAYED_BLOCKS {
            assignment.first_weights.push(block.weight);
        }

        total.instructions += block.instructions;
        total.weight += block.weight;
        for (pc, sectors) in block.accesses {
            *total.accesses.entry(pc).or_default() += sectors;
        }
        for (tag, [read, written]) in block.footprint {
            let known = total.footprint.entry(tag).or_default();
            *known = [known[0] | read, known[1] | written];
            self.overlap.add(tag, read);
        }
        for (line, counts) in block.atomics {
            *total.atomics.entry(line).or_default() += counts;
        }
    }

    /// The assignment with the most weight. Of equal ones, the first is chosen.
    pub(super) fn busiest(&self) -> Option<&Assignment> {
        self.assignments.iter().rev().max_by_key(|assignment| assignment.weight)
    }
}
