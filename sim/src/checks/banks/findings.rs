//! From tallies to the report's tables and its `bank-conflict` findings.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use lanescope_isa::Pc;
use lanescope_layout::banks::Service;

use super::advice::regions;
use super::{Banks, RequestCounts, Worst, exhibits, op_name};
use crate::detail::{BankConflict, BankFix, Collision, InstructionAt, Role, WorstRequest};
use crate::machine::Grid;
use crate::report::{locations, ptx_lines};
use crate::{Detail, Finding, Report, SharedAccess, SharedLine, SourceReader, Traffic, lock};

/// The instructions of one kind that come from one source line, through the same calls.
#[derive(Default)]
struct LineRequests {
    pcs: Vec<Pc>,
    counts: RequestCounts,
    /// The instruction of the worst request.
    worst: Option<Pc>,
}

impl Banks<'_> {
    pub(crate) fn report(self, sources: Option<SourceReader>, report: &mut Report) {
        let (grid, program, log) = (self.common.grid, self.common.grid.program, lock(&self.common.log));
        let pcs: Vec<_> = (0..).map(Pc).zip(&self.common.places).filter_map(|(pc, place)| place.map(|_| pc)).collect();
        let counts = |pc: &Pc| self.all_counts.get(pcs.binary_search(pc).ok()?);
        // For each instruction, the position of the plan for its region.
        let (mut advised, mut plans) = (BTreeMap::new(), Vec::new());
        for region in regions(grid, &pcs, &log) {
            let requests = region.pcs.iter().filter_map(counts).map(|counts| counts.traffic.requests).sum();
            if let Some(plan) = region.advise(grid, sources, &log, requests, &mut report.advice) {
                advised.extend(region.pcs.iter().map(|&pc| (pc, plans.len())));
                plans.push(plan);
            }
        }
        let (mut advised_at, mut lines) = (BTreeMap::new(), Vec::new());

        let (mut accesses, mut causes) = (BTreeMap::<_, Traffic>::new(), BTreeMap::<_, LineRequests>::new());
        for (pc, counts) in
            pcs.iter().copied().zip(self.all_counts.iter().cloned()).filter(|(_, counts)| counts.traffic.requests > 0)
        {
            let (origin, op, traffic) =
                (program[pc].origin, op_name(&program[pc].op).unwrap_or_default(), counts.traffic);
            *accesses.entry((origin.line, op)).or_default() += traffic;
            // Without line information, instructions that fare alike are likely copies of one statement.
            let lines: Vec<_> = program.source_lines(origin).map(|at| (at.file, at.line)).collect();
            let fate =
                lines.is_empty().then(|| (traffic.wavefronts * 4 / traffic.ideal, traffic.ideal / traffic.requests));
            let cause = causes.entry((lines, fate, op)).or_default();
            let excess = |counts: &RequestCounts| counts.worst.as_ref().map(|worst| worst.excess);
            if excess(&counts) > excess(&cause.counts) {
                (cause.worst, cause.counts.worst) = (Some(pc), counts.worst);
            }
            cause.counts.traffic += traffic;
            cause.pcs.push(pc);
        }
        report.shared =
            accesses.into_iter().map(|((line, op), traffic)| SharedAccess { ptx_line: line.0, op, traffic }).collect();

        let mut causes: Vec<_> = causes.into_iter().map(|((.., op), cause)| (op, cause)).collect();
        causes.sort_by_key(|(_, cause)| {
            (Reverse(cause.counts.traffic.excess()), Reverse(cause.counts.traffic.wavefronts), cause.pcs[0])
        });
        let sample = |pc: &Pc| Some((*pc, counts(pc)?.worst.as_deref()?, advised.get(pc).map(|&index| &plans[index])));
        for (op, LineRequests { pcs, counts, worst }) in causes {
            let (ptx_lines, has_conflict) = (ptx_lines(program, &pcs), counts.traffic.excess() > 0);
            lines.push(exhibits::Line {
                position: report.shared_lines.len(),
                finding: has_conflict.then_some(report.findings.len()),
                requests: pcs.iter().filter_map(sample).collect(),
            });
            if let Some((pc, worst)) = worst.zip(counts.worst).filter(|_| has_conflict) {
                let advice =
                    advised.get(&pc).map(|&index| (&report.advice[index], *advised_at.entry(index).or_insert(pc)));
                let fix = match advice {
                    Some((advice, first)) if !advice.remedies.is_empty() && first != pc => {
                        Some(BankFix::SameAs(InstructionAt::new(program, first)))
                    }
                    Some((advice, _)) if !advice.remedies.is_empty() || worst.request.service != Service::Atomic => {
                        Some(BankFix::Layout { advice: advice.clone() })
                    }
                    _ => (worst.request.service == Service::Atomic).then_some(BankFix::SpreadAtomics),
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
        if let Some(all) = &mut report.exhibits {
            exhibits::add(grid, lines, all);
        }
    }
}

fn finding(grid: &Grid, pc: Pc, worst: &Worst, traffic: Traffic, instructions: usize, fix: Option<BankFix>) -> Finding {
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
