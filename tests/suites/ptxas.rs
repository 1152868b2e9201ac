//! The cycle model on real machine code. Scripts stand in for `ptxas` and `nvdisasm`, and print what those have printed.
#![cfg(unix)]

#[expect(dead_code, reason = "these tests start the command with a `PATH` of their own")]
mod common;

use std::fs;
use std::os::unix::fs::PermissionsExt;

use common::{command, finish, read_json, root};
use serde_json::Value;
use tempfile::TempDir;

const PTXAS: &str = "echo 'ptxas info    : Used 200 registers, used 0 barriers' >&2";
const NVDISASM: &str = r#"while IFS= read -r line; do printf '%s\n' "$line"; done < "${0%/*}/nvdisasm.txt""#;

/// The report on a column of some rows, with these programs and no others on the `PATH`.
fn report(rows: u32, programs: &[(&str, &str)], ptxas: &str) -> Value {
    let folder = TempDir::new().unwrap();
    for name in ["kernel.ptx", "nvdisasm.txt"] {
        fs::copy(root().join("tests/data/hardware/unrolled").join(name), folder.path().join(name)).unwrap();
    }
    for (name, script) in programs {
        fs::write(folder.path().join(name), format!("#!/bin/sh\n{script}\n")).unwrap();
        fs::set_permissions(folder.path().join(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
    let buffers = "[buffers]\ndata = { dtype = 'f32', shape = [8192] }";
    let launch = format!("ptx = 'kernel.ptx'\ngrid = 1\nblock = 32\nargs = ['data', {rows}]\n{buffers}");
    fs::write(folder.path().join("launch.toml"), launch).unwrap();
    let arguments = ["run", "launch.toml", "--timing", "--ptxas", ptxas, "--json", "report.json"];
    let finished = finish(command(folder.path(), &arguments).env("PATH", folder.path()));
    assert_eq!(finished.status, 0, "{}", finished.text);
    read_json(&folder.path().join("report.json"))
}

fn has_note(report: &Value, note: &str) -> bool {
    report["notes"].as_array().unwrap().iter().any(|it| it == note)
}

#[test]
fn a_loop_takes_the_longest_of_its_copies_that_the_iterations_fill() {
    let waits = |rows| {
        let report = report(rows, &[("ptxas", PTXAS), ("nvdisasm", NVDISASM)], "on");
        assert!(has_note(&report, "they follow the machine code of `ptxas`"), "{report}");
        assert_eq!(report["timing"]["registers"], 200);
        let stalls = report["timing"]["stalls"].as_array().unwrap().iter();
        let cycles: f64 = stalls.filter_map(|line| line["reasons"]["global memory"].as_f64()).sum();
        (cycles / 260.0).round()
    };
    // The loads of one copy wait for the L2 cache together. The copies have four, two and one.
    assert_eq!([1, 2, 3, 4, 7, 8].map(waits), [1.0, 1.0, 2.0, 1.0, 3.0, 2.0]);
}

#[test]
fn the_model_takes_over_where_a_program_fails_and_says_why() {
    let refusal = "echo 'ptxas kernel.ptx, line 1; fatal   : Unsupported .version 9.9' >&2; exit 1";
    let modelled = report(8, &[("ptxas", PTXAS), ("nvdisasm", NVDISASM)], "off");
    assert!(has_note(&modelled, "they follow a model of `ptxas`"));
    for (programs, why, has_registers) in [
        (&[][..], "`ptxas` is not installed", false),
        (&[("ptxas", refusal)], "`ptxas` says \"Unsupported .version 9.9\"", false),
        (&[("ptxas", "true")], "`ptxas` prints an unknown format", false),
        (&[("ptxas", PTXAS)], "`nvdisasm` is not installed", true),
        (&[("ptxas", PTXAS), ("nvdisasm", "echo '/*0000*/ NOP'")], "`nvdisasm` prints an unknown format", true),
    ] {
        let report = report(8, programs, "on");
        assert!(has_note(&report, &format!("they follow a model of `ptxas`, since {why}")), "{}", report["notes"]);
        assert_eq!(report["timing"]["registers"] == 200, has_registers);
        assert_eq!(report["timing"]["cycles"], modelled["timing"]["cycles"]);
    }
}
