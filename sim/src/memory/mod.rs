//! Global memory: its allocations, their addresses, and what a launch does to them.
//!
//! The address space is divided into *regions* of 64 GiB, and each allocation lies in the middle of a region of its
//! own. The high bits of an address therefore find the allocation, and an address that is out of bounds still names the
//! buffer that it was computed from. An allocation's *slot* is its index in the table of allocations.
//!
//! ```text
//! slot  region  address of the allocation
//! 0     0x0ff   0x0ff8_0000_0000           the grid barrier
//! 1     0x100   0x1008_0000_0000           the first allocation
//! 2     0x101   0x1018_0000_0000
//! ```

mod allocation;
mod byte_log;
mod byte_set;
mod huge_pages;
mod journal;
mod lazy_table;
mod view;
mod words;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

pub(crate) use self::allocation::Allocation;
pub use self::allocation::{HostMemory, Mapping};
pub(crate) use self::byte_log::ByteLog;
pub(crate) use self::byte_set::{append, runs};
pub(crate) use self::journal::Journal;
pub use self::view::View;
pub(crate) use self::view::{Axis, Elements};
pub(crate) use self::words::{Word, get, joined, set};
use crate::Error;

/// The number of address bits within a region.
const REGION_BITS: u32 = 36;
pub(crate) const MAX_ALLOCATION_BYTES: u64 = 1 << (REGION_BITS - 1);
/// The region of slot 0, which holds the grid barrier. Allocations follow it.
const FIRST_REGION: u64 = 0xff;
/// This many allocations get addresses of 47 bits, as on a GPU. A freed slot is reused only once they are all taken.
const LOW_SLOTS: u64 = 1024;
/// The slots above [`LOW_SLOTS`] skip this many regions, so that they lie above all host addresses.
const HOST_REGIONS: u64 = 0x1000;
/// A host address within this many bytes of mapped memory counts as out of bounds of that memory.
const MAX_HOST_OVERRUN: u64 = 1 << 16;

/// A number that all addresses of one allocation share, and no other has.
#[inline(always)]
pub(crate) fn region_of(address: u64) -> u64 {
    address >> REGION_BITS
}

/// The slot whose region contains an address.
#[inline(always)]
pub(crate) fn slot_of(address: u64) -> Option<usize> {
    match region_of(address).checked_sub(FIRST_REGION)? {
        slot @ ..=LOW_SLOTS => Some(slot as usize),
        skipped => skipped.checked_sub(HOST_REGIONS).filter(|&slot| slot > LOW_SLOTS).map(|slot| slot as usize),
    }
}

/// The address at which the allocation in a slot starts, unless it is mapped and misaligned.
pub(crate) fn region_middle(slot: usize) -> u64 {
    let skipped = if slot as u64 > LOW_SLOTS { HOST_REGIONS } else { 0 };
    ((FIRST_REGION + skipped + slot as u64) << REGION_BITS) + MAX_ALLOCATION_BYTES
}

/// The allocations of a device. A clone shares their contents, and costs nothing until either side allocates or frees.
#[derive(Clone, Debug, Default)]
pub(crate) struct GlobalMemory {
    table: Arc<AllocationTable>,
    /// The counter of the grid barrier of cooperative groups. A driver provides one for each launch.
    grid_barrier: Option<Arc<Allocation>>,
}

#[derive(Clone, Debug, Default)]
struct AllocationTable {
    /// The allocations, from slot 1 on.
    allocations: Vec<Arc<Allocation>>,
    /// The slots that were freed, the oldest first.
    freed: VecDeque<usize>,
    /// The slot of each allocation that kernels can also reach by host addresses, by its first host address.
    host_addresses: BTreeMap<u64, usize>,
    /// Whether any allocation has started without contents.
    has_unwritten: bool,
}

impl GlobalMemory {
    /// Adds an allocation and returns its address. `create` is given the address in the middle of the new region.
    pub(crate) fn insert(&mut self, create: impl FnOnce(u64) -> Result<Allocation, Error>) -> Result<u64, Error> {
        let table = Arc::make_mut(&mut self.table);
        let reused = table.freed.front().copied().filter(|_| table.allocations.len() as u64 >= LOW_SLOTS);
        let slot = reused.unwrap_or(table.allocations.len() + 1);
        let allocation = Arc::new(create(region_middle(slot))?);
        let address = allocation.address;
        table.has_unwritten |= !allocation.is_all_written();
        table.host_addresses.extend(allocation.host_address.map(|host| (host, slot)));
        match reused.and_then(|_| table.freed.pop_front()) {
            Some(slot) => table.allocations[slot - 1] = allocation,
            None => table.allocations.push(allocation),
        }
        Ok(address)
    }

