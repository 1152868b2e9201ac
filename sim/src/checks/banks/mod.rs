//! The bank check: counts each shared-memory instruction's wavefronts, and keeps its worst request.
//!
//! The instructions that can access shared memory are numbered in program order. Counts, logged requests and regions
//! refer to an instruction by that *access index*.

mod advice;
mod declaration;
mod exhibits;
mod findings;
mod remedy;
mod request_log;
pub(crate) mod requests;

use std::sync::{Arc, Mutex, MutexGuard};

use lanescope_isa::op::{DataFlow, Op, WARPGROUP_WARPS};
use lanescope_isa::{LANES, Space, Tile};
use lanescope_layout::atom::{SwizzleMode, TensorMap};
use lanescope_layout::banks::Request;

use self::request_log::{DataFact, RequestLog};
use crate::checks::{Check, Draft, Subject};
use crate::events::{MemoryAccess, Observer, Site};
use crate::machine::Grid;
use crate::{Error, Traffic, lock};

/// More host threads than this share their logs.
const THREAD_LOGS: usize = 32;

/// What the blocks of a launch have in common.
struct LaunchState<'a> {
    grid: &'a Grid<'a>,
    /// For each instruction, its access index, if it can access shared memory.
    access_indices: Vec<Option<u32>>,
    /// The number of instructions that have an access index.
    access_count: usize,
    /// Whether an instruction without a conflict also keeps a request, for the HTML page to draw.
    keeps_conflict_free: bool,
    /// Blocks make much the same requests, so those of one host thread share a log. Together, the logs do not depend on
    /// which thread has run what.
    logs: [ThreadLog; THREAD_LOGS],
}

/// A host thread's log, aligned so that no two share a line of the host's cache.
#[derive(Default)]
#[repr(align(128))]
struct ThreadLog(Mutex<RequestLog>);

impl LaunchState<'_> {
    /// The instruction's access index, if its access to `space` is one to shared memory.
    #[inline]
    fn access_index(&self, site: Site, space: Space) -> Option<u32> {
        self.access_indices[site.pc.0 as usize].filter(|_| space == Space::Shared)
    }

    fn thread_log(&self) -> MutexGuard<'_, RequestLog> {
        lock(&self.logs[rayon::current_thread_index().unwrap_or(0) % THREAD_LOGS].0)
    }

    fn take_log(&self) -> RequestLog {
        let mut all = RequestLog::default();
        for log in &self.logs {
            all.absorb(std::mem::take(&mut lock(&log.0)));
        }
        all
    }
}

pub(crate) struct Banks<'a> {
    launch: Arc<LaunchState<'a>>,
    /// The counts of each instruction, by access index. The list is empty until the first request.
    counts_by_access: Vec<RequestCounts>,
    /// The cluster's facts. Its requests go straight to its thread's log.
    log: RequestLog,
}

#[derive(Clone, Default)]
struct RequestCounts {
    traffic: Traffic,
    worst: Option<Box<WorstSample>>,
}

/// An instruction's request with the most excess wavefronts, and the warp that made it.
#[derive(Clone)]
struct WorstSample {
    excess: u32,
    cluster: u64,
    warp: u32,
    request: Request,
}

/// The report's name for an instruction that can touch shared memory.
fn op_name(op: &Op) -> Option<&'static str> {
    let space =
        if let DataFlow::BulkCopy(_) = op.data_flow() { Space::Shared } else { op.data_flow().address()?.space };
    // No source says how Blackwell's tensor cores are served.
    (matches!(space, Space::Shared | Space::Generic) && !matches!(op, Op::Step(_))).then(|| op.opcode())
}

impl RequestCounts {
    /// Of equally bad requests, the one from the lowest cluster is kept, and within a cluster the first.
    fn absorb(&mut self, other: Self) {
        self.traffic += other.traffic;
        let rank = |counts: &Self| counts.worst.as_ref().map(|worst| (worst.excess, std::cmp::Reverse(worst.cluster)));
        if rank(&other) > rank(self) {
            self.worst = other.worst;
        }
    }
}

