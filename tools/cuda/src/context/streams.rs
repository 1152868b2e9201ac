//! Streams and events, and which commands they order. The rules are those of the runtime API's reference, under "Stream
//! synchronization behavior".

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, OnceLock};

use super::capture::Frontier;
use super::clock::{CommandId, VectorClock};
use super::queue::Task;
use super::work::Order;
use super::{Caller, Context, Work};
use crate::codes::{CAPTURED_EVENT, INVALID_HANDLE, INVALID_VALUE, NOT_READY, Result};

/// `cudaStreamLegacy`
pub(crate) const LEGACY: u64 = 1;
/// `cudaStreamPerThread`
pub(crate) const PER_THREAD: u64 = 2;
const FIRST_HANDLE: u64 = 0x100;
/// The handle of a per-thread default stream is this bit together with the thread's ID.
const PER_THREAD_BIT: u64 = 1 << 48;
/// The nodes of a graph run in *lanes*, which are streams that the program does not see. The handle of a lane is this
/// bit, the number of its executable graph, and its index in the lowest [`LANE_BITS`].
const GRAPH_BIT: u64 = 1 << 62;
const LANE_BITS: u32 = 24;
/// `cudaStreamNonBlocking`
const NON_BLOCKING: u32 = 1;
/// `cudaEventDisableTiming`
const DISABLE_TIMING: u32 = 2;

#[derive(Default)]
struct Stream {
    flags: u32,
    priority: i32,
    /// The stream's last command, and all commands that happen before it.
    clock: VectorClock,
    /// The stream's last command, and whether it is a kernel.
    last: Option<(CommandId, bool)>,
}

pub(super) struct Event {
    has_timing: bool,
    /// The commands that the last `cudaEventRecord` captured, and the device's time when they have completed.
    record: Option<(VectorClock, Arc<OnceLock<f64>>)>,
    /// The nodes that the event stands for, if it was last recorded in a stream that was being captured.
    pub(super) captured: Option<Frontier>,
}

#[derive(Default)]
pub(super) struct Streams {
    streams: HashMap<u64, Stream>,
    pub(super) events: HashMap<u64, Event>,
    created_streams: u64,
    created_events: u64,
    commands: u64,
    /// The commands of the legacy default stream and of all blocking streams.
    blocking: VectorClock,
    /// The commands that a host thread has synchronised with. All threads share this clock, since synchronisation
    /// between host threads is not tracked.
    pub(super) host_clock: VectorClock,
    /// The commands in order, starting at the oldest one that the host has not synchronised with.
    unsynchronized: VecDeque<CommandId>,
}

/// A stream's name in findings.
pub(super) fn name(stream: u64) -> String {
    match stream {
        LEGACY => "the default stream".into(),
        GRAPH_BIT.. => format!("graph {}", (stream - GRAPH_BIT) >> LANE_BITS),
        PER_THREAD_BIT.. => "a thread's default stream".into(),
        _ => format!("stream {}", stream - FIRST_HANDLE),
    }
}

/// The first lane of the executable graph with that number.
pub(super) fn first_lane(graph: u64) -> u64 {
    GRAPH_BIT | graph << LANE_BITS
}

/// The number of the executable graph that a stream is a lane of.
pub(super) fn graph_of(stream: u64) -> Option<u64> {
    Some(stream.checked_sub(GRAPH_BIT)? >> LANE_BITS)
}

impl Streams {
    pub(super) fn is_blocking(&self, stream: u64) -> bool {
        stream < GRAPH_BIT && self.streams.get(&stream).is_none_or(|stream| stream.flags & NON_BLOCKING == 0)
    }

    /// The stream's last command, if that is a kernel.
    pub(super) fn last_kernel(&self, stream: u64) -> Option<CommandId> {
        self.streams.get(&stream)?.last.filter(|&(_, is_kernel)| is_kernel).map(|(id, _)| id)
    }

    /// A lane of the same graph as `lane` in which a command would wait for nothing but `after`.
    pub(super) fn free_lane(&self, lane: u64, after: &VectorClock) -> u64 {
        let last = |lane: &u64| self.streams.get(lane).and_then(|lane| lane.last);
        let mut lanes = lane >> LANE_BITS << LANE_BITS..;
        lanes.find(|lane| last(lane).is_none_or(|(id, _)| after.contains(id))).unwrap_or(lane)
    }

    pub(super) fn remove_lanes(&mut self, graph: u64) {
        let mut lane = first_lane(graph);
        while self.streams.remove(&lane).is_some() {
            lane += 1;
        }
    }

    /// The commands that the next one in a stream waits for.
    pub(super) fn before_next(&self, stream: u64) -> VectorClock {
        let mut clock = self.host_clock.clone();
        let handles = [Some(stream), self.is_blocking(stream).then_some(LEGACY)];
        for predecessor in handles.iter().flatten().filter_map(|handle| self.streams.get(handle)) {
            clock.join(&predecessor.clock);
        }
        if stream == LEGACY {
            clock.join(&self.blocking);
        }
        clock
    }

    /// Appends a command to a stream. Returns the command's ID, and `clock` with the command added.
    pub(super) fn append(&mut self, stream: u64, mut clock: VectorClock, is_kernel: bool) -> (CommandId, VectorClock) {
        self.commands += 1;
        let id = CommandId { number: self.commands, stream };
        clock.add(id);
        if self.is_blocking(stream) {
            self.blocking.join(&clock);
        }
        let entry = self.streams.entry(stream).or_default();
        entry.clock = clock.clone();
        entry.last = Some((id, is_kernel));
        self.unsynchronized.push_back(id);
        (id, clock)
    }

