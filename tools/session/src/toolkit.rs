//! Finds the programs of NVIDIA's toolkit.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

/// Prints the programs with a name in NVIDIA's packages, and then those in Triton's. `-c` puts the current folder on
/// the path, where anyone's `nvidia.py` or `glob.py` may lie.
const FIND_IN_PIP: &str = "import sys\nsys.path = [p for p in sys.path if p]\nimport glob, importlib.util\n\
    for package, folder in ('nvidia', '/*/bin/'), ('triton', '/backends/nvidia/bin/'):\n \
    for p in getattr(importlib.util.find_spec(package), 'submodule_search_locations', None) or []:\n  \
    print(*sorted(glob.glob(glob.escape(p) + folder + sys.argv[1]), reverse=True), sep='\\n')";

/// The interpreter whose packages may have the programs, if it is not `python3`.
pub static PYTHON: OnceLock<PathBuf> = OnceLock::new();

/// The interpreter that [`PYTHON`] names, or else `python3`.
pub fn python() -> &'static Path {
    PYTHON.get_or_init(|| "python3".into()).as_path()
}

/// A program on the `PATH`, or else among Python's packages.
pub fn find(program: &str) -> Option<PathBuf> {
    let name = format!("{program}{}", env::consts::EXE_SUFFIX);
    let on_path = env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .filter(|folder| folder.is_absolute())
        .map(|folder| folder.join(&name))
        .find(|path| path.is_file());
    let found = on_path.or_else(|| {
        let output = Command::new(python()).args(["-c", FIND_IN_PIP, &name]).output().ok()?;
        String::from_utf8(output.stdout).ok()?.lines().map(PathBuf::from).find(|path| path.ends_with(&name))
    });
    std::path::absolute(found?).ok()
}
