//! Strided views, whose elements need not fill the span around them.

use std::ops::Range;

use lanescope_isa::Type;

/// The elements of an array that a kernel is given. In an allocation that has views, no other byte is in bounds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct View {
    /// The name that findings use for the array.
    pub name: String,
    /// The address of the element whose coordinates are all 0.
    pub address: u64,
    /// The size of an element.
    pub element_bytes: u64,
    /// For each axis, its extent and its stride in bytes.
    pub axes: Vec<(u64, i64)>,
    /// The type of its elements, if that is known.
    pub ty: Option<Type>,
}

impl View {
    /// A view of the memory around `address`.
    pub fn new(name: impl Into<String>, address: u64, element_bytes: u64, axes: Vec<(u64, i64)>) -> Self {
        Self { name: name.into(), address, element_bytes, axes, ty: None }
    }

    /// The name and the shape of the row-major tensor that contains the view, if there is one.
    ///
    /// A transposed view is named as the transpose. Gaps between rows or elements are further coordinates.
    #[doc(hidden)]
    pub fn dense(&self) -> Option<(String, Vec<u64>)> {
        if self.element_bytes == 0 || self.axes.iter().any(|&(extent, _)| extent == 0) {
            return None;
        }
        let moves = |axis: &usize| self.axes[*axis].0 > 1 && self.axes[*axis].1 != 0;
        let mut ranked: Vec<_> = (0..self.axes.len()).filter(moves).collect();
        ranked.sort_by_key(|&axis| std::cmp::Reverse(self.axes[axis].1));
        let mut ranked = ranked.into_iter();
        let order: Vec<_> =
            (0..self.axes.len()).filter_map(|axis| if moves(&axis) { ranked.next() } else { Some(axis) }).collect();
        let mut shape = Vec::new();
        let mut outer_stride = 0;
        for axis in &order {
            if !moves(axis) {
                shape.push(1);
                continue;
            }
            let (extent, stride) = self.axes[*axis];
            let stride = u64::try_from(stride).ok().filter(|stride| stride % self.element_bytes == 0)?;
            let room = if outer_stride == 0 { extent } else { outer_stride / stride };
            if outer_stride % stride != 0 || room < extent {
                return None;
            }
            shape.push(room);
            outer_stride = stride;
        }
        if outer_stride > self.element_bytes || shape.is_empty() {
            shape.push((outer_stride / self.element_bytes).max(1));
        }
        let name = match order[..] {
            _ if order.is_sorted() => self.name.clone(),
            [1, 0] => format!("{}.T", self.name),
            _ => {
                format!("{}.permute({})", self.name, order.iter().map(usize::to_string).collect::<Vec<_>>().join(", "))
            }
        };
        Some((name, shape))
    }

    /// The extent of each axis.
    pub fn shape(&self) -> Vec<u64> {
        self.axes.iter().map(|&(extent, _)| extent).collect()
    }

    pub(crate) fn len(&self) -> u64 {
        self.axes.iter().map(|&(extent, _)| extent).product()
    }

    /// The coordinates of an element. An *index* counts the elements with the last axis fastest, whatever the strides.
    pub(crate) fn coordinates(&self, mut index: u64) -> Vec<u64> {
        let mut coordinates = vec![0; self.axes.len()];
        for (coordinate, &(extent, _)) in coordinates.iter_mut().zip(&self.axes).rev() {
            *coordinate = index % extent;
            index /= extent;
        }
        coordinates
    }

    pub(crate) fn index(&self, coordinates: &[u64]) -> u64 {
        coordinates.iter().zip(&self.axes).fold(0, |index, (at, (extent, _))| index * extent + at)
    }

    pub(crate) fn address_of(&self, mut index: u64) -> u64 {
        self.axes.iter().rfold(self.address, |address, &(extent, stride)| {
            let coordinate = index % extent;
            index /= extent;
            address.wrapping_add_signed(coordinate as i64 * stride)
        })
    }

