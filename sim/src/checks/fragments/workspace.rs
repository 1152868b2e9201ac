//! Results that pass through global memory within a launch, as the parts of a split k do.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lanescope_isa::Space;
use lanescope_isa::op::DataFlow;
use rustc_hash::FxHashMap;

use super::Fragments;
use super::sums::Sum;
use crate::events::{MemoryAccess, Site};
use crate::machine::Grid;
use crate::memory::slot_of;
use crate::shadow::origins::{Origin, Place};
use crate::shadow::{AccessBytes, Read};

/// Results keep their origins in allocations of up to so many bytes.
const MAX_ALLOCATION_BYTES: u64 = 4 << 20;
/// The most pairs of bytes whose origins are kept.
const MAX_ENTRIES: usize = 1 << 21;

/// The origin of each pair of bytes that holds a result, with the sum that its index has stood for.
type Entries<'a> = FxHashMap<u64, (Origin, Arc<Sum<'a>>)>;

pub(super) struct Workspace<'a> {
    entries: Mutex<Entries<'a>>,
    /// A bit for each allocation with entries, by its slot modulo 64.
    allocations: AtomicU64,
}

/// The sums that a cluster has put into the workspace or taken from it. It is cleared when indices are freed.
#[derive(Default)]
pub(super) struct Exchanged<'a> {
    stored: FxHashMap<u32, Arc<Sum<'a>>>,
    loaded: FxHashMap<usize, (u32, Arc<Sum<'a>>)>,
}

fn allocation_bit(address: u64) -> u64 {
    1 << (slot_of(address).unwrap_or(0) % 64)
}

impl<'a> Workspace<'a> {
    /// `None` if the kernel has no way of waiting for another block.
    pub(super) fn of(grid: &Grid) -> Option<Self> {
        let can_wait = grid.program.code.iter().any(|instruction| {
            let is_strong =
                instruction.op.access().is_some_and(|it| it.order.is_strong() && it.address.space != Space::Shared);
            is_strong && !instruction.outputs.is_empty()
        });
        can_wait.then(|| Self { entries: Mutex::default(), allocations: AtomicU64::new(0) })
    }

    #[inline]
    pub(super) fn may_hold(&self, address: u64) -> bool {
        self.allocations.load(Relaxed) & allocation_bit(address) != 0
    }

    fn entries(&self) -> MutexGuard<'_, Entries<'a>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Fragments<'_> {
    pub(super) fn write_workspace(&mut self, site: Site, access: &MemoryAccess, bytes: Option<&AccessBytes<Origin>>) {
        let Some((workspace, lane)) = self.workspace.as_ref().zip(access.lanes.first()) else { return };
        let first = access.addresses[lane];
        let is_small = self.context.grid.global.near(first).is_some_and(|it| it.bytes <= MAX_ALLOCATION_BYTES);
        // What an atomic leaves is more than its operand.
        let bytes = bytes
            .filter(|_| is_small && access.bytes > 1 && matches!(site.instruction.op.data_flow(), DataFlow::Store(..)));
        if bytes.is_none() && !workspace.may_hold(first) {
            return;
        }
        let mut entries = workspace.entries();
        for lane in access.lanes.iter() {
            for offset in (0..access.bytes).step_by(2) {
                let address = (access.addresses[lane] + offset as u64) & !1;
                let origin = bytes.map_or(Origin::NONE, |bytes| bytes[lane][offset]);
                match origin.place() {
                    Place::Result { index, .. } if entries.len() < MAX_ENTRIES && origin.marks().suspicion() == 0 => {
                        let sum = self
                            .exchanged
                            .stored
                            .entry(index)
                            .or_insert_with(|| Arc::new(self.values.sums[index].clone()));
                        workspace.allocations.fetch_or(allocation_bit(address), Relaxed);
                        entries.insert(address, (origin, sum.clone()));
                    }
                    _ => _ = entries.remove(&address),
                }
            }
        }
    }

    pub(super) fn read_workspace(&mut self, read: &Read, bytes: &mut AccessBytes<Origin>) {
        let Some(workspace) = &self.workspace else { return };
        let entries = workspace.entries();
        for lane in read.lanes.iter() {
            for (address, byte) in (read.address(lane)..).zip(&mut bytes[lane][..read.bytes]) {
                let Some((origin, sum)) = entries.get(&(address & !1)) else { continue };
                let Place::Result { lane, value, .. } = origin.place() else { continue };
                let known = self.exchanged.loaded.entry(Arc::as_ptr(sum).addr());
                let index = known.or_insert_with(|| (self.values.sums.insert(Sum::clone(sum)), sum.clone())).0;
                *byte = Origin::new(Place::Result { index, lane, value }).marked(origin.marks());
            }
        }
    }
}
