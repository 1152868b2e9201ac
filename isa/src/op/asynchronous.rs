//! Bulk copies, asynchronous stores, and the groups and fences that order asynchronous operations.

use super::{Access, Address};
use crate::atomic::{Atomic, Reduction};
use crate::types::Space;

/// A thread's asynchronous operations of one kind, which it commits in groups and waits for in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Queue {
    /// `cp.async`
    Copies,
    /// Bulk copies to global memory, up to the moment when they have read their source. They share the groups of
    /// `Bulk`.
    BulkReads,
    /// Bulk copies to global memory.
    Bulk,
    /// `wgmma.mma_async`
    Products,
    /// `tcgen05.mma`, `tcgen05.cp` and `tcgen05.shift`. A commit lets an `mbarrier` track all before it.
    TensorCore,
}

/// `cp.async.bulk` and `cp.reduce.async.bulk`. Each active lane makes a copy of its own.
#[derive(Clone, Copy, Debug)]
pub struct BulkCopy {
    /// The destination, or the tensor map that describes it.
    pub to: Address,
    /// The source, or the tensor map that describes it.
    pub from: Address,
    /// The `mbarrier` that counts the bytes. Without one, the copy goes to global memory and joins a group.
    pub barrier: Option<Address>,
    /// How a tensor map is used, if there is one.
    pub tensor: Option<TensorMode>,
    /// How the data is combined with that of the destination, unless it replaces that.
    pub reduction: Option<Reduction>,
    /// Whether the copy goes to each block of a mask.
    pub multicasts: bool,
    /// Whether the `mbarrier` may lie in the other block of the destination's pair.
    pub is_pair: bool,
}

/// The form of a tensor copy.
#[derive(Clone, Copy, Debug)]
pub struct TensorMode {
    /// The number of coordinates.
    pub rank: usize,
    /// Whether it copies a column of pixels. A load then has an offset for each spatial axis.
    pub is_im2col: bool,
    /// Whether it is a gather or a scatter, whose coordinates are one column and four rows.
    pub has_four_rows: bool,
}

/// `st.async` and `red.async`, which write to a block of the cluster and count their bytes at an `mbarrier` there.
#[derive(Clone, Debug)]
pub struct AsyncStore {
    /// The write.
    pub access: Access,
    /// The operation of a `red.async`.
    pub atomic: Option<Atomic>,
    /// The `mbarrier`.
    pub barrier: Address,
}

/// A `fence.proxy`, which orders a thread's ordinary accesses with those that other hardware makes for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProxyFence {
    /// For bulk copies and `wgmma`.
    Async {
        /// Whether the fence is for shared memory, and not for global memory alone.
        covers_shared: bool,
    },
    /// Makes later tensor copies see the map whose address is the input.
    TensorMap,
}

impl Queue {
    /// All queues, by their numbers.
    pub const ALL: [Self; 5] = [Self::Copies, Self::BulkReads, Self::Bulk, Self::Products, Self::TensorCore];

    /// This queue and the one that it implies.
    pub fn with_implied(self) -> impl Iterator<Item = Self> {
        (self == Self::Bulk).then_some(Self::BulkReads).into_iter().chain([self])
    }
}

impl BulkCopy {
    /// Whether the copy goes to global memory.
    pub fn is_store(&self) -> bool {
        self.barrier.is_none()
    }

    /// The memory that the copy writes.
    pub fn destination(&self) -> Address {
        if self.is_store() && self.tensor.is_some() { Address::new(Space::Global, 0) } else { self.to }
    }

    /// The input rows of the destination and of the source. Those of a map are followed by coordinates and offsets.
    pub(super) fn address_rows(&self) -> [usize; 2] {
        match self.tensor {
            None => [2, 2],
            Some(TensorMode { rank, .. }) if self.is_store() => [2 + rank, 2],
            Some(TensorMode { rank, is_im2col, .. }) => [2, 2 + rank + if is_im2col { rank - 2 } else { 0 }],
        }
    }
}
