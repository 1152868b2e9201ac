//! What is remembered of one access: who made it, when, and how it uses its bytes.

use lanescope_isa::{Lanes, Pc};

use super::clock::Time;

/// The bytes of a cell, as bits.
pub(super) type Bytes = u16;

pub(super) const CELL_BYTES: u64 = 16;

/// What an access does to its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Use {
    Read,
    /// A read by an aligned instruction, which is over for the whole warp when it is for one lane.
    WarpRead,
    /// The source of a `cp.async`.
    CopyFrom,
    /// A write that its own thread, or one ordered after it, has changed since. No other write can equal both.
    Overwritten,
    Write,
    /// The destination of a `cp.async`.
    CopyTo,
    /// A volatile, relaxed or acquire load.
    Poll,
    /// Such a store, or an atomic whose result is not used.
    Signal,
    /// An atomic whose result is used.
    Update,
}

/// A set of uses, as bits.
#[inline]
pub(super) const fn set(uses: &[Use]) -> u16 {
    match uses {
        [] => 0,
        [first, rest @ ..] => 1 << *first as u16 | set(rest),
    }
}

pub(super) const WEAK_WRITES: u16 = set(&[Use::Write, Use::CopyTo]);
const STRONG_WRITES: u16 = set(&[Use::Signal, Use::Update]);
const STRONG: u16 = set(&[Use::Poll]) | STRONG_WRITES;

impl Use {
    #[inline]
    pub(super) fn is_in(self, set: u16) -> bool {
        set >> self as u16 & 1 == 1
    }

    pub(super) fn is_strong(self) -> bool {
        self.is_in(STRONG)
    }

    pub(super) fn is_copy(self) -> bool {
        matches!(self, Self::CopyFrom | Self::CopyTo)
    }

    pub(super) fn observes(self) -> bool {
        matches!(self, Self::Poll | Self::Update)
    }

    pub(super) fn writes(self) -> bool {
        self.is_in(WEAK_WRITES | STRONG_WRITES) || self == Self::Overwritten
    }

    /// Whoever reads a flag comes after the strong writes that it sees there, and takes their place.
    #[inline]
    pub(super) fn sees(self) -> u16 {
        if self.observes() { STRONG_WRITES } else { 0 }
    }

    /// The uses that it races with, besides weak writes.
    #[inline]
    pub(super) fn rivals(self) -> u16 {
        match self {
            Self::Write | Self::CopyTo | Self::Overwritten => !0,
            Self::Signal | Self::Update => !STRONG,
            Self::Poll => 0,
            Self::Read | Self::WarpRead | Self::CopyFrom => STRONG_WRITES,
        }
    }
}

/// What one warp instruction did to a cell.
#[derive(Clone, Copy, Debug)]
pub(super) struct Record {
    pub(super) time: Time,
    pub(super) pc: Pc,
    /// Which block's it is, or what it knew of other blocks: that is up to the [`Judge`](super::cell::Judge).
    pub(super) owner: u32,
    /// The lanes at the cell's first element. Those at element `i` are `i` higher, so that neighbours share a record.
    lanes: u32,
    pub(super) bytes: Bytes,
    pub(super) warp: u8,
    pub(super) how: Use,
    /// log₂ of an element's size.
    shift: u8,
}

impl Record {
    /// For no lane yet.
    pub(super) fn new(warp: u32, time: Time, pc: Pc, how: Use, size: usize) -> Self {
        let shift = size.next_power_of_two().ilog2() as u8;
        Self { time, pc, owner: 0, lanes: 0, bytes: ((1u32 << size) - 1) as Bytes, warp: warp as u8, how, shift }
    }

    /// The same for one lane, at its address.
    #[inline(always)]
    pub(super) fn by(self, lane: usize, address: u64, owner: u32) -> Self {
        let offset = (address % CELL_BYTES) as u32;
        Self { lanes: (1u32 << lane).rotate_right(offset >> self.shift), bytes: self.bytes << offset, owner, ..self }
    }

    /// The same for as many lanes from this one on as fill its cell.
    #[inline(always)]
    pub(super) fn filling(self) -> Self {
        Self { bytes: !0, ..self }
    }

    /// What is left of a write once these of its bytes have been changed.
    #[inline]
    pub(super) fn overwritten(self, bytes: Bytes) -> Self {
        Self { how: Use::Overwritten, bytes, ..self }
    }

    /// The lanes that touched any of these bytes.
    #[inline(always)]
    pub(super) fn lanes_at(&self, bytes: Bytes) -> Lanes {
        let (mut lanes, mut rest) = (0, u32::from(bytes & self.bytes));
        while rest != 0 {
            let element = rest.trailing_zeros() >> self.shift;
            lanes |= self.lanes.rotate_left(element);
            rest &= u32::MAX << ((element + 1) << self.shift);
        }
        Lanes(lanes)
    }

    /// Takes in another record of the same instruction, if one record can say both.
    #[inline(always)]
    pub(super) fn merge(&mut self, other: &Self) -> bool {
        let key = |record: &Self| (record.time, record.pc, record.owner, record.warp, record.how, record.shift);
        let fits = key(self) == key(other) && (self.lanes == other.lanes || self.bytes == other.bytes);
        if fits {
            (self.lanes, self.bytes) = (self.lanes | other.lanes, self.bytes | other.bytes);
        }
        fits
    }
}
