//! The libraries that replace `libcudart` and `libcuda` in the program. They forward each call to `lanescope exec`, and
//! read and write the program's memory on request. The two lists have the names that CUDA 12 and 13 export.
#![cfg(target_os = "linux")]
#![expect(unsafe_code, reason = "it handles the program's raw pointers")]

mod faults;
mod pool;
#[path = "../src/protocol.rs"]
mod protocol;

use std::ffi::{c_char, c_int, c_long, c_void};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::{array, ptr, slice, thread};

use protocol::ShimOp::{self, *};
use protocol::{ARGUMENTS, SPAWNED, receive, send};

const SHIM_OPS: [ShimOp; 13] = [
    Return,
    ShimOp::Read,
    ShimOp::Write,
    StringLength,
    Allocate,
    Map,
    Unmap,
    Protect,
    Call,
    Spawn,
    Print,
    Exit,
    Symbol,
];
const READ_AND_WRITE: c_int = 0x3;
const MAP_SHARED: c_int = 0x1;
const SYS_GETTID: c_long = if cfg!(target_arch = "x86_64") { 186 } else { 178 };

unsafe extern "C" {
    static stdout: *mut c_void;
    safe fn malloc(bytes: usize) -> *mut c_void;
    safe fn _exit(status: c_int) -> !;
    fn syscall(number: c_long, ...) -> c_long;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    fn strlen(text: *const c_char) -> usize;
    fn fwrite(data: *const u8, size: usize, count: usize, file: *mut c_void) -> usize;
    fn fflush(file: *mut c_void) -> c_int;
    fn mmap(at: *mut c_void, bytes: usize, protection: c_int, flags: c_int, file: c_int, offset: i64) -> *mut c_void;
    fn munmap(at: *mut c_void, bytes: usize) -> c_int;
    fn mprotect(at: *mut c_void, bytes: usize, protection: c_int) -> c_int;
}

fn exit(status: c_int) -> ! {
    // SAFETY: a null pointer means all files.
    unsafe { fflush(ptr::null_mut()) };
    _exit(status)
}

fn map(process: u64, file: u64, bytes: u64) -> Option<u64> {
    let file = File::options().read(true).write(true).open(format!("/proc/{process}/fd/{file}")).ok()?;
    // SAFETY: the mapping is new, at an address of the system's choice.
    let address = unsafe { mmap(ptr::null_mut(), bytes as usize, READ_AND_WRITE, MAP_SHARED, file.as_raw_fd(), 0) };
    (address as isize != -1).then_some(address as u64)
}

/// Executes the runtime's requests until one of them gives the call's result.
fn execute_requests(mut stream: &UnixStream) -> io::Result<u64> {
    loop {
        let [op, a, b, c, d] = receive(stream)?;
        let at = a as *mut c_void;
        let bytes = b as usize;
        // SAFETY: the pointers are those that the program gave for this very purpose, or that were mapped here. If they
        // are bad, the program fails as it would with CUDA's own library.
        unsafe {
            match SHIM_OPS[op as usize] {
                Return => return Ok(a),
                ShimOp::Read => stream.write_all(slice::from_raw_parts(at.cast(), bytes))?,
                ShimOp::Write => stream.read_exact(slice::from_raw_parts_mut(at.cast(), bytes))?,
                StringLength => send(stream, [strlen(at.cast()) as u64])?,
                Allocate => send(stream, [malloc(a as usize) as u64])?,
                Map => send(stream, [map(a, b, c).unwrap_or(0)])?,
                Unmap => _ = munmap(at, bytes),
                Protect => {
                    faults::install_handler();
                    send(stream, [(mprotect(at, bytes, c as c_int) == 0).into()])?;
                }
                Call => {
                    std::mem::transmute::<*mut c_void, extern "C" fn(u64, u64, u64)>(at)(b, c, d);
                    send(stream, [0])?;
                }
                Spawn => {
                    let thread =
                        thread::Builder::new().stack_size(8 << 20).spawn(move || forward(SPAWNED, &[a, b, c, d]));
                    send(stream, [thread.is_ok().into()])?;
                }
                Print => {
                    let mut text = vec![0; a as usize];
                    stream.read_exact(&mut text)?;
                    fwrite(text.as_ptr(), 1, text.len(), stdout);
                }
                Exit => exit(a as c_int),
                Symbol => send(stream, [dlsym(ptr::null_mut(), at.cast()) as u64])?,
            }
        }
    }
}

fn call_runtime(name: &str, arguments: &[u64]) -> io::Result<u64> {
    let major = option_env!("CUDA_MAJOR").and_then(|major| major.parse().ok()).unwrap_or(0);
    // SAFETY: the call takes no argument.
    let thread = unsafe { syscall(SYS_GETTID) } as u64;
    pool::with_connection(|mut stream, token| {
        let mut words = [major, token, thread, name.len() as u64].into_iter().chain(arguments.iter().copied());
        send::<{ 4 + ARGUMENTS }>(stream, array::from_fn(|_| words.next().unwrap_or(0)))?;
        stream.write_all(name.as_bytes())?;
        execute_requests(stream)
    })
}

#[inline(never)]
fn forward(name: &str, arguments: &[u64]) -> u64 {
    call_runtime(name, arguments).unwrap_or_else(|error| {
        _ = writeln!(io::stderr(), "error: `{name}` was given a bad pointer, or lost `lanescope exec`: {error}");
        exit(2)
    })
}

/// All arguments of these calls are integers, pointers or `dim3`s. On x86-64 and AArch64 those lie in the same registers
/// and stack slots as words do, and the words that a caller did not pass are just unused bits.
macro_rules! calls {
    ($($name:ident)+) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name(
            a: u64, b: u64, c: u64, d: u64, e: u64, f: u64, g: u64, h: u64,
            i: u64, j: u64, k: u64, l: u64, m: u64, n: u64, o: u64, p: u64,
        ) -> u64 {
            forward(stringify!($name), &[a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p])
        }
    )+};
}

include!(concat!(env!("OUT_DIR"), "/calls.rs"));
