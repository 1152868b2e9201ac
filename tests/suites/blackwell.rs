//! The Blackwell example as it is, and with one slip at a time in its PTX or its launch file.

mod common;
#[path = "common/example.rs"]
mod example;

use std::fs;

use common::{lanescope, root, run};
use example::Example;

const EXAMPLE: Example = Example("scenarios/examples/blackwell");
const WAIT_FOR_LOADS: &str = "tcgen05.wait::ld.sync.aligned;";
const FREE: &str = "tcgen05.dealloc.cta_group::1.sync.aligned.b32 %r2, 256;";
const ALLOCATE: &str = "tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%r33], 256;";

/// The source line that has this text.
fn line(text: &str) -> u64 {
    let source = fs::read_to_string(root().join(EXAMPLE.0).join("kernel.cu")).unwrap();
    source.lines().position(|line| line.contains(text)).unwrap() as u64 + 1
}

fn product() -> u64 {
    line("(instruction),")
}

#[test]
fn the_example_has_no_findings_and_agrees_with_f64() {
    let results = run(root().join(EXAMPLE.0).join("launch.toml"), &["--deny", "unchecked"]);
    assert_eq!(results.report["findings"], serde_json::json!([]));
    let scaled = |tensor: &str, row: usize, k: usize| {
        let bits = results.buffers[tensor][384 * row + k];
        let (exponent, fraction) = (i32::from(bits >> 3 & 15), f64::from(bits & 7) / 8.0);
        let magnitude = if exponent == 0 { fraction / 64.0 } else { (1.0 + fraction) * 2f64.powi(exponent - 7) };
        let place = (row / 128 * 3 + k / 128) * 512 + row % 32 * 16 + row % 128 / 32 * 4 + k % 128 / 32;
        let scale = 2f64.powi(i32::from(results.buffers[&format!("SF{tensor}")][place]) - 127);
        if bits < 0x80 { magnitude * scale } else { -magnitude * scale }
    };
    for (index, &bytes) in results.buffers["C"].as_chunks().0.iter().enumerate().step_by(37) {
        let terms = Vec::from_iter((0..384).map(|k| scaled("A", index / 128, k) * scaled("B", index % 128, k)));
        let error = f64::from(f32::from_le_bytes(bytes)) - terms.iter().sum::<f64>();
        assert!(error.abs() < 1e-5 * terms.iter().map(|term| term.abs()).sum::<f64>(), "element {index}");
    }
}

#[test]
fn missing_waits_for_tensor_memory_are_found() {
    let load = line("(sums.x)");
    EXAMPLE.assert_found(&[(WAIT_FOR_LOADS, "")], "async-hazard", load, "put a `tcgen05.wait::ld` after");
    let [for_product, for_loads] = ["[%r45], %r46", "[%r52], %r53"]
        .map(|it| format!("mbarrier.try_wait.parity.shared.b64 done, {it}; @!done bra again;"));
    let of_one_tile = [(&for_loads[..], ""), ("2, 3]\n", "1, 3]\n"), (&for_product, "")];
    assert_eq!(EXAMPLE.results(&of_one_tile[..2]).status, 0);
    EXAMPLE.assert_found(&of_one_tile, "async-hazard", load, "nothing orders");
    let plain_arrival = (
        "tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%r88];",
        "mbarrier.arrive.shared.b64 _, [%r88];",
    );
    EXAMPLE.assert_found(&[plain_arrival], "async-hazard", load, "may still be writing");
    EXAMPLE.assert_found(&[(&for_loads, "")], "async-hazard", product(), "nothing orders");
}

#[test]
fn a_stage_that_is_released_without_a_commit_is_found() {
    let plain_arrival = (
        "tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%r85];",
        "mbarrier.arrive.shared.b64 _, [%r85];",
    );
    EXAMPLE.assert_found(&[plain_arrival], "async-hazard", line("commit(&empty"), "with a `tcgen05.commit`");
}

#[test]
fn missing_fences_are_found() {
    let [for_loads, for_products] =
        ["multiplied", "stored"].map(|it| format!("tcgen05.fence::after_thread_sync; // {it}"));
    EXAMPLE.assert_found(&[(&for_loads, "")], "async-hazard", line("(sums.x)"), "fence::after_thread_sync");
    EXAMPLE.assert_found(&[(&for_products, "")], "async-hazard", product(), "fence::after_thread_sync");
    let before = ("tcgen05.fence::before_thread_sync;", "");
    let severities = |changes: &[_]| {
        let report = EXAMPLE.results(changes).report;
        Vec::from_iter(report["findings"].as_array().unwrap().iter().map(|it| it["severity"].clone()))
    };
    assert_eq!(severities(&[before]), ["warning"]);
    assert_eq!(severities(&[before, (&for_loads, ""), (&for_products, "")]), [""; 0]);
}

