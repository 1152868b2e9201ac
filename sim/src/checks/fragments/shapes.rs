//! From positions to the coordinates of tensors, and from those to names.

use std::collections::BTreeMap;

use lanescope_isa::Type;

use super::points::{Point, halves};
use crate::machine::{Grid, source_name};
use crate::shadow::origins::{Position, address_of, position_at};
use crate::{Tensor, View};

/// Some axes of a shape, with a bit for each. The outermost has the lowest.
pub(crate) type Axes = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Axis {
    /// Its bit in a set of [`Axes`].
    pub(super) bit: Axes,
    pub(super) extent: i64,
    /// The distance between neighbours, in bits.
    pub(super) stride: i64,
    start: Position,
}

/// A dense, row-major tensor.
#[derive(Clone, Debug)]
pub(crate) struct Shape {
    pub(crate) name: String,
    pub(crate) start: Position,
    pub(crate) element_bits: i64,
    pub(crate) elements: i64,
    /// The outermost comes first.
    pub(crate) axes: Vec<Axis>,
    pub(crate) ty: Option<Type>,
    /// Whether the launch gives it. Otherwise it is fitted to the accesses, and only gives names.
    pub(super) is_declared: bool,
}

/// What the tiles that are read from an allocation or written to it show of its shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Fit {
    pub(super) element_bits: i64,
    /// The distance between rows, in bits. It is 0 if no tile shows rows.
    pub(super) pitch: i64,
}

/// The fit of each allocation, by its slot.
pub(super) type Fits = BTreeMap<usize, Fit>;

/// Where shapes overlap, the first counts.
#[derive(Clone, Debug)]
pub(crate) struct Shapes(pub(crate) Vec<Shape>);

pub(super) fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a.abs() } else { gcd(b, a % b) }
}

impl Fit {
    pub(super) fn add_to(self, fits: &mut Fits, allocation: usize) {
        let known = fits.entry(allocation).or_insert(self);
        *known = Self { element_bits: known.element_bits.min(self.element_bits), pitch: gcd(known.pitch, self.pitch) };
    }
}

impl Axis {
    /// The coordinate of a position on this axis.
    #[inline]
    pub(crate) fn of(self, position: Position) -> i64 {
        let offset = position - self.start;
        if self.stride.count_ones() + self.extent.count_ones() == 2 {
            return offset >> self.stride.trailing_zeros() & (self.extent - 1);
        }
        offset.div_euclid(self.stride).rem_euclid(self.extent)
    }
}

impl Shape {
    /// `None` if it has no elements, or too many.
    fn new(name: &str, address: u64, element_bits: i64, extents: &[u64]) -> Option<Self> {
        let start = position_at(address).filter(|_| element_bits > 0 && extents.len() < Axes::BITS as usize)?;
        let mut axes = Vec::new();
        let mut stride = element_bits;
        for (index, &extent) in extents.iter().enumerate().rev() {
            let extent = i64::try_from(extent).ok().filter(|&extent| extent > 0)?;
            axes.insert(0, Axis { bit: 1 << index, extent, stride, start });
            stride = stride.checked_mul(extent).filter(|bits| bits >> 48 == 0)?;
        }
        let elements = stride / element_bits;
        Some(Self { name: name.into(), start, element_bits, elements, axes, ty: None, is_declared: false })
    }

    fn declared(tensor: &Tensor) -> Option<Self> {
        let bits = i64::try_from(tensor.element_bytes).ok()?.checked_mul(8)?;
        Some(Self { ty: tensor.ty, is_declared: true, ..Self::new(&tensor.name, tensor.address, bits, &tensor.shape)? })
    }

    pub(crate) fn extents(&self) -> Vec<u64> {
        self.axes.iter().map(|axis| axis.extent as u64).collect()
    }

    pub(super) fn view(&self) -> View {
        View::row_major(&self.name, address_of(self.start), (self.element_bits as u64).div_ceil(8), &self.extents())
    }

    #[inline]
    pub(super) fn contains(&self, position: Position) -> bool {
        (0..self.elements * self.element_bits).contains(&(position - self.start))
    }

    /// Whether it has fewer than two axes to speak of.
    pub(super) fn is_flat(&self) -> bool {
        self.axes.iter().filter(|axis| axis.extent > 1).count() < 2
    }

    pub(super) fn axes_in(&self, axes: Axes) -> impl DoubleEndedIterator<Item = Axis> + Clone {
        self.axes.iter().copied().filter(move |axis| axis.bit & axes != 0)
    }

    /// The only axis of a set.
    pub(super) fn only(&self, axes: Axes) -> Option<Axis> {
        self.axes_in(axes).next().filter(|_| axes.count_ones() == 1)
    }

    /// The axes on which any of the `others` differs from `first`.
    pub(super) fn differing(&self, first: Position, others: impl Iterator<Item = Position> + Clone) -> Axes {
        let differs = |axis: &&Axis| {
            let own = axis.of(first);
            axis.extent > 1 && others.clone().any(|other| axis.of(other) != own)
        };
        self.axes.iter().filter(differs).map(|axis| axis.bit).sum()
    }

