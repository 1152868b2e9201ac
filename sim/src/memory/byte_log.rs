//! A set of bytes of global memory that any thread may add to. It takes room only for the pages that it has bytes of.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use lanescope_isa::{LANES, Lanes};

use super::byte_set::{append, runs, word_masks};
use super::lazy_table::LazyTable;
use super::{Allocation, GlobalMemory, slot_of};

/// The words of a bitmap that are allocated together.
const PAGE_WORDS: usize = 256;

/// The bitmap of one allocation. Offsets count from its first word.
type Bitmap = LazyTable<[AtomicU64; PAGE_WORDS]>;

pub(crate) struct ByteLog(LazyTable<Bitmap>);

/// Whether each lane's address lies that many bytes after that of the lane before.
#[inline(always)]
fn is_strided(addresses: &[u64; LANES], stride: u64) -> bool {
    if addresses[1] != addresses[0].wrapping_add(stride) {
        return false;
    }
    // A `fold` is not always inlined, and then does not become vector code.
    let mut stray = 0;
    for (lane, address) in addresses.iter().enumerate() {
        stray |= address ^ addresses[0].wrapping_add(stride * lane as u64);
    }
    stray == 0
}

/// The allocation that has the byte at an address.
fn allocation_at(memory: &GlobalMemory, address: u64) -> Option<&Allocation> {
    memory.near(address).filter(|allocation| address.wrapping_sub(allocation.address) < allocation.bytes)
}

impl ByteLog {
    pub(crate) fn new(memory: &GlobalMemory) -> Self {
        Self(LazyTable::new(memory.table.allocations.len() + 1))
    }

    /// A function that adds bytes among the 64 of an allocation from `64 * word` on. It takes the word and those bytes, and
    /// gives the bytes that were there already.
    #[inline(always)]
    pub(crate) fn inserter(&self, allocation: &Allocation) -> impl FnMut(usize, u64) -> u64 {
        let mut last: Option<(usize, &[AtomicU64; PAGE_WORDS])> = None;
        move |word, bits| {
            let (_, page) = match last {
                Some(known) if known.0 == word / PAGE_WORDS => known,
                _ => *last.insert((word / PAGE_WORDS, self.page(allocation, word / PAGE_WORDS))),
            };
            let own = &page[word % PAGE_WORDS];
            if own.load(Relaxed) & bits == bits { bits } else { own.fetch_or(bits, Relaxed) & bits }
        }
    }

    fn page(&self, allocation: &Allocation, index: usize) -> &[AtomicU64; PAGE_WORDS] {
        let pages = || LazyTable::new((4 * allocation.words().len()).div_ceil(64 * PAGE_WORDS));
        let bitmap = self.0.get_or_insert(slot_of(allocation.address).unwrap_or(0), pages);
        bitmap.get_or_insert(index, || std::array::from_fn(|_| AtomicU64::new(0)))
    }

    /// Adds the bytes at an address, as far as they lie in an allocation.
    pub(crate) fn insert(&self, memory: &GlobalMemory, address: u64, bytes: usize) {
        let Some(allocation) = allocation_at(memory, address) else { return };
        let start = (address - allocation.origin()) as usize;
        let mut insert = self.inserter(allocation);
        for (word, bits) in word_masks(start..(start + bytes).min(4 * allocation.words().len())) {
            insert(word, bits);
        }
    }

    /// Calls `visit` with the words of the bitmap that these lanes touch. Each has up to 16 aligned bytes.
    #[inline(always)]
    pub(crate) fn for_each_word(
        allocation: &Allocation,
        addresses: &[u64; LANES],
        lanes: Lanes,
        bytes: usize,
        mut visit: impl FnMut(usize, u64),
    ) {
        let origin = allocation.origin();
        if lanes == Lanes::ALL && is_strided(addresses, bytes as u64) {
            let start = (addresses[0] - origin) as usize;
            for (word, bits) in word_masks(start..start + LANES * bytes) {
                visit(word, bits);
            }
            return;
        }
        let mut word = 0;
        let mut bits = 0;
        for offset in lanes.iter().map(|lane| (addresses[lane] - origin) as usize) {
            if offset / 64 != word && bits != 0 {
                visit(word, std::mem::take(&mut bits));
            }
            word = offset / 64;
            bits |= ((1 << bytes) - 1) << (offset % 64);
        }
        if bits != 0 {
            visit(word, bits);
        }
    }

    fn word(&self, allocation: &Allocation, word: usize) -> u64 {
        let page = slot_of(allocation.address).and_then(|slot| self.0.get(slot)?.get(word / PAGE_WORDS));
        page.map_or(0, |page| page[word % PAGE_WORDS].load(Relaxed))
    }

    pub(crate) fn contains(&self, memory: &GlobalMemory, address: u64) -> bool {
        allocation_at(memory, address).is_some_and(|allocation| {
            let offset = (address - allocation.origin()) as usize;
            self.word(allocation, offset / 64) >> (offset % 64) & 1 == 1
        })
    }

    /// The allocations that it has bytes of, except for the grid barrier.
    pub(crate) fn allocations<'a>(&'a self, memory: &'a GlobalMemory) -> impl Iterator<Item = &'a Allocation> {
        self.0.iter().filter(|(slot, _)| *slot > 0).filter_map(|(slot, _)| memory.in_slot(slot))
    }

    /// How many bytes it has of an allocation.
    pub(crate) fn count(&self, allocation: &Allocation) -> u64 {
        let pages = slot_of(allocation.address).and_then(|slot| self.0.get(slot)).into_iter().flat_map(LazyTable::iter);
        pages.flat_map(|(_, page)| page).map(|word| u64::from(word.load(Relaxed).count_ones())).sum()
    }

    /// The runs of `addresses` whose bytes `select` picks, as offsets from their start. It is given the words of this log
    /// and of `other`.
    pub(crate) fn runs(
        &self,
        other: &Self,
        allocation: &Allocation,
        addresses: Range<u64>,
        select: impl Fn(u64, u64) -> u64,
    ) -> Vec<Range<usize>> {
        let [start, end] = [addresses.start, addresses.end].map(|address| (address - allocation.origin()) as usize);
        let mut all = Vec::new();
        for (word, bits) in word_masks(start..end) {
            for run in runs(bits & select(self.word(allocation, word), other.word(allocation, word))) {
                append(&mut all, 64 * word + run.start - start..64 * word + run.end - start);
            }
        }
        all
    }
}
