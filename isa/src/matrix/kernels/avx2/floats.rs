//! Products of floats.
//!
//! A product of f16, bf16 or tf32 values is exact in f32. Aligning it to a step's exponent E is then a multiplication
//! by a power of two and a truncating conversion, and the sum is one of integers. That holds while E stays clear of
//! the ends of f32's range and no operand is an infinity or a NaN. All else has to go to the reference.

use std::arch::x86_64::*;

use bytemuck::{Zeroable, cast, cast_mut, cast_ref, cast_slice_mut};

use super::slab::{BIAS, BRAINS, FP8, HALVES, Packing, Reader, Slab, TF32, widened};
use crate::float::Format;
use crate::gpu::Accumulation;
use crate::lanes::Row;
use crate::matrix::forms::Sum;
use crate::matrix::kernels::plan::Plan;
use crate::matrix::mma::Operands;
use crate::types::Type::{self, *};

/// With E in this range nothing that counts underflows, and nothing overflows.
const SAFE: (i32, i32) = (-100, 120);
/// What is added to the exponent of a product, and to that of C. A zero's is lower than [`NONZERO`].
const PRODUCT_BIAS: i32 = 2 * BIAS;
const NONZERO: i32 = 3 * BIAS / 2;
/// Sixteen products always fit 32 bits. A sum that C takes past them wraps round to at least this magnitude.
const LARGE_SUM: i32 = i32::MAX - (1 << 26);

/// The even and the odd columns of an 8×8 block, each row by row.
type Block = [[__m128; 8]; 2];

/// See [`super::multiply`].
#[target_feature(enable = "avx2,f16c")]
pub(super) fn multiply<'a>(
    plan: &Plan,
    unit: Accumulation,
    a: impl Fn(usize, usize) -> &'a Row,
    operands: Operands,
    results: &mut [Row],
) -> bool {
    let (types, count) = (plan.types, plan.blocks.len());
    // With f32 results the blocks are D as it is.
    let (blocks, widens) = (&mut cast_slice_mut::<_, Block>(results)[..count], matches!(plan.sum, Sum::WidenedFp8(_)));
    if !widens {
        for (index, block) in blocks.iter_mut().enumerate() {
            start(operands, types.c, index, block);
        }
    }
    let mut done = match types.a {
        F16 => packed::<HALVES>(plan, unit, a, operands, blocks),
        Bf16 => packed::<BRAINS>(plan, unit, a, operands, blocks),
        Tf32 => packed::<TF32>(plan, unit, a, operands, blocks),
        _ => packed::<FP8>(plan, unit, a, operands, blocks),
    };
    if widens {
        let mut c = Block::zeroed();
        for (index, block) in blocks.iter_mut().enumerate() {
            start(operands, types.c, index, &mut c);
            for (sum, c) in cast_mut::<_, [f32; 64]>(block).iter_mut().zip(cast_ref::<_, [f32; 64]>(&c)) {
                *sum += c;
                done &= !sum.is_nan();
            }
        }
    }
    if types.d == F16 {
        for index in 0..count {
            let [even, odd]: Block = cast([results[2 * index], results[2 * index + 1]]);
            for (row, words) in cast_mut::<_, [__m128i; 8]>(&mut results[index]).iter_mut().enumerate() {
                *words = _mm_unpacklo_epi16(_mm_cvtps_ph::<0>(even[row]), _mm_cvtps_ph::<0>(odd[row]));
            }
        }
    }
    done
}

/// Makes the block that of C with this index.
#[inline]
#[target_feature(enable = "avx2,f16c")]
fn start(Operands { registers, c, .. }: Operands, ty: Type, index: usize, block: &mut Block) {
    if ty == F32 {
        for (half, &slot) in block.iter_mut().zip(&c[2 * index..]) {
            *half = cast(registers[slot]);
        }
    } else {
        let [even, odd] = cast_mut::<_, [[[f32; 8]; 4]; 2]>(block);
        for (i, words) in cast::<_, [__m256i; 4]>(registers[c[index]]).into_iter().enumerate() {
            [even[i], odd[i]] = cast(widened(words));
        }
    }
}

