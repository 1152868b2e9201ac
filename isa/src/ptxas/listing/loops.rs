//! Loop-invariant code motion.

use std::ops::Range;

use super::{Kind, MachineOp, MemoryEffect, UnscheduledListing};

/// For each region, the innermost loop that it lies in. Loops that overlap without nesting count as nested.
fn innermost_loops(unscheduled: &UnscheduledListing) -> Vec<Option<Range<usize>>> {
    let backward_edges = unscheduled.edges.iter().filter(|(from, to)| to <= from);
    let mut loops: Vec<_> = backward_edges.map(|&(from, to)| to..from + 1).collect();
    loops.sort_by_key(|span| (std::cmp::Reverse(span.start), span.end));
    let mut enclosing = Vec::<Range<usize>>::new();
    let enclosing_loop = |region| {
        enclosing.extend(std::iter::from_fn(|| loops.pop_if(|span| span.start <= region)));
        while enclosing.pop_if(|span| span.end <= region).is_some() {}
        enclosing.last().cloned()
    };
    (0..unscheduled.regions.len()).map(enclosing_loop).collect()
}

pub(super) fn hoist_invariants(unscheduled: &mut UnscheduledListing) {
    // For each value, the last region that defines it.
    let mut defined_in = vec![0; unscheduled.files.len()];
    for (index, region) in unscheduled.regions.iter().enumerate() {
        for value in region.code.iter().flat_map(|op| &op.writes) {
            defined_in[value.index()] = index;
        }
    }
    for (index, enclosing_loop) in innermost_loops(unscheduled).into_iter().enumerate() {
        let Some(preheader) = enclosing_loop.and_then(|span| span.start.checked_sub(1)) else { continue };
        let is_invariant = |op: &mut MachineOp| {
            let is_pure = matches!(
                op.kind,
                Kind::Compute(_) | Kind::Either | Kind::Register | Kind::BlockIndex | Kind::Parameter
            );
            // A constant is cheaper to rematerialise than to keep in a register.
            let is_constant = matches!(op.kind, Kind::Either | Kind::Compute(_)) && op.reads.is_empty();
            let is_hoisted = is_pure
                && !is_constant
                && op.effect == MemoryEffect::default()
                && op.sources().all(|value| defined_in[value.index()] <= preheader);
            if is_hoisted {
                for value in &op.writes {
                    defined_in[value.index()] = preheader;
                }
            }
            is_hoisted
        };
        let hoisted: Vec<_> = unscheduled.regions[index].code.extract_if(.., is_invariant).collect();
        let code = &mut unscheduled.regions[preheader].code;
        let branch = code.pop_if(|op| matches!(op.kind, Kind::Branch | Kind::Call));
        code.extend(hoisted.into_iter().chain(branch));
    }
}
