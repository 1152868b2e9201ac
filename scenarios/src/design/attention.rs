//! `O = softmax(Q · Kᵀ / √d) · V`, a tile of keys at a time, with an online softmax.

use lanescope_layout::Operand;
use lanescope_sim::Type;

use super::common::{CommonSettings, Form, MAX_TILE, Major, require_size, tile_count};
use super::fault::{WRONG_SCORE_REPACK, swap_a1_and_a2};
use super::pipeline::pipeline;
use super::refusal::{Change, Checked, refuse_with};
use super::sequence::Sequence;
use super::softmax::Softmax;
use super::staging::Staging;
use super::{Context, hopper};
use crate::builder::{Int, Kernel, Program};

pub(super) const SOURCE: (&str, &str) = (file!(), include_str!("attention.rs"));

/// The most blocks along y or z of a grid.
const MAX_GRID_EXTENT: i64 = 65535;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Attention {
    /// The rows of each head, of all sequences together.
    pub(super) length: i64,
    /// The length of each sequence, if the kernel is to read those from a buffer.
    pub(super) lengths: Vec<i64>,
    pub(super) heads: i64,
    pub(super) key_heads: Option<i64>,
    pub(super) head_size: i64,
    pub(super) is_causal: bool,
    /// A query sees only the keys that are fewer than this many places away.
    pub(super) window: Option<i64>,
    /// The queries of one block, and the keys of one step.
    pub(super) tile: [i64; 2],
    /// Whether Hopper's warpgroups take turns at the tensor cores.
    pub(super) takes_turns: bool,
}

impl Default for Attention {
    fn default() -> Self {
        Self {
            length: 256,
            lengths: Vec::new(),
            heads: 2,
            key_heads: None,
            head_size: 64,
            is_causal: false,
            window: None,
            tile: [64, 64],
            takes_turns: false,
        }
    }
}

impl Attention {
    pub(super) fn key_heads(&self) -> i64 {
        self.key_heads.unwrap_or(self.heads)
    }

    /// The length of each sequence.
    pub(super) fn sequences(&self) -> &[i64] {
        if self.lengths.is_empty() { std::slice::from_ref(&self.length) } else { &self.lengths }
    }

    /// The first row of each sequence, and then the end of the last.
    pub(super) fn starts(&self) -> Vec<i64> {
        self.sequences().iter().fold(vec![0], |mut starts, length| {
            starts.push(length.saturating_add(starts[starts.len() - 1]));
            starts
        })
    }

    pub(super) fn longest(&self) -> i64 {
        self.sequences().iter().copied().fold(1, i64::max)
    }

    /// How many places a query sees behind itself and ahead of itself, where that is limited.
    pub(super) fn reach(&self) -> [Option<i64>; 2] {
        let behind = self.window.filter(|&window| window < self.longest()).map(|window| window - 1);
        [behind, if self.is_causal { Some(0) } else { behind }]
    }

    /// Whether one of the queries sees none of the first tile of keys that its block reads.
    pub(super) fn hides_a_first_tile(&self) -> bool {
        let [queries, keys] = self.tile;
        let Some(behind) = self.reach()[0] else { return false };
        let first_tile = |query: i64| (query - behind).max(0) / keys;
        let last_query = |first: i64| first.saturating_add(queries).min(self.longest()) - 1;
        // Once the window has left the start, the blocks repeat after at most `keys` of them.
        let firsts = (behind / queries * queries..self.longest()).step_by(queries as usize);
        firsts.take(keys.min(MAX_TILE) as usize + 1).any(|first| first_tile(last_query(first)) > first_tile(first))
    }

    /// The tiles of the two products.
    pub(super) fn products(&self) -> [[i64; 3]; 2] {
        let Self { head_size: d, tile: [queries, keys], .. } = *self;
        [[queries, keys, d], [queries, d, keys]]
    }

    /// Tiles of queries, heads and sequences.
    pub(super) fn grid(&self) -> [i64; 3] {
        [tile_count(self.longest(), self.tile[0]), self.heads, self.sequences().len() as i64]
    }

