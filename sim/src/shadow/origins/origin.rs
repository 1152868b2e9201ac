//! Where one value came from, in 64 bits.

use std::ops::{BitOr, BitOrAssign};

use lanescope_isa::{LANES, Lanes};

use crate::memory::{MAX_ALLOCATION_BYTES, region_middle, slot_of};

/// The width of a bit offset in an allocation.
const OFFSET_BITS: u32 = 38;
/// The width of a [`Position`]. Allocations in slots that it has no room for have no origins.
const POSITION_BITS: u32 = 50;
const MARKS_SHIFT: u32 = 53;
const SUSPICION_SHIFT: u32 = 7;
/// The width of the part of a detail that tells a value from others with the same index.
const PART_BITS: u32 = 16;
/// The highest number of a suspicion.
pub(crate) const SUSPICIONS: usize = 15;

/// A bit of global memory: the slot of its allocation, and below that its offset in the allocation.
pub(crate) type Position = i64;

/// The slot of the allocation that a position lies in.
pub(crate) fn allocation_of(position: Position) -> usize {
    (position >> OFFSET_BITS) as usize
}

/// The position of the first bit at a global address.
#[inline(always)]
pub(crate) fn position_at(address: u64) -> Option<Position> {
    let slot = slot_of(address).filter(|slot| slot >> (POSITION_BITS - OFFSET_BITS) == 0)?;
    Some(((slot as u64) << OFFSET_BITS | (8 * (address % MAX_ALLOCATION_BYTES))) as Position)
}

/// The address of the byte that a position lies in.
pub(crate) fn address_of(position: Position) -> u64 {
    region_middle(allocation_of(position)) + (position as u64 % (1 << OFFSET_BITS)) / 8
}

/// From the low bits up: the detail, the kind of [`Place`], and the [`Marks`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Origin(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    /// The value is a constant, an index, or garbage.
    Nowhere,
    /// The value was loaded, and its lowest bit lay here.
    Element(Position),
    /// The value is what a lane has computed. The [rules](super::OriginRules) give the index its meaning.
    Computed { index: u32, lane: usize },
    /// The value is one of a lane's results of an `mma`. The rules give the index its meaning.
    Result { index: u32, lane: usize, value: usize },
    /// The value is made of data, but has no place. The rules may say why with the number.
    Lost(u32),
}

/// What has happened to a value on its way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Marks(u16);

impl Marks {
    pub(crate) const NONE: Self = Self(0);
    /// It is a number that was worked out, so all its bits have one origin.
    pub(crate) const NUMBER: Self = Self(1);
    /// It was changed by more than a conversion.
    pub(crate) const ALTERED: Self = Self(2);
    /// It is one of several parts of its element, as the low part of 3×TF32 is.
    pub(crate) const PART: Self = Self(4);
    /// Its address was computed from loaded data.
    pub(crate) const GATHERED: Self = Self(8);
    /// It was combined with another place of its own matrix, as in a rotary embedding.
    pub(crate) const MIXED: Self = Self(16);
    /// It was widened from at most eight bits.
    pub(crate) const NARROW: Self = Self(32);
    /// It was combined with a value of another matrix, whose place it might as well have had.
    pub(crate) const BLENDED: Self = Self(64);

    /// It comes from an `mma` with a wrong fragment, which counts once it reaches an output.
    pub(crate) fn suspected(number: u8) -> Self {
        Self(u16::from(number) << SUSPICION_SHIFT)
    }

    #[inline(always)]
    pub(crate) fn suspicion(self) -> u8 {
        (self.0 >> SUSPICION_SHIFT) as u8
    }

    #[inline(always)]
    pub(crate) fn without_suspicion(self) -> Self {
        Self(self.0 % (1 << SUSPICION_SHIFT))
    }

    /// Whether it has any of these marks.
    #[inline(always)]
    pub(crate) fn has(self, marks: Self) -> bool {
        self.0 & marks.0 != 0
    }

    #[inline(always)]
    pub(crate) fn only(self, marks: Self) -> Self {
        Self(self.0 & marks.0)
    }
}

impl BitOr for Marks {
    type Output = Self;

    /// Of two suspicions, the one with the higher number stays.
    #[inline(always)]
    fn bitor(self, other: Self) -> Self {
        Self(self.0.max(other.0) | (self.0 | other.0) & ((1 << SUSPICION_SHIFT) - 1))
    }
}

impl BitOrAssign for Marks {
    #[inline(always)]
    fn bitor_assign(&mut self, other: Self) {
        *self = *self | other;
    }
}

impl Origin {
    pub(crate) const NONE: Self = Self(0);
    const ELEMENT: u64 = 1;

