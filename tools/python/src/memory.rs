//! The memory of Python's arrays, as kernels see it.
#![expect(unsafe_code, reason = "arrays are known by their addresses")]

use std::slice;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

use lanescope_sim::HostMemory;

/// The aligned words that cover an array's bytes. They lie in the same pages as those bytes.
pub(crate) struct Borrowed {
    start: usize,
    words: usize,
}

impl Borrowed {
    /// The Python package keeps the array at this address alive until the run has ended.
    pub(crate) fn new(address: u64, bytes: u64) -> Self {
        let start = address & !15;
        Self {
            start: start as usize,
            words: if bytes == 0 { 0 } else { (address + bytes - start).div_ceil(4) as usize },
        }
    }
}

impl HostMemory for Borrowed {
    fn words(&self) -> &[AtomicU32] {
        if self.words == 0 {
            return &[];
        }
        // SAFETY: the words are aligned and mapped, and no run outlives the call that was given them. The simulator
        // changes single bytes of a word atomically, and never writes to an array that is read-only.
        unsafe { slice::from_raw_parts(self.start as *const AtomicU32, self.words) }
    }

    fn replace_pair(&self, first_word: usize, old: u64, new: u64) -> Option<bool> {
        let pair = self.words().get(first_word..first_word + 2).filter(|_| first_word.is_multiple_of(2))?;
        // SAFETY: the words stay mapped during the run, and these two are in bounds and aligned to 8 bytes.
        let pair = unsafe { &*pair.as_ptr().cast::<AtomicU64>() };
        Some(pair.compare_exchange(old, new, SeqCst, SeqCst).is_ok())
    }
}
