//! Which values are live where control passes from one region to another.

use super::pressure::{Pressure, RegisterFile};
use super::{Kind, UnscheduledListing, Value};

/// The most pairs of a value and a region that are followed. Beyond that, the register pressure comes out too low.
const MAX_LIVE_PAIRS: usize = 1 << 22;

pub(super) struct LiveRanges {
    files: Vec<RegisterFile>,
    /// For each region, the values that are live at its start, in order.
    live_in: Vec<Vec<Value>>,
    /// The same at its end.
    live_out: Vec<Vec<Value>>,
}

impl LiveRanges {
    /// Follows each value back from its uses to its definitions.
    pub(super) fn of(unscheduled: &UnscheduledListing) -> Self {
        let count = unscheduled.regions.len();
        let mut predecessors = vec![Vec::new(); count];
        for &(from, to) in &unscheduled.edges {
            predecessors[to].push(from);
        }
        // For each value, the regions that define it, and those that use it before any definition of their own.
        let mut definitions = vec![Vec::new(); unscheduled.files.len()];
        let mut exposed_uses = vec![Vec::new(); unscheduled.files.len()];
        for (index, region) in unscheduled.regions.iter().enumerate() {
            for value in region.code.iter().flat_map(|op| op.sources()) {
                exposed_uses[value.index()].push(index);
            }
            for op in &region.code {
                for value in &op.writes {
                    definitions[value.index()].push(index);
                    // A home gets its new value only at the region's end.
                    while op.kind != Kind::Rename && exposed_uses[value.index()].pop_if(|at| *at == index).is_some() {}
                }
            }
        }

        let mut live_in = vec![Vec::new(); count];
        let mut live_out = vec![Vec::new(); count];
        let mut pairs = 0;
        for (value, (definitions, mut pending)) in (0..).map(Value).zip(definitions.into_iter().zip(exposed_uses)) {
            while let Some(region) = pending.pop().filter(|_| pairs < MAX_LIVE_PAIRS) {
                if live_in[region].last() == Some(&value) {
                    continue;
                }
                live_in[region].push(value);
                for &before in &predecessors[region] {
                    pairs += 1;
                    if live_out[before].last() != Some(&value) {
                        live_out[before].push(value);
                        pending.extend(definitions.binary_search(&before).is_err().then_some(before));
                    }
                }
            }
        }
        Self { files: unscheduled.files.clone(), live_in, live_out }
    }

    pub(super) fn size(&self, value: Value) -> Pressure {
        self.files[value.index()].into()
    }

    pub(super) fn is_live_out(&self, value: Value, region: usize) -> bool {
        self.live_out[region].binary_search(&value).is_ok()
    }

    /// The registers that are in use at the region's start.
    pub(super) fn at_entry(&self, region: usize) -> Pressure {
        self.live_in[region].iter().map(|&value| self.size(value)).sum()
    }
}
