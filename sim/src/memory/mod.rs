//! Global memory: its allocations, their addresses, and what a launch does to them.

mod allocation;
mod bits;
mod journal;
mod sparse;
mod view;
mod words;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

pub(crate) use self::allocation::Allocation;
pub use self::allocation::{HostMemory, Mapping};
pub(crate) use self::bits::{append, runs};
pub(crate) use self::journal::Journal;
pub use self::view::View;
pub(crate) use self::view::{Axis, Elements};
pub(crate) use self::words::{Word, get, joined, set};
use crate::Error;

/// Each allocation lies in the middle of a region of its own, so that the high bits of an address find it, and a
/// stray address still names the buffer that it strayed from.
const REGION_BITS: u32 = 36;
const MAX_BYTES: u64 = 1 << (REGION_BITS - 1);
/// The region of slot 0, which holds the grid barrier. Allocations follow it.
const FIRST_REGION: u64 = 0xff;
/// So many allocations get addresses of 47 bits, as on a GPU. Freed regions stay unused until there are that many.
const LOW_SLOTS: u64 = 1024;
/// Later allocations skip so many regions, and so lie above all of a host's addresses.
const HOST_REGIONS: u64 = 0x1000;
/// A host address that misses mapped memory by less than this is taken to have strayed from it.
const HOST_REACH: u64 = 1 << 16;

/// A number that all addresses of one allocation share, and no other has.
#[inline(always)]
pub(crate) fn region_of(address: u64) -> u64 {
    address >> REGION_BITS
}

/// The position among all allocations of the one in whose region an address lies.
#[inline(always)]
fn slot_of(address: u64) -> Option<usize> {
    match region_of(address).checked_sub(FIRST_REGION)? {
        slot @ ..=LOW_SLOTS => Some(slot as usize),
        skipped => skipped.checked_sub(HOST_REGIONS).filter(|&slot| slot > LOW_SLOTS).map(|slot| slot as usize),
    }
}

fn middle_of(slot: usize) -> u64 {
    let skipped = if slot as u64 > LOW_SLOTS { HOST_REGIONS } else { 0 };
    ((FIRST_REGION + skipped + slot as u64) << REGION_BITS) + MAX_BYTES
}

/// A clone shares the contents of the allocations, and costs nothing until one of the two allocates or frees.
#[derive(Clone, Debug, Default)]
pub(crate) struct GlobalMemory {
    table: Arc<Table>,
    /// Where cooperative groups count the blocks at their grid barrier. A driver provides it for each launch.
    grid_barrier: Option<Arc<Allocation>>,
}

#[derive(Clone, Debug, Default)]
struct Table {
    /// The allocations, from slot 1 on.
    allocations: Vec<Arc<Allocation>>,
    /// The slots that were freed, the oldest first.
    freed: VecDeque<usize>,
    /// The slots of the allocations that kernels can also reach by the host's addresses, by the first of those.
    host_addresses: BTreeMap<u64, usize>,
    /// Whether any allocation has started without contents.
    has_unwritten: bool,
}

impl GlobalMemory {
    /// `create` makes the allocation, for the address in the middle of its region.
    pub(crate) fn insert(&mut self, create: impl FnOnce(u64) -> Result<Allocation, Error>) -> Result<u64, Error> {
        let table = Arc::make_mut(&mut self.table);
        let reused = table.freed.front().copied().filter(|_| table.allocations.len() as u64 >= LOW_SLOTS);
        let slot = reused.unwrap_or(table.allocations.len() + 1);
        let allocation = Arc::new(create(middle_of(slot))?);
        let address = allocation.address;
        table.has_unwritten |= !allocation.is_all_written();
        table.host_addresses.extend(allocation.host_address.map(|host| (host, slot)));
        match reused.and_then(|_| table.freed.pop_front()) {
            Some(slot) => table.allocations[slot - 1] = allocation,
            None => table.allocations.push(allocation),
        }
        Ok(address)
    }

    /// Leaves an empty allocation, so that a later access is out of bounds under a telling name. Gives the old one.
    pub(crate) fn free(&mut self, address: u64) -> Result<Arc<Allocation>, Error> {
        let is_there = self.near(address).is_some_and(|it| it.address == address && !it.is_freed);
        let slot = slot_of(address).filter(|&slot| is_there && slot > 0);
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

    /// The same memory with a grid barrier at zero, and that barrier's address.
    pub(crate) fn with_grid_barrier(&self) -> Result<(Self, u64), Error> {
        let barrier = Allocation::new("the grid barrier", middle_of(0), 8)?;
        Ok((Self { table: self.table.clone(), grid_barrier: Some(Arc::new(barrier)) }, middle_of(0)))
    }

    #[inline(always)]
    fn at(&self, slot: usize) -> Option<&Allocation> {
        match slot.checked_sub(1) {
            Some(index) => self.table.allocations.get(index).map(Arc::as_ref),
            None => self.grid_barrier.as_deref(),
        }
    }

    /// The allocation in whose region an address lies, inside it or not.
    #[inline(always)]
    pub(crate) fn near(&self, address: u64) -> Option<&Allocation> {
        self.at(slot_of(address)?)
    }

    #[inline(always)]
    pub(crate) fn has_host_addresses(&self) -> bool {
        !self.table.host_addresses.is_empty()
    }

    #[inline(always)]
    pub(crate) fn has_unwritten(&self) -> bool {
        self.table.has_unwritten
    }

    /// The device's own address for one of the host's, in or near mapped memory. Any other address stays as it is.
    pub(crate) fn translate(&self, address: u64) -> u64 {
        let mapped = |(&host, &slot): (&u64, &usize)| Some((host, self.at(slot)?));
        let addresses = &self.table.host_addresses;
        let below = addresses.range(..=address).next_back().and_then(mapped);
        let inside = below.filter(|(host, allocation)| address - host < allocation.bytes);
        let strayed = || {
            let past = below.filter(|(host, allocation)| address - host - allocation.bytes < HOST_REACH);
            let before = || addresses.range(address..).next().and_then(mapped).filter(|it| it.0 - address < HOST_REACH);
            past.or_else(before).filter(|_| self.near(address).is_none())
        };
        let own = inside.or_else(strayed);
        own.map_or(address, |(host, allocation)| allocation.address.wrapping_add(address.wrapping_sub(host)))
    }

    /// The same for a warp's addresses, which mostly lie together.
    #[inline(never)]
    pub(crate) fn translate_all(&self, addresses: &mut [u64]) {
        let (mut known, mut shift) = (0..0, 0);
        for address in addresses {
            if !known.contains(address) {
                let own = self.translate(*address);
                shift = own.wrapping_sub(*address);
                known = self.near(own).map_or(0..0, |it| {
                    let start = it.address.wrapping_sub(shift);
                    start..start.saturating_add(it.bytes)
                });
            }
            *address = address.wrapping_add(shift);
        }
    }

    /// The allocation that holds these bytes, and their offset in it.
    pub(crate) fn locate(&self, address: u64, bytes: usize) -> Result<(&Allocation, usize), Error> {
        let own = self.translate(address);
        let found = self.near(own).and_then(|allocation| {
            let offset = own.checked_sub(allocation.address)?;
            (offset.checked_add(bytes as u64)? <= allocation.bytes).then_some((allocation, offset as usize))
        });
        found.ok_or_else(|| Error::Memory(format!("the {bytes} bytes at {address:#x} are not within one allocation")))
    }
}
