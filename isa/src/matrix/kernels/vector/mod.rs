//! The exact matrix product in vector code, written once for every [`Simd`].
//!
//! A vector is a part of one of C's registers, so it has whole quads: each is a row, and has the four columns of one
//! parity. The factors for one k then come from a word of A, spread over its quad, and from four words of B, repeated
//! in each quad:
//!
//! ```text
//! C, even columns   c00 c02 c04 c06   c10 c12 c14 c16   …
//! A, spread         a0k a0k a0k a0k   a1k a1k a1k a1k   …
//! B, by columns     bk0 bk2 bk4 bk6   bk0 bk2 bk4 bk6   …
//! ```

mod common;
mod floats;
mod groups;
mod integers;
mod operand;
mod slab;
mod step;

pub(in crate::matrix) use self::common::{CommonForm, LastOperands};
use self::operand::{Source, Unpacked};
use super::plan::Plan;
use crate::lanes::Row;
use crate::matrix::forms::Sum;
use crate::matrix::mma::MmaInputs;
use crate::simd::{Kernel, Simd};

/// The even and the odd columns of an 8×8 block of C.
type Block = [Row; 2];

/// What the vector code keeps from one product to the next.
#[derive(Default)]
pub(in crate::matrix) struct Workspace {
    operands: [Unpacked; 2],
    /// Room for the exponents of a step.
    exponents: Vec<Block>,
}

/// A matrix product as a [`Kernel`]. It fills `results`, and gives false if these values need the scalar definition.
pub(in crate::matrix) struct Product<'a> {
    pub(in crate::matrix) plan: &'a Plan,
    pub(in crate::matrix) operands: MmaInputs<'a>,
    pub(in crate::matrix) workspace: &'a mut Workspace,
    pub(in crate::matrix) results: &'a mut [Row],
}

impl Kernel for Product<'_> {
    type Output = bool;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> bool {
        let Self { plan, operands, workspace, results } = self;
        for (side, operand) in workspace.operands.iter_mut().enumerate() {
            operand.update(simd, Source { plan, operands, side });
            if !operand.traits.is_supported {
                return false;
            }
        }
        let blocks = &mut results.as_chunks_mut().0[..plan.blocks.len()];
        match plan.sum {
            Sum::Steps(accumulation) | Sum::WidenedFp8(accumulation) => {
                floats::multiply(simd, plan, accumulation, operands, workspace, results)
            }
            Sum::Groups => groups::multiply(simd, plan, operands, &workspace.operands, blocks),
            _ => {
                integers::multiply(simd, plan, operands, &workspace.operands, blocks);
                true
            }
        }
    }
}
