//! Blackwell's tensor memory: 128 *lanes* of 512 columns of 32 bits, in four *quarters* of 32 lanes.
//!
//! A warp reaches only the quarter of its position in its warpgroup. With `.16x256b`, it gets an accumulator as an
//! `mma` would have left it:
//!
//! ```
//! use lanescope_layout::atom::{DataPath, TmemShape};
//!
//! // An accumulator of 64 rows has 16 in each quarter, so warp 2 finds rows 32 to 47 from lane 64 on.
//! let quarter = DataPath::HalfQuarters.quarter(2);
//! assert_eq!((quarter.first_row, quarter.rows), (32, 16));
//! // Its thread 5 gets column 3 of the second of those in register 1.
//! assert_eq!(TmemShape::Lanes16x256.fragment(1).unwrap().element(5, 1), (1, 3));
//! ```

use std::fmt;

use super::Fragment;

/// A place in a block's tensor memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct TmemAddress {
    pub lane: u32,
    pub column: u32,
}

impl TmemAddress {
    /// The lanes of a block.
    pub const LANES: u32 = 128;
    /// The lanes of a quarter.
    pub const QUARTER_LANES: u32 = 32;
    /// The columns of a block.
    pub const COLUMNS: u32 = 512;

    /// Decodes an address. The two highest bits are no part of it: CuTe counts the bytes of a column there.
    pub const fn from_bits(bits: u32) -> Self {
        Self { lane: bits >> 16 & 0x3fff, column: bits & 0xffff }
    }
}

impl fmt::Display for TmemAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "lane {}, column {}", self.lane, self.column)
    }
}

/// The shapes of `tcgen05.ld` and `tcgen05.st`, as lanes of tensor memory × bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum TmemShape {
    Lanes32x32,
    Lanes16x64,
    Lanes16x128,
    Lanes16x256,
    /// Two runs of columns, of which the upper half of the warp gets the second.
    Lanes16x32Twice,
}

impl TmemShape {
    /// Each shape, with its name in PTX.
    pub const ALL: [(&'static str, Self); 5] = [
        ("32x32b", Self::Lanes32x32),
        ("16x64b", Self::Lanes16x64),
        ("16x128b", Self::Lanes16x128),
        ("16x256b", Self::Lanes16x256),
        ("16x32bx2", Self::Lanes16x32Twice),
    ];

    /// The lanes of tensor memory that it covers.
    pub const fn lanes(self) -> usize {
        if matches!(self, Self::Lanes32x32) { 32 } else { 16 }
    }

    /// (thread, register) → (lane, column), for that many repeats. The two runs of `.16x32bx2` lie side by side here.
    pub fn fragment(self, repeats: usize) -> Option<Fragment> {
        if !repeats.is_power_of_two() || repeats > 128 {
            return None;
        }
        let (threads, registers): (&[_], &[_]) = match self {
            Self::Lanes32x32 => (&[(32, (1, 0))], &[(repeats, (0, 1))]),
            Self::Lanes16x64 => (&[(2, (8, 0)), (2, (0, 1)), (8, (1, 0))], &[(repeats, (0, 2))]),
            Self::Lanes16x128 => (&[(4, (0, 1)), (8, (1, 0))], &[(2, (8, 0)), (repeats, (0, 4))]),
            Self::Lanes16x256 => (&[(4, (0, 2)), (8, (1, 0))], &[(2, (0, 1)), (2, (8, 0)), (repeats, (0, 8))]),
            Self::Lanes16x32Twice => (&[(16, (1, 0)), (2, (0, repeats))], &[(repeats, (0, 1))]),
        };
        Some(Fragment::new(self.lanes(), threads, registers)).filter(|fragment| fragment.values() <= 128)
    }
}

/// The shapes of `tcgen05.cp`, as rows of shared memory × bits, with the quarters that get the same rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TmemCopyShape {
    /// `.128x256b`
    Rows128x256,
    /// `.128x128b`
    Rows128x128,
    /// `.4x256b`, which fills one lane of each quarter.
    Rows4x256,
    /// `.64x128b.warpx2::02_13`
    Rows64ToAlternateQuarters,
    /// `.64x128b.warpx2::01_23`
    Rows64ToAdjacentQuarters,
    /// `.32x128b.warpx4`
    Rows32ToAllQuarters,
}

impl TmemCopyShape {
    /// The bytes of a row.
    pub const fn row_bytes(self) -> u32 {
        if matches!(self, Self::Rows128x256 | Self::Rows4x256) { 32 } else { 16 }
    }

    /// The rows that a quarter gets, in the order of its lanes.
    pub const fn rows_of(self, quarter: u32) -> std::ops::Range<u32> {
        let (part, count) = match self {
            Self::Rows128x256 | Self::Rows128x128 => (quarter, 32),
            Self::Rows4x256 => (quarter, 1),
            Self::Rows64ToAlternateQuarters => (quarter % 2, 32),
            Self::Rows64ToAdjacentQuarters => (quarter / 2, 32),
            Self::Rows32ToAllQuarters => (0, 32),
        };
        part * count..(part + 1) * count
    }
}

/// How a `tcgen05.mma` spreads a block's part of D over the quarters. The letters name the PTX manual's layouts.
///
/// An A in tensor memory and the metadata of a sparse one have each row in the lanes that have it in D.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DataPath {
    /// 128 rows, one in each lane: A and D.
    FourByOne,
    /// 64 rows, in one half of each quarter: C and F.
    HalfQuarters,
    /// 64 rows, with the second half of N in the upper 64 lanes: B and E.
    TwoByTwo,
    /// 32 rows, with a fourth of N in each quarter: G.
    OneByFour,
}

/// What one quarter holds of D.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quarter {
    /// The row in its first lane.
    pub first_row: u32,
    /// How many lanes it uses.
    pub rows: u32,
    /// Which of the equal [parts](DataPath::parts) of N it has.
    pub part: u32,
}

impl DataPath {
    /// The data path of an instruction with that M, if there is any.
    pub const fn of(m: u32, is_pair: bool, is_weight_stationary: bool, is_sparse: bool) -> Option<Self> {
        Some(match (m, is_pair, is_weight_stationary) {
            (128, false, _) | (256, true, false) => Self::FourByOne,
            (64, false, false) => Self::HalfQuarters,
            (128, true, false) if is_sparse => Self::HalfQuarters,
            (128, true, false) | (64, false, true) => Self::TwoByTwo,
            (32, false, true) => Self::OneByFour,
            _ => return None,
        })
    }

    /// The rows of one block.
    pub const fn rows(self) -> u32 {
        match self {
            Self::FourByOne => 128,
            Self::HalfQuarters | Self::TwoByTwo => 64,
            Self::OneByFour => 32,
        }
    }

    /// The number of parts that N is split into.
    pub const fn parts(self) -> u32 {
        match self {
            Self::FourByOne | Self::HalfQuarters => 1,
            Self::TwoByTwo => 2,
            Self::OneByFour => 4,
        }
    }

    /// What the quarter with that index holds.
    pub const fn quarter(self, index: u32) -> Quarter {
        let rows = self.rows() * self.parts() / 4;
        Quarter { first_row: index * rows % self.rows(), rows, part: index * rows / self.rows() }
    }
}
