//! What computed values are, as far as their places go: results of sums, and *blends* of a few elements.
//!
//! | operands | outcome |
//! | --- | --- |
//! | a value and constants, or a row's maximum or sum | that value, altered |
//! | elements of several tensors, such as a weight and its scale | a blend, which keeps them all |
//! | a result and an element, such as a bias | the result |
//! | two parts of one result, added | that result, over both ranges of k |
//! | several places of one tensor or product, added or compared | no place |

use std::hash::BuildHasher;

use lanescope_isa::{ArithmeticKind, LANES, Pc};
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::Fragments;
use super::points::{Point, family_of};
use super::sums::Sum;
use crate::shadow::origins::{
    Arithmetic, Marks, Origin, Origins, Place, Slab, Source, SourceKind, Table, allocation_of,
};

/// The most parts that a blend keeps.
const MAX_PARTS: usize = 4;

/// Why a value has no place. Other numbers stand for indices that are the same in all lanes.
pub(super) mod lost {
    pub(crate) const OTHER: u32 = 0;
    pub(crate) const SUM: u32 = 1;
    pub(crate) const EXTREME: u32 = 2;
    pub(crate) const FIRST_INDEX: u32 = 4;
}

/// The parts of a blend. Each is a source of elements, and at most two are of one allocation.
type Blend = SmallVec<[Source; MAX_PARTS]>;

#[derive(Default)]
pub(crate) struct Values<'a> {
    pub(crate) sums: Slab<Sum<'a>>,
    pub(super) blends: Slab<Blend>,
    /// The total of two sums whose rows and columns lie so far apart, and the marks that it gets.
    pub(super) totals: FxHashMap<([u32; 2], [Point; 2]), (u32, Marks)>,
}

/// What the lanes of a source hold, going by the first that holds anything.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Content {
    Lost(u32),
    Elements,
    /// Blends that each lane has got in its own way.
    MovedBlends,
    Results,
}

fn first_origin(origins: &Origins, source: Source) -> Origin {
    (0..LANES).map(|lane| origins.get(source, lane)).find(|origin| !origin.is_none()).unwrap_or_default()
}

fn content(origins: &Origins, source: Source) -> Content {
    match (source.kind, origins.table(source)) {
        (SourceKind::Result, _) => Content::Results,
        (SourceKind::Computed, _) => Content::Elements,
        (_, Some(table)) if table.has_only_elements => Content::Elements,
        (_, Some(table)) if table.origins.iter().any(|it| matches!(it.place(), Place::Result { .. })) => {
            Content::Results
        }
        _ => match first_origin(origins, source).place() {
            Place::Lost(why) => Content::Lost(why),
            _ => Content::MovedBlends,
        },
    }
}

