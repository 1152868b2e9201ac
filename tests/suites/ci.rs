//! `--sarif`, `--junit` and `explain`

mod common;

use std::fs;

use common::{lanescope, read_json, root, run};
use lanescope_sim::Kind;
use serde_json::{Value, json};
use tempfile::TempDir;

/// The threads race on line 2 of the source, in a buffer whose name has markup.
fn project(source: &str, threads: u32) -> TempDir {
    let folder = TempDir::new().unwrap();
    let ptx = format!(
        ".version 8.0\n.target sm_80\n.entry collide(.param .u64 out) {{ .reg .b32 %t; .reg .b64 %out;
        ld.param.u64 %out, [out]; mov.u32 %t, %tid.x;\n.loc 1 2 3\nst.global.u32 [%out], %t;\n}}\n.file 1 \"/built/elsewhere/{source}\""
    );
    let name = r#""<a>&[x](y)""#;
    let buffers = format!("[buffers]\n{name} = {{ dtype = 'u32', shape = [1] }}");
    let launch = format!("ptx = 'k.ptx'\ngrid = 1\nblock = {threads}\nargs = [{name}]\n{buffers}");
    fs::create_dir(folder.path().join("src")).unwrap();
    for (name, text) in [("k.ptx", &ptx[..]), ("launch.toml", &launch), (source, "// one\n  *out = threadIdx.x;\n")] {
        fs::write(folder.path().join("src").join(name), text).unwrap();
    }
    folder
}

/// The exit status, SARIF's run, and JUnit's text.
fn reports(folder: &TempDir, flags: &[&str]) -> (i32, Value, String) {
    let arguments = ["run", "src/launch.toml", "--sarif", "out.sarif", "--junit", "out.xml"];
    let status = lanescope(folder.path(), &[&arguments, flags].concat()).status;
    let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
    (status, serde_json::from_str::<Value>(&read("out.sarif")).unwrap()["runs"][0].take(), read("out.xml"))
}

/// The name of each test case, and that of its outcome.
fn outcomes(junit: &str) -> Vec<String> {
    let document = roxmltree::Document::parse(junit).unwrap();
    let outcome = |case: roxmltree::Node| {
        let element = case.first_element_child().map_or("passed", |child| child.tag_name().name());
        format!("{}: {element}", case.attribute("name").unwrap())
    };
    document.descendants().filter(|node| node.has_tag_name("testcase")).map(outcome).collect()
}

#[test]
fn a_finding_is_at_its_line_in_the_working_folder() {
    let (status, sarif, junit) = reports(&project("my #1.cu", 2), &[]);
    let [result] = &sarif["results"].as_array().unwrap()[..] else { panic!("{sarif}") };
    assert_eq!((status, &result["ruleId"], &result["level"]), (1, &json!("race"), &json!("error")));
    let line = json!({ "artifactLocation": { "uri": "src/my%20%231.cu" }, "region": { "startLine": 2 } });
    assert_eq!(result["locations"][0]["physicalLocation"], line);
    assert_eq!(result["relatedLocations"][0]["physicalLocation"], line);
    assert_eq!(sarif["tool"]["driver"]["rules"][0]["id"], "race");
    assert!(result["message"]["text"].as_str().unwrap().contains("<a>&[x] (y)"));

    assert_eq!(outcomes(&junit), ["race at my #1.cu:2: failure"]);
    let document = roxmltree::Document::parse(&junit).unwrap();
    let case = document.root_element().first_element_child().unwrap();
    assert_eq!(document.root_element().attribute("failures"), Some("1"));
    assert_eq!(case.attribute("file").unwrap().replace('\\', "/"), "src/my #1.cu");
    assert!(case.first_element_child().unwrap().text().unwrap().contains("<a>&[x](y)"));
}

#[test]
fn what_is_waived_or_unchecked_is_skipped_and_a_clean_kernel_passes() {
    let (status, sarif, junit) = reports(&project("k.cu", 2), &["--allow", "race"]);
    assert_eq!((status, &sarif["results"][0]["suppressions"]), (0, &json!([{ "kind": "external" }])));
    assert_eq!(outcomes(&junit), ["race at k.cu:2: skipped"]);

    let (status, sarif, junit) = reports(&project("k.cu", 1), &["--checks", "banks,hazards"]);
    assert_eq!((status, &sarif["results"]), (0, &json!([])));
    assert!(sarif["invocations"][0]["toolExecutionNotifications"][0].to_string().contains("not checked"));
    assert_eq!(outcomes(&junit), ["no findings: passed", "not checked: check-off: skipped"]);
}

#[test]
fn both_formats_have_each_finding_of_the_json() {
    let folder = TempDir::new().unwrap();
    let launch = root().join("scenarios/examples/gemm/launch.toml");
    let [sarif, junit] = ["out.sarif", "out.xml"].map(|name| folder.path().join(name));
    let report = run(launch, &["--sarif", sarif.to_str().unwrap(), "--junit", junit.to_str().unwrap()]).report;
    let sarif = read_json(&sarif);
    let results = sarif["runs"][0]["results"].as_array().unwrap();
    assert_eq!(results.len(), 2);
    for (result, finding) in results.iter().zip(report["findings"].as_array().unwrap()) {
        let place = &result["locations"][0]["physicalLocation"];
        assert_eq!(place["region"]["startLine"], finding["locations"].as_array().unwrap().last().unwrap()["line"]);
        assert!(place["artifactLocation"]["uri"].as_str().unwrap().starts_with("file:///"));
    }
    assert!(outcomes(&fs::read_to_string(junit).unwrap()).iter().all(|case| case.ends_with("system-out")));
}

#[cfg(target_os = "linux")]
#[test]
fn a_program_that_fails_under_exec_is_an_error() {
    let folder = TempDir::new().unwrap();
    assert_eq!(lanescope(folder.path(), &["exec", "--junit", "out.xml", "--", "false"]).status, 1);
    let junit = fs::read_to_string(folder.path().join("out.xml")).unwrap();
    assert_eq!(outcomes(&junit), ["the run: error", "not checked: no-launch: skipped"]);
}

#[test]
fn each_kind_is_explained() {
    let list = lanescope(root(), &["explain"]).text;
    for (kind, line) in Kind::ALL.iter().zip(list.lines()) {
        let entry = lanescope(root(), &["explain", kind.name()]).text;
        assert!(line.starts_with(kind.name()) && line.ends_with(entry.lines().next().unwrap()), "{line}");
        assert!(["```cuda", "```diff", "cannot see"].iter().all(|part| entry.contains(part)), "{entry}");
    }
    assert_eq!(list.lines().count(), Kind::ALL.len());
    assert_eq!(lanescope(root(), &["explain", "races"]).status, 2);
}
