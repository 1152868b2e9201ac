//! A matrix of labelled cells, with a heading and numbered edges.

use super::canvas::{Canvas, Colour, Point, Text};

/// The height of the heading and the columns' labels, in pixels.
const HEADER_HEIGHT: i64 = 36;

#[derive(Clone)]
pub(super) struct Cell {
    pub(super) colour: Colour,
    pub(super) value: String,
    /// A second, smaller line.
    pub(super) detail: String,
    /// Marked cells that lie side by side share an outline.
    pub(super) is_marked: bool,
}

impl Cell {
    pub(super) fn new(colour: Colour, value: impl ToString, detail: impl ToString) -> Self {
        Self { colour, value: value.to_string(), detail: detail.to_string(), is_marked: false }
    }

    pub(super) fn draw(&self, canvas: &mut Canvas, [x, y]: Point, [width, height]: Point) {
        canvas.fill([x, y], [width, height], self.colour);
        let [centre, middle] = [x + width / 2, y + height / 2];
        if self.detail.is_empty() {
            canvas.text([centre, middle + 4], Text::Value, &self.value);
        } else {
            canvas.text([centre, middle - 1], Text::Value, &self.value);
            canvas.text([centre, middle + 10], Text::Detail, &self.detail);
        }
    }
}

pub(super) struct Grid {
    pub(super) heading: String,
    /// The cells, row by row. There is at least one.
    pub(super) cells: Vec<Vec<Cell>>,
    /// The labels of the rows, and of the columns.
    pub(super) labels: [Vec<String>; 2],
    /// A line is drawn after every so many rows, and columns.
    pub(super) blocks: [i64; 2],
    /// The width and the height of a cell.
    pub(super) pitch: Point,
}

impl Grid {
    pub(super) fn new(heading: impl Into<String>, cells: Vec<Vec<Cell>>) -> Self {
        let all = || cells.iter().flatten();
        let text = all().map(|cell| Text::Value.width(&cell.value).max(Text::Detail.width(&cell.detail))).max();
        let height = if all().any(|cell| !cell.detail.is_empty()) { 28 } else { 22 };
        let counts = [cells.len(), cells[0].len()];
        Self {
            heading: heading.into(),
            labels: counts.map(|count| (0..count).map(|i| i.to_string()).collect()),
            blocks: counts.map(|count| count as i64),
            pitch: [(text.unwrap_or(0) + 8).max(28), height],
            cells,
        }
    }

    /// The distance from the grid's corner to that of its first cell.
    pub(super) fn inset(&self) -> Point {
        [self.labels[0].iter().map(|label| Text::Label.width(label)).max().unwrap_or(0).max(20) + 6, HEADER_HEIGHT]
    }

    /// The distance from the grid's corner to that of a cell.
    pub(super) fn place(&self, row: usize, column: usize) -> Point {
        [self.inset()[0] + column as i64 * self.pitch[0], HEADER_HEIGHT + row as i64 * self.pitch[1]]
    }

    pub(super) fn size(&self) -> Point {
        let [width, height] = self.place(self.cells.len(), self.cells[0].len());
        [width.max(Text::Heading.width(&self.heading)), height]
    }

    pub(super) fn draw(&self, canvas: &mut Canvas, [left, top]: Point) {
        let [width, height] = self.pitch;
        let [first_x, first_y] = self.inset();
        let place =
            |row: usize, column: usize| [left + first_x + column as i64 * width, top + first_y + row as i64 * height];
        let rows = self.cells.len();
        let columns = self.cells[0].len();
        canvas.text([left, top + 12], Text::Heading, &self.heading);
        for (row, label) in self.labels[0].iter().enumerate() {
            canvas.text([left + first_x - 6, place(row, 0)[1] + height / 2 + 4], Text::Label, label);
        }
        for (column, label) in self.labels[1].iter().enumerate() {
            canvas.text([place(0, column)[0] + width / 2, top + first_y - 6], Text::Index, label);
        }
        for (row, cells) in self.cells.iter().enumerate() {
            for (column, cell) in cells.iter().enumerate() {
                cell.draw(canvas, place(row, column), self.pitch);
            }
        }
        for row in (0..rows).step_by(self.blocks[0].max(1) as usize).chain([rows]) {
            canvas.rule(place(row, 0), place(row, columns));
        }
        for column in (0..columns).step_by(self.blocks[1].max(1) as usize).chain([columns]) {
            canvas.rule(place(0, column), place(rows, column));
        }
        for (row, cells) in self.cells.iter().enumerate() {
            let mut column = 0;
            for run in cells.chunk_by(|a, b| a.is_marked == b.is_marked) {
                if run[0].is_marked {
                    canvas.outline(place(row, column), [run.len() as i64 * width, height]);
                }
                column += run.len();
            }
        }
    }
}

/// Draws grids side by side, or one below the other if that would be too wide for a page.
pub(super) fn arrange(canvas: &mut Canvas, grids: &[Grid]) {
    let fits = grids.iter().map(|grid| grid.size()[0]).sum::<i64>() <= 1400;
    let mut at = canvas.below();
    for grid in grids {
        grid.draw(canvas, at);
        at = if fits { [at[0] + grid.size()[0] + 36, at[1]] } else { canvas.below() };
    }
}
