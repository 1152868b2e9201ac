//! How many blocks a multiprocessor holds at once, by the rules of NVIDIA's occupancy calculator.

use lanescope_isa::{Gpu, LANES, Program, SharedLayout};

use crate::machine::Grid;

/// The granularity in which shared memory is allocated to a block.
const SHARED_UNIT: u32 = 128;

#[derive(Clone, Copy)]
pub(super) struct Occupancy {
    pub(super) blocks: u32,
    /// The resource that keeps more blocks from being resident.
    pub(super) limit: &'static str,
    /// The size of the L1 cache, which gets what the resident blocks' shared memory leaves.
    pub(super) cache_bytes: u32,
}

/// The resources of a multiprocessor that a kernel uses.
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

    /// The number of blocks that fit a multiprocessor, each with `threads` threads and `dynamic_bytes` of dynamic
    /// shared memory.
    pub fn resident_blocks(self, gpu: &Gpu, threads: u32, dynamic_bytes: u32) -> u32 {
        let shared = allocated_shared_bytes(gpu, self.shared_bytes.saturating_add(dynamic_bytes));
        tightest_limit(gpu, threads.div_ceil(LANES as u32).max(1), shared, self.registers).0
    }
}

fn allocated_shared_bytes(gpu: &Gpu, shared_bytes: u32) -> u32 {
    (shared_bytes.min(u32::MAX / 2) + gpu.reserved_shared_bytes()).max(1).next_multiple_of(SHARED_UNIT)
}

/// The most resident blocks, and the name of the resource that limits them.
fn tightest_limit(gpu: &Gpu, warps: u32, shared: u32, registers: u32) -> (u32, &'static str) {
    let limits = [
        (gpu.resident_warps / warps, "warps"),
        (gpu.resident_blocks, "blocks"),
        ((gpu.shared_bytes + gpu.reserved_shared_bytes()) / shared, "shared memory"),
        (gpu.speeds.warps_with(registers) / warps, "registers"),
    ];
    limits.into_iter().min_by_key(|limit| limit.0).unwrap_or(limits[0])
}

impl Occupancy {
    pub(super) fn of(grid: &Grid, registers: u32) -> Self {
        let speeds = grid.gpu.speeds;
        let shared = allocated_shared_bytes(grid.gpu, grid.shared_bytes);
        let (blocks, limit) = tightest_limit(grid.gpu, grid.block_warps(), shared, registers);
        Self { blocks: blocks.max(1), limit, cache_bytes: speeds.l1_bytes.saturating_sub(blocks.max(1) * shared) }
    }
}
