//! Records what the warps of one block do, as far as it matters to time.

use lanescope_isa::listing::Listing;
use lanescope_isa::op::{DataFlow, Op};
use lanescope_isa::{Lanes, Pc, Space};
use lanescope_layout::banks;
use rustc_hash::FxHashMap;

use super::census::Tallies;
use super::trace::{BlockTrace, Request, SECTOR_BYTES, Target, Visit, WarpTrace, coalesce, passes};
use crate::checks::banks::requests;
use crate::events::{AsyncOperation, MemoryAccess, Phase, Site, Time};

/// A warp's trace ends when it has reached either of these.
#[derive(Clone, Copy)]
pub(super) struct TraceLimits {
    pub(super) bytes: usize,
    pub(super) instructions: u64,
}

/// Each site that it is given has its warp counted in the block.
pub(super) struct BlockTracer<'a> {
    /// The block's linear index in the grid.
    pub(super) index: u64,
    pub(super) tallies: Tallies,
    listing: &'a Listing,
    limits: TraceLimits,
    trace: BlockTrace,
    cursors: Vec<Cursor>,
    /// The position of each phase among the trace's barriers.
    phases: FxHashMap<Phase, u32>,
    /// For each warp, when it has issued each asynchronous operation that its trace has.
    issued: Vec<Vec<Time>>,
}

/// Where a warp is.
#[derive(Clone, Copy)]
struct Cursor {
    pc: Pc,
    region: u32,
    lanes: Lanes,
    /// The first request of the visit, unless the trace has ended.
    requests: Option<usize>,
}

impl<'a> BlockTracer<'a> {
    pub(super) fn new(index: u64, warps: u32, listing: &'a Listing, limits: TraceLimits) -> Self {
        let cursor = Cursor { pc: Pc(u32::MAX), region: u32::MAX, lanes: Lanes::ALL, requests: Some(0) };
        Self {
            index,
            tallies: Tallies::default(),
            listing,
            limits,
            trace: BlockTrace { warps: vec![WarpTrace::default(); warps as usize], barriers: Vec::new() },
            cursors: vec![cursor; warps as usize],
            phases: FxHashMap::default(),
            issued: vec![Vec::new(); warps as usize],
        }
    }

    /// Ends the tracing. The tallies stay.
    pub(super) fn take_trace(&mut self) -> BlockTrace {
        (self.phases, self.issued) = Default::default();
        std::mem::take(&mut self.trace)
    }

    #[inline]
    pub(super) fn issue(&mut self, site: Site, lanes: Lanes) {
        let place = self.listing.places[site.pc.0 as usize];
        let cursor = &mut self.cursors[site.warp as usize];
        let is_again = std::mem::replace(&mut cursor.pc, site.pc) == site.pc;
        if place.region != cursor.region || place.is_entry && !is_again {
            self.visit(site.warp as usize, place.region, lanes);
        }
    }

    pub(super) fn access(
        &mut self,
        site: Site,
        access @ &MemoryAccess { space, lanes, addresses, bytes, .. }: &MemoryAccess,
    ) {
        let bypasses_l1 = matches!(site.instruction.op.data_flow(), DataFlow::Copy(copy) if copy.bypasses_l1);
        match (space, access.source) {
            (Space::Shared, Some(source)) if bypasses_l1 => {
                self.charge(site, Target::Shared, passes(lanes, &source.addresses, addresses), 0);
            }
            (Space::Shared, _) => {
                requests::of_access(&site.instruction.op, access, |request| self.shared(site, request))
            }
            (Space::Global, _) => self.global(site, access),
            (Space::Local, _) => self.charge(site, Target::Local, bytes.div_ceil(4) as u32, 0),
            (Space::Const, _) => {
                let is_first =
                    |&lane: &usize| lanes.iter().find(|&other| addresses[other] == addresses[lane]) == Some(lane);
                self.charge(site, Target::Constant, lanes.iter().filter(is_first).count() as u32, 0);
            }
            (Space::Param | Space::Generic, _) => {}
        }
    }

    pub(super) fn async_issue(&mut self, site: Site, operation: &AsyncOperation) {
        if self.request(site).is_some_and(|request| request.target == Target::Nothing) {
            self.issued[site.warp as usize].push(operation.issued);
        }
    }

    /// The warp has waited for its asynchronous operations from before a time.
    pub(super) fn async_complete(&mut self, site: Site, before: Time) {
        let count = self.issued[site.warp as usize].partition_point(|&issued| issued < before);
        if let Some(request) = self.request(site) {
            request.index = request.index.max(count as u32);
        }
    }

