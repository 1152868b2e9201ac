//! Each file of `data/files/` is a kernel's body that says what it should give: see `tests/README.md`.

mod common;

use std::fs;
use std::path::{Path, PathBuf};

use common::{lanescope, root, run};
use libtest_mimic::{Arguments, Trial};
use tempfile::TempDir;
use toml::{Table, toml};

/// The header and the prologue add no line, so that findings have the file's own line numbers.
const HEADER: &str = ".version 8.7 .target sm_90a .address_size 64 ";
const PROLOGUE: &str = ".entry test(.param .u64 out) { .reg .pred %p<4>; .reg .b32 %r<16>, %t, %b; .reg .b64 %a<4>, %out; \
                        ld.param.u64 %out, [out]; mov.u32 %t, %tid.x; mov.u32 %b, %ctaid.x;";

/// Files whose whole text is a snapshot.
const SHOWN: &[&str] = &[
    "async-count-too-high",
    "async-no-commit",
    "async-barrier-before-wait",
    "async-overwrites-too-early",
    "race-between-blocks",
    "race-between-lanes",
    "unwritten-shared",
];

fn check(path: &Path) {
    let text = fs::read_to_string(path).unwrap();
    let settings: String =
        text.lines().filter_map(|line| line.strip_prefix("//! ")).flat_map(|line| [line, "\n"]).collect();
    let mut launch = toml! {
        ptx = "test.ptx"
        grid = [1]
        block = [32]
        args = ["out"]
        buffers = { out = { dtype = "u32", shape = [64] } }
    };
    launch.extend(settings.parse::<Table>().unwrap());
    let [values, output, help] = ["out", "output", "help"].map(|key| launch.remove(key));

    let scratch = TempDir::new().unwrap();
    assert!(text.contains("\nKERNEL {"));
    fs::write(scratch.path().join("test.ptx"), HEADER.to_owned() + &text.replacen("KERNEL {", PROLOGUE, 1)).unwrap();
    fs::write(scratch.path().join("launch.toml"), launch.to_string()).unwrap();
    let results = run(scratch.path().join("launch.toml"), &["--timing", "--threads", "1"]);
    assert_eq!(
        results,
        run(scratch.path().join("launch.toml"), &["--timing", "--threads", "5"]),
        "the number of threads shows"
    );

    let marks = (1..).zip(text.lines()).filter_map(|(number, line)| Some((number, line.split_once("// expect: ")?.1)));
    let findings = results.report["findings"].as_array().unwrap();
    let mut found: Vec<_> = findings
        .iter()
        .map(|f| (f["locations"][0]["ptx_line"].as_u64().unwrap(), f["kind"].as_str().unwrap()))
        .collect();
    found.sort_unstable();
    assert_eq!(found, marks.collect::<Vec<_>>(), "{findings:#?}");
    assert!(
        !found.is_empty() || values.is_some() || output.is_some() || !results.report["shared"][0].is_null(),
        "the file tests nothing"
    );
    assert_eq!(results.status, i32::from(found.iter().any(|&(_, kind)| kind != "bank-conflict")));
    assert_eq!(results.report["output"], output.as_ref().map_or("", |output| output.as_str().unwrap()));
    if let Some(help) = help {
        assert!(findings[0]["help"].as_str().unwrap().contains(help.as_str().unwrap()), "{findings:#?}");
        let name = path.file_stem().unwrap().to_str().unwrap();
        if SHOWN.contains(&name) {
            insta::assert_snapshot!(name, lanescope(scratch.path(), &["run", "launch.toml"]).text);
        }
    }
    if let Some(values) = values {
        let expected: Vec<u32> = values.try_into().unwrap();
        let words = results.buffers["out"].as_chunks().0.iter().map(|&bytes| u32::from_le_bytes(bytes));
        assert_eq!(words.take(expected.len()).collect::<Vec<_>>(), expected);
    }
}

fn main() {
    let trial = |path: PathBuf| {
        Trial::test(path.file_stem().unwrap().display().to_string(), move || {
            check(&path);
            Ok(())
        })
    };
    let files = fs::read_dir(root().join("tests/data/files")).unwrap().map(|entry| entry.unwrap().path());
    libtest_mimic::run(&Arguments::from_args(), files.map(trial).collect()).exit();
}
