//! How many blocks a multiprocessor holds at once, by the rules of NVIDIA's occupancy calculator.

use lanescope_isa::{Gpu, LANES, Program, SharedLayout};

use crate::machine::Grid;

/// A block gets shared memory in multiples of this.
const SHARED_UNIT: u32 = 128;

#[derive(Clone, Copy)]
pub(super) struct Occupancy {
    pub(super) blocks: u32,
    /// What there is too little of for more.
    pub(super) limit: &'static str,
    /// What their shared memory leaves for the L1 cache.
    pub(super) cache_bytes: u32,
}

/// What a kernel takes of a multiprocessor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Resources {
    /// The registers of a thread, as the cycle model estimates them.
    pub registers: u32,
    /// The shared memory of a block, without dynamic shared memory.
    pub shared_bytes: u32,
    /// The local memory of a thread, without the functions that it calls.
    pub local_bytes: u32,
}

impl Resources {
    pub(crate) fn of(program: &Program) -> Self {
        Self {
            registers: program.listing.as_ref().map_or(1, |listing| listing.registers),
            shared_bytes: program.shared.dynamic - SharedLayout::RESERVED,
            local_bytes: program.functions[0].frame.bytes,
        }
    }

    /// How many blocks of so many threads, with so much dynamic shared memory, fit a multiprocessor.
    pub fn resident_blocks(self, gpu: &Gpu, threads: u32, dynamic_bytes: u32) -> u32 {
        let shared = footprint(self.shared_bytes.saturating_add(dynamic_bytes));
        limit(gpu, threads.div_ceil(LANES as u32).max(1), shared, self.registers).0
    }
}

fn footprint(shared_bytes: u32) -> u32 {
    (shared_bytes.min(u32::MAX / 2) + SharedLayout::RESERVED).next_multiple_of(SHARED_UNIT)
}

fn limit(gpu: &Gpu, warps: u32, shared: u32, registers: u32) -> (u32, &'static str) {
    let limits = [
        (gpu.resident_warps / warps, "warps"),
        (gpu.resident_blocks, "blocks"),
        ((gpu.shared_bytes + SharedLayout::RESERVED) / shared, "shared memory"),
        (gpu.speeds.warps_with(registers) / warps, "registers"),
    ];
    limits.into_iter().min_by_key(|limit| limit.0).unwrap_or(limits[0])
}

impl Occupancy {
    pub(super) fn of(grid: &Grid, registers: u32) -> Self {
        let (speeds, shared) = (grid.gpu.speeds, footprint(grid.shared_bytes));
        let (blocks, limit) = limit(grid.gpu, grid.block_warps(), shared, registers);
        Self { blocks: blocks.max(1), limit, cache_bytes: speeds.l1_bytes.saturating_sub(blocks.max(1) * shared) }
    }
}
