//! Spares most accesses to shared memory their records.
//!
//! An access is *settled* once it happens before all that any thread which can reach its bytes will do.
//!
//! Between two barriers a right kernel mostly reads bytes that nothing writes, and writes bytes that nothing else
//! touches. Two bits for each byte show that. Such an access is only *deferred*, and forgotten at the barrier that settles
//! it. If another access meets its bytes before then, all that are deferred get their records after all.

use std::ops::Range;

use lanescope_isa::{LANES, Lanes};

use super::record::{Bytes, CELL_BYTES, Record};
use crate::events::CopySource;

/// The most accesses that are deferred, and the most copies in flight.
const CAPACITY: usize = 4096;

/// One warp instruction.
#[derive(Clone)]
pub(super) struct SharedAccess {
    /// Its record, which has no lane yet.
    pub(super) record: Record,
    pub(super) lanes: Lanes,
    pub(super) addresses: [u32; LANES],
}

#[derive(Default)]
pub(super) struct AccessFilter {
    /// For each cell, the bytes that an access which is not settled may have read, and those that one may have written.
    marks: Vec<[Bytes; 2]>,
    deferred: Vec<SharedAccess>,
    /// For each of those that is a copy, the addresses that it read.
    sources: Vec<CopySource>,
    /// The copies in flight, deferred or not. A barrier need not settle them.
    copies: Vec<SharedAccess>,
    /// Whether there have been too many of those to keep track of.
    has_overflowed: bool,
}

impl SharedAccess {
    /// The cell of each lane, and its bytes there.
    #[inline(always)]
    fn each(&self, mut visit: impl FnMut(usize, Bytes)) {
        let mut visit = |address: u32| {
            let (cell, offset) = (address / CELL_BYTES as u32, address % CELL_BYTES as u32);
            visit(cell as usize, self.record.bytes << offset);
        };
        match self.lanes {
            Lanes::ALL => self.addresses.iter().for_each(|&address| visit(address)),
            lanes => lanes.iter().for_each(|lane| visit(self.addresses[lane])),
        }
    }
}

impl AccessFilter {
    /// A filter for shared memory that ends at an address.
    pub(super) fn new(end: u32) -> Self {
        Self { marks: vec![[0; 2]; end.div_ceil(CELL_BYTES as u32) as usize], ..Self::default() }
    }

    /// Marks the bytes of an access, and defers it if it `may_defer` and meets no other. A copy has a `source`.
    #[inline]
    pub(super) fn defer(&mut self, access: &SharedAccess, may_defer: bool, source: Option<&CopySource>) -> bool {
        let (kind, marks, mut met) = (access.record.kind, &mut self.marks[..], 0);
        match kind.writes() {
            true => access.each(|cell, bytes| {
                let [read, written] = &mut marks[cell];
                (met, *written) = (met | (*read | *written) & bytes, *written | bytes);
            }),
            false => access.each(|cell, bytes| {
                let [read, written] = &mut marks[cell];
                (met, *read) = (met | *written & bytes, *read | bytes);
            }),
        }
        if kind.is_copy() && !self.has_overflowed {
            self.copies.push(access.clone());
            self.has_overflowed = self.copies.len() == CAPACITY;
        }
        let defers = may_defer && met == 0 && !self.has_overflowed && self.deferred.len() < CAPACITY;
        if defers {
            self.deferred.push(access.clone());
            self.sources.extend(source.cloned());
        }
        defers
    }

    /// Gives up each access that is deferred, in their order, with its sources if it is a copy.
    #[inline]
    pub(super) fn release(&mut self, mut enter: impl FnMut(&SharedAccess, Option<&CopySource>)) {
        let mut sources = self.sources.iter();
        self.deferred
            .drain(..)
            .for_each(|access| enter(&access, access.record.kind.is_copy().then(|| sources.next()).flatten()));
        self.sources.clear();
    }

    /// All threads of the block that has these addresses have met at a barrier, which settles all but some copies.
    pub(super) fn settle(&mut self, addresses: Range<u32>, is_settled: impl Fn(&Record) -> bool) {
        let mut deferred_copies = self.deferred.iter().filter(|access| access.record.kind.is_copy());
        self.sources.retain(|_| deferred_copies.next().is_some_and(|access| !is_settled(&access.record)));
        self.deferred.retain(|access| !is_settled(&access.record));
        self.copies.retain(|access| !is_settled(&access.record));
        let [first, end] = [addresses.start, addresses.end].map(|address| address.div_ceil(CELL_BYTES as u32) as usize);
        self.marks[first..end].fill([0; 2]);
        self.copies.iter().for_each(|copy| copy.each(|cell, bytes| self.marks[cell][1] |= bytes));
    }
}
