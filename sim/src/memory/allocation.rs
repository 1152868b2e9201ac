//! One piece of global, constant or parameter memory, which the device owns or the host has mapped.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use super::byte_set::ByteSet;
use super::huge_pages::ZeroedWords;
use super::{MAX_ALLOCATION_BYTES, Word, get, set};
use crate::Error;

/// Host memory that kernels read and write in place.
pub trait HostMemory: Send + Sync {
    /// The whole memory. The host address of the first word is a multiple of 16.
    fn words(&self) -> &[AtomicU32];

    /// Called before each access, with its byte offsets in [`words`](Self::words). A copy of another process's memory
    /// needs this to stay up to date.
    fn prepare(&self, _bytes: Range<usize>, _writes: bool) {}

    /// Whether the memory is a copy, and so needs the calls of [`prepare`](Self::prepare).
    fn is_copy(&self) -> bool {
        false
    }

    /// A compare-and-swap on two words that is also atomic for the host's threads. Returns whether it swapped, or
    /// `None` if the memory has no such operation.
    fn replace_pair(&self, _first_word: usize, _old: u64, _new: u64) -> Option<bool> {
        None
    }
}

/// The description of host memory that [`Device::map`](crate::Device::map) takes.
pub struct Mapping {
    /// The host memory to map.
    pub memory: Arc<dyn HostMemory>,
    /// The host's address of the first byte, which lies in the first four words.
    pub host_address: u64,
    /// The size in bytes.
    pub bytes: u64,
    /// Whether kernels may write to the memory.
    pub is_writable: bool,
    /// Whether kernels can also reach the memory by its host addresses.
    pub has_host_addresses: bool,
}

enum Storage {
    Device(ZeroedWords),
    Host(Arc<dyn HostMemory>),
}

pub(crate) struct Allocation {
    pub(crate) name: String,
    /// The address of its first byte.
    pub(crate) address: u64,
    pub(crate) bytes: u64,
    pub(crate) is_writable: bool,
    pub(crate) is_freed: bool,
    pub(super) host_address: Option<u64>,
    storage: Storage,
    /// The bytes that were written before the current launch, or `None` if the allocation was initialized from the
    /// start.
    pub(super) written: Option<ByteSet>,
}

impl fmt::Debug for Allocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`, {} bytes at {:#x}", self.name, self.bytes, self.address)
    }
}

fn out_of_memory(name: &str, bytes: u64) -> Error {
    Error::Memory(format!("there is no room for the {bytes} bytes of `{name}`"))
}

impl Allocation {
    fn with(name: &str, address: u64, bytes: u64, storage: Storage) -> Self {
        let name = name.into();
        Self { name, address, bytes, is_writable: true, is_freed: false, host_address: None, storage, written: None }
    }

    /// An allocation that is initialized to zeros.
    pub(crate) fn new(name: &str, address: u64, bytes: u64) -> Result<Self, Error> {
        let count = usize::try_from(bytes.div_ceil(4)).ok().filter(|_| bytes <= MAX_ALLOCATION_BYTES);
        let words = count.and_then(ZeroedWords::new).ok_or_else(|| out_of_memory(name, bytes))?;
        Ok(Self::with(name, address, bytes, Storage::Device(words)))
    }

    /// An allocation that reads as zeros, but counts as never written.
    pub(crate) fn unwritten(name: &str, address: u64, bytes: u64) -> Result<Self, Error> {
        let allocation = Self::new(name, address, bytes)?;
        Ok(Self {
            written: Some(ByteSet::new(bytes as usize).ok_or_else(|| out_of_memory(name, bytes))?),
            ..allocation
        })
    }

    /// An allocation for host memory. Its device address keeps the host address's alignment modulo 16, because
    /// compilers specialise kernels on that.
    pub(crate) fn mapped(name: &str, region_middle: u64, mapping: Mapping) -> Result<Self, Error> {
        let Mapping { memory, host_address, bytes, is_writable, has_host_addresses } = mapping;
        let misalignment = host_address % 16;
        if bytes > MAX_ALLOCATION_BYTES - misalignment
            || bytes > 0 && misalignment + bytes > 4 * memory.words().len() as u64
        {
            return Err(out_of_memory(name, bytes));
        }
        let host_address = has_host_addresses.then_some(host_address);
        Ok(Self {
            is_writable,
            host_address,
            ..Self::with(name, region_middle + misalignment, bytes, Storage::Host(memory))
        })
    }

    /// The empty allocation that takes this one's place when it is freed.
    pub(super) fn freed(&self) -> Self {
        let name = format!("{} (freed)", self.name);
        Self { is_freed: true, ..Self::with(&name, self.address, 0, Storage::Device(ZeroedWords::default())) }
    }

    #[inline(always)]
    pub(crate) fn words(&self) -> &[AtomicU32] {
        match &self.storage {
            Storage::Device(words) => words,
            Storage::Host(memory) => memory.words(),
        }
    }

    /// The address of `words()[0]`. In mapped memory, that can be up to 15 bytes below `address`.
    #[inline(always)]
    pub(crate) fn origin(&self) -> u64 {
        self.address & !15
    }

    #[inline(always)]
    pub(crate) fn host_memory(&self) -> Option<&dyn HostMemory> {
        if let Storage::Host(memory) = &self.storage { Some(&**memory) } else { None }
    }

    /// Whether every byte counts as written.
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

    /// Makes these bytes count as never written, if the allocation tracks which bytes are written.
    pub(crate) fn forget(&self, bytes: Range<usize>) {
        if let Some(written) = &self.written {
            written.remove(bytes);
        }
    }

    /// Announces a copy to host memory that needs to know, and returns the copy's byte offset in `words()`.
    fn prepare_copy(&self, offset: usize, bytes: usize, writes: bool) -> usize {
        let offset = offset + (self.address - self.origin()) as usize;
        if let Some(memory) = self.host_memory() {
            memory.prepare(offset..offset + bytes, writes);
        }
        offset
    }

    pub(crate) fn write(&self, offset: usize, data: &[u8]) {
        let offset = self.prepare_copy(offset, data.len(), true);
        let words = self.words();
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
        let offset = self.prepare_copy(offset, data.len(), false);
        let words = self.words();
        let length = data.len();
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
