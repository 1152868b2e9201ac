//! Catches the `mma` tiles of a simulated run, and has witnesses compute them again.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use lanescope_isa::{Mma, Pc, Registers, Row, Slot};
use lanescope_sim::tap::Product;
use lanescope_sim::{Gpu, Location, Report, Text};

use crate::distance::Distances;
use crate::probe::Probe;
use crate::verdict::{Case, Verdict, Witness, tolerance};
use crate::{Error, Result};

/// The tiles that go to a witness at once.
const BATCH: usize = 8192;

/// Block, warp, and how many the warp had executed before.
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
    /// The tiles of each instruction that the witness cannot run, and why.
    left_out: BTreeMap<String, (u64, String)>,
    first: Option<(Visit, Pc, Case)>,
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

/// Listens to one launch.
pub struct Replay<'a> {
    witnesses: Vec<&'a dyn Witness>,
    gpu: &'static Gpu,
    sample: Option<usize>,
    state: Mutex<State>,
}

/// SplitMix64's finalizer, over the three numbers.
fn scatter((block, warp, ordinal): Visit) -> u64 {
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
    /// A replay for a sample of so many tiles, or for all.
    pub fn new(witnesses: Vec<&'a dyn Witness>, gpu: &'static Gpu, sample: Option<usize>) -> Self {
        let state = State { tallies: witnesses.iter().map(|_| Tally::default()).collect(), ..State::default() };
        Self { witnesses, gpu, sample, state: Mutex::new(state) }
    }

    /// The launch's tap.
    pub fn listen(&self, product: Product) {
        let (visit, pc) = ((product.block, product.warp, product.ordinal), product.pc);
        let (key, mut state) = ((scatter(visit), visit), self.state.lock().unwrap_or_else(PoisonError::into_inner));
        state.seen += 1;
        if Some(state.kept.len()) == self.sample {
            match state.kept.last_entry() {
                Some(last) if *last.key() > key => drop(last.remove()),
                _ => return,
            }
        }
        let operands = product.inputs.iter().map(|&slot| product.registers[slot]).collect();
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
            state.failure = batches.try_for_each(|batch| self.judge(batch, &mut state.tallies)).err();
        }
    }

    fn judge(&self, tiles: &[Tile], tallies: &mut [Tally]) -> Result<()> {
        let probe = Probe::of(&tiles[0].mma);
        let operands: Vec<_> = tiles.iter().flat_map(|tile| &tile.operands).copied().collect();
        let simulated: Vec<_> = tiles.iter().flat_map(|tile| tile.simulate(probe.outputs)).collect();
        for (&witness, tally) in self.witnesses.iter().zip(tallies) {
            match Verdict::of(witness, &probe, self.gpu, &operands, &simulated)? {
                Err(why) => tally.left_out.entry(probe.name.clone()).or_insert((0, why)).0 += tiles.len() as u64,
                Ok(Verdict { distances, first }) => {
                    tally.tiles += tiles.len() as u64;
                    tally.distances.merge(distances);
                    let first = first.map(|(index, case)| (tiles[index].visit, tiles[index].pc, case));
                    tally.first = tally.first.take().into_iter().chain(first).min_by_key(|first| first.0);
                }
            }
        }
        Ok(())
    }

    /// Adds the comparisons to the report. Gives a case for each finding that it has added, which are the last.
    pub fn finish(self, report: &mut Report) -> Result<Vec<Case>> {
        let mut state = std::mem::take(&mut *self.state.lock().unwrap_or_else(PoisonError::into_inner));
        self.flush(&mut state);
        let (State { seen, places, tallies, failure, .. }, mut cases) = (state, Vec::new());
        failure.map_or(Ok(()), Err)?;
        let (mut omissions, before) = (Vec::new(), report.comparisons.len());
        for (witness, tally) in self.witnesses.iter().zip(tallies) {
            let mut comparison = tally.distances.summarize(witness.describe());
            let backend = comparison.backend;
            let omission =
                |(name, (tiles, why))| format!("{backend} left out {} tiles of {name}: {why}", Text::count(tiles));
            omissions.extend(tally.left_out.into_iter().map(omission));
            let (tiles, all) = (Text::count(tally.tiles), Text::count(seen));
            let sampled =
                if self.sample.is_some_and(|sample| seen > sample as u64) { ", a pseudo-random sample" } else { "" };
            let bound = tolerance(*witness);
            comparison.method = format!("{tiles} of {all} mma tiles{sampled}, {}{bound}", comparison.method);
            comparison.agrees = tally.first.is_none();
            if let Some(((block, warp, ordinal), pc, case)) = tally.first {
                let mut finding =
                    case.finding(&tally.distances, &format!("mma results differ from those of {backend}"));
                finding.locations = places.get(&pc).cloned().unwrap_or_default();
                let label = format!("the first: block {block}, warp {warp}, its mma number {}", ordinal + 1);
                finding.locations.iter_mut().for_each(|location| location.label = Some(label.clone()));
                report.findings.push(finding);
                cases.push(case);
            }
            report.comparisons.extend((tally.tiles > 0).then_some(comparison));
        }
        if report.comparisons.len() == before && report.complete {
            omissions.extend((seen == 0).then(|| "the kernel executes no `mma`".into()));
            let why = omissions.join("; ");
            return Err(Error(format!("nothing was compared: {why}. `--backend cuda` compares whole kernels")));
        }
        report.notes.extend(omissions);
        Ok(cases)
    }
}
