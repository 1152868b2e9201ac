//! Layouts as text tables and as SVG pictures. Each function gives a whole file.
//!
//! ```
//! use lanescope_layout::{Layout, Tensor, picture};
//!
//! let layout = Layout::new((2, 3), (3, 1))?;
//! assert_eq!(picture::table(&Tensor::counting(layout.clone()))?, "  │ 0 1 2\n──┼──────\n0 │ 0 1 2\n1 │ 3 4 5\n");
//! assert!(picture::layout(&Tensor::counting(layout))?.starts_with("<svg"));
//! # Ok::<(), lanescope_layout::Error>(())
//! ```

mod canvas;
mod copy;
mod grid;
mod offsets;
mod table;
mod threads;
mod value;

pub use copy::tiled_copy;
pub use offsets::{banks, layout};
pub use table::table;
pub use threads::{thread_values, tiled_mma};
pub use value::Options;

use crate::Layout;

/// The rows and columns of a tile. A single extent makes one row, and the extents after the first all count as columns.
fn rows_and_columns(extents: &[i64]) -> [i64; 2] {
    match *extents {
        [columns] => [1, columns],
        _ => [extents[0], extents[1..].iter().product()],
    }
}

/// The part of a matrix that is shown. Modes after the first all count as columns.
struct Window {
    whole: [i64; 2],
    shown: [i64; 2],
}

impl Window {
    fn new(whole: [i64; 2], limit: [i64; 2]) -> Self {
        Self { whole, shown: [0, 1].map(|i| whole[i].min(limit[i])) }
    }

    /// The window onto `layout`. A layout of rank 1 is shown as a single row.
    fn of(layout: &Layout, limit: [i64; 2]) -> Self {
        let rows = if layout.rank() > 1 { layout.extents()[0] } else { 1 };
        Self::new([rows, layout.size() / rows], limit)
    }

    fn index(&self, row: i64, column: i64) -> i64 {
        row + self.whole[0] * column
    }

    /// Calls `cell` with the index of each element that is shown, row by row.
    fn cells<T>(&self, cell: impl Fn(i64) -> crate::Result<T>) -> crate::Result<Vec<Vec<T>>> {
        (0..self.shown[0]).map(|row| (0..self.shown[1]).map(|column| cell(self.index(row, column))).collect()).collect()
    }

    fn note(&self) -> Option<String> {
        let [rows, columns] = self.shown;
        let [all_rows, all_columns] = self.whole;
        (self.shown != self.whole)
            .then(|| format!("Only the first {rows}×{columns} of {all_rows}×{all_columns} are shown."))
    }
}
