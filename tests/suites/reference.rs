//! Expected tensors: what a mismatch says without a function, and `inspect --why`.

mod common;

use std::fs;
use std::path::PathBuf;

use common::{lanescope, root, run};
use insta::assert_snapshot;
use serde_json::{Value, json};
use tempfile::TempDir;

/// A copy of the example GEMM, with its own result as the expected tensor.
struct Gemm(TempDir);

impl Gemm {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        for name in ["kernel.cu", "swizzled.ptx", "swizzled.toml"] {
            fs::copy(root().join("scenarios/examples/gemm").join(name), folder.path().join(name)).unwrap();
        }
        assert_eq!(lanescope(folder.path(), &["run", "swizzled.toml", "--out", "right.safetensors"]).status, 0);
        Self(folder)
    }

    /// Writes a launch file that expects the right result, with some keys in `expect` and one edit.
    fn launch(&self, keys: &str, old: &str, new: &str) -> PathBuf {
        let text = fs::read_to_string(self.0.path().join("swizzled.toml")).unwrap();
        let expect = format!(r#""f32", expect = {{ file = "right.safetensors", {keys} }}"#);
        let path = self.0.path().join("launch.toml");
        fs::write(&path, text.replace(r#""f32""#, &expect).replace(old, new)).unwrap();
        path
    }

    fn explanation(&self, old: &str, new: &str) -> Value {
        let report = run(self.launch("rounding = true", old, new), &["--checks", "none"]).report;
        assert_eq!(report["findings"].as_array().unwrap().len(), 1);
        report["findings"][0]["detail"]["reference"]["explanation"].clone()
    }

    /// Replaces the expected tensor by a function of the right one, given as `f(row, column)`.
    fn expect(&self, change: impl Fn(&dyn Fn(usize, usize) -> f32, usize, usize) -> f32) {
        let path = self.0.path().join("right.safetensors");
        let right = &common::tensors(&path)["C"];
        let at = |row: usize, column: usize| f32::from_le_bytes(right.as_chunks().0[256 * row + column]);
        let bytes: Vec<_> = (0..256 * 256).flat_map(|i| change(&at, i / 256, i % 256).to_le_bytes()).collect();
        let view = safetensors::tensor::TensorView::new(safetensors::Dtype::F32, vec![256, 256], &bytes).unwrap();
        safetensors::serialize_to_file([("C", view)], None, &path).unwrap();
    }
}

#[test]
fn a_difference_of_one_unit_is_rounding_only_where_that_is_allowed() {
    let gemm = Gemm::new();
    gemm.expect(|at, row, column| at(row, column).next_up());
    let report = run(gemm.launch("rounding = true", "", ""), &[]).report;
    assert_eq!(report["findings"], json!([]));
    assert_eq!(report["agreements"][0]["loss"]["is"], "accumulator");
    assert_eq!(run(gemm.launch("key = \"C\"", "", ""), &[]).status, 1);
    let report = run(gemm.launch("atol = 0", "", ""), &[]).report;
    assert_eq!(report["findings"][0]["detail"]["reference"]["explanation"]["clues"][0]["is"], "only-rounding");
}

#[test]
fn one_element_that_is_off_by_a_thousandth_is_found() {
    let gemm = Gemm::new();
    gemm.expect(|at, row, column| at(row, column).next_up() + if (row, column) == (200, 77) { 1e-3 } else { 0.0 });
    let report = run(gemm.launch("rounding = true", "", ""), &[]).report;
    assert_eq!(report["findings"][0]["detail"]["differing"], 1);
    assert_eq!(report["findings"][0]["detail"]["examples"][0]["element"], "C[200, 77]");
}

#[test]
fn relations_to_the_expected_values_are_named() {
    type Change = fn(&dyn Fn(usize, usize) -> f32, usize, usize) -> f32;
    let cases: [(Change, Value); 3] = [
        (|at, row, column| at(column, row), json!({"is": "transposed"})),
        (|at, row, column| at(row, column) / 8.0, json!({"is": "factor", "factor": "8"})),
        (|at, row, column| at(row.saturating_sub(1), column), json!({"is": "shifted", "by": [1, 0]})),
    ];
    for (change, relation) in cases {
        let gemm = Gemm::new();
        gemm.expect(change);
        assert_eq!(gemm.explanation("", "")["relation"], relation);
    }
}

#[test]
fn wrong_elements_are_placed_by_their_warp() {
    let gemm = Gemm::new();
    gemm.expect(|at, row, column| at(row, column) + if row % 64 / 16 == 1 { 1.0 } else { 0.0 });
    gemm.launch("rounding = true", "", "");
    let text = lanescope(gemm.0.path(), &["run", "launch.toml"]).text;
    assert!(text.contains("16,384 of 65,536") && text.contains("written by warp 1"), "{text}");
}

#[test]
fn a_short_grid_leaves_a_tile_unwritten() {
    let gemm = Gemm::new();
    gemm.expect(|at, row, column| at(row, column).next_up());
    assert_eq!(gemm.explanation("[4, 4]", "[4, 3]")["relation"], json!({"is": "never-written", "count": 16384}));
    assert_snapshot!(lanescope(gemm.0.path(), &["run", "launch.toml", "--checks", "none"]).text);
}

#[test]
fn rounding_beside_unwritten_elements_is_not_counted_as_wrong() {
    let gemm = Gemm::new();
    gemm.expect(|at, row, column| {
        at(row, column).next_up().next_up().next_up() + if column % 64 == 0 { 1e4 } else { 0.0 }
    });
    let report = run(gemm.launch("rounding = true", "[4, 4]", "[3, 4]"), &["--checks", "none"]).report;
    assert_eq!(report["findings"][0]["detail"]["differing"], 256 * (64 + 3));
}

#[test]
fn a_dropped_tail_of_k_is_shown_at_its_loop() {
    let gemm = Gemm::new();
    // The loop's test gets a bound of its own, since K is also the pitch.
    let path = gemm.0.path().join("swizzled.ptx");
    let ptx = fs::read_to_string(&path).unwrap();
    let test = ptx.lines().rfind(|line| line.contains("setp.lt.s32")).unwrap();
    fs::write(&path, ptx.replace(test, &format!("{}, 192;", test.rsplit_once(',').unwrap().0))).unwrap();
    assert_eq!(gemm.explanation("", "")["clues"][0]["is"], "terms");
    assert_snapshot!(lanescope(gemm.0.path(), &["run", "launch.toml", "--checks", "none"]).text);
}

#[test]
fn why_folds_an_element_into_a_screen() {
    let gemm = Gemm::new();
    let why = |element| lanescope(gemm.0.path(), &["inspect", "swizzled.toml", "--why", element]);
    let refusals = ["C[256, 0]", "D[0, 0]"].map(why);
    assert!(refusals.iter().all(|it| it.status == 2));
    assert_snapshot!(
        [why("C[17, 3]"), why("A[1, 2]")].into_iter().chain(refusals).map(|it| it.text).collect::<Vec<_>>().join("\n")
    );
}
