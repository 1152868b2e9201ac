//! The program at the other end of one connection.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use rustix::net::{RecvFlags, recv, sockopt};

use crate::codes::{INVALID_VALUE, Result};
use crate::protocol::{ARGUMENTS, ShimOp, receive, send};

pub(crate) struct Program(pub(crate) UnixStream);

pub(crate) struct Call {
    /// The major version of the CUDA runtime that the program is linked with: 12 or 13.
    pub(crate) major: u64,
    /// Identifies the calling process.
    pub(crate) token: u64,
    pub(crate) thread: u64,
    pub(crate) name: String,
    /// If an argument is narrower than a word, only its low bits are meaningful.
    pub(crate) arguments: [u64; ARGUMENTS],
}

/// Shuts the socket down, so that the program does not wait for an answer after a panic, even if clones of it are open.
impl Drop for Program {
    fn drop(&mut self) {
        _ = self.0.shutdown(Shutdown::Both);
    }
}

impl Program {
    pub(crate) fn next_call(&self) -> Result<Call> {
        let [major, token, thread, length] = receive(&self.0)?;
        let arguments = receive(&self.0)?;
        Ok(Call { major, token, thread, name: String::from_utf8_lossy(&self.receive_bytes(length)?).into(), arguments })
    }

    /// The ID of the program's process.
    pub(crate) fn process(&self) -> Option<i32> {
        Some(sockopt::socket_peercred(&self.0).ok()?.pid.as_raw_pid())
    }

    /// Whether the program has ended. This is valid only during a call, when the program sends nothing.
    pub(crate) fn has_ended(&self) -> bool {
        matches!(recv(&self.0, &mut [0; 1], RecvFlags::PEEK | RecvFlags::DONTWAIT), Ok((0, _)))
    }

    fn receive_bytes(&self, bytes: u64) -> Result<Vec<u8>> {
        let mut data = Vec::new();
        (&self.0).take(bytes).read_to_end(&mut data)?;
        if data.len() as u64 == bytes {
            Ok(data)
        } else {
            Err(std::io::Error::from(std::io::ErrorKind::UnexpectedEof).into())
        }
    }

    pub(crate) fn send_request(&self, op: ShimOp, operands: &[u64]) -> Result {
        let operand = |index| operands.get(index).copied().unwrap_or(0);
        Ok(send(&self.0, [op as u64, operand(0), operand(1), operand(2), operand(3)])?)
    }

    pub(crate) fn request(&self, op: ShimOp, operands: &[u64]) -> Result<u64> {
        self.send_request(op, operands)?;
        Ok(receive::<1>(&self.0)?[0])
    }

    fn access(&self, op: ShimOp, address: u64, bytes: u64) -> Result {
        if address == 0 { Err(INVALID_VALUE.into()) } else { self.send_request(op, &[address, bytes]) }
    }

    pub(crate) fn read(&self, address: u64, bytes: u64) -> Result<Vec<u8>> {
        self.access(ShimOp::Read, address, bytes).and_then(|()| self.receive_bytes(bytes))
    }

    pub(crate) fn text(&self, address: u64) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.read(address, self.request(ShimOp::StringLength, &[address])?)?).into())
    }

    pub(crate) fn write(&self, address: u64, data: &[u8]) -> Result {
        self.access(ShimOp::Write, address, data.len() as u64)?;
        Ok((&self.0).write_all(data)?)
    }

    /// Copies a text into the program as a C string that is never freed, and returns its address.
    pub(crate) fn allocate_string(&self, text: &str) -> Result<u64> {
        let address = self.request(ShimOp::Allocate, &[text.len() as u64 + 1])?;
        self.write(address, &[text.as_bytes(), &[0]].concat()).map(|()| address)
    }

    pub(crate) fn print(&self, text: &str) -> Result {
        self.send_request(ShimOp::Print, &[text.len() as u64])?;
        Ok((&self.0).write_all(text.as_bytes())?)
    }
}
