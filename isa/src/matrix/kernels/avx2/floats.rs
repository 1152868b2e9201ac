//! Products of floats.
//!
//! A product of f16, bf16 or tf32 values is exact in f32. Aligning it to a step's exponent E is then a multiplication
//! by a power of two and a truncating conversion, and the sum is one of integers. That holds while E stays clear of
//! the ends of f32's range and no operand is an infinity or a NaN. All else has to go to the reference.

use std::arch::x86_64::*;

use bytemuck::{Zeroable, cast, cast_mut, cast_ref, cast_slice_mut};

use super::DecodedA;
use super::slab::{BF16_PAIRS, BIAS, Encoding, F16_PAIRS, FP8, Reader, Slab, TF32, widened};
use crate::float::Format;
use crate::gpu::Accumulation;
use crate::lanes::Row;
use crate::matrix::forms::Sum;
use crate::matrix::kernels::plan::Plan;
use crate::matrix::mma::MmaInputs;
use crate::types::Type::{self, *};

/// The range of E in which no significant term underflows, and nothing overflows.
const SAFE_EXPONENTS: (i32, i32) = (-100, 120);
/// The bias of the exponent of a product, and of that of C.
const PRODUCT_BIAS: i32 = 2 * BIAS;
/// A biased exponent that is above that of any zero, and below that of any other term.
const NONZERO: i32 = 3 * BIAS / 2;
/// The magnitude above which a sum may have overflowed. Sixteen products always fit 32 bits, and a sum that C takes
/// past 32 bits wraps round to at least this magnitude.
const LARGE_SUM: i32 = i32::MAX - (1 << 26);

/// The even and the odd columns of an 8×8 block, each row by row.
type Block = [[__m128; 8]; 2];

