//! From tallies to the report's tables and its `bank-conflict` findings.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use lanescope_isa::Pc;
use lanescope_layout::banks::Service;

use super::advice::regions;
use super::{Banks, Tally, Worst, exhibits, op_name};
use crate::machine::Grid;
use crate::report::name_of;
use crate::report::{counted, instruction_name, locations, ptx_lines, thousands};
use crate::{Finding, Kind, Report, SharedAccess, SharedLine, SourceReader, Traffic, lock};

/// Lanes whose addresses a finding spells out.
const SHOWN_LANES: usize = 4;

/// The instructions of one kind that come from one source line, through the same calls.
#[derive(Default)]
struct Cause {
    pcs: Vec<Pc>,
    tally: Tally,
    /// The instruction of the worst request.
    worst: Option<Pc>,
}

impl Banks<'_> {
    pub(crate) fn report(self, sources: Option<SourceReader>, report: &mut Report) {
        let (grid, program, record) = (self.common.grid, self.common.grid.program, lock(&self.common.record));
        let pcs: Vec<_> = (0..).map(Pc).zip(&self.common.places).filter_map(|(pc, place)| place.map(|_| pc)).collect();
        let tally = |pc: &Pc| self.tallies.get(pcs.binary_search(pc).ok()?);
        // For each instruction, the position of the plan for its region.
        let (mut advised, mut plans) = (BTreeMap::new(), Vec::new());
        for region in regions(grid, &pcs, &record) {
            let requests = region.pcs.iter().filter_map(tally).map(|tally| tally.traffic.requests).sum();
            if let Some(plan) = region.advise(grid, sources, &record, requests, &mut report.advice) {
                advised.extend(region.pcs.iter().map(|&pc| (pc, plans.len())));
                plans.push(plan);
            }
        }
        let (mut advised_at, mut lines) = (BTreeMap::new(), Vec::new());

        let (mut accesses, mut causes) = (BTreeMap::<_, Traffic>::new(), BTreeMap::<_, Cause>::new());
        for (pc, tally) in
            pcs.iter().copied().zip(self.tallies.iter().cloned()).filter(|(_, tally)| tally.traffic.requests > 0)
        {
            let (origin, op, traffic) =
                (program[pc].origin, op_name(&program[pc].op).unwrap_or_default(), tally.traffic);
            *accesses.entry((origin.line, op)).or_default() += traffic;
            // Without line information, instructions that fare alike are likely copies of one statement.
            let lines: Vec<_> = program.source_lines(origin).map(|at| (at.file, at.line)).collect();
            let fate =
                lines.is_empty().then(|| (traffic.wavefronts * 4 / traffic.ideal, traffic.ideal / traffic.requests));
            let cause = causes.entry((lines, fate, op)).or_default();
            let excess = |tally: &Tally| tally.worst.as_ref().map(|worst| worst.excess);
            if excess(&tally) > excess(&cause.tally) {
                (cause.worst, cause.tally.worst) = (Some(pc), tally.worst);
            }
            cause.tally.traffic += traffic;
            cause.pcs.push(pc);
        }
        report.shared =
            accesses.into_iter().map(|((line, op), traffic)| SharedAccess { ptx_line: line.0, op, traffic }).collect();

        let mut causes: Vec<_> = causes.into_iter().map(|((.., op), cause)| (op, cause)).collect();
        causes.sort_by_key(|(_, cause)| {
            (Reverse(cause.tally.traffic.excess()), Reverse(cause.tally.traffic.wavefronts), cause.pcs[0])
        });
        let sample = |pc: &Pc| Some((*pc, tally(pc)?.worst.as_deref()?, advised.get(pc).map(|&index| &plans[index])));
        for (op, Cause { pcs, tally, worst }) in causes {
            let (ptx_lines, has_conflict) = (ptx_lines(program, &pcs), tally.traffic.excess() > 0);
            lines.push(exhibits::Line {
                position: report.shared_lines.len(),
                finding: has_conflict.then_some(report.findings.len()),
                requests: pcs.iter().filter_map(sample).collect(),
            });
            if let Some((pc, worst)) = worst.zip(tally.worst).filter(|_| has_conflict) {
                let mut finding = finding(grid, pc, &worst, tally.traffic, ptx_lines.len());
                if let Some(&index) = advised.get(&pc) {
                    let (advice, first) = (&report.advice[index], *advised_at.entry(index).or_insert(pc));
                    finding.help = Some(match finding.help.filter(|_| advice.remedies.is_empty()) {
                        Some(help) => help,
                        None if first == pc || advice.remedies.is_empty() => advice.words(),
                        None => format!(
                            "the change of layout for the {} covers this line too",
                            instruction_name(program, first)
                        ),
                    });
                }
                report.findings.push(finding);
            }
            report.shared_lines.push(SharedLine {
                op,
                locations: locations(program, pcs[0], None),
                ptx_lines,
                traffic: tally.traffic,
            });
        }
        if let Some(all) = &mut report.exhibits {
            exhibits::add(grid, lines, all);
        }
    }
}

fn finding(
    grid: &Grid,
    pc: Pc,
    Worst { block, warp, request, .. }: &Worst,
    traffic: Traffic,
    instructions: usize,
) -> Finding {
    let op = &grid.program[pc].op;
    let (name, ratio) = (name_of(op), traffic.wavefronts as f64 / traffic.ideal as f64);
    let (wavefronts, ideal) = (thousands(traffic.wavefronts), thousands(traffic.ideal));
    let mut finding = Finding::new(
        Kind::BankConflict,
        format!("this {name} takes {wavefronts} wavefronts where {ideal} would do ({ratio:.1}×)"),
    );
    let label = match instructions {
        1 => counted(traffic.requests, "request"),
        _ => format!("{} requests from {instructions} PTX instructions", thousands(traffic.requests)),
    };
    (finding.count, finding.locations) = (traffic.requests, locations(grid.program, pc, Some(label)));

    let (taken, needed) = request.cost();
    let each = counted(request.bytes.into(), "byte");
    finding.notes.push(format!(
        "the worst request, in {}, takes {taken} wavefronts for {needed} ({each} a lane)",
        grid.warp_name(*block, *warp)
    ));
    if let Some(collision) = request.collision() {
        let mut places: Vec<_> =
            collision.lanes.iter().take(SHOWN_LANES).map(|lane| grid.shared_name(request.addresses[lane])).collect();
        places.extend((collision.lanes.len() as usize > SHOWN_LANES).then(|| "…".into()));
        finding.notes.push(format!("{collision}, at {}", places.join(", ")));
    }
    finding.help = (request.service == Service::Atomic).then(|| {
        "no swizzle and no padding helps. Lanes on one word of an atomic go one by one: reduce within the warp \
         first, or spread the counters"
            .into()
    });
    finding
}
