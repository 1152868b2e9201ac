//! The three questions about descriptors and tensor maps.

use std::collections::HashMap;

use lanescope_layout::atom::*;
use lanescope_layout::calc::{Calculator, Value};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

fn evaluate(text: &str) -> Result<Value, String> {
    Calculator::default().evaluate(text).result.map_err(|refusal| refusal.to_string())
}

#[test]
fn descriptors_and_their_steps_are_those_of_cute() {
    let mut described = 0;
    for line in include_str!("data/descriptors.jsonl").lines() {
        let case: serde_json::Value = serde_json::from_str(line).unwrap();
        let (templates, layout) = case["expr"].as_str().unwrap().split_once(">(").unwrap();
        let [major, rows, element] = templates.split(", ").collect::<Vec<_>>()[..] else { panic!("{line}") };
        let major = if major.ends_with('K') { OperandMajor::K } else { OperandMajor::Mn };
        let layout = evaluate(layout.strip_suffix(')').unwrap()).unwrap();
        let bits = evaluate(element).unwrap().as_type().unwrap();
        let operand = DescribedOperand::new(layout.as_layout().unwrap(), bits, 0, Some(major), rows.parse().ok());
        let answer = operand.map(|operand| {
            let steps: String = operand.k_steps.iter().map(|step| format!(" {step}")).collect();
            format!("{:#018x}{steps}", operand.descriptor.to_bits())
        });
        assert_eq!(answer.as_deref().ok(), case["want"].as_str(), "{line}: {answer:?}");
        described += usize::from(answer.is_ok());
    }
    assert!(described > 100);
}

#[test]
fn a_layout_without_a_descriptor_is_told_why() {
    for (arguments, reason) in [
        ("(64,64):(64,1), f16", "element (1,0) lies at byte 128"),
        ("Sw<2,3,4> o 0 o (64,64):(64,1), f16", "and not Sw<2,3,4>"),
        ("GMMA::Layout_MN_SW128_Atom<float>{}", "only elements of 16 bits"),
        ("(64,16):(32,2), f16", "neither along its rows nor along k"),
        ("(12,(8,2)):(8,(1,96)), f16", "groups of 8, and not 12"),
        ("(8,8):(8,1), f16", "16 elements along k"),
        ("smem_ptr[16b](0x8) o (8,(8,2)):(8,(1,64))", "start would be 8 bytes"),
        ("(8,(8,2)):(8,(1,200000)), f16", "outside the 256 KiB"),
        ("(8,(8,2)):(8,(1,64))", "type of the layout's elements"),
    ] {
        let message = evaluate(&format!("descriptor({arguments})")).unwrap_err();
        assert!(message.contains(reason) && !message.contains('\n'), "{arguments}: {message}");
    }
}

#[test]
fn the_layout_of_a_descriptor_has_the_addresses_that_the_hardware_reads() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    for _ in 0..300 {
        let descriptor = MatrixDescriptor::from_bits(random.random());
        let choices = [(OperandMajor::K, "K", 1), (OperandMajor::K, "K", 4), (OperandMajor::Mn, "MN", 2)];
        let &(major, name, bytes) = choices.choose(&mut random).unwrap();
        let rows = 8 << random.random_range(0..6);
        let text = format!("smem_layout({:#x}, u{}, Major::{name}, {rows})", descriptor.to_bits(), 8 * bytes);
        let (row, k) = (random.random_range(0..rows), random.random_range(0..32 / bytes));
        let pointer = if descriptor.base_offset == 0 { descriptor.start } else { 128 * descriptor.base_offset };
        let offset = evaluate(&format!("{text}({row}, {k})")).unwrap().as_int().unwrap();
        let address = i64::from(pointer) + offset * i64::from(bytes);
        assert_eq!(address, i64::from(descriptor.address(major, row, k * bytes)), "{text} at ({row},{k})");
    }
}

