//! Builds `libcudart.so.12`, `libcudart.so.13` and `libcuda.so.1` from `shim/`, for the crate to carry.
//!
//! Cargo cannot: programs ask for versioned symbols, and a `cdylib` has no version names. And `cargo install` would
//! leave a separate library behind.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs, io};

fn run(command: &mut Command) {
    assert!(command.status().is_ok_and(|status| status.success()), "{command:?} failed");
}

/// Builds a library that exports the calls in the file `list`. Only the runtime's symbols have versions.
fn build(name: &str, list: &str, major: &str) -> io::Result<()> {
    let variable = |name| env::var(name).unwrap_or_default();
    let out = PathBuf::from(variable("OUT_DIR"));
    let calls = fs::read_to_string(list)?;
    let names = calls.split_whitespace().collect::<Vec<_>>();
    fs::write(out.join("calls.rs"), format!("calls!({});", names.join(" ")))?;
    if variable("CARGO_CFG_TARGET_OS") != "linux" {
        return Ok(());
    }
    let (archive, script) = (out.join("shim.a"), out.join("versions"));
    let flags = ["--edition=2024", "--crate-type=staticlib", "-Copt-level=s", "-Cpanic=abort", "-Clto", "shim/lib.rs"];
    let mut compiler = Command::new(variable("RUSTC"));
    run(compiler.args(flags).args(["--target", &variable("TARGET"), "-o"]).arg(&archive).env("CUDA_MAJOR", major));
    let version = if name.starts_with("libcudart") { name } else { "" };
    fs::write(&script, format!("{version} {{ global: {}; local: *; }};", names.join("; ")))?;
    let mut linker = Command::new(env::var("RUSTC_LINKER").unwrap_or("cc".into()));
    linker.args(["-shared", "-s", "-Wl,--gc-sections", &format!("-Wl,-soname,{name}")]);
    linker.args(["-Xlinker", "--version-script", "-Xlinker"]).arg(&script);
    linker.args(names.iter().map(|name| format!("-Wl,-u,{name}"))).arg(&archive);
    run(linker.args(["-lpthread", "-ldl", "-o"]).arg(out.join(name)));
    Ok(())
}

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=shim\ncargo::rerun-if-changed=src/protocol.rs");
    build("libcudart.so.12", "shim/runtime_calls.txt", "12")?;
    build("libcudart.so.13", "shim/runtime_calls.txt", "13")?;
    build("libcuda.so.1", "shim/driver_calls.txt", "13")
}
