//! Streams and events, and which commands they order. The rules are those of the runtime API's reference, under "Stream
//! synchronization behavior".

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, OnceLock};

use super::clock::{Clock, Stamp};
use super::queue::Work;
use super::{Caller, Context};
use crate::codes::{INVALID_HANDLE, INVALID_VALUE, NOT_READY, Result};

/// `cudaStreamLegacy`
pub(crate) const LEGACY: u64 = 1;
/// `cudaStreamPerThread`
pub(crate) const PER_THREAD: u64 = 2;
const FIRST_HANDLE: u64 = 0x100;
/// A thread's default stream is known by this bit and the thread's number.
const OF_THREAD: u64 = 1 << 48;
/// `cudaStreamNonBlocking`
const NON_BLOCKING: u32 = 1;
/// `cudaEventDisableTiming`
const DISABLE_TIMING: u32 = 2;

#[derive(Default)]
struct Stream {
    flags: u32,
    priority: i32,
    /// Its last command, and all before that.
    clock: Clock,
}

struct Event {
    has_timing: bool,
    /// What it was last recorded after, and the device's time once that is over.
    record: Option<(Clock, Arc<OnceLock<f64>>)>,
}

#[derive(Default)]
pub(super) struct Streams {
    streams: HashMap<u64, Stream>,
    events: HashMap<u64, Event>,
    created_streams: u64,
    created_events: u64,
    commands: u64,
    /// The commands of all streams that synchronise with the legacy one, and its own.
    blocking: Clock,
    /// The commands that a host thread has waited for. Threads can tell each other in ways that we do not see, so they
    /// share it.
    pub(super) host: Clock,
    /// The commands from the first one on that the host has not waited for.
    unawaited: VecDeque<Stamp>,
}

/// What findings call a stream.
pub(super) fn name(stream: u64) -> String {
    match stream {
        LEGACY => "the default stream".into(),
        OF_THREAD.. => "a thread's default stream".into(),
        _ => format!("stream {}", stream - FIRST_HANDLE),
    }
}

impl Streams {
    fn is_blocking(&self, stream: u64) -> bool {
        self.streams.get(&stream).is_none_or(|stream| stream.flags & NON_BLOCKING == 0)
    }

    /// The commands that the next one in a stream waits for.
    pub(super) fn before_next(&self, stream: u64) -> Clock {
        let mut clock = self.host.clone();
        let streams = [Some(stream), self.is_blocking(stream).then_some(LEGACY)];
        streams.iter().flatten().filter_map(|it| self.streams.get(it)).for_each(|stream| clock.join(&stream.clock));
        if stream == LEGACY {
            clock.join(&self.blocking);
        }
        clock
    }

    /// Puts a command at the end of a stream. It gives that command, and the clock with it.
    pub(super) fn append(&mut self, stream: u64, mut clock: Clock) -> (Stamp, Clock) {
        self.commands += 1;
        let stamp = Stamp { number: self.commands, stream };
        clock.add(stamp);
        if self.is_blocking(stream) {
            self.blocking.join(&clock);
        }
        self.streams.entry(stream).or_default().clock = clock.clone();
        self.unawaited.push_back(stamp);
        (stamp, clock)
    }

    pub(super) fn all(&self) -> Clock {
        let mut clock = Clock::default();
        clock.add_all_up_to(self.commands);
        clock
    }

    /// Notes that the host has waited for these commands, and says whether that leaves none.
    pub(super) fn awaited(&mut self, clock: &Clock) -> bool {
        self.host.join(clock);
        while self.unawaited.front().is_some_and(|&stamp| self.host.has(stamp)) {
            self.unawaited.pop_front();
        }
        self.host.add_all_up_to(self.unawaited.front().map_or(self.commands, |first| first.number - 1));
        self.unawaited.is_empty()
    }
}

impl Context {
    pub(crate) fn create_stream(&mut self, flags: u32, priority: i32) -> Result<u64> {
        if flags & !NON_BLOCKING != 0 {
            return Err(INVALID_VALUE.into());
        }
        self.streams.created_streams += 1;
        let handle = FIRST_HANDLE + self.streams.created_streams;
        self.streams.streams.insert(handle, Stream { flags, priority, clock: Clock::default() });
        Ok(handle)
    }

    pub(crate) fn destroy_stream(&mut self, handle: u64) -> Result {
        let stream = (handle > FIRST_HANDLE).then(|| self.streams.streams.remove(&handle)).flatten();
        Ok(stream.map(drop).ok_or(INVALID_HANDLE)?)
    }

    pub(crate) fn flags_and_priority(&self, stream: u64) -> (u32, i32) {
        self.streams.streams.get(&stream).map_or((0, 0), |stream| (stream.flags, stream.priority))
    }

    /// The stream that a thread means by a handle other than 0.
    pub(crate) fn stream(&self, handle: u64, thread: u64) -> Result<u64> {
        match handle {
            PER_THREAD => Ok(OF_THREAD | thread),
            _ if handle == LEGACY || self.streams.streams.contains_key(&handle) => Ok(handle),
            _ => Err(INVALID_HANDLE.into()),
        }
    }

    pub(crate) fn create_event(&mut self, flags: u32) -> u64 {
        self.streams.created_events += 1;
        let handle = FIRST_HANDLE + self.streams.created_events;
        self.streams.events.insert(handle, Event { has_timing: flags & DISABLE_TIMING == 0, record: None });
        handle
    }

    pub(crate) fn destroy_event(&mut self, handle: u64) -> Result {
        Ok(self.streams.events.remove(&handle).map(drop).ok_or(INVALID_HANDLE)?)
    }

    /// The commands that an event waits for.
    pub(crate) fn before_event(&self, event: u64) -> Result<Clock> {
        let event = self.streams.events.get(&event).ok_or(INVALID_HANDLE)?;
        Ok(event.record.as_ref().map(|record| record.0.clone()).unwrap_or_default())
    }

    pub(crate) fn before_stream(&self, stream: u64) -> Clock {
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
    pub(crate) fn record_event(&mut self, event: u64, stream: u64) -> Result {
        self.before_event(event)?;
        let time = Arc::new(OnceLock::new());
        let clock = self.submit(stream, &Clock::default(), Work::Mark(time.clone()))?;
        self.streams.events.entry(event).and_modify(|event| event.record = Some((clock, time)));
        Ok(())
    }

    pub(crate) fn make_stream_wait(&mut self, stream: u64, event: u64) -> Result {
        let before = self.before_event(event)?;
        self.submit(stream, &before, Work::Mark(Arc::default())).map(drop)
    }
}
