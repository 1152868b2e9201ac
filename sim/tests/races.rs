//! The race check within a block against its definition, on random programs. `memory_model.rs` has several blocks.
//!
//! A program is a list of steps by a few threads. The definition is the transitive closure of program order and
//! synchronisation, which is worked out here without any clock or shadow, and without running anything.

use lanescope_sim::{Argument, Device, Gpu, Kind, Launch, Options};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

/// Three lanes of one warp, and one of each of two others.
const THREADS: [u32; 5] = [0, 1, 2, 32, 64];

#[derive(Clone, Copy, Debug, PartialEq)]
enum AccessKind {
    Load,
    /// A store, with the value of every byte.
    Store(u8),
    Atomic,
    /// A copy of bytes that are all 0xff.
    Copy,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Access {
        thread: usize,
        kind: AccessKind,
        offset: u32,
        bytes: u32,
    },
    Commit(usize),
    Wait(usize, usize),
    /// A `__syncwarp` with the lanes of warp 0.
    SyncWarp(u32),
    /// The warps that wait, and those that only arrive.
    Barrier(u32, u32),
}

fn random_step(random: &mut Xoshiro256PlusPlus, has_copies: bool) -> Step {
    let thread = random.random_range(0..THREADS.len());
    match random.random_range(0..if has_copies { 16 } else { 10 }) {
        0..5 | 10 => {
            let kind = *[
                AccessKind::Load,
                AccessKind::Load,
                AccessKind::Store(1),
                AccessKind::Store(1),
                AccessKind::Store(2),
                AccessKind::Atomic,
            ]
            .choose(random)
            .unwrap();
            let kind = if has_copies && random.random_ratio(1, 3) { AccessKind::Copy } else { kind };
            let bytes = match kind {
                AccessKind::Atomic => 4,
                AccessKind::Copy => 4 << random.random_range(0..3),
                _ => 1 << random.random_range(0..5),
            };
            Step::Access { thread, kind, offset: random.random_range(0..32 / bytes) * bytes, bytes }
        }
        5 => Step::SyncWarp(random.random_range(1..8)),
        6 | 7 => Step::Barrier(7, 0),
        8 | 9 => {
            let waiting = random.random_range(1..8);
            Step::Barrier(waiting, random.random_range(0..8) & !waiting)
        }
        11..14 => Step::Commit(thread),
        _ => Step::Wait(thread, random.random_range(0..2)),
    }
}

fn ptx(steps: &[Step], space: &str) -> String {
    let base = if space == "shared" { "tile" } else { "%out" };
    let mut body = String::new();
    let mut barrier = 0;
    for step in steps {
        let only = |thread: usize| format!("setp.eq.u32 %p, %t, {}; @%p", THREADS[thread]);
        let among =
            |set: u32, of: &str| format!("shr.u32 %r0, {set}, {of}; and.b32 %r0, %r0, 1; setp.eq.u32 %p, %r0, 1; @%p");
        body += &match *step {
            Step::Access { thread, kind, offset, bytes } => {
                let count = bytes.div_ceil(4) as usize;
                let ty = format!("{}.u{}", ["", ".v2", ".v4"][bytes as usize / 8], 8 * bytes.min(4));
                let all = |item: &str| vec![item; count].join(", ");
                let place = format!("[{base}+{offset}]");
                let registers = &["%r0", "%r1", "%r2", "%r3"][..count];
                only(thread)
                    + &match kind {
                        AccessKind::Load => format!(
                            " ld.{space}{ty} {{{}}}, {place}; {}",
                            registers.join(", "),
                            registers
                                .iter()
                                .map(|it| format!("setp.eq.and.u32 %q, {it}, 77, %p; @%q trap;"))
                                .collect::<String>()
                        ),
                        AccessKind::Store(byte) => format!(
                            " st.{space}{ty} {place}, {{{}}};",
                            all(&((u32::from(byte) * 0x101_0101) >> (32 - 8 * bytes.min(4))).to_string())
                        ),
                        AccessKind::Atomic => format!(" red.{space}.or.b32 {place}, 0;"),
                        AccessKind::Copy => format!(" cp.async.ca.shared.global {place}, [%ones+{offset}], {bytes};"),
                    }
            }
            Step::Commit(thread) => only(thread) + " cp.async.commit_group;",
            Step::Wait(thread, allowed) => format!("{} cp.async.wait_group {allowed};", only(thread)),
            Step::SyncWarp(lanes) => format!("{} bar.warp.sync {lanes};", among(lanes, "%t")),
            Step::Barrier(waiting, arriving) => {
                // An arrival must not count towards an earlier use of the barrier.
                barrier += 1;
                let threads = 32 * (waiting | arriving).count_ones();
                let waits = among(waiting, "%w");
                let arrives = among(arriving, "%w");
                format!("{waits} bar.sync {barrier}, {threads}; {arrives} bar.arrive {barrier}, {threads};")
            }
        };
        body += "\n";
    }
    format!(
        ".version 8.0 .entry test(.param .u64 out, .param .u64 ones) {{
            .shared .align 16 .b8 tile[32]; .reg .pred %p, %q; .reg .b32 %r<4>, %t, %w; .reg .b64 %out, %ones;
            ld.param.u64 %out, [out]; ld.param.u64 %ones, [ones]; mov.u32 %t, %tid.x; shr.u32 %w, %t, 5;
            {body} }}"
    )
}

