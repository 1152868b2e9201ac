//! What the cycle model says.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Location, Timeline};

/// An estimate of a launch's time, with warm caches.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Timing {
    /// The cycles of the busiest multiprocessor, like Nsight Compute's `sm__cycles_active.max`.
    pub cycles: u64,
    /// The time at the boost clock.
    pub microseconds: f64,
    /// The name of a pipe that is busy for most of the time, or else `latency`.
    pub bound: &'static str,
    /// The pipes that are used, the busiest first.
    pub pipes: Vec<Busy>,
    /// The instructions of the machine code, in all blocks, counted once for a warp.
    pub instructions: u64,
    /// The registers of a thread.
    pub registers: u32,
    /// The blocks that one multiprocessor can hold.
    pub resident_blocks: u32,
    /// What keeps a multiprocessor from holding more blocks: `warps`, `blocks`, `shared memory` or `registers`.
    pub occupancy_limit: &'static str,
    /// The number of multiprocessors that get a block.
    pub multiprocessors: u32,
    /// The grid, in units of what the GPU holds at once.
    pub waves: f64,
    /// The linear indices of the blocks whose traces were replayed. Each stands for those with about as much work.
    pub sampled_blocks: Vec<u64>,
    /// The stalls of each source line, worst first.
    pub stalls: Vec<Stalls>,
    /// The cycles if no request had a bank conflict.
    pub cycles_without_conflicts: u64,
    /// The price of each `bank-conflict` finding, in order. A long kernel has only the first ones, and a note says so.
    pub conflicts: Vec<Price>,
    /// Source lines that touch more of global memory than they use, worst first.
    pub uncoalesced: Vec<Uncoalesced>,
    /// The timeline, if it was asked for. It is no part of the JSON report.
    #[serde(skip)]
    pub timeline: Option<Timeline>,
}

/// The use of a pipe.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Busy {
    /// The pipe's name, as in `docs/reference/timing.md`.
    pub name: &'static str,
    /// Its share of the cycles, from 0 to 1.
    pub share: f64,
}

/// How long warps wait at one source line.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Stalls {
    /// The line, then those of the calls that it was inlined through.
    pub locations: Vec<Location>,
    /// Its instructions that wait.
    pub ptx_lines: Vec<u32>,
    /// The cycles of waiting, summed over the warps of the busiest multiprocessor.
    pub cycles: u64,
    /// The cycles of waiting, by what the warps wait for.
    pub reasons: BTreeMap<&'static str, u64>,
}

/// What a bank conflict costs.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Price {
    /// The instruction, as in [`SharedAccess::op`](super::SharedAccess::op).
    pub op: &'static str,
    /// The line, then those of the calls that it was inlined through.
    pub locations: Vec<Location>,
    /// The instructions that it was compiled to.
    pub ptx_lines: Vec<u32>,
    /// The cycles of the launch, if only this line had no conflicts.
    pub cycles_without: u64,
}

/// The accesses of one source line to global memory.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Uncoalesced {
    /// The instruction, as in [`SharedAccess::op`](super::SharedAccess::op).
    pub op: &'static str,
    /// The line, then those of the calls that it was inlined through.
    pub locations: Vec<Location>,
    /// The instructions that it was compiled to.
    pub ptx_lines: Vec<u32>,
    /// Warp-wide accesses, in all blocks.
    pub requests: u64,
    /// The 32-byte sectors that they touch.
    pub sectors: u64,
    /// The sectors that would hold their bytes.
    pub ideal: u64,
}
