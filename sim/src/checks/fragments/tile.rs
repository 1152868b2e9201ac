//! A *tile* is the points of a small matrix, less the first. Rows and columns are fitted to those offsets.
//!
//! In any strided view, each offset is the sum of a part for its row and a part for its column. In an operand the
//! columns are the *slots* of k. Both parts may be in any order:
//!
//! ```text
//!          slot 0   slot 1   slot 2      rows
//! row 0        0        1       -8          0       A[5, 8]  A[5, 9]  A[5, 0]     if A has rows of 64
//! row 1     -192     -191     -200       -192       A[2, 8]  A[2, 9]  A[2, 0]
//! slots        0        1       -8
//! ```

use std::sync::Arc;

use lanescope_layout::{IntTuple, Layout, coalesce};

use super::points::{Point, Points, halves, point_of};
use super::shapes::{Fit, gcd};

/// The offset of an element, a row or a slot that has no point.
pub(super) const ABSENT: Point = Point::MIN;

/// A swizzle moves a run by less than this.
const SWIZZLED_BITS: i64 = 8 * 256;

/// Which of rows and slots lie closer together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Nesting {
    /// Each row ends before the next starts. Results have their columns in the slots.
    RowMajor,
    ColumnMajor,
    /// Rows and slots alternate or overlap, as in packed weights and in a convolution's window.
    Interleaved,
    /// The offsets are no sums.
    Jagged,
}

/// How the rows or the slots of a tile are spaced.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Spacing {
    /// The least distance between two that differ. It is 0 if there are none.
    pub(super) gap: i64,
    /// The distance from the lowest to the highest.
    pub(super) span: i64,
    pub(super) count: usize,
    pub(super) distinct: usize,
}

#[derive(Debug)]
pub(crate) struct Tile {
    offsets: Vec<Point>,
    pub(super) rows: Arc<[Point]>,
    pub(super) slots: Vec<Point>,
    pub(super) nesting: Nesting,
    /// Whether its points are results.
    pub(super) has_results: bool,
    /// The half of a point that changes from slot to slot.
    pub(super) k_half: usize,
    pub(super) row_spacing: Spacing,
    pub(super) slot_spacing: Spacing,
    /// The widest that its elements can be.
    pub(super) element_bits: i64,
    /// The number of its points.
    pub(super) count: usize,
    /// Whether a point is absent although its row and its slot have others, as under a triangular mask.
    pub(super) has_holes: bool,
}

impl Spacing {
    pub(super) fn of(offsets: impl Iterator<Item = i64>) -> Self {
        let mut sorted: Vec<i64> = offsets.collect();
        let count = sorted.len();
        sorted.sort_unstable();
        sorted.dedup();
        let gap = sorted.windows(2).map(|pair| pair[1] - pair[0]).min().unwrap_or(0);
        let span = sorted.last().map_or(0, |last| last - sorted[0]);
        Self { gap, span, count, distinct: sorted.len() }
    }

    /// Whether they are evenly spaced, in any order.
    pub(super) fn is_even(self) -> bool {
        self.span == self.gap * (self.distinct as i64 - 1)
    }

    /// Whether there are several, and all are the same.
    pub(super) fn is_broadcast(self) -> bool {
        self.count > 1 && self.distinct == 1
    }
}

/// One half of each offset that is there.
pub(super) fn present(offsets: &[Point], half: usize) -> impl Iterator<Item = i64> + Clone {
    offsets.iter().filter(|&&offset| offset != ABSENT).map(move |&offset| halves(offset)[half])
}

/// The parts for the rows and for the slots, and whether their sums give all offsets. Where nothing else decides it,
/// `slot_part` says which part of an offset is its slot's.
fn separate(offsets: &[Point], columns: usize, slot_part: impl Fn(Point) -> Point) -> (Vec<Point>, Vec<Point>, bool) {
    let mut rows = vec![ABSENT; offsets.len() / columns];
    let mut slots = vec![ABSENT; columns];
    let mut open: Vec<usize> = (0..offsets.len()).filter(|&element| offsets[element] != ABSENT).collect();
    let mut is_separable = true;
    let mut is_stuck = true;
    while let Some(&first) = open.first() {
        // Holes may part a tile into pieces that share no row and no slot.
        if is_stuck {
            slots[first % columns] = slot_part(offsets[first]);
        }
        let before = open.len();
        open.retain(|&element| {
            let (row, slot) = (&mut rows[element / columns], &mut slots[element % columns]);
            match (*row, *slot) {
                (ABSENT, ABSENT) => return true,
                (ABSENT, _) => *row = offsets[element] - *slot,
                (_, ABSENT) => *slot = offsets[element] - *row,
                _ => is_separable &= *row + *slot == offsets[element],
            }
            false
        });
        is_stuck = open.len() == before;
    }
    (rows, slots, is_separable)
}

