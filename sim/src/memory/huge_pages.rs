//! Asks the host for huge pages. Without them, the first touch of each 4 KiB is a tenth of a kernel that streams its data.
#![cfg_attr(target_os = "linux", expect(unsafe_code, reason = "`madvise` takes a pointer"))]

use std::ops::Deref;
use std::sync::atomic::AtomicU32;

const HUGE_PAGE_BYTES: usize = 2 << 20;
/// Below this, a whole huge page takes longer to clear than the small ones do to touch.
const MIN_BYTES: usize = 1 << 20;
/// Larger allocations are left alone, since programs reserve those and touch little of them.
const MAX_BYTES: usize = 512 << 20;

/// Words that start as zeros, and lie in huge pages if there are enough of them.
#[derive(Default)]
pub(super) struct ZeroedWords {
    /// The words, with untouched room on either side.
    room: Box<[AtomicU32]>,
    first: usize,
    count: usize,
}

impl ZeroedWords {
    /// `None` if the host has no room for them.
    pub(super) fn new(count: usize) -> Option<Self> {
        if !(MIN_BYTES / 4..=MAX_BYTES / 4).contains(&count) {
            return Some(Self { room: bytemuck::try_zeroed_slice_box(count).ok()?, first: 0, count });
        }
        let huge_bytes = (4 * count + MIN_BYTES) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
        let room: Box<[AtomicU32]> =
            bytemuck::try_zeroed_slice_box(count.max(huge_bytes / 4) + HUGE_PAGE_BYTES / 4).ok()?;
        let first = room.as_ptr().addr().wrapping_neg() % HUGE_PAGE_BYTES / 4;
        advise(&room[first..][..huge_bytes / 4]);
        Some(Self { room, first, count })
    }
}

impl Deref for ZeroedWords {
    type Target = [AtomicU32];

    #[inline(always)]
    fn deref(&self) -> &[AtomicU32] {
        &self.room[self.first..][..self.count]
    }
}

#[cfg(target_os = "linux")]
fn advise(words: &[AtomicU32]) {
    let start = words.as_ptr().cast_mut().cast();
    // SAFETY: the range is that of the words, and this advice changes none of them.
    _ = unsafe { rustix::mm::madvise(start, size_of_val(words), rustix::mm::Advice::LinuxHugepage) };
}

#[cfg(not(target_os = "linux"))]
fn advise(_: &[AtomicU32]) {}
