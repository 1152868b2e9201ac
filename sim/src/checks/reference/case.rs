//! The elements that are followed through their history: each with its own tolerance, and together as evidence.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use lanescope_isa::Type;

use super::output::Output;
use crate::detail::Loss;
use crate::history::{Computation, Context, Control, Element, History, Rounding};
use crate::{Derivation, Error, Tolerance};

/// The wrong elements of a case are the worst of so many stretches of the output.
const STRETCHES: usize = 5;
const MAX_RIGHT: usize = 3;
/// So many elements of a stretch are looked at, and so many around a wrong one for a right one.
const MAX_LOOKED_AT: usize = 4096;
const MAX_NEIGHBOURS: usize = 1 << 20;

pub(super) struct Sample {
    pub(super) element: Element,
    pub(super) wanted: f64,
    pub(super) distance: f64,
    /// What rounding explains of the distance.
    pub(super) tolerance: f64,
    pub(super) loss: Option<Loss>,
    pub(super) is_partial: bool,
    pub(super) graph: Computation,
    /// For each node, a bound on its error.
    pub(super) errors: Vec<f64>,
    derivation: OnceCell<Option<Derivation>>,
}

pub(super) struct Case<'a> {
    pub(super) context: &'a Context<'a>,
    pub(super) history: &'a History<'a>,
    pub(super) control: Control<'a>,
    pub(super) output: &'a Output<'a>,
    /// The indices of all wrong elements.
    pub(super) all_wrong: &'a [u64],
    /// The worst comes first.
    pub(super) wrong: Vec<Sample>,
    pub(super) right: Vec<Sample>,
    /// The launch's warp instructions, which stand for what a call of the reference costs.
    pub(super) instructions: u64,
}

impl Sample {
    fn new(history: &History, output: &Output, element: Element, graph: Computation) -> Self {
        let mut rounding = Rounding::of(history, &graph);
        let wanted = output.wanted(element.index);
        let mut sample = Self {
            element,
            wanted,
            distance: output.distance(element.index),
            tolerance: rounding.tolerance(output.ty, output.expected.ty, wanted),
            loss: rounding.worst_loss(history),
            is_partial: rounding.is_partial,
            graph,
            errors: std::mem::take(&mut rounding.errors),
            derivation: OnceCell::new(),
        };
        // A reference in narrow floats loses more than the kernel may. It is asked only if that could matter.
        let could_explain = sample.distance <= sample.tolerance + 4.0 * rounding.allowance_for_steps_in(Type::Bf16);
        if sample.is_wrong() && could_explain && output.expected.tolerance != Tolerance::Bits {
            let seen = sample.derivation(output).map(|derivation| derivation.rounding).filter(|&it| it > 0.0);
            sample.tolerance +=
                seen.map_or(rounding.allowance_for_steps_in(output.expected.ty), Rounding::allowance_for);
        }
        sample
    }

    fn all<'a>(context: &'a Context, output: &Output, indices: &[u64]) -> Result<(History<'a>, Vec<Self>), Error> {
        let elements: Vec<_> = indices.iter().map(|&index| output.element(index)).collect();
        let (history, graphs) = History::of(context, &elements)?;
        let samples = elements
            .into_iter()
            .zip(graphs)
            .map(|(element, graph)| Self::new(&history, output, element, graph))
            .collect();
        Ok((history, samples))
    }

    pub(super) fn follow(context: &Context, output: &Output, indices: &[u64]) -> Result<Vec<Self>, Error> {
        Ok(Self::all(context, output, indices)?.1)
    }

    pub(super) fn is_wrong(&self) -> bool {
        self.distance > self.tolerance
    }

    /// Whether the element would agree if it had this value. Its roundings would then be others, so there is some slack, but
    /// most of the difference must be gone.
    pub(super) fn accepts(&self, value: f64) -> bool {
        let allowed = match self.distance {
            _ if !self.is_wrong() => 2.0 * self.tolerance,
            f64::INFINITY => self.wanted.abs() / 100.0,
            distance => (2.0 * self.tolerance).clamp(distance / 200.0, distance / 4.0),
        };
        value == self.wanted || self.wanted.is_finite() && (value - self.wanted).abs() <= allowed
    }

    /// How the reference computes the element, if it is a function that can be differentiated.
    pub(super) fn derivation(&self, output: &Output) -> Option<&Derivation> {
        let ask = || output.expected.reference?.derivation(self.element.array, self.element.index);
        self.derivation.get_or_init(ask).as_ref()
    }
}

impl Case<'_> {
    /// Follows wrong elements from all over the output, and right ones beside them.
    pub(super) fn with(
        context: &Context,
        output: &Output,
        all_wrong: &[u64],
        worst: u64,
        instructions: u64,
        work: impl FnOnce(&Case),
    ) -> Result<(), Error> {
        let mut indices = vec![worst];
        for stretch in all_wrong.chunks(all_wrong.len().div_ceil(STRETCHES)) {
            // An odd step visits all columns.
            let some =
                stretch.iter().step_by((stretch.len() / MAX_LOOKED_AT) | 1).filter(|index| !indices.contains(index));
            let scored = some.map(|&index| (output.score(index), index));
            indices.extend(scored.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, index)| index));
        }
        let is_right =
            |index: &u64| all_wrong.binary_search(index).is_err() && output.writer(context, *index).is_some();
        let right_near = |&near: &u64| {
            let candidates = (0..near).rev().chain(near..output.len()).take(MAX_NEIGHBOURS).filter(is_right).take(16);
            candidates.min_by(|&a, &b| output.score(a).total_cmp(&output.score(b)))
        };
        let right: BTreeSet<_> = indices.iter().take(MAX_RIGHT).filter_map(right_near).collect();
        let wrong_count = indices.len();
        indices.extend(right);
        let (history, mut wrong) = Sample::all(context, output, &indices)?;
        let mut right = wrong.split_off(wrong_count);
        wrong.retain(|sample| sample.is_wrong() || sample.element.index == worst);
        right.retain(|sample| !sample.is_wrong());
        work(&Case {
            context,
            history: &history,
            control: Control::of(&history),
            output,
            all_wrong,
            wrong,
            right,
            instructions,
        });
        Ok(())
    }

    pub(super) fn name(&self, sample: &Sample) -> String {
        self.output.view.element_name(sample.element.index)
    }
}