/// See [`super::multiply`].
#[target_feature(enable = "avx2,f16c")]
pub(super) fn multiply<'a>(
    plan: &Plan,
    accumulation: Accumulation,
    a: impl Fn(usize, usize) -> &'a Row,
    operands: MmaInputs,
    decoded: Option<&mut DecodedA>,
    results: &mut [Row],
) -> bool {
    let types = plan.types;
    let count = plan.blocks.len();
    // With f32 results, the blocks have the layout of D's registers, so they accumulate in place.
    let blocks = &mut cast_slice_mut::<_, Block>(results)[..count];
    let widens = matches!(plan.sum, Sum::WidenedFp8(_));
    if !widens {
        for (index, block) in blocks.iter_mut().enumerate() {
            load_c(operands, types.c, index, block);
        }
    }
    let mut is_exact = match types.a {
        F16 => run_with_encoding::<F16_PAIRS>(plan, accumulation, a, operands, decoded, blocks),
        Bf16 => run_with_encoding::<BF16_PAIRS>(plan, accumulation, a, operands, decoded, blocks),
        Tf32 => run_with_encoding::<TF32>(plan, accumulation, a, operands, decoded, blocks),
        _ => run_with_encoding::<FP8>(plan, accumulation, a, operands, decoded, blocks),
    };
    if widens {
        let mut c = Block::zeroed();
        for (index, block) in blocks.iter_mut().enumerate() {
            load_c(operands, types.c, index, &mut c);
            for (sum, c) in cast_mut::<_, [f32; 64]>(block).iter_mut().zip(cast_ref::<_, [f32; 64]>(&c)) {
                *sum += c;
                is_exact &= !sum.is_nan();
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
    is_exact
}

/// Loads the block of C with this index.
#[inline]
#[target_feature(enable = "avx2,f16c")]
fn load_c(MmaInputs { registers, c, .. }: MmaInputs, ty: Type, index: usize, block: &mut Block) {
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
fn run_with_encoding<'a, const ENCODING: Encoding>(
    plan: &Plan,
    accumulation: Accumulation,
    a: impl Fn(usize, usize) -> &'a Row,
    operands: MmaInputs,
    decoded: Option<&mut DecodedA>,
    blocks: &mut [Block],
) -> bool {
    match plan.steps[0].len() {
        1 => steps::<1, ENCODING>(plan, accumulation, a, operands, decoded, blocks),
        2 => steps::<2, ENCODING>(plan, accumulation, a, operands, decoded, blocks),
        8 if ENCODING == FP8 => steps::<8, FP8>(plan, accumulation, a, operands, decoded, blocks),
        _ => steps::<4, ENCODING>(plan, accumulation, a, operands, decoded, blocks),
    }
}

/// Takes every block through every step, each of `N` slabs.
#[inline(never)]
#[target_feature(enable = "avx2,f16c")]
fn steps<'a, const N: usize, const ENCODING: Encoding>(
    plan: &Plan,
    accumulation: Accumulation,
    a: impl Fn(usize, usize) -> &'a Row,
    MmaInputs { registers, b, .. }: MmaInputs,
    decoded: Option<&mut DecodedA>,
    blocks: &mut [Block],
) -> bool {
    let reader = |ty: Type| {
        let has_own_format = matches!(plan.sum, Sum::Steps(_));
        Reader::<ENCODING> {
            ty,
            min_exponent: ty.format().filter(|_| has_own_format).unwrap_or(Format::F16).min_exponent(),
        }
    };
    let a_reader = reader(plan.types.a);
    let b_reader = reader(plan.types.b);
    let narrow = (plan.types.c, plan.types.d) == (F16, F16);
    let mut is_exact = true;
    let mut peak = _mm256_setzero_si256();
    let decoded = decoded.filter(|_| plan.steps.len() == 1).map(|decoded| {
        if !std::mem::replace(&mut decoded.is_filled, true) {
            decoded.peak = peak;
            for (row, slabs) in decoded.slabs.iter_mut().enumerate() {
                for (slab, &(k, half)) in slabs.iter_mut().zip(&plan.steps[0]) {
                    *slab = a_reader.read::<false>(a(row, k), half, &mut decoded.peak);
                }
            }
        }
        peak = decoded.peak;
        &decoded.slabs
    });
    for slabs in &plan.steps {
        for (column, along_k) in plan.columns.iter().enumerate() {
            // The arrays are written out so that the slabs are built in place. `array::from_fn` would copy them.
            let mut right = |i: usize| b_reader.read::<true>(&registers[b[along_k[slabs[i].0]]], slabs[i].1, &mut peak);
            let right: &[Slab] = match N {
                1 => &[right(0)],
                2 => &[right(0), right(1)],
                4 => &[right(0), right(1), right(2), right(3)],
                _ => &[right(0), right(1), right(2), right(3), right(4), right(5), right(6), right(7)],
            };
            for (block, &(row, _)) in blocks.iter_mut().zip(&plan.blocks).filter(|(_, place)| place.1 == column) {
                let mut left = |i: usize| a_reader.read::<false>(a(row, slabs[i].0), slabs[i].1, &mut peak);
                let left: &[Slab] = match N {
                    _ if decoded.is_some() => decoded.map_or(&[], |slabs| &slabs[row][..]),
                    1 => &[left(0)],
                    2 => &[left(0), left(1)],
                    4 => &[left(0), left(1), left(2), left(3)],
                    _ => &[left(0), left(1), left(2), left(3), left(4), left(5), left(6), left(7)],
                };
                is_exact &= if narrow && ENCODING <= FP8 {
                    step::<N, ENCODING, true>(left, right, block, accumulation)
                } else {
                    step::<N, ENCODING, false>(left, right, block, accumulation)
                };
            }
        }
    }
    is_exact
        && _mm256_movemask_epi8(_mm256_cmpgt_epi16(peak, _mm256_set1_epi16(Reader::<ENCODING>::NON_FINITE - 1))) == 0
}

/// Adds the products of `N` slabs to the block, whose values are those of f16 if it is `NARROW`.
#[inline(never)]
#[target_feature(enable = "avx2,f16c")]
fn step<const N: usize, const ENCODING: Encoding, const NARROW: bool>(
    a: &[Slab],
    b: &[Slab],
    block: &mut Block,
    accumulation: Accumulation,
) -> bool {
    let a = &a[..N];
    let b = &b[..N];
    let splat = |x| _mm256_set1_epi32(x);
    let floor = PRODUCT_BIAS + if NARROW { accumulation.floors.1 } else { SAFE_EXPONENTS.0 };

    // Exponents, sums and rounding each go through all rows. A pass then has few enough operands to keep in
    // registers, and chains of dependences short enough for the CPU to overlap those of several rows.
    let mut largest = [splat(0); 8];
    let mut highest = splat(0);
    let mut lowest = splat(-1);
    for (row, largest) in largest.iter_mut().enumerate() {
        let mut pairs = splat(0);
        for (i, (a, b)) in a.iter().zip(b).enumerate() {
            for word in 0..4 {
                let broadcast = splat(cast_ref::<_, [i32; 32]>(&a.exponents)[4 * row + word]);
                let sums = _mm256_add_epi16(broadcast, b.exponents[word]);
                pairs = if i + word == 0 { sums } else { _mm256_max_epi16(pairs, sums) };
            }
        }
        let products = match ENCODING {
            TF32 => pairs,
            _ => _mm256_srli_epi32::<16>(_mm256_max_epi16(pairs, _mm256_slli_epi32::<16>(pairs))),
        };
        let c = _mm256_and_si256(cast([block[0][row], block[1][row]]), splat(i32::MAX));
        let field = _mm256_srli_epi32::<23>(c);
        let field = if NARROW { _mm256_max_epi32(field, splat(127 - 14)) } else { field };
        let exponent =
            _mm256_max_epi32(products, _mm256_sign_epi32(_mm256_add_epi32(field, splat(PRODUCT_BIAS - 127)), c));
        highest = _mm256_max_epi32(highest, exponent);
        lowest = _mm256_min_epu32(lowest, _mm256_sub_epi32(exponent, splat(NONZERO)));
        // The shift into f32's exponent field drops the bias.
        *largest = _mm256_slli_epi32::<23>(_mm256_max_epi32(exponent, splat(floor)));
    }

    let mut sums = largest;
    for (row, (&exponent, total)) in largest.iter().zip(&mut sums).enumerate() {
        let scale: __m256 = cast(_mm256_sub_epi32(splat((127 + accumulation.kept_bits) << 23), exponent));
        let truncate = |term| _mm256_cvttps_epi32(_mm256_mul_ps(term, scale));
        let mut sum = truncate(cast([block[0][row], block[1][row]]));
        for (a, b) in a.iter().zip(b) {
            for word in 0..4 {
                let broadcast = |half| _mm256_set1_ps(a.value::<ENCODING>(4 * row + word, half));
                let product = |half| truncate(_mm256_mul_ps(broadcast(half), b.values[4 * half + word]));
                sum = _mm256_add_epi32(
                    sum,
                    if ENCODING == TF32 { product(0) } else { _mm256_add_epi32(product(0), product(1)) },
                );
            }
        }
        *total = sum;
    }

    let mut peak = splat(0);
    for (row, (&exponent, &sum)) in largest.iter().zip(&sums).enumerate() {
        let magnitude = _mm256_abs_epi32(sum);
        peak = _mm256_max_epu32(peak, magnitude);

        // With the bit after the leading 24 cleared, the conversion rounds down.
        let kept = _mm256_andnot_si256(_mm256_srli_epi32::<24>(magnitude), magnitude);
        let unscale: __m256 = cast(_mm256_add_epi32(splat((127 - accumulation.kept_bits) << 23), exponent));
        let signed = _mm256_cvtepi32_ps(_mm256_sign_epi32(kept, sum));
        let result: __m256i = cast(_mm256_mul_ps(signed, unscale));
        [block[0][row], block[1][row]] = cast(if NARROW {
            // A sticky bit makes the second rounding give what one alone would. An underflow gives +0.
            let sticky = _mm256_andnot_si256(_mm256_cmpeq_epi32(_mm256_cvttps_epi32(signed), sum), splat(1));
            let rounded = _mm256_cvtph_ps(_mm256_cvtps_ph::<0>(cast(_mm256_or_si256(result, sticky))));
            cast(_mm256_add_ps(rounded, _mm256_setzero_ps()))
        } else {
            _mm256_and_si256(result, splat(-1 << (23 - accumulation.result_bits)))
        });
    }

    let is_above = |values, limit: i32| _mm256_cmpeq_epi32(_mm256_max_epu32(values, splat(limit + 1)), values);
    let too_large = _mm256_or_si256(is_above(highest, PRODUCT_BIAS + SAFE_EXPONENTS.1), is_above(peak, LARGE_SUM));
    _mm256_movemask_epi8(_mm256_andnot_si256(too_large, is_above(lowest, PRODUCT_BIAS + SAFE_EXPONENTS.0 - NONZERO)))
        == -1
}
