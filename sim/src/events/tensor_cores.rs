//! Tensor memory and the operands behind descriptors, as observers see them.

use std::ops::Range;

use lanescope_isa::Type;
use lanescope_layout::atom::{MatrixDescriptor, OperandMajor, TmemAddress};

/// The size of a block's tensor memory.
pub(crate) const TENSOR_MEMORY_BYTES: u32 = 4 * TmemAddress::LANES * TmemAddress::COLUMNS;

/// The address that accesses have for a column's first byte. Eight columns of all lanes lie together, so that a tile of an
/// accumulator is one run of bytes.
#[inline(always)]
pub(crate) const fn tensor_byte(rank: u32, lane: u32, column: u32) -> u32 {
    rank * TENSOR_MEMORY_BYTES + 4 * ((column / 8 * TmemAddress::LANES + lane) * 8 + column % 8)
}

/// The place of such an address in its block.
pub(crate) const fn tensor_place(address: u32) -> TmemAddress {
    let word = address % TENSOR_MEMORY_BYTES / 4;
    TmemAddress { lane: word / 8 % TmemAddress::LANES, column: word / 8 / TmemAddress::LANES * 8 + word % 8 }
}

/// Some columns of some lanes of tensor memory.
#[derive(Clone, Debug)]
pub(crate) struct TensorArea {
    /// The rank of the block.
    pub(crate) rank: u32,
    /// A bit for each [`GROUP_LANES`](Self::GROUP_LANES) lanes.
    pub(crate) groups: u8,
    pub(crate) columns: Range<u32>,
    /// Whether it is written or freed.
    pub(crate) writes: bool,
}

impl TensorArea {
    pub(crate) const GROUP_LANES: u32 = 16;
}

/// A whole operand of a `wgmma` or a `tcgen05.mma`, or one block's half of the B of a pair.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DescribedOperand {
    pub(crate) descriptor: MatrixDescriptor,
    pub(crate) major: OperandMajor,
    pub(crate) ty: Type,
    pub(crate) rows: u32,
    /// The bytes of a row.
    pub(crate) k_bytes: u32,
    /// The rank of the block whose shared memory has it.
    pub(crate) rank: u32,
    /// The row at which the next tile starts. From tile to tile A stays, and B goes on by eight rows.
    pub(crate) first_row: u32,
}
