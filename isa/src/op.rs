//! The typed operations that a machine executes.
//!
//! Each lists its inputs. An *address* is two rows, low then high.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use crate::atomic::Atomic;
use crate::matrix::{Mma, Route, Tile};
use crate::program::{Pc, Span};
use crate::scalar::Compute;
use crate::types::Space;
use crate::warp::Exchange;

/// What an instruction does.
#[derive(Clone, Debug)]
pub enum Op {
    /// Each lane computes on its own registers.
    Compute(Compute),
    /// Reads a special register, as one row or two.
    Special(Special),
    /// Address.
    Load(Access),
    /// Address, then the data.
    Store(Access),
    /// Address, then the operands. It has no outputs if the old value is not wanted.
    Atomic(Access, Atomic),
    /// `cp.async`: the shared address, the global address, and the number of bytes to read. The rest is zeros.
    CopyAsync(AsyncCopy),
    /// `cp.async.commit_group`
    CommitGroup,
    /// `cp.async.wait_group`, which leaves that many groups in flight.
    WaitGroup(u32),
    /// `ldmatrix`: address.
    LoadMatrix(Address, Arc<Route>),
    /// `stmatrix`: address, then the data.
    StoreMatrix(Address, Arc<Route>),
    /// `movmatrix`: the data.
    MoveMatrix(Arc<Route>),
    /// `wmma.load`: address, stride.
    LoadTile(Address, Arc<Tile>),
    /// `wmma.store`: address, stride, then the data.
    StoreTile(Address, Arc<Tile>),
    /// A, B, C, and the metadata if A is sparse.
    Mma(Arc<Mma>),
    /// The member mask, then the operands.
    Exchange(Exchange),
    /// The barrier's number, the thread count (0 for the whole block), and a predicate if it reduces.
    Barrier(Barrier),
    /// Address, then the operand.
    Mbarrier(Address, Mbarrier),
    /// `fence` and `membar`.
    Fence(Fence),
    /// `nanosleep`: nanoseconds.
    Sleep,
    /// A jump. With several targets it takes an index. Lanes that diverge here reconverge at `join`.
    Branch {
        /// Where lanes may go.
        targets: SmallVec<[Pc; 2]>,
        /// The post-dominator, unless that is the kernel's end.
        join: Option<Pc>,
    },
    /// The address of the function.
    Call(Box<Call>),
    /// Back to the caller.
    Return,
    /// Ends the threads.
    Exit,
    /// `trap` and `brkpt`.
    Trap,
    /// `alloca` with an alignment: the size in two rows.
    Allocate(u32),
    /// `stackrestore`: the top of the stack.
    RestoreStack,
}

/// A state space and a constant, which an address in registers completes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    /// Outside the global and the generic space, addresses have 32 bits and wrap.
    pub space: Space,
    /// The constant.
    pub offset: i64,
    /// The [variables](crate::Program::variables) that the address may be derived from.
    pub variables: Roots,
    /// The 8-byte words of the kernel's parameters that it may be derived from.
    pub parameters: Roots,
}

/// The things that a pointer may be derived from, by their indices modulo 64. It is empty if the code does not show.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Roots(pub u64);

/// A load, a store or an atomic.
#[derive(Clone, Debug)]
pub struct Access {
    /// Where.
    pub address: Address,
    /// The size of one element.
    pub element_bytes: u8,
    /// The size of all elements, which is also the alignment that they need.
    pub bytes: u8,
    /// For a load that `nvcc` has widened, perhaps past its variable's end: how many of them have to be in bounds.
    pub used_bytes: Option<u8>,
    /// How other threads may see it.
    pub order: Order,
    /// What `ptxas` makes of it: none where it is dropped or merged into another, and several where it is split.
    pub pieces: SmallVec<[Piece; 2]>,
    /// What the code does with the value of a load.
    pub role: Role,
    /// What else the PTX says of it.
    pub purpose: Purpose,
}

/// What a load's value is for, which decides whether the load is meant to meet other threads' writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The thread computes with it.
    Data,
    /// It is volatile, and the thread waits on it or only branches on it.
    Flag,
    /// It is the expected value of a compare-and-swap, which fails if the value is out of date.
    Expected,
}

