//! What the four warps of a warpgroup do together.
//!
//! A warp's share of a `wgmma` is 16 rows of D, and its arithmetic is that of one m16n8 product for each 8 columns. So
//! the decoder spells it out, and everything that follows values through an `ldmatrix` and an `mma` follows it too:
//!
//! ```text
//! wgmma.mma_async.m64n16k16 {d0, …, d7}, a_descriptor, b_descriptor, p
//!
//!     Issue        a_descriptor, b_descriptor     the asynchronous operation begins
//! @!p Clear        d0, …, d7
//!     LoadOperand  a0, …, a3 ← a_descriptor       this warp's 16 rows
//!     LoadOperand  b0, …, b3 ← b_descriptor       columns 0 to 15
//!     Mma          d0, …, d3 += a × {b0, b1}
//!     Mma          d4, …, d7 += a × {b2, b3}
//! ```

use std::sync::Arc;

use lanescope_layout::atom::{MatrixDescriptor, OperandMajor};

use crate::lanes::{LANES, Row};
use crate::matrix::{Form, Route};

/// The warps of a warpgroup.
pub const WARPGROUP_WARPS: u32 = 4;

/// An operation that all warps of a warpgroup have to execute.
#[derive(Clone, Copy, Debug)]
pub enum Warpgroup {
    /// `wgmma.fence`
    Fence,
    /// The start of a `wgmma.mma_async`. Its control rows are the descriptors, and its data are the registers of A and
    /// of the metadata, which must keep their values until it is complete.
    Issue(Wgmma),
    /// Sets the accumulators to zero, for a `wgmma` whose `scale-d` is false.
    Clear,
    /// `setmaxnreg`
    SetRegisters {
        /// The registers of a thread from then on.
        count: u32,
        /// Whether the instruction is `.inc`, which waits until other warps have given up enough.
        increases: bool,
    },
}

/// A whole `wgmma.mma_async`.
#[derive(Clone, Copy, Debug)]
pub struct Wgmma {
    /// The form of each of its m16n8 tiles.
    pub tile: Form,
    /// Its N.
    pub columns: u32,
    /// How A and B lie in shared memory. An A in registers has no major.
    pub majors: [Option<OperandMajor>; 2],
}

/// Up to four 8×8 matrices of a `wgmma`'s operand, which are read as an `ldmatrix` would read them.
#[derive(Clone, Debug)]
pub struct OperandLoad {
    /// 0 for A, and 1 for B.
    pub side: usize,
    /// How the operand lies in shared memory.
    pub major: OperandMajor,
    /// The route from the rows of the matrices to the registers.
    pub route: Arc<Route>,
    /// For each lane that gives an address: the operand's row and the byte along k at which its 16 bytes start.
    pub(crate) places: [Row; 2],
}

impl Wgmma {
    /// The number of descriptors.
    pub fn descriptors(&self) -> usize {
        self.majors.iter().flatten().count()
    }

    /// The bytes that a row of A or of B has along k.
    pub fn k_bytes(&self, side: usize) -> u32 {
        if side == 0 { 32 } else { self.tile.shape.k as u32 * self.tile.types.b.bits() / 8 }
    }
}

impl OperandLoad {
    /// The operand's row and the byte along k that a lane's address is for, in the warp with that index in its block.
    #[inline(always)]
    pub fn place(&self, warp: u32, lane: usize) -> (u32, u32) {
        let first_row = if self.side == 0 { warp % WARPGROUP_WARPS * 16 } else { 0 };
        (first_row + self.places[0][lane], self.places[1][lane])
    }

    /// Each lane's address.
    #[inline(always)]
    pub fn addresses(&self, descriptor: MatrixDescriptor, warp: u32) -> [u32; LANES] {
        let address = |lane| {
            let (row, k_bytes) = self.place(warp, lane);
            descriptor.address(self.major, row, k_bytes)
        };
        Row::from_fn(address).0
    }
}
