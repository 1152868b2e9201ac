//! Finds what a reference depends on by calling it with changed inputs, where it has no gradient.

use std::collections::BTreeSet;

use super::case::{Case, Sample};
use crate::Selection;

/// The most questions to the reference: for a launch of up to so many warp instructions, and for a larger one.
const SMALL_LAUNCH: u64 = 300_000;
const MAX_QUESTIONS: [u32; 2] = [160, 8];
/// The most elements of a box around the missing ones that is worth naming.
const MAX_MISSING: u64 = 1 << 20;

pub(super) struct Prober<'a> {
    case: &'a Case<'a>,
    questions_left: u32,
}

impl<'a> Prober<'a> {
    pub(super) fn new(case: &'a Case<'a>) -> Self {
        Self { case, questions_left: MAX_QUESTIONS[usize::from(case.instructions > SMALL_LAUNCH)] }
    }

    fn ask(&mut self, sample: &Sample, array: usize, changed: Selection) -> Option<bool> {
        self.questions_left = self.questions_left.checked_sub(1)?;
        self.case.output.expected.reference?.depends_on(sample.element.array, sample.element.index, array, &changed)
    }

    /// Whether the reference is sure not to depend on any of these elements.
    pub(super) fn are_unused(&mut self, sample: &Sample, array: usize, indices: &[u64]) -> bool {
        // The reference may use an element under another of its names.
        !indices.is_empty()
            && !self.case.context.arrays.is_shared(array)
            && self.ask(sample, array, Selection::Only(indices)) == Some(false)
    }

    /// Those of the `used` elements that the reference does not depend on, as far as they lie at either end of an axis.
    pub(super) fn extra(&mut self, sample: &Sample, array: usize, used: &[u64]) -> Vec<u64> {
        if self.are_unused(sample, array, used) {
            return used.to_vec();
        }
        let view = &self.case.context.arrays.views[array];
        let coordinates: Vec<_> = used.iter().map(|&index| view.coordinates(index)).collect();
        for axis in 0..view.axes.len() {
            let mut slices: Vec<_> =
                coordinates.iter().map(|it| it[axis]).collect::<BTreeSet<_>>().into_iter().collect();
            for _ in 0..2 {
                slices.reverse();
                let outer = |count: u64| {
                    let chosen: BTreeSet<_> = slices[..count as usize].iter().collect();
                    used.iter()
                        .zip(&coordinates)
                        .filter(|(_, at)| chosen.contains(&at[axis]))
                        .map(|it| *it.0)
                        .collect::<Vec<_>>()
                };
                let limit = slices.len().saturating_sub(1) as u64;
                if let count @ 1.. = most_such_that(limit, |count| self.are_unused(sample, array, &outer(count))) {
                    return outer(count);
                }
            }
        }
        Vec::new()
    }

    /// The elements that are not `used`, in a box around those of them that the reference depends on.
    pub(super) fn missing(&mut self, sample: &Sample, array: usize, used: &[u64]) -> Vec<u64> {
        let arrays = self.case.context.arrays;
        let view = &arrays.views[array];
        let mut ranges: Vec<_> = view.shape().into_iter().map(|extent| [0, extent]).collect();
        if used.len() as u64 == view.len()
            || arrays.is_shared(array)
            || self.ask(sample, array, Selection::Within(&ranges, used)) != Some(true)
        {
            return Vec::new();
        }
        for (axis, is_end) in (0..ranges.len()).flat_map(|axis| [(axis, false), (axis, true)]) {
            let [start, end] = ranges[axis];
            let mut part = ranges.clone();
            let cut = most_such_that(end - start - 1, |count| {
                part[axis] = if is_end { [end - count, end] } else { [start, start + count] };
                self.ask(sample, array, Selection::Within(&part, used)) == Some(false)
            });
            ranges[axis] = if is_end { [start, end - cut] } else { [start + cut, end] };
        }
        if ranges.iter().map(|[start, end]| end - start).product::<u64>() > MAX_MISSING {
            return Vec::new();
        }
        let add_axis = |indices: Vec<u64>, (&[start, end], &(extent, _)): (&[u64; 2], &(u64, i64))| {
            indices.into_iter().flat_map(|index| (start..end).map(move |at| index * extent + at)).collect()
        };
        let all = ranges.iter().zip(&view.axes).fold(vec![0], add_axis);
        all.into_iter().filter(|index| used.binary_search(index).is_err()).collect()
    }
}

/// The largest count up to `limit` for which a test holds, if it holds for all smaller ones. Mostly it is 0.
fn most_such_that(limit: u64, mut test: impl FnMut(u64) -> bool) -> u64 {
    if limit == 0 || !test(1) {
        return 0;
    }
    let mut range = 1..limit + 1;
    while range.end - range.start > 1 {
        let middle = range.start.midpoint(range.end);
        range = if test(middle) { middle..range.end } else { range.start..middle };
    }
    range.start
}
