//! What the `hazards` check finds: races, missing waits, and reads of what nothing wrote.

use serde::Serialize;

use super::{InstructionAt, NamedAddress, ThreadId, Verb};

/// Two accesses to the same bytes, at least one of which writes, and neither of which happens before the other.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Race {
    pub address: NamedAddress,
    /// The access that needs the synchronisation before it comes first.
    pub accesses: [RacingAccess; 2],
    /// Whether the two are of different clusters, so that no barrier can order them.
    pub is_between_clusters: bool,
    pub is_in_shared_memory: bool,
    pub missing: MissingOrder,
    pub evidence: Option<Evidence>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct RacingAccess {
    pub instruction: &'static str,
    pub ptx_line: u32,
    pub thread: ThreadId,
    pub verb: Verb,
    pub is_volatile: bool,
    pub is_asynchronous: bool,
    /// Whether it came before the other access in this run.
    pub ran_first: bool,
}

impl Race {
    pub(super) fn is_asynchronous(&self) -> bool {
        self.accesses.iter().any(|access| access.is_asynchronous) && self.missing != MissingOrder::Coherence
    }
}

/// What the run shows of why two accesses are unordered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum MissingOrder {
    /// There is no synchronisation between them.
    Synchronization,
    /// The earlier access was released and observed, and nothing acquired it.
    Acquire,
    /// The earlier one's block has released other accesses to the later, but not this one.
    Release,
    /// Both are strong, and the scope of one leaves out the other.
    Scope,
    /// The later is an `ld.global.nc`, which nothing can order.
    Coherence,
}

/// What shows that a race changes the kernel's results.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "is", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Evidence {
    /// The value of the racing load takes effect at an instruction.
    ValueIsUsed { effect: Effect, at: InstructionAt },
    /// Both write the same value on these inputs, but compute it from different elements.
    EqualByChance,
}

/// Where a value that cannot be relied on takes effect.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "is", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Effect {
    Output {
        address: NamedAddress,
    },
    Print,
    /// It goes into the address of an instruction.
    Address {
        instruction: &'static str,
    },
    Branch,
}

/// An access that is not ordered with an asynchronous operation of its own cluster: a copy, or a product.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct AsyncHazard {
    pub address: NamedAddress,
    pub access: RacingAccess,
    pub copy: RacingAccess,
    /// The byte of global memory that the copy brings to `address`.
    pub source: Option<NamedAddress>,
    pub awaited_by: AwaitedBy,
    /// The copy's async-group, counted from 0 in its thread, or else the phase of its `mbarrier`.
    pub group: u32,
    /// Whether the copy's thread has committed any group so far.
    pub has_commit: bool,
    pub missing: MissingWait,
    pub wait: Option<GroupWait>,
    pub evidence: Option<Evidence>,
}

/// What a thread has to wait for, to know that an asynchronous operation is done with some bytes.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "is", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum AwaitedBy {
    /// `cp.async.wait_group`
    CopyGroup,
    /// `cp.async.bulk.wait_group.read`
    BulkGroupRead,
    /// `cp.async.bulk.wait_group`
    BulkGroup,
    /// `wgmma.wait_group`
    ProductGroup,
    /// The `mbarrier` of a `tcgen05.commit`.
    TensorCoreCommit,
    /// A phase of the `mbarrier` there.
    Mbarrier { address: NamedAddress, surplus: Option<SurplusBytes> },
}

/// The copies of a phase bring more bytes than it expects, so that it completes before the last of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct SurplusBytes {
    pub expected: u32,
    pub brought: u32,
}

/// An ordinary write is read by the copy engine or a `wgmma`, with no proxy fence between them.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct MissingProxyFence {
    pub address: NamedAddress,
    pub reader: &'static str,
    pub writer: &'static str,
    /// Whether the bytes are a tensor map.
    pub is_tensor_map: bool,
}

/// A register is used in a way that is not ordered with a `wgmma` of its warp.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "is", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum RegisterHazard {
    /// An accumulator is read, or else a register of A is written, while a `wgmma` of that group is in flight.
    InFlight { reads_accumulator: bool, group: u32, wait: Option<GroupWait> },
    /// No `wgmma.fence` lies between a write to an accumulator or to A, and the `wgmma`.
    Unfenced { is_accumulator: bool },
}

/// An access to the shared memory of a block that need not be running.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct AbsentPeer {
    pub instruction: &'static str,
    pub address: NamedAddress,
    pub peer: [u32; 3],
    /// Whether the block may have exited. Otherwise it may not have started.
    pub has_exited: bool,
}

/// What is missing between an asynchronous copy and another access.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum MissingWait {
    /// The wait leaves the copy's group in flight.
    LowerCount,
    /// The copy is in no group at the wait.
    Commit,
    /// No wait comes between the two.
    Wait,
    /// The wait covers the copy, but only for the thread that made it.
    BarrierAfterWait,
    /// The other access is meant to come first, and nothing makes it.
    BarrierBeforeCopy,
    /// The accessing thread has not waited for the phase that counts the copy's bytes.
    Phase,
}

/// A `wait_group`, as one thread executed it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct GroupWait {
    /// The groups that the thread had committed by then.
    pub committed: u32,
    /// The most recent groups that the wait leaves in flight.
    pub pending: u32,
}

/// Bits that nothing wrote are read, and take effect.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct UninitializedRead {
    pub instruction: &'static str,
    pub source: UnwrittenSource,
    /// The thread in which they take effect.
    pub thread: ThreadId,
    pub effect: Effect,
    /// Whether they come from an allocation that nothing has written any of, and reach only outputs.
    pub is_unfilled_input: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "is", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum UnwrittenSource {
    Shared {
        address: NamedAddress,
    },
    Global {
        address: NamedAddress,
    },
    TensorMemory {
        lane: u32,
        column: u32,
    },
    /// The byte lies so far up the thread's stack.
    Local {
        offset: u64,
    },
    /// A shuffle reads from a lane that does not take part in it.
    AbsentLane {
        lane: u32,
    },
    Register,
}
