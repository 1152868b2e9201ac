//! Reports to `lanescope exec` when the program touches a protected page. Other faults go to the previous handler.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicUsize};

use crate::protocol::FAULTED;

const SIGSEGV: c_int = 11;
const SA_SIGINFO: c_int = 0x4;
const SA_ONSTACK: c_int = 0x0800_0000;
const SEGV_ACCERR: c_int = 2;
/// `SIG_DFL` and `SIG_IGN` are no functions.
const FIRST_FUNCTION: usize = 2;

/// A `struct sigaction` of x86-64 and AArch64.
#[repr(C)]
#[derive(Default)]
struct SigAction {
    handler: usize,
    mask: [u64; 16],
    flags: c_int,
    restorer: usize,
}

/// The start of a `siginfo_t`.
#[repr(C)]
struct SigInfo {
    signal_and_error: [c_int; 2],
    code: c_int,
    address: u64,
}

type Handler = extern "C" fn(c_int, &SigInfo, *mut c_void);

unsafe extern "C" {
    safe fn sigaction(signal: c_int, new: Option<&SigAction>, old: Option<&mut SigAction>) -> c_int;
    safe fn raise(signal: c_int) -> c_int;
    safe fn __errno_location() -> *mut c_int;
}

static EARLIER_HANDLER: AtomicUsize = AtomicUsize::new(0);
static EARLIER_FLAGS: AtomicI32 = AtomicI32::new(0);

/// Installs the handler for `SIGSEGV`. It is called for each `mprotect`, since the program may have replaced the
/// handler.
pub(crate) fn install_handler() {
    let ours = handle as Handler as usize;
    let mut earlier = SigAction::default();
    let action = SigAction { handler: ours, flags: SA_SIGINFO | SA_ONSTACK, ..SigAction::default() };
    sigaction(SIGSEGV, Some(&action), Some(&mut earlier));
    if earlier.handler != ours {
        EARLIER_HANDLER.store(earlier.handler, SeqCst);
        EARLIER_FLAGS.store(earlier.flags, SeqCst);
    }
}

extern "C" fn handle(signal: c_int, information: &SigInfo, context: *mut c_void) {
    // SAFETY: `__errno_location` gives the address of this thread's `errno`.
    let error = unsafe { ptr::read(__errno_location()) };
    let is_ours =
        information.code == SEGV_ACCERR && matches!(crate::call_server(FAULTED, 0, &[information.address]), Ok(1));
    // SAFETY: `__errno_location` gives the address of this thread's `errno`.
    unsafe { ptr::write(__errno_location(), error) };
    match EARLIER_HANDLER.load(SeqCst) {
        _ if is_ours => {}
        handler @ FIRST_FUNCTION.. if EARLIER_FLAGS.load(SeqCst) & SA_SIGINFO != 0 => {
            // SAFETY: `sigaction` gave it as a function of this type.
            let handler = unsafe { std::mem::transmute::<usize, Handler>(handler) };
            handler(signal, information, context);
        }
        handler => {
            sigaction(
                SIGSEGV,
                Some(&SigAction { handler, flags: EARLIER_FLAGS.load(SeqCst), ..SigAction::default() }),
                None,
            );
            raise(signal);
        }
    }
}