impl Values<'_> {
    #[inline(always)]
    pub(crate) fn point(&self, origin: Origin) -> Point {
        match origin.place() {
            Place::Element(position) => position.into(),
            Place::Result { index, lane, value } => self.sums[index].point(lane, value),
            _ => 0,
        }
    }

    /// The strides of the axes that are blank in an origin's point.
    pub(crate) fn blank(&self, origin: Origin) -> [i64; 2] {
        if let Place::Result { index, .. } = origin.place() { self.sums[index].frame().blank() } else { [0; 2] }
    }

    /// The parts of a blend, or any other origin itself.
    pub(crate) fn parts(&self, origins: &Origins, origin: Origin) -> SmallVec<[Origin; MAX_PARTS]> {
        match origin.place() {
            Place::Computed { index, lane } => {
                self.blends[index].iter().map(|&part| origins.get(part, lane).marked(origin.marks())).collect()
            }
            _ => SmallVec::from_slice(&[origin]),
        }
    }

    /// The part of a blend that is of the `preferred` allocation, with those marks. Other origins stay as they are.
    #[inline]
    pub(super) fn part(&self, origins: &Origins, origin: Origin, preferred: Option<(usize, Marks)>) -> Origin {
        let (Place::Computed { index, lane }, Some((allocation, marks))) = (origin.place(), preferred) else {
            return origin;
        };
        let parts = self.blends[index].iter().map(|&part| origins.get(part, lane));
        let mut own = parts.filter(|part| part.position().map(allocation_of) == Some(allocation));
        let part = own.next().unwrap_or_default().marked(origin.marks() | marks);
        part.marked(if own.next().is_some() { Marks::MIXED } else { Marks::NONE })
    }

    /// The same as [`Self::part`] for all lanes, if the first lane tells which part it is.
    #[inline]
    pub(super) fn part_source(
        &self,
        origins: &Origins,
        source: Source,
        preferred: Option<(usize, Marks)>,
    ) -> Option<Source> {
        if source.kind != SourceKind::Computed {
            return Some(source);
        }
        let (allocation, marks) = preferred?;
        let is_own = |part: &&Source| origins.get(**part, 0).position().map(allocation_of) == Some(allocation);
        let mut own = self.blends[source.index].iter().filter(is_own);
        let part = own.next()?.marked(source.marks | marks);
        Some(part.marked(if own.next().is_some() { Marks::MIXED } else { Marks::NONE }))
    }

    /// The source whose table tells how a value was loaded. Of a blend it is the part from that allocation.
    pub(super) fn loaded(&self, origins: &Origins, source: Source, allocation: usize) -> Source {
        self.part_source(origins, source, Some((allocation, Marks::NONE))).unwrap_or(source)
    }

    pub(super) fn load(&self, origins: &Origins, source: Source, allocation: usize) -> Option<Pc> {
        origins.load(self.loaded(origins, source, allocation))
    }

    /// The blend of two sources of elements.
    fn blend(&mut self, origins: &Origins, operands: [Source; 2], kind: ArithmeticKind) -> Source {
        let allocation = |source: Source| first_origin(origins, source).position().map(allocation_of);
        let are_plain = operands.iter().all(|source| source.kind != SourceKind::Computed);
        if are_plain && kind == ArithmeticKind::Add && allocation(operands[0]) == allocation(operands[1]) {
            return Source::lost(lost::SUM);
        }
        let mut parts = Blend::new();
        let mut marks = Marks::NONE;
        for source in operands {
            let own = if source.kind == SourceKind::Computed { &self.blends[source.index][..] } else { &[source] };
            marks |= source.marks.only(Marks::PART);
            for &part in own {
                if parts.iter().any(|known| known.is_like(part)) {
                    let is_remainder = matches!(kind, ArithmeticKind::Subtract | ArithmeticKind::Add);
                    marks |= if is_remainder { Marks::PART } else { Marks::NONE };
                } else if parts.iter().filter(|&&known| allocation(known) == allocation(part)).count() >= 2 {
                    return Source::lost(if kind == ArithmeticKind::Add { lost::SUM } else { lost::OTHER });
                } else if parts.len() < MAX_PARTS {
                    parts.push(part);
                } else if let Some(least) = parts.iter_mut().rev().min_by_key(|known| origins.spread(**known))
                    && origins.spread(*least) < origins.spread(part)
                {
                    *least = part;
                }
            }
        }
        Source::new(SourceKind::Computed, self.blends.insert(parts), 0).marked(marks)
    }
}

