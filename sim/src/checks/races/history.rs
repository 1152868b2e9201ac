//! A cluster's warps in program order, for the HTML page. Time is counted in *steps*, and a barrier lines the warps up.
//!
//! ```text
//! step     0          1        2            3          4
//! warp 0   cp.async   commit   wait_group   barrier    ldmatrix
//!          ╰──────── in flight ─────────╯
//! warp 1   barrier ─────────────────────────────╯      ldmatrix
//! ```
//!
//! Between two synchronisations, all that one statement does is one step.

use std::collections::VecDeque;

use lanescope_isa::op::{Mbarrier, Op, Queue, Tcgen05};
use lanescope_isa::{LANES, Pc, Program, Space};
use rustc_hash::FxHashMap;

use crate::events::{Arrival, AsyncOperation, BarrierId, Completion, Phase, Release, Signal, Site, Time};
use crate::machine::Grid;
use crate::report::Statements;
use crate::report::exhibits::{Span, Track};

/// The number of recent activities that a warp keeps. After a conflict it keeps those for good, and up to as many more.
const REMEMBERED: usize = 512;
/// The end step of an activity or a copy that has not ended.
const NOT_YET: u64 = u64::MAX;

/// What one statement does between two synchronisations.
#[derive(Clone, Copy)]
struct Activity {
    pc: Pc,
    /// The first instruction of the statement.
    statement: Pc,
    /// The time just after the warp's last synchronisation before the activity.
    since: Time,
    /// The `mbarrier` that it arrives at or waits for, and how many phases that has completed before this one.
    phase: Option<(u32, i32)>,
    from: u64,
    to: u64,
}

/// Asynchronous operations that complete together, from the first of them to the wait for them.
#[derive(Clone, Copy)]
struct InFlight {
    pc: Pc,
    first: AsyncOperation,
    is_committed: bool,
    /// The phase that they complete with, if they do not complete as a group.
    phase: Option<Phase>,
    from: u64,
    to: u64,
}

fn queue_of(operation: &AsyncOperation) -> Option<Queue> {
    if let Signal::Group(queue, _) = operation.signal { Some(queue) } else { None }
}

impl InFlight {
    fn queue(&self) -> Option<Queue> {
        queue_of(&self.first)
    }
}

#[derive(Clone, Default)]
struct Warp {
    step: u64,
    /// The time just after the warp's last synchronisation.
    synchronized: Time,
    activities: VecDeque<Activity>,
    in_flight: VecDeque<InFlight>,
}

pub(super) struct History<'a> {
    pub(super) cluster: u64,
    statements: &'a Statements,
    warps: Vec<Warp>,
    /// For each barrier, the step after its latest arrival.
    arrivals: FxHashMap<BarrierId, u64>,
    /// For each `mbarrier`, the number of the first phase since it was set up.
    first_phases: FxHashMap<u32, u32>,
    /// Whether the cluster has a conflict, so that old activities must be kept.
    pub(super) has_conflict: bool,
    pub(super) exited_blocks: u32,
}

fn remember<T>(list: &mut VecDeque<T>, item: T, keeps_old: bool) {
    if !keeps_old && list.len() >= REMEMBERED {
        list.pop_front();
    }
    if list.len() < 2 * REMEMBERED {
        list.push_back(item);
    }
}

/// Each event comes after [`History::add_activity`] for its instruction.
impl<'a> History<'a> {
    pub(super) fn new(cluster: u64, warps: u32, statements: &'a Statements) -> Self {
        let warps = vec![Warp::default(); warps as usize];
        Self {
            cluster,
            statements,
            warps,
            arrivals: FxHashMap::default(),
            first_phases: FxHashMap::default(),
            has_conflict: false,
            exited_blocks: 0,
        }
    }

    /// Gives an instruction a step, unless its statement has one since the warp's last synchronisation.
    pub(super) fn add_activity(&mut self, site: Site) {
        let warp = &mut self.warps[site.warp as usize];
        let statement = self.statements.first(site.pc);
        let since = warp.synchronized;
        let mut recent = warp.activities.iter().rev().take_while(|activity| activity.since == since);
        // The lanes of an `mbarrier` instruction arrive one by one, so it may itself be that synchronisation.
        if since > site.time || recent.any(|activity| activity.statement == statement) {
            return;
        }
        let activity = Activity { pc: site.pc, statement, since, phase: None, from: warp.step, to: warp.step + 1 };
        remember(&mut warp.activities, activity, self.has_conflict);
        warp.step += 1;
    }

