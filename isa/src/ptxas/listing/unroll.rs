//! The unrolling of short loops that count up to a bound, with which `ptxas` overlaps the loads of several iterations.
//!
//! The limits were read off its output for loops of growing size.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Kind, MachineOp, MemoryEffect, Region, UnscheduledListing, Value};
use crate::ir::{Action, Body, Input, IrInstruction, Reg};
use crate::op::Order;
use crate::scalar::Scalar;
use crate::scalar::integer::Integer;

/// The iterations in the body of a partly unrolled loop.
const PARTIAL_ITERATIONS: u32 = 4;
/// The most machine instructions of a loop that is partly unrolled: without loads from global memory, and with them.
const MAX_INSTRUCTIONS: [u32; 2] = [28, 45];
/// A loop with more loads from global memory has enough of them in flight.
const MAX_GLOBAL_LOADS: usize = 8;
/// The most machine instructions of a fully unrolled loop: in general, and where a division of the counter then folds.
const MAX_UNROLLED_INSTRUCTIONS: [u32; 2] = [384, 2560];
/// No loop is fully unrolled once the listing has so many values. This bounds its memory.
const MAX_VALUES: usize = 1 << 18;
/// How many instructions before a loop are searched for its counter's start.
const MAX_PREHEADER: usize = 256;

/// A region with several iterations of a loop.
#[derive(Clone, Copy, Debug)]
pub struct Unrolled {
    /// The index of the region.
    pub region: u32,
    /// The number of iterations.
    pub iterations: u32,
}

/// A loop of one region that ends by comparing a register to which it adds a constant.
#[derive(Clone, Copy, Debug)]
pub(super) struct CountedLoop {
    pub(super) region: usize,
    /// The value that carries the counter from one iteration to the next.
    counter: Option<Value>,
    /// The number of iterations, if the counter's start and its bound are constants.
    iterations: Option<u32>,
    /// Whether the loop has an integer division.
    divides: bool,
}

impl CountedLoop {
    /// Recognises the loop with these instructions, unless it may not be unrolled.
    pub(super) fn of(body: &Body, span: Range<usize>, region: usize, homes: &[Option<Value>]) -> Option<Self> {
        let forbids = |instruction: &IrInstruction| match &instruction.action {
            Action::Label(label) => body.rolled_loops.contains(label),
            action => matches!(action, Action::Op(op) if op.order() != Order::Weak),
        };
        let before = &body.instructions[span.start.saturating_sub(MAX_PREHEADER)..span.start];
        let code = Some(&body.instructions[span]).filter(|code| !code.iter().any(forbids))?;
        let comparison = last_definition(code, code.last()?.guard?.0)
            .filter(|comparison| matches!(comparison.scalar(), Some(Scalar::Compare(..))))?;
        let counts = |step: &&IrInstruction| {
            matches!(step.scalar(), Some(Scalar::Integer(Integer::Add | Integer::Sub, _)))
                && step.inputs.iter().all(|input| input.reg().is_none_or(|reg| step.outputs.contains(&reg)))
        };
        let step = comparison.inputs.iter().find_map(|input| last_definition(code, input.reg()?).filter(counts))?;
        let start = last_definition(before, step.outputs[0]).filter(|start| start.scalar() == Some(Scalar::COPY));
        let iterations = || {
            let distance = constant_of(comparison)?.abs_diff(constant_of(start?)?);
            Some(distance.div_ceil(constant_of(step)?.unsigned_abs().max(1)))
        };
        let divides = code
            .iter()
            .any(|instruction| matches!(instruction.scalar(), Some(Scalar::Integer(Integer::Div | Integer::Rem, _))));
        Some(Self { region, counter: homes[step.outputs[0].index()], iterations: iterations(), divides })
    }

