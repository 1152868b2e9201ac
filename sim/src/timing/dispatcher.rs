//! When the blocks of the replayed multiprocessor start, and for how long it counts as active.

use std::ops::Range;

use lanescope_isa::Speeds;

use super::profile::Cycles;
use super::replay::ReplayInput;

pub(super) struct Dispatcher<'a> {
    speeds: &'a Speeds,
    /// The number of blocks that fit the multiprocessor at once.
    resident_blocks: usize,
    has_clusters: bool,
    /// The time of the first instruction.
    launched: Cycles,
    /// The time at which the kernel's parameters arrive. That is not before the whole first wave has started, which
    /// therefore runs in step.
    pub(super) parameters_arrive: Cycles,
    pub(super) started_blocks: usize,
    /// The time at which the latest block started. Blocks start one after another.
    latest_start: Cycles,
    /// The times for which each block that has ended was active, with its launch.
    stays: Vec<Range<Cycles>>,
}

impl<'a> Dispatcher<'a> {
    pub(super) fn new(input: ReplayInput<'a>, active_fraction: f64) -> Self {
        let ReplayInput { speeds, resident_blocks, has_clusters, blocks, regions, .. } = input;
        let launched = f64::from(speeds.launch) + f64::from(speeds.launch_contention) * active_fraction;
        let first_wave_starts = (blocks.len().min(resident_blocks) as f32 - 1.0) * speeds.block_launch;
        let code = regions.iter().map(|region| region.instructions as f32).sum::<f32>().min(speeds.cached_instructions);
        let prefetch = code * speeds.code_prefetch * active_fraction as f32;
        Self {
            speeds,
            resident_blocks,
            has_clusters,
            launched,
            parameters_arrive: launched + f64::from(speeds.constant_miss.max(first_wave_starts) + prefetch),
            started_blocks: 0,
            latest_start: launched,
            stays: Vec::new(),
        }
    }

    /// Starts the next block in a slot that is empty from `free_at` on. Returns the time that its launch takes, which
    /// ends with its first instruction.
    pub(super) fn start(&mut self, warps: usize, free_at: Cycles) -> Range<Cycles> {
        let speeds = self.speeds;
        let block = self.started_blocks;
        self.started_blocks += 1;
        if block == 0 {
            return 0.0..self.launched;
        }
        let is_first_wave = block < self.resident_blocks;
        let launch =
            f64::from(speeds.block_launch + if is_first_wave { 0.0 } else { speeds.warp_launch * warps as f32 });
        // The first wave is dealt before the launch begins. Later on, one dispatcher serves all multiprocessors in turn.
        let dispatched = match self.has_clusters {
            true => self.launched + f64::from(block as f32 * speeds.cluster_dispatch),
            false if block > self.resident_blocks => self.latest_start + f64::from(speeds.dispatch),
            false => 0.0,
        };
        let emptied = if is_first_wave { 0.0 } else { free_at + f64::from(speeds.turnaround) };
        self.latest_start = dispatched.max(self.latest_start.max(emptied) + launch);
        self.latest_start - launch..self.latest_start
    }

    pub(super) fn retire(&mut self, stay: Range<Cycles>) {
        self.stays.push(stay);
    }

    /// The cycles before the last block's end in which the multiprocessor had no block.
    pub(super) fn idle_cycles(&mut self) -> Cycles {
        self.stays.sort_by(|one, other| one.start.total_cmp(&other.start));
        let add = |(idle, end): (Cycles, Cycles), stay: &Range<Cycles>| {
            (idle + (stay.start - end).max(0.0), end.max(stay.end))
        };
        self.stays.iter().fold((0.0, 0.0), add).0
    }
}
