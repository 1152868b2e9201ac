//! Chooses what to replay, and scales the replay up to the launch.

use std::borrow::Cow;
use std::collections::BTreeMap;

use lanescope_isa::Pc;
use lanescope_isa::listing::Listing;

use super::l2::L2Sharing;
use super::memory::MemoryPipeline;
use super::occupancy::Occupancy;
use super::profile::{Cycles, Profile, ReplayListener, Unit, WarpSlot};
use super::replay::{Multiprocessor, ReplayInput, ReplayedBlock};
use super::samples::{Sample, Samples};
use super::signals::{self, MAX_SIGNALS, Schedule};
use super::trace::{BlockTrace, SECTOR_BYTES, WarpTrace};
use super::walk::Walker;
use super::workload::{Assignment, Workload, hash};
use super::{MAX_REPLAYED_INSTRUCTIONS, source_lines};
use crate::detail::Remark;
use crate::machine::Grid;
use crate::module::Lowered;
use crate::render::{counted, thousands};
use crate::{Busy, Finding, Kind, Price, Report, SharedLine, Timing};

/// A unit that is busy for this fraction of the time bounds the kernel. If no unit is, latency bounds the kernel.
const SATURATED_UTILIZATION: f64 = 0.6;
/// Beyond this many times [`Speeds::exposed_bytes`](lanescope_isa::Speeds::exposed_bytes), misses are those of capacity.
const MAX_EXPOSURE: f64 = 2.0;
/// The most instructions of all the replays that price bank conflicts.
const MAX_PRICING_INSTRUCTIONS: u64 = 16 * MAX_REPLAYED_INSTRUCTIONS;

/// The traces and counters that a run has collected.
#[derive(Clone, Copy)]
pub(super) struct TracedRun<'a> {
    pub(super) grid: &'a Grid<'a>,
    pub(super) listing: &'a Listing,
    pub(super) occupancy: Occupancy,
    pub(super) samples: &'a Samples,
    pub(super) workload: &'a Workload,
}

/// The blocks and the conditions with which the busiest multiprocessor is replayed.
struct ReplayPlan<'a> {
    run: TracedRun<'a>,
    assignment: &'a Assignment,
    /// The samples in the order of their starts, each with the salt for its addresses.
    blocks: Vec<(&'a Sample, u32)>,
    /// The traces through the code that is replayed, by their blocks.
    traces: BTreeMap<u64, Cow<'a, BlockTrace>>,
    /// The number of machine instructions in the traces of `blocks`.
    instructions: u64,
    /// The ratio of the multiprocessor's whole work to the work that is replayed.
    scale: f64,
    l2_sharing: L2Sharing,
}

/// What one replay has measured.
struct ReplayResult {
    cycles: Cycles,
    /// The sectors that came from the L2 cache, and those that went to it.
    l2_sectors: [u64; 2],
    /// The number of times that a line of the L1 cache was filled.
    fills: u64,
}

/// The listener that notes when the first block makes its signals.
struct SignalTimes(Vec<Cycles>);

impl ReplayListener for SignalTimes {
    fn signal(&mut self, slot: WarpSlot, number: u16, at: Cycles) {
        if slot.block == 0 {
            self.0[usize::from(number) - 1] = at;
        }
    }
}

fn sum_over_warps(trace: &BlockTrace, figure: fn(&WarpTrace) -> u64) -> u64 {
    trace.warps.iter().map(figure).sum()
}

