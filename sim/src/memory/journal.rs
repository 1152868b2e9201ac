//! What one launch has done to global memory: the pages that it has touched, the bytes that it has written, and what
//! those held before.
//!
//! That says whether a kernel is making progress, and which elements of an output it has left out. It also lets a launch
//! be undone byte by byte, so that what a host thread has written beside those bytes stays.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use lanescope_isa::{LANES, Lanes};

use super::bits::{append, runs, word_masks};
use super::sparse::Sparse;
use super::{Allocation, GlobalMemory, Word, get, set, slot_of};

const PAGE_BYTES: usize = 4096;

pub(crate) struct Journal {
    /// The allocations' entries, by their slots.
    allocations: Sparse<Entry>,
    /// Whether writes to the device's own memory can be undone. Those to the host's always can.
    keeps_contents: bool,
    /// Whether an access of system scope has touched the host's memory, so that the kernel may be talking to the host.
    pub(crate) is_talking_to_host: AtomicBool,
}

/// What a launch has done to one allocation. Offsets count from its first word.
struct Entry {
    /// A bit for each page.
    read: Box<[AtomicU64]>,
    written: Sparse<Page>,
}

struct Page {
    /// A bit for each byte that has been written.
    bytes: [AtomicU64; PAGE_BYTES / 64],
    /// What the page held before the first write. It is left out if that was zeros, or if nothing is to be undone.
    before: Option<Box<[AtomicU32]>>,
}

fn page_words(allocation: &Allocation, page: usize) -> &[AtomicU32] {
    allocation.words().chunks(PAGE_BYTES / 4).nth(page).unwrap_or_default()
}

fn copied(words: &[AtomicU32]) -> Box<[AtomicU32]> {
    words.iter().map(|word| AtomicU32::new(word.get())).collect()
}

/// Sets bits, and says whether any was clear.
#[inline(always)]
fn raise(word: &AtomicU64, bits: u64) -> bool {
    word.load(Relaxed) & bits != bits && {
        word.fetch_or(bits, Relaxed);
        true
    }
}

impl Page {
    fn written_runs(&self) -> impl Iterator<Item = Range<usize>> {
        let words = (0..).step_by(64).zip(&self.bytes);
        words.flat_map(|(first, word)| runs(word.load(Relaxed)).map(move |run| first + run.start..first + run.end))
    }

    /// Gives the bytes that were written the values that they have in `from`, or zeros.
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
    pub(crate) fn new(memory: &GlobalMemory, keeps_contents: bool) -> Self {
        let allocations = Sparse::new(memory.table.allocations.len() + 1);
        Self { allocations, keeps_contents, is_talking_to_host: AtomicBool::new(false) }
    }

    #[inline(always)]
    fn entry(&self, allocation: &Allocation) -> &Entry {
        self.allocations.get_or_insert(slot_of(allocation.address).unwrap_or(0), || {
            let pages = (4 * allocation.words().len()).div_ceil(PAGE_BYTES);
            Entry { read: bytemuck::zeroed_slice_box(pages.div_ceil(64)), written: Sparse::new(pages) }
        })
    }

    /// Notes a read, and says whether its page is new to the launch.
    #[inline(always)]
    pub(crate) fn read(&self, allocation: &Allocation, address: u64) -> bool {
        let page = (address - allocation.origin()) as usize / PAGE_BYTES;
        raise(&self.entry(allocation).read[page / 64], 1 << (page % 64))
    }

    /// Notes writes of up to 16 aligned bytes before they are made, and says whether any byte is new to the launch.
    #[inline(always)]
    pub(crate) fn write(&self, allocation: &Allocation, addresses: &[u64; LANES], lanes: Lanes, bytes: usize) -> bool {
        let (entry, origin, own_bits) = (self.entry(allocation), allocation.origin(), (1u64 << bytes) - 1);
        // Neighbouring lanes mostly share a word of bits.
        let (mut word, mut bits, mut is_new) = (usize::MAX, 0, false);
        for offset in lanes.iter().map(|lane| (addresses[lane] - origin) as usize) {
            if offset / 64 != word && bits != 0 {
                is_new |= self.mark(entry, allocation, word, std::mem::take(&mut bits));
            }
            (word, bits) = (offset / 64, bits | own_bits << (offset % 64));
        }
        is_new | (bits != 0 && self.mark(entry, allocation, word, bits))
    }

    #[inline(always)]
    fn mark(&self, entry: &Entry, allocation: &Allocation, word: usize, bits: u64) -> bool {
        let number = 64 * word / PAGE_BYTES;
        let page = entry.written.get_or_insert(number, || self.open_page(allocation, number));
        raise(&page.bytes[word % page.bytes.len()], bits)
    }

