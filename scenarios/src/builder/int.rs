//! Integers that a kernel computes from its thread, its block and its loop counters.
//!
//! An [`Int`] is kept as a sum of multiples of terms, each with a known range. Division, remainders and swizzles take
//! out whatever they cannot affect. With `t` a thread of 128 and `v < 8`, the offset `64·(t / 8) + 8·(t % 8) + v` under
//! `Swizzle<3,3,3>` becomes `512·(t / 64) + 8·swizzle(…) + v`. So the sum itself proves that eight elements lie together
//! and are aligned, and `v` ends up as the constant of an address.

use std::collections::BTreeMap;
use std::ops::{Add, Div, Mul, Rem, Sub};
use std::sync::Arc;

use lanescope_layout::{Layout, Swizzle};

use super::MAX_DEPTH;
use crate::{Result, refuse};

/// Terms share their operands, so one of little depth can still be huge to compare and to emit.
const MAX_SIZE: usize = 1 << 14;

/// An integer that may be known only when the kernel runs. It has `+` and `-`, and `*`, `/` and `%` by constants, which
/// round down. It costs no instruction until it is used, and then it is computed outside as many loops as possible.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Int {
    /// The terms, with their factors, none of which is zero.
    pub(super) terms: BTreeMap<Arc<Term>, i64>,
    pub(super) constant: i64,
}

/// A number from 0 to `max`.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Term {
    pub(super) kind: TermKind,
    max: i64,
    /// The number of terms that it is made of, counting each as often as it occurs.
    size: usize,
    depth: usize,
}

