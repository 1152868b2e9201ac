//! Where the scale factors of block-scaled products lie in global memory, in shared memory and in registers.
//!
//! Each layout maps an *element* of A or B to its scale factor, so the elements of one vector along k have stride 0.
//! In memory, the factors come in chunks of 512 bytes: four each for 128 rows, in the order in which a `tcgen05.cp`
//! spreads them over 32 lanes.

use crate::error::{Result, ceil_div, checked_product, refuse};
use crate::{Layout, Operand, tile_to_shape_ordered};

/// CuTe's `Sm1xxBlockScaledConfig`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scales {
    /// The elements that share a factor.
    pub(crate) vector: i64,
}

impl Scales {
    pub(crate) const CHUNK_ROWS: i64 = 128;
    /// The factors that a chunk has for each row.
    pub(crate) const CHUNK_FACTORS: i64 = 4;
    const CHUNK_BYTES: i64 = Self::CHUNK_ROWS * Self::CHUNK_FACTORS;

    pub(crate) fn new(vector: i64) -> Result<Self> {
        if !(1..=256).contains(&vector) {
            refuse!(Invalid, "from 1 to 256 elements can share a scale factor, and not {vector}");
        }
        Ok(Self { vector })
    }

    /// (row, k) → byte of one chunk: CuTe's `SfAtom`.
    pub(crate) fn chunk(self) -> Result<Layout> {
        Layout::new(((32, 4), (self.vector, Self::CHUNK_FACTORS)), ((16, 4), (0, 1)))
    }

    /// (row, k, batch) → byte in global memory. The chunks go along k first, and the last ones may be partly unused.
    pub(crate) fn in_global(self, rows: i64, k: i64, batches: i64) -> Result<Layout> {
        let rounded = |extent: i64, unit: i64| checked_product(ceil_div(extent, unit), unit);
        let shape = (rounded(rows, Self::CHUNK_ROWS)?, rounded(k, self.vector * Self::CHUNK_FACTORS)?, batches);
        tile_to_shape_ordered(&self.chunk()?, shape, (2, 1, 3))
    }

    /// ((row, k of one instruction), 1, instruction) → byte in shared memory. The chunks go along the rows first.
    pub(crate) fn in_shared(self, rows: i64, k: i64, instruction_k: i64) -> Result<Layout> {
        let factors = instruction_k / self.vector;
        let chunk_k = self.vector * Self::CHUNK_FACTORS;
        if factors == 0 || chunk_k % instruction_k != 0 {
            refuse!(Indivisible, "an instruction with K = {instruction_k} cannot take vectors of {}", self.vector);
        }
        if rows < Self::CHUNK_ROWS || rows % Self::CHUNK_ROWS != 0 || k % chunk_k != 0 {
            refuse!(Indivisible, "a block's {rows}×{k} elements are no whole chunks of {}×{chunk_k}", Self::CHUNK_ROWS);
        }
        let chunks = rows / Self::CHUNK_ROWS;
        let rows = Layout::from_modes([self.chunk()?.mode(0)?, Layout::leaf(chunks, Self::CHUNK_BYTES)?])?;
        let one = Layout::from_modes([rows, Layout::new((self.vector, factors), (0, 1))?])?;
        let next_chunk = checked_product(chunks, Self::CHUNK_BYTES)?;
        let instructions = Layout::new((Self::CHUNK_FACTORS / factors, k / chunk_k), (factors, next_chunk))?;
        Layout::from_modes([one, Layout::leaf(1, 0)?, instructions])
    }

    /// (lane, k) → the column-major index in A or B, for SM120's `mma`. Quad q has the factors of row q, and in its odd
    /// lanes those of row q + 8 of A.
    pub(crate) fn in_registers(operand: Operand, k: i64) -> Result<Layout> {
        match operand {
            Operand::A => Layout::new(((2, 2, 8), k), ((8, 0, 1), 16)),
            _ => Layout::new(((4, 8), k), ((0, 1), 8)),
        }
    }
}
