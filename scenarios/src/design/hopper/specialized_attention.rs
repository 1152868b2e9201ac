//! Attention with a producer and consumers, on the schedule of FlashAttention-3 (Shah et al., 2024).
//!
//! A warpgroup begins the scores of one step together with the weighted sums of the step before. The warpgroups take
//! turns at that, so the tensor cores work for one while another computes its softmax:
//!
//! ```text
//! warpgroup 0   Q·K₁ P₀·V₀   softmax 1    Q·K₂ P₁·V₁   softmax 2
//! warpgroup 1   softmax 0    Q·K₁ P₀·V₀   softmax 1    Q·K₂ P₁·V₁
//! ```

use lanescope_layout::atom::{CopyAtom, CopyOp};
use lanescope_layout::{Operand, TiledCopy, TiledMma};

use super::WARPGROUP_ROWS;
use super::operand::{TiledOperand, acquire};
use super::roles::Roles;
use crate::Result;
use crate::builder::{Int, Kernel, Pipeline, Program, Tensor, WARPGROUP_THREADS};
use crate::design::Context;
use crate::design::attention::Attention;
use crate::design::common::Major;
use crate::design::fault::{self, FaultInjector, in_order, swap_a1_and_a2};
use crate::design::refusal::Checked;
use crate::design::sequence::Sequence;
use crate::design::softmax::Softmax;

pub(crate) const SOURCE: (&str, &str) = (file!(), include_str!("specialized_attention.rs"));

/// Stores the result by tensor copies. Each warpgroup passes its rows through their place in `staging`.
fn store_tiles(
    k: &mut Kernel,
    result: &Tensor,
    staging: &Tensor,
    output: &Tensor,
    mma: &TiledMma,
    injector: &FaultInjector,
) -> Result<()> {
    let stmatrix = CopyAtom::new(CopyOp::StoreMatrix { matrices: 4, transposed: false }, 16)?;
    let copy = TiledCopy::for_operand(stmatrix.clone(), mma, Operand::C)?;
    k.copy_with(&stmatrix, &result.retile(&copy)?, &staging.partition_destination(&copy)?)?;
    if !injector.injects(&fault::MISSING_PROXY_FENCE) {
        k.proxy_fence()?;
    }
    k.warpgroup_barrier()?;
    k.first_of(WARPGROUP_THREADS, |k| {
        let shape = [WARPGROUP_ROWS, staging.extents()[1]];
        let groups = mma.tile_shape()[0] / WARPGROUP_ROWS;
        for first in (0..staging.extents()[0] / WARPGROUP_ROWS).step_by(groups as usize) {
            let index = [k.warpgroup() + first, 0.into()];
            k.store_tile(&staging.tile(shape, index.clone())?, &output.tile(shape, index)?)?;
        }
        k.wait_stores(0)
    })
}

