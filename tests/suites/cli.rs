//! The command line as users meet it: what it prints, which files it takes, and how it refuses.

mod common;

use std::fs;

use common::{Finished, lanescope, root, run, tensors};
use insta::assert_snapshot;
use tempfile::TempDir;

/// Copies `bytes` bytes, one for each thread.
const COPY: &str = "\
.version 8.0
.target sm_80
.address_size 64
.entry copy(.param .u64 from, .param .u64 to, .param .u32 bytes)
.maxntid 256
{
    .reg .pred %p; .reg .b32 %r<2>; .reg .b64 %a<2>;
    mov.u32 %r0, %tid.x;
    ld.param.u32 %r1, [bytes];
    setp.ge.u32 %p, %r0, %r1;
    @%p ret;
    ld.param.u64 %a0, [from]; mad.wide.u32 %a0, %r0, 1, %a0;
    ld.param.u64 %a1, [to]; mad.wide.u32 %a1, %r0, 1, %a1;
    ld.global.u8 %r0, [%a0];
    st.global.u8 [%a1], %r0;
}
";

const LAUNCH: &str = r#"
ptx = "kernel.ptx"
grid = [1]
block = [64]
args = ["x", "y", 24]
[buffers]
x = { file = "x.npy" }
y = { dtype = "f32", shape = [2, 3] }
"#;

const VALUES: [f32; 6] = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0];

fn npy(descr: &str, fortran: bool, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!(
        "{{'descr': '{descr}', 'fortran_order': {}, 'shape': {shape}, }}",
        if fortran { "True" } else { "False" }
    );
    [b"\x93NUMPY\x01\x00\x76\x00", format!("{header:117}\n").as_bytes(), data].concat()
}

fn floats(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|x| x.to_le_bytes()).collect()
}

/// A folder with the copy kernel, its launch file and its input.
struct Project(TempDir);

impl Project {
    fn new() -> Self {
        let project = Self(TempDir::new().unwrap());
        project
            .file("kernel.ptx", COPY)
            .file("launch.toml", LAUNCH)
            .file("x.npy", npy("<f4", false, "(2, 3)", &floats(&VALUES)));
        project
    }

    fn file(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        fs::write(self.0.path().join(name), contents).unwrap();
        self
    }

    #[cfg(unix)]
    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn edit(&self, old: &str, new: &str) -> &Self {
        assert!(LAUNCH.contains(old));
        self.file("launch.toml", LAUNCH.replace(old, new))
    }

    fn run(&self, flags: &[&str]) -> Finished {
        lanescope(self.0.path(), &[&["run", "launch.toml"], flags].concat())
    }

    fn y(&self) -> Vec<u8> {
        run(self.0.path().join("launch.toml"), &[]).buffers.remove("y").unwrap()
    }
}

#[test]
fn the_readme_shows_what_its_example_prints() {
    let readme = fs::read_to_string(root().join("README.md")).unwrap();
    let transcript = readme.split("```console").nth(1).unwrap().split("```").next().unwrap();
    let (command, shown) = transcript.trim_start().strip_prefix("$ lanescope ").unwrap().split_once('\n').unwrap();
    let Finished { status, text } = lanescope(root(), &command.split_whitespace().collect::<Vec<_>>());
    assert_eq!((status, Vec::from_iter(text.lines())), (0, Vec::from_iter(shown.lines())));
}

#[test]
fn the_example_gemm_has_conflicts() {
    let Finished { status, text } = lanescope(root(), &["run", "scenarios/examples/gemm/launch.toml"]);
    assert_eq!(status, 0);
    assert_snapshot!(text);
}

#[test]
fn the_swizzled_example_has_the_same_result_and_no_conflict() {
    let example = |name, flags: &[&str]| run(root().join("scenarios/examples/gemm").join(name), flags);
    let (plain, swizzled) =
        (example("launch.toml", &["--deny", "bank-conflict"]), example("swizzled.toml", &["--deny", "bank-conflict"]));
    assert_eq!((plain.status, swizzled.status), (1, 0));
    assert!(plain.buffers == swizzled.buffers);

    let unchecked = example("launch.toml", &["--checks", "none", "--arch", "sm_80"]);
    assert_eq!(unchecked.report["findings"], serde_json::json!([]));
    assert!(unchecked.report["notes"][0].as_str().unwrap().contains("published"));
    assert!(unchecked.buffers["C"] != plain.buffers["C"]);
}