    /// The axis along which a step of so many bits goes.
    pub(super) fn along(&self, stride: i64) -> Axes {
        self.axes.iter().find(|axis| axis.extent > 1 && axis.stride <= stride).map_or(0, |axis| axis.bit)
    }

    /// The row-major index of a position within some of the axes.
    pub(super) fn index(&self, position: Position, axes: Axes) -> i64 {
        self.axes_in(axes).fold(0, |index, axis| index * axis.extent + axis.of(position))
    }

    /// The position with a coordinate of 0 on some of the axes.
    pub(super) fn cleared(&self, position: Position, axes: Axes) -> Position {
        position - self.axes_in(axes).map(|axis| axis.of(position) * axis.stride).sum::<i64>()
    }

    /// `A[3, 0..2]`, for the elements from `first` to `last`. The `blank` axes are written as `:`.
    pub(super) fn name_of(&self, [first, last]: [Position; 2], blank: Axes) -> String {
        let coordinate = |axis: &Axis| match [axis.of(first), axis.of(last)] {
            _ if axis.bit & blank != 0 => ":".into(),
            [first, last] if first != last => format!("{first}..{}", last + 1),
            [only, _] => only.to_string(),
        };
        format!("{}[{}]", self.name, self.axes.iter().map(coordinate).collect::<Vec<_>>().join(", "))
    }
}

impl Shapes {
    pub(super) fn declared(tensors: &[Tensor]) -> Self {
        Self(tensors.iter().filter_map(Shape::declared).collect())
    }

    /// Adds a shape for each of these allocations in which no matrix is declared.
    pub(super) fn with_fits(&self, grid: &Grid, fits: &Fits) -> Self {
        let mut shapes = self.clone();
        for (&slot, &Fit { element_bits, pitch }) in fits {
            let Some(allocation) = grid.global.near(crate::memory::region_middle(slot)) else { continue };
            let bits = 8 * allocation.bytes;
            let is_here = |shape: &Shape| {
                grid.global.near(address_of(shape.start)).is_some_and(|it| it.address == allocation.address)
            };
            let mut declared = self.0.iter().filter(|shape| is_here(shape));
            let has_rows = pitch > element_bits && pitch % element_bits == 0;
            if declared.clone().count() > 1 || declared.any(|shape| !shape.is_flat() || !has_rows) {
                continue;
            }
            let elements = |bits: u64| bits / element_bits as u64;
            let extents = match has_rows {
                true => vec![bits.div_ceil(pitch as u64), elements(pitch as u64)],
                false => vec![elements(bits)],
            };
            let Some(fitted) = Shape::new(source_name(&allocation.name), allocation.address, element_bits, &extents)
            else {
                continue;
            };
            match shapes.0.iter_mut().find(|shape| is_here(shape)) {
                Some(flat) => *flat = Shape { name: flat.name.clone(), ..fitted },
                None => shapes.0.push(fitted),
            }
        }
        shapes
    }

    #[inline]
    pub(crate) fn index_of(&self, position: Position) -> Option<usize> {
        self.0.iter().position(|shape| shape.contains(position))
    }

    #[inline]
    pub(crate) fn find(&self, position: Position) -> Option<&Shape> {
        self.0.iter().find(|shape| shape.contains(position))
    }

    /// `A[3, 0..2] A[3, 8..10]`, or `Q[3, :]·K[8..10, :]`. In each half, the axis along which a step of its `blank`
    /// bits goes is written as `:`.
    pub(crate) fn name(&self, points: &[Point], blank: [i64; 2]) -> String {
        let mut names = Vec::new();
        let mut rest = points;
        while let Some(&first) = rest.first() {
            let length = self.run_length(rest);
            let half = |half: usize| {
                let ends = [first, rest[length - 1]].map(|point| halves(point)[half]);
                self.find(ends[0]).map_or("?".into(), |shape| shape.name_of(ends, shape.along(blank[half])))
            };
            names.push(match halves(first) {
                [0, 0] => "-".into(),
                [_, 0] => half(0),
                _ => format!("{}·{}", half(0), half(1)),
            });
            rest = &rest[length..];
        }
        names.join(" ")
    }

    /// How many of the first points are one element, or neighbours along one axis.
    fn run_length(&self, points: &[Point]) -> usize {
        let first = halves(points[0]);
        let half = usize::from(
            points.iter().map(|&it| halves(it)).find(|&it| it != first).is_some_and(|it| it[0] == first[0]),
        );
        let alike =
            points.iter().map(|&it| halves(it)).take_while(|it| it[1 - half] == first[1 - half]).map(|it| it[half]);
        let Some(shape) = self.find(first[half]) else { return alike.take_while(|&it| it == first[half]).count() };
        let element = |position: Position| (position - shape.start).div_euclid(shape.element_bits) * shape.element_bits;
        let run = |stride: i64, room: i64| {
            let fits = |&(index, position): &(i64, Position)| {
                index < room && element(position) == element(first[half]) + index * stride
            };
            (0..).zip(alike.clone()).take_while(fits).count()
        };
        let along_axes = shape.axes.iter().map(|axis| run(axis.stride, axis.extent - axis.of(first[half])));
        along_axes.fold(run(0, i64::MAX), usize::max)
    }
}
