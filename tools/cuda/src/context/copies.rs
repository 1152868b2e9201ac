//! Copies and memsets. When the host waits for one is as in the runtime API's reference, under "API synchronization
//! behavior", except that `cudaMemcpy` from pageable memory counts as over when it returns.

use std::ops::Range;
use std::sync::Arc;

use lanescope_sim::detail::{StreamAccess, Verb};
use lanescope_sim::{Accesses, Detail, Footprint, Severity};

use super::clock::VectorClock;
use super::history::Operation;
use super::memory::AllocationId;
use super::modules::LoadedModule;
use super::queue::{Command, Task};
use super::work::Order;
use super::{Caller, Context, MemoryKind, Rows, streams};
use crate::Notification;
use crate::codes::{CallError, ErrorCode, INVALID_DIRECTION, INVALID_PITCH, INVALID_VALUE, Result};
use crate::program::Program;

/// Copies are split into pieces of at most this size.
const PIECE_BYTES: u64 = 16 << 20;
/// The modelled time of a copy, beside that of its bytes.
const COPY_MILLISECONDS: f64 = 1e-3;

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
#[derive(Clone)]
struct Endpoint {
    rows: Rows,
    storage: Storage,
    allocation: Option<AllocationId>,
}

#[derive(Clone)]
enum Storage {
    /// The program's own memory, which only a thread that is in a call can reach.
    Pageable,
    /// A copy of pageable memory, taken when the call was made. The rows are offsets in this copy.
    Staged(Arc<[u8]>),
    /// Memory that the device reaches.
    Mapped(MemoryKind),
    /// A module's `.const` variable. The rows are offsets in it.
    Constant(Arc<LoadedModule>, String),
    /// The source of a memset: the bytes of one element.
    Pattern(Vec<u8>),
}

#[derive(Clone)]
pub(crate) struct Transfer {
    /// The call, or PyTorch's operator.
    call: Arc<str>,
    to: Endpoint,
    from: Endpoint,
    /// Whether it counts as the host's wait for its stream.
    pub(super) is_host_wait: bool,
    /// Whether bytes that nothing has written are reported, and read as all ones.
    pub(super) poisons_unwritten: bool,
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

impl Endpoint {
    fn is_on_host(&self) -> bool {
        !matches!(self.storage, Storage::Mapped(MemoryKind::Device) | Storage::Constant(..) | Storage::Pattern(_))
    }

    fn is_only_on_host(&self) -> bool {
        self.is_on_host() && !matches!(self.storage, Storage::Mapped(MemoryKind::Managed))
    }

    fn is_pageable(&self) -> bool {
        matches!(self.storage, Storage::Pageable)
    }

    fn module(&self) -> Option<&Arc<LoadedModule>> {
        if let Storage::Constant(loaded, _) = &self.storage { Some(loaded) } else { None }
    }
}

impl Transfer {
    pub(super) fn is_to_pageable(&self) -> bool {
        self.to.is_pageable()
    }

    pub(crate) fn is_memset(&self) -> bool {
        matches!(self.from.storage, Storage::Pattern(_))
    }
}

impl Context {
    /// Some bytes of a copy's source, with the runs among them that nothing has written.
    fn gather(
        &self,
        from: &Endpoint,
        piece: Range<u64>,
        program: Option<&Program>,
    ) -> Result<(Vec<u8>, Vec<Range<usize>>)> {
        let length = (piece.end - piece.start) as usize;
        let mut unwritten = Vec::new();
        if let Storage::Pattern(element) = &from.storage {
            return Ok((element.repeat(length / element.len()), unwritten));
        }
        let mut data = vec![0; length];
        let mut offset = 0;
        for Range { start, end } in from.rows.runs(piece) {
            let part = &mut data[offset..][..(end - start) as usize];
            match &from.storage {
                Storage::Staged(staged) => part.copy_from_slice(&staged[start as usize..end as usize]),
                Storage::Constant(loaded, name) => self.device.read_variable(&loaded.module, name, start, part)?,
                Storage::Mapped(_) => {
                    self.device.read(start, part)?;
                    let runs = self.device.unwritten(start, part.len())?;
                    unwritten.extend(runs.into_iter().map(|run| offset + run.start..offset + run.end));
                }
                _ => program.ok_or(CallError::ProgramEnded)?.read_into(start, part)?,
            }
            offset += part.len();
        }
        Ok((data, unwritten))
    }

