//! The distinct requests of a launch, and which instructions share their data: what advice is proved on.

use std::hash::BuildHasher;

use lanescope_isa::{LANES, Lanes, Pc};
use lanescope_layout::banks::{Request, Service};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::events::MemoryAccess;

/// The most distinct requests that are kept.
const CAPACITY: usize = 1 << 15;
/// The words that the table of writers grows by.
const GROWTH: usize = 256;

/// A request of one instruction, which is named by its place among the tallies.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Pattern {
    pub(super) place: u32,
    service: Service,
    bytes: u32,
    lanes: u32,
    /// 0 in lanes that take no part.
    addresses: [u32; LANES],
}

/// What is known of an instruction's data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum DataFact {
    /// It reads what that one wrote.
    Reads(u32),
    /// It is a `wmma` on rows that many bytes apart.
    Strides(u32),
}

#[derive(Default)]
pub(super) struct RequestLog {
    /// How often each came. Beyond the capacity only those stay whose hashes start with `level` zeros, which is the
    /// same sample in whatever order they come.
    pub(super) patterns: FxHashMap<Pattern, u64>,
    level: u32,
    pub(super) facts: FxHashSet<(u32, DataFact)>,
    /// For instructions on global memory: the least size of an element in the tensors that they first touch.
    pub(super) elements: FxHashMap<Pc, Option<u32>>,
    /// For each word of the block's shared memory, one more than the place of its last writer.
    writers: Vec<u32>,
}

impl Pattern {
    /// The request with each address moved.
    pub(super) fn request(&self, moved: impl Fn(u32) -> u32) -> Request {
        Request::new(self.service, self.bytes, Lanes(self.lanes), self.addresses.map(moved))
    }

    fn is_within(&self, level: u32) -> bool {
        level == 0 || FxBuildHasher.hash_one(self).wrapping_mul(0x9e37_79b9_7f4a_7c15).leading_zeros() >= level
    }
}

impl RequestLog {
    #[inline]
    pub(super) fn add(&mut self, place: u32, request: &Request) {
        let Request { service, bytes, lanes, mut addresses, .. } = *request;
        (!lanes).iter().for_each(|lane| addresses[lane] = 0);
        self.count(Pattern { place, service, bytes, lanes: lanes.0, addresses }, 1);
    }

    #[inline]
    fn count(&mut self, pattern: Pattern, count: u64) {
        if pattern.is_within(self.level) {
            *self.patterns.entry(pattern).or_default() += count;
        }
        while self.patterns.len() > CAPACITY {
            self.thin(self.level + 1);
        }
    }

    fn thin(&mut self, level: u32) {
        if level > self.level {
            self.level = level;
            self.patterns.retain(|pattern, _| pattern.is_within(level));
        }
    }

    /// Ties a reader to the writers of its words, or notes a writer.
    #[inline]
    pub(super) fn note_access(&mut self, place: u32, access: &MemoryAccess) {
        let (reads, mut last) = (!access.writes || access.data.is_none(), 0);
        for lane in access.lanes.iter() {
            let first = access.short_address(lane) as usize / 4;
            let words = first..first + access.bytes.div_ceil(4);
            if self.writers.len() < words.end {
                self.writers.resize(words.end.next_multiple_of(GROWTH), 0);
            }
            match &mut self.writers[words] {
                [only] if !reads => *only = place + 1,
                [a, b, c, d] if !reads => [*a, *b, *c, *d] = [place + 1; 4],
                &mut [a, b, c, d] if !access.writes && [a, b, c, d] == [last; 4] => {}
                writers => {
                    for writer in writers {
                        if reads && *writer != last && *writer != 0 {
                            last = *writer;
                            self.facts.insert((place, DataFact::Reads(last - 1)));
                        }
                        *writer = if access.writes { place + 1 } else { *writer };
                    }
                }
            }
        }
    }

    pub(super) fn absorb(&mut self, cluster: Self) {
        self.thin(cluster.level);
        cluster.patterns.into_iter().for_each(|(pattern, count)| self.count(pattern, count));
        self.facts.extend(cluster.facts);
        for (pc, bytes) in cluster.elements {
            self.elements.entry(pc).and_modify(|own| *own = bytes.min(*own)).or_insert(bytes);
        }
    }
}