    /// Frees an allocation and returns it. An empty one takes its place, so that a later access is reported as out of
    /// bounds of the freed buffer.
    pub(crate) fn free(&mut self, address: u64) -> Result<Arc<Allocation>, Error> {
        let is_live =
            self.near(address).is_some_and(|allocation| allocation.address == address && !allocation.is_freed);
        let slot = slot_of(address).filter(|&slot| is_live && slot > 0);
        let slot = slot.ok_or_else(|| Error::Memory(format!("no allocation starts at {address:#x}")))?;
        let table = Arc::make_mut(&mut self.table);
        let freed = Arc::new(table.allocations[slot - 1].freed());
        let old = std::mem::replace(&mut table.allocations[slot - 1], freed);
        if let Some(host) = old.host_address {
            table.host_addresses.remove(&host);
        }
        table.freed.push_back(slot);
        Ok(old)
    }

    pub(crate) fn rename(&mut self, address: u64, name: &str) {
        let index = slot_of(address).and_then(|slot| slot.checked_sub(1));
        let shared = index.and_then(|index| Arc::get_mut(&mut self.table)?.allocations.get_mut(index));
        if let Some(allocation) = shared.and_then(Arc::get_mut).filter(|allocation| !allocation.is_freed) {
            allocation.name = name.into();
        }
    }

    /// A clone with a grid barrier whose counter is zero, and the address of that barrier.
    pub(crate) fn with_grid_barrier(&self) -> Result<(Self, u64), Error> {
        let barrier = Allocation::new("the grid barrier", region_middle(0), 8)?;
        Ok((Self { table: self.table.clone(), grid_barrier: Some(Arc::new(barrier)) }, region_middle(0)))
    }

    #[inline(always)]
    fn in_slot(&self, slot: usize) -> Option<&Allocation> {
        match slot.checked_sub(1) {
            Some(index) => self.table.allocations.get(index).map(Arc::as_ref),
            None => self.grid_barrier.as_deref(),
        }
    }

    /// The allocation in whose region an address lies, whether or not the address is in bounds.
    #[inline(always)]
    pub(crate) fn near(&self, address: u64) -> Option<&Allocation> {
        self.in_slot(slot_of(address)?)
    }

    #[inline(always)]
    pub(crate) fn has_host_addresses(&self) -> bool {
        !self.table.host_addresses.is_empty()
    }

    #[inline(always)]
    pub(crate) fn has_unwritten(&self) -> bool {
        self.table.has_unwritten
    }

    /// The device address for a host address in or near mapped memory. Any other address is returned unchanged.
    pub(crate) fn translate(&self, address: u64) -> u64 {
        let mapped = |(&host, &slot): (&u64, &usize)| Some((host, self.in_slot(slot)?));
        let addresses = &self.table.host_addresses;
        let below = addresses.range(..=address).next_back().and_then(mapped);
        let inside = below.filter(|(host, allocation)| address - host < allocation.bytes);
        let out_of_bounds = || {
            let past_end = below.filter(|(host, allocation)| address - host - allocation.bytes < MAX_HOST_OVERRUN);
            let before_start = || {
                let above = addresses.range(address..).next().and_then(mapped);
                above.filter(|(host, _)| host - address < MAX_HOST_OVERRUN)
            };
            past_end.or_else(before_start).filter(|_| self.near(address).is_none())
        };
        let mapping = inside.or_else(out_of_bounds);
        mapping.map_or(address, |(host, allocation)| allocation.address.wrapping_add(address.wrapping_sub(host)))
    }

    /// Translates a warp's addresses in place. They mostly lie in one allocation, so the last translation is reused.
    #[inline(never)]
    pub(crate) fn translate_all(&self, addresses: &mut [u64]) {
        let mut known_range = 0..0;
        let mut shift = 0;
        for address in addresses {
            if !known_range.contains(address) {
                let device_address = self.translate(*address);
                shift = device_address.wrapping_sub(*address);
                known_range = self.near(device_address).map_or(0..0, |allocation| {
                    let start = allocation.address.wrapping_sub(shift);
                    start..start.saturating_add(allocation.bytes)
                });
            }
            *address = address.wrapping_add(shift);
        }
    }

    /// The allocation that holds these bytes, and their offset in it.
    pub(crate) fn locate(&self, address: u64, bytes: usize) -> Result<(&Allocation, usize), Error> {
        let device_address = self.translate(address);
        let found = self.near(device_address).and_then(|allocation| {
            let offset = device_address.checked_sub(allocation.address)?;
            (offset.checked_add(bytes as u64)? <= allocation.bytes).then_some((allocation, offset as usize))
        });
        found.ok_or_else(|| Error::Memory(format!("the {bytes} bytes at {address:#x} are not within one allocation")))
    }
}
