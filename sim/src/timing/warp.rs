//! A warp in a replay: where it is in its trace, and when each of its values is ready.

use lanescope_isa::listing::{Kind, Listing, MachineOp, Pipe};
use lanescope_isa::{Pc, Speeds};

use super::ledger::{Reason, Seat, Time};
use super::trace::{Request, WarpTrace};

/// When something is ready, and what a warp that waits for it is waiting for.
#[derive(Clone, Copy, Default)]
pub(super) struct Due {
    pub(super) at: Time,
    pub(super) reason: Reason,
    /// That computes it.
    pub(super) pipe: Option<Pipe>,
}

impl Due {
    pub(super) fn new(at: Time, reason: Reason) -> Self {
        Self { at, reason, pipe: None }
    }

    pub(super) fn later(self, other: Self) -> Self {
        if other.at > self.at { other } else { self }
    }
}

pub(super) struct Warp<'a> {
    pub(super) seat: Seat,
    pub(super) trace: &'a WarpTrace,
    /// How many visits it has begun.
    visits: usize,
    /// The first request of this visit, and of the next.
    requests: (usize, usize),
    /// What is left of the region.
    rest: &'a [MachineOp],
    /// What it issues next. None when it has ended.
    pub(super) next: Option<&'a MachineOp>,
    /// When that could be, if pipes were free. Infinite while it waits for other warps.
    pub(super) ready: Due,
    /// When it last had a scheduler.
    pub(super) since: Time,
    pub(super) values: Vec<Due>,
    pub(super) copies: Copies,
    /// When its last request has passed the pipe.
    pub(super) served: Time,
    /// When its last store or copy has read its registers.
    pub(super) stored: Time,
    /// `ptxas` spaces a warp's requests out. When the next may come.
    pub(super) spacing: Time,
}

/// A warp's asynchronous copies.
#[derive(Default)]
pub(super) struct Copies {
    /// For each copy so far, when it and all before it are complete.
    completions: Vec<Time>,
    /// The first copy since the last commit, and when it was issued. A timeline's span starts there.
    pub(super) uncommitted: Option<(Pc, Time)>,
}

impl Copies {
    pub(super) fn add(&mut self, pc: Pc, issued: Time, completion: Time) {
        self.completions.push(completion.max(self.all_complete()));
        self.uncommitted.get_or_insert((pc, issued));
    }

    pub(super) fn all_complete(&self) -> Time {
        self.completions.last().copied().unwrap_or(0.0)
    }

    /// When the first so many are complete.
    pub(super) fn first_complete(&self, count: u32) -> Time {
        self.completions.iter().take(count as usize).next_back().copied().unwrap_or(0.0)
    }
}

impl<'a> Warp<'a> {
    pub(super) fn new(seat: Seat, trace: &'a WarpTrace, listing: &Listing, start: Time) -> Self {
        Self {
            seat,
            trace,
            visits: 0,
            requests: (0, 0),
            rest: &[],
            next: None,
            ready: Due::new(start, Reason::Scheduler),
            since: start,
            values: vec![Due::default(); listing.values],
            copies: Copies::default(),
            served: start,
            stored: start,
            spacing: start,
        }
    }

    pub(super) fn request(&self, listing: &Listing, pc: Pc) -> Request {
        let number = listing.places[pc.0 as usize].request;
        number
            .and_then(|number| self.trace.requests.get(self.requests.0 + number as usize))
            .copied()
            .unwrap_or_default()
    }

    /// The cycles from a branch to the instruction after it.
    pub(super) fn branch_time(&self, speeds: &Speeds) -> f32 {
        match &self.trace.visits[self.visits - 1..] {
            [_, next, ..] if next.switches => speeds.divergence,
            [this, next, ..] if next.region != this.region + 1 => speeds.jump,
            _ => speeds.branch,
        }
    }

    /// Moves on to the next instruction.
    pub(super) fn advance(&mut self, listing: &'a Listing) {
        self.next = loop {
            if let Some(op) = self.rest.split_off_first() {
                if op.kind != Kind::Rename {
                    break Some(op);
                }
                let due = op.reads.first().map_or(Due::default(), |value| self.values[value.index()]);
                op.writes.iter().for_each(|value| self.values[value.index()] = due);
            } else if let Some(visit) = self.trace.visits.get(self.visits) {
                let region = &listing.regions[visit.region as usize];
                (self.visits, self.rest) = (self.visits + 1, &region.code);
                self.requests = (self.requests.1, self.requests.1 + region.requests as usize);
            } else {
                break None;
            }
        };
    }

    /// When an instruction has its operands.
    pub(super) fn operands(&self, op: &MachineOp, speeds: &Speeds) -> Due {
        let crosses = |due: Due| op.kind != Kind::Either && due.pipe.is_some_and(|pipe| op.kind != Kind::Compute(pipe));
        let delayed = |due: Due, by: f32| Due { at: due.at + f64::from(by), ..due };
        let reads = op.reads.iter().map(|value| self.values[value.index()]);
        let reads = reads.map(|due| delayed(due, if crosses(due) { speeds.crossing } else { 0.0 }));
        let guard = op.guard.map(|value| delayed(self.values[value.index()], speeds.guard + speeds.crossing));
        let earlier = match op.kind {
            // A barrier goes through the queue, behind the warp's requests.
            Kind::Barrier { .. } => Due::new(self.served, Reason::MemoryQueue),
            // `ptxas` uses the registers of a store or a copy again for the next loads, or in the next lap.
            Kind::Branch | Kind::Load => Due::new(self.stored.max(self.spacing), Reason::MemoryQueue),
            kind if kind.is_queued() => Due::new(self.spacing, Reason::MemoryQueue),
            _ => Due::default(),
        };
        reads.chain(guard).fold(earlier, Due::later)
    }
}
