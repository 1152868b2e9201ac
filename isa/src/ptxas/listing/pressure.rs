//! Register pressure: how many registers of each file some values take.

use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub};

/// Where a value is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RegisterFile {
    General,
    Predicate,
    /// A constant bank or a uniform register, of which there are enough.
    Unlimited,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Pressure {
    pub(super) registers: i32,
    pub(super) predicates: i32,
}

impl Pressure {
    /// The higher count in each file.
    pub(super) fn max(self, other: Self) -> Self {
        Self { registers: self.registers.max(other.registers), predicates: self.predicates.max(other.predicates) }
    }

    /// Whether it takes no more of any file than is free. A file that is overfull has room for nothing.
    pub(super) fn fits(self, free: Self) -> bool {
        self.registers <= free.registers.max(0) && self.predicates <= free.predicates.max(0)
    }
}

impl From<RegisterFile> for Pressure {
    fn from(file: RegisterFile) -> Self {
        Self { registers: (file == RegisterFile::General).into(), predicates: (file == RegisterFile::Predicate).into() }
    }
}

impl Add for Pressure {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self { registers: self.registers + other.registers, predicates: self.predicates + other.predicates }
    }
}

impl Sub for Pressure {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self { registers: self.registers - other.registers, predicates: self.predicates - other.predicates }
    }
}

impl AddAssign for Pressure {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sum for Pressure {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), Add::add)
    }
}
