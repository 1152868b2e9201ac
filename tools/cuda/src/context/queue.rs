//! When commands are carried out.
//!
//! One runs at a time, and as a rule within the call that asks for it, so that a program gives the same results on each
//! run. A command that waits for the host *stalls*: its call returns, others may run, and those that depend on it are
//! queued until it has ended.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::MutexGuard;

use super::clock::{Clock, Stamp};
use super::copies::Transfer;
use super::launch::Kernel;
use super::{Caller, Context, Process};
use crate::Refusal;
use crate::codes::{NOT_READY, OUT_OF_MEMORY, Result, Stop};
use crate::protocol::Verb;

/// As on a GPU, a call waits once so many commands are queued.
const MAX_QUEUED: usize = 4096;
/// How often a call that waits looks whether its program is still there.
const LOOK_PERIOD: Duration = Duration::from_millis(100);

pub(super) enum Work {
    Kernel(Box<Kernel>),
    Transfer(Transfer),
    /// It takes down the device's time.
    Mark(Arc<OnceLock<f64>>),
}

/// A command that has its place in a stream.
#[derive(Clone)]
pub(super) struct Command {
    pub(super) stamp: Stamp,
    /// It and all that it waits for.
    pub(super) clock: Clock,
    /// Whether its call returns only when it is over.
    pub(super) is_awaited: bool,
}

#[derive(Default)]
pub(super) struct Queue {
    /// The commands that have not ended, the oldest first.
    unfinished: VecDeque<Stamp>,
    /// Those of them that no call is waiting to start.
    queued: VecDeque<(Command, Work)>,
    /// The host functions that have not started, each with the arguments of [`Verb::Call`].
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
    fn is_over(&self, clock: &Clock) -> bool {
        !self.unfinished.iter().any(|&stamp| clock.has(stamp))
    }

    fn is_ready(&self, command: &Command) -> bool {
        self.unfinished.iter().find(|&&stamp| command.clock.has(stamp)) == Some(&command.stamp)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.unfinished.is_empty()
    }
}

impl Context {
    fn append(&mut self, stream: u64, after: &Clock) -> Command {
        let mut before = self.streams.before_next(stream);
        before.join(after);
        let (stamp, clock) = self.streams.append(stream, before);
        self.queue.unfinished.push_back(stamp);
        Command { stamp, clock, is_awaited: false }
    }

    /// Notes that the host knows these commands to be over.
    fn awaited(&mut self, clock: &Clock) {
        if self.streams.awaited(clock) {
            self.history.clear();
        }
        let host = &self.streams.host;
        self.guards.release(|stamp, _| host.has(stamp));
    }

    /// `cudaStreamQuery` and `cudaEventQuery`
    pub(crate) fn query(&mut self, clock: &Clock) -> Result {
        Ok(self.queue.is_over(clock).then(|| self.awaited(clock)).ok_or(NOT_READY)?)
    }
}

impl Process {
    pub(super) fn finish(&self, context: &mut Context, stamp: Stamp) {
        let queue = &mut context.queue;
        if let Some(position) = queue.unfinished.iter().position(|&own| own == stamp) {
            queue.unfinished.remove(position);
        }
        queue.last_change = Some(Instant::now());
        self.changed.notify_all();
    }

    /// Starts the queued commands that are ready, until one is a kernel. That calls this again when it ends or stalls.
    pub(super) fn start_ready(self: &Arc<Self>, context: &mut Context) {
        while !context.queue.is_busy {
            let queue = &mut context.queue;
            let ready = queue.queued.iter().position(|(command, _)| queue.is_ready(command));
            let Some((command, work)) = ready.and_then(|position| queue.queued.remove(position)) else { return };
            match work {
                _ if context.fault.is_some() => {}
                Work::Kernel(kernel) => return self.start_kernel(context, command, *kernel),
                Work::Transfer(transfer) => _ = context.transfer(&command, transfer, None),
                Work::Mark(time) => _ = time.set(context.time),
            }
            self.finish(context, command.stamp);
        }
    }