    /// Such as `C[3, 8]`.
    pub(crate) fn element_name(&self, index: u64) -> String {
        format!("{}{:?}", self.name, self.coordinates(index))
    }

    /// A view without gaps, whose last axis is the fastest.
    pub fn row_major(name: &str, address: u64, element_bytes: u64, shape: &[u64]) -> Self {
        let mut stride = element_bytes as i64;
        let mut axes = vec![(0, 0); shape.len()];
        for (axis, &extent) in axes.iter_mut().zip(shape).rev() {
            *axis = (extent, stride);
            stride = stride.saturating_mul(extent.try_into().unwrap_or(i64::MAX));
        }
        Self::new(name, address, element_bytes, axes)
    }
}

/// A view as runs of neighbouring elements.
///
/// `whole[:, :100]` of a matrix of 8 × 128 floats has runs of 400 bytes, and one outer axis of 8 runs that are 512 apart.
#[derive(Debug)]
pub(crate) struct Elements {
    /// The view's addresses, from its lowest byte to its highest.
    pub(crate) span: Range<u64>,
    pub(crate) run_bytes: u64,
    /// The axes that lead from run to run, the longest stride first.
    pub(crate) outer: Vec<Axis>,
    /// The axes within a run, the shortest stride first.
    pub(crate) inner: Vec<Axis>,
    /// Whether no two elements share a byte, and no run lies between the elements of another.
    pub(crate) is_regular: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Axis {
    /// The axis's index in [`View::axes`].
    pub(crate) position: usize,
    pub(crate) extent: u64,
    /// The stride in bytes, without its sign.
    pub(crate) stride: u64,
    pub(crate) is_reversed: bool,
}

impl Elements {
    /// The runs of a view, or `None` if the view is empty or reaches past an end of the address space.
    pub(crate) fn of(view: &View) -> Option<Self> {
        let axes = view.axes.iter().enumerate().filter(|(_, (extent, stride))| *extent != 1 && *stride != 0);
        let axis = |(position, &(extent, stride)): (usize, &(u64, i64))| Axis {
            position,
            extent,
            stride: stride.unsigned_abs(),
            is_reversed: stride < 0,
        };
        let mut axes: Vec<_> = axes.map(axis).collect();
        axes.sort_by_key(|axis| axis.stride);
        if view.element_bytes == 0 || view.axes.iter().any(|&(extent, _)| extent == 0) {
            return None;
        }
        let mut start = view.address;
        let mut span_bytes = view.element_bytes;
        let mut elements =
            Self { span: 0..0, run_bytes: span_bytes, outer: Vec::new(), inner: Vec::new(), is_regular: true };
        for axis in axes {
            let length = axis.stride.checked_mul(axis.extent - 1)?;
            start = start.checked_sub(if axis.is_reversed { length } else { 0 })?;
            let overlaps = axis.stride < span_bytes;
            let continues = axis.stride == span_bytes && elements.outer.is_empty();
            span_bytes = span_bytes.checked_add(length)?;
            if overlaps || continues {
                // Where elements overlap or interleave, every byte between them counts as in bounds.
                elements.is_regular &= continues;
                elements.inner.extend(elements.outer.drain(..).rev().chain([axis]));
                elements.run_bytes = span_bytes;
            } else {
                elements.outer.insert(0, axis);
            }
        }
        Some(Self { span: start..start.checked_add(span_bytes)?, ..elements })
    }

    /// Whether all of these bytes belong to elements.
    #[inline]
    pub(crate) fn contains(&self, address: u64, bytes: u64) -> bool {
        let mut offset = address.wrapping_sub(self.span.start);
        for axis in &self.outer {
            offset -= (offset / axis.stride).min(axis.extent - 1) * axis.stride;
        }
        offset < self.run_bytes && bytes <= self.run_bytes - offset
    }
}
