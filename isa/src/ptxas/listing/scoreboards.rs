//! Scoreboards: the counters by which a warp waits for results whose latency varies.
//!
//! A warp has few of them. Where more results are in flight, some share a scoreboard, and a use of one then waits for
//! all that were asked for before that use.

use rustc_hash::FxHashMap;

use super::{Kind, MachineOp, Value};

/// The scoreboards that are left for results. Of a warp's six, the others guard operands and count copies.
const SCOREBOARDS: usize = 3;

/// The results in flight on one scoreboard.
struct Scoreboard {
    /// One result of each instruction.
    results: Vec<Value>,
    /// The index of the first instruction that uses any of them.
    awaited_at: usize,
}

/// Makes each instruction read the results that it waits for only because they share a scoreboard with its operands.
pub(super) fn share(code: &mut [MachineOp]) {
    let mut first_uses = FxHashMap::default();
    for (index, op) in code.iter().enumerate().rev().filter(|(_, op)| op.kind != Kind::Rename) {
        first_uses.extend(op.sources().map(|value| (value, index)));
    }
    let mut busy = Vec::<Scoreboard>::new();
    for (index, op) in code.iter_mut().enumerate() {
        for scoreboard in busy.extract_if(.., |scoreboard| scoreboard.awaited_at <= index) {
            op.reads.retain(|value| !scoreboard.results.contains(value));
            op.reads.extend(scoreboard.results);
        }
        let awaited_at = op.writes.iter().filter_map(|value| first_uses.get(value).copied()).min();
        let Some(awaited_at) = awaited_at.filter(|&at| at > index && op.kind.is_queued()) else { continue };
        let is_full = busy.len() == SCOREBOARDS;
        match busy.iter_mut().filter(|_| is_full).min_by_key(|scoreboard| scoreboard.awaited_at.abs_diff(awaited_at)) {
            Some(nearest) => {
                nearest.results.push(op.writes[0]);
                nearest.awaited_at = nearest.awaited_at.min(awaited_at);
            }
            None => busy.push(Scoreboard { results: vec![op.writes[0]], awaited_at }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::Cost;
    use crate::program::Pc;

    fn op(kind: Kind, reads: &[u32], writes: &[u32]) -> MachineOp {
        let [reads, writes] = [reads, writes].map(|numbers| numbers.iter().copied().map(Value).collect());
        let effect = Default::default();
        MachineOp {
            pc: Pc(0),
            kind,
            cost: Cost::FREE,
            guard: None,
            reads,
            writes,
            request: None,
            control: None,
            stall: 0.0,
            address: 0,
            effect,
        }
    }

    /// The loads that each use waits for, where all loads come first and are then used in their order.
    fn awaited(loads: u32) -> Vec<Vec<u32>> {
        let uses = (0..loads).map(|load| op(Kind::Either, &[load], &[]));
        let mut code: Vec<_> = (0..loads).map(|load| op(Kind::Load, &[], &[load])).chain(uses).collect();
        share(&mut code);
        code[loads as usize..].iter().map(|op| op.reads.iter().map(|value| value.0).collect()).collect()
    }

    #[test]
    fn loads_wait_for_each_other_only_when_scoreboards_run_out() {
        assert_eq!(awaited(3), [[0], [1], [2]]);
        assert_eq!(awaited(5), [&[0][..], &[1], &[2, 3, 4], &[3], &[4]]);
    }
}
