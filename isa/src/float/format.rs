//! Binary floating-point formats, and rounding into them.

use super::{Number, NumberClass};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Rounding {
    /// `.rn`: ties to even.
    #[default]
    Nearest,
    /// `.rna`: ties away from zero.
    NearestAway,
    /// `.rz`
    Zero,
    /// `.rm`
    Down,
    /// `.rp`
    Up,
}

impl Rounding {
    /// `magnitude / 2^shift`, rounded to a whole number.
    #[inline]
    pub(crate) fn shift_right(self, negative: bool, magnitude: u128, shift: i32) -> u128 {
        if shift <= 0 {
            return magnitude << -shift;
        }
        // Magnitudes stay below 2^126, so a longer shift leaves less than a half either way.
        let shift = shift.min(127);
        let whole = magnitude >> shift;
        let rest = magnitude & ((1 << shift) - 1);
        let half = 1 << (shift - 1);
        let away = match self {
            Self::Nearest => rest > half || (rest == half && whole & 1 == 1),
            Self::NearestAway => rest >= half,
            Self::Zero => false,
            Self::Down | Self::Up => rest != 0 && negative == (self == Self::Down),
        };
        whole + u128::from(away)
    }
}

/// A tf32 is the upper 19 bits of its register.
pub(crate) const TF32_SHIFT: u32 = 13;

/// A format: a sign, a biased exponent and a fraction, in the low bits of a `u64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Format {
    exponent_bits: u32,
    pub(crate) fraction_bits: u32,
}

impl Format {
    pub(crate) const F64: Self = Self { exponent_bits: 11, fraction_bits: 52 };
    pub(crate) const F32: Self = Self { exponent_bits: 8, fraction_bits: 23 };
    pub(crate) const TF32: Self = Self { exponent_bits: 8, fraction_bits: 10 };
    pub(crate) const BF16: Self = Self { exponent_bits: 8, fraction_bits: 7 };
    pub(crate) const F16: Self = Self { exponent_bits: 5, fraction_bits: 10 };
    pub(crate) const E5M2: Self = Self { exponent_bits: 5, fraction_bits: 2 };
    /// The e4m3 format, which has no infinity. Its top exponent holds numbers, and a NaN where all fraction bits are
    /// set.
    pub(crate) const E4M3: Self = Self { exponent_bits: 4, fraction_bits: 3 };
    pub(crate) const E3M2: Self = Self { exponent_bits: 3, fraction_bits: 2 };
    pub(crate) const E2M3: Self = Self { exponent_bits: 2, fraction_bits: 3 };
    pub(crate) const E2M1: Self = Self { exponent_bits: 2, fraction_bits: 1 };
    /// The powers of two from 2<sup>−127</sup> on, and a NaN. It has no sign and no zero.
    pub(crate) const UE8M0: Self = Self { exponent_bits: 8, fraction_bits: 0 };

    /// Whether all encodings are numbers, as in the formats of 6 and 4 bits.
    #[inline(always)]
    const fn is_finite_only(self) -> bool {
        self.exponent_bits < Self::E4M3.exponent_bits
    }

    #[inline(always)]
    pub(crate) const fn sign(self) -> u64 {
        1 << (self.exponent_bits + self.fraction_bits)
    }

    /// The NaN that arithmetic gives, other than in f64: all ones but the sign.
    #[inline(always)]
    pub(crate) const fn nan(self) -> u64 {
        self.sign() - 1
    }

    /// The magnitude after the largest finite one.
    #[inline(always)]
    pub(crate) const fn infinity(self) -> u64 {
        if self.is_finite_only() {
            self.sign()
        } else if self.exponent_bits == Self::E4M3.exponent_bits {
            self.nan()
        } else {
            self.sign() - self.smallest_normal()
        }
    }

    #[inline(always)]
    pub(crate) const fn smallest_normal(self) -> u64 {
        1 << self.fraction_bits
    }

    #[inline(always)]
    pub(crate) const fn one(self) -> u64 {
        ((1 - self.min_exponent()) as u64) << self.fraction_bits
    }

    /// The exponent of the smallest normal number, which subnormals share.
    #[inline(always)]
    pub(crate) const fn min_exponent(self) -> i32 {
        2 - (1 << (self.exponent_bits - 1))
    }

    #[inline(always)]
    pub(crate) const fn magnitude(self, bits: u64) -> u64 {
        bits & self.nan()
    }

    #[inline(always)]
    pub(crate) const fn is_nan(self, bits: u64) -> bool {
        self.magnitude(bits) > self.infinity() || self.magnitude(bits) == self.nan() && !self.is_finite_only()
    }