impl TracedRun<'_> {
    pub(super) fn report(self, wants_timeline: bool, report: &mut Report) {
        let Self { grid, listing, occupancy, workload, .. } = self;
        let Some(busiest) = workload.busiest().filter(|_| report.complete) else {
            return report.notes.push("the run stopped early, so it was not timed".into());
        };
        let plan = ReplayPlan::new(self, busiest);
        let mut profile = Profile::new(grid.program.code.len(), wants_timeline);
        let cycles = plan.launch_cycles(&|_| false, &mut profile);

        let pipes = plan.utilization(&profile, cycles);
        let waves = grid.launch.blocks() as f64 / f64::from(occupancy.blocks * grid.gpu.multiprocessors);
        let mut sampled_blocks: Vec<_> = plan.blocks.iter().map(|(sample, _)| sample.block).collect();
        sampled_blocks.sort_unstable();
        sampled_blocks.dedup();
        let cycles_without_conflicts =
            if plan.has_bank_conflicts() { plan.launch_cycles(&|_| true, &mut ()).min(cycles) } else { cycles };
        let timing = Timing {
            cycles,
            microseconds: (cycles as f64 / f64::from(grid.gpu.speeds.megahertz) * 1e3).round() / 1e3,
            bound: pipes.first().filter(|pipe| pipe.share >= SATURATED_UTILIZATION).map_or("latency", |pipe| pipe.name),
            pipes,
            instructions: workload.total.instructions,
            registers: listing.registers,
            resident_blocks: occupancy.blocks,
            occupancy_limit: occupancy.limit,
            multiprocessors: workload.assignments.len() as u32,
            waves: (waves * 1e2).ceil() / 1e2,
            sampled_blocks,
            stalls: source_lines::stalls(grid.program, &profile.stalls, plan.scale),
            cycles_without_conflicts,
            conflicts: plan.prices(cycles, report),
            uncoalesced: source_lines::uncoalesced(grid.program, &workload.total),
            timeline: profile.recorder.map(|recorder| recorder.finish(grid.program, grid.block_warps())),
        };
        if let Some(exhibits) = &mut report.exhibits {
            exhibits.stalls = source_lines::ptx_stalls(grid.program, &profile.stalls, plan.scale);
        }
        report.notes.extend(plan.notes(&timing));
        report.timing = Some(timing);
    }
}

impl<'a> ReplayPlan<'a> {
    fn new(run: TracedRun<'a>, assignment: &'a Assignment) -> Self {
        let mut blocks = Vec::new();
        let mut instructions = 0;
        for (turn, &weight) in assignment.first_weights.iter().enumerate() {
            let stand_in = || Some((run.samples.representative(weight)?, hash(turn as u32)));
            let Some(block) = run.samples.neighbour(turn, weight).map(|sample| (sample, 0)).or_else(stand_in) else {
                continue;
            };
            let is_whole_wave = blocks.len() % run.occupancy.blocks as usize == 0;
            if instructions >= MAX_REPLAYED_INSTRUCTIONS && is_whole_wave {
                break;
            }
            instructions += sum_over_warps(&block.0.trace, |warp| warp.instructions);
            blocks.push(block);
        }
        let replayed_weight: u64 =
            blocks.iter().map(|(sample, _)| sum_over_warps(&sample.trace, |warp| warp.weight)).sum();
        let scale = assignment.weight as f64 / replayed_weight.max(1) as f64;

        let mut walker = run.grid.program.sass.as_ref().map(|sass| Walker::new(sass, run.listing));
        let signalling =
            run.workload.signalling_weights.values().filter_map(|&weight| run.samples.representative(weight));
        let mut traces = BTreeMap::new();
        for sample in blocks.iter().map(|&(sample, _)| sample).chain(signalling) {
            traces.entry(sample.block).or_insert_with(|| {
                walker.as_mut().map_or(Cow::Borrowed(&sample.trace), |walker| Cow::Owned(walker.walk(&sample.trace)))
            });
        }

        let total = &run.workload.total;
        let sharers = total.weight as f64 / assignment.weight.max(1) as f64;
        let active_fraction = run.workload.assignments.len() as f64 / f64::from(run.grid.gpu.multiprocessors);
        let atomic_cycles =
            total.serialized_atomic_cycles(run.grid.gpu.speeds) * sharers / total.atomic_requests().max(1) as f64;
        let loaded_fraction = sharers / f64::from(run.grid.gpu.multiprocessors);
        let l2_sharing = L2Sharing {
            sharers,
            active_fraction,
            loaded_fraction,
            combining: 1.0,
            atomic_cycles,
            ..L2Sharing::default()
        };
        let mut plan = Self { run, assignment, blocks, traces, instructions, scale, l2_sharing };
        // Only a replay can tell how many bytes get past the L1 caches.
        let ReplayResult { l2_sectors, fills, .. } = plan.replay(&plan.blocks, &|_| false, &mut ());
        let [read, written] = l2_sectors.map(|sectors| sectors as f64 * f64::from(SECTOR_BYTES) * scale * sharers);
        let gpu = run.grid.gpu;
        let footprint = total.footprint();
        // How many times the L2 cache is asked for each sector that is read.
        let reuse = (read / footprint.read().max(1.0)).clamp(1.0, sharers.max(1.0));
        let resident_blocks = run.grid.launch.blocks().min((run.occupancy.blocks * gpu.multiprocessors).into()) as u32;
        let resident =
            f64::from(resident_blocks * run.grid.block_warps()) / f64::from(gpu.resident_warps * gpu.multiprocessors);
        plan.l2_sharing = L2Sharing {
            combining: run.workload.overlap.readers().min(reuse),
            lost: footprint.lost(gpu.speeds, resident) / reuse,
            exposure: (footprint.read() / f64::from(gpu.speeds.exposed_bytes)).min(MAX_EXPOSURE) / reuse,
            dram_share: footprint.dram_bytes(gpu.speeds, resident) / (read + written).max(1.0),
            fills,
            ..l2_sharing
        };
        plan
    }