#[inline]
#[target_feature(enable = "avx2,f16c")]
fn packed<'a, const PACKING: Packing>(
    plan: &Plan,
    unit: Accumulation,
    a: impl Fn(usize, usize) -> &'a Row,
    operands: Operands,
    blocks: &mut [Block],
) -> bool {
    match plan.steps[0].len() {
        1 => steps::<1, PACKING>(plan, unit, a, operands, blocks),
        2 => steps::<2, PACKING>(plan, unit, a, operands, blocks),
        _ => steps::<4, PACKING>(plan, unit, a, operands, blocks),
    }
}

/// Takes every block through every step, each of `N` slabs.
#[inline(never)]
#[target_feature(enable = "avx2,f16c")]
fn steps<'a, const N: usize, const PACKING: Packing>(
    plan: &Plan,
    unit: Accumulation,
    a: impl Fn(usize, usize) -> &'a Row,
    Operands { registers, b, .. }: Operands,
    blocks: &mut [Block],
) -> bool {
    let reader = |ty: Type| {
        let is_own = matches!(plan.sum, Sum::Steps(_));
        Reader::<PACKING> { ty, lowest: ty.format().filter(|_| is_own).unwrap_or(Format::F16).min_exponent() }
    };
    let (of_a, of_b, narrow) = (reader(plan.types.a), reader(plan.types.b), (plan.types.c, plan.types.d) == (F16, F16));
    let (mut done, mut peak) = (true, _mm256_setzero_si256());
    for slabs in &plan.steps {
        for (column, own) in plan.columns.iter().enumerate() {
            // Written out, so that the slabs are made in place. `array::from_fn` would copy them.
            let mut right = |i: usize| of_b.read::<true>(&registers[b[own[slabs[i].0]]], slabs[i].1, &mut peak);
            let right: &[Slab] = match N {
                1 => &[right(0)],
                2 => &[right(0), right(1)],
                _ => &[right(0), right(1), right(2), right(3)],
            };
            for (block, &(row, _)) in blocks.iter_mut().zip(&plan.blocks).filter(|(_, place)| place.1 == column) {
                let mut left = |i: usize| of_a.read::<false>(a(row, slabs[i].0), slabs[i].1, &mut peak);
                let left: &[Slab] = match N {
                    1 => &[left(0)],
                    2 => &[left(0), left(1)],
                    _ => &[left(0), left(1), left(2), left(3)],
                };
                done &= match narrow {
                    true if PACKING <= FP8 => step::<N, PACKING, true>(left, right, block, unit),
                    _ => step::<N, PACKING, false>(left, right, block, unit),
                };
            }
        }
    }
    done && _mm256_movemask_epi8(_mm256_cmpgt_epi16(peak, _mm256_set1_epi16(Reader::<PACKING>::SPECIAL - 1))) == 0
}

