//! Linear-scan register allocation. PTX has thousands of registers of which few are live at once, and a warp's rows
//! should fit the CPU's L1 cache.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::control_flow::ControlFlowGraph;
use crate::ir::{Body, Reg};
use crate::op::{Op, Warpgroup};

/// Returns each register's row, and the number of rows. Registers share a row if their live intervals are disjoint.
pub(super) fn allocate(body: &Body, cfg: &ControlFlowGraph, live_in: &[Vec<Reg>]) -> (Vec<u32>, usize) {
    let mut intervals = vec![(usize::MAX, 0); body.registers as usize];
    let mut extend_interval = |reg: Reg, at: usize| {
        let (first, last) = &mut intervals[reg.index()];
        *first = at.min(*first);
        *last = at.max(*last);
    };
    for (index, instruction) in body.instructions.iter().enumerate() {
        for reg in instruction.reads().chain(instruction.outputs.iter().copied()) {
            extend_interval(reg, index);
        }
        // A `wgmma` reads its registers until a later wait. With rows of their own, a write to one is a write to it.
        if let Some(op @ Op::Warpgroup(Warpgroup::Issue(_))) = instruction.op() {
            for reg in op.operands(&instruction.inputs).data.iter().filter_map(|input| input.reg()) {
                extend_interval(reg, 0);
                extend_interval(reg, body.instructions.len());
            }
        }
    }
    for (block, live) in cfg.blocks.iter().zip(live_in) {
        let predecessor_ends = block.predecessors.iter().map(|&from| cfg.blocks[from].instructions.end - 1);
        for at in predecessor_ends.chain([block.instructions.start]) {
            for &reg in live {
                extend_interval(reg, at);
            }
        }
    }

    let mut by_start: Vec<usize> = (0..intervals.len()).filter(|&reg| intervals[reg].0 != usize::MAX).collect();
    by_start.sort_by_key(|&reg| intervals[reg].0);
    let mut rows = vec![0; intervals.len()];
    let mut active = BinaryHeap::<Reverse<(usize, u32)>>::new();
    for reg in by_start {
        let (first, last) = intervals[reg];
        let has_expired = active.peek().is_some_and(|Reverse((end, _))| *end < first);
        let expired = if has_expired { active.pop() } else { None };
        rows[reg] = expired.map_or(active.len() as u32, |Reverse((_, row))| row);
        active.push(Reverse((last, rows[reg])));
    }
    (rows, active.len())
}
