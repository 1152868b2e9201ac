//! Collects the `mma` tiles of a simulated run, and has executors compute them again.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use lanescope_isa::{Mma, Pc, Registers, Row, Slot};
use lanescope_sim::detail::{ComparedInstructions, Role};
use lanescope_sim::tap::Product;
use lanescope_sim::{Finding, Gpu, Location, Report, Text};

use crate::compare::{Differences, Executor, MismatchCase, tolerance};
use crate::distance::Distances;
use crate::probe::{Probe, with_own_selectors};
use crate::{Error, Result};

/// The number of tiles that an executor gets at once.
const BATCH: usize = 8192;

/// Identifies one execution of an `mma`: the block, the warp, and how many the warp had executed before.
type Visit = (u64, u32, u64);

struct Tile {
    visit: Visit,
    pc: Pc,
    mma: Arc<Mma>,
    operands: Vec<Row>,
}

#[derive(Default)]
struct Tally {
    tiles: u64,
    distances: Distances,
    /// For each instruction that the executor cannot run, the number of its tiles and the reason.
    left_out: BTreeMap<String, (u64, String)>,
    first: Option<(Visit, Pc, MismatchCase)>,
}

#[derive(Default)]
struct State {
    seen: u64,
    /// The tiles, by a hash of the visit. A sample is the first few, so it does not depend on the order in which blocks
    /// run.
    kept: BTreeMap<(u64, Visit), Tile>,
    places: BTreeMap<Pc, Vec<Location>>,
    tallies: Vec<Tally>,
    failure: Option<Error>,
}

/// Collects the `mma` tiles of one launch, and compares them with the executors' results.
pub struct Replay<'a> {
    executors: Vec<&'a dyn Executor>,
    gpu: &'static Gpu,
    sample: Option<usize>,
    state: Mutex<State>,
}

/// Hashes a visit with SplitMix64's finalizer.
fn hash_visit((block, warp, ordinal): Visit) -> u64 {
    [block, warp.into(), ordinal].into_iter().fold(0, |hash: u64, part| {
        let x = (hash ^ part).wrapping_add(0x9e37_79b9_7f4a_7c15);
        let x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        x ^ x >> 31
    })
}

impl Tile {
    fn simulate(&self, outputs: usize) -> Vec<Row> {
        let mut registers = Registers([&self.operands[..], &vec![Row::ZERO; outputs]].concat());
        let slots: Vec<_> = (0..registers.0.len() as u32).map(Slot).collect();
        let (inputs, outputs) = slots.split_at(self.operands.len());
        self.mma.run(&mut registers, outputs, inputs);
        registers.0.split_off(inputs.len())
    }
}

impl<'a> Replay<'a> {
    /// A replay of a sample of `sample` tiles, or of all tiles if that is `None`.
    pub fn new(executors: Vec<&'a dyn Executor>, gpu: &'static Gpu, sample: Option<usize>) -> Self {
        let state = State { tallies: executors.iter().map(|_| Tally::default()).collect(), ..State::default() };
        Self { executors, gpu, sample, state: Mutex::new(state) }
    }

    /// Records one executed `mma`. The launch calls this as its tap.
    pub fn record_product(&self, product: Product) {
        let visit = (product.block, product.warp, product.ordinal);
        let pc = product.pc;
        let key = (hash_visit(visit), visit);
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        state.seen += 1;
        if Some(state.kept.len()) == self.sample {
            match state.kept.last_entry() {
                Some(last) if *last.key() > key => drop(last.remove()),
                _ => return,
            }
        }
        let operands =
            with_own_selectors(product.mma, product.inputs.iter().map(|&slot| product.registers[slot]).collect());
        state.kept.insert(key, Tile { visit, pc, mma: Arc::clone(product.mma), operands });
        state.places.entry(pc).or_insert_with(|| product.locations());
        if self.sample.is_none() && state.kept.len() == BATCH {
            self.flush(&mut state);
        }
    }

