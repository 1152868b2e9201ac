//! What an accumulator holds: which rows times which columns, over which k.

use std::sync::Arc;

use lanescope_isa::op::Op;
use lanescope_isa::{Matrix, Pc, Program};
use smallvec::SmallVec;

use super::operand::Operand;
use super::points::{Family, Point, Points, UNKNOWN_LINE, family_of, halves, point_of};
use super::steps::{Runs, Step};
use super::tile::{ABSENT, Tile};
use crate::shadow::origins::Position;

/// The most different products that one sum tells apart.
const MAX_TERMS: usize = 4;
/// Formulas follow products of products this deep.
const MAX_DEPTH: u32 = 3;
/// The most `mma`s that a result's history goes back through.
pub(super) const MAX_HISTORY: u32 = 1024;

/// A term without its steps: its frame, and its k if they were followed.
pub(super) type FinishedTerm = (Arc<Frame>, Option<Arc<Runs>>);

/// One operand of a product's first step.
#[derive(Clone, Debug)]
pub(super) struct Factor {
    pub(super) tile: Arc<Tile>,
    pub(super) base: Point,
    /// The tile's rows, and those that only later steps have had.
    pub(super) rows: Arc<[Point]>,
    /// The distance between the elements that one of its lines stands for.
    pub(super) line_stride: i64,
    /// If its values are the results of one product: that product, and its k.
    pub(super) inner: Option<FinishedTerm>,
    pub(super) load: Option<Pc>,
}

/// The rows and the columns of one tile of a product. A factor is missing if its operand had no places.
#[derive(Clone, Debug)]
pub(crate) struct Frame {
    pub(super) factors: [Option<Factor>; 2],
    /// The first `mma`.
    pub(super) pc: Pc,
    depth: u32,
}

#[derive(Clone, Debug)]
pub(crate) struct Term {
    pub(crate) frame: Arc<Frame>,
    pub(super) step: Arc<Step>,
}

/// The D of one `mma`, or the total of several.
#[derive(Clone, Debug)]
pub(crate) struct Sum<'a> {
    pub(crate) pc: Pc,
    pub(crate) matrix: &'a Matrix,
    /// The first term gives the results their places.
    pub(crate) terms: SmallVec<[Term; 1]>,
    /// The last `mma` of each partial sum that went into it. Only `inspect` keeps them.
    pub(crate) history: Vec<Arc<ExecutedMma>>,
}

#[derive(Debug)]
pub(crate) struct ExecutedMma {
    pub(crate) pc: Pc,
    pub(crate) warp: u32,
    /// Its position among the `mma`s of its cluster.
    pub(crate) number: u64,
    /// The points of A and of B, and the strides of their blank axes.
    pub(crate) operands: [(Points, [i64; 2]); 2],
    pub(crate) earlier: Vec<Arc<ExecutedMma>>,
    /// The length of the longest way back. The steps before that of [`MAX_HISTORY`] stand for all up to the last.
    pub(crate) depth: u32,
}

/// The D of the `mma` at `pc`.
pub(super) fn results_of(program: &Program, pc: Pc) -> &Matrix {
    match &program[pc].op {
        Op::Mma(mma) => mma.matrices()[3],
        op => unreachable!("{op:?} has no results"),
    }
}

impl ExecutedMma {
    /// The steps that a new one comes after, and its depth.
    pub(super) fn after(history: &[Arc<Self>]) -> (Vec<Arc<Self>>, u32) {
        let depth = history.iter().map(|step| step.depth).max().unwrap_or(0).saturating_add(1);
        let kept = |step: &Arc<Self>| if step.depth < MAX_HISTORY { vec![step.clone()] } else { step.earlier.clone() };
        (history.iter().flat_map(kept).collect(), depth)
    }
}

