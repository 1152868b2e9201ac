//! A register of floats, taken apart into f32 values and exponents.

use std::arch::x86_64::*;

use bytemuck::{cast, cast_ref};

use super::transposed;
use crate::lanes::Row;
use crate::matrix::kernels::plan::WordHalf;
use crate::types::Type;

/// The bias of an operand's exponent. A zero has the biased exponent 0, which keeps its products far below all others.
pub(super) const BIAS: i32 = 2048;

/// How the words of a register hold their values. fp8 is first made f16.
pub(super) type Encoding = u8;
pub(super) const F16_PAIRS: Encoding = 0;
pub(super) const FP8: Encoding = 1;
pub(super) const BF16_PAIRS: Encoding = 2;
pub(super) const TF32: Encoding = 3;

/// The 32 words of one register of A or B, decoded.
#[derive(Clone, Copy)]
pub(super) struct Slab {
    /// The values as f32. For B, the words' low halves come first and then their high halves, which tf32 does not have.
    /// For A, see [`Self::value`].
    pub(super) values: [__m256; 8],
    /// The biased exponents as 16-bit integers, two to a word.
    pub(super) exponents: [__m256i; 4],
}

/// Reads the registers of one operand.
pub(super) struct Reader<const ENCODING: Encoding> {
    pub(super) ty: Type,
    /// The exponent of the smallest normal number, which subnormals share.
    pub(super) min_exponent: i32,
}

impl Slab {
    /// The low or the high half of a word of A.
    #[inline(always)]
    pub(super) fn value<const ENCODING: Encoding>(&self, word: usize, half: usize) -> f32 {
        cast_ref::<_, [f32; 64]>(&self.values)[if ENCODING <= FP8 { 2 * word + half } else { 32 * half + word }]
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
fn fp8_as_f16(words: __m256i, ty: Type, half: WordHalf) -> __m256i {
    let splat = |x| _mm256_set1_epi16(x);
    let low = _mm_setr_epi8(-8, 0, -8, 1, -8, 4, -8, 5, -8, 8, -8, 9, -8, 12, -8, 13);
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

impl<const ENCODING: Encoding> Reader<ENCODING> {
    /// The least magnitude of the 16 bits of an infinity or a NaN.
    pub(super) const NON_FINITE: i16 = if ENCODING <= FP8 { 0x7c00 } else { 0x7f80 };

    /// Decodes a register of A, or of B if `COLUMNS` is true. `peak` accumulates the largest magnitudes.
    #[inline]
    #[target_feature(enable = "avx2,f16c")]
    pub(super) fn read<const COLUMNS: bool>(&self, row: &Row, half: WordHalf, peak: &mut __m256i) -> Slab {
        let words = if COLUMNS { transposed(row) } else { cast(*row) };
        let mut slab = Slab { values: [_mm256_setzero_ps(); 8], exponents: words };
        let splat = |x| _mm256_set1_epi16(x);
        for (i, words) in words.into_iter().enumerate() {
            let words = if ENCODING == FP8 { fp8_as_f16(words, self.ty, half) } else { words };
            let keep = |mask: u32| _mm256_and_si256(words, _mm256_set1_epi32(mask as i32));
            let mut halves = words;
            match ENCODING {
                BF16_PAIRS => {
                    [slab.values[i], slab.values[4 + i]] = cast([_mm256_slli_epi32::<16>(words), keep(!0xffff)])
                }
                TF32 => {
                    // The exponent is read from a bf16 that has the same exponent, and is zero only if the tf32 is
                    // zero.
                    let low_bits = _mm256_min_epu32(keep(0xe000), _mm256_set1_epi32(1));
                    slab.values[i] = cast(keep(!0x1fff));
                    halves = _mm256_or_si256(_mm256_srli_epi32::<16>(words), low_bits);
                }
                _ if COLUMNS => [slab.values[i], slab.values[4 + i]] = widened(words),
                _ => {
                    let [low, high]: [__m128i; 2] = cast(words);
                    [slab.values[2 * i], slab.values[2 * i + 1]] = [_mm256_cvtph_ps(low), _mm256_cvtph_ps(high)];
                }
            }
            let magnitude = _mm256_and_si256(halves, splat(0x7fff));
            let (field, bias) = match ENCODING {
                F16_PAIRS | FP8 => (_mm256_srli_epi16::<10>(magnitude), 15),
                _ => (_mm256_srli_epi16::<7>(magnitude), 127),
            };
            let field = _mm256_max_epi16(field, splat((self.min_exponent + bias) as i16));
            slab.exponents[i] = _mm256_sign_epi16(_mm256_add_epi16(field, splat((BIAS - bias) as i16)), magnitude);
            *peak = _mm256_max_epi16(*peak, magnitude);
        }
        slab
    }
}
