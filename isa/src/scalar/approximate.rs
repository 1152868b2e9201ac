//! The `.approx` instructions and `div.full`: the code that `ptxas` puts around the special function unit.

use super::float::fast_path::{canonical, flushed};
use super::float::{Arithmetic, Clamp, Float, INVALID_F64};
use super::{Compute, Scalar};
use crate::decode::Decoder;
use crate::error::Result;
use crate::float::mufu::{self, is_tiny};
use crate::float::narrow::{self, Half};
use crate::float::{Format, Number, Rounding};
use crate::ir::{Input, Reg};
use crate::simd::InstructionSet;
use crate::types::Type::{self, *};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Approximate {
    pub(crate) function: SpecialFunction,
    pub(crate) ty: Type,
    pub(crate) ftz: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SpecialFunction {
    Ex2,
    Lg2,
    Rcp,
    Rsqrt,
    Sqrt,
    Sin,
    Cos,
    Tanh,
    /// The two factors of a quotient `a / b`: `a × k` and the reciprocal of `b × k`, with k from `scale`.
    Divisor {
        full: bool,
    },
}

const TWO_TO_24: f32 = 16_777_216.0;

pub(crate) fn decode(decoder: &mut Decoder) -> Result<()> {
    let full = decoder.opcode == "div" && decoder.flag("full");
    if !full {
        decoder.require_flag("approx")?;
    }
    let halves = &[F32, F16, F16x2, Bf16, Bf16x2];
    let (function, types): (SpecialFunction, &[Type]) = match decoder.opcode {
        "ex2" => (SpecialFunction::Ex2, halves),
        "tanh" => (SpecialFunction::Tanh, halves),
        "rcp" => (SpecialFunction::Rcp, &[F32, F64]),
        "rsqrt" => (SpecialFunction::Rsqrt, &[F32, F64]),
        "lg2" => (SpecialFunction::Lg2, &[F32]),
        "sqrt" => (SpecialFunction::Sqrt, &[F32]),
        "sin" => (SpecialFunction::Sin, &[F32]),
        "cos" => (SpecialFunction::Cos, &[F32]),
        _ => (SpecialFunction::Divisor { full }, &[F32]),
    };
    let ty = decoder.ty(types)?;
    let ftz = match (function, ty) {
        (SpecialFunction::Rcp, F64) | (SpecialFunction::Ex2, Bf16 | Bf16x2) => {
            decoder.require_choice(&[("ftz", true)])?
        }
        (SpecialFunction::Tanh, _) | (_, F16 | F16x2) => false,
        _ => decoder.flag("ftz"),
    };
    let op = Approximate { function, ty, ftz };
    match function {
        SpecialFunction::Divisor { .. } => {
            let quotient = decoder.output(ty)?;
            let a = decoder.input(ty)?[0];
            let b = decoder.input(ty)?[0];
            divide(decoder, op, &quotient, a, b);
        }
        SpecialFunction::Rcp if !ftz => {
            let quotient = decoder.output(ty)?;
            let b = decoder.input(ty)?[0];
            let op = Approximate { function: SpecialFunction::Divisor { full: true }, ..op };
            divide(decoder, op, &quotient, Input::Immediate(1f32.to_bits()), b);
        }
        _ => decoder.signature(ty, &[ty])?.scalar(Scalar::Approximate(op))?,
    }
    Ok(())
}

/// `(a × k) × RCP(b × k)`. The last multiplication is an instruction of its own, since it may fuse with an addition.
fn divide(decoder: &mut Decoder, divisor: Approximate, quotient: &[Reg], a: Input, b: Input) {
    let multiply = Float { op: Arithmetic::Mul, ty: F32, rounding: None, ftz: divisor.ftz, clamp: Clamp::None };
    let [scaled, reciprocal] = decoder.temporary(Scalar::Approximate(divisor), &[a, b]);
    decoder.emit_scalar(Scalar::Float(multiply), quotient, &[scaled.into(), reciprocal.into()]);
}

impl Approximate {
    pub(super) fn compute(self) -> Compute {
        use SpecialFunction::*;
        let hardware = if self.function == Tanh { mufu::tanh } else { mufu::ex2 };
        match (self.function, self.ty) {
            (Rcp, F64) => Compute::by_lane(rcp_f64),
            (_, F64) if self.ftz => Compute::by_lane(rsqrt_f64_seed),
            (_, F64) => Compute::by_lane(rsqrt_f64),
            (_, F16 | F16x2) => halves(move |x| truncated_f16(hardware(narrow::F16::widen(x)))),
            (_, Bf16 | Bf16x2) => halves(move |x| (hardware(narrow::Bf16::widen(x)).to_bits() >> 16) as u16),
            (Divisor { .. }, _) => Compute::prepared(
                #[inline(always)]
                move |b| (self.scale(b), mufu::rcp(b * self.scale(b))),
                #[inline(always)]
                |a, (k, reciprocal)| (if k == 1.0 { a } else { a * k }, reciprocal),
            ),
            (Ex2, _) => match InstructionSet::available().first() {
                Some(&set) => Compute::of_row(move |x| set.run(mufu::Ex2OfRow { x, ftz: self.ftz })),
                None => self.on_f32(mufu::ex2),
            },
            (Lg2, _) => self.on_f32(mufu::lg2),
            (Rcp, _) => self.on_f32(mufu::rcp),
            (Rsqrt, _) => self.on_f32(mufu::rsqrt),
            (Sqrt, _) => self.on_f32(mufu::sqrt),
            (Tanh, _) => self.on_f32(mufu::tanh),
            (Sin, _) => self.on_f32(|x| mufu::sine(turns(x), false)),
            (Cos, _) => self.on_f32(|x| mufu::sine(turns(x), true)),
        }
    }

    fn on_f32(self, hardware: fn(f32) -> f32) -> Compute {
        Compute::by_lane(move |x: f32| canonical(self.with_scaling(x, hardware)))
    }

    fn with_scaling(self, x: f32, hardware: impl Fn(f32) -> f32) -> f32 {
        self.unscale_result(x, hardware(self.scale_argument(x)))
    }

    /// Whether the argument has to be scaled. The special function unit has no subnormals, so without `.ftz` arguments
    /// and results are scaled into the normal range.
    #[inline(always)]
    fn is_scaled(self, x: f32) -> bool {
        let scales_tiny =
            matches!(self.function, SpecialFunction::Lg2 | SpecialFunction::Rsqrt | SpecialFunction::Sqrt);
        !self.ftz & (((self.function == SpecialFunction::Ex2) & (x < -126.0)) | (scales_tiny & is_tiny(x)))
    }

    #[inline(always)]
    fn scale_argument(self, x: f32) -> f32 {
        let scaled = x * if self.function == SpecialFunction::Ex2 { 0.5 } else { TWO_TO_24 };
        if self.is_scaled(x) { scaled } else { x }
    }

    #[inline(always)]
    fn unscale_result(self, x: f32, result: f32) -> f32 {
        let unscaled = match self.function {
            SpecialFunction::Ex2 => result * result,
            SpecialFunction::Lg2 => result - 24.0,
            SpecialFunction::Rsqrt => result * 4096.0,
            _ => result / 4096.0,
        };
        if self.is_scaled(x) { unscaled } else { result }
    }

    /// The factor by which both sides of a division are multiplied, to keep the divisor and its reciprocal normal.
    #[inline(always)]
    pub(crate) fn scale(self, divisor: f32) -> f32 {
        match self.function {
            _ if is_tiny(divisor) && !self.ftz => TWO_TO_24,
            SpecialFunction::Divisor { full: true } if divisor.abs() > 1.0 / f32::MIN_POSITIVE => 0.25,
            _ => 1.0,
        }
    }

    /// The result that `ptxas` folds a constant argument to, which for a division is the divisor. `ptxas` uses the
    /// correctly rounded function in place of the special function unit. The result is `None` where `ptxas` does not
    /// fold.
    pub(crate) fn of_constant(self, x: f32) -> Option<f32> {
        let ideal: fn(f64) -> f64 = match self.function {
            _ if self.ty != F32 => return None,
            SpecialFunction::Tanh => return None,
            SpecialFunction::Ex2 => f64::exp2,
            SpecialFunction::Lg2 => f64::log2,
            SpecialFunction::Rcp | SpecialFunction::Divisor { .. } => f64::recip,
            SpecialFunction::Rsqrt => |x| x.sqrt().recip(),
            SpecialFunction::Sqrt => f64::sqrt,
            SpecialFunction::Sin => f64::sin,
            SpecialFunction::Cos => f64::cos,
        };
        let x = if matches!(self.function, SpecialFunction::Divisor { .. }) { x * self.scale(x) } else { x };
        Some(self.with_scaling(x, |x| flushed(ideal(flushed(x).into()) as f32))).filter(|result| !result.is_nan())
    }
}

fn halves(effect: impl Fn(u16) -> u16 + Send + Sync + 'static) -> Compute {
    Compute::by_lane(move |x: u32| u32::from(effect(x as u16)) | u32::from(effect((x >> 16) as u16)) << 16)
}

fn truncated_f16(x: f32) -> u16 {
    let x = if x >= 65536.0 { f32::INFINITY } else { x };
    Format::F16.encode(Format::F32.decode(x.to_bits().into()), Rounding::Zero) as u16
}

/// Converts radians to turns: the product with 1/2π, rounded toward zero.
fn turns(x: f32) -> f32 {
    let product = Format::F32.decode(x.to_bits().into()).times(Format::F32.decode(0x3e22_f983));
    f32::from_bits(Format::F32.encode(product, Rounding::Zero) as u32)
}

/// Applies an f64 form of the special function unit, which reads only the high word and gives 20 bits of fraction.
fn high_word(x: u64, hardware: impl Fn(f64, i32, u32) -> Option<(f64, i32)>) -> u64 {
    const HIGH: u64 = u64::MAX << 32;
    let x = Format::F64.flushed(x & HIGH);
    let format = Format::F64;
    let exponent = (x >> 52 & 0x7ff) as i32 - 1023;
    let fraction = (x >> 29) as u32 & 0x7f_ffff;
    let sign = x & format.sign();
    match hardware(f64::from_bits(x), exponent, fraction) {
        _ if format.magnitude(x) == 0 => sign | format.infinity(),
        Some((value, shift)) if !format.is_nan(x) => {
            let magnitude =
                format.encode(format.decode(value.to_bits()).times(Number::scaled(1, shift)), Rounding::Zero);
            sign | if exponent == 1024 { 0 } else { format.flushed(magnitude) & HIGH }
        }
        _ => format.nan() & HIGH,
    }
}

fn rcp_f64(x: u64) -> u64 {
    high_word(x, |_, exponent, fraction| Some(mufu::rcp_parts(exponent, fraction)))
}

fn rsqrt_f64_seed(x: u64) -> u64 {
    high_word(x, |x, exponent, fraction| (x > 0.0).then(|| mufu::rsqrt_parts(exponent, fraction)))
}

/// The reciprocal square root, after one refinement of the special function unit's 20 bits.
fn rsqrt_f64(x: f64) -> f64 {
    match x {
        _ if x.is_nan() => f64::from_bits(Format::F64.quieted(x.to_bits())),
        _ if x < 0.0 => f64::from_bits(INVALID_F64),
        _ if x == 0.0 || x.is_infinite() => x.recip(),
        _ if x.is_subnormal() => rsqrt_f64(x * (1u64 << 54) as f64) * f64::from(1 << 27),
        _ => {
            let y = f64::from_bits(rsqrt_f64_seed(x.to_bits()));
            let error = x.mul_add(-(y * y), 1.0);
            error.mul_add(0.375, 0.5).mul_add(y * error, y)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::SpecialFunction::*;
    use super::*;
    use crate::lanes::{Lanes, Registers, Row, Slot};

    /// Σ (2x + 1) × result on an H100: over every 257th x, and over every x.
    const CHECKSUMS: [(SpecialFunction, u64, u64); 8] = [
        (Ex2, 0x39a7_5ac5_f194_6119, 0xebaa_7ccf_beca_4909),
        (Rcp, 0xa4af_4824_80d4_1b80, 0xd9ae_555f_efcf_0dea),
        (Rsqrt, 0xad4e_9f9a_a880_0b62, 0x8bcb_12f5_7164_af74),
        (Sqrt, 0xfcb4_7d91_ea35_4f8c, 0xe091_1c6f_1c2b_b1ee),
        (Lg2, 0x49b6_4504_383b_3876, 0x5660_ce8f_d702_3190),
        (Tanh, 0xfe1f_9ee5_261e_ffff, 0xfaba_a161_f857_d3c2),
        (Sin, 0x35b6_942a_980c_971d, 0xa35d_c0bb_c077_456c),
        (Cos, 0x4433_a223_357c_00d0, 0x29e4_2013_a015_b322),
    ];

    fn checksum(function: SpecialFunction, step: u64) -> u64 {
        let compute = Approximate { function, ty: F32, ftz: function != Tanh }.compute();
        let mut registers = Registers(vec![Row::ZERO]);
        let mut sum = 0u64;
        for first in (0..1 << 32).step_by(32 * step as usize) {
            let x = |lane: usize| first + lane as u64 * step;
            registers[Slot(0)] = Row::from_fn(|lane| x(lane) as u32);
            compute.run(&mut registers, &[Slot(0)], &[Slot(0)], Lanes::ALL);
            for lane in (0..32).filter(|&lane| x(lane) < 1 << 32) {
                sum = sum.wrapping_add((2 * x(lane) + 1).wrapping_mul(registers[Slot(0)][lane].into()));
            }
        }
        sum
    }

    #[test]
    fn sampled_checksums_match_the_h100() {
        for (function, sampled, _) in CHECKSUMS {
            assert_eq!(checksum(function, 257), sampled, "{function:?}");
        }
    }

    #[test]
    fn the_vector_code_of_ex2_equals_the_definition() {
        let edges = [0.0, 1.0, 126.0, 127.0, 128.0, 149.0, 150.0, 252.0, 256.0, f32::INFINITY].map(f32::to_bits);
        let near_edges = edges.iter().flat_map(|&edge| [edge, edge | 1 << 31]).map(|edge| (edge.wrapping_sub(16), 1));
        for (first, step) in near_edges.chain((0..=u32::MAX).step_by(32 * 4099).map(|first| (first, 4099))) {
            let x = &Row::from_fn(|lane| first.wrapping_add(lane as u32 * step));
            for ftz in [false, true] {
                let op = Approximate { function: Ex2, ty: F32, ftz };
                let expected = Row::from_fn(|lane| canonical(op.with_scaling(f32::from_bits(x[lane]), mufu::ex2)));
                for set in InstructionSet::available() {
                    assert_eq!(set.run(mufu::Ex2OfRow { x, ftz }), expected, "{set:?} from {first:#x}");
                }
            }
        }
    }

    #[test]
    fn a_divisor_gives_the_same_whether_or_not_all_lanes_share_it() {
        let compute = Approximate { function: Divisor { full: true }, ty: F32, ftz: false }.compute();
        let slots = [Slot(0), Slot(1)];
        for divisor in [3.0, -1e-40, 2e38, 0.0, f32::NAN].map(f32::to_bits) {
            let [shared, own] = [divisor, 1].map(|last| {
                let divisors = Row::from_fn(|lane| if lane < 31 { divisor } else { last });
                let mut registers = Registers(vec![Row::from_fn(|lane| (lane as f32).to_bits()), divisors]);
                compute.run(&mut registers, &slots, &slots, Lanes::ALL);
                slots.map(|slot| registers[slot].0)
            });
            assert!(shared[0][..31] == own[0][..31] && shared[1][..31] == own[1][..31] && shared[1][31] != own[1][31]);
        }
    }

    #[test]
    #[ignore = "takes minutes; run with --release"]
    fn full_checksums_match_the_h100() {
        for (function, _, full) in CHECKSUMS {
            assert_eq!(checksum(function, 1), full, "{function:?}");
        }
    }
}
