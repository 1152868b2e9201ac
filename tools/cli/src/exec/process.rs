//! Runs the program with our library in place of CUDA's, and serves each of its processes that calls it.

use std::ffi::{OsStr, OsString};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, ScopedJoinHandle};
use std::{env, fs, io};

use lanescope_cudart::{Host, LIBRARIES, Refusal, SOCKET_VARIABLE, serve};
use memchr::memmem;

use crate::files::cannot;
use crate::files::litter::Litter;
use crate::warn;

/// As that of a main thread. Demangling and parsing recurse.
const STACK_BYTES: usize = 8 << 20;
const RELINK: &str =
    "link it with `nvcc -cudart shared`, or with pip's nvcc `-cudart none -L…/nvidia/cu13/lib -l:libcudart.so.13`";

/// Refuses a program that has kernels, and a runtime that ours cannot take the place of.
fn check_linking(program: &OsStr) -> Result<(), String> {
    let (given, folders) = (Path::new(program), env::var_os("PATH").unwrap_or_default());
    let folders =
        if given.components().count() > 1 { vec![PathBuf::new()] } else { env::split_paths(&folders).collect() };
    let file = folders.into_iter().map(|folder| folder.join(given)).find(|path| path.is_file());
    let bytes = file.and_then(|path| fs::read(path).ok()).unwrap_or_default();
    let has = |text: &str| memmem::find(&bytes, text.as_bytes()).is_some();
    if !bytes.starts_with(b"\x7fELF") || !has(".nvFatBinSegment") || LIBRARIES.iter().any(|(name, _)| has(name)) {
        return Ok(());
    }
    let what = if has("libcudart.so.") {
        "needs a CUDA runtime other than 12 or 13"
    } else {
        "has the CUDA runtime linked in"
    };
    Err(format!("`{}` {what}, so lanescope cannot take its place; {RELINK}", given.display()))
}

/// Gives what to preload.
fn install(folder: &Path) -> io::Result<OsString> {
    if folder.to_string_lossy().contains([' ', ':']) {
        return Err(io::Error::other("the loader takes no path with a space or a colon, so set TMPDIR"));
    }
    // Sanitizers insist on coming first.
    let mut preload = env::var_os("LD_PRELOAD").unwrap_or_default();
    for (name, bytes) in LIBRARIES {
        fs::write(folder.join(name), bytes)?;
        preload.extend([OsStr::new(" "), folder.join(name).as_os_str()]);
    }
    Ok(preload)
}

/// How the program ended, and why, if we had to end it.
pub(super) fn run(command: &[OsString], host: &(impl Host + Sync)) -> Result<(ExitStatus, Option<Refusal>), String> {
    check_linking(&command[0])?;
    let folder = Litter::folder().map_err(|error| cannot("write to", &env::temp_dir(), error))?;
    let (socket, has_ended) = (folder.path().join("socket"), AtomicBool::new(false));
    let prepared = install(folder.path()).and_then(|preload| Ok((preload, UnixListener::bind(&socket)?)));
    let (preload, listener) = prepared.map_err(|error| cannot("put the runtime in", folder.path(), error))?;
    let mut program = Command::new(&command[0]);
    program.args(&command[1..]).env("LD_PRELOAD", preload).env(SOCKET_VARIABLE, &socket);
    let mut program = program.spawn().map_err(|error| cannot("run", command[0].as_ref(), error))?;

    thread::scope(|scope| {
        let waiter = scope.spawn(|| {
            let status = program.wait();
            has_ended.store(true, Ordering::SeqCst);
            _ = UnixStream::connect(&socket);
            status
        });
        let start = |stream: UnixStream| {
            let (own, builder) = (stream.try_clone().ok()?, thread::Builder::new().stack_size(STACK_BYTES));
            Some((own, builder.spawn_scoped(scope, move || serve(stream, host)).ok()?))
        };
        let (mut servers, mut refusal) = (Vec::new(), None);
        let mut end = |(stream, server): (UnixStream, _)| {
            _ = stream.shutdown(Shutdown::Both);
            let served: Result<(), Refusal> = joined(server);
            refusal = refusal.take().or(served.err());
        };
        let mut was_called = false;
        for stream in listener.incoming().take_while(|_| !has_ended.load(Ordering::SeqCst)) {
            // A script may start more processes than there are file descriptors.
            servers
                .extract_if(.., |(_, server): &mut (_, ScopedJoinHandle<_>)| server.is_finished())
                .for_each(&mut end);
            servers.extend(stream.ok().and_then(start));
            was_called = true;
        }
        if !was_called {
            warn(&format!("the program made no call to the CUDA runtime. If it has kernels, {RELINK}"));
        }
        // Processes that outlive the program are not waited for.
        servers.into_iter().for_each(end);
        Ok((joined(waiter).map_err(|error| cannot("wait for", command[0].as_ref(), error))?, refusal))
    })
}

fn joined<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