    /// Refuses what neither form can do.
    fn check(&self, common: &CommonSettings) -> Checked<()> {
        let Self { length, heads, head_size: d, tile: [queries, keys], .. } = *self;
        if !matches!(common.ty, Type::F16 | Type::Bf16) {
            refuse_with!(
                [Change::set("dtype", "f16")],
                "attention takes f16 or bf16: only those let scores become operand A within their lane"
            );
        }
        if common.warps[1] > 1 {
            refuse_with!(
                [common.warps_along_m()],
                "attention's warps must all lie along M, so that each row of scores stays within one warp"
            );
        }
        let total = self.sequences().iter().copied().fold(0, i64::saturating_add);
        if total != length {
            refuse_with!([Change::set("seq", total)], "the lengths add up to {total}, but `seq` is {length}");
        }
        let [blocks, _, sequences] = self.grid();
        let steps = tile_count(self.longest(), keys);
        require_size(&[&[4, heads, length, d]], &[2, heads, sequences, blocks, steps, queries, keys, d])?;
        if heads.max(sequences) > MAX_GRID_EXTENT {
            refuse_with!([], "a grid has room for {MAX_GRID_EXTENT} heads, and for as many sequences");
        }
        let key_heads = self.key_heads();
        if heads % key_heads != 0 {
            let nearest = (1..=heads).filter(|count| heads % count == 0).min_by_key(|count| (count - key_heads).abs());
            refuse_with!(
                nearest.map(|count| Change::set("kv-heads", count)),
                "{heads} heads cannot share {key_heads} heads of K and V evenly"
            );
        }
        Ok(())
    }

    pub(super) fn build(&self, context: &Context) -> Checked<Program> {
        let Context { common, injector, .. } = context;
        self.check(common)?;
        if common.form == Form::Hopper {
            return hopper::attention(self, context);
        }
        common.require_hopper_for("overlap", self.takes_turns)?;
        let Self { head_size: d, tile: [queries, keys], .. } = *self;
        let mma = common.tiled_mma(&self.products(), injector)?;
        context.require_room(16 * queries * d, 16 * 2 * keys * d)?;

        let mut k = Kernel::new("flash_attention", self.grid(), mma.thread_layout().size())?;
        let zero = Int::from(0);
        let sequence = Sequence::of_block(&mut k, self, common.ty)?;
        let staging = Staging { common, mma: &mma, injector, stages: common.stages };
        let shared_q =
            Staging { stages: 1, ..staging }.operand(&mut k, Operand::A, &sequence.q, Major::K, [queries, d])?;
        let shared_k = staging.operand(&mut k, Operand::B, &sequence.k, Major::K, [keys, d])?;
        let shared_v = staging.operand(&mut k, Operand::B, &sequence.v, Major::Mn, [d, keys])?;

        sequence.if_any(&mut k, |k| {
            let softmax = Softmax::new(k, self, common.ty, &mma, injector)?;
            let Softmax { scores, weights, sums, .. } = &softmax;
            let mut p = weights.as_operand_a(&mma, [queries, keys])?;
            if injector.injects(&WRONG_SCORE_REPACK) {
                p = swap_a1_and_a2(&p)?;
            }
            shared_q.fill(k, [&sequence.block, &zero], &zero)?;
            let fill = |k: &mut Kernel, step: &Int, stage: &Int| {
                shared_k.fill(k, [&sequence.key_tile(step), &zero], stage)?;
                shared_v.fill(k, [&zero, &sequence.key_tile(step)], stage)
            };
            pipeline(k, sequence.steps.clone(), common.stages, injector, fill, |k, step, stage| {
                k.assign(scores, 0.0)?;
                for slice in 0..shared_q.slices() {
                    let a = shared_q.read(k, &zero, slice)?;
                    let b = shared_k.read(k, stage, slice)?;
                    k.gemm(scores, &a, &b)?;
                }
                sequence.mask(k, scores, &mma, step)?;
                softmax.weigh(k)?;
                softmax.rescale_sums(k)?;
                k.assign(weights, scores)?;
                for slice in 0..shared_v.slices() {
                    let b = shared_v.read(k, stage, slice)?;
                    let shape = [p.extents()[0], p.extents()[1], b.extents()[2]];
                    k.gemm(sums, &p.tile(shape, [0, 0, slice].map(Int::from))?, &b)?;
                }
                Ok(())
            })?;
            let result = softmax.normalise(k)?;
            k.copy(result, &sequence.output(injector)?.partition(&mma, Operand::C)?)
        })?;
        Ok(k.finish())
    }
}
