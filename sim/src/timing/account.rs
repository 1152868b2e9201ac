//! Chooses what to replay, and scales the replay up to the launch.

use std::collections::BTreeSet;

use lanescope_isa::listing::Listing;
use lanescope_isa::{Pc, Speeds};

use super::census::{Census, Share};
use super::ledger::{Ledger, Listener, Reason, Time, Unit};
use super::memory::{Memory, Surroundings};
use super::occupancy::Occupancy;
use super::recorder::Recorder;
use super::replay::{Multiprocessor, Work};
use super::samples::{Sample, Samples};
use super::trace::{BlockTrace, SECTOR_BYTES, WarpTrace};
use super::{MAX_REPLAYED, lines};
use crate::detail::Remark;
use crate::machine::Grid;
use crate::render::{counted, thousands};
use crate::{Busy, Kind, Price, Report, Timing};

/// A unit that is busy for this share of the time is what bounds a kernel. Below it, latency does.
const SATURATED: f64 = 0.6;
/// The most instructions of all the replays that price bank conflicts.
const MAX_PRICING: u64 = 16 * MAX_REPLAYED;

/// What a run has left.
#[derive(Clone, Copy)]
pub(super) struct Run<'a> {
    pub(super) grid: &'a Grid<'a>,
    pub(super) listing: &'a Listing,
    pub(super) occupancy: Occupancy,
    pub(super) samples: &'a Samples,
    pub(super) census: &'a Census,
}

/// The replay of the busiest multiprocessor.
struct Plan<'a> {
    run: Run<'a>,
    share: &'a Share,
    blocks: Vec<&'a Sample>,
    /// The instructions of the machine code, in those blocks' traces.
    instructions: u64,
    /// The multiprocessor's whole work, in units of what is replayed.
    scale: f64,
    around: Surroundings,
}

fn sum(trace: &BlockTrace, figure: fn(&WarpTrace) -> u64) -> u64 {
    trace.warps.iter().map(figure).sum()
}

/// The share of a footprint that a warm run does not find in the L2 cache.
fn missed(speeds: &Speeds, footprint: f64) -> f64 {
    let size = (footprint / f64::from(speeds.l2_bytes)) as f32;
    let between =
        |pair: &[(f32, f32)]| (pair[1].1 - pair[0].1) * ((size - pair[0].0) / (pair[1].0 - pair[0].0)).clamp(0.0, 1.0);
    speeds.l2_misses.windows(2).map(between).sum::<f32>().into()
}

impl Run<'_> {
    pub(super) fn report(self, wants_timeline: bool, report: &mut Report) {
        let Some(plan) = self.census.busiest().filter(|_| report.complete).map(|share| Plan::new(self, share)) else {
            return report.notes.push("the run stopped early, so it was not timed".into());
        };
        let (Self { grid, listing, occupancy, census, .. }, speeds) = (self, self.grid.gpu.speeds);
        let stalls = vec![[0.0; Reason::NAMES.len()]; grid.program.code.len()];
        let mut ledger = Ledger { work: Default::default(), stalls, recorder: wants_timeline.then(Recorder::new) };
        let cycles = plan.cycles(&|_| false, &mut ledger);

        let work = Unit::NAMES.into_iter().zip(ledger.work.map(|work| work * plan.scale));
        let work = work.chain([("atomics on one line", plan.contention())]).filter(|(_, work)| *work > 0.0);
        let busy = |(name, work): (_, Time)| Busy { name, share: (work / cycles as f64 * 1e3).round().min(1e3) / 1e3 };
        let mut pipes: Vec<_> = work.map(busy).collect();
        pipes.sort_by(|a, b| b.share.total_cmp(&a.share));
        let has_conflicts =
            plan.blocks.iter().flat_map(|it| &it.trace.warps).flat_map(|it| &it.requests).any(|it| it.excess > 0);
        let timing = Timing {
            cycles,
            microseconds: (cycles as f64 / f64::from(speeds.megahertz) * 1e3).round() / 1e3,
            bound: pipes.first().filter(|pipe| pipe.share >= SATURATED).map_or("latency", |pipe| pipe.name),
            pipes,
            instructions: census.total.instructions,
            registers: listing.registers,
            resident_blocks: occupancy.blocks,
            occupancy_limit: occupancy.limit,
            multiprocessors: census.shares.len() as u32,
            waves: (grid.launch.blocks() as f64 / f64::from(occupancy.blocks * grid.gpu.multiprocessors) * 1e2).ceil()
                / 1e2,
            sampled_blocks: plan
                .blocks
                .iter()
                .map(|sample| sample.block)
                .collect::<BTreeSet<_>>()
                .into_iter()
                .collect(),
            stalls: lines::stalls(grid.program, &ledger.stalls, plan.scale),
            cycles_without_conflicts: if has_conflicts { plan.cycles(&|_| true, &mut ()).min(cycles) } else { cycles },
            conflicts: plan.prices(cycles, report),
            uncoalesced: lines::uncoalesced(grid.program, &census.total),
            timeline: ledger.recorder.map(|recorder| recorder.finish(grid.program, grid.block_warps())),
        };
        if let Some(exhibits) = &mut report.exhibits {
            exhibits.stalls = lines::ptx_stalls(grid.program, &ledger.stalls, plan.scale);
        }
        report.notes.extend(plan.notes(&timing));
        report.timing = Some(timing);
    }
}

