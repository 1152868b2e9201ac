//! The online softmax of attention, on the accumulators of its two products.

use lanescope_layout::{Layout, Operand, TiledMma};
use lanescope_sim::Type;

use super::attention::Attention;
use super::fault::{FaultInjector, INFINITE_MAXIMUM, MISSING_RESCALE};
use crate::Result;
use crate::builder::{Kernel, Reduction, Tensor};

pub(super) const SOURCE: (&str, &str) = (file!(), include_str!("softmax.rs"));

/// The maximum of a row that has seen no key yet. It is finite, so that a masked score less it is no NaN.
const NO_MAXIMUM: f32 = -1e30;

/// The registers of one thread.
pub(super) struct Softmax<'a> {
    mma: &'a TiledMma,
    injector: &'a FaultInjector,
    /// What turns a score into a power of two.
    scale: f32,
    /// The accumulators of `Q · Kᵀ`, which become the weights.
    pub(super) scores: Tensor,
    /// The weights, rounded to the type of V.
    pub(super) weights: Tensor,
    /// The accumulators of the weights times V.
    pub(super) sums: Tensor,
    result: Tensor,
    row_max: Tensor,
    row_sum: Tensor,
    reduced: Tensor,
    rescale: Tensor,
}

impl<'a> Softmax<'a> {
    /// Declares the registers, and sets them as for no keys.
    pub(super) fn new(
        k: &mut Kernel,
        attention: &Attention,
        ty: Type,
        mma: &'a TiledMma,
        injector: &'a FaultInjector,
    ) -> Result<Self> {
        let Attention { head_size: d, tile: [queries, keys], .. } = *attention;
        let mut fragment = |name, ty, columns| k.fragment(name, ty, mma, Operand::C, [queries, columns]);
        let scores = fragment("scores", Type::F32, keys)?;
        let weights = fragment("weights", ty, keys)?;
        let sums = fragment("sums", Type::F32, d)?;
        let result = fragment("result", ty, d)?;
        let rows = Layout::column_major(scores.as_matrix(mma)?.extents()[0])?;
        let mut row = |name| k.registers(name, Type::F32, &rows);
        let row_max = row("peak")?;
        let row_sum = row("total")?;
        let reduced = row("latest")?;
        let rescale = row("fade")?;

        k.assign(&sums, 0.0)?;
        k.assign(&row_sum, 0.0)?;
        let is_finite = attention.window.is_some() && !injector.injects(&INFINITE_MAXIMUM);
        k.assign(&row_max, if is_finite { NO_MAXIMUM } else { f32::NEG_INFINITY })?;
        let scale = (std::f64::consts::LOG2_E / (d as f64).sqrt()) as f32;
        Ok(Self { mma, injector, scale, scores, weights, sums, result, row_max, row_sum, reduced, rescale })
    }

    /// Turns each score into its weight: exp2 of the score less its row's maximum so far.
    pub(super) fn weigh(&self, k: &mut Kernel) -> Result<()> {
        let Self { mma, scale, row_max, row_sum, reduced, rescale, .. } = self;
        let scores = self.scores.as_matrix(mma)?;
        k.reduce_rows(reduced, Reduction::Max, &scores, mma)?;
        k.assign(reduced, (reduced * *scale).max(row_max))?;
        k.assign(rescale, (row_max - reduced).exp2())?;
        k.assign(row_max, reduced)?;
        k.assign(&scores, scores.value().mul_add(*scale, -row_max).exp2())?;
        k.reduce_rows(reduced, Reduction::Sum, &scores, mma)?;
        k.assign(row_sum, row_sum.value().mul_add(rescale, reduced))
    }

    /// Makes the earlier sums relative to the new maximum.
    pub(super) fn rescale_sums(&self, k: &mut Kernel) -> Result<()> {
        let sums = self.sums.as_matrix(self.mma)?;
        if self.injector.injects(&MISSING_RESCALE) { Ok(()) } else { k.assign(&sums, &sums * &self.rescale) }
    }

    /// Returns the fragment of the output.
    pub(super) fn normalise(&self, k: &mut Kernel) -> Result<&Tensor> {
        let sums = self.sums.as_matrix(self.mma)?;
        k.assign(&self.result.as_matrix(self.mma)?, &sums * self.row_sum.value().recip())?;
        Ok(&self.result)
    }
}
