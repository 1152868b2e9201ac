//! Copies and memsets. When the host waits for one is as in the runtime API's reference, under "API synchronization
//! behavior", except that `cudaMemcpy` from pageable memory counts as over when it returns.

use std::ops::Range;
use std::sync::Arc;

use lanescope_sim::Accesses;
use lanescope_sim::{Detail, Finding};

use super::clock::VectorClock;
use super::history::Operation;
use super::modules::LoadedModule;
use super::queue::{Command, Work};
use super::{Caller, Context, MemoryKind};
use crate::Notification;
use crate::codes::{CallError, ErrorCode, INVALID_DIRECTION, INVALID_PITCH, INVALID_SYMBOL, INVALID_VALUE, Result};
use crate::program::Program;

/// Copies are split into pieces of at most this size.
const PIECE_BYTES: u64 = 16 << 20;

/// `count` rows of `width` bytes, which start `pitch` bytes apart, as in `cudaMemcpy2D`.
#[derive(Clone, Copy)]
pub(crate) struct PitchedRows {
    pub(crate) start: u64,
    pub(crate) pitch: u64,
    pub(crate) width: u64,
    pub(crate) count: u64,
}

/// A `cudaMemcpyKind`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum MemcpyKind {
    HostToHost,
    HostToDevice,
    DeviceToHost,
    DeviceToDevice,
    Default,
}

/// The source or the destination of a copy.
pub(crate) struct Endpoint {
    rows: PitchedRows,
    storage: Storage,
}

enum Storage {
    /// The program's own memory, which only a thread that is in a call can reach.
    Pageable,
    /// A copy of pageable memory, taken when the call was made. The rows are offsets in this copy.
    Staged(Vec<u8>),
    /// Memory that the device reaches.
    Mapped(MemoryKind),
    /// A module's `.const` variable. The rows are offsets in it.
    Constant(Arc<LoadedModule>, String),
    /// The source of a memset.
    Byte(u8),
}

pub(super) struct Transfer {
    call: &'static str,
    to: Endpoint,
    /// A transfer without a source frees its destination.
    from: Option<Endpoint>,
}

impl PitchedRows {
    pub(crate) fn one(start: u64, width: u64) -> Self {
        Self { start, pitch: width, width, count: 1 }
    }

    fn is_empty(self) -> bool {
        self.width == 0 || self.count == 0
    }

    fn runs(self) -> impl Iterator<Item = Range<u64>> {
        (0..self.count).map(move |row| self.start + row * self.pitch).map(move |start| start..start + self.width)
    }

    /// The address and the size of each piece.
    fn pieces(self) -> impl Iterator<Item = (u64, u64)> {
        self.runs().flat_map(|run| {
            run.clone().step_by(PIECE_BYTES as usize).map(move |at| (at, PIECE_BYTES.min(run.end - at)))
        })
    }
}

impl Endpoint {
    fn is_on_host(&self) -> bool {
        !matches!(self.storage, Storage::Mapped(MemoryKind::Device) | Storage::Constant(..) | Storage::Byte(_))
    }

    fn module(&self) -> Option<&Arc<LoadedModule>> {
        if let Storage::Constant(loaded, _) = &self.storage { Some(loaded) } else { None }
    }
}

impl Context {
    fn fetch(&self, from: &Storage, address: u64, bytes: u64, program: Option<&Program>) -> Result<Vec<u8>> {
        let zeros = || vec![0; bytes as usize];
        Ok(match from {
            Storage::Pageable => program.ok_or(CallError::ProgramEnded)?.read(address, bytes)?,
            Storage::Staged(data) => data[address as usize..][..bytes as usize].into(),
            Storage::Byte(byte) => vec![*byte; bytes as usize],
            Storage::Mapped(_) => {
                let mut data = zeros();
                self.device.read(address, &mut data).map(|()| data)?
            }
            Storage::Constant(loaded, name) => {
                let mut data = zeros();
                self.device.read_variable(&loaded.module, name, address, &mut data).map(|()| data)?
            }
        })
    }

