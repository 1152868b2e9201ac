//! A change of layout as the index expressions that an author can paste.

use crate::Remedy;
use crate::swizzle::Relayout;

/// A region of shared memory as its author sees it.
#[derive(Clone, Copy)]
pub(super) struct Array {
    pub(super) bytes: u32,
    pub(super) element_bytes: u32,
    /// The bytes from one row to the next. `row` and `column` mean the same in all remedies.
    pub(super) row_bytes: u32,
}

fn times(factor: u32) -> String {
    if factor == 1 { String::new() } else { format!(" * {factor}") }
}

impl Array {
    pub(super) fn remedy(self, change: Relayout, wavefronts: u64) -> Remedy {
        let (element, row) = (self.element_bytes, self.row_bytes / self.element_bytes);
        let (kind, change, index, rows, extra_bytes, saved_bytes) = match change {
            Relayout::Swizzle(swizzle) => {
                let extra_bytes = self.bytes.next_multiple_of(1 << (swizzle.base + swizzle.bits)) - self.bytes;
                let own = swizzle.in_elements(element);
                ("swizzle", own.to_string(), own.expression("i"), own.by_rows(row), extra_bytes, 0)
            }
            Relayout::Padding { pitch, by } => {
                let extra_bytes = self.bytes.div_ceil(pitch) * by;
                let (pitch, by) = (pitch / element, by / element);
                let rows = match pitch.checked_div(row).filter(|_| pitch.is_multiple_of(row)) {
                    Some(1) => Some(format!("row * {} + column", row + by)),
                    Some(rows) => Some(format!("row * {row} + row / {rows}{} + column", times(by))),
                    None => None,
                };
                let index = format!("i + i / {pitch}{}", times(by));
                ("padding", format!("{by} more after every {pitch}"), index, rows, extra_bytes, 0)
            }
            Relayout::Unpadding { pitch, width, swizzle } => {
                let saved_bytes = self.bytes.div_ceil(pitch) * (pitch - width);
                let (pitch, width, swizzle) =
                    (pitch / element, width / element, swizzle.map(|it| it.in_elements(element)));
                let dense = format!("(i / {pitch} * {width} + i % {pitch})");
                let (with, index, rows) = match swizzle {
                    Some(own) => (format!(", and `{own}`"), own.expression(&dense), own.by_rows(width)),
                    None => (String::new(), dense, Some(format!("row * {width} + column"))),
                };
                let change = format!("rows of {width} in place of {pitch}{with}");
                ("unpadding", change, index, rows.filter(|_| pitch == row), 0, saved_bytes)
            }
        };
        Remedy { kind, change, index, rows, wavefronts, extra_bytes, saved_bytes }
    }
}
