//! Chooses what to replay, and scales the replay up to the launch.

use std::collections::BTreeSet;

use lanescope_isa::listing::Listing;
use lanescope_isa::{Pc, Speeds};

use super::memory::{L2Sharing, MemoryPipeline};
use super::occupancy::Occupancy;
use super::profile::{Cycles, Profile, ReplayListener, Unit};
use super::replay::{Multiprocessor, ReplayInput};
use super::samples::{Sample, Samples};
use super::trace::{BlockTrace, SECTOR_BYTES, WarpTrace};
use super::workload::{Assignment, Workload};
use super::{MAX_REPLAYED_INSTRUCTIONS, source_lines};
use crate::detail::Remark;
use crate::machine::Grid;
use crate::render::{counted, thousands};
use crate::{Busy, Kind, Price, Report, Timing};

/// A unit that is busy for this fraction of the time bounds the kernel. If no unit is, latency bounds the kernel.
const SATURATED_UTILIZATION: f64 = 0.6;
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
    blocks: Vec<&'a Sample>,
    /// The number of machine instructions in the traces of `blocks`.
    instructions: u64,
    /// The ratio of the multiprocessor's whole work to the work that is replayed.
    scale: f64,
    l2_sharing: L2Sharing,
}

/// What one replay has measured.
struct ReplayResult {
    cycles: Cycles,
    /// The sectors that moved between the L1 and the L2 cache.
    l2_sectors: u64,
}

fn sum_over_warps(trace: &BlockTrace, figure: fn(&WarpTrace) -> u64) -> u64 {
    trace.warps.iter().map(figure).sum()
}

/// The fraction of a footprint that a run with warm caches misses in the L2 cache, interpolated between measured sizes.
fn l2_miss_rate(speeds: &Speeds, footprint_bytes: f64) -> f64 {
    let relative_size = (footprint_bytes / f64::from(speeds.l2_bytes)) as f32;
    let rise_over_segment = |segment: &[(f32, f32)]| {
        let (start_size, start_rate) = segment[0];
        let (end_size, end_rate) = segment[1];
        (end_rate - start_rate) * ((relative_size - start_size) / (end_size - start_size)).clamp(0.0, 1.0)
    };
    speeds.l2_misses.windows(2).map(rise_over_segment).sum::<f32>().into()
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
        let sampled_blocks: BTreeSet<_> = plan.blocks.iter().map(|sample| sample.block).collect();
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
            sampled_blocks: sampled_blocks.into_iter().collect(),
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
        for sample in assignment.first_weights.iter().filter_map(|&weight| run.samples.representative(weight)) {
            let is_whole_wave = blocks.len() % run.occupancy.blocks as usize == 0;
            if instructions >= MAX_REPLAYED_INSTRUCTIONS && is_whole_wave {
                break;
            }
            instructions += sum_over_warps(&sample.trace, |warp| warp.instructions);
            blocks.push(sample);
        }
        let replayed_weight: u64 = blocks.iter().map(|sample| sum_over_warps(&sample.trace, |warp| warp.weight)).sum();
        let scale = assignment.weight as f64 / replayed_weight.max(1) as f64;

        let total = &run.workload.total;
        let footprint = total.footprint_bytes();
        let sharers = total.weight as f64 / assignment.weight.max(1) as f64;
        let l2_sharing = L2Sharing {
            sharers,
            active_fraction: run.workload.assignments.len() as f64 / f64::from(run.grid.gpu.multiprocessors),
            first_touch_rate: (footprint / total.traffic_bytes().max(1.0)).min(1.0),
            miss_rate: 0.0,
        };
        let mut plan = Self { run, assignment, blocks, instructions, scale, l2_sharing };
        // Each missed byte comes from DRAM once. Only a replay can tell how many bytes are requested of the L2 cache.
        let dram_bytes = footprint * l2_miss_rate(run.grid.gpu.speeds, footprint);
        if dram_bytes > 0.0 {
            let l2_sectors = plan.replay(&|_| false, &mut ()).l2_sectors;
            let l2_bytes = l2_sectors as f64 * f64::from(SECTOR_BYTES) * scale * sharers;
            plan.l2_sharing.miss_rate = (dram_bytes / l2_bytes).min(1.0);
        }
        plan
    }

    fn replay(&self, ignores_conflicts: &dyn Fn(Pc) -> bool, listener: &mut impl ReplayListener) -> ReplayResult {
        let TracedRun { grid, listing, occupancy, .. } = self.run;
        let speeds = grid.gpu.speeds;
        let blocks: Vec<_> = self.blocks.iter().map(|sample| &sample.trace).collect();
        let input = ReplayInput {
            program: grid.program,
            listing,
            speeds,
            blocks: &blocks,
            resident_blocks: occupancy.blocks as usize,
            ignores_conflicts,
        };
        let memory = MemoryPipeline::new(speeds, occupancy.cache_bytes, self.l2_sharing);
        let mut multiprocessor = Multiprocessor::new(input, memory, listener);
        let cycles = multiprocessor.run();
        ReplayResult { cycles, l2_sectors: multiprocessor.memory.l2_sectors }
    }

    /// The cycles that the atomics on the most contended cache line take, one after another.
    fn serialized_atomic_cycles(&self) -> Cycles {
        self.run.workload.total.max_atomics_on_one_line() as f64 * f64::from(self.run.grid.gpu.speeds.atomic_interval)
    }

    /// The cycles of the whole launch. The time to start the launch is paid once, so it is not scaled.
    fn launch_cycles(&self, ignores_conflicts: &dyn Fn(Pc) -> bool, listener: &mut impl ReplayListener) -> u64 {
        let startup = f64::from(self.run.grid.gpu.speeds.launch);
        let running = (self.replay(ignores_conflicts, listener).cycles - startup) * self.scale;
        (startup + running.max(self.serialized_atomic_cycles())).round() as u64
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
        let warps = self.blocks.iter().flat_map(|sample| &sample.trace.warps);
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
        let price = |(line, finding): (&crate::SharedLine, &mut crate::Finding)| {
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
        let is_fully_traced = |sample: &&Sample| sum_over_warps(&sample.trace, |warp| warp.weight) == sample.weight;
        let replays_all = self.blocks.len() as u64 == self.assignment.blocks && self.blocks.iter().all(is_fully_traced);
        if !replays_all {
            notes.push(format!("they are extrapolated from {:.1}% of its work", 100.0 / self.scale));
        }
        if grid.launch.registers.is_none() {
            notes.push("the registers are estimated; `registers` in a launch file gives what `ptxas -v` says".into());
        }
        if listing.spills {
            notes.push("the kernel may spill registers, which the cycles leave out".into());
        }
        if grid.cluster_blocks() > 1 {
            notes.push("the cycles leave out waits for the other blocks of a cluster".into());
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
