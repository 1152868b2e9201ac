//! Polls of global memory and tests of an `mbarrier`. However often a warp tries, its trace keeps one try.

use lanescope_isa::listing::{Kind, Listing, Pipe};
use lanescope_isa::op::Mbarrier;
use lanescope_isa::{LANES, Pc};
use smallvec::SmallVec;

use super::{BlockTracer, Cursor};
use crate::events::{MemoryAccess, Site};
use crate::timing::signals::Signal;
use crate::timing::trace::{Request, Target, Visit, WarpTrace};

/// The most machine instructions of a region in a loop that only waits.
const MAX_SPIN_INSTRUCTIONS: u32 = 24;

/// A poll or a test of an `mbarrier` that may be repeated, and how long its warp's trace was with it.
#[derive(Clone, Copy)]
pub(super) struct Try {
    pc: Pc,
    address: u64,
    signal: u16,
    cursor: Cursor,
    visits: usize,
    requests: usize,
    lines: usize,
    instructions: u64,
    weight: u64,
}

impl Try {
    /// The index of the try's request among those of its warp, if the try is traced.
    fn request_index(&self, listing: &Listing) -> Option<usize> {
        Some(self.cursor.first_request? + listing.places[self.pc.0 as usize].request? as usize)
    }
}

impl BlockTracer<'_> {
    /// On a GPU, the first test of an `mbarrier` stays until the phase is complete. So it stands for all tries.
    pub(in crate::timing) fn mbarrier(&mut self, site: Site, access: &MemoryAccess, operation: Mbarrier) {
        self.is_at_peer = access.is_remote();
        let passed_phase = self.passed_phase.take();
        let (Mbarrier::Test { .. }, Some(lane)) = (operation, access.lanes.first()) else { return };
        let warp = site.warp as usize;
        let address = access.address(lane);
        let earlier = self.spins[warp].take().filter(|spin| spin.address == address && self.rewind(warp, *spin));
        let first_try = earlier.unwrap_or_else(|| self.mark(site, address, 0));
        match (passed_phase, first_try.request_index(self.listing)) {
            (None, _) => self.spins[warp] = Some(first_try),
            (Some(phase), Some(request_index)) => {
                let request = Request { target: Target::Barrier, index: self.index_of(phase), ..Request::default() };
                self.trace.warps[warp].requests[request_index] = request;
            }
            (Some(_), None) => {}
        }
    }

    /// Records a strong access to global memory, also in the log of signals.
    pub(super) fn signal(&mut self, site: Site, access: &MemoryAccess) {
        let mut addresses: SmallVec<[u64; LANES]> = access.lanes.iter().map(|lane| access.addresses[lane]).collect();
        addresses.dedup();
        let Some(&address) = addresses.first() else { return };
        let warp = site.warp as usize;
        let is_spin = self.polls.is_spin(site.pc);
        // An unrolled spin tries with one instruction after another.
        let first_try = self.spins[warp].filter(|spin| is_spin && spin.address == address && spin.signal > 0);
        let number = if let Some(first_try) = first_try.filter(|&spin| self.rewind(warp, spin)) {
            first_try.signal
        } else {
            self.trace.signals = self.trace.signals.saturating_add(1);
            let number = self.trace.signals;
            self.global(site, access);
            if let Some(request) = self.request(site) {
                request.signal = number;
            }
            self.spins[warp] = is_spin.then(|| self.mark(site, address, number));
            number
        };
        let signal = |address| Signal {
            block: self.index,
            number,
            address,
            polls: is_spin || !access.writes,
            writes: access.writes,
        };
        self.has_signals = true;
        self.signals.extend(addresses.into_iter().map(signal));
    }

    fn mark(&self, site: Site, address: u64, signal: u16) -> Try {
        let WarpTrace { visits, requests, lines, instructions, weight } = &self.trace.warps[site.warp as usize];
        Try {
            pc: site.pc,
            address,
            signal,
            cursor: self.cursors[site.warp as usize],
            visits: visits.len(),
            requests: requests.len(),
            lines: lines.len(),
            instructions: *instructions,
            weight: *weight,
        }
    }

    /// Takes a warp's trace back to the first try of a spin, unless it has done any work since. How often a warp
    /// tries is a matter of the simulator's own order.
    fn rewind(&mut self, warp: usize, first: Try) -> bool {
        let listing = self.listing;
        let trace = &mut self.trace.warps[warp];
        let Some(poll) = first.request_index(listing) else { return false };
        let is_idle = |visit: &Visit| {
            let region = &listing.regions[visit.region as usize];
            let multiplies =
                || region.code.iter().any(|op| matches!(op.kind, Kind::Product | Kind::Compute(Pipe::Tensor)));
            visit.region == first.cursor.region || region.instructions <= MAX_SPIN_INSTRUCTIONS && !multiplies()
        };
        let has_requests = trace.requests[poll + 1..].iter().any(|request| request.target != Target::Nothing);
        if has_requests || !trace.visits[first.visits..].iter().all(is_idle) {
            return false;
        }
        self.counters.weight -= trace.weight - first.weight;
        self.counters.instructions -=
            trace.instructions - first.instructions - (trace.visits.len() - first.visits) as u64;
        trace.instructions = first.instructions;
        trace.weight = first.weight;
        trace.visits.truncate(first.visits);
        trace.requests.truncate(first.requests);
        trace.lines.truncate(first.lines);
        let cursor = &mut self.cursors[warp];
        cursor.first_request = first.cursor.first_request.filter(|_| cursor.region == first.cursor.region);
        true
    }
}
