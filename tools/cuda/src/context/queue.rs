//! When commands are carried out.
//!
//! One command runs at a time, and as a rule within the call that submits it, so that a program gives the same results
//! on each run. A command that waits for the host *stalls*: its call returns, other commands may run, and those that
//! depend on it are queued until it has ended.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::MutexGuard;

use super::clock::{CommandId, VectorClock};
use super::copies::Transfer;
use super::launch::KernelLaunch;
use super::work::Order;
use super::{Caller, Context, Process};
use crate::Refusal;
use crate::codes::{CallError, NOT_READY, OUT_OF_MEMORY, Result};
use crate::protocol::ShimOp;

/// As on a GPU, a call blocks once this many commands are queued.
const MAX_QUEUED: usize = 4096;
/// A call blocks once this many host functions have not started, since each has a thread of the program.
const MAX_HOST_FUNCTIONS: usize = 256;
/// How often a waiting call checks whether its program is still running.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

type Action = Box<dyn FnOnce(&mut Context, &Command) + Send>;

/// What a command does when its turn has come.
pub(super) enum Task {
    /// A kernel runs on a thread of its own, so that it can stall.
    Kernel(Arc<KernelLaunch>),
    Immediate(Action),
}

impl Task {
    pub(super) fn new(action: impl FnOnce(&mut Context, &Command) + Send + 'static) -> Self {
        Self::Immediate(Box::new(action))
    }
}

/// A command that has its place in a stream.
#[derive(Clone)]
pub(super) struct Command {
    pub(super) id: CommandId,
    /// This command and all commands that happen before it.
    pub(super) clock: VectorClock,
    /// Whether the call that submits this command returns only when the command has completed.
    pub(super) is_synchronous: bool,
    /// The kernels that this one may overlap until it executes `griddepcontrol.wait`.
    pub(super) overlapped: Vec<CommandId>,
}

#[derive(Default)]
pub(super) struct Queue {
    /// The commands that have not ended, the oldest first.
    unfinished: VecDeque<CommandId>,
    /// The unfinished commands that have not started, and that `start_ready` will start.
    queued: VecDeque<(Command, Task)>,
    /// The host functions that have not started, each with the arguments of [`ShimOp::Call`].
    functions: Vec<(Command, [u64; 4])>,
    /// Whether a command is running, and has not stalled.
    pub(super) is_busy: bool,
    /// The threads that are in a call which waits for a command.
    pub(super) blocked_threads: usize,
    /// When a command last ended, or a thread began or ceased to wait.
    pub(super) last_change: Option<Instant>,
    pub(super) has_process_ended: bool,
}

impl Queue {
    fn has_completed(&self, clock: &VectorClock) -> bool {
        !self.unfinished.iter().any(|&id| clock.contains(id))
    }

    fn is_ready(&self, command: &Command) -> bool {
        self.unfinished.iter().find(|&&id| command.clock.contains(id)) == Some(&command.id)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.unfinished.is_empty()
    }
}

impl Context {
    fn append(&mut self, stream: u64, Order { after, mut overlapped }: Order, is_kernel: bool) -> Command {
        let mut before = self.streams.before_next(stream);
        before.join(&after);
        overlapped.retain(|&kernel| !self.streams.host_clock.contains(kernel));
        let (id, clock) = self.streams.append(stream, before, is_kernel);
        self.queue.unfinished.push_back(id);
        Command { id, clock, is_synchronous: false, overlapped }
    }

    /// Records that the host has synchronised with these commands.
    fn mark_synchronized(&mut self, clock: &VectorClock) {
        if self.streams.mark_synchronized(clock) {
            self.history.clear();
        }
        let host_clock = &self.streams.host_clock;
        self.guards.release(|id, _| host_clock.contains(id));
    }

    /// Implements `cudaStreamQuery` and `cudaEventQuery`.
    pub(crate) fn query(&mut self, clock: &VectorClock) -> Result {
        if !self.queue.has_completed(clock) {
            return Err(NOT_READY.into());
        }
        self.mark_synchronized(clock);
        Ok(())
    }
}

impl Process {
    pub(super) fn finish(&self, context: &mut Context, id: CommandId) {
        let queue = &mut context.queue;
        if let Some(position) = queue.unfinished.iter().position(|&unfinished| unfinished == id) {
            queue.unfinished.remove(position);
        }
        queue.last_change = Some(Instant::now());
        self.changed.notify_all();
    }

    /// Starts the queued commands that are ready, up to the first kernel. A kernel calls this again when it ends or
    /// stalls.
    pub(super) fn start_ready(self: &Arc<Self>, context: &mut Context) {
        while !context.queue.is_busy {
            let queue = &mut context.queue;
            let ready = queue.queued.iter().position(|(command, _)| queue.is_ready(command));
            let Some((command, task)) = ready.and_then(|position| queue.queued.remove(position)) else { return };
            match task {
                _ if context.fault.is_some() => {}
                Task::Kernel(kernel) => return self.start_kernel(context, command, kernel),
                Task::Immediate(action) => action(context, &command),
            }
            self.finish(context, command.id);
        }
    }

