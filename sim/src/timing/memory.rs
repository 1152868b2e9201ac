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

use super::profile::{Cycles, ReplayListener, Unit};
use super::trace::{LINE_BYTES, Line, Request, SECTOR_BYTES};
use super::workload::hash;

/// How the replayed multiprocessor shares the L2 cache and DRAM with the others.
#[derive(Clone, Copy)]
pub(super) struct L2Sharing {
    /// The ratio of all multiprocessors' work to this one's. The bandwidths of L2 and DRAM are divided by it.
    pub(super) sharers: f64,
    /// The fraction of the GPU's multiprocessors that have any blocks.
    pub(super) active_fraction: f64,
    /// The fraction of requested sectors that no earlier request has brought into the near partition of the L2 cache.
    pub(super) first_touch_rate: f64,
    /// The fraction of requested sectors that miss the L2 cache and go on to DRAM.
    pub(super) miss_rate: f64,
}

/// What a request does to global memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum GlobalAccessKind {
    CachedRead,
    /// A read that bypasses the L1 cache.
    UncachedRead,
    Write,
    Atomic,
}

/// A line of the L1 cache, which is modelled as direct-mapped.
#[derive(Clone, Copy, Default)]
struct CacheLine {
    tag: u32,
    /// The mask of the sectors that are present or on their way.
    sectors: u8,
    filled_at: Cycles,
}

pub(super) struct MemoryPipeline<'a> {
    speeds: &'a Speeds,
    /// For each scheduler, the time at which its port is free.
    ports_free_at: Vec<Cycles>,
    /// For each scheduler, the times at which its latest requests leave its share of the queue, the oldest first.
    queues: Vec<VecDeque<Cycles>>,
    pub(super) pipe_free_at: Cycles,
    copies_free_at: Cycles,
    copy_engine_free_at: Cycles,
    /// The times at which the tensor maps of loads and of stores have been fetched, once any has been asked for.
    maps_fetched_at: [Option<Cycles>; 2],
    reads_free_at: Cycles,
    writes_free_at: Cycles,
    dram_free_at: Cycles,
    l1_cache: Vec<CacheLine>,
    /// The mean latency of a read that misses the L1 cache.
    miss_latency: Cycles,
    read_cycles_per_sector: Cycles,
    bulk_cycles_per_sector: Cycles,
    write_cycles_per_sector: Cycles,
    dram_cycles_per_sector: Cycles,
    /// The number of sectors that went to or came from the L2 cache.
    pub(super) l2_sectors: u64,
}

/// Occupies a stage for `cycles` with a request that reaches it `at` a given time.
fn occupy(free_at: &mut Cycles, unit: Unit, at: Cycles, cycles: Cycles, listener: &mut impl ReplayListener) {
    let start = free_at.max(at);
    listener.busy(unit, start, cycles);
    *free_at = start + cycles;
}

