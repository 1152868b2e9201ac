//! The exact matrix product in AVX2. A vector is one row of an 8×8 block of C, as columns 0 2 4 6 1 3 5 7.
//!
//! A product of f16, bf16 or tf32 values is exact in f32. Aligning it to a step's exponent E is then a multiplication
//! by a power of two and a truncating conversion, and the sum is one of integers. That holds while E stays clear of
//! the ends of f32's range. Infinities and NaNs are given a huge exponent, so one test of E finds every case that
//! has to go to the reference.
#![allow(unsafe_code)]

use std::arch::x86_64::*;
use std::sync::LazyLock;

use bytemuck::{Zeroable, cast, cast_mut, cast_ref};

use super::mma::{Operands, Results, Sum};
use super::plan::{Half, Plan};
use super::reference::convert;
use crate::float::Format;
use crate::gpu::Accumulation;
use crate::lanes::Row;

use crate::simd::Avx2;
use crate::types::Type::{self, *};

/// The exponents of zeros and of special values. Any sum of two stays far from those of ordinary products.
const ZERO: i16 = -4000;
const SPECIAL: i16 = 12_000;
/// With E in this range nothing that counts underflows, and nothing overflows.
const SAFE: (i32, i32) = (-100, 120);

/// Fills `results`, which starts as zeros. False if these values need the reference, or this CPU does.
pub(super) fn run(plan: &Plan, mut operands: Operands, results: &mut Results) -> bool {
    if plan.transposed {
        std::mem::swap(&mut operands.a, &mut operands.b);
    }
    match plan.is_sparse() {
        false => multiply(plan, |row, k| &operands.registers[operands.a[plan.rows[row][k]]], operands, results),
        true => plan.expand(operands).is_some_and(|dense| multiply(plan, |row, k| &dense[row][k], operands, results)),
    }
}

/// `a` gives the slab of A for a block's rows and a place along k.
fn multiply<'a>(plan: &Plan, a: impl Fn(usize, usize) -> &'a Row, operands: Operands, results: &mut Results) -> bool {
    // SAFETY: the CPU has AVX2 and F16C.
    Avx2::detect().is_some_and(|_| unsafe {
        match plan.sum {
            Sum::Steps(unit) | Sum::WidenedFp8(unit) => floats(plan, unit, a, operands, results),
            _ => integers(plan, a, operands, results),
        }
    })
}

/// 32 words, taken apart. tf32 has one value to a word, and no `odd` ones.
#[derive(Clone, Copy, Zeroable)]
struct Slab {
    even: [__m256; 4],
    odd: [__m256; 4],
    /// Two to a word, as 16-bit integers.
    exponents: [__m256i; 4],
}

/// The even and the odd columns of an 8×8 block, each row by row.
type Block = [[__m128; 8]; 2];

/// From a row in each quad of lanes to a vector for each of its four words.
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

/// The low and the high halves of each word, from f16.
#[inline]
#[target_feature(enable = "avx2,f16c")]
fn widened(words: __m256i) -> (__m256, __m256) {
    let order = _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15));
    let [low, high]: [__m128i; 2] = cast(_mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_shuffle_epi8(words, order)));
    (_mm256_cvtph_ps(low), _mm256_cvtph_ps(high))
}

/// The exponents of 16-bit floats, which are at least `lowest`.
#[inline]
#[target_feature(enable = "avx2")]
fn exponents<const FRACTION_BITS: i32>(halves: __m256i, lowest: i32) -> __m256i {
    let (splat, bias) = (|x| _mm256_set1_epi16(x), (1 << (14 - FRACTION_BITS)) - 1);
    let magnitude = _mm256_and_si256(halves, splat(0x7fff));
    let field = _mm256_srli_epi16::<FRACTION_BITS>(magnitude);
    let zero = _mm256_and_si256(_mm256_cmpeq_epi16(magnitude, splat(0)), splat(ZERO));
    let special = _mm256_and_si256(_mm256_cmpeq_epi16(field, splat(2 * bias + 1)), splat(SPECIAL));
    _mm256_add_epi16(
        _mm256_max_epi16(_mm256_sub_epi16(field, splat(bias)), splat(lowest as i16)),
        _mm256_or_si256(zero, special),
    )
}

