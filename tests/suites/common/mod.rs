//! Runs the `lanescope` command in a scratch folder.

use std::collections::BTreeMap;
use std::fs;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

const TIMING_FLAGS: [&str; 3] = ["--timing", "--trace", "--html"];

/// The root of the repository.
pub(crate) fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

pub(crate) struct Finished {
    pub(crate) status: i32,
    /// Standard output, then standard error.
    pub(crate) text: String,
}

pub(crate) fn lanescope(folder: &Path, arguments: &[&str]) -> Finished {
    lanescope_reading(folder, arguments, b"")
}

pub(crate) fn lanescope_reading(folder: &Path, arguments: &[&str], input: &[u8]) -> Finished {
    let mut stdin = tempfile::tempfile().unwrap();
    stdin.write_all(input).and_then(|()| stdin.rewind()).unwrap();
    finish(command(folder, arguments).stdin(stdin))
}

pub(crate) fn command(folder: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_lanescope-under-test"));
    command.current_dir(folder).args(arguments).env("NO_COLOR", "1");
    // No result may depend on whether `ptxas` is installed here.
    let may_time = matches!(arguments, ["scenario", _, ..]) || arguments.iter().any(|it| TIMING_FLAGS.contains(it));
    if may_time && matches!(arguments[0], "run" | "scenario") && !arguments.contains(&"--ptxas") {
        command.args(["--ptxas", "off"]);
    }
    command
}

pub(crate) fn finish(command: &mut Command) -> Finished {
    let output = command.output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap().replace('\\', "/");
    Finished { status: output.status.code().unwrap(), text }
}

pub(crate) fn read_json(path: &Path) -> serde_json::Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// The bytes of each tensor of a `.safetensors` file.
pub(crate) fn tensors(path: &Path) -> BTreeMap<String, Vec<u8>> {
    let bytes = fs::read(path).unwrap();
    let file = safetensors::SafeTensors::deserialize(&bytes).unwrap();
    file.iter().map(|(name, tensor)| (name.to_owned(), tensor.data().to_vec())).collect()
}

/// The outputs of a run that ended with status 0 or 1.
#[derive(Debug, PartialEq)]
pub(crate) struct Results {
    pub(crate) status: i32,
    pub(crate) report: serde_json::Value,
    pub(crate) buffers: BTreeMap<String, Vec<u8>>,
}

pub(crate) fn run(launch: PathBuf, flags: &[&str]) -> Results {
    let scratch = TempDir::new().unwrap();
    let arguments = ["run", launch.to_str().unwrap(), "--json", "report.json", "--out", "out.safetensors"];
    let Finished { status, text } = lanescope(scratch.path(), &[&arguments, flags].concat());
    assert!(status < 2, "{text}");
    let report = read_json(&scratch.path().join("report.json"));
    Results { status, report, buffers: tensors(&scratch.path().join("out.safetensors")) }
}