/// Whether two accesses conflict and are unordered.
fn has_race(steps: &[Step]) -> bool {
    // For each thread, the mask of the accesses that happen before its next one. Its copies join only after a wait.
    let mut ordered = [0u32; 5];
    let mut uncommitted = [0u32; 5];
    let mut groups = [(); 5].map(|()| Vec::new());
    for (index, step) in steps.iter().enumerate() {
        let mut synchronize = |releases: &dyn Fn(u32) -> bool, acquires: &dyn Fn(u32) -> bool| {
            let all = (0..5).filter(|&i| releases(THREADS[i])).fold(0, |all, i| all | ordered[i]);
            for i in (0..5).filter(|&i| acquires(THREADS[i])) {
                ordered[i] |= all;
            }
        };
        match *step {
            Step::SyncWarp(lanes) => {
                synchronize(&|t| t < 32 && lanes >> t & 1 == 1, &|t| t < 32 && lanes >> t & 1 == 1)
            }
            Step::Barrier(waiting, arriving) => {
                synchronize(&|t| (waiting | arriving) >> (t / 32) & 1 == 1, &|t| waiting >> (t / 32) & 1 == 1)
            }
            Step::Commit(thread) => groups[thread].push(std::mem::take(&mut uncommitted[thread])),
            Step::Wait(thread, allowed) => {
                for group in groups[thread].iter().rev().skip(allowed) {
                    ordered[thread] |= group;
                }
            }
            Step::Access { thread, kind, offset, bytes } => {
                let conflicts = |earlier: &Step| match *earlier {
                    Step::Access { kind: other, offset: start, bytes: length, .. } => {
                        other != kind && start < offset + bytes && offset < start + length
                    }
                    _ => false,
                };
                if (0..index).any(|i| ordered[thread] >> i & 1 == 0 && conflicts(&steps[i])) {
                    return true;
                }
                *(if kind == AccessKind::Copy { &mut uncommitted[thread] } else { &mut ordered[thread] }) |= 1 << index;
            }
        }
    }
    false
}

#[test]
fn the_verdict_is_that_of_the_definition() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let mut racy = 0;
    let rounds = std::env::var("LANESCOPE_FUZZ_ROUNDS").map_or(100, |rounds| rounds.parse().unwrap()) * 20;
    for round in 0..rounds {
        // Most random programs race early on, so each step but the last is added only if it causes no race.
        let space = ["shared", "shared", "global"][round % 3];
        let mut steps = Vec::new();
        while steps.len() < 15 {
            steps.push(random_step(&mut random, round % 3 == 0));
            if has_race(&steps) && (steps.len() < 15 || round % 2 == 0)
                || steps.len() == 15 && round % 2 == 1 && random.random_ratio(9, 10) && !has_race(&steps)
            {
                steps.pop();
            }
        }
        let mut device = Device::new(&Gpu::SM_90);
        let [out, ones] = ["out", "ones"].map(|name| device.allocate(name, 32).unwrap());
        device.write(ones, &[0xff; 32]).unwrap();
        let text = ptx(&steps, space);
        let module = device.load(&text).unwrap();
        let launch = Launch::new([1; 3], [96, 1, 1], [out, ones].map(Argument::Address).into());
        let report = device.launch(&module, &launch, &Options::default()).unwrap();
        let found = report.findings.iter().any(|finding| matches!(finding.kind, Kind::Race | Kind::AsyncHazard));
        assert!(report.complete && found == has_race(&steps), "{space}: {steps:?}\n{:#?}", report.findings);
        racy += usize::from(found);
    }
    assert!((rounds / 8..rounds / 2).contains(&racy), "{racy} of {rounds} programs race");
}

/// The lanes of warp 0 copy, take these steps and synchronise. One of them then sets a flag, for which warp 1 waits.
fn handed_over(steps: &str) -> Vec<Kind> {
    let text = format!(
        ".version 8.0 .entry test(.param .u64 in) {{
            .shared .b32 tile[32], flag; .reg .pred %p; .reg .b32 %t, %at, %r; .reg .b64 %in;
            ld.param.u64 %in, [in]; mov.u32 %t, %tid.x; mov.u32 %at, tile;
            and.b32 %r, %t, 31; mad.lo.u32 %at, %r, 4, %at;
            st.shared.u32 [flag], 0; bar.sync 0;
            setp.ge.u32 %p, %t, 32; @%p bra WAIT;
            cp.async.ca.shared.global [%at], [%in], 4; cp.async.commit_group;
            {steps} bar.warp.sync -1;
            setp.eq.u32 %p, %t, 0; @%p st.volatile.shared.u32 [flag], 1;
            ret;
        WAIT:
            ld.volatile.shared.u32 %r, [flag]; setp.eq.u32 %p, %r, 0; @%p bra WAIT;
            membar.cta; ld.shared.u32 %r, [%at]; setp.eq.u32 %p, %r, 77; @%p trap; }}"
    );
    let mut device = Device::new(&Gpu::SM_90);
    let module = device.load(&text).unwrap();
    let input = device.allocate("in", 4).unwrap();
    let launch = Launch::new([1; 3], [64, 1, 1], vec![Argument::Address(input)]);
    device.launch(&module, &launch, &Options::default()).unwrap().findings.iter().map(|finding| finding.kind).collect()
}

#[test]
fn a_flag_passes_on_the_copies_that_other_lanes_waited_for_and_fenced() {
    assert_eq!(handed_over("cp.async.wait_group 0; membar.cta;"), []);
    assert_eq!(handed_over("membar.cta; cp.async.wait_group 0;"), [Kind::AsyncHazard]);
    assert_eq!(handed_over("cp.async.wait_group 0;"), [Kind::AsyncHazard]);
}
