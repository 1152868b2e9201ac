//! AVX-512, as every CPU with it has had it since Skylake.
//!
//! Each `unsafe` block here is sound for one reason: the proof and its vectors exist only if the CPU has these
//! instructions. Loads and stores go through slices that were cut to their size.
#![allow(clippy::undocumented_unsafe_blocks)]

use std::arch::x86_64::*;
use std::is_x86_feature_detected as has;
use std::sync::LazyLock;

use super::{Simd, Vector};
use crate::lanes::Row;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Avx512(());

#[derive(Clone, Copy)]
pub(crate) struct Words(__m512i);

impl Avx512 {
    #[inline(always)]
    pub(super) fn detect() -> Option<Self> {
        static IS_PRESENT: LazyLock<bool> =
            LazyLock::new(|| has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl"));
        IS_PRESENT.then_some(Self(()))
    }
}

impl Simd for Avx512 {
    type Vector = Words;
    const WIDTH: usize = 16;

    #[inline(always)]
    fn enable<R>(self, work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
        fn enabled<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        unsafe { enabled(work) }
    }

    #[inline(always)]
    fn splat(self, value: i32) -> Words {
        Words(unsafe { _mm512_set1_epi32(value) })
    }

    #[inline(always)]
    fn load(self, row: &Row, part: usize) -> Words {
        Words(unsafe { _mm512_loadu_si512(row.0.as_chunks::<16>().0[part].as_ptr().cast()) })
    }

    #[inline(always)]
    fn quad(self, row: &Row, index: usize) -> Words {
        Words(unsafe { _mm512_broadcast_i32x4(_mm_loadu_si128(row.0.as_chunks::<4>().0[index].as_ptr().cast())) })
    }

    #[inline(always)]
    fn look_up(self, row: &Row, indices: Words) -> Words {
        Words(unsafe { _mm512_permutex2var_epi32(self.load(row, 0).0, indices.0, self.load(row, 1).0) })
    }

    #[inline(always)]
    fn by_columns(self, row: &Row) -> Row {
        const SOURCES: Row = Row([
            0, 8, 16, 24, 4, 12, 20, 28, 1, 9, 17, 25, 5, 13, 21, 29, 2, 10, 18, 26, 6, 14, 22, 30, 3, 11, 19, 27, 7,
            15, 23, 31,
        ]);
        let mut sorted = Row::ZERO;
        for part in 0..2 {
            self.look_up(row, self.load(&SOURCES, part)).store(&mut sorted, part);
        }
        sorted
    }
}

impl Words {
    #[inline(always)]
    fn shifted_left(self, count: u32) -> Self {
        Self(unsafe { _mm512_sll_epi32(self.0, _mm_cvtsi32_si128(count as i32)) })
    }

    #[inline(always)]
    fn shifted_right(self, count: u32) -> Self {
        Self(unsafe { _mm512_srl_epi32(self.0, _mm_cvtsi32_si128(count as i32)) })
    }
}

operators! {
    Words:
    Add::add = _mm512_add_epi32;
    Sub::sub = _mm512_sub_epi32;
    BitAnd::bitand = _mm512_and_si512;
    BitOr::bitor = _mm512_or_si512;
    BitXor::bitxor = _mm512_xor_si512;
}

impl Vector for Words {
    intrinsics! {
        abs() = _mm512_abs_epi32;
        max(other) = _mm512_max_epi32;
        max_halves(other) = _mm512_max_epi16;
        max_bytes(other) = _mm512_max_epu8;
        sub_halves(other) = _mm512_sub_epi16;
        dot_halves(other) = _mm512_madd_epi16;
        times(other) = _mm512_mul_ps;
        plus(other) = _mm512_add_ps;
        fused_multiply_add(factor, addend) = _mm512_fmadd_ps;
        truncated() = _mm512_cvttps_epi32;
        to_float() = _mm512_cvtepi32_ps;
    }

    #[inline(always)]
    fn store(self, row: &mut Row, part: usize) {
        unsafe { _mm512_storeu_si512(row.0.as_chunks_mut::<16>().0[part].as_mut_ptr().cast(), self.0) }
    }

    #[inline(always)]
    fn spread(self) -> [Self; 4] {
        unsafe {
            [
                Self(_mm512_shuffle_epi32::<0x00>(self.0)),
                Self(_mm512_shuffle_epi32::<0x55>(self.0)),
                Self(_mm512_shuffle_epi32::<0xaa>(self.0)),
                Self(_mm512_shuffle_epi32::<0xff>(self.0)),
            ]
        }
    }

    #[inline(always)]
    fn without(self, bits: Self) -> Self {
        Self(unsafe { _mm512_andnot_si512(bits.0, self.0) })
    }

    #[inline(always)]
    fn signed_shr(self, count: u32) -> Self {
        Self(unsafe { _mm512_sra_epi32(self.0, _mm_cvtsi32_si128(count as i32)) })
    }

    #[inline(always)]
    fn shr_halves(self, count: u32) -> Self {
        Self(unsafe { _mm512_srl_epi16(self.0, _mm_cvtsi32_si128(count as i32)) })
    }

    #[inline(always)]
    fn sign_mask_of_halves(self) -> Self {
        Self(unsafe { _mm512_srai_epi16::<15>(self.0) })
    }

    #[inline(always)]
    fn any_nonzero(self) -> bool {
        unsafe { _mm512_test_epi32_mask(self.0, self.0) != 0 }
    }

    #[inline(always)]
    fn any_negative(self) -> bool {
        unsafe { _mm512_movepi32_mask(self.0) != 0 }
    }

    #[inline(always)]
    fn to_float_toward_zero(self) -> Self {
        const MODE: i32 = _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC;
        Self(unsafe { _mm512_castps_si512(_mm512_cvt_roundepi32_ps::<MODE>(self.0)) })
    }

    #[inline(always)]
    fn widened(self) -> [Self; 2] {
        const LOW_THEN_HIGH: [u16; 32] = [
            0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30, 1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25,
            27, 29, 31,
        ];
        unsafe {
            let sorted = _mm512_permutexvar_epi16(_mm512_loadu_si512(LOW_THEN_HIGH.as_ptr().cast()), self.0);
            let low = _mm512_cvtph_ps(_mm512_castsi512_si256(sorted));
            let high = _mm512_cvtph_ps(_mm512_extracti64x4_epi64::<1>(sorted));
            [Self(_mm512_castps_si512(low)), Self(_mm512_castps_si512(high))]
        }
    }

    #[inline(always)]
    fn narrowed(self, high: Self) -> Self {
        unsafe {
            let low = _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(_mm512_castsi512_ps(self.0));
            let high = _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(_mm512_castsi512_ps(high.0));
            Self(_mm512_cvtepu16_epi32(low)) | Self(_mm512_cvtepu16_epi32(high)) << 16
        }
    }
}