    #[inline(always)]
    pub(crate) fn new(place: Place) -> Self {
        let indexed = |index: u32, part: usize| u64::from(index) << PART_BITS | part as u64;
        let (kind, detail) = match place {
            Place::Nowhere => (0, 0),
            Place::Element(position) => (Self::ELEMENT, position as u64),
            Place::Computed { index, lane } => (2, indexed(index, lane)),
            Place::Result { index, lane, value } => (3, indexed(index, value << 5 | lane)),
            Place::Lost(why) => (4, why.into()),
        };
        Self(kind << POSITION_BITS | detail)
    }

    /// The origin of the byte at a global address.
    #[inline(always)]
    pub(crate) fn at(address: u64) -> Self {
        Self::new(position_at(address).map_or(Place::Lost(0), Place::Element))
    }

    #[inline(always)]
    pub(crate) fn place(self) -> Place {
        let detail = self.0 % (1 << POSITION_BITS);
        let index = (detail >> PART_BITS) as u32;
        let lane = detail as usize % 32;
        match self.kind() {
            0 => Place::Nowhere,
            Self::ELEMENT => Place::Element(detail as Position),
            2 => Place::Computed { index, lane },
            3 => Place::Result { index, lane, value: (detail as usize % (1 << PART_BITS)) >> 5 },
            _ => Place::Lost(detail as u32),
        }
    }

    #[inline(always)]
    fn kind(self) -> u64 {
        self.0 >> POSITION_BITS & 7
    }

    #[inline(always)]
    pub(crate) fn position(self) -> Option<Position> {
        (self.kind() == Self::ELEMENT).then_some((self.0 % (1 << POSITION_BITS)) as Position)
    }

    #[inline(always)]
    pub(crate) fn is_none(self) -> bool {
        self == Self::NONE
    }

    /// All marks of these origins, and whether all that come from anywhere are elements.
    #[inline(always)]
    pub(super) fn summary(origins: &[Self; LANES]) -> (Marks, bool) {
        let mut any = Self::NONE;
        for origin in origins {
            any.0 |= origin.0;
        }
        let marks = match any.marks().suspicion() {
            0 => any.marks(),
            _ => origins.iter().fold(Marks::NONE, |marks, origin| marks | origin.marks()),
        };
        (marks, any.kind() <= Self::ELEMENT)
    }

    /// Whether it refers to something that the rules keep.
    #[inline(always)]
    pub(super) fn is_indexed(self) -> bool {
        matches!(self.kind(), 2 | 3)
    }

    /// Whether it is a bit of memory as it was loaded, so that the next bit has the next position.
    #[inline(always)]
    pub(super) fn is_raw(self) -> bool {
        self.kind() == Self::ELEMENT && !self.marks().has(Marks::NUMBER)
    }

    /// The origin of the bit that lies so many bits higher in the same value.
    #[inline(always)]
    pub(super) fn skip(self, bits: usize) -> Self {
        Self(self.0 + if self.is_raw() { bits as u64 } else { 0 })
    }

    /// What another lane has where lane 0 has this [indexed](Self::is_indexed) origin.
    #[inline(always)]
    pub(super) fn of_lane(self, lane: usize) -> Self {
        Self(self.0 + lane as u64)
    }

    /// The element that lies so many bits from this one, in the same allocation.
    #[inline(always)]
    pub(super) fn moved(self, bits: i64) -> Self {
        Self(self.0.wrapping_add_signed(bits))
    }

    /// The origins at the addresses of some lanes, which lie in one allocation. The other lanes have none.
    #[inline(always)]
    pub(super) fn at_each(addresses: &[u64; LANES], lanes: Lanes, marks: Marks) -> [Self; LANES] {
        let start = addresses[lanes.first().unwrap_or(0)];
        let first = Self::at(start).marked(marks);
        let bits_per_byte = if first.is_raw() { 8 } else { 0 };
        let mut origins = [Self::NONE; LANES];
        for (origin, address) in origins.iter_mut().zip(addresses) {
            *origin = first.moved((address.wrapping_sub(start) as i64).wrapping_mul(bits_per_byte));
        }
        (!lanes).iter().for_each(|lane| origins[lane] = Self::NONE);
        origins
    }

    /// The origin without its marks.
    #[inline(always)]
    pub(crate) fn bare(self) -> Self {
        Self(self.0 % (1 << MARKS_SHIFT))
    }

    #[inline(always)]
    pub(crate) fn marks(self) -> Marks {
        Marks((self.0 >> MARKS_SHIFT) as u16)
    }

    /// Adds marks, unless the value comes from nowhere.
    #[inline(always)]
    pub(crate) fn marked(self, marks: Marks) -> Self {
        if self.is_none() { self } else { Self(self.bare().0 | u64::from((self.marks() | marks).0) << MARKS_SHIFT) }
    }
}
