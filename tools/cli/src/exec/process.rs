//! Runs the program with our libraries in place of CUDA's, and serves each of its processes that calls them.

use std::ffi::{OsStr, OsString};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};
use std::{env, fs, io};

use lanescope_cuda::{Server, install, rebuild_advice};
use lanescope_session::files::cannot;
use lanescope_session::files::temporary::Temporary;
use memchr::memmem;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::{signals, warn};

/// How often the loop checks whether the program has ended.
const POLL_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 5_000_000 };
/// After this long, a warning says that processes which outlive the program are being waited for.
const WARNING_DELAY: Duration = Duration::from_secs(5);
/// The stack of a main thread, since demangling and parsing recurse.
const STACK_BYTES: usize = 8 << 20;

/// How the program ended.
pub(super) struct ProgramExit {
    pub(super) status: ExitStatus,
    /// The signal that this process received, and that the program died of.
    pub(super) signal: Option<i32>,
}

/// Finds a program's file, searching the `PATH` as a shell does.
pub(super) fn find(program: &OsStr) -> Option<PathBuf> {
    let given = Path::new(program);
    let folders = env::var_os("PATH").unwrap_or_default();
    let folders =
        if given.components().count() > 1 { vec![PathBuf::new()] } else { env::split_paths(&folders).collect() };
    folders.into_iter().map(|folder| folder.join(given)).find(|path| path.is_file())
}

/// Refuses a program that has kernels, and a runtime that ours cannot take the place of.
fn check_linking(program: &OsStr) -> Result<(), String> {
    let Some(path) = find(program) else { return Ok(()) };
    let bytes = fs::read(&path).unwrap_or_default();
    let has = |text: &str| memmem::find(&bytes, text.as_bytes()).is_some();
    let has_runtime = has("libcudart.so.12") || has("libcudart.so.13");
    if !bytes.starts_with(b"\x7fELF") || !has(".nvFatBinSegment") || has_runtime {
        return Ok(());
    }
    let what = if has("libcudart.so.") {
        "needs a CUDA runtime other than 12 or 13"
    } else {
        "has the CUDA runtime linked in"
    };
    Err(format!("`{}` {what}, so lanescope cannot take its place. {}", program.display(), rebuild_advice(&path)))
}

/// Runs the program. Returns when it has ended, and so has each of its processes that uses the runtime.
pub(super) fn run(command: &[OsString], server: Server, keeps_stdout_free: bool) -> Result<ProgramExit, String> {
    check_linking(&command[0])?;
    let folder = Temporary::folder().map_err(|error| cannot("write to", &env::temp_dir(), error))?;
    let socket = folder.path().join("socket");
    let server = &server;
    let listen = || UnixListener::bind(&socket).and_then(|listener| listener.set_nonblocking(true).map(|()| listener));
    let prepared = install(&socket).and_then(|variables| Ok((variables, listen()?)));
    let (variables, listener) = prepared.map_err(|error| cannot("put the runtime in", folder.path(), error))?;
    let mut program = Command::new(&command[0]);
    program.args(&command[1..]).envs(variables);
    if keeps_stdout_free {
        program.stdout(io::stderr());
    }
    let mut program = signals::start(&mut program).map_err(|error| cannot("run", command[0].as_ref(), error))?;

    thread::scope(|scope| {
        let start = |stream: UnixStream| {
            let clone = stream.try_clone().ok()?;
            let builder = thread::Builder::new().stack_size(STACK_BYTES);
            Some((clone, builder.spawn_scoped(scope, move || server.serve(stream)).ok()?))
        };
        let mut connections = Vec::<(UnixStream, ScopedJoinHandle<()>)>::new();
        let mut ended = None;
        let mut warn_at = None;
        let (status, signal) = loop {
            if ended.is_none() {
                let status = program.try_wait().map_err(|error| cannot("wait for", command[0].as_ref(), error))?;
                ended = status.map(|status| (status, signals::stop_forwarding(status.signal())));
                warn_at = status.map(|_| Instant::now() + WARNING_DELAY);
            }
            for (_, served) in connections.extract_if(.., |(_, served)| served.is_finished()) {
                served.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            }
            // A child of `fork` has connected before its parent's connection closes, so this comes last.
            connections.extend(listener.incoming().map_while(Result::ok).filter_map(start));
            match ended {
                Some(ended) if connections.is_empty() => break ended,
                Some((_, Some(_))) => {
                    for (stream, _) in &connections {
                        _ = stream.shutdown(Shutdown::Both);
                    }
                }
                _ if warn_at.take_if(|time| *time < Instant::now()).is_some() => {
                    warn("the program has ended, and a process or a kernel that it started has not; waiting for that");
                }
                _ => {}
            }
            _ = poll(&mut [PollFd::new(&listener, PollFlags::IN)], Some(&POLL_INTERVAL));
        };
        Ok(ProgramExit { status, signal })
    })
}