    fn accesses(&self, end: &Endpoint, writes: bool) -> Option<Accesses> {
        let start = match &end.storage {
            Storage::Mapped(_) => self.device.find(end.rows.start).map(|(extent, offset)| extent.address + offset)?,
            Storage::Constant(loaded, name) => loaded.module.constant_offset(name)? + end.rows.start,
            _ => return None,
        };
        Some(Accesses { writes, runs: PitchedRows { start, ..end.rows }.runs().collect(), ..Accesses::default() })
    }

    pub(super) fn transfer(&mut self, command: &Command, transfer: Transfer, program: Option<&Program>) -> Result {
        let Transfer { call, to, from } = transfer;
        if self.checks_hazards() {
            let reads = from.as_ref().and_then(|from| self.accesses(from, false));
            let module = to.module().or(from.as_ref().and_then(Endpoint::module));
            let accesses = reads.into_iter().chain(self.accesses(&to, true)).collect();
            self.check_and_record(command, Operation::Call(call), accesses, module);
        }
        let Some(from) = from else { return self.remove(to.rows.start).map(drop) };
        if to.is_on_host() && !from.is_on_host() && !matches!(from.storage, Storage::Byte(_)) {
            self.frontend.notify(Notification::ResultsRead);
        }
        let copy = |((target, bytes), (source, _))| -> Result {
            let data = self.fetch(&from.storage, source, bytes, program)?;
            let is_device_to_device = matches!(
                (&to.storage, &from.storage),
                (Storage::Mapped(MemoryKind::Device), Storage::Mapped(MemoryKind::Device))
            );
            let unwritten = if is_device_to_device { self.device.unwritten(source, data.len())? } else { Vec::new() };
            match &to.storage {
                Storage::Mapped(_) => self.device.write(target, &data)?,
                Storage::Constant(loaded, name) => self.device.write_variable(&loaded.module, name, target, &data)?,
                _ => program.ok_or(CallError::ProgramEnded)?.write(target, &data)?,
            }
            Ok(unwritten.into_iter().try_for_each(|run| self.device.forget(target + run.start as u64, run.len()))?)
        };
        let result = to.rows.pieces().zip(from.rows.pieces()).try_for_each(copy);
        self.flush_mirrors();
        result
    }

    fn refuse_transfer(&self, call: &str, why: &str, code: ErrorCode) -> CallError {
        let detail = Detail::RefusedCall { call: call.into(), explanation: why.into(), error: code.name() };
        let mut finding = Finding::new(detail, Vec::new());
        finding.severity = lanescope_sim::Severity::Warning;
        self.frontend.notify(Notification::Finding(Box::new(finding), None));
        code.into()
    }

    /// Resolves the source or the destination of a copy. Rows that leave their allocation are an error, and so is
    /// pageable memory if `needs_device` is set.
    pub(crate) fn endpoint(&self, call: &str, rows: PitchedRows, needs_device: bool) -> Result<Endpoint> {
        let storage = self.kind_at(rows.start).map_or(Storage::Pageable, Storage::Mapped);
        if rows.is_empty() {
            return Ok(Endpoint { rows, storage });
        }
        if rows.width > rows.pitch {
            return Err(self.refuse_transfer(call, "its rows are wider than their pitch", INVALID_PITCH));
        }
        let extent = (rows.count - 1).saturating_mul(rows.pitch).saturating_add(rows.width);
        let why = match self.device.find(rows.start).filter(|_| matches!(storage, Storage::Mapped(_))) {
            Some((allocation, offset)) if extent > allocation.bytes - offset => {
                format!("it goes {} bytes past the end of `{}`", extent - (allocation.bytes - offset), allocation.name)
            }
            None if needs_device || rows.start == 0 => format!("{:#x} is in no allocation", rows.start),
            _ if rows.start.checked_add(extent).is_none() => "its pitch or its size is impossible".into(),
            _ => return Ok(Endpoint { rows, storage }),
        };
        Err(self.refuse_transfer(call, &why, INVALID_VALUE))
    }
}

