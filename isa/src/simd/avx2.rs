//! AVX2, with FMA, F16C and BMI.
//!
//! Each `unsafe` block here is sound for one reason: the proof and its vectors exist only if the CPU has these
//! instructions. Loads and stores go through slices that were cut to their size.
#![allow(clippy::undocumented_unsafe_blocks)]

use std::arch::x86_64::*;
use std::is_x86_feature_detected as has;
use std::sync::{Arc, LazyLock};

use super::{Simd, Vector, WarpFunction};
use crate::lanes::{Lanes, Registers, Row, Slot};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Avx2(());

#[derive(Clone, Copy)]
pub(crate) struct Words(__m256i);

impl Avx2 {
    #[inline(always)]
    pub(super) fn detect() -> Option<Self> {
        static IS_PRESENT: LazyLock<bool> = LazyLock::new(|| {
            has!("avx2")
                && has!("fma")
                && has!("f16c")
                && has!("bmi1")
                && has!("bmi2")
                && has!("lzcnt")
                && has!("popcnt")
        });
        IS_PRESENT.then_some(Self(()))
    }

    pub(super) fn enable_in(
        self,
        body: impl Fn(&mut Registers, &[Slot], &[Slot], Lanes) + Send + Sync + 'static,
    ) -> Arc<WarpFunction> {
        // A closure has the features of the function that it is written in.
        #[target_feature(enable = "avx2,fma,f16c,bmi1,bmi2,lzcnt,popcnt")]
        fn enabled(
            body: impl Fn(&mut Registers, &[Slot], &[Slot], Lanes) + Send + Sync + 'static,
        ) -> Arc<WarpFunction> {
            Arc::new(move |registers, outputs, inputs, active| body(registers, outputs, inputs, active))
        }
        unsafe { enabled(body) }
    }
}

impl Simd for Avx2 {
    type Vector = Words;
    const WIDTH: usize = 8;

    #[inline(always)]
    fn enable<R>(self, work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c,bmi1,bmi2,lzcnt,popcnt")]
        fn enabled<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        unsafe { enabled(work) }
    }

    #[inline(always)]
    fn splat(self, value: i32) -> Words {
        Words(unsafe { _mm256_set1_epi32(value) })
    }

    #[inline(always)]
    fn load(self, row: &Row, part: usize) -> Words {
        Words(unsafe { _mm256_loadu_si256(row.0.as_chunks::<8>().0[part].as_ptr().cast()) })
    }

    #[inline(always)]
    fn quad(self, row: &Row, index: usize) -> Words {
        Words(unsafe { _mm256_broadcastsi128_si256(_mm_loadu_si128(row.0.as_chunks::<4>().0[index].as_ptr().cast())) })
    }

    #[inline(always)]
    fn look_up(self, row: &Row, indices: Words) -> Words {
        let [a, b, c, d]: [__m256; 4] = bytemuck::cast(*row);
        unsafe {
            let is_odd = _mm256_castsi256_ps((indices << 28).0);
            let is_high = _mm256_castsi256_ps((indices << 27).0);
            let [a, b] = [_mm256_permutevar8x32_ps(a, indices.0), _mm256_permutevar8x32_ps(b, indices.0)];
            let [c, d] = [_mm256_permutevar8x32_ps(c, indices.0), _mm256_permutevar8x32_ps(d, indices.0)];
            let [low, high] = [_mm256_blendv_ps(a, b, is_odd), _mm256_blendv_ps(c, d, is_odd)];
            Words(_mm256_castps_si256(_mm256_blendv_ps(low, high, is_high)))
        }
    }

    #[inline(always)]
    fn by_columns(self, row: &Row) -> Row {
        let [a, b, c, d]: [__m256i; 4] = bytemuck::cast(*row);
        unsafe {
            let (ab, cd) = (_mm256_unpacklo_epi32(a, b), _mm256_unpacklo_epi32(c, d));
            let (ba, dc) = (_mm256_unpackhi_epi32(a, b), _mm256_unpackhi_epi32(c, d));
            bytemuck::cast([
                _mm256_unpacklo_epi64(ab, cd),
                _mm256_unpackhi_epi64(ab, cd),
                _mm256_unpacklo_epi64(ba, dc),
                _mm256_unpackhi_epi64(ba, dc),
            ])
        }
    }
}

