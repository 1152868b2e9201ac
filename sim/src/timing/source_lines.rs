//! Sums by source line: stalls, and accesses that are not coalesced.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use lanescope_isa::{Pc, Program};

use super::profile::{Cycles, StallReason};
use super::workload::{Counters, SectorCounts};
use crate::report::{locations, ptx_lines};
use crate::{Stalls, Uncoalesced};

/// Groups the instructions of one `kind` by their source line and the calls that it was inlined through. Instructions
/// without a source line are grouped by their PTX line.
fn by_line(
    program: &Program,
    pcs: impl Iterator<Item = Pc>,
    kind: impl Fn(Pc) -> &'static str,
) -> impl Iterator<Item = Vec<Pc>> {
    let mut groups = BTreeMap::<_, Vec<Pc>>::new();
    for pc in pcs {
        let lines: Vec<_> = program.source_lines(program[pc].origin).map(|at| (at.file, at.line)).collect();
        let ptx_line = lines.is_empty().then_some(program[pc].origin.line);
        groups.entry((ptx_line, lines, kind(pc))).or_default().push(pc);
    }
    groups.into_values()
}

/// The source lines at which warps stall, the worst first. `scale` extrapolates from the replay to the launch.
pub(super) fn stalls(
    program: &Program,
    stalls_by_pc: &[[Cycles; StallReason::NAMES.len()]],
    scale: f64,
) -> Vec<Stalls> {
    let stalled = (0..).map(Pc).zip(stalls_by_pc).filter(|(_, by_reason)| by_reason.iter().any(|&cycles| cycles > 0.0));
    let line = |pcs: Vec<Pc>| {
        let cycles = |reason: usize| {
            (pcs.iter().map(|pc| stalls_by_pc[pc.0 as usize][reason]).sum::<Cycles>() * scale).round() as u64
        };
        let reasons = StallReason::NAMES.into_iter().enumerate().map(|(reason, name)| (name, cycles(reason)));
        let reasons: BTreeMap<_, _> = reasons.filter(|(_, cycles)| *cycles > 0).collect();
        Stalls {
            locations: locations(program, pcs[0], None),
            ptx_lines: ptx_lines(program, &pcs),
            cycles: reasons.values().sum(),
            reasons,
        }
    };
    let mut lines: Vec<_> =
        by_line(program, stalled.map(|(pc, _)| pc), |_| "").map(line).filter(|line| line.cycles > 0).collect();
    lines.sort_by_key(|line| Reverse(line.cycles));
    lines
}

/// The stall cycles of all warps, by PTX line.
pub(super) fn ptx_stalls(
    program: &Program,
    stalls_by_pc: &[[Cycles; StallReason::NAMES.len()]],
    scale: f64,
) -> BTreeMap<u32, u64> {
    let mut lines = BTreeMap::new();
    for (instruction, by_reason) in program.code.iter().zip(stalls_by_pc) {
        if let cycles @ 1.. = (by_reason.iter().sum::<Cycles>() * scale).round() as u64 {
            *lines.entry(instruction.origin.line.0).or_default() += cycles;
        }
    }
    lines
}

/// The source lines whose requests touch more sectors than their bytes need, the worst first.
pub(super) fn uncoalesced(program: &Program, counters: &Counters) -> Vec<Uncoalesced> {
    let op = |pc: Pc| program[pc].op.opcode();
    let line = |pcs: Vec<Pc>| {
        let mut sum = SectorCounts::default();
        for pc in &pcs {
            sum += counters.accesses[pc];
        }
        let SectorCounts { requests, touched: sectors, ideal } = sum;
        Uncoalesced {
            op: op(pcs[0]),
            locations: locations(program, pcs[0], None),
            ptx_lines: ptx_lines(program, &pcs),
            requests,
            sectors,
            ideal,
        }
    };
    let mut pcs: Vec<_> = counters.accesses.keys().copied().collect();
    pcs.sort_unstable();
    let mut lines: Vec<_> =
        by_line(program, pcs.into_iter(), op).map(line).filter(|line| line.sectors > line.ideal).collect();
    lines.sort_by_key(|line| Reverse(line.sectors - line.ideal));
    lines
}
