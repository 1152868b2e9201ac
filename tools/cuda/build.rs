//! Builds the libraries of `shim/`, for the crate to carry.
//!
//! Cargo cannot: programs ask for versioned symbols, and a `cdylib` has no version names. And `cargo install` would
//! leave separate libraries behind.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

const SHIM: &str = "liblanescope.so";
const SHIM_SYMBOLS: [&str; 3] = ["lanescope_forward", "nvrtcCompileProgram", "nvrtcGetCUBIN"];

/// A list in `shim/calls`, the major version of CUDA that its calls tell the server, and the libraries that export it.
const STUBS: [(&str, &str, &[&str]); 7] = [
    ("runtime", "13", &["libcudart.so.13"]),
    ("runtime", "12", &["libcudart.so.12"]),
    ("driver", "0", &["libcuda.so.1"]),
    ("blas", "0", &["libcublas.so.13", "libcublas.so.12"]),
    ("blas_lt", "0", &["libcublasLt.so.13", "libcublasLt.so.12"]),
    ("cute_dsl", "12", &["liblanescope_cute_dsl.so"]),
    ("support", "0", &["liblanescope_support.so"]),
];

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}

fn run(command: &mut Command) {
    assert!(command.status().is_ok_and(|status| status.success()), "{command:?} failed");
}

fn compiler(source: &str, output: &Path) -> Command {
    let mut compiler = Command::new(variable("RUSTC"));
    compiler.args(["--edition=2024", "-Copt-level=s", "-Cpanic=abort", "--target", &variable("TARGET"), source]);
    compiler.arg("-o").arg(output);
    compiler
}

/// The command that links a library which exports only `symbols`.
fn linker(out: &Path, name: &str, symbols: &[&str]) -> io::Result<Command> {
    // The symbols of NVIDIA's libraries have the library's name as their version, except for the driver's.
    let version = if name.ends_with(".12") || name.ends_with(".13") { name } else { "" };
    let script = out.join("versions");
    fs::write(&script, format!("{version} {{ global: {}; local: *; }};", symbols.join("; ")))?;
    let mut linker = Command::new(env::var("RUSTC_LINKER").unwrap_or("cc".into()));
    linker.args(["-shared", "-s", "-Wl,--gc-sections", &format!("-Wl,-soname,{name}")]);
    linker.args(["-Xlinker", "--version-script", "-Xlinker"]).arg(&script).arg("-o").arg(out.join(name));
    Ok(linker)
}

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=shim\ncargo::rerun-if-changed=src/protocol.rs");
    if variable("CARGO_CFG_TARGET_OS") != "linux" {
        return Ok(());
    }
    let out = PathBuf::from(variable("OUT_DIR"));
    let archive = out.join("shim.a");
    run(compiler("shim/lib.rs", &archive).args(["--crate-type=staticlib", "-Clto"]));
    let needed = SHIM_SYMBOLS.map(|name| format!("-Wl,-u,{name}"));
    run(linker(&out, SHIM, &SHIM_SYMBOLS)?.args(needed).arg(&archive).args(["-lpthread", "-ldl"]));

    let object = out.join("stubs.o");
    for (list, major, libraries) in STUBS {
        let calls = fs::read_to_string(format!("shim/calls/{list}.txt"))?;
        let names: Vec<_> = calls.split_whitespace().collect();
        fs::write(out.join("calls.rs"), format!("calls!({major}; {});", names.join(" ")))?;
        run(compiler("shim/stubs.rs", &object).args(["--crate-type=rlib", "--emit=obj", "-Ccodegen-units=1"]));
        for name in libraries {
            run(linker(&out, name, &names)?.arg(&object).arg(out.join(SHIM)).arg("-Wl,-rpath,$ORIGIN"));
        }
    }
    Ok(())
}