static FP8_AS_F16: LazyLock<[[u16; 256]; 2]> =
    LazyLock::new(|| [E4m3, E5m2].map(|ty| std::array::from_fn(|bits| convert(bits as u64, ty, F16) as u16)));

/// The fp8 values in one half of each word, as f16.
#[inline(never)]
fn fp8_as_f16(row: &Row, ty: Type, half: Half) -> Row {
    let table = &FP8_AS_F16[usize::from(ty == E5m2)];
    let byte = |word: u32, i: usize| u32::from(table[(word >> (16 * half + 8 * i)) as u8 as usize]);
    Row::from_fn(|lane| byte(row[lane], 0) | byte(row[lane], 1) << 16)
}

/// Takes a register of A, or of B if it gives the `COLUMNS`, apart. Exponents are at least `lowest`.
#[inline(never)]
#[target_feature(enable = "avx2,f16c")]
fn slab<const COLUMNS: bool>(row: &Row, ty: Type, lowest: i32, half: Half) -> Slab {
    let row = if ty.bits() == 8 { &fp8_as_f16(row, ty, half) } else { row };
    let (words, mut slab) = (if COLUMNS { transposed(row) } else { cast(*row) }, Slab::zeroed());
    for (i, words) in words.into_iter().enumerate() {
        let keep = |mask: u32| _mm256_and_si256(words, _mm256_set1_epi32(mask as i32));
        match ty {
            Bf16 => {
                (slab.even[i], slab.odd[i]) = (cast(_mm256_slli_epi32::<16>(words)), cast(keep(0xffff_0000)));
                slab.exponents[i] = exponents::<7>(words, lowest);
            }
            Tf32 => {
                // As a bf16 with the same exponent, which is zero only if the tf32 is.
                let low_bits = _mm256_min_epu32(keep(0xe000), _mm256_set1_epi32(1));
                let top = _mm256_or_si256(_mm256_srli_epi32::<16>(words), low_bits);
                (slab.even[i], slab.exponents[i]) = (cast(keep(0xffff_e000)), exponents::<7>(top, lowest));
            }
            _ => {
                (slab.even[i], slab.odd[i]) = widened(words);
                slab.exponents[i] = exponents::<10>(words, lowest);
            }
        }
    }
    slab
}