    pub(super) fn synchronize(&mut self, site: Site) {
        self.warps[site.warp as usize].synchronized = site.time + 1;
    }

    pub(super) fn issue(&mut self, site: Site, &first: &AsyncOperation) {
        let warp = &mut self.warps[site.warp as usize];
        let phase = if let Signal::Phase { phase, .. } = first.signal { Some(phase) } else { None };
        let last = warp.in_flight.iter().rfind(|last| last.queue() == queue_of(&first));
        if last.is_none_or(|last| last.is_committed || last.phase != phase) {
            let new = InFlight {
                pc: site.pc,
                first,
                is_committed: false,
                phase,
                from: warp.step.saturating_sub(1),
                to: NOT_YET,
            };
            remember(&mut warp.in_flight, new, self.has_conflict);
        }
    }

    pub(super) fn commit(&mut self, site: Site, queue: Queue) {
        self.synchronize(site);
        if let Some(last) =
            self.warps[site.warp as usize].in_flight.iter_mut().rfind(|last| last.queue() == Some(queue))
        {
            last.is_committed = true;
        }
    }

    pub(super) fn complete(&mut self, site: Site, queue: Queue, completed: &[Time; LANES]) {
        self.synchronize(site);
        let warp = &mut self.warps[site.warp as usize];
        let is_covered = |operations: &&mut InFlight| {
            operations.queue().is_some_and(|own| own.with_implied().any(|own| own == queue))
        };
        for operations in warp.in_flight.iter_mut().filter(is_covered) {
            if operations.first.lanes.iter().any(|lane| operations.first.issued < completed[lane]) {
                operations.to = operations.to.min(warp.step);
            }
        }
    }

    pub(super) fn set_up_mbarrier(&mut self, address: u32) {
        self.first_phases.remove(&address);
    }

    /// Gives the instruction's activity its phase. Before the first arrival, only the phase before the first can pass.
    fn name_phase(&mut self, site: Site, phase: Phase, arrives: bool) {
        let BarrierId::Mbarrier(address) = phase.barrier else { return };
        let first = *self.first_phases.entry(address).or_insert(phase.number.wrapping_add((!arrives).into()));
        if let Some(activity) = self.warps[site.warp as usize].activities.back_mut().filter(|it| it.pc == site.pc) {
            activity.phase = Some((address, phase.number.wrapping_sub(first) as i32));
        }
    }

    pub(super) fn arrive(&mut self, site: Site, arrival: &Arrival) {
        self.synchronize(site);
        self.name_phase(site, arrival.phase, true);
        let warp = &mut self.warps[site.warp as usize];
        let latest = self.arrivals.entry(arrival.phase.barrier).or_default();
        *latest = warp.step.max(*latest);
        if let Some(activity) = warp.activities.back_mut().filter(|activity| arrival.waits && activity.to == warp.step)
        {
            activity.to = NOT_YET;
        }
        let queue = match arrival.release {
            Release::AsyncOperations => Queue::Copies,
            Release::TensorCore => Queue::TensorCore,
            Release::All | Release::Fenced | Release::Transaction => return,
        };
        for operations in warp.in_flight.iter_mut().filter(|it| it.to == NOT_YET && it.queue() == Some(queue)) {
            operations.phase.get_or_insert(arrival.phase);
        }
    }

    pub(super) fn complete_phase(&mut self, completion: &Completion) {
        for warp in completion.waiting.iter() {
            self.warps[warp as usize].resume(self.arrivals[&completion.phase.barrier]);
        }
    }

    pub(super) fn pass_phase(&mut self, site: Site, phase: Phase) {
        self.name_phase(site, phase, false);
        let warp = &mut self.warps[site.warp as usize];
        warp.resume(self.arrivals.get(&phase.barrier).copied().unwrap_or(0));
        let step = warp.step;
        for operations in self.warps.iter_mut().flat_map(|warp| &mut warp.in_flight) {
            if operations
                .phase
                .is_some_and(|awaited| awaited.barrier == phase.barrier && awaited.number <= phase.number)
            {
                operations.to = operations.to.min(step);
            }
        }
    }