/// How a [`Term`] is computed. No operand is ever negative.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum TermKind {
    /// A special register, or the address of a variable.
    Symbol(&'static str),
    /// The register of a loop counter or of a loaded number, and the id of the scope in which it has that value.
    Counter(String, usize),
    Quotient(Int, i64),
    Remainder(Int, i64),
    /// A swizzled index, with the mask of the bits that are read, and how far to the right they go.
    Swizzled(Int, i64, i32),
    Min(Int, i64),
    /// A number whose range an enclosing branch has narrowed.
    Narrowed(Int),
    /// Operators cannot fail, so the error passes through them and waits for the first use. It has no other term
    /// beside it.
    Invalid(&'static str),
}

impl Int {
    pub(super) fn term(kind: TermKind, max: i64) -> Self {
        let (size, depth) = match &kind {
            TermKind::Symbol(_) | TermKind::Counter(..) | TermKind::Invalid(_) => (1, 0),
            TermKind::Quotient(x, _)
            | TermKind::Remainder(x, _)
            | TermKind::Swizzled(x, ..)
            | TermKind::Min(x, _)
            | TermKind::Narrowed(x) => {
                if x.error().is_some() {
                    return x.clone();
                }
                x.terms.keys().fold((1, 1), |(size, depth), term| (size + term.size, depth.max(term.depth + 1)))
            }
        };
        if size > MAX_SIZE || depth > MAX_DEPTH {
            return Self::invalid("has too many divisions within each other");
        }
        let term = (max > 0).then(|| (Arc::new(Term { kind, max, size, depth }), 1));
        Self { terms: term.into_iter().collect(), constant: 0 }
    }

    fn invalid(why: &'static str) -> Self {
        Self::term(TermKind::Invalid(why), i32::MAX.into())
    }

    fn error(&self) -> Option<&'static str> {
        if let TermKind::Invalid(why) = self.single_term()? { Some(why) } else { None }
    }

    /// The range of an invalid number means nothing, so this comes before any decision by it.
    pub(super) fn require_valid(&self) -> Result<()> {
        self.error().map_or(Ok(()), |why| refuse!("an index {why}"))
    }

    /// Refuses an index into `name` unless it provably lies in `0..extent`.
    pub(super) fn require_within(&self, name: &str, extent: i64) -> Result<()> {
        self.require_valid()?;
        let (low, high) = self.range();
        if low < 0 || high >= extent {
            refuse!("an index into `{name}` runs from {low} to {high}, but must stay within 0..{extent}");
        }
        Ok(())
    }

    fn add_multiple(mut self, other: &Self, times: i64) -> Self {
        if let Some(why) = self.error().or(other.error()) {
            return Self::invalid(why);
        }
        let mut combine = || {
            for (term, factor) in &other.terms {
                let sum = factor.checked_mul(times)?.checked_add(self.terms.remove(term).unwrap_or(0))?;
                if sum != 0 {
                    self.terms.insert(term.clone(), sum);
                }
            }
            self.constant = other.constant.checked_mul(times)?.checked_add(self.constant)?;
            let (low, high) = self.range();
            (low.unsigned_abs().max(high.unsigned_abs()) < 1 << 60).then_some(())
        };
        combine().map_or_else(|| Self::invalid("overflows"), |()| self)
    }

    /// The lowest and the highest value that it can have.
    pub(super) fn range(&self) -> (i64, i64) {
        self.terms.iter().fold((self.constant, self.constant), |(low, high), (term, factor)| {
            let reach = factor.saturating_mul(term.max);
            (low.saturating_add(reach.min(0)), high.saturating_add(reach.max(0)))
        })
    }

    pub(super) fn as_constant(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.constant)
    }

    pub(super) fn is_multiple_of(&self, n: i64) -> bool {
        self.terms.values().chain([&self.constant]).all(|factor| factor % n == 0)
    }

    /// The smaller of this number and `limit`.
    pub fn at_most(&self, limit: i64) -> Self {
        match self.range() {
            _ if self.error().is_some() => self.clone(),
            (_, high) if high <= limit => self.clone(),
            (low, _) if low >= limit => limit.into(),
            (low, _) => {
                Self::term(TermKind::Min(self - low, limit.saturating_sub(low)), limit.saturating_sub(low)) + low
            }
        }
    }

    /// The larger of this number and `limit`.
    pub fn at_least(&self, limit: i64) -> Self {
        (self * -1).at_most(limit.saturating_neg()) * -1
    }

    /// The smaller of two numbers.
    pub fn lesser(&self, other: &Self) -> Self {
        match other.as_constant() {
            Some(limit) => self.at_most(limit),
            None => (self - other).at_most(0) + other,
        }
    }

    /// This number, with its range cut off at `max`. The caller knows that it does not exceed that.
    pub(super) fn narrowed(&self, max: i64) -> Self {
        let (low, high) = self.range();
        if high <= max { self.clone() } else { Self::term(TermKind::Narrowed(self - low), max - low) + low }
    }

    /// `(q, r)` with `self = n·q + r`, where `q` has the terms that `n` divides, and the lowest `r` is in `0..n`.
    fn split(&self, n: i64) -> (Self, Self) {
        let mut whole = Self::default();
        let mut rest = Self::from(self.constant);
        for (term, &factor) in &self.terms {
            let (part, factor) = if factor % n == 0 { (&mut whole, factor / n) } else { (&mut rest, factor) };
            part.terms.insert(term.clone(), factor);
        }
        let carried = rest.range().0.div_euclid(n);
        (whole + carried, rest.add_multiple(&carried.into(), -n))
    }

    /// `(g, q, r)` with `self = g·q + r` and `r` always below `g`, for the largest such divisor `g` of `n`.
    fn split_exactly(&self, n: i64) -> (i64, Self, Self) {
        let mut divisors: Vec<_> = self.terms.values().map(|&factor| gcd(factor, n)).collect();
        divisors.sort_unstable();
        let exact = |g: i64| Some(self.split(g)).filter(|(_, rest)| rest.range().1 < g).map(|(q, r)| (g, q, r));
        [n].into_iter().chain(divisors.into_iter().rev()).find_map(exact).unwrap_or((1, self.clone(), 0.into()))
    }

    fn single_term(&self) -> Option<&TermKind> {
        let (term, &factor) = self.terms.first_key_value()?;
        (self.terms.len() == 1 && factor == 1 && self.constant == 0).then_some(&term.kind)
    }

    fn divided(&self, n: i64) -> (Self, Self) {
        if n < 1 {
            return [(); 2].map(|()| Self::invalid("is divided by a number below 1")).into();
        }
        let (whole, rest) = self.split(n);
        if let Some(why) = self.error().or(rest.error()) {
            return [(); 2].map(|()| Self::invalid(why)).into();
        }
        let (g, upper, lower) = rest.split_exactly(n);
        let n = n / g;
        let max = upper.range().1;
        let (quotient, remainder) = match upper.single_term() {
            _ if max < n => (0.into(), upper),
            Some(TermKind::Remainder(x, m)) if m % n == 0 => (x / n % (m / n), x % n),
            Some(TermKind::Quotient(x, m)) => (
                Self::term(TermKind::Quotient(x.clone(), m * n), max / n),
                Self::term(TermKind::Remainder(upper, n), n - 1),
            ),
            _ => (
                Self::term(TermKind::Quotient(upper.clone(), n), max / n),
                Self::term(TermKind::Remainder(upper, n), n - 1),
            ),
        };
        (whole + quotient, remainder * g + lower)
    }

    /// A digit for each extent, the first fastest. The last takes all that is left.
    pub(super) fn digits(&self, extents: &[i64]) -> Vec<Self> {
        let mut below = 1;
        let digit = |(i, &extent)| {
            let upper = self / below;
            below *= extent;
            if i + 1 < extents.len() { upper % extent } else { upper }
        };
        extents.iter().enumerate().map(digit).collect()
    }

    /// The offset that `layout` has at this index.
    pub(super) fn apply_layout(&self, layout: &Layout) -> Self {
        let digits = self.digits(&layout.shape().leaves()).into_iter().zip(layout.stride().leaves());
        digits.fold(Self::default(), |sum, (digit, stride)| sum.add_multiple(&digit, stride))
    }

    /// This offset after `swizzle`.
    pub(super) fn swizzled(&self, swizzle: Swizzle) -> Self {
        let bits = swizzle.bits();
        let base = swizzle.base();
        let shift = swizzle.shift();
        let period = swizzle.period();
        let read = ((1 << bits) - 1) << base << shift.max(0);
        let changed = 1i64 << (base + bits) << -shift.min(0);
        let (whole, rest) = self.split(period);
        if let Some(constant) = rest.as_constant() {
            return whole * period + swizzle.apply(constant);
        }
        if read == 0 || rest.range().1 < read & -read {
            return self.clone();
        }
        let (g, upper, lower) = rest.split_exactly(1 << base);
        let max = upper.range().1 | (changed / g - 1);
        whole * period + Self::term(TermKind::Swizzled(upper, read / g, shift), max) * g + lower
    }
}

