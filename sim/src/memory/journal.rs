//! What one launch has done to global memory: the pages that it has read, the bytes that it has written, and the old
//! contents of those bytes.
//!
//! The journal tells whether a kernel is making progress, and which elements of an output it has not written. It also
//! lets a launch be undone byte by byte, which preserves what a host thread has written to neighbouring bytes.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use lanescope_isa::{LANES, Lanes};

use super::byte_set::{append, runs, word_masks};
use super::lazy_table::LazyTable;
use super::{Allocation, ByteLog, GlobalMemory, Word, get, set, slot_of};

const PAGE_BYTES: usize = 4096;

pub(crate) struct Journal {
    /// The entry of each allocation that has been touched, by the allocation's slot.
    allocations: LazyTable<AllocationLog>,
    /// Whether writes to the device's own memory can be undone. Writes to host memory always can.
    keeps_old_contents: bool,
    /// Whether an access of system scope has touched host memory, so that the kernel may be communicating with the
    /// host.
    pub(crate) has_system_scope_access: AtomicBool,
}

/// What a launch has done to one allocation. Offsets count from its first word.
struct AllocationLog {
    /// A bit for each page that has been read.
    read: Box<[AtomicU64]>,
    written: LazyTable<WrittenPage>,
}

struct WrittenPage {
    /// A bit for each byte that has been written.
    bytes: [AtomicU64; PAGE_BYTES / 64],
    /// The page's contents before the first write. `None` if they were all zeros, or if the writes need not be undone.
    old_contents: Option<Box<[AtomicU32]>>,
}

fn page_words(allocation: &Allocation, page: usize) -> &[AtomicU32] {
    allocation.words().chunks(PAGE_BYTES / 4).nth(page).unwrap_or_default()
}

fn snapshot(words: &[AtomicU32]) -> Box<[AtomicU32]> {
    words.iter().map(|word| AtomicU32::new(word.get())).collect()
}

/// Sets `bits`, and returns whether any of them was clear.
#[inline(always)]
fn set_bits(word: &AtomicU64, bits: u64) -> bool {
    let any_clear = word.load(Relaxed) & bits != bits;
    if any_clear {
        word.fetch_or(bits, Relaxed);
    }
    any_clear
}

impl WrittenPage {
    fn written_runs(&self) -> impl Iterator<Item = Range<usize>> {
        let words = (0..).step_by(64).zip(&self.bytes);
        words.flat_map(|(first, word)| runs(word.load(Relaxed)).map(move |run| first + run.start..first + run.end))
    }

    /// Sets the written bytes of `words` to their values in `from`, or to zero without `from`.
    fn restore(&self, words: &[AtomicU32], from: Option<&[AtomicU32]>) {
        for run in self.written_runs() {
            let unit = if (run.start | run.end) % 4 == 0 { 4 } else { 1 };
            for offset in run.step_by(unit) {
                set(words, offset, unit, from.map_or(0, |from| get(from, offset, unit)));
            }
        }
    }
}

impl Journal {
    pub(crate) fn new(memory: &GlobalMemory, keeps_old_contents: bool) -> Self {
        let allocations = LazyTable::new(memory.table.allocations.len() + 1);
        Self { allocations, keeps_old_contents, has_system_scope_access: AtomicBool::new(false) }
    }

    #[inline(always)]
    fn entry(&self, allocation: &Allocation) -> &AllocationLog {
        self.allocations.get_or_insert(slot_of(allocation.address).unwrap_or(0), || {
            let pages = (4 * allocation.words().len()).div_ceil(PAGE_BYTES);
            AllocationLog { read: bytemuck::zeroed_slice_box(pages.div_ceil(64)), written: LazyTable::new(pages) }
        })
    }

    /// Records a read, and returns whether it is the launch's first read of that page.
    #[inline(always)]
    pub(crate) fn read(&self, allocation: &Allocation, address: u64) -> bool {
        let page = (address - allocation.origin()) as usize / PAGE_BYTES;
        set_bits(&self.entry(allocation).read[page / 64], 1 << (page % 64))
    }

    /// Records writes of up to 16 aligned bytes before they are made, and returns whether the launch writes any of the
    /// bytes for the first time.
    #[inline(always)]
    pub(crate) fn write(&self, allocation: &Allocation, addresses: &[u64; LANES], lanes: Lanes, bytes: usize) -> bool {
        let entry = self.entry(allocation);
        let mut is_new = false;
        ByteLog::for_each_word(allocation, addresses, lanes, bytes, |word, bits| {
            is_new |= self.mark_written(entry, allocation, word, bits)
        });
        is_new
    }

    #[inline(always)]
    fn mark_written(&self, entry: &AllocationLog, allocation: &Allocation, word: usize, bits: u64) -> bool {
        let page_index = 64 * word / PAGE_BYTES;
        let page = entry.written.get_or_insert(page_index, || self.start_page(allocation, page_index));
        set_bits(&page.bytes[word % page.bytes.len()], bits)
    }

    fn can_undo(&self, allocation: &Allocation) -> bool {
        self.keeps_old_contents || allocation.host_memory().is_some()
    }

    #[cold]
    fn start_page(&self, allocation: &Allocation, page_index: usize) -> WrittenPage {
        let words = page_words(allocation, page_index);
        let old_contents =
            (self.can_undo(allocation) && words.iter().any(|word| word.get() != 0)).then(|| snapshot(words));
        WrittenPage { bytes: bytemuck::Zeroable::zeroed(), old_contents }
    }

