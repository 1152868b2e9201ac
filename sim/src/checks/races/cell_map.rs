//! The cells of a memory, in pages that are made when they are first touched.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::cell::Cell;
use super::record::CELL_BYTES;

/// Pages are small, because a tile of an output has short rows, and its cluster should not pay for the memory between
/// them.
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
    /// The index in `pages` of each page, by its number.
    page_indices: FxHashMap<u64, usize>,
    /// A cache of `page_indices`, indexed by the low bits of a page's number.
    recent: [u32; 32],
    dirty: Vec<usize>,
}

impl CellMap {
    #[inline(always)]
    pub(super) fn cell(&mut self, address: u64) -> &mut Cell {
        let index = address / CELL_BYTES;
        let number = index / PAGE_CELLS as u64;
        let mut page_index = self.recent[number as usize % 32] as usize;
        if !self.pages.get(page_index).is_some_and(|page| page.number == number && page.is_dirty) {
            page_index = self.open(number);
        }
        &mut self.pages[page_index].cells[index as usize % PAGE_CELLS]
    }

    fn open(&mut self, number: u64) -> usize {
        let page_index = *self.page_indices.entry(number).or_insert_with(|| {
            self.pages.push(Page { number, is_dirty: false, cells: Box::default() });
            self.pages.len() - 1
        });
        if !std::mem::replace(&mut self.pages[page_index].is_dirty, true) {
            self.dirty.push(page_index);
        }
        self.recent[number as usize % 32] = page_index as u32;
        page_index
    }

    /// Visits each cell that may have changed since the last time, with its address.
    pub(super) fn drain_dirty(&mut self, mut visit: impl FnMut(u64, &mut Cell)) {
        for page_index in self.dirty.drain(..) {
            self.pages[page_index].is_dirty = false;
            self.pages[page_index].for_each_cell(&mut visit);
        }
    }

    /// Moves in the dirty pages of `other` that this map lacks, after calling `adapt` on their cells. `other` keeps
    /// only its remaining dirty pages.
    pub(super) fn adopt(&mut self, other: &mut Self, mut adapt: impl FnMut(u64, &mut Cell)) {
        let mut pages: Vec<_> = std::mem::take(&mut other.pages).into_iter().map(Some).collect();
        for mut page in std::mem::take(other).dirty.into_iter().filter_map(|page_index| pages[page_index].take()) {
            if let Entry::Vacant(entry) = self.page_indices.entry(page.number) {
                page.for_each_cell(&mut adapt);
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
    fn for_each_cell(&mut self, visit: &mut impl FnMut(u64, &mut Cell)) {
        for (index, cell) in (self.number * PAGE_CELLS as u64..).zip(&mut self.cells[..]) {
            visit(index * CELL_BYTES, cell);
        }
    }
}
