//! The outputs in f64, with the errors that the arithmetic may make.
//!
//! The bounds are worst cases. A tensor core cuts each of a step's terms, and then their sum, to at least 23 bits below
//! the largest. So a sum of `k` products is off by at most `(k + 16) · 2⁻²³ · Σ|a·b|`, and `Σ|a·b| ≤ ‖a‖·‖b‖`. Ada's fp8
//! units keep only 13 bits, and make 18 cuts for 16 products.

use lanescope_sim::detail::{self, Detail, Difference, Mismatch};
use lanescope_sim::{Finding, Report, Type};
use rayon::prelude::*;

use super::attention::Attention;
use super::common::Major;
use super::gemm::Gemm;
use super::int4_gemm::{Int4Gemm, packing};
use crate::Result;

const SHOWN: usize = 4;
/// The rows of a product that one thread computes together.
const BLOCK_ROWS: usize = 16;
const F32_RULE: &str = "(K + 16) · 2⁻²³ · ‖a‖ · ‖b‖";
/// The products of one `wgmma` of fp8.
const FP8_STEP: usize = 32;
const FP8_UNIT: f64 = 1.0 / (1 << 13) as f64;

/// What a scenario's output should be.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Reference {
    /// Each element, in row-major order, computed in f64.
    pub values: Vec<f64>,
    /// How far each may be off.
    pub bounds: Vec<f64>,
    /// The formula of those bounds.
    pub rule: String,
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    // Separate sums let the compiler use vectors.
    let (a, a_rest) = a.as_chunks::<8>();
    let (b, b_rest) = b.as_chunks::<8>();
    let sums = a.iter().zip(b).fold([0.0; 8], |sums, (a, b)| std::array::from_fn(|i| sums[i] + a[i] * b[i]));
    a_rest.iter().zip(b_rest).map(|(a, b)| a * b).chain(sums).sum()
}

/// A subnormal is aligned as if it were the smallest normal number, so it counts as that.
fn smallest_normal(ty: Type) -> f64 {
    2f64.powi(if ty == Type::E4m3 { -6 } else { -14 })
}

fn norm(ty: Type, vector: &[f64]) -> f64 {
    let floor = smallest_normal(ty);
    vector.iter().map(|x| x.abs().max(floor).powi(2)).sum::<f64>().sqrt()
}

fn k_major(major: Major, matrix: Vec<f64>, depth: usize) -> Vec<f64> {
    if major == Major::K {
        return matrix;
    }
    let rows = matrix.len() / depth;
    let mut transposed = vec![0.0; matrix.len()];
    transposed.par_chunks_mut(BLOCK_ROWS * depth).enumerate().for_each(|(block, lines)| {
        for k in 0..depth {
            for (line, &value) in lines.chunks_mut(depth).zip(&matrix[k * rows + block * BLOCK_ROWS..]) {
                line[k] = value;
            }
        }
    });
    transposed
}

fn norms(ty: Type, matrix: &[f64], depth: usize) -> Vec<f64> {
    matrix.par_chunks(depth).map(|row| norm(ty, row)).collect()
}

impl Reference {
    /// A matrix of the value and the bound that `element` gives for each row and column.
    ///
    /// Blocks of rows are computed in parallel, each a column at a time. So their rows of A stay in the cache, and B
    /// passes through it once for each block.
    fn blocked([rows, columns]: [usize; 2], rule: &str, element: impl Fn(usize, usize) -> (f64, f64) + Sync) -> Self {
        let mut values = vec![0.0; rows * columns];
        let mut bounds = vec![0.0; rows * columns];
        let blocks = values.par_chunks_mut(BLOCK_ROWS * columns).zip(bounds.par_chunks_mut(BLOCK_ROWS * columns));
        blocks.enumerate().for_each(|(block, (values, bounds))| {
            for column in 0..columns {
                for (row, index) in (block * BLOCK_ROWS..).zip((column..values.len()).step_by(columns)) {
                    (values[index], bounds[index]) = element(row, column);
                }
            }
        });
        Self { values, bounds, rule: rule.into() }
    }

    /// `a · bᵀ` for K-major matrices, where each term is off by at most `unit`.
    fn product(ty: Type, [a, b]: [&[f64]; 2], depth: usize, unit: f64, rule: &str) -> Self {
        let [a_norms, b_norms] = [a, b].map(|matrix| norms(ty, matrix, depth));
        Self::blocked([a_norms.len(), b_norms.len()], rule, |row, column| {
            let value = dot(&a[row * depth..][..depth], &b[column * depth..][..depth]);
            (value, (depth + 16) as f64 * unit * a_norms[row] * b_norms[column])
        })
    }

