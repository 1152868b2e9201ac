//! Each folder of `data/cases/` against what an H100 did with it: the bits with and without fusing, and the wavefronts.

mod common;

use std::fs;
use std::path::{Path, PathBuf};

use common::{read_json, root, run, tensors};
use libtest_mimic::{Arguments, Trial};

/// Cases that probe the hardware with what no right kernel does.
const FAULTY: &[(&str, &str)] = &[
    ("kernels/collisions", "race"),
    ("kernels/lanes", "uninitialized-read"),
    ("merging/stores", "race"),
    ("merging/loads", "uninitialized-read"),
];

fn folders(parent: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(parent).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir())
}

fn check(case: &Path) {
    let recording = read_json(&case.join("h100.json"));
    let as_written = case.join("h100.safetensors");
    let fused = Some(case.join("h100.fmad.safetensors")).filter(|path| path.exists());
    for (fmad, golden) in [("off", &as_written), ("on", fused.as_ref().unwrap_or(&as_written))] {
        // The cases give instructions their hardest inputs, and store the NaNs and infinities that come of those.
        let results = run(case.join("launch.toml"), &["--fmad", fmad, "--allow", "non-finite"]);
        let findings = results.report["findings"].as_array().unwrap();
        let mut errors: Vec<_> =
            findings.iter().filter(|f| f["severity"] == "error").map(|f| f["kind"].clone()).collect();
        errors.dedup();
        let intended: Vec<_> = FAULTY.iter().filter(|(name, _)| case.ends_with(name)).map(|(_, kind)| *kind).collect();
        assert_eq!(errors, intended, "{findings:#?}");
        assert_eq!(results.status, i32::from(!intended.is_empty()));
        let golden = tensors(golden);
        assert!(!golden.is_empty());
        for (name, expected) in golden {
            assert_eq!(results.buffers[&name].len(), expected.len(), "the bytes of `{name}`");
            let difference = results.buffers[&name].iter().zip(&expected).position(|(ours, theirs)| ours != theirs);
            assert_eq!(difference, None, "the first byte of `{name}` that differs with --fmad {fmad}");
        }
        // Which line a merged access is given to is arbitrary, so only the sum can be compared.
        if let Some(expected) = recording["wavefronts"].as_u64() {
            let lines = results.report["shared"].as_array().unwrap();
            assert_eq!(
                lines.iter().map(|line| line["wavefronts"].as_u64().unwrap()).sum::<u64>(),
                expected,
                "wavefronts"
            );
        }
    }
}

fn main() {
    let cases = root().join("tests/data/cases");
    let trial = |case: PathBuf| {
        Trial::test(case.strip_prefix(&cases).unwrap().display().to_string(), move || {
            check(&case);
            Ok(())
        })
    };
    libtest_mimic::run(&Arguments::from_args(), folders(&cases).flat_map(|group| folders(&group)).map(trial).collect())
        .exit();
}
