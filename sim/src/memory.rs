//! Memory as 32-bit words.
//!
//! Global memory is made of relaxed atomics, which cost what plain loads and stores do. So blocks share it across
//! host threads, and even a kernel with a race is no race in Rust.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crate::Error;

/// Each allocation lies in the middle of a region of its own, so that the high bits of an address find it, and a
/// stray address still names the buffer that it strayed from.
const REGION_BITS: u32 = 36;
const FIRST_REGION: u64 = 0x100;
const MAX_BYTES: u64 = 1 << (REGION_BITS - 1);
/// Freed regions stay unused until there are so many in all.
const FRESH_REGIONS: usize = 1024;
const MAX_UNDONE_BYTES: u64 = 1 << 30;

/// A number that all addresses of one allocation share, and no other has.
#[inline(always)]
pub(crate) fn region_of(address: u64) -> u64 {
    address >> REGION_BITS
}

pub(crate) trait Word {
    fn get(&self) -> u32;
    fn set(&self, value: u32);
    /// Inverts some bits, and leaves the others to whoever else writes them.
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

/// The 1, 2 or 4 bytes at an offset that is a multiple of their number.
#[inline(always)]
pub(crate) fn get(words: &[impl Word], offset: usize, bytes: usize) -> u32 {
    words[offset / 4].get() >> (8 * (offset % 4)) & (u32::MAX >> (32 - 8 * bytes))
}

#[inline(always)]
pub(crate) fn set(words: &[impl Word], offset: usize, bytes: usize, value: u32) {
    match bytes {
        4 => words[offset / 4].set(value),
        _ => {
            words[offset / 4].flip((get(words, offset, bytes) ^ value & ((1 << (8 * bytes)) - 1)) << (8 * (offset % 4)))
        }
    }
}

/// Four words as one number, the first lowest.
#[inline(always)]
pub(crate) fn joined(words: [u32; 4]) -> u128 {
    words.iter().rfold(0, |value, &word| value << 32 | u128::from(word))
}

/// A piece of global, constant or parameter memory.
#[derive(Debug)]
pub(crate) struct Allocation {
    pub(crate) name: String,
    pub(crate) address: u64,
    pub(crate) bytes: u64,
    pub(crate) words: Box<[AtomicU32]>,
    is_freed: bool,
}

impl Allocation {
    pub(crate) fn new(name: &str, address: u64, bytes: u64) -> Result<Self, Error> {
        let count = usize::try_from(bytes.div_ceil(4)).ok().filter(|_| bytes <= MAX_BYTES);
        match count.map(bytemuck::try_zeroed_slice_box) {
            Some(Ok(words)) => Ok(Self { name: name.into(), address, bytes, words, is_freed: false }),
            _ => Err(Error::Memory(format!("there is no room for the {bytes} bytes of `{name}`"))),
        }
    }

    pub(crate) fn write(&self, offset: usize, data: &[u8]) {
        let whole = if offset.is_multiple_of(4) { data.as_chunks().0 } else { &[] };
        self.words[offset / 4..].iter().zip(whole).for_each(|(word, &bytes)| word.set(u32::from_le_bytes(bytes)));
        (4 * whole.len()..data.len()).for_each(|i| set(&self.words, offset + i, 1, data[i].into()));
    }

    pub(crate) fn read(&self, offset: usize, data: &mut [u8]) {
        let whole = if offset.is_multiple_of(4) { data.as_chunks_mut().0 } else { &mut [] };
        self.words[offset / 4..].iter().zip(&mut *whole).for_each(|(word, bytes)| *bytes = word.get().to_le_bytes());
        (4 * whole.len()..data.len()).for_each(|i| data[i] = get(&self.words, offset + i, 1) as u8);
    }
}

#[derive(Debug, Default)]
pub(crate) struct GlobalMemory {
    allocations: Vec<Allocation>,
    /// The regions that were freed, the oldest first.
    freed: VecDeque<usize>,
}

impl GlobalMemory {
    pub(crate) fn allocate(&mut self, name: &str, bytes: u64) -> Result<u64, Error> {
        let reused = self.freed.front().copied().filter(|_| self.allocations.len() >= FRESH_REGIONS);
        let index = reused.unwrap_or(self.allocations.len());
        let address = ((FIRST_REGION + index as u64) << REGION_BITS) + MAX_BYTES;
        let allocation = Allocation::new(name, address, bytes)?;
        match reused.and_then(|_| self.freed.pop_front()) {
            Some(index) => self.allocations[index] = allocation,
            None => self.allocations.push(allocation),
        }
        Ok(address)
    }

    /// Leaves an empty allocation, so that a later access is out of bounds under a telling name.
    pub(crate) fn free(&mut self, address: u64) -> Result<(), Error> {
        let index = region_of(address).wrapping_sub(FIRST_REGION) as usize;
        match self.allocations.get_mut(index).filter(|it| it.address == address && !it.is_freed) {
            Some(allocation) => {
                let name = format!("{} (freed)", allocation.name);
                *allocation = Allocation { name, address, bytes: 0, words: Box::default(), is_freed: true };
            }
            None => return Err(Error::Memory(format!("no allocation starts at {address:#x}"))),
        }
        self.freed.push_back(index);
        Ok(())
    }

    /// Runs `work`, and then undoes what it wrote. None if memory is too large for that.
    pub(crate) fn try_out<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        let words = || self.allocations.iter().flat_map(|allocation| &allocation.words);
        let is_small = self.allocations.iter().map(|allocation| allocation.bytes).sum::<u64>() <= MAX_UNDONE_BYTES;
        let before: Vec<u32> = is_small.then(|| words().map(Word::get).collect())?;
        let result = work();
        words().zip(before).for_each(|(word, before)| word.set(before));
        Some(result)
    }

    /// The allocation in whose region an address lies, inside it or not.
    #[inline(always)]
    pub(crate) fn near(&self, address: u64) -> Option<&Allocation> {
        self.allocations.get(usize::try_from(region_of(address).wrapping_sub(FIRST_REGION)).ok()?)
    }

    /// The allocation that holds these bytes, and their offset in it.
    pub(crate) fn locate(&self, address: u64, bytes: usize) -> Result<(&Allocation, usize), Error> {
        let found = self.near(address).and_then(|allocation| {
            let offset = address.checked_sub(allocation.address)?;
            (offset.checked_add(bytes as u64)? <= allocation.bytes).then_some((allocation, offset as usize))
        });
        found.ok_or_else(|| Error::Memory(format!("the {bytes} bytes at {address:#x} are not within one allocation")))
    }
}
