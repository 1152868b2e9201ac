//! The kernels of `data/arithmetic/`: scales, softmaxes, NaNs, lost writes, wrapped offsets, and unused inputs.

mod common;

use std::fmt::Write;
use std::fs;

use common::{Results, lanescope, root, run};
use insta::assert_snapshot;
use serde_json::{Value, json};
use tempfile::TempDir;

/// A kernel, its blocks, its number of variants, and its buffers. The last is the output.
type Kernel = (&'static str, u32, u32, &'static [(&'static str, &'static str, &'static str)]);

const ATTENTION: Kernel = (
    "attention",
    1,
    13,
    &[("Q", "f16", "16, 16"), ("K", "f16", "64, 16"), ("V", "f16", "64, 16"), ("O", "f32", "16, 8")],
);
const ROWS: Kernel = ("rows", 4, 4, &[("X", "f32", "5, 24"), ("Y", "f32", "4, 24")]);
const PARTIAL_SUMS: Kernel = ("partial_sums", 2, 2, &[("X", "f32", "2, 64"), ("Y", "f32", "2, 64")]);
const WEIGHTS: Kernel = (
    "weights",
    4,
    6,
    &[
        ("A", "f16", "16, 128"),
        ("W", "i8", "32, 128"),
        ("S", "f16", "32, 4"),
        ("Z", "f16", "32, 4"),
        ("C", "f32", "16, 32"),
    ],
);
const GROUPS: Kernel =
    ("groups", 2, 5, &[("A", "i8", "32, 128"), ("B", "i8", "8, 128"), ("S", "f32", "32, 4"), ("C", "f32", "32, 8")]);
const STAGING: Kernel = ("staging", 1, 3, &[("X", "f32", "32"), ("Y", "f32", "32")]);
const OFFSETS: Kernel = ("offsets", 1, 3, &[("X", "f32", "32"), ("Y", "f32", "32")]);

/// A folder with the launch of one variant.
fn launch((name, blocks, _, buffers): Kernel, variant: u32) -> TempDir {
    let scratch = TempDir::new().unwrap();
    for file in ["kernels.ptx", "kernels.cu"] {
        fs::copy(root().join("tests/data/arithmetic").join(file), scratch.path().join(file)).unwrap();
    }
    let names: String = buffers.iter().map(|(name, ..)| format!("'{name}', ")).collect();
    let mut text = format!(
        "ptx = 'kernels.ptx'\nkernel = '{name}'\ngrid = {blocks}\nblock = 32\nargs = [{names}{variant}]\n[buffers]\n"
    );
    for (seed, (name, dtype, shape)) in buffers.iter().enumerate() {
        let fill = if seed + 1 < buffers.len() { format!(", fill = 'normal', seed = {seed}") } else { String::new() };
        _ = writeln!(text, "{name} = {{ dtype = '{dtype}', shape = [{shape}]{fill} }}");
    }
    fs::write(scratch.path().join("launch.toml"), text).unwrap();
    scratch
}

fn results(kernel: Kernel, variant: u32, flags: &[&str]) -> Results {
    run(launch(kernel, variant).path().join("launch.toml"), flags)
}

/// The kind that the comments give a variant, and the lines that have such a comment.
fn expected(kernel: &str, variant: u32) -> Option<(String, Vec<Value>)> {
    let source = fs::read_to_string(root().join("tests/data/arithmetic/kernels.cu")).unwrap();
    let body = (1..).zip(source.lines()).skip_while(|(_, line)| !line.starts_with(&format!("KERNEL {kernel}(")));
    let marked = body.take_while(|(_, line)| *line != "}").filter_map(|(number, line)| {
        let (variants, kind) = line.split_once("  // ")?.1.split_once(": ")?;
        variants.split(", ").any(|own| own == variant.to_string()).then(|| (kind.to_owned(), json!(number)))
    });
    let (kinds, lines): (Vec<_>, Vec<_>) = marked.unzip();
    Some((kinds.into_iter().next()?, lines))
}

#[test]
fn each_slip_has_one_finding_at_its_line_and_right_variants_have_none() {
    let mut failures = Vec::new();
    for kernel @ (name, _, variants, _) in [ATTENTION, ROWS, PARTIAL_SUMS, WEIGHTS, GROUPS, STAGING, OFFSETS] {
        for (variant, flags) in (0..variants).flat_map(|variant| [(variant, &[][..]), (variant, &["--infer-shapes"])]) {
            let report = results(kernel, variant, flags).report;
            let is_right = match (expected(name, variant), &report["findings"].as_array().unwrap()[..]) {
                (None, []) => true,
                (Some((kind, lines)), [finding]) => {
                    finding["kind"] == kind
                        && finding["locations"].as_array().unwrap().iter().any(|at| lines.contains(&at["line"]))
                }
                _ => false,
            };
            if !is_right {
                let messages: Vec<_> = report["findings"].as_array().unwrap().iter().map(|it| &it["message"]).collect();
                failures.push(format!("{name} {variant} {flags:?}: {messages:?}"));
            }
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn findings_say_what_to_edit() {
    let variants = [
        (ATTENTION, 1),
        (ATTENTION, 4),
        (ATTENTION, 6),
        (ROWS, 1),
        (WEIGHTS, 1),
        (GROUPS, 1),
        (STAGING, 1),
        (OFFSETS, 2),
    ];
    let texts =
        variants.map(|(kernel, variant)| lanescope(launch(kernel, variant).path(), &["run", "launch.toml"]).text);
    assert_snapshot!(texts.join("\n"));
}

#[test]
fn an_overflow_of_made_up_inputs_is_a_warning() {
    let Results { status, report, .. } = results(ROWS, 2, &[]);
    assert_eq!((status, &report["findings"][0]["severity"]), (0, &json!("warning")));
    assert_eq!(report["findings"][0]["detail"]["exception"], "overflow");
    assert_eq!(results(ROWS, 2, &["--deny", "non-finite"]).status, 1);
}

#[test]
fn the_report_has_what_was_never_read_or_used() {
    let input = |kernel, variant, name: &str| {
        let report = results(kernel, variant, &[]).report;
        report["inputs"].as_array().unwrap().iter().find(|input| input["tensor"] == name).unwrap().clone()
    };
    // No query sees a key past 28, and the kernel computes only half of the output's columns.
    let keys = input(ATTENTION, 8, "K");
    assert_eq!([&keys["unread"], &keys["unused"]], [0, 35 * 16]);
    assert_eq!(keys["unused_within"], json!([[29, 64], [0, 16]]));
    assert_eq!(input(ATTENTION, 0, "V")["unread_within"], json!([[0, 64], [8, 16]]));
    assert_eq!(input(WEIGHTS, 5, "S")["unread_within"], json!([[0, 32], [2, 4]]));
    let twice = results(("staging", 2, 1, STAGING.3), 0, &[]).report["computed"][0].clone();
    assert_eq!([&twice["rewritten"], &twice["unwritten"]], [32, 0]);
}

#[test]
fn a_large_launch_is_sampled_unless_that_is_denied() {
    let large = ("rows", 4000, 1, &[("X", "f32", "4000, 24"), ("Y", "f32", "4000, 24")][..]);
    assert_eq!(results(large, 0, &[]).report["unchecked"][0]["reason"], "arithmetic");
    let Results { status, report, .. } = results(large, 0, &["--deny", "unchecked"]);
    assert_eq!((status, &report["inputs"][0]["unused"]), (0, &json!(0)));
}

#[test]
fn a_running_maximum_may_start_as_minus_infinity_or_as_the_first_score() {
    let kinds = |start: &str, rescaled: &str| {
        let step = |offset: u32| {
            format!(
                "ld.global.f32 %score, [%at+{offset}]; ld.global.f32 %value, [%at+{offset}+16]; max.f32 %next, %top, %score;
                sub.f32 %x, %top, %next; ex2.approx.f32 %factor, %x; sub.f32 %x, %score, %next; ex2.approx.f32 %weight, %x;
                fma.rn.f32 %total, %total, %factor, %weight; mul.rn.f32 %x, %weight, %value;
                fma.rn.f32 %sum, %sum, {rescaled}, %x; mov.f32 %top, %next;\n"
            )
        };
        let ptx = format!(
            ".version 8.0\n.target sm_80\n.entry k(.param .u64 x, .param .u64 y) {{
            .reg .f32 %score, %value, %top, %next, %x, %factor, %weight, %total, %sum; .reg .b32 %t; .reg .b64 %at;
            mov.u32 %t, %tid.x; ld.param.u64 %at, [x]; mad.wide.u32 %at, %t, 32, %at;
            {start} {} div.rn.f32 %x, %sum, %total;
            ld.param.u64 %at, [y]; mad.wide.u32 %at, %t, 4, %at; st.global.f32 [%at], %x; }}",
            [4, 8, 12].map(step).concat()
        );
        let buffers = "X = { dtype = 'f32', shape = [32, 8], fill = 'normal' }\nY = { dtype = 'f32', shape = [32] }";
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("k.ptx"), ptx).unwrap();
        let launch = folder.path().join("launch.toml");
        fs::write(&launch, format!("ptx = 'k.ptx'\ngrid = 1\nblock = 32\nargs = ['X', 'Y']\n[buffers]\n{buffers}"))
            .unwrap();
        let report = run(launch, &[]).report;
        Vec::from_iter(report["findings"].as_array().unwrap().iter().map(|finding| finding["kind"].to_string()))
    };
    let empty = "mov.f32 %top, 0fFF800000; mov.f32 %total, 0.0; mov.f32 %sum, 0.0;";
    let first = "ld.global.f32 %top, [%at]; ld.global.f32 %value, [%at+16]; sub.f32 %x, %top, %top;
        ex2.approx.f32 %total, %x; mul.rn.f32 %sum, %total, %value;";
    for start in [empty, first] {
        assert_eq!(kinds(start, "%factor"), [""; 0]);
        assert_eq!(kinds(start, "1.0"), ["\"wrong-softmax\""]);
    }
}
