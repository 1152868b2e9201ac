//! Float instructions that `ptxas` drops, or turns into a change of the sign bit.
//!
//! Each of them would make a NaN the GPU's own, so without it the NaN keeps its payload. The first rule also changes
//! numbers.
//!
//! | PTX | becomes |
//! | --- | --- |
//! | `rcp.approx.ftz` of itself | `x` |
//! | `x × 1`, where it may be fused and `x` is no constant NaN | `x` |
//! | `neg` of `neg`; `min` or `max` of `x` and `x` | `x` |
//! | `neg.f32` or `abs.f32` with a guard, or as an operand of `selp.f32` | a modifier of `FSEL`, on the sign bit |
//! | `x × −1` in f32 with a guard, where it may be fused | likewise |

use super::values::{Value, Values};
use super::{Pins, fuse};
use crate::ir::{Body, Input, Step};
use crate::scalar::Scalar;
use crate::scalar::approximate::{Approximate, Function};
use crate::scalar::bits::Bits;
use crate::scalar::float::{Arithmetic, Float};
use crate::scalar::moves::Move;
use crate::types::Type;

const SIGN: u32 = 1 << 31;

/// Gives the number of steps that were changed.
pub(super) fn rewrite(body: &mut Body, values: &Values) -> u32 {
    let (mut pins, mut changed) = (Pins::default(), Vec::new());
    for index in 0..body.steps.len() {
        let step = body.steps[index].clone();
        if let Some((from, side)) = kept_operand(body, values, index) {
            let inputs = if from == index { step.inputs.to_vec() } else { pins.inputs(body, values, from) };
            let rows = step.outputs.len();
            changed.push((index, step.computing(Scalar::COPY, &step.outputs, &inputs[side * rows..][..rows])));
        } else if let Some((logic, mask)) = on_sign_bit(&step).filter(|_| step.guard.is_some()) {
            changed.push((index, step.computing(logic, &step.outputs, &[step.inputs[0], mask])));
        } else if let Some((Float { ty: Type::F32, ftz: false, .. }, side, -1.0)) = fuse::scaling(body, values, index)
            && step.guard.is_some()
        {
            let negation = Scalar::Bits(Bits::Xor, Type::B32);
            changed
                .push((index, step.computing(negation, &step.outputs, &[step.inputs[side], Input::Immediate(SIGN)])));
        } else if step.scalar() == Some(Scalar::Move(Move::SelectF32)) {
            let mut select = step.clone();
            for side in 0..2 {
                let modified = modified(body, values, &mut pins, values.input(index, side));
                select.inputs[side] = modified.unwrap_or(step.inputs[side]);
            }
            changed.extend((select.inputs != step.inputs).then_some((index, select)));
        }
    }
    let count = changed.len() as u32;
    changed.into_iter().for_each(|(index, step)| body.steps[index] = step);
    pins.insert(body);
    count
}

/// The step and the side of the operand that step `index` only passes on.
fn kept_operand(body: &Body, values: &Values, index: usize) -> Option<(usize, usize)> {
    let (scalar, rows) = (body.steps[index].scalar()?, body.steps[index].outputs.len());
    let undoes_itself = || {
        let (inner, _) = values.producer(values.input(index, 0))?;
        let is_whole = || (0..rows).all(|row| values.input(index, row) == values.output(inner, row));
        (body.steps[inner].scalar() == Some(scalar) && is_whole()).then_some((inner, 0))
    };
    match scalar {
        Scalar::Approximate(Approximate { function: Function::Rcp, ty: Type::F32, ftz: true }) => undoes_itself(),
        Scalar::Float(Float { op, ty, ftz: false, .. }) => match op {
            Arithmetic::Neg if ty != Type::Bf16x2 => undoes_itself(),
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

/// `neg.f32` or `abs.f32` as logic with a mask.
fn on_sign_bit(step: &Step) -> Option<(Scalar, Input)> {
    let (logic, mask) = match step.scalar()? {
        Scalar::Float(Float { op: Arithmetic::Neg, ty: Type::F32, ftz: false, .. }) => (Bits::Xor, SIGN),
        Scalar::Float(Float { op: Arithmetic::Abs, ty: Type::F32, ftz: false, .. }) => (Bits::And, !SIGN),
        _ => return None,
    };
    Some((Scalar::Bits(logic, Type::B32), Input::Immediate(mask)))
}

/// If the value is a `neg`, an `abs` or the `neg` of an `abs`: the same from logic on the sign bit.
fn modified(body: &mut Body, values: &Values, pins: &mut Pins, value: Value) -> Option<Input> {
    let (index, _) = values.producer(value)?;
    let step = body.steps[index].clone();
    let (logic, mask) = on_sign_bit(&step)?;
    let is_abs = |step: &Step| matches!(step.scalar(), Some(Scalar::Float(Float { op: Arithmetic::Abs, .. })));
    let inner = values.input(index, 0);
    let is_of_abs = !is_abs(&step) && values.producer(inner).is_some_and(|(from, _)| is_abs(&body.steps[from]));
    let operand = is_of_abs.then(|| modified(body, values, pins, inner)).flatten().unwrap_or(step.inputs[0]);
    let result = body.register();
    pins.before(index, step.computing(logic, &[result], &[operand, mask]));
    Some(result.into())
}
