//! Registers as they lie in a warp.

use std::ops::{Index, IndexMut};

use bytemuck::{Pod, Zeroable};
pub use lanescope_layout::banks::{LANES, Lanes};

use crate::simd::{nonzero_lanes, vectorized};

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
    #[inline(always)]
    pub const fn splat(value: u32) -> Self {
        Self([value; LANES])
    }

    /// The row in which each lane holds `value(lane)`.
    #[inline(always)]
    pub fn from_fn(mut value: impl FnMut(usize) -> u32) -> Self {
        // `array::from_fn` is not always inlined, and then does not become vector code.
        let mut row = Self::ZERO;
        for lane in 0..LANES {
            row[lane] = value(lane);
        }
        row
    }

    /// Copies the values of `lanes` from another row, and keeps the other lanes.
    #[inline(always)]
    pub fn assign(&mut self, from: &Row, lanes: Lanes) {
        if lanes == Lanes::ALL {
            *self = *from;
        } else {
            let chosen = |lane: usize| u32::from(lanes.has(lane)).wrapping_neg();
            *self = Self::from_fn(|lane| self[lane] ^ (self[lane] ^ from[lane]) & chosen(lane));
        }
    }

    /// One lane's value if it is among `lanes`, and else the `other` value. It takes no branch.
    #[inline(always)]
    pub fn value_or(&self, lane: usize, lanes: Lanes, other: u32) -> u32 {
        other ^ (other ^ self[lane]) & u32::from(lanes.has(lane)).wrapping_neg()
    }

    /// Gives every lane but these the value of the first of these.
    #[inline(always)]
    pub fn fill_from(&mut self, lanes: Lanes) {
        if lanes != Lanes::ALL {
            let first = self[lanes.first().unwrap_or(0)];
            *self = Self::from_fn(|lane| self.value_or(lane, lanes, first));
        }
    }

    /// The least and the greatest value. The compiler makes good vector code of this only in a function of its own.
    #[inline(never)]
    pub fn bounds(&self) -> (u32, u32) {
        vectorized(
            #[inline(always)]
            || self.0.iter().fold((u32::MAX, 0), |(least, most), &value| (least.min(value), most.max(value))),
        )
    }

    /// Whether all lanes are zero. Unlike `==`, it never becomes a call.
    #[inline(always)]
    pub fn is_zero(&self) -> bool {
        let quarters: &[[u32; 8]; 4] = bytemuck::cast_ref(self);
        let mut any = [0; 8];
        for (index, any) in any.iter_mut().enumerate() {
            *any = quarters[0][index] | quarters[1][index] | quarters[2][index] | quarters[3][index];
        }
        any == [0; 8]
    }

    /// Whether all lanes have this value.
    #[inline(always)]
    pub fn is_all(&self, value: u32) -> bool {
        Self::from_fn(|lane| self[lane] ^ value).is_zero()
    }

    /// The lanes whose value is not zero, which for a predicate are those in which it holds.
    #[inline(always)]
    pub fn true_lanes(&self) -> Lanes {
        nonzero_lanes(self)
    }

    /// The lanes whose value is `value`.
    #[inline(always)]
    pub fn lanes_with(&self, value: u32) -> Lanes {
        !Self::from_fn(|lane| self[lane] ^ value).true_lanes()
    }

    /// Whether these lanes all have the same value.
    #[inline(always)]
    pub fn is_uniform(&self, lanes: Lanes) -> bool {
        self.lanes_with(self[lanes.first().unwrap_or(0)]).covers(lanes)
    }

    /// Whether the lanes have the addresses of consecutive words.
    #[inline(always)]
    pub fn counts_words(&self) -> bool {
        Self::from_fn(|lane| self[lane] ^ self[0].wrapping_add(4 * lane as u32)).is_zero()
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