    /// The step of an access, if it is remembered.
    pub(super) fn step(&self, warp: u32, time: Time, pc: Pc) -> Option<u64> {
        let activities = &self.warps[warp as usize].activities;
        let since = activities.iter().map(|activity| activity.since).take_while(|&since| since <= time).last()?;
        let statement = self.statements.first(pc);
        let activity = activities.iter().find(|activity| activity.since == since && activity.statement == statement)?;
        Some(activity.from)
    }

    /// The first step that all warps remember, and the one after the last.
    pub(super) fn steps(&self) -> [u64; 2] {
        let first = self.warps.iter().filter_map(|warp| warp.activities.front()).map(|activity| activity.from).max();
        [first.unwrap_or(0), self.warps.iter().map(|warp| warp.step).max().unwrap_or(0)]
    }

    /// Each warp's track from step `start` to step `end`. A span that never ends is drawn up to `end`.
    pub(super) fn tracks(&self, grid: &Grid, [start, end]: [u64; 2], name: impl Fn(u32) -> String) -> Vec<Track> {
        let program = grid.program;
        let span = |from: u64, to: u64, name: String, pc: Pc| {
            (from < end && to > start)
                .then(|| Span(from.max(start), to.min(end), name.into(), Some(program[pc].origin.line.0), 0))
        };
        let activity = |&Activity { pc, phase, from, to, .. }: &Activity| {
            let phase = phase.map(|(address, number)| match number {
                ..0 => format!(": {}, before its first phase", grid.shared_address(address)),
                _ => format!(": {}, phase {number}", grid.shared_address(address)),
            });
            span(from, to, activity_name(&program[pc].op, to) + &phase.unwrap_or_default(), pc)
        };
        let is_specialized = self.warps.iter().any(|warp| warp.role(program) == Some("producer"));
        let in_flight = |operations: &InFlight| {
            let name = match operations.first.signal {
                Signal::Phase { ordinal, .. } => format!("copies of phase {ordinal}"),
                Signal::Group(Queue::Products, group) => format!("wgmma group {group}"),
                Signal::Group(Queue::TensorCore, group) => format!("work of commit {group}"),
                _ if operations.phase.is_some() => "copies".into(),
                Signal::Group(_, group) if operations.is_committed => format!("group {group}"),
                Signal::Group(..) => "uncommitted copies".into(),
            };
            span(operations.from, operations.to, name, operations.pc)
        };
        let track = |(index, warp): (u32, &Warp)| Track {
            name: name(index),
            role: warp.role(program).filter(|_| is_specialized),
            spans: warp.activities.iter().filter_map(activity).collect(),
            copies: warp.in_flight.iter().filter_map(in_flight).collect(),
        };
        (0..).zip(&self.warps).map(track).collect()
    }
}

impl Warp {
    /// A producer fills stages and multiplies nothing, and a consumer multiplies.
    fn role(&self, program: &Program) -> Option<&'static str> {
        let multiplies = |activity: &Activity| {
            let op = &program[activity.pc].op;
            op.is_wgmma() || matches!(op, Op::Mma(_) | Op::Tcgen05(Tcgen05::Issue { .. }) | Op::MoveTensor(..))
        };
        let fills = self.in_flight.iter().any(|operations| operations.phase.is_some());
        if self.activities.iter().any(multiplies) { Some("consumer") } else { fills.then_some("producer") }
    }

    /// Advances the warp to `step`, and stretches its last activity up to that step.
    fn resume(&mut self, step: u64) {
        let step = step.max(self.step);
        if let Some(last) = self.activities.back_mut().filter(|last| last.to == NOT_YET || last.to == self.step) {
            last.to = step;
        }
        self.step = step;
    }
}

fn activity_name(op: &Op, end: u64) -> String {
    match (op, op.access().map(|access| access.address.space)) {
        (Op::WaitGroup(_, pending), _) => format!("{} {pending}", op.name()),
        (Op::Mbarrier(_, Mbarrier::Test { .. }), _) => "mbarrier wait".into(),
        (Op::Mbarrier(_, Mbarrier::Arrive { .. }), _) => "mbarrier arrival".into(),
        (Op::Mbarrier(_, operation), _) if !matches!(operation, Mbarrier::Commit { .. }) => "mbarrier".into(),
        (Op::Barrier(_), _) if end == NOT_YET => "barrier that never opens".into(),
        (Op::Load(_) | Op::Store(_), Some(space)) if space != Space::Generic => {
            format!("{} {}", space.name(), op.name())
        }
        _ => op.name().into(),
    }
}