pub(crate) fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a.abs() } else { gcd(b, a % b) }
}

/// The first multiple of `unit` from `x` on.
pub(crate) fn round_up(x: i64, unit: i64) -> i64 {
    x + (-x).rem_euclid(unit)
}

impl From<i64> for Int {
    fn from(constant: i64) -> Self {
        Self { terms: BTreeMap::new(), constant }
    }
}

impl From<&Int> for Int {
    fn from(other: &Self) -> Self {
        other.clone()
    }
}

macro_rules! operators {
    ($($type:ty),+) => {$(
        impl<T: Into<Int>> Add<T> for $type {
            type Output = Int;

            fn add(self, other: T) -> Int {
                Int::from(self).add_multiple(&other.into(), 1)
            }
        }

        impl<T: Into<Int>> Sub<T> for $type {
            type Output = Int;

            fn sub(self, other: T) -> Int {
                Int::from(self).add_multiple(&other.into(), -1)
            }
        }

        impl Mul<i64> for $type {
            type Output = Int;

            fn mul(self, n: i64) -> Int {
                Int::default().add_multiple(&self, n)
            }
        }

        impl Div<i64> for $type {
            type Output = Int;

            fn div(self, n: i64) -> Int {
                self.divided(n).0
            }
        }

        impl Rem<i64> for $type {
            type Output = Int;

            fn rem(self, n: i64) -> Int {
                self.divided(n).1
            }
        }
    )+};
}

operators!(Int, &Int);

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn value(int: &Int, thread: i64) -> i64 {
        let term = |term: &Term| {
            let operand = |x: &Int| Some(value(x, thread)).filter(|&x| x >= 0).unwrap();
            let result = match &term.kind {
                TermKind::Symbol(_) => thread,
                TermKind::Quotient(x, n) => operand(x) / n,
                TermKind::Remainder(x, n) => operand(x) % n,
                TermKind::Min(x, n) => operand(x).min(*n),
                TermKind::Swizzled(x, mask, shift) => {
                    operand(x) ^ ((operand(x) & mask) >> shift.max(&0) << -shift.min(&0))
                }
                other => panic!("{other:?}"),
            };
            assert!((0..=term.max).contains(&result));
            result
        };
        int.constant + int.terms.iter().map(|(t, factor)| term(t) * factor).sum::<i64>()
    }

    #[test]
    fn simplifying_changes_no_value() {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
        for _ in 0..1500 {
            let mut samples = vec![(Int::term(TermKind::Symbol("t"), 95), (0..96).collect::<Vec<i64>>())];
            for _ in 0..7 {
                let [(a, xs), (b, ys)] = [(); 2].map(|()| samples[random.random_range(0..samples.len())].clone());
                let n = [1, 2, 3, 4, 6, 8, 16, 24, 64][random.random_range(0..9)];
                let shift = [2, 3, -2][random.random_range(0..3)];
                let swizzle = Swizzle::new(random.random_range(0..3), random.random_range(0..4), shift).unwrap();
                let (int, plain): (Int, &dyn Fn(i64, i64) -> i64) = match random.random_range(0..9) {
                    0 => (a * n + b, &|x, y| x * n + y),
                    1 => (a - b + n, &|x, y| x - y + n),
                    2 => (a * n, &|x, _| x * n),
                    3 => (a / n, &|x, _| x.div_euclid(n)),
                    4 => (a % n, &|x, _| x.rem_euclid(n)),
                    5 => (a.at_most(n), &|x, _| x.min(n)),
                    6 => (a.at_least(n), &|x, _| x.max(n)),
                    7 => (a.lesser(&b), &|x, y| x.min(y)),
                    _ => (a.swizzled(swizzle), &|x, _| swizzle.apply(x)),
                };
                let expected: Vec<_> = xs.iter().zip(&ys).map(|(&x, &y)| plain(x, y)).collect();
                assert_eq!((0..96).map(|thread| value(&int, thread)).collect::<Vec<_>>(), expected, "{int:?}");
                samples.push((int, expected));
            }
        }
    }

    #[test]
    fn a_swizzled_vector_stays_together() {
        let thread = Int::term(TermKind::Symbol("t"), 127);
        let at = |v: i64| (&thread / 8 * 64 + &thread % 8 * 8 + v).swizzled(Swizzle::new(3, 3, 3).unwrap());
        assert!(at(0).is_multiple_of(8));
        assert_eq!([7, 8, 1024].map(|v| (at(v) - at(0)).as_constant()), [Some(7), None, Some(1024)]);
    }
}
