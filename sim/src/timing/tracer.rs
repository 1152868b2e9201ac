//! The observer that traces each block.

use std::sync::{Arc, Mutex};

use lanescope_isa::listing::Listing;
use lanescope_isa::op::{Mbarrier, Op};
use lanescope_isa::{LANES, Lanes, Pc, Registers, Space, Tile};
use lanescope_layout::banks;
use rustc_hash::FxHashMap;

use super::census::{Census, Tallies};
use super::occupancy::Occupancy;
use super::samples::Samples;
use super::trace::{BlockTrace, Request, SECTOR_BYTES, Target, Visit, WarpTrace, coalesce, passes};
use super::{MAX_REPLAYED, account};
use crate::Error;
use crate::checks::banks::requests;
use crate::checks::{Check, Draft, Subject};
use crate::events::{Observer, Site, Touch};
use crate::machine::{BARRIERS, Grid};
use crate::{Report, lock};

/// The most bytes for the traces of all blocks that can be resident.
const MAX_TRACE_BYTES: u64 = 512 << 20;
/// The most bytes for the trace of one block.
const MAX_BLOCK_BYTES: u64 = 16 << 20;

/// What the blocks of a launch have in common.
struct LaunchState<'a> {
    grid: &'a Grid<'a>,
    listing: &'a Listing,
    occupancy: Occupancy,
    /// A warp's trace ends when it has so many bytes, or instructions.
    limits: (usize, u64),
    samples: Mutex<Samples>,
}

pub(crate) struct Tracer<'a> {
    common: Arc<LaunchState<'a>>,
    block: u64,
    trace: BlockTrace,
    cursors: Vec<Cursor>,
    /// The barriers that are not complete yet.
    barriers: [Option<u32>; BARRIERS],
    /// By address: the meeting of the current phase, and that of the one before.
    mbarriers: FxHashMap<u32, [Option<u32>; 2]>,
    /// The source addresses of the last `cp.async.cg`.
    sources: [u64; LANES],
    tallies: Tallies,
    /// The census of the blocks that were absorbed.
    census: Census,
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

impl<'a> Tracer<'a> {
    /// A tracer, if the program has a listing.
    pub(crate) fn new(grid: &'a Grid<'a>) -> Option<Self> {
        let (listing, warps) = (grid.program.listing.as_ref()?, u64::from(grid.warps()));
        let (occupancy, blocks) = (Occupancy::of(grid, listing.registers), grid.launch.blocks());
        let bytes = (MAX_TRACE_BYTES / grid.resident_blocks().clamp(1, blocks)).min(MAX_BLOCK_BYTES);
        let together = blocks.div_ceil(grid.gpu.multiprocessors.into()).min(occupancy.blocks.into());
        let limits = ((bytes / warps) as usize, MAX_REPLAYED / (warps * together));
        Some(Self::with(Arc::new(LaunchState { grid, listing, occupancy, limits, samples: Mutex::default() })))
    }

    fn with(common: Arc<LaunchState<'a>>) -> Self {
        Self {
            common,
            block: 0,
            trace: BlockTrace::default(),
            cursors: Vec::new(),
            barriers: [None; BARRIERS],
            mbarriers: FxHashMap::default(),
            sources: [0; LANES],
            tallies: Tallies::default(),
            census: Census::default(),
        }
    }

    pub(crate) fn report(self, wants_timeline: bool, report: &mut Report) {
        let LaunchState { grid, listing, occupancy, ref samples, .. } = *self.common;
        let samples = lock(samples);
        account::Run { grid, listing, occupancy, samples: &samples, census: &self.census }
            .report(wants_timeline, report);
    }

    #[cold]
    fn start(&mut self, block: u64) {
        let cursor = Cursor { pc: Pc(u32::MAX), region: u32::MAX, lanes: Lanes::ALL, requests: Some(0) };
        let warps = self.common.grid.warps() as usize;
        (self.block, self.cursors, self.trace.warps) = (block, vec![cursor; warps], vec![WarpTrace::default(); warps]);
    }

    fn visit(&mut self, warp: usize, region: u32, lanes: Lanes) {
        let (cursor, trace, limits) = (&mut self.cursors[warp], &mut self.trace.warps[warp], self.common.limits);
        let code = &self.common.listing.regions[region as usize];
        self.tallies.instructions += u64::from(code.instructions);
        self.tallies.weight += u64::from(code.instructions) + 1;
        cursor.requests = (trace.bytes() < limits.0 && trace.instructions < limits.1).then_some(trace.requests.len());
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
        let (cursor, place) = (self.cursors[warp as usize], self.common.listing.places[pc.0 as usize]);
        Some(cursor.requests.filter(|_| cursor.region == place.region)? + place.request? as usize)
    }

