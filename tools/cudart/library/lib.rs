//! What stands in for `libcudart` in the program. It knows no call: it sends each to `lanescope exec`, and then reads
//! and writes the program's memory as it is told. `calls.txt` has the names that CUDA 12 and 13 export.
#![cfg(target_os = "linux")]
#![expect(unsafe_code, reason = "it handles the program's raw pointers")]

#[path = "../src/protocol.rs"]
mod protocol;

use std::ffi::{c_char, c_int, c_void};
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, PoisonError};
use std::{env, ptr, slice};

use protocol::Verb::{self, *};
use protocol::{ARGUMENTS, SOCKET_VARIABLE, receive, send};

const VERBS: [Verb; 10] = [Return, Verb::Read, Verb::Write, Measure, Allocate, Map, Unmap, Call, Print, Exit];
const READ_AND_WRITE: c_int = 0x3;
/// `MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE`
const FRESH_AND_FIXED: c_int = 0x2 | 0x20 | 0x10_0000;

unsafe extern "C" {
    static stdout: *mut c_void;
    safe fn pthread_self() -> usize;
    safe fn malloc(bytes: usize) -> *mut c_void;
    safe fn _exit(status: c_int) -> !;
    fn strlen(text: *const c_char) -> usize;
    fn fwrite(data: *const u8, size: usize, count: usize, file: *mut c_void) -> usize;
    fn fflush(file: *mut c_void) -> c_int;
    fn mmap(at: *mut c_void, bytes: usize, protection: c_int, flags: c_int, file: c_int, offset: i64) -> *mut c_void;
    fn munmap(at: *mut c_void, bytes: usize) -> c_int;
}

/// With the process that made it, since a child of `fork` needs one of its own.
static CONNECTION: Mutex<Option<(u32, UnixStream)>> = Mutex::new(None);

fn exit(status: c_int) -> ! {
    // SAFETY: a null pointer means all files.
    unsafe { fflush(ptr::null_mut()) };
    _exit(status)
}

fn converse(name: &str, arguments: [u64; ARGUMENTS]) -> io::Result<u64> {
    let (mut connection, process) = (CONNECTION.lock().unwrap_or_else(PoisonError::into_inner), std::process::id());
    let known = connection.take().filter(|known| known.0 == process).map(|known| Ok(known.1));
    let stream = known.unwrap_or_else(|| UnixStream::connect(env::var_os(SOCKET_VARIABLE).unwrap_or_default()))?;
    let stream = &mut connection.insert((process, stream)).1;
    let major = option_env!("CUDA_MAJOR").and_then(|major| major.parse().ok()).unwrap_or(0);
    send(&*stream, &[&[major, pthread_self() as u64, name.len() as u64], &arguments[..]].concat())?;
    stream.write_all(name.as_bytes())?;
    loop {
        let [verb, a, b, c, d] = receive(&*stream)?;
        let (at, bytes) = (a as *mut c_void, b as usize);
        // SAFETY: the pointers are those that the program gave for this very purpose, or that were mapped here. If they
        // are bad, the program fails as it would with CUDA's own library.
        unsafe {
            match VERBS[verb as usize] {
                Return => return Ok(a),
                Verb::Read => stream.write_all(slice::from_raw_parts(at.cast(), bytes))?,
                Verb::Write => stream.read_exact(slice::from_raw_parts_mut(at.cast(), bytes))?,
                Measure => send(&*stream, &[strlen(at.cast()) as u64])?,
                Allocate => send(&*stream, &[malloc(a as usize) as u64])?,
                Map => send(&*stream, &[(mmap(at, bytes, READ_AND_WRITE, FRESH_AND_FIXED, -1, 0) == at).into()])?,
                Unmap => _ = munmap(at, bytes),
                Call => std::mem::transmute::<*mut c_void, extern "C" fn(u64, u64, u64)>(at)(b, c, d),
                Print => {
                    let mut text = vec![0; a as usize];
                    stream.read_exact(&mut text)?;
                    fwrite(text.as_ptr(), 1, text.len(), stdout);
                }
                Exit => exit(a as c_int),
            }
        }
    }
}

#[inline(never)]
fn forward(name: &str, arguments: [u64; ARGUMENTS]) -> u64 {
    converse(name, arguments).unwrap_or_else(|error| {
        _ = writeln!(io::stderr(), "error: `{name}` was given a bad pointer, or lost `lanescope exec`: {error}");
        exit(2)
    })
}

/// All arguments of these calls are integers, pointers or `dim3`s. On x86-64 and AArch64 those lie in the same registers
/// and stack slots as words do, and the words that a caller did not pass are just unused bits.
macro_rules! calls {
    ($($name:ident)+) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name(a: u64, b: u64, c: u64, d: u64, e: u64, f: u64, g: u64, h: u64, i: u64, j: u64) -> u64 {
            forward(stringify!($name), [a, b, c, d, e, f, g, h, i, j])
        }
    )+};
}

include!(concat!(env!("OUT_DIR"), "/calls.rs"));