#[test]
fn the_json_report_has_every_inlined_frame() {
    let report = run(root().join("tests/data/cases/kernels/gemm/launch.toml"), &[]).report;
    let mut brief = report.clone();
    for list in ["shared", "shared_lines", "advice", "findings"] {
        brief[list] = serde_json::json!([report[list][0]]);
    }
    assert_snapshot!(format!("{brief:#}"));
}

#[test]
fn npy_files_are_read_in_either_order_and_byte_order() {
    let project = Project::new();
    for (fortran, stored) in [(false, VALUES), (true, [0.0, 3.0, 1.0, 4.0, 2.0, 5.0])] {
        for (descr, encode) in [("<f4", f32::to_le_bytes as fn(f32) -> _), (">f4", f32::to_be_bytes)] {
            project.file("x.npy", npy(descr, fortran, "(2, 3)", stored.map(encode).as_flattened()));
            assert_eq!(project.y(), floats(&VALUES), "{descr} {fortran}");
        }
    }
    project.file("x.npy", npy("|u1", true, "(2, 3, 4)", &(0..24).collect::<Vec<u8>>()));
    assert_eq!(project.y()[..6], [0, 6, 12, 18, 2, 8]);
}

#[test]
fn an_output_file_can_be_the_next_input() {
    let project = Project::new();
    assert_eq!(project.run(&["--out", "first.safetensors"]).status, 0);
    project.edit(r#"file = "x.npy""#, r#"file = "first.safetensors", key = "y""#);
    assert_eq!(project.run(&["--out", "second.safetensors"]).status, 0);
    assert_eq!(tensors(&project.0.path().join("second.safetensors"))["y"], floats(&VALUES));
}

#[test]
fn no_output_replaces_an_input() {
    let project = Project::new();
    fs::hard_link(project.0.path().join("x.npy"), project.0.path().join("alias")).unwrap();
    for input in ["launch.toml", "./kernel.ptx", "x.npy", "alias"] {
        let before = fs::read(project.0.path().join(input)).unwrap();
        for flag in ["--out", "--json", "--html", "--trace"] {
            let Finished { status, text } = project.run(&[flag, input]);
            assert!(status == 2 && text.contains("an input of this run"), "{flag} {input}: {text}");
            assert!(fs::read(project.0.path().join(input)).unwrap() == before);
        }
    }
}

#[test]
fn types_may_be_spelt_as_other_tools_do_and_a_whole_float_is_its_integer() {
    let project = Project::new();
    for name in ["float32", "float", "torch.float32", "np.float32"] {
        assert_eq!(project.edit("f32", name).y(), floats(&VALUES), "{name}");
    }
    assert_eq!(project.edit("24", "24.0").y(), floats(&VALUES));
    assert_eq!(project.edit("24", "24.5").run(&[]).status, 2);
}

#[test]
fn a_struct_argument_gets_its_pointers() {
    let project = Project::new();
    project.edit(r#""x", "y", 24"#, r#"{ bytes = "04000000 00000000", pointers = { 0 = "x" } }, "y", 20"#);
    assert_eq!(project.y(), floats(&[1.0, 2.0, 3.0, 4.0, 5.0, 0.0]));
}

#[test]
fn files_as_other_systems_save_them_give_the_same_result() {
    let project = Project::new();
    let saved = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    project.file("kernel.ptx", saved(&format!("// größe\n{COPY}\0"))).file("launch.toml", saved(LAUNCH));
    assert_eq!(project.y(), floats(&VALUES));
}

#[test]
fn mismatches_are_shown_by_coordinate() {
    let project = Project::new();
    let expected = [0.0, 1.0, 2.001, 3.0, f64::NAN, 5.5].map(f64::to_le_bytes);
    project.file("near.npy", npy("<f8", false, "(2, 3)", expected.as_flattened()));
    let expecting = |spec: &str| project.edit("[2, 3] }", &format!("[2, 3], expect = {{ {spec} }} }}")).run(&[]);
    assert_eq!(expecting(r#"file = "x.npy""#).status, 0);
    let (exact, loose) =
        (expecting(r#"file = "near.npy""#), expecting(r#"file = "near.npy", atol = 1e-4, rtol = 1e-3"#));
    assert_eq!((exact.status, loose.status), (1, 1));
    assert_snapshot!(exact.text + "\n" + &loose.text);
}

#[test]
fn faults_name_the_lane_the_address_the_buffer_and_the_line() {
    let Finished { status, text } = Project::new().edit("shape = [2, 3]", "shape = [2, 2]").run(&[]);
    assert_eq!(status, 1);
    assert_snapshot!(text);
}

#[test]
fn a_wrong_launch_file_names_the_cause_and_harms_no_file() {
    let edits = [
        ("grid", "gird"),
        ("dtype", "type"),
        ("f32", "f33"),
        ("[1]", "[1, 1, 1, 1]"),
        ("[1]", "[0]"),
        ("[64]", "[64, 32]"),
        ("[64]", "[512]"),
        ("[64]", "[64]\nshared = 300000"),
        ("[64]", "[64]\nkernel = \"cpy\""),
        (r#""y", 24"#, r#""z", 24"#),
        (", 24", ""),
        ("24", "4294967296"),
        ("24", r#""x""#),
        (r#""x", "y""#, r#"{ bytes = "00", pointers = { 0 = "x" } }, "y""#),
        ("x.npy", "kernel.ptx"),
        (r#""x.npy""#, r#""x.npy", dtype = "f16""#),
        (r#"file = "x.npy""#, r#"file = "out.safetensors", key = "w""#),
        (", shape = [2, 3]", ""),
        ("[2, 3]", "[1000000, 1000000]"),
        ("[2, 3]", r#"[6], expect = { file = "x.npy" }"#),
        ("kernel.ptx", "x.npy"),
    ];
    let project = Project::new();
    let flags = ["--out", "out.safetensors", "--json", "report.json"];
    assert_eq!(project.run(&flags).status, 0);
    let files = || ["out.safetensors", "report.json"].map(|name| fs::read(project.0.path().join(name)).unwrap());
    let before = files();
    let mut messages = String::new();
    for (old, new) in edits {
        let Finished { status, text } = project.edit(old, new).run(&flags);
        assert_eq!(status, 2, "{new}: {text}");
        messages += &text;
    }
    assert_eq!(project.edit("24", "0").run(&["--out", "out.safetensors", "--json", "nowhere/report.json"]).status, 2);
    assert!(files() == before);
    assert_eq!(fs::read_dir(project.0.path()).unwrap().count(), 5);
    assert_snapshot!(messages);
}

#[cfg(unix)]
#[test]
fn a_name_that_no_file_can_have_is_refused_before_any_is_replaced() {
    let project = Project::new();
    for name in ["new/", &"long".repeat(100)] {
        assert_eq!(project.file("out", "earlier").run(&["--out", "out", "--json", name]).status, 2);
        assert_eq!(project.read("out"), "earlier");
    }
}

#[cfg(unix)]
#[test]
fn an_output_goes_where_its_link_leads() {
    let project = Project::new();
    let link = "latest.json";
    std::os::unix::fs::symlink("report.json", project.0.path().join(link)).unwrap();
    for _new_then_existing in 0..2 {
        assert_eq!(project.run(&["--json", link]).status, 0);
        assert!(project.0.path().join(link).is_symlink() && project.read("report.json").starts_with('{'));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn standard_output_keeps_its_file_and_gets_only_the_json() {
    // The link stands in for `/dev/stdout`, which a failure of this test must not replace.
    let project = Project::new();
    std::os::unix::fs::symlink("/proc/self/fd/1", project.0.path().join("stdout")).unwrap();
    let log = fs::File::options().append(true).open(project.file("log", "earlier\n").0.path().join("log")).unwrap();
    let mut command = common::command(project.0.path(), &["run", "launch.toml", "--json", "stdout"]);
    assert_eq!(common::finish(command.stdout(log)).status, 0);
    let log = project.read("log");
    let dashed = common::command(project.0.path(), &["run", "launch.toml", "--json", "-"]).output().unwrap();
    assert_eq!(log.strip_prefix("earlier\n").unwrap().as_bytes(), dashed.stdout);
    assert_eq!(serde_json::from_slice::<serde_json::Value>(&dashed.stdout).unwrap()["kernel"], "copy");
    assert_eq!(String::from_utf8(dashed.stderr).unwrap(), project.run(&[]).text);
}

#[cfg(target_os = "linux")]
#[test]
fn a_signal_that_also_ends_the_program_keeps_the_old_report() {
    use std::os::unix::process::{CommandExt, ExitStatusExt};

    // The two processes race to their ends.
    let project = Project::new();
    for _ in 0..100 {
        let arguments = ["exec", "--json", "out", "--", "sh", "-c", "kill -s TERM 0"];
        let ended = common::command(project.file("out", "earlier").0.path(), &arguments).process_group(0).output();
        assert_eq!((ended.unwrap().status.signal(), &project.read("out")[..]), (Some(15), "earlier"));
    }
}

#[cfg(unix)]
#[test]
fn a_source_that_is_saved_while_it_compiles_is_compiled_again() {
    // This script is called as `nvcc PHASE … SOURCE -o RESULT`.
    let nvcc = r#"phase=$1; shift $(($# - 3)); [ $phase = -E ] && exec cp "$1" "$3"
                  echo >> calls; cp kernel.ptx "$3"; echo new > "$1""#;
    let project = Project::new();
    project.edit(r#"ptx = "kernel.ptx""#, r#"source = "kernel.cu""#).file("kernel.cu", "old").file("script", nvcc);
    // A program that this process had open for writing could be busy in a child of another test.
    let install = "{ echo '#!/bin/sh'; cat script; } > nvcc; chmod +x nvcc";
    assert_eq!(
        common::finish(std::process::Command::new("sh").args(["-c", install]).current_dir(&project.0)).status,
        0
    );
    let path = format!("{}:{}", project.0.path().display(), std::env::var("PATH").unwrap());
    for calls in [1, 2, 2] {
        let mut command = common::command(project.0.path(), &["run", "launch.toml"]);
        let Finished { status, text } =
            common::finish(command.env("PATH", &path).env("XDG_CACHE_HOME", project.0.path()));
        assert_eq!((status, project.read("calls").len()), (0, calls), "{text}");
    }
}

#[test]
fn all_unsupported_lines_are_refused_at_once() {
    let unsupported = "wgmma.fence.sync.aligned;
    tex.1d.v4.u32.s32 {%r0, %r0, %r0, %r0}, [%a0, {%r0}];
    wgmma.fence.sync.aligned;
    add.fast.u32 %r0, %r0, 1;
    add.u32 %r0, %a0, 1;
    mov.u32 %r0, %aggr_smem_size;
    mbarrier.arrive.expect_tx.shared.b64 _, [%r0], 16;
    mma.sync.aligned.m16n8k16.row.col.f16.e4m3.e4m3.f16 {%r0, %r1}, {%r0, %r1}, {%r0}, {%r0, %r1};";
    let Finished { status, text } =
        Project::new().file("kernel.ptx", COPY.replace("@%p ret;", unsupported)).run(&["--arch", "sm_80"]);
    assert_eq!(status, 2);
    assert_snapshot!(text);
}

#[test]
fn an_endless_loop_ends_with_its_place() {
    for body in [
        "",
        "ld.param.u64 %a0, [from]; ld.volatile.global.u32 %r1, [%a0];",
        "ld.param.u64 %a0, [to]; red.add.u32 [%a0], 1;",
    ] {
        let endless =
            COPY.replace("@%p ret;", &format!("L: {body} add.u32 %r0, %r0, 1; setp.eq.u32 %p, %r0, 0; @!%p bra L;"));
        let Finished { status, text } =
            Project::new().file("kernel.ptx", endless).run(&["--max-instructions", "1000000"]);
        assert_eq!(status, 2);
        assert!(text.contains("block (0,0,0) is at PTX line 11") && text.contains("--max-instructions"), "{text}");
    }
}

#[test]
fn init_prints_a_launch_file_that_runs() {
    let project = Project::new();
    let Finished { status, text } = lanescope(project.0.path(), &["init", "kernel.ptx"]);
    assert_eq!(status, 0);
    assert_snapshot!(text);
    assert_eq!(project.file("launch.toml", text).run(&[]).status, 0);
}
