//! The way out of a bank conflict: a swizzle or a padding, proved by replaying all accesses of a region under it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use lanescope_isa::op::Op;
use lanescope_isa::{LANES, Pc};
use petgraph::unionfind::UnionFind;
use rustc_hash::{FxHashMap, FxHashSet};

use super::declaration;
use super::remedy::Array;
use super::request_log::{DataFact, Pattern, RequestLog};
use crate::machine::Grid;
use crate::report::{SourceLine, locations};
use crate::swizzle::{Relayout, Swizzle};
use crate::{Advice, SourceReader, Traffic};

/// The bytes of one row of banks.
pub(super) const ROW_BYTES: u32 = 128;
/// How many distances between lanes are tried as the length of a row.
const PITCHES: usize = 4;

/// Instructions that must change their layout together, with their requests.
pub(super) struct Region<'a> {
    pub(super) pcs: Vec<Pc>,
    /// The requests, with how often each came, the costliest first.
    patterns: Vec<(&'a Pattern, u64)>,
    facts: Vec<DataFact>,
}

/// What an [`Advice`] says in words.
pub(super) struct RegionPlan {
    /// Its position in the report.
    pub(super) advice: usize,
    pub(super) start: u32,
    /// The bytes from row to row.
    pub(super) pitch: u32,
    /// For each remedy.
    pub(super) moves: Vec<Relayout>,
}

/// The bytes of a request's lanes.
fn spans(pattern: &Pattern) -> impl Iterator<Item = Range<u32>> + Clone {
    let request = pattern.request(|address| address);
    request.lanes.iter().map(move |lane| request.addresses[lane]..request.addresses[lane].saturating_add(request.bytes))
}

/// A writer and its readers are one region, and so are the instructions of one statement. So are two whose bytes lie
/// among each other's. Bytes that are used again for other data, as by an epilogue, make a region of their own.
pub(super) fn regions<'a>(grid: &Grid, pcs: &[Pc], log: &'a RequestLog) -> Vec<Region<'a>> {
    let (mut sets, mut statements) = (UnionFind::<u32>::new(pcs.len()), FxHashMap::default());
    for (place, &pc) in (0..).zip(pcs) {
        let lines: Vec<_> =
            grid.program.source_lines(grid.program[pc].origin).map(|at| (at.file, at.line, at.column)).collect();
        if !lines.is_empty() {
            sets.union(place, *statements.entry(lines).or_insert(place));
        }
    }
    for &(place, fact) in &log.facts {
        if let DataFact::Reads(writer) = fact {
            sets.union(place, writer);
        }
    }
    // For each row of banks, the words of it that each set touches.
    let mut rows = BTreeMap::<u32, BTreeMap<u32, u32>>::new();
    for pattern in log.patterns.keys() {
        for span in spans(pattern) {
            let words = ((1u64 << (span.len().div_ceil(4))) - 1) << (span.start % ROW_BYTES / 4);
            *rows.entry(span.start / ROW_BYTES).or_default().entry(sets.find(pattern.place)).or_default() |=
                words as u32;
        }
    }
    let is_inside = |a: u32, b: u32| a & b == 0 && a.trailing_zeros() < b.ilog2() && b.trailing_zeros() < a.ilog2();
    for row in rows.values() {
        let pairs = row.iter().flat_map(|a| row.iter().take(LANES).map(move |b| (a, b)));
        pairs.filter(|(a, b)| is_inside(*a.1, *b.1)).for_each(|(a, b)| _ = sets.union(*a.0, *b.0));
    }

    let mut regions = BTreeMap::<u32, Region>::new();
    let blank = || Region { pcs: Vec::new(), patterns: Vec::new(), facts: Vec::new() };
    (0..).zip(pcs).for_each(|(place, &pc)| regions.entry(sets.find(place)).or_insert_with(blank).pcs.push(pc));
    for (pattern, &count) in &log.patterns {
        regions.entry(sets.find(pattern.place)).and_modify(|region| region.patterns.push((pattern, count)));
    }
    log.facts
        .iter()
        .for_each(|&(place, fact)| _ = regions.entry(sets.find(place)).and_modify(|region| region.facts.push(fact)));
    let mut regions: Vec<_> = regions.into_values().collect();
    regions.sort_by_key(|region| region.pcs[0]);
    for region in &mut regions {
        region
            .patterns
            .sort_by_cached_key(|&(pattern, count)| Reverse(u64::from(pattern.request(|at| at).cost().0) * count));
    }
    regions
}

