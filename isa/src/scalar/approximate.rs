//! The `.approx` instructions and `div.full`: the code that `ptxas` puts around the special function unit.

use super::float::quick::{canonical, flushed};
use super::float::{Arithmetic, Clamp, Float, INVALID_F64};
use super::{Compute, Scalar};
use crate::decode::Decoder;
use crate::error::Result;
use crate::float::mufu::{self, is_tiny};
use crate::float::narrow::{self, Half};
use crate::float::{Format, Number, Rounding};
use crate::ir::{Input, Reg};
use crate::types::Type::{self, *};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Approximate {
    pub(crate) function: Function,
    pub(crate) ty: Type,
    pub(crate) ftz: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Function {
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

pub(crate) fn decode(d: &mut Decoder) -> Result<()> {
    let full = d.opcode == "div" && d.flag("full");
    if !full {
        d.demand("approx")?;
    }
    let halves = &[F32, F16, F16x2, Bf16, Bf16x2];
    let (function, types): (Function, &[Type]) = match d.opcode {
        "ex2" => (Function::Ex2, halves),
        "tanh" => (Function::Tanh, halves),
        "rcp" => (Function::Rcp, &[F32, F64]),
        "rsqrt" => (Function::Rsqrt, &[F32, F64]),
        "lg2" => (Function::Lg2, &[F32]),
        "sqrt" => (Function::Sqrt, &[F32]),
        "sin" => (Function::Sin, &[F32]),
        "cos" => (Function::Cos, &[F32]),
        _ => (Function::Divisor { full }, &[F32]),
    };
    let ty = d.ty(types)?;
    let ftz = match (function, ty) {
        (Function::Rcp, F64) | (Function::Ex2, Bf16 | Bf16x2) => d.required(&[("ftz", true)])?,
        (Function::Tanh, _) | (_, F16 | F16x2) => false,
        _ => d.flag("ftz"),
    };
    let op = Approximate { function, ty, ftz };
    match function {
        Function::Divisor { .. } => {
            let (quotient, a, b) = (d.output(ty)?, d.input(ty)?[0], d.input(ty)?[0]);
            divide(d, op, &quotient, a, b);
        }
        Function::Rcp if !ftz => {
            let (quotient, b) = (d.output(ty)?, d.input(ty)?[0]);
            let op = Approximate { function: Function::Divisor { full: true }, ..op };
            divide(d, op, &quotient, Input::Immediate(1f32.to_bits()), b);
        }
        _ => d.signature(ty, &[ty])?.scalar(Scalar::Approximate(op))?,
    }
    Ok(())
}

/// `(a × k) × RCP(b × k)`. The last multiplication is an instruction of its own, since it may fuse with an addition.
fn divide(d: &mut Decoder, divisor: Approximate, quotient: &[Reg], a: Input, b: Input) {
    let multiply = Float { op: Arithmetic::Mul, ty: F32, rounding: None, ftz: divisor.ftz, clamp: Clamp::None };
    let [scaled, reciprocal] = d.temporary(Scalar::Approximate(divisor), &[a, b]);
    d.emit_scalar(Scalar::Float(multiply), quotient, &[scaled.into(), reciprocal.into()]);
}

impl Approximate {
    pub(super) fn compute(self) -> Compute {
        use Function::*;
        let unit = if self.function == Tanh { mufu::tanh } else { mufu::ex2 };
        match (self.function, self.ty) {
            (Rcp, F64) => Compute::by_lane(rcp_f64),
            (_, F64) if self.ftz => Compute::by_lane(rsqrt_f64_seed),
            (_, F64) => Compute::by_lane(rsqrt_f64),
            (_, F16 | F16x2) => halves(move |x| truncated_f16(unit(narrow::F16::widen(x)))),
            (_, Bf16 | Bf16x2) => halves(move |x| (unit(narrow::Bf16::widen(x)).to_bits() >> 16) as u16),
            (Divisor { .. }, _) => Compute::prepared(
                #[inline(always)]
                move |b| (self.scale(b), mufu::rcp(b * self.scale(b))),
                #[inline(always)]
                |a, (k, reciprocal)| (if k == 1.0 { a } else { a * k }, reciprocal),
            ),
            (Ex2, _) => Compute::new(
                #[inline(always)]
                move |x: f32| {
                    // A constant function lets the compiler drop the other cases.
                    let op = Self { function: Ex2, ..self };
                    canonical(op.after(x, mufu::ex2(op.before(x))))
                },
            ),
            (Lg2, _) => self.single(mufu::lg2),
            (Rcp, _) => self.single(mufu::rcp),
            (Rsqrt, _) => self.single(mufu::rsqrt),
            (Sqrt, _) => self.single(mufu::sqrt),
            (Tanh, _) => self.single(mufu::tanh),
            (Sin, _) => self.single(|x| mufu::sine(turns(x), false)),
            (Cos, _) => self.single(|x| mufu::sine(turns(x), true)),
        }
    }

    fn single(self, unit: fn(f32) -> f32) -> Compute {
        Compute::by_lane(move |x: f32| canonical(self.around(x, unit)))
    }

    fn around(self, x: f32, unit: impl Fn(f32) -> f32) -> f32 {
        self.after(x, unit(self.before(x)))
    }

    /// The unit knows no subnormals, so without `.ftz` arguments and results are scaled past them.
    #[inline(always)]
    fn is_scaled(self, x: f32) -> bool {
        let scales_tiny = matches!(self.function, Function::Lg2 | Function::Rsqrt | Function::Sqrt);
        !self.ftz & (((self.function == Function::Ex2) & (x < -126.0)) | (scales_tiny & is_tiny(x)))
    }

    #[inline(always)]
    fn before(self, x: f32) -> f32 {
        let scaled = x * if self.function == Function::Ex2 { 0.5 } else { TWO_TO_24 };
        if self.is_scaled(x) { scaled } else { x }
    }

    #[inline(always)]
    fn after(self, x: f32, result: f32) -> f32 {
        let unscaled = match self.function {
            Function::Ex2 => result * result,
            Function::Lg2 => result - 24.0,
            Function::Rsqrt => result * 4096.0,
            _ => result / 4096.0,
        };
        if self.is_scaled(x) { unscaled } else { result }
    }

    /// What both sides of a division are multiplied by, to keep the divisor and its reciprocal normal.
    #[inline(always)]
    pub(crate) fn scale(self, divisor: f32) -> f32 {
        match self.function {
            _ if is_tiny(divisor) && !self.ftz => TWO_TO_24,
            Function::Divisor { full: true } if divisor.abs() > 1.0 / f32::MIN_POSITIVE => 0.25,
            _ => 1.0,
        }
    }

    /// What `ptxas` makes of a constant argument (for a division: of the divisor). It puts the correctly rounded
    /// function in the unit's place. `None` where it leaves the work to the unit.
    pub(crate) fn of_constant(self, x: f32) -> Option<f32> {
        let ideal: fn(f64) -> f64 = match self.function {
            _ if self.ty != F32 => return None,
            Function::Tanh => return None,
            Function::Ex2 => f64::exp2,
            Function::Lg2 => f64::log2,
            Function::Rcp | Function::Divisor { .. } => f64::recip,
            Function::Rsqrt => |x| x.sqrt().recip(),
            Function::Sqrt => f64::sqrt,
            Function::Sin => f64::sin,
            Function::Cos => f64::cos,
        };
        let x = if matches!(self.function, Function::Divisor { .. }) { x * self.scale(x) } else { x };
        Some(self.around(x, |x| flushed(ideal(flushed(x).into()) as f32))).filter(|result| !result.is_nan())
    }
}

fn halves(effect: impl Fn(u16) -> u16 + Send + Sync + 'static) -> Compute {
    Compute::by_lane(move |x: u32| u32::from(effect(x as u16)) | u32::from(effect((x >> 16) as u16)) << 16)
}

fn truncated_f16(x: f32) -> u16 {
    let x = if x >= 65536.0 { f32::INFINITY } else { x };
    Format::F16.encode(Format::F32.decode(x.to_bits().into()), Rounding::Zero) as u16
}

/// Radians times 1/2π, rounded toward zero.
fn turns(x: f32) -> f32 {
    let product = Format::F32.decode(x.to_bits().into()).times(Format::F32.decode(0x3e22_f983));
    f32::from_bits(Format::F32.encode(product, Rounding::Zero) as u32)
}

/// The f64 forms of the unit read only the high word, and give 20 bits of fraction.
fn high_word(x: u64, unit: impl Fn(f64, i32, u32) -> Option<(f64, i32)>) -> u64 {
    const HIGH: u64 = u64::MAX << 32;
    let (x, format) = (Format::F64.flushed(x & HIGH), Format::F64);
    let (exponent, fraction) = ((x >> 52 & 0x7ff) as i32 - 1023, (x >> 29) as u32 & 0x7f_ffff);
    let sign = x & format.sign();
    match unit(f64::from_bits(x), exponent, fraction) {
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

/// One step of refinement from the unit's 20 bits.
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
    use super::Function::*;
    use super::*;
    use crate::lanes::{Lanes, Registers, Row, Slot};

    /// Σ (2x + 1) × result on an H100: over every 257th x, and over every x.
    const CHECKSUMS: [(Function, u64, u64); 8] = [
        (Ex2, 0x39a7_5ac5_f194_6119, 0xebaa_7ccf_beca_4909),
        (Rcp, 0xa4af_4824_80d4_1b80, 0xd9ae_555f_efcf_0dea),
        (Rsqrt, 0xad4e_9f9a_a880_0b62, 0x8bcb_12f5_7164_af74),
        (Sqrt, 0xfcb4_7d91_ea35_4f8c, 0xe091_1c6f_1c2b_b1ee),
        (Lg2, 0x49b6_4504_383b_3876, 0x5660_ce8f_d702_3190),
        (Tanh, 0xfe1f_9ee5_261e_ffff, 0xfaba_a161_f857_d3c2),
        (Sin, 0x35b6_942a_980c_971d, 0xa35d_c0bb_c077_456c),
        (Cos, 0x4433_a223_357c_00d0, 0x29e4_2013_a015_b322),
    ];

    fn checksum(function: Function, step: u64) -> u64 {
        let compute = Approximate { function, ty: F32, ftz: function != Tanh }.compute();
        let (mut registers, mut sum) = (Registers(vec![Row::ZERO]), 0u64);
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
