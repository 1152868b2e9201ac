//! `lanescope crosscheck` and golden files. The trials that need a wgpu adapter say that they were skipped without one,
//! and fail instead if `LANESCOPE_REQUIRE_ADAPTER` is set.

mod common;

use std::fs;
use std::path::PathBuf;

use common::{Finished, command, finish, lanescope, root, run};
use libtest_mimic::{Arguments, Completion, Trial};
use serde_json::Value;
use tempfile::TempDir;

fn gemm() -> PathBuf {
    root().join("tests/data/cases/kernels/gemm/launch.toml")
}

fn golden() -> String {
    root().join("tests/data/hardware/gemm.golden.safetensors").display().to_string()
}

/// The status, the text and the JSON of a command line, in which `GEMM` is that launch file.
fn ask(line: &str) -> (i32, String, Value) {
    let folder = TempDir::new().unwrap();
    let gemm = gemm().display().to_string();
    let words = line.split(' ').map(|word| if word == "GEMM" { &gemm } else { word }).chain(["--json", "out.json"]);
    let Finished { status, text } = lanescope(folder.path(), &words.collect::<Vec<_>>());
    let json = fs::read(folder.path().join("out.json")).map(|bytes| serde_json::from_slice(&bytes).unwrap());
    (status, text, json.unwrap_or_default())
}

fn a_golden_file_agrees_anywhere_and_can_disagree() {
    let results = run(gemm(), &["--golden", &golden()]);
    let comparison = &results.report["comparisons"][0];
    assert_eq!((results.status, &comparison["compared"], &comparison["differing"]), (0, &20480.into(), &0.into()));
    assert_eq!(comparison["device"], "NVIDIA H100 80GB HBM3");

    let results = run(gemm(), &["--golden", &golden(), "--arch", "sm_80", "--checks", "none"]);
    let finding = &results.report["findings"][0];
    let comparison = &results.report["comparisons"][0];
    assert_eq!((results.status, &finding["kind"]), (1, &"mismatch".into()));
    let bars = comparison["ulps"].as_array().unwrap().iter().map(|bar| bar["count"].as_u64().unwrap());
    assert_eq!((&finding["count"], &comparison["differing"]), (&comparison["differing"], &bars.sum::<u64>().into()));
    assert!(finding["notes"][1].as_str().unwrap().starts_with("C[0, "), "{finding}");
}

fn a_stale_golden_file_is_refused() {
    let ptx = fs::read_to_string(root().join("scenarios/examples/gemm/kernel.ptx")).unwrap();
    let launch = fs::read_to_string(gemm()).unwrap().replace("../../../../../scenarios/examples/gemm/", "");
    let verdict = |ptx: &str, launch: &str, flags: &[&str]| {
        let folder = TempDir::new().unwrap();
        fs::copy(gemm().with_file_name("inputs.safetensors"), folder.path().join("inputs.safetensors")).unwrap();
        fs::write(folder.path().join("kernel.ptx"), ptx).unwrap();
        fs::write(folder.path().join("launch.toml"), launch).unwrap();
        lanescope(folder.path(), &[&["run", "launch.toml", "--golden", &golden()], flags].concat())
    };
    assert_eq!(verdict(&format!("// Moved.\n{}", ptx.replace(".loc\t1 4", ".loc\t1 5")), &launch, &[]).status, 0);
    let other_input = launch.replace("B = { file", "B = { key = 'A', file");
    for (finished, words) in [
        (verdict(&ptx.replacen("shl.b32", "shr.u32", 1), &launch, &[]), "stale: the PTX has changed"),
        (verdict(&ptx, &launch.replace("64, 128]", "64, 64]"), &[]), "stale: the launch or its inputs"),
        (verdict(&ptx, &other_input, &[]), "stale: the launch or its inputs"),
        (verdict(&ptx, &launch, &["--fmad", "off"]), "was recorded with `--fmad on`"),
    ] {
        assert!(finished.status == 2 && finished.text.contains(words), "{}", finished.text);
    }
    let plain = gemm().with_file_name("inputs.safetensors");
    let Finished { status, text } =
        lanescope(root(), &["run", gemm().to_str().unwrap(), "--golden", plain.to_str().unwrap()]);
    assert!(status == 2 && text.contains("no golden file"), "{text}");
}

