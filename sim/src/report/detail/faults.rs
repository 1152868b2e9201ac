//! The faults that the machine itself detects: bad addresses, and broken synchronisation.

use serde::Serialize;

use super::{IndexSet, NamedAddress};

/// The first lane of an instruction whose address is out of bounds or misaligned.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct BadAccess {
    pub instruction: &'static str,
    pub writes: bool,
    pub lane: u32,
    pub address: u64,
    pub bytes: u32,
    /// The other lanes that have the same fault.
    pub other_lanes: IndexSet,
    /// The memory that the address lies in or near, if there is any.
    pub bounds: Option<Box<Bounds>>,
}

/// The memory that a pointer has to stay in, and how an address relates to it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Bounds {
    pub memory: Memory,
    /// The state space, as PTX names it.
    pub space: &'static str,
    pub bytes: u64,
    /// How far the address lies from the memory's start.
    pub offset: i64,
    /// The address as an element or as an offset in a shared variable, if it can be named so.
    pub name: Option<NamedAddress>,
    /// The shape of the tensor that the memory holds.
    pub shape: Option<Vec<u64>>,
    /// The view whose elements the pointer has to stay in.
    pub view: Option<ViewShape>,
    /// Whether the instruction may make such an access to this memory at all.
    pub is_permitted: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "is", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Memory {
    Allocation {
        name: String,
        is_writable: bool,
    },
    Variable {
        name: String,
    },
    LocalArray,
    DynamicShared,
    /// All of a block's shared memory, of which so many bytes are dynamic.
    AllShared {
        dynamic_bytes: u32,
    },
    Parameters,
    /// All of the constant or the local space.
    Space,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ViewShape {
    pub name: String,
    pub shape: Vec<u64>,
    /// The strides count elements.
    pub strides: Vec<i64>,
}

/// Lanes or warps do not take part in a synchronisation as it needs them to.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "is", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum DivergentSync {
    /// A barrier's thread count is no multiple of 32.
    PartialWarpCount {
        threads: u32,
    },
    /// A warp gives a barrier another thread count than the warps before it.
    CountsDiffer {
        barrier: u32,
        threads: u32,
        earlier_threads: u32,
    },
    /// Lanes of one warp name different barriers or thread counts.
    BarriersDiffer,
    /// These lanes have branched past a barrier that the rest of their warp executes.
    BypassedBarrier {
        lanes: IndexSet,
    },
    /// A warp arrives at the cluster's barrier again, without having waited for it.
    RepeatedClusterArrival,
    /// Lanes execute an instruction whose member mask leaves them out.
    OutsideMask {
        mask: u32,
    },
    /// An instruction needs the whole warp, and these lanes have exited or were never launched.
    PartialWarp {
        instruction: &'static str,
        missing: IndexSet,
    },
    /// An instruction waits for lanes that never reach it. Without a member mask it needs the whole warp.
    AbsentLanes {
        instruction: &'static str,
        mask: Option<u32>,
        waiting: IndexSet,
        absent: IndexSet,
    },
    Mbarrier {
        address: NamedAddress,
        misuse: MbarrierMisuse,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "is", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum MbarrierMisuse {
    Uninitialized,
    CountTooLarge { count: u32 },
    TooManyArrivals { arrivals: u32, pending: u32 },
}

/// The warps of a block that can never go on.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Deadlock {
    /// Whether some loop for ever. Otherwise all wait at barriers.
    pub is_loop: bool,
    pub barriers: Vec<IncompleteBarrier>,
    /// If warps wait for the cluster's barrier: the warps of each block that have not arrived there.
    pub absent_from_cluster: Vec<([u32; 3], IndexSet)>,
    pub exited_warps: IndexSet,
    /// The blocks of the grid that the GPU has had no room for.
    pub blocks_not_started: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct IncompleteBarrier {
    pub number: u32,
    pub needed_threads: u32,
    pub arrived_threads: u32,
    pub waiting_warps: IndexSet,
    pub absent_warps: IndexSet,
}
