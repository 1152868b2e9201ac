//! A few blocks' traces, each of which stands for all blocks of about its weight.

use std::collections::BTreeMap;

use super::trace::BlockTrace;

const MAX_SAMPLES: usize = 16;
/// Weights start in so many classes for each doubling.
const CLASSES: f64 = 64.0;

/// Each class keeps its lowest block, and too many classes merge in pairs. So the order of the offers does not matter.
#[derive(Default)]
pub(super) struct Samples {
    by_class: BTreeMap<u32, Sample>,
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
        ((weight as f64).log2() * CLASSES) as u32 >> self.merges
    }

    pub(super) fn offer(&mut self, block: u64, weight: u64, trace: BlockTrace) {
        self.keep(Sample { block, weight, trace });
        while self.by_class.len() > MAX_SAMPLES {
            self.merges += 1;
            std::mem::take(&mut self.by_class).into_values().for_each(|sample| self.keep(sample));
        }
    }

    fn keep(&mut self, sample: Sample) {
        let class = self.class(sample.weight);
        if self.by_class.get(&class).is_none_or(|known| known.block > sample.block) {
            self.by_class.insert(class, sample);
        }
    }

    /// The sample that stands for the weight of a block that was offered.
    pub(super) fn like(&self, weight: u64) -> Option<&Sample> {
        self.by_class.get(&self.class(weight))
    }
}
