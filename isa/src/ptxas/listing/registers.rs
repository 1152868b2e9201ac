//! How many registers `ptxas` gives a thread.

use super::MAX_REGISTERS;
use crate::gpu::Speeds;
use crate::lanes::LANES;

/// Registers come in multiples of this.
const UNIT: u32 = 8;
/// With so few, as many warps fit as a multiprocessor can hold.
const FEWEST: u32 = 32;

/// What is known of a kernel's registers.
#[derive(Clone, Copy)]
pub(crate) struct Allowance {
    /// The number of registers that the user has given.
    pub(crate) given: Option<u32>,
    /// `.reqntid` or `.maxntid`, or else 1.
    pub(crate) threads: u32,
    /// `.minnctapersm`
    pub(crate) blocks: u32,
    /// `.maxnreg`
    pub(crate) most: u32,
}

impl Speeds {
    /// How many warps a multiprocessor's registers hold, if each thread has that many.
    pub fn warps_with(&self, registers: u32) -> u32 {
        self.registers / self.schedulers / (registers.max(1).next_multiple_of(UNIT) * LANES as u32) * self.schedulers
    }
}

impl Allowance {
    /// `ptxas` spends registers on a better order until one more would mean a block fewer.
    pub(super) fn target(self, speeds: &Speeds, needed: u32) -> u32 {
        let fit = |registers| speeds.warps_with(registers) / self.threads.div_ceil(LANES as u32).max(1);
        let blocks = fit(needed.clamp(FEWEST, MAX_REGISTERS)).max(self.blocks).max(1);
        let most = (FEWEST..=MAX_REGISTERS).rfind(|&registers| fit(registers) >= blocks).unwrap_or(FEWEST);
        self.given.unwrap_or(most.min(self.most))
    }
}