#[target_feature(enable = "avx2,f16c")]
fn floats<'a>(
    plan: &Plan,
    unit: Accumulation,
    a: impl Fn(usize, usize) -> &'a Row,
    operands: Operands,
    results: &mut Results,
) -> bool {
    let (Operands { registers, c, .. }, types, count) = (operands, plan.types, plan.blocks.len());
    let start = |index: usize, block: &mut Block| {
        if types.c == F32 {
            *cast_mut(block) = [registers[c[2 * index]], registers[c[2 * index + 1]]];
        } else {
            let Slab { even, odd, .. } = slab::<false>(&registers[c[index]], F16, 0, 0);
            *block = cast([even, odd]);
        }
    };
    // With f32 results the blocks are D as it is.
    let (blocks, widens) = (&mut cast_mut::<_, [Block; 4]>(results)[..count], matches!(plan.sum, Sum::WidenedFp8(_)));
    if !widens {
        blocks.iter_mut().enumerate().for_each(|(index, block)| start(index, block));
    }
    let mut done = match (plan.steps[0].len(), types.a == Tf32) {
        (1, false) => steps::<1, true>(plan, unit, a, operands, blocks),
        (1, true) => steps::<1, false>(plan, unit, a, operands, blocks),
        (2, false) => steps::<2, true>(plan, unit, a, operands, blocks),
        (2, true) => steps::<2, false>(plan, unit, a, operands, blocks),
        (_, false) => steps::<4, true>(plan, unit, a, operands, blocks),
        (_, true) => steps::<4, false>(plan, unit, a, operands, blocks),
    };
    if widens {
        let mut c = Block::zeroed();
        for (index, block) in blocks.iter_mut().enumerate() {
            start(index, &mut c);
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

/// Takes every block through every step, each of `N` slabs.
#[target_feature(enable = "avx2,f16c")]
fn steps<'a, const N: usize, const PAIRS: bool>(
    plan: &Plan,
    unit: Accumulation,
    a: impl Fn(usize, usize) -> &'a Row,
    Operands { registers, b, .. }: Operands,
    blocks: &mut [Block],
) -> bool {
    let (types, mut done) = (plan.types, true);
    let lowest =
        |ty: Type| ty.format().filter(|_| matches!(plan.sum, Sum::Steps(_))).unwrap_or(Format::F16).min_exponent();
    let (lowest_a, lowest_b, narrow) = (lowest(types.a), lowest(types.b), (types.c, types.d) == (F16, F16));
    for (slabs, (column, own)) in
        plan.steps.iter().flat_map(|slabs| plan.columns.iter().enumerate().map(move |column| (slabs, column)))
    {
        let right = |i: usize| slab::<true>(&registers[b[own[slabs[i].0]]], types.b, lowest_b, slabs[i].1);
        let right: &[Slab] = match N {
            1 => &[right(0)],
            2 => &[right(0), right(1)],
            _ => &[right(0), right(1), right(2), right(3)],
        };
        for (block, &(row, _)) in blocks.iter_mut().zip(&plan.blocks).filter(|(_, place)| place.1 == column) {
            // Written out, so that the slabs are made in place. `array::from_fn` would copy them.
            let left = |i: usize| slab::<false>(a(row, slabs[i].0), types.a, lowest_a, slabs[i].1);
            let left: &[Slab] = match N {
                1 => &[left(0)],
                2 => &[left(0), left(1)],
                _ => &[left(0), left(1), left(2), left(3)],
            };
            done &= step::<N, PAIRS>(left, right, block, unit, narrow);
        }
    }
    done
}

/// Adds the products of `N` slabs to the block, whose values are those of f16 if it is `narrow`.
#[inline(never)]
#[target_feature(enable = "avx2,f16c")]
fn step<const N: usize, const PAIRS: bool>(
    a: &[Slab],
    b: &[Slab],
    block: &mut Block,
    unit: Accumulation,
    narrow: bool,
) -> bool {
    let (a, b, splat) = (&a[..N], &b[..N], |x| _mm256_set1_epi32(x));
    let (lowest_c, floor) = if narrow { (-14, unit.floors.1) } else { (-126, SAFE.0) };
    let mut trouble = splat(0);

    // The exponents first, for all rows: the two passes then have few enough operands each to keep in registers.
    let mut largest = [splat(0); 8];
    for (row, largest) in largest.iter_mut().enumerate() {
        let mut pairs = _mm256_set1_epi16(i16::MIN);
        for (a, b) in a.iter().zip(b) {
            for word in 0..4 {
                let own = splat(cast_ref::<_, [i32; 32]>(&a.exponents)[4 * row + word]);
                pairs = _mm256_max_epi16(pairs, _mm256_add_epi16(own, b.exponents[word]));
            }
        }
        let products = _mm256_srai_epi32::<16>(_mm256_max_epi16(pairs, _mm256_slli_epi32::<16>(pairs)));
        let c = _mm256_and_si256(cast([block[0][row], block[1][row]]), splat(i32::MAX));
        let own = _mm256_max_epi32(_mm256_sub_epi32(_mm256_srli_epi32::<23>(c), splat(127)), splat(lowest_c));
        let e = _mm256_max_epi32(
            products,
            _mm256_add_epi32(own, _mm256_and_si256(_mm256_cmpeq_epi32(c, splat(0)), splat(ZERO.into()))),
        );
        let low =
            _mm256_and_si256(_mm256_cmpgt_epi32(splat(SAFE.0), e), _mm256_cmpgt_epi32(e, splat(i32::from(ZERO) / 2)));
        trouble = _mm256_or_si256(trouble, _mm256_or_si256(low, _mm256_cmpgt_epi32(e, splat(SAFE.1))));
        *largest = _mm256_slli_epi32::<23>(_mm256_max_epi32(e, splat(floor)));
    }

    for (row, &e) in largest.iter().enumerate() {
        let scale: __m256 = cast(_mm256_sub_epi32(splat((127 + unit.kept_bits) << 23), e));
        let cut = |term| _mm256_cvttps_epi32(_mm256_mul_ps(term, scale));
        let product = |a: &[__m256; 4], b: &[__m256; 4], word: usize| {
            cut(_mm256_mul_ps(_mm256_set1_ps(cast_ref::<_, [f32; 32]>(a)[4 * row + word]), b[word]))
        };
        let mut products = splat(0);
        for (a, b) in a.iter().zip(b) {
            for word in 0..4 {
                let even = product(&a.even, &b.even, word);
                products = _mm256_add_epi32(
                    products,
                    if PAIRS { _mm256_add_epi32(even, product(&a.odd, &b.odd, word)) } else { even },
                );
            }
        }
        // Sixteen products always fit 32 bits; with C they can just overflow.
        let c = cut(cast([block[0][row], block[1][row]]));
        let sum = _mm256_add_epi32(products, c);
        let magnitude = _mm256_abs_epi32(sum);
        let overflow = _mm256_and_si256(_mm256_xor_si256(sum, products), _mm256_xor_si256(sum, c));
        trouble = _mm256_or_si256(trouble, _mm256_or_si256(overflow, magnitude));

        // With the bit after the leading 24 cleared, the conversion rounds down.
        let truncated = _mm256_cvtepi32_ps(_mm256_andnot_si256(_mm256_srli_epi32::<24>(magnitude), magnitude));
        let unscale: __m256 = cast(_mm256_add_epi32(splat((127 - unit.kept_bits) << 23), e));
        let mut result: __m256i = cast(_mm256_mul_ps(truncated, unscale));
        let mut sign = _mm256_and_si256(sum, splat(i32::MIN));
        if narrow {
            // A sticky bit makes the second rounding give what one alone would. An underflow gives +0.
            let sticky = _mm256_andnot_si256(_mm256_cmpeq_epi32(_mm256_cvttps_epi32(truncated), magnitude), splat(1));
            result = cast(_mm256_cvtph_ps(_mm256_cvtps_ph::<0>(cast(_mm256_or_si256(result, sticky)))));
            sign = _mm256_andnot_si256(_mm256_cmpeq_epi32(result, splat(0)), sign);
        } else {
            result = _mm256_and_si256(result, splat(-1 << (23 - unit.result_bits)));
        }
        [block[0][row], block[1][row]] = cast(_mm256_or_si256(result, sign));
    }
    _mm256_movemask_ps(cast(trouble)) == 0
}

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
fn integers<'a>(
    plan: &Plan,
    a: impl Fn(usize, usize) -> &'a Row,
    Operands { registers, b, c, .. }: Operands,
    results: &mut Results,
) -> bool {
    for (index, &(row, column)) in plan.blocks.iter().enumerate() {
        let mut sums = [_mm256_setzero_si256(); 8];
        for (k, &j) in plan.columns[column].iter().enumerate() {
            let left: [[i32; 32]; 2] = cast(byte_pairs(cast(*a(row, k)), plan.types.a));
            let right = byte_pairs(transposed(&registers[b[j]]), plan.types.b);
            for (row, sum) in sums.iter_mut().enumerate() {
                for part in 0..8 {
                    let own = _mm256_set1_epi32(left[part / 4][4 * row + part % 4]);
                    *sum = _mm256_add_epi32(*sum, _mm256_madd_epi16(own, right[part / 4][part % 4]));
                }
            }
        }
        let sums: [[[i32; 4]; 2]; 8] = cast(sums);
        for half in 0..2 {
            let start = &registers[c[2 * index + half]];
            results[2 * index + half] = Row::from_fn(|lane| {
                let (start, sum) = (start[lane] as i32, sums[lane / 4][half][lane % 4]);
                (if plan.saturate { start.saturating_add(sum) } else { start.wrapping_add(sum) }) as u32
            });
        }
    }
    true
}
