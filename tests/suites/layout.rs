//! `lanescope layout` and `lanescope walkthrough` as users meet them.

#[expect(dead_code, reason = "these commands run no launch file")]
mod common;

use std::fs;

use common::{Finished, lanescope, lanescope_reading, root};
use insta::assert_snapshot;
use tempfile::TempDir;

const COPY: &str =
    "mma = make_tiled_mma(SM80_16x8x16_F32F16F16F32_TN); make_tiled_copy_A(Copy_Atom(SM75_U32x4_LDSM_N, f16), mma)";

/// Each command line with what it prints, and its status.
fn transcript(commands: &[&[&str]]) -> String {
    let show = |arguments: &&[&str]| {
        let Finished { status, text } = lanescope(root(), &[&["layout"], *arguments].concat());
        format!("$ {}\n{text}[{status}]\n\n", arguments.join(" "))
    };
    commands.iter().map(show).collect()
}

#[test]
fn results_come_with_tables_and_warnings() {
    assert_snapshot!(transcript(&[
        &["coalesce((_2,(_1,_6)):(_1,(_6,_2)))"],
        &["Sw<2,0,2> o 0 o (4,4):(4,1)"],
        &["local_tile(make_identity_tensor((100,64)), (2,3), (49,1))"],
        &["composition((4,4):(1,10), 4:3)"],
        &["cosize(get_layoutC_TV(make_tiled_mma(SM80_8x8x4_F64F64F64F64_TN, (1,2,2):(0,1,2))))"],
    ]));
}

#[test]
fn explain_shows_each_step_also_up_to_a_refusal() {
    assert_snapshot!(transcript(&[
        &["size(logical_divide((8,6):(6,1), <4,2:3>))", "--explain"],
        &["partition_A(make_tiled_mma(SM80_16x8x16_F32F16F16F32_TN), Sw<3,3,3> o 0 o (16,64):(64,1), 9)", "--explain"],
        &["logical_product(2:3, 4:1)", "--explain"],
    ]));
}

#[test]
fn a_copy_is_priced_on_a_shared_layout() {
    assert_snapshot!(transcript(&[
        &[COPY, "--smem", "(64,64):(64,1)"],
        &[COPY, "--smem", "tile_to_shape(Sw<3,3,3> o 0 o (8,64):(64,1), (64,64))"],
        &[COPY, "--smem", "(64,64):(68,1)"],
        &[COPY, "--smem", "(24,64):(64,1)"],
        &["8:1", "--smem", "8:1"],
    ]));
}

#[test]
fn pasted_source_is_answered_or_asked_about() {
    let header = "\u{feff}template <int kRows> struct Tiles {\r\n\
        \tusing Tile = Layout<Shape<Int<kRows / 2>, _2>>; // é\r\n};\r\n";
    assert_snapshot!(transcript(&[
        &[&format!("{header}Tiles<4>::Tile").replace('\r', "")],
        &["constexpr int kHalf = kRows / 2;\nusing Tile = Layout<Int<kHalf>>;"],
        &["n = 16 // 4  # rows\ncute.make_layout((n,), stride=(2,))"],
    ]));
    let pasted = lanescope_reading(root(), &["layout", "-"], format!("{header}size(Tiles<8>::Tile{{}})").as_bytes());
    assert_eq!((pasted.status, &*pasted.text), (0, "8\n"));
}

#[test]
fn descriptors_and_maps_are_questioned() {
    let map = "tensor_map(f16, dims=(256,256), box=(64,128), swizzle=128)";
    assert_snapshot!(transcript(&[
        &["descriptor(tile_to_shape(GMMA::Layout_MN_SW64_Atom<half_t>{}, Shape<_64,_32,_2>{}))"],
        &["descriptor((64,64):(64,1), f16)"],
        &["shape(smem_layout(0xc000001000080000, f16, Major::MN, rows=32))"],
        &[&format!("agree({map}, 0x4000004000010042)")],
        &[&format!("agree({map}, 0x8000004000010042)")],
    ]));
}

