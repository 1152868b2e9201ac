//! The memory pipeline: from one multiprocessor's schedulers through its L1 cache and its share of the L2 cache to
//! DRAM.
//!
//! ```text
//! scheduler ─ port ─┐                ┌─ reads ◀─┐
//! scheduler ─ port ─┼─ queue ─ pipe ─┤          ├─ DRAM
//! …                 ┘                └─ writes ─┘
//! ```
//!
//! Each stage serves requests in the order of their issue, so its whole state is the time at which it is free again.

use std::collections::VecDeque;

use lanescope_isa::op::BulkCopy;
use lanescope_isa::{Space, Speeds};

use super::l1::{CacheLine, L1Cache};
use super::l2::{L2Sharing, Misses};
use super::profile::{Cycles, ReplayListener, Unit};
use super::trace::{Line, Request, SECTOR_BYTES};

/// What a request does to global memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum GlobalAccessKind {
    CachedRead,
    /// A read that bypasses the L1 cache.
    UncachedRead,
    Write,
    Atomic,
}

pub(super) struct MemoryPipeline<'a> {
    speeds: &'a Speeds,
    /// For each scheduler, the time at which its port is free.
    ports_free_at: Vec<Cycles>,
    /// For each scheduler, the times at which its latest requests leave its share of the queue, the oldest first.
    queues: Vec<VecDeque<Cycles>>,
    pipe_free_at: Cycles,
    constants_free_at: Cycles,
    copies_free_at: Cycles,
    copy_engine_free_at: Cycles,
    /// The times at which the tensor maps of loads and of stores have been fetched, once any has been asked for.
    maps_fetched_at: [Option<Cycles>; 2],
    /// The times at which the multiprocessor's own links from and to the L2 cache are free.
    reads_free_at: Cycles,
    writes_free_at: Cycles,
    /// The time at which its share of the L2 cache is free. Reads and writes take from the same.
    l2_free_at: Cycles,
    /// The time at which that share has served the reads alone.
    l2_reads_free_at: Cycles,
    dram_free_at: Cycles,
    /// The time at which the line with the most atomics has served this multiprocessor's so far.
    atomics_free_at: Cycles,
    l1_cache: L1Cache,
    pub(super) sharing: L2Sharing,
    l2_latency: Cycles,
    /// The fraction of the L2 cache's bandwidths that the active multiprocessors reach, and that for single sectors.
    l2_fraction: f32,
    l2_sector_fraction: f32,
    pub(super) misses: Misses,
    /// The number of sectors that came from the L2 cache, and of those that went to it.
    pub(super) l2_sectors: [u64; 2],
}

/// The L2 cache moves the sectors of a line two at a time.
fn padded_sectors(sectors: u32) -> u32 {
    sectors.next_multiple_of(2)
}

/// Occupies a stage for `cycles` with a request that reaches it `at` a given time.
fn occupy(free_at: &mut Cycles, unit: Unit, at: Cycles, cycles: Cycles, listener: &mut impl ReplayListener) {
    let start = free_at.max(at);
    listener.busy(unit, start, cycles);
    *free_at = start + cycles;
}

impl<'a> MemoryPipeline<'a> {
    pub(super) fn new(speeds: &'a Speeds, cache_bytes: u32, sharing: L2Sharing) -> Self {
        let l2_latency = f64::from(speeds.l2_latency) + f64::from(speeds.l2_distance) * sharing.active_fraction;
        let schedulers = speeds.schedulers as usize;
        Self {
            speeds,
            ports_free_at: vec![0.0; schedulers],
            queues: vec![vec![0.0; speeds.queue as usize / schedulers].into(); schedulers],
            pipe_free_at: 0.0,
            constants_free_at: 0.0,
            copies_free_at: 0.0,
            copy_engine_free_at: 0.0,
            maps_fetched_at: [None; 2],
            reads_free_at: 0.0,
            writes_free_at: 0.0,
            l2_free_at: 0.0,
            l2_reads_free_at: 0.0,
            dram_free_at: 0.0,
            atomics_free_at: 0.0,
            l1_cache: L1Cache::new(cache_bytes),
            sharing,
            l2_latency,
            l2_fraction: (sharing.loaded_fraction as f32).powf(speeds.l2_scaling),
            l2_sector_fraction: (sharing.active_fraction as f32).powf(speeds.l2_sector_scaling),
            misses: Misses::new(speeds, sharing),
            l2_sectors: [0; 2],
        }
    }

