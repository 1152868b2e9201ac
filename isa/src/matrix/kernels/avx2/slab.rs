//! A register of floats, taken apart into f32 values and exponents.

use std::arch::x86_64::*;

use bytemuck::{cast, cast_ref};

use super::transposed;
use crate::lanes::Row;
use crate::matrix::kernels::plan::Half;
use crate::types::Type;

/// What is added to an operand's exponent. A zero has 0, which keeps its products far below all others.
pub(super) const BIAS: i32 = 2048;

/// How the words of a register hold their values. fp8 is first made f16.
pub(super) type Packing = u8;
pub(super) const HALVES: Packing = 0;
pub(super) const FP8: Packing = 1;
pub(super) const BRAINS: Packing = 2;
pub(super) const TF32: Packing = 3;

/// 32 words.
#[derive(Clone, Copy)]
pub(super) struct Slab {
    /// Of B, the words' low halves and then their high ones; tf32 has no high ones. Of A, see [`Self::value`].
    pub(super) values: [__m256; 8],
    /// Two to a word, as 16-bit integers.
    pub(super) exponents: [__m256i; 4],
}

/// Reads the registers of one operand.
pub(super) struct Reader<const PACKING: Packing> {
    pub(super) ty: Type,
    /// The least exponent.
    pub(super) lowest: i32,
}

impl Slab {
    /// Gives the low or the high half of a word of A.
    #[inline(always)]
    pub(super) fn value<const PACKING: Packing>(&self, word: usize, half: usize) -> f32 {
        cast_ref::<_, [f32; 64]>(&self.values)[if PACKING <= FP8 { 2 * word + half } else { 32 * half + word }]
    }
}

/// The low and the high halves of each word, from f16.
#[inline]
#[target_feature(enable = "avx2,f16c")]
pub(super) fn widened(words: __m256i) -> [__m256; 2] {
    let order = _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15));
    let [low, high]: [__m128i; 2] = cast(_mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_shuffle_epi8(words, order)));
    [_mm256_cvtph_ps(low), _mm256_cvtph_ps(high)]
}

/// The two fp8 values in one half of each word, as f16.
#[inline]
#[target_feature(enable = "avx2,f16c")]
fn fp8_as_f16(words: __m256i, ty: Type, half: Half) -> __m256i {
    let (splat, low) =
        (|x| _mm256_set1_epi16(x), _mm_setr_epi8(-8, 0, -8, 1, -8, 4, -8, 5, -8, 8, -8, 9, -8, 12, -8, 13));
    let order = _mm256_add_epi8(_mm256_broadcastsi128_si256(low), _mm256_set1_epi8(2 * half as i8));
    let upper = _mm256_shuffle_epi8(words, order);
    if ty == Type::E5m2 {
        return upper;
    }
    // With a fifth bit of exponent an e4m3 is an f16, but 2^8 times too small.
    let small = _mm256_and_si256(_mm256_srai_epi16::<1>(upper), splat(!0x4000));
    let scaled = |small| _mm256_cvtps_ph::<0>(_mm256_mul_ps(_mm256_cvtph_ps(small), _mm256_set1_ps(256.0)));
    let [low, high]: [__m128i; 2] = cast(small);
    let is_nan = _mm256_cmpeq_epi16(_mm256_and_si256(upper, splat(0x7f00)), splat(0x7f00));
    _mm256_or_si256(cast([scaled(low), scaled(high)]), is_nan)
}

impl<const PACKING: Packing> Reader<PACKING> {
    /// An infinity's or a NaN's 16 bits have at least this magnitude.
    pub(super) const SPECIAL: i16 = if PACKING <= FP8 { 0x7c00 } else { 0x7f80 };

    /// A register of A, or of B if it gives the `COLUMNS`. `peak` keeps the largest magnitudes.
    #[inline]
    #[target_feature(enable = "avx2,f16c")]
    pub(super) fn read<const COLUMNS: bool>(&self, row: &Row, half: Half, peak: &mut __m256i) -> Slab {
        let words = if COLUMNS { transposed(row) } else { cast(*row) };
        let (mut slab, splat) = (Slab { values: [_mm256_setzero_ps(); 8], exponents: words }, |x| _mm256_set1_epi16(x));
        for (i, words) in words.into_iter().enumerate() {
            let words = if PACKING == FP8 { fp8_as_f16(words, self.ty, half) } else { words };
            let keep = |mask: u32| _mm256_and_si256(words, _mm256_set1_epi32(mask as i32));
            let mut halves = words;
            match PACKING {
                BRAINS => [slab.values[i], slab.values[4 + i]] = cast([_mm256_slli_epi32::<16>(words), keep(!0xffff)]),
                TF32 => {
                    // As a bf16 with the same exponent, which is zero only if the tf32 is.
                    let low_bits = _mm256_min_epu32(keep(0xe000), _mm256_set1_epi32(1));
                    (slab.values[i], halves) =
                        (cast(keep(!0x1fff)), _mm256_or_si256(_mm256_srli_epi32::<16>(words), low_bits));
                }
                _ if COLUMNS => [slab.values[i], slab.values[4 + i]] = widened(words),
                _ => {
                    let [low, high]: [__m128i; 2] = cast(words);
                    [slab.values[2 * i], slab.values[2 * i + 1]] = [_mm256_cvtph_ps(low), _mm256_cvtph_ps(high)];
                }
            }
            let magnitude = _mm256_and_si256(halves, splat(0x7fff));
            let (field, bias) = match PACKING {
                HALVES | FP8 => (_mm256_srli_epi16::<10>(magnitude), 15),
                _ => (_mm256_srli_epi16::<7>(magnitude), 127),
            };
            let field = _mm256_max_epi16(field, splat((self.lowest + bias) as i16));
            slab.exponents[i] = _mm256_sign_epi16(_mm256_add_epi16(field, splat((BIAS - bias) as i16)), magnitude);
            *peak = _mm256_max_epi16(*peak, magnitude);
        }
        slab
    }
}
