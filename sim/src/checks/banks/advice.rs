//! Advice against a bank conflict: a swizzle or a padding, proved by replaying all requests of a region under it.
//!
//! A *region* is a set of instructions that share data in shared memory, and so must change their layout together. For
//! example, a warp that reads a column of `float tile[32][32]` takes 32 wavefronts. Its region is that load and the
//! store that filled the tile. Lanes are 128 bytes apart, which suggests the *pitch*, the distance from row to row.
//! With 4 bytes of padding after each row, both instructions replay in one wavefront, so that padding is advised.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use lanescope_isa::op::Op;
use lanescope_isa::{LANES, Pc};
use lanescope_layout::atom::SwizzleMode;
use lanescope_layout::banks::Request;
use petgraph::unionfind::UnionFind;
use rustc_hash::{FxHashMap, FxHashSet};

use super::declaration::{self, DeclaredArray};
use super::remedy::Array;
use super::request_log::{DataFact, LoggedRequest, Occurrences, RequestLog};
use crate::machine::Grid;
use crate::report::{SourceLine, locations};
use crate::swizzle::{Relayout, Swizzle};
use crate::{Advice, HardwareLayout, Location, SourceReader, Traffic};

/// The bytes of one row of banks.
pub(super) const BANK_ROW_BYTES: u32 = 128;
/// The number of distances between lanes that are tried as the pitch.
const MAX_PITCHES: usize = 4;
const MAX_REMEDIES: usize = 2;

/// Instructions that must change their layout together, with their requests.
#[derive(Default)]
pub(super) struct Region<'a> {
    pub(super) pcs: Vec<Pc>,
    /// The distinct requests with their counts, in falling order of their total wavefronts.
    logged_requests: Vec<(&'a LoggedRequest, u64)>,
    facts: Vec<DataFact>,
}

/// The numbers behind an [`Advice`], from which the HTML page draws it.
pub(super) struct RegionPlan {
    /// The index of the advice in the report.
    pub(super) advice: usize,
    pub(super) start: u32,
    /// The bytes from row to row.
    pub(super) pitch: u32,
    /// The change of layout that each remedy makes.
    pub(super) relayouts: Vec<Relayout>,
}

/// The range of addresses that each active lane of a request accesses.
fn lane_ranges(logged: &LoggedRequest) -> impl Iterator<Item = Range<u32>> {
    let request = logged.request();
    request.lanes.iter().map(move |lane| request.addresses[lane]..request.addresses[lane].saturating_add(request.bytes))
}

/// Groups the shared-memory instructions `pcs` into regions.
///
/// A writer and its readers are in one region. So are the instructions of one source statement, and instructions whose
/// words interleave. Bytes that are reused for other data, as by an epilogue, form a separate region.
pub(super) fn regions<'a>(grid: &Grid, pcs: &[Pc], log: &'a RequestLog) -> Vec<Region<'a>> {
    let mut sets = UnionFind::<u32>::new(pcs.len());
    let mut first_of_statement = FxHashMap::default();
    for (access_index, &pc) in (0..).zip(pcs) {
        let lines: Vec<_> =
            grid.program.source_lines(grid.program[pc].origin).map(|at| (at.file, at.line, at.column)).collect();
        if !lines.is_empty() {
            sets.union(access_index, *first_of_statement.entry(lines).or_insert(access_index));
        }
    }
    for &(access_index, fact) in &log.facts {
        if let DataFact::ReadsFrom(writer) = fact {
            sets.union(access_index, writer);
        }
    }
    join_interleaved(&mut sets, log);

    let mut regions = BTreeMap::<u32, Region>::new();
    for (access_index, &pc) in (0..).zip(pcs) {
        regions.entry(sets.find(access_index)).or_default().pcs.push(pc);
    }
    for (logged, &Occurrences { count, .. }) in &log.logged_requests {
        regions.entry(sets.find(logged.access_index)).and_modify(|region| region.logged_requests.push((logged, count)));
    }
    for &(access_index, fact) in &log.facts {
        regions.entry(sets.find(access_index)).and_modify(|region| region.facts.push(fact));
    }
    let mut regions: Vec<_> = regions.into_values().collect();
    regions.sort_by_key(|region| region.pcs[0]);
    for region in &mut regions {
        region.logged_requests.sort_by_cached_key(|&(logged, count)| {
            let (wavefronts, _) = logged.request().cost();
            Reverse(u64::from(wavefronts) * count)
        });
    }
    regions
}