/// What matters to the speed of an access, and not to its effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Nothing.
    Plain,
    /// `ld.global.nc`, which may pass any store.
    ReadOnly,
    /// An argument or a result of a call, which the machine code passes in registers.
    Argument,
}

/// One access of the machine code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece {
    /// Its offset from the PTX instruction's address.
    pub offset: i8,
    /// For each lane.
    pub bytes: u8,
    /// Whether the lanes of an atomic that are on one word count as one.
    pub combined: bool,
}

/// The memory order of an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// No other thread is meant to touch the bytes meanwhile.
    Weak,
    /// Weak, but past the L1 cache (`.cg`, `.cv`), which some kernels rely on to poll.
    Uncached,
    /// `.volatile`, which the PTX manual treats as `.relaxed.sys`.
    Volatile,
    /// `.relaxed`, and atomics that name no order.
    Relaxed(Scope),
    /// `.acquire`
    Acquire(Scope),
    /// `.release`
    Release(Scope),
    /// `.acq_rel`
    AcquireRelease(Scope),
}

/// The threads that an order or a fence concerns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// `.cta`, and `.cluster`, since a cluster is one block here.
    Block,
    /// `.gpu`
    Device,
    /// `.sys`, which takes in the host's threads.
    System,
}

/// A fence. `fence.proxy` neither acquires nor releases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fence {
    /// The threads that it can synchronise with.
    pub scope: Scope,
    /// Whether it completes an acquire pattern with the strong reads before it.
    pub acquires: bool,
    /// Whether it starts a release pattern with the strong writes after it.
    pub releases: bool,
}

/// A `cp.async`.
#[derive(Clone, Copy, Debug)]
pub struct AsyncCopy {
    /// The destination, in shared memory.
    pub to: Address,
    /// The source, in global memory.
    pub from: Address,
    /// For each lane: 4, 8 or 16.
    pub bytes: u8,
    /// `.cg`
    pub bypasses_l1: bool,
}

/// `bar` and `barrier`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Barrier {
    /// Whether all lanes must be at this very instruction.
    pub aligned: bool,
    /// What the warp does there.
    pub kind: BarrierKind,
}

/// What a warp does at a barrier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BarrierKind {
    /// Goes on at once.
    Arrive,
    /// Waits.
    Sync,
    /// Waits, and learns how many predicates hold.
    Count,
    /// Waits, and learns whether all do.
    All,
    /// Waits, and learns whether any does.
    Any,
}

/// An operation on an `mbarrier` object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mbarrier {
    /// `mbarrier.init`, which takes the count.
    Init,
    /// Ends its life.
    Invalidate,
    /// An arrival. It takes a count, and gives the state.
    Arrive {
        /// Whether later phases expect that many fewer.
        drop: bool,
        /// Whether it is `.relaxed`, and so is no release.
        relaxed: bool,
    },
    /// `cp.async.mbarrier.arrive`: arrives when the thread's copies have landed.
    ArriveAfterCopies {
        /// Whether the arrival counts against the expected ones (`.noinc`).
        counted: bool,
    },
    /// A test. It takes a state or a parity, and gives whether that phase is over.
    Test {
        /// Whether the operand is a parity.
        parity: bool,
        /// Whether it is `.relaxed`, and so is no acquire.
        relaxed: bool,
    },
}

/// A special register, or a value like one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Special {
    /// `%tid`. Like the next three, it has the axis.
    Thread(usize),
    BlockSize(usize),
    Block(usize),
    GridSize(usize),
    Lane,
    Warp,
    /// Whether the lanes below, the lane itself and the lanes above are in the mask.
    LaneMask {
        below: bool,
        own: bool,
        above: bool,
    },
    ActiveMask,
    MaxWarps,
    Multiprocessor,
    Multiprocessors,
    Grid,
    /// The clock. Like the next two, it has the lowest bit that is read.
    Clock(u32),
    Timer(u32),
    /// The address at which cooperative groups keep their grid barrier.
    Workspace(u32),
    DynamicShared,
    TotalShared,
    /// The local address of the function's frame.
    Frame,
    /// The local address of the top of the stack.
    Stack,
}

