//! From a stored element back to the `mma`s that made it.

use std::collections::BTreeMap;

use lanescope_isa::op::Op;

use super::{Departure, Holder, Inspector, Step, Value};
use crate::checks::fragments::origins::{self, Place, Sum};
use crate::detail::{InstructionAt, WarpId};
use crate::events::{MemoryAccess, Site};
use crate::report::locations;

impl Inspector<'_> {
    /// The element lies `offset` bytes into what the lane writes.
    pub(super) fn departure(
        &mut self,
        site: Site,
        access: &MemoryAccess,
        lane: usize,
        offset: usize,
        tensor: usize,
    ) -> Departure {
        let (grid, info) = (self.shadow.domain.context.grid, &self.shadow.domain.context.tensor_table.infos[tensor]);
        let bytes = info.element_bytes().min(access.bytes - offset);
        let origin = self.shadow.stored(site, access)[lane][offset + bytes - 1];
        let (origins, op) = (&self.shadow.domain.origins, &site.instruction.op);
        let value = match access.data {
            Some(data) => {
                let bits = (data(lane) >> (8 * offset)) as u64 & u64::MAX >> (64 - 8 * bytes);
                Value::new(bits, 8 * bytes as u32, info.tensor.ty, origins.describe(&[origin]))
            }
            None => Value { bits: String::new(), number: None, origin: origins.describe(&[origin]) },
        };

        let mut way = Vec::new();
        let parts = op.data_flow().packing().map(|packing| access.parts(packing));
        let part =
            parts.into_iter().flatten().find(|part| (part.in_memory..part.in_memory + part.bytes).contains(&offset));
        let via =
            part.and_then(|part| origins.held(site.warp, *site.instruction.operands().data.get(part.register)?).via());
        if let Some((part, via)) = part.zip(via).filter(|(_, via)| !matches!(grid.program[via.pc].op, Op::Compute(_))) {
            way.push(InstructionAt::new(grid.program, via.pc).to_string());
            if let Some((address, _)) = via.source(grid.program, lane, part.in_register + offset - part.in_memory) {
                way.push(grid.shared_address(address).to_string());
                let is_still_there = origins.shared.get(address).bare() == origin.bare();
                way.extend(
                    origins
                        .shared
                        .writer(address)
                        .filter(|_| is_still_there)
                        .map(|writer| writer.step(grid, site.cluster).to_string()),
                );
            }
        }
        let (steps, omitted) = match origin.place() {
            Place::Result { sum, row, column } => self.steps(origins.sums.get(sum), [row, column]),
            _ => Default::default(),
        };
        let WarpId { block, warp } = grid.warp_id(site.cluster, site.warp);
        let locations = locations(grid.program, site.pc, None);
        Departure { op: op.name(), locations, block, warp, lane, value, way, steps, omitted }
    }

    fn steps(&self, sum: &Sum, position: [usize; 2]) -> (Vec<Step>, u64) {
        let (mut all, mut open, mut omitted) = (BTreeMap::new(), Vec::from_iter(&sum.history), 0);
        while let Some(step) = open.pop() {
            if all.insert(step.number, step).is_none() {
                open.extend(&step.earlier);
                omitted += u64::from(step.depth - 1 - step.earlier.iter().map(|step| step.depth).max().unwrap_or(0));
            }
        }
        (all.into_values().filter_map(|step| self.step(sum, step, position)).collect(), omitted)
    }

    fn step(&self, sum: &Sum, step: &origins::ExecutedMma, position: [usize; 2]) -> Option<Step> {
        let (program, tensor_table) = (self.shadow.domain.origins.program, self.shadow.domain.origins.tensor_table);
        let Op::Mma(mma) = &program[step.pc].op else { return None };
        // Partial sums that were added may have had their lines in other orders.
        let row = |side: usize| {
            let lines =
                step.operands[side].reading.as_ref().and_then(|reading| reading.lines.as_deref()).unwrap_or_default();
            let line = sum.frame().line(side, position[side]).filter(|line| lines.get(position[side]) != Some(line));
            let moved =
                line.filter(|_| sum.history.len() > 1).and_then(|line| lines.iter().position(|&own| own == line));
            Some(moved.unwrap_or(position[side])).filter(|&row| row < mma.matrices()[side].rows)
        };
        let rows = [row(0)?, row(1)?];
        let elements = [0, 1].map(|side| {
            let operand = &step.operands[side];
            tensor_table.name(operand.grid().rows().nth(rows[side]).unwrap_or_default(), operand.blank())
        });
        let holders = [0, 1].map(|side| {
            let matrix = mma.matrices()[side];
            (0..matrix.columns).map(|slot| Holder::of(matrix, rows[side] * matrix.columns + slot)).collect()
        });
        let result = Holder::of(mma.matrices()[3], rows[0] * mma.matrices()[3].columns + rows[1]);
        Some(Step {
            locations: locations(program, step.pc, None),
            warp: step.warp % self.shadow.domain.context.grid.block_warps(),
            result,
            elements,
            holders,
        })
    }
}
