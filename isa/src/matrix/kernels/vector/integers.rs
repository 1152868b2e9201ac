//! Products of integers of 8 and 4 bits, which are unpacked into pairs of halves.

use super::Block;
use super::operand::Unpacked;
use crate::lanes::Row;
use crate::matrix::kernels::plan::Plan;
use crate::matrix::mma::MmaInputs;
use crate::simd::{Simd, Vector};
use crate::types::Type;

/// The pairs of elements in a word, each of which gets a row.
pub(super) fn pairs(ty: Type) -> usize {
    if ty.bits() == 8 { 2 } else { 4 }
}

#[inline(always)]
pub(super) fn unpack<S: Simd>(simd: S, ty: Type, words: &[Row], rows: &mut [Row]) {
    let mask = simd.halves((1 << ty.bits()) - 1);
    let signs = simd.halves(i32::from(ty.is_signed()) << (ty.bits() - 1));
    for (slab, words) in words.iter().enumerate() {
        for (pair, row) in rows[slab * pairs(ty)..][..pairs(ty)].iter_mut().enumerate() {
            for part in 0..S::PARTS {
                let elements = simd.load(words, part) >> (pair as u32 * ty.bits()) & mask;
                (elements ^ signs).sub_halves(signs).store(row, part);
            }
        }
    }
}

#[inline(always)]
pub(super) fn multiply<S: Simd>(
    simd: S,
    plan: &Plan,
    operands: MmaInputs,
    [a, b]: &[Unpacked; 2],
    blocks: &mut [Block],
) {
    for ((&(rows, columns), block), c) in plan.blocks.iter().zip(blocks).zip(operands.c.as_chunks::<2>().0) {
        for part in 0..S::PARTS {
            let mut sums = [simd.splat(0); 2];
            for (a, b) in a.lines(rows).iter().zip(b.lines(columns)) {
                for (word, factor) in simd.load(a, part).spread().into_iter().enumerate() {
                    for (parity, sum) in sums.iter_mut().enumerate() {
                        *sum = *sum + factor.dot_halves(simd.quad(b, 2 * word + parity));
                    }
                }
            }
            for parity in 0..2 {
                let start = simd.load(&operands.registers[c[parity]], part);
                let mut result = start + sums[parity];
                if plan.saturate {
                    let overflows = ((start ^ result) & (sums[parity] ^ result)).sign_mask();
                    result = overflows.select(start.sign_mask() ^ simd.splat(i32::MAX), result);
                }
                result.store(&mut block[parity], part);
            }
        }
    }
}
