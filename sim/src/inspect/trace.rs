//! From a stored element back to the `mma`s that made it.

use std::collections::BTreeMap;

use lanescope_isa::op::Op;

use super::{Departure, Holder, Inspector, Step, Value};
use crate::checks::fragments::{ExecutedMma, Sum};
use crate::detail::{InstructionAt, WarpId};
use crate::events::{MemoryAccess, Site};
use crate::report::locations;
use crate::shadow::origins::{OriginDomain, Place};

impl Inspector<'_> {
    /// A lane's store of the element, which lies `offset` bytes into what the lane writes.
    pub(super) fn departure(
        &mut self,
        site: Site,
        access: &MemoryAccess,
        lane: usize,
        offset: usize,
        tensor: usize,
    ) -> Departure {
        let context = self.shadow.domain.rules.context;
        let grid = context.grid;
        let shape = &context.shapes.0[tensor];
        let bytes = (shape.element_bits as usize / 8).min(access.bytes - offset).min(8);
        let origin = self.shadow.stored(site, access)[lane][offset];
        let OriginDomain { origins, rules, .. } = &self.shadow.domain;
        let op = &site.instruction.op;
        let name = rules.describe(origins, &rules.current_names(), &[origin]);
        let value = match access.data {
            Some(data) => {
                let bits = (data(lane) >> (8 * offset)) as u64 & u64::MAX >> (64 - 8 * bytes);
                Value::new(bits, 8 * bytes as u32, shape.ty, name)
            }
            None => Value { bits: String::new(), number: None, origin: name },
        };

        let mut way = Vec::new();
        let mut parts = op.data_flow().packing().into_iter().flat_map(|packing| access.parts(packing));
        let source =
            parts.find(|part| (part.in_memory..part.in_memory + part.bytes).contains(&offset)).and_then(|part| {
                let register = origins.register(site.warp, *site.instruction.operands().data.get(part.register)?);
                Some(register.number(8 * (part.in_register + offset - part.in_memory) as u8, 8).0)
            });
        if let Some((source, load)) = source.and_then(|source| Some((source, origins.load(source)?))) {
            way.push(InstructionAt::new(grid.program, load).to_string());
            if let Some(read) = origins.shared_read(source, lane) {
                way.push(grid.shared_address(read.address).to_string());
                let is_still_there = origins.shared.get(read.address).bare() == origin.bare();
                let writer = origins.shared.writer(read.address).filter(|_| is_still_there);
                way.extend(writer.map(|writer| writer.step(grid, site.cluster).to_string()));
            }
        }
        let (steps, omitted) = match origin.place() {
            Place::Result { index, lane, value } => {
                let sum = &rules.values.sums[index];
                self.steps(sum, sum.coordinates(lane, value))
            }
            _ => Default::default(),
        };
        let WarpId { block, warp } = grid.warp_id(site.cluster, site.warp);
        let locations = locations(grid.program, site.pc, None);
        Departure { op: op.name(), locations, block, warp, lane, value, way, steps, omitted }
    }

    fn steps(&self, sum: &Sum, position: [usize; 2]) -> (Vec<Step>, u64) {
        let mut all = BTreeMap::new();
        let mut open = Vec::from_iter(&sum.history);
        let mut omitted = 0;
        while let Some(step) = open.pop() {
            if all.insert(step.number, step).is_none() {
                open.extend(&step.earlier);
                omitted += u64::from(step.depth - 1 - step.earlier.iter().map(|step| step.depth).max().unwrap_or(0));
            }
        }
        (all.into_values().filter_map(|step| self.step(step, position)).collect(), omitted)
    }

    fn step(&self, step: &ExecutedMma, rows: [usize; 2]) -> Option<Step> {
        let program = self.shadow.domain.origins.program;
        let Op::Mma(mma) = &program[step.pc].op else { return None };
        if (0..2).any(|side| rows[side] >= mma.matrices()[side].rows) {
            return None;
        }
        let names = self.shadow.domain.rules.current_names();
        let elements = [0, 1].map(|side| {
            let (points, blank) = &step.operands[side];
            names.name(points.rows().nth(rows[side]).unwrap_or_default(), *blank)
        });
        let holders = [0, 1].map(|side| {
            let matrix = mma.matrices()[side];
            (0..matrix.columns).map(|slot| Holder::of(matrix, rows[side] * matrix.columns + slot)).collect()
        });
        let result = Holder::of(mma.matrices()[3], rows[0] * mma.matrices()[3].columns + rows[1]);
        Some(Step {
            locations: locations(program, step.pc, None),
            warp: step.warp % self.grid().block_warps(),
            result,
            elements,
            holders,
        })
    }
}
