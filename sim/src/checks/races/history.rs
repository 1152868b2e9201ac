//! A block's warps in program order, for the HTML page. Time is counted in *steps*, and a barrier lines the warps up.
//!
//! ```text
//! step     0          1        2            3          4
//! warp 0   cp.async   commit   wait_group   barrier    ldmatrix
//!          ╰──────── in flight ─────────╯
//! warp 1   barrier ─────────────────────────────╯      ldmatrix
//! ```
//!
//! Between two synchronisations, all that one source line does is one step.

use std::collections::VecDeque;

use lanescope_isa::op::{BarrierKind, Op};
use lanescope_isa::{Lanes, Pc, Program, Space};
use rustc_hash::FxHashMap;

use super::clock::Time;
use crate::machine::BARRIERS;
use crate::report::exhibits::{Span, Track};
use crate::report::name_of;

/// The activities that a warp remembers. After a conflict it keeps those, and as many more.
const MEMORY: usize = 512;
const NOT_YET: u64 = u64::MAX;

#[derive(Clone, Copy)]
struct Activity {
    pc: Pc,
    /// The first instruction of its kind on its source line.
    line: Pc,
    time: Time,
    from: u64,
    to: u64,
}

/// A group of copies, from the first of them to the wait that covers it.
#[derive(Clone, Copy)]
struct Flight {
    pc: Pc,
    /// Its group. Until it is committed, that is the number which the group will have.
    group: u32,
    /// That is told when it lands.
    mbarrier: Option<u64>,
    from: u64,
    to: u64,
}

#[derive(Clone, Default)]
struct Warp {
    step: u64,
    /// Its last instruction.
    pc: Option<Pc>,
    activities: VecDeque<Activity>,
    flights: VecDeque<Flight>,
    groups: u32,
}

pub(super) struct History<'a> {
    pub(super) block: u64,
    /// For each instruction, its [`Activity::line`].
    lines: &'a [Pc],
    warps: Vec<Warp>,
    /// The step after the latest arrival.
    barriers: [u64; BARRIERS],
    mbarriers: FxHashMap<u64, u64>,
    /// Whether what it remembers must stay.
    pub(super) has_conflict: bool,
}

impl<'a> History<'a> {
    pub(super) fn new(block: u64, warps: u32, lines: &'a [Pc]) -> Self {
        let (warps, (barriers, mbarriers)) = (vec![Warp::default(); warps as usize], Default::default());
        Self { block, lines, warps, barriers, mbarriers, has_conflict: false }
    }

    pub(super) fn issue(&mut self, warp: u32, pc: Pc) {
        self.warps[warp as usize].pc = Some(pc);
    }

    /// The warp's present instruction is worth a step. `time` is the warp's, which each synchronisation moves on.
    pub(super) fn activity(&mut self, warp: u32, time: Time) {
        let own = &mut self.warps[warp as usize];
        let Some((pc, line)) = own.pc.map(|pc| (pc, self.lines[pc.0 as usize])) else { return };
        if own
            .activities
            .iter()
            .rev()
            .take_while(|activity| activity.time == time)
            .any(|activity| activity.line == line)
        {
            return;
        }
        if !self.has_conflict && own.activities.len() >= MEMORY {
            own.activities.pop_front();
        }
        if own.activities.len() < 2 * MEMORY {
            own.activities.push_back(Activity { pc, line, time, from: own.step, to: own.step + 1 });
        }
        own.step += 1;
    }

    /// Notes a `cp.async`, whose activity has been added.
    pub(super) fn copy(&mut self, warp: u32) {
        let own = &mut self.warps[warp as usize];
        let is_open = |last: &Flight| last.group == own.groups && last.mbarrier.is_none() && last.to == NOT_YET;
        let Some(pc) = own.pc.filter(|_| !own.flights.back().is_some_and(is_open)) else { return };
        if !self.has_conflict && own.flights.len() >= MEMORY {
            own.flights.pop_front();
        }
        if own.flights.len() < 2 * MEMORY {
            own.flights.push_back(Flight { pc, group: own.groups, mbarrier: None, from: own.step - 1, to: NOT_YET });
        }
    }

    pub(super) fn commit(&mut self, warp: u32) {
        self.warps[warp as usize].groups += 1;
    }

    pub(super) fn wait(&mut self, warp: u32, allowed: u32) {
        let own = &mut self.warps[warp as usize];
        let landed = own.flights.iter_mut().filter(|flight| flight.group < own.groups.saturating_sub(allowed));
        landed.for_each(|flight| flight.to = flight.to.min(own.step));
    }

