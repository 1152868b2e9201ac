//! Copies and memsets. When the host waits for one is as in the runtime API's reference, under "API synchronization
//! behavior", except that `cudaMemcpy` from pageable memory counts as over when it returns.

use std::ops::Range;
use std::sync::Arc;

use lanescope_sim::Accesses;
use lanescope_sim::{Finding, Kind as FindingKind};

use super::clock::Clock;
use super::history::Author;
use super::modules::Loaded;
use super::queue::{Command, Work};
use super::{Caller, Context, Kind};
use crate::Event;
use crate::codes::{Code, INVALID_DIRECTION, INVALID_PITCH, INVALID_SYMBOL, INVALID_VALUE, Result, Stop};
use crate::program::Program;

/// Copies go in such pieces.
const PIECE_BYTES: u64 = 16 << 20;

#[derive(Clone, Copy)]
pub(crate) struct Rows {
    pub(crate) start: u64,
    pub(crate) pitch: u64,
    pub(crate) width: u64,
    pub(crate) count: u64,
}

/// A `cudaMemcpyKind`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    HostToHost,
    HostToDevice,
    DeviceToHost,
    DeviceToDevice,
    Inferred,
}

/// One end of a copy.
pub(crate) struct End {
    rows: Rows,
    place: Place,
}

enum Place {
    /// The program's own memory, which only a thread that is in a call can reach.
    Pageable,
    /// What such memory held when the call was made. The rows are offsets in it.
    Staged(Vec<u8>),
    /// Memory that the device reaches.
    Mapped(Kind),
    /// A module's `.const` variable. The rows are offsets in it.
    Constant(Arc<Loaded>, String),
    /// The source of a memset.
    Byte(u8),
}

pub(super) struct Transfer {
    call: &'static str,
    to: End,
    /// A transfer without a source frees its destination.
    from: Option<End>,
}

impl Rows {
    pub(crate) fn one(start: u64, width: u64) -> Self {
        Self { start, pitch: width, width, count: 1 }
    }

    fn is_empty(self) -> bool {
        self.width == 0 || self.count == 0
    }

    fn runs(self) -> impl Iterator<Item = Range<u64>> {
        (0..self.count).map(move |row| self.start + row * self.pitch).map(move |start| start..start + self.width)
    }

    /// The address and the size of each.
    fn pieces(self) -> impl Iterator<Item = (u64, u64)> {
        self.runs().flat_map(|run| {
            run.clone().step_by(PIECE_BYTES as usize).map(move |at| (at, PIECE_BYTES.min(run.end - at)))
        })
    }
}

impl End {
    fn is_on_host(&self) -> bool {
        !matches!(self.place, Place::Mapped(Kind::Device) | Place::Constant(..) | Place::Byte(_))
    }

    fn module(&self) -> Option<&Arc<Loaded>> {
        if let Place::Constant(loaded, _) = &self.place { Some(loaded) } else { None }
    }
}

impl Context {
    fn fetch(&self, from: &Place, address: u64, bytes: u64, program: Option<&Program>) -> Result<Vec<u8>> {
        let zeros = || vec![0; bytes as usize];
        Ok(match from {
            Place::Pageable => program.ok_or(Stop::Gone)?.read(address, bytes)?,
            Place::Staged(data) => data[address as usize..][..bytes as usize].into(),
            Place::Byte(byte) => vec![*byte; bytes as usize],
            Place::Mapped(_) => {
                let mut data = zeros();
                self.device.read(address, &mut data).map(|()| data)?
            }
            Place::Constant(loaded, name) => {
                let mut data = zeros();
                self.device.read_variable(&loaded.module, name, address, &mut data).map(|()| data)?
            }
        })
    }

    fn accesses(&self, end: &End, writes: bool) -> Option<Accesses> {
        let start = match &end.place {
            Place::Mapped(_) => self.device.find(end.rows.start).map(|(own, offset)| own.address + offset)?,
            Place::Constant(loaded, name) => loaded.module.constant_offset(name)? + end.rows.start,
            _ => return None,
        };
        Some(Accesses { writes, runs: Rows { start, ..end.rows }.runs().collect(), ..Accesses::default() })
    }

    pub(super) fn transfer(&mut self, command: &Command, transfer: Transfer, program: Option<&Program>) -> Result {
        let Transfer { call, to, from } = transfer;
        if self.checks_hazards() {
            let reads = from.as_ref().and_then(|from| self.accesses(from, false));
            let module = to.module().or(from.as_ref().and_then(End::module));
            let accesses = reads.into_iter().chain(self.accesses(&to, true)).collect();
            self.record(command, Author::Call(call), accesses, module);
        }
        let Some(from) = from else { return self.remove(to.rows.start).map(drop) };
        if to.is_on_host() && !from.is_on_host() && !matches!(from.place, Place::Byte(_)) {
            self.host.hear(Event::ResultsRead);
        }
        let copy = |((target, bytes), (source, _))| -> Result {
            let data = self.fetch(&from.place, source, bytes, program)?;
            let is_followed =
                matches!((&to.place, &from.place), (Place::Mapped(Kind::Device), Place::Mapped(Kind::Device)));
            let unwritten = if is_followed { self.device.unwritten(source, data.len())? } else { Vec::new() };
            match &to.place {
                Place::Mapped(_) => self.device.write(target, &data)?,
                Place::Constant(loaded, name) => self.device.write_variable(&loaded.module, name, target, &data)?,
                _ => program.ok_or(Stop::Gone)?.write(target, &data)?,
            }
            Ok(unwritten.into_iter().try_for_each(|run| self.device.forget(target + run.start as u64, run.len()))?)
        };
        let result = to.rows.pieces().zip(from.rows.pieces()).try_for_each(copy);
        self.flush_mirrors();
        result
    }

