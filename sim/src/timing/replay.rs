//! The simulation of one multiprocessor, from the launch until its last block ends.
//!
//! Time jumps from issue to issue. Each warp scheduler keeps a lower bound on the time of its next issue. The scheduler
//! with the lowest bound picks a warp and so learns its exact time, and it issues if no other bound is lower. The
//! shared units therefore see requests in the order of time.

use lanescope_isa::listing::{Kind, MachineOp, Pipe, Region};
use lanescope_isa::{Pc, Program, Speeds};

use super::dispatcher::Dispatcher;
use super::fetch::InstructionCache;
use super::memory::MemoryPipeline;
use super::profile::{Cycles, ReplayListener, StallReason, WarpSlot};
use super::trace::BlockTrace;
use super::warp::{Readiness, Warp};

#[derive(Clone, Copy)]
pub(super) struct ReplayedBlock<'a> {
    pub(super) trace: &'a BlockTrace,
    /// It changes the tags of the trace's cache lines, if the trace is that of another block.
    pub(super) salt: u32,
}

/// The code, the hardware constants and the traces of a replay.
#[derive(Clone, Copy)]
pub(super) struct ReplayInput<'a> {
    pub(super) program: &'a Program,
    /// The code that the traces go through.
    pub(super) regions: &'a [Region],
    /// How many values that code has.
    pub(super) values: usize,
    pub(super) speeds: &'a Speeds,
    /// The blocks, in the order in which they start.
    pub(super) blocks: &'a [ReplayedBlock<'a>],
    /// The number of blocks that fit the multiprocessor at once.
    pub(super) resident_blocks: usize,
    /// Whether the blocks come in clusters.
    pub(super) has_clusters: bool,
    /// Whether to replay an instruction as if it had no bank conflicts.
    pub(super) ignores_conflicts: &'a dyn Fn(Pc) -> bool,
}

#[derive(Clone, Default)]
pub(super) struct Scheduler {
    /// The time at which the scheduler can issue again.
    pub(super) free_at: Cycles,
    /// For each arithmetic pipe, the time at which it can take another instruction.
    pub(super) pipes_free_at: [Cycles; Pipe::COUNT],
    /// The time until which the tensor pipe is busy with `wgmma`s.
    pub(super) wgmma_ends_at: Cycles,
    /// The slots of the scheduler's warps that have not ended, the youngest warp first.
    slots: Vec<usize>,
    /// The slot of the warp that issued last. The scheduler stays with that warp until it stalls.
    current_slot: usize,
    /// A lower bound on the time of the next issue.
    next_issue_bound: Cycles,
}

/// The block that occupies one of the multiprocessor's block slots.
#[derive(Default)]
pub(super) struct ResidentBlock {
    running_warps: usize,
    /// The time at which the block's launch began.
    start: Cycles,
    /// The latest time at which one of the block's warps has ended.
    end: Cycles,
    pub(super) barriers: Vec<BarrierPhase>,
}

/// One use of a barrier, or one phase of an `mbarrier`.
pub(super) struct BarrierPhase {
    pub(super) expected_arrivals: u32,
    pub(super) pending_arrivals: u32,
    pub(super) last_arrival: Cycles,
}

/// A warp that waits at a barrier for other warps.
pub(super) struct WaitingWarp {
    pub(super) slot: usize,
    /// An index into the [`ResidentBlock::barriers`] of the warp's block.
    pub(super) phase: u32,
}

pub(super) struct Multiprocessor<'a, L> {
    pub(super) input: ReplayInput<'a>,
    pub(super) schedulers: Vec<Scheduler>,
    /// The warps, by warp slot. The warps of one block have consecutive slots.
    pub(super) warps: Vec<Warp<'a>>,
    pub(super) resident_blocks: Vec<ResidentBlock>,
    pub(super) waiting: Vec<WaitingWarp>,
    pub(super) memory: MemoryPipeline<'a>,
    pub(super) instruction_cache: InstructionCache<'a>,
    pub(super) listener: &'a mut L,
    pub(super) dispatcher: Dispatcher<'a>,
    end: Cycles,
}

impl Scheduler {
    /// The pipe that an instruction would take.
    pub(super) fn pipe(&self, op: &MachineOp) -> Option<Pipe> {
        match op.kind {
            Kind::Compute(pipe) | Kind::Routine(pipe) => Some(pipe),
            Kind::Either if self.pipes_free_at[Pipe::Multiply as usize] <= self.pipes_free_at[Pipe::Logic as usize] => {
                Some(Pipe::Multiply)
            }
            Kind::Either => Some(Pipe::Logic),
            _ => None,
        }
    }
}

