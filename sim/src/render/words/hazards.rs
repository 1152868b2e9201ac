//! The sentences for races, missing waits, and reads of what nothing wrote.

use lanescope_isa::Language;

use super::{Words, block_name};
use crate::render::counted;
use crate::report::detail::{
    AsyncHazard, Effect, Evidence, GroupWait, MissingOrder, MissingWait, Race, UninitializedRead, UnwrittenSource, Verb,
};

pub(super) fn evidence_note(evidence: &Evidence) -> String {
    match evidence {
        Evidence::ValueIsUsed { effect, at } => {
            let what = match effect {
                Effect::Output { address } => address.to_string(),
                Effect::Print => "what is printed".into(),
                Effect::Address { .. } => "an address".into(),
                Effect::Branch => "a branch".into(),
            };
            let place = at.place();
            format!("the value that is read reaches {what}, at {place}")
        }
        Evidence::EqualByChance => "their values are equal on these inputs, but come from different elements".into(),
    }
}

pub(super) fn race(race: &Race, language: Language) -> Words {
    let Race { address, accesses: [this, other], missing, .. } = race;
    let memory = address.variable().map_or_else(|| address.to_string(), String::from);
    let threads = [this.thread, other.thread];
    let (unit, [a, b]) = if this.thread.warp.block != other.thread.warp.block {
        ("block", threads.map(|thread| block_name(thread.warp.block)))
    } else {
        (if this.thread.warp != other.thread.warp { "warp" } else { "lane" }, threads.map(|thread| thread.to_string()))
    };
    let words = if *missing == MissingOrder::Coherence {
        Words::new(format!(
            "this {} reads `{memory}` through the read-only cache, and the kernel writes it",
            this.instruction
        ))
        .note(format!("{b} writes {address}, and no barrier makes the `ld.global.nc` of {a} see that"))
    } else {
        let what = if this.verb != Verb::Reads && other.verb != Verb::Reads { "both write" } else { "both touch" };
        let why = if *missing == MissingOrder::Scope {
            "the scope of one leaves out the other"
        } else {
            "nothing orders them"
        };
        Words::new(format!("this {} races with another {unit}'s {} on `{memory}`", this.instruction, other.instruction))
            .note(format!("{a} and {b} {what} {address}, and {why}"))
    };
    let triton_help = if language == Language::Triton { triton_race_help(race) } else { None };
    words.notes(race.evidence.as_ref().map(evidence_note)).help(triton_help.unwrap_or_else(|| cuda_race_help(race)))
}

/// The help in Triton's terms, or `None` where Triton has none of its own.
fn triton_race_help(race: &Race) -> Option<&'static str> {
    let [this, other] = &race.accesses;
    Some(match race.missing {
        MissingOrder::Coherence => return None,
        MissingOrder::Scope => "use `scope=\"gpu\"`, since `\"cta\"` covers only one program",
        MissingOrder::Acquire => "give the atomic that is waited for `sem=\"acquire\"`",
        MissingOrder::Release if follows_copy(race) => return None,
        MissingOrder::Release => "put the access, and a `tl.debug_barrier()`, before the atomic that releases it",
        MissingOrder::Synchronization if this.thread.warp.block != other.thread.warp.block => {
            "give each program its own elements, or combine them with `tl.atomic_add` or under a lock"
        }
        MissingOrder::Synchronization if this.ptx_line == other.ptx_line => {
            "give each element of the tile an address of its own"
        }
        MissingOrder::Synchronization if overwrites_output(race) => {
            "check the offsets and the masks of both stores: ordering them would only decide which value is lost"
        }
        MissingOrder::Synchronization => "put a `tl.debug_barrier()` between the two",
    })
}

/// Whether both accesses are plain stores to global memory.
fn overwrites_output(race: &Race) -> bool {
    !race.is_in_shared_memory
        && race.accesses.iter().all(|access| access.verb == Verb::Writes && access.instruction == "store")
}

fn follows_copy(race: &Race) -> bool {
    race.accesses.iter().any(|access| access.ran_first && access.is_asynchronous)
}

fn cuda_race_help(race: &Race) -> &'static str {
    let [this, other] = &race.accesses;
    let is_volatile = this.is_volatile || other.is_volatile;
    match race.missing {
        MissingOrder::Coherence => {
            "read it with a plain load: `__ldg` and `const __restrict__` promise that the kernel never writes the data"
        }
        MissingOrder::Scope => {
            "give both the scope of the device, since a narrower one does not include all other blocks"
        }
        MissingOrder::Acquire => {
            "the flag is seen but not acquired: put a `__threadfence()` after the wait, or make that read an acquire"
        }
        MissingOrder::Release if follows_copy(race) => {
            "the copy is still in flight: wait for it with its `wait_group` before the `__threadfence()`"
        }
        MissingOrder::Release => {
            "the access comes after its block's last fence: move it, and a barrier, before the `__threadfence()`"
        }
        MissingOrder::Synchronization if race.is_between_clusters && this.verb != Verb::Reads => {
            "give each block its own elements, combine them with atomics, or take a lock with `__threadfence()` after \
             its acquisition and before its release"
        }
        MissingOrder::Synchronization if race.is_between_clusters => {
            "the writer needs `__threadfence()` and then an atomic, and the reader has to wait for that and then fence \
             too; or use a second launch"
        }
        MissingOrder::Synchronization if this.ptx_line == other.ptx_line => {
            "give each thread its own address, let only one write, or use an atomic"
        }
        MissingOrder::Synchronization if overwrites_output(race) => {
            "check the index of each store, since two threads have the same element: ordering them would only decide \
             which value is lost"
        }
        MissingOrder::Synchronization if this.thread.warp.block != other.thread.warp.block => {
            "put a `cluster.sync()` between the two; a `.relaxed` arrival orders nothing"
        }
        MissingOrder::Synchronization => match (this.thread.warp != other.thread.warp, is_volatile) {
            (true, false) => "put a `__syncthreads()` between the two",
            (true, true) => "put a `__syncthreads()` between the two; `volatile` orders nothing",
            (false, false) => "put a `__syncwarp()` between the two; the lanes of a warp need not run in step",
            (false, true) => {
                "put a `__syncwarp()` between the two; `volatile` does not keep the lanes of a warp in step"
            }
        },
    }
}

