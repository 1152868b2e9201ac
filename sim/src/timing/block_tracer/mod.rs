//! Records the trace of one block: the regions that its warps visit, their memory requests and their barriers.

use std::sync::Arc;

use lanescope_isa::listing::Listing;
use lanescope_isa::op::{DataFlow, Op};
use lanescope_isa::{Cost, Lanes, Pc, Registers, Space, Speeds};
use lanescope_layout::banks;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use self::spins::Try;
use super::signals::{Polls, Signal};
use super::trace::{
    BlockTrace, Detour, Request, SECTOR_BYTES, Target, Visit, WarpTrace, bypass_copy_passes, coalesce, load_wavefronts,
};
use super::workload::{Counters, Use};
use crate::checks::banks::requests;
use crate::events::{BarrierId, MemoryAccess, Phase, Site, Time};
use crate::machine::Grid;

mod spins;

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
    polls: Arc<Polls>,
    limits: TraceLimits,
    /// The distance between the shared memories of a cluster's blocks.
    shared_stride: u32,
    speeds: &'a Speeds,
    trace: BlockTrace,
    cursors: Vec<Cursor>,
    /// For each barrier phase, its index in [`BlockTrace::barriers`].
    phases: FxHashMap<Phase, u32>,
    /// The signals since the last epoch.
    pub(super) signals: Vec<Signal>,
    pub(super) has_signals: bool,
    /// For each warp, the first try of the spin that it may be in.
    spins: Vec<Option<Try>>,
    /// The phase that the current test of an `mbarrier` has found complete.
    passed_phase: Option<Phase>,
    /// The time of an instruction, and the addresses that [`Self::is_new`] has been asked about for it.
    addresses: (Time, SmallVec<[u64; 4]>),
    /// Whether the latest `mbarrier` is another block's.
    is_at_peer: bool,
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
    pub(super) fn new(index: u64, grid: &Grid, listing: &'a Listing, polls: Arc<Polls>, limits: TraceLimits) -> Self {
        let warps = grid.block_warps();
        let cursor = Cursor { pc: Pc(u32::MAX), region: u32::MAX, lanes: Lanes::ALL, first_request: Some(0) };
        Self {
            index,
            counters: Counters::default(),
            listing,
            polls,
            limits,
            shared_stride: grid.shared_stride(),
            speeds: grid.gpu.speeds,
            trace: BlockTrace { warps: vec![WarpTrace::default(); warps as usize], ..BlockTrace::default() },
            cursors: vec![cursor; warps as usize],
            phases: FxHashMap::default(),
            signals: Vec::new(),
            has_signals: false,
            passed_phase: None,
            addresses: Default::default(),
            spins: vec![None; warps as usize],
            is_at_peer: false,
            is_repeated_copy: false,
        }
    }

    /// Ends the tracing and returns the trace. The counters stay valid.
    pub(super) fn take_trace(&mut self) -> BlockTrace {
        (self.phases, self.spins) = Default::default();
        for warp in &mut self.trace.warps {
            warp.unroll(self.listing);
        }
        std::mem::take(&mut self.trace)
    }

    #[inline]
    pub(super) fn issue(&mut self, site: Site, lanes: Lanes, active: Lanes, registers: &Registers) {
        let place = self.listing.places[site.pc.0 as usize];
        let cursor = &mut self.cursors[site.warp as usize];
        let is_repeated = std::mem::replace(&mut cursor.pc, site.pc) == site.pc;
        if place.region != cursor.region || place.is_entry && !is_repeated {
            self.visit(site.warp as usize, place.region, lanes);
        }
        if let Some(path) = place.slow_path.filter(|path| path.is_taken(registers, &site.instruction.inputs, active)) {
            self.add_detour(site.warp as usize, path.cost(self.speeds));
        }
    }

    fn add_detour(&mut self, warp: usize, cost: Cost) {
        self.counters.instructions += cost.slots as u64;
        self.counters.weight += cost.slots as u64;
        let trace = &mut self.trace.warps[warp];
        if let Some(visit) = trace.visits.last_mut().filter(|_| self.cursors[warp].first_request.is_some()) {
            visit.detour.add(Detour { latency: cost.latency as u16, slots: cost.slots as u16 });
            trace.weight += cost.slots as u64;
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
            (Space::Global, _) if self.polls.is_signal(&site.instruction.op) => self.signal(site, access),
            // A fragment of `wmma` may hold each element twice, and the machine code loads it once.
            (Space::Global, _)
                if matches!(site.instruction.op, Op::LoadTile(..)) && !self.is_new(site, addresses[0]) => {}
            (Space::Global, _) => self.global(site, access),
            (Space::Local, _) => self.local(site, access),
            (Space::Const, _) => {
                let is_first =
                    |&lane: &usize| lanes.iter().find(|&other| addresses[other] == addresses[lane]) == Some(lane);
                self.add_wavefronts(site, Target::Constant, lanes.iter().filter(is_first).count() as u32, 0);
            }
            (Space::Param | Space::Generic | Space::Tensor, _) => {}
        }
    }

    pub(super) fn async_issue(&mut self, site: Site) {
        let is_first = self.request(site).is_some_and(|request| request.target == Target::Nothing);
        self.is_repeated_copy = !is_first && matches!(&site.instruction.op, Op::CopyBulk(copy) if copy.multicasts);
    }

    /// Whether an instruction, which may make several accesses, has not had this address yet.
    fn is_new(&mut self, site: Site, address: u64) -> bool {
        let (time, known) = &mut self.addresses;
        if std::mem::replace(time, site.time) != site.time {
            known.clear();
        }
        let is_new = !known.contains(&address);
        known.extend(is_new.then_some(address));
        is_new
    }

    /// A thread's words of local memory lie side by side with the same words of the other lanes.
    fn local(&mut self, site: Site, access: &MemoryAccess) {
        let distinct = access.lanes.iter().filter(|&lane| self.is_new(site, access.addresses[lane])).count();
        self.add_wavefronts(site, Target::Local, (distinct * access.bytes.div_ceil(4)) as u32, 0);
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
                self.counters.touch(line, if access.writes { Use::Write } else { Use::Read });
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

    /// Each block is replayed alone. The blocks of a cluster do alike, so an arrival at a peer's `mbarrier` stands for
    /// that of a peer at this block's.
    fn as_own(&self, phase: Phase) -> Phase {
        match phase.barrier {
            BarrierId::Mbarrier(address) => {
                Phase { barrier: BarrierId::Mbarrier(address % self.shared_stride), ..phase }
            }
            _ => phase,
        }
    }

    pub(super) fn arrive(&mut self, site: Site, phase: Phase) {
        if matches!(phase.barrier, BarrierId::Warpgroup(_)) || self.cursors[site.warp as usize].first_request.is_none()
        {
            return;
        }
        let phase_index = self.index_of(phase);
        self.trace.barriers[phase_index as usize] += u32::from(self.assign_phase(site, phase_index));
        let is_remote = self.is_at_peer && matches!(phase.barrier, BarrierId::Mbarrier(_));
        if let Some(request) = self.request(site) {
            request.is_remote |= is_remote;
        }
    }

    fn index_of(&mut self, phase: Phase) -> u32 {
        *self.phases.entry(self.as_own(phase)).or_insert_with(|| {
            self.trace.barriers.push(0);
            self.trace.barriers.len() as u32 - 1
        })
    }

    pub(super) fn pass_phase(&mut self, site: Site, phase: Phase) {
        if let BarrierId::Mbarrier(_) = phase.barrier {
            self.passed_phase = Some(phase);
        } else if let Some(&phase_index) = self.phases.get(&phase) {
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
            trace.visits.push(Visit { region, switches_path: !cursor.lanes.covers(lanes), detour: Detour::default() });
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

    fn global(&mut self, site: Site, &MemoryAccess { lanes, addresses, bytes, writes, operation, .. }: &MemoryAccess) {
        let request_index = self.request_index(site.warp, site.pc);
        let usage = match site.instruction.op {
            Op::Atomic(..) if self.listing.places[site.pc.0 as usize].is_reduction => Use::Reduction,
            Op::Atomic(..) => Use::Atomic,
            _ if writes => Use::Write,
            _ => Use::Read,
        };
        let trace = &mut self.trace.warps[site.warp as usize];
        let counters = &mut self.counters;
        let first_line = trace.lines.len();
        let mut lines = 0;
        let mut sectors = 0;
        let distinct_bytes = coalesce(lanes, addresses, bytes, |line| {
            lines += 1;
            sectors += line.sectors.count_ones();
            counters.touch(line, usage);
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
        let lookups = match usage {
            Use::Read if lines > 1 => load_wavefronts(lanes, addresses, bytes, self.speeds.lines_at_once as usize),
            _ => lines,
        };
        // The L1 pipe moves 128 bytes a cycle. The data of an asynchronous copy is charged to its shared-memory access.
        let wavefronts = if operation.is_some() { 0 } else { lookups.max((lanes.len() * bytes as u32).div_ceil(128)) };
        self.add_wavefronts(site, Target::Global, wavefronts, 0);
    }
}
