//! Run-time choice of the vector instruction set, so that one binary is fast everywhere.
//!
//! Plain loops over lanes go through [`vectorized`]. The matrix products and `ex2` are written over the traits of `vector`, which
//! each instruction set implements in a file of its own.
#![allow(unsafe_code)]

#[macro_use]
mod vector;
#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(all(target_arch = "aarch64", target_endian = "little"))]
mod neon;

use std::sync::{Arc, LazyLock};

pub(crate) use self::vector::{Simd, Vector};
use crate::lanes::{LANES, Lanes, Registers, Row, Slot};

/// The effect of an instruction, given its outputs, its inputs and its active lanes.
pub(crate) type WarpFunction = dyn Fn(&mut Registers, &[Slot], &[Slot], Lanes) + Send + Sync;

/// Work that is written once for all instruction sets.
pub(crate) trait Kernel {
    type Output;

    /// Implementations are `#[inline(always)]`, like all that they call.
    fn run<S: Simd>(self, simd: S) -> Self::Output;
}

/// An instruction set that this CPU has.
#[derive(Clone, Copy, Debug)]
pub(crate) enum InstructionSet {
    #[cfg(target_arch = "x86_64")]
    Avx512(avx512::Avx512),
    #[cfg(target_arch = "x86_64")]
    Avx2(avx2::Avx2),
    #[cfg(all(target_arch = "aarch64", target_endian = "little"))]
    Neon(neon::Neon),
}

impl InstructionSet {
    /// The instruction sets of this CPU, the widest first.
    pub(crate) fn available() -> &'static [Self] {
        static AVAILABLE: LazyLock<Vec<InstructionSet>> = LazyLock::new(|| {
            let candidates: &[Option<InstructionSet>] = &[
                #[cfg(target_arch = "x86_64")]
                avx512::Avx512::detect().map(InstructionSet::Avx512),
                #[cfg(target_arch = "x86_64")]
                avx2::Avx2::detect().map(InstructionSet::Avx2),
                #[cfg(all(target_arch = "aarch64", target_endian = "little"))]
                neon::Neon::detect().map(InstructionSet::Neon),
            ];
            candidates.iter().flatten().copied().collect()
        });
        &AVAILABLE
    }

    #[inline(always)]
    pub(crate) fn run<K: Kernel>(self, kernel: K) -> K::Output {
        #[inline(always)]
        fn with<S: Simd, K: Kernel>(simd: S, kernel: K) -> K::Output {
            simd.enable(
                #[inline(always)]
                || kernel.run(simd),
            )
        }
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(simd) => with(simd, kernel),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(simd) => with(simd, kernel),
            #[cfg(all(target_arch = "aarch64", target_endian = "little"))]
            Self::Neon(simd) => with(simd, kernel),
        }
    }
}

/// Transposes an 8×8 matrix of 16-bit elements.
#[inline(always)]
pub(crate) fn transpose(matrix: &mut [[u16; 8]; 8]) {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{__m128i, _mm_unpackhi_epi16, _mm_unpacklo_epi16};
        let mut rows: [__m128i; 8] = bytemuck::cast(*matrix);
        // Each round rotates the six bits of an element's index by one.
        for _ in 0..3 {
            let before = rows;
            for i in 0..4 {
                let a = before[i];
                let b = before[i + 4];
                // SAFETY: every x86-64 CPU has SSE2.
                [rows[2 * i], rows[2 * i + 1]] = unsafe { [_mm_unpacklo_epi16(a, b), _mm_unpackhi_epi16(a, b)] };
            }
        }
        *matrix = bytemuck::cast(rows);
    }
    #[cfg(not(target_arch = "x86_64"))]
    {
        let swap = usize::from(cfg!(target_endian = "big"));
        *matrix = std::array::from_fn(|row| std::array::from_fn(|column| matrix[column ^ swap][row ^ swap]));
    }
}

#[inline(always)]
pub(crate) fn nonzero_lanes(row: &Row) -> Lanes {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::*;
        let [low, high]: [[__m128i; 4]; 2] = bytemuck::cast(*row);
        // SAFETY: every x86-64 CPU has SSE2.
        let zeros = |[a, b, c, d]: [__m128i; 4]| unsafe {
            // These packs saturate, so only a zero gives a zero.
            let bytes = _mm_packs_epi16(_mm_packs_epi32(a, b), _mm_packs_epi32(c, d));
            _mm_movemask_epi8(_mm_cmpeq_epi8(bytes, _mm_setzero_si128())) as u32
        };
        !Lanes(zeros(low) | zeros(high) << 16)
    }
    #[cfg(not(target_arch = "x86_64"))]
    Lanes::such_that(|lane| row[lane] != 0)
}

/// Gives each lane the value of the lane that the low five bits of its source name.
#[inline(always)]
pub(crate) fn permuted(row: &Row, sources: &Row) -> Row {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx2) = avx2::Avx2::detect() {
        let mut permuted = Row::ZERO;
        for part in 0..avx2::Avx2::PARTS {
            avx2.look_up(row, avx2.load(sources, part)).store(&mut permuted, part);
        }
        return permuted;
    }
    Row::from_fn(|lane| row[sources[lane] as usize % LANES])
}

/// Hints that an item will soon be read. The index may lie past the end.
#[inline(always)]
pub fn prefetch<T>(items: &[T], index: usize) {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        // SAFETY: every x86-64 CPU has SSE, and a prefetch reads nothing, whatever its address.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(items.as_ptr().wrapping_add(index).cast()) }
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = (items, index);
}

/// Runs `work`, compiled for AVX2 if this CPU has it. Only inlined code is compiled that way, so mark the
/// closure and what it calls `#[inline(always)]`.
#[inline(always)]
pub fn vectorized<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx2) = avx2::Avx2::detect() {
        return avx2.enable(work);
    }
    work()
}

/// The same as [`vectorized`] for a function that is called often. The choice is made once, here.
pub(crate) fn vectorized_function(
    body: impl Fn(&mut Registers, &[Slot], &[Slot], Lanes) + Send + Sync + 'static,
) -> Arc<WarpFunction> {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx2) = avx2::Avx2::detect() {
        return avx2.enable_in(body);
    }
    Arc::new(body)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bit_makes_a_lane_nonzero() {
        for (lane, bit) in (0..LANES).flat_map(|lane| (0..32).map(move |bit| (lane, bit))) {
            let row = Row::from_fn(|other| u32::from(other == lane) << bit);
            assert_eq!((nonzero_lanes(&row), row.is_zero()), (Lanes::only(lane), false));
        }
        assert_eq!((nonzero_lanes(&Row::ZERO), Row::ZERO.is_zero()), (Lanes::NONE, true));
    }

    #[test]
    fn each_lane_can_take_from_each_lane() {
        let row = Row::from_fn(|lane| 100 + lane as u32);
        for shift in 0..64 {
            let sources = Row::from_fn(|lane| 3 * lane as u32 + shift);
            assert_eq!(permuted(&row, &sources), Row::from_fn(|lane| 100 + sources[lane] % 32));
        }
    }
}