/// A call. Arguments and results lie in the caller's frame.
#[derive(Clone, Debug)]
pub struct Call {
    /// What is called.
    pub callee: Callee,
    /// The arguments, in order.
    pub arguments: Vec<Span>,
    /// The results, in order.
    pub results: Vec<Span>,
}

/// What a call calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Callee {
    /// The function whose address is the input.
    Function,
    /// `vprintf`
    Print,
    /// `__assertfail`
    AssertionFailed,
}

impl Order {
    /// Whether the access is meant to meet those of other threads.
    pub fn is_strong(self) -> bool {
        self.scope().is_some()
    }

    /// A weak access has no scope.
    pub fn scope(self) -> Option<Scope> {
        match self {
            Self::Weak | Self::Uncached => None,
            Self::Volatile => Some(Scope::System),
            Self::Relaxed(scope) | Self::Acquire(scope) | Self::Release(scope) | Self::AcquireRelease(scope) => {
                Some(scope)
            }
        }
    }

    /// Whether it is `.acquire` or `.acq_rel`.
    pub fn acquires(self) -> bool {
        matches!(self, Self::Acquire(_) | Self::AcquireRelease(_))
    }

    /// Whether it is `.release` or `.acq_rel`.
    pub fn releases(self) -> bool {
        matches!(self, Self::Release(_) | Self::AcquireRelease(_))
    }
}

impl Roots {
    /// The set of one index.
    pub fn only(index: usize) -> Self {
        Self(1 << (index % 64))
    }

    /// Whether the code does not show where the pointer comes from.
    pub fn is_unknown(self) -> bool {
        self.0 == 0
    }

    /// Whether the pointer may be derived from the thing with that index.
    pub fn may_be(self, index: usize) -> bool {
        self.is_unknown() || self.0 & Self::only(index).0 != 0
    }
}

impl Address {
    /// An address whose roots are unknown.
    pub fn new(space: Space, offset: i64) -> Self {
        Self { space, offset, variables: Roots::default(), parameters: Roots::default() }
    }
}

impl Access {
    /// The bytes that each data row carries.
    pub fn row_bytes(&self) -> usize {
        self.element_bytes.min(4).into()
    }
}

impl Op {
    /// Its addresses in the order of its inputs, where each takes two rows.
    pub(crate) fn addresses_mut(&mut self) -> SmallVec<[&mut Address; 2]> {
        match self {
            Self::Load(access) | Self::Store(access) | Self::Atomic(access, _) => smallvec![&mut access.address],
            Self::CopyAsync(copy) => smallvec![&mut copy.to, &mut copy.from],
            Self::LoadMatrix(address, _)
            | Self::StoreMatrix(address, _)
            | Self::LoadTile(address, _)
            | Self::StoreTile(address, _)
            | Self::Mbarrier(address, _) => smallvec![address],
            Self::Compute(_)
            | Self::Special(_)
            | Self::CommitGroup
            | Self::WaitGroup(_)
            | Self::MoveMatrix(_)
            | Self::Mma(_)
            | Self::Exchange(_)
            | Self::Barrier(_)
            | Self::Fence(_)
            | Self::Sleep
            | Self::Branch { .. }
            | Self::Call(_)
            | Self::Return
            | Self::Exit
            | Self::Trap
            | Self::Allocate(_)
            | Self::RestoreStack => SmallVec::new(),
        }
    }

    /// Whether the whole warp must execute this very instruction together.
    pub fn is_aligned(&self) -> bool {
        match self {
            Self::Barrier(barrier) => barrier.aligned,
            Self::LoadMatrix(..) | Self::StoreMatrix(..) | Self::MoveMatrix(_) => true,
            Self::LoadTile(..) | Self::StoreTile(..) | Self::Mma(_) => true,
            _ => false,
        }
    }
}

impl Mbarrier {
    /// The most arrivals in a phase. As a mask, it takes the pending count from a state.
    pub const MAX_COUNT: u32 = (1 << 20) - 1;
}
