//! The kernels of `data/fragments/`: right ones that break the rules, wrong ones, and those that need an intent.

mod common;

use std::fmt::Write;
use std::fs;
use std::path::PathBuf;

use common::{Finished, lanescope, read_json, root, run};
use insta::assert_snapshot;
use tempfile::TempDir;

fn cases(group: &str) -> Vec<(String, PathBuf)> {
    let folders =
        fs::read_dir(root().join("tests/data/fragments").join(group)).unwrap().map(|entry| entry.unwrap().path());
    let mut cases: Vec<_> = folders.map(|path| (path.file_name().unwrap().display().to_string(), path)).collect();
    cases.sort();
    cases
}

/// Runs a case with its launch file edited.
fn edited(case: &str, edit: impl Fn(String) -> String) -> Finished {
    let folder = root().join("tests/data/fragments").join(case);
    let scratch = TempDir::new().unwrap();
    for entry in fs::read_dir(&folder).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), scratch.path().join(entry.file_name())).unwrap();
    }
    fs::write(scratch.path().join("launch.toml"), edit(fs::read_to_string(folder.join("launch.toml")).unwrap()))
        .unwrap();
    lanescope(scratch.path(), &["run", "launch.toml", "--checks", "fragments"])
}

fn with_intent(case: &str, intent: &str) -> Finished {
    edited(case, |launch| format!("intent = {intent:?}\n{launch}"))
}

/// The operands that a report's text says were checked.
fn checked(text: &str) -> u64 {
    let count = text.lines().find_map(|line| line.strip_prefix("checked: ")?.split(' ').next());
    count.unwrap().replace(',', "").parse().unwrap()
}

#[test]
fn right_kernels_raise_no_alarm_and_say_what_they_compute() {
    let mut summary = String::new();
    for (name, folder) in cases("right").into_iter().chain(cases("other")) {
        let Finished { status, text } = lanescope(&folder, &["run", "launch.toml"]);
        assert_eq!(status, 0, "{name}: {text}");
        assert!(checked(&text) > 0, "{name}: {text}");
        let is_summary =
            |line: &&str| ["computed:", "checked:", "not checked:", "note: the"].iter().any(|s| line.starts_with(s));
        _ = writeln!(summary, "{name}\n    {}", text.lines().filter(is_summary).collect::<Vec<_>>().join("\n    "));
    }
    assert_snapshot!(summary);
}

#[test]
fn inferred_shapes_raise_no_alarm_and_find_most_faults() {
    let inferred = |folder: &PathBuf| {
        let report = run(folder.join("launch.toml"), &["--infer-shapes", "--checks", "fragments"]).report;
        let has_alarm =
            report["findings"].as_array().unwrap().iter().any(|finding| finding["kind"] == "wrong-fragment");
        (has_alarm, report["operands"].clone())
    };
    let mut counts = String::new();
    for (name, folder) in cases("right").into_iter().chain(cases("other")) {
        let (has_alarm, operands) = inferred(&folder);
        assert!(!has_alarm, "{name}");
        _ = writeln!(counts, "{name}: {} of {}", operands["checked"], operands["count"]);
    }
    assert_snapshot!(counts);
    // The faults that only declared shapes reveal.
    let missed: Vec<_> = cases("wrong").into_iter().filter(|case| !inferred(&case.1).0).map(|it| it.0).collect();
    let want = "accumulator-slip epilogue-tiles wrong-stride";
    assert_eq!(missed.join(" "), want);
}

#[test]
fn reading_every_other_row_is_not_taken_for_the_pitch() {
    // A lane has rows 2g and 2g + 1 of A, where it would usually have g and g + 8.
    let ptx = ".version 8.0
        .entry k(.param .u64 A, .param .u64 B, .param .u64 C) {
        .reg .b32 %t, %g, %q, %a<4>, %b<2>, %c<4>; .reg .b64 %A, %B, %C;
        ld.param.u64 %A, [A]; ld.param.u64 %B, [B]; ld.param.u64 %C, [C];
        mov.u32 %t, %tid.x; shr.u32 %g, %t, 2; and.b32 %q, %t, 3;
        mad.wide.u32 %A, %g, 256, %A; mad.wide.u32 %A, %q, 4, %A; mad.wide.u32 %B, %g, 128, %B; mad.wide.u32 %B, %q, 4, %B;
        ld.global.b32 %a0, [%A]; ld.global.b32 %a1, [%A+128]; ld.global.b32 %a2, [%A+16]; ld.global.b32 %a3, [%A+144];
        ld.global.b32 %b0, [%B]; ld.global.b32 %b1, [%B+16];
        mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%c0,%c1,%c2,%c3}, {%a0,%a1,%a2,%a3}, {%b0,%b1}, {0,0,0,0};
        mad.wide.u32 %C, %t, 16, %C; st.global.v4.b32 [%C], {%c0,%c1,%c2,%c3};
        }";
    let launch = "ptx = 'kernel.ptx'\ngrid = 1\nblock = 32\nargs = ['A', 'B', 'C']\n[buffers]
        A = { dtype = 'u8', shape = [2048] }\nB = { dtype = 'u8', shape = [1024] }\nC = { dtype = 'u8', shape = [512] }";
    let scratch = TempDir::new().unwrap();
    fs::write(scratch.path().join("kernel.ptx"), ptx).unwrap();
    fs::write(scratch.path().join("launch.toml"), launch).unwrap();
    let results = run(scratch.path().join("launch.toml"), &["--infer-shapes"]);
    assert_eq!((results.status, results.report["operands"]["checked"].as_u64()), (0, Some(2)), "{}", results.report);
}

