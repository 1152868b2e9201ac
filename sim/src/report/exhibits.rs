//! The samples of a run that the HTML page draws. `render/html/page/data.d.ts` declares the same for its script.

use std::borrow::Cow;
use std::collections::BTreeMap;

use lanescope_isa::{LANES, Program};
use serde::Serialize;

use super::Location;
use crate::swizzle::Relayout;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub(crate) struct Exhibits {
    /// The sources, as the compiler knew them.
    #[serde(skip)]
    pub(crate) files: Vec<String>,
    /// For each PTX line with an instruction: its frames, innermost first, each a file's position and a line.
    #[serde(skip)]
    pub(crate) places: BTreeMap<u32, Vec<(usize, u32)>>,
    /// Warp cycles, by PTX line.
    pub(crate) stalls: BTreeMap<u32, u64>,
    pub(crate) requests: Vec<Request>,
    pub(crate) products: Vec<Product>,
    pub(crate) charts: Vec<Chart>,
    pub(crate) maps: Vec<MismatchMap>,
    pub(crate) tensor_memory: Vec<ColumnUse>,
    /// What there was no room for, in words.
    pub(crate) omissions: Vec<String>,
}

/// The columns of tensor memory that the instructions of one name in one line read, or write.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct ColumnUse {
    pub(crate) instruction: &'static str,
    pub(crate) locations: Vec<Location>,
    pub(crate) writes: bool,
    /// Each run of columns: its first, its length, and a bit for each sixteen lanes.
    pub(crate) runs: Vec<(u32, usize, u8)>,
}

/// An output that differs, as a grid of cells. Its last axis runs along the columns, and the others down the rows.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct MismatchMap {
    pub(crate) finding: usize,
    pub(crate) tensor: String,
    pub(crate) shape: Vec<u64>,
    /// The elements of a row, and the rows and the columns of elements that a cell stands for.
    pub(crate) width: u64,
    pub(crate) cell: [u64; 2],
    pub(crate) columns: u64,
    /// For each cell, row by row: how many of its elements are wrong, and the block and the warp that have written its first.
    pub(crate) wrong: Vec<u32>,
    pub(crate) writers: Vec<Option<(u64, u32)>>,
    /// By its cell, the first wrong element: its index, its value and the expected one.
    pub(crate) examples: BTreeMap<u64, (u64, String, String)>,
    pub(crate) histories: Vec<ElementHistory>,
}

/// The account of one element of a [`MismatchMap`], in the words that `inspect --why` has.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct ElementHistory {
    pub(crate) index: u64,
    pub(crate) is_wrong: bool,
    pub(crate) headline: String,
    /// Each line, with what it has done.
    pub(crate) stages: Vec<(Location, String)>,
    pub(crate) decisions: Vec<(Location, String)>,
}

/// Which execution of which instruction a sample is.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Occurrence {
    pub(crate) ptx_line: u32,
    /// `block (0,0,0), warp 1`
    pub(crate) who: String,
    /// The position of the finding that it shows.
    pub(crate) finding: Option<usize>,
}

/// One request to the banks.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Request {
    #[serde(flatten)]
    pub(crate) occurrence: Occurrence,
    /// Its position in [`Report::shared_lines`](crate::Report::shared_lines).
    pub(crate) line: usize,
    /// The bytes of each lane.
    pub(crate) bytes: u32,
    pub(crate) ideal: u32,
    pub(crate) tile: Tile,
    /// The position of the advice on its region.
    pub(crate) advice: Option<usize>,
    /// The layout as written, then under each of that advice's remedies.
    pub(crate) layouts: Vec<Layout>,
}

/// The shared memory around a request, in rows.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Tile {
    /// The name of its first byte, as `tile+0x0`.
    pub(crate) name: String,
    pub(crate) start: u32,
    /// The bytes from row to row.
    pub(crate) pitch: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Layout {
    /// What becomes of an offset in the tile.
    pub(crate) change: Option<Relayout>,
    pub(crate) addresses: [u32; LANES],
    /// The lanes of each wavefront, as bits.
    pub(crate) wavefronts: Vec<u32>,
}

