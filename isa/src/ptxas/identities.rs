//! Float instructions that `ptxas` drops, or turns into a change of the sign bit.
//!
//! Each of these instructions would replace a NaN by the GPU's canonical one, so without the instruction the NaN keeps
//! its payload. Dropping two reciprocals also changes results that are no NaN.
//!
//! | PTX | becomes |
//! | --- | --- |
//! | `rcp(rcp(x))`, both `.approx.ftz` | `x` |
//! | `x × 1`, without a rounding mode or a clamp, where `x` is no constant NaN | `x` |
//! | `neg` of `neg`; `min` or `max` of `x` and `x` | `x` |
//! | `neg.f32` or `abs.f32` with a guard, or as an operand of `selp.f32` | a modifier of `FSEL`, on the sign bit |
//! | `x × −1` in f32 with a guard, where it may be fused | likewise |

use super::values::{Value, ValueNumbering};
use super::{Insertions, fuse};
use crate::ir::{Body, Input, IrInstruction};
use crate::scalar::Scalar;
use crate::scalar::approximate::{Approximate, SpecialFunction};
use crate::scalar::bits::Bits;
use crate::scalar::float::{Arithmetic, Float};
use crate::scalar::moves::Move;
use crate::types::Type;

const SIGN: u32 = 1 << 31;

/// Returns the number of instructions that were changed.
pub(super) fn rewrite(body: &mut Body, values: &ValueNumbering) -> u32 {
    let mut insertions = Insertions::default();
    let mut changed = Vec::new();
    for index in 0..body.instructions.len() {
        let instruction = body.instructions[index].clone();
        if let Some((from, side)) = identity_operand(body, values, index) {
            let inputs =
                if from == index { instruction.inputs.to_vec() } else { insertions.inputs(body, values, from) };
            let rows = instruction.outputs.len();
            changed.push((
                index,
                instruction.with_computation(Scalar::COPY, &instruction.outputs, &inputs[side * rows..][..rows]),
            ));
        } else if let Some((logic, mask)) = as_sign_bit_logic(&instruction).filter(|_| instruction.guard.is_some()) {
            changed.push((
                index,
                instruction.with_computation(logic, &instruction.outputs, &[instruction.inputs[0], mask]),
            ));
        } else if let Some((Float { ty: Type::F32, ftz: false, .. }, side, -1.0)) = fuse::scaling(body, values, index)
            && instruction.guard.is_some()
        {
            let negation = Scalar::Bits(Bits::Xor, Type::B32);
            changed.push((
                index,
                instruction.with_computation(
                    negation,
                    &instruction.outputs,
                    &[instruction.inputs[side], Input::Immediate(SIGN)],
                ),
            ));
        } else if instruction.scalar() == Some(Scalar::Move(Move::SelectF32)) {
            let mut select = instruction.clone();
            for side in 0..2 {
                if let Some(input) = recompute_on_sign_bit(body, values, &mut insertions, values.input(index, side)) {
                    select.inputs[side] = input;
                }
            }
            if select.inputs != instruction.inputs {
                changed.push((index, select));
            }
        }
    }
    let count = changed.len() as u32;
    for (index, instruction) in changed {
        body.instructions[index] = instruction;
    }
    insertions.insert(body);
    count
}

/// If instruction `index` is an identity: the instruction that has the operand which it equals, and that operand's
/// position.
fn identity_operand(body: &Body, values: &ValueNumbering, index: usize) -> Option<(usize, usize)> {
    let scalar = body.instructions[index].scalar()?;
    let rows = body.instructions[index].outputs.len();
    let cancelled_operand = || {
        let (inner, _) = values.defining_output(values.input(index, 0))?;
        let is_whole = || (0..rows).all(|row| values.input(index, row) == values.output(inner, row));
        (body.instructions[inner].scalar() == Some(scalar) && is_whole()).then_some((inner, 0))
    };
    match scalar {
        Scalar::Approximate(Approximate { function: SpecialFunction::Rcp, ty: Type::F32, ftz: true }) => {
            cancelled_operand()
        }
        Scalar::Float(Float { op, ty, ftz: false, .. }) => match op {
            Arithmetic::Neg if ty != Type::Bf16x2 => cancelled_operand(),
            Arithmetic::Extreme { nan: false, xor_sign: false, .. }
                if matches!(ty, Type::F16 | Type::F32 | Type::F64) =>
            {
                (0..rows).all(|row| values.input(index, row) == values.input(index, rows + row)).then_some((index, 0))
            }
            _ => match fuse::scaling(body, values, index)? {
                (_, side, 1.0) if !fuse::constant(ty, values, index, side).is_some_and(f64::is_nan) => {
                    Some((index, side))
                }
                _ => None,
            },
        },
        _ => None,
    }
}

/// The logic operation and the mask that do the work of a `neg.f32` or an `abs.f32`.
fn as_sign_bit_logic(instruction: &IrInstruction) -> Option<(Scalar, Input)> {
    let (logic, mask) = match instruction.scalar()? {
        Scalar::Float(Float { op: Arithmetic::Neg, ty: Type::F32, ftz: false, .. }) => (Bits::Xor, SIGN),
        Scalar::Float(Float { op: Arithmetic::Abs, ty: Type::F32, ftz: false, .. }) => (Bits::And, !SIGN),
        _ => return None,
    };
    Some((Scalar::Bits(logic, Type::B32), Input::Immediate(mask)))
}

/// Recomputes a value by logic on the sign bit, if it is a `neg`, an `abs` or the `neg` of an `abs`.
fn recompute_on_sign_bit(
    body: &mut Body,
    values: &ValueNumbering,
    insertions: &mut Insertions,
    value: Value,
) -> Option<Input> {
    let (index, _) = values.defining_output(value)?;
    let instruction = body.instructions[index].clone();
    let (logic, mask) = as_sign_bit_logic(&instruction)?;
    let is_abs = |instruction: &IrInstruction| {
        matches!(instruction.scalar(), Some(Scalar::Float(Float { op: Arithmetic::Abs, .. })))
    };
    let inner = values.input(index, 0);
    let is_of_abs = !is_abs(&instruction)
        && values.defining_output(inner).is_some_and(|(from, _)| is_abs(&body.instructions[from]));
    let operand = is_of_abs
        .then(|| recompute_on_sign_bit(body, values, insertions, inner))
        .flatten()
        .unwrap_or(instruction.inputs[0]);
    let result = body.new_register();
    insertions.before(index, instruction.with_computation(logic, &[result], &[operand, mask]));
    Some(result.into())
}
