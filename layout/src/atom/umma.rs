//! CuTe's atoms of `tcgen05.mma`, which it calls UMMA. Their "threads" are blocks: one, or the two of a pair.

use super::{Allocation, DataPath, OperandMajor, TmemFragment};
use crate::error::{Result, refuse};
use crate::tiled::MmaTables;
use crate::{Layout, Operand};

/// The `.kind` of the instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum UmmaKind {
    Tf32,
    F16,
    I8,
    F8F6F4,
    MxF8F6F4,
    MxF4,
}

impl UmmaKind {
    const IN_CUTE: [(&'static str, Self); 6] = [
        ("TF32", Self::Tf32),
        ("F16BF16", Self::F16),
        ("S8", Self::I8),
        ("F8F6F4", Self::F8F6F4),
        ("MXF8F6F4", Self::MxF8F6F4),
        ("MXF4", Self::MxF4),
    ];

    /// The room that an element of A or B takes in shared memory.
    pub(crate) fn storage_bits(self) -> u32 {
        match self {
            Self::Tf32 => 32,
            Self::F16 => 16,
            Self::I8 | Self::F8F6F4 | Self::MxF8F6F4 => 8,
            Self::MxF4 => 4,
        }
    }

    pub(crate) fn takes(self, bits: u32) -> bool {
        bits == self.storage_bits() || matches!((self, bits), (Self::F8F6F4 | Self::MxF8F6F4, 4 | 6))
    }

    pub(crate) fn is_scaled(self) -> bool {
        matches!(self, Self::MxF8F6F4 | Self::MxF4)
    }
}

/// What the name of an atom says. Its types and its extents are template arguments.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Umma {
    pub(crate) kind: UmmaKind,
    pub(crate) is_pair: bool,
    pub(crate) a_in_tensor_memory: bool,
}

impl Umma {
    pub(crate) fn named(name: &str) -> Option<Self> {
        let (kind, rest) = name.strip_prefix("SM100_MMA_")?.split_once('_')?;
        let &(_, kind) = UmmaKind::IN_CUTE.iter().find(|(known, _)| *known == kind)?;
        let sources = rest.trim_start_matches("2x1SM_");
        let exists = sources == "SS" || sources == "TS" && !kind.is_scaled();
        exists.then_some(Self { kind, is_pair: sources != rest, a_in_tensor_memory: sources == "TS" })
    }

    fn blocks(self) -> i64 {
        1 + i64::from(self.is_pair)
    }

    /// The data path for that M, if CUTLASS has the atom.
    fn data_path(self, m: i64) -> Result<DataPath> {
        let path = u32::try_from(m).ok().and_then(|m| DataPath::of(m, self.is_pair, false, false));
        let needs_all_lanes = self.kind.is_scaled() && !(self.kind == UmmaKind::MxF4 && self.is_pair);
        let most = 128 * self.blocks();
        match path {
            Some(path) if path == DataPath::FourByOne || !needs_all_lanes => Ok(path),
            _ if needs_all_lanes => refuse!(Invalid, "M must be {most}, and not {m}"),
            _ => refuse!(Invalid, "M must be {} or {most}, and not {m}", most / 2),
        }
    }

    /// Refuses the widths that CUTLASS refuses.
    fn check_width(self, path: DataPath, n: i64, b_major: OperandMajor) -> Result<()> {
        let is_coarse = match (self.kind, self.a_in_tensor_memory) {
            (UmmaKind::I8, _) => self.is_pair || n != 8,
            (_, true) => path != DataPath::HalfQuarters,
            (kind, false) => kind == UmmaKind::F8F6F4 && b_major == OperandMajor::Mn,
        };
        let unit = self.blocks() * if is_coarse { 16 } else { 8 };
        if !(unit..=256).contains(&n) || n % unit != 0 {
            refuse!(Invalid, "N must be a multiple of {unit} up to 256, and not {n}");
        }
        Ok(())
    }

    /// Each block of a pair has half of the rows of each operand, and all of its columns.
    pub(crate) fn tables(self, m: i64, n: i64, majors: [OperandMajor; 2]) -> Result<MmaTables> {
        self.check_width(self.data_path(m)?, n, majors[1])?;
        if self.a_in_tensor_memory && majors[0] == OperandMajor::Mn {
            refuse!(Invalid, "an A in tensor memory is K-major");
        }
        let k = i64::from(256 / self.kind.storage_bits());
        let blocks = self.blocks();
        let table = |rows: i64, columns: i64| {
            let own = rows / blocks;
            Layout::new((blocks, (own, columns)), (own % rows, (1, rows)))
        };
        let tables = [table(m, k)?, table(n, k)?, table(m, n)?];
        Ok(MmaTables { threads: Layout::column_major(blocks)?, shape: [m, n, k], tables })
    }

    /// The fragment of an operand with elements of that width, if it lies in tensor memory.
    pub(crate) fn fragment(self, operand: Operand, bits: u32) -> Option<TmemFragment> {
        let allocation = match (operand, self.a_in_tensor_memory, self.is_pair) {
            (Operand::B, ..) | (Operand::A, false, _) => return None,
            (_, true, false) => Allocation::NonInterleaved,
            (Operand::A, true, true) => Allocation::Duplicated,
            (Operand::C, ..) => Allocation::Interleaved,
        };
        let storage_bits = if operand == Operand::C { 32 } else { bits };
        Some(TmemFragment { bits, storage_bits, is_pair: self.is_pair, allocation })
    }

    /// The fragment of the scale factors of A or B.
    pub(crate) fn scale_fragment(self, operand: Operand, m: i64) -> Result<TmemFragment> {
        let path = if operand == Operand::B { self.data_path(m)? } else { DataPath::FourByOne };
        Ok(TmemFragment { bits: 8, storage_bits: 8, is_pair: self.is_pair, allocation: Allocation::Scales(path) })
    }
}
