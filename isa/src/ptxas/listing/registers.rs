//! How many registers `ptxas` gives a thread.

use super::MAX_REGISTERS;
use crate::gpu::Speeds;
use crate::lanes::LANES;

/// The granularity in which a thread's registers are allocated.
const ALLOCATION_UNIT: u32 = 8;
/// The register count at or below which registers do not limit occupancy.
const FULL_OCCUPANCY_REGISTERS: u32 = 32;

/// What the user and the kernel's directives say about its registers.
#[derive(Clone, Copy)]
pub(crate) struct RegisterLimits {
    /// The number of registers that the user has given.
    pub(crate) given: Option<u32>,
    /// The threads of a block from `.reqntid` or `.maxntid`, or else 1.
    pub(crate) threads: u32,
    /// `.minnctapersm`
    pub(crate) min_blocks: u32,
    /// `.maxnreg`
    pub(crate) max_registers: u32,
}

impl Speeds {
    /// How many warps a multiprocessor's registers hold, if each thread has that many.
    pub fn warps_with(&self, registers: u32) -> u32 {
        self.registers / self.schedulers / (registers.max(1).next_multiple_of(ALLOCATION_UNIT) * LANES as u32)
            * self.schedulers
    }
}

impl RegisterLimits {
    /// The most registers that the directives allow.
    pub(crate) fn budget(self, speeds: &Speeds) -> u32 {
        self.target(speeds, MAX_REGISTERS)
    }

    /// The registers that a thread may use. `ptxas` spends registers on a better schedule until one more would cost a
    /// resident block.
    pub(super) fn target(self, speeds: &Speeds, needed: u32) -> u32 {
        let resident_blocks = |registers| speeds.warps_with(registers) / self.threads.div_ceil(LANES as u32).max(1);
        let blocks = resident_blocks(needed.clamp(FULL_OCCUPANCY_REGISTERS, MAX_REGISTERS)).max(self.min_blocks).max(1);
        let most = (FULL_OCCUPANCY_REGISTERS..=MAX_REGISTERS)
            .rfind(|&registers| resident_blocks(registers) >= blocks)
            .unwrap_or(FULL_OCCUPANCY_REGISTERS);
        self.given.unwrap_or(most.min(self.max_registers))
    }
}
