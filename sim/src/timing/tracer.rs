//! The observer that gives each block's events to a tracer, and collects the traces.

use std::sync::{Arc, Mutex};

use lanescope_isa::listing::Listing;
use lanescope_isa::op::Mbarrier;
use lanescope_isa::{LANES, Lanes, Registers, Space, Tile};

use super::block_tracer::{BlockTracer, TraceLimits};
use super::occupancy::Occupancy;
use super::samples::Samples;
use super::signals::{MAX_SIGNALS, Polls};
use super::workload::Workload;
use super::{MAX_REPLAYED_INSTRUCTIONS, estimate};
use crate::checks::banks::requests;
use crate::checks::{Check, Draft, Subject};
use crate::events::{Arrival, AsyncOperation, MemoryAccess, Observer, Phase, Site, WarpAt};
use crate::machine::Grid;
use crate::{Error, Report, lock};

/// The most bytes for the traces of all blocks that can be resident.
const MAX_TRACE_BYTES: u64 = 512 << 20;
/// The most bytes for the trace of one block.
const MAX_BLOCK_BYTES: u64 = 16 << 20;

/// What the blocks of a launch have in common.
struct LaunchState<'a> {
    grid: &'a Grid<'a>,
    listing: &'a Listing,
    occupancy: Occupancy,
    polls: Arc<Polls>,
    limits: TraceLimits,
    samples: Mutex<Samples>,
}

pub(crate) struct Tracer<'a> {
    launch: Arc<LaunchState<'a>>,
    /// One tracer for each block of the cluster. The list is empty until the cluster's first instruction.
    blocks: Vec<BlockTracer<'a>>,
    /// The workload of the blocks that have been absorbed.
    workload: Workload,
}

impl<'a> Tracer<'a> {
    /// Makes a tracer, if the program has a listing, and only instructions whose costs are known.
    fn new(grid: &'a Grid<'a>) -> Option<Self> {
        let listing =
            grid.program.listing.as_ref().filter(|_| !grid.program.uses_tensor_memory && grid.selected.is_none())?;
        let warps = u64::from(grid.block_warps());
        let occupancy = Occupancy::of(grid, listing.registers);
        let blocks = grid.launch.blocks();
        let bytes = (MAX_TRACE_BYTES / grid.resident_blocks().clamp(1, blocks)).min(MAX_BLOCK_BYTES);
        let resident_per_multiprocessor = blocks.div_ceil(grid.gpu.multiprocessors.into()).min(occupancy.blocks.into());
        let limits = TraceLimits {
            bytes: (bytes / warps) as usize,
            instructions: MAX_REPLAYED_INSTRUCTIONS / (warps * resident_per_multiprocessor),
        };
        let polls = Arc::new(Polls::of(grid.program));
        let samples = Mutex::new(Samples::new(grid.gpu.multiprocessors));
        Some(Self::with(Arc::new(LaunchState { grid, listing, occupancy, polls, limits, samples })))
    }

    fn with(launch: Arc<LaunchState<'a>>) -> Self {
        Self { launch, blocks: Vec::new(), workload: Workload::default() }
    }

    fn report(self, wants_timeline: bool, report: &mut Report) {
        let LaunchState { grid, listing, occupancy, ref samples, .. } = *self.launch;
        let samples = lock(samples);
        estimate::TracedRun { grid, listing, occupancy, samples: &samples, workload: &self.workload }
            .report(wants_timeline, report);
    }

    #[cold]
    fn start_cluster(&mut self, cluster: u64) {
        let LaunchState { grid, listing, ref polls, limits, .. } = *self.launch;
        let block = |rank| BlockTracer::new(grid.block_index(cluster, rank), grid, listing, polls.clone(), limits);
        self.blocks = (0..grid.cluster_blocks()).map(block).collect();
    }

    /// The tracer of a site's block, and the site with its warp numbered within that block.
    #[inline(always)]
    fn block<'s>(&mut self, site: Site<'s>) -> (&mut BlockTracer<'a>, WarpAt<'s>) {
        if self.blocks.len() == 1 {
            return (&mut self.blocks[0], *site);
        }
        let warps = self.launch.grid.block_warps();
        (&mut self.blocks[(site.warp / warps) as usize], WarpAt { warp: site.warp % warps, ..*site })
    }
}

impl Observer for Tracer<'_> {
    fn fork(&self) -> Self {
        Self::with(self.launch.clone())
    }

    fn merge_epoch(&mut self, _: u64, cluster: &mut Self) {
        let log = &mut self.workload.signals;
        for block in &mut cluster.blocks {
            log.extend(block.signals.drain(..).take(MAX_SIGNALS - log.len()));
        }
    }

    fn absorb(&mut self, cluster: Self) {
        for block in cluster.blocks {
            if block.has_signals && self.workload.signalling_weights.len() < MAX_SIGNALS {
                self.workload.signalling_weights.insert(block.index, block.counters.weight);
            }
            self.workload.add(block.counters, self.launch.grid.gpu, self.launch.occupancy.blocks);
        }
    }

    #[inline]
    fn issue(&mut self, site: Site, lanes: Lanes, active: Lanes, registers: &Registers) {
        if self.blocks.is_empty() {
            self.start_cluster(site.cluster);
        }
        let (block, site) = self.block(site);
        block.issue(&site, lanes, active, registers);
    }

    fn access(&mut self, site: Site, access: &MemoryAccess) {
        let (block, site) = self.block(site);
        block.access(&site, access);
    }

    fn tile(&mut self, site: Site, space: Space, starts: &[u64; LANES], tile: &Tile, strides: &[u32; LANES]) {
        let (block, site) = self.block(site);
        if space == Space::Shared {
            requests::of_tile(&site.instruction.op, starts, tile, strides, |request| block.shared(&site, request));
        }
    }

    fn async_issue(&mut self, site: Site, _: &AsyncOperation) {
        let (block, site) = self.block(site);
        block.async_issue(&site);
    }

    fn mbarrier(&mut self, site: Site, access: &MemoryAccess, operation: Mbarrier) {
        let (block, site) = self.block(site);
        block.mbarrier(&site, access, operation);
    }

    fn arrive(&mut self, site: Site, arrival: &Arrival) {
        let (block, site) = self.block(site);
        block.arrive(&site, arrival.phase);
    }

    fn pass_phase(&mut self, site: Site, _: Lanes, phase: Phase, _: bool) {
        let (block, site) = self.block(site);
        block.pass_phase(&site, phase);
    }

    fn finish(&mut self) {
        let mut samples = lock(&self.launch.samples);
        for block in &mut self.blocks {
            samples.offer(block.index, block.counters.weight, block.take_trace());
        }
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
