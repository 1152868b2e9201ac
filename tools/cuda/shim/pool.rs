//! The process's connections to `lanescope exec`. It takes no lock, since a signal's handler and a child of `fork` use
//! it.

use std::mem::ManuallyDrop;
use std::os::fd::{FromRawFd, IntoRawFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64};
use std::time::{SystemTime, UNIX_EPOCH};
use std::{env, io, process, thread};

use crate::protocol::{FORKED, SOCKET_VARIABLE};

const CLOSED: i32 = -1;

struct Slot {
    is_taken: AtomicBool,
    file: AtomicI32,
}

static SLOTS: [Slot; 1024] = [const { Slot { is_taken: AtomicBool::new(false), file: AtomicI32::new(CLOSED) } }; 1024];
static SOCKET: OnceLock<PathBuf> = OnceLock::new();
/// Identifies this process. A process ID would not do, since it stays the same across `exec`.
static TOKEN: AtomicU64 = AtomicU64::new(0);

unsafe extern "C" {
    safe fn pthread_atfork(before: usize, in_parent: usize, in_child: extern "C" fn()) -> i32;
}

fn new_token() -> u64 {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    u64::from(process::id()) << 40 ^ now.as_nanos() as u64 & ((1 << 40) - 1)
}

/// The child connects before it closes what it has inherited, so `lanescope exec` never thinks that all have ended.
extern "C" fn after_fork() {
    let parent = TOKEN.swap(new_token(), SeqCst);
    let inherited = SLOTS.each_ref().map(|slot| {
        slot.is_taken.store(false, SeqCst);
        slot.file.swap(CLOSED, SeqCst)
    });
    _ = crate::call_server(FORKED, 0, &[parent]);
    for file in inherited.into_iter().filter(|&file| file != CLOSED) {
        // SAFETY: only its slot had the file, and the threads that used it are not in this process.
        drop(unsafe { UnixStream::from_raw_fd(file) });
    }
}

/// Calls `exchange` with a connection that no other call is using, and with the process's token.
pub(crate) fn with_connection<T>(exchange: impl FnOnce(&UnixStream, u64) -> io::Result<T>) -> io::Result<T> {
    let socket = SOCKET.get_or_init(|| {
        TOKEN.store(new_token(), SeqCst);
        pthread_atfork(0, 0, after_fork);
        env::var_os(SOCKET_VARIABLE).unwrap_or_default().into()
    });
    let slot = loop {
        match SLOTS.iter().find(|slot| !slot.is_taken.swap(true, SeqCst)) {
            Some(slot) => break slot,
            None => thread::yield_now(),
        }
    };
    if slot.file.load(SeqCst) == CLOSED {
        slot.file.store(UnixStream::connect(socket)?.into_raw_fd(), SeqCst);
    }
    // SAFETY: the slot keeps the file open, and this call has taken the slot.
    let stream = ManuallyDrop::new(unsafe { UnixStream::from_raw_fd(slot.file.load(SeqCst)) });
    exchange(&stream, TOKEN.load(SeqCst)).inspect(|_| slot.is_taken.store(false, SeqCst))
}
