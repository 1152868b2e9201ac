//! The live range of each value, counted in regions in program order.

use std::ops::Range;

use super::{UnscheduledListing, Value};

pub(super) struct LiveRanges {
    sizes: Vec<u8>,
    /// For each value, the regions at whose end it is live.
    spans: Vec<Range<usize>>,
    /// For each region, the registers that are in use at its start.
    at_entry: Vec<u32>,
}

impl LiveRanges {
    pub(super) fn of(unscheduled: &UnscheduledListing) -> Self {
        let mut spans = vec![Range { start: usize::MAX, end: 0 }; unscheduled.sizes.len()];
        for (index, region) in unscheduled.regions.iter().enumerate() {
            for op in &region.code {
                for value in &op.writes {
                    spans[value.index()].start = index.min(spans[value.index()].start);
                }
            }
        }
        // For each region, the end of the longest loop that starts there.
        let mut loop_ends = vec![0; unscheduled.regions.len()];
        for span in &unscheduled.loops {
            loop_ends[span.start] = span.end.max(loop_ends[span.start]);
        }
        let mut enclosing = Vec::<Range<usize>>::new();
        for (index, region) in unscheduled.regions.iter().enumerate() {
            while enclosing.pop_if(|span| span.end <= index).is_some() {}
            if loop_ends[index] > 0 {
                enclosing.push(index..loop_ends[index]);
            }
            for value in region.code.iter().flat_map(|op| op.sources()) {
                // A value that is defined before a loop and used in it is live throughout the loop.
                let span = &mut spans[value.index()];
                let outermost = enclosing.get(enclosing.partition_point(|enclosing| enclosing.start <= span.start));
                span.end = span.end.max(outermost.map_or(0, |outermost| outermost.end)).max(index);
            }
        }

        let mut changes = vec![0i64; unscheduled.regions.len() + 2];
        for (span, &size) in spans.iter().zip(&unscheduled.sizes).filter(|(span, _)| !span.is_empty()) {
            changes[span.start + 1] += i64::from(size);
            changes[span.end + 1] -= i64::from(size);
        }
        let at_entry = changes.iter().scan(0, |live, change| {
            *live += change;
            Some(*live as u32)
        });
        Self { sizes: unscheduled.sizes.clone(), at_entry: at_entry.collect(), spans }
    }

    pub(super) fn size(&self, value: Value) -> i32 {
        self.sizes[value.index()].into()
    }

    /// Whether the value is live at the end of the region.
    pub(super) fn is_live_out(&self, value: Value, region: usize) -> bool {
        self.spans[value.index()].contains(&region)
    }

    pub(super) fn is_live_in(&self, value: Value, region: usize) -> bool {
        region > 0 && self.is_live_out(value, region - 1)
    }

    pub(super) fn at_entry(&self, region: usize) -> i32 {
        self.at_entry[region] as i32
    }
}
