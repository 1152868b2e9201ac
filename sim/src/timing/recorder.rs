//! Makes a [`Timeline`] of a replay.

use lanescope_isa::{Pc, Program};
use rustc_hash::FxHashMap;

use super::ledger::{Listener, Reason, Seat, Time, Unit};
use crate::Timeline;
use crate::report::locations;
use crate::report::timeline::{Load, Span};

/// A shorter stall is part of the running around it.
const SHORTEST_STALL: Time = 12.0;
/// The timeline ends when it has so many.
const MAX_SPANS: usize = 200_000;
/// The use of a unit is averaged over bins, which double in width whenever there would be more.
const MAX_BINS: usize = 2048;
const RUNNING: &str = "running";

pub(super) struct Recorder {
    spans: Vec<(Seat, &'static str, Option<Pc>, Time, Time)>,
    copies: Vec<(Seat, Pc, Time, Time)>,
    /// For each seat, its last span.
    last: FxHashMap<usize, usize>,
    /// Where it has ended early.
    cut: Option<Time>,
    bins: Vec<[Time; Unit::NAMES.len()]>,
    width: Time,
}

impl Recorder {
    pub(super) fn new() -> Self {
        Self {
            spans: Vec::new(),
            copies: Vec::new(),
            last: FxHashMap::default(),
            cut: None,
            bins: Vec::new(),
            width: 32.0,
        }
    }

    fn add(&mut self, seat: Seat, name: &'static str, pc: Option<Pc>, from: Time, to: Time) {
        let last = self.last.get(&seat.index).map(|&index| &mut self.spans[index]);
        match last.filter(|last| (last.0, last.1, last.2) == (seat, name, pc)) {
            _ if self.cut.is_some() => {}
            Some(last) => last.4 = to,
            None => {
                self.last.insert(seat.index, self.spans.len());
                self.spans.push((seat, name, pc, from, to));
                self.cut = (self.spans.len() + self.copies.len() >= MAX_SPANS).then_some(from);
            }
        }
    }

    pub(super) fn finish(self, program: &Program, block_warps: u32) -> Timeline {
        let mut places = FxHashMap::default();
        let mut span = |seat: Seat, name, pc: Option<Pc>, from: Time, to: Time| Span {
            seat: seat.index as u32,
            block: seat.block as u32,
            name,
            place: pc
                .map(|pc| places.entry(pc).or_insert_with(|| locations(program, pc, None).pop()).clone())
                .unwrap_or_default(),
            cycles: from.round() as u64..to.round() as u64,
        };
        let load = |(index, name)| Load {
            name,
            shares: self.bins.iter().map(|bin: &[Time; Unit::NAMES.len()]| (bin[index] / self.width) as f32).collect(),
        };
        Timeline {
            block_warps,
            warps: self.spans.iter().map(|&(seat, name, pc, from, to)| span(seat, name, pc, from, to)).collect(),
            copies: self
                .copies
                .iter()
                .map(|&(seat, pc, from, to)| span(seat, "cp.async group", Some(pc), from, to))
                .collect(),
            loads: Unit::NAMES
                .into_iter()
                .enumerate()
                .map(load)
                .filter(|load| load.shares.iter().any(|&share| share > 0.0))
                .collect(),
            bin: self.width as u64,
            cut: self.cut.map(|cut| cut as u64),
        }
    }
}

impl Listener for Recorder {
    fn work(&mut self, unit: Unit, from: Time, cycles: Time) {
        let to = from + cycles;
        while to >= self.width * MAX_BINS as Time {
            let merged =
                |pair: &[[Time; Unit::NAMES.len()]]| std::array::from_fn(|unit| pair.iter().map(|bin| bin[unit]).sum());
            (self.bins, self.width) = (self.bins.chunks(2).map(merged).collect(), 2.0 * self.width);
        }
        let (first, last) = ((from / self.width) as usize, (to / self.width) as usize);
        self.bins.resize(self.bins.len().max(last + 1), Default::default());
        for (index, bin) in self.bins.iter_mut().enumerate().take(last + 1).skip(first) {
            bin[unit.index()] += to.min((index + 1) as Time * self.width) - from.max(index as Time * self.width);
        }
    }

    fn stall(&mut self, seat: Seat, pc: Pc, reason: Reason, from: Time, to: Time) {
        let (name, pc) =
            if to - from < SHORTEST_STALL { (RUNNING, None) } else { (Reason::NAMES[reason as usize], Some(pc)) };
        self.add(seat, name, pc, from, to);
    }

    fn issue(&mut self, seat: Seat, at: Time) {
        self.add(seat, RUNNING, None, at, at + 1.0);
    }

    fn copies(&mut self, seat: Seat, pc: Pc, from: Time, to: Time) {
        self.copies.extend(self.cut.is_none().then_some((seat, pc, from, to)));
    }
}