    /// The number of iterations that `ptxas` makes one body of, and that body.
    pub(super) fn unroll(self, listing: &mut UnscheduledListing) -> Option<(u32, Region)> {
        let code = &listing.regions[self.region].code;
        let size: u32 = code.iter().map(MachineOp::instructions).sum();
        let loads = code.iter().filter(|op| op.kind == Kind::Load && op.effect.reads != MemoryEffect::SHARED).count();
        let limit =
            if listing.files.len() < MAX_VALUES { MAX_UNROLLED_INSTRUCTIONS[usize::from(self.divides)] } else { 0 };
        let is_short = size <= MAX_INSTRUCTIONS[usize::from(loads > 0)] && loads <= MAX_GLOBAL_LOADS;
        let (iterations, constant) = match self.iterations {
            Some(iterations) if (1..=limit).contains(&iterations.saturating_mul(size)) => (iterations, self.counter),
            _ if is_short => (PARTIAL_ITERATIONS, None),
            _ => return None,
        };
        Some((iterations, repeat(listing, self.region, iterations, constant)))
    }
}

fn last_definition(code: &[IrInstruction], reg: Reg) -> Option<&IrInstruction> {
    code.iter().rfind(|instruction| instruction.outputs.contains(&reg))
}

/// The instruction's first immediate operand.
fn constant_of(instruction: &IrInstruction) -> Option<i32> {
    instruction
        .inputs
        .iter()
        .find_map(|input| if let Input::Immediate(bits) = input { Some(bits.cast_signed()) } else { None })
}

fn is_integer_arithmetic(op: &MachineOp) -> bool {
    op.kind.is_integer() && op.effect.writes == 0
}

/// The body of a loop several times over, with the branch only at the end. If the counter is a `constant` in each copy,
/// arithmetic on it folds, and what it adds to an address becomes an offset.
fn repeat(listing: &mut UnscheduledListing, region: usize, iterations: u32, constant: Option<Value>) -> Region {
    let Region { code, requests, .. } = &listing.regions[region];
    let mut unrolled = Vec::new();
    // What each value of the body stands for in the current copy.
    let mut current = FxHashMap::<Value, Value>::default();
    let mut constants: FxHashSet<_> = constant.into_iter().collect();
    for copy in 0..iterations {
        let is_last = copy + 1 == iterations;
        let mut carried = Vec::new();
        for op in code {
            let mut op = MachineOp { request: op.request.map(|number| copy * requests + number), ..op.clone() };
            let has_constant = op.reads.iter().any(|value| constants.contains(value));
            op.reads.retain(|value| !constants.contains(value));
            op.guard = op.guard.filter(|value| !constants.contains(value));
            for value in op.reads.iter_mut().chain(&mut op.guard) {
                *value = current.get(value).copied().unwrap_or(*value);
            }
            match (op.kind, &op.reads[..]) {
                (_, []) if has_constant && is_integer_arithmetic(&op) => {
                    constants.extend(op.writes);
                    continue;
                }
                (_, &[base]) if has_constant && is_integer_arithmetic(&op) => {
                    current.extend(op.writes.iter().map(|&value| (value, base)));
                    continue;
                }
                _ if is_last => {
                    for value in &op.writes {
                        current.remove(value);
                    }
                }
                (Kind::Branch, _) => continue,
                (Kind::Rename, _) => {
                    carried.extend(op.writes.first().copied().zip(op.reads.first().copied()));
                    continue;
                }
                _ => {
                    for value in &mut op.writes {
                        listing.files.push(listing.files[value.index()]);
                        let fresh = Value(listing.files.len() as u32 - 1);
                        current.insert(std::mem::replace(value, fresh), fresh);
                    }
                }
            }
            unrolled.push(op);
        }
        current.extend(carried);
    }
    // The comparisons of the branches that are gone have no use.
    let originals = code.iter().flat_map(|op| op.writes.iter().copied());
    let used: FxHashSet<_> = unrolled.iter().flat_map(MachineOp::sources).chain(originals).collect();
    unrolled.retain(|op| op.effect.writes != 0 || op.writes.iter().any(|value| used.contains(value)));
    Region { code: unrolled, requests: iterations * requests, instructions: 0 }
}
