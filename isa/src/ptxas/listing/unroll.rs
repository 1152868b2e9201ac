//! The unrolling of short loops that count up to a bound, with which `ptxas` overlaps the loads of several iterations.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::{Kind, MachineOp, Region, UnscheduledListing, Value};
use crate::ir::{Action, Body, Input, IrInstruction, Reg};
use crate::op::Order;
use crate::scalar::Scalar;
use crate::scalar::integer::Integer;

/// The iterations of an unrolled body.
pub const UNROLLING: usize = 4;
/// The most machine instructions of a loop that is unrolled.
const MAX_INSTRUCTIONS: u32 = 64;

/// Whether a loop of one region ends by comparing a register to which it adds a constant, and may be unrolled.
pub(super) fn is_counted(body: &Body, span: Range<usize>) -> bool {
    let code = &body.instructions[span];
    let definition = |reg: Reg| code.iter().rfind(|instruction| instruction.outputs.contains(&reg));
    let is_counter = |reg: Reg| {
        definition(reg).is_some_and(|step| {
            matches!(step.scalar(), Some(Scalar::Integer(Integer::Add | Integer::Sub, _)))
                && step.inputs.iter().all(|input| {
                    matches!(input, Input::Immediate(_)) || input.reg().is_some_and(|reg| step.outputs.contains(&reg))
                })
        })
    };
    let forbids = |instruction: &IrInstruction| match &instruction.action {
        Action::Label(label) => body.rolled_loops.contains(label),
        action => matches!(action, Action::Op(op) if op.order() != Order::Weak),
    };
    let comparison = code.last().and_then(|branch| definition(branch.guard?.0));
    !code.iter().any(forbids)
        && comparison.is_some_and(|comparison| {
            matches!(comparison.scalar(), Some(Scalar::Compare(..)))
                && comparison.inputs.iter().filter_map(|input| input.reg()).any(is_counter)
        })
}

/// The body of a loop several times over, with the branch only at the end. `None` if it is too long.
pub(super) fn unroll(listing: &mut UnscheduledListing, region: usize) -> Option<Region> {
    let Region { code, requests, .. } = &listing.regions[region];
    if code.iter().map(MachineOp::instructions).sum::<u32>() > MAX_INSTRUCTIONS {
        return None;
    }
    let mut unrolled = Vec::new();
    // What each value of the body stands for in the current copy.
    let mut current = FxHashMap::<Value, Value>::default();
    for copy in 0..UNROLLING as u32 {
        let is_last = copy + 1 == UNROLLING as u32;
        let mut carried = Vec::new();
        for op in code {
            let mut op = MachineOp { request: op.request.map(|number| copy * requests + number), ..op.clone() };
            for value in op.reads.iter_mut().chain(&mut op.guard) {
                *value = current.get(value).copied().unwrap_or(*value);
            }
            match op.kind {
                _ if is_last => {
                    for value in &op.writes {
                        current.remove(value);
                    }
                }
                Kind::Branch => continue,
                Kind::Rename => {
                    carried.extend(op.writes.first().copied().zip(op.reads.first().copied()));
                    continue;
                }
                _ => {
                    for value in &mut op.writes {
                        listing.sizes.push(listing.sizes[value.index()]);
                        let fresh = Value(listing.sizes.len() as u32 - 1);
                        current.insert(std::mem::replace(value, fresh), fresh);
                    }
                }
            }
            unrolled.push(op);
        }
        current.extend(carried);
    }
    // The comparisons of the branches that are gone have no use.
    let used: Vec<_> = unrolled.iter().flat_map(MachineOp::sources).collect();
    let original = |value: &Value| code.iter().any(|op| op.writes.contains(value));
    unrolled
        .retain(|op| op.effect.writes != 0 || op.writes.iter().any(|value| used.contains(value) || original(value)));
    Some(Region { code: unrolled, requests: UNROLLING as u32 * requests, instructions: 0 })
}
