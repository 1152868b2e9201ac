//! Makes a [`Timeline`] of a replay.

use lanescope_isa::op::Op;
use lanescope_isa::{Pc, Program};
use rustc_hash::FxHashMap;

use super::profile::{Cycles, ReplayListener, StallReason, Unit, WarpSlot};
use crate::Timeline;
use crate::report::locations;
use crate::report::timeline::{Load, Span};

/// The timeline shows a shorter stall as part of the running time around it.
const SHORTEST_STALL: Cycles = 12.0;
/// The timeline is cut off when it has this many spans.
const MAX_SPANS: usize = 200_000;
/// A unit's utilization is averaged over at most this many bins, which double in width as the replay grows.
const MAX_BINS: usize = 2048;
const RUNNING: &str = "running";

pub(super) struct TimelineRecorder {
    spans: Vec<RecordedSpan>,
    copies: Vec<RecordedSpan>,
    /// For each warp slot, the index of its latest span.
    latest_spans: FxHashMap<usize, usize>,
    /// The time at which the timeline was cut off, if it has reached [`MAX_SPANS`].
    cut: Option<Cycles>,
    /// For each bin of time, the busy cycles of each unit.
    bins: Vec<[Cycles; Unit::NAMES.len()]>,
    bin_width: Cycles,
}

/// A [`Span`] whose source location has not been looked up yet.
struct RecordedSpan {
    slot: WarpSlot,
    name: &'static str,
    pc: Option<Pc>,
    from: Cycles,
    to: Cycles,
    brief_stalls: Cycles,
}

impl TimelineRecorder {
    pub(super) fn new() -> Self {
        Self {
            spans: Vec::new(),
            copies: Vec::new(),
            latest_spans: FxHashMap::default(),
            cut: None,
            bins: Vec::new(),
            bin_width: 32.0,
        }
    }

    /// Adds a span to a warp's track, or extends the track's latest span if that shows the same thing.
    fn add(&mut self, slot: WarpSlot, name: &'static str, pc: Option<Pc>, from: Cycles, to: Cycles) {
        if self.cut.is_some() {
            return;
        }
        let latest = self.latest_spans.get(&slot.index).map(|&index| &mut self.spans[index]);
        if let Some(latest) = latest.filter(|span| span.slot == slot && span.name == name && span.pc == pc) {
            latest.to = to;
            return;
        }
        self.latest_spans.insert(slot.index, self.spans.len());
        self.spans.push(RecordedSpan { slot, name, pc, from, to, brief_stalls: 0.0 });
        self.cut = (self.spans.len() + self.copies.len() >= MAX_SPANS).then_some(from);
    }

    pub(super) fn finish(self, program: &Program, block_warps: u32) -> Timeline {
        let mut known_locations = FxHashMap::default();
        let mut locate =
            |pc: Pc| known_locations.entry(pc).or_insert_with(|| locations(program, pc, None).pop()).clone();
        let mut resolve = |span: &RecordedSpan| Span {
            warp_slot: span.slot.index as u32,
            block: span.slot.block as u32,
            name: span.name,
            place: span.pc.and_then(&mut locate),
            cycles: span.from.round() as u64..span.to.round() as u64,
            brief_stalls: span.brief_stalls.round() as u64,
        };
        let mut copies: Vec<_> = self.copies.iter().map(&mut resolve).collect();
        for (span, recorded) in copies.iter_mut().zip(&self.copies) {
            match recorded.pc.map(|pc| &program[pc].op) {
                Some(Op::CopyBulk(_)) => span.name = "bulk copy",
                Some(op) if op.is_wgmma() || matches!(op, Op::Warpgroup(_)) => span.name = "wgmma group",
                _ => {}
            }
        }
        let utilization = |unit: usize| self.bins.iter().map(|bin| (bin[unit] / self.bin_width) as f32).collect();
        let loads = Unit::NAMES.into_iter().enumerate().map(|(unit, name)| Load { name, shares: utilization(unit) });
        Timeline {
            block_warps,
            warps: self.spans.iter().map(&mut resolve).collect(),
            copies,
            loads: loads.filter(|load| load.shares.iter().any(|&share| share > 0.0)).collect(),
            bin: self.bin_width as u64,
            cut: self.cut.map(|cut| cut as u64),
        }
    }
}

impl ReplayListener for TimelineRecorder {
    fn busy(&mut self, unit: Unit, from: Cycles, cycles: Cycles) {
        let to = from + cycles;
        while to >= self.bin_width * MAX_BINS as Cycles {
            let merged = |pair: &[[Cycles; Unit::NAMES.len()]]| {
                std::array::from_fn(|unit| pair.iter().map(|bin| bin[unit]).sum())
            };
            self.bins = self.bins.chunks(2).map(merged).collect();
            self.bin_width *= 2.0;
        }
        let first = (from / self.bin_width) as usize;
        let last = (to / self.bin_width) as usize;
        self.bins.resize(self.bins.len().max(last + 1), Default::default());
        for (index, bin) in self.bins.iter_mut().enumerate().take(last + 1).skip(first) {
            bin[unit.index()] +=
                to.min((index + 1) as Cycles * self.bin_width) - from.max(index as Cycles * self.bin_width);
        }
    }

    fn stall(&mut self, slot: WarpSlot, pc: Pc, reason: StallReason, from: Cycles, to: Cycles) {
        if to - from < SHORTEST_STALL {
            self.add(slot, RUNNING, None, from, to);
            if let Some(&latest) = self.latest_spans.get(&slot.index).filter(|_| self.cut.is_none()) {
                self.spans[latest].brief_stalls += to - from;
            }
        } else {
            self.add(slot, StallReason::NAMES[reason as usize], Some(pc), from, to);
        }
    }

    fn issue(&mut self, slot: WarpSlot, at: Cycles) {
        self.add(slot, RUNNING, None, at, at + 1.0);
    }

    fn copies(&mut self, slot: WarpSlot, pc: Pc, from: Cycles, to: Cycles) {
        if self.cut.is_none() {
            self.copies.push(RecordedSpan { slot, name: "cp.async group", pc: Some(pc), from, to, brief_stalls: 0.0 });
        }
    }
}
