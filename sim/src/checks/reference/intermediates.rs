//! Finds how far the kernel's intermediate values are those of the reference.
//!
//! Among all of a reference's values, any number has a match. But one element depends on few of an operation's results,
//! and a statement of the kernel matches only if it has just those.

use rustc_hash::FxHashSet;

use super::case::{Case, Sample};
use super::statements::{What, statements};
use crate::Intermediate;
use crate::detail::Clue;
use crate::history::NodeId;

/// The most wrong elements that a match must hold for.
const MAX_SAMPLES: usize = 2;
/// With fewer values than this, a common factor such as log₂e would make anything match.
const MIN_FOR_FACTOR: usize = 6;

/// The nodes of a statement that are not only stages of its own sum, by rising value.
fn results(sample: &Sample, nodes: &[NodeId]) -> Vec<NodeId> {
    let graph = &sample.graph;
    let taken: FxHashSet<_> =
        nodes.iter().flat_map(|&id| graph.operands(id).iter().take(3)).map(|&it| graph.source(it)).collect();
    let mut results: Vec<_> =
        nodes.iter().copied().filter(|id| !taken.contains(id) && graph.weight(*id) != 0.0).collect();
    results.sort_by(|&a, &b| graph[a].value.total_cmp(&graph[b].value));
    results
}

fn matches(sample: &Sample, results: &[NodeId], intermediate: &Intermediate) -> bool {
    let mut own: Vec<_> = results.iter().map(|&id| (sample.graph[id].value, sample.errors[id as usize])).collect();
    // Several threads may compute the same value.
    if own.len() > intermediate.values.len() {
        own.dedup_by(|a, b| a.0 == b.0);
    }
    if own.len() != intermediate.values.len() || own.iter().all(|it| [0.0, 1.0].contains(&it.0.abs())) {
        return false;
    }
    let mut wanted = intermediate.values.clone();
    wanted.sort_by(f64::total_cmp);
    let size =
        |values: &mut dyn Iterator<Item = f64>| (values.map(|it| it * it).sum::<f64>() / own.len() as f64).sqrt();
    let own_size = size(&mut own.iter().map(|it| it.0));
    let factor = if own.len() < MIN_FOR_FACTOR { 1.0 } else { own_size / size(&mut wanted.iter().copied()) };
    let allowed = 2.0 * size(&mut own.iter().map(|it| it.1)) + (4.0 * intermediate.precision + 1e-6) * own_size;
    size(&mut own.iter().zip(&wanted).map(|(own, wanted)| own.0 - factor * wanted)) <= allowed.min(own_size / 100.0)
}

/// For each node of the case's first element, whether it is right, as it leads to a value of the reference. The evidence
/// names the last such value.
pub(super) fn right_nodes(case: &Case) -> (Vec<bool>, Option<Clue>) {
    let first = &case.wrong[0];
    let mut is_right = vec![false; first.graph.nodes.len()];
    let with_derivation = |sample| Some((sample, Sample::derivation(sample, case.output)?));
    let (samples, derivations): (Vec<_>, Vec<_>) =
        case.wrong.iter().take(MAX_SAMPLES).map_while(with_derivation).unzip();
    let mut last = None;
    for statement in statements(case, &samples).iter().filter(|it| matches!(it.what, What::Operation(_) | What::Dot)) {
        let all: Vec<_> = samples.iter().zip(&statement.nodes).map(|(sample, nodes)| results(sample, nodes)).collect();
        let match_in = |sample: usize| {
            derivations[sample].intermediates.iter().position(|it| matches(samples[sample], &all[sample], it))
        };
        let Some(position) = match_in(0) else { continue };
        if (1..samples.len()).all(|sample| all[sample].is_empty() || match_in(sample).is_some()) {
            all[0].iter().for_each(|&id| is_right[id as usize] = true);
            last = last.max(Some((position, statement.at)));
        }
    }
    first.graph.spread_backwards(&mut is_right);
    let evidence = last.map(|(position, at)| Clue::Parting {
        location: case.location(at),
        operation: derivations[0].intermediates[position].name.clone(),
    });
    (is_right, evidence)
}
