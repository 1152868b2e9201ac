//! The sentences for the hazards and the illegal operands of bulk copies, `wgmma` and clusters.

use super::hazards::{evidence_note, wait_note};
use super::{Words, block_name};
use crate::render::thousands;
use crate::report::detail::{
    AbsentPeer, AsyncHazard, AwaitedBy, GroupWait, IllegalOperand, MissingProxyFence, MissingWait, NamedAddress,
    RegisterHazard, SurplusBytes, Verb,
};

pub(super) fn unreachable_block(instruction: &str, rank: u32, blocks: u32) -> Words {
    if rank < blocks {
        return Words::new(format!("this {instruction} has an address in the block of rank {rank}, and can reach only its own"))
            .help("only loads, stores, atomics, arrivals and copies with `.shared::cluster` or a generic address reach other blocks");
    }
    Words::new(format!("this {instruction} goes to the block of rank {rank}, and the cluster has {blocks}"))
        .help("check the rank given to `mapa` or the mask of the multicast, and the launch's `cluster`")
}

pub(super) fn illegal_operand(instruction: &str, operand: &IllegalOperand) -> Words {
    match operand {
        IllegalOperand::TensorMap { why } => Words::new(format!("the tensor map of this copy is not valid: {why}"))
            .help("pass a map from `cuTensorMapEncodeTiled` or `[tensor_maps]`, or set all its fields with `tensormap.replace`"),
        IllegalOperand::TensorMapSpace { space } => Words::new(format!("the tensor map of this copy lies in {space} memory"))
            .help("declare the parameter `const __grid_constant__` and do not copy it, or keep the map in global memory"),
        IllegalOperand::Coordinates { why } => Words::new(format!("this {instruction} is illegal: {why}")),
        IllegalOperand::ReductionType { element } => {
            Words::new(format!("this reduction does not exist for a tensor map of {element}"))
        }
        IllegalOperand::CopySize { bytes } => Words::new(format!("this {instruction} has {bytes} bytes, which is no multiple of 16")),
        IllegalOperand::FillSize { bytes } => Words::new(format!("this {instruction} has {bytes} bytes, which is no multiple of 8")),
        IllegalOperand::Descriptor { of, bits, why } => {
            Words::new(format!("this {instruction} has an illegal descriptor of {of}: {why}")).note(format!("the descriptor is {bits:#x}"))
        }
        IllegalOperand::BarrierInOtherBlock => {
            Words::new(format!("the mbarrier of this {instruction} is not in the block that it writes to"))
                .help("map the address of the barrier with the same rank as that of the data")
        }
        IllegalOperand::RegisterCount { count, before } => {
            let way = if count < before { "inc" } else { "dec" };
            Words::new(format!("this setmaxnreg.{way} goes from {before} registers to {count}"))
        }
    }
}

/// The help for a wait that leaves a group in flight. `wait_group` is the instruction's name.
fn wait_help(wait_group: &str, group: u32, wait: Option<GroupWait>, before: &str) -> String {
    match wait {
        Some(wait) if group < wait.committed => {
            format!("wait with `{wait_group} {}` before {before}", wait.committed - 1 - group)
        }
        Some(_) => "a wait covers only what is committed: add the `commit_group` before it".into(),
        None => format!("commit it, and put a `{wait_group} 0` before {before}"),
    }
}

