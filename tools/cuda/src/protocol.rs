//! What the shim in the program and the runtime in `lanescope` say to each other, in words of 64 bits.
//!
//! The shim sends a call: its CUDA version, the process's token, the thread, the length of the name, the arguments, and
//! the name. The runtime then gives orders, each a [`Verb`] and four operands, until one is [`Verb::Return`]. Calls that
//! overlap in time have a connection each.

use std::io::{self, Read, Write};

/// Names the runtime's socket.
pub(crate) const SOCKET_VARIABLE: &str = "LANESCOPE_SOCKET";
/// No call has more words of arguments. A `dim3` is two.
pub(crate) const ARGUMENTS: usize = 10;

/// The shim's own call in a new child of `fork`, with the parent's token.
pub(crate) const FORKED: &str = "forked";
/// The shim's own call on a segmentation fault, with the address. It returns 1 if the access can be tried again.
pub(crate) const FAULTED: &str = "faulted";
/// The shim's own call on a thread that [`Verb::Spawn`] has started, with that order's operands.
pub(crate) const SPAWNED: &str = "spawned";

#[derive(Clone, Copy)]
pub(crate) enum Verb {
    /// The call's result.
    Return,
    /// The shim sends so many bytes from an address.
    Read,
    /// The same, with bytes that follow.
    Write,
    /// The shim answers with the length of the string at an address.
    Measure,
    /// The shim allocates so many bytes for good, and answers with their address.
    Allocate,
    /// A process, a file that it has open, and so many bytes of that. It answers with their address, or 0.
    Map,
    Unmap,
    /// The shim gives so many bytes at an address a protection of `mprotect`, and answers with 1 if it could.
    Protect,
    /// A function, with three arguments. It answers when that has returned.
    Call,
    /// A thread. It answers with 1 if it could.
    Spawn,
    /// The shim prints so many bytes, which follow, through the program's own `stdout`.
    Print,
    /// The shim ends the program with a status.
    Exit,
}

pub(crate) fn send<const N: usize>(mut to: impl Write, words: [u64; N]) -> io::Result<()> {
    to.write_all(words.map(u64::to_ne_bytes).as_flattened())
}

pub(crate) fn receive<const N: usize>(mut from: impl Read) -> io::Result<[u64; N]> {
    let mut words = [[0; 8]; N];
    from.read_exact(words.as_flattened_mut()).map(|()| words.map(u64::from_ne_bytes))
}
