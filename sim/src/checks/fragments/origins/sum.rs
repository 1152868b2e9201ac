//! What an accumulator holds: which rows times which columns, over which k.

use std::hash::BuildHasher;
use std::sync::Arc;

use lanescope_isa::{Matrix, Pc};
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::operand::{Operand, Points};
use super::origin::{Marks, Origin, Place, TENSORS};
use super::ranges::Ranges;
use super::tensors::Point;

/// The most different products that one sum tells apart.
const MAX_TERMS: usize = 4;
/// The most `mma`s that a result's history goes back through.
const MAX_HISTORY: u32 = 1024;
/// Fewer sums than this are not worth a search for the dead ones.
const COLLECT_AFTER: usize = 512;

/// One operand of a product, for all its tiles.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Factor {
    pub(crate) source: Source,
    /// The axes of its points that k runs along, and how many values they have.
    pub(crate) k: Point,
    pub(crate) extent: i64,
    /// Axes of its lines that are summed over too.
    pub(crate) summed: u64,
    pub(crate) is_altered: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Source {
    #[default]
    Unknown,
    Tensor(usize),
    /// A product, with B's k less A's, and its k.
    Product(Arc<(Form, i64, Option<Ranges>)>),
}

/// A product, for all its tiles.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Form {
    pub(crate) factors: [Factor; 2],
    /// Whether it sums over more than one matrix product's k, as a convolution does.
    pub(crate) is_loose: bool,
    /// Whether B's k less A's changes as it does so.
    pub(crate) slides: bool,
    /// Whether A has only half of its k.
    pub(crate) is_sparse: bool,
}

/// One tile of a product.
#[derive(Clone, Debug)]
pub(crate) struct Frame {
    pub(crate) form: Form,
    /// The families of the operands' origins.
    pub(crate) families: [Option<usize>; 2],
    /// The *line* of each row and of each column: its element of A or B, with the summed axes blank.
    pub(crate) lines: [Option<Arc<[Origin]>>; 2],
    /// The axes in which those lines differ.
    pub(crate) spreads: [u64; 2],
    /// Of a factor that is a product itself: the line that k runs across.
    pub(crate) keys: [Origin; 2],
    /// B's k less A's.
    pub(crate) offset: i64,
    /// The first `mma`, and what loaded its operands.
    pub(crate) pc: Pc,
    pub(crate) loads: [Option<Pc>; 2],
}

#[derive(Clone, Debug)]
pub(crate) struct Term {
    pub(crate) frame: Arc<Frame>,
    /// The range of k, as the [`leader`](Form::leader) counts it. `None` if it is not known.
    pub(crate) k: Option<Ranges>,
    /// Whether its operands were parts of elements, so that a k may come again.
    pub(crate) has_parts: bool,
}

/// The D of one `mma`.
#[derive(Clone, Debug)]
pub(crate) struct Sum {
    pub(crate) pc: Pc,
    /// The first one gives the results their places.
    pub(crate) terms: SmallVec<[Term; 1]>,
    pub(crate) marks: Marks,
    /// For each result, row by row.
    pub(crate) suspicions: Option<Arc<[u8]>>,
    /// Only `inspect` keeps it. Partial sums that were added have one each.
    pub(crate) history: Vec<Arc<ExecutedMma>>,
}

/// An `mma` that was executed.
#[derive(Debug)]
pub(crate) struct ExecutedMma {
    pub(crate) pc: Pc,
    pub(crate) warp: u32,
    /// Its position among the `mma`s of its block.
    pub(crate) number: u64,
    pub(crate) operands: [Arc<Operand>; 2],
    pub(crate) earlier: Vec<Arc<ExecutedMma>>,
    /// The length of the longest way back. The steps before that of [`MAX_HISTORY`] stand for all up to the last.
    pub(crate) depth: u32,
}

impl ExecutedMma {
    /// The steps that a new one comes after, and its depth.
    pub(crate) fn after(history: &[Arc<Self>]) -> (Vec<Arc<Self>>, u32) {
        let depth = history.iter().map(|step| step.depth).max().unwrap_or(0).saturating_add(1);
        let kept = |step: &Arc<Self>| if step.depth < MAX_HISTORY { vec![step.clone()] } else { step.earlier.clone() };
        (history.iter().flat_map(kept).collect(), depth)
    }
}

impl Factor {
    /// Of a product: the half of its points that k runs along.
    pub(crate) fn half(&self) -> usize {
        usize::from(self.k as u64 == 0)
    }

    /// The axes that are blank in its lines.
    pub(crate) fn blank(&self) -> u64 {
        self.summed
            | match &self.source {
                Source::Product(inner) => inner.0.factors[1 - self.half()].blank(),
                _ => self.k as u64,
            }
    }
}

impl Form {
    /// The factor whose k the other's is counted from: the shorter, of which the other may have a slice.
    pub(crate) fn leader(&self) -> usize {
        let [a, b] = &self.factors;
        usize::from(a.source == Source::Unknown || b.source != Source::Unknown && b.extent < a.extent)
    }

    /// How deeply products are nested in it.
    pub(crate) fn depth(&self) -> usize {
        let inner = |factor: &Factor| if let Source::Product(inner) = &factor.source { inner.0.depth() } else { 0 };
        1 + self.factors.iter().map(inner).max().unwrap_or(0)
    }

    /// The axes that are blank in its results' points.
    pub(crate) fn blank(&self) -> Point {
        Point::from(self.factors[0].blank()) | Point::from(self.factors[1].blank()) << 64
    }
}

