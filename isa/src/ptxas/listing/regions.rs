//! The division of a function into regions, and if-conversion: which branches `ptxas` turns into guards.

use std::ops::Range;

use crate::ir::{Action, Body, IrInstruction};
use crate::op::{Op, Queue, Warpgroup};
use crate::ptxas::control_flow::ControlFlowGraph;
use crate::ptxas::is_subroutine;
use crate::scalar::Scalar;
use crate::types::Space;

/// The most operations that `ptxas` guards instead of branching around them.
const MAX_GUARDED: usize = 12;
/// The most instructions of any kind that an if-converted branch may skip. The limit bounds the search.
const MAX_SKIPPED: usize = 64;

pub(super) struct Regions {
    /// The range of instructions of each region, in order.
    pub(super) spans: Vec<Range<usize>>,
    /// For each instruction, whether it lies between a branch that became a guard and its target, or is that branch.
    pub(super) is_guarded: Vec<bool>,
}

fn ends_region(instruction: &IrInstruction) -> bool {
    matches!(instruction.action, Action::Branch(_) | Action::Op(Op::Return | Op::Exit | Op::Trap))
        // A subroutine has branches of its own.
        || is_subroutine(instruction)
        // No use of the accumulators moves across these.
        || matches!(instruction.op(), Some(Op::Warpgroup(Warpgroup::Fence) | Op::WaitGroup(Queue::Products, _)))
}

fn needs_no_instruction(instruction: &IrInstruction) -> bool {
    let is_parameter = matches!(instruction.op(), Some(Op::Load(access)) if access.address.space == Space::Param);
    is_parameter || matches!(instruction.action, Action::Label(_) | Action::Scalar(Scalar::COPY))
}

/// The first and the last instruction from which control reaches the label at `index`.
fn predecessor_bounds(cfg: &ControlFlowGraph, index: usize) -> (usize, usize) {
    let ends = cfg.blocks[cfg.block_of[index]].predecessors.iter().map(|&block| cfg.blocks[block].instructions.end - 1);
    ends.fold((index, 0), |(first, last), end| (first.min(end), last.max(end)))
}

/// Where all paths from the branch at `start` meet again, if they are short and have no other entry.
fn if_conversion_end(body: &Body, cfg: &ControlFlowGraph, start: usize) -> Option<usize> {
    let mut end = start + 1;
    let mut operations = 0;
    for (index, instruction) in body.instructions.iter().enumerate().skip(start).take(MAX_SKIPPED) {
        match &instruction.action {
            _ if index == end => return (operations <= MAX_GUARDED).then_some(end),
            Action::Branch(targets)
                if instruction.inputs.is_empty() && (index > start || instruction.guard.is_some()) =>
            {
                let target = cfg.blocks[cfg.block_at(targets[0])].instructions.start;
                if target <= index {
                    return None;
                }
                end = end.max(target);
            }
            Action::Label(_)
                if predecessor_bounds(cfg, index).0 < start || predecessor_bounds(cfg, index).1 > index =>
            {
                return None;
            }
            Action::Op(Op::Barrier(_) | Op::Exchange(_) | Op::Fence(_)) => return None,
            _ if ends_region(instruction) => return None,
            _ => operations += usize::from(!needs_no_instruction(instruction)),
        }
    }
    None
}

impl Regions {
    pub(super) fn of(body: &Body, cfg: &ControlFlowGraph, converts_branches: bool) -> Self {
        let mut spans = Vec::new();
        let mut is_guarded = vec![false; body.instructions.len()];
        let mut start = 0;
        let mut has_code = false;
        for (index, instruction) in body.instructions.iter().enumerate() {
            if converts_branches
                && !is_guarded[index]
                && matches!(instruction.action, Action::Branch(_))
                && let Some(end) = if_conversion_end(body, cfg, index)
            {
                is_guarded[index..end].fill(true);
            }
            let is_label = matches!(instruction.action, Action::Label(_));
            let is_entered_from_outside = |(first, last)| first < start || last > index;
            let end = if !is_guarded[index]
                && is_label
                && has_code
                && is_entered_from_outside(predecessor_bounds(cfg, index))
            {
                index
            } else if !is_guarded[index] && ends_region(instruction) {
                index + 1
            } else {
                has_code |= !is_label;
                continue;
            };
            spans.push(start..end);
            start = end;
            has_code = false;
        }
        Self { spans, is_guarded }
    }
}
