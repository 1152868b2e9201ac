//! The way from one multiprocessor's schedulers through its L1 cache and its share of the L2 cache to DRAM.
//!
//! ```text
//! scheduler ─ port ─┐                ┌─ reads ◀─┐
//! scheduler ─ port ─┼─ queue ─ pipe ─┤          ├─ DRAM
//! …                 ┘                └─ writes ─┘
//! ```
//!
//! Each stage serves requests in the order of their issue, so it is just the time at which it is free again.

use std::collections::VecDeque;

use lanescope_isa::Speeds;

use super::census::hash;
use super::ledger::{Listener, Time, Unit};
use super::trace::{LINE_BYTES, Line, SECTOR_BYTES};

/// What a multiprocessor gets of what all share.
#[derive(Clone, Copy)]
pub(super) struct Surroundings {
    /// The work of all multiprocessors, in units of this one's.
    pub(super) rivals: f64,
    /// The share of the L2 cache's sectors that no other request has brought near.
    pub(super) private: f64,
    /// The share that goes on to DRAM.
    pub(super) missing: f64,
}

/// What a request does to global memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Way {
    Cached,
    Uncached,
    Write,
    Atomic,
}

#[derive(Clone, Copy, Default)]
struct Entry {
    tag: u32,
    sectors: u8,
    filled: Time,
}

pub(super) struct Memory<'a> {
    speeds: &'a Speeds,
    ports: Vec<Time>,
    /// For each scheduler, when its last requests leave its share of the queue.
    queues: Vec<VecDeque<Time>>,
    pub(super) pipe: Time,
    copies: Time,
    reads: Time,
    writes: Time,
    dram: Time,
    cache: Vec<Entry>,
    latency: Time,
    /// For each sector.
    read_time: Time,
    write_time: Time,
    dram_time: Time,
    /// Those that went to or came from the L2 cache.
    pub(super) sectors: u64,
}

/// Gives a stage work that comes at a time.
fn occupy(stage: &mut Time, unit: Unit, at: Time, cycles: Time, listener: &mut impl Listener) {
    listener.work(unit, stage.max(at), cycles);
    *stage = stage.max(at) + cycles;
}

impl<'a> Memory<'a> {
    pub(super) fn new(speeds: &'a Speeds, cache_bytes: u32, around: Surroundings, crowding: f64) -> Self {
        let per_sector = |bytes_per_cycle: f32| around.rivals * f64::from(SECTOR_BYTES) / f64::from(bytes_per_cycle);
        let hit = f64::from(speeds.l2_latency) + f64::from(speeds.l2_distance) * crowding * around.private;
        let schedulers = speeds.schedulers as usize;
        Self {
            speeds,
            ports: vec![0.0; schedulers],
            queues: vec![vec![0.0; speeds.queue as usize / schedulers].into(); schedulers],
            pipe: 0.0,
            copies: 0.0,
            reads: 0.0,
            writes: 0.0,
            dram: 0.0,
            cache: vec![Entry::default(); (cache_bytes / LINE_BYTES).max(1) as usize],
            latency: hit + around.missing * (f64::from(speeds.dram_latency) - hit),
            read_time: per_sector(speeds.l2_reads).max(speeds.sector_in.into()),
            write_time: per_sector(speeds.l2_writes),
            dram_time: per_sector(speeds.dram) * around.missing,
            sectors: 0,
        }
    }

    /// When the queue has room.
    pub(super) fn room(&self, scheduler: usize) -> Time {
        self.queues[scheduler].front().copied().unwrap_or(0.0)
    }

    /// Passes some instructions' wavefronts through the pipe, and gives the time of the last.
    pub(super) fn serve(
        &mut self,
        scheduler: usize,
        at: Time,
        instructions: f64,
        wavefronts: f64,
        listener: &mut impl Listener,
    ) -> Time {
        let (start, each) = (self.ports[scheduler].max(at), f64::from(self.speeds.wavefront_interval));
        self.ports[scheduler] = start
            + (wavefronts * each + f64::from(self.speeds.request_gap))
                .max(instructions * f64::from(self.speeds.request_interval));
        occupy(&mut self.pipe, Unit::L1, at, wavefronts, listener);
        let served = (start + (wavefronts - 1.0) * each).max(self.pipe - 1.0);
        self.queues[scheduler].pop_front();
        self.queues[scheduler].push_back(served);
        served
    }

    /// A `cp.async.cg` passes the pipe without its data, and then takes so many passes to say where that goes.
    pub(super) fn look_up(&mut self, passes: u16, at: Time, listener: &mut impl Listener) -> Time {
        occupy(&mut self.copies, Unit::Copies, at, f64::from(f32::from(passes) * self.speeds.copy_pass), listener);
        self.copies
    }

    /// When the data is back, or the write has left. `salt` keeps blocks that replay one trace from sharing lines.
    pub(super) fn global(
        &mut self,
        way: Way,
        lines: &[Line],
        salt: u32,
        at: Time,
        listener: &mut impl Listener,
    ) -> Time {
        let speeds = self.speeds;
        if let Way::Write | Way::Atomic = way {
            let of_line = |line: &Line| {
                let (sectors, partial) = (line.sectors.count_ones() as f32, line.partial.count_ones() as f32);
                let own = ((sectors - partial) * speeds.sector_out + partial * speeds.partial_sector_out)
                    .max(speeds.line_out);
                f64::from(own).max(f64::from(sectors) * self.write_time)
            };
            let cycles = lines.iter().map(of_line).sum();
            occupy(&mut self.writes, Unit::L2Writes, at, cycles, listener);
            self.pass_on(lines.iter().map(|line| line.sectors.count_ones()).sum(), at, listener);
            let room = self.writes.max(self.dram - self.latency) - f64::from(speeds.store_buffer);
            self.pipe = self.pipe.max(room);
            return if way == Way::Atomic { self.writes + f64::from(speeds.atomic_latency) } else { room.max(at) };
        }

        let mut back = at + f64::from(speeds.l1_latency);
        for line in lines {
            let tag = line.tag ^ salt;
            let index = ((u64::from(hash(tag)) * self.cache.len() as u64) >> 32) as usize;
            let held =
                Some(self.cache[index]).filter(|entry| way == Way::Cached && entry.tag == tag).unwrap_or_default();
            let (mut filled, wanted) = (held.filled, (line.sectors & !held.sectors).count_ones());
            if wanted > 0 {
                let cycles = f64::from(wanted) * self.read_time;
                occupy(&mut self.reads, Unit::L2Reads, at, cycles, listener);
                self.pass_on(wanted, at, listener);
                filled = self.reads.max(self.dram) + self.latency;
            }
            if way == Way::Cached {
                self.cache[index] = Entry { tag, sectors: held.sectors | line.sectors, filled };
            }
            back = back.max(filled);
        }
        back
    }

    fn pass_on(&mut self, sectors: u32, at: Time, listener: &mut impl Listener) {
        self.sectors += u64::from(sectors);
        occupy(&mut self.dram, Unit::Dram, at, f64::from(sectors) * self.dram_time, listener);
    }
}
