//! The faults that the machine itself detects: bad addresses, and broken synchronisation.

use serde::Serialize;

use super::{IndexSet, InstructionAt, MmaOperand, NamedAddress};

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
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        is_freed: bool,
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
    /// These warps of a warpgroup never come to an instruction that needs all four.
    PartialWarpgroup {
        instruction: &'static str,
        absent: IndexSet,
        /// Whether the block has those warps at all.
        are_launched: bool,
    },
    /// Threads of one warpgroup give a `wgmma` these different descriptors.
    DescriptorsDiffer {
        operand: MmaOperand,
        descriptors: [String; 2],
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
    TooManyBytes { outstanding: i64 },
}

/// An operand on which the hardware stops with an illegal instruction, or that the PTX manual forbids.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "is", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum IllegalOperand {
    /// The bytes of a tensor map are none that the driver would have made.
    TensorMap { why: String },
    /// A tensor map lies in a space that the copy engine cannot read.
    TensorMapSpace { space: &'static str },
    /// The coordinates or the mode of a copy do not suit its map.
    Coordinates { why: String },
    /// A reduction does not exist for the type of its map.
    ReductionType { element: &'static str },
    /// The size of a bulk copy is no multiple of 16.
    CopySize { bytes: u32 },
    /// The size of an `st.bulk` is no multiple of 8.
    FillSize { bytes: u32 },
    /// A descriptor of a `tcgen05` instruction: that of `A`, of `B`, of `the source` or of `the instruction`.
    Descriptor { of: &'static str, bits: u64, why: String },
    /// The `mbarrier` is not in the block that is written to.
    BarrierInOtherBlock,
    /// `setmaxnreg` goes the other way than it says.
    RegisterCount { count: u32, before: u32 },
}

/// The warps of a block that can never go on.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Deadlock {
    /// Whether some loop for ever. Otherwise all wait at barriers.
    pub is_loop: bool,
    /// The `mbarrier`s that are waited for. The first is the likeliest cause.
    pub mbarriers: Vec<IncompleteMbarrier>,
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

/// The phase of an `mbarrier` that never completes.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct IncompleteMbarrier {
    pub address: NamedAddress,
    pub block: [u32; 3],
    /// How many phases it has completed.
    pub phase: u32,
    pub expected_arrivals: u32,
    pub arrivals: u32,
    pub expected_bytes: u32,
    pub bytes: u32,
    pub waiters: Vec<MbarrierWaiter>,
    /// What is wrong with it, if it is the cause of the deadlock.
    pub cause: Option<MbarrierCause>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct MbarrierWaiter {
    pub warps: IndexSet,
    pub parity: u32,
    pub at: InstructionAt,
}

/// Why a phase does not complete. The earlier a variant, the less likely it is to be a mere consequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum MbarrierCause {
    /// All have arrived, and the copies bring another number of bytes than is expected.
    Bytes,
    /// Some have arrived, but too few.
    Arrivals,
    /// A producer waits for a stage to be released before it has ever been filled.
    FirstParity,
    /// All have arrived and bytes are expected, and no copy brings any.
    NoBytes,
    /// Copies have brought bytes, and no thread arrives.
    Unexpected,
    /// Nothing has happened in this phase.
    NoArrival,
}
