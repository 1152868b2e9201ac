//! A warp in a replay: its position in its trace, and the times at which its results are ready.

use std::ops::Range;

use lanescope_isa::listing::{Control, Kind, MachineOp, Pipe, Region};
use lanescope_isa::op::Queue;
use lanescope_isa::{Pc, Speeds};

use super::profile::{Cycles, StallReason, WarpSlot};
use super::trace::{Detour, Request, Target, WarpTrace};

/// The time at which a value, a unit or a warp is ready, and the reason that a stall until then is charged to.
#[derive(Clone, Copy, Default)]
pub(super) struct Readiness {
    pub(super) at: Cycles,
    pub(super) reason: StallReason,
    /// The pipe that computes the value. Forwarding the value to another pipe takes extra cycles.
    pub(super) pipe: Option<Pipe>,
}

impl Readiness {
    pub(super) fn new(at: Cycles, reason: StallReason) -> Self {
        Self { at, reason, pipe: None }
    }

    pub(super) fn later(self, other: Self) -> Self {
        if other.at > self.at { other } else { self }
    }
}

pub(super) struct Warp<'a> {
    pub(super) slot: WarpSlot,
    pub(super) trace: &'a WarpTrace,
    /// The number of visits that the warp has begun.
    visits: usize,
    /// The indices of the current visit's requests in the trace.
    requests: Range<usize>,
    /// The instructions of the current region that follow `next`.
    remaining: &'a [MachineOp],
    /// The instruction that the warp issues next, or `None` when the warp has ended.
    pub(super) next: Option<&'a MachineOp>,
    /// The slow paths that the warp has yet to pay for.
    pub(super) detour: Detour,
    /// The time at which `next` could issue if all units were free. It is infinite while the warp waits at a barrier.
    pub(super) ready: Readiness,
    /// The time up to which the warp's cycles have been charged to an issue or a stall.
    pub(super) charged_until: Cycles,
    /// For each value of the listing, the time at which it is ready.
    values: Vec<Readiness>,
    /// For real machine code, the times at which the hardware's scoreboards are clear.
    scoreboards: [Readiness; Control::SCOREBOARDS],
    /// The end of the last instruction's stall count.
    stalled_until: Readiness,
    /// The asynchronous operations of each queue.
    pub(super) queues: [AsyncQueue; Queue::ALL.len()],
    /// The time at which the warp's last request has passed the L1 pipe.
    pub(super) requests_served: Cycles,
    /// The time at which the warp's last store or copy has read its source registers.
    pub(super) registers_released: Cycles,
    /// The time at which the warp's last request of any kind has read its operands.
    pub(super) operands_read: Cycles,
    /// The time at which the warp's stores have reached the L2 cache.
    pub(super) writes_done: Cycles,
    /// The earliest time of the warp's next memory request. `ptxas` leaves a gap between the requests of a warp.
    pub(super) next_request_at: Cycles,
    /// The earliest time of the warp's next load, which cannot overtake a long queue of its copies.
    pub(super) next_load_at: Cycles,
}

/// A warp's asynchronous operations of one queue.
#[derive(Default)]
pub(super) struct AsyncQueue {
    /// The time at which all operations so far are complete.
    completion: Cycles,
    /// For each group so far, the time at which it and all earlier groups are complete.
    groups: Vec<Cycles>,
    /// The first copy since the last commit, and when it was issued. A timeline's span starts there.
    pub(super) uncommitted: Option<(Pc, Cycles)>,
}

impl AsyncQueue {
    pub(super) fn add(&mut self, pc: Pc, issued: Cycles, completion: Cycles) {
        self.completion = self.completion.max(completion);
        self.uncommitted.get_or_insert((pc, issued));
    }

    pub(super) fn commit(&mut self) {
        self.groups.push(self.completion);
    }

    pub(super) fn completion_of_all(&self) -> Cycles {
        self.completion
    }

    /// The time at which all groups but the latest `pending` are complete.
    pub(super) fn completion_but_for(&self, pending: u32) -> Cycles {
        self.groups.iter().nth_back(pending as usize).copied().unwrap_or(0.0)
    }
}

impl<'a> Warp<'a> {
    pub(super) fn new(slot: WarpSlot, trace: &'a WarpTrace, values: usize, start: Cycles) -> Self {
        Self {
            slot,
            trace,
            visits: 0,
            requests: 0..0,
            remaining: &[],
            next: None,
            detour: Detour::default(),
            ready: Readiness::new(start, StallReason::Scheduler),
            charged_until: start,
            values: vec![Readiness::default(); values],
            scoreboards: Default::default(),
            stalled_until: Readiness::default(),
            queues: Default::default(),
            requests_served: start,
            registers_released: start,
            operands_read: start,
            writes_done: start,
            next_request_at: start,
            next_load_at: start,
        }
    }