    fn replay(
        &self,
        blocks: &[(&Sample, u32)],
        ignores_conflicts: &dyn Fn(Pc) -> bool,
        listener: &mut impl ReplayListener,
    ) -> ReplayResult {
        let TracedRun { grid, listing, occupancy, .. } = self.run;
        let speeds = grid.gpu.speeds;
        let blocks: Vec<_> =
            blocks.iter().map(|&(sample, salt)| ReplayedBlock { trace: &self.traces[&sample.block], salt }).collect();
        let (regions, values) =
            grid.program.sass.as_ref().map_or((&listing.regions, listing.values), |sass| (&sass.regions, 0));
        let input = ReplayInput {
            program: grid.program,
            regions,
            values,
            speeds,
            blocks: &blocks,
            resident_blocks: occupancy.blocks as usize,
            has_clusters: grid.cluster_blocks() > 1,
            ignores_conflicts,
        };
        let memory = MemoryPipeline::new(speeds, occupancy.cache_bytes, self.l2_sharing);
        let mut multiprocessor = Multiprocessor::new(input, memory, listener);
        let cycles = multiprocessor.run();
        ReplayResult { cycles, fills: multiprocessor.memory.misses.fills, l2_sectors: multiprocessor.memory.l2_sectors }
    }

    /// The time at which the last block ends that has waited for another, or 0.
    fn waiting_cycles(&self, ignores_conflicts: &dyn Fn(Pc) -> bool) -> Cycles {
        let TracedRun { grid, occupancy, samples, workload, .. } = self.run;
        let sample_of = |block: u64| samples.representative(*workload.signalling_weights.get(&block)?);
        let resident = self.assignment.blocks.min(occupancy.blocks.into()) as u32;
        let mut schedules = BTreeMap::new();
        for sample in workload.signalling_weights.keys().filter_map(|&block| sample_of(block)) {
            schedules.entry(sample.block).or_insert_with(|| {
                let wave: Vec<_> = (0..resident).map(|turn| (sample, hash(turn))).collect();
                let mut times = SignalTimes(vec![0.0; sample.trace.signals.into()]);
                let duration = self.replay(&wave, ignores_conflicts, &mut times).cycles;
                Schedule { signals: times.0, duration }
            });
        }
        let wave_blocks = u64::from(occupancy.blocks * grid.gpu.multiprocessors);
        let schedule = |block| {
            let schedule = &schedules[&sample_of(block)?.block];
            Some(((block / wave_blocks) as f64 * schedule.duration, schedule))
        };
        signals::critical_path(&workload.signals, schedule, grid.gpu.speeds.signal.into())
    }

    fn serialized_atomic_cycles(&self) -> Cycles {
        self.run.workload.total.serialized_atomic_cycles(self.run.grid.gpu.speeds)
    }

    /// The cycles of the whole launch. The time to start the launch is paid once, so it is not scaled.
    fn launch_cycles(&self, ignores_conflicts: &dyn Fn(Pc) -> bool, listener: &mut impl ReplayListener) -> u64 {
        let startup = f64::from(self.run.grid.gpu.speeds.launch);
        let running = (self.replay(&self.blocks, ignores_conflicts, listener).cycles - startup) * self.scale;
        let unhindered = startup + running.max(self.serialized_atomic_cycles());
        unhindered.max(self.waiting_cycles(ignores_conflicts)).round() as u64
    }