fn a_saved_tile_reproduces_its_mismatch() {
    let tile = root().join("tests/data/hardware/tile/launch.toml");
    assert_eq!(["sm_80", "sm_90"].map(|arch| run(tile.clone(), &["--arch", arch]).status), [1, 0]);
}

fn missing_hardware_is_an_error_and_no_pass() {
    for (backend, words) in [("cuda", ["no CUDA driver", "find a GPU"]), ("wgpu", ["no wgpu adapter"; 2])] {
        for what in [gemm().to_str().unwrap(), "--suite"] {
            let mut command = command(root(), &["crosscheck", what, "--backend", backend]);
            let Finished { status, text } = finish(command.env("CUDA_VISIBLE_DEVICES", "-1").env("WGPU_BACKEND", "gl"));
            assert!(status == 2 && words.iter().any(|words| text.contains(words)), "{text}");
        }
    }
}

fn the_suite_refuses_the_flags_of_a_launch() {
    for flag in ["--timing", "--infer-shapes", "--fmad=off"] {
        let (status, text, _) = ask(&format!("crosscheck --suite {flag}"));
        assert!(status == 2 && text.contains("cannot be used with"), "{text}");
    }
}

fn the_portable_shader_agrees_on_every_form() {
    for arch in ["sm_90", "sm_89"] {
        let (status, text, json) =
            ask(&format!("crosscheck --suite --backend wgpu --mode portable --tiles 14 --arch {arch}"));
        assert_eq!((status, &json["suite"][0]["differing"]), (0, &0.into()), "{text}");
        for ty in ["f16 → f32", "f16 → f16", "bf16 → f32", "tf32 → f32", "fp8 → f32", "int8 → s32"] {
            assert!(text.contains(&format!("\nmma {ty}")), "{ty} is missing from {text}");
        }
    }
}

fn the_tiles_of_a_run_agree_whole_or_sampled() {
    for (line, tiles, method) in [
        ("crosscheck GEMM --backend wgpu --sample all", 256, "256 of 256 mma tiles, by"),
        ("crosscheck GEMM --backend wgpu --sample 10", 10, "10 of 256 mma tiles, a pseudo-random sample"),
        ("scenario flash-attention --seq 64 --heads 1 --dtype bf16 --crosscheck wgpu", 256, "256 of 256"),
    ] {
        let (status, text, json) = ask(&format!("{line} --mode portable"));
        assert_eq!((status, &json["comparisons"][0]["compared"]), (0, &(128 * tiles).into()), "{text}");
        assert!(text.contains("wgpu-portable: all") && text.contains(method), "{text}");
    }
}

fn comparing_nothing_is_an_error() {
    let launch = root().join("tests/data/advice/transpose-conflicts/launch.toml");
    let Finished { status, text } = lanescope(root(), &["crosscheck", launch.to_str().unwrap(), "--backend", "wgpu"]);
    assert!(status == 2 && text.contains("the kernel executes no `mma`"), "{text}");
    let (status, text, _) = ask("crosscheck GEMM --backend wgpu --adapter nonesuch");
    assert!(status == 2 && text.contains("no wgpu adapter is called `nonesuch`"), "{text}");
}

fn main() {
    macro_rules! named {
        ($($test:ident),+) => { [$((stringify!($test), $test as fn())),+] };
    }
    let anywhere = named![
        a_golden_file_agrees_anywhere_and_can_disagree,
        a_stale_golden_file_is_refused,
        a_saved_tile_reproduces_its_mismatch,
        missing_hardware_is_an_error_and_no_pass,
        the_suite_refuses_the_flags_of_a_launch
    ];
    let on_adapter = named![
        the_portable_shader_agrees_on_every_form,
        the_tiles_of_a_run_agree_whole_or_sampled,
        comparing_nothing_is_an_error
    ];
    let may_skip = std::env::var_os("LANESCOPE_REQUIRE_ADAPTER").is_none();
    let skips = may_skip && ask("crosscheck GEMM --backend wgpu --sample 1").1.contains("there is no wgpu adapter");
    let trial = |(name, test): (&str, fn()), skips: bool| {
        Trial::ignorable_test(name, move || {
            if skips {
                return Ok(Completion::ignored_with("skipped: there is no wgpu adapter"));
            }
            test();
            Ok(Completion::Completed)
        })
    };
    let trials = anywhere.map(|test| trial(test, false)).into_iter().chain(on_adapter.map(|test| trial(test, skips)));
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit();
}
