//! The program's allocations. Device memory has addresses that no host pointer has. Other kinds keep their host
//! addresses.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::{Arc, Weak};

use lanescope_sim::{HostMemory, Mapping};

use super::host_memory::{Mirror, SharedMapping};
use super::{Caller, Context};
use crate::codes::{ALREADY_REGISTERED, INVALID_VALUE, NOT_REGISTERED, OUT_OF_MEMORY, Result, refuse};
use crate::protocol::{ShimOp, receive};
use crate::{NamedAllocation, Notification};

/// This padding follows a pinned or managed allocation, so that a kernel's overrun does not land in the next one.
const PADDING_BYTES: u64 = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MemoryKind {
    Device,
    Pinned,
    Managed,
    Registered { is_writable: bool },
}

#[derive(Clone)]
pub(super) struct Allocation {
    pub(super) kind: MemoryKind,
    /// The addresses that the program uses for the allocation.
    pub(super) addresses: Range<u64>,
    /// The device's address of the first byte.
    pub(super) device_address: u64,
    /// Allocations are numbered from 1, in the order of the program's calls. Registered memory has the number 0.
    number: u64,
    /// The pool of a stream-ordered allocation.
    pub(super) pool: Option<u64>,
    /// The graphs' nodes that allocate it. While there is one, the allocation keeps its address when it is freed.
    pub(super) node: Weak<u64>,
    /// Whether it is a graph's, and is freed or not yet allocated.
    pub(super) is_dormant: bool,
}

/// An allocation as it was when work was made that refers to it. It may have been freed since, and its address reused.
#[derive(Clone)]
pub(super) struct AllocationId {
    pub(super) device_address: u64,
    address: u64,
    number: u64,
    pub(super) name: Arc<str>,
}

/// The size of the mapping behind a pinned or managed allocation.
fn mapping_bytes(bytes: u64) -> u64 {
    bytes.next_multiple_of(4) + PADDING_BYTES
}

impl Allocation {
    fn new(kind: MemoryKind, addresses: Range<u64>, device_address: u64, number: u64) -> Self {
        Self { kind, addresses, device_address, number, pool: None, node: Weak::new(), is_dormant: false }
    }

    pub(super) fn bytes(&self) -> u64 {
        self.addresses.end - self.addresses.start
    }
}

#[derive(Default)]
pub(super) struct Memory {
    /// The allocations, by the program's addresses.
    allocations: BTreeMap<u64, Allocation>,
    /// Maps the device address of each allocation that the host can access to its host address.
    host_addresses: HashMap<u64, u64>,
    mirrors: HashMap<u64, Arc<Mirror>>,
    named: BTreeMap<u64, NamedAllocation>,
    allocation_count: u64,
    registration_count: u64,
    /// The bytes of pinned and managed memory.
    shared_bytes: u64,
}

impl Memory {
    pub(super) fn at(&self, address: u64) -> Option<&Allocation> {
        self.allocations
            .range(..=address)
            .next_back()
            .map(|(_, allocation)| allocation)
            .filter(|allocation| allocation.addresses.contains(&address))
    }

    /// The allocation that starts at an address.
    pub(super) fn at_mut(&mut self, address: u64) -> Option<&mut Allocation> {
        self.allocations.get_mut(&address)
    }

    pub(super) fn is_alive(&self, address: u64) -> bool {
        self.at(address).is_some_and(|allocation| !allocation.is_dormant)
    }

    pub(super) fn is_freed(&self, id: &AllocationId) -> bool {
        self.allocations.get(&id.address).is_none_or(|allocation| allocation.number != id.number)
    }

    /// The allocation that starts at a device's address, if the host reaches it too.
    pub(super) fn host_accessible(&self, device_address: u64) -> Option<&Allocation> {
        self.allocations.get(self.host_addresses.get(&device_address)?)
    }

    pub(super) fn named(&self) -> Vec<NamedAllocation> {
        self.named.values().copied().collect()
    }
}

impl Context {
    /// The kind of memory that an address lies in. A module's variables count as device memory.
    pub(crate) fn kind_at(&self, address: u64) -> Option<MemoryKind> {
        let is_variable =
            || self.device.find(address).is_some_and(|(extent, offset)| extent.address + offset == address);
        self.memory
            .at(address)
            .map(|allocation| allocation.kind)
            .or_else(|| is_variable().then_some(MemoryKind::Device))
    }

    /// The addresses of the allocation or the variable around an address.
    pub(crate) fn range_at(&self, address: u64) -> Option<Range<u64>> {
        let (extent, offset) = self.device.find(address).filter(|_| self.kind_at(address).is_some())?;
        Some(address - offset..address - offset + extent.bytes)
    }

