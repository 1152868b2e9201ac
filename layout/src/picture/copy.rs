//! A tiled copy: who reads and who writes each element, and the way from a lane's row to a lane's register.

use super::canvas::{Canvas, Colour, Text};
use super::grid::{Cell, Grid, arrange};
use super::threads::Holders;
use crate::atom::CopyAtom;
use crate::banks::LANES;
use crate::error::{Result, refuse};
use crate::{Side, TiledCopy};

/// The room for the arrows.
const GAP: i64 = 110;

/// The two sides of a tiled copy, with one thread outlined. For `ldmatrix` and `stmatrix` it also shows the first
/// instruction of that thread's warp, with the route of each of the thread's registers.
pub fn tiled_copy(copy: &TiledCopy, thread: i64) -> Result<String> {
    let tile = match *copy.tile_shape() {
        [columns] => [1, columns],
        ref extents => [extents[0], extents[1..].iter().product()],
    };
    let holders = |side| Holders::new(&copy.layout_tv(side)?, tile, thread, |_| true);
    let (source, destination) = (holders(Side::Source)?, holders(Side::Destination)?);
    let (atom, [threads, values]) = (copy.atom(), CopyAtom::counts(copy.atom().reference()));
    let title = format!("{} on a {}×{} tile of {}-bit elements", atom.op(), tile[0], tile[1], atom.element_bits());
    if threads == 1 {
        let each = format!("A thread moves {values} of its values at once, and they stay with it.");
        let mut canvas = Canvas::new(&title, [source.legend(), each].into_iter().chain(source.notes("the tile")));
        arrange(&mut canvas, &[source.grid("Source and destination", false)]);
        return Ok(canvas.finish());
    }
    let notes =
        [source.legend()].into_iter().chain(source.notes("the source")).chain(destination.notes("the destination"));
    let mut canvas = Canvas::new(&title, notes);
    let route = Route::new(copy, tile[0], thread)?;
    let (address, register) = ("who gives its address", "who has it in a register");
    let (from, to) = if route.loads { (address, register) } else { (register, address) };
    arrange(
        &mut canvas,
        &[source.grid(&format!("Source: {from}"), false), destination.grid(&format!("Destination: {to}"), false)],
    );
    route.draw(&mut canvas);
    Ok(canvas.finish())
}

/// One `ldmatrix` or `stmatrix`.
struct Route {
    loads: bool,
    warp: i64,
    lane: usize,
    /// The lanes that give addresses, each with the elements there.
    rows: Grid,
    /// All lanes, each with its values.
    registers: Grid,
    /// For each value of `lane`, the lane that gives its address.
    partners: Vec<usize>,
    per_register: usize,
}

impl Route {
    fn new(copy: &TiledCopy, tile_rows: i64, thread: i64) -> Result<Self> {
        let (atom, warp, lane) = (copy.atom(), thread / LANES as i64, thread as usize % LANES);
        let loads = atom.op().shared_sides() == [Side::Source];
        let (memory, held) = if loads { (Side::Source, Side::Destination) } else { (Side::Destination, Side::Source) };
        let numbers = atom.layout(memory).offsets()?;
        let (mut sides, mut partners, mut marked) = (Vec::new(), Vec::new(), Vec::new());
        for side in [held, memory] {
            let (own, tv) = (atom.layout(side), copy.layout_tv(side)?);
            let mut rows = Vec::new();
            for l in 0..LANES {
                let mut row = Vec::new();
                for value in 0..CopyAtom::counts(own)[1] {
                    let number = own.eval((l as i64, value))?;
                    let Some(place) = numbers.iter().position(|&other| other == number) else {
                        refuse!(Invalid, "the two sides of {} do not match", atom.op())
                    };
                    let (partner, index) = (place % LANES, tv.eval((warp * LANES as i64 + l as i64, value))?);
                    if side == held && l == lane {
                        partners.push(partner);
                        marked.push(number);
                    }
                    let element = format!("{},{}", index % tile_rows, index / tile_rows);
                    let cell = Cell::new(Colour::of(partner as i64, partner as i64 / 8), element, "");
                    // Lanes that repeat the rows of others give no address.
                    row.extend(
                        (side == held || partner == l).then(|| Cell { is_marked: marked.contains(&number), ..cell }),
                    );
                }
                rows.extend((!row.is_empty()).then_some(row));
            }
            sides.push(rows);
        }
        let per_register = (32 / atom.element_bits()).max(1) as usize;
        let (mut rows, mut registers) = (
            Grid::new("The 16 bytes at each lane's address", sides.remove(1)),
            Grid::new("Each lane's registers", sides.remove(0)),
        );
        for grid in [&mut rows, &mut registers] {
            grid.labels[0].iter_mut().for_each(|label| label.insert_str(0, "lane "));
        }
        rows.blocks[0] = 8;
        registers.blocks[1] = per_register as i64;
        registers.labels[1] =
            (0..partners.len()).map(|v| format!("r{}.{}", v / per_register, v % per_register)).collect();
        Ok(Self { loads, warp, lane, rows, registers, partners, per_register })
    }

    /// From left to right as the data go: the rows, the registers of the one lane, those of all; or the reverse.
    fn draw(&self, canvas: &mut Canvas) {
        let [_, top] = canvas.below();
        let verb = if self.loads { "comes from" } else { "goes to" };
        canvas.text([0, top + 16], Text::Heading, &format!("The first instruction of warp {}", self.warp));
        let legend = format!("A cell is an element (row, column). Its colour is the lane whose address it {verb}.");
        canvas.text([0, top + 34], Text::Note, &legend);
        let top = top + 50;

        let [width, height] = self.registers.pitch;
        let boxes = self.per_register as i64 * width;
        let (rows_left, box_left, registers_left) = match self.loads {
            true => (0, self.rows.size()[0] + GAP, self.rows.size()[0] + GAP + boxes + GAP / 2),
            false => (self.registers.size()[0] + GAP / 2 + boxes + GAP, self.registers.size()[0] + GAP / 2, 0),
        };
        self.rows.draw(canvas, [rows_left, top]);
        self.registers.draw(canvas, [registers_left, top]);
        canvas.text([box_left, top + 12], Text::Heading, &format!("Lane {}", self.lane));

        let held = self.registers.cells[self.lane].chunks(self.per_register);
        for (register, (cells, partners)) in held.zip(self.partners.chunks(self.per_register)).enumerate() {
            let y = top + self.rows.place(8 * register + 4, 0)[1] - height / 2;
            canvas.text([box_left + boxes / 2, y - 6], Text::Index, &format!("r{register}"));
            (0..).zip(cells).for_each(|(i, cell)| cell.draw(canvas, [box_left + i * width, y], [width, height]));
            canvas.outline([box_left, y], [boxes, height]);
            for same in partners.chunk_by(usize::eq) {
                let [end, row] = self.rows.place(same[0], self.rows.cells[0].len());
                match (top + row + height / 2, y + height / 2) {
                    (row, own) if self.loads => canvas.arrow([end + 2, row], [box_left - 2, own]),
                    (row, own) => canvas.arrow([box_left + boxes + 2, own], [rows_left - 4, row]),
                }
            }
        }
    }
}
