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
    /// Goes on at once.
    Arrive,
    /// Waits.
    Sync,
    /// Waits, and learns how many predicates hold.
    Count,
    /// Waits, and learns whether all predicates hold.
    All,
    /// Waits, and learns whether any predicate holds.
    Any,
    /// Arrives at the cluster's barrier, and goes on at once.
    ClusterArrive {
        /// Whether it is `.relaxed`, and so is no release.
        relaxed: bool,
    },
    /// Waits until all warps of the cluster have arrived at its barrier.
    ClusterWait,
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

impl Mbarrier {
    /// The most arrivals in a phase. As a mask, it takes the pending count from a state.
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