impl Words {
    #[inline(always)]
    fn shifted_left(self, count: u32) -> Self {
        Self(unsafe { _mm256_sll_epi32(self.0, _mm_cvtsi32_si128(count as i32)) })
    }

    #[inline(always)]
    fn shifted_right(self, count: u32) -> Self {
        Self(unsafe { _mm256_srl_epi32(self.0, _mm_cvtsi32_si128(count as i32)) })
    }
}

operators! {
    Words:
    Add::add = _mm256_add_epi32;
    Sub::sub = _mm256_sub_epi32;
    BitAnd::bitand = _mm256_and_si256;
    BitOr::bitor = _mm256_or_si256;
    BitXor::bitxor = _mm256_xor_si256;
}

impl Vector for Words {
    intrinsics! {
        abs() = _mm256_abs_epi32;
        max(other) = _mm256_max_epi32;
        max_halves(other) = _mm256_max_epi16;
        max_bytes(other) = _mm256_max_epu8;
        sub_halves(other) = _mm256_sub_epi16;
        dot_halves(other) = _mm256_madd_epi16;
        times(other) = _mm256_mul_ps;
        plus(other) = _mm256_add_ps;
        fused_multiply_add(factor, addend) = _mm256_fmadd_ps;
        truncated() = _mm256_cvttps_epi32;
        to_float() = _mm256_cvtepi32_ps;
    }

    #[inline(always)]
    fn store(self, row: &mut Row, part: usize) {
        unsafe { _mm256_storeu_si256(row.0.as_chunks_mut::<8>().0[part].as_mut_ptr().cast(), self.0) }
    }

    #[inline(always)]
    fn spread(self) -> [Self; 4] {
        unsafe {
            [
                Self(_mm256_shuffle_epi32::<0x00>(self.0)),
                Self(_mm256_shuffle_epi32::<0x55>(self.0)),
                Self(_mm256_shuffle_epi32::<0xaa>(self.0)),
                Self(_mm256_shuffle_epi32::<0xff>(self.0)),
            ]
        }
    }

    #[inline(always)]
    fn without(self, bits: Self) -> Self {
        Self(unsafe { _mm256_andnot_si256(bits.0, self.0) })
    }

    #[inline(always)]
    fn signed_shr(self, count: u32) -> Self {
        Self(unsafe { _mm256_sra_epi32(self.0, _mm_cvtsi32_si128(count as i32)) })
    }

    #[inline(always)]
    fn shr_halves(self, count: u32) -> Self {
        Self(unsafe { _mm256_srl_epi16(self.0, _mm_cvtsi32_si128(count as i32)) })
    }

    #[inline(always)]
    fn sign_mask_of_halves(self) -> Self {
        Self(unsafe { _mm256_srai_epi16::<15>(self.0) })
    }

    #[inline(always)]
    fn any_nonzero(self) -> bool {
        unsafe { _mm256_testz_si256(self.0, self.0) == 0 }
    }

    #[inline(always)]
    fn any_negative(self) -> bool {
        unsafe { _mm256_movemask_ps(_mm256_castsi256_ps(self.0)) != 0 }
    }

    #[inline(always)]
    fn widened(self) -> [Self; 2] {
        unsafe {
            let order = _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15);
            let sorted = _mm256_shuffle_epi8(self.0, _mm256_broadcastsi128_si256(order));
            let [low, high]: [__m128i; 2] = bytemuck::cast(_mm256_permute4x64_epi64::<0b11_01_10_00>(sorted));
            [Self(_mm256_castps_si256(_mm256_cvtph_ps(low))), Self(_mm256_castps_si256(_mm256_cvtph_ps(high)))]
        }
    }

    #[inline(always)]
    fn narrowed(self, high: Self) -> Self {
        unsafe {
            let low = _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(_mm256_castsi256_ps(self.0));
            let high = _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(_mm256_castsi256_ps(high.0));
            Self(_mm256_cvtepu16_epi32(low)) | Self(_mm256_cvtepu16_epi32(high)) << 16
        }
    }
}
