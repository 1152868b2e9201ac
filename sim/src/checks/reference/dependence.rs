//! Compares the inputs that a wrong element depends on with those that it should depend on.

use std::collections::BTreeMap;

use super::case::{Case, Sample};
use super::probes::Prober;
use crate::detail::Clue;
use crate::history::NodeId;
use crate::render::decimal;

/// A derivative below this share of an input's largest is what is left where others cancel, as those of a softmax's
/// maximum do.
const NEGLIGIBLE: f64 = 2e-3;
/// Derivatives agree if their differences are within this share of them, as roots of sums of squares.
const SAME_WEIGHTS: f64 = 0.02;

/// How an element of the kernel's output depends on one of an input.
#[derive(Clone, Default)]
pub(super) struct Use {
    weight: f64,
    acts_stepwise: bool,
    pub(super) nodes: Vec<NodeId>,
}

/// For each input, the elements that have reached an output's element.
pub(super) type Uses = BTreeMap<usize, BTreeMap<u64, Use>>;

/// How the kernel's and the reference's dependence on one input differ.
#[derive(Default)]
pub(super) struct InputDifference {
    pub(super) array: usize,
    pub(super) needed: Vec<u64>,
    pub(super) missing: Vec<u64>,
    /// Whether `missing` is only a box around the missing elements.
    pub(super) is_missing_a_bound: bool,
    pub(super) extra: Vec<u64>,
    /// Whether other needed elements are used again in place of the missing ones.
    pub(super) is_displaced: bool,
    pub(super) weights: Weights,
}

/// How the derivatives by the elements that both sides use compare.
#[derive(Default, PartialEq)]
pub(super) enum Weights {
    #[default]
    Unknown,
    Same,
    Permuted,
    /// Those by these elements differ, perhaps by one factor.
    Other(Vec<u64>, Option<f64>),
}

impl Use {
    fn has_effect(&self) -> bool {
        self.weight != 0.0 || self.acts_stepwise
    }
}

pub(super) fn uses(case: &Case, sample: &Sample) -> Uses {
    let mut uses = Uses::new();
    for (id, bytes) in sample.graph.elements() {
        for (array, index) in case.context.arrays.covering(bytes) {
            let own = uses.entry(array).or_default().entry(index).or_default();
            own.weight += sample.graph.weight(id);
            own.acts_stepwise |= sample.graph.acts_stepwise[id as usize];
            own.nodes.push(id);
        }
    }
    uses
}

/// The elements whose effect is not negligible.
fn effective(uses: &BTreeMap<u64, Use>) -> Vec<u64> {
    let largest = uses.values().map(|it| it.weight.abs()).filter(|it| it.is_finite()).fold(0.0, f64::max);
    let counts = |it: &Use| if largest > 0.0 { it.weight.abs() > NEGLIGIBLE * largest } else { it.has_effect() };
    uses.iter().filter(|(_, it)| counts(it)).map(|(&index, _)| index).collect()
}

fn norm(values: impl Iterator<Item = f64>) -> f64 {
    values.map(|it| it * it).sum::<f64>().sqrt()
}

/// Whether the kernel's derivatives are the reference's in another order.
fn are_permuted(pairs: impl Iterator<Item = (f64, f64)>) -> bool {
    let (mut own, mut wanted): (Vec<_>, Vec<_>) = pairs.unzip();
    own.sort_by(f64::total_cmp);
    wanted.sort_by(f64::total_cmp);
    let allowed = SAME_WEIGHTS / 4.0 * norm(wanted.iter().copied());
    allowed.is_normal() && norm(own.iter().zip(&wanted).map(|(a, b)| a - b)) <= allowed
}

fn compare_weights(uses: &BTreeMap<u64, Use>, gradient: &BTreeMap<u64, f64>) -> Weights {
    let pairs: Vec<_> =
        gradient.iter().filter_map(|(index, &wanted)| Some((*index, uses.get(index)?.weight, wanted))).collect();
    let allowed = SAME_WEIGHTS * norm(pairs.iter().map(|it| it.2));
    if !allowed.is_normal() || pairs.iter().all(|it| it.1 == 0.0) || pairs.iter().any(|it| !it.1.is_finite()) {
        return Weights::Unknown;
    }
    if norm(pairs.iter().map(|it| it.1 - it.2)) <= allowed {
        return Weights::Same;
    }
    if are_permuted(pairs.iter().map(|it| (it.1, it.2))) {
        return Weights::Permuted;
    }
    let differing: Vec<_> =
        pairs.iter().copied().filter(|it| (it.1 - it.2).abs() > SAME_WEIGHTS * it.2.abs()).collect();
    let factor =
        differing.iter().map(|it| it.1 * it.2).sum::<f64>() / differing.iter().map(|it| it.2 * it.2).sum::<f64>();
    let is_factor = norm(differing.iter().map(|it| it.1 - factor * it.2)) <= allowed;
    let named = if 4 * differing.len() > 3 * pairs.len() { pairs } else { differing };
    Weights::Other(named.iter().map(|it| it.0).collect(), is_factor.then_some(factor))
}