    fn charge(&mut self, site: Site, target: Target, wavefronts: u32, excess: u32) {
        if self.common.listing.places[site.pc.0 as usize].request.is_some() {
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

    fn shared(&mut self, site: Site, request: banks::Request) {
        let (wavefronts, ideal) = request.cost();
        self.charge(site, Target::Shared, wavefronts, wavefronts - ideal);
    }

    fn global(&mut self, site: Site, &Touch { lanes, addresses, bytes, .. }: &Touch) {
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
        let moved =
            if matches!(op, Op::CopyAsync(_)) { 0 } else { lines.max((lanes.len() * bytes as u32).div_ceil(128)) };
        self.charge(site, Target::Global, moved, 0);
    }

    /// Ties the warp's current instruction to a meeting, once for all its lanes.
    fn attend(&mut self, warp: u32, meeting: u32, arrives: bool) {
        let Some(slot) = self.slot(warp, self.cursors[warp as usize].pc) else { return };
        let request = &mut self.trace.warps[warp as usize].requests[slot];
        if request.target == Target::Nothing {
            *request = Request { target: Target::BarrierState, index: meeting, ..*request };
            self.trace.barriers[meeting as usize] += u32::from(arrives);
        }
    }

    /// The meeting that is open, or else a new one. None if the warp's trace has ended.
    fn meeting(&mut self, warp: u32, open: Option<u32>) -> Option<u32> {
        open.or_else(|| {
            self.cursors[warp as usize].requests?;
            self.trace.barriers.push(0);
            Some(self.trace.barriers.len() as u32 - 1)
        })
    }
}

impl Observer for Tracer<'_> {
    fn fork(&self) -> Self {
        Self::with(self.common.clone())
    }

    fn absorb(&mut self, block: Self) {
        self.census.add(block.tallies, self.common.grid.gpu.multiprocessors, self.common.occupancy.blocks);
    }

    #[inline]
    fn issue(&mut self, site: Site, lanes: Lanes, _: Lanes, _: &Registers) {
        if self.cursors.is_empty() {
            self.start(site.block);
        }
        let (place, cursor) = (self.common.listing.places[site.pc.0 as usize], &mut self.cursors[site.warp as usize]);
        let is_again = std::mem::replace(&mut cursor.pc, site.pc) == site.pc;
        if place.region != cursor.region || place.is_entry && !is_again {
            self.visit(site.warp as usize, place.region, lanes);
        }
    }

    fn access(&mut self, site: Site, touch @ &Touch { space, lanes, addresses, bytes, .. }: &Touch) {
        let bypasses = matches!(site.instruction.op, Op::CopyAsync(copy) if copy.bypasses_l1);
        if bypasses && space == Space::Global {
            self.sources = *addresses;
        }
        match space {
            Space::Shared if bypasses => self.charge(site, Target::Shared, passes(lanes, &self.sources, addresses), 0),
            Space::Shared => requests::of_touch(&site.instruction.op, touch, |request| self.shared(site, request)),
            Space::Global => self.global(site, touch),
            Space::Local => self.charge(site, Target::Local, bytes.div_ceil(4) as u32, 0),
            Space::Const => {
                let is_first =
                    |&lane: &usize| lanes.iter().find(|&other| addresses[other] == addresses[lane]) == Some(lane);
                self.charge(site, Target::Constant, lanes.iter().filter(is_first).count() as u32, 0);
            }
            Space::Param | Space::Generic => {}
        }
    }

    fn tile(&mut self, site: Site, space: Space, starts: &[u64; LANES], tile: &Tile, strides: &[u32; LANES]) {
        if space == Space::Shared {
            requests::of_tile(&site.instruction.op, starts, tile, strides, |request| self.shared(site, request));
        }
    }

    fn mbarrier(&mut self, site: Site, touch: &Touch, completes: bool) {
        let address = touch.addresses[touch.lanes.first().unwrap_or(0)] as u32;
        let [current, past] = self.mbarriers.get(&address).copied().unwrap_or_default();
        if matches!(site.instruction.op, Op::Mbarrier(_, Mbarrier::Test { .. })) {
            past.filter(|_| completes).into_iter().for_each(|past| self.attend(site.warp, past, false));
        } else {
            let current = self.meeting(site.warp, current);
            current.into_iter().for_each(|current| self.attend(site.warp, current, true));
            self.mbarriers.insert(address, if completes { [None, current] } else { [current, past] });
        }
    }

    fn arrive(&mut self, warp: u32, number: usize) {
        self.barriers[number] = self.meeting(warp, self.barriers[number]);
        self.barriers[number].into_iter().for_each(|meeting| self.attend(warp, meeting, true));
    }

    fn open(&mut self, number: usize, _: u32, _: u32) {
        self.barriers[number] = None;
    }

    fn finish(&mut self) {
        let mut samples = lock(&self.common.samples);
        samples.offer(self.block, self.tallies.weight, std::mem::take(&mut self.trace));
    }
}

impl<'a> Check<'a> for Tracer<'a> {
    fn start(subject: &Subject<'a>) -> Option<Self> {
        Self::new(subject.grid)
    }

    fn conclude(self, subject: &Subject, draft: &mut Draft) -> Result<(), Error> {
        self.report(subject.options.timeline || subject.options.html, &mut draft.report);
        Ok(())
    }
}
