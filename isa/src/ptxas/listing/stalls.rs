//! Stall counts: how a warp waits for results whose latency is fixed.
//!
//! The hardware does not track those. `ptxas` counts the cycles as if the warp never waited for anything else, and
//! makes the instruction before a use stall for the rest. So time that a warp loses in between is not made up.

use rustc_hash::FxHashMap;

use super::{Kind, MachineOp, Pipe, Value};
use crate::gpu::Speeds;

fn has_fixed_latency(op: &MachineOp) -> bool {
    matches!(op.kind, Kind::Either | Kind::Compute(_)) && op.kind != Kind::Compute(Pipe::Special)
}

/// Sets the [`MachineOp::stall`] of each instruction of a region.
pub(super) fn assign(code: &mut [MachineOp], speeds: &Speeds) {
    // For each value, when it is ready and what has computed it.
    let mut results = FxHashMap::<Value, (f32, Kind)>::default();
    let mut pipes_free_at = [0f32; Pipe::COUNT];
    let mut previous = None::<(&mut f32, f32)>;
    let mut now = 0f32;
    for op in code.iter_mut().filter(|op| op.kind != Kind::Rename) {
        for value in op.sources() {
            let Some(&(ready_at, kind)) = results.get(&value) else { continue };
            let crossing = if kind == op.kind { 0.0 } else { speeds.crossing };
            now = now.max(ready_at + crossing + if op.guard == Some(value) { speeds.guard } else { 0.0 });
        }
        if has_fixed_latency(op) {
            if let Kind::Compute(pipe) = op.kind {
                now = now.max(pipes_free_at[pipe as usize]);
                pipes_free_at[pipe as usize] = now + op.cost.interval;
            }
            results.extend(op.writes.iter().map(|&value| (value, (now + op.cost.latency, op.kind))));
        }
        let instructions = op.instructions();
        if let Some((stall, issued)) = previous.replace((&mut op.stall, now)) {
            *stall = now - issued;
        }
        now += instructions as f32;
    }
}
