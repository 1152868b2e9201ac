//! What is remembered of one access: who made it, when, and how it uses its bytes.

use lanescope_isa::op::{DataFlow, Mbarrier, Order, Packing, Purpose, Queue, Role, Scope};
use lanescope_isa::{Instruction, Lanes, Pc};

use super::clock::Agent;
use crate::events::{MemoryAccess, Time};

/// The bytes of a cell, as bits.
pub(super) type ByteMask = u16;

pub(super) const CELL_BYTES: u64 = 16;

/// What an access does to its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum AccessKind {
    Read,
    /// A read by an aligned instruction. If it happens before an access in one lane, it does so in all lanes.
    WarpRead,
    /// The source of an asynchronous copy, or an operand of a `wgmma`.
    CopyFrom,
    /// `ld.global.nc`, which need not see any write of its launch.
    ReadOnly,
    /// A volatile load of data. It orders nothing, and needs to be ordered like any other read.
    VolatileRead,
    /// A weak load whose value a compare-and-swap checks, so that it does not race with strong writes.
    Expected,
    /// A weak write whose bytes a later, ordered write has changed. No third write can be equal to both.
    Overwritten,
    Write,
    /// The destination of an asynchronous copy.
    CopyTo,
    /// A volatile store. It counts as strong against strong accesses, and as a data write against any other.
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
pub(super) const fn kind_set(kinds: &[AccessKind]) -> u16 {
    match kinds {
        [] => 0,
        [first, rest @ ..] => 1 << *first as u16 | kind_set(rest),
    }
}

/// The writes whose values are kept, since two of the same value need not race.
pub(super) const DATA_WRITES: u16 = kind_set(&[AccessKind::Write, AccessKind::CopyTo, AccessKind::VolatileWrite]);
const WEAK_WRITES: u16 = kind_set(&[AccessKind::Write, AccessKind::CopyTo, AccessKind::Overwritten]);
pub(super) const STRONG_WRITES: u16 =
    kind_set(&[AccessKind::StrongWrite, AccessKind::ReadModifyWrite, AccessKind::VolatileWrite]);
const DATA_READS: u16 = kind_set(&[
    AccessKind::Read,
    AccessKind::WarpRead,
    AccessKind::CopyFrom,
    AccessKind::ReadOnly,
    AccessKind::VolatileRead,
]);
/// The reads that can synchronise with the write whose value they get.
pub(super) const STRONG_READS: u16 = kind_set(&[AccessKind::StrongRead, AccessKind::ReadModifyWrite]);

impl AccessKind {
    pub(super) fn of(instruction: &Instruction, access: &MemoryAccess) -> Self {
        match access.operation {
            Some(_) if access.is_atomic() => Self::StrongWrite,
            Some(_) if access.writes => Self::CopyTo,
            Some(_) => Self::CopyFrom,
            None => Self::of_thread(instruction).expect("an access is its thread's own or asynchronous"),
        }
    }

    /// The kind of the accesses to data that an instruction's threads make themselves, if they make any.
    pub(super) fn of_thread(instruction: &Instruction) -> Option<Self> {
        Some(match instruction.op.data_flow() {
            DataFlow::Load(_, Packing::Matrices(_) | Packing::Fragment) => Self::WarpRead,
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
            | DataFlow::BulkCopy(_)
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
            Mbarrier::Invalidate
            | Mbarrier::ExpectBytes
            | Mbarrier::CompleteBytes
            | Mbarrier::Arrive { .. }
            | Mbarrier::Commit { .. }
            | Mbarrier::ArriveAfterCopies { .. } => Self::StrongWrite,
        }
    }

    #[inline]
    pub(super) fn is_in(self, kinds: u16) -> bool {
        kinds >> self as u16 & 1 == 1
    }

    /// Whether the access can be part of a release or an acquire pattern.
    pub(super) fn synchronises(self) -> bool {
        self.is_in(STRONG_WRITES | STRONG_READS)
    }

    pub(super) fn is_volatile_data(self) -> bool {
        matches!(self, Self::VolatileRead | Self::VolatileWrite)
    }

    pub(super) fn is_copy(self) -> bool {
        matches!(self, Self::CopyFrom | Self::CopyTo)
    }

    /// Whether the access is a load whose race is harmless unless its value is used.
    pub(super) fn reads_data(self) -> bool {
        self.is_in(DATA_READS)
    }

    pub(super) fn writes(self) -> bool {
        self.is_in(WEAK_WRITES | STRONG_WRITES)
    }

    /// The kinds that this kind races with if the two accesses are unordered, whatever their scopes.
    #[inline]
    pub(super) fn conflicting(self) -> u16 {
        match self {
            Self::Write | Self::CopyTo | Self::Overwritten => !0,
            Self::StrongWrite | Self::ReadModifyWrite | Self::VolatileWrite => WEAK_WRITES | DATA_READS,
            Self::StrongRead | Self::Expected => WEAK_WRITES,
            // Reads need not be compared with `Overwritten`, because they are compared with the write that replaced it.
            Self::Read | Self::WarpRead | Self::CopyFrom | Self::ReadOnly | Self::VolatileRead => {
                DATA_WRITES | STRONG_WRITES
            }
        }
    }

    /// The further kinds that this kind races with if the two accesses are not morally strong, because the scope of one
    /// excludes the other's thread.
    #[inline]
    pub(super) fn conflicting_out_of_scope(self) -> u16 {
        match self {
            Self::StrongRead => STRONG_WRITES,
            _ if self.is_in(STRONG_WRITES) => STRONG_WRITES | STRONG_READS,
            _ => 0,
        }
    }
}

/// Who makes an access: its thread, an operation in one of its thread's queues, or one that counts bytes at an `mbarrier`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Channel(u16);

impl Channel {
    pub(super) const THREAD: Self = Self(0);
    const FIRST_MBARRIER: u16 = 1 + Queue::ALL.len() as u16;