/// Joins the sets of instructions whose words interleave within a row of banks.
fn join_interleaved(sets: &mut UnionFind<u32>, log: &RequestLog) {
    // For each row of banks and each set, the mask of the words that the set touches.
    let mut rows = BTreeMap::<u32, BTreeMap<u32, u32>>::new();
    for logged in log.logged_requests.keys() {
        for range in lane_ranges(logged) {
            let words = ((1u64 << range.len().div_ceil(4)) - 1) << (range.start % BANK_ROW_BYTES / 4);
            let row = rows.entry(range.start / BANK_ROW_BYTES).or_default();
            *row.entry(sets.find(logged.access_index)).or_default() |= words as u32;
        }
    }
    let interleave = |a: u32, b: u32| a & b == 0 && a.trailing_zeros() < b.ilog2() && b.trailing_zeros() < a.ilog2();
    for row in rows.values() {
        for (&set, &words) in row {
            for (&other_set, &other_words) in row.iter().take(LANES) {
                if interleave(words, other_words) {
                    sets.union(set, other_set);
                }
            }
        }
    }
}

impl Region<'_> {
    /// The range of addresses of each active lane, in all of the region's requests.
    fn lane_ranges(&self) -> impl Iterator<Item = Range<u32>> {
        self.logged_requests.iter().flat_map(|(logged, _)| lane_ranges(logged))
    }

    /// The region's wavefronts with every address moved, or `None` once they reach `limit`. `ideal` is the region's
    /// wavefronts without conflicts, which no change of layout affects.
    fn replay(&self, moved: impl Fn(u32) -> u32, ideal: u64, limit: u64) -> Option<u64> {
        self.logged_requests.iter().try_fold(ideal, |total, &(logged, count)| {
            let (wavefronts, ideal) = logged.moved_request(&moved).cost();
            Some(total + u64::from(wavefronts - ideal) * count).filter(|&total| total < limit)
        })
    }

    /// The first of the candidates that take the fewest wavefronts, and that number of wavefronts. A candidate must
    /// save over a quarter of the excess, because a smaller saving is likely to depend on this launch's data.
    fn best(&self, before: Traffic, start: u32, candidates: impl Iterator<Item = Relayout>) -> Option<(Relayout, u64)> {
        let mut best = None;
        for candidate in candidates {
            let limit = best.map_or(before.wavefronts - before.excess() / 4, |(_, wavefronts)| wavefronts);
            if let Some(wavefronts) = self.replay(|address| candidate.apply(start, address), before.ideal, limit) {
                best = Some((candidate, wavefronts));
            }
        }
        best
    }

    /// The commonest distances between neighbouring lanes, in the requests that pass a filter, the commonest first.
    fn lane_distances(&self, access_bytes: u32, filter: impl Fn(&Request) -> bool) -> Vec<u32> {
        let mut counts = BTreeMap::<u32, u64>::new();
        for &(logged, count) in self.logged_requests.iter().filter(|(logged, _)| filter(&logged.request())) {
            let starts: Vec<_> = lane_ranges(logged).map(|range| range.start).collect();
            for distance in starts.windows(2).map(|pair| pair[0].abs_diff(pair[1])) {
                if distance > access_bytes && distance % access_bytes == 0 {
                    *counts.entry(distance).or_default() += count;
                }
            }
        }
        let mut pitches: Vec<_> = counts.into_iter().collect();
        pitches.sort_by_key(|&(_, count)| Reverse(count));
        pitches.into_iter().take(MAX_PITCHES).map(|(pitch, _)| pitch).collect()
    }

    /// The pitch and the width of the region's rows, if they are already padded: no request touches the end of any row.
    fn existing_padding(&self, start: u32, pitches: &[u32]) -> Option<(u32, u32)> {
        let width_at = |pitch: u32| {
            let ends = self.lane_ranges().map(|range| (range.start - start) % pitch + range.len() as u32);
            ends.max().map(u32::next_power_of_two)
        };
        // A wider gap is more likely a part of the array that this launch does not use.
        pitches
            .iter()
            .find_map(|&pitch| Some((pitch, width_at(pitch).filter(|&width| width < pitch && pitch < 2 * width)?)))
    }

    /// The size of the region's elements. It is that of a tensor which one of the region's statements copies, or else
    /// the narrowest that the region's instructions imply.
    fn element_bytes(&self, grid: &Grid, log: &RequestLog) -> u32 {
        let statement = |pc: Pc| match (&grid.program[pc].op, SourceLine::of(grid.program, pc)) {
            (Op::Load(access) | Op::Store(access), line @ SourceLine::Known(..)) => Ok((line, access.bytes)),
            _ => Err(pc),
        };
        let statements: FxHashSet<_> = self.pcs.iter().map(|&pc| statement(pc)).collect();
        let of_copied_tensors = log
            .tensor_element_bytes
            .iter()
            .filter(|(pc, _)| statements.contains(&statement(**pc)))
            .filter_map(|(_, bytes)| *bytes);
        let of_mma_operands = grid.program.code.iter().filter_map(|instruction| match &instruction.op {
            Op::Mma(mma) => Some(mma.matrices()[0].ty.bits().div_ceil(8)),
            _ => None,
        });
        let implied = self.pcs.iter().filter_map(|&pc| match &grid.program[pc].op {
            Op::Load(access) | Op::Store(access) | Op::Atomic(access, _) => Some(access.element_bytes.into()),
            Op::LoadMatrix(..) => Some(of_mma_operands.clone().min().unwrap_or(2)),
            Op::StoreMatrix(..) => Some(2),
            Op::LoadTile(_, tile) | Op::StoreTile(_, tile) => Some(tile.element_bits.div_ceil(8) as u32),
            _ => None,
        });
        of_copied_tensors.min().or(implied.min()).unwrap_or(1)
    }

    /// The traffic of the requests that the log has kept.
    fn traffic(&self) -> Traffic {
        let mut total = Traffic::default();
        for &(logged, count) in &self.logged_requests {
            let (wavefronts, ideal) = logged.request().cost();
            total +=
                Traffic { requests: count, wavefronts: u64::from(wavefronts) * count, ideal: u64::from(ideal) * count };
        }
        total
    }

    /// The strides in bytes of the region's `wmma` loads and stores.
    fn wmma_strides(&self) -> Vec<u32> {
        let stride = |fact: &DataFact| if let DataFact::WmmaStride(bytes) = *fact { Some(bytes) } else { None };
        self.facts.iter().filter_map(stride).collect()
    }

    /// If a tensor copy or a `wgmma` uses the region, which allows only their layouts: the swizzle that its tensor maps
    /// could still be given, if any.
    fn fixed_layout(&self, grid: &Grid) -> Option<Option<SwizzleMode>> {
        let width = |fact: &DataFact| if let DataFact::TensorBox(width) = *fact { Some(width) } else { None };
        let widths: Vec<_> = self.facts.iter().filter_map(width).collect();
        let has_wgmma = self.pcs.iter().any(|&pc| grid.program[pc].op.is_wgmma());
        let fits = |mode: &SwizzleMode| !has_wgmma && widths.iter().all(|&width| width == Some(mode.row_bytes()));
        (has_wgmma || !widths.is_empty()).then(|| SwizzleMode::ALL.into_iter().skip(1).find(fits))
    }

    /// The pitches after which padding is tried in a region without `wmma`, the likeliest first.
    fn likely_pitches(&self, access_bytes: u32, declared: Option<DeclaredArray>) -> Vec<u32> {
        let mut pitches = self.lane_distances(access_bytes, |request| request.collision().is_some());
        // A swizzle makes the distance between rows as often too long as too short.
        let is_swizzled = |&distance: &u32| {
            let whole = (distance + BANK_ROW_BYTES / 2) / BANK_ROW_BYTES * BANK_ROW_BYTES;
            whole > 0 && whole != distance && pitches.contains(&(2 * whole - distance))
        };
        let likeliest = match declared {
            Some(array) => Some(array.row_bytes),
            None if pitches.first().is_some_and(is_swizzled) => Some(BANK_ROW_BYTES),
            // Lanes may skip rows, so the shortest distance that divides the commonest is the likeliest pitch.
            None => pitches.iter().copied().filter(|&pitch| pitches[0].is_multiple_of(pitch)).min(),
        };
        if let Some(pitch) = likeliest {
            pitches.insert(0, pitch);
        }
        pitches.push(BANK_ROW_BYTES);
        pitches
    }

    /// The locations of the region's instructions. Consecutive instructions from one source line are listed once.
    fn locations(&self, grid: &Grid) -> Vec<Location> {
        let lines_of = |frames: &[Location]| -> Vec<_> {
            frames.iter().map(|at| (at.file.clone(), at.line.unwrap_or(at.ptx_line))).collect()
        };
        let mut call_chains: Vec<_> = self.pcs.iter().map(|&pc| locations(grid.program, pc, None)).collect();
        call_chains.dedup_by_key(|frames| lines_of(frames));
        call_chains.concat()
    }

    /// Adds the region's advice to `advice`, if the region has a bank conflict.
    ///
    /// `requests` is the number of requests that its instructions made, of which the log may have only a sample.
    pub(super) fn advise(
        &self,
        grid: &Grid,
        sources: Option<SourceReader>,
        log: &RequestLog,
        requests: u64,
        advice: &mut Vec<Advice>,
    ) -> Option<RegionPlan> {
        let before = self.traffic();
        if before.excess() == 0 {
            return None;
        }
        // A new layout must keep the bytes of the widest access together.
        let access_bytes = self.lane_ranges().map(|range| range.len() as u32).max()?;
        let start = self.lane_ranges().map(|range| range.start).min()? / access_bytes * access_bytes;
        let end = self.lane_ranges().map(|range| range.end).max()?;
        let declared = sources
            .and_then(|sources| declaration::find(grid, sources, self.pcs[0], start..end))
            .filter(|array| array.row_bytes.is_multiple_of(access_bytes) && array.start.is_multiple_of(access_bytes));
        let (start, element_bytes) = match declared {
            Some(array) => (start - (start - array.start) % array.row_bytes, array.element_bytes.min(access_bytes)),
            None => (start, self.element_bytes(grid, log).min(access_bytes)),
        };
        let bytes = end - start;
        let fixed_layout = self.fixed_layout(grid);

        // `wmma` takes only a stride, which must be a multiple of 16 bytes, so its rows cannot be swizzled.
        let wmma_strides = self.wmma_strides();
        let can_swizzle = wmma_strides.is_empty();
        let padding_step = if can_swizzle { access_bytes.max(4) } else { 16 };
        let pitches = match wmma_strides[..] {
            [] => self.likely_pitches(access_bytes, declared),
            [stride, ..] if stride > 0 && wmma_strides.iter().all(|&other| other == stride) => vec![stride],
            _ => Vec::new(),
        };
        let existing_padding = if can_swizzle {
            self.existing_padding(start, &[&pitches[..], &self.lane_distances(access_bytes, |_| true)].concat())
        } else {
            None
        };

        let unpaddings = existing_padding.into_iter().flat_map(|(pitch, width)| {
            let swizzles = [None].into_iter().chain(Swizzle::all(access_bytes).map(Some));
            swizzles.map(move |swizzle| Relayout::Unpadding { pitch, width, swizzle })
        });
        let swizzles = Swizzle::all(access_bytes).filter(|_| can_swizzle).map(Relayout::Swizzle);
        let paddings = pitches.iter().flat_map(|&pitch| {
            (padding_step..BANK_ROW_BYTES).step_by(padding_step as usize).map(move |by| Relayout::Padding { pitch, by })
        });
        let best_of_each_kind = match fixed_layout {
            Some(mode) => {
                let swizzles =
                    mode.into_iter().map(|mode| Relayout::Swizzle(Swizzle { bits: mode as u32, base: 4, shift: 3 }));
                [self.best(before, start, swizzles), None, None]
            }
            None => [
                self.best(before, start, unpaddings),
                self.best(before, start, swizzles),
                self.best(before, start, paddings),
            ],
        };
        let mut best: Vec<_> = best_of_each_kind.into_iter().flatten().collect();
        let fewest = best.iter().map(|&(_, wavefronts)| wavefronts).min();
        best.retain(|&(_, wavefronts)| Some(wavefronts) == fewest);
        best.truncate(MAX_REMEDIES);

        let removes_padding = matches!(best.first(), Some((Relayout::Unpadding { .. }, _)));
        let row_bytes = match existing_padding {
            Some((pitch, _)) if removes_padding && declared.is_none() => pitch,
            _ => pitches.first().copied().unwrap_or(BANK_ROW_BYTES),
        };
        let array = Array { bytes, element_bytes, row_bytes };
        advice.push(Advice {
            start: grid.shared_address(start).to_string(),
            bytes,
            element_bytes,
            row_elements: row_bytes / element_bytes,
            locations: self.locations(grid),
            traffic: before,
            sampled: before.requests < requests,
            hardware_layout: fixed_layout.map(|mode| HardwareLayout { map_swizzle: mode.map(|mode| mode.to_string()) }),
            remedies: best.iter().map(|&(change, wavefronts)| array.remedy(change, wavefronts)).collect(),
        });
        let relayouts = best.iter().map(|&(change, _)| change).collect();
        Some(RegionPlan { advice: advice.len() - 1, start, pitch: row_bytes, relayouts })
    }
}
