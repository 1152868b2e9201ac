//! Goes back from a sum to its weights, and from a quotient to its division.

use lanescope_isa::{ArithmeticKind, Lanes, Pc};
use rustc_hash::{FxHashMap, FxHashSet};

use super::MAX_SCORES;
use super::state::{State, Weights};
use super::states::States;
use crate::Finding;
use crate::checks::values::recorder::multiplies;
use crate::checks::values::tape::{Input, Operation};
use crate::detail::{Detail, Role, SoftmaxSymptom, WrongSoftmax};
use crate::machine::Grid;
use crate::report::finding_locations;
use crate::shadow::origins::address_of;

/// One weight of a sum.
#[derive(Clone, Copy)]
pub(super) struct Weight {
    pub(super) id: u64,
    pub(super) cell: usize,
    /// The score's value, in powers of two.
    pub(super) score: f32,
    pub(super) is_gathered: bool,
    /// The product of the constants that it is multiplied by on its way to the sum.
    share: f32,
}

/// Merges the copies of a weight that together have the share of one that is there once. A kernel may start each of two partial
/// sums with half of the sum so far.
fn merge_shares(weights: &mut Vec<Weight>) {
    if weights.iter().all(|weight| weight.share == weights[0].share) {
        return;
    }
    let mut totals = FxHashMap::<u64, (u32, f32)>::default();
    for weight in weights.iter() {
        let total = totals.entry(weight.id).or_default();
        *total = (total.0 + 1, total.1 + weight.share);
    }
    let Some(whole) = weights.iter().find(|weight| totals[&weight.id].0 == 1).map(|weight| weight.share) else {
        return;
    };
    let mut seen = FxHashSet::default();
    weights.retain(|weight| (totals[&weight.id].1 / whole - 1.0).abs() > 1e-3 || seen.insert(weight.id));
}

pub(super) struct Analysis<'a> {
    pub(super) grid: &'a Grid<'a>,
    pub(super) states: States<'a>,
    /// How many weights have been listed so far. Listing stops at [`MAX_SCORES`].
    pub(super) listed: usize,
}

