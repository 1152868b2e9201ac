//! How many blocks a multiprocessor holds at once, by the rules of NVIDIA's occupancy calculator.

use lanescope_isa::SharedLayout;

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

impl Occupancy {
    pub(super) fn of(grid: &Grid, registers: u32) -> Self {
        let (gpu, speeds) = (grid.gpu, grid.gpu.speeds);
        let shared = (grid.shared_bytes + SharedLayout::RESERVED).next_multiple_of(SHARED_UNIT);
        let limits = [
            (gpu.resident_warps / grid.warps(), "warps"),
            (gpu.resident_blocks, "blocks"),
            ((gpu.shared_bytes + SharedLayout::RESERVED) / shared, "shared memory"),
            (speeds.warps_with(registers) / grid.warps(), "registers"),
        ];
        let (blocks, limit) = limits.into_iter().min_by_key(|limit| limit.0).unwrap_or(limits[0]);
        Self { blocks: blocks.max(1), limit, cache_bytes: speeds.l1_bytes.saturating_sub(blocks.max(1) * shared) }
    }
}
