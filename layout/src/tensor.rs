//! A layout over storage.

use bytemuck::Pod;

use crate::error::{Result, ceil_div, checked_product, checked_sum, refuse};
use crate::leaf::Axis;
use crate::swizzle::OuterSwizzle;
use crate::view::ViewParts;
use crate::{IntTuple, Layout, SwizzledLayout, View, recast};

/// A view of some storage: the element at `c` lies at `origin + layout(c)`.
///
/// Slices, divides and partitions of a tensor are tensors over the same storage. To write through views that overlap,
/// make the storage a slice of [`Cell`](std::cell::Cell)s.
///
/// ```
/// # use lanescope_layout::*;
/// use std::cell::Cell;
///
/// let mut data: Vec<i32> = (100..116).collect();
/// let matrix = Tensor::new(Cell::from_mut(&mut data[..]).as_slice_of_cells(), 0, Layout::new((3, 4), (6, 1))?);
/// let (row, column) = (slice(&matrix, (1, ..))?, slice(&matrix, (.., 2))?);
/// row.get(2)?.set(-1);
/// assert_eq!(column.get(1)?.get(), -1);
/// assert_eq!(data[8], -1);
/// # Ok::<(), Error>(())
/// ```
///
/// Without storage, a tensor only says where elements are. [`Tensor::counting`] gives offsets, and [`Tensor::identity`]
/// gives coordinates, which is how a kernel finds out what lies beyond the edge of a matrix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tensor<S = ()> {
    pub(crate) storage: S,
    /// An offset, or in an identity tensor a coordinate.
    pub(crate) origin: IntTuple,
    pub(crate) layout: SwizzledLayout,
}

impl Tensor {
    /// A tensor whose elements are their own offsets.
    pub fn counting(layout: impl Into<SwizzledLayout>) -> Self {
        Self::new((), 0, layout)
    }

    /// A tensor whose elements are their own coordinates: CuTe's `make_identity_tensor`.
    pub fn identity(shape: impl Into<IntTuple>) -> Result<Self> {
        let layout = Layout::identity(&shape.into(), 0)?;
        Ok(Self { storage: (), origin: layout.eval_from(0.into(), &0.into())?, layout: layout.into() })
    }
}

impl<S> Tensor<S> {
    /// A view of `storage` that starts `origin` elements into it.
    pub fn new(storage: S, origin: i64, layout: impl Into<SwizzledLayout>) -> Self {
        Self { storage, origin: origin.into(), layout: layout.into() }
    }

    /// The layout, without the origin.
    pub fn layout(&self) -> &SwizzledLayout {
        &self.layout
    }

    /// The extents.
    pub fn shape(&self) -> IntTuple {
        self.layout.inner().shape()
    }

    /// The number of elements.
    pub fn size(&self) -> i64 {
        self.layout.inner().size()
    }

    fn start(&self) -> Result<i64> {
        match self.origin {
            IntTuple::Int(start) => Ok(start),
            _ => refuse!(Invalid, "the elements of an identity tensor are coordinates, and have no offsets"),
        }
    }

    /// Where in the storage an element lies.
    pub fn offset(&self, coordinate: impl Into<IntTuple>) -> Result<i64> {
        checked_sum(self.start()?, self.layout.eval(coordinate)?)
    }

    /// Where each element lies, within the limit of [`Layout::offsets`].
    pub fn offsets(&self) -> Result<Vec<i64>> {
        let start = self.start()?;
        self.layout.offsets()?.into_iter().map(|offset| checked_sum(start, offset)).collect()
    }

    /// An element of a view of an identity tensor: its coordinate in the whole. For other tensors it is the offset.
    pub fn coordinate(&self, coordinate: impl Into<IntTuple>) -> Result<IntTuple> {
        match self.layout.as_plain() {
            Some(layout) => layout.eval_from(self.origin.clone(), &coordinate.into()),
            None => self.offset(coordinate).map(IntTuple::Int),
        }
    }

    /// The same elements at another width, over `storage`.
    pub(crate) fn recast_over<T>(&self, storage: T, from_bits: u32, to_bits: u32) -> Result<Tensor<T>> {
        let layout = recast(&self.layout, from_bits, to_bits)?;
        // A wide element starts at its lowest part, which for a negative stride is not its first.
        let mut start = self.start()?;
        for (old, new) in self.layout.inner().leaves().iter().zip(layout.inner().leaves()) {
            start = checked_sum(start, checked_product(ceil_div(old.extent, new.extent) - 1, old.stride)?.min(0))?;
        }
        let bit = checked_product(start, from_bits.into())?;
        let width = i64::from(to_bits);
        if bit % width != 0 {
            refuse!(Indivisible, "the tensor starts at element {start}, which is within an element of {to_bits} bits");
        }
        Ok(Tensor::new(storage, bit / width, layout))
    }
}

impl<'a, T> Tensor<&'a [T]> {
    /// The element at a coordinate, unless that lies outside the storage.
    pub fn get(&self, coordinate: impl Into<IntTuple>) -> Result<&'a T> {
        let offset = self.offset(coordinate)?;
        let Some(element) = usize::try_from(offset).ok().and_then(|offset| self.storage.get(offset)) else {
            refuse!(Invalid, "offset {offset} lies outside the {} elements of the storage", self.storage.len())
        };
        Ok(element)
    }

    /// The same memory as elements of type `U`, with the layout of [`recast`]. The storage must be aligned for `U`.
    ///
    /// ```
    /// # use lanescope_layout::*;
    /// let words = [0x0101_0101u32, 0x0202_0202, 0x0303_0303, 0x0404_0404];
    /// let halves = Tensor::new(&words[..], 0, Layout::row_major((2, 2))?).recast::<u16>()?;
    /// assert_eq!(halves.layout().to_string(), "(2,4):(4,1)");
    /// assert_eq!(halves.get((1, 2))?, &0x0404);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn recast<U: Pod>(&self) -> Result<Tensor<&'a [U]>>
    where
        T: Pod,
    {
        let bytes: &[u8] = bytemuck::try_cast_slice(self.storage).unwrap_or_default();
        let Ok(storage) = bytemuck::try_cast_slice(&bytes[..bytes.len() - bytes.len() % size_of::<U>().max(1)]) else {
            refuse!(Invalid, "the storage is not aligned to {} bytes", align_of::<U>())
        };
        let bits = |bytes: usize| u32::try_from(8 * bytes).unwrap_or(0);
        self.recast_over(storage, bits(size_of::<T>()), bits(size_of::<U>()))
    }
}

impl<S: Clone> View for Tensor<S> {}

impl<S: Clone> ViewParts for Tensor<S> {
    fn inner(&self) -> &Layout {
        self.layout.inner()
    }

    fn outer(&self) -> OuterSwizzle {
        self.layout.outer
    }

    fn with_layout(&self, outer: OuterSwizzle, inner: Layout) -> Self {
        Self {
            storage: self.storage.clone(),
            origin: self.origin.clone(),
            layout: self.layout.with_layout(outer, inner),
        }
    }

    fn advance(&mut self, axis: Axis, distance: i64) -> Result<()> {
        axis.advance(&mut self.origin, distance)
    }
}
