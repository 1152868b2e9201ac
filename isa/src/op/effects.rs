//! What each operation does, and what its inputs are.
//!
//! No match here has a wildcard, so a new operation does not compile until it is described.

use super::{Access, Address, AsyncCopy, BulkCopy, Mbarrier, Op, Order, Queue, Tcgen05, Warpgroup};
use crate::atomic::Atomic;
use crate::ir::IrInstruction;
use crate::matrix::{Mma, Route};
use crate::scalar::Compute;
use crate::warp::Exchange;

/// Where an operation takes data from, and where it puts it.
#[derive(Clone, Copy, Debug)]
pub enum DataFlow<'a> {
    /// No data moves. Any outputs come from the machine's own state, as a special register does.
    None,
    /// Each lane computes its outputs from its inputs.
    Compute(&'a Compute),
    /// The warp computes a matrix product.
    Multiply(&'a Mma),
    /// The lanes of a member mask exchange or combine their values.
    Exchange(Exchange),
    /// The halves of a register move between lanes.
    Permute(&'a Route),
    /// Data moves from memory to the outputs.
    Load(Address, Packing<'a>),
    /// Data moves from registers to memory.
    Store(Address, Packing<'a>),
    /// Memory is combined with data from registers, and its old value goes to the outputs.
    ReadModifyWrite(&'a Access, Atomic),
    /// Data moves from memory to memory asynchronously, bypassing the registers.
    Copy(&'a AsyncCopy),
    /// Many bytes move from memory to memory asynchronously. The lanes of its accesses stand for pieces of 16 bytes.
    BulkCopy(&'a BulkCopy),
}

/// How the bytes at the lanes' addresses lie in the registers.
#[derive(Clone, Copy, Debug)]
pub enum Packing<'a> {
    /// Each lane has the elements at its own address, and each element starts a register.
    Elements(&'a Access),
    /// Each address is that of a row of an 8×8 matrix, which a route spreads over the lanes.
    Matrices(&'a Route),
    /// Several accesses move a fragment, and each says at which byte of the registers its own bytes start.
    Fragment,
}

/// An operation's input rows, by what they are for. Groups that the operation does not have are empty.
#[derive(Debug)]
pub struct Operands<'a, T> {
    /// The address that is accessed, low word first. For a copy it is the destination. That of a tensor map is followed
    /// by the coordinates.
    pub address: &'a [T],
    /// The number of elements from one row of a `wmma` tile to the next.
    pub stride: &'a [T],
    /// The address that a copy reads.
    pub source: &'a [T],
    /// The address of the `mbarrier` that counts the operation's bytes.
    pub barrier: &'a [T],
    /// How many bytes a copy reads. It fills the rest of its destination with zeros.
    pub source_bytes: &'a [T],
    /// What decides where lanes go or whom they wait for: a branch's index, a callee, a member mask, a mask of blocks,
    /// a barrier's number and thread count, or what steers a `wgmma` or a `tcgen05` instruction.
    pub control: &'a [T],
    /// The values that are stored, combined or computed with.
    pub data: &'a [T],
}

impl<'a> DataFlow<'a> {
    /// How the bytes lie in registers, if the operation moves any between registers and memory.
    #[inline]
    pub fn packing(self) -> Option<Packing<'a>> {
        match self {
            Self::Load(_, packing) | Self::Store(_, packing) => Some(packing),
            Self::ReadModifyWrite(access, _) => Some(Packing::Elements(access)),
            Self::None
            | Self::Compute(_)
            | Self::Multiply(_)
            | Self::Exchange(_)
            | Self::Permute(_)
            | Self::Copy(_)
            | Self::BulkCopy(_) => None,
        }
    }

    /// The address that the operation accesses. For a copy it is the destination.
    #[inline]
    pub fn address(self) -> Option<Address> {
        match self {
            Self::Load(address, _) | Self::Store(address, _) => Some(address),
            Self::ReadModifyWrite(access, _) => Some(access.address),
            Self::Copy(copy) => Some(copy.to),
            Self::BulkCopy(copy) => Some(copy.destination()),
            Self::None | Self::Compute(_) | Self::Multiply(_) | Self::Exchange(_) | Self::Permute(_) => None,
        }
    }

    /// The address that the operation writes.
    #[inline]
    pub fn destination(self) -> Option<Address> {
        self.address().filter(|_| !matches!(self, Self::Load(..)))
    }
}

impl Op {
    /// Where the operation takes data from, and where it puts the data.
    #[inline(always)]
    pub fn data_flow(&self) -> DataFlow<'_> {
        match self {
            Self::Compute(compute) => DataFlow::Compute(compute),
            Self::Mma(mma) => DataFlow::Multiply(mma),
            Self::Exchange(exchange) => DataFlow::Exchange(*exchange),
            Self::MoveMatrix(route) => DataFlow::Permute(route),
            Self::Load(access) => DataFlow::Load(access.address, Packing::Elements(access)),
            Self::LoadMatrix(address, route) => DataFlow::Load(*address, Packing::Matrices(route)),
            Self::LoadTile(address, _) => DataFlow::Load(*address, Packing::Fragment),
            Self::Store(access) | Self::Fill(access) => DataFlow::Store(access.address, Packing::Elements(access)),
            Self::StoreMatrix(address, route) => DataFlow::Store(*address, Packing::Matrices(route)),
            Self::StoreTile(address, _) => DataFlow::Store(*address, Packing::Fragment),
            Self::MoveTensor(address, moved) if moved.writes => DataFlow::Store(*address, Packing::Fragment),
            Self::MoveTensor(address, _) => DataFlow::Load(*address, Packing::Fragment),
            Self::Step(step) if step.writes => DataFlow::Store(Address::new(step.space, 0), Packing::Fragment),
            Self::Step(step) => DataFlow::Load(
                Address::new(step.space, 0),
                step.route.as_deref().map_or(Packing::Fragment, Packing::Matrices),
            ),
            Self::Atomic(access, atomic) => DataFlow::ReadModifyWrite(access, *atomic),
            Self::CopyAsync(copy) => DataFlow::Copy(copy),
            Self::CopyBulk(copy) => DataFlow::BulkCopy(copy),
            Self::LoadOperand(address, load) => DataFlow::Load(*address, Packing::Matrices(&load.route)),
            Self::StoreAsync(store) => match store.atomic {
                Some(atomic) => DataFlow::ReadModifyWrite(&store.access, atomic),
                None => DataFlow::Store(store.access.address, Packing::Elements(&store.access)),
            },
            Self::Special(_)
            | Self::Tcgen05(_)
            | Self::CancelCluster
            | Self::Warpgroup(_)
            | Self::CommitGroup(_)
            | Self::WaitGroup(..)
            | Self::Barrier(_)
            | Self::Mbarrier(..)
            | Self::Fence(_)
            | Self::ProxyFence(_)
            | Self::GridDependency(_)
            | Self::Sleep
            | Self::Branch { .. }
            | Self::Call(_)
            | Self::Return
            | Self::Exit
            | Self::Trap
            | Self::Allocate(_)
            | Self::RestoreStack => DataFlow::None,
        }
    }

    /// Names the input rows of an instruction with this operation.
    #[inline(always)]
    pub fn operands<'a, T>(&self, inputs: &'a [T]) -> Operands<'a, T> {
        // The rows come in the order of the fields of `Operands`, and all that are left are data.
        let [address, stride, source, barrier, source_bytes, control] = match self {
            Self::Load(_) | Self::Store(_) | Self::Atomic(..) | Self::Mbarrier(..) => [2, 0, 0, 0, 0, 0],
            Self::LoadMatrix(..) | Self::StoreMatrix(..) | Self::LoadOperand(..) => [2, 0, 0, 0, 0, 0],
            Self::LoadTile(..) | Self::StoreTile(..) => [2, 1, 0, 0, 0, 0],
            Self::MoveTensor(..) => [2, 0, 0, 0, 0, 0],
            Self::Fill(_) => [2, 0, 0, 0, 1, 0],
            Self::CopyAsync(_) => [2, 0, 2, 0, 1, 0],
            Self::CopyBulk(copy) => {
                let [to, from] = copy.address_rows();
                [to, 0, from, 2 * usize::from(!copy.is_store()), copy.tensor.is_none().into(), copy.multicasts.into()]
            }
            Self::StoreAsync(_) => [2, 0, 0, 2, 0, 0],
            Self::Exchange(_) => [0, 0, 0, 0, 0, 1],
            Self::Barrier(_) => [0, 0, 0, 0, 0, 2],
            Self::Warpgroup(Warpgroup::Issue(wgmma)) => [0, 0, 0, 0, 0, 2 * wgmma.descriptors()],
            Self::Branch { .. } | Self::Call(_) | Self::Tcgen05(_) => [0, 0, 0, 0, 0, inputs.len()],
            Self::Warpgroup(_)
            | Self::Step(_)
            | Self::CancelCluster
            | Self::Compute(_)
            | Self::Special(_)
            | Self::CommitGroup(_)
            | Self::WaitGroup(..)
            | Self::MoveMatrix(_)
            | Self::Mma(_)
            | Self::Fence(_)
            | Self::ProxyFence(_)
            | Self::GridDependency(_)
            | Self::Sleep
            | Self::Return
            | Self::Exit
            | Self::Trap
            | Self::Allocate(_)
            | Self::RestoreStack => [0; 6],
        };
        let (address, rest) = inputs.split_at(address);
        let (stride, rest) = rest.split_at(stride);
        let (source, rest) = rest.split_at(source);
        let (barrier, rest) = rest.split_at(barrier);
        let (source_bytes, rest) = rest.split_at(source_bytes);
        let (control, data) = rest.split_at(control);
        Operands { address, stride, source, barrier, source_bytes, control, data }
    }

    /// The details of an `ld`, an `st` or an atomic.
    #[inline]
    pub fn access(&self) -> Option<&Access> {
        if let Self::Load(access) | Self::Store(access) | Self::Atomic(access, _) = self { Some(access) } else { None }
    }

    /// The memory order of the operation's access. Only an `ld`, an `st` or an atomic can name one.
    #[inline]
    pub fn order(&self) -> Order {
        self.access().map_or(Order::Weak, |access| access.order)
    }

    /// Whether the whole warp must execute this very instruction together.
    #[inline]
    pub fn is_aligned(&self) -> bool {
        match self {
            Self::Barrier(barrier) => barrier.aligned,
            Self::LoadMatrix(..) | Self::StoreMatrix(..) | Self::MoveMatrix(_) => true,
            Self::LoadTile(..) | Self::StoreTile(..) | Self::Mma(_) => true,
            Self::Warpgroup(_) | Self::LoadOperand(..) | Self::MoveTensor(..) | Self::Step(_) => true,
            Self::Tcgen05(operation) => {
                !matches!(operation, Tcgen05::Issue { .. } | Tcgen05::FenceBefore | Tcgen05::FenceAfter)
            }
            Self::CommitGroup(queue) | Self::WaitGroup(queue, _) => *queue == Queue::Products,
            Self::Compute(_)
            | Self::Special(_)
            | Self::Load(_)
            | Self::Store(_)
            | Self::Fill(_)
            | Self::CancelCluster
            | Self::Atomic(..)
            | Self::CopyAsync(_)
            | Self::CopyBulk(_)
            | Self::StoreAsync(_)
            | Self::Exchange(_)
            | Self::Mbarrier(..)
            | Self::Fence(_)
            | Self::ProxyFence(_)
            | Self::GridDependency(_)
            | Self::Sleep
            | Self::Branch { .. }
            | Self::Call(_)
            | Self::Return
            | Self::Exit
            | Self::Trap
            | Self::Allocate(_)
            | Self::RestoreStack => false,
        }
    }

    /// The operation's name in a finding.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Load(_) => "load",
            Self::Store(_) => "store",
            Self::Atomic(..) => "atomic",
            Self::CopyAsync(_) => "cp.async",
            Self::CopyBulk(copy) if copy.tensor.is_some() => "tensor copy",
            Self::CopyBulk(_) => "bulk copy",
            Self::StoreAsync(store) if store.atomic.is_some() => "red.async",
            Self::StoreAsync(_) => "st.async",
            Self::CommitGroup(Queue::Products) => "wgmma.commit_group",
            Self::CommitGroup(_) => "commit",
            Self::WaitGroup(Queue::Products, _) => "wgmma.wait_group",
            Self::WaitGroup(..) => "wait_group",
            Self::Warpgroup(Warpgroup::Fence) => "wgmma.fence",
            Self::Warpgroup(Warpgroup::SetRegisters { .. }) => "setmaxnreg",
            Self::Warpgroup(Warpgroup::Issue(_) | Warpgroup::Clear) | Self::LoadOperand(..) => "wgmma",
            Self::Mma(mma) if mma.is_of_wgmma() => "wgmma",
            Self::Mma(mma) if mma.is_tile() => "tcgen05.mma",
            Self::Tcgen05(operation) => operation.name(),
            Self::MoveTensor(_, moved) if moved.writes => "tcgen05.st",
            Self::MoveTensor(..) => "tcgen05.ld",
            Self::Step(step) => step.name,
            Self::Mbarrier(_, Mbarrier::Commit { .. }) => "tcgen05.commit",
            Self::CancelCluster => "clusterlaunchcontrol",
            Self::Fill(_) => "st.bulk",
            Self::ProxyFence(_) => "proxy fence",
            Self::GridDependency(_) => "griddepcontrol",
            Self::Exchange(Exchange::Elect) => "elect",
            Self::LoadMatrix(..) => "ldmatrix",
            Self::StoreMatrix(..) => "stmatrix",
            Self::MoveMatrix(_) => "movmatrix",
            Self::LoadTile(..) => "wmma.load",
            Self::StoreTile(..) => "wmma.store",
            Self::Mma(_) => "mma",
            Self::Barrier(_) => "barrier",
            Self::Mbarrier(..) => "mbarrier operation",
            Self::Fence(_) => "fence",
            Self::Call(_) => "call",
            Self::Exchange(Exchange::Sync) => "warp barrier",
            Self::Exchange(Exchange::Shuffle(_)) => "shuffle",
            Self::Exchange(Exchange::Vote(_)) => "vote",
            Self::Exchange(Exchange::Reduce(_)) => "redux",
            Self::Exchange(Exchange::MatchAny | Exchange::MatchAll) => "match",
            Self::Compute(_)
            | Self::Special(_)
            | Self::Sleep
            | Self::Branch { .. }
            | Self::Return
            | Self::Exit
            | Self::Trap
            | Self::Allocate(_)
            | Self::RestoreStack => "instruction",
        }
    }

    /// The operation's name in the tables of a report: its [name](Self::name), or the PTX opcode where that is shorter.
    pub fn opcode(&self) -> &'static str {
        match self.name() {
            "load" => "ld",
            "store" => "st",
            "atomic" => "atom",
            name => name,
        }
    }

    /// Whether the operation is `wgmma.mma_async` or a part of it.
    #[inline]
    pub fn is_wgmma(&self) -> bool {
        matches!(self, Self::Warpgroup(Warpgroup::Issue(_) | Warpgroup::Clear) | Self::LoadOperand(..))
            || matches!(self, Self::Mma(mma) if mma.is_of_wgmma())
    }

    /// The instructions that the machine runs for it, if it is an operation of Blackwell's tensor cores.
    pub(crate) fn routine(&self) -> &[IrInstruction] {
        if let Self::Tcgen05(Tcgen05::Issue { routine, .. }) = self { &routine.code } else { &[] }
    }

    /// The addresses that go with the operands `address`, `source` and `barrier`.
    pub(crate) fn addresses_mut(&mut self) -> [Option<&mut Address>; 3] {
        match self {
            Self::Load(access) | Self::Store(access) | Self::Fill(access) | Self::Atomic(access, _) => {
                [Some(&mut access.address), None, None]
            }
            Self::CopyAsync(copy) => [Some(&mut copy.to), Some(&mut copy.from), None],
            Self::CopyBulk(copy) => [Some(&mut copy.to), Some(&mut copy.from), copy.barrier.as_mut()],
            Self::StoreAsync(store) => [Some(&mut store.access.address), None, Some(&mut store.barrier)],
            Self::LoadMatrix(address, _)
            | Self::StoreMatrix(address, _)
            | Self::LoadTile(address, _)
            | Self::StoreTile(address, _)
            | Self::LoadOperand(address, _)
            | Self::Mbarrier(address, _) => [Some(address), None, None],
            Self::Warpgroup(_)
            | Self::Tcgen05(_)
            | Self::MoveTensor(..)
            | Self::Step(_)
            | Self::CancelCluster
            | Self::Compute(_)
            | Self::Special(_)
            | Self::CommitGroup(_)
            | Self::WaitGroup(..)
            | Self::MoveMatrix(_)
            | Self::Mma(_)
            | Self::Exchange(_)
            | Self::Barrier(_)
            | Self::Fence(_)
            | Self::ProxyFence(_)
            | Self::GridDependency(_)
            | Self::Sleep
            | Self::Branch { .. }
            | Self::Call(_)
            | Self::Return
            | Self::Exit
            | Self::Trap
            | Self::Allocate(_)
            | Self::RestoreStack => [None, None, None],
        }
    }
}
