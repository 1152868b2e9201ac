//! Barriers and `mbarrier` objects.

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
    /// The warp arrives and does not wait.
    Arrive,
    /// The warp arrives and waits.
    Sync,
    /// The warp waits, and gets the number of predicates that hold.
    Count,
    /// The warp waits, and gets whether all predicates hold.
    All,
    /// The warp waits, and gets whether any predicate holds.
    Any,
    /// The warp arrives at the cluster's barrier and does not wait.
    ClusterArrive {
        /// Whether the operation is `.relaxed`, and so is no release.
        relaxed: bool,
    },
    /// The warp waits until all warps of the cluster have arrived at its barrier.
    ClusterWait,
}

/// An operation on an `mbarrier` object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mbarrier {
    /// `mbarrier.init`, which takes the count.
    Init,
    /// `mbarrier.inval`
    Invalidate,
    /// `mbarrier.arrive`, which takes a count and gives the state.
    Arrive {
        /// Whether later phases expect that many fewer arrivals (`arrive_drop`).
        drop: bool,
        /// Whether the operand is a number of bytes to expect, and the count is one (`.expect_tx`).
        expects_bytes: bool,
        /// Whether the operation is `.relaxed`, and so is no release.
        relaxed: bool,
    },
    /// `mbarrier.expect_tx`, which takes a number of bytes.
    ExpectBytes,
    /// `mbarrier.complete_tx`, which takes a number of bytes. A bulk copy ends with one.
    CompleteBytes,
    /// `cp.async.mbarrier.arrive`, which arrives when the thread's copies are complete.
    ArriveAfterCopies {
        /// Whether the arrival counts against the expected ones (`.noinc`).
        counted: bool,
    },
    /// `tcgen05.commit`, which arrives when the thread's operations of the tensor cores are complete.
    Commit {
        /// Whether it takes a mask of blocks, and arrives in each.
        multicasts: bool,
    },
    /// `mbarrier.test_wait` and `try_wait`, which take a state or a parity and give whether that phase is complete.
    Test {
        /// Whether the operand is a parity.
        parity: bool,
        /// Whether the thread may be suspended for a while, as by `try_wait`.
        suspends: bool,
        /// Whether the operation is `.relaxed`, and so is no acquire.
        relaxed: bool,
    },
}

impl Mbarrier {
    /// The most arrivals and the most outstanding bytes in a phase. As a mask, it takes the pending count from a state.
    pub const MAX_COUNT: u32 = (1 << 20) - 1;
}

impl BarrierKind {
    /// Whether the warp's arrival counts towards the barrier.
    pub fn arrives(self) -> bool {
        self != Self::ClusterWait
    }

    /// Whether the warp waits for the barrier to complete.
    pub fn waits(self) -> bool {
        !matches!(self, Self::Arrive | Self::ClusterArrive { .. })
    }
}

/// The two halves of a programmatic dependent launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GridDependency {
    /// Lets the next kernel in the stream start.
    LaunchDependents,
    /// Waits until the kernel before has ended.
    Wait,
}
