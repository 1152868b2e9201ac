//! What a report's last line says, waivers, and which sources a report may quote.

#[expect(dead_code, reason = "these tests read no tensors")]
mod common;

use std::fs;

use common::{Finished, lanescope, read_json};
use tempfile::TempDir;

/// All lanes store their numbers to one word, at line 3 of the file that replaces `SOURCE`.
const RACE: &str = r#".version 8.0 .target sm_80 .file 1 "SOURCE"
.entry collide(.param .u64 out) { .reg .b32 %t; .reg .b64 %a;
    ld.param.u64 %a, [out]; mov.u32 %t, %tid.x;
    .loc 1 3 1
    st.global.u32 [%a], %t;
}"#;
const SOURCE: &str = "__global__ void collide(int* out) {\n  int t = threadIdx.x;\n  *out = t;\n}\n";

/// A folder with `work/launch.toml`, whose PTX names this source.
fn project(source: &str, threads: u32) -> TempDir {
    let folder = TempDir::new().unwrap();
    let launch = format!(
        "ptx = 'k.ptx'\ngrid = 1\nblock = {threads}\nargs = ['out']\nbuffers.out = {{ dtype = 'i32', shape = [1] }}"
    );
    fs::create_dir(folder.path().join("work")).unwrap();
    for (name, text) in [("launch.toml", &launch), ("k.ptx", &RACE.replace("SOURCE", source)), ("k.cu", &SOURCE.into())]
    {
        fs::write(folder.path().join("work").join(name), text).unwrap();
    }
    folder
}

fn run(folder: &TempDir, flags: &[&str]) -> Finished {
    lanescope(folder.path(), &[&["run", "work/launch.toml"], flags].concat())
}

/// The exit status, and the last line after its count of instructions.
fn verdict(folder: &TempDir, flags: &[&str]) -> (i32, String) {
    let Finished { status, text } = run(folder, flags);
    (status, text.lines().last().unwrap().split_once("instructions, ").unwrap().1.into())
}

#[test]
fn no_findings_stands_alone_only_if_all_was_checked() {
    let folder = project("k.cu", 1);
    assert_eq!(verdict(&folder, &["--deny", "unchecked"]), (0, "all checked: no findings".into()));
    let partly = "partly checked: no findings in bounds, synchronisation, banks; not checked: hazards, fragments";
    assert_eq!(verdict(&folder, &["--checks", "banks"]), (0, partly.into()));
    assert_eq!(
        verdict(&folder, &["--checks", "banks", "--deny", "unchecked"]),
        (1, partly.replace("no findings", "1 error"))
    );
}

#[test]
fn a_finding_is_waived_by_kind_kernel_or_line_and_still_counted() {
    let folder = project("k.cu", 32);
    for waiver in ["race", "collide", "k.cu:3", "race@collide", "race@k.cu:3"] {
        assert_eq!(verdict(&folder, &["--allow", waiver]), (0, "all checked: 1 waived finding".into()), "{waiver}");
    }
    for waiver in ["deadlock", "other", "k.cu:2", "ak.cu:3", "deadlock@k.cu:3"] {
        assert_eq!(verdict(&folder, &["--allow", waiver]), (1, "all checked: 1 error, 1 warning".into()), "{waiver}");
    }
    assert_eq!(run(&folder, &["--allow", "race,trap", "--deny", "unused-waiver"]).status, 1);
    assert_eq!(run(&folder, &["--allow", "out-of-bound"]).status, 2);
}

#[test]
fn a_comment_waives_the_findings_of_its_line() {
    let folder = project("k.cu", 32);
    for (comment, want) in [
        ("allow", "1 waived finding"),
        ("allow race: any lane may win", "1 waived finding"),
        ("allow deadlock", "1 error, 1 warning"),
        ("allow rase", "1 error, 1 warning"),
    ] {
        fs::write(folder.path().join("work/k.cu"), SOURCE.replace("= t;", &format!("= t;  // lanescope: {comment}")))
            .unwrap();
        assert_eq!(verdict(&folder, &[]).1, format!("all checked: {want}"), "{comment}");
    }
}

#[cfg(unix)]
#[test]
fn ptx_cannot_pull_other_files_into_a_report_or_a_page() {
    let outside = TempDir::new().unwrap();
    let secret = SOURCE.replace("= t;", "= t; // hunter2");
    fs::write(outside.path().join("secret.cu"), &secret).unwrap();
    let absolute = outside.path().join("secret.cu").display().to_string();
    for name in [&absolute, "../secret.cu", "link.cu", "notes.txt"] {
        let folder = project(name, 32);
        for path in ["secret.cu", "work/notes.txt"] {
            fs::write(folder.path().join(path), &secret).unwrap();
        }
        std::os::unix::fs::symlink(&absolute, folder.path().join("work/link.cu")).unwrap();
        let Finished { status, text } = run(&folder, &["--html", "page.html"]);
        let page = fs::read_to_string(folder.path().join("page.html")).unwrap();
        assert!(status == 1 && !text.contains("hunter2") && !page.contains("hunter2"), "{name}: {text}");
    }
    assert!(run(&project(&absolute, 32), &["--sources", outside.path().to_str().unwrap()]).text.contains("hunter2"));
}

#[test]
fn long_names_that_differ_in_the_middle_can_be_told_apart() {
    let line = |middle: &str| {
        let folder = project("k.cu", 1);
        let name = ["k".repeat(100), middle.into(), "k".repeat(100)].concat();
        fs::write(folder.path().join("work/k.ptx"), RACE.replace("collide", &name)).unwrap();
        run(&folder, &[]).text
    };
    assert!(line("a") != line("b") && line("a").len() < 200, "{}", line("a"));
}

#[test]
fn a_finding_reaches_json_as_data() {
    let folder = project("k.cu", 2);
    run(&folder, &["--json", "report.json"]);
    let report = read_json(&folder.path().join("report.json"));
    let finding = &report["findings"][0];
    insta::assert_snapshot!(format!("{:#}\n{:#}", finding["detail"], finding["locations"][0]["role"]));
}

#[test]
fn a_cluster_that_does_not_fit_is_rejected() {
    for (cluster, why) in [("3", "is no multiple of the cluster"), ("0", "from 1 to"), ("32", "from 1 to")] {
        let folder = project("k.cu", 1);
        let path = folder.path().join("work/launch.toml");
        fs::write(&path, format!("cluster = {cluster}\n{}", fs::read_to_string(&path).unwrap())).unwrap();
        let Finished { status, text } = run(&folder, &[]);
        assert!(status == 2 && text.contains(why), "{text}");
    }
}
