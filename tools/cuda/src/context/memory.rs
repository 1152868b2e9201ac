//! The program's allocations. The device's memory has addresses that no host has, and the others have the host's own.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use lanescope_sim::{HostMemory, Mapping};

use super::host_memory::{Mirror, Shared};
use super::{Caller, Context};
use crate::codes::{ALREADY_REGISTERED, INVALID_VALUE, NOT_REGISTERED, OUT_OF_MEMORY, Result, refuse};
use crate::protocol::{Verb, receive};
use crate::{Event, Named};

/// So many bytes follow a shared allocation, so that a kernel's overrun does not land in the next.
const SPARE_BYTES: u64 = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Device,
    Pinned,
    Managed,
    Registered { is_writable: bool },
}

#[derive(Clone)]
pub(super) struct Allocation {
    pub(super) kind: Kind,
    /// Its addresses, as the program knows them.
    pub(super) addresses: Range<u64>,
    /// The device's address of the first byte.
    pub(super) on_device: u64,
    number: u64,
}

#[derive(Default)]
pub(super) struct Memory {
    /// The allocations, by the program's addresses.
    allocations: BTreeMap<u64, Allocation>,
    /// For those that the host reaches too, the program's address by the device's.
    host_addresses: HashMap<u64, u64>,
    mirrors: HashMap<u64, Arc<Mirror>>,
    named: BTreeMap<u64, Named>,
    /// How many allocations there have been, and how many registrations.
    counts: [u64; 2],
    /// The bytes of pinned and managed memory.
    shared_bytes: u64,
}

impl Memory {
    pub(super) fn at(&self, address: u64) -> Option<&Allocation> {
        self.allocations
            .range(..=address)
            .next_back()
            .map(|(_, own)| own)
            .filter(|own| own.addresses.contains(&address))
    }

    /// The allocation that starts at a device's address, if the host reaches it too.
    pub(super) fn of_host(&self, on_device: u64) -> Option<&Allocation> {
        self.allocations.get(self.host_addresses.get(&on_device)?)
    }

    pub(super) fn named(&self) -> Vec<Named> {
        self.named.values().copied().collect()
    }
}

impl Context {
    /// What sort of memory an address is in. A module's variables are the device's.
    pub(crate) fn kind_at(&self, address: u64) -> Option<Kind> {
        let is_variable = || self.device.find(address).is_some_and(|(own, offset)| own.address + offset == address);
        self.memory.at(address).map(|own| own.kind).or_else(|| is_variable().then_some(Kind::Device))
    }

    /// What is free of the device's memory, and all of it.
    pub(crate) fn room(&self) -> (u64, u64) {
        (self.device.free_bytes().saturating_sub(self.memory.shared_bytes), self.host.limits().buffer_bytes)
    }

    pub(super) fn flush_mirrors(&self) {
        self.memory.mirrors.values().for_each(|mirror| mirror.flush());
    }

    fn map(
        &mut self,
        name: &str,
        memory: Arc<dyn HostMemory>,
        addresses: &Range<u64>,
        is_writable: bool,
    ) -> Result<u64> {
        let (host_address, bytes) = (addresses.start, addresses.end - addresses.start);
        let mapping = Mapping { memory, host_address, bytes, is_writable, has_host_addresses: true };
        let on_device = self.device.map(name, mapping).map_err(|_| OUT_OF_MEMORY)?;
        self.memory.host_addresses.insert(on_device, host_address);
        Ok(on_device)
    }

    /// `cudaHostRegister`
    pub(crate) fn register(&mut self, address: u64, bytes: u64, is_writable: bool) -> Result {
        let end = address.checked_add(bytes).filter(|_| address != 0 && bytes != 0).ok_or(INVALID_VALUE)?;
        if let Some((_, other)) =
            self.memory.allocations.range(..end).next_back().filter(|it| it.1.addresses.end > address)
        {
            return Err(
                if matches!(other.kind, Kind::Registered { .. }) { ALREADY_REGISTERED } else { INVALID_VALUE }.into()
            );
        }
        let mirror = match Mirror::new(self.pid, address, bytes) {
            Ok(mirror) if mirror.is_mapped() => Arc::new(mirror),
            Ok(_) => return Err(INVALID_VALUE.into()),
            Err(error) if error.kind() == std::io::ErrorKind::OutOfMemory => return Err(OUT_OF_MEMORY.into()),
            Err(error) => {
                return refuse(format!("cannot reach the memory of `cudaHostRegister`: {error}; use `cudaHostAlloc`"));
            }
        };
        self.memory.counts[1] += 1;
        let name = format!("registered{}", self.memory.counts[1]);
        let on_device = self.map(&name, mirror.clone(), &(address..end), is_writable)?;
        let kind = Kind::Registered { is_writable };
        self.memory.mirrors.insert(address, mirror);
        self.memory.allocations.insert(address, Allocation { kind, addresses: address..end, on_device, number: 0 });
        Ok(())
    }

