//! Allocations and copies. An address is the device's if it lies in an allocation that the program has not mapped.

use crate::Allocation;
use crate::codes::{INVALID_VALUE, OUT_OF_MEMORY, Result, Stop};
use crate::protocol::Verb;
use crate::runtime::Runtime;

/// Copies go in such pieces.
const PIECE_BYTES: u64 = 16 << 20;

#[derive(Clone, Copy)]
pub(crate) struct Rows {
    pub(crate) start: u64,
    pub(crate) pitch: u64,
    pub(crate) width: u64,
    pub(crate) count: u64,
}

impl Rows {
    pub(crate) fn one(start: u64, width: u64) -> Self {
        Self { start, pitch: width, width, count: 1 }
    }

    /// The address and the size of each.
    fn pieces(self) -> impl Iterator<Item = (u64, u64)> {
        let row = move |row| {
            (0..self.width)
                .step_by(PIECE_BYTES as usize)
                .map(move |at| (self.start + row * self.pitch + at, PIECE_BYTES.min(self.width - at)))
        };
        (0..if self.width == 0 { 0 } else { self.count }).flat_map(row)
    }
}

impl Runtime<'_> {
    pub(crate) fn allocation_at(&self, address: u64) -> Option<(u64, &Allocation)> {
        let (&start, allocation) = self.allocations.range(..=address).next_back()?;
        (address - start < allocation.bytes).then_some((start, allocation))
    }

    /// A module's variables are no [`Allocation`]s, so the device is asked.
    fn is_on_device(&self, address: u64) -> bool {
        self.allocation_at(address)
            .map_or_else(|| self.device.read(address, &mut [0]).is_ok(), |(_, own)| !own.is_mapped)
    }

    pub(crate) fn allocate(&mut self, result: u64, bytes: u64, is_mapped: bool) -> Result {
        if bytes == 0 {
            return self.program.put_word(result, 0);
        }
        let (number, name) = (self.allocated + 1, self.host.name(self.allocated + 1));
        let address = self.device.allocate(&name, bytes).map_err(|error| {
            self.host.warn(&error.to_string());
            OUT_OF_MEMORY
        })?;
        if is_mapped && self.program.ask(Verb::Map, &[address, bytes])? == 0 {
            return self.device.free(address).map_err(Stop::from).and(Err(OUT_OF_MEMORY.into()));
        }
        self.allocated = number;
        self.allocations.insert(address, Allocation { number, name, bytes, is_mapped });
        self.program.put_word(result, address)
    }

    pub(crate) fn free(&mut self, address: u64) -> Result {
        if address == 0 {
            return Ok(());
        }
        let Allocation { bytes, is_mapped, .. } = self.allocations.remove(&address).ok_or(INVALID_VALUE)?;
        self.device.free(address)?;
        if is_mapped { self.program.order(Verb::Unmap, &[address, bytes]) } else { Ok(()) }
    }

    pub(crate) fn pointer_attributes(&self, result: u64, address: u64) -> Result {
        // Unregistered, on the device, or managed; then the pointers for the device and the host.
        let words = match (self.is_on_device(address), self.allocation_at(address)) {
            (true, _) => [2, address, 0],
            (_, Some(_)) => [3, address, address],
            _ => [0, 0, address],
        };
        self.program.write(result, words.map(u64::to_ne_bytes).as_flattened())
    }

    pub(crate) fn fetch(&self, address: u64, bytes: u64) -> Result<Vec<u8>> {
        if !self.is_on_device(address) {
            return self.program.read(address, bytes);
        }
        let mut data = vec![0; bytes as usize];
        self.device.read(address, &mut data)?;
        Ok(data)
    }

    pub(crate) fn store(&mut self, address: u64, data: &[u8]) -> Result {
        if self.is_on_device(address) {
            Ok(self.device.write(address, data)?)
        } else {
            self.program.write(address, data)
        }
    }

    /// Refuses rows that leave their allocation, or are not in one though they should be.
    fn check(&self, rows: Rows, needs_device: bool) -> Result {
        let extent = rows.count.saturating_sub(1).saturating_mul(rows.pitch).saturating_add(rows.width);
        let why = match (self.allocation_at(rows.start), rows.start.checked_add(extent)) {
            _ if rows.width == 0 || rows.count == 0 => return Ok(()),
            (Some((start, own)), Some(end)) if end - start > own.bytes => {
                format!("it goes {} bytes past the end of `{}`", end - start - own.bytes, own.name)
            }
            (None, _) if needs_device && !self.is_on_device(rows.start) => {
                format!("{:#x} is in no allocation", rows.start)
            }
            (_, Some(_)) if rows.width <= rows.pitch => return Ok(()),
            _ => "its pitch or its size is impossible".into(),
        };
        self.host.warn(&format!("a copy or a memset fails, as it would on a GPU: {why}"));
        Err(INVALID_VALUE.into())
    }

    /// `kind` is a `cudaMemcpyKind`.
    pub(crate) fn copy(&mut self, to: Rows, from: Rows, kind: u32) -> Result {
        self.check(to, matches!(kind, 1 | 3)).and_then(|()| self.check(from, matches!(kind, 2 | 3)))?;
        to.pieces()
            .zip(from.pieces())
            .try_for_each(|((to, bytes), (from, _))| self.store(to, &self.fetch(from, bytes)?))
    }

    pub(crate) fn fill(&mut self, to: Rows, byte: u8) -> Result {
        self.check(to, true)?;
        to.pieces().try_for_each(|(to, bytes)| self.store(to, &vec![byte; bytes as usize]))
    }

    /// Copies the mapped allocations to the device before a launch, or back after it.
    pub(crate) fn synchronise(&mut self, to_device: bool) -> Result {
        let mapped = self.allocations.iter().filter(|(_, allocation)| allocation.is_mapped);
        for (address, bytes) in mapped.flat_map(|(&address, allocation)| Rows::one(address, allocation.bytes).pieces())
        {
            if to_device {
                self.device.write(address, &self.program.read(address, bytes)?)?;
            } else {
                let mut data = vec![0; bytes as usize];
                self.device.read(address, &mut data)?;
                self.program.write(address, &data)?;
            }
        }
        Ok(())
    }
}