    /// The cycles that the other multiprocessors add to a fence.
    pub(super) fn fence_contention(&self) -> Cycles {
        f64::from(self.speeds.fence_contention) * self.sharing.active_fraction
    }

    fn miss_penalty(&self) -> Cycles {
        f64::from(self.speeds.dram_latency) - self.l2_latency
    }

    /// Keeps a scheduler's further requests back, until the store buffer has taken its write.
    pub(super) fn hold_up_until_buffered(&mut self, scheduler: usize) {
        self.ports_free_at[scheduler] = self.ports_free_at[scheduler].max(self.writes_buffered());
    }

    fn writes_buffered(&self) -> Cycles {
        self.writes_done() - f64::from(self.speeds.store_buffer)
    }

    pub(super) fn invalidate_l1(&mut self) {
        self.l1_cache.invalidate();
    }

    /// The time at which the writes so far have left the multiprocessor, and the L2 cache has taken them.
    pub(super) fn writes_done(&self) -> Cycles {
        self.writes_free_at
            .max(self.l2_free_at - self.l2_latency)
            .max(self.dram_free_at - f64::from(self.speeds.dram_latency))
    }

    /// The time at which the requests so far no longer keep the multiprocessor active.
    pub(super) fn drained_at(&self) -> Cycles {
        self.pipe_free_at.max(self.atomics_free_at).max(self.l2_free_at)
    }

    /// The time at which a scheduler's share of the queue has room for another request.
    pub(super) fn queue_free_at(&self, scheduler: usize) -> Cycles {
        self.queues[scheduler].front().copied().unwrap_or(0.0)
    }

    /// Passes the wavefronts of some instructions through the L1 pipe, and returns the time of the last wavefront.
    pub(super) fn serve(
        &mut self,
        scheduler: usize,
        at: Cycles,
        instructions: f64,
        wavefronts: f64,
        listener: &mut impl ReplayListener,
    ) -> Cycles {
        let start = self.ports_free_at[scheduler].max(at);
        let wavefront_interval = f64::from(self.speeds.wavefront_interval);
        let wavefront_cycles = wavefronts * wavefront_interval + f64::from(self.speeds.request_gap);
        let instruction_cycles = instructions * f64::from(self.speeds.request_interval);
        self.ports_free_at[scheduler] = start + wavefront_cycles.max(instruction_cycles);
        occupy(&mut self.pipe_free_at, Unit::L1, at, wavefronts, listener);
        let served = (start + (wavefronts - 1.0) * wavefront_interval).max(self.pipe_free_at - 1.0);
        self.queues[scheduler].pop_front();
        self.queues[scheduler].push_back(served);
        served
    }

    /// Returns the time at which the constant cache takes a load of so many distinct addresses.
    pub(super) fn read_constant(&mut self, at: Cycles, addresses: f32) -> Cycles {
        let start = self.constants_free_at.max(at);
        self.constants_free_at = start + f64::from(addresses * self.speeds.constant_interval);
        start
    }

    /// A `cp.async.cg` goes through the L1 pipe without its data, and then takes `passes` to map its global lines to
    /// shared lines. Returns the time at which the last pass ends.
    pub(super) fn map_copy_lines(&mut self, passes: u16, at: Cycles, listener: &mut impl ReplayListener) -> Cycles {
        let cycles = f64::from(f32::from(passes) * self.speeds.copy_pass);
        occupy(&mut self.copies_free_at, Unit::Copies, at, cycles, listener);
        self.copies_free_at
    }

