//! Finds a range of k that a product lacks or has twice, from the expected values alone.
//!
//! The products of an element lie along a row of one input and a column of another. If it agrees once each k of those is
//! added once, the difference is explained.

use lanescope_isa::RealOperation;

use super::case::{Case, Sample};
use super::dependence::InputDifference;
use crate::detail::Clue;
use crate::history::{Kind, NodeId};

/// An input's element, as its array and its index.
type Factor = (usize, u64);

/// The elements of an input along one axis: the index of the first, the step between them, and their number.
struct Fibre {
    array: usize,
    first: u64,
    stride: u64,
    extent: u64,
}

impl Fibre {
    /// The fibre that all these elements lie on.
    fn through(case: &Case, factors: impl Iterator<Item = Factor> + Clone) -> Option<Self> {
        let (array, some) = factors.clone().next()?;
        let axes = &case.context.arrays.views[array].axes;
        (0..axes.len()).rev().find_map(|axis| {
            let stride: u64 = axes[axis + 1..].iter().map(|axis| axis.0).product();
            let extent = axes[axis].0;
            let start = |index: u64| index - index / stride % extent * stride;
            let is_on_it = |(other, index): Factor| other == array && start(index) == start(some);
            factors.clone().all(is_on_it).then(|| Self { array, first: start(some), stride, extent })
        })
    }

    fn k(&self, (_, index): Factor) -> u64 {
        (index - self.first) / self.stride
    }

    fn index(&self, k: u64) -> u64 {
        self.first + k * self.stride
    }
}

/// Each product of two elements of inputs, with its weight.
fn products(case: &Case, sample: &Sample) -> Vec<([Factor; 2], f64)> {
    let graph = &sample.graph;
    let factor = |id: NodeId| match graph[graph.source(id)].kind {
        Kind::Element { address, .. } => case.context.arrays.find(address).map(|(array, index, _)| (array, index)),
        _ => None,
    };
    let mut products = Vec::new();
    for (id, node) in graph.all() {
        let factors = match (node.kind, node.operation()) {
            (Kind::Dot, _) => &graph.operands(id)[1..],
            (_, Some(RealOperation::Multiply | RealOperation::MultiplyAdd)) => graph.operands(id),
            _ => &[],
        };
        for pair in factors.chunks_exact(2) {
            products
                .extend(factor(pair[0]).zip(factor(pair[1])).map(|(a, b)| ([a.min(b), a.max(b)], graph.weight(id))));
        }
    }
    products
}

/// The two fibres of an element, and how often it has each k, if adding each once makes it agree.
fn counts(case: &Case, sample: &Sample) -> Option<([Fibre; 2], Vec<f64>)> {
    let products = products(case, sample);
    let fibre = |side: usize| Fibre::through(case, products.iter().map(move |it| it.0[side]));
    let [a, b] = [fibre(0)?, fibre(1)?];
    let weight = products.iter().map(|it| it.1).min_by(|a, b| a.abs().total_cmp(&b.abs()))?;
    let mut counts = vec![0.0; a.extent.min(b.extent) as usize];
    for &([of_a, of_b], own) in &products {
        *counts.get_mut(a.k(of_a) as usize).filter(|_| a.k(of_a) == b.k(of_b))? += own / weight;
    }
    let term = |k: u64| case.context.arrays.value(a.array, a.index(k)) * case.context.arrays.value(b.array, b.index(k));
    let change: f64 = (0..).zip(&counts).map(|(k, count)| (1.0 - count) * weight * term(k)).sum();
    sample.accepts(sample.element.value + change).then_some(([a, b], counts))
}

pub(super) fn find(case: &Case) -> Option<(Clue, Vec<InputDifference>)> {
    let all: Vec<_> = case.wrong.iter().map(|sample| counts(case, sample)).collect::<Option<_>>()?;
    let (fibres, counts) = all.first()?;
    let with_count = |fibre: &Fibre, test: fn(f64) -> bool| -> Vec<u64> {
        (0..).zip(counts).filter(|(_, count)| test(**count)).map(|(k, _)| fibre.index(k)).collect()
    };
    let difference = |fibre: &Fibre| InputDifference {
        array: fibre.array,
        missing: with_count(fibre, |count| count < 0.5),
        is_displaced: counts.iter().any(|&count| count > 1.5),
        ..InputDifference::default()
    };
    let set = |test| {
        Some(with_count(&fibres[0], test))
            .filter(|it| !it.is_empty())
            .map(|it| case.context.arrays.set(fibres[0].array, it))
    };
    let missing = set(|count| count < 0.5);
    let repeated = set(|count| count > 1.5);
    (missing.is_some() || repeated.is_some()).then(|| {
        (Clue::Terms { element: case.name(&case.wrong[0]), missing, repeated }, fibres.iter().map(difference).collect())
    })
}