    /// The fraction of `cycles` for which each unit is busy, the busiest unit first.
    fn utilization(&self, profile: &Profile, cycles: u64) -> Vec<Busy> {
        let mut units: Vec<_> = Unit::NAMES
            .into_iter()
            .zip(profile.busy_cycles.map(|busy| busy * self.scale))
            .chain([("atomics on one line", self.serialized_atomic_cycles())])
            .filter(|&(_, busy)| busy > 0.0)
            .map(|(name, busy)| Busy { name, share: (busy / cycles as f64 * 1e3).round().min(1e3) / 1e3 })
            .collect();
        units.sort_by(|a, b| b.share.total_cmp(&a.share));
        units
    }

    fn has_bank_conflicts(&self) -> bool {
        let warps = self.blocks.iter().flat_map(|(sample, _)| &sample.trace.warps);
        warps.flat_map(|warp| &warp.requests).any(|request| request.excess > 0)
    }

    /// Replays once without each bank conflict that the `banks` check has found, and adds the result to its finding.
    fn prices(&self, cycles: u64, report: &mut Report) -> Vec<Price> {
        let program = self.run.grid.program;
        let affordable = (MAX_PRICING_INSTRUCTIONS / self.instructions.max(1)) as usize;
        let lines = report.shared_lines.iter().filter(|line| line.traffic.excess() > 0);
        if lines.clone().count() > affordable {
            report.notes.push(format!("only the worst {affordable} bank conflicts were priced"));
        }
        let findings = report.findings.iter_mut().filter(|finding| finding.kind == Kind::BankConflict);
        let price = |(line, finding): (&SharedLine, &mut Finding)| {
            let is_on_line = |pc: Pc| line.ptx_lines.contains(&program[pc].origin.line.0);
            let cycles_without = self.launch_cycles(&is_on_line, &mut ()).min(cycles);
            finding.add_remark(Remark::Price { cycles, cycles_without });
            Price { op: line.op, locations: line.locations.clone(), ptx_lines: line.ptx_lines.clone(), cycles_without }
        };
        lines.zip(findings).take(affordable).map(price).collect()
    }

    fn notes(&self, timing: &Timing) -> Vec<String> {
        let TracedRun { grid, listing, .. } = self.run;
        let mut notes = Vec::new();
        notes.push(match grid.launch.blocks() {
            1 => "the cycles are modelled".into(),
            blocks => format!(
                "the cycles are modelled, from the traces of {} of {} on the busiest multiprocessor",
                timing.sampled_blocks.len(),
                counted(blocks, "block")
            ),
        });
        let is_fully_traced =
            |(sample, _): &(&Sample, u32)| sum_over_warps(&sample.trace, |warp| warp.weight) == sample.weight;
        let replays_all = self.blocks.len() as u64 == self.assignment.blocks && self.blocks.iter().all(is_fully_traced);
        if !replays_all {
            notes.push(format!("they are extrapolated from {:.1}% of its work", 100.0 / self.scale));
        }
        let Lowered { has_real_registers, obstacle, .. } = grid.lowered;
        if grid.program.sass.is_some() {
            notes.push("they follow the machine code of `ptxas`".into());
        } else {
            let reason = obstacle.as_ref().map(|why| format!(", since {why}")).unwrap_or_default();
            notes.push(format!("they follow a model of `ptxas`{reason}"));
        }
        if grid.launch.registers.is_none() && !has_real_registers {
            notes.push("the registers are estimated; `registers` in a launch file gives what `ptxas -v` says".into());
        }
        if listing.spills && grid.program.sass.is_none() {
            notes.push("the kernel seems to spill registers, and the model only guesses how many".into());
        }
        if grid.cluster_blocks() > 1 {
            notes.push("the cycles take the blocks of a cluster to keep in step".into());
        }
        if self.run.workload.signals.len() == MAX_SIGNALS {
            notes.push(format!(
                "waits between blocks count only for the first {} signals",
                thousands(MAX_SIGNALS as u64)
            ));
        }
        if grid.program.is_debug {
            notes.push("the cycles are those of optimised code, and a debug build takes many times as long".into());
        }
        if !grid.gpu.measured {
            notes.push(format!(
                "the model has some published rates of the {}, and else an H100's; it was not compared with that card",
                grid.gpu.card
            ));
        }
        if let Some(cut) = timing.timeline.as_ref().and_then(|timeline| timeline.cut) {
            notes.push(format!("the timeline's warps end at cycle {}", thousands(cut)));
        }
        notes
    }
}
