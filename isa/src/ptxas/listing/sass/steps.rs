//! Which steps of a trace each block of the machine code performs, and how many times.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::super::{Kind, MachineOp, Pipe};
use super::lines::LineIndex;
use super::{Block, Sass, Source, Step};
use crate::error::PtxLine;

/// For each line, the instructions that the machine code has for it, as their blocks and their kinds.
type Occurrences = FxHashMap<PtxLine, Vec<(u32, Kind)>>;

pub(super) fn assign(sass: &mut Sass, index: &LineIndex, modelled_regions: usize) {
    let mut occurrences = Occurrences::default();
    for (number, (block, region)) in (0..).zip(sass.blocks.iter_mut().zip(&sass.regions)) {
        count_requests(block);
        for op in &region.code {
            occurrences.entry(index.line(op)).or_default().push((number, op.kind));
        }
    }
    for region in 0..modelled_regions as u32 {
        let blocks = arithmetic_blocks(region, index, &occurrences, &sass.blocks);
        // A block with a request is entered for that, and its arithmetic comes along.
        if blocks.keys().all(|&block| !sass.blocks[block as usize].leaves_trace) {
            let size = index.in_region(region).iter().filter(|op| op.kind != Kind::Rename).count().max(1) as u32;
            for (block, times) in blocks {
                // A block that is much too short for its copies has instructions that only borrow the line.
                let times = times.min(3 * sass.regions[block as usize].instructions / size).max(1);
                let block = &mut sass.blocks[block as usize];
                let step = Step { region, request: None };
                block.steps.push((step, times));
                block.without_request.extend(std::iter::repeat_n(step, times as usize));
            }
        }
    }
    for (number, block) in (0..).zip(&mut sass.blocks) {
        block.steps.sort_unstable();
        for &(step, _) in &block.steps {
            sass.performers.entry(step).or_default().push(number);
        }
    }
}

/// Several instructions for one request are either copies from an unrolled loop or parts of a split access. A region
/// counts as copied as often as most of its requests are. A request with fewer instructions has been merged across the
/// copies.
fn count_requests(block: &mut Block) {
    let mut counts = BTreeMap::<Step, (u16, u16)>::new();
    for source in &block.sources {
        if let Source::Traced { step, parts, .. } = *source {
            let (count, _) = counts.entry(step).or_insert((0, parts));
            *count = count.saturating_add(1);
        }
    }
    let mut votes = FxHashMap::<u32, Vec<u16>>::default();
    for (step, &(count, modelled_parts)) in &counts {
        votes.entry(step.region).or_default().push((count / modelled_parts).max(1));
    }
    let median = |(region, mut votes): (u32, Vec<u16>)| {
        let middle = (votes.len() - 1) / 2;
        (region, *votes.select_nth_unstable(middle).1)
    };
    let copies: FxHashMap<_, _> = votes.into_iter().map(median).collect();
    let mut seen = FxHashMap::<Step, u16>::default();
    for source in &mut block.sources {
        if let Source::Traced { step, part, parts } = source {
            let earlier = seen.entry(*step).or_default();
            *parts = (counts[step].0 / copies[&step.region]).max(1);
            *part = *earlier % *parts;
            *earlier = earlier.wrapping_add(1);
        }
    }
    let merged = |(&step, &(count, _)): (&Step, &(u16, u16))| {
        std::iter::repeat_n(step, copies[&step.region].saturating_sub(count).into())
    };
    block.without_request = counts.iter().flat_map(merged).collect();
    block.steps = counts.keys().map(|&step| (step, copies[&step.region].into())).collect();
}

/// How surely an instruction is one of the machine code, exactly once for each copy of its region.
fn reliability(op: &MachineOp) -> u8 {
    match op.kind {
        Kind::Compute(Pipe::Float | Pipe::Double | Pipe::Tensor | Pipe::Special) | Kind::Shuffle | Kind::Product => 2,
        Kind::Compute(Pipe::Multiply | Pipe::Logic) => 1,
        _ => 0,
    }
}

/// The blocks that have a region's arithmetic, with the number of its copies in each. One line of the region stands for
/// all. Of the most reliable lines, it is the one with the median number of instructions.
fn arithmetic_blocks(
    region: u32,
    index: &LineIndex,
    occurrences: &Occurrences,
    blocks: &[Block],
) -> BTreeMap<u32, u32> {
    let candidate = |op: &MachineOp| {
        let all = occurrences.get(&index.line(op))?;
        let is_alone = index.on(index.line(op)).len() == 1;
        let alike: Vec<_> = all.iter().filter(|(_, kind)| *kind == op.kind).map(|&(block, _)| block).collect();
        if is_alone && reliability(op) > 0 && !alike.is_empty() {
            return Some((reliability(op), alike));
        }
        let usual = all.iter().rfind(|&&(block, _)| !blocks[block as usize].is_slow_path);
        Some((0, vec![usual.or(all.last())?.0]))
    };
    let is_own = |op: &&MachineOp| index.region_of(op.pc) == region && !matches!(op.kind, Kind::Rename | Kind::Branch);
    let mut candidates: Vec<_> = index.in_region(region).iter().filter(is_own).filter_map(candidate).collect();
    let best = candidates.iter().map(|&(reliability, _)| reliability).max();
    candidates.retain(|&(reliability, _)| Some(reliability) == best);
    candidates.sort_by_key(|(_, blocks)| blocks.len());
    let mut copies = BTreeMap::new();
    for &block in candidates.get(candidates.len() / 2).map_or(&[][..], |(_, blocks)| blocks) {
        *copies.entry(block).or_default() += 1;
    }
    copies
}
