//! Pointers among the parameters. An `IMAD.WIDE` needs its base in registers, and `ptxas` loads it anew in each region.

use rustc_hash::FxHashMap;

use super::pressure::RegisterFile;
use super::{Kind, MachineOp, Pipe, UnscheduledListing, Value, ValueList};

pub(super) fn rematerialize(unscheduled: &mut UnscheduledListing) {
    let UnscheduledListing { regions, files, .. } = unscheduled;
    let is_pointer = |op: &&MachineOp| op.kind == Kind::Parameter && op.writes.len() == 2 && op.reads.is_empty();
    let loads = regions.iter().flat_map(|region| &region.code).filter(is_pointer);
    let loads: FxHashMap<Value, MachineOp> = loads.map(|op| (op.writes[0], op.clone())).collect();
    for region in regions {
        let mut copies = FxHashMap::<Value, ValueList>::default();
        for mut op in std::mem::take(&mut region.code) {
            let is_wide_product = op.kind == Kind::Compute(Pipe::Multiply) && op.writes.len() == 2;
            if let Some(load) = op.reads.iter().find_map(|value| loads.get(value)).filter(|_| is_wide_product) {
                let copy = copies.entry(load.writes[0]).or_insert_with(|| {
                    let writes: ValueList = (files.len() as u32..).take(2).map(Value).collect();
                    files.extend([RegisterFile::General; 2]);
                    region.code.push(MachineOp { pc: op.pc, writes: writes.clone(), ..load.clone() });
                    writes
                });
                op.reads.retain(|value| !load.writes.contains(value));
                op.reads.extend(copy.iter().copied());
            }
            region.code.push(op);
        }
    }
}
