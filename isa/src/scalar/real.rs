//! The function on real numbers that an instruction approximates, with its derivatives.
//!
//! The difference between that and the instruction's result is its rounding error.

use std::f64::consts::LN_2;

use super::approximate::SpecialFunction;
use super::convert::Convert;
use super::float::{Arithmetic, Clamp};
use super::integer::{Integer, ProductPart};
use super::{Compute, Scalar};
use crate::float::Rounding;
use crate::lanes::{LANES, Lanes, Registers, Row, Slot};

/// `clamp(factor × operation(a, b, c))`
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RealFunction {
    /// What is done with the operands.
    pub operation: RealOperation,
    /// A power of two, with a sign.
    pub factor: f32,
    /// The least and the greatest result.
    pub range: [f32; 2],
}

/// An operation on up to three real numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum RealOperation {
    Identity,
    Add,
    Subtract,
    Multiply,
    MultiplyAdd,
    MultiplySubtract,
    Divide,
    Reciprocal,
    SquareRoot,
    ReciprocalSquareRoot,
    Absolute,
    /// The magnitude of `b` with the sign of `a`.
    CopySign,
    Maximum,
    Minimum,
    Exp2,
    Log2,
    Sine,
    Cosine,
    Tanh,
    /// To a whole number: the nearest, or the next in some direction.
    Round {
        is_to_nearest: bool,
    },
}

impl RealOperation {
    /// How many operands it has.
    pub fn operands(self) -> usize {
        use RealOperation::*;
        match self {
            MultiplyAdd | MultiplySubtract => 3,
            Add | Subtract | Multiply | Divide | CopySign | Maximum | Minimum => 2,
            _ => 1,
        }
    }

    /// What a programmer calls it.
    pub fn name(self) -> &'static str {
        use RealOperation::*;
        match self {
            Identity => "conversion",
            Add => "addition",
            Subtract => "subtraction",
            Multiply => "multiplication",
            MultiplyAdd | MultiplySubtract => "multiply-add",
            Divide | Reciprocal => "division",
            SquareRoot | ReciprocalSquareRoot => "square root",
            Absolute => "absolute value",
            CopySign => "copy of a sign",
            Maximum => "maximum",
            Minimum => "minimum",
            Exp2 => "exponential",
            Log2 => "logarithm",
            Sine => "sine",
            Cosine => "cosine",
            Tanh => "tanh",
            Round { .. } => "rounding to an integer",
        }
    }

    /// Its value, and its derivative by each operand. [`Round`](Self::Round) passes its operand through, and has none.
    fn at(self, [a, b, c]: [f64; 3]) -> (f64, [f64; 3]) {
        use RealOperation::*;
        let of_a = |value, slope| (value, [slope, 0.0, 0.0]);
        let choose = |is_a: bool| if is_a || b.is_nan() { of_a(a, 1.0) } else { (b, [0.0, 1.0, 0.0]) };
        match self {
            Identity => of_a(a, 1.0),
            Add => (a + b, [1.0, 1.0, 0.0]),
            Subtract => (a - b, [1.0, -1.0, 0.0]),
            Multiply => (a * b, [b, a, 0.0]),
            MultiplyAdd => (a.mul_add(b, c), [b, a, 1.0]),
            MultiplySubtract => (a.mul_add(b, -c), [b, a, -1.0]),
            Divide => (a / b, [b.recip(), -a / b / b, 0.0]),
            Reciprocal => of_a(a.recip(), -(a * a).recip()),
            SquareRoot => of_a(a.sqrt(), 0.5 / a.sqrt()),
            ReciprocalSquareRoot => of_a(a.sqrt().recip(), -0.5 / a / a.sqrt()),
            Absolute => of_a(a.abs(), a.signum()),
            CopySign => (b.copysign(a), [0.0, a.signum() * b.signum(), 0.0]),
            Maximum => choose(a >= b),
            Minimum => choose(a <= b),
            Exp2 => of_a(a.exp2(), LN_2 * a.exp2()),
            Log2 => of_a(a.log2(), (LN_2 * a).recip()),
            Sine => of_a(a.sin(), a.cos()),
            Cosine => of_a(a.cos(), -a.sin()),
            Tanh => of_a(a.tanh(), 1.0 - a.tanh().powi(2)),
            Round { .. } => of_a(a, 0.0),
        }
    }
}

impl RealFunction {
    /// The operation as it is.
    pub const fn plain(operation: RealOperation) -> Self {
        Self { operation, factor: 1.0, range: [f32::NEG_INFINITY, f32::INFINITY] }
    }

    /// Its value, and its derivative by each operand.
    pub fn at(self, operands: [f64; 3]) -> (f64, [f64; 3]) {
        let (value, slopes) = self.operation.at(operands);
        let factor = f64::from(self.factor);
        let clamped = (factor * value).clamp(self.range[0].into(), self.range[1].into());
        (clamped, if clamped == factor * value { slopes.map(|slope| factor * slope) } else { [0.0; 3] })
    }

