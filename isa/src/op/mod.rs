//! The typed operations that a machine executes.
//!
//! Only the machine should have to match on an [`Op`]. Checks ask for its [`DataFlow`] and its named [`Operands`],
//! which `effects.rs` gives for every operation without a wildcard.

mod asynchronous;
mod effects;
mod memory;
mod order;
mod special;
mod sync;
mod tcgen05;
mod warpgroup;

use std::sync::Arc;

use smallvec::SmallVec;

pub use self::asynchronous::{AsyncStore, BulkCopy, ProxyFence, Queue, TensorMode};
pub use self::effects::{DataFlow, Operands, Packing};
pub use self::memory::{Access, Address, AsyncCopy, Piece, Purpose, Role, Roots};
pub use self::order::{Fence, Order, Scope};
pub use self::special::Special;
pub use self::sync::{Barrier, BarrierKind, GridDependency, Mbarrier};
pub use self::tcgen05::{
    Fetch, ProductOperands, Routine, Step, StepAccess, Tcgen05, TensorMove, TensorOperation, TensorProduct,
};
pub use self::warpgroup::{OperandLoad, WARPGROUP_WARPS, Warpgroup, Wgmma};
use crate::atomic::Atomic;
use crate::matrix::{Mma, Route, Tile};
use crate::program::{Pc, Span};
use crate::scalar::Compute;
use crate::warp::Exchange;

/// What an instruction does.
#[derive(Clone, Debug)]
pub enum Op {
    /// Each lane computes on its own registers.
    Compute(Compute),
    /// A read of a special register, as one row or two.
    Special(Special),
    /// `ld` and `ldu`.
    Load(Access),
    /// `st`
    Store(Access),
    /// `st.bulk`, which repeats a store of zeros for as many bytes as its `source_bytes` say.
    Fill(Access),
    /// `atom` and `red`. It has no outputs if the old value is not wanted.
    Atomic(Access, Atomic),
    /// `cp.async`
    CopyAsync(AsyncCopy),
    /// `cp.async.bulk` and `cp.reduce.async.bulk`, with a tensor map or without.
    CopyBulk(Box<BulkCopy>),
    /// `st.async` and `red.async`.
    StoreAsync(Box<AsyncStore>),
    /// A `commit_group`.
    CommitGroup(Queue),
    /// A `wait_group`, which leaves that many groups in flight.
    WaitGroup(Queue, u32),
    /// A part of a `wgmma`, or `setmaxnreg`.
    Warpgroup(Warpgroup),
    /// The part of a `wgmma` that reads an operand. Its address rows are a descriptor.
    LoadOperand(Address, Box<OperandLoad>),
    /// A `tcgen05` instruction other than a load, a store or a commit.
    Tcgen05(Tcgen05),
    /// `tcgen05.ld` and `tcgen05.st`.
    MoveTensor(Address, Box<TensorMove>),
    /// An access of the tensor cores, in the [`Routine`] of a `tcgen05` instruction.
    Step(Box<StepAccess>),
    /// `clusterlaunchcontrol.try_cancel`, without its store. It gives the coordinates of the cluster's first block, and
    /// whether there is one.
    CancelCluster,
    /// `ldmatrix`
    LoadMatrix(Address, Arc<Route>),
    /// `stmatrix`
    StoreMatrix(Address, Arc<Route>),
    /// `movmatrix`
    MoveMatrix(Arc<Route>),
    /// `wmma.load`
    LoadTile(Address, Arc<Tile>),
    /// `wmma.store`
    StoreTile(Address, Arc<Tile>),
    /// `mma`, `wmma.mma`, and a tile of a `wgmma` or a `tcgen05.mma`. [`Mma::locations`] names its inputs.
    Mma(Arc<Mma>),
    /// `shfl`, `vote`, `match`, `redux`, `elect` and `bar.warp.sync`.
    Exchange(Exchange),
    /// `bar` and `barrier`.
    Barrier(Barrier),
    /// An operation on the `mbarrier` object at an address.
    Mbarrier(Address, Mbarrier),
    /// `fence` and `membar`.
    Fence(Fence),
    /// `fence.proxy`
    ProxyFence(ProxyFence),
    /// `griddepcontrol`
    GridDependency(GridDependency),
    /// `nanosleep`
    Sleep,
    /// `bra` and `brx.idx`. Lanes that diverge here reconverge at `join`.
    Branch {
        /// The instructions that lanes may jump to.
        targets: SmallVec<[Pc; 2]>,
        /// The post-dominator, unless that is the kernel's end.
        join: Option<Pc>,
    },
    /// `call`
    Call(Box<Call>),
    /// `ret` in a device function.
    Return,
    /// `exit`, and `ret` in a kernel.
    Exit,
    /// `trap` and `brkpt`.
    Trap,
    /// `alloca` with that alignment.
    Allocate(u32),
    /// `stackrestore`
    RestoreStack,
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
