//! What each kind of machine instruction does to time.

use lanescope_isa::listing::{Kind, MachineOp, Pipe};
use lanescope_isa::op::{DataFlow, Order, Scope};

use super::census::hash;
use super::ledger::{Listener, Reason, Time, Unit};
use super::memory::Way;
use super::replay::{BarrierState, Multiprocessor};
use super::trace::Target;
use super::warp::Due;

impl<L: Listener> Multiprocessor<'_, L> {
    /// Issues a warp's next instruction, and gives what holds the warp back after it.
    pub(super) fn issue(&mut self, index: usize, seat: usize, op: &MachineOp, now: Time) -> Due {
        let (speeds, scheduler) = (self.work.speeds, &mut self.schedulers[index]);
        let (after, share) =
            (|cycles: f32| now + f64::from(cycles), |cycles: f32| f64::from(cycles / speeds.schedulers as f32));
        let (pipe, mut hold) = (scheduler.pipe(op), Due::default());
        scheduler.free = after(op.cost.slots);
        self.listener.work(Unit::Issue, now, share(op.cost.slots));
        if let Some(pipe) = pipe {
            scheduler.pipes[pipe as usize] = after(op.cost.interval);
            self.listener.work(Unit::Pipe(pipe), now, share(op.cost.interval));
        }
        let reason = if pipe == Some(Pipe::Tensor) { Reason::Product } else { Reason::Arithmetic };
        let mut result = Due { at: after(op.cost.latency), reason, pipe: pipe.filter(|_| op.kind != Kind::Either) };
        let warp = &mut self.warps[seat];
        if op.kind.is_queued() {
            warp.spacing = after(op.cost.interval);
        }
        match op.kind {
            Kind::Rename | Kind::Compute(_) | Kind::Either | Kind::Register => {}
            Kind::Routine(_) => hold = result,
            Kind::Parameter(line) => {
                result = result.later(Due::new(self.fetcher.parameter(line, now), Reason::Constant))
            }
            Kind::Shuffle => {
                let served = self.memory.serve(index, now, 1.0, 1.0, self.listener);
                result = Due::new(served + f64::from(speeds.shuffle_latency), Reason::Shared);
            }
            Kind::Load | Kind::Store | Kind::Atomic | Kind::Copy => {
                result = self.access(index, seat, op, now).unwrap_or_default()
            }
            Kind::Commit => {
                if let Some((pc, issued)) = warp.copies.uncommitted.take() {
                    self.listener.copies(warp.seat, pc, issued, warp.copies.all_complete());
                }
            }
            Kind::Wait => {
                let count = warp.request(self.work.listing, op.pc).index;
                hold = Due::new(warp.copies.first_complete(count), Reason::Copy);
            }
            Kind::Barrier { arrives, waits, after_copies } => {
                let arrival = now.max(if after_copies { warp.copies.all_complete() } else { 0.0 });
                hold = self.meet(seat, op, arrives.then_some(arrival), waits);
            }
            Kind::Fence(scope) => {
                let cycles = if scope == Scope::Block { speeds.block_fence } else { speeds.device_fence };
                hold = Due::new(now.max(warp.served) + f64::from(cycles), Reason::Fence);
            }
            Kind::Branch => hold = Due::new(after(warp.branch_time(speeds)), Reason::Branch),
            Kind::Call => hold = Due::new(after(speeds.call), Reason::Branch),
        }
        op.writes.iter().for_each(|value| self.warps[seat].values[value.index()] = result);
        hold
    }

    /// When its result is there. None if no lane takes part.
    fn access(&mut self, index: usize, seat: usize, op: &MachineOp, now: Time) -> Option<Due> {
        let (speeds, warp) = (self.work.speeds, &mut self.warps[seat]);
        let request =
            Some(warp.request(self.work.listing, op.pc)).filter(|request| request.target != Target::Nothing)?;
        let operation = &self.work.program[op.pc].op;
        let flow = operation.data_flow();
        let ideal = match flow {
            DataFlow::Copy(copy) if copy.bypasses_l1 => speeds.copy,
            DataFlow::Copy(_) => speeds.cached_copy,
            _ => (request.wavefronts - request.excess).into(),
        };
        let excess = if request.excess > 0 && (self.work.mended)(op.pc) { 0 } else { request.excess };
        let wavefronts = (ideal + f32::from(excess)).max(1.0);
        if request.target == Target::Constant {
            let cycles = speeds.constant_latency + speeds.constant_replay * (wavefronts - 1.0);
            return Some(Due::new(now + f64::from(cycles), Reason::Constant));
        }
        let served = self.memory.serve(index, now, op.cost.slots.into(), wavefronts.into(), self.listener);
        let served = match flow {
            DataFlow::Copy(copy) if copy.bypasses_l1 => self.memory.look_up(request.wavefronts, served, self.listener),
            _ => served,
        };
        let due = match request.target {
            Target::Global => {
                let way = match (op.kind, flow) {
                    (Kind::Store, _) => Way::Write,
                    (Kind::Atomic, _) => Way::Atomic,
                    _ if operation.order() != Order::Weak => Way::Uncached,
                    (_, DataFlow::Copy(copy)) if copy.bypasses_l1 => Way::Uncached,
                    _ => Way::Cached,
                };
                let (lines, salt) = (warp.trace.lines_of(request), hash(warp.seat.block as u32));
                Due::new(self.memory.global(way, lines, salt, served, self.listener), Reason::Global)
            }
            Target::Local => Due::new(served + f64::from(speeds.l1_latency), Reason::Global),
            _ => Due::new(served + f64::from(speeds.shared_latency), Reason::Shared),
        };
        warp.served =
            warp.served.max(if (op.kind, request.target) == (Kind::Store, Target::Global) { due.at } else { served });
        if op.kind != Kind::Load {
            warp.stored = served + f64::from(speeds.release);
        }
        if op.kind == Kind::Copy {
            warp.copies.add(op.pc, now, due.at);
        }
        Some(due)
    }

    fn meet(&mut self, seat: usize, op: &MachineOp, arrival: Option<Time>, waits: bool) -> Due {
        let (request, warps, speeds) =
            (self.warps[seat].request(self.work.listing, op.pc), self.block_warps(), self.work.speeds);
        if request.target != Target::Barrier {
            return Due::default();
        }
        let meeting = &mut self.residents[seat / warps].barriers[request.index as usize];
        if let Some(arrival) = arrival {
            (meeting.missing, meeting.latest) = (meeting.missing.saturating_sub(1), meeting.latest.max(arrival));
        }
        let BarrierState { missing, size, latest } = *meeting;
        let opens = latest + f64::from(speeds.barrier + speeds.barrier_per_warp * size as f32);
        if missing == 0 {
            let is_here = |other: &mut (usize, u32)| (other.0 / warps, other.1) == (seat / warps, request.index);
            let woken: Vec<_> = self.waiting.extract_if(.., is_here).collect();
            woken.into_iter().for_each(|(other, _)| self.wake(other, opens));
        } else if waits {
            self.waiting.push((seat, request.index));
        }
        Due::new(
            if !waits {
                0.0
            } else if missing == 0 {
                opens
            } else {
                Time::INFINITY
            },
            Reason::Barrier,
        )
    }
}