impl Fragments<'_> {
    #[inline]
    pub(super) fn combine_sources(&mut self, origins: &mut Origins, step: &Arithmetic) -> Source {
        let [a, b, c] = step.inputs;
        let outcome = match step.kind {
            ArithmeticKind::Convert => return a,
            ArithmeticKind::MultiplyAdd { negates_product, negates_addend } => {
                let product = self.combine_two(origins, [a, b], ArithmeticKind::Multiply);
                let kind =
                    if negates_product != negates_addend { ArithmeticKind::Subtract } else { ArithmeticKind::Add };
                self.combine_two(origins, [product, c], kind)
            }
            _ if !step.types[0].is_float() && [a, b].iter().all(|&it| origins.spread(it) == 0) && c.is_none() => {
                uniform_index(origins, [a, b])
            }
            kind => {
                let first = self.combine_two(origins, [a, b], kind);
                if c.is_none() { first } else { self.combine_two(origins, [first, c], kind) }
            }
        };
        let outcome = outcome.marked(Marks::NUMBER | Marks::ALTERED);
        if step.inputs.iter().all(|&input| origins.marks(input).suspicion() == 0) {
            return outcome;
        }
        let suspicion =
            |lane| step.inputs.iter().map(|&it| origins.get(it, lane).marks().suspicion()).max().unwrap_or(0);
        let lanes = std::array::from_fn(|lane| match (origins.get(outcome, lane), suspicion(lane)) {
            (Origin::NONE, number @ 1..) => Origin::new(Place::Lost(lost::OTHER)).marked(Marks::suspected(number)),
            (origin, number) => origin.marked(Marks::suspected(number)),
        });
        origins.source(Table::new(lanes, origins.load(outcome)))
    }

    #[inline]
    fn combine_two(&mut self, origins: &mut Origins, [x, y]: [Source; 2], kind: ArithmeticKind) -> Source {
        let adds = matches!(kind, ArithmeticKind::Add | ArithmeticKind::Subtract);
        if x.is_none() || y.is_none() {
            let only = if x.is_none() { y } else { x };
            // A scaled sum is a mean, which is then added to the values that it was taken of.
            return if only.kind == SourceKind::Lost && !adds { Source::lost(lost::OTHER) } else { only };
        }
        if x.is_like(y) {
            return x.marked(y.marks | if adds { Marks::PART } else { Marks::NONE });
        }
        if matches!(kind, ArithmeticKind::Maximum | ArithmeticKind::Minimum) {
            return Source::lost(lost::EXTREME);
        }
        let is_shuffled = |source: Source| origins.table(source).is_some_and(|table| table.is_shuffled);
        match [content(origins, x), content(origins, y)] {
            contents if kind == ArithmeticKind::Add && contents.contains(&Content::Lost(lost::SUM)) => {
                Source::lost(lost::SUM)
            }
            [Content::Results, Content::Results] => self.combine_results(origins, [x, y], kind),
            _ if kind == ArithmeticKind::Add && (is_shuffled(x) || is_shuffled(y)) => Source::lost(lost::SUM),
            [Content::Lost(_), Content::Lost(_)] => Source::lost(lost::OTHER),
            [Content::Results, _] | [_, Content::Lost(_)] => x,
            [_, Content::Results] | [Content::Lost(_), _] => y,
            [Content::Elements, Content::Elements] => self.values.blend(origins, [x, y], kind),
            [Content::MovedBlends, Content::MovedBlends] if kind == ArithmeticKind::Add => Source::lost(lost::SUM),
            [Content::MovedBlends, _] if origins.spread(x) >= origins.spread(y) => x.marked(Marks::BLENDED),
            [_, Content::MovedBlends] if origins.spread(x) > origins.spread(y) => x.marked(Marks::BLENDED),
            _ => y.marked(Marks::BLENDED),
        }
    }

    fn combine_results(&mut self, origins: &mut Origins, [x, y]: [Source; 2], kind: ArithmeticKind) -> Source {
        let lane_outcome =
            |this: &mut Self, lane| this.combine_origins([origins.get(x, lane), origins.get(y, lane)], kind);
        let has_both = |&lane: &usize| [x, y].iter().all(|&it| self.values.point(origins.get(it, lane)) != 0);
        let sample = (0..LANES).find(has_both).map(|lane| lane_outcome(self, lane)).unwrap_or_default();
        match sample.place() {
            Place::Lost(why) => Source::lost(why),
            // What holds in one lane of two whole registers holds in all.
            Place::Result { index, value, .. } if x.kind == SourceKind::Result && y.kind == SourceKind::Result => {
                Source::new(SourceKind::Result, index, value).marked(sample.marks())
            }
            _ => {
                let lanes = std::array::from_fn(|lane| lane_outcome(self, lane));
                origins.source(Table::new(lanes, origins.load(x).or(origins.load(y))))
            }
        }
    }

    /// The outcome in one lane, where results are what matters.
    pub(super) fn combine_origins(&mut self, [x, y]: [Origin; 2], kind: ArithmeticKind) -> Origin {
        let suspicion = Marks::suspected((x.marks() | y.marks()).suspicion());
        let points = [x, y].map(|origin| self.values.point(origin));
        let outcome = match [x.place(), y.place()] {
            [Place::Nowhere, _] => y,
            [_, Place::Nowhere] => x,
            [Place::Result { index: own, .. }, Place::Result { index: other, .. }] => {
                let is_kin = family_of(points[0]) == family_of(points[1]);
                let total = (kind == ArithmeticKind::Add && own != other).then(|| self.total([x, y])).flatten();
                let ranks = [own, other].map(|index| self.values.sums[index].frame().rank());
                match total {
                    Some(total) => total,
                    None if x.bare() == y.bare() && kind == ArithmeticKind::Subtract => x.marked(Marks::PART),
                    None if x.bare() == y.bare() => x.marked(y.marks()),
                    None if is_kin && points[0] != points[1] && kind == ArithmeticKind::Add => {
                        Origin::new(Place::Lost(lost::SUM))
                    }
                    None if is_kin && points[0] != points[1] => x.marked(Marks::MIXED),
                    None => [x, y][usize::from(ranks[1] > ranks[0] || points[0] == 0)].marked(Marks::BLENDED),
                }
            }
            [Place::Result { .. }, _] => x,
            [_, Place::Result { .. }] => y,
            _ => Origin::new(Place::Lost(lost::SUM)),
        };
        outcome.marked(suspicion | Marks::NUMBER)
    }
}

/// The origin of an index that is made of two which are the same in all lanes. It is the same whenever they are.
fn uniform_index(origins: &Origins, operands: [Source; 2]) -> Source {
    let firsts = operands.map(|source| origins.get(source, 0).bare());
    if firsts.iter().any(|first| matches!(first.place(), Place::Lost(..lost::FIRST_INDEX))) {
        return Source::lost(lost::OTHER);
    }
    if firsts[0] == firsts[1] {
        return operands[0];
    }
    Source::lost((FxBuildHasher.hash_one(firsts) as u32).max(lost::FIRST_INDEX))
}
