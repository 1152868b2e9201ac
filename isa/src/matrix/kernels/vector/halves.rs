//! The commonest product of all: an `m16n8k16` of f16 in one step, with f32 sums.
//!
//! The exponents of f16 fit a byte, so a word has those of both slabs. That halves the search for the largest.

use super::Block;
use super::slab::Slab;
use super::step::{BIAS, Step, exponents_of_c};
use crate::gpu::Accumulation;
use crate::lanes::Row;
use crate::matrix::mma::MmaInputs;
use crate::simd::{Simd, Vector};

/// What is added to the exponent field of a number that is not zero.
const NONZERO: i32 = 64;
/// The least sum of two such fields. A sum with a zero is less.
const LEAST_PRODUCT: i32 = 2 * (NONZERO + 1);
/// What a sum of two such fields has more than the exponent of the product.
const PRODUCT_BIAS: i32 = 2 * (NONZERO + 15);

/// Eight rows of A or the columns of B, unpacked, and kept for as long as instructions come with the same bits.
pub(super) struct Lines {
    given: [Row; 2],
    /// The values. The first slab has the exponents of both.
    slabs: [Slab; 2],
    has_non_finite: bool,
}

impl Default for Lines {
    fn default() -> Self {
        Self { given: [Row::ZERO; 2], slabs: [[Row::ZERO; 3]; 2], has_non_finite: false }
    }
}

impl Lines {
    #[inline(always)]
    fn update<S: Simd>(&mut self, simd: S, rows: [&Row; 2], is_b: bool) {
        let mut differences = simd.splat(0);
        for part in 0..S::PARTS {
            for (row, given) in rows.into_iter().zip(&self.given) {
                differences = differences | simd.load(row, part) ^ simd.load(given, part);
            }
        }
        if (differences | (simd.splat(0) - differences)).any_negative() {
            self.given = [*rows[0], *rows[1]];
            let arranged = if is_b { [simd.by_columns(rows[0]), simd.by_columns(rows[1])] } else { self.given };
            self.unpack(simd, &arranged);
        }
    }

    #[inline(always)]
    fn unpack<S: Simd>(&mut self, simd: S, rows: &[Row; 2]) {
        let mut non_finite = simd.splat(0);
        for part in 0..S::PARTS {
            let mut fields = [simd.splat(0); 2];
            for index in 0..2 {
                let words = simd.load(&rows[index], part);
                let [first, second] = words.widened();
                first.store(&mut self.slabs[index][0], part);
                second.store(&mut self.slabs[index][1], part);
                let magnitudes = words & simd.halves(0x7fff);
                let is_nonzero = (magnitudes + simd.halves(0x7fff)) >> (15 - NONZERO.ilog2()) & simd.halves(NONZERO);
                fields[index] = (magnitudes >> 10 & simd.halves(0x1f)).max_halves(simd.halves(1)) | is_nonzero;
                non_finite = non_finite | (magnitudes + simd.halves(0x400));
            }
            (fields[0] | fields[1] << 8).store(&mut self.slabs[0][2], part);
        }
        self.has_non_finite = (non_finite | non_finite << 16).any_negative();
    }
}

/// The biased exponents that the outputs of a part of a block are aligned to.
#[inline(always)]
fn find_exponents<S: Simd>(simd: S, [a, b]: [&Lines; 2], block: &Block, exponents: &mut Block, part: usize) {
    let of_a = simd.load(&a.slabs[0][2], part).spread();
    let of_b = &b.slabs[0][2];
    for parity in 0..2 {
        let first = (of_a[0] + simd.quad(of_b, parity)).max_bytes(of_a[1] + simd.quad(of_b, 2 + parity));
        let last = (of_a[2] + simd.quad(of_b, 4 + parity)).max_bytes(of_a[3] + simd.quad(of_b, 6 + parity));
        let four = first.max_bytes(last);
        let two = four.max_bytes(four << 16);
        let largest = two.max_bytes(two << 8) >> 24;
        let is_nonzero = (simd.splat(LEAST_PRODUCT - 1) - largest).sign_mask();
        let of_products = (largest + simd.splat(BIAS - PRODUCT_BIAS)) & is_nonzero;
        of_products
            .max(exponents_of_c(simd, simd.load(&block[parity], part), -126))
            .store(&mut exponents[parity], part);
    }
}

/// Fills `results`, and says whether they are exact. `lines` are the upper and the lower rows of A, and B.
#[inline(always)]
pub(super) fn multiply<S: Simd>(
    simd: S,
    accumulation: Accumulation,
    MmaInputs { registers, a, b, c, .. }: MmaInputs,
    lines: &mut [Lines; 3],
    results: &mut [Row],
) -> bool {
    let (Some(a), Some(b), Some(c)) = (a.first_chunk::<4>(), b.first_chunk::<2>(), c.first_chunk::<4>()) else {
        return false;
    };
    let [upper, lower, columns] = lines;
    upper.update(simd, [&registers[a[0]], &registers[a[2]]], false);
    lower.update(simd, [&registers[a[1]], &registers[a[3]]], false);
    columns.update(simd, [&registers[b[0]], &registers[b[1]]], true);
    let has_non_finite = upper.has_non_finite | lower.has_non_finite | columns.has_non_finite;
    let step = Step { accumulation, slabs_per_sum: 2, is_tf32: false, is_narrow: false, has_non_finite };
    let mut doubts = simd.splat(0);
    let mut exponents = [Row::ZERO; 2];
    for (index, block) in results[..4].as_chunks_mut().0.iter_mut().enumerate() {
        let rows = &lines[index];
        *block = [registers[c[2 * index]], registers[c[2 * index + 1]]];
        for part in 0..S::PARTS {
            find_exponents(simd, [rows, &lines[2]], block, &mut exponents, part);
        }
        for part in 0..S::PARTS {
            doubts = doubts | step.add_products(simd, [&rows.slabs, &lines[2].slabs], &exponents, block, part);
        }
    }
    !doubts.any_negative()
}
