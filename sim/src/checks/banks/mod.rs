//! The bank check: counts each shared-memory instruction's wavefronts, and keeps its worst request.

mod advice;
mod declaration;
mod exhibits;
mod findings;
mod remedy;
mod request_log;
pub(crate) mod requests;

use std::sync::{Arc, Mutex};

use lanescope_isa::op::Op;
use lanescope_isa::{LANES, Space, Tile};
use lanescope_layout::banks::Request;

use self::request_log::{DataFact, RequestLog};
use crate::Error;
use crate::checks::{Check, Draft, Subject};
use crate::events::{MemoryAccess, Observer, Site};
use crate::machine::Grid;
use crate::{Traffic, lock};

/// What the blocks of a launch have in common.
struct LaunchState<'a> {
    grid: &'a Grid<'a>,
    /// For each instruction, its place among the tallies, if it can touch shared memory.
    places: Vec<Option<u32>>,
    count: usize,
    /// Whether an instruction without a conflict keeps a request too.
    keeps_all: bool,
    /// The record of the blocks that have ended. It is the same in whatever order they do.
    log: Mutex<RequestLog>,
}

pub(crate) struct Banks<'a> {
    common: Arc<LaunchState<'a>>,
    /// Empty until the first request.
    all_counts: Vec<RequestCounts>,
    log: RequestLog,
}

#[derive(Clone, Default)]
struct RequestCounts {
    traffic: Traffic,
    worst: Option<Box<Worst>>,
}

#[derive(Clone)]
struct Worst {
    excess: u32,
    cluster: u64,
    warp: u32,
    request: Request,
}

/// The report's name for an instruction that can touch shared memory.
fn op_name(op: &Op) -> Option<&'static str> {
    matches!(op.data_flow().address()?.space, Space::Shared | Space::Generic).then(|| op.opcode())
}

impl RequestCounts {
    /// Of equally bad requests the first stays, and of those from different blocks the one from the lower.
    fn absorb(&mut self, other: Self) {
        self.traffic += other.traffic;
        let rank = |counts: &Self| counts.worst.as_ref().map(|worst| (worst.excess, std::cmp::Reverse(worst.cluster)));
        if rank(&other) > rank(self) {
            self.worst = other.worst;
        }
    }
}

impl<'a> Banks<'a> {
    pub(crate) fn new(grid: &'a Grid<'a>, keeps_all: bool) -> Self {
        let (mut numbers, code) = (0.., grid.program.code.iter());
        let places = code.map(|instruction| op_name(&instruction.op).and_then(|_| numbers.next())).collect();
        Self::with(Arc::new(LaunchState {
            grid,
            places,
            count: numbers.start as usize,
            keeps_all,
            log: Mutex::default(),
        }))
    }

    fn with(common: Arc<LaunchState<'a>>) -> Self {
        Self { common, all_counts: Vec::new(), log: RequestLog::default() }
    }

    pub(crate) fn total(&self) -> Traffic {
        let mut total = Traffic::default();
        self.all_counts.iter().for_each(|counts| total += counts.traffic);
        total
    }

    fn count(&mut self, site: Site, place: u32, request: Request) {
        let (wavefronts, ideal) = request.cost();
        self.log.add(place, &request);
        self.all_counts.resize_with(self.common.count, RequestCounts::default);
        let (counts, excess) = (&mut self.all_counts[place as usize], wavefronts - ideal);
        counts.traffic += Traffic { requests: 1, wavefronts: wavefronts.into(), ideal: ideal.into() };
        if counts.worst.as_ref().map_or(excess > 0 || self.common.keeps_all, |worst| excess > worst.excess) {
            counts.worst = Some(Box::new(Worst { excess, cluster: site.cluster, warp: site.warp, request }));
        }
    }
}

impl Observer for Banks<'_> {
    fn fork(&self) -> Self {
        Self::with(self.common.clone())
    }

    fn absorb(&mut self, cluster: Self) {
        self.all_counts.resize_with(self.common.count, RequestCounts::default);
        self.all_counts.iter_mut().zip(cluster.all_counts).for_each(|(total, counts)| total.absorb(counts));
    }

    fn access(&mut self, site: Site, access @ &MemoryAccess { space, lanes, addresses, .. }: &MemoryAccess) {
        if space == Space::Global && self.common.count > 0 {
            self.log.elements.entry(site.pc).or_insert_with(|| {
                let tensor = self.common.grid.tensor_at(addresses[lanes.first().unwrap_or(0)]);
                tensor.map(|tensor| tensor.element_bytes.clamp(1, 16).next_power_of_two() as u32)
            });
        }
        let Some(place) = self.common.places[site.pc.0 as usize].filter(|_| space == Space::Shared) else { return };
        self.log.note_access(place, access);
        requests::of_access(&site.instruction.op, access, |request| self.count(site, place, request));
    }

    fn tile(&mut self, site: Site, space: Space, starts: &[u64; LANES], tile: &Tile, strides: &[u32; LANES]) {
        let Some(place) = self.common.places[site.pc.0 as usize].filter(|_| space == Space::Shared) else { return };
        let stride = DataFact::Strides((u64::from(strides[0]) * tile.element_bits as u64 / 8) as u32);
        self.log.facts.insert((place, stride));
        requests::of_tile(&site.instruction.op, starts, tile, strides, |request| self.count(site, place, request));
    }

    fn finish(&mut self) {
        lock(&self.common.log).absorb(std::mem::take(&mut self.log));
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
