//! Tensor maps: which bytes of a tensor a tensor copy moves, and where they lie in shared memory.

mod limits;
mod pieces;

use std::fmt;

pub use self::pieces::BoxPiece;
use super::SwizzleMode;
use crate::error::{Result, refuse};
use crate::leaf::Leaf;
use crate::{Layout, SwizzledLayout};

/// The type of a tensor's elements. A load through `Tf32` rounds, and a reduction through an `Ftz` type flushes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
#[non_exhaustive]
#[rustfmt::skip]
pub enum MapElement {
    #[default]
    U8, U16, U32, I32, U64, I64,
    F16, F32, F64, Bf16, F32Ftz, Tf32, Tf32Ftz,
    /// Two elements in each byte.
    U4,
    /// Two elements in each byte of the tensor. In shared memory, each sixteen elements start 16 bytes of their own.
    U4Padded,
    /// Elements of 6 bits, packed in the tensor and padded as `U4Padded` is. A store takes each from a byte of its own.
    U6Padded,
}

impl MapElement {
    /// All types, in the order of the driver's `CUtensorMapDataType`.
    pub const ALL: [Self; 16] = {
        use MapElement::*;
        [U8, U16, U32, I32, U64, I64, F16, F32, F64, Bf16, F32Ftz, Tf32, Tf32Ftz, U4, U4Padded, U6Padded]
    };

    /// The name in a launch file.
    pub const fn name(self) -> &'static str {
        [
            "u8",
            "u16",
            "u32",
            "i32",
            "u64",
            "i64",
            "f16",
            "f32",
            "f64",
            "bf16",
            "f32_ftz",
            "tf32",
            "tf32_ftz",
            "u4",
            "u4_padded",
            "u6_padded",
        ][self as usize]
    }

    /// The size of an element, rounded up.
    pub const fn bytes(self) -> u32 {
        match self {
            Self::U8 | Self::U4 | Self::U4Padded | Self::U6Padded => 1,
            Self::U16 | Self::F16 | Self::Bf16 => 2,
            Self::U64 | Self::I64 | Self::F64 => 8,
            _ => 4,
        }
    }

    /// Whether it is a floating-point type.
    pub const fn is_float(self) -> bool {
        self as usize >= Self::F16 as usize && self.bits() >= 8
    }

    /// The width of an element in the tensor.
    pub const fn bits(self) -> u32 {
        match self {
            Self::U4 | Self::U4Padded => 4,
            Self::U6Padded => 6,
            _ => 8 * self.bytes(),
        }
    }

    /// How many bytes of the tensor go into 16 bytes of shared memory.
    pub const fn piece_bytes(self) -> u32 {
        if matches!(self, Self::U4Padded | Self::U6Padded) { 2 * self.bits() } else { 16 }
    }

    /// The room that so many elements take in shared memory.
    const fn shared_bytes(self, elements: u32) -> u32 {
        if matches!(self, Self::U4) { elements / 2 } else { elements * self.bytes() }
    }
}

/// In an interleaved tensor such as NC/8HWC8, the innermost axis counts groups of channels of that size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Interleave {
    #[default]
    None,
    Bytes16,
    Bytes32,
}

impl Interleave {
    /// All modes, in the order of the driver's `CUtensorMapInterleave`.
    pub const ALL: [Self; 3] = [Self::None, Self::Bytes16, Self::Bytes32];

    /// The name in a launch file.
    pub const fn name(self) -> &'static str {
        ["none", "16B", "32B"][self as usize]
    }
}

/// What one copy moves.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum MapBox {
    /// A box with these extents, innermost axis first.
    Tiled(Vec<u32>),
    /// A column of pixels, each with some channels. The pixels run through a bounding box, and on into the next image.
    Im2col {
        /// For each spatial axis, where the bounding box starts.
        lower: Vec<i32>,
        /// For each spatial axis, how far the bounding box ends after the tensor.
        upper: Vec<i32>,
        /// The channels of a pixel.
        channels: u32,
        /// The pixels of a column.
        pixels: u32,
    },
}

/// The arguments of `cuTensorMapEncodeTiled` or `cuTensorMapEncodeIm2col`. Lists have the innermost axis first.
///
/// ```
/// use lanescope_layout::atom::{MapBox, MapElement, SwizzleMode, TensorMap};
///
/// // A matrix of 100 rows of 256 halves, in boxes of 8 rows of 64.
/// let mut map = TensorMap::new(0, MapElement::F16, vec![256, 100], vec![512], MapBox::Tiled(vec![64, 8]));
/// map.swizzle = SwizzleMode::Bytes128;
/// map.check()?;
/// assert_eq!(map.tensor_layout()?.to_string(), "(256,100):(2,512)");
/// assert_eq!(map.box_layout()?.to_string(), "Sw<3,4,3> o 0 o (64,8):(2,128)");
/// // The box at row 96 has four rows of eight chunks inside the tensor. A load fills the rest.
/// let pieces = map.pieces(&[0, 96], &[]);
/// assert_eq!((pieces.len(), pieces.iter().filter(|piece| piece.bytes == 16).count()), (64, 32));
/// # Ok::<(), lanescope_layout::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct TensorMap {
    /// The address of the tensor's first element.
    pub address: u64,
    /// The type of the elements.
    pub element: MapElement,
    /// The tensor's extents.
    pub dims: Vec<u64>,
    /// The bytes from element to element, for each axis but the first.
    pub strides: Vec<u64>,
    /// What one copy moves.
    pub copied: MapBox,
    /// A copy takes every so many elements of each axis. That of the first counts only in an interleaved tensor.
    pub element_strides: Vec<u32>,
    /// How channels are interleaved.
    pub interleave: Interleave,
    /// The swizzle in shared memory.
    pub swizzle: SwizzleMode,
    /// The bytes that the L2 cache fetches at once, or 0. It changes no result.
    pub l2_promotion: u32,
    /// Whether a load fills what lies outside the tensor with NaNs, and not with zeros.
    pub fills_nan: bool,
}

