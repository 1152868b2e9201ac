//! Tells `lanescope exec` when the program touches a page that it has protected. Other faults go where they went before.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicUsize};

use crate::protocol::FAULTED;

const SIGSEGV: c_int = 11;
/// `SA_SIGINFO | SA_ONSTACK`
const FLAGS: c_int = 0x4 | 0x0800_0000;
const WANTS_INFORMATION: c_int = 0x4;
/// `SEGV_ACCERR`
const PROTECTED: c_int = 2;
/// `SIG_DFL` and `SIG_IGN` are no functions.
const FIRST_FUNCTION: usize = 2;

/// A `struct sigaction` of x86-64 and AArch64.
#[repr(C)]
#[derive(Default)]
struct Action {
    handler: usize,
    mask: [u64; 16],
    flags: c_int,
    restorer: usize,
}

/// The start of a `siginfo_t`.
#[repr(C)]
struct Information {
    signal_and_error: [c_int; 2],
    code: c_int,
    address: u64,
}

type Handler = extern "C" fn(c_int, &Information, *mut c_void);

unsafe extern "C" {
    safe fn sigaction(signal: c_int, new: Option<&Action>, old: Option<&mut Action>) -> c_int;
    safe fn raise(signal: c_int) -> c_int;
    safe fn __errno_location() -> *mut c_int;
}

static EARLIER_HANDLER: AtomicUsize = AtomicUsize::new(0);
static EARLIER_FLAGS: AtomicI32 = AtomicI32::new(0);

/// The program may have set a handler of its own since the last time.
pub(crate) fn catch() {
    let (ours, mut earlier) = (handle as Handler as usize, Action::default());
    sigaction(SIGSEGV, Some(&Action { handler: ours, flags: FLAGS, ..Action::default() }), Some(&mut earlier));
    if earlier.handler != ours {
        EARLIER_HANDLER.store(earlier.handler, SeqCst);
        EARLIER_FLAGS.store(earlier.flags, SeqCst);
    }
}

extern "C" fn handle(signal: c_int, information: &Information, context: *mut c_void) {
    // SAFETY: it is this thread's `errno`.
    let error = unsafe { ptr::read(__errno_location()) };
    let is_ours = information.code == PROTECTED && matches!(crate::converse(FAULTED, &[information.address]), Ok(1));
    // SAFETY: the same.
    unsafe { ptr::write(__errno_location(), error) };
    match EARLIER_HANDLER.load(SeqCst) {
        _ if is_ours => {}
        handler @ FIRST_FUNCTION.. if EARLIER_FLAGS.load(SeqCst) & WANTS_INFORMATION != 0 => {
            // SAFETY: `sigaction` gave it as a function of this type.
            let handler = unsafe { std::mem::transmute::<usize, Handler>(handler) };
            handler(signal, information, context);
        }
        handler => {
            sigaction(SIGSEGV, Some(&Action { handler, flags: EARLIER_FLAGS.load(SeqCst), ..Action::default() }), None);
            raise(signal);
        }
    }
}