#[test]
fn a_tensor_map_is_read_from_its_bytes() {
    use lanescope_sim::{MapBox, MapElement, SwizzleMode, TensorMap, encode_tensor_map};
    let mut map = TensorMap::new(0x1000, MapElement::Bf16, vec![256, 100], vec![1024], MapBox::Tiled(vec![32, 8]));
    map.swizzle = SwizzleMode::Bytes64;
    let hex: String = encode_tensor_map(&map).unwrap().iter().map(|byte| format!("{byte:02x}")).collect();
    let input =
        format!("tensor_map(\"{hex}\")\nsmem_layout(0x{hex})\ngmem_layout(0x{hex})\ntensor_map(0x{})", "0".repeat(256));
    assert_snapshot!(lanescope_reading(root(), &["layout", "--batch"], input.as_bytes()).text);
}

#[test]
fn a_tensor_of_triton_is_priced_and_drawn() {
    let tensor = "#blocked = #ttg.blocked<{sizePerThread = [1, 4], threadsPerWarp = [32, 1],
    warpsPerCTA = [1, 1], order = [1, 0]}>
#shared = #ttg.swizzled_shared<{vec = 4, perPhase = 1, maxPhase = 2, order = [1, 0]}>
tensor<32x32xf32, #blocked>";
    assert_snapshot!(transcript(&[&[tensor, "--smem", "!ttg.memdesc<32x32xf32, #shared, #smem>"]]));
    let folder = TempDir::new().unwrap();
    assert_eq!(lanescope(folder.path(), &["layout", tensor, "--svg", "out.svg"]).status, 0);
    assert!(fs::read_to_string(folder.path().join("out.svg")).unwrap().contains(">V31<"));
}

#[test]
fn a_batch_has_one_answer_for_each_line() {
    let long = "1".repeat(3 << 20);
    let input = [
        b"\xef\xbb\xbfa = (4,4):(1,10)\r\n\ncomposition(a, 4:3)\n\xff\n",
        long.as_bytes(),
        b"\nSM80_8x8x4_F64F64F64F64_TN\nsize(a)",
    ];
    let Finished { status, text } = lanescope_reading(root(), &["layout", "--batch"], &input.concat());
    assert_eq!(status, 0);
    assert_snapshot!(text);
}

#[test]
fn a_printed_atom_is_read_from_standard_input() {
    let printed = lanescope(root(), &["layout", COPY]).text;
    assert_eq!(lanescope_reading(root(), &["layout", "-"], printed.as_bytes()).text, printed);
}

#[test]
fn the_manual_has_the_pictures_that_are_drawn_and_a_refusal_harms_none() {
    let folder = TempDir::new().unwrap();
    for (name, arguments) in [
        ("swizzle.svg", ["Sw<3,3,3> o 0 o (8,64):(64,1)", "--dtype", "f16"]),
        ("ldmatrix.svg", [COPY, "--thread", "5"]),
    ] {
        assert_eq!(lanescope(folder.path(), &[&["layout", "--svg", name], &arguments[..]].concat()).status, 0);
        assert_eq!(lanescope(folder.path(), &["layout", "--svg", name, "size(8:1)"]).status, 2);
        let read = |path| fs::read_to_string(path).unwrap().replace("\r\n", "\n");
        assert!(
            read(folder.path().join(name)) == read(root().join("docs/pictures").join(name)),
            "{name} is out of date"
        );
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_result_that_cannot_be_printed_leaves_no_picture() {
    let folder = TempDir::new().unwrap();
    let mut command = common::command(folder.path(), &["layout", "8:1", "--svg", "out.svg"]);
    let full = fs::File::options().write(true).open("/dev/full").unwrap();
    assert!(common::finish(command.stdout(full)).status == 2 && !folder.path().join("out.svg").exists());
}

#[test]
fn walkthroughs_are_listed_and_read_well() {
    assert_snapshot!(
        lanescope(root(), &["walkthrough"]).text + "\n" + &lanescope(root(), &["walkthrough", "retile-k-gather"]).text
    );
    assert_eq!(lanescope(root(), &["walkthrough", "retile"]).status, 2);
}
