//! Rows for registers. PTX has thousands of registers of which few are live at once, and a warp's rows should fit
//! the CPU's first cache.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::flow::Flow;

use crate::ir::{Body, Reg};

/// Gives each register's row, and the number of rows. Registers share a row if the stretches of code in which they
/// are live do not touch.
pub(super) fn allocate(body: &Body, flow: &Flow, live_in: &[Vec<Reg>]) -> (Vec<u32>, usize) {
    let mut stretches = vec![(usize::MAX, 0); body.registers as usize];
    let mut touch = |reg: Reg, at: usize| {
        let (first, last) = &mut stretches[reg.index()];
        (*first, *last) = (at.min(*first), at.max(*last));
    };
    for (index, step) in body.steps.iter().enumerate() {
        step.reads().chain(step.outputs.iter().copied()).for_each(|reg| touch(reg, index));
    }
    for (block, live) in flow.blocks.iter().zip(live_in) {
        for at in block.predecessors.iter().map(|&from| flow.blocks[from].steps.end - 1).chain([block.steps.start]) {
            live.iter().for_each(|&reg| touch(reg, at));
        }
    }

    let mut by_start: Vec<usize> = (0..stretches.len()).filter(|&reg| stretches[reg].0 != usize::MAX).collect();
    by_start.sort_by_key(|&reg| stretches[reg].0);
    let (mut rows, mut in_use) = (vec![0; stretches.len()], BinaryHeap::<Reverse<(usize, u32)>>::new());
    for reg in by_start {
        let (first, last) = stretches[reg];
        let is_free = in_use.peek().is_some_and(|Reverse((end, _))| *end < first);
        rows[reg] = is_free.then(|| in_use.pop()).flatten().map_or(in_use.len() as u32, |Reverse((_, row))| row);
        in_use.push(Reverse((last, rows[reg])));
    }
    (rows, in_use.len())
}
