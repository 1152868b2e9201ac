//! Block-scaled products of e2m1: see [`Sum::Groups`](crate::matrix::Sum::Groups).
//!
//! Twice an e2m1 is a small integer, so the sum of a group is one too. The step that adds the scaled sums keeps 35
//! bits, so its integers have two words: the lowest [`LOW_BITS`] bits, and the rest.

use super::Block;
use super::operand::{Source, Unpacked};
use super::step::{BIAS, exponents_of_c, is_outside, overrule};
use crate::lanes::Row;
use crate::matrix::kernels::plan::Plan;
use crate::matrix::kernels::scalar::OF_GROUPS;
use crate::matrix::mma::MmaInputs;
use crate::simd::{Simd, Vector};
use crate::types::Type;

const GROUPS: usize = OF_GROUPS.products;
const LOW_BITS: u32 = 20;
/// The kept bits that lie in the high word.
const HIGH_BITS: i32 = OF_GROUPS.kept_bits - LOW_BITS as i32;
/// The fraction bits of a scaled sum: one of each element, and three of each scale.
const FRACTION_BITS: i32 = 8;
/// The range of a step's exponent in which its result is zero or a normal f32.
const SAFE_EXPONENTS: (i32, i32) = (-90, 110);

/// A register: four rows with a pair of doubled elements from each word, and one with a bit for each element that is
/// not zero.
type Nibbles = [Row; 5];

/// Eight lines have a row for the significands of their scales, one for the biased exponents of those, and then their
/// registers.
pub(super) fn rows(slabs: usize) -> usize {
    2 + 5 * slabs
}

/// Unpacks the eight lines with that index. Gives false if a scale is a NaN.
#[inline(always)]
pub(super) fn unpack<S: Simd>(simd: S, source: Source, lines: usize, words: &[Row], rows: &mut [Row]) -> bool {
    let (Some(scaling), Some(codes)) = (source.plan.scaling, source.scales(simd, lines)) else { return false };
    let mut is_nan = simd.splat(0);
    for part in 0..S::PARTS {
        let nan = if scaling.ty == Type::Ue8m0 { 0xff } else { 0x7f };
        let code = simd.load(&codes, part) & simd.splat(nan);
        let (significand, exponent) = if scaling.ty == Type::Ue8m0 {
            (simd.splat(8), code + simd.splat(BIAS / 2 - 127))
        } else {
            let field = (code >> 3).max(simd.splat(1));
            let is_nonzero = (simd.splat(0) - code).sign_mask();
            (code + simd.splat(8) - (field << 3), (field + simd.splat(BIAS / 2 - 7)) & is_nonzero)
        };
        is_nan = is_nan | (simd.splat(nan - 1) - code);
        significand.to_float().store(&mut rows[0], part);
        exponent.store(&mut rows[1], part);
    }
    let registers: &mut [Nibbles] = rows[2..].as_chunks_mut().0;
    for (words, nibbles) in words.iter().zip(registers) {
        for part in 0..S::PARTS {
            let words = simd.load(words, part);
            for (pair, row) in nibbles[..4].iter_mut().enumerate() {
                doubled(simd, words >> (4 * pair as u32)).store(row, part);
            }
            ((words | words >> 1 | words >> 2) & simd.halves(0x1111)).store(&mut nibbles[4], part);
        }
    }
    !is_nan.any_negative()
}

/// Twice the e2m1 at the low end of each half. The magnitudes 0 to 7 stand for 0, 1, 2, 3, 4, 6, 8 and 12.
#[inline(always)]
fn doubled<S: Simd>(simd: S, halves: S::Vector) -> S::Vector {
    let code = halves & simd.halves(7);
    let magnitude = code + code.max_halves(simd.halves(4)) + (code.max_halves(simd.halves(6)) << 1) - simd.halves(16);
    let is_negative = simd.splat(0).sub_halves(halves >> 3 & simd.halves(1));
    (magnitude ^ is_negative).sub_halves(is_negative)
}

/// Fills the blocks, and says whether they are exact.
#[inline(always)]
pub(super) fn multiply<S: Simd>(
    simd: S,
    plan: &Plan,
    operands: MmaInputs,
    [a, b]: &[Unpacked; 2],
    blocks: &mut [Block],
) -> bool {
    let mut doubts = simd.splat(0);
    for ((&(rows, columns), block), c) in plan.blocks.iter().zip(blocks).zip(operands.c.as_chunks::<2>().0) {
        let (a, b) = (a.lines(rows), b.lines(columns));
        for part in 0..S::PARTS {
            let (sums, nonzero) = sums_of_groups(simd, a[2..].as_chunks().0, b[2..].as_chunks().0, part);
            let significands = simd.load(&a[0], part).spread();
            let exponents = simd.load(&a[1], part).spread();
            for parity in 0..2 {
                let mut terms = [(simd.splat(0), simd.splat(0)); GROUPS];
                for (group, term) in terms.iter_mut().enumerate() {
                    let scale = significands[group].times(simd.quad(&b[0], 2 * group + parity));
                    let exponent = exponents[group] + simd.quad(&b[1], 2 * group + parity);
                    let has_product = (simd.splat(0) - nonzero[group][parity]).sign_mask();
                    *term = (sums[group][parity].to_float().times(scale), exponent & has_product);
                }
                let (result, doubt) = step(simd, terms, simd.load(&operands.registers[c[parity]], part));
                result.store(&mut block[parity], part);
                doubts = doubts | doubt;
            }
        }
    }
    !doubts.any_negative()
}

