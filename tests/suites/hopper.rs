//! The Hopper example as it is, and with one slip at a time in its PTX or its launch file.

mod common;
#[path = "common/example.rs"]
mod example;

use std::fs;

use common::{Finished, lanescope, root};
use example::Example;

const EXAMPLE: Example = Example("scenarios/examples/hopper");
/// The constant bits of both descriptors: a stride offset of 1024, and the 128-byte swizzle.
const FIELDS: u64 = 0x4000_0040_0000_0000;

#[track_caller]
fn assert_descriptor(operand: char, fields: u64, words: &str) {
    let register = if operand == 'A' { "%rd18" } else { "%rd12" };
    let [old, new] = [FIELDS, fields].map(|bits| format!("{register}, {bits};"));
    EXAMPLE.assert_found(&[(&old, &new)], "wrong-fragment", 73, words);
}

#[test]
fn the_bits_are_those_of_a_card() {
    let folder = root().join("tests/data/hopper");
    let example = root().join(EXAMPLE.0).join("launch.toml");
    for (launch, golden) in [("copies.toml", "copies.golden"), (example.to_str().unwrap(), "example.golden")] {
        let Finished { status, text } = lanescope(&folder, &["run", launch, "--golden", golden]);
        assert!(status == 0 && text.contains("agree bit for bit") && text.contains("no findings"), "{text}");
    }
}

