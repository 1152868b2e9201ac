//! The calls to the system that the guard needs. None of them allocates.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::{hint, mem, ptr};

use rustix::process::{Resource, getrlimit};

/// More than the start of a thread maps.
const SPARE_BYTES: usize = 4 << 20;
/// More than the command's own thread uses.
const STACK_BYTES: usize = 2 << 20;

/// `ulimit -v` or `ulimit -d`, in bytes.
pub(super) fn memory_limit() -> Option<u64> {
    [Resource::As, Resource::Data].into_iter().filter_map(|resource| getrlimit(resource).current).min()
}

/// Takes the stack now, since it cannot grow once memory is used up, and keeps `malloc` from wasting the rest.
pub(super) fn prepare_for(limit: u64) {
    #[inline(never)]
    fn touch_stack() {
        hint::black_box(&mut mem::MaybeUninit::<[u8; STACK_BYTES]>::uninit());
    }
    if limit > 32 * STACK_BYTES as u64
        && getrlimit(Resource::Stack).current.is_none_or(|it| it > 2 * STACK_BYTES as u64)
    {
        touch_stack();
    }
    // glibc reserves 64 MiB for each thread's arena. A thread that gets none maps a page for each allocation.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: this only sets a number, and any positive one is valid.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, (limit >> 29).clamp(1, 1024) as c_int);
    }
}

pub(super) fn is_exhausted() -> bool {
    let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON);
    // SAFETY: the mapping is new, at an address of the system's choice, and is removed without being used.
    unsafe {
        let probe = libc::mmap(ptr::null_mut(), SPARE_BYTES, access, kind, -1, 0);
        probe == libc::MAP_FAILED || libc::munmap(probe, SPARE_BYTES) != 0
    }
}

/// Lets an abort for want of memory end as a failed allocation does. Any other abort goes on.
pub(super) fn before_abort() {
    // SAFETY: `abort` raises the signal on its own thread, between two calls of ours. The action waits for no lock
    // without a limit, and does not return once it has touched anything.
    _ = unsafe { signal_hook::low_level::register(libc::SIGABRT, super::end_if_exhausted) };
}

pub(super) fn is_ignored(signal: c_int) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and without a new action the call only fills in the old one.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Without the lock of `std::io::Stderr`, which the failing thread or one that waits for it may hold.
pub(super) fn write_error(message: &[u8]) {
    _ = rustix::io::write(rustix::stdio::stderr(), message);
}
