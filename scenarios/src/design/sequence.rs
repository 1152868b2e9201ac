//! What one block of attention works on: its head, its sequence, and the keys that its queries see.

use lanescope_layout::{Operand, TiledMma};
use lanescope_sim::Type;

use super::attention::Attention;
use super::common::tile_count;
use super::fault::{FaultInjector, STORE_PAST_SEQUENCE};
use crate::Result;
use crate::builder::{Int, Kernel, Tensor};

pub(super) const SOURCE: (&str, &str) = (file!(), include_str!("sequence.rs"));

/// One block's view of the problem. The rows of its tensors count from the start of its sequence.
pub(super) struct Sequence<'a> {
    attention: &'a Attention,
    pub(super) q: Tensor,
    pub(super) k: Tensor,
    pub(super) v: Tensor,
    o: Tensor,
    /// Where the sequence starts among all rows.
    start: Int,
    length: Int,
    /// The index of the block's tile of queries.
    pub(super) block: Int,
    /// The first tile of keys of which the block sees any.
    first_tile: Int,
    /// The number of tiles of keys from there on.
    pub(super) steps: Int,
}

impl<'a> Sequence<'a> {
    /// Declares the kernel's buffers.
    pub(super) fn of_block(k: &mut Kernel, attention: &'a Attention, ty: Type) -> Result<Self> {
        let Attention { length: rows, heads, head_size: d, tile: [queries, keys], .. } = *attention;
        let [block, head, sequence] = k.block();
        let key_heads = attention.key_heads();
        let key_head = &head / (heads / key_heads);
        let q = k.global("Q", ty, [heads, rows, d])?.at(0, &head)?;
        let key = k.global("K", ty, [key_heads, rows, d])?.at(0, &key_head)?;
        let v = k.global("V", ty, [key_heads, rows, d])?.at(0, &key_head)?;
        let longest = attention.longest();
        let (start, length) = if attention.lengths.is_empty() {
            (0.into(), rows.into())
        } else {
            let starts = k.global("starts", Type::S32, [attention.lengths.len() as i64 + 1])?;
            let start = k.load_index(&starts.window([1], [sequence.clone()])?, rows)?;
            let end = k.load_index(&starts.window([1], [sequence + 1])?, rows)?;
            let length = (end - &start).at_most(longest);
            (start, length)
        };
        let o = k.global("O", ty, [heads, rows, d])?.at(0, &head)?;

        let [behind, ahead] = attention.reach();
        let first_tile = behind.map_or(0.into(), |behind| (&block * queries - behind).at_least(0) / keys);
        let mut end_tile = (&length - 1) / keys + 1;
        if let Some(ahead) = ahead {
            end_tile = (((&block + 1) * queries - 1 + ahead) / keys + 1).lesser(&end_tile);
        }
        let steps = (end_tile - &first_tile).at_most(tile_count(longest, keys));
        let [q, key, v, o] = [q, key, v, o].map(|tensor| tensor.shifted(1, &start));
        Ok(Self { attention, q: q?, k: key?, v: v?, o: o?, start, length, block, first_tile, steps })
    }

    /// The index of the block's first query.
    pub(super) fn first_query(&self) -> Int {
        &self.block * self.attention.tile[0]
    }

    /// Builds `body` for the blocks that have queries. Those beyond the end of a short sequence do nothing.
    #[track_caller]
    pub(super) fn if_any(&self, k: &mut Kernel, body: impl FnOnce(&mut Kernel) -> Result<()>) -> Result<()> {
        if self.attention.lengths.is_empty() {
            body(k)
        } else {
            k.if_below(self.first_query(), &self.length, |k, _| body(k))
        }
    }

    /// The index of the tile of keys of a step.
    pub(super) fn key_tile(&self, step: &Int) -> Int {
        (&self.first_tile + step).at_most(tile_count(self.attention.longest(), self.attention.tile[1]) - 1)
    }

    /// A number that is negative if a step's tile has a key that one of the block's queries does not see.
    pub(super) fn margin(&self, step: &Int) -> Int {
        let [queries, keys] = self.attention.tile;
        let first_key = self.key_tile(step) * keys;
        let last_key = &first_key + (keys - 1);
        let [behind, ahead] = self.attention.reach();
        let behind = behind.map(|behind| &first_key + behind - (self.first_query() + (queries - 1)));
        let ahead = ahead.map(|ahead| self.first_query() + ahead - &last_key);
        let at_end = &self.length - 1 - &last_key;
        behind.iter().chain(&ahead).fold(at_end, |least, margin| least.lesser(margin))
    }

    /// Sets the scores of the keys that a query does not see to minus infinity.
    pub(super) fn mask(&self, k: &mut Kernel, scores: &Tensor, mma: &TiledMma, step: &Int) -> Result<()> {
        let longest = self.attention.longest();
        let index = [self.block.clone(), self.key_tile(step)];
        let places = k.coordinates([longest, longest])?.tile(self.attention.tile, index)?;
        let places = places.partition(mma, Operand::C)?.as_matrix(mma)?;
        let key = places.coordinate(1);
        let [behind, ahead] = self.attention.reach();
        let mut conditions = Vec::new();
        if let Some(behind) = behind {
            conditions.push(places.shifted(0, -behind)?.coordinate(0).is_at_most(key.clone()));
        }
        if let Some(ahead) = ahead {
            conditions.push(key.clone().is_at_most(places.shifted(0, ahead)?.coordinate(0)));
        }
        // If no query sees ahead, only those beyond the end see keys beyond it, and their results are not stored.
        if ahead != Some(0) {
            conditions.push(key.is_at_most(&self.length - 1));
        }
        let scores = scores.as_matrix(mma)?;
        k.assign(
            &scores,
            conditions.into_iter().fold(scores.value(), |score, sees| sees.select(score, f32::NEG_INFINITY)),
        )
    }

    /// The block's tile of the output, without the rows of the next sequence.
    pub(super) fn output(&self, injector: &FaultInjector) -> Result<Tensor> {
        let Attention { head_size, tile: [queries, _], lengths, .. } = self.attention;
        let tile = self.o.tile([*queries, *head_size], [self.block.clone(), 0.into()])?;
        if lengths.len() < 2 {
            return Ok(tile);
        }
        let ends_within_a_tile = lengths[..lengths.len() - 1].iter().any(|length| length % queries != 0);
        if ends_within_a_tile && injector.injects(&STORE_PAST_SEQUENCE) {
            return Ok(tile);
        }
        tile.clipped(1, &self.start + &self.length)
    }
}
