//! An output beside what is expected of it, element by element.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use lanescope_isa::Type;

use super::case::Sample;
use crate::detail::Difference;
use crate::history::{Context, Element, number};
use crate::{Expected, Tolerance, View};

/// An element's *size* is its expected magnitude plus the mean of those in its group of this many neighbours.
const GROUP: u64 = 64;
/// Beyond the three that are farthest off, an element is followed in one of so many clusters, and in at most so many.
const CLUSTERS_FOR_EACH: u64 = 32;
const MAX_FURTHER: u64 = 2;
/// The number of further elements under `--deny unchecked`.
const EXHAUSTIVE_FURTHER: u64 = 32;
/// About so many differing elements are ranked, to find those that are nearly right.
const MAX_RANKED: u64 = 4096;

pub(super) struct Output<'a> {
    pub(super) expected: &'a Expected<'a>,
    pub(super) view: &'a View,
    pub(super) ty: Type,
    /// What the launch has left in it.
    data: Vec<u8>,
    /// If only some blocks have run, whether they have written each element. The others are not compared.
    written: Option<Vec<bool>>,
}

#[derive(Default)]
pub(super) struct Survey {
    /// How many elements are outside a given tolerance, or else differ at all, and the largest difference among them.
    pub(super) differing: u64,
    pub(super) largest: f64,
    /// Those that are most likely to be wrong, the likeliest first.
    pub(super) farthest: Vec<u64>,
}

#[inline(always)]
fn bits(ty: Type, data: &[u8], index: u64) -> u64 {
    let index = index as usize;
    match ty.bits() {
        8 => data[index].into(),
        16 => u16::from_le_bytes(data.as_chunks().0[index]).into(),
        32 => u32::from_le_bytes(data.as_chunks().0[index]).into(),
        _ => u64::from_le_bytes(data.as_chunks().0[index]),
    }
}

fn integer(ty: Type, bits: u64) -> i128 {
    match ty {
        Type::U64 => bits.into(),
        Type::S64 => bits.cast_signed().into(),
        _ => number(ty, bits) as i128,
    }
}

#[inline(always)]
fn magnitude(x: f64) -> f64 {
    if x.is_finite() { x.abs() } else { 0.0 }
}

/// The median of the values that are finite.
pub(super) fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.filter(|value| value.is_finite()).collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

impl<'a> Output<'a> {
    pub(super) fn new(context: &Context<'a>, expected: &'a Expected<'a>) -> Self {
        let view = &context.arrays.views[expected.array];
        let is_written = |index| context.writers.last(context, expected.array, index).is_some();
        let written = context.grid.selected.map(|_| (0..view.len()).map(is_written).collect());
        Self {
            expected,
            view,
            ty: view.ty.unwrap_or(expected.ty),
            data: context.arrays.contents(expected.array),
            written,
        }
    }

    /// How many elements are compared.
    pub(super) fn compared(&self) -> u64 {
        self.written
            .as_ref()
            .map_or(self.len(), |written| written.iter().filter(|&&is_written| is_written).count() as u64)
    }

    #[inline(always)]
    fn is_compared(&self, index: u64) -> bool {
        self.written.as_ref().is_none_or(|written| written[index as usize])
    }

    pub(super) fn len(&self) -> u64 {
        self.view.len()
    }

    #[inline(always)]
    fn bits(&self, index: u64) -> [u64; 2] {
        [bits(self.ty, &self.data, index), bits(self.expected.ty, self.expected.data, index)]
    }

    #[inline(always)]
    pub(super) fn actual(&self, index: u64) -> f64 {
        number(self.ty, bits(self.ty, &self.data, index))
    }

    #[inline(always)]
    pub(super) fn wanted(&self, index: u64) -> f64 {
        number(self.expected.ty, bits(self.expected.ty, self.expected.data, index))
    }

    pub(super) fn element(&self, index: u64) -> Element {
        Element { array: self.expected.array, index, value: self.actual(index) }
    }

    /// The cluster and the warp that have last written an element.
    pub(super) fn writer(&self, context: &Context, index: u64) -> Option<(u64, u32)> {
        context.writers.last(context, self.expected.array, index)
    }

