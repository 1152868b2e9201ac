//! Records the trace of one block: the regions that its warps visit, their memory requests and their barriers.

use lanescope_isa::listing::Listing;
use lanescope_isa::op::{DataFlow, Op, Queue};
use lanescope_isa::{Lanes, Pc, Space};
use lanescope_layout::banks;
use rustc_hash::FxHashMap;

use super::trace::{BlockTrace, Request, SECTOR_BYTES, Target, Visit, WarpTrace, bypass_copy_passes, coalesce};
use super::workload::Counters;
use crate::checks::banks::requests;
use crate::events::{AsyncOperation, BarrierId, MemoryAccess, Phase, Signal, Site, Time};

/// The size and the number of machine instructions at which a warp's trace is cut off.
#[derive(Clone, Copy)]
pub(super) struct TraceLimits {
    pub(super) bytes: usize,
    pub(super) instructions: u64,
}

/// The tracer of one block. The warp of each [`Site`] that it is given is numbered within the block, not the cluster.
pub(super) struct BlockTracer<'a> {
    /// The block's linear index in the grid.
    pub(super) index: u64,
    pub(super) counters: Counters,
    listing: &'a Listing,
    limits: TraceLimits,
    trace: BlockTrace,
    cursors: Vec<Cursor>,
    /// For each barrier phase, its index in [`BlockTrace::barriers`].
    phases: FxHashMap<Phase, u32>,
    /// For each warp and queue, the issue times of the asynchronous operations in its trace.
    issue_times: Vec<[Vec<Time>; Queue::ALL.len()]>,
    /// Whether the latest `mbarrier` is another block's. Each block is replayed alone, so such arrivals are left out.
    pub(super) is_at_peer: bool,
    /// Whether the current bulk copy repeats a multicast for a further block.
    is_repeated_copy: bool,
}

/// A warp's current position in the listing and in its trace.
#[derive(Clone, Copy)]
struct Cursor {
    pc: Pc,
    region: u32,
    lanes: Lanes,
    /// The index of the current visit's first request, or `None` once the trace is cut off.
    first_request: Option<usize>,
}

impl<'a> BlockTracer<'a> {
    pub(super) fn new(index: u64, warps: u32, listing: &'a Listing, limits: TraceLimits) -> Self {
        let cursor = Cursor { pc: Pc(u32::MAX), region: u32::MAX, lanes: Lanes::ALL, first_request: Some(0) };
        Self {
            index,
            counters: Counters::default(),
            listing,
            limits,
            trace: BlockTrace { warps: vec![WarpTrace::default(); warps as usize], barriers: Vec::new() },
            cursors: vec![cursor; warps as usize],
            phases: FxHashMap::default(),
            issue_times: vec![Default::default(); warps as usize],
            is_at_peer: false,
            is_repeated_copy: false,
        }
    }

    /// Ends the tracing and returns the trace. The counters stay valid.
    pub(super) fn take_trace(&mut self) -> BlockTrace {
        (self.phases, self.issue_times) = Default::default();
        std::mem::take(&mut self.trace)
    }

    #[inline]
    pub(super) fn issue(&mut self, site: Site, lanes: Lanes) {
        let place = self.listing.places[site.pc.0 as usize];
        let cursor = &mut self.cursors[site.warp as usize];
        let is_repeated = std::mem::replace(&mut cursor.pc, site.pc) == site.pc;
        if place.region != cursor.region || place.is_entry && !is_repeated {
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
            _ if matches!(site.instruction.op, Op::CopyBulk(_)) => self.bulk(site, access),
            _ if matches!(site.instruction.op, Op::LoadOperand(..)) => {}
            _ if access.is_remote() => {
                self.add_wavefronts(site, Target::Peer, (lanes.len() * bytes as u32).div_ceil(32), 0)
            }
            (Space::Shared, Some(source)) if bypasses_l1 => {
                self.add_wavefronts(site, Target::Shared, bypass_copy_passes(lanes, &source.addresses, addresses), 0);
            }
            (Space::Shared, _) => {
                requests::of_access(&site.instruction.op, access, |request| self.shared(site, request))
            }
            (Space::Global, _) => self.global(site, access),
            (Space::Local, _) => self.add_wavefronts(site, Target::Local, bytes.div_ceil(4) as u32, 0),
            (Space::Const, _) => {
                let is_first =
                    |&lane: &usize| lanes.iter().find(|&other| addresses[other] == addresses[lane]) == Some(lane);
                self.add_wavefronts(site, Target::Constant, lanes.iter().filter(is_first).count() as u32, 0);
            }
            (Space::Param | Space::Generic | Space::Tensor, _) => {}
        }
    }

