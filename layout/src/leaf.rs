//! How layouts are stored: as a list of leaves, each of which knows its place in the nesting.
//!
//! ```text
//! ((2,3),4):((1,8),2)     extent  stride  depth  common_depth
//!                              2       1      2             0
//!                              3       8      2             2     in both tuples of the leaf before
//!                              4       2      1             1     only in the outer one
//! ```
//!
//! Most of the algebra is a loop over leaves, and a layout of usual size needs no allocation.

use std::fmt;
use std::hash::{Hash, Hasher};

use smallvec::SmallVec;

use crate::IntTuple;
use crate::error::{Result, checked_sum, refuse};

pub(crate) type Leaves = SmallVec<[Leaf; 8]>;

/// A mode that is not nested.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Leaf {
    pub(crate) extent: i64,
    pub(crate) stride: i64,
    pub(crate) axis: Axis,
    /// Whether the stride depends on the thread index, and so is no compile-time constant. CuTe cannot merge or sort by
    /// such a stride.
    pub(crate) is_dynamic: bool,
    /// The number of tuples around the leaf.
    pub(crate) depth: u8,
    /// The number of tuples that enclose both this leaf and the one before it.
    pub(crate) common_depth: u8,
}

impl Leaf {
    /// The leaf `1:0`.
    pub(crate) const UNIT: Self = Self::new(1, 0);

    pub(crate) const fn new(extent: i64, stride: i64) -> Self {
        Self { extent, stride, axis: Axis::NONE, is_dynamic: false, depth: 0, common_depth: 0 }
    }

    /// Whether `next` goes on where this leaf ends, so that the two are one.
    pub(crate) fn is_continued_by(&self, next: &Self) -> bool {
        self.extent.checked_mul(self.stride) == Some(next.stride)
            && self.axis == next.axis
            && !(self.is_dynamic || next.is_dynamic)
    }

    /// The fields that show when the leaf is printed. Only they count for equality.
    fn printed_fields(&self) -> (i64, i64, Axis, u8, u8) {
        (self.extent, self.stride, self.axis, self.depth, self.common_depth)
    }
}

impl PartialEq for Leaf {
    fn eq(&self, other: &Self) -> bool {
        self.printed_fields() == other.printed_fields()
    }
}

impl Eq for Leaf {}

impl Hash for Leaf {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.printed_fields().hash(state);
    }
}

impl fmt::Display for Leaf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}{}", self.extent, self.stride, self.axis)
    }
}

/// What a stride moves: an offset, or in an identity tensor one entry of a coordinate. CuTe writes the latter as
/// `8@1`, and for entry 1 of entry 0 as `8@1@0`.
///
/// It holds the path to that entry, outermost first from the low byte, each index plus one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Axis(pub(crate) u32);

impl Axis {
    pub(crate) const NONE: Self = Self(0);

    /// This axis, in entry `index` of an enclosing coordinate.
    pub(crate) fn inside(self, index: usize) -> Result<Self> {
        if index >= 255 || self.0 >> 24 != 0 {
            refuse!(TooLarge, "a coordinate stride can name one of 255 modes, up to 4 levels deep");
        }
        Ok(Self(self.0 << 8 | (index as u32 + 1)))
    }

    pub(crate) fn path(self) -> impl DoubleEndedIterator<Item = usize> {
        self.0.to_le_bytes().into_iter().filter(|&byte| byte != 0).map(|byte| usize::from(byte) - 1)
    }

    /// Moves a point along this axis. A zero grows into a tuple of zeros as needed.
    pub(crate) fn advance(self, point: &mut IntTuple, distance: i64) -> Result<()> {
        let mut entry = point;
        for index in self.path() {
            if *entry == IntTuple::Int(0) {
                *entry = IntTuple::Tuple(Vec::new());
            }
            let IntTuple::Tuple(entries) = entry else { refuse!(Invalid, "cannot add {distance}{self} to an offset") };
            entries.resize(entries.len().max(index + 1), IntTuple::Int(0));
            entry = &mut entries[index];
        }
        match entry {
            IntTuple::Int(n) => *n = checked_sum(*n, distance)?,
            IntTuple::Tuple(_) if distance == 0 => {}
            IntTuple::Tuple(_) => refuse!(Invalid, "cannot add {distance}{self} to the coordinate {entry}"),
        }
        Ok(())
    }
}

impl fmt::Display for Axis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path().rev().try_for_each(|index| write!(f, "@{index}"))
    }
}

/// Splits an index into a digit for each leaf, the leftmost fastest. The last leaf takes all that is left.
pub(crate) fn digits(leaves: &[Leaf], mut index: i64) -> impl Iterator<Item = (&Leaf, i64)> {
    leaves.iter().enumerate().map(move |(i, leaf)| {
        let digit = if i + 1 < leaves.len() { index % leaf.extent } else { index };
        index /= leaf.extent;
        (leaf, digit)
    })
}
