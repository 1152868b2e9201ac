//! `mbarrier` objects. Their 64 bits in shared memory are opaque in PTX, and the layout here is our own.

use lanescope_isa::op::{Address, Mbarrier};
use lanescope_isa::{Lanes, Space};

use super::access::spaces;
use super::fault::{Execution, Fault};
use super::regions::Request;
use super::warp::RunningWarp;
use crate::detail::{DivergentSync, MbarrierMisuse};
use crate::events::{Arrival, BarrierId, Completion, MemoryAccess, Observer, Phase, Release, Site, Warps};

/// The contents of an `mbarrier` object. Bit 63 is the phase's parity, bit 62 says that the object is valid, the
/// expected count starts at bit 32, and the low word is the pending count.
///
/// The opaque state that an arrival returns is the object as it was before the arrival.
#[derive(Clone, Copy)]
struct MbarrierState {
    pending: u32,
    expected: u32,
    valid: bool,
    phase: bool,
}

impl MbarrierState {
    fn from_bits(bits: u64) -> Self {
        let expected = (bits >> 32) as u32 & Mbarrier::MAX_COUNT;
        Self { pending: bits as u32, expected, valid: bits >> 62 & 1 == 1, phase: bits >> 63 == 1 }
    }

    fn to_bits(self) -> u64 {
        u64::from(self.phase) << 63
            | u64::from(self.valid) << 62
            | u64::from(self.expected) << 32
            | u64::from(self.pending)
    }

    fn arrive(mut self, count: u32, drop: bool) -> Result<Self, MbarrierMisuse> {
        self.pending = self
            .pending
            .checked_sub(count)
            .ok_or(MbarrierMisuse::TooManyArrivals { arrivals: count, pending: self.pending })?;
        self.expected = self.expected.saturating_sub(if drop { count } else { 0 });
        Ok(if self.pending == 0 { Self { pending: self.expected, phase: !self.phase, ..self } } else { self })
    }

    /// Returns the object after the operation, and the instruction's result.
    fn apply(self, operation: Mbarrier, operand: u64) -> Result<(Self, u64), MbarrierMisuse> {
        let count = operand as u32;
        Ok(match operation {
            Mbarrier::Init if count > Mbarrier::MAX_COUNT => {
                return Err(MbarrierMisuse::CountTooLarge { count });
            }
            Mbarrier::Init => (Self { pending: count, expected: count, valid: true, phase: false }, 0),
            _ if !self.valid => return Err(MbarrierMisuse::Uninitialized),
            Mbarrier::Invalidate => (Self::from_bits(0), 0),
            Mbarrier::Arrive { drop, .. } => (self.arrive(count, drop)?, self.to_bits()),
            // The simulator performs a `cp.async` when it is issued, so the thread's copies are already complete.
            Mbarrier::ArriveAfterCopies { counted } => (if counted { self.arrive(1, false)? } else { self }, 0),
            Mbarrier::Test { parity: true, .. } => (self, (self.phase != (count & 1 == 1)).into()),
            Mbarrier::Test { parity: false, .. } => (self, (self.phase != Self::from_bits(operand).phase).into()),
        })
    }
}

impl<O: Observer> RunningWarp<'_, O> {
    pub(super) fn mbarrier(
        &mut self,
        site: Site,
        address: Address,
        operation: Mbarrier,
        active: Lanes,
    ) -> Execution<()> {
        let operands = site.instruction.operands();
        let addresses = self.grid.addresses(&self.warp.registers, operands.address, address);
        let request = Request::reading(address, 8).writing().in_shared();
        let is_test = matches!(operation, Mbarrier::Test { .. });
        for lane in active.iter() {
            let spaces = spaces!(self);
            let region = spaces.region_of_lane(site, request, addresses[lane], lane)?;
            let operand = self.warp.registers.element(operands.data, lane) as u64;
            let before = MbarrierState::from_bits(region.get(addresses[lane], 8) as u64);
            let (after, result) = before.apply(operation, operand).map_err(|misuse| {
                let address = self.grid.address_in_block(addresses[lane] as u32);
                Fault::divergent(DivergentSync::Mbarrier { address, misuse }).in_lanes(Lanes::only(lane))
            })?;
            if O::IS_OBSERVING {
                let bits = |_| after.to_bits().into();
                let request = Request { writes: !is_test, data: Some(&bits), ..request };
                let access = spaces.event(request, region.space, Lanes::only(lane), &addresses);
                let phases = self.cluster.mbarrier_phases.entry(access.short_address(lane)).or_default();
                let is_complete = if is_test { result != 0 } else { after.phase != before.phase };
                notify(&mut self.cluster.observer, site, &access, operation, phases, is_complete);
            }
            region.set(addresses[lane], 8, after.to_bits().into());
            for (row, &slot) in site.instruction.outputs.iter().enumerate() {
                self.warp.registers[slot][lane] = (result >> (32 * row)) as u32;
            }
        }
        match operation {
            Mbarrier::Test { .. } => self.warp.record_poll(site.pc, addresses[active.first().unwrap_or(0)]),
            _ => self.wrote_to(Space::Shared),
        }
        Ok(())
    }
}

/// Sends an observer the events of one lane's operation. `phases` counts the object's phases, and `is_complete` says
/// whether the operation completes a phase or finds one complete.
fn notify(
    observer: &mut impl Observer,
    site: Site,
    access: &MemoryAccess,
    operation: Mbarrier,
    phases: &mut u32,
    is_complete: bool,
) {
    let lanes = access.lanes;
    let barrier = BarrierId::Mbarrier(access.short_address(lanes.first().unwrap_or(0)));
    let phase = Phase { barrier, number: *phases };
    let release = match operation {
        Mbarrier::Init | Mbarrier::Invalidate => {
            // A new object has no complete phase, so a number is skipped: a test must not find a phase of the old
            // object.
            *phases = phases.wrapping_add(2);
            None
        }
        Mbarrier::Test { relaxed, .. } => {
            if is_complete {
                observer.pass_phase(site, lanes, Phase { barrier, number: phases.wrapping_sub(1) }, !relaxed);
            }
            None
        }
        Mbarrier::Arrive { relaxed, .. } => Some(if relaxed { Release::Fenced } else { Release::All }),
        Mbarrier::ArriveAfterCopies { .. } => Some(Release::AsyncOperations),
    };
    observer.mbarrier(site, access, operation);
    let Some(release) = release else { return };
    observer.arrive(site, &Arrival { phase, lanes, release, waits: false });
    if is_complete {
        observer.complete_phase(site.time, &Completion { phase, waiting: Warps::default(), exited: &[] });
        *phases = phases.wrapping_add(1);
    }
}
