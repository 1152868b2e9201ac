//! Ends the command cleanly when a signal comes or memory runs out.

mod allocator;
mod system;

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Once, mpsc};
use std::time::Duration;
use std::{io, panic, thread};

pub(crate) use allocator::recoverable;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;
use signal_hook::{flag, low_level};

use crate::files::litter;

const WATCHER_STACK_BYTES: usize = 256 << 10;

/// Set by the handler itself, so before the watcher wakes.
static IS_SIGNALLED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// For a process that does nothing but run the command.
pub(crate) fn install() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        allocator::arm();
        if let Some(bytes) = system::memory_limit() {
            system::prepare_for(bytes);
            // The start of a thread maps memory of its own, and panics or aborts if there is none.
            let previous = panic::take_hook();
            panic::set_hook(Box::new(move |panic| {
                end_if_exhausted();
                previous(panic);
            }));
            system::before_abort();
        }
        watch_signals();
    });
}

fn watch_signals() {
    let (ready, is_ready) = mpsc::channel::<()>();
    let watch = move || {
        // What the parent ignores stays ignored, as under `nohup`.
        let wanted: Vec<_> =
            [SIGHUP, SIGINT, SIGTERM, SIGXFSZ].into_iter().filter(|&signal| !system::is_ignored(signal)).collect();
        let Ok(mut signals) = Signals::new(&wanted) else { return };
        for signal in wanted.into_iter().filter(|&signal| signal != SIGXFSZ) {
            _ = flag::register(signal, Arc::clone(&IS_SIGNALLED));
        }
        drop(ready);
        // A write past `ulimit -f` fails by itself, once its signal is caught.
        if let Some(signal) = signals.forever().find(|&signal| signal != SIGXFSZ) {
            let paths = litter::hold();
            paths.iter().for_each(|path| litter::remove(path));
            _ = low_level::emulate_default_handler(signal);
        }
    };
    _ = thread::Builder::new().stack_size(WATCHER_STACK_BYTES).spawn(watch);
    _ = is_ready.recv();
}

/// Does not return if a signal is about to end the process. Ctrl-C reaches a child too, which may be quicker to end.
#[cfg(target_os = "linux")]
pub(crate) fn give_way_to_signal() {
    while IS_SIGNALLED.load(Ordering::SeqCst) {
        thread::park();
    }
}

fn end_if_exhausted() {
    if system::is_exhausted() {
        out_of_memory();
    }
}

/// It may run inside the allocator, on any thread, and again if removing a folder needs memory.
fn out_of_memory() -> ! {
    static IS_ENDING: AtomicBool = AtomicBool::new(false);
    const PATIENCE: Duration = Duration::from_millis(500);
    if IS_ENDING.swap(true, Ordering::Relaxed) {
        thread::sleep(PATIENCE);
        low_level::exit(2);
    }
    let mut message = io::Cursor::new([0; 256]);
    _ = write!(message, "error: out of memory");
    if let Some(bytes) = system::memory_limit() {
        _ = write!(message, " under the limit of {} MiB that `ulimit` sets", bytes >> 20);
    }
    _ = writeln!(message, "; a run needs less with `--checks none`, with fewer `--threads`, or with smaller buffers");
    system::write_error(&message.get_ref()[..message.position() as usize]);
    let paths = litter::try_hold().or_else(|| {
        thread::sleep(PATIENCE / 2);
        litter::try_hold()
    });
    paths.iter().flat_map(|paths| paths.iter()).for_each(|path| litter::remove(path));
    low_level::exit(2)
}
