//! Asks the host for huge pages. Without them, the first touch of each 4 KiB is a tenth of a kernel that streams its data.
#![cfg_attr(target_os = "linux", expect(unsafe_code, reason = "`madvise` takes a pointer"))]

use std::sync::atomic::AtomicU32;

/// Hints that the words should lie in huge pages. Very large allocations are left alone, since programs reserve those
/// and touch little of them.
#[cfg(target_os = "linux")]
pub(super) fn prefer(words: &[AtomicU32]) {
    const HUGE_PAGE_BYTES: usize = 2 << 20;
    const MAX_BYTES: usize = 512 << 20;
    let skipped = words.as_ptr().addr().wrapping_neg() % HUGE_PAGE_BYTES;
    let bytes = size_of_val(words).saturating_sub(skipped) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
    if (1..=MAX_BYTES).contains(&bytes) {
        let start = words[skipped / 4..].as_ptr().cast_mut().cast();
        // SAFETY: the range lies within the words, and this advice changes none of them.
        _ = unsafe { rustix::mm::madvise(start, bytes, rustix::mm::Advice::LinuxHugepage) };
    }
}

#[cfg(not(target_os = "linux"))]
pub(super) fn prefer(_: &[AtomicU32]) {}