impl TensorMap {
    /// The highest rank.
    pub const MAX_RANK: usize = 5;
    /// The most elements that a box has along an axis.
    pub(crate) const MAX_BOX_EXTENT: i64 = 256;

    /// A map without a swizzle, interleaving or element strides, which fills with zeros.
    pub fn new(address: u64, element: MapElement, dims: Vec<u64>, strides: Vec<u64>, copied: MapBox) -> Self {
        Self {
            address,
            element,
            element_strides: vec![1; dims.len()],
            dims,
            strides,
            copied,
            interleave: Interleave::None,
            swizzle: SwizzleMode::None,
            l2_promotion: 0,
            fills_nan: false,
        }
    }

    /// The bytes of one step along the innermost axis.
    pub fn unit_bytes(&self) -> u32 {
        match self.interleave {
            Interleave::None => self.element.bytes(),
            Interleave::Bytes16 => 16,
            Interleave::Bytes32 => 32,
        }
    }

    /// The byte of a row at which a coordinate of the innermost axis lies.
    fn byte_in_row(&self, coordinate: i64) -> i64 {
        let bits = if self.interleave == Interleave::None { self.element.bits() } else { 8 * self.unit_bytes() };
        (coordinate * i64::from(bits)).div_euclid(8)
    }

    /// The elements that the box has along its innermost axis.
    fn inner_extent(&self) -> u32 {
        match &self.copied {
            MapBox::Tiled(extents) => extents.first().copied().unwrap_or(0),
            MapBox::Im2col { channels, .. } => *channels,
        }
    }

    /// The first spatial axis of an image. The channels come before these axes, or after them if they are interleaved.
    fn first_spatial_axis(&self) -> usize {
        usize::from(self.interleave == Interleave::None)
    }

    /// A *row* of a box lies together in the tensor. This gives its bytes, and the pitch of rows in shared memory.
    fn row_bytes_and_pitch(&self) -> (u32, u32) {
        if self.interleave != Interleave::None {
            return (self.unit_bytes(), self.unit_bytes());
        }
        let bytes = self.element.shared_bytes(self.inner_extent());
        (bytes, bytes.max(self.swizzle.row_bytes()))
    }

    /// The bytes that a row of a box has in shared memory.
    pub fn row_bytes(&self) -> u32 {
        self.row_bytes_and_pitch().0
    }

    /// How many rows a box has along each axis of the tensor, or else in its column of pixels.
    fn row_counts(&self) -> Vec<u32> {
        let extents = match &self.copied {
            MapBox::Tiled(extents) => extents,
            MapBox::Im2col { pixels, .. } => return vec![*pixels],
        };
        // A copy takes one group of interleaved channels, whatever the box says.
        let single_axis = if self.interleave == Interleave::None { 0 } else { extents.len().saturating_sub(2) };
        let count = |(axis, (extent, stride)): (usize, (&u32, &u32))| {
            if axis == single_axis { 1 } else { extent.div_ceil(*stride.max(&1)) }
        };
        extents.iter().zip(&self.element_strides).enumerate().map(count).collect()
    }

    /// The bytes that a load of one box counts at its barrier, filled ones included.
    pub fn box_bytes(&self) -> u64 {
        let row_bytes = u64::from(self.row_bytes()) * u64::from(self.element.piece_bytes()) / 16;
        self.row_counts().into_iter().fold(row_bytes, |bytes: u64, count| bytes.saturating_mul(count.into()))
    }

    /// Coordinates → the offset in bytes from the tensor's address.
    pub fn tensor_layout(&self) -> Result<Layout> {
        if self.element.bits() < 8 {
            refuse!(Invalid, "elements of {} have no offsets in bytes", self.element.name());
        }
        let strides = [self.unit_bytes().into()].into_iter().chain(self.strides.iter().copied());
        Layout::flat(self.dims.iter().zip(strides).map(|(&dim, stride)| Leaf::new(dim as i64, stride as i64)).collect())
    }

    /// Coordinates in the box → the offset in bytes from its place in shared memory, if that is a multiple of 1024.
    pub fn box_layout(&self) -> Result<SwizzledLayout> {
        let (row_bytes, pitch) = self.row_bytes_and_pitch();
        let element_bytes = self.element.bytes();
        let row = Leaf::new((row_bytes / element_bytes).into(), element_bytes.into());
        let mut step = i64::from(pitch);
        let rows = self.row_counts().into_iter().filter(|&count| count > 1).map(|count| {
            let leaf = Leaf::new(count.into(), step);
            step = step.saturating_mul(count.into());
            leaf
        });
        Ok(SwizzledLayout::new(self.swizzle.swizzle(), 0, Layout::flat([row].into_iter().chain(rows).collect())?))
    }
}

impl fmt::Display for TensorMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} dims {:?}, strides {:?}, ", self.element.name(), self.dims, self.strides)?;
        match &self.copied {
            MapBox::Tiled(extents) => write!(f, "box {extents:?}")?,
            MapBox::Im2col { lower, upper, channels, pixels } => {
                write!(f, "im2col of {pixels} pixels with {channels} channels, corners {lower:?} and {upper:?}")?
            }
        }
        if self.element_strides.iter().any(|&stride| stride != 1) {
            write!(f, ", element strides {:?}", self.element_strides)?;
        }
        if self.interleave != Interleave::None {
            write!(f, ", interleave {}", self.interleave.name())?;
        }
        write!(f, ", swizzle {}{}", self.swizzle, if self.fills_nan { ", fills with NaN" } else { "" })
    }
}
