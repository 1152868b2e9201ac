//! Where the operands of a `tcgen05.mma` lie in tensor memory: CuTe's `UMMA::tmem_frg` and its relatives.
//!
//! One instruction's operand is first laid out over *cells*, `lane + 128 * column`. Further ones repeat it, down the
//! lanes as long as there are free ones, and then along the columns. At last the cells become addresses.
//!
//! ```
//! use lanescope_layout::atom::DataPath;
//!
//! // 64 rows take the lower 16 lanes of each quarter, so a second accumulator fits into the upper 16.
//! assert_eq!(DataPath::HalfQuarters.cells(8)?.to_string(), "((16,4),8):((1,32),128)");
//! # Ok::<(), lanescope_layout::Error>(())
//! ```

use std::fmt;

use super::tensor_memory_copy::{COLUMN_BITS, LANES, QUARTER_LANES, lane_stride};
use super::{DataPath, Quarter, TmemAddress};
use crate::error::{Result, checked_product, refuse};
use crate::explain::step;
use crate::leaf::{Leaf, Leaves};
use crate::{IntTuple, Layout, coalesce, composition, tiled_product};

const CAPACITY_BITS: i64 = LANES * TmemAddress::COLUMNS as i64 * COLUMN_BITS;

impl DataPath {
    /// The steps from quarter to quarter that change `place`, from the least change to the greatest.
    fn quarter_modes(self, place: fn(Quarter) -> u32) -> impl Iterator<Item = Leaf> {
        let mut steps = [1, 2].map(|quarter| (place(self.quarter(quarter)), QUARTER_LANES * i64::from(quarter)));
        steps.sort_unstable();
        steps.into_iter().filter(|&(change, _)| change > 0).map(|(_, lanes)| Leaf::new(2, lanes))
    }

    fn row_modes(self) -> impl Iterator<Item = Leaf> {
        let within_quarter = Leaf::new(self.quarter(0).rows.into(), 1);
        [within_quarter].into_iter().chain(self.quarter_modes(|quarter| quarter.first_row))
    }

    fn part_modes(self) -> impl Iterator<Item = Leaf> {
        self.quarter_modes(|quarter| quarter.part)
    }

    /// (row, column) of a block's part of D → `lane + 128 * column` of tensor memory.
    pub fn cells(self, columns: i64) -> Result<Layout> {
        let parts = i64::from(self.parts());
        if columns % parts != 0 {
            refuse!(Indivisible, "{columns} columns cannot be split into {parts} parts");
        }
        let part = Layout::leaf(columns / parts, LANES)?;
        let columns = if parts > 1 { Layout::from_modes([part, merged(self.part_modes())?])? } else { part };
        Layout::from_modes([merged(self.row_modes())?, columns])
    }

    /// The [`cells`](Self::cells) of an A, of which each part of N needs a copy. CuTe counts copies as further rows.
    fn duplicated_cells(self, columns: i64) -> Result<Layout> {
        Layout::from_modes([merged(self.row_modes().chain(self.part_modes()))?, Layout::leaf(columns, LANES)?])
    }

    /// ((row, copy), (element, scale)) → cell, for scale factors. Each quarter has those of all rows, in blocks of four
    /// columns, except that a part of N gets only its own.
    fn scale_cells(self, rows: i64, k: [i64; 2]) -> Result<Layout> {
        let parts = i64::from(self.parts());
        if rows % (parts * QUARTER_LANES) != 0 {
            refuse!(Indivisible, "scale factors need a multiple of {} rows, and not {rows}", parts * QUARTER_LANES);
        }
        let mut modes = vec![Layout::new((QUARTER_LANES, rows / parts / QUARTER_LANES), (1, 4 * LANES))?];
        if parts > 1 {
            modes.push(merged(self.part_modes())?);
        }
        modes.push(merged(self.quarter_modes(|quarter| quarter.first_row))?);
        Layout::from_modes([Layout::from_modes(modes)?, Layout::new(k, (0, LANES))?])
    }
}

fn merged(leaves: impl Iterator<Item = Leaf>) -> Result<Layout> {
    coalesce(&Layout::flat(leaves.collect::<Leaves>())?)
}