impl Region<'_> {
    /// The wavefronts with every address moved, unless they come to `limit` or more. `ideal` is the least possible.
    fn replay(&self, moved: impl Fn(u32) -> u32, ideal: u64, limit: u64) -> Option<u64> {
        self.patterns.iter().try_fold(ideal, |total, &(pattern, count)| {
            let (wavefronts, ideal) = pattern.request(&moved).cost();
            Some(total + u64::from(wavefronts - ideal) * count).filter(|&total| total < limit)
        })
    }

    /// The first of the candidates that take the fewest wavefronts, if they save over a quarter of the excess. Less
    /// than that is luck with these data.
    fn best(&self, before: Traffic, start: u32, candidates: impl Iterator<Item = Relayout>) -> Option<(Relayout, u64)> {
        let mut best = None;
        for candidate in candidates {
            let limit = best.map_or(before.wavefronts - before.excess() / 4, |(_, wavefronts)| wavefronts);
            let total = self.replay(|address| candidate.apply(start, address), before.ideal, limit);
            best = total.map(|total| (candidate, total)).or(best);
        }
        best
    }

    /// Distances between neighbouring lanes of all requests or of those with conflicts, the commonest first.
    fn pitches(&self, whole: u32, of_all: bool) -> Vec<u32> {
        let mut counts = BTreeMap::<u32, u64>::new();
        for &(pattern, count) in &self.patterns {
            let request = pattern.request(|address| address);
            let starts: Vec<_> = spans(pattern).map(|span| span.start).collect();
            let distances = starts
                .windows(2)
                .map(|pair| pair[0].abs_diff(pair[1]))
                .filter(|_| of_all || request.collision().is_some());
            distances
                .filter(|distance| *distance > whole && distance % whole == 0)
                .for_each(|distance| *counts.entry(distance).or_default() += count);
        }
        let mut pitches: Vec<_> = counts.into_iter().collect();
        pitches.sort_by_key(|&(_, count)| Reverse(count));
        pitches.into_iter().take(PITCHES).map(|(pitch, _)| pitch).collect()
    }

    /// The pitch and the width of its rows, if they are padded: no request touches the end of any row.
    fn padding(&self, start: u32, pitches: &[u32]) -> Option<(u32, u32)> {
        let width_at = |pitch: u32| {
            let spans = self.patterns.iter().flat_map(|(pattern, _)| spans(pattern));
            spans.map(|span| (span.start - start) % pitch + span.len() as u32).max().map(u32::next_power_of_two)
        };
        // A wider gap is more likely a part of the array that this launch does not use.
        pitches
            .iter()
            .find_map(|&pitch| Some((pitch, width_at(pitch).filter(|&width| width < pitch && pitch < 2 * width)?)))
    }

    /// That of a tensor which one of its statements copies, or else the narrowest that an instruction or an `mma` has.
    fn element_bytes(&self, grid: &Grid, log: &RequestLog) -> u32 {
        let statement = |pc: Pc| match (&grid.program[pc].op, SourceLine::of(grid.program, pc)) {
            (Op::Load(access) | Op::Store(access), line @ SourceLine::Known(..)) => Ok((line, access.bytes)),
            _ => Err(pc),
        };
        let statements: FxHashSet<_> = self.pcs.iter().map(|&pc| statement(pc)).collect();
        let copied =
            log.elements.iter().filter(|(pc, _)| statements.contains(&statement(**pc))).filter_map(|(_, bytes)| *bytes);
        let operands = grid.program.code.iter().filter_map(|instruction| match &instruction.op {
            Op::Mma(mma) => Some(mma.matrices()[0].ty.bits().div_ceil(8)),
            _ => None,
        });
        let own = self.pcs.iter().filter_map(|&pc| match &grid.program[pc].op {
            Op::Load(access) | Op::Store(access) | Op::Atomic(access, _) => Some(access.element_bytes.into()),
            Op::LoadMatrix(..) => Some(operands.clone().min().unwrap_or(2)),
            Op::StoreMatrix(..) => Some(2),
            Op::LoadTile(_, tile) | Op::StoreTile(_, tile) => Some(tile.element_bits.div_ceil(8) as u32),
            _ => None,
        });
        copied.min().or(own.min()).unwrap_or(1)
    }

    /// Adds to `all`, if it has a conflict. `requests` is how many its instructions made.
    pub(super) fn advise(
        &self,
        grid: &Grid,
        sources: Option<SourceReader>,
        log: &RequestLog,
        requests: u64,
        all: &mut Vec<Advice>,
    ) -> Option<RegionPlan> {
        let mut before = Traffic::default();
        for &(pattern, count) in &self.patterns {
            let (wavefronts, ideal) = pattern.request(|address| address).cost();
            before +=
                Traffic { requests: count, wavefronts: u64::from(wavefronts) * count, ideal: u64::from(ideal) * count };
        }
        if before.excess() == 0 {
            return None;
        }
        let spans = self.patterns.iter().flat_map(|(pattern, _)| spans(pattern));
        let whole = spans.clone().map(|span| span.len() as u32).max()?;
        let (start, end) =
            (spans.clone().map(|span| span.start).min()? / whole * whole, spans.map(|span| span.end).max()?);
        let declared = sources.and_then(|sources| declaration::find(grid, sources, self.pcs[0], start..end));
        let declared =
            declared.filter(|array| array.row_bytes.is_multiple_of(whole) && array.start.is_multiple_of(whole));
        let (start, element) = match declared {
            Some(array) => (start - (start - array.start) % array.row_bytes, array.element_bytes.min(whole)),
            None => (start, self.element_bytes(grid, log).min(whole)),
        };
        let bytes = end - start;
        let strides: Vec<_> = self
            .facts
            .iter()
            .filter_map(|fact| if let DataFact::Strides(bytes) = fact { Some(*bytes) } else { None })
            .collect();
        // `wmma` takes a stride, and so no swizzle, and only a multiple of 16 bytes.
        let (pitches, unit) = match strides.iter().min() {
            Some(&stride) => (
                Vec::from_iter(Some(stride).filter(|_| stride > 0 && strides.iter().all(|&other| other == stride))),
                16,
            ),
            None => {
                let mut pitches: Vec<_> =
                    declared.iter().map(|array| array.row_bytes).chain(self.pitches(whole, false)).collect();
                // Lanes may skip rows, so the shortest distance that divides the commonest is the likeliest row.
                let divisors = pitches.iter().filter(|&&pitch| declared.is_none() && pitches[0].is_multiple_of(pitch));
                pitches.splice(..0, divisors.min().copied());
                pitches.push(ROW_BYTES);
                (pitches, whole.max(4))
            }
        };

        let swizzles = Swizzle::all(whole).filter(|_| strides.is_empty()).map(Relayout::Swizzle);
        let paddings = pitches
            .iter()
            .flat_map(|&pitch| (unit..ROW_BYTES).step_by(unit as usize).map(move |by| Relayout::Padding { pitch, by }));
        let padded =
            self.padding(start, &[&pitches[..], &self.pitches(whole, true)].concat()).filter(|_| strides.is_empty());
        let unpaddings = padded.into_iter().flat_map(|(pitch, width)| {
            let swizzles = [None].into_iter().chain(Swizzle::all(whole).map(Some));
            swizzles.map(move |swizzle| Relayout::Unpadding { pitch, width, swizzle })
        });
        let best = [
            self.best(before, start, unpaddings),
            self.best(before, start, swizzles),
            self.best(before, start, paddings),
        ];
        let mut best: Vec<_> = best.into_iter().flatten().collect();
        let least = best.iter().map(|best| best.1).min();
        best.retain(|best| Some(best.1) == least);
        best.truncate(2);
        let unpadded =
            padded.filter(|_| declared.is_none() && matches!(best.first(), Some((Relayout::Unpadding { .. }, _))));
        let row_bytes = unpadded.map(|(pitch, _)| pitch).or(pitches.first().copied()).unwrap_or(ROW_BYTES);
        let array = Array { bytes, element_bytes: element, row_bytes };
        let remedy = |&(change, wavefronts): &(Relayout, u64)| array.remedy(change, wavefronts);

        let mut places: Vec<Vec<_>> = Vec::new();
        for frames in self.pcs.iter().map(|&pc| locations(grid.program, pc, None)) {
            let line = |frames: &[crate::Location]| {
                frames.iter().map(|at| (at.file.clone(), at.line.unwrap_or(at.ptx_line))).collect::<Vec<_>>()
            };
            if places.last().is_none_or(|last| line(last) != line(&frames)) {
                places.push(frames);
            }
        }
        all.push(Advice {
            start: grid.shared_address(start).to_string(),
            bytes,
            element_bytes: element,
            row_elements: array.row_bytes / element,
            locations: places.concat(),
            traffic: before,
            sampled: before.requests < requests,
            remedies: best.iter().map(remedy).collect(),
        });
        let moves = best.iter().map(|best| best.0).collect();
        Some(RegionPlan { advice: all.len() - 1, start, pitch: array.row_bytes, moves })
    }
}
