//! Run-time choice of the vector instruction set, so that one binary is fast everywhere.
#![allow(unsafe_code)]

/// Proof that this CPU has AVX2, FMA, F16C and BMI.
#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy, Debug)]
pub(crate) struct Avx2(());

#[cfg(target_arch = "x86_64")]
impl Avx2 {
    #[inline(always)]
    pub(crate) fn detect() -> Option<Self> {
        use std::is_x86_feature_detected as has;
        static PRESENT: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
            has!("avx2")
                && has!("fma")
                && has!("f16c")
                && has!("bmi1")
                && has!("bmi2")
                && has!("lzcnt")
                && has!("popcnt")
        });
        PRESENT.then_some(Self(()))
    }

    #[inline(always)]
    fn run<R>(self, work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c,bmi1,bmi2,lzcnt,popcnt")]
        fn enabled<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: `self` exists only if the CPU has these features.
        unsafe { enabled(work) }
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

/// Runs `work`, compiled for the widest vectors that this CPU has. Only inlined code is compiled that way, so mark the
/// closure and what it calls `#[inline(always)]`.
#[inline(always)]
pub fn vectorized<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx2) = Avx2::detect() {
        return avx2.run(work);
    }
    work()
}
