//! `--blocks`

mod common;

use std::fs;

use common::{Results, lanescope, root, run};
use serde_json::{Value, json};
use tempfile::TempDir;

/// Each block of a grid of 8×5 stores its number plus one. `%b` is that number and `%at` its word.
fn numbering(launch: &str, body: &str) -> TempDir {
    let ptx = format!(
        ".version 8.0\n.target sm_90\n.entry k(.param .u64 out) {{
        .reg .pred %p; .reg .b32 %b, %x, %y; .reg .b64 %at;
        ld.param.u64 %at, [out]; mov.u32 %x, %ctaid.x; mov.u32 %y, %ctaid.y; mad.lo.u32 %b, %y, 8, %x;
        mad.wide.u32 %at, %b, 4, %at; add.u32 %x, %b, 1;
        {body}
        st.global.u32 [%at], %x;
        }}"
    );
    let folder = TempDir::new().unwrap();
    let keys = "ptx = 'kernel.ptx'\ngrid = [8, 5]\nblock = 1\nargs = ['out']";
    let buffers = "[buffers]\nout = { dtype = 'u32', shape = [5, 8] }";
    fs::write(folder.path().join("kernel.ptx"), ptx).unwrap();
    fs::write(folder.path().join("launch.toml"), format!("{keys}\n{launch}\n{buffers}")).unwrap();
    folder
}

fn run_parts(folder: &TempDir, parts: &[&str]) -> Results {
    run(folder.path().join("launch.toml"), &parts.iter().flat_map(|part| ["--blocks", part]).collect::<Vec<_>>())
}

fn blocks_that_ran(results: &Results) -> Vec<usize> {
    results.buffers["out"].chunks(4).enumerate().filter(|(_, word)| word[0] > 0).map(|(block, _)| block).collect()
}

fn reasons(report: &Value) -> Vec<&str> {
    report["unchecked"].as_array().unwrap().iter().map(|gap| gap["reason"].as_str().unwrap()).collect()
}

#[test]
fn coordinates_and_ranges_choose_blocks_as_they_would_elements_in_python() {
    let folder = numbering("", "");
    for (parts, blocks) in [
        (&["2,1"][..], &[10][..]),
        (&["-1,-1", "(0, 0)"], &[0, 39]),
        (&["6:,3:9"], &[30, 31, 38, 39]),
        (&["3"], &[3, 11, 19, 27, 35]),
    ] {
        assert_eq!(blocks_that_ran(&run_parts(&folder, parts)), blocks, "{parts:?}");
    }
    assert_eq!(blocks_that_ran(&run_parts(&numbering("cluster = [2]", ""), &["3,0"])), [2, 3]);
}

#[test]
fn the_verdict_says_what_was_left_out_and_claims_nothing_of_it() {
    let folder = numbering("", "");
    let Results { status, report, .. } = run_parts(&folder, &["0:2,0"]);
    assert_eq!((status, reasons(&report), &report["computed"]), (0, vec!["blocks"], &json!([])));
    assert!(report["unchecked"][0]["message"].as_str().unwrap().starts_with("38 of 40 blocks"));
    assert_eq!(report["notes"], json!(["only these blocks ran: (0,0,0), (1,0,0)"]));
    assert_eq!(run(folder.path().join("launch.toml"), &["--blocks", "0", "--deny", "unchecked"]).status, 1);
    assert_eq!(run_parts(&folder, &[":"]), run_parts(&folder, &[]));
}

#[test]
fn a_sample_has_the_corners_and_a_block_of_each_class() {
    let landmarks = [0, 4, 7, 16, 20, 23, 32, 36, 39];
    assert_eq!(blocks_that_ran(&run_parts(&numbering("", ""), &["sample"])), landmarks);
    let odd_one = numbering("", "setp.eq.u32 %p, %b, 13; @%p add.u32 %x, %x, 1;");
    assert_eq!(blocks_that_ran(&run_parts(&odd_one, &["sample"])), [&landmarks[..3], &[13], &landmarks[3..]].concat());
    let faulty = run_parts(&numbering("", "setp.eq.u32 %p, %b, 26; selp.b64 %at, 8, %at, %p;"), &["sample"]);
    assert_eq!(faulty.report["findings"][0]["kind"], "out-of-bounds");
}

#[test]
fn what_cannot_be_chosen_is_refused() {
    let waiting = numbering("", "again: ld.volatile.global.u32 %y, [%at]; setp.ne.u32 %p, %y, 0; @%p bra again;");
    for (folder, part, why) in [
        (&numbering("", ""), "8,0", "names no block of the grid [8, 5, 1]"),
        (&numbering("", ""), "1,2,3,4", "up to three coordinates"),
        (&numbering("", ""), "", "up to three coordinates"),
        (&waiting, "0,0", "may wait for it"),
    ] {
        let finished = lanescope(folder.path(), &["run", "launch.toml", "--blocks", part]);
        assert!(finished.status == 2 && finished.text.contains(why), "{}", finished.text);
    }
}

#[test]
fn only_what_the_blocks_write_is_compared() {
    let right = numbering("", "");
    assert_eq!(lanescope(right.path(), &["run", "launch.toml", "--out", "right.safetensors"]).status, 0);
    let wrong = numbering("", "setp.eq.u32 %p, %b, 9; @%p add.u32 %x, %x, 1;");
    let path = wrong.path().join("launch.toml");
    fs::copy(right.path().join("right.safetensors"), wrong.path().join("right.safetensors")).unwrap();
    fs::write(
        &path,
        fs::read_to_string(&path).unwrap().replace("8] }", "8], expect = { file = 'right.safetensors' } }"),
    )
    .unwrap();
    let agreeing = run_parts(&wrong, &["0:3,0"]);
    assert_eq!((agreeing.status, &agreeing.report["agreements"][0]["compared"]), (0, &json!(3)));
    assert_eq!(run_parts(&wrong, &["0:3,1"]).report["findings"][0]["kind"], "mismatch");
}

#[test]
fn a_part_of_a_right_kernel_raises_no_alarm() {
    for case in fs::read_dir(root().join("tests/data/fragments/right")).unwrap() {
        let launch = case.unwrap().path().join("launch.toml");
        if launch.exists() {
            assert_eq!(run(launch.clone(), &["--blocks", "-1,-1,-1"]).status, 0, "{}", launch.display());
        }
    }
}
