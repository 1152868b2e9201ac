//! What is remembered of one access: who made it, when, and how it uses its bytes.

use lanescope_isa::op::{Mbarrier, Op, Order, Purpose, Role};
use lanescope_isa::{Instruction, Lanes, Pc};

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
    /// `ld.global.nc`, which need not see any write of its launch.
    ReadOnly,
    /// A volatile load of data. It orders nothing, and needs to be ordered like any other read.
    VolatileRead,
    /// A weak load whose value a compare-and-swap checks, so that it may meet strong writes.
    Expected,
    /// A weak write that an access ordered after it has changed since. No other write can equal both.
    Overwritten,
    Write,
    /// The destination of a `cp.async`.
    CopyTo,
    /// A volatile store. It is strong towards strong accesses, and data to any other.
    VolatileWrite,
    /// A relaxed or acquire load, or a volatile load of a flag.
    Poll,
    /// A relaxed or release store, or an atomic whose result is not used.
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

/// The writes whose values are kept, since two of the same value need not race.
pub(super) const DATA_WRITES: u16 = set(&[Use::Write, Use::CopyTo, Use::VolatileWrite]);
const WEAK_WRITES: u16 = set(&[Use::Write, Use::CopyTo, Use::Overwritten]);
pub(super) const STRONG_WRITES: u16 = set(&[Use::Signal, Use::Update, Use::VolatileWrite]);
const DATA_READS: u16 = set(&[Use::Read, Use::WarpRead, Use::CopyFrom, Use::ReadOnly, Use::VolatileRead]);
/// The reads that can synchronise with the write whose value they get.
pub(super) const OBSERVERS: u16 = set(&[Use::Poll, Use::Update]);

impl Use {
    /// How an instruction uses the memory that it touches.
    pub(super) fn of(instruction: &Instruction, writes: bool) -> Self {
        match &instruction.op {
            Op::CopyAsync(_) if writes => Self::CopyTo,
            Op::CopyAsync(_) => Self::CopyFrom,
            Op::LoadMatrix(..) | Op::LoadTile(..) => Self::WarpRead,
            Op::Atomic(..) if instruction.outputs.is_empty() => Self::Signal,
            Op::Atomic(..) => Self::Update,
            Op::Load(access) => match (access.order, access.role) {
                (Order::Volatile, Role::Data) => Self::VolatileRead,
                (order, _) if order.is_strong() => Self::Poll,
                (_, Role::Expected) => Self::Expected,
                _ if access.purpose == Purpose::ReadOnly => Self::ReadOnly,
                _ => Self::Read,
            },
            Op::Store(access) if access.order == Order::Volatile => Self::VolatileWrite,
            Op::Store(access) if access.order.is_strong() => Self::Signal,
            Op::Mbarrier(_, Mbarrier::Test { .. }) => Self::Poll,
            Op::Mbarrier(_, Mbarrier::Init) => Self::Write,
            Op::Mbarrier(..) => Self::Signal,
            _ if writes => Self::Write,
            _ => Self::Read,
        }
    }

    #[inline]
    pub(super) fn is_in(self, set: u16) -> bool {
        set >> self as u16 & 1 == 1
    }

    /// Whether it can be part of a release or an acquire pattern.
    pub(super) fn synchronises(self) -> bool {
        self.is_in(STRONG_WRITES | OBSERVERS)
    }

    pub(super) fn is_volatile_data(self) -> bool {
        matches!(self, Self::VolatileRead | Self::VolatileWrite)
    }

    pub(super) fn is_copy(self) -> bool {
        matches!(self, Self::CopyFrom | Self::CopyTo)
    }

    /// Whether it is a load that does no harm unless its value is used.
    pub(super) fn reads_data(self) -> bool {
        self.is_in(DATA_READS)
    }

    pub(super) fn writes(self) -> bool {
        self.is_in(WEAK_WRITES | STRONG_WRITES)
    }

    /// The uses that it races with if the two are unordered, whatever their scopes.
    #[inline]
    pub(super) fn rivals(self) -> u16 {
        match self {
            Self::Write | Self::CopyTo | Self::Overwritten => !0,
            Self::Signal | Self::Update | Self::VolatileWrite => WEAK_WRITES | DATA_READS,
            Self::Poll | Self::Expected => WEAK_WRITES,
            // The write that has changed an overwritten one stands for it.
            Self::Read | Self::WarpRead | Self::CopyFrom | Self::ReadOnly | Self::VolatileRead => {
                DATA_WRITES | STRONG_WRITES
            }
        }
    }

    /// The uses that it also races with if the two are not morally strong, since one's scope leaves out the other.
    #[inline]
    pub(super) fn rivals_out_of_scope(self) -> u16 {
        match self {
            Self::Poll => STRONG_WRITES,
            _ if self.is_in(STRONG_WRITES) => STRONG_WRITES | OBSERVERS,
            _ => 0,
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
    /// Whether it is a strong access of `.cta` scope.
    pub(super) has_block_scope: bool,
    /// A strong write has it once a read has observed it. A read has it if it is the first in its thread's past to do so.
    pub(super) is_in_observation: bool,
}

impl Record {
    /// A record for no lane yet.
    pub(super) fn new(warp: u32, time: Time, pc: Pc, how: Use, size: usize) -> Self {
        let shift = size.next_power_of_two().ilog2() as u8;
        let (bytes, warp) = (((1u32 << size) - 1) as Bytes, warp as u8);
        Self { time, pc, owner: 0, lanes: 0, bytes, warp, how, shift, has_block_scope: false, is_in_observation: false }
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

    /// The bytes of the element that holds the first of these.
    pub(super) fn element_at(&self, bytes: Bytes) -> Bytes {
        (((1u32 << (1 << self.shift)) - 1) << (bytes.trailing_zeros() >> self.shift << self.shift)) as Bytes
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