impl MemcpyKind {
    pub(crate) fn of(kind: u64) -> Result<Self> {
        let all = [Self::HostToHost, Self::HostToDevice, Self::DeviceToHost, Self::DeviceToDevice, Self::Default];
        Ok(*all.get(kind as u32 as usize).ok_or(INVALID_DIRECTION)?)
    }

    pub(crate) fn is_to_device(self) -> bool {
        matches!(self, Self::HostToDevice | Self::DeviceToDevice)
    }

    pub(crate) fn is_from_device(self) -> bool {
        matches!(self, Self::DeviceToHost | Self::DeviceToDevice)
    }
}

impl Caller<'_> {
    /// The endpoint for `bytes` bytes of a module's variable, starting at `offset`.
    pub(crate) fn endpoint_in_variable(
        &mut self,
        call: &str,
        symbol: u64,
        offset: u64,
        bytes: u64,
    ) -> Result<Endpoint> {
        let (size, address) = self.variable(symbol)?;
        let (loaded, name) = self.resolve(symbol, INVALID_SYMBOL)?;
        if let past @ 1.. = offset.saturating_add(bytes).saturating_sub(size) {
            return Err(self.refuse_transfer(
                call,
                &format!("it goes {past} bytes past the end of `{name}`"),
                INVALID_VALUE,
            ));
        }
        let storage =
            if address.is_some() { Storage::Mapped(MemoryKind::Device) } else { Storage::Constant(loaded, name) };
        Ok(Endpoint { rows: PitchedRows::one(address.unwrap_or(0) + offset, bytes), storage })
    }

    pub(crate) fn copy(&mut self, call: &'static str, to: Endpoint, mut from: Endpoint, stream: u64) -> Result {
        if to.rows.is_empty() {
            return Ok(());
        }
        let is_host_only = |end: &Endpoint| {
            matches!(
                end.storage,
                Storage::Pageable | Storage::Mapped(MemoryKind::Pinned | MemoryKind::Registered { .. })
            )
        };
        let blocks = if call.ends_with("Async") {
            matches!(to.storage, Storage::Pageable) || is_host_only(&to) && is_host_only(&from)
        } else {
            to.is_on_host() || from.is_on_host()
        };
        if blocks {
            return self.transfer_synchronously(stream, Transfer { call, to, from: Some(from) });
        }
        if matches!(from.storage, Storage::Pageable) {
            let mut data = Vec::new();
            from.rows
                .pieces()
                .try_for_each(|(at, bytes)| self.program.read(at, bytes).map(|piece| data.extend(piece)))?;
            from = Endpoint {
                rows: PitchedRows { start: 0, pitch: from.rows.width, ..from.rows },
                storage: Storage::Staged(data),
            };
        }
        self.submit(stream, &VectorClock::default(), Work::Transfer(Transfer { call, to, from: Some(from) })).map(drop)
    }

    pub(crate) fn fill(&mut self, call: &'static str, rows: PitchedRows, byte: u8, stream: u64) -> Result {
        let to = self.endpoint(call, rows, true)?;
        self.copy(call, to, Endpoint { rows, storage: Storage::Byte(byte) }, stream)
    }

    /// Implements `cudaFreeAsync`. The free counts as a write, so it races with each access that does not happen before
    /// it.
    pub(crate) fn free_in_stream(&mut self, address: u64, stream: u64) -> Result {
        let Some(allocation) = self
            .memory
            .at(address)
            .filter(|allocation| allocation.kind == MemoryKind::Device && allocation.addresses.start == address)
        else {
            return self.free(address, &[MemoryKind::Managed]);
        };
        let to = Endpoint {
            rows: PitchedRows::one(address, allocation.addresses.end - address),
            storage: Storage::Mapped(MemoryKind::Device),
        };
        self.submit(stream, &VectorClock::default(), Work::Transfer(Transfer { call: "cudaFreeAsync", to, from: None }))
            .map(drop)
    }
}
