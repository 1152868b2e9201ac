//! The outputs in f64, with the errors that the arithmetic may make.
//!
//! The bounds are worst cases. A tensor core cuts each of a step's terms, and then their sum, to at least 23 bits below
//! the largest. So a sum of `k` products is off by at most `(k + 16) · 2⁻²³ · Σ|a·b|`, and `Σ|a·b| ≤ ‖a‖·‖b‖`. Ada's fp8
//! units keep only 13 bits, and make 18 cuts for 16 products.

use lanescope_sim::detail::{self, Detail, Difference, Mismatch};
use lanescope_sim::{Finding, Report, Type};

use super::attention::Attention;
use super::common::Major;
use super::gemm::Gemm;

const SHOWN: usize = 4;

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
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<8>(), b.as_chunks::<8>());
    let sums = a.iter().zip(b).fold([0.0; 8], |sums, (a, b)| std::array::from_fn(|i| sums[i] + a[i] * b[i]));
    a_rest.iter().zip(b_rest).map(|(a, b)| a * b).chain(sums).sum()
}

/// A subnormal is aligned as if it were the smallest normal number, so it counts as that.
fn norm(ty: Type, vector: &[f64]) -> f64 {
    let floor = 2f64.powi(if ty == Type::E4m3 { -6 } else { -14 });
    vector.iter().map(|x| x.abs().max(floor).powi(2)).sum::<f64>().sqrt()
}

fn k_major(major: Major, matrix: Vec<f64>, depth: usize) -> Vec<f64> {
    let (size, other) = (matrix.len(), matrix.len() / depth);
    if major == Major::K { matrix } else { (0..size).map(|i| matrix[i % depth * other + i / depth]).collect() }
}

impl Reference {
    pub(super) fn gemm(gemm: &Gemm, ty: Type, arch: &str, [a, b]: [Vec<f64>; 2]) -> Self {
        let depth = gemm.extents[2] as usize;
        let (a, b) = (k_major(gemm.majors[0], a, depth), k_major(gemm.majors[1], b, depth));
        let (unit, rule) = match ty {
            Type::S8 => (0.0, "0"),
            Type::E4m3 | Type::E5m2 if arch == "sm_89" => (2f64.powi(-12), "(K + 16) · 2⁻¹² · ‖a‖ · ‖b‖"),
            _ => (2f64.powi(-23), "(K + 16) · 2⁻²³ · ‖a‖ · ‖b‖"),
        };
        let columns: Vec<_> = b.chunks(depth).map(|column| (column, norm(ty, column))).collect();
        let rows = a.chunks(depth).map(|row| (row, (depth + 16) as f64 * unit * norm(ty, row)));
        let elements = rows.flat_map(|(a, scale)| columns.iter().map(move |(b, norm)| (dot(a, b), scale * norm)));
        let (values, bounds) = elements.unzip();
        Self { values, bounds, rule: rule.into() }
    }

    /// The weights and the output are each rounded to `ty`, by `u`. An error `δ` in each exponent changes a normalised
    /// weight by `2δ`. The f32 arithmetic adds a few units for each key, and f16 has subnormals.
    pub(super) fn attention(attention: &Attention, ty: Type, [q, k, v]: [Vec<f64>; 3]) -> Self {
        let (length, d) = (attention.length as usize, attention.head_size as usize);
        let (u, rounding) = if ty == Type::F16 { (2f64.powi(-11), "2⁻¹⁰") } else { (2f64.powi(-8), "2⁻⁷") };
        let (scale, mut values, mut bounds) = (1.0 / (d as f64).sqrt(), Vec::new(), Vec::new());
        for ((q, k), v) in q.chunks(length * d).zip(k.chunks(length * d)).zip(v.chunks(length * d)) {
            let longest = k.chunks(d).map(|key| norm(ty, key)).fold(0.0, f64::max);
            let subnormal = 2f64.powi(-24) * (1.0 + length as f64 * v.iter().fold(0.0, |most, x| x.abs().max(most)));
            for (row, query) in q.chunks(d).enumerate() {
                let keys = k.chunks(d).take(if attention.is_causal { row + 1 } else { length });
                let scores: Vec<_> = keys.map(|key| scale * dot(query, key)).collect();
                let peak = scores.iter().copied().fold(f64::MIN, f64::max);
                let (mut total, mut sums) = (0.0, vec![(0.0, 0.0); d]);
                for (weight, value) in scores.iter().map(|score| (score - peak).exp()).zip(v.chunks(d)) {
                    total += weight;
                    sums.iter_mut().zip(value).for_each(|(it, x)| *it = (it.0 + weight * x, it.1 + weight * x.abs()));
                }
                let delta = (d + 32) as f64 * 2f64.powi(-23) * scale * norm(ty, query) * longest;
                let relative = 2.0 * u + 2.0 * delta + (length + 64) as f64 * 2f64.powi(-22);
                values.extend(sums.iter().map(|(sum, _)| sum / total));
                bounds.extend(sums.iter().map(|(_, magnitude)| relative * magnitude / total + subnormal));
            }
        }
        Self { values, bounds, rule: format!("{rounding} · Σ p·|v| and the errors of f32") }
    }

    /// Adds a `mismatch`, or a note on how much of the bound is used.
    pub(super) fn judge(&self, name: &str, shape: &[u64], actual: &[f64], report: &mut Report) {
        let error = |i: usize| (actual[i] - self.values[i]).abs();
        let share = |i: usize| if error(i) == 0.0 { 0.0 } else { (error(i) / self.bounds[i]).min(f64::INFINITY) };
        let (indices, rule) = (0..actual.len(), &self.rule);
        let outside = || indices.clone().filter(|&i| share(i) > 1.0);
        let count = outside().count();
        if count == 0 {
            let largest = |measure: &dyn Fn(usize) -> f64| indices.clone().map(measure).fold(0.0, f64::max);
            let (error, share) = (largest(&error), 100.0 * largest(&share));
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
        let finding = Finding::new(Detail::Mismatch(mismatch), Vec::new());
        report.findings.push(finding);
    }
}
