//! Products of f64 that round to nearest. Each output is a chain of the host's fused multiply-adds.

use crate::lanes::Row;
use crate::matrix::kernels::scalar::Reference;
use crate::matrix::mma::MmaInputs;
use crate::matrix::operands::fragment::Matrix;
use crate::simd::vectorized;

/// The columns of every such form, and the most rows and k.
const COLUMNS: usize = 8;
const MAX_SIDE: usize = 16;

/// Fills `results`, and says whether they are exact. A NaN is not, since the host picks its bits in another way.
pub(in crate::matrix) fn multiply(reference: &Reference, operands: MmaInputs, results: &mut [Row]) -> bool {
    let MmaInputs { registers, a, b, c, .. } = operands;
    let (rows, depth) = (reference.a.rows, reference.a.columns);
    vectorized(
        #[inline(always)]
        || {
            let value = |matrix: &Matrix, slots: &[_], element: usize| {
                let (lane, value) = matrix.holders[element];
                f64::from_bits(registers.pair(&slots[2 * value..], lane))
            };
            let mut columns = [[0.0; COLUMNS]; MAX_SIDE];
            for (k, factors) in columns[..depth].iter_mut().enumerate() {
                *factors = std::array::from_fn(|column| value(&reference.b, b, column * depth + k));
            }
            let mut has_nan = false;
            for row in 0..rows {
                let mut sums: [f64; COLUMNS] =
                    std::array::from_fn(|column| value(&reference.c, c, row * COLUMNS + column));
                for (k, factors) in columns[..depth].iter().enumerate() {
                    let factor = value(&reference.a, a, row * depth + k);
                    for (sum, other) in sums.iter_mut().zip(factors) {
                        *sum = factor.mul_add(*other, *sum);
                    }
                }
                for (sum, &(lane, value)) in sums.iter().zip(&reference.d.holders[row * COLUMNS..]) {
                    has_nan |= sum.is_nan();
                    results[2 * value][lane] = sum.to_bits() as u32;
                    results[2 * value + 1][lane] = (sum.to_bits() >> 32) as u32;
                }
            }
            !has_nan
        },
    )
}
