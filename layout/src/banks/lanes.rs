//! Sets of lanes.

use std::fmt;
use std::ops::{BitAnd, BitAndAssign, BitOr, BitOrAssign, Not};

/// The number of lanes in a warp.
pub const LANES: usize = 32;

/// A set of lanes. Iterating gives their numbers, lowest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Lanes(pub u32);

impl Lanes {
    /// No lane.
    pub const NONE: Self = Self(0);
    /// The whole warp.
    pub const ALL: Self = Self(u32::MAX);

    /// The set that holds only `lane`, which must be below 32.
    #[inline]
    pub const fn only(lane: usize) -> Self {
        Self(1 << lane)
    }

    /// The lanes `0..count`, for a count of at most 32.
    #[inline]
    pub const fn below(count: usize) -> Self {
        Self(((1u64 << count) - 1) as u32)
    }

    /// The lanes for which `test` holds.
    #[inline(always)]
    pub fn such_that(mut test: impl FnMut(usize) -> bool) -> Self {
        Self((0..LANES).fold(0, |bits, lane| bits | u32::from(test(lane)) << lane))
    }

    /// Whether the lane, which is below 32, is in the set.
    #[inline(always)]
    pub const fn has(self, lane: usize) -> bool {
        self.0 & (1 << lane) != 0
    }

    /// Whether every lane of `other` is in the set.
    #[inline]
    pub const fn covers(self, other: Self) -> bool {
        other.0 & !self.0 == 0
    }

    /// Whether the set has no lane.
    #[inline]
    pub const fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// The lowest lane.
    #[inline]
    pub const fn first(self) -> Option<usize> {
        if self.is_empty() { None } else { Some(self.0.trailing_zeros() as usize) }
    }

    /// The number of lanes.
    #[inline]
    pub const fn len(self) -> u32 {
        self.0.count_ones()
    }

    /// The lanes, lowest first.
    #[inline(always)]
    pub fn iter(mut self) -> impl Iterator<Item = usize> + Clone {
        std::iter::from_fn(move || self.first().inspect(|_| self.0 &= self.0 - 1))
    }
}

impl BitAnd for Lanes {
    type Output = Self;
    #[inline]
    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl BitOr for Lanes {
    type Output = Self;
    #[inline]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Not for Lanes {
    type Output = Self;
    #[inline]
    fn not(self) -> Self {
        Self(!self.0)
    }
}

impl BitAndAssign for Lanes {
    #[inline]
    fn bitand_assign(&mut self, other: Self) {
        self.0 &= other.0;
    }
}

impl BitOrAssign for Lanes {
    #[inline]
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

/// Writes `lane 3`, or `lanes 0-7, 12`.
impl fmt::Display for Lanes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let starts = Self(self.0 & !(self.0 << 1)).iter();
        let ends = Self(self.0 & !(self.0 >> 1)).iter();
        let runs: Vec<_> =
            starts.zip(ends).map(|(a, b)| if a == b { a.to_string() } else { format!("{a}-{b}") }).collect();
        write!(f, "{} {}", if self.len() == 1 { "lane" } else { "lanes" }, runs.join(", "))
    }
}
