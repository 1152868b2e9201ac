//! Products of f64 that round to nearest. Each output is a chain of the host's fused multiply-adds.
//!
//! All forms consist of 8×8×4 parts. In each, lane `4i + k` has `A[i, k]` and lane `4j + k` has `B[k, j]`. Lane
//! `4i + t` has `C[i, 2t]` and `C[i, 2t + 1]`, as two values.

use crate::lanes::{LANES, Registers, Row, Slot};
use crate::matrix::mma::MmaInputs;
use crate::simd::{Kernel, Simd};

/// The k of a part, and the lanes of a row.
const QUAD: usize = 4;

/// One value of each lane.
type Values = [f64; LANES];

#[inline(always)]
fn read(registers: &Registers, slots: &[Slot], value: usize) -> Values {
    let low = &registers[slots[2 * value]];
    let high = &registers[slots[2 * value + 1]];
    let mut values = [0.0; LANES];
    for (lane, value) in values.iter_mut().enumerate() {
        *value = f64::from_bits(u64::from(low[lane]) | u64::from(high[lane]) << 32);
    }
    values
}

/// Adds the products of one part to the sums of the even and of the odd columns.
#[inline(always)]
fn add_part(sums: &mut [Values; 2], a: &Values, b: &Values) {
    for (parity, sums) in sums.iter_mut().enumerate() {
        let mut factors = [[0.0; QUAD]; QUAD];
        for (k, factors) in factors.iter_mut().enumerate() {
            for (t, factor) in factors.iter_mut().enumerate() {
                *factor = b[QUAD * (2 * t + parity) + k];
            }
        }
        for (sums, row) in sums.as_chunks_mut::<QUAD>().0.iter_mut().zip(a.as_chunks::<QUAD>().0) {
            for k in 0..QUAD {
                for t in 0..QUAD {
                    sums[t] = row[k].mul_add(factors[k][t], sums[t]);
                }
            }
        }
    }
}

/// Fills `results`, and says whether they are exact. A NaN is not, since the host picks its bits in another way.
pub(in crate::matrix) struct Product<'a> {
    pub(in crate::matrix) operands: MmaInputs<'a>,
    pub(in crate::matrix) results: &'a mut [Row],
}

impl Kernel for Product<'_> {
    type Output = bool;

    #[inline(always)]
    fn run<S: Simd>(self, _: S) -> bool {
        let MmaInputs { registers, a, b, c, .. } = self.operands;
        let halves = c.len() / 4;
        let mut has_nan = false;
        for (half, results) in (0..halves).zip(self.results.as_chunks_mut::<4>().0) {
            let mut sums = [read(registers, c, 2 * half), read(registers, c, 2 * half + 1)];
            for part in 0..b.len() / 2 {
                add_part(&mut sums, &read(registers, a, part * halves + half), &read(registers, b, part));
            }
            for (sums, [low, high]) in sums.iter().zip(results.as_chunks_mut().0) {
                has_nan |= sums.iter().fold(false, |has_nan, sum| has_nan | sum.is_nan());
                *low = Row::from_fn(|lane| sums[lane].to_bits() as u32);
                *high = Row::from_fn(|lane| (sums[lane].to_bits() >> 32) as u32);
            }
        }
        !has_nan
    }
}
