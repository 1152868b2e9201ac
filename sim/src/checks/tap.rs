//! The observer that hands each `mma` to the [listener](crate::tap) of the options.

use lanescope_isa::op::Op;
use lanescope_isa::{Lanes, Registers};

use super::{Check, Draft, Subject};
use crate::Error;
use crate::events::{Observer, Site, WarpAt};
use crate::machine::Grid;
use crate::tap::{Listener, Product};

pub(crate) struct Tap<'a> {
    listener: Listener<'a>,
    grid: &'a Grid<'a>,
    /// How many `mma`s each warp of the cluster has executed.
    counts: Vec<u64>,
}

impl<'a> Tap<'a> {
    fn new(listener: Listener<'a>, grid: &'a Grid<'a>) -> Self {
        Self { listener, grid, counts: vec![0; grid.cluster_warps() as usize] }
    }
}

impl Observer for Tap<'_> {
    fn fork(&self) -> Self {
        Self::new(self.listener, self.grid)
    }

    fn absorb(&mut self, _: Self) {}

    fn execute(&mut self, &WarpAt { cluster, warp, pc, instruction, .. }: Site, _: Lanes, registers: &Registers) {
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

impl<'a> Check<'a> for Tap<'a> {
    fn start(subject: &Subject<'a>) -> Option<Self> {
        subject.options.tap.map(|listener| Self::new(listener, subject.grid))
    }

    fn conclude(self, _: &Subject, _: &mut Draft) -> Result<(), Error> {
        Ok(())
    }
}
