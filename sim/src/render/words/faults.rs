//! The sentences for bad addresses and broken synchronisation.

use super::Words;
use crate::render::counted;
use crate::report::detail::{BadAccess, Bounds, DivergentSync, MbarrierMisuse, Memory};

const MAKE_UNIFORM: &str =
    "make the condition around it the same for all lanes of a warp, and guard the loads and stores instead";

fn verb(access: &BadAccess) -> &'static str {
    if access.writes { "writes" } else { "reads" }
}

fn memory_name(bounds: &Bounds) -> String {
    match &bounds.memory {
        Memory::Allocation { name, .. } | Memory::Variable { name } => format!("`{name}`"),
        Memory::LocalArray => "a local array".into(),
        Memory::DynamicShared => "dynamic shared memory".into(),
        Memory::Parameters => "the kernel's parameters".into(),
        Memory::AllShared { .. } | Memory::Space => format!("{} memory", bounds.space),
    }
}

/// `lane 3 reads 4 bytes at 0x40c, byte 12 of `tile`: tile+0xc`
fn lane_note(access: &BadAccess) -> String {
    let BadAccess { lane, address, bytes, bounds, .. } = access;
    let mut note = format!("lane {lane} {} {} at {address:#x}", verb(access), counted((*bytes).into(), "byte"));
    if let Some(bounds) = bounds {
        note += &format!(", byte {} of {}", bounds.offset, memory_name(bounds));
        if let Some(name) = &bounds.name {
            note += &format!(": {name}");
        }
    }
    note
}

fn other_lanes_note(access: &BadAccess) -> Option<String> {
    (access.other_lanes.0 != 0).then(|| format!("likewise {}", access.other_lanes.as_lanes()))
}

fn extent_note(bounds: &Bounds) -> String {
    if let Some(view) = &bounds.view {
        return format!("`{}` has the shape {:?} and the strides {:?}", view.name, view.shape, view.strides);
    }
    let size = format!("{} has {} bytes", memory_name(bounds), bounds.bytes);
    match (&bounds.shape, &bounds.memory) {
        (Some(shape), _) => format!("{size}, in the shape {shape:?}"),
        (_, Memory::DynamicShared) => format!("{size}, which is the launch's `shared`"),
        (_, Memory::AllShared { dynamic_bytes }) => {
            format!("{size}, {dynamic_bytes} of them from the launch's `shared`")
        }
        _ => size,
    }
}

/// Where a bad address lies, and the help.
fn place_and_help(access: &BadAccess) -> (String, &'static str) {
    let Some(bounds) = &access.bounds else {
        let place =
            if access.address < 1 << 32 { "through a null or truncated pointer" } else { "outside every buffer" };
        return (place.into(), "check that the pointer is an argument that names a buffer, and is of this state space");
    };
    let name = memory_name(bounds);
    if !bounds.is_permitted {
        return (format!("{name}, which it cannot"), "check the state space of the pointer");
    }
    if let Some(view) = &bounds.view {
        let help = "guard the access with the view's extents, and step by its strides";
        return (format!("outside the elements of `{}`", view.name), help);
    }
    let help = match bounds.memory {
        Memory::DynamicShared | Memory::AllShared { .. } => {
            "check the index, and that the launch's `shared` covers all the dynamic shared memory in use"
        }
        Memory::Allocation { is_freed: true, .. } => {
            "keep the memory until the last launch that uses it, also through a graph, has ended"
        }
        Memory::Allocation { .. } => {
            "guard the access with the buffer's extent, or check the buffer's shape in the launch"
        }
        _ => "check the index",
    };
    (format!("{} of {name}", if bounds.offset < 0 { "before the start" } else { "past the end" }), help)
}

pub(super) fn out_of_bounds(access: &BadAccess) -> Words {
    let (place, help) = place_and_help(access);
    Words::new(format!("this {} {} {place}", access.instruction, verb(access)))
        .note(lane_note(access))
        .notes(access.bounds.as_deref().map(extent_note))
        .notes(other_lanes_note(access))
        .help(help)
}