/// The layout that gives these offsets, with the fewest modes. Their number must be a power of two.
fn fitted_layout(offsets: &[i64]) -> Option<Layout> {
    let strides: Vec<i64> = (0..offsets.len().checked_ilog2()?).map(|bit| offsets[1 << bit] - offsets[0]).collect();
    let shape: IntTuple = strides.iter().map(|_| IntTuple::from(2)).collect();
    let layout = Layout::new(shape, strides.into_iter().map(IntTuple::from).collect::<IntTuple>());
    let layout = coalesce(&layout.ok()?).ok()?;
    (0i64..).zip(offsets).all(|(index, offset)| layout.eval(index).ok() == Some(offset - offsets[0])).then_some(layout)
}

impl Tile {
    /// The points must all be of one family.
    pub(super) fn new(points: &Points) -> Self {
        // A mask may leave pieces that share no row and no slot, such as a diagonal. Each result has a half for either.
        let has_results = halves(points.first())[1] != 0;
        if !has_results {
            return Self::with_slot_parts(points, |_| 0);
        }
        let by_columns = Self::with_slot_parts(points, |offset| point_of([0, halves(offset)[1]]));
        if by_columns.nesting != Nesting::Interleaved {
            return by_columns;
        }
        Self::with_slot_parts(points, |offset| halves(offset)[0].into())
    }

    fn with_slot_parts(points: &Points, slot_part: impl Fn(Point) -> Point) -> Self {
        let first = points.first();
        let offsets: Vec<_> = points.points.iter().map(|&it| if it == 0 { ABSENT } else { it - first }).collect();
        let (rows, slots, is_separable) = separate(&offsets, points.columns, slot_part);
        let has_results = halves(first)[1] != 0;
        let varies = |parts: &[Point], half| Spacing::of(present(parts, half)).distinct > 1;
        let k_half = usize::from(has_results && !varies(&slots, 0) && (varies(&slots, 1) || !varies(&rows, 1)));
        let row_spacing = Spacing::of(present(&rows, if has_results { 1 - k_half } else { 0 }));
        let slot_spacing = Spacing::of(present(&slots, k_half));
        let nesting = match has_results {
            _ if !is_separable => Nesting::Jagged,
            true if varies(&rows, k_half) || varies(&slots, 1 - k_half) => Nesting::Interleaved,
            true => [Nesting::ColumnMajor, Nesting::RowMajor][k_half],
            false if row_spacing.gap == 0 && slot_spacing.gap > 64 => Nesting::ColumnMajor,
            false if slot_spacing.gap == 0 && (1..=64).contains(&row_spacing.gap) => Nesting::ColumnMajor,
            false if row_spacing.gap == 0 || slot_spacing.span < row_spacing.gap => Nesting::RowMajor,
            false if row_spacing.span < slot_spacing.gap => Nesting::ColumnMajor,
            false => Nesting::Interleaved,
        };
        let element_bits = 1 << present(&offsets, 0).fold(64, |bits, offset| bits | offset).trailing_zeros();
        let count = points.known().count();
        let has_holes = count < row_spacing.count * slot_spacing.count;
        Self {
            offsets,
            rows: rows.into(),
            slots,
            nesting,
            has_results,
            k_half,
            row_spacing,
            slot_spacing,
            element_bits,
            count,
            has_holes,
        }
    }

    /// Its points, if the first is `base`.
    pub(crate) fn points(&self, base: Point) -> Points {
        let points = self.offsets.iter().map(|&offset| if offset == ABSENT { 0 } else { base + offset });
        Points { columns: self.slots.len(), points: points.collect() }
    }

    /// The half of a point that changes from row to row.
    #[inline(always)]
    pub(super) fn line_half(&self) -> usize {
        if self.has_results { 1 - self.k_half } else { 0 }
    }

    /// A slot's offset along k.
    #[inline]
    pub(super) fn k(&self, slot: usize) -> Option<i64> {
        (self.slots[slot] != ABSENT).then(|| halves(self.slots[slot])[self.k_half])
    }

