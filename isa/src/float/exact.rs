//! Arithmetic that is exact up to the one rounding that follows it.
//!
//! A result that does not fit keeps far more bits than any format has, and sets its lowest bit, the sticky bit, if
//! anything was lost below. Rounding such a number gives what rounding the true result would.

use super::Rounding;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NumberClass {
    Finite,
    Infinite,
    Nan,
}

/// ±`significand` × 2^`exponent`, an infinity or NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Number {
    pub(crate) class: NumberClass,
    pub(crate) negative: bool,
    pub(crate) significand: u128,
    pub(crate) exponent: i32,
}

impl Number {
    pub(crate) const NAN: Self = Self { class: NumberClass::Nan, ..Self::ONE };
    pub(crate) const ONE: Self = Self::new(false, 1, 0);

    pub(crate) const fn new(negative: bool, significand: u128, exponent: i32) -> Self {
        Self { class: NumberClass::Finite, negative, significand, exponent }
    }

    pub(crate) const fn zero(negative: bool) -> Self {
        Self::new(negative, 0, 0)
    }

    pub(crate) const fn infinity(negative: bool) -> Self {
        Self { class: NumberClass::Infinite, negative, ..Self::ONE }
    }

    /// `n` × 2^`exponent`
    pub(crate) const fn scaled(n: i128, exponent: i32) -> Self {
        Self::new(n < 0, n.unsigned_abs(), exponent)
    }

    pub(crate) const fn is_zero(self) -> bool {
        self.significand == 0
    }

    /// The exponent of the highest set bit.
    pub(crate) const fn leading_exponent(self) -> i32 {
        self.exponent + 127 - self.significand.leading_zeros() as i32
    }

    pub(crate) const fn negated(self) -> Self {
        Self { negative: !self.negative, ..self }
    }

    /// The same nonzero number with its highest set bit shifted left to position `bit`.
    const fn normalized_to(self, bit: i32) -> Self {
        let shift = bit - (self.leading_exponent() - self.exponent);
        Self::new(self.negative, self.significand << shift, self.exponent - shift)
    }

    #[inline]
    pub(crate) fn times(self, other: Self) -> Self {
        let negative = self.negative != other.negative;
        match (self.class, other.class) {
            (NumberClass::Finite, NumberClass::Finite) => {
                Self::new(negative, self.significand * other.significand, self.exponent + other.exponent)
            }
            (NumberClass::Nan, _) | (_, NumberClass::Nan) => Self::NAN,
            _ if self.is_zero() || other.is_zero() => Self::NAN,
            _ => Self::infinity(negative),
        }
    }

    /// The sum of two numbers of at most 106 bits. `rounding` only decides the sign of a zero.
    pub(crate) fn plus(self, other: Self, rounding: Rounding) -> Self {
        let signs_differ = self.negative != other.negative;
        let cancelled = Self::zero(rounding == Rounding::Down);
        match (self.class, other.class) {
            (NumberClass::Nan, _) | (_, NumberClass::Nan) => return Self::NAN,
            (NumberClass::Infinite, NumberClass::Infinite) if signs_differ => return Self::NAN,
            (NumberClass::Infinite, _) => return self,
            (_, NumberClass::Infinite) => return other,
            _ if self.is_zero() && other.is_zero() && signs_differ => return cancelled,
            _ if other.is_zero() => return self,
            _ if self.is_zero() => return other,
            _ => {}
        }
        let a = self.normalized_to(124);
        let b = other.normalized_to(124);
        let (large, small) = if (a.exponent, a.significand) >= (b.exponent, b.significand) { (a, b) } else { (b, a) };
        let shift = (large.exponent - small.exponent).min(127);
        let aligned = small.significand >> shift | u128::from((small.significand.trailing_zeros() as i32) < shift);
        match if signs_differ { large.significand - aligned } else { large.significand + aligned } {
            0 => cancelled,
            significand => Self { significand, ..large },
        }
    }

    /// The quotient of two numbers of at most 53 bits.
    pub(crate) fn divided_by(self, other: Self) -> Self {
        let negative = self.negative != other.negative;
        match (self.class, other.class) {
            (NumberClass::Nan, _) | (_, NumberClass::Nan) | (NumberClass::Infinite, NumberClass::Infinite) => Self::NAN,
            _ if self.is_zero() && other.is_zero() => Self::NAN,
            _ if self.class == NumberClass::Infinite || other.is_zero() => Self::infinity(negative),
            _ if self.is_zero() || other.class == NumberClass::Infinite => Self::zero(negative),
            _ => {
                let a = self.normalized_to(124);
                let sticky = u128::from(!a.significand.is_multiple_of(other.significand));
                Self::new(negative, (a.significand / other.significand) | sticky, a.exponent - other.exponent)
            }
        }
    }

    pub(crate) fn sqrt(self) -> Self {
        match self.class {
            _ if self.is_zero() => self,
            _ if self.negative => Self::NAN,
            NumberClass::Finite => {
                let x = self.normalized_to(124 + (self.leading_exponent() & 1));
                let root = x.significand.isqrt();
                Self::new(false, root | u128::from(root * root != x.significand), x.exponent / 2)
            }
            _ => self,
        }
    }

    /// Rounded to a whole number, with an exponent of at least 0. A zero keeps the sign.
    pub(crate) fn round_to_integer(self, rounding: Rounding) -> Self {
        match self.exponent {
            0.. => self,
            _ => Self::new(self.negative, rounding.shift_right(self.negative, self.significand, -self.exponent), 0),
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::float::Format;

    /// The host's IEEE arithmetic is the oracle for rounding to nearest, and brackets the directed roundings.
    #[test]
    fn f64_arithmetic_agrees_with_the_host() {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
        for _ in 0..100_000 {
            let exponents = [0..2, 1000..1050, 1022..1025, 2040..2048, 0..2048][random.random_range(0..5)].clone();
            let [a, b, c] = [(); 3].map(|()| {
                let sparse = random.random::<u64>() & (u64::MAX << random.random_range(0..53));
                f64::from_bits(sparse & !(0x7ff << 52) | random.random_range(exponents.clone()) << 52)
            });
            let [x, y, z] = [a, b, c].map(|value| Format::F64.decode(value.to_bits()));
            let nearest = Rounding::Nearest;
            for (exact, host) in [
                (x.plus(y, nearest), a + b),
                (x.times(y), a * b),
                (x.times(y).plus(z, nearest), a.mul_add(b, c)),
                (x.divided_by(y), a / b),
                (x.sqrt(), a.sqrt()),
                (x.round_to_integer(nearest), a.round_ties_even()),
            ] {
                let rounded = |rounding| f64::from_bits(Format::F64.encode(exact, rounding));
                if host.is_nan() {
                    assert!(rounded(nearest).is_nan());
                    continue;
                }
                assert_eq!(rounded(nearest).to_bits(), host.to_bits(), "{a:e} {b:e} {c:e}");
                let (down, up) = (rounded(Rounding::Down), rounded(Rounding::Up));
                assert!((down == host || up == host) && (up == down || up == down.next_up()));
            }
        }
    }
}
