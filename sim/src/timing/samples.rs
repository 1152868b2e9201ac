//! A few blocks' traces, each of which stands for all blocks of about its weight.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::MAX_REPLAYED_INSTRUCTIONS;
use super::trace::BlockTrace;
use super::workload::MAX_REPLAYED_BLOCKS;

const MAX_SAMPLES: usize = 16;
/// The number of weight classes for each doubling of the weight, before any classes are merged.
const CLASSES_PER_DOUBLING: f64 = 64.0;

/// One sample for each class of weights.
///
/// A class keeps the block with the lowest index, and neighbouring classes merge in pairs when there are too many. The
/// result therefore does not depend on the order in which blocks are offered.
pub(super) struct Samples {
    by_class: BTreeMap<u32, Arc<Sample>>,
    /// The first blocks that share a multiprocessor if blocks are dealt in turn, by their turn. Their addresses show
    /// what they find of each other's in the L1 cache.
    neighbours: BTreeMap<u64, Arc<Sample>>,
    /// The first turn from which on there is no room for neighbours.
    end_of_turns: u64,
    multiprocessors: u64,
    /// The number of times that the classes have been merged in pairs.
    merges: u32,
}

pub(super) struct Sample {
    pub(super) block: u64,
    /// The weight of the whole block, also where its trace ends early.
    pub(super) weight: u64,
    pub(super) trace: BlockTrace,
}

impl Samples {
    pub(super) fn new(multiprocessors: u32) -> Self {
        Self {
            by_class: BTreeMap::new(),
            neighbours: BTreeMap::new(),
            end_of_turns: MAX_REPLAYED_BLOCKS as u64,
            multiprocessors: multiprocessors.into(),
            merges: 0,
        }
    }

    fn class(&self, weight: u64) -> u32 {
        ((weight as f64).log2() * CLASSES_PER_DOUBLING) as u32 >> self.merges
    }

    pub(super) fn offer(&mut self, block: u64, weight: u64, trace: BlockTrace) {
        let sample = Arc::new(Sample { block, weight, trace });
        if block.is_multiple_of(self.multiprocessors) && block / self.multiprocessors < self.end_of_turns {
            self.neighbours.insert(block / self.multiprocessors, sample.clone());
            let instructions = |neighbours: &BTreeMap<u64, Arc<Sample>>| -> u64 {
                neighbours.values().flat_map(|sample| &sample.trace.warps).map(|warp| warp.instructions).sum()
            };
            while instructions(&self.neighbours) > MAX_REPLAYED_INSTRUCTIONS
                && let Some((turn, _)) = self.neighbours.pop_last()
            {
                self.end_of_turns = turn;
            }
        }
        self.keep(sample);
        while self.by_class.len() > MAX_SAMPLES {
            self.merges += 1;
            for sample in std::mem::take(&mut self.by_class).into_values() {
                self.keep(sample);
            }
        }
    }

    fn keep(&mut self, sample: Arc<Sample>) {
        let class = self.class(sample.weight);
        if self.by_class.get(&class).is_none_or(|known| known.block > sample.block) {
            self.by_class.insert(class, sample);
        }
    }

    /// The sample that stands for a block of this weight. There is one for every block that was offered.
    pub(super) fn representative(&self, weight: u64) -> Option<&Sample> {
        self.by_class.get(&self.class(weight)).map(Arc::as_ref)
    }

    /// The block that a multiprocessor gets in that turn, if it has about this weight.
    pub(super) fn neighbour(&self, turn: usize, weight: u64) -> Option<&Sample> {
        let sample = self.neighbours.get(&(turn as u64))?;
        (self.class(sample.weight).abs_diff(self.class(weight)) <= 1).then_some(sample)
    }
}