/// Whether the descriptor reads the window of the box that it starts at, in order, judged by the pieces that a copy
/// writes.
fn reads_window(map: &TensorMap, descriptor: MatrixDescriptor, major: OperandMajor, rows: u32) -> bool {
    let pieces = map.pieces(&[0, 0], &[]).into_iter();
    let written: HashMap<_, _> = pieces.map(|piece| (map.swizzle.apply(piece.in_box, 0), piece.in_tensor)).collect();
    let source = |row, k: u32| {
        let address = descriptor.address(major, row, 2 * k);
        written.get(&(address & !15)).map(|piece| piece + u64::from(address & 15))
    };
    let pitch = map.swizzle.row_bytes();
    let first = u64::from(descriptor.start / pitch) * map.strides[0] + u64::from(descriptor.start % pitch);
    (0..rows).flat_map(|row| (0..16).map(move |k| (row, k))).all(|(row, k)| {
        let (line, element) = if major == OperandMajor::K { (row, k) } else { (k, row) };
        source(row, k) == Some(first + u64::from(line) * map.strides[0] + 2 * u64::from(element))
    })
}

#[test]
fn a_map_and_a_descriptor_agree_when_it_reads_what_the_copy_wrote() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let mut agreements = 0;
    for _ in 0..3000 {
        let modes = &SwizzleMode::ALL[1..];
        let swizzle = *modes.choose(&mut random).unwrap();
        let width = swizzle.row_bytes();
        let extents = vec![width >> random.random_range(1..3), 16 << random.random_range(0..3)];
        let mut map = TensorMap::new(0, MapElement::F16, vec![512, 512], vec![1024], MapBox::Tiled(extents));
        map.swizzle = swizzle;
        let descriptor = MatrixDescriptor {
            start: 16 * random.random_range(0..2) * random.random_range(0..4) + width * random.random_range(0..3) * 4,
            leading: 16,
            stride: *[8, 8, 8, 4, 16].choose(&mut random).unwrap() * width,
            base_offset: *[0, 0, 0, 0, 1, 4].choose(&mut random).unwrap(),
            swizzle: if random.random_bool(0.8) { swizzle } else { *modes.choose(&mut random).unwrap() },
        };
        let major = *[OperandMajor::K, OperandMajor::Mn].choose(&mut random).unwrap();
        let rows = if major == OperandMajor::K { 8 << random.random_range(0..3) } else { 16 };
        let verdict = map.agrees_with(descriptor, major, Some(rows), 0).unwrap();
        assert_eq!(verdict.is_ok(), reads_window(&map, descriptor, major, rows), "{map}; {descriptor}: {verdict:?}");
        agreements += usize::from(verdict.is_ok());
    }
    assert!(agreements > 300, "{agreements}");
}

#[test]
fn the_map_of_a_tensor_copy_follows_shared_memory() {
    let source = "auto tile = tile_to_shape(GMMA::Layout_K_SW64_Atom<half_t>{}, Shape<_128, _64>{});
        auto matrices = make_tensor(make_gmem_ptr<half_t>(0x1000),
            make_shape(500, 96, 3), make_stride(104, _1{}, 52000));
        auto copy = make_tma_copy(SM90_TMA_LOAD_MULTICAST{}, matrices, tile, Shape<_128, _64>{}, _2{});";
    let ask = |question| evaluate(&format!("{source} {question}")).unwrap().to_string();
    assert_eq!(ask("tensor_map(copy)"), "u16 dims [96, 500, 3], strides [208, 104000], box [32, 64, 1], swizzle 64B");
    assert_eq!(ask("gmem_layout(copy)"), "gmem_ptr[16b](0x1000) o (96,500,3):(1,104,52000)");
    assert!(ask("agree(copy, descriptor(tile, rows=64))").starts_with("yes"));
}

#[test]
fn a_box_without_a_swizzle_agrees_only_with_lines_of_16_bytes() {
    let agrees = |extents: &str, descriptor: &str| {
        let text = format!("agree(tensor_map(f16, (64,64,64), box=({extents})), {descriptor})");
        evaluate(&text).unwrap().as_verdict().unwrap()
    };
    assert!(agrees("8,64,2", "descriptor((64,(8,2)):(8,(1,512)), f16)"));
    assert!(!agrees("16,64,1", "descriptor((64,(8,2)):(8,(1,512)), f16)"));
    assert!(!agrees("8,64,2", "descriptor(((8,8),(8,2)):((8,128),(1,64)), f16)"));
}