    pub(super) fn arrive(&mut self, site: Site, phase: Phase) {
        if self.cursors[site.warp as usize].requests.is_some() {
            let position = *self.phases.entry(phase).or_insert_with(|| {
                self.trace.barriers.push(0);
                self.trace.barriers.len() as u32 - 1
            });
            self.trace.barriers[position as usize] += u32::from(self.tie_to_phase(site, position));
        }
    }

    pub(super) fn pass_phase(&mut self, site: Site, phase: Phase) {
        if let Some(&position) = self.phases.get(&phase) {
            self.tie_to_phase(site, position);
        }
    }

    /// Ties an instruction to a phase of a barrier, unless an earlier lane has. Says whether it did.
    fn tie_to_phase(&mut self, site: Site, position: u32) -> bool {
        let Some(request) = self.request(site).filter(|request| request.target == Target::Nothing) else {
            return false;
        };
        *request = Request { target: Target::Barrier, index: position, ..*request };
        true
    }

    fn request(&mut self, site: Site) -> Option<&mut Request> {
        self.slot(site.warp, site.pc).map(|slot| &mut self.trace.warps[site.warp as usize].requests[slot])
    }

    fn visit(&mut self, warp: usize, region: u32, lanes: Lanes) {
        let (cursor, trace, limits) = (&mut self.cursors[warp], &mut self.trace.warps[warp], self.limits);
        let code = &self.listing.regions[region as usize];
        self.tallies.instructions += u64::from(code.instructions);
        self.tallies.weight += u64::from(code.instructions) + 1;
        cursor.requests =
            (trace.bytes() < limits.bytes && trace.instructions < limits.instructions).then_some(trace.requests.len());
        if cursor.requests.is_some() {
            trace.visits.push(Visit { region, switches: !cursor.lanes.covers(lanes) });
            trace.requests.resize(trace.requests.len() + code.requests as usize, Request::default());
            trace.instructions += u64::from(code.instructions) + 1;
            trace.weight += u64::from(code.instructions) + 1;
        }
        (cursor.region, cursor.lanes) = (region, lanes);
    }

    /// Where the warp's trace has this execution of an instruction.
    fn slot(&self, warp: u32, pc: Pc) -> Option<usize> {
        let (cursor, place) = (self.cursors[warp as usize], self.listing.places[pc.0 as usize]);
        Some(cursor.requests.filter(|_| cursor.region == place.region)? + place.request? as usize)
    }

    fn charge(&mut self, site: Site, target: Target, wavefronts: u32, excess: u32) {
        if self.listing.places[site.pc.0 as usize].request.is_some() {
            self.tallies.weight += u64::from(wavefronts);
        }
        let Some(slot) = self.slot(site.warp, site.pc) else { return };
        let trace = &mut self.trace.warps[site.warp as usize];
        let request = &mut trace.requests[slot];
        request.target = request.target.max(target);
        request.wavefronts = request.wavefronts.saturating_add(wavefronts as u16);
        request.excess = request.excess.saturating_add(excess as u16);
        trace.weight += u64::from(wavefronts);
    }

    pub(super) fn shared(&mut self, site: Site, request: banks::Request) {
        let (wavefronts, ideal) = request.cost();
        self.charge(site, Target::Shared, wavefronts, wavefronts - ideal);
    }

    fn global(&mut self, site: Site, &MemoryAccess { lanes, addresses, bytes, operation, .. }: &MemoryAccess) {
        let (slot, op) = (self.slot(site.warp, site.pc), &site.instruction.op);
        let (trace, tallies) = (&mut self.trace.warps[site.warp as usize], &mut self.tallies);
        let (first, mut lines, mut sectors) = (trace.lines.len(), 0, 0);
        let distinct = coalesce(lanes, addresses, bytes, |line| {
            (lines, sectors) = (lines + 1, sectors + line.sectors.count_ones());
            tallies.touch(line, matches!(op, Op::Atomic(..)));
            trace.lines.extend(slot.map(|_| line));
        });
        tallies.count(site.pc, sectors, distinct.div_ceil(SECTOR_BYTES));
        if let Some(request) = slot.map(|slot| &mut trace.requests[slot]) {
            request.index = if request.lines == 0 { first as u32 } else { request.index };
            request.lines = request.lines.saturating_add(lines as u16);
        }
        // The pipe looks up one line a cycle, and moves 128 bytes. The data of a copy is charged in shared memory.
        let moved = if operation.is_some() { 0 } else { lines.max((lanes.len() * bytes as u32).div_ceil(128)) };
        self.charge(site, Target::Global, moved, 0);
    }
}