    pub(super) fn distance(&self, index: u64) -> f64 {
        self.distance_of(index, self.actual(index), self.wanted(index))
    }

    /// A NaN agrees with a NaN, and is infinitely far from a number.
    #[inline(always)]
    fn distance_of(&self, index: u64, actual: f64, wanted: f64) -> f64 {
        // An f64 cannot tell larger integers apart.
        if actual == wanted && actual.abs() >= 9e15 && !self.ty.is_float() && !self.expected.ty.is_float() {
            let [actual, wanted] = self.bits(index);
            return integer(self.ty, actual).abs_diff(integer(self.expected.ty, wanted)) as f64;
        }
        if actual == wanted || actual.is_nan() && wanted.is_nan() || !self.is_compared(index) {
            0.0
        } else {
            (actual - wanted).abs().min(f64::INFINITY)
        }
    }

    pub(super) fn size(&self, index: u64) -> f64 {
        let group = self.group(index / GROUP);
        let count = (group.end - group.start) as f64;
        magnitude(self.wanted(index)) + group.map(|index| magnitude(self.wanted(index))).sum::<f64>() / count
    }

    /// The distance for the element's size.
    pub(super) fn score(&self, index: u64) -> f64 {
        self.distance(index) / self.size(index).max(f64::MIN_POSITIVE)
    }

    fn group(&self, group: u64) -> Range<u64> {
        group * GROUP..self.len().min((group + 1) * GROUP)
    }

    /// Calls `visit` with the index, the distance, the expected value and the size of each element that is outside a given
    /// tolerance, or else differs at all.
    #[inline(always)]
    fn for_each_differing(&self, mut visit: impl FnMut(u64, f64, f64, f64)) {
        let width = self.view.element_bytes as usize;
        for group in (0..self.len().div_ceil(GROUP)).map(|group| self.group(group)) {
            let bytes = group.start as usize * width..group.end as usize * width;
            if self.ty == self.expected.ty && self.data[bytes.clone()] == self.expected.data[bytes] {
                continue;
            }
            let mut wanted = [0.0; GROUP as usize];
            wanted.iter_mut().zip(group.clone()).for_each(|(wanted, index)| *wanted = self.wanted(index));
            let mean = wanted.iter().copied().map(magnitude).sum::<f64>() / (group.end - group.start) as f64;
            for (index, wanted) in group.zip(wanted) {
                let distance = self.distance_of(index, self.actual(index), wanted);
                let differs = match self.expected.tolerance {
                    Tolerance::Bits => self.bits(index)[0] != self.bits(index)[1],
                    Tolerance::Given { atol, rtol } if wanted.is_finite() => distance > atol + rtol * wanted.abs(),
                    _ => distance > 0.0,
                };
                if differs && self.is_compared(index) {
                    visit(index, distance, wanted, magnitude(wanted) + mean);
                }
            }
        }
    }

    /// What the last rounding of either side explains.
    #[inline(always)]
    fn last_rounding(&self, wanted: f64) -> f64 {
        (self.ty.spacing(wanted) + self.expected.ty.spacing(wanted)) / 2.0
    }