    pub(super) const fn of_queue(queue: Queue) -> Self {
        Self(1 + queue as u16)
    }

    /// `None` if the index is too large.
    pub(super) fn of_mbarrier(index: usize) -> Option<Self> {
        u16::try_from(index).ok()?.checked_add(Self::FIRST_MBARRIER).map(Self)
    }

    #[inline(always)]
    pub(super) fn agent(self, warp: u16) -> Agent {
        match self.0 {
            0 => Agent::Threads(warp),
            1..Self::FIRST_MBARRIER => Agent::Queue(Queue::ALL[usize::from(self.0) - 1], warp),
            _ => Agent::Transactions(self.0 - Self::FIRST_MBARRIER),
        }
    }
}

/// What one warp instruction did to a cell.
#[derive(Clone, Copy, Debug)]
pub(super) struct Record {
    pub(super) time: Time,
    pub(super) pc: Pc,
    /// In the grid's shadow, the index of the cluster. In a cluster's shadow, the index of the `ClockView` under which
    /// the access was made, or `MERGED`.
    pub(super) owner: u32,
    /// The lanes that access the cell's first element. The lanes of element `i` are these rotated left by `i`, so that
    /// neighbouring lanes which access neighbouring elements share a record.
    lanes: u32,
    pub(super) bytes: ByteMask,
    pub(super) warp: u16,
    pub(super) channel: Channel,
    pub(super) kind: AccessKind,
    /// log₂ of an element's size.
    element_size_log2: u8,
    /// The scope of a strong access to global memory. Any other has that of the device.
    pub(super) scope: Scope,
    /// For a strong write, whether a read has observed it. For a read, whether it observed such a write when no read
    /// that happens before it had.
    pub(super) is_in_observation: bool,
}

impl Record {
    /// A record for no lane yet.
    pub(super) fn new(warp: u32, time: Time, pc: Pc, kind: AccessKind, size: usize) -> Self {
        let element_size_log2 = size.next_power_of_two().ilog2() as u8;
        let bytes = ((1u32 << size) - 1) as ByteMask;
        let warp = warp as u16;
        Self {
            time,
            pc,
            owner: 0,
            lanes: 0,
            bytes,
            warp,
            channel: Channel::THREAD,
            kind,
            element_size_log2,
            scope: Scope::Device,
            is_in_observation: false,
        }
    }

    #[inline(always)]
    pub(super) fn agent(&self) -> Agent {
        self.channel.agent(self.warp)
    }

    /// The lanes of the access that these threads of a read have made. The lanes of a bulk copy or of the tensor cores
    /// stand for pieces.
    pub(super) fn reading_lanes(&self, lanes: Lanes) -> Lanes {
        if matches!(self.agent(), Agent::Queue(Queue::BulkReads | Queue::TensorCore, _) | Agent::Transactions(_)) {
            Lanes::ALL
        } else {
            lanes
        }
    }

    /// The record for one lane, at its address.
    #[inline(always)]
    pub(super) fn for_lane(self, lane: usize, address: u64, owner: u32) -> Self {
        self.for_lanes(Lanes::only(lane), address, owner)
    }

    /// The record for lanes that all have the same address.
    #[inline(always)]
    pub(super) fn for_lanes(self, lanes: Lanes, address: u64, owner: u32) -> Self {
        let offset = (address % CELL_BYTES) as u32;
        Self {
            lanes: lanes.0.rotate_right(offset >> self.element_size_log2),
            bytes: self.bytes << offset,
            owner,
            ..self
        }
    }

    #[inline(always)]
    pub(super) fn owned_by(self, owner: u32) -> Self {
        Self { owner, ..self }
    }

    /// The record extended to the following lanes, as many as fill its cell.
    #[inline(always)]
    pub(super) fn filling(self) -> Self {
        Self { bytes: !0, ..self }
    }

    /// What is left of a write once these of its bytes have been changed.
    #[inline]
    pub(super) fn overwritten(self, bytes: ByteMask) -> Self {
        Self { kind: AccessKind::Overwritten, bytes, ..self }
    }

    /// The lanes that touched any of these bytes.
    #[inline(always)]
    pub(super) fn lanes_at(&self, bytes: ByteMask) -> Lanes {
        let mut lanes = 0;
        let mut rest = u32::from(bytes & self.bytes);
        while rest != 0 {
            let element = rest.trailing_zeros() >> self.element_size_log2;
            lanes |= self.lanes.rotate_left(element);
            rest &= u32::MAX << ((element + 1) << self.element_size_log2);
        }
        Lanes(lanes)
    }

    /// The bytes of the element that holds the first of these.
    pub(super) fn element_at(&self, bytes: ByteMask) -> ByteMask {
        let element_size = 1 << self.element_size_log2;
        let element_start = bytes.trailing_zeros() / element_size * element_size;
        (((1u32 << element_size) - 1) << element_start) as ByteMask
    }

    /// Merges in another record of the same instruction, if one record can describe both. Returns whether it did.
    #[inline(always)]
    pub(super) fn merge(&mut self, other: &Self) -> bool {
        let key = |record: &Self| {
            (record.time, record.pc, record.owner, record.warp, record.channel, record.kind, record.element_size_log2)
        };
        let fits = key(self) == key(other) && (self.lanes == other.lanes || self.bytes == other.bytes);
        if fits {
            self.lanes |= other.lanes;
            self.bytes |= other.bytes;
        }
        fits
    }
}
