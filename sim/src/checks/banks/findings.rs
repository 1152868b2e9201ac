//! Turns the counts of each instruction into the report's tables and its `bank-conflict` findings.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use lanescope_isa::{Pc, Program};
use lanescope_layout::banks::Service;

use super::advice::regions;
use super::{Banks, RequestCounts, WorstSample, exhibits, op_name};
use crate::detail::{BankConflict, BankFix, Collision, InstructionAt, Role, WorstRequest};
use crate::machine::Grid;
use crate::report::{locations, ptx_lines};
use crate::{Detail, Finding, Report, SharedAccess, SharedLine, SourceReader, Traffic};

/// The instructions of one kind that come from one source line, through the same calls.
#[derive(Default)]
struct LineRequests {
    pcs: Vec<Pc>,
    counts: RequestCounts,
    /// The instruction that made the worst request.
    worst_pc: Option<Pc>,
}

impl Banks<'_> {
    pub(super) fn report(self, sources: Option<SourceReader>, report: &mut Report) {
        let grid = self.launch.grid;
        let program = grid.program;
        let log = self.launch.take_log();
        let pcs: Vec<_> = (0..)
            .map(Pc)
            .zip(&self.launch.access_indices)
            .filter_map(|(pc, access_index)| access_index.map(|_| pc))
            .collect();
        let counts_of = |pc: &Pc| self.counts_by_access.get(pcs.binary_search(pc).ok()?);

        // `plans` runs parallel to `report.advice`, and `advice_of` has indices into both.
        let mut plans = Vec::new();
        let mut advice_of = BTreeMap::new();
        for region in regions(grid, &pcs, &log) {
            let requests = region.pcs.iter().filter_map(counts_of).map(|counts| counts.traffic.requests).sum();
            if let Some(plan) = region.advise(grid, sources, &log, requests, &mut report.advice) {
                advice_of.extend(region.pcs.iter().map(|&pc| (pc, plans.len())));
                plans.push(plan);
            }
        }

        let executed =
            pcs.iter().copied().zip(&self.counts_by_access).filter(|(_, counts)| counts.traffic.requests > 0);
        report.shared = by_ptx_line(program, executed.clone());

        let exhibit = |pc: &Pc| {
            let worst = counts_of(pc)?.worst.as_deref()?;
            Some((*pc, worst, advice_of.get(pc).map(|&index| &plans[index])))
        };
        let mut exhibit_lines = Vec::new();
        // Only the first finding of a region spells out its advice, and the later ones refer to that finding.
        let mut first_advised = BTreeMap::new();
        for (op, LineRequests { pcs, counts, worst_pc }) in by_source_line(program, executed) {
            let ptx_lines = ptx_lines(program, &pcs);
            let has_conflict = counts.traffic.excess() > 0;
            exhibit_lines.push(exhibits::Line {
                position: report.shared_lines.len(),
                finding: has_conflict.then_some(report.findings.len()),
                requests: pcs.iter().filter_map(exhibit).collect(),
            });
            if has_conflict && let Some((pc, worst)) = worst_pc.zip(counts.worst) {
                let is_atomic = worst.request.service == Service::Atomic;
                let advice =
                    advice_of.get(&pc).map(|&index| (&report.advice[index], *first_advised.entry(index).or_insert(pc)));
                let fix = match advice {
                    Some((advice, first)) if !advice.remedies.is_empty() && first != pc => {
                        Some(BankFix::SameAs(InstructionAt::new(program, first)))
                    }
                    Some((advice, _)) if !advice.remedies.is_empty() || !is_atomic => {
                        Some(BankFix::Layout { advice: advice.clone() })
                    }
                    _ => is_atomic.then_some(BankFix::SpreadAtomics),
                };
                report.findings.push(finding(grid, pc, &worst, counts.traffic, ptx_lines.len(), fix));
            }
            report.shared_lines.push(SharedLine {
                op,
                locations: locations(program, pcs[0], None),
                ptx_lines,
                traffic: counts.traffic,
            });
        }
        if let Some(report_exhibits) = &mut report.exhibits {
            exhibits::add(grid, exhibit_lines, report_exhibits);
        }
    }
}

/// Sums the traffic by PTX line and opcode.
fn by_ptx_line<'a>(program: &Program, executed: impl Iterator<Item = (Pc, &'a RequestCounts)>) -> Vec<SharedAccess> {
    let mut sums = BTreeMap::<_, Traffic>::new();
    for (pc, counts) in executed {
        let op = op_name(&program[pc].op).unwrap_or_default();
        *sums.entry((program[pc].origin.line, op)).or_default() += counts.traffic;
    }
    sums.into_iter().map(|((line, op), traffic)| SharedAccess { ptx_line: line.0, op, traffic }).collect()
}

/// Groups instructions by source line and opcode, in falling order of their excess wavefronts.
fn by_source_line<'a>(
    program: &Program,
    executed: impl Iterator<Item = (Pc, &'a RequestCounts)>,
) -> Vec<(&'static str, LineRequests)> {
    let worst_excess = |counts: &RequestCounts| counts.worst.as_ref().map(|worst| worst.excess);
    let mut groups = BTreeMap::<_, LineRequests>::new();
    for (pc, counts) in executed {
        let op = op_name(&program[pc].op).unwrap_or_default();
        let traffic = counts.traffic;
        let lines: Vec<_> = program.source_lines(program[pc].origin).map(|at| (at.file, at.line)).collect();
        // Without line information, instructions of the same cost are likely to be copies of one statement.
        let cost_class =
            lines.is_empty().then(|| (traffic.wavefronts * 4 / traffic.ideal, traffic.ideal / traffic.requests));
        let group = groups.entry((lines, cost_class, op)).or_default();
        if worst_excess(counts) > worst_excess(&group.counts) {
            group.worst_pc = Some(pc);
            group.counts.worst = counts.worst.clone();
        }
        group.counts.traffic += traffic;
        group.pcs.push(pc);
    }
    let mut groups: Vec<_> = groups.into_iter().map(|((.., op), group)| (op, group)).collect();
    groups.sort_by_key(|(_, group)| {
        (Reverse(group.counts.traffic.excess()), Reverse(group.counts.traffic.wavefronts), group.pcs[0])
    });
    groups
}

fn finding(
    grid: &Grid,
    pc: Pc,
    worst: &WorstSample,
    traffic: Traffic,
    instructions: usize,
    fix: Option<BankFix>,
) -> Finding {
    let request = &worst.request;
    let (wavefronts, ideal) = request.cost();
    let collision = request.collision().map(|collision| Collision {
        lanes: collision.lanes.into(),
        first_bank: collision.banks.0,
        last_bank: collision.banks.1,
        addresses: collision.lanes.iter().map(|lane| grid.shared_address(request.addresses[lane])).collect(),
    });
    let warp = grid.warp_id(worst.cluster, worst.warp);
    let worst = WorstRequest { warp, wavefronts, ideal, bytes_per_lane: request.bytes, collision };
    let detail = Detail::BankConflict(BankConflict { instruction: grid.program[pc].op.name(), traffic, worst, fix });
    let locations = locations(grid.program, pc, Some(Role::Requests { requests: traffic.requests, instructions }));
    Finding { count: traffic.requests, ..Finding::in_language(grid.program.language, detail, locations) }
}
