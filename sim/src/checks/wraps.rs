//! Says where an address that is out of bounds comes from a 32-bit product or sum that has wrapped.
//!
//! The faulting cluster runs again, and each register remembers the first wrap that has gone into it.

use lanescope_isa::op::Op;
use lanescope_isa::{ArithmeticKind, BitOperation, LANES, Lanes, Pc, Registers, Slot, ValueFlow};
use rustc_hash::FxHashMap;

use crate::detail::{Detail, Remark, Role};
use crate::events::{Observer, Site};
use crate::machine::Grid;
use crate::report::locations;
use crate::{Finding, Options, schedule};

#[derive(Clone, Copy)]
struct Wrap {
    pc: Pc,
    operation: &'static str,
    exact: i64,
}

/// Follows one lane of one warp.
struct Wraps {
    warp: u32,
    lane: usize,
    /// The PTX line of the access.
    ptx_line: u32,
    registers: FxHashMap<Slot, Wrap>,
    /// The wrap in the address of the last access at that line.
    found: Option<Wrap>,
}

/// The exact result of a 32-bit sum or product of these operands, with its name.
fn exact(flow: ValueFlow, operands: &[i64]) -> Option<(&'static str, i64)> {
    match (flow, operands) {
        (ValueFlow::Numbers(_, _, ArithmeticKind::Add), [a, b]) => Some(("sum", a + b)),
        (ValueFlow::Numbers(_, _, ArithmeticKind::MultiplyAdd { .. }), [a, b, c]) => Some(("product", a * b + c)),
        (ValueFlow::Bits(1, BitOperation::ShiftLeft), [a, b @ 0..31]) => Some(("product", a << b)),
        _ => None,
    }
}

impl Observer for Wraps {
    fn fork(&self) -> Self {
        Self { registers: FxHashMap::default(), found: None, ..*self }
    }

    fn absorb(&mut self, cluster: Self) {
        self.found = cluster.found;
    }

    fn issue(&mut self, site: Site, _: Lanes, active: Lanes, values: &Registers) {
        if site.warp != self.warp || !active.has(self.lane) {
            return;
        }
        let instruction = site.instruction;
        let first_in = |slots: &[Slot]| slots.iter().find_map(|slot| self.registers.get(slot).copied());
        let mut wrap = None;
        if let Op::Compute(compute) = &instruction.op {
            let operands: Vec<_> =
                instruction.inputs.iter().map(|&slot| i64::from(values[slot][self.lane] as i32)).collect();
            let is_integer =
                !matches!(compute.value_flow, ValueFlow::Numbers(ty, ..) if ty.is_float() || ty.bits() != 32);
            let own = exact(compute.value_flow, &operands)
                .filter(|&(_, exact)| is_integer && instruction.outputs.len() == 1 && i32::try_from(exact).is_err());
            wrap =
                first_in(&instruction.inputs).or(own.map(|(operation, exact)| Wrap { pc: site.pc, operation, exact }));
        } else if instruction.origin.line.0 == self.ptx_line {
            self.found = first_in(instruction.operands().address).or(first_in(instruction.operands().source));
        }
        for &slot in &instruction.outputs {
            match wrap {
                Some(wrap) => self.registers.insert(slot, wrap),
                None => self.registers.remove(&slot),
            };
        }
    }
}

/// Adds the wrap to each finding of an access that one has led out of bounds.
pub(crate) fn explain(grid: &Grid, options: &Options, findings: &mut [Finding]) {
    for finding in findings {
        let Detail::OutOfBounds(access) = &finding.detail else { continue };
        // A wrap moves an address by gigabytes, to before its buffer or into a buffer that is as large.
        if access
            .bounds
            .as_ref()
            .is_some_and(|bounds| (-(1 << 28)..1 << 28).contains(&bounds.offset) && bounds.bytes < 1 << 31)
        {
            continue;
        }
        let place = finding
            .locations
            .iter()
            .find_map(|at| if let Some(Role::Lanes { warp, .. }) = at.role { Some((warp, at.ptx_line)) } else { None });
        let Some((id, ptx_line)) = place else { continue };
        let (cluster, rank) = grid.cluster_of(id.block);
        let warp = rank * grid.block_warps() + id.warp;
        let mut wraps =
            Wraps { warp, lane: access.lane as usize % LANES, ptx_line, registers: FxHashMap::default(), found: None };
        let alone = Grid { selected: Some(&[cluster]), ..*grid };
        let options = Options { waiting: None, ..*options };
        // If the cluster cannot run on its own, the finding stays as it is.
        _ = grid
            .journal
            .with_old_contents(grid.global, || alone.run_and_undo(|grid| schedule::run(grid, &options, &mut wraps)));
        if let Some(Wrap { pc, operation, exact }) = wraps.found {
            finding.add_first_place(locations(grid.program, pc, Some(Role::Wrap)));
            finding.add_remark(Remark::Wrapped { operation, exact, wrapped: exact as i32 });
        }
    }
}
