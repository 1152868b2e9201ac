//! The tensor maps that the driver refuses, and the copies that the hardware refuses. Both were measured on an H100,
//! except for Blackwell's packed types, gathers and scatters, which follow the manuals of CUDA and PTX.

use super::{Interleave, MapBox, MapElement, SwizzleMode, TensorMap};
use crate::error::{Result, refuse};

/// The shared memory of a multiprocessor, which no box may exceed.
const MAX_BOX_BYTES: u64 = 228 << 10;

/// Refuses with a formatted message unless a condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            refuse!(Invalid, $($message)+);
        }
    };
}

impl TensorMap {
    /// Refuses what `cuTensorMapEncodeTiled` or `cuTensorMapEncodeIm2col` refuses, and says why.
    pub fn check(&self) -> Result<()> {
        let Self { dims, strides, element_strides, .. } = self;
        let rank = dims.len();
        let is_plain = matches!((&self.copied, self.interleave), (MapBox::Tiled(_), Interleave::None));
        let least_rank = if is_plain { 1 } else { 3 };
        require!((least_rank..=Self::MAX_RANK).contains(&rank), "it has {rank} axes, and needs {least_rank} to 5");
        require!(strides.len() == rank - 1, "{rank} axes need {} strides, for all but the first", rank - 1);
        require!(element_strides.len() == rank, "{rank} axes need {rank} element strides");
        let is_padded = self.element.piece_bytes() < 16;
        let align = if self.interleave == Interleave::Bytes32 || is_padded { 32 } else { 16 };
        require!(self.address.is_multiple_of(align), "its address is no multiple of {align}");
        require!(dims.iter().all(|dim| (1..=1 << 32).contains(dim)), "its dims {dims:?} must be from 1 to 2^32");
        require!(
            strides.iter().all(|&stride| stride.is_multiple_of(align) && stride < 1 << 40),
            "its strides {strides:?} must be multiples of {align} bytes, below 2^40"
        );
        require!(
            element_strides.iter().all(|stride| (1..=8).contains(stride)),
            "its element strides {element_strides:?} must be from 1 to 8"
        );
        require!(!self.fills_nan || self.element.is_float(), "only floats can be filled with NaN");
        require!(matches!(self.l2_promotion, 0 | 64 | 128 | 256), "its L2 promotion must be 64, 128 or 256 bytes");
        if self.element.bits() < 8 {
            let name = self.element.name();
            let unit = if is_padded { 128 } else { 2 };
            require!(self.interleave == Interleave::None, "{name} cannot be interleaved");
            require!(dims[0].is_multiple_of(unit), "a row of {name} needs a multiple of {unit} elements");
            require!(!is_padded || self.inner_extent() == 128, "a box of {name} needs rows of 128 elements");
        }
        self.check_box()
    }

    fn check_box(&self) -> Result<()> {
        let rank = self.dims.len();
        let elements: u64 = match &self.copied {
            MapBox::Tiled(extents) => {
                require!(extents.len() == rank, "{rank} axes need a box of {rank} extents");
                require!(
                    extents.iter().all(|extent| (1..=256).contains(extent)),
                    "the extents of its box {extents:?} must be from 1 to 256"
                );
                extents.iter().zip(&self.element_strides).map(|(extent, stride)| u64::from(extent / stride)).product()
            }
            MapBox::Im2col { lower, upper, channels, pixels } => {
                self.check_corners(lower, upper)?;
                require!((1..=256).contains(channels), "a pixel has {channels} channels, and can have from 1 to 256");
                require!((1..=1024).contains(pixels), "a column has {pixels} pixels, and can have from 1 to 1024");
                (channels * pixels).into()
            }
        };
        let row_bytes = self.element.shared_bytes(self.inner_extent());
        require!(row_bytes.is_multiple_of(16), "a row of its box has {row_bytes} bytes, which is no multiple of 16");
        let is_swizzled = self.swizzle != SwizzleMode::None && self.interleave == Interleave::None;
        require!(
            !is_swizzled || row_bytes <= self.swizzle.row_bytes(),
            "a row of its box has {row_bytes} bytes, which is more than the {} swizzle spans",
            self.swizzle
        );
        let bytes = elements * u64::from(self.element.shared_bytes(2)) / 2;
        require!(bytes <= MAX_BOX_BYTES, "its box has {bytes} bytes, which is more than any shared memory");
        Ok(())
    }

    /// The bits of a corner, and of an offset of an im2col copy.
    pub(super) fn corner_bits(&self) -> u32 {
        16 / self.dims.len().saturating_sub(2).max(1) as u32
    }

    fn check_corners(&self, lower: &[i32], upper: &[i32]) -> Result<()> {
        let axes = self.dims.len() - 2;
        require!(lower.len() == axes && upper.len() == axes, "each corner needs {axes} numbers, for the spatial axes");
        let limit = 1 << (self.corner_bits() - 1);
        require!(
            lower.iter().chain(upper).all(|corner| (-limit..limit).contains(corner)),
            "its corners {lower:?} and {upper:?} must be from -{limit} to {}",
            limit - 1
        );
        // The driver computes this in 32 bits.
        let dims = self.dims[self.first_spatial_axis()..].iter().map(|&dim| dim as i32);
        let mut extents =
            dims.zip(lower.iter().zip(upper)).map(|(dim, (lower, upper))| dim.wrapping_add(upper - lower));
        require!(extents.all(|extent| extent > 0), "its corners {lower:?} and {upper:?} leave no pixel between them");
        Ok(())
    }

    /// [`check_copy`](Self::check_copy) for a gather or a scatter.
    pub fn check_rows(&self, column: i32, rows: &[i32], is_store: bool) -> Result<()> {
        let has_one_row = matches!(&self.copied, MapBox::Tiled(extents) if matches!(extents[..], [_, 1]));
        require!(has_one_row, "a gather or a scatter needs a map of two axes, whose box has one row");
        rows.iter().try_for_each(|&row| self.check_copy(&[column, row], false, is_store))
    }

    /// Refuses a copy from these coordinates if it is an illegal instruction on the hardware. The map must be valid.
    pub fn check_copy(&self, start: &[i32], is_im2col: bool, is_store: bool) -> Result<()> {
        let rank = self.dims.len();
        require!(start.len() == rank, "the copy has {} coordinates, and the map has {rank} axes", start.len());
        let mode = |is_im2col: bool| if is_im2col { "im2col" } else { "tiled" };
        let has_pixels = matches!(self.copied, MapBox::Im2col { .. });
        require!(is_im2col == has_pixels, "the copy is {}, and the map is {}", mode(is_im2col), mode(has_pixels));
        require!(!is_store || self.element != MapElement::U4Padded, "a map of u4_padded can only be loaded from");
        let first_byte = self.byte_in_row(start[0].into());
        require!(
            first_byte % 16 == 0,
            "the box at {start:?} starts at byte {first_byte} of a row, which is no multiple of 16"
        );
        require!(!is_store || start.iter().all(|&at| at >= 0), "a store cannot start before the tensor, at {start:?}");
        if let MapBox::Im2col { lower, upper, .. } = &self.copied {
            let is_inside = lower.iter().all(|&corner| corner >= 0) && upper.iter().all(|&corner| corner <= 0);
            require!(!is_store || is_inside, "a store's corners {lower:?} and {upper:?} must lie inside the tensor");
            let mut axes = self.bounding_box().zip(&start[self.first_spatial_axis()..]);
            require!(
                axes.all(|(range, &at)| range.contains(&at.into())),
                "the first pixel at {start:?} lies outside the corners {lower:?} and {upper:?}"
            );
        }
        Ok(())
    }
}