impl<'a> Banks<'a> {
    pub(crate) fn new(grid: &'a Grid<'a>, keeps_conflict_free: bool) -> Self {
        let mut numbers = 0..;
        let code = grid.program.code.iter();
        let access_indices = code.map(|instruction| op_name(&instruction.op).and_then(|_| numbers.next())).collect();
        Self::with(Arc::new(LaunchState {
            grid,
            access_indices,
            access_count: numbers.start as usize,
            keeps_conflict_free,
            logs: Default::default(),
        }))
    }

    fn with(launch: Arc<LaunchState<'a>>) -> Self {
        Self { launch, counts_by_access: Vec::new(), log: RequestLog::default() }
    }

    pub(crate) fn total(&self) -> Traffic {
        let mut total = Traffic::default();
        for counts in &self.counts_by_access {
            total += counts.traffic;
        }
        total
    }

    fn count(&mut self, site: Site, access_index: u32, request: Request) {
        let (wavefronts, ideal) = self.launch.thread_log().add(access_index, &request);
        self.counts_by_access.resize_with(self.launch.access_count, RequestCounts::default);
        let counts = &mut self.counts_by_access[access_index as usize];
        let excess = wavefronts - ideal;
        counts.traffic += Traffic { requests: 1, wavefronts: wavefronts.into(), ideal: ideal.into() };
        if counts.worst.as_ref().map_or(excess > 0 || self.launch.keeps_conflict_free, |worst| excess > worst.excess) {
            counts.worst = Some(Box::new(WorstSample { excess, cluster: site.cluster, warp: site.warp, request }));
        }
    }
}

impl Observer for Banks<'_> {
    fn fork(&self) -> Self {
        Self::with(self.launch.clone())
    }

    fn absorb(&mut self, cluster: Self) {
        self.counts_by_access.resize_with(self.launch.access_count, RequestCounts::default);
        for (total, counts) in self.counts_by_access.iter_mut().zip(cluster.counts_by_access) {
            total.absorb(counts);
        }
    }

    fn access(&mut self, site: Site, access @ &MemoryAccess { space, lanes, addresses, .. }: &MemoryAccess) {
        if space == Space::Global && self.launch.access_count > 0 {
            self.log.tensor_element_bytes.entry(site.pc).or_insert_with(|| {
                let tensor = self.launch.grid.tensor_at(addresses[lanes.first().unwrap_or(0)]);
                tensor.map(|tensor| tensor.element_bytes.clamp(1, 16).next_power_of_two() as u32)
            });
        }
        let Some(access_index) = self.launch.access_index(site, space) else { return };
        // A warpgroup reads B once for all its warps.
        let op = &site.instruction.op;
        if !matches!(op, Op::LoadOperand(_, load) if load.side == 1) || site.warp.is_multiple_of(WARPGROUP_WARPS) {
            self.log.track_writers(access_index, access);
            requests::of_access(op, access, |request| self.count(site, access_index, request));
        }
    }

    fn tensor_copy(&mut self, site: Site, map: &TensorMap, _: &[i32]) {
        let width = (map.swizzle == SwizzleMode::None).then(|| map.row_bytes());
        let access_index = self.launch.access_index(site, Space::Shared);
        self.log.facts.extend(access_index.map(|index| (index, DataFact::TensorBox(width))));
    }

    fn tile(&mut self, site: Site, space: Space, starts: &[u64; LANES], tile: &Tile, strides: &[u32; LANES]) {
        let Some(access_index) = self.launch.access_index(site, space) else { return };
        let stride = DataFact::WmmaStride((u64::from(strides[0]) * tile.element_bits as u64 / 8) as u32);
        self.log.facts.insert((access_index, stride));
        requests::of_tile(&site.instruction.op, starts, tile, strides, |request| {
            self.count(site, access_index, request)
        });
    }

    fn finish(&mut self) {
        self.launch.thread_log().absorb(std::mem::take(&mut self.log));
    }
}

impl<'a> Check<'a> for Banks<'a> {
    fn start(subject: &Subject<'a>) -> Option<Self> {
        subject.options.checks.banks.then(|| Self::new(subject.grid, subject.options.html))
    }

    fn conclude(self, subject: &Subject, draft: &mut Draft) -> Result<(), Error> {
        self.report(subject.options.sources, &mut draft.report);
        Ok(())
    }
}
