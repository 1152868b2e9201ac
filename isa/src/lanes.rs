//! Lanes, sets of lanes, and registers as they lie in a warp.

use std::fmt;
use std::ops::{BitAnd, BitAndAssign, BitOr, BitOrAssign, Index, IndexMut, Not};

use bytemuck::{Pod, Zeroable};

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

    /// Just that lane.
    pub const fn only(lane: usize) -> Self {
        Self(1 << lane)
    }

    /// The lanes `0..count`, for a count of at most 32.
    pub const fn below(count: usize) -> Self {
        Self(((1u64 << count) - 1) as u32)
    }

    /// The lanes for which `test` holds.
    #[inline(always)]
    pub fn such_that(mut test: impl FnMut(usize) -> bool) -> Self {
        Self((0..LANES).fold(0, |bits, lane| bits | u32::from(test(lane)) << lane))
    }

    /// Whether the lane is in the set.
    #[inline(always)]
    pub const fn has(self, lane: usize) -> bool {
        self.0 & (1 << lane) != 0
    }

    /// Whether every lane of `other` is in the set.
    pub const fn covers(self, other: Self) -> bool {
        other.0 & !self.0 == 0
    }

    /// Whether the set has no lane.
    pub const fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// The lowest lane.
    pub const fn first(self) -> Option<usize> {
        if self.is_empty() { None } else { Some(self.0.trailing_zeros() as usize) }
    }

    /// The number of lanes.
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
    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl BitOr for Lanes {
    type Output = Self;
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Not for Lanes {
    type Output = Self;
    fn not(self) -> Self {
        Self(!self.0)
    }
}

impl BitAndAssign for Lanes {
    fn bitand_assign(&mut self, other: Self) {
        self.0 &= other.0;
    }
}

impl BitOrAssign for Lanes {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

/// `lane 3`, or `lanes 0-7, 12`.
impl fmt::Display for Lanes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let starts = Self(self.0 & !(self.0 << 1)).iter();
        let ends = Self(self.0 & !(self.0 >> 1)).iter();
        let runs: Vec<_> =
            starts.zip(ends).map(|(a, b)| if a == b { a.to_string() } else { format!("{a}-{b}") }).collect();
        write!(f, "{} {}", if self.len() == 1 { "lane" } else { "lanes" }, runs.join(", "))
    }
}

/// 32 bits of a register, in every lane.
///
/// A 64-bit register is two rows. A predicate is 0 or 1. The bits above a narrower register's width mean nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Row(pub [u32; LANES]);

impl Row {
    /// Zero in every lane.
    pub const ZERO: Self = Self::splat(0);

    /// The same value in every lane.
    pub const fn splat(value: u32) -> Self {
        Self([value; LANES])
    }

    /// Each lane's value from its number.
    #[inline(always)]
    pub fn from_fn(mut value: impl FnMut(usize) -> u32) -> Self {
        // `array::from_fn` is not always inlined, and then does not become vector code.
        let mut row = Self::ZERO;
        for lane in 0..LANES {
            row[lane] = value(lane);
        }
        row
    }

    /// Takes over the values of `lanes` and keeps the others.
    #[inline(always)]
    pub fn assign(&mut self, from: &Row, lanes: Lanes) {
        if lanes == Lanes::ALL {
            *self = *from;
        } else {
            let chosen = |lane: usize| u32::from(lanes.has(lane)).wrapping_neg();
            *self = Self::from_fn(|lane| self[lane] ^ (self[lane] ^ from[lane]) & chosen(lane));
        }
    }

    /// The lanes in which this predicate holds.
    #[inline(always)]
    pub fn truth(&self) -> Lanes {
        Lanes((0..LANES).fold(0, |bits, lane| bits | (self[lane].wrapping_neg() & (1 << lane))))
    }
}

impl Index<usize> for Row {
    type Output = u32;
    #[inline(always)]
    fn index(&self, lane: usize) -> &u32 {
        &self.0[lane]
    }
}

impl IndexMut<usize> for Row {
    #[inline(always)]
    fn index_mut(&mut self, lane: usize) -> &mut u32 {
        &mut self.0[lane]
    }
}

/// The place of a row in a warp's [`Registers`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slot(pub u32);

/// A warp's register file. Immediate operands have rows in it too, so an operand is always a [`Slot`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Registers(pub Vec<Row>);

impl Registers {
    /// One lane's 64-bit value from its low and its high row.
    #[inline(always)]
    pub fn pair(&self, slots: &[Slot], lane: usize) -> u64 {
        u64::from(self[slots[0]][lane]) | u64::from(self[slots[1]][lane]) << 32
    }

    /// One lane's value from up to four rows, lowest first.
    pub fn element(&self, slots: &[Slot], lane: usize) -> u128 {
        slots.iter().rfold(0, |value, &slot| value << 32 | u128::from(self[slot][lane]))
    }

    /// Writes `lanes` of each row to its slot.
    #[inline(always)]
    pub fn assign(&mut self, slots: &[Slot], rows: &[Row], lanes: Lanes) {
        for (&slot, row) in slots.iter().zip(rows) {
            self[slot].assign(row, lanes);
        }
    }
}

impl Index<Slot> for Registers {
    type Output = Row;
    #[inline(always)]
    fn index(&self, slot: Slot) -> &Row {
        &self.0[slot.0 as usize]
    }
}

impl IndexMut<Slot> for Registers {
    #[inline(always)]
    fn index_mut(&mut self, slot: Slot) -> &mut Row {
        &mut self.0[slot.0 as usize]
    }
}
