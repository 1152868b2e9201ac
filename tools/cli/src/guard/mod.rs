//! Ends the command cleanly when a signal comes or memory runs out.

mod allocator;
mod system;

use std::io::Write;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex, Once, PoisonError, mpsc};
use std::time::Duration;
use std::{io, panic, thread};

use lanescope_session::files::litter;
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use signal_hook::{flag, low_level};

const WATCHER_STACK_BYTES: usize = 256 << 10;
/// The `si_code` of a signal that the terminal has sent to all of its job.
const FROM_TERMINAL: i32 = 0x80;

/// The latest signal. It is set by the handler itself, so before the watcher wakes.
static SIGNAL: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);
/// The program that takes the signals in our place.
static PROGRAM: Mutex<Program> = Mutex::new(Program::None);

#[derive(Clone, Copy)]
#[cfg_attr(not(target_os = "linux"), expect(dead_code))]
enum Program {
    None,
    Running(Pid),
    /// It has died of this signal, and so will we once the report is out.
    Killed(i32),
}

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
        let all = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ];
        let wanted: Vec<_> = all.into_iter().filter(|&signal| !system::is_ignored(signal)).collect();
        let Ok(mut signals) = SignalsInfo::<WithRawSiginfo>::new(&wanted) else { return };
        for signal in wanted {
            _ = flag::register_usize(signal, Arc::clone(&SIGNAL), signal as usize);
        }
        drop(ready);
        // A write past `ulimit -f` fails by itself, once its signal is caught.
        for information in signals.forever().filter(|information| information.si_signo != SIGXFSZ) {
            let mut program = PROGRAM.lock().unwrap_or_else(PoisonError::into_inner);
            match (*program, Signal::from_named_raw(information.si_signo)) {
                (Program::Running(_), _) if information.si_code == FROM_TERMINAL => {}
                (Program::Running(pid), Some(signal)) => _ = kill_process(pid, signal),
                // Ctrl-C reaches the program too, which may be quicker to end.
                (Program::Killed(signal), _) if signal == information.si_signo => *program = Program::None,
                _ => die_of(information.si_signo),
            }
        }
    };
    _ = thread::Builder::new().stack_size(WATCHER_STACK_BYTES).spawn(watch);
    _ = is_ready.recv();
}

pub(crate) fn die_of(signal: i32) -> ! {
    let paths = litter::hold();
    paths.iter().for_each(|path| litter::remove(path));
    _ = low_level::emulate_default_handler(signal);
    low_level::exit(128 + signal)
}

/// Starts a program that gets our signals from now on.
#[cfg(target_os = "linux")]
pub(crate) fn start(command: &mut Command) -> io::Result<Child> {
    let mut program = PROGRAM.lock().unwrap_or_else(PoisonError::into_inner);
    command.spawn().inspect(|child| *program = Program::Running(Pid::from_child(child)))
}

/// Takes the signals back once that program has ended. If it has died of one that we got too, it gives that one.
#[cfg(target_os = "linux")]
pub(crate) fn take_back(fatal: Option<i32>) -> Option<i32> {
    let fatal = fatal.filter(|&signal| signal as usize == SIGNAL.load(Ordering::SeqCst));
    *PROGRAM.lock().unwrap_or_else(PoisonError::into_inner) = fatal.map_or(Program::None, Program::Killed);
    fatal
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
