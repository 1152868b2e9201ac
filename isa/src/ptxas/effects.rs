//! What a function can do to memory, as far as its code shows. Checks use this to leave out what cannot go wrong.

use crate::ir::{Action, Body, Input, Reg, Step};
use crate::op::Op;
use crate::scalar::Scalar;
use crate::scalar::integer::{Integer, Part};
use crate::types::Space;

/// Makes each `atom` whose result nothing reads a `red`, as `ptxas` does.
pub(super) fn drop_unused_results(body: &mut Body) {
    let mut is_read = vec![false; body.registers as usize];
    for step in &body.steps {
        step.inputs.iter().filter_map(|input| input.reg()).for_each(|reg| is_read[reg.index()] = true);
    }
    for step in body.steps.iter_mut().filter(|step| matches!(step.op(), Some(Op::Atomic(..)))) {
        if !step.outputs.iter().any(|reg| is_read[reg.index()]) {
            step.outputs.clear();
        }
    }
}

/// The rows of the address at which the step may write global memory.
fn target(step: &Step) -> &[Input] {
    let Some(op) = step.op() else { return &[] };
    match op.data_flow().destination().map(|address| address.space) {
        Some(Space::Global | Space::Generic) => op.operands(&step.inputs).address,
        _ => &[],
    }
}

/// The offsets of the 8-byte words of the kernel's parameters that addresses of writes are computed from. `None` if one
/// may also come from a pointer in memory.
pub(super) fn written_through(body: &Body) -> Option<Vec<u64>> {
    let writes =
        body.steps.iter().enumerate().flat_map(|(index, step)| step.outputs.iter().map(move |&reg| (reg, index)));
    let mut writers: Vec<(Reg, usize)> = writes.collect();
    writers.sort_unstable();
    // With each register comes whether it may be the upper half of a pointer, which no index is.
    let mut pending: Vec<_> = body.steps.iter().flat_map(|step| halves(target(step), |row| row == 1)).collect();
    let (mut seen, mut offsets) = (vec![[false; 2]; body.registers as usize], Vec::new());
    while let Some((reg, is_upper)) = pending.pop() {
        if std::mem::replace(&mut seen[reg.index()][usize::from(is_upper)], true) {
            continue;
        }
        let own =
            writers[writers.partition_point(|writer| writer.0 < reg)..].iter().take_while(|writer| writer.0 == reg);
        for step in own.map(|&(_, index)| &body.steps[index]) {
            match (&step.action, step.inputs.first()) {
                (Action::Op(Op::Load(access)), Some(&Input::Immediate(base)))
                    if access.address.space == Space::Param =>
                {
                    let row = step.outputs.iter().position(|&output| output == reg)?;
                    let offset = u64::from(base).wrapping_add_signed(access.address.offset);
                    offsets.push(offset.wrapping_add((row * access.row_bytes()) as u64) & !7);
                }
                (Action::Op(Op::Load(access) | Op::Atomic(access, _)), _) => {
                    if access.element_bytes >= 8 || is_upper {
                        return None;
                    }
                }
                _ => pending.extend(halves(&step.inputs, |row| is_upper && passes_upper(step, row))),
            }
        }
    }
    Some(offsets)
}

fn halves(inputs: &[Input], is_upper: impl Fn(usize) -> bool) -> impl Iterator<Item = (Reg, bool)> {
    inputs.iter().enumerate().filter_map(move |(row, input)| Some((input.reg()?, is_upper(row))))
}

/// Whether an input may become the upper half of a pointer that the step gives.
fn passes_upper(step: &Step, row: usize) -> bool {
    match step.scalar() {
        Some(Scalar::Integer(Integer::Mad(Part::Wide), _)) => row == 3,
        _ => step.outputs.len() != 2 || row % 2 == 1,
    }
}
