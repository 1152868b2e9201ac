//! Layouts for a tile in shared memory.

use lanescope_layout::calc::Calculator;
use lanescope_layout::{Layout, Swizzle, SwizzledLayout, tile_to_shape};

use crate::builder::{gcd, round_up};
use crate::{Result, refuse};

/// The widest `cp.async`, and a row of `ldmatrix`.
pub(super) const CHUNK_BYTES: i64 = 16;
/// The width of all 32 banks together.
const LINE_BYTES: i64 = 128;
const MAX_PERIOD: i64 = 1 << 20;

/// The value of the setting `smem`.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum SmemLayout {
    Plain,
    Padded,
    Swizzled,
    /// Bands of rows of up to that many bytes, with the swizzle that a tensor map has for them.
    Bands(i64, String),
    /// A swizzle, with the text that it was read from.
    Swizzle(Swizzle, String),
    /// A layout of rows and contiguous columns. It is repeated to fill the tile.
    Atom(Box<SwizzledLayout>, String),
}

/// How fragments are loaded.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum FragmentLoad {
    /// `ldmatrix` loads 16 bytes of each of eight rows.
    Ldmatrix,
    /// `ld.shared` loads single elements, where rows run along M or N. One request reads eight neighbours in each of
    /// four rows. Those rows are neighbours for tf32, and four apart for 8-bit types.
    Scalar,
}

/// One stage, as it lies in memory.
#[derive(Clone, Copy)]
pub(super) struct Tile {
    pub(super) rows: i64,
    pub(super) columns: i64,
    pub(super) bytes: i64,
    pub(super) load: FragmentLoad,
}

impl Tile {
    /// The columns of the swizzle atom: a power of two that spans at most all banks.
    pub(super) fn atom_columns(self) -> i64 {
        gcd(LINE_BYTES / self.bytes, self.columns)
    }

    /// The bytes that one request reads of a row. Rows that are read together must be moved apart by that much.
    fn run_bytes(self) -> i64 {
        if self.load == FragmentLoad::Scalar && self.bytes == 4 { 2 * CHUNK_BYTES } else { CHUNK_BYTES }
    }

    fn swizzled_atom(self) -> Result<SwizzledLayout> {
        let [atom_columns, run, line, element] =
            [self.atom_columns() * self.bytes, self.run_bytes(), LINE_BYTES, self.bytes].map(i64::ilog2);
        // `bits` is the number of address bits that the swizzle changes. `rows_from` is the lowest address bit in which
        // the rows of one request differ.
        let (bits, rows_from) = match (self.load, self.bytes) {
            (FragmentLoad::Scalar, 1) => (2, atom_columns + 2),
            _ => (atom_columns.saturating_sub(run), line),
        };
        let swizzle = Swizzle::new(bits, run - element, (rows_from - run) as i32)?;
        Ok(SwizzledLayout::new(swizzle, 0, Layout::row_major((8, self.atom_columns()))?))
    }
}

impl SmemLayout {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let value = match text {
            "plain" => return Ok(Self::Plain),
            "padded" => return Ok(Self::Padded),
            "swizzled" => return Ok(Self::Swizzled),
            "16B" => return Ok(Self::Bands(16, text.into())),
            "32B" => return Ok(Self::Bands(32, text.into())),
            "64B" => return Ok(Self::Bands(64, text.into())),
            "128B" => return Ok(Self::Bands(128, text.into())),
            _ => Calculator::default().evaluate(text).result,
        };
        let value = value.or_else(|why| refuse!("expected plain, padded, swizzled, a swizzle or a layout ({why})"))?;
        if let Some(swizzle) = value.as_swizzle() {
            return Ok(Self::Swizzle(swizzle, text.into()));
        }
        let Some(atom) = value.as_layout().filter(|layout| layout.inner().rank() == 2) else {
            refuse!("expected a swizzle or a layout of rank 2, but that is {value}")
        };
        let mut modes: Vec<_> = atom.inner().modes().collect();
        if modes[0].size() > 1 && modes[0].eval(1)? == 1 {
            modes.reverse();
        }
        let atom = SwizzledLayout::new(atom.swizzle(), atom.offset(), Layout::from_modes(modes)?);
        Ok(Self::Atom(atom.into(), text.into()))
    }

    pub(super) fn name(&self) -> &str {
        match self {
            Self::Plain => "plain",
            Self::Padded => "padded",
            Self::Swizzled => "swizzled",
            Self::Bands(_, text) | Self::Swizzle(_, text) | Self::Atom(_, text) => text,
        }
    }

    /// The layout of all stages: (row, column, stage) → offset.
    pub(super) fn layout(&self, tile: Tile, stages: i64) -> Result<SwizzledLayout> {
        let Tile { rows, columns, bytes, .. } = tile;
        if columns * bytes % CHUNK_BYTES != 0 {
            refuse!("a tile's rows have {} bytes, but they are copied in chunks of {CHUNK_BYTES}", columns * bytes);
        }
        let pitched = |pitch| Layout::new((rows, columns), (pitch, 1));
        let stage: SwizzledLayout = match self {
            Self::Plain => pitched(columns)?.into(),
            Self::Padded => pitched(columns + tile.run_bytes() / bytes)?.into(),
            Self::Swizzled => tile_to_shape(&tile.swizzled_atom()?, (rows, columns))?,
            Self::Bands(width, _) => {
                let band = Tile { columns: gcd(width / bytes, columns), load: FragmentLoad::Ldmatrix, ..tile };
                tile_to_shape(&band.swizzled_atom()?, (rows, columns))?
            }
            Self::Swizzle(swizzle, _) => SwizzledLayout::new(*swizzle, 0, pitched(columns)?),
            Self::Atom(atom, _) => {
                if [rows, columns].into_iter().zip(atom.inner().extents()).any(|(whole, part)| whole % part != 0) {
                    refuse!("the layout {atom} does not divide a tile of {rows} rows and {columns} contiguous columns");
                }
                tile_to_shape(&**atom, (rows, columns))
                    .or_else(|why| refuse!("the layout cannot be repeated: {why}"))?
            }
        };
        // Each stage starts in bank 0, at a multiple of the swizzle's period.
        let swizzle = stage.swizzle();
        let span = stage.inner().cosize()?;
        let period = swizzle.period();
        if period.max(span) > MAX_PERIOD {
            refuse!("the layout {stage} takes more shared memory than any GPU has");
        }
        let stride = round_up(span, period.max(LINE_BYTES / bytes));
        let modes = Layout::from_modes(stage.inner().modes().chain([Layout::new(stages, stride)?]))?;
        Ok(SwizzledLayout::new(swizzle, stage.offset(), modes))
    }
}