    pub(super) fn gemm(gemm: &Gemm, ty: Type, arch: &str, [a, b]: [Vec<f64>; 2]) -> Self {
        let depth = gemm.extents[2] as usize;
        let (unit, rule) = match ty {
            Type::S8 => (0.0, "0"),
            Type::E4m3 | Type::E5m2 if arch == "sm_89" => (2f64.powi(-12), "(K + 16) · 2⁻¹² · ‖a‖ · ‖b‖"),
            _ => (2f64.powi(-23), F32_RULE),
        };
        Self::product(ty, [&k_major(gemm.majors[0], a, depth), &k_major(gemm.majors[1], b, depth)], depth, unit, rule)
    }

    /// A weight is its code less 8, times its scale, rounded to `ty`.
    pub(super) fn int4_gemm(gemm: &Int4Gemm, ty: Type, [a, codes, scales]: [Vec<f64>; 3]) -> Result<Self> {
        let [_, n, depth] = gemm.extents.map(|extent| extent as usize);
        let places = packing()?.offsets()?;
        let mut weights = vec![0.0; n * depth];
        weights.par_chunks_mut(depth).zip(codes.par_chunks(depth / 2)).enumerate().for_each(
            |(row, (weights, codes))| {
                for nibble in 0..depth {
                    let k = nibble - nibble % places.len() + places[nibble % places.len()] as usize;
                    let code = codes[nibble / 2] as u8 >> (4 * (nibble % 2)) & 15;
                    let exact = (f64::from(code) - 8.0) * scales[k / gemm.group as usize * n + row];
                    weights[k] = ty.nearest(exact).and_then(|bits| ty.number(bits)).unwrap_or(f64::NAN);
                }
            },
        );
        Ok(Self::product(ty, [&a, &weights], depth, 2f64.powi(-23), F32_RULE))
    }

    /// A `wgmma` of fp8 cuts its 32 products and the old sum to 13 bits below the largest of them, and then the new sum.
    /// A bound by norms would exceed the values themselves, so this one follows the partial sums.
    pub(super) fn fp8_wgmma(gemm: &Gemm, ty: Type, [a, b]: [Vec<f64>; 2], scales: Option<[Vec<f64>; 2]>) -> Self {
        let [m, n, depth] = gemm.extents.map(|extent| extent as usize);
        let steps = depth.div_ceil(FP8_STEP);
        let peak = |step: &[f64]| step.iter().fold(smallest_normal(ty), |peak, x| x.abs().max(peak));
        let [a_peaks, b_peaks] = [&a, &b].map(|matrix| {
            matrix.par_chunks(depth).flat_map_iter(|row| row.chunks(FP8_STEP).map(peak)).collect::<Vec<_>>()
        });
        let block = gemm.scale_block.map_or(depth, |block| block as usize);
        let blocks = depth.div_ceil(block);
        // The tensor cores add up this many terms, before those are scaled and added in f32.
        let run = if scales.is_some() { gemm.tile[2] as usize } else { depth };
        Self::blocked([m, n], "2⁻¹³ for each term of each wgmma, relative to the largest", |row, column| {
            let [a, b] = [&a[row * depth..][..depth], &b[column * depth..][..depth]];
            let [mut value, mut bound] = [0.0; 2];
            for first in (0..depth).step_by(run) {
                let [mut sum, mut error] = [0f64; 2];
                for start in (first..depth.min(first + run)).step_by(FP8_STEP) {
                    let end = depth.min(start + FP8_STEP);
                    let product = a_peaks[row * steps + start / FP8_STEP] * b_peaks[column * steps + start / FP8_STEP];
                    error += (FP8_STEP + 1) as f64 * FP8_UNIT * product.max(sum.abs() + error);
                    sum += dot(&a[start..end], &b[start..end]);
                    error += FP8_UNIT * (sum.abs() + error);
                }
                let scale = scales.as_ref().map_or(1.0, |[of_a, of_b]| {
                    of_a[row * blocks + first / block] * of_b[column / block * blocks + first / block]
                });
                value += scale * sum;
                bound += scale.abs() * error;
                bound += 2f64.powi(-23) * (value.abs() + bound + (scale * sum).abs());
            }
            (value, bound)
        })
    }

