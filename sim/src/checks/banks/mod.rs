//! The bank check: counts each shared-memory instruction's wavefronts, and keeps its worst request.

mod advice;
mod declaration;
mod exhibits;
mod findings;
mod record;
mod remedy;
pub(crate) mod requests;

use std::sync::{Arc, Mutex};

use lanescope_isa::op::Op;
use lanescope_isa::{LANES, Space, Tile};
use lanescope_layout::banks::Request;

use self::record::{Fact, Record};
use crate::Error;
use crate::checks::{Check, Draft, Subject};
use crate::events::{Observer, Site, Touch};
use crate::machine::Grid;
use crate::report::access_name;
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
    record: Mutex<Record>,
}

pub(crate) struct Banks<'a> {
    common: Arc<LaunchState<'a>>,
    /// Empty until the first request.
    tallies: Vec<Tally>,
    record: Record,
}

#[derive(Clone, Default)]
struct Tally {
    traffic: Traffic,
    worst: Option<Box<Worst>>,
}

#[derive(Clone)]
struct Worst {
    excess: u32,
    block: u64,
    warp: u32,
    request: Request,
}

/// The report's name for an instruction that can touch shared memory.
fn op_name(op: &Op) -> Option<&'static str> {
    let (name, space) = access_name(op)?;
    matches!(space, Space::Shared | Space::Generic).then_some(name)
}

impl Tally {
    /// Of equally bad requests the first stays, and of those from different blocks the one from the lower.
    fn absorb(&mut self, other: Self) {
        self.traffic += other.traffic;
        let rank = |tally: &Self| tally.worst.as_ref().map(|worst| (worst.excess, std::cmp::Reverse(worst.block)));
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
            record: Mutex::default(),
        }))
    }

    fn with(common: Arc<LaunchState<'a>>) -> Self {
        Self { common, tallies: Vec::new(), record: Record::default() }
    }

    pub(crate) fn total(&self) -> Traffic {
        let mut total = Traffic::default();
        self.tallies.iter().for_each(|tally| total += tally.traffic);
        total
    }

    fn count(&mut self, site: Site, place: u32, request: Request) {
        let (wavefronts, ideal) = request.cost();
        self.record.add(place, &request);
        self.tallies.resize_with(self.common.count, Tally::default);
        let (tally, excess) = (&mut self.tallies[place as usize], wavefronts - ideal);
        tally.traffic += Traffic { requests: 1, wavefronts: wavefronts.into(), ideal: ideal.into() };
        if tally.worst.as_ref().map_or(excess > 0 || self.common.keeps_all, |worst| excess > worst.excess) {
            tally.worst = Some(Box::new(Worst { excess, block: site.block, warp: site.warp, request }));
        }
    }
}

impl Observer for Banks<'_> {
    fn fork(&self) -> Self {
        Self::with(self.common.clone())
    }

    fn absorb(&mut self, block: Self) {
        self.tallies.resize_with(self.common.count, Tally::default);
        self.tallies.iter_mut().zip(block.tallies).for_each(|(total, tally)| total.absorb(tally));
    }

    fn access(&mut self, site: Site, touch @ &Touch { space, lanes, addresses, .. }: &Touch) {
        if space == Space::Global && self.common.count > 0 {
            self.record.elements.entry(site.pc).or_insert_with(|| {
                let tensor = self.common.grid.tensor_at(addresses[lanes.first().unwrap_or(0)]);
                tensor.map(|tensor| tensor.element_bytes.clamp(1, 16).next_power_of_two() as u32)
            });
        }
        let Some(place) = self.common.places[site.pc.0 as usize].filter(|_| space == Space::Shared) else { return };
        self.record.touch(place, touch);
        requests::of_touch(&site.instruction.op, touch, |request| self.count(site, place, request));
    }

    fn tile(&mut self, site: Site, space: Space, starts: &[u64; LANES], tile: &Tile, strides: &[u32; LANES]) {
        let Some(place) = self.common.places[site.pc.0 as usize].filter(|_| space == Space::Shared) else { return };
        let stride = Fact::Strides((u64::from(strides[0]) * tile.element_bits as u64 / 8) as u32);
        self.record.facts.insert((place, stride));
        requests::of_tile(&site.instruction.op, starts, tile, strides, |request| self.count(site, place, request));
    }

    fn finish(&mut self) {
        lock(&self.common.record).absorb(std::mem::take(&mut self.record));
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
