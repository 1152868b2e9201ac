//! Where the elements of a matrix lie: by offset, and by bank.

use super::Window;
use super::canvas::{Canvas, Colour};
use super::grid::{Cell, Grid, arrange};
use crate::banks::BANKS;
use crate::error::{Result, checked_product, refuse};
use crate::{IntTuple, Layout, SwizzledLayout, Tensor};

fn notes(layout: &Layout, window: &Window) -> impl Iterator<Item = String> {
    let further = (layout.rank() > 2).then(|| "Mode 1 and the modes after it run across, with mode 1 fastest.".into());
    further.into_iter().chain(window.note())
}

/// The extents of the innermost blocks of the rows and of the columns.
fn blocks(layout: &Layout) -> Result<[i64; 2]> {
    let inner = |mode: Layout| mode.extents().into_iter().find(|&extent| extent > 1).unwrap_or(1);
    Ok(match layout.rank() {
        ..=1 => [1, inner(layout.mode(0)?)],
        2 => [inner(layout.mode(0)?), inner(layout.mode(1)?)],
        _ => [inner(layout.mode(0)?), layout.mode(1)?.size()],
    })
}

/// The offset of each element, with a colour that follows the offsets. Lines separate the blocks of nested modes.
pub fn layout<S>(tensor: &Tensor<S>) -> Result<String> {
    let layout = tensor.layout().inner();
    let window = Window::of(layout, [128, 128]);
    let values = window.cells(|index| tensor.coordinate(index))?;
    let mut order: Vec<_> = values.iter().flatten().map(IntTuple::leaves).collect();
    order.sort();
    order.dedup();
    let cell = |value: &IntTuple| {
        let rank = order.binary_search(&value.leaves()).unwrap_or(0);
        Cell::new(Colour::ramp(rank as f64 / (order.len().max(2) - 1) as f64), value, "")
    };
    let cells = values.iter().map(|row| row.iter().map(cell).collect()).collect();
    let what = if layout.reject_coordinate_strides().is_ok() { "offset" } else { "coordinate" };
    let heading = match layout.rank() {
        1 => format!("The {what} at each index"),
        _ => format!("The {what} at (row, column)"),
    };
    let mut canvas = Canvas::new(&tensor.layout().to_string(), notes(layout, &window));
    arrange(&mut canvas, &[Grid { blocks: blocks(layout)?, ..Grid::new(heading, cells) }]);
    Ok(canvas.finish())
}

/// The largest run of (rows, columns), up to `most` elements, that is contiguous and aligned throughout the tables.
fn largest_vector(tables: &[Vec<Vec<i64>>], most: usize) -> [usize; 2] {
    let is_vector = |&[down, across]: &[usize; 2]| {
        tables.iter().all(|table| {
            let mut cells = (0..table.len()).flat_map(|row| (0..table[0].len()).map(move |column| (row, column)));
            table.len() % down == 0
                && table[0].len() % across == 0
                && cells.all(|(row, column)| {
                    let first = table[row - row % down][column - column % across];
                    let distance = (row % down + column % across) as i64;
                    first % (down * across) as i64 == 0 && first.checked_add(distance) == Some(table[row][column])
                })
        })
    };
    let runs = (1..=most.max(1).ilog2()).rev().flat_map(|power| [[1, 1 << power], [1 << power, 1]]);
    runs.into_iter().find(is_vector).unwrap_or([1, 1])
}

fn format_range(first: i64, last: i64) -> String {
    if first == last { first.to_string() } else { format!("{first}–{last}") }
}

/// A tile in shared memory, coloured by bank. A swizzled one is shown with and without its swizzle.
pub fn banks(layout: &SwizzledLayout, element_bits: u32) -> Result<String> {
    if element_bits == 0 {
        refuse!(Invalid, "an element cannot have 0 bits");
    }
    let inner = layout.inner();
    let bits = i64::from(element_bits);
    let window = Window::of(inner, [128, 256]);
    let mut tables = vec![window.cells(|index| inner.eval(index))?];
    let mut headings = vec!["Offsets and banks".to_owned()];
    if layout.as_plain().is_none() {
        tables.push(window.cells(|index| layout.eval(index))?);
        headings = vec!["Without the swizzle".into(), format!("With {}", layout.swizzle())];
    }
    let [down, across] = largest_vector(&tables, (128 / bits) as usize);
    let count = (down * across) as i64;
    let cell = |&offset: &i64| {
        let bit = checked_product(offset, bits)?;
        let [first, last] = [bit, bit.saturating_add(count * bits - 1)].map(|bit| (bit >> 5).rem_euclid(BANKS.into()));
        let colour = Colour::of(first / 4, if count * bits >= 128 { 2 } else { first % 4 });
        Ok(Cell::new(
            colour,
            format_range(offset, offset.saturating_add(count - 1)),
            format!("b{}", format_range(first, last)),
        ))
    };
    let grid = |(table, heading): (&Vec<Vec<i64>>, String)| {
        let cells = table.iter().step_by(down).map(|row| row.iter().step_by(across).map(cell).collect());
        let labels = |extent: i64, step: usize| {
            (0..extent).step_by(step).map(|i| format_range(i, i + step as i64 - 1)).collect()
        };
        let labels = [labels(window.shown[0], down), labels(window.shown[1], across)];
        Ok(Grid { labels, ..Grid::new(heading, cells.collect::<Result<_>>()?) })
    };
    let grids = tables.iter().zip(headings).map(grid).collect::<Result<Vec<_>>>()?;

    let each = if count == 1 { "one element".into() } else { format!("{count} contiguous elements") };
    let legend = [
        format!("A cell is {each} of {bits} bits, with the offset above and the bank (b) below."),
        "The colour is the bank. Cells of one colour that are accessed together conflict.".into(),
    ];
    let mut canvas = Canvas::new(&layout.to_string(), legend.into_iter().chain(notes(inner, &window)));
    arrange(&mut canvas, &grids);
    Ok(canvas.finish())
}