    /// Ends the process once its last connection has closed. It waits for the kernels that are running.
    pub(crate) fn end(&self) -> Option<Refusal> {
        let mut context = self.context.lock();
        let queue = &mut context.queue;
        queue.has_process_ended = true;
        let functions = queue.functions.drain(..).map(|(command, _)| command.stamp).collect::<Vec<_>>();
        let dropped: Vec<_> = queue.queued.drain(..).collect();
        if dropped.iter().any(|(_, work)| matches!(work, Work::Kernel(_))) {
            context.leave_unchecked("unfinished", "kernels that were still queued when the program ended".into());
        }
        let stamps = dropped.iter().map(|(command, _)| command.stamp).chain(functions);
        stamps.for_each(|stamp| self.finish(&mut context, stamp));
        self.changed.notify_all();
        self.changed.wait_while(&mut context, |context| !context.queue.is_empty());
        context.refusal.take()
    }
}

impl Caller<'_> {
    fn wait_until(&mut self, is_done: impl Fn(&Queue) -> bool) -> Result {
        while !is_done(&self.queue) {
            if self.process.changed.wait_for(&mut self.context, LOOK_PERIOD).timed_out() && self.program.has_ended() {
                self.process.cancelled.store(true, Relaxed);
                return Err(Stop::Gone);
            }
        }
        Ok(())
    }

    /// The same where a GPU would keep the thread waiting too, so that a kernel cannot count on it meanwhile.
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

    /// Adds a command to a stream, and gives its clock. It also waits for `after`.
    pub(super) fn submit(&mut self, stream: u64, after: &Clock, work: Work) -> Result<Clock> {
        self.block_until(|queue| queue.queued.len() < MAX_QUEUED)?;
        self.wait_until(|queue| !queue.is_busy)?;
        let command = self.append(stream, after);
        let clock = command.clock.clone();
        self.queue.queued.push_back((command, work));
        self.process.start_ready(&mut self.context);
        self.wait_until(|queue| !queue.is_busy || queue.is_over(&clock))?;
        Ok(clock)
    }

    /// Carries out a command that needs the calling thread, which therefore waits for it.
    pub(super) fn perform(&mut self, stream: u64, transfer: Transfer) -> Result {
        let command = Command { is_awaited: true, ..self.append(stream, &Clock::default()) };
        let result = self.block_until(|queue| !queue.is_busy && queue.is_ready(&command)).and_then(|()| {
            self.fault.map_or(Ok(()), |fault| Err(Stop::from(fault)))?;
            self.context.transfer(&command, transfer, Some(self.program))
        });
        self.process.finish(&mut self.context, command.stamp);
        self.process.start_ready(&mut self.context);
        result.map(|()| self.awaited(&command.clock))
    }

    /// `cudaStreamSynchronize` and `cudaEventSynchronize`
    pub(crate) fn wait_for(&mut self, clock: &Clock) -> Result {
        self.block_until(|queue| queue.is_over(clock))?;
        self.awaited(clock);
        Ok(())
    }

    /// `cudaDeviceSynchronize`
    pub(crate) fn wait_for_all(&mut self) -> Result {
        self.wait_for(&self.streams.all())
    }

    /// Lets a thread of the program call a function with three arguments, when the stream has come that far.
    pub(crate) fn add_host_function(&mut self, stream: u64, call: [u64; 4]) -> Result {
        self.block_until(|queue| queue.functions.len() < 256)?;
        if self.program.ask(Verb::Spawn, &[])? == 0 {
            return Err(OUT_OF_MEMORY.into());
        }
        let command = self.append(stream, &Clock::default());
        self.queue.functions.push((command, call));
        Ok(())
    }

    /// The part of the thread that was started for a host function. It takes whichever is ready first.
    pub(crate) fn run_host_function(&mut self) -> Result {
        let ready = |queue: &Queue| queue.functions.iter().position(|(command, _)| queue.is_ready(command));
        self.block_until(|queue| ready(queue).is_some())?;
        let Some((command, call)) = ready(&self.queue).map(|position| self.queue.functions.remove(position)) else {
            return Ok(());
        };
        self.publish(&command.clock, "a host function");
        let program = self.program;
        let result = self
            .protect_pages()
            .and_then(|()| MutexGuard::unlocked(&mut self.context, || program.ask(Verb::Call, &call)));
        self.process.finish(&mut self.context, command.stamp);
        self.process.start_ready(&mut self.context);
        result.map(drop)
    }
}