    pub(super) fn request(&self, op: &MachineOp) -> Request {
        let request = op.request.and_then(|number| self.trace.requests.get(self.requests.start + number as usize));
        let is_spill = op.request.is_none() && matches!(op.kind, Kind::Load | Kind::Store);
        let spill = Request { target: Target::Local, wavefronts: 1, ..Request::default() };
        request.copied().or(is_spill.then_some(spill)).unwrap_or_default()
    }

    /// Notes when an instruction that is issued `now` has its result, and when it has read its operands.
    pub(super) fn expect(&mut self, op: &MachineOp, now: Cycles, result: Readiness, operands_read: Readiness) {
        for value in op.writes.iter() {
            self.values[value.index()] = result;
        }
        let stall = op.control.map_or(op.stall, |control| control.stall.into());
        let reason = if op.kind == Kind::Compute(Pipe::Tensor) { StallReason::Mma } else { StallReason::Arithmetic };
        self.stalled_until = self.stalled_until.later(Readiness::new(now + f64::from(stall), reason));
        let Some(control) = op.control else { return };
        for (scoreboard, clear) in [(control.result_scoreboard, result), (control.operand_scoreboard, operands_read)] {
            if let Some(scoreboard) = scoreboard.map(|index| &mut self.scoreboards[usize::from(index)]) {
                *scoreboard = scoreboard.later(clear);
            }
        }
    }

    /// Whether `next` is the last instruction of its visit.
    pub(super) fn ends_visit(&self) -> bool {
        self.remaining.iter().all(|op| op.kind == Kind::Rename)
    }

    /// The cycles from a branch to the instruction after it.
    pub(super) fn branch_time(&self, speeds: &Speeds) -> f32 {
        match &self.trace.visits[self.visits - 1..] {
            [_, next, ..] if next.switches_path => speeds.divergence,
            [this, next, ..] if next.region != this.region + 1 => speeds.jump,
            _ => speeds.branch,
        }
    }

    /// Moves to the next instruction. A rename is not issued, and only copies the readiness of its value.
    pub(super) fn advance(&mut self, regions: &'a [Region]) {
        self.next = loop {
            if let Some(op) = self.remaining.split_off_first() {
                if op.kind != Kind::Rename {
                    break Some(op);
                }
                let ready = op.reads.first().map_or(Readiness::default(), |value| self.values[value.index()]);
                for value in op.writes.iter() {
                    self.values[value.index()] = ready;
                }
            } else if let Some(visit) = self.trace.visits.get(self.visits) {
                let region = &regions[visit.region as usize];
                self.visits += 1;
                self.detour.add(visit.detour);
                self.remaining = &region.code;
                self.requests = self.requests.end..self.requests.end + region.requests as usize;
            } else {
                break None;
            }
        };
    }

    /// The time at which an instruction's operands are ready, and the warp's earlier requests no longer hold it back.
    pub(super) fn operands_ready(&self, op: &MachineOp, speeds: &Speeds) -> Readiness {
        let behind_copies = if op.kind == Kind::Load { self.next_load_at } else { 0.0 };
        if let Some(control) = op.control {
            let awaited = self.scoreboards.iter().enumerate().filter(|(index, _)| control.waits >> index & 1 == 1);
            let is_queued = matches!(op.kind, Kind::Barrier { .. });
            let earlier =
                Readiness::new(if is_queued { self.requests_served } else { behind_copies }, StallReason::MemoryQueue);
            return awaited.fold(self.stalled_until.later(earlier), |ready, (_, &clear)| ready.later(clear));
        }
        let changes_pipe =
            |ready: Readiness| op.kind != Kind::Either && ready.pipe.is_some_and(|pipe| op.kind != Kind::Compute(pipe));
        let delayed = |ready: Readiness, by: f32| Readiness { at: ready.at + f64::from(by), ..ready };
        let reads = op.reads.iter().map(|value| self.values[value.index()]);
        let reads = reads.map(|ready| delayed(ready, if changes_pipe(ready) { speeds.crossing } else { 0.0 }));
        let guard = op.guard.map(|value| delayed(self.values[value.index()], speeds.guard + speeds.crossing));
        let earlier_requests = match op.kind {
            // A barrier goes through the queue, behind the warp's requests.
            Kind::Barrier { .. } => Readiness::new(self.requests_served, StallReason::MemoryQueue),
            // `ptxas` reuses the registers of a store or a copy for the next loads, or in the next iteration of a loop.
            Kind::Branch | Kind::Load => Readiness::new(
                self.registers_released.max(self.next_request_at).max(behind_copies),
                StallReason::MemoryQueue,
            ),
            kind if kind.is_queued() => Readiness::new(self.next_request_at, StallReason::MemoryQueue),
            _ => Readiness::default(),
        };
        reads.chain(guard).fold(earlier_requests, Readiness::later).later(self.stalled_until)
    }
}
