//! A block's sixteen named barriers. They count whole warps, as the hardware does.

use lanescope_isa::op::BarrierKind;
use lanescope_isa::{LANES, Pc};

use super::fault::{Execution, Fault};
use crate::Kind;

pub(crate) const BARRIERS: usize = 16;

/// A warp at a barrier.
#[derive(Clone, Copy)]
pub(super) struct Arrival {
    pub(super) pc: Pc,
    pub(super) number: u32,
    /// 0 for the whole block.
    pub(super) threads: u32,
    pub(super) kind: BarrierKind,
    /// The lanes whose predicate holds, of those that are live.
    pub(super) ayes: u32,
    pub(super) voters: u32,
}

#[derive(Clone, Copy, Default, Hash)]
pub(super) struct Barrier {
    /// What the first warp to arrive asked for: 0 for all warps that have not exited.
    pub(super) threads: u32,
    /// Each arrival counts 32, however many of the warp's lanes are live.
    pub(super) arrived: u32,
    /// As bits: the warps that have arrived, and those of them that wait.
    pub(super) present: u32,
    pub(super) waiting: u32,
    ayes: u32,
    voters: u32,
}

#[derive(Default, Hash)]
pub(super) struct Barriers(pub(super) [Barrier; BARRIERS]);

impl Barrier {
    /// The number of threads that complete it.
    pub(super) fn needed(&self, live_warps: u32) -> u32 {
        if self.threads == 0 { live_warps * LANES as u32 } else { self.threads }
    }

    /// What a warp that has waited with `kind` learns.
    pub(super) fn result(&self, kind: BarrierKind) -> u32 {
        match kind {
            BarrierKind::All => (self.ayes == self.voters).into(),
            BarrierKind::Any => (self.ayes > 0).into(),
            _ => self.ayes,
        }
    }
}

impl Barriers {
    pub(super) fn arrive(&mut self, warp: u32, arrival: Arrival, block_warps: u32) -> Execution<()> {
        let Arrival { number, threads, .. } = arrival;
        let Some(barrier) = self.0.get_mut(number as usize) else {
            return Err(Fault::new(
                Kind::OutOfBounds,
                format!("there is no barrier {number}: a block has barriers 0 to 15"),
            ));
        };
        let spelled_out = |threads: u32| if threads == 0 { block_warps * LANES as u32 } else { threads };
        if !threads.is_multiple_of(LANES as u32) {
            return Err(Fault::new(
                Kind::DivergentSync,
                format!("a barrier counts whole warps, and {threads} is no multiple of 32"),
            ));
        } else if barrier.arrived == 0 {
            barrier.threads = threads;
        } else if spelled_out(barrier.threads) != spelled_out(threads) {
            let (own, others) = (spelled_out(threads), spelled_out(barrier.threads));
            let message =
                format!("this warp expects {own} threads at barrier {number}, and those before it expect {others}");
            return Err(
                Fault::new(Kind::DivergentSync, message).help("give each group of warps a barrier number of its own")
            );
        }
        barrier.arrived += LANES as u32;
        barrier.present |= 1 << warp;
        barrier.waiting |= u32::from(arrival.kind != BarrierKind::Arrive) << warp;
        (barrier.ayes, barrier.voters) = (barrier.ayes + arrival.ayes, barrier.voters + arrival.voters);
        Ok(())
    }

    /// Resets a barrier that is complete, and gives its number and what it was.
    pub(super) fn take_complete(&mut self, live_warps: u32) -> Option<(usize, Barrier)> {
        let number =
            self.0.iter().position(|barrier| barrier.arrived > 0 && barrier.arrived >= barrier.needed(live_warps))?;
        Some((number, std::mem::take(&mut self.0[number])))
    }
}
