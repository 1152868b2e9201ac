//! Infers the pitch of a matrix from how warps read it.
//!
//! A warp that reads a tile touches *runs* of bytes, one for each row, a pitch apart. A wrong pitch would make a right
//! kernel look wrong, so any doubt leaves an allocation without a shape.

use std::collections::{BTreeMap, BTreeSet};

use lanescope_isa::op::Op;
use lanescope_isa::{LANES, Space};
use smallvec::SmallVec;

use super::excuses::Reason;
use crate::events::{MemoryAccess, Observer, Site};
use crate::machine::Grid;
use crate::memory::{Allocation, region_of};
use crate::{Error, Kind, Launch, Operands, Options, Report, Tensor, schedule};

/// Runs that are closer together may well be parts of one row.
const MIN_PITCH: u64 = 64;
/// The most runs of one allocation, in one block and in all.
const MAX_RUNS: usize = 1 << 12;
/// The most choices of pitches that are tried.
const MAX_TRIALS: usize = 27;

#[derive(Default)]
struct Pitches(BTreeMap<u64, Evidence>);

#[derive(Default)]
struct Evidence {
    address: u64,
    is_written: bool,
    /// The least and the greatest distance between neighbouring runs of a request.
    distances: Option<(u64, u64)>,
    /// The first and the last byte of the lowest runs.
    runs: BTreeSet<(u64, u64)>,
}

impl Evidence {
    fn add(&mut self, distances: impl Iterator<Item = u64>, runs: impl IntoIterator<Item = (u64, u64)>) {
        for distance in distances {
            self.distances = Some(
                self.distances.map_or((distance, distance), |(least, most)| (least.min(distance), most.max(distance))),
            );
        }
        for run in runs {
            self.runs.insert(run);
            if self.runs.len() > MAX_RUNS {
                self.runs.pop_last();
            }
        }
    }

    /// Whether the allocation is whole rows of that many bytes, and no run leaves its row.
    fn allows(&self, allocation: &Allocation, pitch: u64) -> bool {
        let row = |address: u64| (address - allocation.address) / pitch;
        pitch > 0
            && allocation.bytes.is_multiple_of(pitch)
            && self.runs.iter().all(|&(first, last)| row(first) == row(last))
    }

    /// The likeliest first. Warps might also read every second or fourth row.
    fn tensors(&self, grid: &Grid, element_bytes: u64) -> Option<Vec<Tensor>> {
        let (allocation, (least, most)) = (grid.global.near(self.address)?, self.distances?);
        let pitches =
            [1, 2, 4].into_iter().filter(|step| least.is_multiple_of(step * element_bytes)).map(|step| least / step);
        let tensor = |pitch| {
            let shape = vec![allocation.bytes / pitch, pitch / element_bytes];
            Tensor { is_inferred: true, ..Tensor::new(&allocation.name, allocation.address, element_bytes, shape) }
        };
        let tensors: Vec<_> = pitches.take_while(|&pitch| self.allows(allocation, pitch)).map(tensor).collect();
        Some(tensors).filter(|tensors| !tensors.is_empty() && !self.is_written && least == most && least >= MIN_PITCH)
    }
}

impl Observer for Pitches {
    fn fork(&self) -> Self {
        Self::default()
    }

    fn absorb(&mut self, cluster: Self) {
        for (region, Evidence { address, is_written, distances, runs }) in cluster.0 {
            let own = self.0.entry(region).or_default();
            (own.address, own.is_written) = (address, own.is_written | is_written);
            own.add(distances.into_iter().flat_map(<[u64; 2]>::from), runs);
        }
    }

    fn access(&mut self, _: Site, &MemoryAccess { space, lanes, addresses, bytes, writes, .. }: &MemoryAccess) {
        let mut starts: SmallVec<[u64; LANES]> =
            lanes.iter().filter(|_| space == Space::Global).map(|lane| addresses[lane]).collect();
        starts.sort_unstable();
        for starts in starts.chunk_by(|a, b| region_of(*a) == region_of(*b)) {
            let runs = starts
                .chunk_by(|a, b| b - a <= bytes as u64)
                .map(|run| (run[0], run[run.len() - 1] + bytes as u64 - 1));
            let (runs, own): (SmallVec<[_; LANES]>, _) =
                (runs.collect(), self.0.entry(region_of(starts[0])).or_default());
            (own.address, own.is_written) = (starts[0], own.is_written | writes);
            own.add(runs.windows(2).map(|pair| pair[1].0 - pair[0].0), runs.iter().copied());
        }
    }
}

/// Elements are taken to be as wide as the factors of the kernel's `mma`s, if those are all alike. `check` runs
/// the fragment check.
pub(crate) fn infer(
    grid: &Grid,
    options: &Options,
    check: impl Fn(&Grid) -> Result<Report, Error>,
) -> Result<Vec<Tensor>, Error> {
    let forms =
        grid.program.code.iter().filter_map(|it| if let Op::Mma(mma) = &it.op { Some(mma.form()) } else { None });
    let widths: Vec<_> =
        forms.map(|form| u64::from(form.types.a.bits()) / 8).collect::<BTreeSet<_>>().into_iter().collect();
    let ([element_bytes @ 1..=8], mut pitches) = (&widths[..], Pitches::default()) else { return Ok(Vec::new()) };
    grid.run_and_undo(|grid| schedule::run(grid, options, &mut pitches))?;
    let mut choices = vec![Vec::new()];
    for tensors in pitches.0.values().filter_map(|evidence| evidence.tensors(grid, *element_bytes)) {
        let with = |tensor: &Tensor| {
            choices.iter().map(|choice| [choice, std::slice::from_ref(tensor)].concat()).collect::<Vec<_>>()
        };
        choices = tensors.iter().flat_map(with).take(MAX_TRIALS).collect();
    }

    // An alarm counts only if no other choice explains as many operands without one.
    let mut most = None;
    for tensors in choices.iter().filter(|_| choices.len() > 1) {
        let launch = Launch { tensors: tensors.clone(), intents: Vec::new(), ..grid.launch.clone() };
        let report = grid.run_and_undo(|grid| check(&Grid { launch: &launch, ..*grid }))?;
        let Some(Operands { checked, unchecked, .. }) = report.operands else { break };
        // Too long a pitch makes a tile look like a convolution's window, if not wrong.
        let is_plain = unchecked.iter().all(|it| it.reason != Reason::Window.name())
            && report.findings.iter().all(|it| it.kind != Kind::WrongFragment);
        if checked >= *most.get_or_insert(checked) && is_plain {
            return Ok(launch.tensors);
        }
    }
    Ok(choices.swap_remove(0))
}