    pub(super) fn async_issue(&mut self, site: Site, operation: &AsyncOperation) {
        let is_first = self.request(site).is_some_and(|request| request.target == Target::Nothing);
        self.is_repeated_copy = !is_first && matches!(&site.instruction.op, Op::CopyBulk(copy) if copy.multicasts);
        if let (Signal::Group(queue, _), true) = (operation.signal, is_first) {
            for queue in queue.with_implied() {
                self.issue_times[site.warp as usize][queue as usize].push(operation.issued);
            }
        }
    }

    /// Adds some pieces of a bulk copy to its request. They count at the source, unless they go to global memory.
    fn bulk(&mut self, site: Site, access: &MemoryAccess) {
        let is_to_shared = matches!(&site.instruction.op, Op::CopyBulk(copy) if !copy.is_store());
        let is_counted = access.writes != is_to_shared && !self.is_repeated_copy;
        let mut lines = 0;
        let mut sectors = 0;
        let lanes = if is_counted { access.lanes } else { Lanes::NONE };
        coalesce(lanes, access.addresses, access.bytes, |line| {
            lines += 1;
            sectors += line.sectors.count_ones();
            if access.space == Space::Global {
                self.counters.touch(line, false);
            }
        });
        if access.space == Space::Global {
            self.counters.count(site.pc, sectors, sectors);
        }
        self.add_wavefronts(site, Target::Bulk, sectors, 0);
        if let Some(request) = self.request(site) {
            request.lines = request.lines.saturating_add(lines);
        }
    }

    /// Records that the warp has waited for the operations of a queue that it issued earlier than `before`.
    pub(super) fn async_complete(&mut self, site: Site, queue: Queue, before: Time) {
        if !matches!(site.instruction.op, Op::WaitGroup(own, _) if own == queue) {
            return;
        }
        let count = self.issue_times[site.warp as usize][queue as usize].partition_point(|&issued| issued < before);
        if let Some(request) = self.request(site) {
            request.index = request.index.max(count as u32);
        }
    }

    pub(super) fn arrive(&mut self, site: Site, phase: Phase) {
        let is_replayed = match phase.barrier {
            BarrierId::Mbarrier(_) => !self.is_at_peer,
            BarrierId::Warpgroup(_) => false,
            BarrierId::Named { .. } | BarrierId::Cluster => true,
        };
        if is_replayed && self.cursors[site.warp as usize].first_request.is_some() {
            let phase_index = *self.phases.entry(phase).or_insert_with(|| {
                self.trace.barriers.push(0);
                self.trace.barriers.len() as u32 - 1
            });
            self.trace.barriers[phase_index as usize] += u32::from(self.assign_phase(site, phase_index));
        }
    }

    pub(super) fn pass_phase(&mut self, site: Site, phase: Phase) {
        if let Some(&phase_index) = self.phases.get(&phase) {
            self.assign_phase(site, phase_index);
        }
    }

    /// Records the barrier phase that an instruction belongs to. Returns false if an earlier lane has already done so,
    /// or if the instruction is not traced.
    fn assign_phase(&mut self, site: Site, phase_index: u32) -> bool {
        let Some(request) = self.request(site) else { return false };
        match request.target {
            Target::Nothing => *request = Request { target: Target::Barrier, index: phase_index, ..*request },
            Target::Bulk if request.index == 0 => request.index = phase_index + 1,
            _ => return false,
        }
        true
    }

