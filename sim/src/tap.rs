//! Hands each `mma` of a run to whoever wants to execute it again. This serves `lanescope-crosscheck`, shows types of
//! `lanescope-isa`, and may change at any time like them.

use std::sync::Arc;

use lanescope_isa::{Mma, Pc, Program, Registers, Slot};

use crate::Location;
use crate::report::locations;

/// An `mma` that a warp is about to execute.
pub struct Product<'a> {
    /// The linear index of the block.
    pub block: u64,
    /// The warp's index in its block.
    pub warp: u32,
    /// How many `mma`s the warp has executed before.
    pub ordinal: u64,
    /// The position of the instruction.
    pub pc: Pc,
    /// What it computes.
    pub mma: &'a Arc<Mma>,
    /// The warp's registers.
    pub registers: &'a Registers,
    /// The registers that it reads.
    pub inputs: &'a [Slot],
    pub(crate) program: &'a Program,
}

impl Product<'_> {
    /// The instruction's place in the source.
    pub fn locations(&self) -> Vec<Location> {
        locations(self.program, self.pc, None)
    }
}

/// Receives each `mma`, from any thread and in no order.
pub type Listener<'a> = &'a (dyn Fn(Product) + Sync);
