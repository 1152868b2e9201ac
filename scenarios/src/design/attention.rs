//! `O = softmax(Q · Kᵀ / √d) · V`, a tile of keys at a time, with an online softmax.

use lanescope_layout::{Layout, Operand};
use lanescope_sim::Type;

use super::common::{CommonSettings, Major, require_size, tile_count};
use super::fault::{FaultInjector, WRONG_SCORE_REPACK, swap_a1_and_a2};
use super::pipeline::pipeline;
use super::staging::Staging;
use crate::builder::{Int, Kernel, Program, Reduction};
use crate::{Result, refuse};

pub(super) const SOURCE: (&str, &str) = (file!(), include_str!("attention.rs"));

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Attention {
    pub(super) length: i64,
    pub(super) heads: i64,
    pub(super) head_size: i64,
    pub(super) is_causal: bool,
    /// The queries of one block, and the keys of one step.
    pub(super) tile: [i64; 2],
}

impl Default for Attention {
    fn default() -> Self {
        Self { length: 256, heads: 2, head_size: 64, is_causal: false, tile: [64, 64] }
    }
}

impl Attention {
    pub(super) fn build(&self, common: &CommonSettings, injector: &FaultInjector) -> Result<Program> {
        let Self { length, heads, head_size: d, is_causal, tile: [queries, keys] } = self.clone();
        let ty = common.ty;
        if !matches!(ty, Type::F16 | Type::Bf16) {
            refuse!("attention takes f16 or bf16: only those let scores become operand A within their lane");
        }
        if common.warps[1] > 1 {
            refuse!("attention's warps must all lie along M, so that each row of scores stays within one warp");
        }
        let mma = common.tiled_mma(&[[queries, keys, d], [queries, d, keys]], injector)?;
        let [blocks, steps] = [tile_count(length, queries), tile_count(length, keys)];
        require_size(&[&[4, heads, length, d]], &[2, heads, blocks, steps, queries, keys, d])?;

        let mut k = Kernel::new("flash_attention", [blocks, heads], mma.thread_layout().size())?;
        let [block, head, _] = k.block();
        let zero = Int::from(0);
        let [q, key, v, o] = ["Q", "K", "V", "O"].map(|name| k.global(name, ty, [heads, length, d])?.at(0, &head));
        let staging = Staging { common, mma: &mma, injector, stages: common.stages };
        let shared_q = Staging { stages: 1, ..staging }.operand(&mut k, Operand::A, &q?, Major::K, [queries, d])?;
        let shared_k = staging.operand(&mut k, Operand::B, &key?, Major::K, [keys, d])?;
        let shared_v = staging.operand(&mut k, Operand::B, &v?, Major::Mn, [d, keys])?;

        let mut fragment = |name, ty, columns| k.fragment(name, ty, &mma, Operand::C, [queries, columns]);
        let s = fragment("scores", Type::F32, keys)?;
        let p = fragment("weights", ty, keys)?;
        let sums = fragment("sums", Type::F32, d)?;
        let result = fragment("result", ty, d)?;
        let scores = s.as_matrix(&mma)?;
        let weighted = sums.as_matrix(&mma)?;
        let rows = Layout::column_major(scores.extents()[0])?;
        let mut row = |name| k.registers(name, Type::F32, &rows);
        let row_max = row("peak")?;
        let row_sum = row("total")?;
        let reduced = row("latest")?;
        let rescale = row("fade")?;
        let mut p_as_a = p.as_operand_a(&mma, [queries, keys])?;
        if injector.injects(&WRONG_SCORE_REPACK) {
            p_as_a = swap_a1_and_a2(&p_as_a)?;
        }

        k.assign(&sums, 0.0)?;
        k.assign(&row_sum, 0.0)?;
        k.assign(&row_max, f32::NEG_INFINITY)?;
        shared_q.fill(&mut k, [&block, &zero], &zero)?;
        let fill = |k: &mut Kernel, step: &Int, stage: &Int| {
            shared_k.fill(k, [step, &zero], stage)?;
            shared_v.fill(k, [&zero, step], stage)
        };
        let count = if is_causal { (((&block + 1) * queries - 1) / keys + 1).at_most(steps) } else { steps.into() };
        pipeline(&mut k, count, common.stages, injector, fill, |k, step, stage| {
            k.assign(&s, 0.0)?;
            for slice in 0..shared_q.slices() {
                let a = shared_q.read(k, &zero, slice)?;
                let b = shared_k.read(k, stage, slice)?;
                k.gemm(&s, &a, &b)?;
            }
            let coordinates = k.coordinates([length, length])?.tile([queries, keys], [block.clone(), step.clone()])?;
            let coordinates = coordinates.partition(&mma, Operand::C)?.as_matrix(&mma)?;
            let last_key = if is_causal { coordinates.coordinate(0) } else { Int::from(length - 1).into() };
            k.assign(&scores, coordinates.coordinate(1).is_at_most(last_key).select(&scores, f32::NEG_INFINITY))?;

            // A weight is exp2 of its score less the row's maximum so far. When the maximum rises, the earlier sums are
            // rescaled.
            let scale = (std::f64::consts::LOG2_E / (d as f64).sqrt()) as f32;
            k.reduce_rows(&reduced, Reduction::Max, &scores, &mma)?;
            k.assign(&reduced, (&reduced * scale).max(&row_max))?;
            k.assign(&rescale, (&row_max - &reduced).exp2())?;
            k.assign(&row_max, &reduced)?;
            k.assign(&scores, scores.value().mul_add(scale, -&row_max).exp2())?;
            k.reduce_rows(&reduced, Reduction::Sum, &scores, &mma)?;
            k.assign(&row_sum, row_sum.value().mul_add(&rescale, &reduced))?;
            k.assign(&weighted, &weighted * &rescale)?;
            k.assign(&p, &s)?;

            for slice in 0..shared_v.slices() {
                let b = shared_v.read(k, stage, slice)?;
                let shape = [p_as_a.extents()[0], p_as_a.extents()[1], b.extents()[2]];
                k.gemm(&sums, &p_as_a.tile(shape, [0, 0, slice].map(Int::from))?, &b)?;
            }
            Ok(())
        })?;
        k.assign(&result.as_matrix(&mma)?, &weighted * row_sum.value().recip())?;
        k.copy(&result, &o?.tile([queries, d], [block.clone(), zero.clone()])?.partition(&mma, Operand::C)?)?;
        Ok(k.finish())
    }
}