/// One `mma` of one warp.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Product {
    #[serde(flatten)]
    pub(crate) occurrence: Occurrence,
    /// A, B and C; or only D, if it shows where results are stored.
    pub(crate) operands: Vec<Operand>,
}

/// One matrix of an `mma`. As in the atom table, B is N×K.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Operand {
    pub(crate) name: &'static str,
    pub(crate) ty: &'static str,
    pub(crate) columns: usize,
    /// The rows of tensors that its cells come from, in order, such as `A[3, :]`.
    pub(crate) lines: Vec<String>,
    /// The cells, row by row.
    pub(crate) cells: Vec<Cell>,
}

/// One element of an operand, with its data path.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub(crate) struct Cell {
    /// The lane, the register, and the position in the register.
    pub(crate) holder: [usize; 3],
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) value: Option<String>,
    /// Such as `A[3, 8]`, or why it has no place.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) holds: Option<String>,
    /// Its position among the operand's `lines`, and its coordinate along that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) at: Option<(usize, i64)>,
    /// Of C: the result that this `mma` adds to it. Of D: the element that it is stored in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) target: Option<String>,
    /// The PTX line of the instruction that loaded or packed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) load: Option<u32>,
    /// Where it was read in shared memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) shared: Option<Shared>,
    /// Of an `ldmatrix`: the lane that gave the address of its row, and the output that it went to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) route: Option<[usize; 2]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) fault: Option<Fault>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Shared {
    pub(crate) address: u32,
    /// `tile+0x40`
    pub(crate) name: String,
    /// The PTX line and the thread of the write that put it there, unless it has been overwritten.
    pub(crate) writer: Option<(u32, usize)>,
}

/// What is wrong with a cell.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub(crate) struct Fault {
    /// What belongs there, or where it belongs, if that is known.
    pub(crate) needs: Option<String>,
    /// The shared address of what belongs there, as `tile+0x40`.
    pub(crate) found_at: Option<String>,
}

/// Warps over time.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub(crate) struct Chart {
    pub(crate) title: String,
    /// Whether time is in the model's cycles, or in steps of program order.
    pub(crate) is_timed: bool,
    pub(crate) tracks: Vec<Track>,
    /// For each pipe, how busy it is in each `bin` of cycles, in percent.
    pub(crate) loads: Vec<(&'static str, Vec<u8>)>,
    pub(crate) bin: u64,
    pub(crate) hazard: Option<Hazard>,
    /// The position of the finding with which these warps have stopped.
    pub(crate) stop: Option<usize>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub(crate) struct Track {
    pub(crate) name: String,
    /// `producer` or `consumer`, where warps are specialised.
    pub(crate) role: Option<&'static str>,
    pub(crate) spans: Vec<Span>,
    /// Asynchronous operations in flight.
    pub(crate) copies: Vec<Span>,
}

/// The start, the end, the name, the PTX line, and the cycles of stalls that are too short for spans of their own.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Span(
    pub(crate) u64,
    pub(crate) u64,
    pub(crate) Cow<'static, str>,
    pub(crate) Option<u32>,
    pub(crate) u64,
);

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Hazard {
    pub(crate) finding: usize,
    /// The address that both touch, by name.
    pub(crate) place: String,
    pub(crate) accesses: [Access; 2],
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Access {
    pub(crate) track: usize,
    pub(crate) step: u64,
    pub(crate) ptx_line: u32,
    /// `lane 3 writes`
    pub(crate) label: String,
}

impl Exhibits {
    pub(crate) fn new(program: &Program) -> Self {
        let mut exhibits = Self::default();
        let mut positions = BTreeMap::new();
        for origin in program.code.iter().map(|instruction| instruction.origin).filter(|origin| origin.line.0 > 0) {
            let frames = program.source_lines(origin).map(|at| {
                let position = *positions.entry(at.file).or_insert(exhibits.files.len());
                if position == exhibits.files.len() {
                    exhibits.files.push(at.file.into());
                }
                (position, at.line)
            });
            let frames = frames.collect();
            exhibits.places.entry(origin.line.0).or_insert(frames);
        }
        exhibits
    }
}
