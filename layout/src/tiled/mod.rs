//! Atoms repeated over the warps of a block and the tiles of a tensor.

mod copy;
mod cotiled;
mod mma;
mod tensor_copy;

pub use copy::{Side, TiledCopy};
pub(crate) use mma::MmaTables;
pub use mma::{Operand, TiledMma};
pub(crate) use tensor_copy::TensorCopy;

use crate::Layout;
use crate::error::{Result, refuse};

fn require_rank(layout: &Layout, rank: usize) -> Result<()> {
    if layout.rank() < rank {
        refuse!(Invalid, "{layout} has rank {}, but the tile has {rank} modes", layout.rank());
    }
    Ok(())
}

fn require_thread(thread: i64) -> Result<()> {
    if thread < 0 {
        refuse!(Invalid, "the thread index {thread} is negative");
    }
    Ok(())
}
