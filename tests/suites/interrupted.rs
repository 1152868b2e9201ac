//! Signals and full disks end a run clearly, keep existing files, and leave no others.
#![cfg(target_os = "linux")]

#[expect(dead_code, reason = "these tests start the command themselves")]
mod common;

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};

use common::{Finished, finish, root};
use tempfile::TempDir;

const SIGNALS: [(&str, i32); 3] = [("HUP", 1), ("INT", 2), ("TERM", 15)];

/// The example, and the output of an earlier run.
struct Project(TempDir);

impl Project {
    fn new() -> Self {
        let project = Self(TempDir::new().unwrap());
        for name in ["kernel.ptx", "launch.toml"] {
            fs::copy(root().join("scenarios/examples/gemm").join(name), project.0.path().join(name)).unwrap();
        }
        fs::write(project.0.path().join("out"), "earlier").unwrap();
        project
    }

    /// A job in the background starts with Ctrl-C ignored, which `env` undoes.
    fn shell(&self, before: &str, arguments: &str) -> Command {
        let mut command = Command::new("env");
        command.args(["--default-signal", "sh", "-c", &format!("{before}; exec \"$0\" {arguments}")]);
        command.arg(env!("CARGO_BIN_EXE_lanescope-under-test")).current_dir(self.0.path()).env("TMPDIR", self.0.path());
        command
    }

    #[track_caller]
    fn assert_untouched(&self, own: &[&str]) {
        let names = fs::read_dir(self.0.path()).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let mut names: Vec<_> = names.filter(|name| !own.contains(&name.as_str())).collect();
        names.sort();
        assert_eq!(names, ["kernel.ptx", "launch.toml", "out"]);
        assert!(fs::read(self.0.path().join("out")).unwrap() == b"earlier");
    }
}

fn send(signal: &str, child: &Child) {
    assert!(Command::new("sh").args(["-c", &format!("kill -s {signal} {}", child.id())]).status().unwrap().success());
}

/// The run stops at the second pipe, with `out` written and not yet in its place.
fn start_writing(project: &Project, before: &str) -> Child {
    assert!(Command::new("mkfifo").args(["first", "second"]).current_dir(project.0.path()).status().unwrap().success());
    let child = project.shell(before, "run launch.toml --out out --json first --trace second > /dev/null").spawn();
    fs::read(project.0.path().join("first")).unwrap();
    child.unwrap()
}

#[test]
fn a_signal_during_the_write_keeps_the_old_file() {
    for (signal, number) in SIGNALS {
        let project = Project::new();
        let mut child = start_writing(&project, ":");
        send(signal, &child);
        assert_eq!(child.wait().unwrap().signal(), Some(number));
        project.assert_untouched(&["first", "second"]);
    }
}

#[test]
fn an_ignored_signal_stays_ignored() {
    let project = Project::new();
    let mut child = start_writing(&project, "trap '' HUP");
    send("HUP", &child);
    send("TERM", &child);
    assert_eq!(child.wait().unwrap().signal(), Some(15));
}

#[test]
fn a_signal_removes_temporary_folders() {
    for (signal, number) in SIGNALS {
        let project = Project::new();
        let mut command = project.shell(":", "exec --json out -- sh -c 'echo started; read line'");
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        let _input = child.stdin.take();
        send(signal, &child);
        assert_eq!(child.wait().unwrap().signal(), Some(number));
        project.assert_untouched(&[]);
    }
}

#[test]
fn a_full_disk_keeps_the_old_file() {
    for (before, arguments) in [
        ("ulimit -f 64", "run launch.toml --out out --json report"),
        (":", "run launch.toml --out out --json /dev/full"),
        (":", "run launch.toml --out out > /dev/full"),
        ("ulimit -f 1", "layout '(8,8):(8,1)' --svg out"),
    ] {
        let project = Project::new();
        let Finished { status, text } = finish(&mut project.shell(before, arguments));
        assert!(status == 2 && text.contains("error: cannot "), "{arguments}: {text}");
        project.assert_untouched(&[]);
    }
}
