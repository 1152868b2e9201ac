//! Where regions end, and which branches `ptxas` turns into guards.

use std::ops::Range;

use crate::ir::{Action, Body, Step};
use crate::op::Op;
use crate::ptxas::flow::Flow;
use crate::ptxas::is_subroutine;
use crate::scalar::Scalar;
use crate::types::Space;

/// The most operations that are guarded where a branch could skip them.
const MAX_GUARDED: usize = 12;
/// The most steps of any kind, which bounds the search.
const MAX_SKIPPED: usize = 64;

pub(super) struct Regions {
    /// The range of steps of each region, in order.
    pub(super) spans: Vec<Range<usize>>,
    /// For each step, whether it lies between a branch that became a guard and its target, or is that branch.
    pub(super) is_guarded: Vec<bool>,
}

fn ends_region(step: &Step) -> bool {
    matches!(step.action, Action::Branch(_) | Action::Op(Op::Call(_) | Op::Return | Op::Exit | Op::Trap))
}

fn is_free(step: &Step) -> bool {
    let is_parameter = matches!(step.op(), Some(Op::Load(access)) if access.address.space == Space::Param);
    is_parameter || matches!(step.action, Action::Label(_) | Action::Scalar(Scalar::COPY))
}

/// The first and the last step that lead to the label at `index`.
fn sources(flow: &Flow, index: usize) -> (usize, usize) {
    let ends = flow.blocks[flow.block_of[index]].predecessors.iter().map(|&block| flow.blocks[block].steps.end - 1);
    ends.fold((index, 0), |(first, last), end| (first.min(end), last.max(end)))
}

/// Where all ways from the branch at `start` meet again, if they are short and nothing else enters them.
fn hull(body: &Body, flow: &Flow, start: usize) -> Option<usize> {
    let (mut end, mut operations) = (start + 1, 0);
    for (index, step) in body.steps.iter().enumerate().skip(start).take(MAX_SKIPPED) {
        match &step.action {
            _ if index == end => return (operations <= MAX_GUARDED).then_some(end),
            Action::Branch(targets) if step.inputs.is_empty() && (index > start || step.guard.is_some()) => {
                let target = flow.blocks[flow.block_at(targets[0])].steps.start;
                end = end.max(Some(target).filter(|&target| target > index)?);
            }
            Action::Label(_) if sources(flow, index).0 < start || sources(flow, index).1 > index => return None,
            Action::Op(Op::Barrier(_) | Op::Exchange(_) | Op::Fence(_)) => return None,
            _ if ends_region(step) || is_subroutine(step) => return None,
            _ => operations += usize::from(!is_free(step)),
        }
    }
    None
}

impl Regions {
    pub(super) fn of(body: &Body, flow: &Flow) -> Self {
        let (mut spans, mut is_guarded) = (Vec::new(), vec![false; body.steps.len()]);
        let (mut start, mut has_code) = (0, false);
        for (index, step) in body.steps.iter().enumerate() {
            if !is_guarded[index]
                && matches!(step.action, Action::Branch(_))
                && let Some(end) = hull(body, flow, index)
            {
                is_guarded[index..end].fill(true);
            }
            let is_label = matches!(step.action, Action::Label(_));
            let is_entered = |(first, last)| first < start || last > index;
            let end = match is_guarded[index] {
                false if is_label && has_code && is_entered(sources(flow, index)) => index,
                false if ends_region(step) => index + 1,
                _ => {
                    has_code |= !is_label;
                    continue;
                }
            };
            spans.push(start..end);
            (start, has_code) = (end, false);
        }
        Self { spans, is_guarded }
    }
}
