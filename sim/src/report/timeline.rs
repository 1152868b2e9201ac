//! What the busiest multiprocessor does when.

use std::ops::Range;

use super::Location;

/// The warps, pipes and copies of the busiest multiprocessor over time.
///
/// It serializes to the JSON that Perfetto opens. One nanosecond there stands for one cycle.
#[derive(Clone, Debug, PartialEq)]
pub struct Timeline {
    pub(crate) block_warps: u32,
    /// What each warp does or waits for.
    pub(crate) warps: Vec<Span>,
    pub(crate) copies: Vec<Span>,
    pub(crate) loads: Vec<Load>,
    /// The cycles of each of a load's shares.
    pub(crate) bin: u64,
    /// The cycle at which the spans end, if there would be too many.
    pub(crate) cut: Option<u64>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Span {
    /// The warp's place in the multiprocessor. Those of one block lie together.
    pub(crate) warp_slot: u32,
    /// The block's number among those of this multiprocessor.
    pub(crate) block: u32,
    pub(crate) name: &'static str,
    pub(crate) place: Option<Location>,
    pub(crate) cycles: Range<u64>,
    /// How many of the cycles are stalls that are too short for spans of their own.
    pub(crate) brief_stalls: u64,
}

/// How busy a pipe is over time.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Load {
    pub(crate) name: &'static str,
    pub(crate) shares: Vec<f32>,
}