impl Analysis<'_> {
    pub(super) fn pc(&self, cell: usize) -> Pc {
        self.states.recording.node_of(cell).0.pc
    }

    /// The weights of the sum in a cell.
    pub(super) fn weights(&mut self, cell: usize) -> Vec<Weight> {
        let recording = self.states.recording;
        let mut weights = Vec::new();
        let mut open = vec![(cell, 1.0)];
        let mut inputs = Vec::<Input>::new();
        let mut parts = Vec::new();
        while let Some((cell, share)) = open.pop().filter(|_| self.listed + weights.len() < MAX_SCORES) {
            let State::Weights(own) = self.states.at(cell) else { continue };
            inputs.clear();
            let node = recording.visit_inputs(cell, |input| inputs.push(input));
            let factors = match node.operation {
                Operation::Mma { matrices, .. } => matrices[0].columns,
                Operation::Arithmetic(kind, _) => multiplies(kind).into(),
            };
            let is_dropped = |index: usize| {
                let partner = inputs
                    .get(if index < factors { index + factors } else { index - factors })
                    .filter(|_| index < 2 * factors);
                partner.is_some_and(|it| {
                    it.number == 0.0 && (it.origin.is_none() || factors == 1 && !self.states.is_plain)
                })
            };
            let kept = (0..inputs.len()).filter(|&index| !is_dropped(index)).filter_map(|index| inputs[index].cell);
            parts.clear();
            parts.extend(kept.filter(|&part| matches!(self.states.at(part), State::Weights(_))));
            parts.dedup();
            // Of two factors with weights, the one that has not given the sum its scores has only moved its base.
            if let (1, [first, second, ..]) = (factors, &inputs[..])
                && let [Some(first), Some(second)] = [first.cell, second.cell]
                && parts.contains(&first)
                && parts.contains(&second)
            {
                let State::Weights(product) =
                    State::product(self.states.value(inputs[0]), self.states.value(inputs[1]))
                else {
                    continue;
                };
                let factor = if self.weights_at(first).ids == product.ids { second } else { first };
                parts.retain(|&part| part != factor || first == second);
            }
            if own.count > 1 || !parts.is_empty() && !self.states.is_plain {
                let constant_beside = |part: usize| {
                    let index =
                        inputs[..2 * factors].iter().position(|it| it.cell == Some(part)).filter(|_| factors == 1)?;
                    let (state, number) = self.states.value(inputs[1 - index]);
                    (state == State::Constant).then_some(number)
                };
                open.extend(parts.iter().map(|&part| (part, share * constant_beside(part).unwrap_or(1.0))));
                continue;
            }
            let (score, is_gathered) = match self.states.value(inputs[0]) {
                (State::Score(score), number) if !self.states.is_plain => (number - score.shift[0], score.is_gathered),
                _ => (0.0, true),
            };
            weights.push(Weight { id: own.ids, cell, score, is_gathered, share });
        }
        self.listed += weights.len();
        merge_shares(&mut weights);
        weights
    }

    /// The elements that a weight's score is made of: one, or the first of a row of A and of a column of B.
    pub(super) fn elements(&self, mut cell: usize) -> Vec<Input> {
        let recording = self.states.recording;
        let is_data = |input: &Input| matches!(self.states.value(*input).0, State::Score(_) | State::Weights(_));
        loop {
            let mut inputs = Vec::new();
            recording.visit_inputs(cell, |input| inputs.push(input));
            let (data, earlier) = match recording.node_of(cell).0.operation {
                Operation::Mma { matrices, .. } => {
                    let (rows, start) = inputs.split_at(2 * matrices[0].columns);
                    (
                        rows.chunks(matrices[0].columns).filter_map(|row| row.iter().copied().find(is_data)).collect(),
                        start[0].cell,
                    )
                }
                Operation::Arithmetic(..) => (Vec::from_iter(inputs.into_iter().find(is_data)), None),
            };
            match (earlier.filter(|&it| self.states.at(it) != State::Constant), &data[..]) {
                (Some(earlier), _) | (None, &[Input { cell: Some(earlier), .. }]) => cell = earlier,
                _ => {
                    return data
                        .iter()
                        .flat_map(|it| it.cell.map_or(vec![*it], |it| self.elements(it)))
                        .take(2)
                        .collect();
                }
            }
        }
    }

    /// A finding at the first of these cells.
    pub(super) fn finding(
        &self,
        symptom: SoftmaxSymptom,
        score: Option<usize>,
        places: &[(usize, Role)],
    ) -> (Pc, Finding) {
        let grid = self.grid;
        let (node, lane, _) = self.states.recording.node_of(places[0].0);
        let score = score.map(|cell| self.elements(cell)).unwrap_or_default();
        let mut main = vec![(node.pc, grid.lanes_role(self.states.recording.cluster, node.warp, Lanes::only(lane)))];
        // A loaded score that does not belong in a sum should have been masked where it is loaded.
        if let (SoftmaxSymptom::ForeignScores { .. }, [Input { load: Some(load), .. }]) = (&symptom, &score[..]) {
            main.insert(0, (*load, Role::ScoreLoad));
        }
        let score =
            score.iter().filter_map(|input| Some(grid.global_address(address_of(input.origin.position()?)))).collect();
        let locations = finding_locations(
            grid.program,
            main,
            places[1..].iter().map(|(cell, role)| (self.pc(*cell), role.clone())),
        );
        (
            node.pc,
            Finding::in_language(
                grid.program.language,
                Detail::WrongSoftmax(WrongSoftmax { symptom, score }),
                locations,
            ),
        )
    }

    /// The finding for a quotient whose bases differ. `division` is where it was divided.
    pub(super) fn different_bases(&mut self, weights: Weights, division: usize) -> (Pc, Finding) {
        if weights.clash == 0 {
            let symptom = SoftmaxSymptom::DivisorOnOtherBase { difference: weights.bases[0][0] };
            return self.finding(symptom, None, &[(division, Role::Division)]);
        }
        let clash = weights.clash as usize;
        let (State::Weights(own) | State::Quotient(own)) = self.states.at(clash) else {
            return self.finding(
                SoftmaxSymptom::MixedBases { bases: weights.bases.map(|it| it[0]) },
                None,
                &[(clash, Role::Sum), (division, Role::Division)],
            );
        };
        let newest = self.weights(clash).into_iter().map(|weight| weight.cell).max();
        let mut places = vec![(clash, Role::Sum)];
        places.extend(newest.map(|cell| (cell, Role::Weight)));
        self.states.recording.visit_inputs(clash, |input| {
            let is_rescaled = |&cell: &usize| {
                let mut has_factor = false;
                self.states
                    .recording
                    .visit_inputs(cell, |input| has_factor |= self.states.value(input).0 == State::Factor);
                has_factor
            };
            places.extend(input.cell.filter(is_rescaled).map(|cell| (cell, Role::Rescaling)));
        });
        places.extend(newest.and_then(|cell| self.maximum(cell)).map(|cell| (cell, Role::Maximum)));
        places.push((division, Role::Division));
        self.finding(SoftmaxSymptom::MixedBases { bases: own.bases.map(|it| it[0]) }, newest, &places)
    }

    /// The cell of the maximum that a weight is relative to.
    fn maximum(&self, mut cell: usize) -> Option<usize> {
        let recording = self.states.recording;
        while !matches!(recording.node_of(cell).0.operation, Operation::Arithmetic(ArithmeticKind::Maximum, _)) {
            let mut next = None;
            recording.visit_inputs(cell, |input| match self.states.value(input).0 {
                State::Maximum => next = input.cell,
                State::Score(score) if score.shift[0] != 0.0 => next = next.or(input.cell),
                _ => {}
            });
            cell = next?;
        }
        Some(cell)
    }

    /// The cells of the dividend and of the divisor, if a cell divides weights by weights.
    pub(super) fn division(&self, cell: usize) -> Option<[usize; 2]> {
        let (node, lane, _) = self.states.recording.node_of(cell);
        let Operation::Arithmetic(kind, _) = node.operation else { return None };
        let [a, b, _] = self.states.recording.inputs(node, lane);
        let second = if kind == ArithmeticKind::Divide { self.states.reciprocal(b) } else { self.states.value(b) };
        match (self.states.value(a).0, second.0) {
            (State::Weights(_), State::Reciprocal(_, divisor)) => Some([a.cell?, divisor as usize]),
            (State::Reciprocal(_, divisor), State::Weights(_)) => Some([b.cell?, divisor as usize]),
            _ => None,
        }
    }

    /// The division behind a quotient.
    pub(super) fn last_division(&self, mut cell: usize) -> usize {
        while self.division(cell).is_none() {
            let mut earlier = None;
            self.states.recording.visit_inputs(cell, |input| {
                earlier = earlier.or(input.cell.filter(|&it| matches!(self.states.at(it), State::Quotient(_))))
            });
            let Some(earlier) = earlier else { break };
            cell = earlier;
        }
        cell
    }

    pub(super) fn weights_at(&self, cell: usize) -> Weights {
        if let State::Weights(weights) = self.states.at(cell) { weights } else { Weights::default() }
    }
}