    /// A NaN with its quiet bit set.
    pub(crate) const fn quieted(self, bits: u64) -> u64 {
        bits | self.smallest_normal() >> 1
    }

    /// Flushes a subnormal to a zero of the same sign.
    #[inline(always)]
    pub(crate) const fn flushed(self, bits: u64) -> u64 {
        if self.magnitude(bits) < self.smallest_normal() { bits & self.sign() } else { bits }
    }

    /// `.sat`: clamps to [+0, 1], and NaN becomes +0.
    #[inline(always)]
    pub(crate) fn saturated(self, bits: u64) -> u64 {
        if bits & self.sign() != 0 || self.is_nan(bits) { 0 } else { bits.min(self.one()) }
    }

    /// `.relu`: negative numbers and −0 become +0, and NaN stays.
    #[inline(always)]
    pub(crate) const fn rectified(self, bits: u64) -> u64 {
        if bits & self.sign() != 0 && !self.is_nan(bits) { 0 } else { bits }
    }

    /// A key that orders numbers, with −0 below +0.
    #[inline(always)]
    pub(crate) const fn rank(self, bits: u64) -> i64 {
        if bits & self.sign() == 0 { self.magnitude(bits) as i64 } else { !(self.magnitude(bits) as i64) }
    }

    /// The exact value. Its exponent is that of the format's last place.
    #[inline]
    pub(crate) fn decode(self, bits: u64) -> Number {
        let negative = bits & self.sign() != 0;
        let magnitude = self.magnitude(bits);
        if magnitude >= self.infinity() {
            return if self.is_nan(bits) { Number::NAN } else { Number::infinity(negative) };
        }
        if self.fraction_bits == 0 {
            return Number::new(false, 1, magnitude as i32 + self.min_exponent() - 1);
        }
        // Counting from the subnormals' exponent leaves the leading one in place.
        let binades = (magnitude >> self.fraction_bits).saturating_sub(1);
        let exponent = binades as i32 + self.min_exponent() - self.fraction_bits as i32;
        Number::new(negative, (magnitude - (binades << self.fraction_bits)).into(), exponent)
    }

    /// Rounds into this format. One without an infinity or a NaN gives its largest number for those.
    #[inline]
    pub(crate) fn encode(self, x: Number, rounding: Rounding) -> u64 {
        let sign = if x.negative { self.sign() } else { 0 };
        match x.class {
            NumberClass::Nan => self.nan(),
            _ if self.fraction_bits == 0 => self.exponent_of(x, rounding),
            NumberClass::Infinite => sign | self.infinity().min(self.nan()),
            NumberClass::Finite if x.is_zero() => sign,
            NumberClass::Finite => {
                let exponent = x.leading_exponent().max(self.min_exponent());
                let significand = self.significand(x, exponent, rounding);
                // A carry out of the significand runs on into the exponent.
                let magnitude = (((exponent - self.min_exponent()) as u128) << self.fraction_bits) + significand;
                // An overflow gives infinity in the roundings that take 3/4 up to 1, and otherwise the largest finite
                // number.
                let rounds_away = rounding.shift_right(x.negative, 3, 2) == 1 && !self.is_finite_only();
                sign | magnitude.min((self.infinity() - u64::from(!rounds_away)).into()) as u64
            }
        }
    }

    /// Rounds a magnitude into a format that has only an exponent.
    fn exponent_of(self, x: Number, rounding: Rounding) -> u64 {
        if x.class != NumberClass::Finite || x.is_zero() {
            return if x.is_zero() { 0 } else { self.nan() };
        }
        let exponent = x.leading_exponent();
        let carry = self.significand(Number { negative: false, ..x }, exponent, rounding) as i32 >> 1;
        (exponent + carry + 1 - self.min_exponent()).clamp(0, self.nan() as i32) as u64
    }

    /// Rounds as `.ftz` does: to zero if the result, rounded to full precision with an unbounded exponent, is below
    /// the smallest normal number.
    pub(crate) fn encode_flushing(self, x: Number, rounding: Rounding) -> u64 {
        if x.class == NumberClass::Finite && !x.is_zero() {
            let carry = self.significand(x, x.leading_exponent(), rounding) >> (self.fraction_bits + 1);
            if x.leading_exponent() + (carry as i32) < self.min_exponent() {
                return self.encode(Number::zero(x.negative), rounding);
            }
        }
        self.encode(x, rounding)
    }

    /// `x` rounded to a whole number of ulps, for a result whose leading bit has `exponent`.
    #[inline]
    fn significand(self, x: Number, exponent: i32, rounding: Rounding) -> u128 {
        rounding.shift_right(x.negative, x.significand, exponent - self.fraction_bits as i32 - x.exponent)
    }
}
