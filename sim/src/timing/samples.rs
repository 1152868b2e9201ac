//! A few blocks' traces, each of which stands for all blocks of about its weight.

use std::collections::BTreeMap;

use super::trace::BlockTrace;

const MAX_SAMPLES: usize = 16;
/// The number of weight classes for each doubling of the weight, before any classes are merged.
const CLASSES_PER_DOUBLING: f64 = 64.0;

/// One sample for each class of weights.
///
/// A class keeps the block with the lowest index, and neighbouring classes merge in pairs when there are too many. The
/// result therefore does not depend on the order in which blocks are offered.
#[derive(Default)]
pub(super) struct Samples {
    by_class: BTreeMap<u32, Sample>,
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
    fn class(&self, weight: u64) -> u32 {
        ((weight as f64).log2() * CLASSES_PER_DOUBLING) as u32 >> self.merges
    }

    pub(super) fn offer(&mut self, block: u64, weight: u64, trace: BlockTrace) {
        self.keep(Sample { block, weight, trace });
        while self.by_class.len() > MAX_SAMPLES {
            self.merges += 1;
            for sample in std::mem::take(&mut self.by_class).into_values() {
                self.keep(sample);
            }
        }
    }

    fn keep(&mut self, sample: Sample) {
        let class = self.class(sample.weight);
        if self.by_class.get(&class).is_none_or(|known| known.block > sample.block) {
            self.by_class.insert(class, sample);
        }
    }

    /// The sample that stands for a block of this weight. There is one for every block that was offered.
    pub(super) fn representative(&self, weight: u64) -> Option<&Sample> {
        self.by_class.get(&self.class(weight))
    }
}
