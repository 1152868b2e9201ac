//! Hands each `mma` of a run to whoever wants to execute it again. This serves `lanescope-crosscheck`, shows types of
//! `lanescope-isa`, and may change at any time like them.

use std::sync::Arc;

use lanescope_isa::op::Op;
use lanescope_isa::{Lanes, Mma, Pc, Program, Registers, Slot};

use crate::Location;
use crate::events::{Observer, Site};
use crate::machine::Grid;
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
    program: &'a Program,
}

impl Product<'_> {
    /// The instruction's place in the source.
    pub fn locations(&self) -> Vec<Location> {
        locations(self.program, self.pc, None)
    }
}

/// It is called from any thread, in no order.
pub type Listener<'a> = &'a (dyn Fn(Product) + Sync);

pub(crate) struct Tap<'a> {
    listener: Listener<'a>,
    grid: &'a Grid<'a>,
    /// How many `mma`s each warp of the cluster has executed.
    counts: Vec<u64>,
}

impl<'a> Tap<'a> {
    pub(crate) fn new(listener: Listener<'a>, grid: &'a Grid<'a>) -> Self {
        Self { listener, grid, counts: vec![0; grid.cluster_warps() as usize] }
    }
}

impl Observer for Tap<'_> {
    fn fork(&self) -> Self {
        Self::new(self.listener, self.grid)
    }

    fn absorb(&mut self, _: Self) {}

    fn execute(&mut self, Site { cluster, warp, pc, instruction, .. }: Site, _: Lanes, registers: &Registers) {
        if let Op::Mma(mma) = &instruction.op {
            let block_warps = self.grid.block_warps();
            (self.listener)(Product {
                block: self.grid.block_index(cluster, warp / block_warps),
                warp: warp % block_warps,
                ordinal: self.counts[warp as usize],
                pc,
                mma,
                registers,
                inputs: &instruction.inputs,
                program: self.grid.program,
            });
            self.counts[warp as usize] += 1;
        }
    }
}
