//! The copies to and from tensor memory, as CuTe numbers their bits.
//!
//! Besides a source and a destination, such a copy has a `ValID`, which gives the address of each bit that it moves.
//! A load numbers the bits lane by lane:
//!
//! ```
//! use lanescope_layout::Side;
//! use lanescope_layout::atom::{CopyOp, TmemAccess, TmemShape};
//!
//! let load = CopyOp::LoadTensorMemory(TmemAccess { shape: TmemShape::Lanes16x256, repeats: 1, is_packed: false });
//! assert_eq!(load.to_string(), "SM100_TMEM_LOAD_16dp256b1x");
//! // Register 1 of thread 5 starts at bit 352 of the instruction, which is column 3 of lane 1.
//! assert_eq!(load.bit_layout(Side::Destination)?.eval((5, 32))?, 352);
//! assert_eq!(load.bit_addresses()?.eval(352)?, 32 * (1 << 16 | 3));
//! # Ok::<(), lanescope_layout::Error>(())
//! ```

use std::fmt;

use super::{Fragment, TmemAddress, TmemCopyShape, TmemShape};
use crate::error::{Result, refuse};
use crate::leaf::{Leaf, Leaves};
use crate::{Layout, coalesce};

pub(super) const COLUMN_BITS: i64 = 32;
pub(super) const LANES: i64 = TmemAddress::LANES as i64;
pub(super) const QUARTER_LANES: i64 = TmemAddress::QUARTER_LANES as i64;

/// What the next lane adds to an address that counts elements of that width: CuTe's `TMEM::DP`.
pub(crate) fn lane_stride(element_bits: u32) -> i64 {
    (COLUMN_BITS << 16) >> element_bits.max(1).ilog2()
}

/// The form of a `tcgen05.ld` or a `tcgen05.st`. It prints as the end of CuTe's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TmemAccess {
    /// What one repeat covers.
    pub shape: TmemShape,
    /// The number after `.x`.
    pub repeats: usize,
    /// Whether a register holds the lower halves of two columns: `.pack::16b` and `.unpack::16b`.
    pub is_packed: bool,
}

impl TmemAccess {
    /// The forms that the hardware has.
    pub(super) fn all() -> impl Iterator<Item = Self> {
        TmemShape::ALL.into_iter().flat_map(|(_, shape)| {
            let repeats = (0..).map(|power| 1 << power).take_while(move |&repeats| shape.fragment(repeats).is_some());
            repeats.flat_map(move |repeats| [false, true].map(|is_packed| Self { shape, repeats, is_packed }))
        })
    }

    /// The fragment, with the bits that it takes from each lane.
    fn fragment(self) -> Result<(Fragment, i64)> {
        let Some(fragment) = self.shape.fragment(self.repeats) else {
            refuse!(Invalid, "{self} does not exist: the repeats are a power of two, and fill at most 128 registers")
        };
        let lane_bits = COLUMN_BITS * fragment.layout().size() / self.shape.lanes() as i64;
        Ok((fragment, lane_bits))
    }

    /// (thread, bit) → bit, in tensor memory and in registers. In tensor memory each thread names all bits.
    pub(super) fn bit_layouts(self) -> Result<[Layout; 2]> {
        let (fragment, lane_bits) = self.fragment()?;
        let lanes = self.shape.lanes() as i64;
        let in_bits = |leaf: Leaf| leaf.stride % lanes * lane_bits + leaf.stride / lanes * COLUMN_BITS;
        let registers = fragment.layout().map_leaves(|leaf| Ok(Leaf::new(leaf.extent, in_bits(leaf))))?;
        let bits = coalesce(&Layout::from_modes([Layout::leaf(COLUMN_BITS, 1)?, registers.mode(1)?])?)?;
        let in_memory = Layout::new((fragment.lanes() as i64, lanes * lane_bits), (0, 1))?;
        Ok([in_memory, Layout::from_modes([registers.mode(0)?, bits])?])
    }