pub(super) fn wait_note(GroupWait { committed, pending }: GroupWait) -> String {
    let in_flight = match committed.saturating_sub(pending)..committed {
        groups if groups.is_empty() => "no group".into(),
        groups if groups.len() == 1 => format!("group {}", groups.start),
        groups => format!("groups {}-{}", groups.start, groups.end - 1),
    };
    let committed = counted(committed.into(), "group");
    format!("at the wait it has committed {committed}, and `wait_group {pending}` leaves {in_flight} in flight")
}

pub(super) fn async_hazard(hazard: &AsyncHazard) -> Words {
    let AsyncHazard { address, access, copy, source, group, has_commit, missing, wait, evidence, .. } = hazard;
    let name = access.instruction;
    let copy_name = copy.instruction;
    let verb = if access.verb == Verb::Reads { "reads" } else { "writes" };
    let too_early = Words::new(format!("this {name} {verb} bytes whose {copy_name} may still be in flight"));
    let words = match (missing, wait) {
        (MissingWait::LowerCount, Some(wait)) => {
            let needed = wait.committed - 1 - group;
            let more = counted((wait.pending - needed).into(), "more group");
            too_early.help(format!(
                "wait with `cp.async.wait_group {needed}`, or commit {more} before the wait, even if empty"
            ))
        }
        (MissingWait::Commit, _) => {
            too_early.help("a wait covers only committed copies: add `cp.async.commit_group` after the copy")
        }
        (MissingWait::Wait | MissingWait::LowerCount | MissingWait::Phase, _) => {
            let barrier =
                if copy.thread == access.thread && name != "ldmatrix" { "" } else { " and a `__syncthreads()`" };
            let commit = if *has_commit { "" } else { "end the copy's group with `cp.async.commit_group`, and " };
            too_early.help(format!("{commit}put a `cp.async.wait_group`{barrier} before the {name}"))
        }
        (MissingWait::BarrierAfterWait, _) => {
            Words::new(format!("this {name} does not wait for another thread's {copy_name}")).help(format!(
                "a wait covers only its own thread's copies: put a `__syncthreads()` after the wait, before the {name}"
            ))
        }
        (MissingWait::BarrierBeforeCopy, _) => {
            Words::new(format!("this {copy_name} may overwrite bytes before another thread's {name} is done with them"))
                .help(format!("put a `__syncthreads()` between the {name} and the copy, or copy into another stage"))
        }
    };
    let what = match source {
        _ if copy.verb == Verb::Reads => format!("from {address}"),
        Some(source) => format!("{source} to {address}"),
        None => format!("to {address}"),
    };
    let copy_note = match missing {
        MissingWait::Commit => format!("{} copies {what}, and has committed no group since", copy.thread),
        _ => format!("{} copies {what} in its group {group}, counting from 0", copy.thread),
    };
    words.note(copy_note).notes(wait.map(wait_note)).notes(evidence.as_ref().map(evidence_note))
}

pub(super) fn uninitialized_read(read: &UninitializedRead) -> Words {
    let (what, place, help) = match &read.source {
        UnwrittenSource::Shared { address } => (
            "shared memory that nothing wrote",
            format!("nothing in the block has written {address}"),
            "write these bytes first, with zeros where there is no data (`cp.async` does that with a source size of 0), \
             or keep what comes of them from being used",
        ),
        UnwrittenSource::Global { address } => (
            "global memory that nothing wrote",
            format!("nothing has written {address} since it was allocated"),
            "fill it before the launch: neither `cudaMalloc` nor `torch.empty` clears memory",
        ),
        UnwrittenSource::TensorMemory { lane, column } => (
            "tensor memory that nothing wrote",
            format!("nothing in the block has written lane {lane}, column {column}"),
            "check the address, and that a load waits for its product's commit; an accumulator's first `tcgen05.mma` needs a false `enable-input-d`",
        ),
        UnwrittenSource::Local { offset } => (
            "local memory that nothing wrote",
            format!("the thread has not written byte {offset} of its stack"),
            "initialise the array or the struct",
        ),
        UnwrittenSource::AbsentLane { lane } => (
            "a lane that does not take part in it",
            format!("lane {lane} is not in the mask or has exited, so the value is undefined"),
            "use the value only where its lane takes part, or keep all lanes running and give the idle ones a neutral value",
        ),
        UnwrittenSource::Register => (
            "a register that nothing wrote",
            "the thread has taken a branch on which the register is never set".into(),
            "give the variable a value where it is declared",
        ),
    };
    let (harm, fact) = match &read.effect {
        Effect::Output { address } => ("an output", format!("{address} depends on it")),
        Effect::Print => ("an output", "what it prints depends on it".into()),
        Effect::Address { instruction } => ("an address", format!("the address of the {instruction} depends on it")),
        Effect::Branch => ("a branch", "which way the thread goes depends on it".into()),
    };
    Words::new(format!("this {} reads {what}, and that reaches {harm}", read.instruction))
        .note(place)
        .note(format!("in {}, {fact}", read.thread))
        .help(help)
}
