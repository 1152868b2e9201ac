//! Where each byte of registers, shared memory and local memory came from: which element of which tensor it is, or
//! which result of which product.
//!
//! Origins follow loads, stores, copies, shuffles, byte moves, conversions and elementwise arithmetic. So after
//!
//! ```text
//! cp.async   smem+0x10 ← &A[0, 8]         the bytes at 0x10 and 0x11 are A[0, 8]
//! ldmatrix   %r2 ← smem+0x10 (lane 16)    lane 0's %r2 is A[0, 8..10]
//! mma        %d0 ← …                      lane 0's %d0 is A[0, :]·B[:, 0]
//! ex2        %p0 ← %d0                    and so is its %p0
//! ```
//!
//! This module only follows. What an `mma` makes of its operands is up to [`crate::checks::fragments`].

mod compute;
mod memory;
mod operand;
mod origin;
mod ranges;
mod register;
mod shared;
mod sum;
mod tensors;

use lanescope_isa::{LANES, Lanes, Program, Slot};

pub(crate) use self::memory::Load;
pub(crate) use self::operand::{ABSENT, Operand, Points, Reading};
pub(crate) use self::origin::{Loss, Marks, Origin, Place, SUSPICIONS};
pub(crate) use self::ranges::Ranges;
pub(crate) use self::register::{Bytes, Cells, Content, LastLoad, RegisterOrigins, results, top_byte};
use self::shared::Shared;
pub(crate) use self::sum::{ExecutedMma, Factor, Form, Frame, Source, Sum, Sums, Term};
pub(crate) use self::tensors::{Axis, Point, TensorInfo, TensorTable, halves};

/// The origins in one cluster.
pub(crate) struct Origins<'a> {
    pub(crate) program: &'a Program,
    pub(crate) tensor_table: &'a TensorTable<'a>,
    /// The registers of each warp, one warp after the other.
    registers: Vec<RegisterOrigins>,
    pub(crate) shared: Shared<'a>,
    /// For each thread, as far as it has been written.
    local: Vec<Vec<Origin>>,
    pub(crate) sums: Sums,
}

impl<'a> Origins<'a> {
    pub(crate) fn new(program: &'a Program, tensor_table: &'a TensorTable<'a>) -> Self {
        let (registers, local, sums) = Default::default();
        Self { program, tensor_table, registers, shared: Shared::new(tensor_table), local, sums }
    }

    /// Makes the registers of so many warps.
    pub(crate) fn start(&mut self, warps: u32) {
        self.registers = vec![RegisterOrigins::default(); warps as usize * self.program.registers.0.len()];
    }

    #[inline(always)]
    fn index(&self, warp: u32, slot: Slot) -> usize {
        warp as usize * self.program.registers.0.len() + slot.0 as usize
    }

    #[inline(always)]
    pub(crate) fn held(&self, warp: u32, slot: Slot) -> &RegisterOrigins {
        &self.registers[self.index(warp, slot)]
    }

    #[inline(always)]
    pub(crate) fn are_nothing(&self, warp: u32, slots: &[Slot]) -> bool {
        slots.iter().all(|&slot| self.held(warp, slot).is_nothing())
    }

    pub(crate) fn bytes(&mut self, warp: u32, slot: Slot) -> Bytes {
        self.registers[self.index(warp, slot)].bytes(self.program, &mut self.sums)
    }

    /// Gives some lanes of a register those of `held`.
    #[inline]
    pub(crate) fn set(&mut self, warp: u32, slot: Slot, lanes: Lanes, held: RegisterOrigins) {
        let index = self.index(warp, slot);
        if lanes == Lanes::ALL {
            self.registers[index] = held;
        } else if !self.registers[index].is(&held) {
            self.set_some(index, lanes, &held);
        }
    }

    fn set_some(&mut self, index: usize, lanes: Lanes, held: &RegisterOrigins) {
        let old = &self.registers[index];
        let (mut bytes, new) = (old.bytes(self.program, &mut self.sums), held.bytes(self.program, &mut self.sums));
        lanes.iter().for_each(|lane| bytes[lane] = new[lane]);
        self.registers[index] = RegisterOrigins::of(Cells::new(bytes, held.via().or(old.via())));
    }

    #[inline(always)]
    pub(crate) fn clear(&mut self, warp: u32, slots: &[Slot], lanes: Lanes) {
        for &slot in slots {
            if !self.held(warp, slot).is_nothing() {
                self.set(warp, slot, lanes, RegisterOrigins::default());
            }
        }
    }

    /// A thread's local memory.
    pub(crate) fn stack(&self, warp: u32, lane: usize) -> &[Origin] {
        self.local.get(warp as usize * LANES + lane).map_or(&[], Vec::as_slice)
    }

    /// Where these values came from, if from any memory.
    pub(crate) fn describe(&self, origins: &[Origin]) -> Option<String> {
        let points: Vec<_> = origins.iter().map(|&origin| self.sums.point(origin)).collect();
        if points.iter().any(|&point| point != 0) {
            return Some(
                self.tensor_table
                    .name(&points, origins.iter().fold(0, |blank, &origin| blank | self.sums.blank(origin))),
            );
        }
        let words = |origin: &Origin| match origin.place() {
            Place::Nowhere => None,
            Place::Element { .. } | Place::Result { .. } => Some("a result"),
            Place::Lost(Loss::Packed) => Some("part of an element"),
            Place::Lost(Loss::Unnamed) => Some("unnamed memory"),
            Place::Lost(Loss::Sum) => Some("a sum of several"),
            Place::Lost(Loss::Extreme) => Some("an extreme of several"),
            Place::Lost(Loss::Mixed) => Some("a function of several"),
        };
        origins.iter().find_map(words).map(Into::into)
    }

    /// Forgets the sums that no origin refers to. Says, by their numbers, which stay.
    pub(crate) fn collect(&mut self) -> Vec<bool> {
        let cells =
            self.registers.iter().filter_map(RegisterOrigins::cells).flat_map(|cells| cells.bytes.as_flattened());
        self.sums.keep(cells.chain(&self.shared.bytes).chain(self.local.iter().flatten()).copied())
    }
}