    fn clamped(self, clamp: Clamp) -> Self {
        match clamp {
            Clamp::None => self,
            Clamp::Unit => Self { range: [0.0, 1.0], ..self },
            Clamp::Relu => Self { range: [0.0, f32::INFINITY], ..self },
        }
    }

    pub(super) fn of(scalar: Scalar) -> Option<Self> {
        use RealOperation::*;
        let times = |factor, operation| Self { factor, ..Self::plain(operation) };
        Some(match scalar {
            Scalar::Float(float) => match float.op {
                Arithmetic::Add => Self::plain(Add),
                Arithmetic::Sub => Self::plain(Subtract),
                Arithmetic::Mul => Self::plain(Multiply),
                Arithmetic::ScaledMul { scale } => times(2f32.powi(scale), Multiply),
                Arithmetic::Fma { negate_product, negate_addend } => times(
                    if negate_product { -1.0 } else { 1.0 },
                    if negate_product == negate_addend { MultiplyAdd } else { MultiplySubtract },
                ),
                Arithmetic::Div => Self::plain(Divide),
                Arithmetic::Rcp => Self::plain(Reciprocal),
                Arithmetic::Sqrt => Self::plain(SquareRoot),
                Arithmetic::Neg => times(-1.0, Identity),
                Arithmetic::Abs => Self::plain(Absolute),
                Arithmetic::CopySign => Self::plain(CopySign),
                Arithmetic::Extreme { xor_sign: true, .. } => return None,
                Arithmetic::Extreme { max, .. } => Self::plain(if max { Maximum } else { Minimum }),
            }
            .clamped(float.clamp),
            Scalar::Approximate(op) => Self::plain(match op.function {
                SpecialFunction::Ex2 => Exp2,
                SpecialFunction::Lg2 => Log2,
                SpecialFunction::Rcp | SpecialFunction::Divisor { .. } => Reciprocal,
                SpecialFunction::Rsqrt => ReciprocalSquareRoot,
                SpecialFunction::Sqrt => SquareRoot,
                SpecialFunction::Sin => Sine,
                SpecialFunction::Cos => Cosine,
                SpecialFunction::Tanh => Tanh,
            }),
            Scalar::Convert(Convert::Number(it)) if it.integral => {
                Self::plain(Round { is_to_nearest: it.rounding == Rounding::Nearest })
            }
            Scalar::Convert(Convert::Number(it)) if it.to.is_float() => Self::plain(Identity).clamped(it.clamp),
            Scalar::Integer(op, _) => match op {
                Integer::Add => Self::plain(Add),
                Integer::Sub => Self::plain(Subtract),
                Integer::Mad(ProductPart::Low) => Self::plain(MultiplyAdd),
                Integer::Abs => Self::plain(Absolute),
                Integer::Neg => times(-1.0, Identity),
                Integer::Min { relu: false } => Self::plain(Minimum),
                Integer::Max { relu: false } => Self::plain(Maximum),
                _ => return None,
            },
            Scalar::Convert(_) | Scalar::Move(_) | Scalar::Bits(..) | Scalar::Compare(..) | Scalar::Video(_) => {
                return None;
            }
        })
    }
}

impl Compute {
    /// The bits of one input that change any of the `wanted` bits of an output if they flip. `inputs` has one lane's
    /// values, and `scratch` may be any registers.
    pub fn influence(&self, scratch: &mut Registers, inputs: &[u32], input: usize, output: usize, wanted: u32) -> u32 {
        const SLOTS: [Slot; 4] = [Slot(0), Slot(1), Slot(2), Slot(3)];
        let slots: smallvec::SmallVec<[Slot; 6]> = (0..inputs.len() as u32).map(|row| Slot(4 + row)).collect();
        scratch.0.clear();
        scratch.0.extend([0; 4].iter().chain(inputs).map(|&value| Row::splat(value)));
        self.run(scratch, &SLOTS, &slots, Lanes::ALL);
        let before = scratch.0[output][0];
        scratch.0[4 + input] = Row::from_fn(|bit| inputs[input] ^ 1 << bit);
        self.run(scratch, &SLOTS, &slots, Lanes::ALL);
        (0..LANES).fold(0, |bits, bit| bits | u32::from((scratch.0[output][bit] ^ before) & wanted != 0) << bit)
    }
}

#[cfg(test)]
mod tests {
    use super::RealOperation::*;
    use super::*;

    #[test]
    fn slopes_are_those_of_the_values() {
        let operations = [Add, Subtract, Multiply, MultiplyAdd, MultiplySubtract, Divide, Reciprocal, SquareRoot];
        let more = [ReciprocalSquareRoot, Absolute, CopySign, Maximum, Minimum, Exp2, Log2, Sine, Cosine, Tanh];
        let point = [0.7, -1.3, 2.1];
        for operation in operations.into_iter().chain(more) {
            let function = RealFunction { factor: -2.0, ..RealFunction::plain(operation) };
            let (value, slopes) = function.at(point);
            for operand in 0..3 {
                let mut moved = point;
                moved[operand] += 1e-7;
                assert!(((function.at(moved).0 - value) / 1e-7 - slopes[operand]).abs() < 1e-5, "{operation:?}");
            }
        }
    }
}
