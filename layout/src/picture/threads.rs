//! Which thread holds which element.

use super::canvas::{Canvas, Colour};
use super::grid::{Cell, Grid, arrange};
use super::{Window, rows_and_columns};
use crate::atom::thread_value_counts;
use crate::banks::LANES;
use crate::error::{Result, checked_product, refuse};
use crate::triton::Distributed;
use crate::{Layout, Operand, TiledMma};

const MAX_VALUES: i64 = 1 << 22;
const WARP: i64 = LANES as i64;

/// The inverse of a thread-value layout: which thread holds each element of a tile.
pub(super) struct Holders {
    window: Window,
    threads: i64,
    thread: i64,
    /// For each element of the tile, the (thread, value) that is shown: that of `thread`, or else the lowest.
    holders: Vec<Option<(i64, i64)>>,
    values: i64,
}

impl Holders {
    /// Inverts `tv`. `is_used` is false for the thread indices that fall into gaps of the thread layout.
    pub(super) fn new(tv: &Layout, tile: [i64; 2], thread: i64, is_used: impl Fn(i64) -> bool) -> Result<Self> {
        if tv.rank() != 2 || tile.iter().any(|&extent| extent < 1) {
            refuse!(
                Invalid,
                "a thread-value layout has rank 2 and a tile with positive extents, unlike {tv} on {tile:?}"
            );
        }
        let [threads, _] = thread_value_counts(tv);
        let elements = checked_product(tile[0], tile[1])?;
        if tv.size().max(elements) > MAX_VALUES {
            refuse!(TooLarge, "{tv} on a tile of {tile:?} is too large to draw");
        }
        if !(0..threads).contains(&thread) || !is_used(thread) {
            refuse!(Invalid, "there is no thread {thread} in {tv}");
        }
        Self::from_indices(tv.offsets()?, threads, tile, thread, is_used)
    }

    /// Inverts a table that has the index of an element at each `thread + threads * value`.
    fn from_indices(
        indices: Vec<i64>,
        threads: i64,
        tile: [i64; 2],
        thread: i64,
        is_used: impl Fn(i64) -> bool,
    ) -> Result<Self> {
        let mut holders = vec![None; (tile[0] * tile[1]) as usize];
        let mut values = 0;
        for (i, index) in (0..).zip(indices).filter(|(i, _)| is_used(i % threads)) {
            let candidate = (i % threads, i / threads);
            let Some(holder) = usize::try_from(index).ok().and_then(|index| holders.get_mut(index)) else {
                refuse!(
                    Invalid,
                    "value {} of thread {} is element {index}, outside a tile of {tile:?}",
                    candidate.1,
                    candidate.0
                )
            };
            let rank = |(t, v): (i64, i64)| (t != thread, t, v);
            if holder.is_none_or(|held| rank(candidate) < rank(held)) {
                *holder = Some(candidate);
            }
            values += 1;
        }
        Ok(Self { window: Window::new(tile, [128, 128]), threads, thread, holders, values })
    }

    fn cell(&self, index: i64) -> Cell {
        let Some((thread, value)) = self.holders[index as usize] else { return Cell::new(Colour::EMPTY, "", "") };
        let colour = if self.threads > WARP {
            Colour::of(thread / WARP, thread % 2 * 2)
        } else {
            Colour::of(thread, thread / 8)
        };
        Cell { is_marked: thread == self.thread, ..Cell::new(colour, format!("T{thread}"), format!("V{value}")) }
    }

    pub(super) fn grid(&self, heading: &str, transposed: bool) -> Grid {
        let [rows, columns] = self.window.shown;
        let cell = |row, column| self.cell(self.window.index(row, column));
        let cells = if transposed {
            (0..columns).map(|column| (0..rows).map(|row| cell(row, column)).collect()).collect()
        } else {
            (0..rows).map(|row| (0..columns).map(|column| cell(row, column)).collect()).collect()
        };
        Grid::new(heading, cells)
    }

    pub(super) fn legend(&self) -> String {
        let colour = if self.threads > WARP { "The colour is the warp. " } else { "" };
        format!("T is the thread and V its value. {colour}The values of thread {} are outlined.", self.thread)
    }

