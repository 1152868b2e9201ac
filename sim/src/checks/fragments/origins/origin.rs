//! Where one byte came from, in 64 bits.

use std::ops::BitOr;

use bytemuck::{Pod, Zeroable};

/// The bits that say which element or which result it is.
pub(super) const DETAIL_BITS: u32 = 42;
/// Families below this are tensors, and the others kinds of products.
pub(super) const TENSORS: usize = 512;
/// The bits of a result's row and of its column. No tensor core has more than 256 of either.
const AXIS_BITS: u32 = 8;
const KIND_SHIFT: u32 = 52;
const PLACE: u64 = (1 << 54) - 1;
const SUSPICION_SHIFT: u32 = 59;
/// The most suspicions that a block can have. They are numbered downwards, so that of two the earlier stays.
pub(crate) const SUSPICIONS: usize = 31;

/// From the low bits up: the detail, the family, the kind of [`Place`], and the [`Marks`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct Origin(pub(crate) u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    /// A constant, an index, or garbage.
    Nowhere,
    /// An element of a tensor. The detail has its coordinates, as the [`TensorTable`](super::TensorTable) packs them.
    Element {
        tensor: usize,
    },
    /// An element of the D of an `mma`.
    Result {
        sum: usize,
        row: usize,
        column: usize,
    },
    Lost(Loss),
}

/// Why data has no place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Loss {
    /// It is a part of an element, or made of parts of several.
    Packed,
    /// It lies in no tensor.
    Unnamed,
    Sum,
    Extreme,
    /// Any other function of several places.
    Mixed,
}

/// What has happened to a value on its way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Marks(u64);

impl Marks {
    pub(crate) const NONE: Self = Self(0);
    /// It is a number that was worked out, and no longer the element's own bytes.
    pub(crate) const COMPUTED: Self = Self(1 << 54);
    /// It was changed by more than a conversion.
    pub(crate) const ALTERED: Self = Self(1 << 55);
    /// It was changed by a difference from itself, as the low part of 3×TF32 is.
    pub(crate) const REMAINDER: Self = Self(1 << 56);
    /// Its address was computed from loaded data.
    pub(crate) const GATHERED: Self = Self(1 << 57);
    /// It was combined with an element of another matrix, whose place it might as well have had.
    pub(crate) const BLENDED: Self = Self(1 << 58);

    /// It comes from an `mma` with a wrong fragment, which counts once it reaches an output.
    pub(crate) fn suspected(number: u8) -> Self {
        Self(u64::from(number) << SUSPICION_SHIFT)
    }

    pub(crate) fn suspicion(self) -> u8 {
        (self.0 >> SUSPICION_SHIFT) as u8
    }

    /// Whether it has any of these.
    pub(crate) fn has(self, marks: Self) -> bool {
        self.0 & marks.0 != 0
    }

    pub(crate) fn only(self, marks: Self) -> Self {
        Self(self.0 & marks.0)
    }
}

impl BitOr for Marks {
    type Output = Self;

    /// Of two suspicions, one stays.
    #[inline(always)]
    fn bitor(self, other: Self) -> Self {
        Self(self.0.max(other.0) | (self.0 | other.0) & ((1 << SUSPICION_SHIFT) - 1))
    }
}

impl Origin {
    pub(crate) const NONE: Self = Self(0);

    fn new(kind: u64, family: usize, detail: u64) -> Self {
        Self(kind << KIND_SHIFT | (family as u64) << DETAIL_BITS | detail)
    }

    pub(super) fn element(tensor: usize, coordinates: u64) -> Self {
        Self::new(1, tensor, coordinates)
    }

    pub(super) fn result(family: usize, sum: usize, row: usize, column: usize) -> Self {
        Self::new(2, family, (sum << (2 * AXIS_BITS)) as u64).marked(Marks::COMPUTED).at(row, column)
    }

    /// Of the first result of a sum: another one.
    #[inline(always)]
    pub(super) fn at(self, row: usize, column: usize) -> Self {
        Self(self.0 | (row << AXIS_BITS | column) as u64)
    }

    /// All but which element or result it is.
    #[inline(always)]
    pub(super) fn class(self) -> u64 {
        self.0 >> DETAIL_BITS
    }

    pub(super) fn lost(family: usize, loss: Loss) -> Self {
        Self::new(3, family, loss as u64)
    }

    #[inline(always)]
    pub(crate) fn place(self) -> Place {
        let detail = (self.0 & ((1 << DETAIL_BITS) - 1)) as usize;
        match self.0 >> KIND_SHIFT & 3 {
            0 => Place::Nowhere,
            1 => Place::Element { tensor: self.family() },
            2 => Place::Result {
                sum: detail >> (2 * AXIS_BITS),
                row: (detail >> AXIS_BITS) % (1 << AXIS_BITS),
                column: detail % (1 << AXIS_BITS),
            },
            _ => Place::Lost([Loss::Packed, Loss::Unnamed, Loss::Sum, Loss::Extreme, Loss::Mixed][detail.min(4)]),
        }
    }

    /// The tensor, or a number for the tensors that were multiplied.
    #[inline(always)]
    pub(crate) fn family(self) -> usize {
        (self.0 >> DETAIL_BITS) as usize % (2 * TENSORS)
    }

    #[inline(always)]
    pub(crate) fn is_none(self) -> bool {
        self == Self::NONE
    }

    #[inline(always)]
    pub(crate) fn is_placed(self) -> bool {
        matches!(self.place(), Place::Element { .. } | Place::Result { .. })
    }

    #[inline(always)]
    pub(crate) fn bare(self) -> Self {
        Self(self.0 & PLACE)
    }

    #[inline(always)]
    pub(crate) fn marks(self) -> Marks {
        Marks(self.0 & !PLACE)
    }

    /// What comes from nowhere takes no marks.
    #[inline(always)]
    pub(crate) fn marked(self, marks: Marks) -> Self {
        if self.is_none() { self } else { Self(self.0 & PLACE | (self.marks() | marks).0) }
    }
}
