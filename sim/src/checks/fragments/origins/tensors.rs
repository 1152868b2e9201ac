//! From addresses to tensor coordinates, and from coordinates to names.
//!
//! Each axis has a field of bits to itself. In a tensor of shape `[100, 24]`, element `[3, 17]` is `0000011 10001`. So
//! the XOR of two elements shows the axes in which they differ.

use super::origin::{DETAIL_BITS, Loss, Origin, Place, TENSORS};
use crate::Tensor;

/// Coordinates: those of an element, or of a result's row in the low half and its column in the high half. The row of
/// a result is an element of A's tensor whose summed axes are blank. 0 is no point.
pub(crate) type Point = u128;

/// The two tensor elements of a point.
pub(crate) fn halves(point: Point) -> [Origin; 2] {
    [Origin(point as u64), Origin((point >> 64) as u64)]
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Axis {
    shift: u32,
    pub(crate) extent: u64,
    /// Its bits in a point.
    pub(crate) mask: Point,
}

impl Axis {
    #[inline]
    pub(crate) fn of(self, point: Point) -> i64 {
        ((point & self.mask) >> self.shift) as i64
    }

    /// The point with another coordinate on this axis, if the axis has it.
    pub(crate) fn moved(self, point: Point, to: i64) -> Option<Point> {
        ((to as u64) < self.extent).then(|| point & !self.mask | (to as Point) << self.shift)
    }
}

/// A tensor with its axes, outermost first.
pub(crate) struct TensorInfo<'a> {
    pub(crate) tensor: &'a Tensor,
    pub(crate) axes: Vec<Axis>,
    pub(crate) elements: u64,
    /// Whether an element's index is its coordinates already, as it is with extents that are powers of two.
    is_binary: bool,
}

pub(crate) struct TensorTable<'a> {
    pub(crate) infos: Vec<TensorInfo<'a>>,
}

impl<'a> TensorInfo<'a> {
    /// `None` if it has no elements, or too many.
    fn new(tensor: &'a Tensor) -> Option<Self> {
        let (mut axes, mut shift, mut elements) = (Vec::new(), 0, 1u64);
        for &extent in tensor.shape.iter().rev() {
            let bits = extent.checked_next_power_of_two()?.ilog2();
            axes.insert(0, Axis { shift, extent, mask: ((1 << bits) - 1) << shift });
            (shift, elements) = (Some(shift + bits).filter(|&end| end <= DETAIL_BITS)?, elements * extent);
        }
        let is_binary = axes.iter().skip(1).all(|axis| axis.extent.is_power_of_two());
        let is_usable = elements > 0 && matches!(tensor.element_bytes, 1 | 2 | 4 | 8);
        is_usable.then_some(Self { tensor, axes, elements, is_binary })
    }

    pub(crate) fn element_bytes(&self) -> usize {
        self.tensor.element_bytes as usize
    }

    /// log₂ of that.
    #[inline(always)]
    pub(crate) fn shift(&self) -> u32 {
        self.tensor.element_bytes.trailing_zeros()
    }

    /// The row-major index of the element at an address.
    #[inline]
    pub(crate) fn index_at(&self, address: u64) -> Option<u64> {
        let index = address.wrapping_sub(self.tensor.address) >> self.shift();
        (index < self.elements).then_some(index)
    }

    #[inline(always)]
    pub(crate) fn coordinates(&self, mut index: u64) -> u64 {
        let Some((outermost, inner)) = self.axes.split_first().filter(|_| !self.is_binary) else { return index };
        let inner = inner.iter().rev().fold(0, |packed, axis| {
            let coordinate = index % axis.extent;
            index /= axis.extent;
            packed | coordinate << axis.shift
        });
        inner | index << outermost.shift
    }

    /// Whether it has fewer than two axes to speak of.
    pub(crate) fn is_flat(&self) -> bool {
        self.axes.iter().filter(|axis| axis.extent > 1).count() < 2
    }
}

impl<'a> TensorTable<'a> {
    pub(crate) fn new(tensors: &'a [Tensor]) -> Self {
        Self { infos: tensors.iter().filter_map(TensorInfo::new).take(TENSORS).collect() }
    }

    /// The first tensor that holds an address, and the element's index.
    #[inline]
    pub(crate) fn find(&self, address: u64) -> Option<(usize, u64)> {
        self.infos.iter().enumerate().find_map(|(tensor, info)| Some((tensor, info.index_at(address)?)))
    }

    #[inline(always)]
    pub(crate) fn element(&self, tensor: usize, index: u64) -> Origin {
        Origin::element(tensor, self.infos[tensor].coordinates(index))
    }

    fn byte(&self, address: u64) -> Origin {
        self.find(address).map_or(Origin::lost(0, Loss::Unnamed), |(tensor, index)| self.element(tensor, index))
    }