    /// Returns the times at which a bulk copy has read its source, and at which it is complete.
    pub(super) fn copy_bulk(
        &mut self,
        copy: &BulkCopy,
        request: Request,
        mut at: Cycles,
        listener: &mut impl ReplayListener,
    ) -> [Cycles; 2] {
        let speeds = self.speeds;
        if copy.tensor.is_some() {
            at = at.max(
                *self.maps_fetched_at[usize::from(copy.is_store())]
                    .get_or_insert(at + f64::from(speeds.tensor_map_miss)),
            );
        }
        let start = at.max(self.copy_engine_free_at);
        let cycles = speeds.bulk_copy.interval.max(f32::from(request.lines) * speeds.bulk_row);
        occupy(&mut self.copy_engine_free_at, Unit::CopyEngine, at, cycles.into(), listener);
        if copy.from.space == Space::Shared && !copy.is_store() {
            return [self.copy_engine_free_at.max(start + f64::from(request.wavefronts))
                + f64::from(speeds.peer_latency); 2];
        }
        let sectors = u32::from(request.wavefronts);
        let padded = sectors.max(padded_sectors(1) * u32::from(request.lines));
        if copy.is_store() {
            let rate = if copy.reduction.is_some() { speeds.l2_atomics } else { speeds.l2_writes };
            self.send(sectors, sectors as f32 * speeds.sector_out, (padded, rate * self.l2_fraction), start, listener);
            return speeds
                .bulk_store
                .map(|latency| self.copy_engine_free_at.max(self.writes_done()) + f64::from(latency));
        }
        let filled = self.receive(sectors, padded, speeds.bulk_sector, start, listener);
        let any_miss = self.misses.among(request.lines);
        let latency =
            self.l2_latency + any_miss * self.miss_penalty() + f64::from(speeds.bulk_copy.latency - speeds.l2_latency);
        [self.copy_engine_free_at.max(filled) + latency; 2]
    }

    /// Returns the time at which the data of a read or an atomic is back, or at which a write has left.
    ///
    /// `salt` differs from block to block, so that blocks which replay the same trace do not hit each other's lines.
    pub(super) fn access_global(
        &mut self,
        access_kind: GlobalAccessKind,
        lines: &[Line],
        salt: u32,
        at: Cycles,
        listener: &mut impl ReplayListener,
    ) -> Cycles {
        match access_kind {
            GlobalAccessKind::CachedRead | GlobalAccessKind::UncachedRead => {
                self.read(lines, access_kind == GlobalAccessKind::CachedRead, salt, at, listener)
            }
            GlobalAccessKind::Write => {
                // The L1 cache keeps what is written through it.
                for line in lines {
                    self.l1_cache.line(line.tag ^ salt).sectors |= line.sectors & !line.partial;
                }
                self.write(lines, false, at, listener)
            }
            GlobalAccessKind::Atomic => {
                self.write(lines, true, at, listener);
                self.atomics_free_at = self.atomics_free_at.max(at) + lines.len() as f64 * self.sharing.atomic_cycles;
                self.writes_done().max(self.atomics_free_at) + f64::from(self.speeds.atomic_latency)
            }
        }
    }

    /// Local memory is written through to the L2 cache, a whole line for each word of the threads.
    pub(super) fn write_local(&mut self, words: u16, at: Cycles, listener: &mut impl ReplayListener) -> Cycles {
        let line = [Line { tag: 0, sectors: 0b1111, partial: 0 }];
        (0..words).fold(at, |_, _| self.write(&line, false, at, listener))
    }

    /// Returns the time at which the store buffer has taken the write.
    fn write(&mut self, lines: &[Line], is_atomic: bool, at: Cycles, listener: &mut impl ReplayListener) -> Cycles {
        let speeds = self.speeds;
        for line in lines {
            let sectors = line.sectors.count_ones();
            let partial = line.partial.count_ones() as f32;
            let to_leave = (sectors as f32 - partial) * speeds.sector_out + partial * speeds.partial_sector_out;
            let in_l2 = match (sectors, line.partial) {
                _ if is_atomic => (sectors, speeds.l2_atomics * self.l2_fraction),
                (1, 0) => (1, speeds.l2_sector_writes * self.l2_sector_fraction),
                _ => (padded_sectors(sectors), speeds.l2_writes * self.l2_fraction),
            };
            self.send(sectors, to_leave.max(speeds.line_out), in_l2, at, listener);
        }
        at.max(self.writes_buffered())
    }