    pub(super) fn bit_addresses(self) -> Result<Layout> {
        let (_, lane_bits) = self.fragment()?;
        let half = COLUMN_BITS / 2;
        let within_lane = match self.is_packed {
            true => Layout::new((half, lane_bits / half), (1, COLUMN_BITS)),
            false => Layout::leaf(lane_bits, 1),
        };
        Layout::from_modes([within_lane?, Layout::leaf(self.shape.lanes() as i64, lane_stride(1))?])
    }
}

impl fmt::Display for TmemAccess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let in_ptx = TmemShape::ALL.iter().find(|(_, shape)| *shape == self.shape).map_or("", |(name, _)| name);
        let shape = in_ptx.trim_end_matches("x2").replace('x', "dp");
        write!(f, "{shape}{}x{}", self.repeats, if self.is_packed { "_16b" } else { "" })
    }
}

impl TmemCopyShape {
    /// Each shape, with its part of CuTe's names.
    pub(super) const IN_CUTE: [(&'static str, Self); 6] = [
        ("128dp256bit", Self::Rows128x256),
        ("128dp128bit", Self::Rows128x128),
        ("4dp256bit", Self::Rows4x256),
        ("2x64dp128bitlw0213", Self::Rows64ToAlternateQuarters),
        ("2x64dp128bitlw0123", Self::Rows64ToAdjacentQuarters),
        ("4x32dp128bit", Self::Rows32ToAllQuarters),
    ];

    /// The modes in which CuTe numbers the bits, each with what it adds to an address and with whether it repeats what
    /// the others have. First come the rows that lie in neighbouring lanes, then the bits of a row, the further rows,
    /// and the repeats.
    fn modes(self) -> Result<Vec<(Leaf, bool)>> {
        let row_steps = [1, 2].map(|quarter| i64::from(self.rows_of(quarter).start));
        let rows = Layout::new((self.rows_of(0).len() as i64, 2, 2), (1, row_steps[0], row_steps[1]))?;
        let mut modes = Vec::new();
        let mut step = lane_stride(1);
        for leaf in coalesce(&rows)?.leaves() {
            modes.push((Leaf::new(leaf.extent, step), leaf.stride == 0));
            step *= leaf.extent;
        }
        modes.sort_by_key(|&(_, is_repeat)| is_repeat);
        modes.insert(1, (Leaf::new(8 * i64::from(self.row_bytes()), 1), false));
        Ok(modes)
    }

    /// Whether it leaves lanes of a quarter out. CuTe then numbers the bits of all lanes, and the copy moves some.
    fn has_gaps(self) -> bool {
        self.rows_of(0).len() < QUARTER_LANES as usize
    }

    pub(super) fn bit_addresses(self) -> Result<Layout> {
        if self.has_gaps() {
            return Layout::new((LANES, 8 * i64::from(self.row_bytes())), (lane_stride(1), 1));
        }
        Layout::flat(self.modes()?.into_iter().map(|(leaf, _)| leaf).collect())
    }

    /// (block, bit) → bit, for the source and the destination.
    pub(super) fn bit_layouts(self, blocks: i64) -> Result<[Layout; 2]> {
        let for_each_block = |bits: Layout| Layout::from_modes([Layout::leaf(blocks, 0)?, bits]);
        if self.has_gaps() {
            let shape = (self.rows_of(0).len() as i64, LANES / QUARTER_LANES, 8 * i64::from(self.row_bytes()));
            let moved = Layout::new(shape, (1, QUARTER_LANES, LANES))?;
            let moved = Layout::flat(moved.leaves().iter().copied().filter(|leaf| leaf.extent > 1).collect())?;
            return for_each_block(moved).map(|layout| [layout.clone(), layout]);
        }
        let mut read = Leaves::new();
        let mut bits = 1;
        for (leaf, is_repeat) in self.modes()? {
            read.push(Leaf::new(leaf.extent, if is_repeat { 0 } else { bits }));
            bits *= leaf.extent;
        }
        let written = Layout::leaf(bits, 1)?;
        let read = if read.iter().any(|leaf| leaf.stride == 0) { Layout::flat(read)? } else { written.clone() };
        Ok([for_each_block(read)?, for_each_block(written)?])
    }
}
