//! The library that `lanescope exec` preloads into each process. It forwards the calls of the libraries in `stubs.rs`
//! to the server, and reads and writes the program's memory on request.
#![cfg(target_os = "linux")]
#![expect(unsafe_code, reason = "it handles the program's raw pointers")]

mod faults;
mod nvrtc;
mod pool;
#[path = "../src/protocol.rs"]
mod protocol;
mod tools;

use std::ffi::{c_char, c_int, c_long, c_void};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::{ptr, slice, thread};

use protocol::ShimOp::{self, *};
use protocol::{ARGUMENTS, BACKTRACE_FRAMES, SPAWNED, receive, send};

const SHIM_OPS: [ShimOp; 14] = [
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
    Backtrace,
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
    fn backtrace(addresses: *mut u64, count: c_int) -> c_int;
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
                    let function = std::mem::transmute::<*mut c_void, extern "C" fn(u64, u64, u64) -> u64>(at);
                    send(stream, [function(b, c, d)])?;
                }
                Spawn => {
                    let thread = thread::Builder::new().stack_size(8 << 20).spawn(|| forward(SPAWNED, 0, &[]));
                    send(stream, [thread.is_ok().into()])?;
                }
                Print => {
                    let mut text = vec![0; a as usize];
                    stream.read_exact(&mut text)?;
                    fwrite(text.as_ptr(), 1, text.len(), stdout);
                }
                Exit => exit(a as c_int),
                Symbol => send(stream, [dlsym(ptr::null_mut(), at.cast()) as u64])?,
                Backtrace => {
                    let mut addresses = [0; BACKTRACE_FRAMES];
                    backtrace(addresses.as_mut_ptr(), BACKTRACE_FRAMES as c_int);
                    send(stream, addresses)?;
                }
            }
        }
    }
}

fn call_server(name: &str, major: u64, arguments: &[u64]) -> io::Result<u64> {
    // SAFETY: the call takes no argument.
    let thread = unsafe { syscall(SYS_GETTID) } as u64;
    pool::with_connection(|mut stream, token| {
        let mut words = [0; 4 + ARGUMENTS];
        words[..4].copy_from_slice(&[major, token, thread, name.len() as u64]);
        words[4..][..arguments.len()].copy_from_slice(arguments);
        send(stream, words)?;
        stream.write_all(name.as_bytes())?;
        execute_requests(stream)
    })
}

fn forward(name: &str, major: u64, arguments: &[u64]) -> u64 {
    call_server(name, major, arguments).unwrap_or_else(|error| {
        _ = writeln!(io::stderr(), "error: `{name}` was given a bad pointer, or lost `lanescope exec`: {error}");
        exit(2)
    })
}

#[unsafe(no_mangle)]
extern "C" fn lanescope_forward(name: *const u8, length: usize, major: u64, arguments: &[u64; ARGUMENTS]) -> u64 {
    // SAFETY: a stub passes the parts of a string literal.
    forward(unsafe { str::from_utf8_unchecked(slice::from_raw_parts(name, length)) }, major, arguments)
}