    /// What the grid does not show of `what`.
    pub(super) fn notes(&self, what: &str) -> impl Iterator<Item = String> + use<> {
        let held = self.holders.iter().flatten().count() as i64;
        let repeats = (self.values > held).then(|| match self.values % held {
            0 => {
                format!("Each element of {what} is held {} times, and one of its holders is shown.", self.values / held)
            }
            _ => format!("Elements of {what} are held more than once, and one of their holders is shown."),
        });
        let unheld =
            (held < self.holders.len() as i64).then(|| format!("No thread holds the grey elements of {what}."));
        [repeats, unheld, self.window.note()].into_iter().flatten()
    }

    /// A picture with this grid alone. Its notes call the tile `what`.
    pub(super) fn picture(&self, title: &str, what: &str, heading: &str) -> String {
        let mut canvas = Canvas::new(title, [self.legend()].into_iter().chain(self.notes(what)));
        arrange(&mut canvas, &[self.grid(heading, false)]);
        canvas.finish()
    }
}

/// A layout from (thread, value) to the column-major index in a tile of (rows, columns), with one thread outlined.
pub fn thread_values(tv: &Layout, tile: [i64; 2], thread: i64) -> Result<String> {
    let holders = Holders::new(tv, tile, thread, |_| true)?;
    Ok(holders.picture(&tv.to_string(), "the tile", &format!("The {}×{} tile", tile[0], tile[1])))
}

/// Which thread holds each element of a tensor of Triton, with one thread outlined.
pub(super) fn distributed(layout: &Distributed, thread: i64) -> Result<String> {
    let tile = rows_and_columns(layout.shape());
    if !(0..layout.threads()).contains(&thread) {
        refuse!(Invalid, "there is no thread {thread} among the tensor's {}", layout.threads());
    }
    let holders = Holders::from_indices(layout.indices(), layout.threads(), tile, thread, |_| true)?;
    let title = format!("A tensor of {:?} on {} threads", layout.shape(), layout.threads());
    Ok(holders.picture(&title, "the tensor", &format!("The {}×{} tile", tile[0], tile[1])))
}

/// A, B and C of a tiled MMA, placed as in a product, with one thread outlined.
pub fn tiled_mma(mma: &TiledMma, thread: i64) -> Result<String> {
    let vmnk = mma.thread_layout();
    if vmnk.size() > MAX_VALUES {
        refuse!(TooLarge, "{} threads are too many to draw", vmnk.size());
    }
    let mut threads = vmnk.offsets()?;
    threads.sort_unstable();
    let holders = |operand| {
        Holders::new(&mma.layout_tv(operand)?, mma.operand_tile(operand), thread, |t| threads.binary_search(&t).is_ok())
    };
    let a = holders(Operand::A)?;
    let b = holders(Operand::B)?;
    let c = holders(Operand::C)?;
    let [m, n, k] = mma.tile_shape();
    let [atom_m, atom_n, atom_k] = mma.atom.shape;
    let warps = vmnk.extents();
    let groups = match warps[0] {
        1 => "threads",
        8 => "quad pairs",
        128 => "warpgroups",
        _ => "warps",
    };
    let title = format!(
        "{m}×{n}×{k} from {atom_m}×{atom_n}×{atom_k} atoms, on {}×{}×{} {groups}",
        warps[1], warps[2], warps[3]
    );
    let notes = [c.legend()].into_iter().chain(a.notes("A")).chain(b.notes("B")).chain(c.notes("C"));
    let mut canvas = Canvas::new(&title, notes);

    let mut grids = [
        Grid { blocks: [atom_m, atom_k], ..a.grid("A (m, k)", false) },
        Grid { blocks: [atom_k, atom_n], ..b.grid("B (k, n)", true) },
        Grid { blocks: [atom_m, atom_n], ..c.grid("C (m, n)", false) },
    ];
    let pitch = grids.iter().map(|grid| grid.pitch).max().unwrap_or_default();
    for grid in &mut grids {
        grid.pitch = pitch;
    }
    let [a, b, c] = grids;
    let right = a.size()[0] + 24;
    let above = canvas.below()[1];
    b.draw(&mut canvas, [right, above]);
    let below = canvas.below()[1] - 8;
    a.draw(&mut canvas, [0, below]);
    c.draw(&mut canvas, [right, below]);
    Ok(canvas.finish())
}
