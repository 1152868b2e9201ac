//! The program at the other end of one connection.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use rustix::net::{RecvFlags, recv, sockopt};

use crate::codes::{INVALID_VALUE, Result};
use crate::protocol::{ARGUMENTS, Verb, receive, send};

pub(crate) struct Program(pub(crate) UnixStream);

pub(crate) struct Call {
    /// 12 or 13.
    pub(crate) major: u64,
    /// The same for all calls of one process.
    pub(crate) token: u64,
    pub(crate) thread: u64,
    pub(crate) name: String,
    /// Of an argument narrower than a word, only the low bits count.
    pub(crate) arguments: [u64; ARGUMENTS],
}

/// Also after a panic, the program must not wait for an answer, whoever else has the socket.
impl Drop for Program {
    fn drop(&mut self) {
        _ = self.0.shutdown(Shutdown::Both);
    }
}

impl Program {
    pub(crate) fn next_call(&self) -> Result<Call> {
        let ([major, token, thread, length], arguments) = (receive(&self.0)?, receive(&self.0)?);
        Ok(Call { major, token, thread, name: String::from_utf8_lossy(&self.take(length)?).into(), arguments })
    }

    /// The number of its process.
    pub(crate) fn process(&self) -> Option<i32> {
        Some(sockopt::socket_peercred(&self.0).ok()?.pid.as_raw_pid())
    }

    /// Whether the program has ended. It may be asked only during a call, when the program has nothing to say.
    pub(crate) fn has_ended(&self) -> bool {
        matches!(recv(&self.0, &mut [0; 1], RecvFlags::PEEK | RecvFlags::DONTWAIT), Ok((0, _)))
    }

    fn take(&self, bytes: u64) -> Result<Vec<u8>> {
        let mut data = Vec::new();
        (&self.0).take(bytes).read_to_end(&mut data)?;
        if data.len() as u64 == bytes {
            Ok(data)
        } else {
            Err(std::io::Error::from(std::io::ErrorKind::UnexpectedEof).into())
        }
    }

    pub(crate) fn order(&self, verb: Verb, operands: &[u64]) -> Result {
        let operand = |index| operands.get(index).copied().unwrap_or(0);
        Ok(send(&self.0, [verb as u64, operand(0), operand(1), operand(2), operand(3)])?)
    }

    pub(crate) fn ask(&self, verb: Verb, operands: &[u64]) -> Result<u64> {
        self.order(verb, operands)?;
        Ok(receive::<1>(&self.0)?[0])
    }

    fn access(&self, verb: Verb, address: u64, bytes: u64) -> Result {
        if address == 0 { Err(INVALID_VALUE.into()) } else { self.order(verb, &[address, bytes]) }
    }

    pub(crate) fn read(&self, address: u64, bytes: u64) -> Result<Vec<u8>> {
        self.access(Verb::Read, address, bytes).and_then(|()| self.take(bytes))
    }

    pub(crate) fn text(&self, address: u64) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.read(address, self.ask(Verb::Measure, &[address])?)?).into())
    }

    pub(crate) fn write(&self, address: u64, data: &[u8]) -> Result {
        self.access(Verb::Write, address, data.len() as u64)?;
        Ok((&self.0).write_all(data)?)
    }

    /// The address of a C string that stays.
    pub(crate) fn keep(&self, text: &str) -> Result<u64> {
        let address = self.ask(Verb::Allocate, &[text.len() as u64 + 1])?;
        self.write(address, &[text.as_bytes(), &[0]].concat()).map(|()| address)
    }

    pub(crate) fn print(&self, text: &str) -> Result {
        self.order(Verb::Print, &[text.len() as u64])?;
        Ok((&self.0).write_all(text.as_bytes())?)
    }
}
