//! The phrases of an element's account.

use crate::render::{counted, thousands};
use crate::report::why::{Decider, Decision, Stage, Why};

/// The most kinds of operation that are named for a line.
const MAX_OPERATIONS: usize = 3;
/// The operations that only move data. They are named only for a line that does nothing else.
const MOVES: [&str; 7] = ["load", "store", "cp.async", "tensor copy", "ldmatrix", "stmatrix", "bit operation"];

pub(crate) fn headline(Why { element, value, writer, .. }: &Why) -> String {
    match writer {
        Some(thread) => format!("{element} is {value}, written by {}, lane {}", thread.warp, thread.lane),
        None => format!("{element} is {value}, as before the launch: nothing has written it"),
    }
}

/// Such as `mma ×64 → 1.25`, or `K[0..6, :] → -2.1 … 1.9`.
pub(crate) fn stage(Stage { operations, range, inputs, .. }: &Stage) -> String {
    let does_more = !inputs.is_empty() || operations.iter().any(|(name, _)| !MOVES.contains(name));
    let shown = operations.iter().filter(|(name, _)| !does_more || !MOVES.contains(name)).take(MAX_OPERATIONS);
    let operation =
        |&(name, count): &(&str, u64)| if count == 1 { name.into() } else { format!("{name} ×{}", thousands(count)) };
    let parts: Vec<_> = inputs.iter().map(ToString::to_string).chain(shown.map(operation)).collect();
    parts.join(", ") + &if range.is_empty() { String::new() } else { format!(" → {}", range.join(" … ")) }
}

pub(crate) fn decision(Decision { decider, condition, .. }: &Decision) -> String {
    let what = match *decider {
        Decider::Mask { passed, replaced: 0 } => format!("passes {}", counted(passed, "value")),
        Decider::Mask { passed, replaced } => {
            format!("passes {}, and replaces {}", counted(passed, "value"), thousands(replaced))
        }
        Decider::Loop { turns } => format!("loops {}, as compiled", counted(turns, "time")),
        Decider::Branch => "branches".into(),
    };
    what + &condition.as_ref().map(|at| format!(", by the test at {}", at.short_name())).unwrap_or_default()
}
