//! Products of floats, which take C through the steps to D.

use super::operand::Traits;
use super::slab::{Reader, Slab};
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

/// Like [`multiply`], for a [common](Plan::is_common) form with steps of `N` slabs. With all sizes known, unpacking its
/// operands takes less time than looking them up.
#[inline(always)]
pub(super) fn multiply_common<S: Simd, const N: usize>(
    simd: S,
    ty: Type,
    accumulation: Accumulation,
    MmaInputs { registers, a, b, c, .. }: MmaInputs,
    slabs: &mut [[Slab; 2]; 3],
    results: &mut [Row],
) -> bool {
    let (Some(a), Some(b), Some(c)) = (a.first_chunk::<4>(), b.first_chunk::<2>(), c.first_chunk::<4>()) else {
        return false;
    };
    let mut reader = Reader::new(simd, if ty == F16 { -14 } else { -126 });
    // The upper and the lower rows of A, and B.
    let [[upper_0, upper_1], [lower_0, lower_1], [b_0, b_1]] = slabs;
    reader.read(ty, &registers[a[0]], upper_0);
    reader.read(ty, &registers[a[1]], lower_0);
    reader.read(ty, &registers[a[2]], upper_1);
    reader.read(ty, &registers[a[3]], lower_1);
    reader.read(ty, &simd.by_columns(&registers[b[0]]), b_0);
    reader.read(ty, &simd.by_columns(&registers[b[1]]), b_1);
    let mut traits = Traits::ORDINARY;
    reader.note(&mut traits);

    let blocks = &mut results[..4];
    for (row, &slot) in blocks.iter_mut().zip(c) {
        *row = registers[slot];
    }
    let has_non_finite = traits.has_non_finite;
    let step = Step { accumulation, slabs_per_sum: N, is_tf32: ty == Tf32, is_narrow: false, has_non_finite };
    let mut is_exact = !(has_non_finite && traits.has_large);
    for index in 0..2 / N {
        is_exact &= step.run(
            simd,
            #[inline(always)]
            |block| [&slabs[block][N * index..][..N], &slabs[2][N * index..][..N]],
            &mut [[Row::ZERO; 2]; 2],
            blocks.as_chunks_mut().0,
        );
    }
    is_exact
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