    pub(super) fn allocation_id(&self, address: u64) -> Option<AllocationId> {
        let &Allocation { ref addresses, device_address, number, .. } = self.memory.at(address)?;
        let name = self.device.find(device_address)?.0.name.into();
        Some(AllocationId { device_address, address: addresses.start, number, name })
    }

    pub(crate) fn free_and_total_bytes(&self) -> (u64, u64) {
        (self.device.free_bytes().saturating_sub(self.memory.shared_bytes), self.frontend.limits().buffer_bytes)
    }

    pub(super) fn flush_mirrors(&self) {
        for mirror in self.memory.mirrors.values() {
            mirror.flush();
        }
    }

    fn map(
        &mut self,
        name: &str,
        memory: Arc<dyn HostMemory>,
        addresses: &Range<u64>,
        is_writable: bool,
    ) -> Result<u64> {
        let host_address = addresses.start;
        let bytes = addresses.end - addresses.start;
        let mapping = Mapping { memory, host_address, bytes, is_writable, has_host_addresses: true };
        let device_address = self.device.map(name, mapping).map_err(|_| OUT_OF_MEMORY)?;
        self.memory.host_addresses.insert(device_address, host_address);
        Ok(device_address)
    }

    /// Implements `cudaHostRegister`.
    pub(crate) fn register(&mut self, address: u64, bytes: u64, is_writable: bool) -> Result {
        let end = address.checked_add(bytes).filter(|_| address != 0 && bytes != 0).ok_or(INVALID_VALUE)?;
        if let Some((_, other)) = self.memory.allocations.range(..end).next_back()
            && other.addresses.end > address
        {
            return Err(if matches!(other.kind, MemoryKind::Registered { .. }) {
                ALREADY_REGISTERED
            } else {
                INVALID_VALUE
            }
            .into());
        }
        let mirror = match Mirror::new(self.pid, address, bytes) {
            Ok(mirror) if mirror.is_mapped() => Arc::new(mirror),
            Ok(_) => return Err(INVALID_VALUE.into()),
            Err(error) if error.kind() == std::io::ErrorKind::OutOfMemory => return Err(OUT_OF_MEMORY.into()),
            Err(error) => {
                return refuse(format!("cannot reach the memory of `cudaHostRegister`: {error}; use `cudaHostAlloc`"));
            }
        };
        self.memory.registration_count += 1;
        let name = format!("registered{}", self.memory.registration_count);
        let device_address = self.map(&name, mirror.clone(), &(address..end), is_writable)?;
        let kind = MemoryKind::Registered { is_writable };
        self.memory.mirrors.insert(address, mirror);
        self.memory.allocations.insert(address, Allocation::new(kind, address..end, device_address, 0));
        Ok(())
    }

    /// Frees an allocation on the device, without waiting for commands that use it.
    pub(super) fn remove(&mut self, address: u64) -> Result<Allocation> {
        if let Some(allocation) = self.memory.at_mut(address).filter(|allocation| allocation.node.strong_count() > 0) {
            allocation.is_dormant = true;
            return Ok(allocation.clone());
        }
        let allocation = self.memory.allocations.remove(&address).ok_or(INVALID_VALUE)?;
        if let Some(pool) = allocation.pool.and_then(|pool| self.pools.get(pool).ok()) {
            pool.used_bytes -= allocation.bytes();
        }
        self.memory.host_addresses.remove(&allocation.device_address);
        self.memory.mirrors.remove(&address);
        self.memory.named.remove(&allocation.number);
        self.history.forget(allocation.device_address);
        self.device.free(allocation.device_address)?;
        Ok(allocation)
    }

    /// The bytes that graphs have allocated.
    pub(crate) fn graph_bytes(&self) -> u64 {
        self.memory.allocations.values().filter(|it| it.node.strong_count() > 0).map(Allocation::bytes).sum()
    }

    /// Frees the dormant allocations whose graphs have all been destroyed.
    pub(super) fn remove_orphans(&mut self) {
        let orphans = self.memory.allocations.values().filter(|it| it.is_dormant && it.node.strong_count() == 0);
        for address in orphans.map(|allocation| allocation.addresses.start).collect::<Vec<_>>() {
            _ = self.remove(address);
        }
    }
}

