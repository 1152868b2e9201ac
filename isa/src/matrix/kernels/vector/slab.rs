//! A register of floats, taken apart into f32 values and exponents.

use super::operand::{Source, Traits};
use crate::float::Format;
use crate::lanes::Row;
use crate::matrix::forms::Sum;
use crate::matrix::kernels::plan::{Plan, WordHalf};
use crate::simd::{Simd, Vector};
use crate::types::Type::{self, *};

/// What is added to the exponent field of a number that is not zero. That keeps the products of zeros far below all
/// others.
pub(super) const NONZERO_BIAS: i32 = 2048;
/// The exponent from which on a sum of products could overflow f32.
const LARGE: i32 = 60;
/// The largest magnitude of a scale's exponent that leaves any element a normal f32.
const MAX_SCALE: i32 = 100;

/// Up to two values of each word of a register: as f32, the first and the second, and then their biased exponents as
/// halves. A tf32 has no second.
pub(super) type Slab = [Row; 3];

/// The rows that the slabs of eight lines take.
pub(super) fn rows(plan: &Plan) -> usize {
    3 * plan.slabs.len()
}

/// Two floats of a byte each, from one half of each word, as f16 with the same exponent fields.
#[inline(always)]
fn bytes_as_f16<S: Simd>(simd: S, words: S::Vector, ty: Type, format: Format, half: WordHalf) -> S::Vector {
    let bytes = words >> (16 * half as u32 + ty.padding());
    let pair = bytes & simd.splat(0xff) | (bytes & simd.splat(0xff00)) << 8;
    let magnitudes = pair & simd.halves(format.nan() as i32);
    let signs = (pair & simd.halves(format.sign() as i32)) << (15 - format.sign().ilog2());
    let is_nan = (magnitudes + simd.halves(1)) & simd.halves(if ty == E4m3 { 0x80 } else { 0 });
    signs | magnitudes << (Format::F16.fraction_bits - format.fraction_bits) | ((is_nan << 8) - (is_nan << 3))
}

/// Unpacks the eight lines with that index, in the order of [`Plan::slabs`].
#[inline(always)]
pub(super) fn unpack<S: Simd>(
    simd: S,
    source: Source,
    lines: usize,
    words: &[Row],
    rows: &mut [Row],
    traits: &mut Traits,
) {
    let ty = source.ty();
    let format = ty.format().unwrap_or(Format::F16);
    let least = if matches!(source.plan.sum, Sum::Steps(_)) { format } else { Format::F16 }.min_exponent();
    let mut reader = Reader::new(simd, least);
    let slabs = source.plan.slabs.iter().zip(rows.as_chunks_mut().0);
    if ty.bits() > 8 {
        for (&(k, _), slab) in slabs {
            reader.read(ty, &words[k], slab);
        }
    } else {
        let scales = source.scales(simd, lines).unwrap_or(Row::splat(127));
        let rebias = simd.splat(format.min_exponent() - Format::F16.min_exponent());
        let mut inexact = simd.splat(0);
        for (&(k, half), slab) in slabs {
            for part in 0..S::PARTS {
                let halves = bytes_as_f16(simd, simd.load(&words[k], part), ty, format, half);
                let code = simd.load(&scales, part);
                let is_nan = (simd.splat(254) - code).sign_mask();
                let is_extreme = (simd.splat(MAX_SCALE) - (code - simd.splat(127)).abs()).sign_mask();
                inexact = inexact | (simd.splat(0) - (halves & simd.halves(0x7fff))) & is_extreme.without(is_nan);
                let scale = is_extreme.select(simd.splat(127), code);
                let factor = (scale + rebias) << 23 | is_nan;
                let [first, second] = halves.widened();
                reader.least = (scale + simd.splat(least)) | (scale + simd.splat(least)) << 16;
                reader.store([first.times(factor), second.times(factor)], false, slab, part);
            }
        }
        traits.is_supported &= !inexact.any_negative();
    }
    reader.note(traits);
}

/// Makes slabs, and notes what it has seen.
struct Reader<S: Simd> {
    simd: S,
    /// The exponent field that subnormals have as f32, in both halves.
    least: S::Vector,
    /// A half has its sign bit set once it has seen an infinity or a NaN.
    non_finite: S::Vector,
    /// The largest finite magnitudes as bf16, with their exponents raised by one.
    peak: S::Vector,
}

impl<S: Simd> Reader<S> {
    /// Subnormals count with the exponent `least`.
    #[inline(always)]
    fn new(simd: S, least: i32) -> Self {
        Self { simd, least: simd.halves(127 + least), non_finite: simd.splat(0), peak: simd.splat(0) }
    }

    /// Reads a register of f16, bf16 or tf32.
    #[inline(always)]
    fn read(&mut self, ty: Type, words: &Row, slab: &mut Slab) {
        let simd = self.simd;
        for part in 0..S::PARTS {
            let words = simd.load(words, part);
            let values = match ty {
                F16 => words.widened(),
                Bf16 => [words << 16, words & simd.splat(!0xffff)],
                _ => [words & simd.splat(!0x1fff), simd.splat(0)],
            };
            self.store(values, ty == Tf32, slab, part);
        }
    }

    #[inline(always)]
    fn note(&self, traits: &mut Traits) {
        let large = self.peak + self.simd.halves(0x8000 - ((127 + LARGE + 1) << 7));
        traits.has_non_finite |= (self.non_finite | self.non_finite << 16).any_negative();
        traits.has_large |= (large | large << 16).any_negative();
    }

    #[inline(always)]
    fn store(&mut self, [first, second]: [S::Vector; 2], is_tf32: bool, slab: &mut Slab, part: usize) {
        let simd = self.simd;
        // These bf16 have the exponents of the values, and are zeros only where those are.
        let mut magnitudes = (first >> 16 | second & simd.splat(!0xffff)) & simd.halves(0x7fff);
        if is_tf32 {
            magnitudes = magnitudes | (simd.splat(0) - (first & simd.splat(0xffff))) >> 31;
        }
        let fields = (magnitudes >> 7 & simd.halves(0xff)).max_halves(self.least);
        let is_nonzero = (magnitudes + simd.halves(0x7fff)) & simd.halves(0x8000);
        let raised = magnitudes + simd.halves(0x80);
        self.non_finite = self.non_finite | raised;
        self.peak = self.peak.max_halves(raised);
        first.store(&mut slab[0], part);
        second.store(&mut slab[1], part);
        (fields | is_nonzero >> (15 - NONZERO_BIAS.ilog2())).store(&mut slab[2], part);
    }
}
