//! One step of a tensor core: see [`crate::Mma`].
//!
//! A product of two operands is exact in f32. Aligning it to the step's exponent E is then a multiplication by a power
//! of two and a truncating conversion, and the sum is one of integers. That holds while E stays clear of the ends of
//! f32's range.
//!
//! An infinity or a NaN among the terms decides its output alone. A plain float sum shows where there is one, and gives
//! that output.

use super::Block;
use super::slab::{NONZERO_BIAS, Slab};
use crate::gpu::Accumulation;
use crate::lanes::Row;
use crate::simd::{Simd, Vector};

/// The range of E in which no significant term underflows, and nothing overflows.
const SAFE_EXPONENTS: (i32, i32) = (-100, 120);
/// The bias of the exponent of a term.
pub(super) const BIAS: i32 = 2 * (NONZERO_BIAS + 127);
/// A biased exponent that is above that of any zero, and below that of any other term.
const NONZERO: i32 = 3 * NONZERO_BIAS / 2;

#[derive(Clone, Copy)]
pub(super) struct Step {
    pub(super) accumulation: Accumulation,
    /// The slabs whose products are sure to fit a sum of 32 bits.
    pub(super) slabs_per_sum: usize,
    pub(super) is_tf32: bool,
    /// Whether the sums are rounded to f16.
    pub(super) is_narrow: bool,
    /// Whether A or B has an infinity or a NaN.
    pub(super) has_non_finite: bool,
}

/// Replaces each NaN by the one that a tensor core gives.
#[inline(always)]
pub(super) fn canonical<S: Simd>(simd: S, values: S::Vector) -> S::Vector {
    let is_nan = (simd.float(f32::INFINITY) - (values & simd.splat(i32::MAX))).sign_mask();
    is_nan.select(simd.splat(i32::MAX), values)
}

#[inline(always)]
fn is_non_finite<S: Simd>(simd: S, values: S::Vector) -> S::Vector {
    (simd.float(f32::MAX) - (values & simd.splat(i32::MAX))).sign_mask()
}

/// The biased exponents of C, which are at least `least` unless C is zero.
#[inline(always)]
pub(super) fn exponents_of_c<S: Simd>(simd: S, c: S::Vector, least: i32) -> S::Vector {
    let magnitude = c & simd.splat(i32::MAX);
    let field = (magnitude >> 23).max(simd.splat(127 + least));
    (field + simd.splat(BIAS - 127)) & (simd.splat(0) - magnitude).sign_mask()
}

/// Has the sign bit set where a biased exponent lies outside a range, unless all terms are zeros.
#[inline(always)]
pub(super) fn is_outside<S: Simd>(simd: S, exponents: S::Vector, (low, high): (i32, i32)) -> S::Vector {
    let is_small = (exponents - simd.splat(BIAS + low)).without(exponents - simd.splat(NONZERO));
    is_small | (simd.splat(BIAS + high) - exponents)
}

/// Puts in the outputs that C, or the float sum of the `products`, decides by not being finite. Those are no longer in
/// `doubt`.
#[inline(always)]
pub(super) fn overrule<S: Simd>(
    simd: S,
    products: S::Vector,
    c: S::Vector,
    result: &mut S::Vector,
    doubt: &mut S::Vector,
) {
    let sum = products.plus(c & is_non_finite(simd, c));
    let decides = is_non_finite(simd, sum);
    *result = decides.select(canonical(simd, sum), *result);
    *doubt = doubt.without(decides);
}

impl Step {
    /// Adds the step's products to the blocks, and says whether the results are exact. `slabs` gives those of A and of
    /// B for a block, and `exponents` is room to work in.
    #[inline(always)]
    pub(super) fn run<'a, S: Simd>(
        self,
        simd: S,
        slabs: impl Fn(usize) -> [&'a [Slab]; 2],
        exponents: &mut [Block],
        blocks: &mut [Block],
    ) -> bool {
        // Exponents and sums each go through all blocks. The chains of dependences are then short enough for the CPU to
        // overlap.
        for (index, block) in blocks.iter().enumerate() {
            self.find_exponents(simd, slabs(index), block, &mut exponents[index]);
        }
        let mut doubts = simd.splat(0);
        for (index, block) in blocks.iter_mut().enumerate() {
            let slabs = slabs(index);
            for part in 0..S::PARTS {
                doubts = doubts | self.add_products(simd, slabs, &exponents[index], block, part);
            }
        }
        !doubts.any_negative()
    }

    #[inline(always)]
    fn find_exponents<S: Simd>(self, simd: S, [a, b]: [&[Slab]; 2], block: &Block, exponents: &mut Block) {
        for part in 0..S::PARTS {
            let mut pairs = [simd.splat(0); 2];
            for (a, b) in a.iter().zip(b) {
                let of_a = simd.load(&a[2], part).spread();
                for (parity, pairs) in pairs.iter_mut().enumerate() {
                    let first = (of_a[0] + simd.quad(&b[2], parity)).max_halves(of_a[1] + simd.quad(&b[2], 2 + parity));
                    let last =
                        (of_a[2] + simd.quad(&b[2], 4 + parity)).max_halves(of_a[3] + simd.quad(&b[2], 6 + parity));
                    *pairs = pairs.max_halves(first.max_halves(last));
                }
            }
            for parity in 0..2 {
                let of_products = pairs[parity].max_halves(pairs[parity] << 16) >> 16;
                let of_c =
                    exponents_of_c(simd, simd.load(&block[parity], part), if self.is_narrow { -14 } else { -126 });
                of_products.max(of_c).store(&mut exponents[parity], part);
            }
        }
    }