pub(super) fn async_hazard(hazard: &AsyncHazard) -> Words {
    let AsyncHazard { address, access, copy, awaited_by, group, missing, wait, evidence, .. } = hazard;
    let name = access.instruction;
    let operation = copy.instruction;
    let verb = |verb: Verb| if verb == Verb::Reads { "reads" } else { "writes" };
    let activity = if copy.verb == Verb::Reads { "reading" } else { "writing" };
    let in_flight =
        Words::new(format!("a {name} {} bytes that a {operation} may still be {activity}", verb(access.verb)));
    let wait_group = match awaited_by {
        AwaitedBy::ProductGroup => "wgmma.wait_group",
        AwaitedBy::BulkGroupRead => "cp.async.bulk.wait_group.read",
        _ => "cp.async.bulk.wait_group",
    };
    let words = match (missing, awaited_by) {
        (MissingWait::BarrierBeforeCopy, _) => {
            Words::new(format!("nothing orders this {operation} with another thread's {name}")).help(format!(
                "let the {name} wait for the {operation}, or else put a barrier or a wait for the stage between the two"
            ))
        }
        (_, AwaitedBy::Mbarrier { address, surplus }) => phase_hazard(in_flight, name, address, *group, *surplus),
        (_, AwaitedBy::TensorCoreCommit) => in_flight.help(format!(
            "hand these bytes on with a `tcgen05.commit` after the {operation}, in its thread, and wait for that mbarrier before the {name}"
        )),
        (MissingWait::BarrierAfterWait, _) => in_flight
            .help(format!("only the issuing thread's wait covers it: put a barrier after that, before the {name}")),
        _ if access.thread.warp == copy.thread.warp => {
            in_flight.help(wait_help(wait_group, *group, *wait, &format!("the {name}")))
        }
        _ => {
            let earlier = if wait.is_some_and(|wait| wait.pending > 0) { ", or release an earlier stage" } else { "" };
            in_flight.help(
                wait_help(wait_group, *group, *wait, "the arrival or the barrier that releases these bytes") + earlier,
            )
        }
    };
    let counted = match awaited_by {
        AwaitedBy::Mbarrier { address, .. } => format!("phase {group} of the mbarrier at {address}"),
        AwaitedBy::TensorCoreCommit => format!("the work of its commit {group}"),
        _ => format!("its group {group}"),
    };
    words
        .note(format!("the {operation} of {} {} {address} in {counted}, counting from 0", copy.thread, verb(copy.verb)))
        .notes(wait.map(wait_note))
        .notes(evidence.as_ref().map(evidence_note))
}

fn phase_hazard(
    in_flight: Words,
    name: &str,
    barrier: &NamedAddress,
    phase: u32,
    surplus: Option<SurplusBytes>,
) -> Words {
    let Some(surplus) = surplus else {
        return in_flight
            .help(format!("wait for the mbarrier at {barrier} with parity {} before the {name}", phase % 2));
    };
    let [expected, brought] = [surplus.expected, surplus.brought].map(|bytes| thousands(bytes.into()));
    Words::new(format!(
        "the mbarrier at {barrier} expects {expected} bytes, and the copies of this phase bring {brought}"
    ))
    .note(format!("so the phase completes early, and {}", in_flight.message))
    .help(format!("expect {brought} bytes: a box counts whole, filled elements too"))
}

pub(super) fn missing_proxy_fence(missing: &MissingProxyFence) -> Words {
    let MissingProxyFence { address, reader, writer, is_tensor_map } = missing;
    if *is_tensor_map {
        return Words::new("this tensor copy may use an old copy of a map that the kernel has changed")
            .note(format!("the map lies at {address}"))
            .help("after the change, acquire it with `fence.proxy.tensormap::generic.acquire.gpu [map], 128`");
    }
    Words::new(format!("this {reader} reads what a {writer} has written, with no proxy fence between them"))
        .note(format!("it reads {address} through the async proxy, which no barrier orders with ordinary writes"))
        .help(format!("put a `fence.proxy.async` after the {writer}, in each writing thread, before the barrier"))
}

pub(super) fn register_hazard(hazard: &RegisterHazard) -> Words {
    match *hazard {
        RegisterHazard::InFlight { reads_accumulator, group, wait } => {
            let what = if reads_accumulator { "reads an accumulator" } else { "overwrites a register of A" };
            Words::new(format!("this {what} of a wgmma that may still be in flight"))
                .note(format!("the wgmma is in group {group}, counting from 0"))
                .notes(wait.map(wait_note))
                .help(wait_help("wgmma.wait_group", group, wait, "this"))
        }
        RegisterHazard::Unfenced { is_accumulator } => {
            let registers = if is_accumulator { "its accumulators" } else { "its registers of A" };
            Words::new(format!("no wgmma.fence lies between this wgmma and the last write to {registers}"))
                .help("put a `wgmma.fence` before the first wgmma of each group, after the registers are set")
        }
    }
}

pub(super) fn absent_peer(AbsentPeer { instruction, address, peer, has_exited }: &AbsentPeer) -> Words {
    let state = if *has_exited { "may have exited" } else { "may not have started" };
    let help = match has_exited {
        true => "keep each block running until its peers are done with it: end the kernel with a `cluster.sync()`",
        false => "put a `cluster.sync()` before the first access to another block",
    };
    Words::new(format!("this {instruction} goes to the shared memory of a block that {state}"))
        .note(format!("it accesses {address} of {}", block_name(*peer)))
        .help(help)
}