    fn scatter(&mut self, to: &Endpoint, first: u64, data: &[u8], program: Option<&Program>) -> Result {
        let mut rest = data;
        for Range { start, end } in to.rows.runs(first..first + data.len() as u64) {
            let part;
            (part, rest) = rest.split_at((end - start) as usize);
            match &to.storage {
                Storage::Mapped(_) => self.device.write(start, part)?,
                Storage::Constant(loaded, name) => self.device.write_variable(&loaded.module, name, start, part)?,
                _ => program.ok_or(CallError::ProgramEnded)?.write(start, part)?,
            }
        }
        Ok(())
    }

    fn accesses(&self, end: &Endpoint, writes: bool) -> Option<Accesses> {
        let start = match &end.storage {
            Storage::Mapped(_) => self.device.find(end.rows.start).map(|(extent, offset)| extent.address + offset)?,
            Storage::Constant(loaded, name) => loaded.module.constant_offset(name)? + end.rows.start,
            _ => return None,
        };
        Some(Accesses { writes, runs: end.rows.runs_from(start), ..Accesses::default() })
    }

    fn copy_piece(
        &mut self,
        command: &Command,
        transfer: &Transfer,
        piece: Range<u64>,
        program: Option<&Program>,
    ) -> Result {
        let Transfer { call, to, from, .. } = transfer;
        let (mut data, unwritten) = self.gather(from, piece.clone(), program)?;
        let in_copy = |run: &Range<usize>| piece.start + run.start as u64..piece.start + run.end as u64;
        if transfer.poisons_unwritten
            && let Some(first) = unwritten.first().and_then(|run| from.rows.runs(in_copy(run)).next())
        {
            for run in &unwritten {
                data[run.clone()].fill(u8::MAX);
            }
            let command = command.access(call, Verb::Reads);
            self.report(Detail::UnwrittenInput { command, bytes: self.bytes_name(&first) }, Severity::Warning);
        }
        self.scatter(to, piece.start, &data, program)?;
        if matches!(to.storage, Storage::Mapped(MemoryKind::Device)) {
            for run in unwritten.iter().flat_map(|run| to.rows.runs(in_copy(run))) {
                self.device.forget(run.start, (run.end - run.start) as usize)?;
            }
        }
        Ok(())
    }

    pub(super) fn transfer(&mut self, command: &Command, transfer: &Transfer, program: Option<&Program>) -> Result {
        let Transfer { call, to, from, .. } = transfer;
        for (end, verb) in [(from, Verb::Reads), (to, Verb::Writes)] {
            if let Some(freed) = end.allocation.as_ref().filter(|allocation| self.memory.is_freed(allocation)) {
                let detail =
                    Detail::UseAfterFree { command: command.access(call, verb), allocation: freed.name.to_string() };
                self.report(detail, Severity::Error);
                return Ok(());
            }
        }
        if self.checks_hazards() {
            let accesses = self.accesses(from, false).into_iter().chain(self.accesses(to, true)).collect();
            let footprint = Footprint { accesses, ..Footprint::default() };
            let operation = Operation::Call { name: call.clone(), verb: None };
            self.check_and_record(command, operation, footprint, to.module().or(from.module()));
        }
        if to.is_on_host() && !from.is_on_host() && !transfer.is_memset() {
            self.frontend.notify(Notification::ResultsRead);
        }
        let bytes = to.rows.bytes();
        let speeds = self.frontend.gpu().speeds;
        self.time += COPY_MILLISECONDS + bytes as f64 / f64::from(speeds.dram * speeds.megahertz * 1e3);
        let mut starts = (0..bytes).step_by(PIECE_BYTES as usize);
        let result = starts
            .try_for_each(|start| self.copy_piece(command, transfer, start..bytes.min(start + PIECE_BYTES), program));
        self.flush_mirrors();
        result
    }

    pub(crate) fn refuse_transfer(&self, call: &str, why: &str, code: ErrorCode) -> CallError {
        let detail = Detail::RefusedCall { call: call.into(), explanation: why.into(), error: code.name() };
        self.report(detail, Severity::Warning);
        code.into()
    }

