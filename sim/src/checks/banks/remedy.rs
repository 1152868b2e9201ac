//! A change of layout as the index expressions that an author can paste.

use crate::Remedy;
use crate::swizzle::Relayout;

/// A region of shared memory as its author sees it.
#[derive(Clone, Copy)]
pub(super) struct Array {
    pub(super) bytes: u32,
    pub(super) element_bytes: u32,
    /// The bytes from one row to the next. In all remedies, `row` and `column` refer to rows of this length.
    pub(super) row_bytes: u32,
}

fn times(factor: u32) -> String {
    if factor == 1 { String::new() } else { format!(" * {factor}") }
}

impl Array {
    pub(super) fn remedy(self, change: Relayout, wavefronts: u64) -> Remedy {
        let element_bytes = self.element_bytes;
        let row_length = self.row_bytes / element_bytes;
        match change {
            Relayout::Swizzle(swizzle) => {
                let extra_bytes = self.bytes.next_multiple_of(1 << (swizzle.base + swizzle.bits)) - self.bytes;
                let swizzle = swizzle.in_elements(element_bytes);
                Remedy {
                    kind: "swizzle",
                    change: swizzle.to_string(),
                    index: swizzle.expression("i"),
                    rows: swizzle.by_rows(row_length),
                    wavefronts,
                    extra_bytes,
                    saved_bytes: 0,
                }
            }
            Relayout::Padding { pitch, by } => {
                let extra_bytes = self.bytes.div_ceil(pitch) * by;
                let pitch = pitch / element_bytes;
                let by = by / element_bytes;
                let rows = match pitch.checked_div(row_length).filter(|_| pitch.is_multiple_of(row_length)) {
                    Some(1) => Some(format!("row * {} + column", row_length + by)),
                    Some(rows) => Some(format!("row * {row_length} + row / {rows}{} + column", times(by))),
                    None => None,
                };
                Remedy {
                    kind: "padding",
                    change: format!("{by} more after every {pitch}"),
                    index: format!("i + i / {pitch}{}", times(by)),
                    rows,
                    wavefronts,
                    extra_bytes,
                    saved_bytes: 0,
                }
            }
            Relayout::Unpadding { pitch, width, swizzle } => {
                let saved_bytes = self.bytes.div_ceil(pitch) * (pitch - width);
                let pitch = pitch / element_bytes;
                let width = width / element_bytes;
                let dense = format!("(i / {pitch} * {width} + i % {pitch})");
                let (and_swizzle, index, rows) = match swizzle.map(|swizzle| swizzle.in_elements(element_bytes)) {
                    Some(swizzle) => (format!(", and `{swizzle}`"), swizzle.expression(&dense), swizzle.by_rows(width)),
                    None => (String::new(), dense, Some(format!("row * {width} + column"))),
                };
                Remedy {
                    kind: "unpadding",
                    change: format!("rows of {width} in place of {pitch}{and_swizzle}"),
                    index,
                    rows: rows.filter(|_| pitch == row_length),
                    wavefronts,
                    extra_bytes: 0,
                    saved_bytes,
                }
            }
        }
    }
}