/// For each group, a vector for the even columns and one for the odd.
type ByGroup<S> = [[<S as Simd>::Vector; 2]; GROUPS];

/// The sums in quarters, and a bit for each product that is not zero. A group has two words, or four if A is sparse.
#[inline(always)]
fn sums_of_groups<S: Simd>(simd: S, a: &[Nibbles], b: &[Nibbles], part: usize) -> (ByGroup<S>, ByGroup<S>) {
    let [mut sums, mut nonzero] = [[[simd.splat(0); 2]; GROUPS]; 2];
    for (register, (of_a, of_b)) in a.iter().zip(b).enumerate() {
        let mut by_word = [[simd.splat(0); 2]; 4];
        for (a, b) in of_a[..4].iter().zip(of_b) {
            for (word, factor) in simd.load(a, part).spread().into_iter().enumerate() {
                for (parity, sum) in by_word[word].iter_mut().enumerate() {
                    *sum = *sum + factor.dot_halves(simd.quad(b, 2 * word + parity));
                }
            }
        }
        for (word, bits) in simd.load(&of_a[4], part).spread().into_iter().enumerate() {
            let group = if a.len() == GROUPS { register } else { 2 * register + word / 2 } % GROUPS;
            for parity in 0..2 {
                sums[group][parity] = sums[group][parity] + by_word[word][parity];
                nonzero[group][parity] = nonzero[group][parity] | bits & simd.quad(&of_b[4], 2 * word + parity);
            }
        }
    }
    (sums, nonzero)
}

/// Adds terms, each a significand and a biased exponent, to C. The second vector has its sign bits set where the first
/// may be wrong.
#[inline(always)]
fn step<S: Simd>(simd: S, terms: [(S::Vector, S::Vector); GROUPS], c: S::Vector) -> (S::Vector, S::Vector) {
    let mut largest = exponents_of_c(simd, c, -126);
    for (_, exponent) in terms {
        largest = largest.max(exponent);
    }
    let mut doubt = is_outside(simd, largest, SAFE_EXPONENTS);
    let largest = largest.max(simd.splat(BIAS + SAFE_EXPONENTS.0));
    let unit = (largest - simd.splat(BIAS + HIGH_BITS)) << 23;
    let [mut high, mut low] = split(simd, c.times(simd.float(1.0) - unit));
    for (significand, exponent) in terms {
        // A term that lies further down is truncated to zero.
        let shift = (exponent - largest).max(simd.splat(-100)) + simd.splat(127 + HIGH_BITS - FRACTION_BITS);
        let words = split(simd, significand.times(shift << 23));
        (high, low) = (high + words[0], low + words[1]);
    }
    let [high, low] = carried(simd, high, low);
    let sign = high.sign_mask();
    let [high, low] = carried(simd, (high ^ sign) - sign, (low ^ sign) - sign);

    // The error of a sum of two floats is exact, and its sign says whether the sum was rounded up.
    let whole = high.to_float_toward_zero();
    let fraction = low.to_float().times(simd.float(1.0 / (1 << LOW_BITS) as f32));
    let nearest = whole.plus(fraction);
    let error = fraction.plus(nearest.fused_multiply_add(simd.float(-1.0), whole));
    let mut result = (nearest + error.sign_mask()).times(simd.float(1.0) + unit) | sign & simd.splat(i32::MIN);
    if doubt.any_negative() {
        overrule(simd, simd.splat(0), c, &mut result, &mut doubt);
    }
    (result, doubt)
}

/// The whole part of a float and the first [`LOW_BITS`] of its fraction, both with its sign.
#[inline(always)]
fn split<S: Simd>(simd: S, value: S::Vector) -> [S::Vector; 2] {
    let whole = value.truncated();
    let fraction = whole.to_float().fused_multiply_add(simd.float(-1.0), value);
    [whole, fraction.times(simd.float((1 << LOW_BITS) as f32)).truncated()]
}

/// The same number with a low word that is not negative, and has no more than its bits.
#[inline(always)]
fn carried<S: Simd>(simd: S, high: S::Vector, low: S::Vector) -> [S::Vector; 2] {
    [high + low.signed_shr(LOW_BITS), low & simd.splat((1 << LOW_BITS) - 1)]
}