impl<'a> MemoryPipeline<'a> {
    pub(super) fn new(speeds: &'a Speeds, cache_bytes: u32, sharing: L2Sharing) -> Self {
        let per_sector = |bytes_per_cycle: f32| sharing.sharers * f64::from(SECTOR_BYTES) / f64::from(bytes_per_cycle);
        let far_partition_delay = f64::from(speeds.l2_distance) * sharing.active_fraction * sharing.first_touch_rate;
        let l2_hit_latency = f64::from(speeds.l2_latency) + far_partition_delay;
        let schedulers = speeds.schedulers as usize;
        Self {
            speeds,
            ports_free_at: vec![0.0; schedulers],
            queues: vec![vec![0.0; speeds.queue as usize / schedulers].into(); schedulers],
            pipe_free_at: 0.0,
            copies_free_at: 0.0,
            copy_engine_free_at: 0.0,
            maps_fetched_at: [None; 2],
            reads_free_at: 0.0,
            writes_free_at: 0.0,
            dram_free_at: 0.0,
            l1_cache: vec![CacheLine::default(); (cache_bytes / LINE_BYTES).max(1) as usize],
            miss_latency: l2_hit_latency + sharing.miss_rate * (f64::from(speeds.dram_latency) - l2_hit_latency),
            read_cycles_per_sector: per_sector(speeds.l2_reads).max(speeds.sector_in.into()),
            bulk_cycles_per_sector: per_sector(speeds.l2_reads).max(speeds.bulk_sector.into()),
            write_cycles_per_sector: per_sector(speeds.l2_writes),
            dram_cycles_per_sector: per_sector(speeds.dram) * sharing.miss_rate,
            l2_sectors: 0,
        }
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
        let sectors = f64::from(request.wavefronts);
        if copy.from.space == Space::Shared && !copy.is_store() {
            return [self.copy_engine_free_at.max(start + sectors) + f64::from(speeds.peer_latency); 2];
        }
        self.send_to_l2(request.wavefronts.into(), start, listener);
        if copy.is_store() {
            let cycles = sectors * self.write_cycles_per_sector.max(speeds.sector_out.into());
            occupy(&mut self.writes_free_at, Unit::L2Writes, start, cycles, listener);
            return speeds
                .bulk_store
                .map(|latency| self.copy_engine_free_at.max(self.writes_free_at) + f64::from(latency));
        }
        occupy(&mut self.reads_free_at, Unit::L2Reads, start, sectors * self.bulk_cycles_per_sector, listener);
        let latency = self.miss_latency + f64::from(speeds.bulk_copy.latency - speeds.l2_latency);
        [self.copy_engine_free_at.max(self.reads_free_at).max(self.dram_free_at) + latency; 2]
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
            GlobalAccessKind::Write => self.write(lines, at, listener),
            GlobalAccessKind::Atomic => {
                self.write(lines, at, listener);
                self.writes_free_at + f64::from(self.speeds.atomic_latency)
            }
        }
    }

    /// Returns the time at which the store buffer has taken the write. A full buffer holds up the L1 pipe.
    fn write(&mut self, lines: &[Line], at: Cycles, listener: &mut impl ReplayListener) -> Cycles {
        let speeds = self.speeds;
        let cycles_of_line = |line: &Line| {
            let sectors = line.sectors.count_ones() as f32;
            let partial = line.partial.count_ones() as f32;
            let to_leave = (sectors - partial) * speeds.sector_out + partial * speeds.partial_sector_out;
            f64::from(to_leave.max(speeds.line_out)).max(f64::from(sectors) * self.write_cycles_per_sector)
        };
        let cycles = lines.iter().map(cycles_of_line).sum();
        occupy(&mut self.writes_free_at, Unit::L2Writes, at, cycles, listener);
        self.send_to_l2(lines.iter().map(|line| line.sectors.count_ones()).sum(), at, listener);
        let drained = self.writes_free_at.max(self.dram_free_at - self.miss_latency);
        let buffered = drained - f64::from(speeds.store_buffer);
        self.pipe_free_at = self.pipe_free_at.max(buffered);
        buffered.max(at)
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
            let index = ((u64::from(hash(tag)) * self.l1_cache.len() as u64) >> 32) as usize;
            let is_hit = uses_l1 && self.l1_cache[index].tag == tag;
            let cached = if is_hit { self.l1_cache[index] } else { CacheLine::default() };
            let missing_sectors = (line.sectors & !cached.sectors).count_ones();
            let mut filled_at = cached.filled_at;
            if missing_sectors > 0 {
                let cycles = f64::from(missing_sectors) * self.read_cycles_per_sector;
                occupy(&mut self.reads_free_at, Unit::L2Reads, at, cycles, listener);
                self.send_to_l2(missing_sectors, at, listener);
                filled_at = self.reads_free_at.max(self.dram_free_at) + self.miss_latency;
            }
            if uses_l1 {
                self.l1_cache[index] = CacheLine { tag, sectors: cached.sectors | line.sectors, filled_at };
            }
            completion = completion.max(filled_at);
        }
        completion
    }

    /// Counts sectors that reach the L2 cache, and charges DRAM for the fraction of them that miss.
    fn send_to_l2(&mut self, sectors: u32, at: Cycles, listener: &mut impl ReplayListener) {
        self.l2_sectors += u64::from(sectors);
        occupy(&mut self.dram_free_at, Unit::Dram, at, f64::from(sectors) * self.dram_cycles_per_sector, listener);
    }
}