#[test]
fn each_wrong_kernel_has_one_finding_with_its_cause() {
    for (name, folder) in cases("wrong") {
        let results = run(folder.join("launch.toml"), &["--threads", "1"]);
        let findings = results.report["findings"].as_array().unwrap();
        let kinds: Vec<_> = findings.iter().filter(|f| f["severity"] == "error").map(|f| &f["kind"]).collect();
        assert_eq!(kinds, ["wrong-fragment"], "{name}");
        assert_eq!(
            results,
            run(folder.join("launch.toml"), &["--threads", "3"]),
            "{name}: the number of threads shows"
        );
        assert_snapshot!(
            name,
            lanescope(&folder, &["run", "launch.toml", "--checks", "fragments", "--sources", "../../src"]).text
        );
    }
}

#[test]
fn verdicts_need_no_data() {
    for (group, expected) in [("right", 0), ("wrong", 1)] {
        for (name, _) in cases(group) {
            let zeros = |launch: String| {
                launch
                    .lines()
                    .map(|line| {
                        line.split_once(", fill").map_or(line.to_owned(), |(kept, _)| format!("{kept} }}")) + "\n"
                    })
                    .collect()
            };
            let Finished { status, text } = edited(&format!("{group}/{name}"), zeros);
            assert_eq!(status, expected, "{name}: {text}");
            if group == "right" {
                assert_eq!(
                    checked(&text),
                    checked(&edited(&format!("{group}/{name}"), |launch| launch).text),
                    "{name}"
                );
            }
        }
    }
}

#[test]
fn an_intent_tells_a_product_from_another() {
    const NT: &str = "C[m,n] = A[m,k] * B[n,k]";
    let holding = [
        ("right/cuda-gemm", NT),
        ("right/cuda-gemm-ragged", "C[i, j] = B[j, p] · A[i, p]"),
        ("right/cuda-gemm-kn", "C[m,n] = A[m,k] * B[k,n]"),
        ("right/cuda-persistent", NT),
        ("right/cuda-split-k-shared", NT),
        ("right/triton-split-k-atomics", NT),
        ("right/triton-split-k-workspace", NT),
        ("right/triton-wrapped-rows", NT),
        ("right/triton-batched", "C[b,m,h,n] = A[b,h,m,k] * B[h,n,k]"),
        ("right/cuda-matrix-vector", "y[n] = A[n,k] * x[k]"),
        ("other/output-transposed", "C[n,m] = A[m,k] * B[n,k]"),
    ];
    for (case, intent) in holding {
        let Finished { status, text } = with_intent(case, intent);
        assert!(status == 0 && text.contains("` holds"), "{case}: {text}");
    }
    let Finished { status, text } = with_intent("right/cuda-zero-point", NT);
    assert!(status == 0 && text.contains("could not be checked"), "{text}");

    let half_grid = |launch: String| format!("intent = {NT:?}\n{}", launch.replace("grid = [3, 2]", "grid = [3, 1]"));
    let failing = [
        with_intent("other/k-tail-dropped", NT),
        with_intent("other/output-transposed", NT),
        with_intent("right/cuda-gemm", "C[m,n] = A[m,k] * B[k,n]"),
        edited("right/cuda-gemm", half_grid),
    ];
    assert!(failing.iter().all(|finished| finished.status == 1));
    assert_snapshot!(failing.map(|finished| finished.text).join("\n"));
}

#[test]
fn an_intent_that_cannot_be_read_is_refused() {
    let intents = [
        "C[m,n] = A[m,k]",
        "C[m,n] = A[m,k] * X[n,k]",
        "C[m,n] = A[m,k] * B[n,j]",
        "C[m,n] = A[m,k,l] * B[n,k]",
        "C[m,n] = A[m,k+1] * B[n,k]",
        "C[m,n] = A[m,n] * B[m,n]",
        "C = A * B",
    ];
    let refusals = intents.map(|intent| with_intent("right/cuda-gemm", intent));
    assert!(refusals.iter().all(|finished| finished.status == 2));
    assert_snapshot!(refusals.map(|finished| finished.text).concat());
}

#[test]
fn many_stored_tiles_give_the_same_formula_on_any_number_of_threads() {
    let report = |threads: &str| {
        let folder = TempDir::new().unwrap();
        let arguments = format!("scenario gemm --m 1152 --n 1024 --k 64 --json report.json --threads {threads}");
        assert_eq!(lanescope(folder.path(), &arguments.split(' ').collect::<Vec<_>>()).status, 0);
        read_json(&folder.path().join("report.json"))["computed"].take()
    };
    let alone = report("1");
    assert_eq!(alone[0]["formulas"].as_array().map(Vec::len), Some(1), "{alone}");
    assert_eq!(alone, report("5"));
}
