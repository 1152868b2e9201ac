//! The protocol between the shim in the program and the server in `lanescope`. It consists of 64-bit words.
//!
//! The shim sends a call: its CUDA version, the process's token, the thread, the length of the name, the arguments, and
//! the name. The server then sends requests, each a [`ShimOp`] and four operands, until one is [`ShimOp::Return`].
//! Calls that overlap in time have a connection each.

use std::io::{self, Read, Write};

/// The environment variable with the path of the server's socket.
pub(crate) const SOCKET_VARIABLE: &str = "LANESCOPE_SOCKET";
/// No call has more words of arguments. A `dim3` is two.
pub(crate) const ARGUMENTS: usize = 24;
/// How many addresses [`ShimOp::Backtrace`] gives.
pub(crate) const BACKTRACE_FRAMES: usize = 16;
/// The folder beside the socket that Python gets on its path.
pub(crate) const PYTHON_FOLDER: &str = "python";

/// The shim makes this call in a new child of `fork`, with the parent's token.
pub(crate) const FORKED: &str = "forked";
/// The shim makes this call on a segmentation fault, with the address. It returns 1 if the access can be retried.
pub(crate) const FAULTED: &str = "faulted";
/// The shim makes this call on a thread that [`ShimOp::Spawn`] has started.
pub(crate) const SPAWNED: &str = "spawned";
/// The shim makes this call when `nvcc` starts. It returns the flags to add, and stores at its argument whether the
/// output will have the PTX.
pub(crate) const COMPILING: &str = "compiling";
/// The shim makes this call when `ptxas` ends.
pub(crate) const ASSEMBLED: &str = "assembled";

/// What the server asks the shim to do. Each variant lists its operands.
#[derive(Clone, Copy)]
pub(crate) enum ShimOp {
    /// `(result)`: ends the call.
    Return,
    /// `(address, size)`: the shim sends those bytes.
    Read,
    /// `(address, size)`: the shim stores the bytes that follow there.
    Write,
    /// `(address)`: the shim answers with the length of the string there.
    StringLength,
    /// `(size)`: the shim allocates memory that is never freed, and answers with its address.
    Allocate,
    /// `(process, descriptor, size)`: the shim maps that process's open file, and answers with the address, or 0.
    Map,
    /// `(address, size)`: the shim calls `munmap`.
    Unmap,
    /// `(address, size, protection)`: the shim calls `mprotect`, and answers with 1 on success.
    Protect,
    /// `(function, a, b, c)`: the shim calls the function, and answers with its result.
    Call,
    /// The shim starts a thread that makes the call [`SPAWNED`], and answers with 1 on success.
    Spawn,
    /// `(size)`: the shim prints the bytes that follow through the program's `stdout`.
    Print,
    /// `(status)`: the shim ends the program.
    Exit,
    /// `(name)`: the shim answers with the address of the function of that name, or 0.
    Symbol,
    /// The shim answers with the return addresses of the calling thread, the innermost first.
    Backtrace,
}

pub(crate) fn send<const N: usize>(mut to: impl Write, words: [u64; N]) -> io::Result<()> {
    to.write_all(words.map(u64::to_ne_bytes).as_flattened())
}

pub(crate) fn receive<const N: usize>(mut from: impl Read) -> io::Result<[u64; N]> {
    let mut words = [[0; 8]; N];
    from.read_exact(words.as_flattened_mut()).map(|()| words.map(u64::from_ne_bytes))
}
