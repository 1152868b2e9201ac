//! The descriptor that a layout needs, the layout that a descriptor reads, and whether a tensor map agrees with one.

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
        let format = if templates.contains("UMMA") { DescriptorFormat::Tcgen05 } else { DescriptorFormat::Wgmma };
        let layout = layout.as_layout().unwrap();
        let operand = DescribedOperand::in_format(format, layout, bits, 0, Some(major), rows.parse().ok());
        let answer = operand.map(|operand| {
            let steps: String = operand.k_steps.iter().map(|step| format!(" {step}")).collect();
            format!("{:#018x}{steps}", format.encode(operand.descriptor))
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
    let bytes = map.element.bytes();
    let source = |row, k: u32| {
        let address = descriptor.address_of(major, bytes, row, bytes * k);
        written.get(&(address & !15)).map(|piece| piece + u64::from(address & 15))
    };
    let pitch = map.swizzle.row_bytes();
    let first = u64::from(descriptor.start / pitch) * map.strides[0] + u64::from(descriptor.start % pitch);
    (0..rows).flat_map(|row| (0..32 / bytes).map(move |k| (row, k))).all(|(row, k)| {
        let (line, element) = if major == OperandMajor::K { (row, k) } else { (k, row) };
        source(row, k) == Some(first + u64::from(line) * map.strides[0] + u64::from(bytes * element))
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

#[test]
fn a_descriptor_of_tcgen05_and_its_layout_lead_to_each_other() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    for _ in 0..200 {
        let &(major, name) = [(OperandMajor::K, "K"), (OperandMajor::Mn, "MN")].choose(&mut random).unwrap();
        let modes = [&SwizzleMode::ALL[..], &[SwizzleMode::Bytes128Atom32]].concat();
        let swizzle = modes[random.random_range(0..4 + usize::from(major == OperandMajor::Mn))];
        let [start, leading, stride] = [(); 3].map(|()| 16 * random.random_range(0..200));
        let descriptor = MatrixDescriptor { start, leading, stride, base_offset: 0, swizzle };
        let bytes = 1 << random.random_range(0..3);
        let rows = 16 << random.random_range(0..4);
        let layout = format!("smem_layout({:#x}, u{}, Major::{name}, {rows})", descriptor.to_tcgen05_bits(), 8 * bytes);
        let found = evaluate(&format!("tcgen05_descriptor({layout}, major=Major::{name})")).unwrap();
        let (row, k) = (random.random_range(0..rows), random.random_range(0..32 / bytes));
        let address = descriptor.address_of(major, bytes, row, k * bytes);
        let offset = evaluate(&format!("{layout}({row}, {k})")).unwrap().as_int().unwrap();
        assert_eq!(i64::from(start) + offset * i64::from(bytes), i64::from(address), "{layout} at ({row},{k})");
        assert_eq!(found.as_descriptor().unwrap().address_of(major, bytes, row, k * bytes), address, "{layout}");
    }
}

#[test]
fn a_descriptor_of_tcgen05_keeps_its_format() {
    let ask = |text: &str| evaluate(text).map_or_else(|why| why, |value| value.to_string());
    for (text, want) in [
        ("descriptor(0x2000402000400040)", "0x2000402000400040: start 0x400, leading offset 1024, stride offset 512"),
        ("0x8000402000010000 + 2", "0x8000402000010002: "),
        ("descriptor(0x6000402000010000)", "must be 0, 1, 2, 4 or 6"),
        ("descriptor(tile_to_shape(UMMA::Layout_MN_SW128_32B_Atom<float>{}, (64,8)))", "0x2000404000200000: "),
        ("smem_layout(0x4000404000010040, e2m1)", "Sw<3,4,3>_smem_ptr[4b](0x400) o (64,64):(256,1)"),
        ("smem_layout(0x4000404000010040, e2m1, Major::MN)", "cannot transpose elements of 4 bits"),
        ("smem_layout(0x4000004000010040, u8, Major::MN)", "only elements of 16 bits"),
        ("smem_layout(0x2000402000400040, f32)", "only for MN-major"),
    ] {
        assert!(ask(text).contains(want), "{text}: {}", ask(text));
    }
    let warnings = Calculator::default().evaluate("smem_layout(0x4000404000400040, f32, Major::MN)").warnings;
    assert!(warnings.concat().contains("128B_atom_32B is for those of 32 bits"));
}

#[test]
fn a_map_and_a_transposing_tcgen05_agree_when_it_reads_what_the_copy_wrote() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let mut agreements = 0;
    for _ in 0..600 {
        let choices = [
            (MapElement::U8, SwizzleMode::Bytes64),
            (MapElement::U8, SwizzleMode::Bytes128),
            (MapElement::F32, SwizzleMode::Bytes128Atom32),
        ];
        let &(element, swizzle) = choices.choose(&mut random).unwrap();
        let bytes = element.bytes();
        let width = swizzle.row_bytes();
        let extents = vec![width / bytes, 8 << random.random_range(0..4)];
        let mut map = TensorMap::new(0, element, vec![256, 256], vec![1024], MapBox::Tiled(extents));
        map.swizzle = swizzle;
        let descriptor = MatrixDescriptor {
            start: 32 * random.random_range(0..2) + 8 * width * random.random_range(0..2),
            leading: 0,
            stride: width << random.random_range(2..4),
            base_offset: 0,
            swizzle: if random.random_bool(0.8) { swizzle } else { SwizzleMode::Bytes32 },
        };
        let rows = 32 / bytes;
        let verdict = map.agrees_in(DescriptorFormat::Tcgen05, descriptor, OperandMajor::Mn, Some(rows), 0).unwrap();
        let reads = reads_window(&map, descriptor, OperandMajor::Mn, rows);
        assert_eq!(verdict.is_ok(), reads, "{map}; {descriptor}: {verdict:?}");
        agreements += usize::from(reads);
    }
    assert!(agreements > 60, "{agreements}");
}

#[test]
fn a_tensor_copy_finds_the_swizzle_of_large_chunks() {
    let source = "tile = tile_to_shape(UMMA::Layout_MN_SW128_32B_Atom<tfloat32_t>{}, (32, 16))
        copy = make_tma_copy(SM90_TMA_LOAD, make_tensor(make_gmem_ptr<tfloat32_t>(0), (256,256):(1,256)), tile)
        map = tensor_map(f32, (256,256), box=(32,16), swizzle=CU_TENSOR_MAP_SWIZZLE_128B_ATOM_32B)\n";
    let ask = |question| evaluate(&format!("{source}{question}")).unwrap().to_string();
    assert!(ask("tensor_map(copy)").ends_with("box [32, 16], swizzle 128B_atom_32B"));
    assert_eq!(ask("smem_layout(map)"), "Sw<2,5,2> o smem_ptr[32b](unset) o (32,16):(1,32)");
    assert!(ask("agree(map, descriptor(tile))").starts_with("yes"));
}

#[test]
fn a_map_of_packed_elements_is_shown_and_has_no_layouts() {
    let decode = |bytes: &[u8; 128]| {
        let element = MapElement::ALL[usize::from(bytes[0])];
        Ok(TensorMap::new(0, element, vec![256, 64], vec![256], MapBox::Tiled(vec![128, 8])))
    };
    for index in (0..16).filter(|&index| MapElement::ALL[index].bits() < 8) {
        let mut calculator = Calculator::with_map_decoder(decode);
        let name = MapElement::ALL[index].name();
        let map = calculator.evaluate(&format!("map = tensor_map(\"{index:02x}{}\")", "00".repeat(127)));
        assert!(map.result.unwrap().to_string().starts_with(name));
        for question in ["smem_layout(map)", "gmem_layout(map)", "agree(map, 0x400800080000)"] {
            assert!(calculator.evaluate(question).result.unwrap_err().to_string().contains(name), "{question}");
        }
    }
    for text in [
        "tensor_map(u4, (256,64), box=(128,8))",
        "tensor_map(make_tma_copy(SM90_TMA_LOAD, gmem_ptr[4b](0x0) o (256,64):(1,256), (128,8):(1,128)))",
    ] {
        assert!(evaluate(text).unwrap_err().contains("packed elements"), "{text}");
    }
}