pub(super) fn misaligned(alignment: u32, access: &BadAccess) -> Words {
    Words::new(format!("this {} needs an address that is a multiple of {alignment}", access.instruction))
        .note(lane_note(access))
        .notes(other_lanes_note(access))
        .help(match (access.instruction, alignment) {
            ("tensor copy", 64) => "align the tensor map to 64 bytes",
            ("tensor copy", _) => "align the tile in shared memory to 128 bytes, and to 1,024 if it is swizzled",
            ("bulk copy", 16) => "both addresses of a bulk copy, and its size, must be multiples of 16",
            _ => "a wide access needs its own width as alignment: check the pitch, the padding and the offset",
        })
}

pub(super) fn divergent_sync(fault: &DivergentSync) -> Words {
    match fault {
        DivergentSync::PartialWarpCount { threads } => {
            Words::new(format!("a barrier counts whole warps, and {threads} is no multiple of 32"))
        }
        DivergentSync::CountsDiffer { barrier, threads, earlier_threads } => Words::new(format!(
            "this warp expects {threads} threads at barrier {barrier}, and those before it expect {earlier_threads}"
        ))
        .help("give each group of warps a barrier number of its own"),
        DivergentSync::BarriersDiffer => Words::new("lanes of one warp name different barriers or thread counts"),
        DivergentSync::BypassedBarrier { lanes } => Words::new("only some lanes of a warp reach this barrier")
            .note(format!("went past it and ran to their end: {}", lanes.as_lanes()))
            .help(MAKE_UNIFORM),
        DivergentSync::RepeatedClusterArrival => {
            Words::new("this warp arrives at the cluster's barrier again, without having waited for it")
                .help("follow each `barrier.cluster.arrive` with a `barrier.cluster.wait`")
        }
        DivergentSync::OutsideMask { mask } => {
            Words::new(format!("the member mask {mask:#010x} leaves out lanes that execute this instruction"))
                .help("branch around it in those lanes, or put them in the mask")
        }
        DivergentSync::PartialWarp { instruction, missing } => {
            Words::new(format!("this {instruction} needs the whole warp, but lanes have exited or were never launched"))
                .note(format!("missing: {}", missing.as_lanes()))
                .help("keep all 32 lanes running, and guard their loads and stores instead")
        }
        DivergentSync::AbsentLanes { instruction, mask, waiting, absent } => {
            let needed = mask.map_or("the whole warp".into(), |mask| format!("every lane of its mask {mask:#010x}"));
            let note = format!("waiting here: {}; never coming: {}", waiting.as_lanes(), absent.as_lanes());
            Words::new(format!("this {instruction} needs {needed}, but some lanes never come"))
                .notes((absent.0 != 0).then_some(note))
                .help(if mask.is_some() {
                    "all lanes in a mask must execute it with that same mask"
                } else {
                    MAKE_UNIFORM
                })
        }
        DivergentSync::PartialWarpgroup { instruction, absent, are_launched } => {
            Words::new(format!("this {instruction} needs all four warps of a warpgroup"))
                .note(format!(
                    "{}: {}",
                    if *are_launched { "never coming" } else { "the block lacks" },
                    absent.as_warps()
                ))
                .help("a warpgroup starts at a multiple of 128 threads: make the condition the same for all of them")
        }
        DivergentSync::DescriptorsDiffer { operand, descriptors: [first, second] } => {
            Words::new(format!("the threads of a warpgroup give this wgmma different descriptors of {operand}"))
                .note(format!("one has {first}"))
                .note(format!("another has {second}"))
                .help("give all 128 threads the descriptor of the whole tile: the hardware finds each warp's rows")
        }
        DivergentSync::Mbarrier { address, misuse } => Words::new(match misuse {
            MbarrierMisuse::Uninitialized => "this mbarrier has not been initialised".into(),
            MbarrierMisuse::CountTooLarge { count } => format!("an mbarrier cannot count {count} arrivals"),
            MbarrierMisuse::TooManyBytes { outstanding } => {
                format!("an mbarrier cannot have {outstanding} bytes outstanding: the limit is 2^20 - 1 either way")
            }
            MbarrierMisuse::TooManyArrivals { arrivals, pending } => {
                format!("{arrivals} arrivals at an mbarrier that expects only {pending} more")
            }
        })
        .note(format!("it lies at {address}")),
    }
}