    fn request(&mut self, site: Site) -> Option<&mut Request> {
        self.request_index(site.warp, site.pc)
            .map(|request_index| &mut self.trace.warps[site.warp as usize].requests[request_index])
    }

    fn visit(&mut self, warp: usize, region: u32, lanes: Lanes) {
        let cursor = &mut self.cursors[warp];
        let trace = &mut self.trace.warps[warp];
        let limits = self.limits;
        let code = &self.listing.regions[region as usize];
        self.counters.instructions += u64::from(code.instructions);
        let weight = u64::from(code.instructions) + 1;
        self.counters.weight += weight;
        cursor.first_request =
            (trace.bytes() < limits.bytes && trace.instructions < limits.instructions).then_some(trace.requests.len());
        if cursor.first_request.is_some() {
            trace.visits.push(Visit { region, switches_path: !cursor.lanes.covers(lanes) });
            trace.requests.resize(trace.requests.len() + code.requests as usize, Request::default());
            trace.instructions += weight;
            trace.weight += weight;
        }
        cursor.region = region;
        cursor.lanes = lanes;
    }

    /// The index among the warp's requests of the current execution of the instruction at `pc`, if that is traced.
    fn request_index(&self, warp: u32, pc: Pc) -> Option<usize> {
        let cursor = self.cursors[warp as usize];
        let place = self.listing.places[pc.0 as usize];
        let first_request = cursor.first_request.filter(|_| cursor.region == place.region)?;
        Some(first_request + place.request? as usize)
    }

    /// Adds wavefronts to the instruction's request. `excess` of the `wavefronts` are due to bank conflicts.
    fn add_wavefronts(&mut self, site: Site, target: Target, wavefronts: u32, excess: u32) {
        if self.listing.places[site.pc.0 as usize].request.is_some() {
            self.counters.weight += u64::from(wavefronts);
        }
        let Some(request_index) = self.request_index(site.warp, site.pc) else { return };
        let trace = &mut self.trace.warps[site.warp as usize];
        let request = &mut trace.requests[request_index];
        request.target = request.target.max(target);
        request.wavefronts = request.wavefronts.saturating_add(wavefronts as u16);
        request.excess = request.excess.saturating_add(excess as u16);
        trace.weight += u64::from(wavefronts);
    }

    pub(super) fn shared(&mut self, site: Site, request: banks::Request) {
        let (wavefronts, ideal) = request.cost();
        self.add_wavefronts(site, Target::Shared, wavefronts, wavefronts - ideal);
    }

    fn global(&mut self, site: Site, &MemoryAccess { lanes, addresses, bytes, operation, .. }: &MemoryAccess) {
        let request_index = self.request_index(site.warp, site.pc);
        let op = &site.instruction.op;
        let trace = &mut self.trace.warps[site.warp as usize];
        let counters = &mut self.counters;
        let first_line = trace.lines.len();
        let mut lines = 0;
        let mut sectors = 0;
        let distinct_bytes = coalesce(lanes, addresses, bytes, |line| {
            lines += 1;
            sectors += line.sectors.count_ones();
            counters.touch(line, matches!(op, Op::Atomic(..)));
            if request_index.is_some() {
                trace.lines.push(line);
            }
        });
        counters.count(site.pc, sectors, distinct_bytes.div_ceil(SECTOR_BYTES));
        if let Some(request) = request_index.map(|request_index| &mut trace.requests[request_index]) {
            if request.lines == 0 {
                request.index = first_line as u32;
            }
            request.lines = request.lines.saturating_add(lines as u16);
        }
        // Each cycle, the L1 pipe looks up one cache line and moves 128 bytes. The data of an asynchronous copy is
        // charged to its shared-memory access.
        let wavefronts = if operation.is_some() { 0 } else { lines.max((lanes.len() * bytes as u32).div_ceil(128)) };
        self.add_wavefronts(site, Target::Global, wavefronts, 0);
    }
}
