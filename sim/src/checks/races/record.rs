//! What is remembered of one access: who made it, when, and how it uses its bytes.

use lanescope_isa::op::{DataFlow, Mbarrier, Order, Packing, Purpose, Role, Scope};
use lanescope_isa::{Instruction, Lanes, Pc};

use crate::events::{MemoryAccess, Proxy, Time};

/// The bytes of a cell, as bits.
pub(super) type Bytes = u16;

pub(super) const CELL_BYTES: u64 = 16;

/// What an access does to its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum AccessKind {
    Read,
    /// A read by an aligned instruction, which is over for the whole warp when it is for one lane.
    WarpRead,
    /// The source of an asynchronous copy.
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
    /// The destination of an asynchronous copy.
    CopyTo,
    /// A volatile store. It is strong towards strong accesses, and data to any other.
    VolatileWrite,
    /// A relaxed or acquire load, or a volatile load of a flag.
    StrongRead,
    /// A relaxed or release store, or an atomic whose result is not used.
    StrongWrite,
    /// An atomic whose result is used.
    ReadModifyWrite,
}

/// A set of kinds, as bits.
#[inline]
pub(super) const fn set(kinds: &[AccessKind]) -> u16 {
    match kinds {
        [] => 0,
        [first, rest @ ..] => 1 << *first as u16 | set(rest),
    }
}

/// The writes whose values are kept, since two of the same value need not race.
pub(super) const DATA_WRITES: u16 = set(&[AccessKind::Write, AccessKind::CopyTo, AccessKind::VolatileWrite]);
const WEAK_WRITES: u16 = set(&[AccessKind::Write, AccessKind::CopyTo, AccessKind::Overwritten]);
pub(super) const STRONG_WRITES: u16 =
    set(&[AccessKind::StrongWrite, AccessKind::ReadModifyWrite, AccessKind::VolatileWrite]);
const DATA_READS: u16 = set(&[
    AccessKind::Read,
    AccessKind::WarpRead,
    AccessKind::CopyFrom,
    AccessKind::ReadOnly,
    AccessKind::VolatileRead,
]);
/// The reads that can synchronise with the write whose value they get.
pub(super) const STRONG_READS: u16 = set(&[AccessKind::StrongRead, AccessKind::ReadModifyWrite]);

impl AccessKind {
    pub(super) fn of(instruction: &Instruction, access: &MemoryAccess) -> Self {
        match access.operation.map(|operation| operation.proxy) {
            Some(Proxy::Generic) if access.writes => Self::CopyTo,
            Some(Proxy::Generic) => Self::CopyFrom,
            None => Self::of_thread(instruction).expect("an access is its thread's own or asynchronous"),
        }
    }

    /// The kind of the accesses to data that an instruction's threads make themselves, if they make any.
    pub(super) fn of_thread(instruction: &Instruction) -> Option<Self> {
        Some(match instruction.op.data_flow() {
            DataFlow::Load(_, Packing::Matrices(_) | Packing::Fragment(_)) => Self::WarpRead,
            DataFlow::Load(_, Packing::Elements(access)) => match (access.order, access.role) {
                (Order::Volatile, Role::Data) => Self::VolatileRead,
                (order, _) if order.is_strong() => Self::StrongRead,
                (_, Role::Expected) => Self::Expected,
                _ if access.purpose == Purpose::ReadOnly => Self::ReadOnly,
                _ => Self::Read,
            },
            DataFlow::Store(..) => match instruction.op.order() {
                Order::Volatile => Self::VolatileWrite,
                order if order.is_strong() => Self::StrongWrite,
                _ => Self::Write,
            },
            DataFlow::ReadModifyWrite(..) if instruction.outputs.is_empty() => Self::StrongWrite,
            DataFlow::ReadModifyWrite(..) => Self::ReadModifyWrite,
            DataFlow::Copy(_)
            | DataFlow::None
            | DataFlow::Compute(_)
            | DataFlow::Multiply(_)
            | DataFlow::Exchange(_)
            | DataFlow::Permute(_) => return None,
        })
    }