    /// The element at an address, if that many bytes from there on are whole elements of one row.
    #[inline(always)]
    pub(super) fn run_at(&self, address: u64, bytes: usize) -> Option<Origin> {
        let (tensor, index) = self.find(address)?;
        let (first, Tensor { address: start, element_bytes, .. }) =
            (self.element(tensor, index), self.infos[tensor].tensor);
        (((address - start) | bytes as u64) & (element_bytes - 1) == 0 && self.has_room(first, bytes)).then_some(first)
    }

    #[inline(always)]
    fn has_room(&self, first: Origin, bytes: usize) -> bool {
        let fits = |info: &TensorInfo, axis: &Axis| {
            (first.0 & axis.mask as u64) + (bytes >> info.shift()) as u64 <= axis.extent
        };
        self.info(first).is_some_and(|info| info.axes.last().is_some_and(|axis| fits(info, axis)))
    }

    /// The origins of a run's bytes, after `skipped` of them.
    #[inline(always)]
    pub(super) fn spell(&self, run: Origin, skipped: usize, bytes: &mut [Origin]) {
        let shift = self.infos[run.family()].shift();
        (skipped as u64..).zip(bytes).for_each(|(i, byte)| *byte = Origin(run.0 + (i >> shift)));
    }

    pub(super) fn is_run(&self, bytes: &[Origin]) -> bool {
        self.has_room(bytes[0], bytes.len()) && {
            let shift = self.infos[bytes[0].family()].shift();
            (0..).zip(bytes).all(|(i, byte)| byte.0 == bytes[0].0 + (i >> shift))
        }
    }

    /// The origins of the bytes from an address on.
    #[inline]
    pub(crate) fn read(&self, address: u64, bytes: &mut [Origin]) {
        match self.run_at(address, bytes.len()) {
            Some(run) => self.spell(run, 0, bytes),
            None => (address..).zip(bytes).for_each(|(address, byte)| *byte = self.byte(address)),
        }
    }

    #[inline(always)]
    pub(crate) fn info(&self, element: Origin) -> Option<&TensorInfo<'a>> {
        if let Place::Element { tensor } = element.place() { self.infos.get(tensor) } else { None }
    }

    /// The axes of points like this one.
    #[inline]
    pub(crate) fn axes(&self, point: Point) -> impl Iterator<Item = Axis> + Clone {
        let of = |(half, by): (Origin, u32)| {
            let axes = self.info(half).map_or(&[][..], |info| &info.axes);
            axes.iter().map(move |axis| Axis { shift: axis.shift + by, mask: axis.mask << by, ..*axis })
        };
        halves(point).into_iter().zip([0, 64]).flat_map(of)
    }

    /// Those of them that have any of these bits.
    #[inline]
    pub(crate) fn axes_in(&self, point: Point, bits: Point) -> impl Iterator<Item = Axis> + Clone {
        self.axes(point).filter(move |axis| axis.mask & bits != 0)
    }

    /// All the bits of the axes that have any of these.
    #[inline]
    pub(crate) fn widen(&self, point: Point, bits: Point) -> Point {
        self.axes_in(point, bits).fold(0, |mask, axis| mask | axis.mask)
    }

    /// The row-major index of a point within these of its axes.
    #[inline]
    pub(crate) fn index(&self, point: Point, bits: Point) -> i64 {
        let step = |index: i64, axis: Axis| index.wrapping_mul(axis.extent as i64).wrapping_add(axis.of(point));
        self.axes_in(point, bits).fold(0, step)
    }

    /// `A[3, 0..2] A[3, 8..10]`, or `Q[3, :]·K[8..10, :]` with `blank` axes.
    pub(crate) fn name(&self, points: &[Point], blank: Point) -> String {
        let (mut rest, mut names) = (points, Vec::new());
        while let Some(&first) = rest.first() {
            let step = rest.get(1).map_or(0, |second| first ^ second);
            let along = |axis: Axis| {
                let run = (axis.of(first)..).zip(rest).take_while(|&(i, &point)| axis.moved(first, i) == Some(point));
                (run.count(), axis.mask)
            };
            let repeats = (rest.iter().take_while(|&&point| point == first).count(), 0);
            let (length, run) = self.axes_in(first, step).map(along).filter(|run| run.0 > 1).max().unwrap_or(repeats);
            names.push(self.run_name([first, rest[length - 1]], run, blank));
            rest = &rest[length..];
        }
        names.join(" ")
    }

    fn run_name(&self, [first, last]: [Point; 2], run: Point, blank: Point) -> String {
        let half = |by: u32| {
            let (first, last) = (first >> by, last >> by);
            let Some(info) = self.info(halves(first)[0]) else { return "?".into() };
            let coordinate = |axis: &Axis| match axis.mask << by {
                mask if mask & blank != 0 => ":".into(),
                mask if mask & run != 0 => format!("{}..{}", axis.of(first), axis.of(last) + 1),
                _ => axis.of(first).to_string(),
            };
            format!("{}[{}]", info.tensor.name, info.axes.iter().map(coordinate).collect::<Vec<_>>().join(", "))
        };
        match first {
            0 => "-".into(),
            _ if (first | blank) >> 64 == 0 => half(0),
            _ => format!("{}·{}", half(0), half(64)),
        }
    }
}
