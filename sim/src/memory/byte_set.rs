//! Sets of bytes, with a bit for each.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

/// The 64-bit words of a bitmap that cover a range of bytes: each word's index, and the mask of the range in it.
#[inline(always)]
pub(super) fn word_masks(bytes: Range<usize>) -> impl Iterator<Item = (usize, u64)> {
    let words = if bytes.is_empty() { 0..0 } else { bytes.start / 64..bytes.end.div_ceil(64) };
    words.map(move |word| {
        let from = bytes.start.saturating_sub(64 * word);
        let to = (bytes.end - 64 * word).min(64);
        (word, u64::MAX << from & u64::MAX >> (64 - to))
    })
}

/// The runs of set bits in a word.
pub(crate) fn runs(mut bits: u64) -> impl Iterator<Item = Range<usize>> {
    std::iter::from_fn(move || {
        let start = (bits != 0).then(|| bits.trailing_zeros())?;
        let end = start + (bits >> start).trailing_ones();
        bits &= u64::MAX.unbounded_shl(end);
        Some(start as usize..end as usize)
    })
}

/// Appends a run to a sorted list of runs, and merges it with the last run if the two are adjacent.
pub(crate) fn append<T: PartialEq>(all: &mut Vec<Range<T>>, run: Range<T>) {
    match all.last_mut() {
        Some(last) if last.end == run.start => last.end = run.end,
        _ => all.push(run),
    }
}

/// A set of an allocation's bytes, which any thread may change.
pub(super) struct ByteSet {
    words: Box<[AtomicU64]>,
    count: AtomicUsize,
    capacity: usize,
}

impl ByteSet {
    /// An empty set, or `None` if there is no memory for its bitmap.
    pub(super) fn new(capacity: usize) -> Option<Self> {
        let words = bytemuck::try_zeroed_slice_box(capacity.div_ceil(64)).ok()?;
        Some(Self { words, count: AtomicUsize::new(0), capacity })
    }

    #[inline(always)]
    pub(super) fn is_full(&self) -> bool {
        self.count.load(Relaxed) >= self.capacity
    }

    pub(super) fn is_empty(&self) -> bool {
        self.count.load(Relaxed) == 0
    }

    /// The bits of the 64 bytes from `64 * index` on. Bytes past the end count as members.
    #[inline]
    pub(super) fn word(&self, index: usize) -> u64 {
        let beyond = u64::MAX.unbounded_shl(self.capacity.saturating_sub(64 * index).min(64) as u32);
        self.words.get(index).map_or(0, |word| word.load(Relaxed)) | beyond
    }

    pub(super) fn insert(&self, bytes: Range<usize>) {
        self.insert_words(word_masks(bytes));
    }

    pub(super) fn insert_words(&self, words: impl Iterator<Item = (usize, u64)>) {
        if self.is_full() {
            return;
        }
        let missing = words.map(|(index, bits)| (index, bits & !self.word(index))).filter(|&(_, bits)| bits != 0);
        let added =
            missing.map(|(index, bits)| (bits & !self.words[index].fetch_or(bits, Relaxed)).count_ones() as usize);
        self.count.fetch_add(added.sum(), Relaxed);
    }

    pub(super) fn remove(&self, bytes: Range<usize>) {
        let removed = word_masks(bytes).map(|(index, bits)| bits & self.words[index].fetch_and(!bits, Relaxed));
        self.count.fetch_sub(removed.map(|bits| bits.count_ones() as usize).sum(), Relaxed);
    }

    /// The runs of these bytes that are not in the set.
    pub(super) fn missing(&self, bytes: Range<usize>) -> Vec<Range<usize>> {
        let mut all = Vec::new();
        for (index, bits) in word_masks(if self.is_full() { 0..0 } else { bytes }) {
            for run in runs(bits & !self.word(index)) {
                append(&mut all, 64 * index + run.start..64 * index + run.end);
            }
        }
        all
    }
}
