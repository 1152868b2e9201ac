//! The issue of one machine instruction: the units that it occupies, and the time at which its result is ready.

use lanescope_isa::Space;
use lanescope_isa::listing::{Kind, MachineOp, Pipe};
use lanescope_isa::op::{Barrier, BarrierKind, DataFlow, Op, Order, ProxyFence, Queue, Scope};

use super::memory::GlobalAccessKind;
use super::profile::{Cycles, ReplayListener, StallReason, Unit};
use super::replay::{Multiprocessor, WaitingWarp};
use super::trace::Target;
use super::warp::Readiness;

fn is_generic(operation: &Op) -> bool {
    operation.data_flow().address().is_some_and(|address| address.space == Space::Generic)
}

impl<L: ReplayListener> Multiprocessor<'_, L> {
    /// Issues a warp's next instruction, and returns the earliest time at which the warp may issue again.
    pub(super) fn issue(&mut self, scheduler_index: usize, slot: usize, op: &MachineOp, now: Cycles) -> Readiness {
        let speeds = self.input.speeds;
        let scheduler = &mut self.schedulers[scheduler_index];
        let after = |cycles: f32| now + f64::from(cycles);
        let per_scheduler = |cycles: f32| f64::from(cycles / speeds.schedulers as f32);
        let pipe = scheduler.pipe(op);
        let mut resume = Readiness::default();
        let is_held_up = pipe == Some(Pipe::Multiply) && now < scheduler.wgmma_ends_at;
        let delay = if is_held_up { op.cost.interval * (speeds.multiply_beside_wgmma - 1.0) } else { 0.0 };
        scheduler.free_at = after(op.cost.slots + delay);
        self.listener.busy(Unit::Issue, now, per_scheduler(op.cost.slots));
        if let Some(pipe) = pipe {
            scheduler.pipes_free_at[pipe as usize] = after(op.cost.interval + delay);
            self.listener.busy(Unit::Pipe(pipe), now, per_scheduler(op.cost.interval));
        }
        let reason = if pipe == Some(Pipe::Tensor) { StallReason::Mma } else { StallReason::Arithmetic };
        let mut result =
            Readiness { at: after(op.cost.latency), reason, pipe: pipe.filter(|_| op.kind != Kind::Either) };
        let warp = &mut self.warps[slot];
        if op.kind.is_queued() {
            warp.next_request_at = after(op.cost.interval);
        }
        match op.kind {
            Kind::Rename | Kind::Compute(_) | Kind::Either | Kind::Register => {}
            Kind::BlockIndex => result.at += self.memory.read_constant(now, 1.0) - now,
            Kind::Routine(_) => resume = result,
            Kind::Parameter => {
                let arrival = Readiness::new(self.dispatcher.parameters_arrive, StallReason::Constant);
                // A load into a uniform register has no scoreboard, and so the warp itself is held up by the miss.
                if op.control.is_some_and(|control| control.result_scoreboard.is_none()) {
                    resume = arrival;
                } else {
                    result.at += self.memory.read_constant(now, 1.0) - now;
                }
                result = result.later(arrival);
            }
            Kind::Shuffle => {
                let served = self.memory.serve(scheduler_index, now, 1.0, 1.0, self.listener);
                result = Readiness::new(served + f64::from(speeds.shuffle_latency), StallReason::Shared);
            }
            Kind::Load | Kind::Store | Kind::Atomic | Kind::Copy => {
                result = self.access(scheduler_index, slot, op, now).unwrap_or_default()
            }
            Kind::BulkCopy => self.bulk_copy(slot, op, now),
            Kind::Product => {
                // The warp goes on as soon as the pipe has taken the `wgmma`.
                let free_at = &mut scheduler.pipes_free_at[Pipe::Tensor as usize];
                let start = free_at.max(now);
                *free_at = start + f64::from(op.cost.interval);
                self.listener.busy(Unit::Pipe(Pipe::Tensor), start, per_scheduler(op.cost.interval));
                warp.queues[Queue::Products as usize].add(op.pc, start, *free_at + f64::from(op.cost.latency));
                scheduler.wgmma_ends_at = *free_at;
                resume = Readiness::new(start, StallReason::TensorPipe);
                result = Readiness::default();
            }
            Kind::Commit(queue) => {
                for queue in queue.with_implied() {
                    warp.queues[queue as usize].commit();
                }
                let operations = &mut warp.queues[queue as usize];
                if let Some((pc, issued)) = operations.uncommitted.take() {
                    self.listener.copies(warp.slot, pc, issued, operations.completion_of_all());
                }
            }
            Kind::Wait(queue, pending) => {
                let reason = if queue == Queue::Products { StallReason::Mma } else { StallReason::Copy };
                resume = Readiness::new(warp.queues[queue as usize].completion_but_for(pending), reason);
            }
            Kind::Barrier { arrives, waits, after_copies } => {
                let copies = &warp.queues[Queue::Copies as usize];
                let arrival = now.max(if after_copies { copies.completion_of_all() } else { 0.0 });
                let request = warp.request(op);
                let arrival = match self.input.program[op.pc].op {
                    Op::Barrier(Barrier { kind: BarrierKind::ClusterArrive { relaxed: false }, .. }) => {
                        arrival.max(warp.writes_done) + f64::from(speeds.cluster_release)
                    }
                    _ if request.is_remote => arrival + f64::from(speeds.peer_latency) / 2.0,
                    _ => arrival,
                };
                if request.target == Target::Barrier {
                    resume = self.barrier(slot, op, request.index, arrives.then_some(arrival), waits);
                }
                if waits && matches!(self.input.program[op.pc].op, Op::Mbarrier(..)) {
                    result = Readiness::new(after(speeds.shared_latency), StallReason::Barrier);
                }
            }
            Kind::Fence(Scope::Block) => {
                resume =
                    Readiness::new(now.max(warp.requests_served) + f64::from(speeds.block_fence), StallReason::Fence);
            }
            Kind::Fence(_) => {
                let cycles = f64::from(speeds.device_fence) + self.memory.fence_contention();
                resume = Readiness::new(now.max(warp.requests_served) + cycles, StallReason::Fence);
                self.memory.invalidate_l1();
            }
            // A tensor map that the kernel has made must have reached the L2 cache.
            Kind::LightFence if matches!(self.input.program[op.pc].op, Op::ProxyFence(ProxyFence::TensorMap)) => {
                resume = Readiness::new(after(speeds.atomic_latency), StallReason::Fence);
            }
            Kind::LightFence => {
                resume =
                    Readiness::new(now.max(warp.requests_served) + f64::from(speeds.light_fence), StallReason::Fence);
            }
            Kind::Branch => resume = Readiness::new(after(warp.branch_time(speeds)), StallReason::Branch),
            Kind::Call => resume = Readiness::new(after(speeds.call), StallReason::Branch),
        }
        let warp = &mut self.warps[slot];
        // Whatever else needs a scoreboard takes about as long as a trip through the memory pipe.
        if op.control.is_some() && matches!(op.kind, Kind::Barrier { .. } | Kind::LightFence) {
            result = result.later(Readiness::new(after(speeds.shared_latency), StallReason::Barrier));
        }
        if warp.detour.latency > 0 && warp.ends_visit() {
            let detour = std::mem::take(&mut warp.detour);
            self.schedulers[scheduler_index].free_at += f64::from(detour.slots);
            self.listener.busy(Unit::Issue, now, per_scheduler(detour.slots.into()));
            resume = Readiness::new(resume.at.max(now) + f64::from(detour.latency), StallReason::Arithmetic);
        }
        let operands_read = after(speeds.release).max(if op.kind.is_queued() { warp.operands_read } else { 0.0 });
        warp.expect(op, now, result, Readiness::new(operands_read, StallReason::MemoryQueue));
        resume
    }

    /// Sends a request down the memory pipeline, and returns when its result is ready, or `None` if no lane takes part.
    fn access(&mut self, scheduler_index: usize, slot: usize, op: &MachineOp, now: Cycles) -> Option<Readiness> {
        let speeds = self.input.speeds;
        let warp = &mut self.warps[slot];
        let request = warp.request(op);
        if request.target == Target::Nothing {
            return None;
        }
        let operation = &self.input.program[op.pc].op;
        // A spill has the place of some other instruction.
        let flow = Some(operation.data_flow()).filter(|_| op.kind == Kind::Copy);
        let ideal = match flow {
            Some(DataFlow::Copy(copy)) if copy.bypasses_l1 => speeds.copy,
            Some(DataFlow::Copy(_)) => speeds.cached_copy,
            _ => (request.wavefronts - request.excess).into(),
        };
        let excess = if request.excess > 0 && (self.input.ignores_conflicts)(op.pc) { 0 } else { request.excess };
        let wavefronts = (ideal + f32::from(excess)).max(1.0);
        if request.target == Target::Constant {
            let cycles = speeds.constant_latency + speeds.constant_replay * (wavefronts - 1.0);
            let start = self.memory.read_constant(now, wavefronts);
            return Some(Readiness::new(start + f64::from(cycles), StallReason::Constant));
        }
        let served = self.memory.serve(scheduler_index, now, op.cost.slots.into(), wavefronts.into(), self.listener);
        // Copies queue for their passes. Meanwhile they hold back their warp's loads, but no registers and no barrier.
        let sent = match flow {
            Some(DataFlow::Copy(copy)) if copy.bypasses_l1 => {
                let mapped = self.memory.map_copy_lines(request.wavefronts, served, self.listener);
                warp.next_load_at = mapped - f64::from(speeds.copy_queue);
                mapped
            }
            // A generic address goes the way of a global one, even if it turns out to be shared.
            _ if request.target == Target::Shared && is_generic(operation) => {
                self.memory.map_copy_lines(request.wavefronts, now, self.listener).max(served)
            }
            _ => served,
        };
        let ready = match request.target {
            Target::Global => {
                let access_kind = match (op.kind, flow) {
                    (Kind::Store, _) => GlobalAccessKind::Write,
                    (Kind::Atomic, _) => GlobalAccessKind::Atomic,
                    _ if operation.order() != Order::Weak => GlobalAccessKind::UncachedRead,
                    (_, Some(DataFlow::Copy(copy))) if copy.bypasses_l1 => GlobalAccessKind::UncachedRead,
                    _ => GlobalAccessKind::CachedRead,
                };
                let lines = warp.trace.lines_of(request);
                let salt = self.input.blocks[warp.slot.block].salt;
                let completion = self.memory.access_global(access_kind, lines, salt, sent, self.listener);
                Readiness::new(completion, StallReason::Global)
            }
            Target::Peer => Readiness::new(served + f64::from(speeds.peer_latency), StallReason::Shared),
            Target::Local if op.kind == Kind::Store => {
                Readiness::new(self.memory.write_local(request.wavefronts, served, self.listener), StallReason::Global)
            }
            Target::Local => Readiness::new(served + f64::from(speeds.l1_latency), StallReason::Global),
            _ => Readiness::new(sent + f64::from(speeds.shared_latency), StallReason::Shared),
        };
        if matches!(
            (op.kind, request.target),
            (Kind::Store | Kind::Atomic, Target::Global) | (Kind::Store, Target::Local)
        ) {
            self.memory.hold_up_until_buffered(scheduler_index);
        }
        let is_global_store = op.kind == Kind::Store && request.target == Target::Global;
        warp.requests_served = warp.requests_served.max(if is_global_store { ready.at } else { served });
        if is_global_store {
            warp.writes_done = self.memory.writes_done() + f64::from(speeds.atomic_latency);
        }
        warp.operands_read = served + f64::from(speeds.release);
        if op.kind != Kind::Load {
            warp.registers_released = served + f64::from(speeds.release);
        }
        if op.kind == Kind::Copy {
            warp.queues[Queue::Copies as usize].add(op.pc, now, ready.at);
        }
        Some(ready)
    }

    /// Gives a bulk copy to the copy engine. Its completion is an arrival at its phase, or ends a wait for its group.
    fn bulk_copy(&mut self, slot: usize, op: &MachineOp, now: Cycles) {
        let request = self.warps[slot].request(op);
        let Op::CopyBulk(copy) = &self.input.program[op.pc].op else { return };
        if request.target != Target::Bulk {
            return;
        }
        let [read, complete] = self.memory.copy_bulk(copy, request, now, self.listener);
        let warp = &mut self.warps[slot];
        if copy.is_store() {
            warp.queues[Queue::BulkReads as usize].add(op.pc, now, read);
            return warp.queues[Queue::Bulk as usize].add(op.pc, now, complete);
        }
        self.listener.copies(warp.slot, op.pc, now, complete);
        if let Some(phase) = request.index.checked_sub(1) {
            self.barrier(slot, op, phase, Some(complete), false);
        }
    }

    /// Counts a warp's arrival at a barrier phase, and wakes the waiting warps if the arrival completes the phase.
    ///
    /// Returns when the warp may go on. That time is infinite if the warp waits and other warps have yet to arrive.
    fn barrier(&mut self, slot: usize, op: &MachineOp, index: u32, arrival: Option<Cycles>, waits: bool) -> Readiness {
        let block_warps = self.block_warps();
        let block_slot = slot / block_warps;
        let phase = &mut self.resident_blocks[block_slot].barriers[index as usize];
        if let Some(arrival) = arrival {
            phase.pending_arrivals = phase.pending_arrivals.saturating_sub(1);
            phase.last_arrival = phase.last_arrival.max(arrival);
        }
        let completion = if phase.pending_arrivals == 0 {
            let speeds = self.input.speeds;
            let latency = match self.input.program[op.pc].op {
                Op::Barrier(Barrier { kind: BarrierKind::ClusterArrive { .. } | BarrierKind::ClusterWait, .. }) => {
                    speeds.cluster_barrier
                }
                Op::Barrier(_) => speeds.barrier + speeds.barrier_per_warp * phase.expected_arrivals as f32,
                _ => speeds.mbarrier,
            };
            let completion = phase.last_arrival + f64::from(latency);
            let waits_here =
                |waiter: &mut WaitingWarp| waiter.slot / block_warps == block_slot && waiter.phase == index;
            let woken: Vec<_> = self.waiting.extract_if(.., waits_here).collect();
            for waiter in woken {
                self.wake(waiter.slot, completion);
            }
            completion
        } else {
            if waits {
                self.waiting.push(WaitingWarp { slot, phase: index });
            }
            Cycles::INFINITY
        };
        Readiness::new(if waits { completion } else { 0.0 }, StallReason::Barrier)
    }
}
