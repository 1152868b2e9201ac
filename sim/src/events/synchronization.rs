//! Barriers of all kinds and exchanges between lanes, as observers see them.

use lanescope_isa::{Exchange, Lanes, Pc, Row};

/// A barrier of a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum BarrierId {
    /// One of the sixteen barriers of the block with that rank.
    Named { rank: u32, number: u32 },
    /// The barrier of `barrier.cluster`.
    Cluster,
    /// The `mbarrier` object at that address of the cluster's shared memory.
    Mbarrier(u32),
    /// The groups of `wgmma`s of the warpgroup that starts with that warp of the cluster. A warp arrives with its commit,
    /// and a wait in any of the four covers the work of all.
    Warpgroup(u32),
}

/// One use of a barrier, from its first arrival to its completion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Phase {
    pub(crate) barrier: BarrierId,
    /// How many phases of that barrier came before.
    pub(crate) number: u32,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Arrival {
    pub(crate) phase: Phase,
    /// At any barrier but an `mbarrier` a warp arrives as a whole, with the lanes that have exited.
    pub(crate) lanes: Lanes,
    pub(crate) release: Release,
    /// Whether the warp stays at the instruction until the phase completes.
    pub(crate) waits: bool,
}

/// What an arrival orders before the completion of its phase.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Release {
    /// All that happens before the arrival.
    All,
    /// Only what a fence has covered, since the arrival is `.relaxed`.
    Fenced,
    /// The lanes' asynchronous operations so far, which complete with the phase, and nothing else.
    AsyncOperations,
    /// The asynchronous operation that has just counted its bytes at the `mbarrier`, and all that happens before it.
    Transaction,
    /// The lanes' operations of the tensor cores so far, and all that happens before the arrival.
    TensorCore,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Completion<'a> {
    pub(crate) phase: Phase,
    /// The warps that have waited at their arrival, and now go on.
    pub(crate) waiting: Warps,
    /// The warps of each block that count as arrived because they have exited.
    pub(crate) exited: &'a [Warps],
}

/// Some warps of one block.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Warps {
    /// The cluster's index for the block's first warp.
    pub(crate) first: u32,
    /// A bit for each warp of the block.
    pub(crate) mask: u32,
}

impl Warps {
    /// Their indices in the cluster.
    pub(crate) fn iter(self) -> impl Iterator<Item = u32> {
        Lanes(self.mask).iter().map(move |warp| self.first + warp as u32)
    }
}

/// Lanes that execute a shuffle, a vote or the like together.
pub(crate) struct WarpExchange<'a> {
    pub(crate) kind: Exchange,
    /// The member mask, which may name lanes that have exited.
    pub(crate) mask: Lanes,
    /// The instructions at which the lanes are. There are several only if the lanes have diverged.
    pub(crate) places: &'a [(Pc, Lanes)],
    /// Each lane's operands. A shuffle has the value, the lane operand and the clamp.
    pub(crate) operands: [&'a Row; 3],
}

impl WarpExchange<'_> {
    /// The lanes that take part.
    #[inline]
    pub(crate) fn members(&self) -> Lanes {
        self.places.iter().fold(Lanes::NONE, |members, &(_, lanes)| members | lanes)
    }

    /// Each lane that takes part, with its instruction.
    pub(crate) fn lanes(&self) -> impl Iterator<Item = (Pc, usize)> {
        self.places.iter().flat_map(|&(pc, lanes)| lanes.iter().map(move |lane| (pc, lane)))
    }
}
