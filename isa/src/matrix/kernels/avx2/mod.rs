//! The exact matrix product in AVX2. A vector is one row of an 8×8 block of C, as columns 0 2 4 6 1 3 5 7.
#![allow(unsafe_code)]

mod decoded;
mod floats;
mod integers;
mod slab;

use std::arch::x86_64::*;

use bytemuck::cast;

pub(in crate::matrix) use self::decoded::DecodedA;
use super::plan::Plan;
use crate::lanes::Row;
use crate::matrix::forms::Sum;
use crate::matrix::mma::MmaInputs;
use crate::simd::Avx2;

/// Fills `results`, which starts as zeros. Returns false if these values or this CPU need the reference.
pub(in crate::matrix) fn run(
    plan: &Plan,
    mut operands: MmaInputs,
    decoded: Option<&mut DecodedA>,
    results: &mut [Row],
) -> bool {
    if plan.transposed {
        std::mem::swap(&mut operands.a, &mut operands.b);
    }
    if plan.is_sparse() && !decoded.as_ref().is_some_and(|decoded| decoded.is_filled) {
        plan.expand(operands).is_some_and(|dense| multiply(plan, |row, k| &dense[row][k], operands, decoded, results))
    } else {
        multiply(plan, |row, k| &operands.registers[operands.a[plan.rows[row][k]]], operands, decoded, results)
    }
}

/// Runs the kernel for the plan's types. `a` gives the slab of A for a block's rows and a position along k. It is not
/// asked if the floats of A have been `decoded`.
fn multiply<'a>(
    plan: &Plan,
    a: impl Fn(usize, usize) -> &'a Row,
    operands: MmaInputs,
    decoded: Option<&mut DecodedA>,
    results: &mut [Row],
) -> bool {
    // SAFETY: the CPU has AVX2 and F16C.
    Avx2::detect().is_some_and(|_| unsafe {
        match plan.sum {
            Sum::Steps(accumulation) | Sum::WidenedFp8(accumulation) => {
                floats::multiply(plan, accumulation, a, operands, decoded, results)
            }
            _ => integers::multiply(plan, a, operands, results),
        }
    })
}

/// Turns a row in each quad of lanes into a vector for each of its four words.
#[inline]
#[target_feature(enable = "avx2")]
fn transposed(row: &Row) -> [__m256i; 4] {
    let [a, b, c, d]: [__m256i; 4] = cast(*row);
    let (ab, cd) = (_mm256_unpacklo_epi32(a, b), _mm256_unpacklo_epi32(c, d));
    let (ba, dc) = (_mm256_unpackhi_epi32(a, b), _mm256_unpackhi_epi32(c, d));
    [
        _mm256_unpacklo_epi64(ab, cd),
        _mm256_unpackhi_epi64(ab, cd),
        _mm256_unpacklo_epi64(ba, dc),
        _mm256_unpackhi_epi64(ba, dc),
    ]
}
