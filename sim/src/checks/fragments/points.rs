//! The places of values, as numbers that can be subtracted.

use crate::shadow::origins::{Position, allocation_of};

/// The place of an element or of a result, or the difference of two places. 0 is no place.
///
/// An element has its [`Position`] in the low half. A result has two *lines*: in the low half the position of the first
/// element of its row of A, and in the high half that of its column of B.
pub(crate) type Point = i128;

/// The line of a result whose operand had no places.
pub(super) const UNKNOWN_LINE: Position = 1;

#[inline(always)]
pub(super) fn point_of([low, high]: [i64; 2]) -> Point {
    Point::from(low) + (Point::from(high) << 64)
}

#[inline(always)]
pub(crate) fn halves(point: Point) -> [i64; 2] {
    let low = point as i64;
    [low, ((point - Point::from(low)) >> 64) as i64]
}

/// The allocation of an element, or the two of a result.
pub(super) type Family = [usize; 2];

#[inline(always)]
pub(super) fn family_of(point: Point) -> Family {
    halves(point).map(allocation_of)
}

/// The points of a matrix, row by row.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Points {
    pub(crate) columns: usize,
    pub(crate) points: Vec<Point>,
}

impl Points {
    pub(crate) fn rows(&self) -> impl Iterator<Item = &[Point]> + Clone {
        self.points.chunks(self.columns.max(1))
    }

    pub(super) fn known(&self) -> impl Iterator<Item = Point> + Clone {
        self.points.iter().copied().filter(|&point| point != 0)
    }

    /// The first point that is known, or 0.
    pub(super) fn first(&self) -> Point {
        self.known().next().unwrap_or(0)
    }

    /// The same without the points at the (row, column) for which `drops` says so.
    pub(super) fn without(&self, drops: impl Fn(usize, usize) -> bool) -> Self {
        let kept = |(i, &point): (usize, &Point)| if drops(i / self.columns, i % self.columns) { 0 } else { point };
        Self { columns: self.columns, points: self.points.iter().enumerate().map(kept).collect() }
    }
}
