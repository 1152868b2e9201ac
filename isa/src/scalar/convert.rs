//! `cvt`.

use super::float::fast_path::canonical;
use super::float::{Clamp, ROUNDINGS};
use super::{Compute, Scalar};
use crate::decode::Decoder;
use crate::error::Result;
use crate::float::narrow::{self, Half};
use crate::float::{Format, Number, NumberClass, Rounding, TF32_SHIFT};
use crate::ir::Input;
use crate::types::Type::{self, *};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Convert {
    /// An extension of an integer to 64 bits, of which the instruction keeps as many rows as it has outputs.
    Extend(Type),
    Number(Conversion),
    /// `cvt.pack`: `c`, then `a` and `b` clamped to the type, from the high bits to the low.
    Pack(Type),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Conversion {
    pub(crate) to: Type,
    pub(crate) from: Type,
    pub(crate) rounding: Rounding,
    /// Whether the value is rounded to an integer, as by `.rni`.
    pub(super) integral: bool,
    ftz: bool,
    pub(crate) clamp: Clamp,
    pub(crate) finite: bool,
}

const INTEGRAL: &[(&str, Rounding)] =
    &[("rni", Rounding::Nearest), ("rzi", Rounding::Zero), ("rmi", Rounding::Down), ("rpi", Rounding::Up)];
const SCALARS: &[Type] = &[U8, U16, U32, U64, S8, S16, S32, S64, F16, Bf16, F32, F64];

pub(crate) fn decode(decoder: &mut Decoder) -> Result<()> {
    if decoder.flag("pack") {
        return pack(decoder);
    }
    let to = decoder.ty(&[SCALARS, &[F16x2, Bf16x2, Tf32, E4m3x2, E5m2x2, E3m2x2, E2m3x2, E2m1x2, Ue8m0x2]].concat())?;
    let from = decoder.ty(match to {
        F16x2 => &[F32, E4m3x2, E5m2x2, E3m2x2, E2m3x2, E2m1x2],
        E4m3x2 | E5m2x2 => &[F32, F16x2],
        Ue8m0x2 => &[F32, Bf16x2],
        Bf16x2 => &[F32, Ue8m0x2],
        Tf32 | E3m2x2 | E2m3x2 | E2m1x2 => &[F32],
        _ => SCALARS,
    })?;
    let integral = if from.is_float() && (to == from || !to.is_float()) { decoder.choice(INTEGRAL) } else { None };
    let widens = from.is_float() && (to == from || to.bits() > from.bits() && !to.is_packed());
    let rounding = match integral {
        Some(rounding) => rounding,
        None if from.is_float() && !to.is_float() => decoder.require_choice(INTEGRAL)?,
        None if !to.is_float() => Rounding::Nearest,
        None if to == Ue8m0x2 => decoder.require_choice(&[("rz", Rounding::Zero), ("rp", Rounding::Up)])?,
        None if to == Tf32 && decoder.flag("rna") => Rounding::NearestAway,
        None if widens || to.bits() == 16 && from.bits() == 16 => decoder.choice(ROUNDINGS).unwrap_or_default(),
        None => decoder.require_choice(ROUNDINGS)?,
    };
    let clamps = [("sat", Clamp::Unit), ("relu", Clamp::Relu)];
    let clamp = decoder.choice(if to.is_float() { &clamps } else { &clamps[..1] });
    let ftz = decoder.flag("ftz");
    let finite = to.is_float() && decoder.flag("satfinite");
    let conversion = Conversion {
        to,
        from,
        rounding,
        integral: integral.is_some(),
        ftz,
        clamp: clamp.unwrap_or(Clamp::None),
        finite,
    };

    let target = decoder.operand()?;
    decoder.outputs = decoder.write_extended(target, to)?;
    let sources = if to.is_packed() && !from.is_packed() { 2 } else { 1 };
    for _ in 0..sources {
        let source = decoder.operand()?;
        let rows = decoder.read_low(source, from)?;
        decoder.inputs.extend(rows);
    }
    let plain = clamp.is_none() && integral.is_none() && !ftz;
    let integers = !to.is_float() && !from.is_float();
    if plain && (to == from && matches!(to, F32 | F64) || integers && to.bits() <= from.bits()) {
        decoder.inputs.truncate(to.rows());
        return decoder.scalar(Scalar::COPY);
    }
    decoder.scalar(Scalar::Convert(if plain && integers { Convert::Extend(from) } else { Convert::Number(conversion) }))
}

fn pack(decoder: &mut Decoder) -> Result<()> {
    decoder.require_flag("sat")?;
    let ty = decoder.ty(&[U16, S16, U8, S8, U4, S4, U2, S2])?;
    decoder.ty(&[S32])?;
    if ty.bits() == 16 {
        decoder.signature(B32, &[S32; 2])?.inputs.push(Input::ZERO);
    } else {
        decoder.ty(&[B32])?;
        decoder.signature(B32, &[B32; 3])?;
    }
    decoder.scalar(Scalar::Convert(Convert::Pack(ty)))
}

impl Convert {
    /// The exact conversion of a narrower float to f32.
    pub(super) fn widening(from: Type) -> Self {
        let rounding = Rounding::Nearest;
        let clamp = Clamp::None;
        Self::Number(Conversion { to: F32, from, rounding, integral: false, ftz: false, clamp, finite: false })
    }

    pub(super) fn compute(self) -> Compute {
        match self {
            Self::Extend(ty) => {
                let unused = 32 - ty.bits().min(32);
                match ty.bits() {
                    64 => Scalar::COPY.compute(2),
                    _ if ty.is_signed() => Compute::new(move |a: i32| (a << unused >> unused, a << unused >> 31)),
                    _ => Compute::new(move |a: u32| (a << unused >> unused, 0u32)),
                }
            }
            Self::Pack(ty) => Compute::by_lane(move |(a, b, c): (i32, i32, u32)| {
                let append =
                    |word: u32, x: i32| word << ty.bits() | ty.saturate(x.into()) as u32 & ((1 << ty.bits()) - 1);
                append(append(c, a), b)
            }),
            Self::Number(conversion) => conversion.fast_path().unwrap_or_else(|| conversion.exact()),
        }
    }
}

impl Conversion {
    fn exact(self) -> Compute {
        let to = self.to.element().bits();
        let from = self.from.element().bits();
        if !self.to.is_packed() {
            return Compute::by_lane(move |a: u64| self.element(a));
        }
        Compute::by_lane(move |(a, b): (u32, u32)| {
            let (high, low) = if self.from.is_packed() { (a >> from, a) } else { (a, b) };
            (self.element(high.into()) << to | self.element(low.into())) as u32
        })
    }

    /// The conversions that inner loops use, as vector code.
    fn fast_path(self) -> Option<Compute> {
        fn pair<H: Half>() -> Compute {
            Compute::new(|(a, b): (f32, f32)| u32::from(H::narrow(a)) << 16 | u32::from(H::narrow(b)))
        }
        if self.ftz || self.finite || self.clamp != Clamp::None {
            return None;
        }
        Some(match (self.to, self.from, self.rounding) {
            (F32, F16, _) => Compute::new(|a: u16| canonical(narrow::F16::widen(a))),
            (F32, Bf16, _) => Compute::new(|a: u32| a << 16),
            (F16, F32, Rounding::Nearest) => Compute::new(narrow::F16::narrow),
            (Bf16, F32, Rounding::Nearest) => Compute::new(narrow::Bf16::narrow),
            (F16x2, F32, Rounding::Nearest) => pair::<narrow::F16>(),
            (Bf16x2, F32, Rounding::Nearest) => pair::<narrow::Bf16>(),
            (Tf32, F32, Rounding::NearestAway) => Compute::new(|a: f32| {
                (a.to_bits() + if a.is_finite() { 1 << (TF32_SHIFT - 1) } else { 0 }) >> TF32_SHIFT << TF32_SHIFT
            }),
            (F32, S32, Rounding::Nearest) => Compute::new(|a: i32| a as f32),
            (F32, U32, Rounding::Nearest) => Compute::new(|a: u32| a as f32),
            (S32, F32, Rounding::Zero) => Compute::new(|a: f32| a as i32),
            (S32, F32, Rounding::Nearest) => Compute::new(|a: f32| a.round_ties_even() as i32),
            _ => return None,
        })
    }

    fn element(self, bits: u64) -> u64 {
        let to = self.to.element();
        let from = self.from.element();
        let Some(source) = from.format() else {
            let value = from.integer(bits);
            return to
                .format()
                .map_or(to.saturate(value) as u64, |target| self.rounded(target, Number::scaled(value, 0)));
        };
        // An H100 ignores `.ftz` in a conversion from f32 to f16.
        let flushes = self.ftz && to != F16 && matches!(from, F32 | Bf16);
        let bits = if flushes { source.flushed(from.integer(bits) as u64) } else { from.integer(bits) as u64 };
        let value =
            if self.integral { source.decode(bits).round_to_integer(self.rounding) } else { source.decode(bits) };
        match (to.format(), value.class) {
            (None, NumberClass::Nan) if from == F64 || to.bits() == 64 => 1 << (to.bits() - 1),
            (None, NumberClass::Nan) => 0,
            (None, _) => {
                let huge = value.class == NumberClass::Infinite || !value.is_zero() && value.leading_exponent() > 64;
                let magnitude = if huge { i128::MAX } else { (value.significand << value.exponent) as i128 };
                to.saturate(if value.negative { -magnitude } else { magnitude }) as u64
            }
            (Some(target), NumberClass::Nan) if self.clamp != Clamp::Unit => self.nan(source, target, bits),
            (Some(target), _) => self.rounded(target, value),
        }
    }

    fn rounded(self, target: Format, value: Number) -> u64 {
        let mut bits = match self.to {
            F32 if self.ftz => target.encode_flushing(value, self.rounding),
            _ => target.encode(value, self.rounding),
        };
        if self.finite && target.magnitude(bits) == target.infinity() {
            bits -= 1;
        }
        self.clamp.apply(target, bits) << if self.to == Tf32 { TF32_SHIFT } else { 0 }
    }

    /// What an H100 makes of a NaN.
    fn nan(self, source: Format, target: Format, bits: u64) -> u64 {
        match (self.to, self.from) {
            (Tf32, _) if self.rounding == Rounding::NearestAway => {
                ((bits >> TF32_SHIFT) - u64::from(self.finite)) << TF32_SHIFT
            }
            (Tf32, _) => target.nan() << TF32_SHIFT,
            (F32, Bf16) if !self.ftz => bits << 16,
            (F64, _) | (_, F64) => {
                let bits = if self.ftz && self.to == F64 { source.nan() } else { bits };
                let payload = bits << (64 - source.fraction_bits) >> (64 - target.fraction_bits);
                let sign = if bits & source.sign() == 0 { 0 } else { target.sign() };
                target.quieted(sign | target.infinity() | payload)
            }
            _ => target.nan(),
        }
    }
}
