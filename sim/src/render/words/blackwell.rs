//! The sentences for the faults and the hazards in tensor memory.

use super::Words;
use crate::report::detail::{MissingTensorOrder, TensorMemoryHazard, TensorMemoryMisuse, TensorMemoryUse};

fn range([first, last]: [u32; 2]) -> String {
    if first == last { first.to_string() } else { format!("{first}-{last}") }
}

fn allocated_note(allocated: &[[u32; 2]]) -> String {
    match allocated {
        [] => "the block has no columns allocated".into(),
        runs => {
            format!("the block has columns {} allocated", Vec::from_iter(runs.iter().copied().map(range)).join(", "))
        }
    }
}

pub(super) fn misuse(instruction: &str, misuse: &TensorMemoryMisuse) -> Words {
    match misuse {
        TensorMemoryMisuse::NotAllocated { columns, allocated, are_freed } => {
            let state = if *are_freed { "have been freed" } else { "are not allocated" };
            Words::new(format!("this {instruction} uses columns of tensor memory that {state}"))
                .note(format!("it uses columns {}, and {}", range(*columns), allocated_note(allocated)))
                .help(if *are_freed {
                    "free them only after a barrier of all warps that use them"
                } else {
                    "allocate enough columns for all accumulators, operands and scales, and count from the address that \
                     `tcgen05.alloc` has stored"
                })
        }
        TensorMemoryMisuse::OutsideQuarter { lanes, warp } => {
            let first = warp % 4 * 32;
            Words::new(format!("this {instruction} asks for lanes of tensor memory that its warp cannot reach"))
                .note(format!("it asks for lanes {}, and warp {warp} has lanes {}", range(*lanes), range([first, first + 31])))
                .help("a warp's index in its block decides: add `(warp % 4 * 32) << 16` to the address, and take its rows to match")
        }
        TensorMemoryMisuse::FirstLane { lane, allowed } => {
            Words::new(format!("an address of this {instruction} starts at lane {lane} of tensor memory"))
                .note(format!("it can start at {}", Vec::from_iter(allowed.iter().map(u32::to_string)).join(" or ")))
                .help("an address has its lane in bits 16 to 31, and its column below")
        }
        TensorMemoryMisuse::AddressesDiffer { addresses: [first, other] } => {
            Words::new(format!("the threads of a warp give this {instruction} different addresses"))
                .note(format!("one has {first}, and another {other}"))
                .help("give all 32 threads the address of the warp's first lane: the shape finds each thread's own")
        }
        TensorMemoryMisuse::Count { count } => Words::new(format!("this {instruction} is for {count} columns"))
            .help("the number of columns must be 32, 64, 128, 256 or 512"),
        TensorMemoryMisuse::Exhausted { count, allocated } => Words::new(format!(
            "this {instruction} waits for ever for {count} columns of tensor memory"
        ))
        .note(format!("{}, of 512", allocated_note(allocated)))
        .help(
            "each warp that executes it gets columns of its own: let only one do so, and free what is no longer used",
        ),
        TensorMemoryMisuse::AfterRelinquish => {
            Words::new(format!("this {instruction} comes after the block has given up its right to allocate"))
                .help("put the `tcgen05.relinquish_alloc_permit` after the last allocation")
        }
        TensorMemoryMisuse::NotFreed { allocated } => Words::new("the block exits without freeing this tensor memory")
            .note(allocated_note(allocated))
            .help("on every way out, let one warp execute `tcgen05.dealloc` with the same number of columns"),
        TensorMemoryMisuse::NoPair { blocks } => Words::new(format!("this {instruction} needs a pair of blocks"))
            .note(format!("it has `.cta_group::2`, and the size of the cluster is {blocks}"))
            .help("launch clusters with an even number of blocks"),
    }
}

fn verb(usage: &TensorMemoryUse) -> &'static str {
    match (usage.instruction, usage.writes) {
        ("tcgen05.dealloc", _) => "frees",
        (_, true) => "writes",
        (_, false) => "reads",
    }
}

pub(super) fn hazard(
    TensorMemoryHazard { uses: [earlier, later], column, lanes, missing }: &TensorMemoryHazard,
) -> Words {
    let (first, second) = (earlier.instruction, later.instruction);
    let activity = if earlier.writes { "writing" } else { "reading" };
    let overlap = format!("a {second} {} tensor memory that a {first} may still be {activity}", verb(later));
    let words = match missing {
        MissingTensorOrder::Synchronization => {
            Words::new(format!("nothing orders a {second} with another warp's {first} of the same tensor memory")).help(format!(
                "if the {second} is meant to come first, let the {first} wait for it; else let the {second} wait at an mbarrier \
                 or a barrier that the other warp arrives at after its `tcgen05.wait`"
            ))
        }
        MissingTensorOrder::Commit { mbarrier: Some(mbarrier) } => {
            let otherwise = format!("; if the {second} is meant to come first, let the {first} wait for it instead");
            let otherwise = if earlier.thread.warp == later.thread.warp || second == "tcgen05.dealloc" { "" } else { &otherwise };
            Words::new(overlap).help(format!("wait for the mbarrier at {mbarrier}, which its commit arrives at, before the {second}{otherwise}"))
        }
        MissingTensorOrder::Commit { mbarrier: None } => Words::new(overlap).help(format!(
            "follow the {first} with a `tcgen05.commit` in the same thread, and wait for that mbarrier before the {second}"
        )),
        MissingTensorOrder::Wait { are_values_used } => {
            let wait = if earlier.writes { "st" } else { "ld" };
            let is_own = earlier.thread.warp == later.thread.warp;
            let before = if is_own { &format!("the {second}") } else { "the arrival or the barrier that hands these columns on" };
            let excuse = "this is only a warning, since its values are used before that; a compiler may move such a use";
            Words::new(overlap)
                .notes(are_values_used.then(|| excuse.into()))
                .help(format!("put a `tcgen05.wait::{wait}` after the {first}, before {before}"))
        }
        &MissingTensorOrder::Fence { is_before, is_consistent } => {
            let (fence, place) = match is_before {
                true => ("before", format!("after the {first} and its wait, before the arrival or the barrier")),
                false => ("after", format!("after the wait or the barrier, before the {second}")),
            };
            let excuse = "this is only a warning, since the first is complete, and the kernel never has this fence";
            Words::new(format!("no tcgen05.fence lies {fence} the synchronisation between a {first} and another warp's {second}"))
                .notes(is_consistent.then(|| excuse.into()))
                .help(format!("put a `tcgen05.fence::{fence}_thread_sync` {place}"))
        }
    };
    let [of_first, of_second] = [earlier, later].map(|usage| format!("{} {}", usage.thread.warp, verb(usage)));
    words.note(format!("{of_first} and {of_second} column {column} of lanes {}", range(*lanes)))
}
