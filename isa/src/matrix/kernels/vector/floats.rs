//! Products of floats, which take C through the steps to D.

use super::step::{self, Step};
use super::{Block, Workspace};
use crate::gpu::Accumulation;
use crate::lanes::Row;
use crate::matrix::forms::Sum;
use crate::matrix::kernels::plan::Plan;
use crate::matrix::mma::MmaInputs;
use crate::simd::{Simd, Vector};
use crate::types::Type::{self, *};

/// Fills `results`, and says whether they are exact.
#[inline(always)]
pub(super) fn multiply<S: Simd>(
    simd: S,
    plan: &Plan,
    accumulation: Accumulation,
    operands: MmaInputs,
    workspace: &mut Workspace,
    results: &mut [Row],
) -> bool {
    let [of_a, of_b] = [workspace.operands[0].traits, workspace.operands[1].traits];
    let has_non_finite = of_a.has_non_finite || of_b.has_non_finite;
    // The zeros that fill a sparse A take no part, and so make no NaN of an infinity.
    if has_non_finite && (of_a.has_large || of_b.has_large) || of_b.has_non_finite && plan.is_sparse() {
        return false;
    }
    let types = plan.types;
    let adds_c_last = matches!(plan.sum, Sum::WidenedFp8(_));
    // With f32 results, the blocks have the layout of D's registers, so they accumulate in place.
    let blocks: &mut [Block] = &mut results.as_chunks_mut().0[..plan.blocks.len()];
    for (index, block) in blocks.iter_mut().enumerate() {
        for part in 0..S::PARTS {
            let [even, odd] =
                if adds_c_last { [simd.splat(0); 2] } else { load_c(simd, operands, types.c, index, part) };
            even.store(&mut block[0], part);
            odd.store(&mut block[1], part);
        }
    }
    workspace.exponents.resize(blocks.len(), [Row::ZERO; 2]);
    let is_narrow = (types.c, types.d) == (F16, F16);
    let step =
        Step { accumulation, slabs_per_sum: plan.slabs_per_sum, is_tf32: types.a == Tf32, is_narrow, has_non_finite };
    let [a, b] = &workspace.operands;
    let mut first = 0;
    while first < plan.slabs.len() {
        let end = first + plan.slabs_per_step;
        if !step.run(
            simd,
            #[inline(always)]
            |block| {
                let (rows, columns) = plan.blocks[block];
                [&a.lines(rows).as_chunks().0[first..end], &b.lines(columns).as_chunks().0[first..end]]
            },
            &mut workspace.exponents,
            blocks,
        ) {
            return false;
        }
        first = end;
    }
    for (index, block) in blocks.iter_mut().enumerate().filter(|_| adds_c_last) {
        for part in 0..S::PARTS {
            for (row, c) in block.iter_mut().zip(load_c(simd, operands, types.c, index, part)) {
                step::canonical(simd, simd.load(row, part).plus(c)).store(row, part);
            }
        }
    }
    for index in (0..plan.blocks.len()).filter(|_| types.d == F16) {
        for part in 0..S::PARTS {
            let pairs = simd.load(&results[2 * index], part).narrowed(simd.load(&results[2 * index + 1], part));
            pairs.store(&mut results[index], part);
        }
    }
    true
}

/// A part of the even and of the odd columns of a block of C, as f32.
#[inline(always)]
fn load_c<S: Simd>(simd: S, operands: MmaInputs, ty: Type, block: usize, part: usize) -> [S::Vector; 2] {
    let MmaInputs { registers, c, .. } = operands;
    if ty == F16 {
        simd.load(&registers[c[block]], part).widened()
    } else {
        [simd.load(&registers[c[2 * block]], part), simd.load(&registers[c[2 * block + 1]], part)]
    }
}
