//! Instructions at which a warp is suspended until another has done something, without a barrier to wake it.
//!
//! A suspended warp tries again in each round. `mbarrier.try_wait` may suspend a thread for any time, so it does until the
//! phase is complete. Only if a whole round has changed nothing does the cluster become *impatient*, and such waits time
//! out. A right kernel therefore hardly ever spins.

use lanescope_isa::op::{Mbarrier, Op, Queue, Tcgen05, Warpgroup};
use lanescope_isa::{Lanes, Pc};

use super::warp::{RunningWarp, Warp};
use crate::events::{Observer, Site};

/// The phase of an `mbarrier` that a warp has last found incomplete.
#[derive(Clone, Copy)]
pub(super) struct AwaitedPhase {
    pub(super) pc: Pc,
    /// The object's address in the cluster's shared memory.
    pub(super) address: u32,
    pub(super) parity: bool,
}

impl Warp {
    pub(super) fn wait_for(&mut self, phase: AwaitedPhase) {
        self.awaited_phase = Some(phase);
        self.is_waiting = true;
    }

    pub(super) fn pass_phase(&mut self) {
        self.awaited_phase = None;
        self.is_waiting = false;
        self.passed_phases += 1;
    }
}

impl<O: Observer> RunningWarp<'_, O> {
    /// Whether the lanes have to stay at this instruction for now.
    pub(super) fn must_stall(&mut self, site: Site, active: Lanes) -> bool {
        let stalls = match site.instruction.op {
            Op::Mbarrier(address, Mbarrier::Test { parity, suspends: true, .. }) => {
                // A product takes time, in which the other warps wake. Without that they might miss a whole phase.
                return std::mem::take(&mut self.warp.has_committed)
                    || !self.cluster.is_impatient && self.would_wait(site, address, parity, active);
            }
            Op::WaitGroup(Queue::Products, pending) => !self.have_all_committed(pending),
            Op::Warpgroup(Warpgroup::Issue(_)) => self.is_far_ahead(),
            Op::Warpgroup(Warpgroup::SetRegisters { count, increases: true }) => !self.has_registers_for(count),
            Op::Tcgen05(Tcgen05::Allocate { is_pair }) => self.lacks_columns(site, is_pair),
            _ => false,
        };
        self.warp.stalled_at = stalls.then_some(site.pc);
        self.warp.is_waiting |= stalls;
        stalls
    }
}