    #[cold]
    fn open_page(&self, allocation: &Allocation, number: usize) -> Page {
        let words = page_words(allocation, number);
        let is_kept = self.keeps_contents || allocation.host_memory().is_some();
        let before = (is_kept && words.iter().any(|word| word.get() != 0)).then(|| copied(words));
        Page { bytes: bytemuck::Zeroable::zeroed(), before }
    }

    fn pages<'a>(&'a self, memory: &'a GlobalMemory) -> impl Iterator<Item = (&'a Allocation, usize, &'a Page)> {
        let entries = self.allocations.iter().filter_map(|(slot, entry)| Some((memory.at(slot)?, entry)));
        entries
            .flat_map(|(allocation, entry)| entry.written.iter().map(move |(number, page)| (allocation, number, page)))
    }

    /// The allocations that the launch has written, but for the grid barrier.
    pub(crate) fn written_allocations<'a>(&'a self, memory: &'a GlobalMemory) -> impl Iterator<Item = &'a Allocation> {
        let entries =
            self.allocations.iter().filter(|(slot, entry)| *slot > 0 && entry.written.iter().next().is_some());
        entries.filter_map(|(slot, _)| memory.at(slot))
    }

    /// The bits of the 64 bytes from an offset `64 * word` in an allocation's words.
    #[inline]
    fn written_word(&self, allocation: &Allocation, word: usize) -> u64 {
        let entry = slot_of(allocation.address).and_then(|slot| self.allocations.get(slot));
        let page = entry.and_then(|entry| entry.written.get(64 * word / PAGE_BYTES));
        page.map_or(0, |page| page.bytes[word % page.bytes.len()].load(Relaxed))
    }

    /// As bits, which of up to 16 aligned bytes this launch has written.
    pub(crate) fn written_bytes(&self, allocation: &Allocation, address: u64, bytes: usize) -> u16 {
        let offset = (address - allocation.origin()) as usize;
        (self.written_word(allocation, offset / 64) >> (offset % 64) & ((1 << bytes) - 1)) as u16
    }

    /// As bits, which of up to 16 aligned bytes nothing has written, in this launch or before.
    #[inline]
    pub(crate) fn unwritten_bytes(&self, allocation: &Allocation, address: u64, bytes: usize) -> u16 {
        let offset = (address - allocation.origin()) as usize;
        let earlier = allocation.written.as_ref().map_or(!0, |written| written.word(offset / 64));
        match (!earlier >> (offset % 64) & ((1 << bytes) - 1)) as u16 {
            0 => 0,
            missing => missing & !self.written_bytes(allocation, address, bytes),
        }
    }

    /// The runs of addresses in a range of an allocation that this launch has not written.
    pub(crate) fn skipped_runs(&self, allocation: &Allocation, addresses: Range<u64>) -> Vec<Range<usize>> {
        let entry = slot_of(allocation.address).and_then(|slot| self.allocations.get(slot));
        let [start, end] = [addresses.start, addresses.end].map(|address| (address - allocation.origin()) as usize);
        let mut all = Vec::new();
        for number in start / PAGE_BYTES..end.div_ceil(PAGE_BYTES) {
            let part = start.max(number * PAGE_BYTES)..end.min((number + 1) * PAGE_BYTES);
            let Some(page) = entry.and_then(|entry| entry.written.get(number)) else {
                append(&mut all, part.start - start..part.end - start);
                continue;
            };
            for (word, bits) in word_masks(part) {
                for run in runs(bits & !page.bytes[word % page.bytes.len()].load(Relaxed)) {
                    append(&mut all, 64 * word + run.start - start..64 * word + run.end - start);
                }
            }
        }
        all
    }

    /// Lets what the launch has written count as written in later launches.
    pub(crate) fn commit(&self, memory: &GlobalMemory) {
        for (allocation, number, page) in self.pages(memory) {
            if let Some(written) = &allocation.written {
                let words = page.bytes.iter().map(|word| word.load(Relaxed));
                written.insert_words((number * page.bytes.len()..).zip(words));
            }
        }
    }

    /// Gives back their old values to the written bytes for which it has kept them.
    pub(crate) fn undo(&self, memory: &GlobalMemory) {
        for (allocation, number, page) in self.pages(memory) {
            if self.keeps_contents || allocation.host_memory().is_some() {
                page.restore(page_words(allocation, number), page.before.as_deref());
            }
        }
    }

    /// Runs `work` on memory as it was before the launch, and then puts the launch's results back.
    pub(crate) fn rewound<T>(&self, memory: &GlobalMemory, work: impl FnOnce() -> T) -> T {
        let results = self.pages(memory).map(|(allocation, number, _)| copied(page_words(allocation, number)));
        let results: Vec<_> = results.collect();
        self.undo(memory);
        let value = work();
        for ((allocation, number, page), results) in self.pages(memory).zip(results) {
            page.restore(page_words(allocation, number), Some(&results));
        }
        value
    }
}
