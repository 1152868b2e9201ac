//! Memory as 32-bit words.
//!
//! Global memory is made of relaxed atomics, which cost the same as plain loads and stores. Blocks can therefore share
//! it across host threads, and a data race in a kernel is not a data race in Rust.

use std::cell::Cell;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) trait Word {
    fn get(&self) -> u32;
    fn set(&self, value: u32);
    /// Inverts some bits, without disturbing a concurrent write to the other bits.
    fn flip(&self, bits: u32);
}

impl Word for AtomicU32 {
    #[inline(always)]
    fn get(&self) -> u32 {
        self.load(Relaxed)
    }
    #[inline(always)]
    fn set(&self, value: u32) {
        self.store(value, Relaxed);
    }
    #[inline(always)]
    fn flip(&self, bits: u32) {
        self.fetch_xor(bits, Relaxed);
    }
}

impl Word for Cell<u32> {
    #[inline(always)]
    fn get(&self) -> u32 {
        Cell::get(self)
    }
    #[inline(always)]
    fn set(&self, value: u32) {
        Cell::set(self, value);
    }
    #[inline(always)]
    fn flip(&self, bits: u32) {
        Cell::set(self, Cell::get(self) ^ bits);
    }
}

/// Reads 1, 2 or 4 naturally aligned bytes.
#[inline(always)]
pub(crate) fn get(words: &[impl Word], offset: usize, bytes: usize) -> u32 {
    words[offset / 4].get() >> (8 * (offset % 4)) & (u32::MAX >> (32 - 8 * bytes))
}

/// Writes 1, 2 or 4 naturally aligned bytes.
#[inline(always)]
pub(crate) fn set(words: &[impl Word], offset: usize, bytes: usize, value: u32) {
    if bytes == 4 {
        words[offset / 4].set(value);
    } else {
        let changed_bits = get(words, offset, bytes) ^ (value & ((1 << (8 * bytes)) - 1));
        words[offset / 4].flip(changed_bits << (8 * (offset % 4)));
    }
}

/// Four words as one number, with the first word in the lowest bits.
#[inline(always)]
pub(crate) fn joined(words: [u32; 4]) -> u128 {
    words.iter().rfold(0, |value, &word| value << 32 | u128::from(word))
}