    fn read(
        &mut self,
        lines: &[Line],
        uses_l1: bool,
        salt: u32,
        at: Cycles,
        listener: &mut impl ReplayListener,
    ) -> Cycles {
        let mut completion = at + f64::from(self.speeds.l1_latency);
        for line in lines {
            let tag = line.tag ^ salt;
            let mut cached = if uses_l1 { *self.l1_cache.line(tag) } else { CacheLine::default() };
            if let missing @ 1.. = (line.sectors & !cached.sectors).count_ones() {
                let filled = self.receive(missing, padded_sectors(missing), self.speeds.sector_in, at, listener);
                let latency = self.l2_latency + self.misses.of_fill(tag) * self.miss_penalty();
                cached = CacheLine { sectors: cached.sectors | line.sectors, filled_at: filled + latency };
                if uses_l1 {
                    *self.l1_cache.line(tag) = cached;
                }
            }
            completion = completion.max(cached.filled_at);
        }
        completion
    }

    /// Sends sectors to the L2 cache. They take the link for some cycles, and the cache as some sectors do at some rate.
    fn send(&mut self, sectors: u32, link: f32, in_l2: (u32, f32), at: Cycles, listener: &mut impl ReplayListener) {
        let cycles = self.take_share(sectors, in_l2, at, listener);
        listener.busy(Unit::L2Writes, self.writes_free_at.max(at), cycles.max(link.into()));
        self.writes_free_at = self.writes_free_at.max(at) + f64::from(link);
        self.l2_sectors[1] += u64::from(sectors);
    }

    /// Reads sectors from the L2 cache, and returns the time at which they have passed all stages, without the latency.
    fn receive(
        &mut self,
        sectors: u32,
        padded: u32,
        interval: f32,
        at: Cycles,
        listener: &mut impl ReplayListener,
    ) -> Cycles {
        let combining = if sectors > 1 { self.sharing.combining as f32 } else { 1.0 };
        let rate = self.speeds.l2_reads * self.l2_fraction * combining;
        let link = f64::from((sectors as f32 * interval).max(self.speeds.line_in));
        if self.l2_sectors[0] == 0 {
            let exposure = self.sharing.exposure.min(1.0);
            let delay = f64::from(self.speeds.first_miss) * exposure;
            self.dram_free_at = self.dram_free_at.max(at + delay);
            self.l2_free_at = self.l2_free_at.max(at + delay - self.l2_latency * (1.0 - exposure));
        }
        let cycles = self.take_share(sectors, (padded, rate), at, listener);
        listener.busy(Unit::L2Reads, self.reads_free_at.max(at), cycles.max(link));
        self.reads_free_at = self.reads_free_at.max(at) + link;
        self.l2_reads_free_at = self.l2_reads_free_at.max(at) + cycles;
        self.l2_sectors[0] += u64::from(sectors);
        self.reads_free_at.max(self.l2_reads_free_at).max(self.l2_free_at).max(self.dram_free_at)
    }

    /// Takes from this multiprocessor's shares of the L2 cache and of DRAM, and returns the cycles of the first.
    fn take_share(
        &mut self,
        sectors: u32,
        (padded, rate): (u32, f32),
        at: Cycles,
        listener: &mut impl ReplayListener,
    ) -> Cycles {
        let cycles =
            |sectors: u32, rate: f32| f64::from(sectors * SECTOR_BYTES) * self.sharing.sharers / f64::from(rate);
        let in_l2 = cycles(padded, rate);
        let in_dram = cycles(sectors, self.speeds.dram) * self.sharing.dram_share;
        // The queues on the way hold a latency's worth of requests, so a share that was left unused is not lost at once.
        self.l2_free_at = self.l2_free_at.max(at - self.l2_latency) + in_l2;
        occupy(&mut self.dram_free_at, Unit::Dram, at, in_dram, listener);
        in_l2
    }
}
