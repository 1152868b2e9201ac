//! Constant propagation, copy propagation and dead-code elimination.
//!
//! Most of this pass changes no result, and only lets the later passes see what `ptxas` sees. Two things do change
//! results: an approximate instruction of a constant is correctly rounded, and the [`identities`] keep a NaN's payload.

use super::values::{Value, ValueNumbering};
use super::{control_flow, identities};
use crate::error::Result;
use crate::ir::{Body, Input, IrInstruction, Rows};
use crate::scalar::Scalar;
use crate::scalar::moves::Move;

/// The most rounds of folding. Resolving a branch or removing an instruction can expose more constants, and real code
/// needs two or three rounds.
const MAX_ROUNDS: usize = 8;

/// Returns the number of changes that can affect a result's bits.
pub(super) fn fold(body: &mut Body) -> Result<u32> {
    let mut count = 0;
    for _ in 0..MAX_ROUNDS {
        let mut values = ValueNumbering::of(body)?;
        let changes = identities::rewrite(body, &values);
        if changes > 0 {
            values = ValueNumbering::of(body)?;
        }
        let (folded, has_constant_guard) = propagate(body, &mut values);
        count += changes + folded;
        control_flow::simplify(body);
        if !has_constant_guard && changes == 0 {
            break;
        }
    }
    Ok(count)
}

/// Replaces each operand by a constant or by the register that first held its value, where possible, and removes dead
/// code. Returns the number of approximate instructions that were folded, and whether any guard proved constant.
fn propagate(body: &mut Body, values: &mut ValueNumbering) -> (u32, bool) {
    let mut count = 0;
    let mut has_constant_guard = false;
    let mut never_executed = Vec::new();
    for index in 0..body.instructions.len() {
        let simplest = |value: Value| {
            let leader = values.leader(value);
            let register =
                values.defining_output(leader).map(|(instruction, row)| body.instructions[instruction].outputs[row]);
            let register = register.filter(|&reg| values.is_written_once(reg)).map(Input::Reg);
            values.as_constant(leader).map(Input::Immediate).or(register).map(|input| (input, leader))
        };
        let replacements: Rows<_> = values.reads[index].iter().map(|&value| simplest(value)).collect();
        let instruction = &mut body.instructions[index];
        for (position, replacement) in replacements.into_iter().enumerate() {
            let Some((input, value)) = replacement else { continue };
            values.reads[index][position] = value;
            match (instruction.inputs.get_mut(position), instruction.guard, input) {
                (Some(operand), ..) => *operand = input,
                (_, Some((_, negated)), Input::Reg(reg)) => instruction.guard = Some((reg, negated)),
                (_, guard, _) => {
                    if guard.is_some_and(|(_, negated)| (input != Input::ZERO) == negated) {
                        never_executed.push(index);
                    }
                    instruction.guard = None;
                    has_constant_guard = true;
                }
            }
        }
        let results: Rows<_> =
            (0..instruction.outputs.len()).map(|row| values.as_constant(values.output(index, row))).collect();
        let is_approximate = matches!(instruction.scalar(), Some(Scalar::Approximate(_)));
        count += u32::from(is_approximate && results.last().is_some_and(Option::is_some));
        if let Some(results) = results.into_iter().map(|bits| bits.map(Input::Immediate)).collect::<Option<Rows<_>>>()
            && instruction.scalar().is_some()
        {
            values.reads[index].drain(..instruction.inputs.len());
            *instruction = instruction.with_computation(Scalar::COPY, &instruction.outputs, &results);
        }
        fold_select(instruction, values, index);
    }
    let mut is_kept = values.needed_instructions(body);
    for index in never_executed {
        is_kept[index] = false;
    }
    body.retain(&is_kept);
    (count, has_constant_guard)
}

/// Turns a select whose outcome is known into a copy, so that its other operands lose a use.
fn fold_select(instruction: &mut IrInstruction, values: &mut ValueNumbering, index: usize) {
    let rows = instruction.outputs.len();
    let is_chosen = |first: &usize| {
        (0..rows).all(|row| values.leader(values.output(index, row)) == values.input(index, first + row))
    };
    if matches!(instruction.scalar(), Some(Scalar::Move(Move::Select | Move::SelectF32)))
        && let Some(first) = [0, rows].into_iter().find(is_chosen)
    {
        values.reads[index].drain(first + rows..instruction.inputs.len());
        values.reads[index].drain(..first);
        *instruction =
            instruction.with_computation(Scalar::COPY, &instruction.outputs, &instruction.inputs[first..][..rows]);
    }
}