    pub(super) fn of_mbarrier(operation: Mbarrier) -> Self {
        match operation {
            Mbarrier::Init => Self::Write,
            Mbarrier::Test { .. } => Self::StrongRead,
            Mbarrier::Invalidate | Mbarrier::Arrive { .. } | Mbarrier::ArriveAfterCopies { .. } => Self::StrongWrite,
        }
    }

    #[inline]
    pub(super) fn is_in(self, set: u16) -> bool {
        set >> self as u16 & 1 == 1
    }

    /// Whether it can be part of a release or an acquire pattern.
    pub(super) fn synchronises(self) -> bool {
        self.is_in(STRONG_WRITES | STRONG_READS)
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

    /// The kinds that it races with if the two are unordered, whatever their scopes.
    #[inline]
    pub(super) fn conflicting(self) -> u16 {
        match self {
            Self::Write | Self::CopyTo | Self::Overwritten => !0,
            Self::StrongWrite | Self::ReadModifyWrite | Self::VolatileWrite => WEAK_WRITES | DATA_READS,
            Self::StrongRead | Self::Expected => WEAK_WRITES,
            // The write that has changed an overwritten one stands for it.
            Self::Read | Self::WarpRead | Self::CopyFrom | Self::ReadOnly | Self::VolatileRead => {
                DATA_WRITES | STRONG_WRITES
            }
        }
    }

    /// The kinds that it also races with if the two are not morally strong, since one's scope leaves out the other.
    #[inline]
    pub(super) fn conflicting_out_of_scope(self) -> u16 {
        match self {
            Self::StrongRead => STRONG_WRITES,
            _ if self.is_in(STRONG_WRITES) => STRONG_WRITES | STRONG_READS,
            _ => 0,
        }
    }
}

/// What one warp instruction did to a cell.
#[derive(Clone, Copy, Debug)]
pub(super) struct Record {
    pub(super) time: Time,
    pub(super) pc: Pc,
    /// In the grid's shadow it is the cluster. In a cluster's, it is the position of what the thread knew of other clusters.
    pub(super) owner: u32,
    /// The lanes at the cell's first element. Those at element `i` are `i` higher, so that neighbours share a record.
    lanes: u32,
    pub(super) bytes: Bytes,
    pub(super) warp: u16,
    pub(super) kind: AccessKind,
    /// log₂ of an element's size.
    shift: u8,
    /// The scope of a strong access to global memory. Any other has that of the device.
    pub(super) scope: Scope,
    /// A strong write has it once a read has observed it. A read has it if it is the first in its thread's past to do so.
    pub(super) is_in_observation: bool,
}

impl Record {
    /// A record for no lane yet.
    pub(super) fn new(warp: u32, time: Time, pc: Pc, kind: AccessKind, size: usize) -> Self {
        let shift = size.next_power_of_two().ilog2() as u8;
        let (bytes, warp) = (((1u32 << size) - 1) as Bytes, warp as u16);
        Self { time, pc, owner: 0, lanes: 0, bytes, warp, kind, shift, scope: Scope::Device, is_in_observation: false }
    }

    /// The record for one lane, at its address.
    #[inline(always)]
    pub(super) fn by(self, lane: usize, address: u64, owner: u32) -> Self {
        let offset = (address % CELL_BYTES) as u32;
        Self { lanes: (1u32 << lane).rotate_right(offset >> self.shift), bytes: self.bytes << offset, owner, ..self }
    }

    /// The record for as many lanes from this one on as fill its cell.
    #[inline(always)]
    pub(super) fn filling(self) -> Self {
        Self { bytes: !0, ..self }
    }

    /// What is left of a write once these of its bytes have been changed.
    #[inline]
    pub(super) fn overwritten(self, bytes: Bytes) -> Self {
        Self { kind: AccessKind::Overwritten, bytes, ..self }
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
        let key = |record: &Self| (record.time, record.pc, record.owner, record.warp, record.kind, record.shift);
        let fits = key(self) == key(other) && (self.lanes == other.lanes || self.bytes == other.bytes);
        if fits {
            (self.lanes, self.bytes) = (self.lanes | other.lanes, self.bytes | other.bytes);
        }
        fits
    }
}