impl Factor {
    /// `inner` is the sum of the operand's first result.
    pub(super) fn new(operand: &Operand, inner: Option<&Sum>) -> Option<Self> {
        let tile = operand.tile.clone()?;
        let line_stride = inner.map_or(tile.slot_spacing.gap, |sum| sum.frame().blank()[tile.line_half()]);
        let inner = inner.filter(|sum| sum.terms.len() == 1 && sum.frame().depth < MAX_DEPTH).map(|sum| &sum.terms[0]);
        let inner = inner.map(|term| (term.frame.clone(), term.step.runs().cloned()));
        Some(Self { rows: tile.rows.clone(), tile, base: operand.base, line_stride, inner, load: operand.load })
    }

    /// The point of a row's first k.
    #[inline]
    pub(super) fn row(&self, index: usize) -> Option<Point> {
        self.rows.get(index).filter(|&&offset| offset != ABSENT).map(|offset| self.base + offset)
    }

    #[inline]
    pub(super) fn line(&self, index: usize) -> Option<Position> {
        self.row(index).map(|point| halves(point)[self.tile.line_half()])
    }

    pub(super) fn lines(&self) -> impl Iterator<Item = Position> + Clone {
        (0..self.rows.len()).filter_map(|index| self.line(index))
    }

    /// The position from which its offsets along k count.
    pub(super) fn k_start(&self) -> Position {
        halves(self.base)[self.tile.k_half]
    }
}

impl Frame {
    pub(super) fn new(pc: Pc, factors: [Option<Factor>; 2]) -> Self {
        let inner = factors.iter().flatten().filter_map(|factor| Some(factor.inner.as_ref()?.0.depth));
        Self { depth: 1 + inner.max().unwrap_or(0), factors, pc }
    }

    #[inline]
    pub(crate) fn line(&self, side: usize, index: usize) -> Option<Position> {
        self.factors[side].as_ref().map_or(Some(UNKNOWN_LINE), |factor| factor.line(index))
    }

    #[inline]
    pub(super) fn point(&self, row: usize, column: usize) -> Point {
        self.line(0, row).zip(self.line(1, column)).map_or(0, |lines| point_of(lines.into()))
    }

    /// The point of each result of a tile with that matrix's shape.
    pub(super) fn points(&self, &Matrix { rows, columns, .. }: &Matrix) -> Points {
        Points { columns, points: (0..rows * columns).map(|i| self.point(i / columns, i % columns)).collect() }
    }

    /// For each half of its results' points, the stride of the axis that is summed over.
    pub(crate) fn blank(&self) -> [i64; 2] {
        self.factors.each_ref().map(|factor| factor.as_ref().map_or(0, |factor| factor.line_stride))
    }

    /// What its operands are read from, and which half of their points has k.
    #[inline]
    pub(super) fn families(&self) -> [Option<(Family, usize)>; 2] {
        self.factors.each_ref().map(|factor| factor.as_ref().map(|it| (family_of(it.base), it.tile.k_half)))
    }

    /// Of two products that meet, the one with the higher rank says more of the outcome.
    pub(super) fn rank(&self) -> (usize, u32) {
        (self.factors.iter().flatten().count(), self.depth)
    }
}

impl Sum<'_> {
    #[inline]
    pub(crate) fn frame(&self) -> &Frame {
        &self.terms[0].frame
    }

    /// The row and the column of a lane's value.
    #[inline]
    pub(crate) fn coordinates(&self, lane: usize, value: usize) -> [usize; 2] {
        let element = self.matrix.element(lane, value);
        [element >> self.matrix.columns.ilog2(), element & (self.matrix.columns - 1)]
    }

    #[inline]
    pub(super) fn point(&self, lane: usize, value: usize) -> Point {
        let [row, column] = self.coordinates(lane, value);
        self.frame().point(row, column)
    }

    /// Takes in a term of another kind than those it has. Says whether there was room.
    pub(super) fn push(&mut self, term: Term) -> bool {
        let has_room = self.terms.len() < MAX_TERMS;
        if self.terms.first().is_some_and(|first| first.frame.rank().0 < term.frame.rank().0) {
            self.terms.insert(0, term);
        } else {
            self.terms.push(term);
        }
        self.terms.truncate(MAX_TERMS);
        has_room
    }
}
