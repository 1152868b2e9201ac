//! IEEE arithmetic on f16, bf16, f32 and f64.
//!
//! [`Float::exact`] is the definition. Rounding to nearest also has a vectorised [fast path](fast_path).

pub(super) mod fast_path;

use super::{Compute, Scalar};
use crate::decode::{Decoder, Needs};
use crate::error::Result;
use crate::float::{Format, Number, Rounding};
use crate::ir::Input;
use crate::scalar::convert::Convert;
use crate::types::Type::{self, *};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Float {
    pub(crate) op: Arithmetic,
    pub(crate) ty: Type,
    /// The rounding, or `None` where the PTX names none. That rounds to nearest, and leaves `ptxas` free to fuse.
    pub(crate) rounding: Option<Rounding>,
    pub(crate) ftz: bool,
    pub(crate) clamp: Clamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Arithmetic {
    Add,
    Sub,
    Mul,
    /// `a × b × 2^scale`, rounded once: `FMUL.M2` and the like, which only `ptxas` writes.
    ScaledMul {
        scale: i32,
    },
    /// `±(a × b) ± c`
    Fma {
        negate_product: bool,
        negate_addend: bool,
    },
    Div,
    Rcp,
    Sqrt,
    Neg,
    Abs,
    CopySign,
    Extreme {
        max: bool,
        nan: bool,
        xor_sign: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Clamp {
    None,
    /// `.sat`
    Unit,
    Relu,
}

pub(crate) const ROUNDINGS: &[(&str, Rounding)] =
    &[("rn", Rounding::Nearest), ("rz", Rounding::Zero), ("rm", Rounding::Down), ("rp", Rounding::Up)];
pub(crate) const FLOATS: &[Type] = &[F32, F64, F16, F16x2, Bf16, Bf16x2];

/// The NaN that an invalid f64 operation gives.
pub(crate) const INVALID_F64: u64 = 0xfff8 << 48;

pub(crate) fn decode(decoder: &mut Decoder) -> Result<()> {
    use Arithmetic::*;
    let (op, inputs) = match decoder.opcode {
        "add" => (Add, 2),
        "sub" => (Sub, 2),
        "mul" => (Mul, 2),
        "fma" | "mad" => (Float::FMA, 3),
        "div" => (Div, 2),
        "rcp" => (Rcp, 1),
        "sqrt" => (Sqrt, 1),
        "neg" => (Neg, 1),
        "abs" => (Abs, 1),
        "copysign" => (CopySign, 2),
        _ => (
            Extreme {
                max: decoder.opcode == "max",
                nan: decoder.flag("NaN"),
                xor_sign: decoder.flag("xorsign") && decoder.require_flag("abs").map(|()| true)?,
            },
            2,
        ),
    };
    let is_pair = matches!(op, Add | Sub | Mul | Fma { .. }) && decoder.opcode != "mad" && decoder.flag("f32x2");
    let types = if matches!(op, Div | Rcp | Sqrt | CopySign) { &[F32, F64] } else { FLOATS };
    let ty = if is_pair { F32 } else { decoder.ty(types)? };
    let roundings = if matches!(ty, F32 | F64) { ROUNDINGS } else { &ROUNDINGS[..1] };
    let rounding = match op {
        Add | Sub | Mul => decoder.choice(roundings),
        Fma { .. } | Div | Rcp | Sqrt => Some(decoder.require_choice(roundings)?),
        _ => None,
    };
    let flushes = matches!(ty, F32 | F16 | F16x2) && op != CopySign;
    let clamp = match op {
        Add | Sub | Mul | Fma { .. } if flushes && !is_pair && decoder.flag("sat") => Clamp::Unit,
        Fma { .. } if ty.element().bits() == 16 && decoder.flag("relu") => Clamp::Relu,
        _ => Clamp::None,
    };
    if (op, ty) == (Rcp, F64) {
        // `.ftz` is accepted, but an H100 keeps subnormals all the same.
        decoder.ignore_flags(&["ftz"]);
    }
    let ftz = flushes && decoder.flag("ftz");
    let float = Float { op, ty, rounding, ftz, clamp };
    match op {
        _ if is_pair => pair(decoder, float, inputs),
        Add | Sub | Fma { .. } if ty == F32 && !ftz && decoder.opcode != "mad" && decoder.next_type().is_some() => {
            mixed(decoder, float, inputs)
        }
        Extreme { xor_sign: false, .. } if ty == F32 && decoder.operands_left() == 4 => {
            extreme_of_three(decoder, float)
        }
        _ => decoder.signature(ty, &[ty; 3][..inputs])?.scalar(Scalar::Float(float)),
    }
}

/// `.f32x2`, which is the operation on each word of 64-bit registers.
fn pair(decoder: &mut Decoder, float: Float, inputs: usize) -> Result<()> {
    let outputs = decoder.output(B64)?;
    let inputs = (0..inputs).map(|_| decoder.input(B64)).collect::<Result<Vec<_>>>()?;
    for (word, &output) in outputs.iter().enumerate() {
        let inputs: Vec<_> = inputs.iter().map(|rows| rows[word]).collect();
        decoder.emit_scalar(Scalar::Float(float), &[output], &inputs);
    }
    Ok(())
}

/// An operation on f32 whose operands have 16 bits, except for the last.
fn mixed(decoder: &mut Decoder, float: Float, inputs: usize) -> Result<()> {
    let narrow = decoder.ty(&[F16, Bf16])?;
    decoder.outputs = decoder.output(F32)?;
    for _ in 1..inputs {
        let operand = decoder.input(narrow)?;
        let widened = decoder.word(Scalar::Convert(Convert::widening(narrow)), &operand);
        decoder.inputs.push(widened);
    }
    decoder.push_input(F32)?;
    decoder.scalar(Scalar::Float(float))
}

/// `min` or `max` of three operands, or with `.abs` of their magnitudes.
fn extreme_of_three(decoder: &mut Decoder, float: Float) -> Result<()> {
    decoder.require(Needs::From(100))?;
    let is_absolute = decoder.flag("abs");
    let output = decoder.output(F32)?;
    let mut inputs = [Input::ZERO; 3];
    for input in &mut inputs {
        *input = decoder.input(F32)?[0];
        if is_absolute {
            let magnitude = Scalar::Float(Float { op: Arithmetic::Abs, ..float });
            *input = decoder.word(magnitude, &[*input]);
        }
    }
    let [first] = decoder.temporary(Scalar::Float(float), &inputs[..2]);
    decoder.emit_scalar(Scalar::Float(float), &output, &[first.into(), inputs[2]]);
    Ok(())
}

impl Clamp {
    #[inline(always)]
    pub(super) fn apply(self, format: Format, bits: u64) -> u64 {
        match self {
            Self::None => bits,
            Self::Unit => format.saturated(bits),
            Self::Relu => format.rectified(bits),
        }
    }
}

impl Float {
    pub(crate) const FMA: Arithmetic = Arithmetic::Fma { negate_product: false, negate_addend: false };

    /// The operation rounded to nearest, with no other modifier.
    pub(crate) const fn nearest(op: Arithmetic, ty: Type) -> Self {
        Self { op, ty, rounding: Some(Rounding::Nearest), ftz: false, clamp: Clamp::None }
    }

    /// The result for operands of any type, packed or not.
    pub(crate) fn exact(self, operands: [u64; 3]) -> u64 {
        let element = self.ty.element();
        let Some(format) = element.format() else { return 0 };
        let part = |shift: u32| self.element(format, operands.map(|x| element.integer(x >> shift) as u64)) << shift;
        if self.ty.is_packed() { part(0) | part(16) } else { part(0) }
    }

    fn element(self, format: Format, operands: [u64; 3]) -> u64 {
        use Arithmetic::*;
        let rounding = self.rounding.unwrap_or_default();
        let [a, b, c] = operands.map(|x| if self.ftz { format.flushed(x) } else { x });
        let [x, y, z] = [a, b, c].map(|bits| format.decode(bits));
        let negated = |x: Number, negate| if negate { x.negated() } else { x };
        // An f64 operation propagates the first NaN among `nans`, which lists the operands in the hardware's order of
        // priority.
        let (result, nans): (Number, &[u64]) = match self.op {
            CopySign => return a & format.sign() | format.magnitude(b),
            Add | Sub => (x.plus(negated(y, self.op == Sub), rounding), &[b, a]),
            Mul => (x.times(y), &[b, a]),
            ScaledMul { scale } => (x.times(y).times(Number::scaled(1, scale)), &[]),
            Fma { negate_product, negate_addend } => {
                (negated(x.times(y), negate_product).plus(negated(z, negate_addend), rounding), &[b, c, a])
            }
            Div => (x.divided_by(y), &[a, b]),
            Rcp => (Number::ONE.divided_by(x), &[a]),
            Sqrt => (x.sqrt(), &[a]),
            Neg => (x.negated(), &[a]),
            Abs => (Number { negative: false, ..x }, &[a]),
            Extreme { max, nan, xor_sign } => (format.decode(extreme(format, a, b, max, nan, xor_sign)), &[b, a]),
        };
        let bits = if self.ftz { format.encode_flushing(result, rounding) } else { format.encode(result, rounding) };
        if format == Format::F64 && format.is_nan(bits) {
            return nans.iter().find(|&&x| format.is_nan(x)).map_or(INVALID_F64, |&nan| format.quieted(nan));
        }
        self.clamp.apply(format, bits)
    }

    pub(super) fn compute(self) -> Compute {
        self.fast_path().unwrap_or_else(|| match self.ty {
            F64 => Compute::by_lane(move |(a, b, c): (u64, u64, u64)| self.exact([a, b, c])),
            _ => Compute::by_lane(move |(a, b, c): (u32, u32, u32)| self.exact([a, b, c].map(u64::from)) as u32),
        })
    }
}

/// `min` or `max`. Without `.NaN`, a NaN loses to any number.
fn extreme(format: Format, a: u64, b: u64, max: bool, nan: bool, xor_sign: bool) -> u64 {
    let (x, y, sign) =
        if xor_sign { (format.magnitude(a), format.magnitude(b), (a ^ b) & format.sign()) } else { (a, b, 0) };
    sign | match (format.is_nan(x), format.is_nan(y)) {
        (true, _) | (_, true) if nan => format.nan(),
        (true, _) => y,
        (_, true) => x,
        _ if (format.rank(x) > format.rank(y)) == max => x,
        _ => y,
    }
}
