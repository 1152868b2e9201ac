//! `lanescope inspect`

mod common;

use std::fs;

use common::{Finished, lanescope, root, run};
use insta::assert_snapshot;
use serde_json::Value;
use tempfile::TempDir;

/// The line of a source in `data/fragments/src` that last has this text.
fn line(file: &str, text: &str) -> String {
    let source = fs::read_to_string(root().join("tests/data/fragments/src").join(file)).unwrap();
    (1..).zip(source.lines()).filter(|(_, line)| line.contains(text)).last().unwrap().0.to_string()
}

fn inspect(case: &str, flags: &[&str]) -> (Finished, Value) {
    let scratch = TempDir::new().unwrap();
    let json = scratch.path().join("inspection.json");
    let arguments =
        [&["inspect", "launch.toml", "--sources", "../../src", "--json", json.to_str().unwrap()], flags].concat();
    let finished = lanescope(&root().join("tests/data/fragments").join(case), &arguments);
    (finished, fs::read(json).map_or(Value::Null, |bytes| serde_json::from_slice(&bytes).unwrap()))
}

fn matrix(operand: &Value) -> Vec<Vec<&Value>> {
    let value = |at: &Value| {
        let [lane, register, part] = ["lane", "register", "part"].map(|key| at[key].as_u64().unwrap() as usize);
        &operand["lanes"][lane][register][part]
    };
    operand["matrix"]["holders"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| row.as_array().unwrap().iter().map(value).collect())
        .collect()
}

#[test]
fn an_mma_shows_the_elements_that_its_origins_name_and_their_product() {
    let flags = ["--line", &line("gemm.cu", "mma("), "--block", "2,1", "--warp", "3", "--visit", "21"];
    let (finished, json) = inspect("right/cuda-gemm", &flags);
    assert_snapshot!(finished.text);

    let buffers = run(root().join("tests/data/fragments/right/cuda-gemm/launch.toml"), &[]).buffers;
    let [a, b, c, d] = [0, 1, 2, 3].map(|side| matrix(&json["stop"]["operands"][side]));
    for value in a.iter().chain(&b).flatten() {
        let origin: Vec<_> = value["origin"].as_str().unwrap().split(['[', ',', ']']).map(str::trim).collect();
        let index = origin[1].parse::<usize>().unwrap() * 320 + origin[2].parse::<usize>().unwrap();
        assert_eq!(value["bits"], format!("{:#06x}", u16::from_le_bytes(buffers[origin[0]].as_chunks().0[index])));
    }
    let number = |value: &Value| value["number"].as_f64().unwrap();
    for (m, n) in (0..16).flat_map(|m| (0..8).map(move |n| (m, n))) {
        let sum = (0..16).fold(number(c[m][n]), |sum, k| sum + number(a[m][k]) * number(b[n][k]));
        assert!((sum - number(d[m][n])).abs() < 1e-4);
    }
}

#[test]
fn a_wrong_operand_shows_its_coordinates() {
    assert_snapshot!(inspect("wrong/missing-trans", &["--line", &line("gemm.cu", "mma("), "--operand", "b"]).0.text);
}

#[test]
fn an_ldmatrix_shows_its_route_and_its_banks() {
    let (finished, json) = inspect(
        "wrong/swizzle-on-read-only",
        &["--line", &format!("src/gemm.cu:{}", line("gemm.cu", "fault: swizzle-on-read-only"))],
    );
    assert_snapshot!(finished.text);
    let stop = &json["stop"];
    for row in stop["route"].as_array().unwrap() {
        let [lane, register] = ["lane", "register"].map(|key| row["holders"][0][key].as_u64().unwrap() as usize);
        let first = stop["operands"][0]["lanes"][lane][register][0]["origin"].as_str().unwrap();
        assert!(row["elements"].as_str().unwrap().starts_with(&first.replace(']', "..")), "{row}");
    }
}

#[test]
fn an_element_is_traced_back_through_its_mmas() {
    let traces = [
        ("right/cuda-gemm-staged", "C[17,3]"),
        ("right/triton-split-k-atomics", "C[40, 9]"),
        ("right/cuda-split-k-shared", "C[5,6]"),
        ("right/cuda-attention", "O[1,17,3]"),
        ("right/cuda-gemm", "A[0,0]"),
    ];
    assert_snapshot!(traces.map(|(case, element)| inspect(case, &["--element", element]).0.text).join("\n"));
}

#[test]
fn what_cannot_be_inspected_is_refused_with_the_reason() {
    let mma = line("gemm.cu", "mma(");
    let queries: [&[&str]; 9] = [
        &["--line", "1"],
        &["--line", "other.cu:9"],
        &["--ptx-line", "1"],
        &["--line", &mma, "--visit", "1000000"],
        &["--line", &mma, "--warp", "4"],
        &["--line", &mma, "--block", "0,0,1"],
        &["--line", &mma, "--operand", "x"],
        &["--element", "C[1,2,3]"],
        &["--element", "D[1,2]"],
    ];
    let refusals = queries.map(|flags| inspect("right/cuda-gemm", flags));
    assert!(refusals.iter().all(|(finished, json)| finished.status == 2 && json.is_null()));
    assert_snapshot!(refusals.map(|(finished, _)| finished.text).concat());
}
