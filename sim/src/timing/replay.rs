//! One multiprocessor, from the launch until its last block ends. Time moves from issue to issue.

use lanescope_isa::listing::{Kind, Listing, MachineOp, Pipe};
use lanescope_isa::{Pc, Program, Speeds};

use super::fetch::Fetcher;
use super::ledger::{Listener, Reason, Seat, Time};
use super::memory::Memory;
use super::trace::BlockTrace;
use super::warp::{Due, Warp};

/// What is replayed.
#[derive(Clone, Copy)]
pub(super) struct Work<'a> {
    pub(super) program: &'a Program,
    pub(super) listing: &'a Listing,
    pub(super) speeds: &'a Speeds,
    /// The blocks, in the order in which they start.
    pub(super) blocks: &'a [&'a BlockTrace],
    /// How many of them fit at once.
    pub(super) resident: usize,
    /// The instructions whose bank conflicts are left out.
    pub(super) mended: &'a dyn Fn(Pc) -> bool,
}

#[derive(Clone, Default)]
pub(super) struct Scheduler {
    /// When it can issue again.
    pub(super) free: Time,
    pub(super) pipes: [Time; Pipe::Double as usize + 1],
    /// The seats of its warps that have not ended, the oldest first.
    seats: Vec<usize>,
    /// It stays with a warp for as long as that can go on.
    last: usize,
    /// It issues nothing before this.
    bound: Time,
}

/// A block that has not ended.
#[derive(Default)]
pub(super) struct Resident {
    running: usize,
    end: Time,
    pub(super) barriers: Vec<BarrierState>,
}

#[derive(Clone, Copy)]
pub(super) struct BarrierState {
    pub(super) missing: u32,
    pub(super) size: u32,
    /// The last arrival so far.
    pub(super) latest: Time,
}

pub(super) struct Multiprocessor<'a, L> {
    pub(super) work: Work<'a>,
    pub(super) schedulers: Vec<Scheduler>,
    /// The warps, by seat. Those of one block lie together.
    pub(super) warps: Vec<Warp<'a>>,
    pub(super) residents: Vec<Resident>,
    /// The warps that wait for others: their seats, and the barriers of their blocks.
    pub(super) waiting: Vec<(usize, u32)>,
    pub(super) memory: Memory<'a>,
    pub(super) fetcher: Fetcher<'a>,
    pub(super) listener: &'a mut L,
    started: usize,
    /// When the last block started.
    launcher: Time,
    end: Time,
}

impl Scheduler {
    /// The pipe that an instruction would take.
    pub(super) fn pipe(&self, op: &MachineOp) -> Option<Pipe> {
        match op.kind {
            Kind::Compute(pipe) | Kind::Routine(pipe) => Some(pipe),
            Kind::Either if self.pipes[Pipe::Multiply as usize] <= self.pipes[Pipe::Logic as usize] => {
                Some(Pipe::Multiply)
            }
            Kind::Either => Some(Pipe::Logic),
            _ => None,
        }
    }
}

impl<'a, L: Listener> Multiprocessor<'a, L> {
    pub(super) fn new(work: Work<'a>, memory: Memory<'a>, listener: &'a mut L) -> Self {
        Self {
            work,
            schedulers: vec![Scheduler::default(); work.speeds.schedulers as usize],
            warps: Vec::new(),
            residents: Vec::new(),
            waiting: Vec::new(),
            memory,
            fetcher: Fetcher::new(work.speeds),
            listener,
            started: 0,
            launcher: 0.0,
            end: 0.0,
        }
    }

    pub(super) fn block_warps(&self) -> usize {
        self.work.blocks[0].warps.len()
    }

    /// Gives the cycles.
    pub(super) fn run(&mut self) -> Time {
        (0..self.work.resident).for_each(|place| self.start_block(place, 0.0));
        loop {
            let bounds = self.schedulers.iter().map(|scheduler| scheduler.bound).enumerate();
            let (index, bound) = bounds.fold((0, Time::INFINITY), |best, own| if own.1 < best.1 { own } else { best });
            if bound.is_infinite() {
                // The listing's order can keep an arrival behind a wait that came after it in the run.
                let Some((seat, _)) = self.waiting.pop() else { return self.end.max(self.memory.pipe) };
                self.wake(seat, self.schedulers.iter().map(|scheduler| scheduler.free).fold(0.0, Time::max));
                continue;
            }
            let (seat, start) = self.choose(index);
            self.schedulers[index].bound = start;
            if start.is_finite() && self.schedulers.iter().all(|other| other.bound >= start) {
                self.step(index, seat, start);
            }
        }
    }

