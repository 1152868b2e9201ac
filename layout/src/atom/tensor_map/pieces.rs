//! A box as the pieces of 16 bytes in which the copy engine moves it.

use std::ops::Range;

use super::{MapBox, TensorMap};

/// 16 bytes of a box.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BoxPiece {
    /// The offset from the box's place in shared memory, before the swizzle.
    pub in_box: u32,
    /// The offset from the tensor's address.
    pub in_tensor: u64,
    /// How many of the bytes, from the first on, lie inside the tensor.
    pub bytes: u32,
}

type Coordinates = [i64; TensorMap::MAX_RANK];

impl TensorMap {
    /// The pieces of the box at `start`, in the order of shared memory. An im2col copy adds `offsets` to each pixel.
    ///
    /// # Panics
    /// It may if [`check`](Self::check) or [`check_copy`](Self::check_copy) would refuse.
    pub fn pieces(&self, start: &[i32], offsets: &[u32]) -> Vec<BoxPiece> {
        let (row_bytes, pitch) = self.row_bytes_and_pitch();
        let piece_bytes = i64::from(self.element.piece_bytes());
        let end_of_row = self.byte_in_row(self.dims[0] as i64);
        let mut pieces = Vec::with_capacity(self.box_bytes() as usize / 16);
        let mut row_start = 0;
        let count = row_bytes.div_ceil(16);
        let add_row = |at: Coordinates| {
            let is_inside = self.dims.iter().zip(at).skip(1).all(|(&dim, at)| (at as u64) < dim);
            let steps = self.strides.iter().zip(&at[1..]).map(|(&stride, &at)| stride.wrapping_mul(at as u64));
            let row = steps.fold(0, u64::wrapping_add);
            let first_byte = self.byte_in_row(at[0]);
            let first = pieces.len();
            pieces.extend((0..count).map(move |index| BoxPiece {
                in_box: row_start + 16 * index,
                in_tensor: row.wrapping_add_signed(first_byte + i64::from(index) * piece_bytes),
                bytes: piece_bytes as u32,
            }));
            if !is_inside || first_byte < 0 || end_of_row < first_byte + i64::from(count) * piece_bytes {
                for (index, piece) in (0..).zip(&mut pieces[first..]) {
                    let byte = first_byte + index * piece_bytes;
                    piece.bytes =
                        if is_inside && byte >= 0 { (end_of_row - byte).clamp(0, piece_bytes) as u32 } else { 0 };
                }
            }
            row_start += pitch;
        };
        let start = std::array::from_fn(|axis| start.get(axis).map_or(0, |&at| at.into()));
        match self.copied {
            MapBox::Tiled(_) => self.for_each_row(start, add_row),
            MapBox::Im2col { pixels, .. } => self.for_each_pixel(start, offsets, pixels, add_row),
        }
        pieces
    }

    /// The pieces of a gather or a scatter, which has a box of one row at each of `rows`.
    ///
    /// # Panics
    /// As [`pieces`](Self::pieces).
    pub fn pieces_of_rows(&self, column: i32, rows: &[i32]) -> Vec<BoxPiece> {
        let of_row = |(start, &row): (u32, &i32)| {
            self.pieces(&[column, row], &[]).into_iter().map(move |it| BoxPiece { in_box: start + it.in_box, ..it })
        };
        (0..).step_by(self.row_bytes_and_pitch().1 as usize).zip(rows).flat_map(of_row).collect()
    }

    fn for_each_row(&self, start: Coordinates, mut visit: impl FnMut(Coordinates)) {
        let counts = self.row_counts();
        let mut steps = [0; Self::MAX_RANK];
        loop {
            let mut at = start;
            for ((at, step), &stride) in at.iter_mut().zip(steps).zip(&self.element_strides) {
                *at += i64::from(step * stride);
            }
            visit(at);
            let Some(axis) = (0..counts.len()).find(|&axis| steps[axis] + 1 < counts[axis]) else { return };
            steps[..axis].fill(0);
            steps[axis] += 1;
        }
    }

    /// The coordinates that pixels run through, for each spatial axis.
    pub(super) fn bounding_box(&self) -> impl Iterator<Item = Range<i64>> {
        let (lower, upper) = match &self.copied {
            MapBox::Im2col { lower, upper, .. } => (&lower[..], &upper[..]),
            MapBox::Tiled(_) => (&[][..], &[][..]),
        };
        let axes = self.dims.iter().skip(self.first_spatial_axis()).zip(lower.iter().zip(upper));
        axes.map(|(&dim, (&lower, &upper))| i64::from(lower)..dim as i64 + i64::from(upper))
    }

    fn for_each_pixel(&self, mut pixel: Coordinates, offsets: &[u32], count: u32, mut visit: impl FnMut(Coordinates)) {
        let first = self.first_spatial_axis();
        let image_axis = self.dims.len() - 1;
        for _ in 0..count {
            let mut at = pixel;
            for (at, offset) in at[first..].iter_mut().zip(offsets) {
                *at += i64::from(offset % (1 << self.corner_bits()));
            }
            visit(at);
            let ends_image = (first..).zip(self.bounding_box()).all(|(axis, range)| {
                pixel[axis] += i64::from(self.element_strides[axis]);
                let wraps = pixel[axis] >= range.end;
                if wraps {
                    pixel[axis] = range.start;
                }
                wraps
            });
            if ends_image {
                pixel[image_axis] += i64::from(self.element_strides[image_axis]);
            }
        }
    }
}