    pub(super) fn all(&self) -> VectorClock {
        let mut clock = VectorClock::default();
        clock.add_all_up_to(self.commands);
        clock
    }

    /// Records that the host has synchronised with these commands, and returns whether it now has with all commands.
    pub(super) fn mark_synchronized(&mut self, clock: &VectorClock) -> bool {
        self.host_clock.join(clock);
        while self.unsynchronized.front().is_some_and(|&id| self.host_clock.contains(id)) {
            self.unsynchronized.pop_front();
        }
        self.host_clock.add_all_up_to(self.unsynchronized.front().map_or(self.commands, |first| first.number - 1));
        self.unsynchronized.is_empty()
    }
}

impl Context {
    pub(crate) fn create_stream(&mut self, flags: u32, priority: i32) -> Result<u64> {
        if flags & !NON_BLOCKING != 0 {
            return Err(INVALID_VALUE.into());
        }
        self.streams.created_streams += 1;
        let handle = FIRST_HANDLE + self.streams.created_streams;
        self.streams.streams.insert(handle, Stream { flags, priority, ..Stream::default() });
        Ok(handle)
    }

    pub(crate) fn destroy_stream(&mut self, handle: u64) -> Result {
        let stream = (handle > FIRST_HANDLE).then(|| self.streams.streams.remove(&handle)).flatten();
        Ok(stream.map(drop).ok_or(INVALID_HANDLE)?)
    }

    pub(crate) fn flags_and_priority(&self, stream: u64) -> (u32, i32) {
        self.streams.streams.get(&stream).map_or((0, 0), |stream| (stream.flags, stream.priority))
    }

    pub(crate) fn create_event(&mut self, flags: u32) -> u64 {
        self.streams.created_events += 1;
        let handle = FIRST_HANDLE + self.streams.created_events;
        self.streams
            .events
            .insert(handle, Event { has_timing: flags & DISABLE_TIMING == 0, record: None, captured: None });
        handle
    }

    pub(crate) fn destroy_event(&mut self, handle: u64) -> Result {
        Ok(self.streams.events.remove(&handle).map(drop).ok_or(INVALID_HANDLE)?)
    }

    /// The commands that an event waits for.
    pub(crate) fn before_event(&self, event: u64) -> Result<VectorClock> {
        let event = self.streams.events.get(&event).ok_or(INVALID_HANDLE)?;
        if event.captured.is_some() {
            return Err(CAPTURED_EVENT.into());
        }
        Ok(event.record.as_ref().map(|record| record.0.clone()).unwrap_or_default())
    }

    pub(crate) fn before_stream(&self, stream: u64) -> VectorClock {
        self.streams.before_next(stream)
    }

    /// The milliseconds between two events.
    pub(crate) fn elapsed(&mut self, start: u64, end: u64) -> Result<f64> {
        let record = |event| self.streams.events.get(event).filter(|event| event.has_timing)?.record.clone();
        let (start, end) = record(&start).zip(record(&end)).ok_or(INVALID_HANDLE)?;
        self.query(&start.0).and_then(|()| self.query(&end.0))?;
        Ok(end.1.get().zip(start.1.get()).map(|(end, start)| end - start).ok_or(NOT_READY)?)
    }
}

impl Caller<'_> {
    /// Resolves a nonzero `cudaStream_t`.
    pub(crate) fn stream(&self, handle: u64) -> Result<u64> {
        match handle {
            PER_THREAD => Ok(PER_THREAD_BIT | self.thread),
            _ if handle == LEGACY || self.streams.streams.contains_key(&handle) => Ok(handle),
            _ => Err(INVALID_HANDLE.into()),
        }
    }

    /// Implements `cudaEventRecord`. In a capture, only an external record becomes a node.
    pub(crate) fn record_event(&mut self, event: u64, stream: u64, is_external: bool) -> Result {
        if !is_external && self.is_capturing(stream)? {
            let frontier = self.captures.frontier(stream).cloned();
            self.streams.events.get_mut(&event).ok_or(INVALID_HANDLE)?.captured = frontier;
            return Ok(());
        }
        self.enqueue(stream, Work::Record(event))
    }

    pub(super) fn issue_record(&mut self, stream: u64, order: Order, event: u64) -> Result<VectorClock> {
        self.streams.events.get_mut(&event).ok_or(INVALID_HANDLE)?.captured = None;
        let time = Arc::new(OnceLock::new());
        let stamp = time.clone();
        let clock = self.submit(stream, order, Task::new(move |context, _| _ = stamp.set(context.time)))?;
        self.streams.events.entry(event).and_modify(|event| event.record = Some((clock.clone(), time)));
        Ok(clock)
    }

    /// Implements `cudaStreamWaitEvent`. In a capture, only an external wait becomes a node.
    pub(crate) fn make_stream_wait(&mut self, stream: u64, event: u64, is_external: bool) -> Result {
        match self.streams.events.get(&event).ok_or(INVALID_HANDLE)?.captured.clone() {
            Some(frontier) if !is_external => self.join_capture(stream, frontier),
            None if !is_external && self.is_capturing(stream)? => self.wait_from_capture(stream, event),
            _ => self.enqueue(stream, Work::Wait(event)),
        }
    }
}