    /// Ends the process once its last connection has closed. It waits for the kernels that are running.
    pub(crate) fn end(&self) -> Option<Refusal> {
        let mut context = self.context.lock();
        let queue = &mut context.queue;
        queue.has_process_ended = true;
        let functions = queue.functions.drain(..).map(|(command, _)| command.id).collect::<Vec<_>>();
        let dropped: Vec<_> = queue.queued.drain(..).collect();
        if dropped.iter().any(|(_, task)| matches!(task, Task::Kernel(_))) {
            context.leave_unchecked("unfinished", "kernels that were still queued when the program ended".into());
        }
        let ids = dropped.iter().map(|(command, _)| command.id).chain(functions);
        for id in ids {
            self.finish(&mut context, id);
        }
        self.changed.notify_all();
        self.changed.wait_while(&mut context, |context| !context.queue.is_empty());
        context.refusal.take()
    }
}

impl Caller<'_> {
    fn wait_until(&mut self, is_done: impl Fn(&Queue) -> bool) -> Result {
        while !is_done(&self.queue) {
            if self.process.changed.wait_for(&mut self.context, POLL_INTERVAL).timed_out() && self.program.has_ended() {
                self.process.cancelled.store(true, Relaxed);
                return Err(CallError::ProgramEnded);
            }
        }
        Ok(())
    }

    /// Waits where a GPU would block the thread too. The thread counts as blocked, so a waiting kernel cannot rely on
    /// it.
    fn block_until(&mut self, is_done: impl Fn(&Queue) -> bool) -> Result {
        if is_done(&self.queue) {
            return Ok(());
        }
        self.queue.blocked_threads += 1;
        self.queue.last_change = Some(Instant::now());
        let result = self.wait_until(is_done);
        self.queue.blocked_threads -= 1;
        result
    }

    /// Adds a command to a stream, and returns its clock.
    pub(super) fn submit(&mut self, stream: u64, order: Order, task: Task) -> Result<VectorClock> {
        self.block_until(|queue| queue.queued.len() < MAX_QUEUED)?;
        self.wait_until(|queue| !queue.is_busy)?;
        let command = self.append(stream, order, matches!(task, Task::Kernel(_)));
        let clock = command.clock.clone();
        self.queue.queued.push_back((command, task));
        self.process.start_ready(&mut self.context);
        self.wait_until(|queue| !queue.is_busy || queue.has_completed(&clock))?;
        Ok(clock)
    }

    /// Runs a copy on the calling thread, once its turn has come. Only such a thread can reach pageable memory.
    pub(super) fn transfer_now(&mut self, stream: u64, order: Order, transfer: &Transfer) -> Result<VectorClock> {
        let command = Command { is_synchronous: transfer.is_host_wait, ..self.append(stream, order, false) };
        let result = self.block_until(|queue| !queue.is_busy && queue.is_ready(&command)).and_then(|()| {
            self.fault.map_or(Ok(()), |fault| Err(CallError::from(fault)))?;
            self.context.transfer(&command, transfer, Some(self.program))
        });
        self.process.finish(&mut self.context, command.id);
        self.process.start_ready(&mut self.context);
        if result.is_ok() && transfer.is_host_wait {
            self.mark_synchronized(&command.clock);
        }
        result.map(|()| command.clock)
    }

    /// Implements `cudaStreamSynchronize` and `cudaEventSynchronize`.
    pub(crate) fn synchronize(&mut self, clock: &VectorClock) -> Result {
        self.block_until(|queue| queue.has_completed(clock))?;
        self.mark_synchronized(clock);
        Ok(())
    }

    /// Implements `cudaDeviceSynchronize`.
    pub(crate) fn synchronize_device(&mut self) -> Result {
        self.synchronize(&self.streams.all())
    }

    /// Enqueues a host function. `call` has its address and three arguments, and a new thread of the program will call
    /// it.
    pub(super) fn add_host_function(&mut self, stream: u64, order: Order, call: [u64; 4]) -> Result<VectorClock> {
        self.block_until(|queue| queue.functions.len() < MAX_HOST_FUNCTIONS)?;
        if self.program.request(ShimOp::Spawn, &[])? == 0 {
            return Err(OUT_OF_MEMORY.into());
        }
        let command = self.append(stream, order, false);
        self.queue.functions.push((command.clone(), call));
        Ok(command.clock)
    }

    /// Calls a function of the program, which may make calls of its own. `call` has its address and three arguments.
    pub(crate) fn call_back(&mut self, call: [u64; 4]) -> Result<u64> {
        let program = self.program;
        MutexGuard::unlocked(&mut self.context, || program.request(ShimOp::Call, &call))
    }

    /// Runs the first host function that is ready, on the thread that `add_host_function` has started.
    pub(crate) fn run_host_function(&mut self) -> Result {
        let ready = |queue: &Queue| queue.functions.iter().position(|(command, _)| queue.is_ready(command));
        self.block_until(|queue| ready(queue).is_some())?;
        let Some((command, call)) = ready(&self.queue).map(|position| self.queue.functions.remove(position)) else {
            return Ok(());
        };
        self.mark_maybe_synchronized(&command.clock, "a host function");
        let result = self.protect_pages().and_then(|()| self.call_back(call));
        self.process.finish(&mut self.context, command.id);
        self.process.start_ready(&mut self.context);
        result.map(drop)
    }
}
