//! The cells of a memory, in pages that are made when they are first touched.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::cell::Cell;
use super::record::CELL_BYTES;

/// A tile of an output has short rows, and its cluster should not pay for what lies between them.
const PAGE_CELLS: usize = 8;

struct Page {
    number: u64,
    is_dirty: bool,
    cells: Box<[Cell; PAGE_CELLS]>,
}

/// The cells that have been touched.
#[derive(Default)]
pub(super) struct CellMap {
    pages: Vec<Page>,
    places: FxHashMap<u64, usize>,
    /// Places of recent pages, by the low bits of their numbers.
    recent: [u32; 32],
    dirty: Vec<usize>,
}

impl CellMap {
    #[inline(always)]
    pub(super) fn cell(&mut self, address: u64) -> &mut Cell {
        let index = address / CELL_BYTES;
        let number = index / PAGE_CELLS as u64;
        let mut place = self.recent[number as usize % 32] as usize;
        if !self.pages.get(place).is_some_and(|page| page.number == number && page.is_dirty) {
            place = self.open(number);
        }
        &mut self.pages[place].cells[index as usize % PAGE_CELLS]
    }

    fn open(&mut self, number: u64) -> usize {
        let place = *self.places.entry(number).or_insert_with(|| {
            self.pages.push(Page { number, is_dirty: false, cells: Box::default() });
            self.pages.len() - 1
        });
        if !std::mem::replace(&mut self.pages[place].is_dirty, true) {
            self.dirty.push(place);
        }
        self.recent[number as usize % 32] = place as u32;
        place
    }

    /// Visits each cell that may have changed since the last time, with its address.
    pub(super) fn drain_dirty(&mut self, mut visit: impl FnMut(u64, &mut Cell)) {
        for place in self.dirty.drain(..) {
            self.pages[place].is_dirty = false;
            self.pages[place].each(&mut visit);
        }
    }

    /// Takes over the pages of another shadow that it does not have, once `adapt` has seen their cells. The other
    /// keeps only those that are left and may have changed.
    pub(super) fn adopt(&mut self, other: &mut Self, mut adapt: impl FnMut(u64, &mut Cell)) {
        let mut pages: Vec<_> = std::mem::take(&mut other.pages).into_iter().map(Some).collect();
        for mut page in std::mem::take(other).dirty.into_iter().filter_map(|place| pages[place].take()) {
            if let Entry::Vacant(entry) = self.places.entry(page.number) {
                page.each(&mut adapt);
                entry.insert(self.pages.len());
                self.pages.push(Page { is_dirty: false, ..page });
            } else {
                other.dirty.push(other.pages.len());
                other.pages.push(page);
            }
        }
    }
}

impl Page {
    #[inline]
    fn each(&mut self, visit: &mut impl FnMut(u64, &mut Cell)) {
        let cells = (self.number * PAGE_CELLS as u64..).zip(&mut self.cells[..]);
        cells.for_each(|(index, cell)| visit(index * CELL_BYTES, cell));
    }
}
