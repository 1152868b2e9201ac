//! Moves what a loop computes again and again out of it.

use std::ops::Range;

use super::{Draft, Effect, Kind};

/// For each region, the innermost loop that it lies in. Loops that overlap without nesting count as nested.
pub(super) fn innermost(draft: &Draft) -> Vec<Option<Range<usize>>> {
    let mut loops = draft.loops.clone();
    loops.sort_by_key(|span| (std::cmp::Reverse(span.start), span.end));
    let mut open = Vec::<Range<usize>>::new();
    let around = |region| {
        open.extend(std::iter::from_fn(|| loops.pop_if(|span| span.start <= region)));
        while open.pop_if(|span| span.end <= region).is_some() {}
        open.last().cloned()
    };
    (0..draft.regions.len()).map(around).collect()
}

pub(super) fn hoist(draft: &mut Draft) {
    // The last region that writes each value.
    let mut written = vec![0; draft.sizes.len()];
    for (index, region) in draft.regions.iter().enumerate() {
        region.code.iter().flat_map(|op| &op.writes).for_each(|value| written[value.index()] = index);
    }
    for (index, around) in innermost(draft).into_iter().enumerate() {
        let Some(before) = around.and_then(|span| span.start.checked_sub(1)) else { continue };
        let is_invariant = |op: &mut super::MachineOp| {
            let is_pure = matches!(op.kind, Kind::Compute(_) | Kind::Either | Kind::Register | Kind::Parameter(_));
            // A constant is cheaper to make again than to keep.
            let is_constant = matches!(op.kind, Kind::Either | Kind::Compute(_)) && op.reads.is_empty();
            let moves = is_pure
                && !is_constant
                && op.effect == Effect::default()
                && op.sources().all(|value| written[value.index()] <= before);
            op.writes.iter().filter(|_| moves).for_each(|value| written[value.index()] = before);
            moves
        };
        let moved: Vec<_> = draft.regions[index].code.extract_if(.., is_invariant).collect();
        let code = &mut draft.regions[before].code;
        let branch = code.pop_if(|op| matches!(op.kind, Kind::Branch | Kind::Call));
        code.extend(moved.into_iter().chain(branch));
    }
}
