//! XOR swizzles, and layouts that end in one.

use std::fmt;

use crate::error::{Result, checked_sum, refuse};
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
/// assert_eq!(swizzle.apply(64 + swizzle.period()), 64 + 8 + 512);
/// # Ok::<(), lanescope_layout::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Swizzle {
    bits: u32,
    base: u32,
    shift: i32,
}

impl Swizzle {
    /// The swizzle that changes no offset.
    pub const NONE: Self = Self { bits: 0, base: 0, shift: 0 };

    /// `Swizzle<bits, base, shift>`. With a negative shift the lower field is XORed into the upper one.
    pub fn new(bits: u32, base: u32, shift: i32) -> Result<Self> {
        let swizzle = Self { bits, base, shift };
        if shift.unsigned_abs() < bits {
            refuse!(Invalid, "the two bit fields of {swizzle} overlap: |S| must be at least B");
        }
        if bits.saturating_add(base).saturating_add(shift.unsigned_abs()) > 62 {
            refuse!(TooLarge, "{swizzle} reaches beyond bit 62");
        }
        Ok(swizzle)
    }

    /// The swizzle that XORs the bits of the mask `source` into those of `target`.
    pub(crate) fn from_masks(source: i64, target: i64) -> Result<Self> {
        let from = source.trailing_zeros() % 64;
        let to = target.trailing_zeros() % 64;
        match Self::new(source.count_ones(), from.min(to), from as i32 - to as i32) {
            Ok(swizzle) if swizzle.masks() == (source, target) => Ok(swizzle),
            _ => refuse!(Indivisible, "no swizzle XORs the bits {source:#b} into the bits {target:#b}"),
        }
    }

    /// `B`: how many bits change.
    pub fn bits(self) -> u32 {
        self.bits
    }

    /// `M`: runs of 2<sup>M</sup> elements stay together.
    pub fn base(self) -> u32 {
        self.base
    }

    /// `S`: the distance from the bits that change up to those that they are XORed with.
    pub fn shift(self) -> i32 {
        self.shift
    }

    /// After how many offsets it repeats: `apply(offset + period) == apply(offset) + period`.
    pub fn period(self) -> i64 {
        1 << (self.base + self.bits + self.shift.unsigned_abs())
    }

    /// The bits that are read, and the bits that change.
    pub(crate) fn masks(self) -> (i64, i64) {
        let lower = ((1 << self.bits) - 1) << self.base;
        (lower << self.shift.max(0), lower << -self.shift.min(0))
    }

    /// The swizzled offset.
    pub fn apply(self, offset: i64) -> i64 {
        offset ^ ((offset & self.masks().0) >> self.shift.max(0) << -self.shift.min(0))
    }
}

impl fmt::Display for Swizzle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Sw<{},{},{}>", self.bits, self.base, self.shift)
    }
}

/// The `swizzle o offset o` of a [`SwizzledLayout`], which is applied to the result of its inner layout.
#[derive(Clone, Copy, Debug)]
pub struct OuterSwizzle {
    pub(crate) swizzle: Swizzle,
    pub(crate) offset: i64,
    /// The mask of the offset's bits that depend on the thread index, as in CuTe's `MixedBits`.
    pub(crate) dynamic_bits: i64,
}

impl OuterSwizzle {
    pub(crate) const NONE: Self = Self { swizzle: Swizzle::NONE, offset: 0, dynamic_bits: 0 };

    pub(crate) fn is_none(self) -> bool {
        self.swizzle == Swizzle::NONE && self.offset == 0 && self.dynamic_bits == 0
    }

    pub(crate) fn apply(self, offset: i64) -> Result<i64> {
        checked_sum(self.offset, offset).map(|offset| self.swizzle.apply(offset))
    }
}

/// `swizzle o offset o layout`, which maps `c` to `swizzle(offset + layout(c))`.
///
/// Slicing may dissolve the swizzle, so this type also holds layouts without one. They print as plain layouts.
///
/// ```
/// # use lanescope_layout::*;
/// let atom = SwizzledLayout::new(Swizzle::new(3, 3, 3)?, 0, Layout::row_major((8, 64))?);
/// assert_eq!(atom, "Sw<3,3,3> o _0 o (_8,_64):(_64,_1)".parse()?);
/// assert_eq!(atom.eval((1, 0))?, 72);
///
/// // Within a row, the XOR is a matter of signs.
/// assert_eq!(slice(&atom, (1, ..))?.to_string(), "((8,2,4)):((1,-8,16))");
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct SwizzledLayout {
    pub(crate) outer: OuterSwizzle,
    pub(crate) layout: Layout,
}

impl SwizzledLayout {
    /// The three parts, in the order in which CuTe prints them. A swizzle of no bits at offset 0 is left out.
    pub fn new(swizzle: Swizzle, offset: i64, layout: Layout) -> Self {
        let swizzle = if swizzle.bits == 0 && offset == 0 { Swizzle::NONE } else { swizzle };
        Self { outer: OuterSwizzle { swizzle, offset, dynamic_bits: 0 }, layout }
    }

    /// The swizzle, which is applied last.
    pub fn swizzle(&self) -> Swizzle {
        self.outer.swizzle
    }

    /// The offset that is added before the swizzle.
    pub fn offset(&self) -> i64 {
        self.outer.offset
    }

    /// The layout that is applied first. It has the shape, the size and the cosize of the whole.
    pub fn inner(&self) -> &Layout {
        &self.layout
    }

    /// The inner layout, if there is neither a swizzle nor an offset.
    pub fn as_plain(&self) -> Option<&Layout> {
        self.outer.is_none().then_some(&self.layout)
    }

    /// The swizzled offset of a coordinate.
    pub fn eval(&self, coordinate: impl Into<IntTuple>) -> Result<i64> {
        self.outer.apply(self.layout.eval(coordinate)?)
    }

    /// The swizzled offsets of the coordinates `0..size`, within the limit of [`Layout::offsets`].
    pub fn offsets(&self) -> Result<Vec<i64>> {
        self.layout.offsets()?.into_iter().map(|offset| self.outer.apply(offset)).collect()
    }
}

impl From<Layout> for SwizzledLayout {
    fn from(layout: Layout) -> Self {
        Self { outer: OuterSwizzle::NONE, layout }
    }
}

impl PartialEq for SwizzledLayout {
    fn eq(&self, other: &Self) -> bool {
        (self.swizzle(), self.offset(), self.inner()) == (other.swizzle(), other.offset(), other.inner())
    }
}

impl Eq for SwizzledLayout {}

impl fmt::Display for SwizzledLayout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.outer.is_none() {
            write!(f, "{} o {} o ", self.outer.swizzle, self.outer.offset)?;
        }
        write!(f, "{}", self.layout)
    }
}

impl fmt::Debug for SwizzledLayout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