impl<'a, L: ReplayListener> Multiprocessor<'a, L> {
    pub(super) fn new(input: ReplayInput<'a>, memory: MemoryPipeline<'a>, listener: &'a mut L) -> Self {
        let active_fraction = memory.sharing.active_fraction;
        Self {
            input,
            schedulers: vec![Scheduler::default(); input.speeds.schedulers as usize],
            warps: Vec::new(),
            resident_blocks: Vec::new(),
            waiting: Vec::new(),
            memory,
            instruction_cache: InstructionCache::new(input.speeds, active_fraction),
            listener,
            dispatcher: Dispatcher::new(input, active_fraction),
            end: 0.0,
        }
    }

    pub(super) fn block_warps(&self) -> usize {
        self.input.blocks[0].trace.warps.len()
    }

    /// Replays all blocks, and returns the cycles that they take.
    pub(super) fn run(&mut self) -> Cycles {
        for block_slot in 0..self.input.resident_blocks {
            self.start_block(block_slot, 0.0);
        }
        loop {
            let bounds = self.schedulers.iter().map(|scheduler| scheduler.next_issue_bound).enumerate();
            let (scheduler_index, lowest_bound) =
                bounds.fold((0, Cycles::INFINITY), |lowest, next| if next.1 < lowest.1 { next } else { lowest });
            if lowest_bound.is_infinite() {
                let Some(waiter) = self.waiting.pop() else {
                    return self.end.max(self.memory.drained_at()) - self.dispatcher.idle_cycles();
                };
                // The listing can order a wait before an arrival that preceded it in the run. Waking a warp breaks the
                // deadlock that results.
                let now = self.schedulers.iter().map(|scheduler| scheduler.free_at).fold(0.0, Cycles::max);
                self.wake(waiter.slot, now);
                continue;
            }
            let (slot, start) = self.select_warp(scheduler_index);
            self.schedulers[scheduler_index].next_issue_bound = start;
            if start.is_finite() && self.schedulers.iter().all(|other| other.next_issue_bound >= start) {
                self.step(scheduler_index, slot, start);
            }
        }
    }

    /// The time at which the unit that an instruction needs can take it.
    fn unit_ready(&self, scheduler_index: usize, op: &MachineOp) -> Readiness {
        let scheduler = &self.schedulers[scheduler_index];
        match (scheduler.pipe(op), op.kind) {
            (Some(Pipe::Tensor), _) => {
                Readiness::new(scheduler.pipes_free_at[Pipe::Tensor as usize], StallReason::TensorPipe)
            }
            (Some(pipe), _) => Readiness::new(scheduler.pipes_free_at[pipe as usize], StallReason::ArithmeticPipe),
            (_, kind) if kind.is_queued() => {
                Readiness::new(self.memory.queue_free_at(scheduler_index), StallReason::MemoryQueue)
            }
            _ => Readiness::default(),
        }
    }

    /// The slot of the warp that a scheduler can issue first, and the time of that issue. Among warps that are ready,
    /// the policy is greedy-then-youngest, as Huerta et al. found in "Analyzing Modern NVIDIA GPU cores" (2025).
    fn select_warp(&self, scheduler_index: usize) -> (usize, Cycles) {
        let scheduler = &self.schedulers[scheduler_index];
        let mut best = (0, Cycles::INFINITY);
        let current = (!scheduler.slots.is_empty()).then_some(&scheduler.current_slot);
        for &slot in current.into_iter().chain(&scheduler.slots) {
            let warp = &self.warps[slot];
            let Some(op) = warp.next.filter(|_| warp.ready.at < best.1) else { continue };
            let start = warp.ready.at.max(self.unit_ready(scheduler_index, op).at);
            if start <= scheduler.free_at {
                return (slot, scheduler.free_at);
            } else if start < best.1 {
                best = (slot, start);
            }
        }
        best
    }