    /// Takes an allocation away from the device, at once.
    pub(super) fn remove(&mut self, address: u64) -> Result<Allocation> {
        let allocation = self.memory.allocations.remove(&address).ok_or(INVALID_VALUE)?;
        self.memory.host_addresses.remove(&allocation.on_device);
        self.memory.mirrors.remove(&address);
        self.memory.named.remove(&allocation.number);
        self.history.forget(allocation.on_device);
        self.device.free(allocation.on_device)?;
        Ok(allocation)
    }
}

impl Caller<'_> {
    pub(crate) fn allocate(&mut self, bytes: u64, kind: Kind) -> Result<u64> {
        if bytes == 0 {
            return if kind == Kind::Managed { Err(INVALID_VALUE.into()) } else { Ok(0) };
        }
        let number = self.memory.counts[0] + 1;
        let given = self.host.name(number);
        let name = given.clone().unwrap_or_else(|| format!("alloc{number}"));
        if let (free, all) = self.room()
            && bytes > free
        {
            let why = format!("the {bytes} bytes of `{name}` take the buffers past {all} bytes");
            self.host.hear(Event::Warning(why + "; `--max-buffer-memory` raises the limit"));
            return Err(OUT_OF_MEMORY.into());
        }
        let (address, on_device) = if kind == Kind::Device {
            self.device.allocate_unwritten(&name, bytes).map(|address| (address, address)).map_err(|_| OUT_OF_MEMORY)?
        } else {
            let length = bytes.next_multiple_of(4) + SPARE_BYTES;
            let (shared, file) = Shared::new(length).map_err(|_| OUT_OF_MEMORY)?;
            let address = self.program.ask(Verb::Map, &[std::process::id().into(), file.as_raw_fd() as u64, length])?;
            if address == 0 {
                return Err(OUT_OF_MEMORY.into());
            }
            self.memory.shared_bytes += bytes;
            (address, self.map(&name, Arc::new(shared), &(address..address + bytes), true)?)
        };
        self.memory.counts[0] = number;
        self.memory.named.extend(given.map(|_| (number, Named { number, address: on_device, bytes })));
        self.memory
            .allocations
            .insert(address, Allocation { kind, addresses: address..address + bytes, on_device, number });
        Ok(address)
    }

    /// Waits for the device and frees an allocation, if it is of a kind that the call is for.
    pub(crate) fn free(&mut self, address: u64, kinds: &[Kind]) -> Result {
        if address == 0 {
            return Ok(());
        }
        self.memory.allocations.get(&address).filter(|own| kinds.contains(&own.kind)).ok_or(INVALID_VALUE)?;
        self.wait_for_all().and_then(|()| self.protect_pages())?;
        let Allocation { kind, addresses, .. } = self.remove(address)?;
        if matches!(kind, Kind::Pinned | Kind::Managed) {
            let bytes = addresses.end - addresses.start;
            self.memory.shared_bytes -= bytes;
            self.program.order(Verb::Unmap, &[address, bytes.next_multiple_of(4) + SPARE_BYTES])?;
        }
        Ok(())
    }

    /// `cudaHostUnregister`
    pub(crate) fn unregister(&mut self, address: u64) -> Result {
        match self.kind_at(address) {
            Some(kind @ Kind::Registered { .. }) => self.free(address, &[kind]),
            None if address != 0 => Err(NOT_REGISTERED.into()),
            _ => Err(INVALID_VALUE.into()),
        }
    }

    pub(super) fn free_all(&mut self) -> Result {
        let all: Vec<_> = self.memory.allocations.iter().map(|(&address, own)| (address, own.kind)).collect();
        all.into_iter().try_for_each(|(address, kind)| self.free(address, &[kind]))
    }

    /// Whether an argument lies in memory whose pages may be protected, so that the program cannot be asked for it.
    fn is_shared(&self, address: u64) -> bool {
        matches!(self.kind_at(address), Some(Kind::Pinned | Kind::Managed))
    }

    /// Reads what an argument of the call points to.
    pub(crate) fn read(&self, address: u64, bytes: u64) -> Result<Vec<u8>> {
        if !self.is_shared(address) {
            return self.program.read(address, bytes);
        }
        let mut data = vec![0; bytes as usize];
        Ok(self.device.read(address, &mut data).map(|()| data)?)
    }

    pub(crate) fn words<const N: usize>(&self, address: u64) -> Result<[u64; N]> {
        Ok(receive(&self.read(address, 8 * N as u64)?[..])?)
    }

    /// Writes a result of the call.
    pub(crate) fn write(&self, address: u64, data: &[u8]) -> Result {
        if self.is_shared(address) { Ok(self.device.write(address, data)?) } else { self.program.write(address, data) }
    }
}