    /// Resolves the source or the destination of a copy. Rows that leave their allocation are an error, and so is
    /// pageable memory if `needs_device` is set.
    fn endpoint(&self, call: &str, mut rows: Rows, needs_device: bool) -> Result<Endpoint> {
        let allocation = self.allocation_id(rows.start);
        let (storage, room) = match (self.registry.constant_at(rows.start), self.kind_at(rows.start)) {
            (Some((loaded, name, offset, bytes)), _) => {
                rows.start = offset;
                (Storage::Constant(loaded, name.clone()), Some((name, bytes - offset)))
            }
            (None, Some(kind)) => {
                let room =
                    self.device.find(rows.start).map(|(extent, offset)| (extent.name.into(), extent.bytes - offset));
                (Storage::Mapped(kind), room)
            }
            (None, None) => (Storage::Pageable, None),
        };
        let why = match room {
            _ if rows.bytes() == 0 => return Ok(Endpoint { rows, storage, allocation }),
            _ if rows.overlap => {
                return Err(self.refuse_transfer(call, "its rows are wider than their pitch", INVALID_PITCH));
            }
            Some((name, room)) if rows.span() > room => {
                format!("it goes {} bytes past the end of `{name}`", rows.span() - room)
            }
            None if needs_device || rows.start == 0 => format!("{:#x} is in no allocation", rows.start),
            _ if rows.start.checked_add(rows.span()).is_none() => "its pitch or its size is impossible".into(),
            _ => return Ok(Endpoint { rows, storage, allocation }),
        };
        Err(self.refuse_transfer(call, &why, INVALID_VALUE))
    }

    /// A copy between rows with the same number of bytes.
    pub(crate) fn copy(&self, call: &str, to: Rows, from: Rows, kind: MemcpyKind) -> Result<Transfer> {
        let to = self.endpoint(call, to, kind.is_to_device())?;
        let from = self.endpoint(call, from, kind.is_from_device())?;
        Ok(Transfer { call: call.into(), to, from, is_host_wait: false, poisons_unwritten: false })
    }

    /// A memset. The width of the rows is a multiple of the element's size.
    pub(crate) fn fill(&self, call: &str, rows: Rows, element: &[u8]) -> Result<Transfer> {
        let from = Endpoint { rows: rows.clone(), storage: Storage::Pattern(element.into()), allocation: None };
        let to = self.endpoint(call, rows, true)?;
        Ok(Transfer { call: call.into(), to, from, is_host_wait: false, poisons_unwritten: false })
    }
}

impl Command {
    pub(super) fn access(&self, call: &str, verb: Verb) -> StreamAccess {
        StreamAccess { command: call.into(), stream: streams::name(self.id.stream), verb }
    }
}

impl Caller<'_> {
    /// Adds a copy or a memset of one of the API's calls to a stream.
    pub(crate) fn enqueue_transfer(&mut self, stream: u64, mut transfer: Transfer, is_async: bool) -> Result {
        let Transfer { to, from, .. } = &transfer;
        let bytes = to.rows.bytes();
        if bytes == 0 {
            return Ok(());
        }
        if !is_async {
            self.forbid_wait_in_capture(Some(stream))?;
        }
        if self.is_capturing(stream)? {
            return self.capture(stream, transfer.into());
        }
        transfer.is_host_wait = if is_async {
            to.is_pageable() || to.is_only_on_host() && from.is_only_on_host()
        } else {
            to.is_on_host() || from.is_on_host()
        };
        if !transfer.is_host_wait && transfer.from.is_pageable() {
            let (data, _) = self.gather(&transfer.from, 0..bytes, Some(self.program))?;
            transfer.from =
                Endpoint { rows: Rows::one(0, bytes), storage: Storage::Staged(data.into()), allocation: None };
        }
        self.enqueue(stream, transfer.into())
    }

    pub(super) fn issue_transfer(&mut self, stream: u64, order: Order, transfer: Transfer) -> Result<VectorClock> {
        if transfer.is_host_wait || transfer.to.is_pageable() || transfer.from.is_pageable() {
            return self.transfer_now(stream, order, &transfer);
        }
        self.submit(stream, order, Task::new(move |context, command| _ = context.transfer(command, &transfer, None)))
    }
}