impl Caller<'_> {
    pub(crate) fn allocate(&mut self, bytes: u64, kind: MemoryKind) -> Result<u64> {
        self.allocate_named(bytes, kind, |number| format!("alloc{number}"))
    }

    /// `name` makes the name from the allocation's number, unless the user has given one.
    pub(super) fn allocate_named(
        &mut self,
        bytes: u64,
        kind: MemoryKind,
        name: impl FnOnce(u64) -> String,
    ) -> Result<u64> {
        if bytes == 0 {
            return if kind == MemoryKind::Managed { Err(INVALID_VALUE.into()) } else { Ok(0) };
        }
        let number = self.memory.allocation_count + 1;
        let given = self.frontend.allocation_name(number);
        let name = given.clone().unwrap_or_else(|| name(number));
        if let (free, all) = self.free_and_total_bytes()
            && bytes > free
        {
            let why = format!("the {bytes} bytes of `{name}` take the buffers past {all} bytes");
            self.frontend.notify(Notification::Warning(why + "; `--max-buffer-memory` raises the limit"));
            return Err(OUT_OF_MEMORY.into());
        }
        let (address, device_address) = if kind == MemoryKind::Device {
            self.device.allocate_unwritten(&name, bytes).map(|address| (address, address)).map_err(|_| OUT_OF_MEMORY)?
        } else {
            let length = mapping_bytes(bytes);
            let (shared, file) = SharedMapping::new(length).map_err(|_| OUT_OF_MEMORY)?;
            let address =
                self.program.request(ShimOp::Map, &[std::process::id().into(), file.as_raw_fd() as u64, length])?;
            if address == 0 {
                return Err(OUT_OF_MEMORY.into());
            }
            self.memory.shared_bytes += bytes;
            (address, self.map(&name, Arc::new(shared), &(address..address + bytes), true)?)
        };
        self.memory.allocation_count = number;
        if given.is_some() {
            self.memory.named.insert(number, NamedAllocation { number, address: device_address, bytes });
        }
        self.memory
            .allocations
            .insert(address, Allocation::new(kind, address..address + bytes, device_address, number));
        Ok(address)
    }

    /// Waits for the device and frees an allocation, if it is of a kind that the call is for.
    pub(crate) fn free(&mut self, address: u64, kinds: &[MemoryKind]) -> Result {
        if address == 0 {
            return Ok(());
        }
        self.memory
            .allocations
            .get(&address)
            .filter(|allocation| kinds.contains(&allocation.kind))
            .ok_or(INVALID_VALUE)?;
        self.synchronize_device().and_then(|()| self.protect_pages())?;
        let allocation = self.remove(address)?;
        if matches!(allocation.kind, MemoryKind::Pinned | MemoryKind::Managed) {
            let bytes = allocation.bytes();
            self.memory.shared_bytes -= bytes;
            self.program.send_request(ShimOp::Unmap, &[address, mapping_bytes(bytes)])?;
        }
        Ok(())
    }

    /// Implements `cudaHostUnregister`.
    pub(crate) fn unregister(&mut self, address: u64) -> Result {
        match self.kind_at(address) {
            Some(kind @ MemoryKind::Registered { .. }) => self.free(address, &[kind]),
            None if address != 0 => Err(NOT_REGISTERED.into()),
            _ => Err(INVALID_VALUE.into()),
        }
    }

    pub(super) fn free_all(&mut self) -> Result {
        let all: Vec<_> =
            self.memory.allocations.iter().map(|(&address, allocation)| (address, allocation.kind)).collect();
        all.into_iter().try_for_each(|(address, kind)| self.free(address, &[kind]))
    }

    /// Whether an address lies in pinned or managed memory. Its pages may be protected, so the shim must not access it.
    fn is_shared(&self, address: u64) -> bool {
        matches!(self.kind_at(address), Some(MemoryKind::Pinned | MemoryKind::Managed))
    }

    /// Reads what an argument of the call points to.
    pub(crate) fn read(&self, address: u64, bytes: u64) -> Result<Vec<u8>> {
        if !self.is_shared(address) {
            return self.program.read(address, bytes);
        }
        self.range_at(address).filter(|range| bytes <= range.end - address).ok_or(INVALID_VALUE)?;
        let mut data = vec![0; bytes as usize];
        Ok(self.device.read(address, &mut data).map(|()| data)?)
    }

    pub(crate) fn words<const N: usize>(&self, address: u64) -> Result<[u64; N]> {
        Ok(receive(&self.read(address, 8 * N as u64)?[..])?)
    }

    /// Reads an array of words. One with no elements may have any address.
    pub(crate) fn list(&self, address: u64, count: u64) -> Result<Vec<u64>> {
        let bytes = if count == 0 { Vec::new() } else { self.read(address, count.saturating_mul(8))? };
        Ok(bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect())
    }

    /// Writes a result of the call.
    pub(crate) fn write(&self, address: u64, data: &[u8]) -> Result {
        if self.is_shared(address) { Ok(self.device.write(address, data)?) } else { self.program.write(address, data) }
    }
}