    fn flush(&self, state: &mut State) {
        let mut tiles: Vec<_> = std::mem::take(&mut state.kept).into_values().collect();
        tiles.sort_by_key(|tile| (Arc::as_ptr(&tile.mma), tile.visit));
        let mut batches = tiles.chunk_by(|x, y| Arc::ptr_eq(&x.mma, &y.mma)).flat_map(|form| form.chunks(BATCH));
        if state.failure.is_none() {
            state.failure = batches.try_for_each(|batch| self.compare(batch, &mut state.tallies)).err();
        }
    }

    fn compare(&self, tiles: &[Tile], tallies: &mut [Tally]) -> Result<()> {
        let probe = Probe::of(&tiles[0].mma);
        let operands: Vec<_> = tiles.iter().flat_map(|tile| &tile.operands).copied().collect();
        let simulated: Vec<_> = tiles.iter().flat_map(|tile| tile.simulate(probe.outputs)).collect();
        for (&executor, tally) in self.executors.iter().zip(tallies) {
            match Differences::of(executor, &probe, self.gpu, &operands, &simulated)? {
                Err(why) => tally.left_out.entry(probe.name.clone()).or_insert((0, why)).0 += tiles.len() as u64,
                Ok(Differences { distances, first }) => {
                    tally.tiles += tiles.len() as u64;
                    tally.distances.merge(distances);
                    let first = first.map(|(index, case)| (tiles[index].visit, tiles[index].pc, case));
                    tally.first = tally.first.take().into_iter().chain(first).min_by_key(|first| first.0);
                }
            }
        }
        Ok(())
    }

    /// Adds the comparisons and their findings to the end of the report. Returns a case for each finding that it has
    /// added.
    pub fn finish(self, report: &mut Report) -> Result<Vec<MismatchCase>> {
        let mut state = std::mem::take(&mut *self.state.lock().unwrap_or_else(PoisonError::into_inner));
        self.flush(&mut state);
        let State { seen, places, tallies, failure, .. } = state;
        let mut cases = Vec::new();
        failure.map_or(Ok(()), Err)?;
        let mut omissions = Vec::new();
        let before = report.comparisons.len();
        for (executor, tally) in self.executors.iter().zip(tallies) {
            let mut comparison = tally.distances.summarize(executor.describe());
            let backend = comparison.backend;
            let omission =
                |(name, (tiles, why))| format!("{backend} left out {} tiles of {name}: {why}", Text::count(tiles));
            omissions.extend(tally.left_out.into_iter().map(omission));
            let (tiles, all) = (Text::count(tally.tiles), Text::count(seen));
            let sampled =
                if self.sample.is_some_and(|sample| seen > sample as u64) { ", a pseudo-random sample" } else { "" };
            let bound = tolerance(*executor);
            comparison.method = format!("{tiles} of {all} mma tiles{sampled}, {}{bound}", comparison.method);
            comparison.agrees = tally.first.is_none();
            if let Some(((block, warp, ordinal), pc, case)) = tally.first {
                let mut locations = places.get(&pc).cloned().unwrap_or_default();
                for location in &mut locations {
                    location.role = Some(Role::FirstProduct { block, warp, number: ordinal + 1 });
                }
                let detail = case.detail(&tally.distances, ComparedInstructions::Replay { backend: backend.into() });
                report.findings.push(Finding::new(detail, locations));
                cases.push(case);
            }
            if tally.tiles > 0 {
                report.comparisons.push(comparison);
            }
        }
        if report.comparisons.len() == before && report.complete {
            if seen == 0 {
                omissions.push("the kernel executes no `mma`".into());
            }
            let why = omissions.join("; ");
            return Err(Error(format!("nothing was compared: {why}. `--backend cuda` compares whole kernels")));
        }
        report.notes.extend(omissions);
        Ok(cases)
    }
}