    pub(crate) fn is_nested(&self) -> bool {
        matches!(self.nesting, Nesting::RowMajor | Nesting::ColumnMajor)
    }

    /// The rows of a row-major tile, or the slots of any other.
    fn outer(&self) -> &[Point] {
        if self.nesting == Nesting::RowMajor { &self.rows[..] } else { &self.slots[..] }
    }

    /// The distance between the outer ones of its rows and slots, if its points are elements and there are several.
    pub(super) fn pitch(&self) -> Option<i64> {
        let pitch = match self.nesting {
            Nesting::RowMajor if !self.has_results => self.row_spacing.gap,
            Nesting::ColumnMajor if !self.has_results => self.slot_spacing.gap,
            _ => 0,
        };
        (pitch > 0).then_some(pitch)
    }

    /// What it shows of the shape of its allocation.
    pub(super) fn fit(&self) -> Fit {
        let pitch = self.pitch().map_or(0, |_| present(self.outer(), 0).fold(0, gcd));
        Fit { element_bits: self.element_bits, pitch }
    }

    /// What a flawed tile shows of the shape of its allocation, going by the box that its elements lie in.
    pub(super) fn box_fit(&self) -> Fit {
        Fit { element_bits: self.element_bits, pitch: self.box_pitch().unwrap_or(0) }
    }

    /// Whether a tile that lies so far from this one has the same rows and another k.
    pub(super) fn is_along_k(&self, distance: Point) -> bool {
        match (self.nesting, self.pitch()) {
            _ if self.has_results => halves(distance)[self.line_half()] == 0,
            (Nesting::RowMajor, Some(pitch)) => distance.abs() < pitch.into(),
            (Nesting::ColumnMajor, Some(pitch)) => distance % Point::from(pitch) == 0,
            _ => true,
        }
    }

    /// How many rows further a tile lies that is so far from this one, if it has the same k.
    pub(super) fn rows_in(&self, distance: i64) -> Option<i64> {
        let gap = self.row_spacing.gap;
        let is_in_row = self.nesting == Nesting::RowMajor || distance.abs() < self.pitch()?;
        (self.pitch().is_some() && is_in_row && gap > 0 && distance % gap == 0).then(|| distance / gap)
    }

    /// Whether its elements lie in a few long runs, where a tile of a matrix would have many short ones. Data that is
    /// stored tile by tile may be in any order.
    pub(super) fn is_packed(&self) -> bool {
        let mut sorted: Vec<_> = present(&self.offsets, 0).collect();
        sorted.sort_unstable();
        sorted.dedup();
        let near = 8 * self.element_bits.max(16);
        let runs: Vec<_> = sorted.chunk_by(|a, b| b - a <= near).collect();
        let longest = self.rows.len().max(self.slots.len());
        !self.has_results && runs.len() < 8 && runs.iter().all(|run| run.len() > longest)
    }

    /// If its elements all differ, and lie in one box of a matrix that is no larger than a plain tile: that matrix's pitch.
    pub(super) fn box_pitch(&self) -> Option<i64> {
        let side = self.rows.len().max(self.slots.len()).max(16) as i64;
        let width = side * self.element_bits;
        let all = Spacing::of(present(&self.offsets, 0));
        let fits = |&pitch: &i64| {
            let row = |offset: i64| (offset + pitch / 2).div_euclid(pitch);
            let span = |values: &mut dyn Iterator<Item = i64>| {
                let (least, most) = values.fold((0, 0), |(least, most), value| (value.min(least), value.max(most)));
                most - least
            };
            span(&mut present(&self.offsets, 0).map(row)) < side
                && span(&mut present(&self.offsets, 0).map(|offset| offset - row(offset) * pitch)) < width
        };
        let candidates = present(&self.rows, 0).chain(present(&self.slots, 0)).map(i64::abs);
        // Of pitches that are nearly the same, the true one has the most factors of two.
        candidates
            .filter(|&it| it > width && all.distinct == all.count)
            .filter(fits)
            .max_by_key(|it| it.trailing_zeros())
    }

    /// Whether it is a column-major tile of words that each hold several k, as `W[k / 4][n][k % 4]` is.
    fn has_k_in_words(&self) -> bool {
        let lowest = present(&self.slots, 0).min().unwrap_or(0);
        let words = Spacing::of(present(&self.slots, 0).map(|offset| (offset - lowest) / 32 * 32));
        self.row_spacing.gap == 32 && self.row_spacing.span < words.gap
    }

