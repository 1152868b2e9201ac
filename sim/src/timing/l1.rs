//! A multiprocessor's L1 cache. It is modelled as fully associative, and evicts lines in the order of their fills.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::profile::Cycles;
use super::trace::LINE_BYTES;

#[derive(Clone, Copy, Default)]
pub(super) struct CacheLine {
    /// The mask of the sectors that are present or on their way.
    pub(super) sectors: u8,
    pub(super) filled_at: Cycles,
}

pub(super) struct L1Cache {
    lines: FxHashMap<u32, CacheLine>,
    /// The tags of the lines, the oldest first.
    order: VecDeque<u32>,
    capacity: usize,
}

impl L1Cache {
    pub(super) fn new(bytes: u32) -> Self {
        Self { lines: FxHashMap::default(), order: VecDeque::new(), capacity: (bytes / LINE_BYTES).max(1) as usize }
    }

    /// The line with a tag. If there is none, an empty one is made for it.
    pub(super) fn line(&mut self, tag: u32) -> &mut CacheLine {
        if !self.lines.contains_key(&tag) {
            if self.order.len() == self.capacity
                && let Some(oldest) = self.order.pop_front()
            {
                self.lines.remove(&oldest);
            }
            self.order.push_back(tag);
        }
        self.lines.entry(tag).or_default()
    }

    pub(super) fn invalidate(&mut self) {
        for tag in self.order.drain(..) {
            self.lines.remove(&tag);
        }
    }
}
