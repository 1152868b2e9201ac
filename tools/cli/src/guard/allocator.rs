//! The system's allocator, with a message and exit status 2 where Rust would abort.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicBool, Ordering};

struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

/// Inside a Python program, the process is not ours to end.
static IS_ARMED: AtomicBool = AtomicBool::new(false);

pub(super) fn arm() {
    IS_ARMED.store(true, Ordering::Relaxed);
}

#[inline]
fn checked(memory: *mut u8) -> *mut u8 {
    if memory.is_null() && IS_ARMED.load(Ordering::Relaxed) {
        super::out_of_memory();
    }
    memory
}

// SAFETY: each call goes to `System` as it is and returns what that gives, or ends the process without unwinding.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are those that `System` needs.
        checked(unsafe { System.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are those that `System` needs.
        let memory = unsafe { System.alloc_zeroed(layout) };
        // Only buffers are this large, and the caller has a better message for those.
        if layout.size() >= 1 << 30 { memory } else { checked(memory) }
    }

    #[inline]
    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the memory came from `System`, and the caller promises the rest.
        checked(unsafe { System.realloc(memory, layout, size) })
    }

    #[inline]
    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the memory came from `System`, and the caller promises the rest.
        unsafe { System.dealloc(memory, layout) }
    }
}
