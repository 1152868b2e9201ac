//! Each limit refuses with the name of its flag, and that flag raises it. What fuzzing has found is here too.

#[expect(dead_code, reason = "these tests read no tensors")]
mod common;

use std::fs;
use std::time::{Duration, Instant};

use common::{Finished, lanescope, lanescope_reading};
use tempfile::TempDir;

const LAUNCH: &str =
    "ptx = 'k.ptx'\ngrid = 1\nblock = 32\nargs = ['x']\n[buffers]\nx = { dtype = 'u32', shape = [64] }\n";

/// A module whose kernel has `body` on line 2.
fn kernel(before: &str, body: &str) -> String {
    format!(
        ".version 8.0 .target sm_80 {before} .entry k(.param .u64 x) {{ .reg .pred %p; .reg .b32 %r; .reg .b64 %x; \
         ld.param.u64 %x, [x];\n{body}\n}}"
    )
}

fn project(ptx: &str, launch: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("k.ptx"), ptx).unwrap();
    fs::write(folder.path().join("launch.toml"), launch).unwrap();
    folder
}

fn run(folder: &TempDir, flags: &[&str]) -> Finished {
    lanescope(folder.path(), &[&["run", "launch.toml"], flags].concat())
}

#[track_caller]
fn assert_refused(Finished { status, text }: Finished, words: &str) {
    assert!(status == 2 && text.contains(words) && text.len() < 10_000, "{status}: {text:.2000}");
}

#[track_caller]
fn assert_raises(folder: &TempDir, flag: &str, value: &str) {
    assert_refused(run(folder, &[]), &format!("`{flag}` raises"));
    let Finished { status, text } = run(folder, &[flag, value]);
    assert_eq!(status, 0, "{text:.2000}");
}

fn nested(open: &str, inner: &str, close: &str, depth: usize) -> String {
    [&open.repeat(depth), inner, &close.repeat(depth)].concat()
}

#[test]
fn the_size_of_ptx() {
    let folder = project(&kernel("", &" ".repeat(2048)), LAUNCH);
    assert_refused(run(&folder, &["--max-ptx-size", "2K"]), "larger than 2048 bytes; `--max-ptx-size` raises");
    assert_eq!(run(&folder, &["--max-ptx-size", "3KiB"]).status, 0);
    assert_refused(run(&folder, &["--max-ptx-size", "3G"]), "at most 2GiB");
    let file = fs::File::options().write(true).open(folder.path().join("k.ptx")).unwrap();
    file.set_len((256 << 20) + 1).unwrap();
    assert_refused(run(&folder, &[]), "`--max-ptx-size` raises");
    assert_refused(lanescope(folder.path(), &["init", "k.ptx"]), "`--max-ptx-size` raises");
}

#[test]
fn the_number_of_statements() {
    assert_raises(&project(&kernel("", &";".repeat(2_200_000)), LAUNCH), "--max-ptx-size", "512M");
    assert_refused(run(&project(&kernel(&";".repeat(2_200_000), ""), LAUNCH), &[]), "too many statements");
}

#[test]
fn nesting() {
    let kernels = |depth: usize| {
        [
            kernel("", &format!("mov.u32 %r, {};", nested("(", "1", ")", depth))),
            kernel("", &format!("mov.u32 %r, {};", nested("~", "1", "", depth))),
            kernel("", &format!("mov.u32 %r, {};", nested("1 ? ", "1", " : 0", depth))),
            kernel("", &nested("{", "mov.u32 %r, 1;", "}", depth)),
            kernel(&format!(".global .u32 v{} = {};", "[1]".repeat(depth), nested("{", "1", "}", depth)), ""),
        ]
    };
    for ptx in kernels(256) {
        assert_eq!(run(&project(&ptx, LAUNCH), &[]).status, 0, "{ptx}");
    }
    for ptx in kernels(1024) {
        assert_raises(&project(&ptx, LAUNCH), "--max-nesting", "1024");
    }
    for ptx in kernels(100_000) {
        assert_refused(run(&project(&ptx, LAUNCH), &["--max-nesting", "1024"]), "more than 1024 deep");
    }
    assert_refused(run(&project("", LAUNCH), &["--max-nesting", "1025"]), "1..=1024");
}

