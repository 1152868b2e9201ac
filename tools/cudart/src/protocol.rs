//! What the library in the program and the runtime in `lanescope` say to each other, in words of 64 bits.
//!
//! The library sends a call: its CUDA version, the thread, the length of the name, the arguments, and the name. The
//! runtime then gives orders, each a [`Verb`] and four operands, until one is [`Verb::Return`].

use std::io::{self, Read, Write};

/// Names the runtime's socket.
pub(crate) const SOCKET_VARIABLE: &str = "LANESCOPE_SOCKET";
/// No call has more words of arguments. A `dim3` is two.
pub(crate) const ARGUMENTS: usize = 10;

#[derive(Clone, Copy)]
pub(crate) enum Verb {
    /// The call's result.
    Return,
    /// At an address, so many bytes, which it sends.
    Read,
    /// The same, with bytes that follow.
    Write,
    /// At an address. It answers with the length.
    Measure,
    /// So many bytes that are never freed. It answers with their address.
    Allocate,
    /// At an address, so many bytes. It answers with 1 if it could.
    Map,
    Unmap,
    /// A function, with three arguments.
    Call,
    /// So many bytes, which follow, through the program's own `stdout`.
    Print,
    /// With a status.
    Exit,
}

pub(crate) fn send(mut to: impl Write, words: &[u64]) -> io::Result<()> {
    to.write_all(&words.iter().flat_map(|word| word.to_ne_bytes()).collect::<Vec<_>>())
}

pub(crate) fn receive<const N: usize>(mut from: impl Read) -> io::Result<[u64; N]> {
    let mut words = [[0; 8]; N];
    from.read_exact(words.as_flattened_mut()).map(|()| words.map(u64::from_ne_bytes))
}
