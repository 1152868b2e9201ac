//! The block scales of `mma.block_scale`.
//!
//! Each row of A and each column of B has one, two or four scales, for equal blocks of k. They are neighbouring bytes
//! of one lane's register. Two selectors say which byte is the first, and which lanes of each quad count:
//!
//! ```text
//! lane of quad q        0            1               2            3
//! A, lane selector 0    row q        row q + 8
//! A, lane selector 1                                 row q        row q + 8
//! B, lane selector s    column q, in lane s
//! ```

use crate::matrix::mma::Field;
use crate::types::Type;

/// How a form scales its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scaling {
    /// The type of a scale.
    pub ty: Type,
    /// The number of scales in one row.
    pub blocks: usize,
}

impl Scaling {
    /// The input rows that follow the matrices and the metadata: for A and then B, the scales, the byte selector and
    /// the lane selector.
    pub const INPUTS: usize = 6;

    /// Where the scale of a block of a row lies, among those rows. `side` is 0 for A and 1 for B, and `input` gives a
    /// row's word in lane 0. The bits of a selector that are out of its range are dropped.
    pub fn field(self, side: usize, row: usize, block: usize, input: impl Fn(usize) -> u32) -> Field {
        let [byte, lanes] = [1, 2].map(|selector| input(3 * side + selector) as usize % 4);
        let lane = row % 8 * 4 + if side == 0 { lanes % 2 * 2 + row / 8 } else { lanes };
        Field { row: 3 * side, lane, mask: 0xff << (8 * (byte / self.blocks * self.blocks + block)) }
    }
}
