//! Faults and hazards in Blackwell's tensor memory. A range of columns or of lanes is given by its first and its last.

use serde::Serialize;

use super::{NamedAddress, ThreadId};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "is", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum TensorMemoryMisuse {
    NotAllocated {
        columns: [u32; 2],
        allocated: Vec<[u32; 2]>,
        /// Whether they have been allocated before.
        are_freed: bool,
    },
    /// A load or a store of the warp with that index names lanes of another warp.
    OutsideQuarter { lanes: [u32; 2], warp: u32 },
    /// The address of an operation of the tensor cores starts at a lane at which it cannot.
    FirstLane { lane: u32, allowed: &'static [u32] },
    /// The threads of a warp give a load or a store these different addresses.
    AddressesDiffer { addresses: [String; 2] },
    /// No allocation can have so many columns.
    Count { count: u32 },
    /// An allocation waits for so many columns, which nothing frees.
    Exhausted { count: u32, allocated: Vec<[u32; 2]> },
    /// An allocation comes after the block has given up its right to allocate.
    AfterRelinquish,
    /// The block exits with these columns.
    NotFreed { allocated: Vec<[u32; 2]> },
    /// An instruction has `.cta_group::2`, and a cluster has this odd number of blocks.
    NoPair { blocks: u32 },
}

/// Two uses of the same columns, one of which writes or frees them, and which may overlap in time.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TensorMemoryHazard {
    /// The two uses, in the order of this run.
    pub uses: [TensorMemoryUse; 2],
    /// The first column and the first lanes that they have in common.
    pub column: u32,
    pub lanes: [u32; 2],
    pub missing: MissingTensorOrder,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TensorMemoryUse {
    pub instruction: &'static str,
    pub thread: ThreadId,
    pub writes: bool,
}

/// What is missing between two uses of tensor memory.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "is", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum MissingTensorOrder {
    /// Any synchronisation of the two threads.
    Synchronization,
    /// The first is an operation of the tensor cores. The `mbarrier` is that of its commit, if there has been one.
    Commit { mbarrier: Option<NamedAddress> },
    /// The `tcgen05.wait` of a load or a store.
    Wait {
        /// Whether the loaded values have been used by then, so that only a compiler's reordering can do harm.
        are_values_used: bool,
    },
    /// A `tcgen05.fence` before the synchronisation, or else after it.
    Fence {
        is_before: bool,
        /// Whether the kernel leaves out that kind of fence everywhere, and the first use is complete.
        is_consistent: bool,
    },
}

impl MissingTensorOrder {
    /// Whether the PTX manual asks for it, although kernels in wide use do without.
    pub fn is_tolerated(&self) -> bool {
        matches!(self, Self::Wait { are_values_used: true } | Self::Fence { is_consistent: true, .. })
    }
}