    /// Takes a part of a block through the step. The sign bits of what it returns are set where the results may be
    /// wrong.
    #[inline(always)]
    fn add_products<S: Simd>(
        self,
        simd: S,
        [a, b]: [&[Slab]; 2],
        exponents: &Block,
        block: &mut Block,
        part: usize,
    ) -> S::Vector {
        let floor = BIAS + if self.is_narrow { self.accumulation.floors.1 } else { SAFE_EXPONENTS.0 };
        let c = [simd.load(&block[0], part), simd.load(&block[1], part)];
        let [mut units, mut scales, mut sums, mut quarters, mut doubts, mut results] = [c; 6];
        for parity in 0..2 {
            let exponent = simd.load(&exponents[parity], part);
            let last_place = (exponent.max(simd.splat(floor)) - simd.splat(BIAS + self.accumulation.kept_bits)) << 23;
            doubts[parity] = is_outside(simd, exponent, SAFE_EXPONENTS);
            units[parity] = simd.float(1.0) + last_place;
            scales[parity] = simd.float(1.0) - last_place;
            sums[parity] = c[parity].times(scales[parity]).truncated();
            quarters[parity] = sums[parity].signed_shr(2);
        }
        // Sixteen products always fit 32 bits. The whole sum may wrap, so about a quarter of it is kept beside it.
        let mut first = 0;
        while first < a.len() {
            let end = first + self.slabs_per_sum;
            let mut partial = [simd.splat(0); 2];
            for (a, b) in a[first..end].iter().zip(&b[first..end]) {
                add_truncated_products(simd, [&a[0], &b[0]], part, scales, &mut partial);
                if !self.is_tf32 {
                    add_truncated_products(simd, [&a[1], &b[1]], part, scales, &mut partial);
                }
            }
            for parity in 0..2 {
                sums[parity] = sums[parity] + partial[parity];
                quarters[parity] = quarters[parity] + partial[parity].signed_shr(2);
            }
            first = end;
        }
        if (simd.splat(1 << 28) - quarters[0].abs().max(quarters[1].abs())).any_negative() {
            for parity in 0..2 {
                // So large a sum loses its low bits anyway, and a sticky bit stands for them.
                let is_large = (simd.splat(1 << 28) - quarters[parity].abs()).sign_mask();
                let rest = sums[parity] - (quarters[parity] << 2);
                let sticky = (simd.splat(0) - (rest & simd.splat(3))) >> 31;
                sums[parity] = is_large.select((quarters[parity] + (rest >> 2)) | sticky, sums[parity]);
                units[parity] = units[parity] + (is_large & simd.splat(2 << 23));
            }
        }
        for parity in 0..2 {
            results[parity] = self.truncated_sum(simd, sums[parity], units[parity]);
        }
        if self.is_narrow {
            // An underflow gives +0.
            let [even, odd] = results[0].narrowed(results[1]).widened();
            results = [even.plus(simd.splat(0)), odd.plus(simd.splat(0))];
        }
        if self.has_non_finite || (doubts[0] | doubts[1]).any_negative() {
            let products = if self.has_non_finite { float_products(simd, a, b, part) } else { [simd.splat(0); 2] };
            for parity in 0..2 {
                overrule(simd, products[parity], c[parity], &mut results[parity], &mut doubts[parity]);
            }
        }
        results[0].store(&mut block[0], part);
        results[1].store(&mut block[1], part);
        doubts[0] | doubts[1]
    }

    /// A sum of units, as an f32 that is truncated. For an f16, a sticky bit makes a second rounding give what one
    /// alone would.
    #[inline(always)]
    fn truncated_sum<S: Simd>(self, simd: S, sum: S::Vector, unit: S::Vector) -> S::Vector {
        let units = sum.to_float_toward_zero();
        let result = units.times(unit);
        if self.is_narrow {
            result | (units.truncated().abs() - sum.abs()) >> 31
        } else {
            result & simd.splat(-1 << (23 - self.accumulation.result_bits))
        }
    }
}

/// Adds the scaled and truncated products of one value of two slabs to the sums of the even and the odd columns.
#[inline(always)]
pub(super) fn add_truncated_products<S: Simd>(
    simd: S,
    [a, b]: [&Row; 2],
    part: usize,
    scales: [S::Vector; 2],
    sums: &mut [S::Vector; 2],
) {
    let of_a = simd.load(a, part).spread();
    for parity in 0..2 {
        let mut terms = of_a;
        for (word, term) in terms.iter_mut().enumerate() {
            *term = term.times(simd.quad(b, 2 * word + parity)).times(scales[parity]).truncated();
        }
        sums[parity] = sums[parity] + ((terms[0] + terms[1]) + (terms[2] + terms[3]));
    }
}

/// The plain float sums of the products, for the even and the odd columns.
#[inline(always)]
pub(super) fn float_products<S: Simd>(simd: S, a: &[Slab], b: &[Slab], part: usize) -> [S::Vector; 2] {
    let mut sums = [[simd.splat(0); 2]; 2];
    for (a, b) in a.iter().zip(b) {
        for (value, sums) in sums.iter_mut().enumerate() {
            for (word, factor) in simd.load(&a[value], part).spread().into_iter().enumerate() {
                for (parity, sum) in sums.iter_mut().enumerate() {
                    *sum = factor.fused_multiply_add(simd.quad(&b[value], 2 * word + parity), *sum);
                }
            }
        }
    }
    [sums[0][0].plus(sums[1][0]), sums[0][1].plus(sums[1][1])]
}
