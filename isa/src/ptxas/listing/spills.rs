//! The loads and stores of local memory with which `ptxas` makes a region fit its registers.

use super::{Kind, MachineOp, MemoryEffect, ValueList};
use crate::gpu::Speeds;

/// Spreads a reload for each register too many over the code, and a spill for every other. The rest are values that the
/// region only reads. Reloads come early enough for nothing to wait.
pub(super) fn insert(code: Vec<MachineOp>, excess: u32, speeds: &Speeds) -> Vec<MachineOp> {
    let computes = |op: &MachineOp| matches!(op.kind, Kind::Compute(_));
    let places = code.iter().filter(|op| computes(op)).count() as u32;
    let reloads = excess.min(places);
    let mut result = Vec::new();
    let mut passed = 0;
    for op in code {
        let number = |passed: u32| passed * reloads / places.max(1);
        let is_due = computes(&op) && number(passed + 1) > number(passed);
        passed += u32::from(computes(&op));
        if is_due {
            let access = |kind| MachineOp {
                kind,
                cost: speeds.logic,
                guard: None,
                reads: ValueList::new(),
                writes: ValueList::new(),
                request: None,
                effect: MemoryEffect::default(),
                ..op.clone()
            };
            result.extend((number(passed) % 2 == 0).then(|| access(Kind::Store)));
            result.push(access(Kind::Load));
        }
        result.push(op);
    }
    result
}
