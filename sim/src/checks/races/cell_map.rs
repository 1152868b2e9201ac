//! The cells of a memory, in pages that are made when they are first touched.

use std::collections::hash_map::Entry;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::cell::Cell;
use super::record::CELL_BYTES;
use super::runs::{PAGE_BYTES, PAGE_CELLS, Runs};

struct Page {
    number: u64,
    is_dirty: bool,
    contents: Contents,
}

enum Contents {
    Runs(Box<Runs>),
    Cells(Box<[Cell; PAGE_CELLS]>),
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
    pub(super) fn pages(&self) -> usize {
        self.pages.len()
    }

    #[inline(always)]
    pub(super) fn cell(&mut self, address: u64) -> &mut Cell {
        let page = self.page(address, || Contents::Cells(Box::default()));
        &mut page.cells()[(address / CELL_BYTES) as usize % PAGE_CELLS]
    }

    /// The page of an address, if it has not had to become cells.
    #[inline(always)]
    pub(super) fn runs(&mut self, address: u64) -> Option<&mut Runs> {
        match &mut self.page(address, || Contents::Runs(Box::default())).contents {
            Contents::Runs(runs) => Some(runs),
            Contents::Cells(_) => None,
        }
    }

    #[inline(always)]
    fn page(&mut self, address: u64, empty: fn() -> Contents) -> &mut Page {
        let number = address / PAGE_BYTES;
        let mut page_index = self.recent[number as usize % 32] as usize;
        if !self.pages.get(page_index).is_some_and(|page| page.number == number && page.is_dirty) {
            page_index = self.open(number, empty);
        }
        &mut self.pages[page_index]
    }

    fn open(&mut self, number: u64, empty: fn() -> Contents) -> usize {
        let page_index = *self.page_indices.entry(number).or_insert_with(|| {
            self.pages.push(Page { number, is_dirty: false, contents: empty() });
            self.pages.len() - 1
        });
        if !std::mem::replace(&mut self.pages[page_index].is_dirty, true) {
            self.dirty.push(page_index);
        }
        self.recent[number as usize % 32] = page_index as u32;
        page_index
    }

    /// Whether all cells at some addresses pass a test. Those of a page that was never touched are left out.
    pub(super) fn all_in(&mut self, addresses: Range<u64>, test: impl Fn(&Cell) -> bool) -> bool {
        (addresses.start / PAGE_BYTES..addresses.end.div_ceil(PAGE_BYTES)).all(|number| {
            self.page_indices.get(&number).is_none_or(|&page_index| {
                let mut cells = self.pages[page_index].addressed_cells();
                cells.all(|(address, cell)| !addresses.contains(&address) || test(cell))
            })
        })
    }

    /// Visits each cell that may have changed since the last time, with its address.
    pub(super) fn drain_dirty(&mut self, mut visit: impl FnMut(u64, &mut Cell)) {
        for page_index in self.dirty.drain(..) {
            self.pages[page_index].is_dirty = false;
            self.pages[page_index].addressed_cells().for_each(|(address, cell)| visit(address, cell));
        }
    }

    /// Moves in the dirty pages of `other` that need no comparison with this map's, and gives their records an `owner`.
    /// `other` keeps only its remaining dirty pages.
    pub(super) fn adopt(&mut self, other: &mut Self, owner: u32) {
        let mut pages: Vec<_> = std::mem::take(&mut other.pages).into_iter().map(Some).collect();
        for mut page in std::mem::take(other).dirty.into_iter().filter_map(|page_index| pages[page_index].take()) {
            match self.page_indices.entry(page.number) {
                Entry::Vacant(entry) => {
                    page.set_owner(owner);
                    entry.insert(self.pages.len());
                    self.pages.push(Page { is_dirty: false, ..page });
                }
                Entry::Occupied(entry) if self.pages[*entry.get()].join(&page, owner) => {}
                Entry::Occupied(_) => {
                    other.dirty.push(other.pages.len());
                    other.pages.push(page);
                }
            }
        }
    }
}

impl Page {
    #[inline(always)]
    fn cells(&mut self) -> &mut [Cell; PAGE_CELLS] {
        if let Contents::Runs(runs) = &mut self.contents {
            self.contents = Contents::Cells(std::mem::take(&mut **runs).into_cells());
        }
        match &mut self.contents {
            Contents::Cells(cells) => cells,
            Contents::Runs(_) => unreachable!("the runs have just become cells"),
        }
    }

    fn addressed_cells(&mut self) -> impl Iterator<Item = (u64, &mut Cell)> {
        (self.number * PAGE_BYTES..).step_by(CELL_BYTES as usize).zip(self.cells())
    }

    fn set_owner(&mut self, owner: u32) {
        match &mut self.contents {
            Contents::Runs(runs) => runs.runs.iter_mut().for_each(|run| run.record.owner = owner),
            Contents::Cells(cells) => {
                let records = cells.iter_mut().flat_map(|cell| cell.writes.iter_mut().chain(&mut cell.others));
                records.for_each(|record| record.owner = owner);
            }
        }
    }

    fn join(&mut self, other: &Self, owner: u32) -> bool {
        match (&mut self.contents, &other.contents) {
            (Contents::Runs(own), Contents::Runs(more)) => own.join(more, owner),
            _ => false,
        }
    }
}
