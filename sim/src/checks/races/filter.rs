//! A filter that saves most accesses to shared memory from being entered in the shadow cells.
//!
//! An access is *settled* once it happens before every future access of every thread that can reach its bytes.
//!
//! Between two barriers, a correct kernel mostly reads bytes that nothing writes, and writes bytes that nothing else
//! touches. Two bits for each byte are enough to show that. Such an access is only *deferred*, and is dropped at the
//! barrier that settles it. If another access conflicts with it before then, all deferred accesses are entered after
//! all.

use std::ops::Range;

use lanescope_isa::{LANES, Lanes};

use super::record::{ByteMask, CELL_BYTES, Record};
use crate::events::CopySource;

/// The most accesses that are deferred, and the most copies in flight.
const CAPACITY: usize = 4096;

/// The access of one warp instruction to shared memory.
#[derive(Clone)]
pub(super) struct SharedAccess {
    /// The access's record without any lane.
    pub(super) record: Record,
    pub(super) lanes: Lanes,
    pub(super) addresses: [u32; LANES],
}

#[derive(Default)]
pub(super) struct AccessFilter {
    /// For each cell, the bytes that an access which is not settled may have read, and those that one may have written.
    marks: Vec<[ByteMask; 2]>,
    deferred: Vec<SharedAccess>,
    /// For each deferred copy, the addresses that it read.
    sources: Vec<CopySource>,
    /// The copies in flight, deferred or not. A barrier need not settle them.
    copies: Vec<SharedAccess>,
    /// Whether there have been too many copies in flight to keep track of.
    has_overflowed: bool,
}

impl SharedAccess {
    /// Calls `visit` for each lane, with the index of its cell and its bytes in that cell.
    #[inline(always)]
    fn for_each_lane(&self, mut visit: impl FnMut(usize, ByteMask)) {
        let mut visit = |address: u32| {
            let cell = address / CELL_BYTES as u32;
            let offset = address % CELL_BYTES as u32;
            visit(cell as usize, self.record.bytes << offset);
        };
        if self.lanes == Lanes::ALL {
            for &address in &self.addresses {
                visit(address);
            }
        } else {
            for lane in self.lanes.iter() {
                visit(self.addresses[lane]);
            }
        }
    }
}

impl AccessFilter {
    /// A filter for shared memory that ends at an address.
    pub(super) fn new(end: u32) -> Self {
        Self { marks: vec![[0; 2]; end.div_ceil(CELL_BYTES as u32) as usize], ..Self::default() }
    }

    /// Marks the bytes of an access, and returns whether it was deferred. That needs `may_defer`, and no conflict with
    /// the marks of other accesses. `source` is given for a copy.
    #[inline]
    pub(super) fn defer(&mut self, access: &SharedAccess, may_defer: bool, source: Option<&CopySource>) -> bool {
        let kind = access.record.kind;
        let marks = &mut self.marks[..];
        let mut conflicting_bytes = 0;
        if kind.writes() {
            access.for_each_lane(|cell, bytes| {
                let [read, written] = &mut marks[cell];
                conflicting_bytes |= (*read | *written) & bytes;
                *written |= bytes;
            });
        } else {
            access.for_each_lane(|cell, bytes| {
                let [read, written] = &mut marks[cell];
                conflicting_bytes |= *written & bytes;
                *read |= bytes;
            });
        }
        if kind.is_copy() && !self.has_overflowed {
            self.copies.push(access.clone());
            self.has_overflowed = self.copies.len() == CAPACITY;
        }
        let defers = may_defer && conflicting_bytes == 0 && !self.has_overflowed && self.deferred.len() < CAPACITY;
        if defers {
            self.deferred.push(access.clone());
            self.sources.extend(source.cloned());
        }
        defers
    }

    /// Removes all deferred accesses, and passes each to `enter` in order, with its source if it is a copy.
    #[inline]
    pub(super) fn flush(&mut self, mut enter: impl FnMut(&SharedAccess, Option<&CopySource>)) {
        let mut sources = self.sources.iter();
        for access in self.deferred.drain(..) {
            let source = if access.record.kind.is_copy() { sources.next() } else { None };
            enter(&access, source);
        }
        self.sources.clear();
    }

    /// Drops what a block-wide barrier has settled in the block's `addresses`. Only copies can remain unsettled.
    pub(super) fn settle(&mut self, addresses: Range<u32>, is_settled: impl Fn(&Record) -> bool) {
        let mut deferred_copies = self.deferred.iter().filter(|access| access.record.kind.is_copy());
        self.sources.retain(|_| deferred_copies.next().is_some_and(|access| !is_settled(&access.record)));
        self.deferred.retain(|access| !is_settled(&access.record));
        self.copies.retain(|access| !is_settled(&access.record));
        let [first, end] = [addresses.start, addresses.end].map(|address| address.div_ceil(CELL_BYTES as u32) as usize);
        self.marks[first..end].fill([0; 2]);
        for copy in &self.copies {
            copy.for_each_lane(|cell, bytes| self.marks[cell][1] |= bytes);
        }
    }
}
