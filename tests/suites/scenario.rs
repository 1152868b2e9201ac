//! `lanescope scenario`

mod common;

use std::fs;

use common::{Finished, lanescope, read_json, root, run, tensors};
use insta::assert_snapshot;
use sha2::{Digest, Sha256};
use tempfile::TempDir;

const SMALL: &str = "gemm --m 64 --n 64 --k 128 --tile 64x64x64";

fn scenario(folder: &TempDir, arguments: &str) -> Finished {
    lanescope(folder.path(), &["scenario"].into_iter().chain(arguments.split(' ')).collect::<Vec<_>>())
}

#[test]
fn outputs_have_the_bits_that_an_h100_gave() {
    let folder = TempDir::new().unwrap();
    let recorded = root().join("tests/data/hardware/scenarios.txt");
    for (hash, settings) in fs::read_to_string(recorded).unwrap().lines().map(|line| line.split_once(' ').unwrap()) {
        assert_eq!(scenario(&folder, &format!("{settings} --checks none --out out.safetensors")).status, 0);
        let buffers = tensors(&folder.path().join("out.safetensors"));
        let ours = Sha256::digest(buffers.get("C").or(buffers.get("O")).unwrap());
        assert_eq!(ours[..16].iter().map(|byte| format!("{byte:02x}")).collect::<String>(), hash, "{settings}");
    }
}

#[test]
fn each_listed_fault_gives_its_kind_and_status_1() {
    let folder = TempDir::new().unwrap();
    for (kind, count) in [("gemm", 7), ("flash-attention", 9)] {
        let list = scenario(&folder, &format!("{kind} --fault list")).text;
        assert_eq!(list.lines().count(), count);
        for words in list.lines().map(|line| line.split_whitespace().collect::<Vec<_>>()) {
            let Finished { status, text } = scenario(&folder, &format!("{kind} --fault {}", words[0]));
            assert!(status == 1 && text.contains(&format!("error[{}]", words[1])), "{text}");
            assert!(text.contains("k.gemm(") || text.contains(".read(k, "), "the source is quoted: {text}");
        }
    }
}

#[test]
fn the_listed_faults_follow_the_settings_and_quote_the_line_to_edit() {
    let folder = TempDir::new().unwrap();
    let hopper = format!("{SMALL} --form hopper --stages 1 --cluster 1x2");
    assert_snapshot!(scenario(&folder, &format!("{hopper} --fault list")).text);
    let Finished { status, text } = scenario(&folder, &format!("{hopper} --fault descriptor-stride"));
    assert!(status == 1 && text.contains("k.wgmma(") && text.contains("a stride offset of 512"), "{text}");
}

#[test]
fn a_sweep_of_hopper_s_form_is_ranked_by_cycles() {
    let folder = TempDir::new().unwrap();
    let arguments =
        "gemm --form hopper --m 64 --n 64 --k 512 --tile 64x64x64 --stages 1,4,16 --timing --json sweep.json";
    assert_eq!(scenario(&folder, arguments).status, 0);
    let json = read_json(&folder.path().join("sweep.json"));
    assert_eq!([0, 1, 2].map(|row| json["sweep"][row]["settings"]["stages"].as_str().unwrap()), ["4", "1", "16"]);
    assert!(json["sweep"][2]["refused"].as_str().unwrap().ends_with("the nearest that works is `--stages 14`"));
}

#[test]
fn a_conflict_is_a_warning_unless_it_is_denied() {
    let folder = TempDir::new().unwrap();
    let Finished { status, text } = scenario(&folder, &format!("{SMALL} --smem plain"));
    assert!(status == 0 && text.contains("warning[bank-conflict]"), "{text}");
    assert_eq!(scenario(&folder, &format!("{SMALL} --smem plain --deny bank-conflict")).status, 1);
}

#[test]
fn an_emitted_folder_runs_to_the_same_bits() {
    for arguments in [
        "gemm --m 33 --n 50 --k 70 --dtype fp8 --a-major col",
        "flash-attention --seq 70 --causal",
        "gemm --form hopper --m 100 --n 50 --k 80 --tile 64x32x32 --dtype fp8 --scale-block 32 --cluster 2,1",
        "flash-attention --form hopper --lengths 30,50 --kv-heads 1 --tile 64x32",
        "int4-gemm --m 9 --n 50 --k 96 --group 32 --tile 16x32x64",
    ] {
        let folder = TempDir::new().unwrap();
        assert_eq!(scenario(&folder, &format!("{arguments} --emit new/case --out out.safetensors")).status, 0);
        let results = run(folder.path().join("new/case/launch.toml"), &[]);
        assert_eq!(results.status, 0);
        assert!(results.report["notes"].to_string().contains("matches the expected tensor"));
        assert_eq!(results.buffers, tensors(&folder.path().join("out.safetensors")));
    }
}

#[test]
fn a_sweep_comes_best_first_and_takes_settings_from_a_file() {
    let folder = TempDir::new().unwrap();
    let file = "m = 64\nn = 64\nk = 32\ntile = [64, 64, 64]\nb_major = 'k'\nwarps = [[2, 2], [8, 1]]\n";
    fs::write(folder.path().join("mine.toml"), file).unwrap();
    let arguments = "gemm mine.toml --k 64 --smem plain,Sw<2,3,3>,padded --smem swizzled --json sweep.json --emit all";
    let Finished { status, text } = scenario(&folder, arguments);
    assert_snapshot!(text);
    let json = read_json(&folder.path().join("sweep.json"));
    let (best, worst) = (&json["sweep"][0], &json["sweep"][7]);
    assert_eq!((status, best["settings"]["smem"].as_str(), best["conflicts"].as_u64()), (0, Some("swizzled"), Some(0)));
    assert!(worst["refused"].is_string());
    assert_eq!(fs::read_dir(folder.path().join("all")).unwrap().count(), 4);
    assert_eq!(scenario(&folder, &format!("{SMALL} --fault none,missing-wait")).status, 1);
}

#[test]
fn what_cannot_run_gives_status_2_and_writes_nothing() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("typo.toml"), "stage = 3").unwrap();
    let refusal = |arguments: &str| {
        let Finished { status, text } = scenario(&folder, &format!("{arguments} --emit case"));
        assert!(status == 2 && !folder.path().join("case").exists(), "{text}");
        format!("$ {arguments}\n{text}")
    };
    let all = [
        "gemm typo.toml",
        "gemm --m 0",
        "gemm --tile 128x128",
        "gemm --dtype f64",
        "gemm --smem 8:1",
        "gemm --stages 8",
        "gemm --stages 8,9",
        "gemm --stages 1,2 --out out.safetensors",
        "flash-attention --fault nonsense",
    ];
    assert_snapshot!(all.map(refusal).concat());
}