    /// Whether it has a plain tile's points in an order that mixes rows and slots. No layout in memory explains that.
    pub(super) fn is_twisted(&self) -> bool {
        if self.has_results {
            return self.nesting == Nesting::Interleaved;
        }
        let is_line = |along: Spacing, across: Spacing| across.count == 1 && along.is_even();
        if is_line(self.row_spacing, self.slot_spacing) || is_line(self.slot_spacing, self.row_spacing) {
            return false;
        }
        let is_crowded =
            self.nesting != Nesting::Jagged && self.pitch().is_none_or(|pitch| pitch < 16 * self.element_bits);
        is_crowded && self.box_pitch().is_some() && !self.has_k_in_words()
    }

    /// Whether its runs lie nearly a pitch apart, but start now before and now after their place, as a swizzle that is
    /// not undone leaves them. In a view, most runs follow each other at the least distance.
    pub(super) fn is_swizzled(&self) -> bool {
        let outer = self.outer();
        let mut starts: Vec<_> = present(outer, 0).collect();
        starts.sort_unstable();
        let Some(pitch) = self.pitch().filter(|_| starts.len() >= 8 && starts.len() == outer.len()) else {
            return false;
        };
        let steps = starts.len() as i64 - 1;
        let is_near = |(index, start): (i64, &i64)| {
            (start - starts[0] - index * (starts[steps as usize] - starts[0]) / steps).abs() < SWIZZLED_BITS
        };
        let closest = starts.windows(2).filter(|pair| pair[1] - pair[0] == pitch).count() as i64;
        2 * closest < steps && (0..).zip(&starts).all(is_near)
    }

    /// Whether it is a tile of a matrix, with its rows and its k in any order.
    pub(super) fn is_plain(&self) -> bool {
        self.is_nested() && !self.is_twisted() && !self.is_swizzled()
    }

    /// The modes of the layouts of its rows and of its slots, where a backward one counts twice. A plain tile has two.
    pub(super) fn complexity(&self) -> usize {
        let modes = |parts: &[Point], half| {
            let offsets: Vec<_> = present(parts, half).collect();
            let backward = usize::from(!offsets.is_sorted());
            fitted_layout(&offsets).map_or(parts.len(), |layout| layout.rank()) + backward
        };
        modes(&self.rows, self.line_half()) + modes(&self.slots, self.k_half)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An 8×16 tile of 16-bit elements with these indices.
    fn tile(index: impl Fn(Point, Point) -> Point) -> Tile {
        Tile::new(&Points { columns: 16, points: (0..128).map(|i| (1 << 40) + 16 * index(i / 16, i % 16)).collect() })
    }

    #[test]
    fn views_of_memory_are_told_from_slips() {
        let right = [
            (tile(|n, k| 64 * n + k), Nesting::RowMajor),
            (tile(|n, k| 64 * (k ^ 5) + n), Nesting::ColumnMajor),
            (tile(|n, k| k / 2 * 64 + 2 * n + k % 2), Nesting::Interleaved),
            (tile(|n, k| k / 8 * 512 + 8 * n + k % 8), Nesting::Interleaved),
            (tile(|x, k| x + k % 4 + k / 4 * 100), Nesting::Interleaved),
        ];
        for (tile, nesting) in right {
            assert_eq!((tile.nesting, tile.is_twisted()), (nesting, false), "{tile:?}");
        }
        assert!(tile(|n, k| 64 * (n + k / 8 * 8) + k % 8).is_twisted());
        assert_eq!(tile(|n, k| 64 * n + (k ^ (n % 2 * 8))).nesting, Nesting::Jagged);
    }

    #[test]
    fn a_diagonal_of_results_has_its_rows_and_its_slots() {
        let result = |index: i64| point_of([(1 << 40) + 1024 * index, (2 << 40) + 512 * index]);
        let points = (0..64).map(|i| if i / 8 == i % 8 { result(i / 8) } else { 0 }).collect();
        let diagonal = Tile::new(&Points { columns: 8, points });
        assert_eq!(
            (diagonal.nesting, diagonal.row_spacing.gap, diagonal.slot_spacing.gap),
            (Nesting::RowMajor, 1024, 512)
        );
    }

    #[test]
    fn a_layout_is_fitted_to_offsets() {
        assert_eq!(fitted_layout(&[5, 6, 13, 14, 21, 22, 29, 30]).unwrap().to_string(), "(2,4):(1,8)");
        assert_eq!(fitted_layout(&[0, 1, 2, 4]), None);
    }
}