#[test]
fn registers() {
    assert_raises(&project(&kernel("", ".reg .b32 %v<5000000>;"), LAUNCH), "--max-registers", "6000000");
    let shared_out = kernel(".func f() { .reg .b32 %v<3000000>; }", ".reg .b32 %v<3000000>; call f;");
    assert_raises(&project(&shared_out, LAUNCH), "--max-registers", "7000000");
    let constants: String = (0..33_000).map(|n| format!("st.global.u32 [%x], {n};")).collect();
    let one_thread = LAUNCH.replace("block = 32", "block = 1");
    assert_raises(&project(&kernel("", &constants), &one_thread), "--max-registers", "5000000");
}

#[test]
fn the_depth_of_calls() {
    let function =
        ".func f(.reg .b32 n) { .reg .pred %p; setp.eq.u32 %p, n, 0; @%p ret; sub.u32 n, n, 1; call f, (n); }";
    let folder = project(&kernel(function, "mov.u32 %r, 20000; call f, (%r);"), LAUNCH);
    let Finished { status, text } = run(&folder, &[]);
    assert!(status == 1 && text.contains("calls deep") && text.contains("`--max-stack-size` raises"), "{text}");
    assert_eq!(run(&folder, &["--max-stack-size", "4M"]).status, 0);
}

#[test]
fn buffers_count_together() {
    let folder = project(&kernel(".global .b8 v[256];", ""), &format!("{LAUNCH}y = {{ dtype = 'u8', shape = [512] }}"));
    assert_refused(run(&folder, &["--max-buffer-memory", "1023"]), "`--max-buffer-memory` raises");
    assert_eq!(run(&folder, &["--max-buffer-memory", "1K"]).status, 0);
    assert_refused(run(&project(&kernel(".global .b8 v[20000000000];", ""), LAUNCH), &[]), "`--max-buffer-memory`");
}

#[test]
fn layouts() {
    let folder = TempDir::new().unwrap();
    let ones = vec!["1"; 2000].join(",");
    let calls = "size(4:1);".repeat(9000);
    let names = String::from_iter((0..9000).map(|n| format!("a{n} = 1;")));
    for text in [format!("size(({ones}):({ones}))"), calls, names, " ".repeat(1 << 20) + "1"] {
        let evaluate =
            |flags: &[&str]| lanescope_reading(folder.path(), &[&["layout", "-"], flags].concat(), text.as_bytes());
        assert_refused(evaluate(&[]), "`--max-leaves` raises");
        assert_eq!(evaluate(&["--max-leaves", "2000"]).status, 0);
    }
    let deep = nested("(", "1", ")", 100_000);
    let arguments = ["layout", "-", "--max-leaves", "65536"];
    assert_refused(lanescope_reading(folder.path(), &arguments, deep.as_bytes()), "64 deep");
}

#[test]
fn a_spin_with_a_counter_ends_under_the_default_limit() {
    let spin = ".reg .b32 %n; mov.u32 %n, 0; L: ld.volatile.global.u32 %r, [%x]; add.u32 %n, %n, 1; \
                setp.eq.u32 %p, %r, 0; @%p bra L; st.global.u32 [%x+4], %n;";
    assert_refused(run(&project(&kernel("", spin), LAUNCH), &["--checks", "none"]), "is at PTX line 2");
}

