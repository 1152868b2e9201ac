//! Sums by source line: stalls, and accesses that are not coalesced.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use lanescope_isa::{Pc, Program};

use super::census::{Sectors, Tallies};
use super::ledger::{Reason, Time};
use crate::report::{locations, ptx_lines};
use crate::{Stalls, Uncoalesced};

/// Groups instructions by their source line with the calls that it was inlined through, or else by their PTX line.
fn by_line(
    program: &Program,
    pcs: impl Iterator<Item = Pc>,
    kind: impl Fn(Pc) -> &'static str,
) -> impl Iterator<Item = Vec<Pc>> {
    let mut groups = BTreeMap::<_, Vec<Pc>>::new();
    for pc in pcs {
        let lines: Vec<_> = program.source_lines(program[pc].origin).map(|at| (at.file, at.line)).collect();
        groups.entry((lines.is_empty().then_some(program[pc].origin.line), lines, kind(pc))).or_default().push(pc);
    }
    groups.into_values().collect::<Vec<_>>().into_iter()
}

pub(super) fn stalls(program: &Program, of_pc: &[[Time; Reason::NAMES.len()]], scale: f64) -> Vec<Stalls> {
    let stalled = (0..).map(Pc).zip(of_pc).filter(|(_, own)| own.iter().any(|&cycles| cycles > 0.0));
    let line = |pcs: Vec<Pc>| {
        let cycles =
            |reason: usize| (pcs.iter().map(|pc| of_pc[pc.0 as usize][reason]).sum::<Time>() * scale).round() as u64;
        let reasons = Reason::NAMES.into_iter().enumerate().map(|(reason, name)| (name, cycles(reason)));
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

/// Warp cycles, by PTX line.
pub(super) fn ptx_stalls(program: &Program, of_pc: &[[Time; Reason::NAMES.len()]], scale: f64) -> BTreeMap<u32, u64> {
    let mut lines = BTreeMap::new();
    for (instruction, own) in program.code.iter().zip(of_pc) {
        if let cycles @ 1.. = (own.iter().sum::<Time>() * scale).round() as u64 {
            *lines.entry(instruction.origin.line.0).or_default() += cycles;
        }
    }
    lines
}

pub(super) fn uncoalesced(program: &Program, tallies: &Tallies) -> Vec<Uncoalesced> {
    let op = |pc: Pc| program[pc].op.opcode();
    let line = |pcs: Vec<Pc>| {
        let mut sum = Sectors::default();
        pcs.iter().for_each(|pc| sum += tallies.accesses[pc]);
        let Sectors { requests, touched: sectors, ideal } = sum;
        Uncoalesced {
            op: op(pcs[0]),
            locations: locations(program, pcs[0], None),
            ptx_lines: ptx_lines(program, &pcs),
            requests,
            sectors,
            ideal,
        }
    };
    let mut pcs: Vec<_> = tallies.accesses.keys().copied().collect();
    pcs.sort_unstable();
    let mut lines: Vec<_> =
        by_line(program, pcs.into_iter(), op).map(line).filter(|line| line.sectors > line.ideal).collect();
    lines.sort_by_key(|line| Reverse(line.sectors - line.ideal));
    lines
}
