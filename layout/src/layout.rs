//! A shape with a stride, and its evaluation.

use std::fmt;

use crate::IntTuple;
use crate::error::{Error, Result, product, sum};

/// The most offsets that [`Layout::offsets`] lists.
const MAX_TABLE: i64 = 1 << 26;

/// A function from coordinates to offsets: the inner product of a coordinate with the stride.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    shape: IntTuple,
    stride: IntTuple,
}

/// A mode that is not nested.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Leaf {
    pub(crate) extent: i64,
    pub(crate) stride: i64,
}

impl Layout {
    /// `shape:stride`. The two must be nested alike, extents must be positive, and the size must fit 64 bits.
    pub fn new(shape: IntTuple, stride: IntTuple) -> Result<Self> {
        if !shape.is_nested_like(&stride) {
            return Err(Error::Invalid(format!("the shape {shape} and the stride {stride} are nested differently")));
        }
        let extents = shape.leaves();
        if let Some(extent) = extents.iter().find(|&&extent| extent < 1) {
            return Err(Error::Invalid(format!("the shape {shape} has the extent {extent}, which is not positive")));
        }
        extents.into_iter().try_fold(1, product)?;
        Ok(Self { shape, stride })
    }

    /// The layout whose top-level modes are `modes`.
    pub fn from_modes(modes: impl IntoIterator<Item = Layout>) -> Result<Self> {
        let (shapes, strides) = modes.into_iter().map(|mode| (mode.shape, mode.stride)).unzip();
        Self::new(IntTuple::Tuple(shapes), IntTuple::Tuple(strides))
    }

    /// A flat layout, as CuTe writes it: `1:0` for no leaf, and no brackets around one.
    pub(crate) fn from_leaves(leaves: &[Leaf]) -> Result<Self> {
        match leaves {
            [] => Self::new(1.into(), 0.into()),
            [leaf] => Self::new(leaf.extent.into(), leaf.stride.into()),
            _ => Self::new(leaves.iter().map(|l| l.extent).collect(), leaves.iter().map(|l| l.stride).collect()),
        }
    }

    /// The extents.
    pub fn shape(&self) -> &IntTuple {
        &self.shape
    }

    /// What one step in each mode adds to the offset.
    pub fn stride(&self) -> &IntTuple {
        &self.stride
    }

    /// The number of coordinates.
    pub fn size(&self) -> i64 {
        self.shape.leaves().iter().product()
    }

    /// The top-level modes, each as a layout.
    pub fn modes(&self) -> impl ExactSizeIterator<Item = Layout> + '_ {
        let modes = self.shape.modes().iter().zip(self.stride.modes());
        modes.map(|(shape, stride)| Self { shape: shape.clone(), stride: stride.clone() })
    }

    pub(crate) fn leaves(&self) -> Vec<Leaf> {
        let leaves = self.shape.leaves().into_iter().zip(self.stride.leaves());
        leaves.map(|(extent, stride)| Leaf { extent, stride }).collect()
    }

    /// The offset of a coordinate. An integer that stands for a nested mode is split with the leftmost leaf fastest,
    /// and the last leaf has no bound.
    pub fn eval(&self, coordinate: &IntTuple) -> Result<i64> {
        match coordinate {
            IntTuple::Int(index) => offset_of(&self.leaves(), *index),
            IntTuple::Tuple(parts) if matches!(&self.shape, IntTuple::Tuple(modes) if modes.len() == parts.len()) => {
                self.modes().zip(parts).try_fold(0, |offset, (mode, part)| sum(offset, mode.eval(part)?))
            }
            _ => Err(Error::Invalid(format!("the coordinate {coordinate} does not fit the shape {}", self.shape))),
        }
    }

    /// The offsets of the coordinates `0..size`, for layouts of up to 2<sup>26</sup> coordinates.
    pub fn offsets(&self) -> Result<Vec<i64>> {
        if self.size() > MAX_TABLE {
            return Err(Error::Overflow);
        }
        let leaves = self.leaves();
        (0..self.size()).map(|index| offset_of(&leaves, index)).collect()
    }
}

fn offset_of(leaves: &[Leaf], mut index: i64) -> Result<i64> {
    let Some((last, inner)) = leaves.split_last() else { return Ok(0) };
    let mut offset = 0;
    for leaf in inner {
        offset = sum(offset, product(index % leaf.extent, leaf.stride)?)?;
        index /= leaf.extent;
    }
    sum(offset, product(index, last.stride)?)
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.shape, self.stride)
    }
}