/// What a fragment holds, and how it uses lanes that one instruction leaves free.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Allocation {
    /// The next instruction's operand takes the free lanes.
    Interleaved,
    /// They stay free, so that an A and its accumulator have the same lanes.
    NonInterleaved,
    /// An A, once for each part of N.
    Duplicated,
    /// The accumulator of a `tcgen05.mma.ws`.
    WeightStationary,
    /// Scale factors, for an operand whose rows are split as this data path splits N.
    Scales(DataPath),
}

/// A type of fragments in tensor memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TmemFragment {
    pub(crate) bits: u32,
    /// The room that an element takes.
    pub(crate) storage_bits: u32,
    pub(crate) is_pair: bool,
    pub(crate) allocation: Allocation,
}

impl TmemFragment {
    /// The addresses, in elements, of a block's part with the shape ((rows, columns), further modes…).
    pub(crate) fn layout(self, shape: &IntTuple) -> Result<Layout> {
        let Self { bits, storage_bits, allocation, .. } = self;
        let whole = Layout::column_major(shape)?;
        let one = whole.mode(0)?;
        let (&[rows, columns], 2..) = (&one.extents()[..], whole.rank()) else {
            refuse!(Invalid, "{shape} is no partitioned shape, which is ((rows, columns), further modes…)")
        };
        if bits > storage_bits {
            refuse!(Invalid, "an element of {bits} bits does not fit into {storage_bits}");
        }
        let cells = match (allocation, &one.mode(1)?.extents()[..]) {
            (Allocation::Scales(path), &[vector, scales]) if whole.rank() > 2 => {
                path.scale_cells(rows, [vector, scales])
            }
            (Allocation::Scales(_), _) => {
                refuse!(Invalid, "scale factors need a shape ((rows, (vector, scales)), rows, k…), unlike {shape}")
            }
            _ if checked_product(whole.size(), storage_bits.into())? > CAPACITY_BITS => {
                refuse!(TooLarge, "{shape} elements of {storage_bits} bits are more than tensor memory holds")
            }
            (Allocation::Duplicated, _) => self.data_path(rows, columns)?.duplicated_cells(columns),
            _ => self.data_path(rows, columns)?.cells(columns),
        }?;
        let further = Layout::column_major(Layout::from_modes(whole.modes().skip(1))?.shape())?;
        let skip = if allocation == Allocation::NonInterleaved { LANES / rows } else { 1 };
        let further = further.map_leaves(|leaf| Ok(Leaf::new(leaf.extent, leaf.stride * skip)))?;
        let all = step("cells", format_args!("tiled_product({cells}, {further})"), || tiled_product(&cells, &further))?;
        let addresses =
            Layout::new((LANES, CAPACITY_BITS / LANES), (lane_stride(bits), i64::from(storage_bits / bits)))?;
        step("addresses", format_args!("composition({addresses}, cells)"), || composition(&addresses, &all))
    }

    fn data_path(self, rows: i64, columns: i64) -> Result<DataPath> {
        let m = u32::try_from(rows).unwrap_or(0);
        let path = match (self.allocation, self.is_pair) {
            (Allocation::WeightStationary, _) if !matches!(columns, 64 | 128 | 256) => None,
            (Allocation::WeightStationary, false) => DataPath::of(m, false, m < TmemAddress::LANES, false),
            // CuTe has this one, though no instruction of a pair has so few rows.
            (Allocation::Interleaved, true) if m == DataPath::OneByFour.rows() => Some(DataPath::OneByFour),
            (Allocation::Interleaved | Allocation::Duplicated, true) => {
                DataPath::of(m.saturating_mul(2), true, false, false)
            }
            (Allocation::Interleaved | Allocation::NonInterleaved, false) => DataPath::of(m, false, false, false),
            _ => None,
        };
        let Some(path) = path else { refuse!(Invalid, "no data path gives a block {rows}×{columns} {self}") };
        Ok(path)
    }
}

impl fmt::Display for TmemFragment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let how = match self.allocation {
            Allocation::Interleaved => "interleaved",
            Allocation::NonInterleaved => "not interleaved",
            Allocation::Duplicated => "duplicated",
            Allocation::WeightStationary => "weight-stationary",
            Allocation::Scales(DataPath::FourByOne) => "as scale factors for all quarters",
            Allocation::Scales(_) => "as scale factors for each part of N",
        };
        let blocks = if self.is_pair { "a pair of blocks" } else { "one block" };
        write!(f, "elements of {} bits in {} of tensor memory, {how}, for {blocks}", self.bits, self.storage_bits)
    }
}
