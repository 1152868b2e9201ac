//! Loads, stores and atomics.

use lanescope_isa::op::{Access, Op, Order};
use lanescope_isa::{Atomic, Instruction, Lanes, Row, Slot, Space, vectorized};

use super::fault::{Execution, Fault};
use super::regions::{AddressSpaces, Request};
use super::warp::RunningWarp;
use crate::detail::IllegalOperand;
use crate::events::{AsyncOperation, Observer, Site};

/// The memory of a [`RunningWarp`], borrowed so that its registers and its observer stay free.
macro_rules! spaces {
    ($running:expr) => {
        $crate::machine::regions::AddressSpaces {
            grid: $running.grid,
            shared: &$running.cluster.shared,
            shared_offset: $running.warp.shared_offset,
            groups: &$running.cluster.groups,
            stacks: &$running.warp.stacks,
            has_progressed: &$running.cluster.has_progressed,
        }
    };
}
pub(super) use spaces;

impl<O: Observer> RunningWarp<'_, O> {
    /// The first global address of a strong access. Such an access has to wait for the warp's turn.
    #[inline(always)]
    pub(super) fn strong_address(&self, instruction: &Instruction, active: Lanes) -> Option<u64> {
        let Some(access) = instruction.op.access() else {
            // A bulk reduction is atomic, and is no poll of any address.
            return matches!(&instruction.op, Op::CopyBulk(copy) if copy.is_store() && copy.reduction.is_some())
                .then_some(0);
        };
        if !access.order.is_strong() || !matches!(access.address.space, Space::Generic | Space::Global) {
            return None;
        }
        let addresses = self.warp.addresses(self.grid, &instruction.inputs, access.address);
        active
            .iter()
            .map(|lane| addresses[lane])
            .find(|&address| access.address.space == Space::Global || Space::of(address) == Space::Global)
    }

    pub(super) fn wrote_to(&mut self, space: Space) {
        if space != Space::Local {
            self.cluster.wrote_global |= space == Space::Global;
            self.warp.wrote();
        }
    }

    pub(super) fn load(&mut self, site: Site, access: &Access, active: Lanes) -> Execution<()> {
        let Instruction { outputs, inputs, .. } = site.instruction;
        vectorized(
            #[inline(always)]
            || {
                let request = Request::of(access);
                let bytes = access.row_bytes();
                let addresses = self.warp.address_rows(self.grid, inputs, access.address);
                if access.order != Order::Weak {
                    self.poll(site, addresses.of(active.first().unwrap_or(0)));
                }
                spaces!(self).for_each_window(
                    site,
                    request,
                    &addresses,
                    active,
                    &mut self.cluster.observer,
                    #[inline(always)]
                    |window| {
                        for (i, &slot) in outputs.iter().enumerate().take_while(|(i, _)| i * bytes < request.bytes) {
                            window.read_row(i * bytes, bytes, &mut self.warp.registers[slot]);
                        }
                    },
                )
            },
        )
    }

    pub(super) fn store(
        &mut self,
        site: Site,
        access: &Access,
        active: Lanes,
        operation: Option<&AsyncOperation>,
    ) -> Execution<()> {
        let inputs = &site.instruction.inputs;
        let mut written_space = Space::Local;
        let registers = &self.warp.registers;
        let bytes = access.row_bytes();
        let part = |value: u128, &slot: &Slot, lane| {
            value << (8 * bytes) | u128::from(registers[slot][lane] & u32::MAX >> (32 - 8 * bytes))
        };
        let stored = site.instruction.operands().data;
        let first = stored.first().map_or(&Row::ZERO, |&slot| &registers[slot]);
        let data = |lane: usize| match stored {
            [_] => (first[lane] & u32::MAX >> (32 - 8 * bytes)).into(),
            slots if bytes == 4 => registers.element(slots, lane),
            slots => slots.iter().rfold(0, |value, slot| part(value, slot, lane)),
        };
        let result = vectorized(
            #[inline(always)]
            || {
                let request = Request::of(access).storing(&data).by(operation);
                let addresses = self.warp.address_rows(self.grid, inputs, access.address);
                spaces!(self).for_each_window(
                    site,
                    request,
                    &addresses,
                    active,
                    &mut self.cluster.observer,
                    #[inline(always)]
                    |window| {
                        written_space = more_visible(written_space, window.space);
                        for (i, &slot) in stored.iter().enumerate() {
                            window.write_row(i * bytes, request.bytes, bytes, &registers[slot]);
                        }
                    },
                )
            },
        );
        self.wrote_to(written_space);
        result
    }

    /// `st.bulk`
    pub(super) fn fill(&mut self, site: Site, access: &Access, active: Lanes) -> Execution<()> {
        let sizes = self.warp.registers[site.instruction.operands().source_bytes[0]];
        if let Some(lane) = active.iter().find(|&lane| !sizes[lane].is_multiple_of(8)) {
            return Err(
                Fault::illegal(site, IllegalOperand::FillSize { bytes: sizes[lane] }).in_lanes(Lanes::only(lane))
            );
        }
        let starts = self.warp.addresses(self.grid, &site.instruction.inputs, access.address);
        let request = Request::of(access).storing(&|_| 0).in_shared();
        for offset in (0..active.iter().map(|lane| sizes[lane]).max().unwrap_or(0)).step_by(8) {
            let addresses = starts.map(|start| start.wrapping_add(offset.into()));
            let lanes = active & Lanes::such_that(|lane| offset < sizes[lane]);
            spaces!(self).for_each_region(
                site,
                request,
                &addresses,
                lanes,
                &mut self.cluster.observer,
                |region, lanes| lanes.iter().for_each(|lane| region.set(addresses[lane], 8, 0)),
            )?;
        }
        self.wrote_to(Space::Shared);
        Ok(())
    }

    /// Records a read of memory that another thread may change.
    fn poll(&mut self, site: Site, address: u64) {
        self.warp.record_poll(site.pc, address);
        if let Some(value) = self.grid.aligned_u64_at(address) {
            self.warp.watch(site.pc, address, value);
        }
    }

    /// Executes an atomic lane by lane, the lowest first. In global memory it runs in the warp's turn, so no other
    /// simulated thread runs meanwhile.
    pub(super) fn atomic(
        &mut self,
        site: Site,
        access: &Access,
        atomic: Atomic,
        active: Lanes,
        operation: Option<&AsyncOperation>,
    ) -> Execution<()> {
        let Instruction { outputs, inputs, .. } = site.instruction;
        let bytes = usize::from(access.element_bytes);
        let addresses = self.warp.addresses(self.grid, inputs, access.address);
        let rows = bytes.div_ceil(4);
        let count = usize::from(access.bytes) / bytes;
        let unused_bits = 128 - 8 * bytes;
        let request =
            Request { may_overhang: atomic.compares() && bytes == 4, ..Request::of(access).writing().by(operation) };
        let spaces: AddressSpaces = spaces!(self);
        let mut written_space = Space::Local;
        let mut out_of_bounds_lane = None;
        spaces.for_each_region(site, request, &addresses, active, &mut self.cluster.observer, |region, lanes| {
            let registers = &mut self.warp.registers;
            for (lane, i) in lanes.iter().flat_map(|lane| (0..count).map(move |i| (lane, i))) {
                let operand = |i: usize| {
                    site.instruction
                        .operands()
                        .data
                        .get(i * rows..(i + 1) * rows)
                        .map_or(0, |slots| registers.element(slots, lane))
                };
                let address = addresses[lane] + (i * bytes) as u64;
                let old = loop {
                    let old = region.get(address, bytes);
                    let new =
                        atomic.apply(region.space, old, operand(i), operand(count + i)) << unused_bits >> unused_bits;
                    if new == old {
                        break old;
                    } else if request.may_overhang
                        && (new ^ old) as u32 & !spaces.bytes_in_bounds(&region, request, address) != 0
                    {
                        out_of_bounds_lane.get_or_insert(lane);
                        break old;
                    } else if region.replace(address, bytes, old, new) {
                        written_space = more_visible(written_space, region.space);
                        break old;
                    }
                };
                for (row, &slot) in outputs.iter().skip(i * rows).take(rows).enumerate() {
                    registers[slot][lane] = (old >> (32 * row)) as u32;
                }
            }
        })?;
        if let Some(lane) = out_of_bounds_lane {
            return Err(spaces.fault(site, Request { may_overhang: false, ..request }, &addresses, lane, active));
        }
        self.poll(site, addresses[active.first().unwrap_or(0)]);
        self.wrote_to(written_space);
        Ok(())
    }
}

/// Of two spaces, the one that more threads can see.
fn more_visible(a: Space, b: Space) -> Space {
    if a == Space::Global || b == Space::Local { a } else { b }
}
