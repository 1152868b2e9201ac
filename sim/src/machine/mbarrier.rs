//! `mbarrier` objects. Their 64 bits in shared memory are opaque in PTX, and the layout here is our own.

use lanescope_isa::op::{Address, Mbarrier};
use lanescope_isa::{Instruction, Lanes, Space};

use super::access::spaces;
use super::fault::{Execution, Fault};
use super::regions::Request;
use super::warp::Running;
use crate::Kind;
use crate::events::{Observer, Site};

/// The low word is the pending count. The high word has the phase's parity on top, then whether the object is
/// valid, and the expected count below. A state is the object as it was before the arrival.
#[derive(Clone, Copy)]
struct Object {
    pending: u32,
    expected: u32,
    valid: bool,
    phase: bool,
}

impl Object {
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

    fn arrive(mut self, count: u32, drop: bool) -> Result<Self, String> {
        self.pending = self
            .pending
            .checked_sub(count)
            .ok_or_else(|| format!("{count} arrivals at an mbarrier that expects only {} more", self.pending))?;
        self.expected = self.expected.saturating_sub(if drop { count } else { 0 });
        Ok(if self.pending == 0 { Self { pending: self.expected, phase: !self.phase, ..self } } else { self })
    }

    /// The object afterwards, and the instruction's result.
    fn apply(self, operation: Mbarrier, operand: u64) -> Result<(Self, u64), String> {
        let count = operand as u32;
        Ok(match operation {
            Mbarrier::Init if count > Mbarrier::MAX_COUNT => {
                return Err(format!("an mbarrier cannot count {count} arrivals"));
            }
            Mbarrier::Init => (Self { pending: count, expected: count, valid: true, phase: false }, 0),
            _ if !self.valid => return Err("this mbarrier has not been initialised".into()),
            Mbarrier::Invalidate => (Self::from_bits(0), 0),
            Mbarrier::Arrive { drop, .. } => (self.arrive(count, drop)?, self.to_bits()),
            // The thread's copies have landed already.
            Mbarrier::ArriveAfterCopies { counted } => (if counted { self.arrive(1, false)? } else { self }, 0),
            Mbarrier::Test { parity: true, .. } => (self, (self.phase != (count & 1 == 1)).into()),
            Mbarrier::Test { parity: false, .. } => (self, (self.phase != Self::from_bits(operand).phase).into()),
        })
    }
}

impl<O: Observer> Running<'_, O> {
    pub(super) fn mbarrier(
        &mut self,
        site: Site,
        address: Address,
        operation: Mbarrier,
        active: Lanes,
    ) -> Execution<()> {
        let Instruction { outputs, inputs, .. } = site.instruction;
        let (addresses, request) = (
            self.grid.addresses(&self.warp.registers, inputs, address),
            Request::reading(address, 8).writing().in_shared(),
        );
        for lane in active.iter() {
            let spaces = spaces!(self);
            let (region, registers) = (spaces.one(site, request, addresses[lane], lane)?, &mut self.warp.registers);
            let operand = registers.element(&inputs[2..], lane) as u64;
            let before = Object::from_bits(region.get(addresses[lane], 8) as u64);
            let (object, result) = before.apply(operation, operand).map_err(|why| {
                let note = format!("it lies at {}", self.grid.shared_name(addresses[lane] as u32));
                Fault::new(Kind::DivergentSync, why).by(Lanes::only(lane)).note(note)
            })?;
            let (bits, is_test) = (|_| object.to_bits().into(), matches!(operation, Mbarrier::Test { .. }));
            let request = Request { writes: !is_test, data: Some(&bits), ..request };
            let touch = spaces.touch(request, region.space, Lanes::only(lane), &addresses);
            self.block_state.observer.mbarrier(
                site,
                &touch,
                if is_test { result != 0 } else { object.phase != before.phase },
            );
            region.set(addresses[lane], 8, object.to_bits().into());
            outputs.iter().enumerate().for_each(|(row, &slot)| registers[slot][lane] = (result >> (32 * row)) as u32);
        }
        match operation {
            Mbarrier::Test { .. } => self.warp.polled(site.pc, addresses[active.first().unwrap_or(0)]),
            _ => self.wrote_to(Space::Shared),
        }
        Ok(())
    }
}
