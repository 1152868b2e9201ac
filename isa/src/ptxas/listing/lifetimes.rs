//! How long each value keeps its registers, from region to region in the order of the code.

use std::ops::Range;

use super::{Draft, Value};

pub(super) struct Lifetimes {
    sizes: Vec<u8>,
    /// For each value, the regions at whose end it is live.
    spans: Vec<Range<usize>>,
    /// For each region, the registers that are in use at its start.
    at_entry: Vec<u32>,
}

impl Lifetimes {
    pub(super) fn of(draft: &Draft) -> Self {
        let mut spans = vec![Range { start: usize::MAX, end: 0 }; draft.sizes.len()];
        for (index, region) in draft.regions.iter().enumerate() {
            for op in &region.code {
                op.writes.iter().for_each(|value| spans[value.index()].start = index.min(spans[value.index()].start));
            }
        }
        // For each region, the end of the longest loop that starts there.
        let mut ends = vec![0; draft.regions.len()];
        draft.loops.iter().for_each(|span| ends[span.start] = span.end.max(ends[span.start]));
        let mut open = Vec::<Range<usize>>::new();
        for (index, region) in draft.regions.iter().enumerate() {
            while open.pop_if(|span| span.end <= index).is_some() {}
            open.extend((ends[index] > 0).then(|| index..ends[index]));
            for value in region.code.iter().flat_map(|op| op.sources()) {
                // A value from before a loop has to last for all of it.
                let span = &mut spans[value.index()];
                let entered = open.get(open.partition_point(|open| open.start <= span.start));
                span.end = span.end.max(entered.map_or(0, |entered| entered.end)).max(index);
            }
        }

        let mut changes = vec![0i64; draft.regions.len() + 2];
        for (span, &size) in spans.iter().zip(&draft.sizes).filter(|(span, _)| !span.is_empty()) {
            changes[span.start + 1] += i64::from(size);
            changes[span.end + 1] -= i64::from(size);
        }
        let at_entry = changes.iter().scan(0, |live, change| {
            *live += change;
            Some(*live as u32)
        });
        Self { sizes: draft.sizes.clone(), at_entry: at_entry.collect(), spans }
    }

    pub(super) fn size(&self, value: Value) -> i32 {
        self.sizes[value.index()].into()
    }

    pub(super) fn outlives(&self, value: Value, region: usize) -> bool {
        self.spans[value.index()].contains(&region)
    }

    pub(super) fn enters(&self, value: Value, region: usize) -> bool {
        region > 0 && self.outlives(value, region - 1)
    }

    pub(super) fn at_entry(&self, region: usize) -> i32 {
        self.at_entry[region] as i32
    }
}