impl<'a> Plan<'a> {
    fn new(run: Run<'a>, share: &'a Share) -> Self {
        let (mut blocks, mut instructions, total) = (Vec::new(), 0, &run.census.total);
        for sample in share.first.iter().filter_map(|&weight| run.samples.like(weight)) {
            if instructions >= MAX_REPLAYED && blocks.len() % run.occupancy.blocks as usize == 0 {
                break;
            }
            instructions += sum(&sample.trace, |warp| warp.instructions);
            blocks.push(sample);
        }
        let replayed: u64 = blocks.iter().map(|sample| sum(&sample.trace, |warp| warp.weight)).sum();
        let (footprint, rivals) = (total.footprint(), total.weight as f64 / share.weight.max(1) as f64);
        let around = Surroundings { rivals, private: (footprint / total.traffic().max(1.0)).min(1.0), missing: 0.0 };
        let mut plan =
            Self { run, share, blocks, instructions, scale: share.weight as f64 / replayed.max(1) as f64, around };
        // Each missed byte comes from DRAM once. How often it is asked of the L2 cache takes a replay to tell.
        let from_dram = footprint * missed(run.grid.gpu.speeds, footprint);
        if from_dram > 0.0 {
            let asked = plan.replay(&|_| false, &mut ()).1 as f64 * f64::from(SECTOR_BYTES) * plan.scale * rivals;
            plan.around.missing = (from_dram / asked).min(1.0);
        }
        plan
    }

    /// The cycles, and the sectors that passed the L1 cache.
    fn replay(&self, mended: &dyn Fn(Pc) -> bool, listener: &mut impl Listener) -> (Time, u64) {
        let (Run { grid, listing, occupancy, census, .. }, speeds) = (self.run, self.run.grid.gpu.speeds);
        let blocks: Vec<_> = self.blocks.iter().map(|sample| &sample.trace).collect();
        let work = Work {
            program: grid.program,
            listing,
            speeds,
            blocks: &blocks,
            resident: occupancy.blocks as usize,
            mended,
        };
        let crowding = census.shares.len() as f64 / f64::from(grid.gpu.multiprocessors);
        let mut multiprocessor =
            Multiprocessor::new(work, Memory::new(speeds, occupancy.cache_bytes, self.around, crowding), listener);
        (multiprocessor.run(), multiprocessor.memory.sectors)
    }

    /// The cycles that the atomics on one line take.
    fn contention(&self) -> Time {
        self.run.census.total.hottest_line() as f64 * f64::from(self.run.grid.gpu.speeds.atomic_interval)
    }

    /// The cycles of the whole launch.
    fn cycles(&self, mended: &dyn Fn(Pc) -> bool, listener: &mut impl Listener) -> u64 {
        let launch = f64::from(self.run.grid.gpu.speeds.launch);
        (launch + ((self.replay(mended, listener).0 - launch) * self.scale).max(self.contention())).round() as u64
    }

    /// Prices the conflicts that the `banks` check has found, and says so in their findings.
    fn prices(&self, cycles: u64, report: &mut Report) -> Vec<Price> {
        let (program, affordable) = (self.run.grid.program, (MAX_PRICING / self.instructions.max(1)) as usize);
        let lines = report.shared_lines.iter().filter(|line| line.traffic.excess() > 0);
        if lines.clone().count() > affordable {
            report.notes.push(format!("only the worst {affordable} bank conflicts were priced"));
        }
        let findings = report.findings.iter_mut().filter(|finding| finding.kind == Kind::BankConflict);
        let price = |(line, finding): (&crate::SharedLine, &mut crate::Finding)| {
            let without = self.cycles(&|pc| line.ptx_lines.contains(&program[pc].origin.line.0), &mut ()).min(cycles);
            finding.add_remark(Remark::Price { cycles, cycles_without: without });
            Price {
                op: line.op,
                locations: line.locations.clone(),
                ptx_lines: line.ptx_lines.clone(),
                cycles_without: without,
            }
        };
        lines.zip(findings).take(affordable).map(price).collect()
    }

    fn notes(&self, timing: &Timing) -> impl Iterator<Item = String> {
        let (Run { grid, listing, .. }, gpu) = (self.run, self.run.grid.gpu);
        let (sampled, blocks) = (timing.sampled_blocks.len() as u64, grid.launch.blocks());
        let is_whole = |sample: &&Sample| sum(&sample.trace, |warp| warp.weight) == sample.weight;
        let is_whole = self.blocks.len() as u64 == self.share.blocks && self.blocks.iter().all(is_whole);
        let notes = [
            Some(match blocks {
                1 => "the cycles are modelled".into(),
                _ => format!(
                    "the cycles are modelled, from the traces of {sampled} of {} on the \
                     busiest multiprocessor",
                    counted(blocks, "block")
                ),
            }),
            (!is_whole).then(|| format!("they are extrapolated from {:.1}% of its work", 100.0 / self.scale)),
            grid.launch
                .registers
                .is_none()
                .then(|| "the registers are estimated; `registers` in a launch file gives what `ptxas -v` says".into()),
            listing.spills.then(|| "the kernel may spill registers, which the cycles leave out".into()),
            (grid.cluster_blocks() > 1).then(|| "the cycles leave out waits for the other blocks of a cluster".into()),
            grid.program
                .is_debug
                .then(|| "the cycles are those of optimised code, and a debug build takes many times as long".into()),
            (!gpu.measured).then(|| {
                format!(
                    "the model has some published rates of the {}, and else an H100's; \
                     it was not compared with that card",
                    gpu.card
                )
            }),
            timing
                .timeline
                .as_ref()
                .and_then(|timeline| timeline.cut)
                .map(|cut| format!("the timeline's warps end at cycle {}", thousands(cut))),
        ];
        notes.into_iter().flatten()
    }
}
