//! The results of a run, collected from its clusters.

use std::collections::BTreeMap;

use crate::events::Observer;
use crate::machine::{EndedCluster, Fault, MAX_OUTPUT_BYTES};

/// The results of a run. Faults and output are in cluster order.
#[derive(Default)]
pub(crate) struct Outcome {
    pub(crate) faults: Vec<Fault>,
    pub(crate) output: String,
    pub(crate) output_is_cut: bool,
    pub(crate) instructions: u64,
    /// Whether every thread ran to its end.
    pub(crate) complete: bool,
    /// Whether the kernel may have communicated with the host or with another launch, so that it cannot be run again.
    pub(crate) has_waited: bool,
}

/// Collects the results of clusters as they end. That is not in cluster order, but in the same order in every run.
pub(super) struct Collector<'a, O> {
    pub(super) observer: &'a mut O,
    pub(super) outcome: Outcome,
    /// See [`EndedCluster::successor`].
    pub(super) successors: Vec<u64>,
    outputs: BTreeMap<u64, Vec<u8>>,
    output_bytes: usize,
}

impl<'a, O: Observer> Collector<'a, O> {
    pub(super) fn new(observer: &'a mut O) -> Self {
        let outcome = Outcome { complete: true, ..Outcome::default() };
        Self { observer, outcome, successors: Vec::new(), outputs: BTreeMap::new(), output_bytes: 0 }
    }

    pub(super) fn add(&mut self, ended: EndedCluster<O>) {
        self.observer.absorb(ended.observer);
        self.successors.extend(ended.successor);
        self.outcome.complete &= ended.complete;
        self.outcome.instructions += ended.instructions;
        for fault in ended.faults {
            fault.add_to(&mut self.outcome.faults);
        }
        self.output_bytes = self.output_bytes.saturating_add(ended.output.text.len());
        self.outcome.output_is_cut |= ended.output.is_cut || self.output_bytes > MAX_OUTPUT_BYTES;
        if !ended.output.text.is_empty() && self.output_bytes <= MAX_OUTPUT_BYTES {
            self.outputs.insert(ended.index, ended.output.text);
        }
    }

    pub(super) fn finish(mut self) -> Outcome {
        self.outcome.faults.sort_by_key(|fault| fault.cluster);
        let output = self.outputs.values().map(|text| String::from_utf8_lossy(text)).collect();
        Outcome { output, ..self.outcome }
    }
}