/// Adds the products of `N` slabs to the block, whose values are those of f16 if it is `NARROW`.
#[inline(never)]
#[target_feature(enable = "avx2,f16c")]
fn step<const N: usize, const PACKING: Packing, const NARROW: bool>(
    a: &[Slab],
    b: &[Slab],
    block: &mut Block,
    unit: Accumulation,
) -> bool {
    let (a, b, splat) = (&a[..N], &b[..N], |x| _mm256_set1_epi32(x));
    let floor = PRODUCT_BIAS + if NARROW { unit.floors.1 } else { SAFE.0 };

    // Exponents, sums and rounding each go through all rows. A pass then has few enough operands to keep in
    // registers, and chains of dependences short enough for the CPU to overlap those of several rows.
    let (mut largest, mut highest, mut lowest) = ([splat(0); 8], splat(0), splat(-1));
    for (row, largest) in largest.iter_mut().enumerate() {
        let mut pairs = splat(0);
        for (i, (a, b)) in a.iter().zip(b).enumerate() {
            for word in 0..4 {
                let own = splat(cast_ref::<_, [i32; 32]>(&a.exponents)[4 * row + word]);
                let sums = _mm256_add_epi16(own, b.exponents[word]);
                pairs = if i + word == 0 { sums } else { _mm256_max_epi16(pairs, sums) };
            }
        }
        let products = match PACKING {
            TF32 => pairs,
            _ => _mm256_srli_epi32::<16>(_mm256_max_epi16(pairs, _mm256_slli_epi32::<16>(pairs))),
        };
        let c = _mm256_and_si256(cast([block[0][row], block[1][row]]), splat(i32::MAX));
        let field = _mm256_srli_epi32::<23>(c);
        let field = if NARROW { _mm256_max_epi32(field, splat(127 - 14)) } else { field };
        let e = _mm256_max_epi32(products, _mm256_sign_epi32(_mm256_add_epi32(field, splat(PRODUCT_BIAS - 127)), c));
        (highest, lowest) =
            (_mm256_max_epi32(highest, e), _mm256_min_epu32(lowest, _mm256_sub_epi32(e, splat(NONZERO))));
        // The bias is shifted out.
        *largest = _mm256_slli_epi32::<23>(_mm256_max_epi32(e, splat(floor)));
    }

    let mut sums = largest;
    for (row, (&e, total)) in largest.iter().zip(&mut sums).enumerate() {
        let scale: __m256 = cast(_mm256_sub_epi32(splat((127 + unit.kept_bits) << 23), e));
        let cut = |term| _mm256_cvttps_epi32(_mm256_mul_ps(term, scale));
        let mut sum = cut(cast([block[0][row], block[1][row]]));
        for (a, b) in a.iter().zip(b) {
            for word in 0..4 {
                let own = |half| _mm256_set1_ps(a.value::<PACKING>(4 * row + word, half));
                let product = |half| cut(_mm256_mul_ps(own(half), b.values[4 * half + word]));
                sum = _mm256_add_epi32(
                    sum,
                    if PACKING == TF32 { product(0) } else { _mm256_add_epi32(product(0), product(1)) },
                );
            }
        }
        *total = sum;
    }

    let mut peak = splat(0);
    for (row, (&e, &sum)) in largest.iter().zip(&sums).enumerate() {
        let magnitude = _mm256_abs_epi32(sum);
        peak = _mm256_max_epu32(peak, magnitude);

        // With the bit after the leading 24 cleared, the conversion rounds down.
        let kept = _mm256_andnot_si256(_mm256_srli_epi32::<24>(magnitude), magnitude);
        let unscale: __m256 = cast(_mm256_add_epi32(splat((127 - unit.kept_bits) << 23), e));
        let signed = _mm256_cvtepi32_ps(_mm256_sign_epi32(kept, sum));
        let result: __m256i = cast(_mm256_mul_ps(signed, unscale));
        [block[0][row], block[1][row]] = cast(if NARROW {
            // A sticky bit makes the second rounding give what one alone would. An underflow gives +0.
            let sticky = _mm256_andnot_si256(_mm256_cmpeq_epi32(_mm256_cvttps_epi32(signed), sum), splat(1));
            let rounded = _mm256_cvtph_ps(_mm256_cvtps_ph::<0>(cast(_mm256_or_si256(result, sticky))));
            cast(_mm256_add_ps(rounded, _mm256_setzero_ps()))
        } else {
            _mm256_and_si256(result, splat(-1 << (23 - unit.result_bits)))
        });
    }

    let is_above = |values, limit: i32| _mm256_cmpeq_epi32(_mm256_max_epu32(values, splat(limit + 1)), values);
    let trouble = _mm256_or_si256(is_above(highest, PRODUCT_BIAS + SAFE.1), is_above(peak, LARGE_SUM));
    _mm256_movemask_epi8(_mm256_andnot_si256(trouble, is_above(lowest, PRODUCT_BIAS + SAFE.0 - NONZERO))) == -1
}
