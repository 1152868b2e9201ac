//! The files that a program needs in place of CUDA's, and the environment that leads it to them.

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::{env, fs, io};

use crate::protocol::{PYTHON_FOLDER, SOCKET_VARIABLE};

macro_rules! libraries {
    ($($name:literal),+ $(,)?) => { [$(($name, include_bytes!(concat!(env!("OUT_DIR"), "/", $name)) as &[u8])),+] };
}

macro_rules! python_files {
    ($($name:literal),+ $(,)?) => { [$(($name, include_str!(concat!("../python/", $name)))),+] };
}

/// These are preloaded, so that they are used whatever search paths a program has built in.
const PRELOADED: [(&str, &[u8]); 8] = libraries![
    "liblanescope.so",
    "libcudart.so.13",
    "libcudart.so.12",
    "libcuda.so.1",
    "libcublas.so.13",
    "libcublas.so.12",
    "libcublasLt.so.13",
    "libcublasLt.so.12",
];
const FOR_PYTHON: [(&str, &[u8]); 2] = libraries!["liblanescope_support.so", "liblanescope_cute_dsl.so"];

/// The names for a linker. A machine without a driver lacks the first, and pip's toolkit the second.
const LINKS: [(&str, &str); 2] = [("libcuda.so", "libcuda.so.1"), ("libcudart.so", "libcudart.so.13")];

const PYTHON_FILES: [(&str, &str); 18] = python_files![
    "sitecustomize.py",
    "lanescope_exec-0.dist-info/METADATA",
    "lanescope_exec-0.dist-info/entry_points.txt",
    "lanescope_exec/__init__.py",
    "lanescope_exec/bindings.py",
    "lanescope_exec/cute_dsl.py",
    "lanescope_exec/launches.py",
    "lanescope_exec/plugin.py",
    "lanescope_exec/server.py",
    "lanescope_exec/triton_hooks.py",
    "lanescope_exec/pytorch/__init__.py",
    "lanescope_exec/pytorch/build.py",
    "lanescope_exec/pytorch/cuda.py",
    "lanescope_exec/pytorch/toolkit.py",
    "lanescope_exec/pytorch/device.h",
    "lanescope_exec/pytorch/device.cpp",
    "lanescope_exec/pytorch/extensions.cpp",
    "lanescope_exec/pytorch/operators.cpp",
];

/// Writes the libraries into an empty folder.
pub fn install_libraries(folder: &Path) -> io::Result<()> {
    for (name, bytes) in PRELOADED.iter().chain(&FOR_PYTHON) {
        fs::write(folder.join(name), bytes)?;
    }
    LINKS.iter().try_for_each(|(name, target)| symlink(target, folder.join(name)))
}

/// A variable's value with another item at its end.
fn appended(name: &'static str, separator: &str, item: impl AsRef<OsStr>) -> (&'static str, OsString) {
    let mut value = env::var_os(name).unwrap_or_default();
    if !value.is_empty() {
        value.push(separator);
    }
    value.push(item);
    (name, value)
}

/// Writes all files into the empty folder of the server's socket, and returns the variables for the program.
pub fn install(socket: &Path) -> io::Result<Vec<(&'static str, OsString)>> {
    let folder = socket.parent().filter(|folder| !folder.to_string_lossy().contains([' ', ':']));
    let folder =
        folder.ok_or_else(|| io::Error::other("the loader takes no path with a space or a colon, so set TMPDIR"))?;
    install_libraries(folder)?;
    for (name, text) in PYTHON_FILES {
        let path = folder.join(PYTHON_FOLDER).join(name);
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        fs::write(path, text)?;
    }
    let preloaded = PRELOADED.map(|(name, _)| folder.join(name).into_os_string()).join(OsStr::new(" "));
    Ok(vec![
        (SOCKET_VARIABLE, socket.into()),
        // Sanitizers insist on coming first.
        appended("LD_PRELOAD", " ", preloaded),
        appended("LD_LIBRARY_PATH", ":", folder),
        appended("LIBRARY_PATH", ":", folder),
        // ccache does not see the flags that `nvcc` is given here.
        appended("CCACHE_NAMESPACE", "-", "lanescope"),
    ])
}