    /// When the unit that an instruction needs can take it.
    fn unit(&self, index: usize, op: &MachineOp) -> Due {
        let scheduler = &self.schedulers[index];
        match (scheduler.pipe(op), op.kind) {
            (Some(Pipe::Tensor), _) => Due::new(scheduler.pipes[Pipe::Tensor as usize], Reason::TensorPipe),
            (Some(pipe), _) => Due::new(scheduler.pipes[pipe as usize], Reason::ArithmeticPipe),
            (_, kind) if kind.is_queued() => Due::new(self.memory.room(index), Reason::MemoryQueue),
            _ => Due::default(),
        }
    }

    /// The warp that a scheduler can issue first: the same as before, or else the oldest.
    fn choose(&self, index: usize) -> (usize, Time) {
        let scheduler = &self.schedulers[index];
        let mut best = (0, Time::INFINITY);
        for &seat in [scheduler.last].iter().filter(|_| !scheduler.seats.is_empty()).chain(&scheduler.seats) {
            let warp = &self.warps[seat];
            let Some(op) = warp.next.filter(|_| warp.ready.at < best.1) else { continue };
            let start = warp.ready.at.max(self.unit(index, op).at);
            if start <= scheduler.free {
                return (seat, scheduler.free);
            } else if start < best.1 {
                best = (seat, start);
            }
        }
        best
    }

    fn step(&mut self, index: usize, seat: usize, start: Time) {
        let warp = &self.warps[seat];
        let Some(op) = warp.next else { return };
        let mut from = warp.since;
        for Due { at, reason, .. } in [warp.ready, self.unit(index, op), Due::new(start, Reason::Scheduler)] {
            if at > from {
                self.listener.stall(warp.seat, op.pc, reason, from, at);
                from = at;
            }
        }
        self.listener.issue(warp.seat, start);
        let hold = self.issue(index, seat, op, start);
        let scheduler = &mut self.schedulers[index];
        (scheduler.last, scheduler.bound, self.warps[seat].since) = (seat, scheduler.free, scheduler.free);
        self.go_on(seat, hold);
    }

    /// Lets a warp that waited for others go on at a time.
    pub(super) fn wake(&mut self, seat: usize, at: Time) {
        self.go_on(seat, Due::new(at, Reason::Barrier));
    }

    /// Moves a warp to its next instruction, which it will not issue before `hold`.
    fn go_on(&mut self, seat: usize, hold: Due) {
        let (index, warp) = (seat % self.schedulers.len(), &mut self.warps[seat]);
        warp.ready = hold;
        if hold.at.is_infinite() {
            return;
        }
        // A wait for others or for copies is charged to the instruction that waits, and not to the one after it.
        if let Some(op) = warp.next.filter(|_| hold.at > warp.since) {
            self.listener.stall(warp.seat, op.pc, hold.reason, warp.since, hold.at);
            warp.since = hold.at;
        }
        let before = warp.next.map_or(0, |op| op.address);
        warp.advance(self.work.listing);
        let scheduler = &mut self.schedulers[index];
        if let Some(op) = warp.next {
            let fetched = Due::new(self.fetcher.instruction(op.address, before, warp.since), Reason::Fetch);
            warp.ready = hold.later(fetched).later(warp.operands(op, self.work.speeds));
            scheduler.bound = scheduler.bound.min(warp.ready.at.max(scheduler.free));
            return;
        }
        scheduler.seats.retain(|&other| other != seat);
        let (end, place) = (warp.since.max(warp.served), seat / self.block_warps());
        let resident = &mut self.residents[place];
        (resident.running, resident.end) = (resident.running - 1, resident.end.max(end));
        self.end = self.end.max(end);
        if resident.running == 0 {
            let end = resident.end;
            self.start_block(place, end);
        }
    }

    fn start_block(&mut self, place: usize, free: Time) {
        let (Some(&trace), speeds) = (self.work.blocks.get(self.started), self.work.speeds) else { return };
        let (block, count) = (self.started, trace.warps.len());
        let delay = if block == 0 { speeds.launch } else { speeds.block_launch + speeds.warp_launch * count as f32 };
        (self.started, self.launcher) = (block + 1, self.launcher.max(free) + f64::from(delay));
        let barriers = trace.barriers.iter().map(|&size| BarrierState { missing: size, size, latest: 0.0 }).collect();
        self.residents.resize_with(self.residents.len().max(place + 1), Resident::default);
        self.residents[place] = Resident { running: count, end: 0.0, barriers };
        for (index, trace) in (place * count..).zip(&trace.warps) {
            let warp = Warp::new(Seat { index, block }, trace, self.work.listing, self.launcher);
            self.warps.splice(index..self.warps.len().min(index + 1), [warp]);
            let scheduler = &mut self.schedulers[index % speeds.schedulers as usize];
            scheduler.last = if scheduler.seats.is_empty() { index } else { scheduler.last };
            scheduler.seats.push(index);
            self.go_on(index, Due::new(self.launcher, Reason::Scheduler));
        }
    }
}
