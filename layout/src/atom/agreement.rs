//! Whether a `wgmma` or a `tcgen05.mma` reads what a tensor copy has written.

use super::describe::{K_BYTES, describe};
use super::{DescriptorFormat, MatrixDescriptor, OperandMajor, SwizzleMode, TensorMap};
use crate::error::{Error, Result, refuse};

impl TensorMap {
    /// Says which elements of a box at `box_address` a `wgmma` reads, or why it does not read them as they lie.
    ///
    /// A *line* is what lies together in the tensor. A K-major operand has a line for each row, and an MN-major one for
    /// each k. An operand that is wider than a line goes on in another box, or in a further axis of this one, as far
    /// away as the descriptor says. Without `rows`, the operand has as many as the box has left, up to 256.
    ///
    /// ```
    /// use lanescope_layout::atom::*;
    ///
    /// let mut map = TensorMap::new(0, MapElement::F16, vec![256, 256], vec![512], MapBox::Tiled(vec![64, 64]));
    /// map.swizzle = SwizzleMode::Bytes128;
    /// let descriptor = MatrixDescriptor::from_bits(0x4000_0040_0001_0000);
    /// assert!(map.agrees_with(descriptor, OperandMajor::K, None, 0)?.is_ok());
    /// assert!(map.agrees_with(MatrixDescriptor { stride: 512, ..descriptor }, OperandMajor::K, None, 0)?.is_err());
    /// # Ok::<(), lanescope_layout::Error>(())
    /// ```
    pub fn agrees_with(
        &self,
        descriptor: MatrixDescriptor,
        major: OperandMajor,
        rows: Option<u32>,
        box_address: u32,
    ) -> Result<Result<String, String>> {
        self.agrees_in(DescriptorFormat::Wgmma, descriptor, major, rows, box_address)
    }

    /// [`agrees_with`](Self::agrees_with) for a `wgmma` or a `tcgen05.mma`.
    pub fn agrees_in(
        &self,
        format: DescriptorFormat,
        descriptor: MatrixDescriptor,
        major: OperandMajor,
        rows: Option<u32>,
        box_address: u32,
    ) -> Result<Result<String, String>> {
        self.check()?;
        if self.element.bits() < 8 {
            refuse!(Invalid, "comparing a map of {} with a descriptor is not implemented", self.element.name());
        }
        if let Some(rows) = rows {
            format.check_operand(16, major, rows)?;
        }
        if !box_address.is_multiple_of(128) {
            refuse!(Invalid, "a box starts at a multiple of 128 bytes, and not at {box_address:#x}");
        }
        Ok(self.compare(format, descriptor, major, rows, box_address).map_err(|why: Error| why.to_string()))
    }

    fn compare(
        &self,
        format: DescriptorFormat,
        descriptor: MatrixDescriptor,
        major: OperandMajor,
        rows: Option<u32>,
        box_address: u32,
    ) -> Result<String> {
        let MatrixDescriptor { start, leading, stride, base_offset, swizzle } = descriptor;
        let element_bytes = self.element.bytes();
        let line_bytes = self.row_bytes();
        let pitch = swizzle.row_bytes();
        let lines = (self.box_bytes() / u64::from(line_bytes)) as u32;
        format.check_operand(8 * element_bytes, major, 8)?;
        if swizzle != self.swizzle {
            refuse!(Invalid, "the map's swizzle is {}, and the descriptor's is {swizzle}", self.swizzle);
        }
        swizzle.check_major(major, 8 * element_bytes)?;
        if line_bytes > pitch {
            refuse!(
                Invalid,
                "without a swizzle {format} reads lines of 16 bytes, and those of the box have {line_bytes}"
            );
        }
        if base_offset % (pitch / swizzle.chunk_bytes()) != 0 {
            refuse!(
                Invalid,
                "the descriptor has the base offset {base_offset}, but a copy swizzles by the address, as with 0"
            );
        }
        let Some(offset) = start.checked_sub(box_address).filter(|offset| offset / pitch < lines) else {
            refuse!(Invalid, "the descriptor starts at {start:#x}, outside the box at {box_address:#x}")
        };
        let first_line = offset / pitch;
        let first_byte = offset % pitch;
        let is_unswizzled = swizzle == SwizzleMode::None;
        let ((group_name, group_step), (panel_name, panel_step)) = match major {
            OperandMajor::Mn if is_unswizzled => (("leading", leading), ("stride", stride)),
            _ => (("stride", stride), ("leading", leading)),
        };
        // Without a swizzle, the second half of k may be a further axis of the same box.
        let panel_lines =
            if is_unswizzled && (1..lines).contains(&(panel_step / 16)) { panel_step / 16 } else { lines };
        let (read_lines, read_bytes) = match major {
            OperandMajor::K => {
                (rows.unwrap_or((panel_lines - first_line % panel_lines).min(256) / 8 * 8).max(8), K_BYTES)
            }
            OperandMajor::Mn => (
                K_BYTES / element_bytes,
                rows.map_or(line_bytes.saturating_sub(first_byte).max(16), |rows| element_bytes * rows),
            ),
        };
        let group = swizzle.group_lines();
        if read_lines > group && group_step != group * pitch {
            refuse!(
                Invalid,
                "{group} lines of the box take {} bytes, but the {group_name} offset of {} is {group_step}",
                group * pitch,
                describe(major)
            );
        }
        if first_line + read_lines > lines {
            refuse!(Invalid, "it reads {read_lines} lines from line {first_line} on, and the box has {lines}");
        }
        if first_byte + read_bytes.min(pitch) > line_bytes {
            refuse!(
                Invalid,
                "it reads {read_bytes} bytes from byte {first_byte} of a line, and the box's lines have {line_bytes}"
            );
        }
        let mut further = String::new();
        if read_bytes > pitch {
            if panel_step < read_lines * pitch || !panel_step.is_multiple_of(128) {
                refuse!(
                    Invalid,
                    "it reads on at its {panel_name} offset of {panel_step} bytes, where no further box can start"
                );
            }
            further =
                format!(", if each further {} elements of a line lie {panel_step} bytes on", pitch / element_bytes);
        }
        let first = first_byte / element_bytes;
        Ok(format!(
            "{} reads elements {first}..{} of lines {first_line}..{} of the box at {box_address:#x}{further}",
            describe(major),
            first + read_bytes / element_bytes,
            first_line + read_lines
        ))
    }
}
