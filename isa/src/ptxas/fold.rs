//! Constants, copies and dead code.
//!
//! Most of this changes no bit, and only lets the later rules see what `ptxas` sees. What does change bits: the
//! approximate instructions of a constant are correctly rounded, and the [`identities`] keep a NaN's payload.

use super::values::{Value, Values};
use super::{flow, identities};
use crate::error::Result;
use crate::ir::{Body, Input, Rows, Step};
use crate::scalar::Scalar;
use crate::scalar::moves::Move;

/// A round that settles a branch or drops an instruction can make more constants. Real code needs two or three.
const MAX_ROUNDS: usize = 8;

/// Gives the number of changes that can show in the bits.
pub(super) fn fold(body: &mut Body) -> Result<u32> {
    let mut count = 0;
    for _ in 0..MAX_ROUNDS {
        let mut values = Values::of(body)?;
        let changes = identities::rewrite(body, &values);
        if changes > 0 {
            values = Values::of(body)?;
        }
        let (folded, settled_guard) = substitute(body, &mut values);
        count += changes + folded;
        flow::tidy(body);
        if !settled_guard && changes == 0 {
            break;
        }
    }
    Ok(count)
}

/// Makes each operand a constant or the register that first held its value, where it can, and drops what is then
/// dead. Gives the number of approximate instructions worked out, and whether a guard turned out constant.
fn substitute(body: &mut Body, values: &mut Values) -> (u32, bool) {
    let (mut count, mut settled_guard, mut never) = (0, false, Vec::new());
    for index in 0..body.steps.len() {
        let simplest = |value: Value| {
            let root = values.root(value);
            let register = values.producer(root).map(|(step, row)| body.steps[step].outputs[row]);
            let register = register.filter(|&reg| values.is_written_once(reg)).map(Input::Reg);
            values.as_constant(root).map(Input::Immediate).or(register).map(|input| (input, root))
        };
        let replacements: Rows<_> = values.reads[index].iter().map(|&value| simplest(value)).collect();
        let step = &mut body.steps[index];
        for (position, (input, value)) in replacements.into_iter().enumerate().filter_map(|(i, new)| Some((i, new?))) {
            values.reads[index][position] = value;
            match (step.inputs.get_mut(position), step.guard, input) {
                (Some(operand), ..) => *operand = input,
                (_, Some((_, negated)), Input::Reg(reg)) => step.guard = Some((reg, negated)),
                (_, guard, _) => {
                    never.extend(guard.filter(|&(_, negated)| (input != Input::ZERO) == negated).map(|_| index));
                    (step.guard, settled_guard) = (None, true);
                }
            }
        }
        let results: Rows<_> =
            (0..step.outputs.len()).map(|row| values.as_constant(values.output(index, row))).collect();
        count += u32::from(
            matches!(step.scalar(), Some(Scalar::Approximate(_))) && results.last().is_some_and(Option::is_some),
        );
        if let Some(results) = results.into_iter().map(|bits| bits.map(Input::Immediate)).collect::<Option<Rows<_>>>()
            && step.scalar().is_some()
        {
            values.reads[index].drain(..step.inputs.len());
            *step = step.computing(Scalar::COPY, &step.outputs, &results);
        }
        settle_select(step, values, index);
    }
    let mut is_kept = values.needed_steps(body);
    never.into_iter().for_each(|index| is_kept[index] = false);
    body.retain(&is_kept);
    (count, settled_guard)
}

/// Makes a select whose outcome is certain a copy, so that its other operands count as used no longer.
fn settle_select(step: &mut Step, values: &mut Values, index: usize) {
    let rows = step.outputs.len();
    let is_chosen =
        |first: &usize| (0..rows).all(|row| values.root(values.output(index, row)) == values.input(index, first + row));
    if matches!(step.scalar(), Some(Scalar::Move(Move::Select | Move::SelectF32)))
        && let Some(first) = [0, rows].into_iter().find(is_chosen)
    {
        values.reads[index].drain(first + rows..step.inputs.len());
        values.reads[index].drain(..first);
        *step = step.computing(Scalar::COPY, &step.outputs, &step.inputs[first..][..rows]);
    }
}