    /// The weights and the output are each rounded to `ty`, by `u`. An error `δ` in each exponent changes a normalised
    /// weight by `2δ`. The f32 arithmetic adds a few units for each key, and f16 has subnormals.
    pub(super) fn attention(attention: &Attention, ty: Type, [q, k, v]: [Vec<f64>; 3]) -> Self {
        let rows = attention.length as usize;
        let d = attention.head_size as usize;
        let (u, rounding) = if ty == Type::F16 { (2f64.powi(-11), "2⁻¹⁰") } else { (2f64.powi(-8), "2⁻⁷") };
        let scale = 1.0 / (d as f64).sqrt();
        let group = (attention.heads / attention.key_heads()) as usize;
        let starts: Vec<_> = attention.starts().into_iter().map(|start| start as usize).collect();
        let [behind, ahead] = attention.reach().map(|reach| reach.map_or(rows, |places| places as usize));
        let longest_keys: Vec<_> =
            k.par_chunks(rows * d).map(|k| k.chunks(d).map(|key| norm(ty, key)).fold(0.0, f64::max)).collect();
        let peaks: Vec<_> = v.par_chunks(rows * d).map(|v| v.iter().fold(0.0, |most, x| x.abs().max(most))).collect();
        let length = attention.longest() as f64;

        let mut values = vec![0.0; q.len()];
        let mut bounds = vec![0.0; q.len()];
        let outputs = values.par_chunks_mut(d).zip(bounds.par_chunks_mut(d));
        outputs.zip(q.par_chunks(d)).enumerate().for_each(|(index, ((values, bounds), query))| {
            let head = index / rows / group;
            let row = index % rows;
            let next = starts.partition_point(|&start| start <= row);
            let seen = starts[next - 1].max(row.saturating_sub(behind))..starts[next].min(row + ahead + 1);
            let [k, v] = [&k, &v].map(|all| all[(head * rows + seen.start) * d..][..seen.len() * d].chunks(d));
            let scores: Vec<_> = k.map(|key| scale * dot(query, key)).collect();
            let peak = scores.iter().copied().fold(f64::MIN, f64::max);
            let mut total = 0.0;
            for (weight, value) in scores.iter().map(|score| (score - peak).exp()).zip(v) {
                total += weight;
                for ((sum, magnitude), x) in values.iter_mut().zip(bounds.iter_mut()).zip(value) {
                    *sum += weight * x;
                    *magnitude += weight * x.abs();
                }
            }
            let delta = (d + 32) as f64 * 2f64.powi(-23) * scale * norm(ty, query) * longest_keys[head];
            let relative = 2.0 * u + 2.0 * delta + (length + 64.0) * 2f64.powi(-22);
            let subnormal = 2f64.powi(-24) * (1.0 + length * peaks[head]);
            for (sum, magnitude) in values.iter_mut().zip(bounds) {
                *sum /= total;
                *magnitude = relative * *magnitude / total + subnormal;
            }
        });
        Self { values, bounds, rule: format!("{rounding} · Σ p·|v| and the errors of f32") }
    }

    /// Adds a `mismatch`, or a note on how much of the bound is used.
    pub(super) fn judge(&self, name: &str, shape: &[u64], actual: &[f64], report: &mut Report) {
        let error = |i: usize| (actual[i] - self.values[i]).abs();
        let share = |i: usize| if error(i) == 0.0 { 0.0 } else { (error(i) / self.bounds[i]).min(f64::INFINITY) };
        let indices = 0..actual.len();
        let rule = &self.rule;
        let outside = || indices.clone().filter(|&i| share(i) > 1.0);
        let count = outside().count();
        if count == 0 {
            let largest = |measure: &dyn Fn(usize) -> f64| indices.clone().map(measure).fold(0.0, f64::max);
            let error = largest(&error);
            let share = 100.0 * largest(&share);
            report.notes.push(match error {
                0.0 => format!("`{name}` equals the f64 reference"),
                _ => format!(
                    "`{name}` is off the f64 reference by at most {error:.1e}, and {share:.1}% of the bound {rule}"
                ),
            });
            return;
        }
        let describe = |i: usize| {
            let place = (0..shape.len()).map(|axis| i as u64 / shape[axis + 1..].iter().product::<u64>() % shape[axis]);
            let [actual, expected, bound] = [actual[i], self.values[i], self.bounds[i]];
            Difference {
                element: format!("{name}{:?}", place.collect::<Vec<_>>()),
                actual: format!("{actual:.6}"),
                expected: format!("{expected:.6} ± {bound:.1e}"),
            }
        };
        let mismatch = Mismatch {
            tensor: name.into(),
            reference: detail::Reference::F64 { bound: rule.clone() },
            compared: actual.len() as u64,
            differing: count as u64,
            examples: outside().take(SHOWN).map(describe).collect(),
        };
        report.findings.push(Finding::new(Detail::Mismatch(mismatch), Vec::new()));
    }
}