    /// Notes an arrival at a barrier, whose activity has been added.
    pub(super) fn arrive(&mut self, program: &Program, warp: u32, number: usize) {
        let own = &mut self.warps[warp as usize];
        let waits =
            own.pc.is_none_or(|pc| !matches!(&program[pc].op, Op::Barrier(it) if it.kind == BarrierKind::Arrive));
        self.barriers[number] = self.barriers[number].max(own.step);
        own.activities
            .back_mut()
            .filter(|activity| waits && activity.to == own.step)
            .into_iter()
            .for_each(|activity| activity.to = NOT_YET);
    }

    pub(super) fn open(&mut self, number: usize, waiting: u32) {
        let step = std::mem::take(&mut self.barriers[number]);
        Lanes(waiting).iter().for_each(|warp| self.warps[warp].resume(step));
    }

    pub(super) fn arrive_at_mbarrier(&mut self, warp: u32, address: u64, after_copies: bool) {
        let (own, latest) = (&mut self.warps[warp as usize], self.mbarriers.entry(address).or_default());
        *latest = own.step.max(*latest);
        let flights = own.flights.iter_mut().filter(|flight| after_copies && flight.to == NOT_YET);
        flights.for_each(|flight| flight.mbarrier = flight.mbarrier.or(Some(address)));
    }

    pub(super) fn pass_mbarrier(&mut self, warp: u32, address: u64) {
        let step = self.mbarriers.get(&address).copied().unwrap_or(0).max(self.warps[warp as usize].step);
        self.warps[warp as usize].resume(step);
        let landed = self.warps.iter_mut().flat_map(|warp| &mut warp.flights).filter(|it| it.mbarrier == Some(address));
        landed.for_each(|flight| flight.to = flight.to.min(step));
    }

    /// The step of an access, if it is remembered.
    pub(super) fn step(&self, warp: u32, time: Time, pc: Pc) -> Option<u64> {
        let activities = &self.warps[warp as usize].activities;
        let synchronised = activities.iter().map(|activity| activity.time).take_while(|&since| since <= time).last()?;
        let is_it = |activity: &&Activity| (activity.time, activity.line) == (synchronised, self.lines[pc.0 as usize]);
        activities.iter().find(is_it).map(|activity| activity.from)
    }

    /// The first step that all warps remember, and the one after the last.
    pub(super) fn steps(&self) -> [u64; 2] {
        let first = self.warps.iter().filter_map(|warp| warp.activities.front()).map(|activity| activity.from).max();
        [first.unwrap_or(0), self.warps.iter().map(|warp| warp.step).max().unwrap_or(0)]
    }

    /// Each warp's part of the steps from `start` to `end`. What never ends runs up to the latter.
    pub(super) fn tracks(&self, program: &Program, [start, end]: [u64; 2]) -> impl Iterator<Item = Track> {
        let span = move |from: u64, to: u64, name: String, pc: Pc| {
            (from < end && to > start)
                .then(|| Span(from.max(start), to.min(end), name.into(), Some(program[pc].origin.line.0)))
        };
        let activity = move |activity: &Activity| {
            span(activity.from, activity.to, beat_name(&program[activity.pc].op, activity.to), activity.pc)
        };
        self.warps.iter().enumerate().map(move |(index, warp)| {
            let flight = |flight: &Flight| {
                let name = match flight.mbarrier {
                    Some(_) => "copies".into(),
                    None if flight.group == warp.groups => "uncommitted copies".into(),
                    None => format!("group {}", flight.group),
                };
                span(flight.from, flight.to, name, flight.pc)
            };
            let (spans, copies) = (warp.activities.iter().filter_map(activity), warp.flights.iter().filter_map(flight));
            Track { name: format!("warp {index}"), spans: spans.collect(), copies: copies.collect() }
        })
    }
}

impl Warp {
    /// Its last activity has lasted until a step.
    fn resume(&mut self, step: u64) {
        let (before, step) = (self.step, step.max(self.step));
        let last = self.activities.back_mut().filter(|activity| activity.to == NOT_YET || activity.to == before);
        last.into_iter().for_each(|activity| activity.to = step);
        self.step = step;
    }
}

fn beat_name(op: &Op, end: u64) -> String {
    match op {
        Op::CommitGroup => "commit".into(),
        Op::WaitGroup(allowed) => format!("wait_group {allowed}"),
        Op::Fence(_) => "fence".into(),
        Op::Mbarrier(..) => "mbarrier".into(),
        Op::Barrier(_) if end == NOT_YET => "barrier that never opens".into(),
        Op::Load(access) | Op::Store(access) if access.address.space != Space::Generic => {
            format!("{} {}", access.address.space.name(), name_of(op))
        }
        op => name_of(op).into(),
    }
}
