//! One piece of global, constant or parameter memory, which the device owns or the host has mapped.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use super::bits::ByteSet;
use super::{MAX_BYTES, Word, get, set};
use crate::Error;

/// Memory of the host's that kernels read and write in place.
pub trait HostMemory: Send + Sync {
    /// All of it. The first word lies at a multiple of 16 in the host's addresses.
    fn words(&self) -> &[AtomicU32];

    /// Hears of each access before it is made, by its offsets in the words. A copy of another process's memory needs that.
    fn prepare(&self, _bytes: Range<usize>, _writes: bool) {}

    /// Whether it needs to hear of accesses.
    fn is_copy(&self) -> bool {
        false
    }

    /// A compare-and-swap on two words that is atomic for the host's threads too. `None` if there is none.
    fn replace_pair(&self, _first_word: usize, _old: u64, _new: u64) -> Option<bool> {
        None
    }
}

/// What [`Device::map`](crate::Device::map) takes.
pub struct Mapping {
    /// The memory.
    pub memory: Arc<dyn HostMemory>,
    /// The host's address of the first byte, which lies in the first four words.
    pub host_address: u64,
    /// The size.
    pub bytes: u64,
    /// Whether kernels may write it.
    pub is_writable: bool,
    /// Whether kernels can reach it by the host's addresses too.
    pub has_host_addresses: bool,
}

enum Storage {
    Own(Box<[AtomicU32]>),
    Host(Arc<dyn HostMemory>),
}

pub(crate) struct Allocation {
    pub(crate) name: String,
    /// The address of its first byte.
    pub(crate) address: u64,
    pub(crate) bytes: u64,
    pub(crate) is_writable: bool,
    pub(super) is_freed: bool,
    pub(super) host_address: Option<u64>,
    storage: Storage,
    /// Which bytes had been written before the present launch, if it started without contents.
    pub(super) written: Option<ByteSet>,
}

impl fmt::Debug for Allocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`, {} bytes at {:#x}", self.name, self.bytes, self.address)
    }
}

fn no_room(name: &str, bytes: u64) -> Error {
    Error::Memory(format!("there is no room for the {bytes} bytes of `{name}`"))
}

impl Allocation {
    fn with(name: &str, address: u64, bytes: u64, storage: Storage) -> Self {
        let name = name.into();
        Self { name, address, bytes, is_writable: true, is_freed: false, host_address: None, storage, written: None }
    }

    /// It starts as zeros.
    pub(crate) fn new(name: &str, address: u64, bytes: u64) -> Result<Self, Error> {
        let count = usize::try_from(bytes.div_ceil(4)).ok().filter(|_| bytes <= MAX_BYTES);
        let words = count.and_then(|count| bytemuck::try_zeroed_slice_box(count).ok());
        Ok(Self::with(name, address, bytes, Storage::Own(words.ok_or_else(|| no_room(name, bytes))?)))
    }

    /// It reads as zeros, but counts as never written.
    pub(crate) fn unwritten(name: &str, address: u64, bytes: u64) -> Result<Self, Error> {
        let allocation = Self::new(name, address, bytes)?;
        Ok(Self { written: Some(ByteSet::new(bytes as usize).ok_or_else(|| no_room(name, bytes))?), ..allocation })
    }

    /// Its address keeps the alignment that the host's has, since compilers specialise on that.
    pub(crate) fn mapped(name: &str, middle: u64, mapping: Mapping) -> Result<Self, Error> {
        let Mapping { memory, host_address, bytes, is_writable, has_host_addresses } = mapping;
        let skew = host_address % 16;
        if bytes > MAX_BYTES - skew || bytes > 0 && skew + bytes > 4 * memory.words().len() as u64 {
            return Err(no_room(name, bytes));
        }
        let host_address = has_host_addresses.then_some(host_address);
        Ok(Self { is_writable, host_address, ..Self::with(name, middle + skew, bytes, Storage::Host(memory)) })
    }

    pub(super) fn freed(&self) -> Self {
        let name = format!("{} (freed)", self.name);
        Self { is_freed: true, ..Self::with(&name, self.address, 0, Storage::Own(Box::default())) }
    }

    #[inline(always)]
    pub(crate) fn words(&self) -> &[AtomicU32] {
        match &self.storage {
            Storage::Own(words) => words,
            Storage::Host(memory) => memory.words(),
        }
    }

    /// The address of the first of its words.
    #[inline(always)]
    pub(crate) fn origin(&self) -> u64 {
        self.address & !15
    }

    #[inline(always)]
    pub(crate) fn host_memory(&self) -> Option<&dyn HostMemory> {
        if let Storage::Host(memory) = &self.storage { Some(&**memory) } else { None }
    }

    /// Whether it has no bytes that count as never written.
    #[inline(always)]
    pub(crate) fn is_all_written(&self) -> bool {
        self.written.as_ref().is_none_or(ByteSet::is_full)
    }

    /// Whether neither the host nor an earlier launch has written any of it.
    pub(crate) fn is_all_unwritten(&self) -> bool {
        self.written.as_ref().is_some_and(ByteSet::is_empty)
    }

    /// The runs of these bytes that count as never written.
    pub(crate) fn unwritten_runs(&self, bytes: Range<usize>) -> Vec<Range<usize>> {
        self.written.as_ref().map(|written| written.missing(bytes)).unwrap_or_default()
    }

    /// Makes these bytes count as never written, if any of the allocation can.
    pub(crate) fn forget(&self, bytes: Range<usize>) {
        if let Some(written) = &self.written {
            written.remove(bytes);
        }
    }

    /// The offset in its words of bytes that the host is about to copy.
    fn prepared(&self, offset: usize, bytes: usize, writes: bool) -> usize {
        let offset = offset + (self.address - self.origin()) as usize;
        if let Some(memory) = self.host_memory() {
            memory.prepare(offset..offset + bytes, writes);
        }
        offset
    }

    pub(crate) fn write(&self, offset: usize, data: &[u8]) {
        let (offset, words) = (self.prepared(offset, data.len(), true), self.words());
        let (head, rest) = data.split_at((offset.wrapping_neg() % 4).min(data.len()));
        let (whole, tail) = rest.as_chunks();
        for (word, &bytes) in words.iter().skip(offset.div_ceil(4)).zip(whole) {
            word.set(u32::from_le_bytes(bytes));
        }
        for (at, &byte) in (offset..).zip(head).chain((offset + data.len() - tail.len()..).zip(tail)) {
            set(words, at, 1, byte.into());
        }
        if let Some(written) = &self.written {
            written.insert(offset..offset + data.len());
        }
    }

    pub(crate) fn read(&self, offset: usize, data: &mut [u8]) {
        let (offset, words, length) = (self.prepared(offset, data.len(), false), self.words(), data.len());
        let (head, rest) = data.split_at_mut((offset.wrapping_neg() % 4).min(length));
        let (whole, tail) = rest.as_chunks_mut();
        for (word, bytes) in words.iter().skip(offset.div_ceil(4)).zip(whole) {
            *bytes = word.get().to_le_bytes();
        }
        for (at, byte) in (offset..).zip(head).chain((offset + length - tail.len()..).zip(tail)) {
            *byte = get(words, at, 1) as u8;
        }
    }
}
