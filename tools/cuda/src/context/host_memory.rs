//! Memory that both the program and its kernels reach: shared between the two processes, or else mirrored.
#![expect(unsafe_code, reason = "a shared mapping is seen as atomic words")]

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};
use std::{io, slice};

use lanescope_sim::HostMemory;
use memmap2::MmapRaw;
use parking_lot::Mutex;
use rustix::fs::{MemfdFlags, memfd_create};

/// Pinned or managed memory, backed by an anonymous file that both processes map.
pub(super) struct SharedMapping(MmapRaw);

impl SharedMapping {
    pub(super) fn new(bytes: u64) -> io::Result<(Self, File)> {
        let file = File::from(memfd_create("lanescope", MemfdFlags::CLOEXEC)?);
        file.set_len(bytes)?;
        Ok((Self(MmapRaw::map_raw(&file)?), file))
    }
}

impl HostMemory for SharedMapping {
    fn words(&self) -> &[AtomicU32] {
        // SAFETY: the mapping starts a page and lives as long as `self`. This process touches it only through atomics,
        // for which any bits are valid.
        unsafe { slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() / 4) }
    }

    fn replace_pair(&self, first_word: usize, old: u64, new: u64) -> Option<bool> {
        let pair = self.words().get(first_word..first_word + 2).filter(|_| first_word.is_multiple_of(2))?;
        // SAFETY: the mapping is live and accessed only through atomics, and the two words are in bounds and aligned to
        // 8 bytes.
        let pair = unsafe { &*pair.as_ptr().cast::<AtomicU64>() };
        Some(pair.compare_exchange(old, new, SeqCst, SeqCst).is_ok())
    }
}

const PAGE_BYTES: usize = 4096;
const ABSENT: u8 = 0;
const FETCHED: u8 = 1;
const DIRTY: u8 = 2;

/// Registered memory, which the program has allocated itself. A page is fetched when a command first touches it, and
/// only the bytes that the command changes go back, so that what a host thread writes beside them stays.
pub(super) struct Mirror {
    /// The program's `/proc/PID/mem`.
    file: File,
    /// The program's address of the first word.
    origin: u64,
    /// The registered bytes, as offsets from `origin`.
    registered: Range<usize>,
    words: Box<[AtomicU32]>,
    states: Box<[AtomicU8]>,
    /// The pages that have been fetched, each with its contents at that time.
    fetched: Mutex<Vec<(usize, Vec<u8>)>>,
}

impl Mirror {
    pub(super) fn new(process: i32, address: u64, bytes: u64) -> io::Result<Self> {
        let file = File::options().read(true).write(true).open(format!("/proc/{process}/mem"))?;
        let skew = (address % 16) as usize;
        let registered = skew..skew.saturating_add(bytes as usize);
        let words =
            bytemuck::try_zeroed_slice_box(registered.end.div_ceil(4)).map_err(|()| io::ErrorKind::OutOfMemory)?;
        let states = bytemuck::zeroed_slice_box(registered.end.div_ceil(PAGE_BYTES));
        Ok(Self { file, origin: address - skew as u64, registered, words, states, fetched: Mutex::default() })
    }

    /// Whether the first and the last registered byte are mapped in the program.
    pub(super) fn is_mapped(&self) -> bool {
        [self.registered.start, self.registered.end - 1]
            .iter()
            .all(|&at| self.file.read_exact_at(&mut [0], self.origin + at as u64).is_ok())
    }

    fn page_words(&self, page: usize) -> &[AtomicU32] {
        self.words.chunks(PAGE_BYTES / 4).nth(page).unwrap_or_default()
    }

    /// Writes back what has changed, and forgets all pages. No command may be running.
    pub(super) fn flush(&self) {
        for (page, before) in self.fetched.lock().drain(..) {
            if self.states[page].swap(ABSENT, Relaxed) != DIRTY {
                continue;
            }
            let after: Vec<u8> =
                self.page_words(page).iter().flat_map(|word| word.load(Relaxed).to_le_bytes()).collect();
            let changes: Vec<bool> = before.iter().zip(&after).map(|(old, new)| old != new).collect();
            let mut start = 0;
            for run in changes.chunk_by(PartialEq::eq) {
                if run[0] {
                    _ = self
                        .file
                        .write_all_at(&after[start..][..run.len()], self.origin + (page * PAGE_BYTES + start) as u64);
                }
                start += run.len();
            }
        }
    }

    #[cold]
    fn fetch(&self, page: usize) {
        let mut fetched = self.fetched.lock();
        if self.states[page].load(Acquire) == ABSENT {
            let words = self.page_words(page);
            let mut bytes = vec![0; 4 * words.len()];
            _ = self.file.read_exact_at(&mut bytes, self.origin + (page * PAGE_BYTES) as u64);
            for (word, &fetched_word) in words.iter().zip(bytes.as_chunks().0) {
                word.store(u32::from_le_bytes(fetched_word), Relaxed);
            }
            fetched.push((page, bytes));
            self.states[page].store(FETCHED, Release);
        }
    }
}

impl HostMemory for Mirror {
    fn words(&self) -> &[AtomicU32] {
        &self.words
    }

    fn prepare(&self, bytes: Range<usize>, writes: bool) {
        for page in bytes.start / PAGE_BYTES..bytes.end.div_ceil(PAGE_BYTES).min(self.states.len()) {
            if self.states[page].load(Acquire) == ABSENT {
                self.fetch(page);
            }
            if writes {
                self.states[page].store(DIRTY, Release);
            }
        }
    }

    fn is_copy(&self) -> bool {
        true
    }
}