#[test]
fn misused_columns_and_lanes_are_found() {
    let (allocation, load) = (line("tcgen05.alloc"), line("(sums.x)"));
    EXAMPLE.assert_found(&[(FREE, "")], "illegal-instruction", allocation, "without freeing");
    EXAMPLE.assert_found(&[("%r2, 256;", "%r2, 128;")], "illegal-instruction", allocation, "without freeing");
    EXAMPLE.assert_found(
        &[("[%r33], 256", "[%r33], 128")],
        "out-of-bounds",
        line("copy_scales(of_a"),
        "are not allocated",
    );
    EXAMPLE.assert_found(&[("[%r33], 256", "[%r33], 160")], "illegal-instruction", allocation, "for 160 columns");
    EXAMPLE.assert_found(&[(ALLOCATE, &ALLOCATE.repeat(3))], "deadlock", allocation, "waits for ever for 256 columns");
    let late = format!("tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned; {ALLOCATE}");
    EXAMPLE.assert_found(&[(ALLOCATE, &late)], "illegal-instruction", allocation, "given up its right");
    EXAMPLE.assert_found(&[("%r43, 6291456", "%r43, 0")], "out-of-bounds", load, "its warp cannot reach");
    EXAMPLE.assert_found(&[("%r43, 6291456", "%r43, 8323072")], "divergent-sync", load, "different addresses");
}

#[test]
fn wrong_descriptors_and_accumulators_are_found() {
    let of_a = "%rd17, 4611756662049472512";
    let with = |bits: u64| format!("%rd17, {bits}");
    EXAMPLE.assert_found(&[(of_a, &with(0x4000_0040_0000_0000))], "illegal-instruction", product(), "bits 46 to 48");
    EXAMPLE.assert_found(
        &[(of_a, &with(0x8000_4040_0000_0000))],
        "wrong-fragment",
        product(),
        "the descriptor of A has the 64B",
    );
    EXAMPLE.assert_found(&[(of_a, &with(0x4000_4020_0000_0000))], "wrong-fragment", product(), "and should be 1024");
    EXAMPLE.assert_found(&[("144703488", "136314880")], "illegal-instruction", product(), "these scales");
    EXAMPLE.assert_found(
        &[("adds, %r76, 0", "adds, %r76, -1")],
        "uninitialized-read",
        product(),
        "a false `enable-input-d`",
    );
}

#[test]
fn wrong_block_scales_are_found() {
    EXAMPLE.assert_found(&[("[2, 3, 32, 4, 4]", "[256, 12]")], "wrong-scale", product(), "another order");
    EXAMPLE.assert_found(&[("536870928", "16")], "wrong-scale", product(), "4 neighbours share an entry of `SFA`");
    EXAMPLE.assert_found(
        &[("%r114, %r118, 9", "%r114, 0, 9")],
        "wrong-scale",
        product(),
        "of `SFB` are not neighbours",
    );
    EXAMPLE.assert_found(
        &[("%r113, %r117, 9", "%r113, %r118, 9")],
        "wrong-scale",
        product(),
        "of `SFA` are not neighbours",
    );
    let by_turn = [("%r114, %r118, 9", "%r114, %r117, 9"), ("[3, 32, 4, 4], fill", "[6, 32, 4, 4], fill")];
    EXAMPLE.assert_found(&by_turn, "wrong-scale", product(), "two different entries of `SFB`");
}

#[test]
fn the_manuals_faults_read_as_shown() {
    for change in [(WAIT_FOR_LOADS, ""), ("[2, 3, 32, 4, 4]", "[256, 12]")] {
        EXAMPLE.assert_shown(&[change], "docs/tasks/blackwell.md");
    }
}

#[test]
fn inspect_shows_tensor_memory_and_descriptors() {
    let folder = EXAMPLE.with(&[]);
    let at = |line: u64, warp: &str| {
        lanescope(folder.path(), &["inspect", "launch.toml", "--line", &line.to_string(), "--warp", warp]).text
    };
    let (load, tile) = (at(line("(sums.x)"), "1"), at(product(), "5"));
    assert!(load.contains("tensor memory: 4 columns of 32 lanes") && load.contains("A[33, :]·B[3, :] ◂1"), "{load}");
    let words =
        ["the instruction descriptor", "m128n128k32", "the descriptor of B", "the tensor memory that it writes"];
    assert!(words.iter().all(|it| tile.contains(it)), "{tile}");
}
