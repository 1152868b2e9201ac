//! Why no store has reached an element.

use std::collections::BTreeSet;

use lanescope_isa::Space;

use super::case::Case;
use super::suspects::Suspects;
use crate::detail::{Clue, Suspicion, Unreached};
use crate::history::{At, Branch, Control, History};

/// Of the clusters that have left nothing in the output, so many run again.
const MAX_IDLE: usize = 2;

/// The clusters that have written the nearest elements on either side, along each axis.
fn neighbours(case: &Case, index: u64) -> BTreeSet<u64> {
    let view = case.output.view;
    let centre = view.coordinates(index);
    let mut clusters = BTreeSet::new();
    for (axis, &(extent, _)) in view.axes.iter().enumerate() {
        let writer = |coordinate| {
            let mut coordinates = centre.clone();
            coordinates[axis] = coordinate;
            case.output.writer(case.context, view.index(&coordinates))
        };
        let nearest = [(0..centre[axis]).rev().find_map(writer), (centre[axis]..extent).find_map(writer)];
        clusters.extend(nearest.into_iter().flatten().map(|(cluster, _)| cluster));
    }
    clusters
}

/// Why an element was never written.
/// `has_misplaced` says that other elements have wrong values, which may be the ones that belong here.
pub(super) fn explain(case: &Case, index: u64, has_misplaced: bool, suspects: &mut Suspects) -> Option<Clue> {
    let Case { context, output, all_wrong, instructions, .. } = *case;
    let address = output.view.address_of(index);
    let busy: BTreeSet<_> = (0..output.len()).filter_map(|index| Some(output.writer(context, index)?.0)).collect();
    let idle: Vec<_> = (0..context.grid.clusters()).filter(|cluster| !busy.contains(cluster)).take(MAX_IDLE).collect();
    let clusters =
        neighbours(case, index).into_iter().chain(idle.iter().copied()).chain(busy.last().copied()).collect();
    let history = &History::record(context, clusters, &[]).ok()?;
    let case = &Case {
        context,
        history,
        control: Control::of(history),
        output,
        all_wrong,
        wrong: Vec::new(),
        right: Vec::new(),
        instructions,
    };

    let steps = || history.steps().map(|(at, _)| at);
    let is_store = |at: &At| {
        history
            .instruction(*at)
            .op
            .data_flow()
            .destination()
            .is_some_and(|it| !matches!(it.space, Space::Shared | Space::Tensor))
    };
    let touches_output = |at: At, masked| {
        history
            .global_bytes(at, true, masked)
            .iter()
            .any(|bytes| context.arrays.index_in(output.expected.array, bytes.start).is_some())
    };
    let stores =
        case.by_line(steps().filter(is_store).filter(|&at| touches_output(at, false) || touches_output(at, true)));
    let masked = steps()
        .filter(is_store)
        .find(|&at| history.global_bytes(at, true, true).iter().any(|bytes| bytes.contains(&address)));
    // A cluster whose stores have been overwritten is not idle.
    let is_idle = |&cluster: &u64| {
        !steps().filter(is_store).any(|at| history.cluster(at) == cluster && touches_output(at, false))
    };
    let reason = match masked {
        Some(_) if !has_misplaced => Unreached::Masked,
        _ if idle.iter().any(is_idle) && !has_misplaced => Unreached::IdleBlocks,
        _ => Unreached::NoAddress,
    };
    let addresses = case.address_lines(&stores);
    let chooses = Suspicion::Address { tensor: output.view.name.clone() };
    // What has sent an idle cluster past the stores is its last branch that lies around one.
    let around: BTreeSet<_> =
        stores.iter().flat_map(|&at| case.control.branches_around(history.step(at).pc)).map(|it| it.pc).collect();
    let is_decider = |at: &At| {
        idle.contains(&history.cluster(*at))
            && (around.contains(&history.step(*at).pc) || stores.is_empty() && history.guard(*at).is_some())
    };
    match (reason, masked, steps().filter(is_decider).last()) {
        (Unreached::Masked, Some(store), _) => suspects.add_decision(case, store, Suspicion::Mask, 4),
        (Unreached::IdleBlocks, _, Some(branch)) => suspects.add_decision(case, branch, Suspicion::Branch, 4),
        _ => {
            let skips = |it: &Branch| !has_misplaced && !it.is_loop() && case.control.goes_both_ways(it);
            suspects.add_branches(case, &stores, 1, skips);
            suspects.add(case, addresses.iter().copied().take(3), chooses.clone());
        }
    }
    suspects.add(case, stores.iter().copied(), Suspicion::Store);
    suspects.add_branches(case, &stores, 1, Branch::is_loop);
    suspects.add_branches(case, &stores, 1, |_| true);
    suspects.add(case, addresses, chooses);
    Some(Clue::Unwritten { element: output.view.element_name(index), reason })
}
