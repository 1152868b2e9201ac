//! Spares most accesses to shared memory their records.
//!
//! Between two barriers a right kernel mostly reads bytes that nothing writes, and writes bytes that nothing else
//! touches. Two bits for each byte show that. Such an access is only *held*, and forgotten at the barrier that settles
//! it. If another access meets its bytes before then, all that are held get their records after all.

use lanescope_isa::{LANES, Lanes};

use super::record::{Bytes, CELL_BYTES, Record};
use crate::events::CopySource;

/// The most accesses that are held, and the most copies in flight.
const CAPACITY: usize = 4096;

/// One warp instruction.
#[derive(Clone)]
pub(super) struct Access {
    /// Its record, for no lane yet.
    pub(super) record: Record,
    pub(super) lanes: Lanes,
    pub(super) addresses: [u32; LANES],
}

#[derive(Default)]
pub(super) struct AccessFilter {
    /// For each cell, the bytes that an access which is not settled may have read, and those that one may have written.
    marks: Vec<[Bytes; 2]>,
    held: Vec<Access>,
    /// For each of those that is a copy, the addresses that it read.
    sources: Vec<CopySource>,
    /// Held or not. A barrier need not settle them.
    copies: Vec<Access>,
    /// Whether there have been too many of those to keep track of.
    is_blind: bool,
}

impl Access {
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

    /// Marks the bytes of an access, and holds it if it `may_wait` and meets no other. A copy has a `source`.
    #[inline]
    pub(super) fn hold(&mut self, access: &Access, may_wait: bool, source: Option<&CopySource>) -> bool {
        let (how, marks, mut met) = (access.record.how, &mut self.marks[..], 0);
        match how.writes() {
            true => access.each(|cell, bytes| {
                let [read, written] = &mut marks[cell];
                (met, *written) = (met | (*read | *written) & bytes, *written | bytes);
            }),
            false => access.each(|cell, bytes| {
                let [read, written] = &mut marks[cell];
                (met, *read) = (met | *written & bytes, *read | bytes);
            }),
        }
        if how.is_copy() && !self.is_blind {
            self.copies.push(access.clone());
            self.is_blind = self.copies.len() == CAPACITY;
        }
        let holds = may_wait && met == 0 && !self.is_blind && self.held.len() < CAPACITY;
        if holds {
            self.held.push(access.clone());
            self.sources.extend(source.cloned());
        }
        holds
    }

    /// Gives up each access that is held, in their order, with its sources if it is a copy.
    #[inline]
    pub(super) fn release(&mut self, mut enter: impl FnMut(&Access, Option<&CopySource>)) {
        let mut sources = self.sources.iter();
        self.held
            .drain(..)
            .for_each(|access| enter(&access, access.record.how.is_copy().then(|| sources.next()).flatten()));
        self.sources.clear();
    }

    /// All threads have met, which settles all but some copies.
    pub(super) fn settle(&mut self, is_settled: impl Fn(&Record) -> bool) {
        let mut held_copies = self.held.iter().filter(|access| access.record.how.is_copy());
        self.sources.retain(|_| held_copies.next().is_some_and(|access| !is_settled(&access.record)));
        self.held.retain(|access| !is_settled(&access.record));
        self.copies.retain(|access| !is_settled(&access.record));
        self.marks.fill([0; 2]);
        self.copies.iter().for_each(|copy| copy.each(|cell, bytes| self.marks[cell][1] |= bytes));
    }
}