#[test]
fn many_spinning_warps_do_not_delay_the_end() {
    let run_with = |body: &str, block: &str| {
        let launch = LAUNCH.replace("grid = 1\nblock = 32", &format!("grid = 64\nblock = {block}"));
        run(&project(&kernel("", body), &launch), &["--max-instructions", "400000"])
    };
    let Finished { status, text } =
        run_with("L: ld.volatile.global.u32 %r, [%x]; setp.eq.u32 %p, %r, 0; @%p bra L;", "256");
    assert!(status == 1 && text.contains("error[deadlock]"), "{status}: {text}");

    let gives_up = ".reg .b32 %n; mov.u32 %n, 0; L: ld.volatile.global.u32 %r, [%x]; add.u32 %n, %n, 1; \
                    setp.lt.u32 %p, %n, 300; @%p bra L;";
    assert_eq!(run_with(gives_up, "32").status, 0);
    assert_refused(run_with(gives_up, "256"), "`--max-instructions` raises");
}

#[test]
fn loops_that_wait_for_parked_lanes_are_no_deadlock() {
    let body = ".shared .u32 flag; mov.u32 %r, %tid.x; setp.gt.u32 %p, %r, 1; @%p bra JOIN; \
                setp.eq.u32 %p, %r, 1; @%p bra B; \
                A: ld.shared.u32 %r, [flag]; setp.eq.u32 %p, %r, 0; @%p bra A; bra JOIN; \
                B: ld.shared.u32 %r, [flag]; setp.ne.u32 %p, %r, 1; @%p bra B; \
                JOIN: st.shared.u32 [flag], 1;";
    let Finished { status, text } = run(&project(&kernel("", body), LAUNCH), &["--checks", "none"]);
    assert_eq!(status, 0, "{text}");
}

#[test]
fn what_is_never_closed_is_read_once() {
    let start = Instant::now();
    for opening in ["/* ", "\"\\"] {
        assert_refused(run(&project(&kernel("", &opening.repeat(500_000)), LAUNCH), &[]), "error");
    }
    assert!(start.elapsed() < Duration::from_secs(30));
}

#[test]
fn a_tensor_files_header_is_not_trusted() {
    let folder = project(&kernel("", ""), &LAUNCH.replace("dtype = 'u32', shape = [64]", "file = 'x.npy'"));
    let npy = |descr: &str, shape: &str| {
        let header = format!("{{'descr': {descr}, 'fortran_order': True, 'shape': {shape}, }}\n");
        [b"\x93NUMPY\x02\x00", &(header.len() as u32).to_le_bytes()[..], header.as_bytes()].concat()
    };
    for (bytes, words) in [
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff".to_vec(), "longer than"),
        (npy("'<f4'", "(4294967296, 4294967296, 0)"), "too large"),
        (npy("'<f4'", "(0x100000000, 0x100000000)"), "damaged"),
        (npy("'<f4'", &nested("(", "1,", ")", 4000)), "damaged"),
        (npy("'<f4'", &nested("(", &"1,".repeat(65), ")", 1)), "more than 64 axes"),
        (npy("[('a', '<f4')]", "(1,)"), "with fields"),
        (npy("'<f4'", "(100000, 100000)"), "`--max-buffer-memory` raises"),
        (npy("'<f4'", "(10000, 100000)"), "cut short"),
    ] {
        fs::write(folder.path().join("x.npy"), bytes).unwrap();
        assert_refused(run(&folder, &[]), words);
    }
}

#[test]
fn an_error_in_a_long_line_of_a_launch_file_is_short() {
    assert_refused(run(&project("", &format!("args = {}", nested("[", "", "]", 100_000))), &[]), "launch.toml");
}

#[test]
fn deep_braces_are_refused_at_the_line_that_passes_the_limit() {
    let folder = project(&kernel("", &nested("{\n", "", "}", 500_000)), LAUNCH);
    assert_refused(run(&folder, &[]), "k.ptx:258");
}

#[test]
fn a_launch_that_a_gpu_rejects_does_not_run() {
    let shared = kernel(".shared .b8 tile[49156];", "st.shared.u8 [tile], 1;");
    assert_refused(run(&project(&shared, LAUNCH), &[]), "more has to be dynamic");
    let cooperative = LAUNCH.replace("grid = 1", "grid = 4225\ncooperative = true");
    assert_refused(run(&project(&kernel("", ""), &cooperative), &[]), "sm_90 can hold 4224");
}