#[test]
fn the_manuals_fault_reads_as_shown() {
    let change = (r#""A", box = [64, 64], swizzle = "128B""#, r#""A", box = [64, 64]"#);
    EXAMPLE.assert_shown(&[change], "docs/tasks/hopper.md");
}

#[test]
fn a_wrong_field_of_a_descriptor_is_named() {
    assert_descriptor('A', 0x8000_0040_0000_0000, "written with the 128B swizzle, and the descriptor of A has the 64B");
    assert_descriptor('A', 0x4000_0020_0000_0000, "stride offset of A's descriptor is 512 bytes, and should be 1024");
    assert_descriptor('B', 0x4000_0008_0000_0000, "stride offset of B's descriptor is 128 bytes, and should be 1024");
    assert_descriptor('A', FIELDS | 3 << 49, "base offset of A's descriptor is 3, and should be 0");
}

#[test]
fn a_wrong_step_along_k_is_named() {
    EXAMPLE.assert_found(
        &[("%r190, %r190, 2048", "%r190, %r190, 32")],
        "wrong-fragment",
        73,
        "moves by 32 bytes, and should move by 2048",
    );
    EXAMPLE.assert_found(
        &[("%rd18, %rd18, 2;", "%rd18, %rd18, 0;")],
        "wrong-fragment",
        73,
        "moves by 0 bytes, and should move by 32",
    );
}

#[test]
fn a_store_through_another_swizzle_is_named() {
    let change = (r#""C", box = [64, 64], swizzle = "128B""#, r#""C", box = [64, 64]"#);
    EXAMPLE.assert_found(
        &[change],
        "wrong-fragment",
        81,
        "written with the 128B swizzle, and the tensor map has no swizzle",
    );
}

#[test]
fn a_missing_fence_or_wait_is_named() {
    EXAMPLE.assert_found(&[("fence.proxy.async;", "")], "async-hazard", 87, "no proxy fence");
    EXAMPLE.assert_found(&[("wgmma.fence.sync.aligned;", "")], "async-hazard", 73, "no wgmma.fence");
    let report = EXAMPLE.results(&[("wait_group.sync.aligned 0", "wait_group.sync.aligned 1")]).report;
    let messages: Vec<_> =
        report["findings"].as_array().unwrap().iter().map(|it| it["message"].as_str().unwrap()).collect();
    let expected = [
        "a tensor copy writes bytes that a wgmma may still be reading",
        "this reads an accumulator of a wgmma that may still be in flight",
    ];
    assert!(messages.len() == 2 && expected.iter().all(|it| messages.contains(it)), "{messages:?}");
}

#[test]
fn a_deadlock_names_its_cause() {
    let half_box = (r#""B", box = [64, 64]"#, r#""B", box = [64, 32]"#);
    EXAMPLE.assert_found(
        &[half_box],
        "deadlock",
        58,
        "expects 16,384 bytes, and the copies of this phase bring 12,288",
    );
    EXAMPLE.assert_found(
        &[("], 128;", "], 160;")],
        "deadlock",
        48,
        "expects 160 arrivals in a phase, and gets only 128",
    );
}

#[test]
fn a_descriptor_that_leaves_shared_memory_is_out_of_bounds() {
    let [old, new] = [FIELDS, FIELDS | 0x3000 << 32].map(|bits| format!("%rd18, {bits};"));
    EXAMPLE.assert_found(&[(&old, &new)], "out-of-bounds", 73, "wgmma");
}

#[test]
fn an_invalid_tensor_map_is_refused_with_its_cause() {
    for (keys, words) in [
        ("box = [128, 64]", "swizzle"),
        ("box = [64, 300]", "256"),
        ("box = [64, 64], strides = [404]", "multiples of 16"),
        ("box = [64, 64], offset = 2", "multiple of 16"),
        ("box = [64]", "box"),
        ("pixels = 64", "`lower_corner`"),
        ("box = [64, 64], oob_fill = 'one'", "expected one of zero, nan"),
    ] {
        let Finished { status, text } =
            lanescope(EXAMPLE.with(&[("box = [64, 64]", keys)]).path(), &["run", "launch.toml"]);
        assert!(status == 2 && text.contains("tensor map `mapA`") && text.contains(words), "{keys}: {text}");
    }
}

#[test]
fn inspect_decodes_what_is_opaque() {
    let folder = EXAMPLE.with(&[]);
    let objects = |arguments: &[&str]| {
        let text = lanescope(folder.path(), &[&["inspect", "launch.toml", "--line"], arguments].concat()).text;
        text.split("\n\n").filter(|part| part.starts_with("the ")).collect::<Vec<_>>().join("\n\n")
    };
    insta::assert_snapshot!([objects(&["73"]), objects(&["60", "--warp", "4"])].join("\n\n"));
}

#[test]
fn the_tensor_maps_of_a_real_driver_are_read() {
    use lanescope_sim::{HardwareMap, Interleave, MapBox, MapElement, SwizzleMode, TensorMap};
    let recorded = fs::read_to_string(root().join("tests/data/hardware/driver_tensor_maps.csv")).unwrap();
    for line in recorded.lines().skip(1) {
        let fields: Vec<_> = line.split(',').collect();
        let list = |index: usize| fields[index].split_whitespace().map(|it| it.parse::<u64>().unwrap());
        let code = |index| list(index).sum::<u64>() as usize;
        let extents = MapBox::Tiled(list(8).map(|it| it as u32).collect());
        let mut map =
            TensorMap::new(list(5).sum(), MapElement::ALL[code(0)], list(6).collect(), list(7).collect(), extents);
        map.element_strides = list(9).map(|it| it as u32).collect();
        map.interleave = Interleave::ALL[code(1)];
        map.swizzle = SwizzleMode::ALL[code(2)];
        map.l2_promotion = [0, 64, 128, 256][code(3)];
        map.fills_nan = code(4) == 1;
        // CuTe DSL leaves the second half as it finds it.
        let byte = |index: usize| {
            fields[10].get(2 * index..2 * index + 2).map_or(0xa5, |it| u8::from_str_radix(it, 16).unwrap())
        };
        let own = lanescope_sim::encode_tensor_map(&map).unwrap();
        assert_eq!(lanescope_sim::decode_hardware_tensor_map(&own), HardwareMap::Other);
        assert_eq!(lanescope_sim::decode_hardware_tensor_map(&std::array::from_fn(byte)), HardwareMap::Tiled(map));
    }
}