    fn refuse_transfer(&self, call: &str, why: &str, code: Code) -> Stop {
        let message = format!("a GPU refuses this `{call}`: {why}");
        let mut finding = Finding::new(FindingKind::InvalidLaunch, message);
        finding.notes.push(format!("it returns `{}`, and changes no memory", code.name()));
        finding.severity = lanescope_sim::Severity::Warning;
        self.host.hear(Event::Found(finding, None));
        code.into()
    }

    /// Refuses rows that leave their allocation, or are not in one though they should be.
    pub(crate) fn end(&self, call: &str, rows: Rows, needs_device: bool) -> Result<End> {
        let place = self.kind_at(rows.start).map_or(Place::Pageable, Place::Mapped);
        if rows.is_empty() {
            return Ok(End { rows, place });
        }
        if rows.width > rows.pitch {
            return Err(self.refuse_transfer(call, "its rows are wider than their pitch", INVALID_PITCH));
        }
        let extent = (rows.count - 1).saturating_mul(rows.pitch).saturating_add(rows.width);
        let why = match self.device.find(rows.start).filter(|_| matches!(place, Place::Mapped(_))) {
            Some((own, offset)) if extent > own.bytes - offset => {
                format!("it goes {} bytes past the end of `{}`", extent - (own.bytes - offset), own.name)
            }
            None if needs_device || rows.start == 0 => format!("{:#x} is in no allocation", rows.start),
            _ if rows.start.checked_add(extent).is_none() => "its pitch or its size is impossible".into(),
            _ => return Ok(End { rows, place }),
        };
        Err(self.refuse_transfer(call, &why, INVALID_VALUE))
    }
}

impl Direction {
    pub(crate) fn of(kind: u64) -> Result<Self> {
        let all = [Self::HostToHost, Self::HostToDevice, Self::DeviceToHost, Self::DeviceToDevice, Self::Inferred];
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
    /// So many bytes of a variable, from an offset on.
    pub(crate) fn end_in_variable(&mut self, call: &str, symbol: u64, offset: u64, bytes: u64) -> Result<End> {
        let ((size, address), (loaded, name)) = (self.variable(symbol)?, self.resolve(symbol, INVALID_SYMBOL)?);
        if let past @ 1.. = offset.saturating_add(bytes).saturating_sub(size) {
            return Err(self.refuse_transfer(
                call,
                &format!("it goes {past} bytes past the end of `{name}`"),
                INVALID_VALUE,
            ));
        }
        let place = if address.is_some() { Place::Mapped(Kind::Device) } else { Place::Constant(loaded, name) };
        Ok(End { rows: Rows::one(address.unwrap_or(0) + offset, bytes), place })
    }

    pub(crate) fn copy(&mut self, call: &'static str, to: End, mut from: End, stream: u64) -> Result {
        if to.rows.is_empty() {
            return Ok(());
        }
        let is_pinned =
            |end: &End| matches!(end.place, Place::Pageable | Place::Mapped(Kind::Pinned | Kind::Registered { .. }));
        let blocks = match call.ends_with("Async") {
            true => matches!(to.place, Place::Pageable) || is_pinned(&to) && is_pinned(&from),
            false => to.is_on_host() || from.is_on_host(),
        };
        if blocks {
            return self.perform(stream, Transfer { call, to, from: Some(from) });
        }
        if matches!(from.place, Place::Pageable) {
            let mut data = Vec::new();
            from.rows
                .pieces()
                .try_for_each(|(at, bytes)| self.program.read(at, bytes).map(|piece| data.extend(piece)))?;
            from = End { rows: Rows { start: 0, pitch: from.rows.width, ..from.rows }, place: Place::Staged(data) };
        }
        self.submit(stream, &Clock::default(), Work::Transfer(Transfer { call, to, from: Some(from) })).map(drop)
    }

    pub(crate) fn fill(&mut self, call: &'static str, rows: Rows, byte: u8, stream: u64) -> Result {
        let to = self.end(call, rows, true)?;
        self.copy(call, to, End { rows, place: Place::Byte(byte) }, stream)
    }

    /// `cudaFreeAsync`, which races with all that it does not wait for.
    pub(crate) fn free_in_stream(&mut self, address: u64, stream: u64) -> Result {
        let Some(own) =
            self.memory.at(address).filter(|own| own.kind == Kind::Device && own.addresses.start == address)
        else {
            return self.free(address, &[Kind::Managed]);
        };
        let to = End { rows: Rows::one(address, own.addresses.end - address), place: Place::Mapped(Kind::Device) };
        self.submit(stream, &Clock::default(), Work::Transfer(Transfer { call: "cudaFreeAsync", to, from: None }))
            .map(drop)
    }
}