    /// Issues a warp's next instruction at `start`. The wait until then is charged first to the warp's own dependences,
    /// then to the unit, and the rest to the scheduler.
    fn step(&mut self, scheduler_index: usize, slot: usize, start: Cycles) {
        let warp = &self.warps[slot];
        let Some(op) = warp.next else { return };
        let mut from = warp.charged_until;
        let waits = [warp.ready, self.unit_ready(scheduler_index, op), Readiness::new(start, StallReason::Scheduler)];
        for Readiness { at, reason, .. } in waits {
            if at > from {
                self.listener.stall(warp.slot, op.pc, reason, from, at);
                from = at;
            }
        }
        self.listener.issue(warp.slot, start);
        if let signal @ 1.. = warp.request(op).signal {
            self.listener.signal(warp.slot, signal, start);
        }
        let resume = self.issue(scheduler_index, slot, op, start);
        let scheduler = &mut self.schedulers[scheduler_index];
        scheduler.current_slot = slot;
        scheduler.next_issue_bound = scheduler.free_at;
        self.warps[slot].charged_until = scheduler.free_at;
        self.advance_warp(slot, resume);
    }

    /// Releases a warp from a barrier.
    pub(super) fn wake(&mut self, slot: usize, at: Cycles) {
        self.advance_warp(slot, Readiness::new(at, StallReason::Barrier));
    }

    /// Moves a warp to its next instruction, which it will not issue before `resume`.
    fn advance_warp(&mut self, slot: usize, resume: Readiness) {
        let scheduler_index = slot % self.schedulers.len();
        let warp = &mut self.warps[slot];
        warp.ready = resume;
        if resume.at.is_infinite() {
            return;
        }
        // A wait at a barrier or for copies is charged to the instruction that waits, and not to its successor.
        if let Some(op) = warp.next.filter(|_| resume.at > warp.charged_until) {
            self.listener.stall(warp.slot, op.pc, resume.reason, warp.charged_until, resume.at);
            warp.charged_until = resume.at;
        }
        let previous_address = warp.next.map_or(0, |op| op.address);
        warp.advance(self.input.regions);
        let scheduler = &mut self.schedulers[scheduler_index];
        if let Some(op) = warp.next {
            let arrival = self.instruction_cache.fetch(op.address, previous_address, warp.charged_until);
            let fetched = Readiness::new(arrival, StallReason::Fetch);
            warp.ready = resume.later(fetched).later(warp.operands_ready(op, self.input.speeds));
            scheduler.next_issue_bound = scheduler.next_issue_bound.min(warp.ready.at.max(scheduler.free_at));
            return;
        }
        scheduler.slots.retain(|&other| other != slot);
        let end = warp.charged_until.max(warp.requests_served);
        let block_slot = slot / self.block_warps();
        let resident = &mut self.resident_blocks[block_slot];
        resident.running_warps -= 1;
        resident.end = resident.end.max(end);
        self.end = self.end.max(end);
        if resident.running_warps == 0 {
            let end = resident.end;
            self.dispatcher.retire(resident.start..end);
            self.start_block(block_slot, end);
        }
    }

    /// Starts the next block, if there is one, in a block slot that is empty from `free_at` on.
    fn start_block(&mut self, block_slot: usize, free_at: Cycles) {
        let block = self.dispatcher.started_blocks;
        let Some(&ReplayedBlock { trace, .. }) = self.input.blocks.get(block) else { return };
        let speeds = self.input.speeds;
        let warp_count = trace.warps.len();
        let launch = self.dispatcher.start(warp_count, free_at);
        let new_phase =
            |&arrivals| BarrierPhase { expected_arrivals: arrivals, pending_arrivals: arrivals, last_arrival: 0.0 };
        let barriers = trace.barriers.iter().map(new_phase).collect();
        self.resident_blocks.resize_with(self.resident_blocks.len().max(block_slot + 1), ResidentBlock::default);
        self.resident_blocks[block_slot] =
            ResidentBlock { running_warps: warp_count, start: launch.start, end: 0.0, barriers };
        for (slot, trace) in (block_slot * warp_count..).zip(&trace.warps) {
            let warp = Warp::new(WarpSlot { index: slot, block }, trace, self.input.values, launch.end);
            if slot < self.warps.len() {
                self.warps[slot] = warp;
            } else {
                self.warps.push(warp);
            }
            let scheduler = &mut self.schedulers[slot % speeds.schedulers as usize];
            if scheduler.slots.is_empty() {
                scheduler.current_slot = slot;
            }
            scheduler.slots.insert(0, slot);
            self.advance_warp(slot, Readiness::new(launch.end, StallReason::Scheduler));
        }
    }
}
