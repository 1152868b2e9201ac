//! Builds `libcudart.so.12` and `libcudart.so.13` from `shim/`, for the crate to carry.
//!
//! Cargo cannot: programs ask for versioned symbols, and a `cdylib` has no version names. And `cargo install` would
//! leave a separate library behind.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

fn run(command: &mut Command) {
    assert!(command.status().is_ok_and(|status| status.success()), "{command:?} failed");
}

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=shim\ncargo::rerun-if-changed=src/protocol.rs");
    let variable = |name| env::var(name).unwrap_or_default();
    let calls = fs::read_to_string("shim/calls.txt")?;
    let out = PathBuf::from(variable("OUT_DIR"));
    let names = calls.split_whitespace().collect::<Vec<_>>();
    fs::write(out.join("calls.rs"), format!("calls!({});", names.join(" ")))?;
    for major in ["12", "13"].into_iter().filter(|_| variable("CARGO_CFG_TARGET_OS") == "linux") {
        let name = format!("libcudart.so.{major}");
        let archive = out.join("shim.a");
        let script = out.join("versions");
        let flags =
            ["--edition=2024", "--crate-type=staticlib", "-Copt-level=s", "-Cpanic=abort", "-Clto", "shim/lib.rs"];
        run(Command::new(variable("RUSTC"))
            .args(flags)
            .args(["--target", &variable("TARGET"), "-o"])
            .arg(&archive)
            .env("CUDA_MAJOR", major));
        fs::write(&script, format!("{name} {{ global: {}; local: *; }};", names.join("; ")))?;
        let mut linker = Command::new(env::var("RUSTC_LINKER").unwrap_or("cc".into()));
        linker.args([
            "-shared",
            "-s",
            "-Wl,--gc-sections",
            &format!("-Wl,-soname,{name}"),
            "-Xlinker",
            "--version-script",
            "-Xlinker",
        ]);
        linker.arg(&script).args(names.iter().map(|name| format!("-Wl,-u,{name}"))).arg(&archive);
        run(linker.args(["-lpthread", "-ldl", "-o"]).arg(out.join(name)));
    }
    Ok(())
}
