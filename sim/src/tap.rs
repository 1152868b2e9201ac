//! Hands each `mma` of a run to whoever wants to execute it again. This serves `lanescope-crosscheck`, shows types of
//! `lanescope-isa`, and may change at any time like them.

use std::sync::Arc;

use lanescope_isa::op::Op;
use lanescope_isa::{Lanes, Mma, Pc, Program, Registers, Slot};

use crate::Location;
use crate::events::{Observer, Site};
use crate::report::locations;

/// An `mma` that a warp is about to execute.
pub struct Product<'a> {
    /// The linear index of the block.
    pub block: u64,
    /// The warp's index in its block.
    pub warp: u32,
    /// How many the warp has executed before.
    pub ordinal: u64,
    /// The position of the instruction.
    pub pc: Pc,
    /// What it computes.
    pub mma: &'a Arc<Mma>,
    /// The warp's.
    pub registers: &'a Registers,
    /// Those that it reads.
    pub inputs: &'a [Slot],
    program: &'a Program,
}

impl Product<'_> {
    /// The instruction's place in the source.
    pub fn locations(&self) -> Vec<Location> {
        locations(self.program, self.pc, None)
    }
}

/// Called from any thread, in no order.
pub type Listener<'a> = &'a (dyn Fn(Product) + Sync);

pub(crate) struct Tap<'a> {
    listener: Listener<'a>,
    program: &'a Program,
    counts: [u64; 32],
}

impl<'a> Tap<'a> {
    pub(crate) fn new(listener: Listener<'a>, program: &'a Program) -> Self {
        Self { listener, program, counts: [0; 32] }
    }
}

impl Observer for Tap<'_> {
    fn fork(&self) -> Self {
        Self::new(self.listener, self.program)
    }

    fn absorb(&mut self, _: Self) {}

    fn execute(&mut self, Site { block, warp, pc, instruction }: Site, _: Lanes, registers: &Registers) {
        if let Op::Mma(mma) = &instruction.op {
            let (ordinal, inputs) = (self.counts[warp as usize], &instruction.inputs);
            (self.listener)(Product { block, warp, ordinal, pc, mma, registers, inputs, program: self.program });
            self.counts[warp as usize] += 1;
        }
    }
}