pub(crate) fn attention(attention: &Attention, context: &Context) -> Checked<Program> {
    let Context { common, injector, .. } = context;
    let Attention { head_size: d, tile: [queries, keys], .. } = *attention;
    let stages = common.stages;
    // The scores, the weights of the step before, and the sums are all live at once.
    let roles = Roles::new(context, &attention.products(), keys + keys / 2 + d)?;
    let mma = &roles.mma;
    context.require_room(16 * queries * d, 16 * 2 * keys * d)?;

    let mut k = Kernel::for_hopper("flash_attention", attention.grid(), roles.threads(), 1)?;
    let zero = Int::from(0);
    let sequence = Sequence::of_block(&mut k, attention, common.ty)?;
    let steps = &sequence.steps;
    let q = TiledOperand::new(&mut k, &sequence.q, Major::K, [queries, d], &common.smem, 1)?;
    let key = TiledOperand::new(&mut k, &sequence.k, Major::K, [keys, d], &common.smem, stages)?;
    let v = TiledOperand::new(&mut k, &sequence.v, Major::Mn, [d, keys], &common.smem, stages)?;
    let q_full = k.mbarriers("q_full", 1, 1)?.at(0)?;
    let key_pipeline = k.pipeline("k", stages, roles.consumer_warps())?;
    let v_pipeline = k.pipeline("v", stages, roles.consumer_warps())?;
    let takes_turns = attention.takes_turns && roles.consumers > 1;
    let turns = takes_turns.then(|| k.mbarriers("turn", roles.consumers, 4)).transpose()?;
    k.barrier();

    let produce = |k: &mut Kernel| {
        let fill_key = |k: &mut Kernel, step: &Int| {
            let full = acquire(k, &key_pipeline, step, key.bytes(), injector)?;
            key.fill(k, [sequence.key_tile(step) * keys, 0.into()], &key_pipeline.stage(step), &full)
        };
        k.arrive_expecting(&q_full, q.bytes())?;
        q.fill(k, [sequence.first_query(), 0.into()], &zero, &q_full)?;
        fill_key(k, &zero)?;
        // The consumers need the next keys before these values.
        k.repeat("step", steps, |k, step| {
            k.if_below(&step + 1, steps, |k, next| fill_key(k, &next))?;
            let full = k.acquire(&v_pipeline, &step, v.bytes())?;
            v.fill(k, [0.into(), sequence.key_tile(&step) * keys], &v_pipeline.stage(&step), &full)
        })
    };

    let consume = |k: &mut Kernel| {
        let softmax = Softmax::new(k, attention, common.ty, mma, injector)?;
        let Softmax { scores, weights, sums, .. } = &softmax;
        let mut p = weights.as_operand_a(mma, [queries, keys])?;
        if injector.injects(&fault::WRONG_SCORE_REPACK) {
            p = swap_a1_and_a2(&p)?;
        }
        let begin_scores = |k: &mut Kernel, step: &Int| {
            k.wgmma_fence()?;
            k.wgmma(scores, &q.stage_of_a(&zero, injector)?, &key.stage(&key_pipeline.stage(step))?, 0)?;
            k.wgmma_commit()
        };
        let begin_sums = |k: &mut Kernel, step: &Int| {
            k.wait_full(&v_pipeline, step)?;
            k.wgmma_fence()?;
            k.wgmma(sums, &p, &v.stage(&v_pipeline.stage(step))?, 1)?;
            k.wgmma_commit()
        };
        let weigh = |k: &mut Kernel, step: &Int| {
            k.if_below(sequence.margin(step), 0, |k, _| sequence.mask(k, scores, mma, step))?;
            softmax.weigh(k)
        };
        let round_weights = |k: &mut Kernel| k.assign(weights, scores);
        // Waits until at most `pending` products are in flight, and gives back the stage that the one before has read.
        let finish = |k: &mut Kernel, pending: u32, pipeline: &Pipeline, step: &Int, is_early: bool| {
            in_order(k, is_early, |k| k.wgmma_wait(pending), |k| k.release(pipeline, step))
        };

        k.wait_for(&q_full, 0)?;
        k.wait_full(&key_pipeline, &zero)?;
        begin_scores(k, &zero)?;
        finish(k, 0, &key_pipeline, &zero, false)?;
        weigh(k, &zero)?;
        round_weights(k)?;
        k.repeat("before", steps - 1, |k, before| {
            let step = &before + 1;
            let group = k.warpgroup();
            k.wait_full(&key_pipeline, &step)?;
            if let Some(turns) = &turns {
                // The first warpgroup's turn follows the last one's of the step before.
                k.wait_for(&turns.at(&group)?, &before - 1 + group.at_most(1))?;
            }
            begin_scores(k, &step)?;
            begin_sums(k, &before)?;
            if let Some(turns) = &turns {
                k.arrive_as_warp(&turns.at((group + 1) % roles.consumers)?, 1)?;
            }
            finish(k, 1, &key_pipeline, &step, false)?;
            weigh(k, &step)?;
            let releases_early = attention.longest() > stages * keys && injector.injects(&fault::EARLY_RELEASE);
            let finish_sums = |k: &mut Kernel| finish(k, 0, &v_pipeline, &before, releases_early);
            in_order(k, injector.injects(&fault::MISSING_WGMMA_WAIT), finish_sums, |k| softmax.rescale_sums(k))?;
            round_weights(k)
        })?;
        begin_sums(k, &(steps - 1))?;
        k.wgmma_wait(0)?;

        let result = softmax.normalise(k)?;
        let output = sequence.output(injector)?;
        // A tensor copy stops only at the end of the tensor, and so would write into the next sequence.
        if attention.lengths.len() > 1 {
            return k.copy(result, &output.partition(mma, Operand::C)?);
        }
        store_tiles(k, result, &q.stage(&zero)?, &output, mma, injector)
    };

    sequence.if_any(&mut k, |k| {
        roles.producer(k, produce)?;
        roles.consumer(k, consume)
    })?;
    Ok(k.finish())
}