impl Frame {
    pub(crate) fn line(&self, side: usize, index: usize) -> Option<Origin> {
        self.lines[side].as_ref()?.get(index).copied().filter(|line| !line.is_none())
    }

    pub(crate) fn known_sides(&self) -> usize {
        self.lines.iter().flatten().count()
    }

    /// A side that is not known at all is left out. Otherwise both lines must be known.
    #[inline]
    pub(crate) fn point(&self, row: usize, column: usize) -> Point {
        let half =
            |side: usize, index| if self.lines[side].is_some() { self.line(side, index) } else { Some(Origin::NONE) };
        half(0, row).zip(half(1, column)).map_or(0, |(row, column)| Point::from(row.0) | Point::from(column.0) << 64)
    }

    /// The point of each result of a tile with that matrix's shape.
    pub(crate) fn points(&self, &Matrix { rows, columns, .. }: &Matrix) -> Points {
        Points { columns, points: (0..rows * columns).map(|i| self.point(i / columns, i % columns)).collect() }
    }

    /// The first line that is known on a side.
    pub(crate) fn first_line(&self, side: usize) -> Option<Origin> {
        self.lines[side].as_ref()?.iter().copied().find(|line| !line.is_none())
    }

    /// The offset, unless it [slides](Form::slides).
    pub(crate) fn shift(&self) -> i64 {
        if self.form.slides { 0 } else { self.offset }
    }

    /// Whether the two multiply the same tensors along the same axes.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        self.families == other.families && (0..2).all(|side| self.form.factors[side].k == other.form.factors[side].k)
    }
}

impl Sum {
    pub(crate) fn frame(&self) -> &Frame {
        &self.terms[0].frame
    }

    pub(crate) fn family(&self) -> usize {
        let frame = self.frame();
        TENSORS + (FxBuildHasher.hash_one((frame.families, frame.known_sides())) % (TENSORS as u64 - 3)) as usize
    }

    /// Takes in a term of another kind than those it has.
    pub(crate) fn push(&mut self, term: Term) {
        if self.terms.len() == MAX_TERMS {
            self.marks = self.marks | Marks::ALTERED;
        } else if self.terms.first().is_some_and(|first| first.frame.known_sides() < term.frame.known_sides()) {
            self.terms.insert(0, term);
        } else {
            self.terms.push(term);
        }
    }
}

/// The sums that origins refer to by number.
#[derive(Default)]
pub(crate) struct Sums {
    table: Vec<Option<Arc<Sum>>>,
    free: Vec<usize>,
    /// The numbers of the sums, by the sum's address.
    numbers: FxHashMap<usize, usize>,
    /// The numbers of the sums of two partial sums.
    totals: FxHashMap<[usize; 2], usize>,
    survivors: usize,
}

impl Sums {
    pub(crate) fn get(&self, number: usize) -> &Arc<Sum> {
        self.table[number].as_ref().expect("a sum lives while an origin refers to it")
    }

    pub(super) fn number(&mut self, sum: &Arc<Sum>) -> usize {
        *self.numbers.entry(Arc::as_ptr(sum).addr()).or_insert_with(|| {
            let number = self.free.pop().unwrap_or(self.table.len());
            self.table.resize(self.table.len().max(number + 1), None);
            self.table[number] = Some(sum.clone());
            number
        })
    }

    #[inline(always)]
    pub(crate) fn point(&self, origin: Origin) -> Point {
        match origin.place() {
            Place::Element { .. } => origin.bare().0.into(),
            Place::Result { sum, row, column } => self.get(sum).frame().point(row, column),
            _ => 0,
        }
    }

    /// The axes that are blank in an origin's point.
    pub(crate) fn blank(&self, origin: Origin) -> Point {
        if let Place::Result { sum, .. } = origin.place() { self.get(sum).frame().form.blank() } else { 0 }
    }

    /// The total of two partial sums of the same results, with the first one's rows and columns.
    pub(super) fn total(&mut self, parts: [usize; 2]) -> usize {
        if let Some(&total) = self.totals.get(&parts) {
            return total;
        }
        let (mut total, other) = (Sum::clone(self.get(parts[0])), self.get(parts[1]));
        for term in &other.terms {
            match total.terms.iter_mut().find(|own| own.frame.is_like(&term.frame)) {
                Some(own) => own.k = own.k.as_ref().zip(term.k.as_ref()).and_then(|(own, other)| own.union(other)),
                None => total.push(term.clone()),
            }
        }
        total
            .history
            .extend(other.history.iter().take((MAX_HISTORY as usize).saturating_sub(total.history.len())).cloned());
        let number = self.number(&Arc::new(total));
        self.totals.insert(parts, number);
        number
    }

    pub(crate) fn are_many(&self) -> bool {
        self.numbers.len() > 2 * self.survivors + COLLECT_AFTER
    }

    /// Keeps only the sums of these origins, and says which those are.
    pub(super) fn keep(&mut self, origins: impl Iterator<Item = Origin>) -> Vec<bool> {
        let mut is_live = vec![false; self.table.len()];
        origins.for_each(|origin| {
            if let Place::Result { sum, .. } = origin.place() {
                is_live[sum] = true;
            }
        });
        self.numbers.retain(|_, number| is_live[*number]);
        self.totals.clear();
        for (number, sum) in self.table.iter_mut().enumerate().filter(|(number, _)| !is_live[*number]) {
            self.free.extend(sum.take().map(|_| number));
        }
        self.survivors = self.numbers.len();
        is_live
    }
}