    /// The written pages of the chosen allocations.
    fn pages<'a>(
        &'a self,
        memory: &'a GlobalMemory,
        is_chosen: fn(&AllocationLog) -> bool,
    ) -> impl Iterator<Item = (&'a Allocation, usize, &'a WrittenPage)> {
        let entries = self.allocations.iter().filter(move |(_, entry)| is_chosen(entry));
        let entries = entries.filter_map(|(slot, entry)| Some((memory.in_slot(slot)?, entry)));
        entries.flat_map(|(allocation, entry)| {
            entry.written.iter().map(move |(page_index, page)| (allocation, page_index, page))
        })
    }

    /// The allocations that the launch has written to, except for the grid barrier.
    pub(crate) fn written_allocations<'a>(&'a self, memory: &'a GlobalMemory) -> impl Iterator<Item = &'a Allocation> {
        let entries =
            self.allocations.iter().filter(|(slot, entry)| *slot > 0 && entry.written.iter().next().is_some());
        entries.filter_map(|(slot, _)| memory.in_slot(slot))
    }

    /// The mask of the written bytes among the 64 that start at offset `64 * word` in an allocation's words.
    #[inline]
    fn written_word(&self, allocation: &Allocation, word: usize) -> u64 {
        let entry = slot_of(allocation.address).and_then(|slot| self.allocations.get(slot));
        let page = entry.and_then(|entry| entry.written.get(64 * word / PAGE_BYTES));
        page.map_or(0, |page| page.bytes[word % page.bytes.len()].load(Relaxed))
    }

    /// The mask of the bytes that this launch has written, among up to 16 aligned bytes.
    pub(crate) fn written_bytes(&self, allocation: &Allocation, address: u64, bytes: usize) -> u16 {
        let offset = (address - allocation.origin()) as usize;
        (self.written_word(allocation, offset / 64) >> (offset % 64) & ((1 << bytes) - 1)) as u16
    }

    /// The mask of the bytes that nothing has written in this launch or before it, among up to 16 aligned bytes.
    #[inline]
    pub(crate) fn unwritten_bytes(&self, allocation: &Allocation, address: u64, bytes: usize) -> u16 {
        let offset = (address - allocation.origin()) as usize;
        let earlier = allocation.written.as_ref().map_or(!0, |written| written.word(offset / 64));
        match (!earlier >> (offset % 64) & ((1 << bytes) - 1)) as u16 {
            0 => 0,
            missing => missing & !self.written_bytes(allocation, address, bytes),
        }
    }

    /// The runs of bytes in `addresses` that this launch has not written, as offsets from `addresses.start`.
    pub(crate) fn runs_not_written(&self, allocation: &Allocation, addresses: Range<u64>) -> Vec<Range<usize>> {
        let entry = slot_of(allocation.address).and_then(|slot| self.allocations.get(slot));
        let [start, end] = [addresses.start, addresses.end].map(|address| (address - allocation.origin()) as usize);
        let mut skipped = Vec::new();
        for page_index in start / PAGE_BYTES..end.div_ceil(PAGE_BYTES) {
            let part = start.max(page_index * PAGE_BYTES)..end.min((page_index + 1) * PAGE_BYTES);
            let Some(page) = entry.and_then(|entry| entry.written.get(page_index)) else {
                append(&mut skipped, part.start - start..part.end - start);
                continue;
            };
            if page.bytes.iter().all(|word| word.load(Relaxed) == u64::MAX) {
                continue;
            }
            for (word, bits) in word_masks(part) {
                for run in runs(bits & !page.bytes[word % page.bytes.len()].load(Relaxed)) {
                    append(&mut skipped, 64 * word + run.start - start..64 * word + run.end - start);
                }
            }
        }
        skipped
    }

    /// Makes the bytes that this launch has written count as written in later launches.
    pub(crate) fn commit(&self, memory: &GlobalMemory) {
        for (allocation, page_index, page) in self.pages(memory, |_| true) {
            if let Some(written) = &allocation.written {
                let words = page.bytes.iter().map(|word| word.load(Relaxed));
                written.insert_words((page_index * page.bytes.len()..).zip(words));
            }
        }
    }

    /// Restores the old values of the written bytes, wherever the journal has kept them.
    pub(crate) fn undo(&self, memory: &GlobalMemory) {
        self.undo_in(memory, |_| true);
    }

    fn undo_in(&self, memory: &GlobalMemory, is_chosen: fn(&AllocationLog) -> bool) {
        for (allocation, page_index, page) in self.pages(memory, is_chosen) {
            if self.can_undo(allocation) {
                page.restore(page_words(allocation, page_index), page.old_contents.as_deref());
            }
        }
    }

    /// Runs `work` on memory as it was before the launch, and then puts the launch's results back.
    pub(crate) fn with_old_contents<T>(&self, memory: &GlobalMemory, work: impl FnOnce() -> T) -> T {
        self.with_old_contents_of(memory, |_| true, work)
    }

    /// The same, but allocations that the launch has not read keep its results.
    pub(crate) fn with_old_inputs<T>(&self, memory: &GlobalMemory, work: impl FnOnce() -> T) -> T {
        let is_read = |entry: &AllocationLog| entry.read.iter().any(|pages| pages.load(Relaxed) != 0);
        self.with_old_contents_of(memory, is_read, work)
    }

    fn with_old_contents_of<T>(
        &self,
        memory: &GlobalMemory,
        is_chosen: fn(&AllocationLog) -> bool,
        work: impl FnOnce() -> T,
    ) -> T {
        let pages = || self.pages(memory, is_chosen);
        let results: Vec<_> = pages().map(|(allocation, index, _)| snapshot(page_words(allocation, index))).collect();
        self.undo_in(memory, is_chosen);
        let value = work();
        for ((allocation, index, page), results) in pages().zip(results) {
            page.restore(page_words(allocation, index), Some(&results));
        }
        value
    }
}
