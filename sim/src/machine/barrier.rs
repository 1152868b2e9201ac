//! A block's sixteen named barriers. They count whole warps, as the hardware does.

use lanescope_isa::op::BarrierKind;
use lanescope_isa::{LANES, Pc};

use super::fault::{Execution, Fault};
use crate::detail::{Detail, DivergentSync};

pub(super) const BARRIERS: usize = 16;

/// A warp at a barrier.
#[derive(Clone, Copy)]
pub(super) struct WarpAtBarrier {
    pub(super) pc: Pc,
    pub(super) number: u32,
    /// The thread count, which is 0 for the whole block.
    pub(super) threads: u32,
    pub(super) kind: BarrierKind,
    /// The number of live lanes whose predicate is true.
    pub(super) true_votes: u32,
    /// The number of live lanes.
    pub(super) votes: u32,
}

#[derive(Clone, Copy, Default, Hash)]
pub(super) struct Barrier {
    /// The thread count of the first warp to arrive. 0 stands for all warps that have not exited.
    pub(super) threads: u32,
    /// The number of threads that have arrived. Each warp counts as 32, however many of its lanes are live.
    pub(super) arrived: u32,
    /// The mask of the warps that have arrived.
    pub(super) present: u32,
    /// The mask of the warps that have arrived and wait.
    pub(super) waiting: u32,
    true_votes: u32,
    votes: u32,
}

#[derive(Default, Hash)]
pub(super) struct Barriers(pub(super) [Barrier; BARRIERS]);

impl Barrier {
    /// The number of threads that complete the barrier.
    pub(super) fn needed(&self, live_warps: u32) -> u32 {
        if self.threads == 0 { live_warps * LANES as u32 } else { self.threads }
    }

    /// The result for a warp that has waited with a reduction of that kind.
    pub(super) fn result(&self, kind: BarrierKind) -> u32 {
        match kind {
            BarrierKind::All => (self.true_votes == self.votes).into(),
            BarrierKind::Any => (self.true_votes > 0).into(),
            _ => self.true_votes,
        }
    }
}

impl Barriers {
    pub(super) fn arrive(&mut self, warp: u32, arrival: WarpAtBarrier, block_warps: u32) -> Execution<()> {
        let WarpAtBarrier { number, threads, .. } = arrival;
        let Some(barrier) = self.0.get_mut(number as usize) else {
            return Err(Fault::new(Detail::BarrierNumber { number }));
        };
        let explicit_count = |threads: u32| if threads == 0 { block_warps * LANES as u32 } else { threads };
        if !threads.is_multiple_of(LANES as u32) {
            return Err(Fault::divergent(DivergentSync::PartialWarpCount { threads }));
        } else if barrier.arrived == 0 {
            barrier.threads = threads;
        } else if explicit_count(barrier.threads) != explicit_count(threads) {
            let [threads, earlier_threads] = [threads, barrier.threads].map(explicit_count);
            return Err(Fault::divergent(DivergentSync::CountsDiffer { barrier: number, threads, earlier_threads }));
        }
        barrier.arrived += LANES as u32;
        barrier.present |= 1 << warp;
        barrier.waiting |= u32::from(arrival.kind.waits()) << warp;
        barrier.true_votes += arrival.true_votes;
        barrier.votes += arrival.votes;
        Ok(())
    }

    /// Resets a barrier that is complete, and returns its number and its state before the reset.
    pub(super) fn take_complete(&mut self, live_warps: u32) -> Option<(usize, Barrier)> {
        let number =
            self.0.iter().position(|barrier| barrier.arrived > 0 && barrier.arrived >= barrier.needed(live_warps))?;
        Some((number, std::mem::take(&mut self.0[number])))
    }
}