/// Whether the derivatives by the missing elements have gone to as many others or fewer, so that their sum has stayed.
fn is_displaced(uses: &BTreeMap<u64, Use>, gradient: &BTreeMap<u64, f64>, missing: &[u64]) -> bool {
    let allowed = SAME_WEIGHTS * norm(missing.iter().map(|index| gradient[index]));
    let gains = gradient.iter().filter_map(|(index, wanted)| Some((uses.get(index)?.weight - wanted, wanted)));
    let gains: Vec<_> =
        gains.filter(|(gain, wanted)| gain.abs() > SAME_WEIGHTS * wanted.abs()).map(|it| it.0).collect();
    let lost: f64 = missing.iter().map(|index| gradient[index]).sum();
    (1..=missing.len()).contains(&gains.len()) && (gains.iter().sum::<f64>() - lost).abs() <= allowed
}

/// The reference's derivatives by each input that has any. Views may overlap, and then the first names an element.
fn gradients(case: &Case, sample: &Sample) -> BTreeMap<usize, BTreeMap<u64, f64>> {
    let arrays = case.context.arrays;
    let mut gradients = BTreeMap::<usize, BTreeMap<u64, f64>>::new();
    for (input, gradient) in sample.derivation(case.output).iter().flat_map(|it| &it.gradients) {
        for &(index, weight) in gradient {
            if let Some((array, index, _)) = arrays.find(arrays.views[*input].address_of(index)) {
                *gradients.entry(array).or_default().entry(index).or_default() += weight;
            }
        }
    }
    gradients
}

/// Compares each input. A gradient is zero also where the reference rounds or detaches, so calls with changed inputs
/// confirm what it says of extra elements.
pub(super) fn compare(case: &Case, sample: &Sample, uses: &Uses, prober: &mut Prober) -> Vec<InputDifference> {
    let gradients = gradients(case, sample);
    let none = BTreeMap::new();
    let compare = |array: usize| {
        let own = uses.get(&array).unwrap_or(&none);
        let mut difference = InputDifference { array, ..InputDifference::default() };
        let effective = effective(own);
        if let Some(gradient) = gradients.get(&array) {
            let largest = gradient.values().map(|it| it.abs()).fold(0.0, f64::max);
            // A mask may add -inf to an element, or multiply it by 0.
            let is_silenced =
                |it: &Use, weight: f64| it.weight == 0.0 && effective.len() > 1 && weight.abs() > NEGLIGIBLE * largest;
            let is_missing = |(index, weight): &(&u64, &f64)| own.get(index).is_none_or(|it| is_silenced(it, **weight));
            difference.missing = gradient.iter().filter(is_missing).map(|(&index, _)| index).collect();
            difference.needed = gradient.keys().copied().collect();
            difference.weights = compare_weights(own, gradient);
            // Where factors meet in the wrong pairs, the zeros among them silence other elements than they should.
            let pairs = own.iter().map(|(index, it)| (it.weight, gradient.get(index).copied().unwrap_or(0.0)));
            let is_mispaired = 2 * difference.missing.len() < gradient.len()
                && !difference.missing.is_empty()
                && gradient.keys().all(|index| own.contains_key(index))
                && are_permuted(pairs);
            if is_mispaired {
                difference.missing.clear();
                difference.weights = Weights::Permuted;
            } else if effective.iter().any(|index| !gradient.contains_key(index)) {
                let extra = own.iter().filter(|(index, it)| !gradient.contains_key(index) && it.has_effect());
                let extra: Vec<_> = extra.map(|(&index, _)| index).collect();
                difference.extra = if prober.are_unused(sample, array, &extra) { extra } else { Vec::new() };
            }
            difference.is_displaced = difference.extra.is_empty() && is_displaced(own, gradient, &difference.missing);
        } else if !own.is_empty() {
            difference.extra = prober.extra(sample, array, &effective);
            difference.missing = prober.missing(sample, array, &own.keys().copied().collect::<Vec<_>>());
            difference.is_missing_a_bound = difference.missing.len() > 1;
        }
        difference
    };
    (0..case.context.arrays.views.len()).map(compare).collect()
}

impl InputDifference {
    pub(super) fn differs(&self) -> bool {
        !(self.missing.is_empty() && self.extra.is_empty())
    }

    pub(super) fn clue(&self, case: &Case, sample: &Sample) -> Option<Clue> {
        let set =
            |indices: &[u64]| (!indices.is_empty()).then(|| case.context.arrays.set(self.array, indices.to_vec()));
        let element = case.name(sample);
        Some(match &self.weights {
            _ if self.differs() => Clue::Dependence {
                element,
                needed: set(&self.needed),
                missing: set(&self.missing),
                is_missing_a_bound: self.is_missing_a_bound,
                extra: set(&self.extra),
                is_displaced: self.is_displaced,
            },
            Weights::Permuted => Clue::Pairing { element, inputs: set(&self.needed)? },
            Weights::Other(indices, factor) => {
                Clue::Weights { element, inputs: set(indices)?, factor: factor.map(decimal) }
            }
            Weights::Unknown | Weights::Same => return None,
        })
    }
}
