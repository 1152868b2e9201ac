//! The program at the other end of one connection.

use std::fs;
use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use rustix::net::{RecvFlags, recv, sockopt};

use crate::codes::{INVALID_VALUE, Result};
use crate::protocol::{ARGUMENTS, BACKTRACE_FRAMES, ShimOp, receive, send};

pub(crate) struct Program(pub(crate) UnixStream);

pub(crate) struct Call {
    /// The major version of the CUDA runtime that the program is linked with: 12 or 13. It is 0 for other libraries.
    pub(crate) major: u64,
    /// Identifies the calling process.
    pub(crate) token: u64,
    pub(crate) thread: u64,
    pub(crate) name: String,
    /// If an argument is narrower than a word, only its low bits are meaningful.
    pub(crate) arguments: [u64; ARGUMENTS],
}

impl Call {
    /// The name without the suffixes for a version, for the per-thread default stream, and for 64-bit integers.
    pub(crate) fn base_name(&self) -> &str {
        let name = self.name.strip_prefix("_cu").map_or(&self.name[..], |_| &self.name[1..]);
        let suffixes = ["_ptsz", "_ptds", "_64", "_v2", "_v3", "_v4"];
        suffixes.iter().fold(name, |name, suffix| name.trim_end_matches(suffix))
    }

    /// Whether the arguments are those of at least this version of the call. CUDA 13's runtime has only the newest,
    /// under the plain name.
    pub(crate) fn has_version(&self, version: u32) -> bool {
        self.major >= 13 || (version..=4).any(|version| self.name.contains(&format!("_v{version}")))
    }

    pub(crate) fn is_of_driver(&self) -> bool {
        self.base_name().strip_prefix("cu").is_some_and(|rest| rest.starts_with(char::is_uppercase))
    }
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

    /// The path of a file in the process's folder of `/proc`.
    pub(crate) fn proc(&self, file: &str) -> PathBuf {
        format!("/proc/{}/{file}", self.process().unwrap_or(0)).into()
    }

    /// The program's command line.
    pub(crate) fn arguments(&self) -> Vec<String> {
        let bytes = fs::read(self.proc("cmdline")).unwrap_or_default();
        String::from_utf8_lossy(&bytes).split_terminator('\0').map(Into::into).collect()
    }

    /// The executable or the library that an address lies in.
    pub(crate) fn file_at(&self, address: u64) -> Option<PathBuf> {
        let file = |line: &str| {
            let (start, end) = line.split(' ').next()?.split_once('-')?;
            let range = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
            Some(PathBuf::from(&line[line.find('/')?..])).filter(|_| range.contains(&address))
        };
        fs::read_to_string(self.proc("maps")).ok()?.lines().find_map(file)
    }

    /// The executable or the library that has made the current call.
    pub(crate) fn calling_file(&self) -> Result<Option<PathBuf>> {
        self.send_request(ShimOp::Backtrace, &[])?;
        let mut files = receive::<BACKTRACE_FRAMES>(&self.0)?.into_iter().filter_map(|address| self.file_at(address));
        let shim = files.next();
        Ok(files.find(|file| file.parent() != shim.as_deref().and_then(Path::parent)))
    }

    /// Whether the program has ended. This is valid only during a call, when the program sends nothing.
    pub(crate) fn has_ended(&self) -> bool {
        matches!(recv(&self.0, &mut [0; 1], RecvFlags::PEEK | RecvFlags::DONTWAIT), Ok((0, _)))
    }

    fn receive_bytes(&self, bytes: u64) -> Result<Vec<u8>> {
        let mut data = Vec::with_capacity(bytes.min(1 << 24) as usize);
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

    pub(crate) fn read_into(&self, address: u64, data: &mut [u8]) -> Result {
        self.access(ShimOp::Read, address, data.len() as u64)?;
        Ok((&self.0).read_exact(data)?)
    }

    pub(crate) fn text(&self, address: u64) -> Result<String> {
        if address == 0 {
            return Err(INVALID_VALUE.into());
        }
        Ok(String::from_utf8_lossy(&self.read(address, self.request(ShimOp::StringLength, &[address])?)?).into())
    }

    pub(crate) fn write(&self, address: u64, data: &[u8]) -> Result {
        self.access(ShimOp::Write, address, data.len() as u64)?;
        Ok((&self.0).write_all(data)?)
    }

    /// Copies bytes into memory of the program that is never freed, and returns their address.
    pub(crate) fn allocate(&self, data: &[u8]) -> Result<u64> {
        let address = self.request(ShimOp::Allocate, &[data.len().max(1) as u64])?;
        self.write(address, data).map(|()| address)
    }

    pub(crate) fn allocate_string(&self, text: &str) -> Result<u64> {
        self.allocate(&[text.as_bytes(), &[0]].concat())
    }

    pub(crate) fn print(&self, text: &str) -> Result {
        self.send_request(ShimOp::Print, &[text.len() as u64])?;
        Ok((&self.0).write_all(text.as_bytes())?)
    }
}
