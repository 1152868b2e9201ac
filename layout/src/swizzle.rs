//! XOR swizzles.

use std::fmt;

use crate::error::{Error, Result, sum};
use crate::{IntTuple, Layout};

/// CuTe's `Swizzle<B,M,S>`: `B` bits of an offset, from bit `M` up, are XORed with the bits `S` places above them.
/// It is its own inverse.
///
/// ```
/// use lanescope_layout::Swizzle;
///
/// // Rows of 64 halves: each row's first 16-byte chunk moves to other banks.
/// let swizzle = Swizzle::new(3, 3, 3)?;
/// assert_eq!([0, 64, 128, 192].map(|offset| swizzle.apply(offset)), [0, 64 + 8, 128 + 16, 192 + 24]);
/// # Ok::<(), lanescope_layout::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Swizzle {
    bits: u32,
    base: u32,
    shift: i32,
}

impl Swizzle {
    /// `Swizzle<bits, base, shift>`. With a negative shift the lower field is XORed into the upper one.
    pub fn new(bits: u32, base: u32, shift: i32) -> Result<Self> {
        let swizzle = Self { bits, base, shift };
        if shift.unsigned_abs() < bits {
            return Err(Error::Invalid(format!("the two bit fields of {swizzle} overlap")));
        }
        if bits.saturating_add(base).saturating_add(shift.unsigned_abs()) > 62 {
            return Err(Error::Overflow);
        }
        Ok(swizzle)
    }

    /// The swizzled offset.
    pub fn apply(self, offset: i64) -> i64 {
        let lower = ((1 << self.bits) - 1) << self.base;
        match self.shift {
            0.. => offset ^ ((offset >> self.shift) & lower),
            _ => offset ^ ((offset & lower) << -self.shift),
        }
    }
}

impl fmt::Display for Swizzle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Sw<{},{},{}>", self.bits, self.base, self.shift)
    }
}

/// `swizzle o offset o layout`, which maps `c` to `swizzle(offset + layout(c))`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SwizzledLayout {
    swizzle: Swizzle,
    offset: i64,
    layout: Layout,
}

impl SwizzledLayout {
    /// The three parts, in the order in which CuTe prints them.
    pub fn new(swizzle: Swizzle, offset: i64, layout: Layout) -> Self {
        Self { swizzle, offset, layout }
    }

    /// The swizzled offset of a coordinate.
    pub fn eval(&self, coordinate: &IntTuple) -> Result<i64> {
        Ok(self.swizzle.apply(sum(self.offset, self.layout.eval(coordinate)?)?))
    }
}

impl fmt::Display for SwizzledLayout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} o {} o {}", self.swizzle, self.offset, self.layout)
    }
}
