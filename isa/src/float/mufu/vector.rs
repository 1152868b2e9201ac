//! [`ex2`](super::ex2) in vector code, since it is the largest part of a softmax. It interpolates in integers.

use super::{EX2, NAN};
use crate::lanes::{LANES, Row};
use crate::simd::{Kernel, Simd, Vector};

/// What is taken from each `c1`, so that it fits a signed half.
const C1_OFFSET: i32 = 1 << 15;

/// The table in units of 2^-38, as two words for each of its 64 segments. The first has the upper 32 bits of `c0 - 1`.
/// From its low end on, the second has `c1` in 16 bits, `c2` in 10, and the other 6 of `c0`.
static WORDS: [[Row; 2]; 2] = {
    let unit = (1u64 << 38) as f64;
    let mut words = [[Row::ZERO; 2]; 2];
    let mut segment = 0;
    while segment < 2 * LANES {
        let [c0, c1, c2] = EX2.0[segment];
        let c0 = ((c0 - 1.0) * unit) as u64;
        let c1 = ((c1 * unit) as i32 - C1_OFFSET) as u16;
        words[0][segment / LANES].0[segment % LANES] = (c0 >> 6) as u32;
        words[1][segment / LANES].0[segment % LANES] = c1 as u32 | ((c2 * unit) as u32) << 16 | (c0 as u32) << 26;
        segment += 1;
    }
    words
};

/// `ex2.approx.f32` in every lane.
pub(crate) struct Ex2OfRow<'a> {
    pub(crate) x: &'a Row,
    /// Without `.ftz`, a result below the normal range is the square of that for half the argument.
    pub(crate) ftz: bool,
}

impl Kernel for Ex2OfRow<'_> {
    type Output = Row;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> Row {
        let mut results = Row::ZERO;
        for pair in 0..S::PARTS / 2 {
            let x = [simd.load(self.x, 2 * pair), simd.load(self.x, 2 * pair + 1)];
            let [mut is_halved, mut fixed] = [x; 2];
            for i in 0..2 {
                let is_below = x[i] & (simd.float(126.0) - (x[i] & simd.splat(i32::MAX)));
                is_halved[i] = is_below.sign_mask() & simd.splat(-i32::from(!self.ftz));
                fixed[i] = fixed_point(simd, x[i] - (is_halved[i] & simd.splat(1 << 23)));
            }
            let squares = squares(simd, fixed[0] >> 1 & simd.splat(0xffff) | fixed[1] >> 1 << 16);
            for (i, square) in [squares << 16, squares & simd.splat(!0xffff)].into_iter().enumerate() {
                let power = power(simd, fixed[i], square);
                let result = power.times(is_halved[i].select(power, simd.float(1.0)));
                let is_nan = (simd.float(f32::INFINITY) - (x[i] & simd.splat(i32::MAX))).sign_mask();
                is_nan.select(simd.float(NAN), result).store(&mut results, 2 * pair + i);
            }
        }
        results
    }
}

/// x × 2^23, rounded as the hardware does. From ±128 on, the result is out of range whatever the exact argument.
#[inline(always)]
fn fixed_point<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    let magnitude = simd.float(128.0) - (simd.float(128.0) - (x & simd.splat(i32::MAX))).max(simd.splat(0));
    let fixed = (magnitude + simd.splat(23 << 23)).truncated();
    let has_fraction = (simd.splat(0) - (fixed & simd.splat(0x7f_ffff))).sign_mask();
    x.sign_mask().select(has_fraction - fixed, fixed)
}

/// In each half, [`square`](super::square) of twice that half.
#[inline(always)]
fn squares<S: Simd>(simd: S, halves: S::Vector) -> S::Vector {
    let mut sums = simd.splat(0);
    for bit in 1..16 {
        sums = sums + ((halves << (15 - bit)).sign_mask_of_halves() & halves.shr_halves(16 - bit));
    }
    sums.shr_halves(1)
}

/// Two to the power of a number in fixed point, whose `square` is in the high halves.
#[inline(always)]
fn power<S: Simd>(simd: S, fixed: S::Vector, square: S::Vector) -> S::Vector {
    let is_upper = (fixed << 9).sign_mask();
    let mut words = [fixed; 2];
    for (word, [lower, upper]) in words.iter_mut().zip(&WORDS) {
        *word = is_upper.select(simd.look_up(upper, fixed >> 17), simd.look_up(lower, fixed >> 17));
    }
    let coefficients = words[1] & simd.splat(0x03ff_ffff);
    let r = fixed & simd.splat(0x1ffff);
    // The sum has 38 bits, so its lowest six are added apart.
    let low = (words[1] >> 26) + coefficients.dot_halves(r & simd.splat(63) | square);
    let high = words[0] + coefficients.dot_halves(r >> 6) + (r << (C1_OFFSET.ilog2() - 6));
    let field = fixed.signed_shr(23) + simd.splat(127);
    let result = field << 23 | (high + low.signed_shr(6)) >> 9;
    result.without((field - simd.splat(1)).sign_mask()).without((simd.splat(254) - field).sign_mask() >> 9)
}
