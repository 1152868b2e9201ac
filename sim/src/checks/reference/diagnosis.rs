//! From the evidence on some wrong elements to the lines that may be at fault.
//!
//! | evidence | suspects |
//! | --- | --- |
//! | elements were never written | the store's mask, the branches around it, its address |
//! | an edit mends the elements | its line |
//! | other inputs are used in place of the right ones | the addresses on their way |
//! | inputs are missing, or there are extra ones | the masks, and the bounds of loops |
//! | the right inputs meet in the wrong pairs | the addresses and the unpacking of both factors |
//! | none of these | the arithmetic, from where it parts from the reference's |

use rustc_hash::FxHashSet;

use super::case::{Case, Sample};
use super::dependence::{self, Weights};
use super::inquiry::Inquiry;
use super::suspects::Suspects;
use super::{edits, intermediates, terms, unwritten};
use crate::detail::{Clue, Explanation, Relation, Suspicion};
use crate::history::{At, Kind, Line, Node, NodeId};

/// The most inputs that a finding speaks of.
const MAX_INPUTS: usize = 3;
/// Where extra inputs are the cause, lines that have no evidence against them only fill the list up to this length.
const MIN_PLACES: usize = 5;

pub(super) fn diagnose(case: &Case, explanation: &mut Explanation, suspects: &mut Suspects) {
    let Explanation { relation, clues, .. } = explanation;
    if let Some(Relation::NeverWritten { count }) = *relation {
        let has_misplaced = 8 * (case.all_wrong.len() as u64 - count) > count;
        let index = case.all_wrong.iter().copied().find(|&index| case.output.writer(case.context, index).is_none());
        clues.extend(index.and_then(|index| unwritten::explain(case, index, has_misplaced, suspects)));
        return;
    }
    let mendings = edits::find(case);
    if let Some(first) = mendings.first() {
        clues.push(Clue::Edit { edit: first.edit.clone(), elements: case.wrong.len() });
        suspects.add(case, [first.at], Suspicion::Edit);
        suspects.add(case, mendings.iter().map(|it| it.at), Suspicion::OtherEdit);
        suspects.add(case, mendings.iter().flat_map(|it| &it.sources).copied(), Suspicion::Value);
        return;
    }

    let inquiry = if let Some((terms, inputs)) = terms::find(case) {
        clues.push(terms);
        Inquiry { case, sample: &case.wrong[0], uses: dependence::uses(case, &case.wrong[0]), inputs }
    } else {
        let inquiry = Inquiry::new(case);
        let differing = inquiry.inputs.iter().filter(|it| it.differs());
        clues.extend(differing.take(MAX_INPUTS).filter_map(|it| it.clue(case, inquiry.sample)));
        inquiry
    };
    if matches!(relation, Some(Relation::Transposed | Relation::Shifted { .. } | Relation::Permuted { .. })) {
        inquiry.add_stores(suspects);
    }
    let is_explained = !clues.is_empty();
    inquiry.add_wrong_addresses(suspects);
    inquiry.add_causes_of_missing(suspects);
    inquiry.add_causes_of_extra(suspects);
    if !is_explained {
        let weights =
            |test: fn(&Weights) -> bool| inquiry.inputs.iter().find(|it| test(&it.weights))?.clue(case, inquiry.sample);
        clues.extend(weights(|it| *it == Weights::Permuted).or_else(|| weights(|it| matches!(it, Weights::Other(..)))));
    }
    if matches!(clues[..], [Clue::Terms { repeated: Some(_), .. } | Clue::Pairing { .. }]) {
        inquiry.add_routes(suspects);
    }
    add_only_wrong(case, suspects);
    let has_only_extra = is_explained && inquiry.inputs.iter().all(|it| it.missing.is_empty());
    let telling = if has_only_extra { suspects.len().max(MIN_PLACES) } else { usize::MAX };
    let (is_right, parting) = intermediates::right_nodes(case);
    let lines = doubtful_arithmetic(case, &is_right);
    if lines.is_empty() && parting.is_some() {
        inquiry.add_stores(suspects);
    }
    suspects.add(case, lines.first().copied().filter(|_| parting.is_some()), Suspicion::Parting);
    suspects.add(case, lines, Suspicion::Arithmetic);
    clues.extend(parting.filter(|_| !is_explained));
    inquiry.add_masks(suspects, |node| matches!(node.kind, Kind::Select | Kind::Masked));
    inquiry.add_routes(suspects);
    inquiry.add_stores(suspects);
    suspects.truncate(telling);
}

/// The lines that all wrong elements come through, and none of the right ones. A mask that replaces a value counts apart.
fn add_only_wrong(case: &Case, suspects: &mut Suspects) {
    let visit = |sample: &Sample, (id, node): (NodeId, &Node)| {
        let is_replaced = matches!(node.kind, Kind::Masked | Kind::Select)
            && sample.graph[sample.graph.operands(id)[0]].kind == Kind::Constant;
        let at = node.at.filter(|_| node.kind != Kind::Constant)?;
        Some(((case.line(at)?, is_replaced), at))
    };
    let visits =
        |sample: &Sample| sample.graph.all().filter_map(|node| Some(visit(sample, node)?.0)).collect::<FxHashSet<_>>();
    let [wrong, right] = [&case.wrong, &case.right].map(|samples| samples.iter().map(visits).collect::<Vec<_>>());
    let first = &case.wrong[0];
    let is_telling = |key: &(Line, bool)| {
        wrong.iter().all(|it| it.contains(key)) && !right.is_empty() && right.iter().all(|it| !it.contains(key))
    };
    let steps = first.graph.all().filter_map(|node| visit(first, node)).filter(|(key, _)| is_telling(key));
    suspects.add(case, case.by_line(steps.map(|(_, at)| at)).into_iter().take(3), Suspicion::OnlyWrong);
}

/// The lines whose arithmetic is not known to be right, in the order in which they run.
fn doubtful_arithmetic(case: &Case, is_right: &[bool]) -> Vec<At> {
    let computes = |node: &Node| node.computes() || matches!(node.kind, Kind::Opaque | Kind::Select);
    let nodes = case.wrong[0].graph.all().filter(|&(id, node)| computes(node) && !is_right[id as usize]);
    let mut steps: Vec<_> = nodes.filter_map(|(_, node)| node.at).collect();
    steps.sort_by_key(|at| at.step);
    case.by_line(steps)
}
