//! NEON, of 64-bit Arm.
//!
//! Each `unsafe` block here is sound for one reason: the proof and its vectors exist only if the CPU has these
//! instructions. Loads and stores go through slices that were cut to their size.
#![allow(clippy::undocumented_unsafe_blocks)]

use std::arch::aarch64::*;
use std::arch::asm;

use super::{Simd, Vector};
use crate::lanes::Row;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Neon(());

#[derive(Clone, Copy)]
pub(crate) struct Words(uint32x4_t);

impl Neon {
    pub(super) fn detect() -> Option<Self> {
        cfg!(target_feature = "neon").then_some(Self(()))
    }
}

impl Simd for Neon {
    type Vector = Words;
    const WIDTH: usize = 4;

    #[inline(always)]
    fn enable<R>(self, work: impl FnOnce() -> R) -> R {
        work()
    }

    #[inline(always)]
    fn splat(self, value: i32) -> Words {
        Words(unsafe { vdupq_n_u32(value as u32) })
    }

    #[inline(always)]
    fn load(self, row: &Row, part: usize) -> Words {
        Words(unsafe { vld1q_u32(row.0.as_chunks::<4>().0[part].as_ptr()) })
    }

    #[inline(always)]
    fn quad(self, row: &Row, index: usize) -> Words {
        self.load(row, index)
    }

    #[inline(always)]
    fn look_up(self, row: &Row, indices: Words) -> Words {
        let mut words = [0; 4];
        unsafe { vst1q_u32(words.as_mut_ptr(), indices.0) };
        let found = words.map(|index| row[index as usize % 32]);
        Words(unsafe { vld1q_u32(found.as_ptr()) })
    }

    #[inline(always)]
    fn by_columns(self, row: &Row) -> Row {
        Row::from_fn(|lane| row[lane % 4 * 8 + lane / 4 % 2 * 4 + lane / 8])
    }
}

impl Words {
    #[inline(always)]
    fn shifted_left(self, count: u32) -> Self {
        Self(unsafe { vshlq_u32(self.0, vdupq_n_s32(count as i32)) })
    }

    #[inline(always)]
    fn shifted_right(self, count: u32) -> Self {
        Self(unsafe { vshlq_u32(self.0, vdupq_n_s32(-(count as i32))) })
    }
}

operators! {
    Words:
    Add::add = vaddq_u32;
    Sub::sub = vsubq_u32;
    BitAnd::bitand = vandq_u32;
    BitOr::bitor = vorrq_u32;
    BitXor::bitxor = veorq_u32;
}

impl Vector for Words {
    intrinsics! {
        without(bits) = vbicq_u32;
        abs() = vabsq_s32;
        max(other) = vmaxq_s32;
        max_halves(other) = vmaxq_s16;
        max_bytes(other) = vmaxq_u8;
        sub_halves(other) = vsubq_s16;
        times(other) = vmulq_f32;
        plus(other) = vaddq_f32;
        truncated() = vcvtq_s32_f32;
        to_float() = vcvtq_f32_s32;
    }

    #[inline(always)]
    fn store(self, row: &mut Row, part: usize) {
        unsafe { vst1q_u32(row.0.as_chunks_mut::<4>().0[part].as_mut_ptr(), self.0) }
    }

    #[inline(always)]
    fn spread(self) -> [Self; 4] {
        unsafe {
            [
                Self(vdupq_laneq_u32::<0>(self.0)),
                Self(vdupq_laneq_u32::<1>(self.0)),
                Self(vdupq_laneq_u32::<2>(self.0)),
                Self(vdupq_laneq_u32::<3>(self.0)),
            ]
        }
    }

    #[inline(always)]
    fn shr_halves(self, count: u32) -> Self {
        Self(unsafe { vreinterpretq_u32_u16(vshlq_u16(vreinterpretq_u16_u32(self.0), vdupq_n_s16(-(count as i16)))) })
    }

    #[inline(always)]
    fn sign_mask_of_halves(self) -> Self {
        Self(unsafe { vreinterpretq_u32_s16(vshrq_n_s16::<15>(vreinterpretq_s16_u32(self.0))) })
    }

    #[inline(always)]
    fn any_nonzero(self) -> bool {
        unsafe { vmaxvq_u32(self.0) != 0 }
    }

    #[inline(always)]
    fn any_negative(self) -> bool {
        unsafe { vmaxvq_u32(self.0) >> 31 == 1 }
    }

    #[inline(always)]
    fn signed_shr(self, count: u32) -> Self {
        Self(unsafe { vreinterpretq_u32_s32(vshlq_s32(vreinterpretq_s32_u32(self.0), vdupq_n_s32(-(count as i32)))) })
    }

    #[inline(always)]
    fn dot_halves(self, other: Self) -> Self {
        unsafe {
            let (a, b) = (vreinterpretq_s16_u32(self.0), vreinterpretq_s16_u32(other.0));
            Self(vreinterpretq_u32_s32(vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b))))
        }
    }

    #[inline(always)]
    fn fused_multiply_add(self, factor: Self, addend: Self) -> Self {
        unsafe {
            let (a, b) = (vreinterpretq_f32_u32(self.0), vreinterpretq_f32_u32(factor.0));
            Self(vreinterpretq_u32_f32(vfmaq_f32(vreinterpretq_f32_u32(addend.0), a, b)))
        }
    }

    // The intrinsics for f16 need a newer Rust than the rest does.
    #[inline(always)]
    fn widened(self) -> [Self; 2] {
        let (low, high);
        unsafe {
            asm!(
                "fcvtl2 {high:v}.4s, {sorted:v}.8h",
                "fcvtl {sorted:v}.4s, {sorted:v}.4h",
                sorted = inout(vreg) vmovn_high_u32(vmovn_u32(self.0), (self >> 16).0) => low,
                high = out(vreg) high,
                options(pure, nomem, nostack),
            );
            [Self(vreinterpretq_u32_u16(low)), Self(high)]
        }
    }

    #[inline(always)]
    fn narrowed(self, high: Self) -> Self {
        let sorted: uint16x8_t;
        unsafe {
            asm!(
                "fcvtn {sorted:v}.4h, {sorted:v}.4s",
                "fcvtn2 {sorted:v}.8h, {high:v}.4s",
                sorted = inout(vreg) vreinterpretq_u16_u32(self.0) => sorted,
                high = in(vreg) high.0,
                options(pure, nomem, nostack),
            );
            Self(vmovl_u16(vget_low_u16(sorted))) | Self(vshll_high_n_u16::<16>(sorted))
        }
    }
}
