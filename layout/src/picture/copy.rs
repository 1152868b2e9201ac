//! Pictures of a tiled copy: which thread reads and writes each element, and the route from shared memory to a lane's
//! registers.

use super::canvas::{Canvas, Colour, Text};
use super::grid::{Cell, Grid, arrange};
use super::rows_and_columns;
use super::threads::Holders;
use crate::atom::{CopyOp, thread_value_counts};
use crate::banks::LANES;
use crate::error::{Result, refuse};
use crate::{Side, TiledCopy};

/// The width of the gap for the arrows, in pixels.
const ARROW_GAP: i64 = 110;

/// The two sides of a tiled copy, with one thread outlined. For `ldmatrix` and `stmatrix` it also shows the first
/// instruction of that thread's warp, with the route of each of the thread's registers. Of a load or a store of
/// tensor memory it shows the side in registers.
pub fn tiled_copy(copy: &TiledCopy, thread: i64) -> Result<String> {
    let tile = rows_and_columns(copy.tile_shape());
    let holders = |side| Holders::new(&copy.layout_tv(side)?, tile, thread, |_| true);
    let atom = copy.atom();
    let op = atom.op();
    let [threads, values] = thread_value_counts(atom.reference());
    let title = format!("{op} on a {}×{} tile of {}-bit elements", tile[0], tile[1], atom.element_bits());
    if matches!(op, CopyOp::SharedToTensorMemory { .. }) || op.is_tensor_copy_of_pair() {
        refuse!(Invalid, "{op} has no picture, since no thread holds its elements");
    }
    if let CopyOp::LoadTensorMemory(_) | CopyOp::StoreTensorMemory(_) = op {
        let registers = holders(if op.reference_side() == Side::Source { Side::Destination } else { Side::Source })?;
        return Ok(registers.picture(&title, "the tile", "Who has it in a register"));
    }
    let source = holders(Side::Source)?;
    let destination = holders(Side::Destination)?;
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
    let address = "who gives its address";
    let register = "who has it in a register";
    let (from, to) = if route.is_load { (address, register) } else { (register, address) };
    arrange(
        &mut canvas,
        &[source.grid(&format!("Source: {from}"), false), destination.grid(&format!("Destination: {to}"), false)],
    );
    route.draw(&mut canvas);
    Ok(canvas.finish())
}

/// One `ldmatrix` or `stmatrix`.
struct Route {
    is_load: bool,
    warp: i64,
    lane: usize,
    /// The lanes that give addresses, each with the elements there.
    rows: Grid,
    /// All lanes, each with its values.
    registers: Grid,
    /// For each value of `lane`, the lane that gives its address.
    address_lanes: Vec<usize>,
    per_register: usize,
}

impl Route {
    fn new(copy: &TiledCopy, tile_rows: i64, thread: i64) -> Result<Self> {
        let atom = copy.atom();
        let warp = thread / LANES as i64;
        let lane = thread as usize % LANES;
        let is_load = atom.op().shared_sides() == [Side::Source];
        let (in_memory, in_registers) =
            if is_load { (Side::Source, Side::Destination) } else { (Side::Destination, Side::Source) };
        let numbers = atom.layout(in_memory).offsets()?;
        let mut sides = Vec::new();
        let mut address_lanes = Vec::new();
        let mut marked = Vec::new();
        for side in [in_registers, in_memory] {
            let atom_layout = atom.layout(side);
            let tv = copy.layout_tv(side)?;
            let mut rows = Vec::new();
            for row_lane in 0..LANES {
                let mut row = Vec::new();
                for value in 0..thread_value_counts(atom_layout)[1] {
                    let number = atom_layout.eval((row_lane as i64, value))?;
                    let Some(place) = numbers.iter().position(|&other| other == number) else {
                        refuse!(Invalid, "the two sides of {} do not match", atom.op())
                    };
                    let address_lane = place % LANES;
                    let index = tv.eval((warp * LANES as i64 + row_lane as i64, value))?;
                    if side == in_registers && row_lane == lane {
                        address_lanes.push(address_lane);
                        marked.push(number);
                    }
                    let element = format!("{},{}", index % tile_rows, index / tile_rows);
                    let cell = Cell::new(Colour::of(address_lane as i64, address_lane as i64 / 8), element, "");
                    // Lanes that repeat the rows of others give no address.
                    if side == in_registers || address_lane == row_lane {
                        row.push(Cell { is_marked: marked.contains(&number), ..cell });
                    }
                }
                if !row.is_empty() {
                    rows.push(row);
                }
            }
            sides.push(rows);
        }
        let per_register = (32 / atom.element_bits()).max(1) as usize;
        let mut rows = Grid::new("The 16 bytes at each lane's address", sides.remove(1));
        let mut registers = Grid::new("Each lane's registers", sides.remove(0));
        for grid in [&mut rows, &mut registers] {
            for label in &mut grid.labels[0] {
                label.insert_str(0, "lane ");
            }
        }
        rows.blocks[0] = 8;
        registers.blocks[1] = per_register as i64;
        registers.labels[1] =
            (0..address_lanes.len()).map(|v| format!("r{}.{}", v / per_register, v % per_register)).collect();
        Ok(Self { is_load, warp, lane, rows, registers, address_lanes, per_register })
    }

    /// Draws from left to right as the data move. For a load that is the rows in memory, the registers of `lane`, and
    /// those of all lanes. For a store it is the reverse.
    fn draw(&self, canvas: &mut Canvas) {
        let [_, top] = canvas.below();
        let verb = if self.is_load { "comes from" } else { "goes to" };
        canvas.text([0, top + 16], Text::Heading, &format!("The first instruction of warp {}", self.warp));
        let legend = format!("A cell is an element (row, column). Its colour is the lane whose address it {verb}.");
        canvas.text([0, top + 34], Text::Note, &legend);
        let top = top + 50;

        let [width, height] = self.registers.pitch;
        let box_width = self.per_register as i64 * width;
        let (rows_left, box_left, registers_left) = if self.is_load {
            let box_left = self.rows.size()[0] + ARROW_GAP;
            (0, box_left, box_left + box_width + ARROW_GAP / 2)
        } else {
            let box_left = self.registers.size()[0] + ARROW_GAP / 2;
            (box_left + box_width + ARROW_GAP, box_left, 0)
        };
        self.rows.draw(canvas, [rows_left, top]);
        self.registers.draw(canvas, [registers_left, top]);
        canvas.text([box_left, top + 12], Text::Heading, &format!("Lane {}", self.lane));

        let held = self.registers.cells[self.lane].chunks(self.per_register);
        for (register, (cells, address_lanes)) in held.zip(self.address_lanes.chunks(self.per_register)).enumerate() {
            let y = top + self.rows.place(8 * register + 4, 0)[1] - height / 2;
            canvas.text([box_left + box_width / 2, y - 6], Text::Index, &format!("r{register}"));
            for (i, cell) in (0..).zip(cells) {
                cell.draw(canvas, [box_left + i * width, y], [width, height]);
            }
            canvas.outline([box_left, y], [box_width, height]);
            for same_lane in address_lanes.chunk_by(usize::eq) {
                let [end, row] = self.rows.place(same_lane[0], self.rows.cells[0].len());
                let row_y = top + row + height / 2;
                let register_y = y + height / 2;
                if self.is_load {
                    canvas.arrow([end + 2, row_y], [box_left - 2, register_y]);
                } else {
                    canvas.arrow([box_left + box_width + 2, register_y], [rows_left - 4, row_y]);
                }
            }
        }
    }
}
