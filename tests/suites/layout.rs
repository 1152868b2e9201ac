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