    /// Picks the elements that are farthest off: for their size, absolutely, for their own magnitude, in other clusters, and
    /// among those that were never written.
    pub(super) fn survey(&self, context: &Context) -> Survey {
        let mut survey = Survey::default();
        let mut farthest = [(-1.0, 0); 3];
        let mut in_groups = Vec::<(f64, u64)>::new();
        self.for_each_differing(|index, distance, wanted, size| {
            survey.differing += 1;
            survey.largest = survey.largest.max(distance);
            let excess = (distance - self.last_rounding(wanted)).max(distance / 1024.0);
            let scores = [size, 1.0, magnitude(wanted)].map(|scale| excess / scale.max(f64::MIN_POSITIVE));
            for (best, score) in farthest.iter_mut().zip(scores) {
                if score > best.0 {
                    *best = (score, index);
                }
            }
            match in_groups.last_mut().filter(|last| last.1 / GROUP == index / GROUP) {
                Some(last) if scores[0] > last.0 => *last = (scores[0], index),
                Some(_) => {}
                None => in_groups.push((scores[0], index)),
            }
        });
        let mut in_clusters = BTreeMap::new();
        for (score, index) in in_groups {
            let cluster = self.writer(context, index).map(|(cluster, _)| cluster);
            let best = in_clusters.entry(cluster).or_insert((score, index));
            *best = if score > best.0 { (score, index) } else { *best };
        }
        let unwritten = in_clusters.remove(&None);
        let mut further: Vec<_> = in_clusters.into_values().collect();
        further.sort_by(|a, b| b.0.total_cmp(&a.0));
        let count = match context.options.is_exhaustive {
            true => EXHAUSTIVE_FURTHER,
            false => (context.grid.clusters() / CLUSTERS_FOR_EACH).min(MAX_FURTHER),
        };
        further.truncate(1 + count as usize);
        for (score, index) in farthest.into_iter().chain(further).chain(unwritten) {
            if score >= 0.0 && !survey.farthest.contains(&index) {
                survey.farthest.push(index);
            }
        }
        survey
    }

    /// Some elements that differ less than most. If any differ by rounding alone, it is these.
    pub(super) fn nearest(&self, survey: &Survey) -> Vec<u64> {
        let step = (survey.differing / MAX_RANKED) | 1;
        let mut position = 0;
        let mut scored = Vec::new();
        self.for_each_differing(|index, distance, _, size| {
            scored.extend((position % step == 0).then_some((distance / size, index)));
            position += 1;
        });
        scored.sort_by(|a, b| a.0.total_cmp(&b.0));
        let ranks = BTreeSet::from([scored.len() / 64, scored.len() / 4]);
        ranks
            .into_iter()
            .filter_map(|rank| Some(scored.get(rank)?.1))
            .filter(|it| !survey.farthest.contains(it))
            .collect()
    }

    /// The median tolerance of the followed elements for a size of 1: of the right ones, or else of those that were written.
    pub(super) fn slack(&self, followed: &[Sample]) -> f64 {
        let relative =
            |sample: &Sample| sample.tolerance / self.size(sample.element.index).max(magnitude(sample.element.value));
        let has_right = followed.iter().any(|sample| !sample.is_wrong());
        let is_written = |sample: &Sample| sample.graph.nodes.iter().any(|node| node.at.is_some());
        let telling = followed.iter().filter(|sample| if has_right { !sample.is_wrong() } else { is_written(sample) });
        median(telling.map(relative).filter(|&slack| slack > 0.0)).unwrap_or(0.0)
    }

    /// The tolerance of an element that was not followed.
    pub(super) fn estimate(&self, index: u64, slack: f64) -> f64 {
        self.last_rounding(self.wanted(index)) + slack * self.size(index)
    }

    pub(super) fn wrong_elements(&self, slack: f64, followed: &[Sample]) -> Vec<u64> {
        let mut wrong = Vec::new();
        self.for_each_differing(|index, distance, wanted, size| {
            let sample = followed.iter().find(|sample| sample.element.index == index);
            let is_wrong =
                sample.map_or_else(|| distance > self.last_rounding(wanted) + slack * size, Sample::is_wrong);
            if is_wrong || self.expected.tolerance != Tolerance::Derived {
                wrong.push(index);
            }
        });
        wrong
    }

    pub(super) fn difference(&self, index: u64) -> Difference {
        let show = |ty: Type, bits: u64| {
            let value = number(ty, bits);
            let text = match ty {
                _ if !ty.is_float() => return integer(ty, bits).to_string(),
                Type::F64 => format!("{value:?}"),
                _ => format!("{:?}", value as f32),
            };
            let digits = ty.bits() as usize / 4;
            if self.expected.tolerance == Tolerance::Bits { format!("{text} (0x{bits:0digits$x})") } else { text }
        };
        let [actual, wanted] = self.bits(index);
        Difference {
            element: self.view.element_name(index),
            actual: show(self.ty, actual),
            expected: show(self.expected.ty, wanted),
        }
    }
}
