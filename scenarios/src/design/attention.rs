//! `O = softmax(Q · Kᵀ / √d) · V`, a tile of keys at a time, with an online softmax.

use lanescope_layout::{Layout, Operand};
use lanescope_sim::Type;

use super::common::{Common, Major, require_size, tiles};
use super::fault::{Plant, WRONG_SCORE_REPACK, swap_a1_and_a2};
use super::pipeline::pipeline;
use super::staged::Staging;
use crate::builder::{Int, Kernel, Program, Reduction};
use crate::{Result, refuse};

pub(super) const SOURCE: (&str, &str) = (file!(), include_str!("attention.rs"));

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Attention {
    pub(super) length: i64,
    pub(super) heads: i64,
    pub(super) head_size: i64,
    pub(super) is_causal: bool,
    /// Queries and keys.
    pub(super) tile: [i64; 2],
}

impl Default for Attention {
    fn default() -> Self {
        Self { length: 256, heads: 2, head_size: 64, is_causal: false, tile: [64, 64] }
    }
}

impl Attention {
    pub(super) fn build(&self, common: &Common, plant: &Plant) -> Result<Program> {
        let (Self { length, heads, head_size: d, is_causal, tile: [queries, keys] }, ty) = (self.clone(), common.ty);
        if !matches!(ty, Type::F16 | Type::Bf16) {
            refuse!("attention takes f16 or bf16: only those let scores become operand A within their lane");
        }
        if common.warps[1] > 1 {
            refuse!("attention's warps must all lie along M, so that each row of scores stays within one warp");
        }
        let mma = common.tiled_mma(&[[queries, keys, d], [queries, d, keys]], plant)?;
        let [blocks, steps] = [tiles(length, queries), tiles(length, keys)];
        require_size(&[&[4, heads, length, d]], &[2, heads, blocks, steps, queries, keys, d])?;

        let mut k = Kernel::new("flash_attention", [blocks, heads], mma.thread_layout().size())?;
        let ([block, head, _], zero) = (k.block(), Int::from(0));
        let [q, key, v, o] = ["Q", "K", "V", "O"].map(|name| k.global(name, ty, [heads, length, d])?.at(0, &head));
        let staging = Staging { common, mma: &mma, plant, stages: common.stages };
        let sq = Staging { stages: 1, ..staging }.operand(&mut k, Operand::A, &q?, Major::K, [queries, d])?;
        let sk = staging.operand(&mut k, Operand::B, &key?, Major::K, [keys, d])?;
        let sv = staging.operand(&mut k, Operand::B, &v?, Major::Mn, [d, keys])?;

        let mut fragment = |name, ty, columns| k.fragment(name, ty, &mma, Operand::C, [queries, columns]);
        let (s, p) = (fragment("scores", Type::F32, keys)?, fragment("weights", ty, keys)?);
        let (sums, result) = (fragment("sums", Type::F32, d)?, fragment("result", ty, d)?);
        let (scores, weighted) = (s.as_matrix(&mma)?, sums.as_matrix(&mma)?);
        let rows = Layout::column_major(scores.extents()[0])?;
        let mut row = |name| k.registers(name, Type::F32, &rows);
        let (peak, total, latest, fade) = (row("peak")?, row("total")?, row("latest")?, row("fade")?);
        let mut p_as_a = p.as_operand_a(&mma, [queries, keys])?;
        if plant.wants(&WRONG_SCORE_REPACK) {
            p_as_a = swap_a1_and_a2(&p_as_a)?;
        }

        k.assign(&sums, 0.0)?;
        k.assign(&total, 0.0)?;
        k.assign(&peak, f32::NEG_INFINITY)?;
        sq.fill(&mut k, [&block, &zero], &zero)?;
        let fill = |k: &mut Kernel, step: &Int, stage: &Int| {
            sk.fill(k, [step, &zero], stage)?;
            sv.fill(k, [&zero, step], stage)
        };
        let count = if is_causal { (((&block + 1) * queries - 1) / keys + 1).at_most(steps) } else { steps.into() };
        pipeline(&mut k, count, common.stages, plant, fill, |k, step, stage| {
            k.assign(&s, 0.0)?;
            for slice in 0..sq.slices() {
                let a = sq.read(k, &zero, slice)?;
                let b = sk.read(k, stage, slice)?;
                k.gemm(&s, &a, &b)?;
            }
            let place = k.coordinates([length, length])?.tile([queries, keys], [block.clone(), step.clone()])?;
            let place = place.partition(&mma, Operand::C)?.as_matrix(&mma)?;
            let last_key = if is_causal { place.coordinate(0) } else { Int::from(length - 1).into() };
            k.assign(&scores, place.coordinate(1).is_at_most(last_key).select(&scores, f32::NEG_INFINITY))?;

            // Weights are powers of two, relative to the row's peak so far. When that rises, all earlier ones fade.
            let scale = (std::f64::consts::LOG2_E / (d as f64).sqrt()) as f32;
            k.reduce_rows(&latest, Reduction::Max, &scores, &mma)?;
            k.assign(&latest, (&latest * scale).max(&peak))?;
            k.assign(&fade, (&peak - &latest).exp2())?;
            k.assign(&peak, &latest)?;
            k.assign(&scores, scores.value().mul_add(scale, -&peak).exp2())?;
            k.reduce_rows(&latest, Reduction::Sum, &scores, &mma)?;
            k.assign(&total, total.value().mul_add(&fade, &latest))?;
            k.assign(&weighted, &weighted * &fade)?;
            k.assign(&p, &s)?;

            for slice in 0..sv.slices() {
                let b = sv.read(k, stage, slice)?;
                let shape = [p_as_a.extents()[0], p_as_a.extents()[1], b.extents()[2]];
                k.gemm(&sums, &p_as_a.tile(shape, [0, 0, slice].map(Int::from))?, &b)?;
            }
            Ok(())
        })?;
        k.assign(&result.as_matrix(&mma)?, &weighted * total.value().recip())?;
        k.copy(&result, &o?.tile([queries, d], [block.clone(), zero.clone()])?.partition(&mma, Operand::C)?)?;
        Ok(k.finish())
    }
}
