//! Signals: they go to the program that `exec` runs, or else end the command without leaving temporary files.

use std::process::{Child, Command};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex, Once, PoisonError, mpsc};
use std::time::Instant;
use std::{io, mem, ptr, thread};

use lanescope_session::files::temporary;
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use signal_hook::{flag, low_level};

const WATCHER_STACK_BYTES: usize = 256 << 10;
/// The `si_code` of a signal that the terminal has sent to all of its job.
const SI_KERNEL: i32 = 0x80;

/// The latest signal. It is set by the handler itself, so before the watcher wakes.
static SIGNAL: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);
/// When the last SIGINT came.
static INTERRUPTED: Mutex<Option<Instant>> = Mutex::new(None);
/// The program that signals are forwarded to.
static PROGRAM: Mutex<Program> = Mutex::new(Program::None);

#[derive(Clone, Copy)]
#[cfg_attr(not(target_os = "linux"), expect(dead_code))]
enum Program {
    None,
    Running(Pid),
    /// The program has died of this signal, and this process will too once it has printed the report.
    Killed(i32),
}

/// Takes over the signals, in a process that does nothing but run the command.
pub(crate) fn install() {
    static ONCE: Once = Once::new();
    ONCE.call_once(watch_signals);
}

#[expect(unsafe_code, reason = "no safe call tells a signal's action")]
fn is_ignored(signal: i32) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and without a new action the call only fills in the old one.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

fn watch_signals() {
    let (ready, is_ready) = mpsc::channel::<()>();
    let watch = move || {
        // What the parent ignores stays ignored, as under `nohup`.
        let all = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ];
        let wanted: Vec<_> = all.into_iter().filter(|&signal| !is_ignored(signal)).collect();
        let Ok(mut signals) = SignalsInfo::<WithRawSiginfo>::new(&wanted) else { return };
        for signal in wanted {
            _ = flag::register_usize(signal, Arc::clone(&SIGNAL), signal as usize);
        }
        drop(ready);
        // A write past `ulimit -f` fails by itself, once its signal is caught.
        for information in signals.forever().filter(|information| information.si_signo != SIGXFSZ) {
            if information.si_signo == SIGINT {
                *INTERRUPTED.lock().unwrap_or_else(PoisonError::into_inner) = Some(Instant::now());
            }
            let mut program = PROGRAM.lock().unwrap_or_else(PoisonError::into_inner);
            match (*program, Signal::from_named_raw(information.si_signo)) {
                (Program::Running(_), _) if information.si_code == SI_KERNEL => {}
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
    let paths = temporary::lock_paths();
    for path in paths.iter() {
        temporary::remove(path);
    }
    _ = low_level::emulate_default_handler(signal);
    low_level::exit(128 + signal)
}

/// Starts a program, and forwards signals to it from now on.
#[cfg(target_os = "linux")]
pub(crate) fn start(command: &mut Command) -> io::Result<Child> {
    let mut program = PROGRAM.lock().unwrap_or_else(PoisonError::into_inner);
    command.spawn().inspect(|child| *program = Program::Running(Pid::from_child(child)))
}

/// Stops forwarding once the program has ended. Returns the signal that it died of, if this process received it too.
#[cfg(target_os = "linux")]
pub(crate) fn stop_forwarding(fatal: Option<i32>) -> Option<i32> {
    let fatal = fatal.filter(|&signal| signal as usize == SIGNAL.load(Ordering::SeqCst));
    *PROGRAM.lock().unwrap_or_else(PoisonError::into_inner) = fatal.map_or(Program::None, Program::Killed);
    fatal
}

/// When this process last received a SIGINT.
#[cfg(target_os = "linux")]
pub(crate) fn interrupted() -> Option<Instant> {
    *INTERRUPTED.lock().unwrap_or_else(PoisonError::into_inner)
}
