//! Products of 8-bit integers.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::transposed;
use crate::lanes::Row;
use crate::matrix::kernels::plan::Plan;
use crate::matrix::mma::MmaInputs;
use crate::types::Type::{self, S8};

/// The even and the odd bytes of each word, as 16-bit integers.
#[inline]
#[target_feature(enable = "avx2")]
fn byte_pairs(words: [__m256i; 4], ty: Type) -> [[__m256i; 4]; 2] {
    let mut pairs = [words; 2];
    for words in &mut pairs[0] {
        *words = _mm256_slli_epi16::<8>(*words);
    }
    for words in pairs.as_flattened_mut() {
        *words = if ty == S8 { _mm256_srai_epi16::<8>(*words) } else { _mm256_srli_epi16::<8>(*words) };
    }
    pairs
}

#[target_feature(enable = "avx2")]
pub(super) fn multiply<'a>(
    plan: &Plan,
    a: impl Fn(usize, usize) -> &'a Row,
    MmaInputs { registers, b, c, .. }: MmaInputs,
    results: &mut [Row],
) -> bool {
    for (index, &(row, column)) in plan.blocks.iter().enumerate() {
        let mut sums = [_mm256_setzero_si256(); 8];
        for (k, &j) in plan.columns[column].iter().enumerate() {
            let left: [[i32; 32]; 2] = cast(byte_pairs(cast(*a(row, k)), plan.types.a));
            let right = byte_pairs(transposed(&registers[b[j]]), plan.types.b);
            for (row, sum) in sums.iter_mut().enumerate() {
                for part in 0..8 {
                    let broadcast = _mm256_set1_epi32(left[part / 4][4 * row + part % 4]);
                    *sum = _mm256_add_epi32(*sum, _mm256_madd_epi16(broadcast, right[part / 4][part % 4]));
                }
            }
        }
        let sums: [[[i32; 4]; 2]; 8] = cast(sums);
        for half in 0..2 {
            let start = &registers[c[2 * index + half]];
            results[2 * index + half] = Row::from_fn(|lane| {
                let start = start[lane] as i32;
                let sum = sums[lane / 4][half][lane % 4];
                (if plan.saturate { start.saturating_add(sum) } else { start.wrapping_add(sum) }) as u32
            });
        }
    }
    true
}
