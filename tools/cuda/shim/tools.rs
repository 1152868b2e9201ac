//! What happens when a process starts, if it is one of the tools of a build, or Python.

use std::ffi::{CStr, CString, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, slice};

use crate::protocol::{ASSEMBLED, COMPILING, PYTHON_FOLDER, SOCKET_VARIABLE};

/// The variable that is set for the children of an `nvcc` whose output has the PTX, so that `ptxas` need not keep it.
const EMBEDS_PTX: &str = "LANESCOPE_EMBEDS_PTX";

/// The loader calls this before `main`, with the same arguments.
#[used]
#[unsafe(link_section = ".init_array")]
static START: extern "C" fn(c_int, *mut *const c_char) = start;

unsafe extern "C" {
    safe fn atexit(function: extern "C" fn()) -> c_int;
}

fn text(pointer: *const c_char) -> &'static OsStr {
    // SAFETY: the arguments of a process, and the server's strings, end with a zero and are never freed.
    OsStr::from_bytes(unsafe { CStr::from_ptr(pointer) }.to_bytes())
}

fn set_variable(name: &str, value: impl AsRef<OsStr>) {
    // SAFETY: `main` has not begun, so the process has one thread.
    unsafe { env::set_var(name, value) }
}

extern "C" fn start(count: c_int, arguments: *mut *const c_char) {
    // SAFETY: the loader passes the array of arguments, which the process may change.
    let arguments = unsafe { slice::from_raw_parts_mut(arguments, count as usize) };
    let (Some(&program), Some(socket)) = (arguments.first(), env::var_os(SOCKET_VARIABLE)) else { return };
    match Path::new(text(program)).file_name().and_then(OsStr::to_str).unwrap_or_default() {
        "nvcc" => add_nvcc_flags(),
        "ptxas" if env::var_os(EMBEDS_PTX).is_none() => _ = atexit(keep_ptx),
        name if name == "ld" || name.starts_with("ld.") || name.ends_with("-ld") => use_shared_runtime(arguments),
        name if name.starts_with("python") => add_python_folder(Path::new(&socket).with_file_name(PYTHON_FOLDER)),
        _ => {}
    }
}

fn add_nvcc_flags() {
    let mut embeds_ptx = 0_u64;
    if let Ok(flags @ 1..) = crate::call_server(COMPILING, 0, &[&raw mut embeds_ptx as u64]) {
        let mut all = env::var_os("NVCC_APPEND_FLAGS").unwrap_or_default();
        all.extend([OsStr::new(" "), text(flags as *const c_char)]);
        set_variable("NVCC_APPEND_FLAGS", all);
    }
    if embeds_ptx != 0 {
        set_variable(EMBEDS_PTX, "1");
    }
}

extern "C" fn keep_ptx() {
    _ = crate::call_server(ASSEMBLED, 0, &[]);
}

/// CMake and many makefiles name the static runtime to the linker themselves, where `nvcc`'s flags do not reach.
fn use_shared_runtime(arguments: &mut [*const c_char]) {
    for argument in arguments {
        let word = Path::new(text(*argument));
        if word == Path::new("-lcudart_static") || word.ends_with("libcudart_static.a") {
            let beside = Some(word.with_file_name("libcudart.so")).filter(|path| word.is_file() && path.exists());
            if let Ok(shared) = CString::new(beside.unwrap_or("-lcudart".into()).as_os_str().as_bytes()) {
                *argument = shared.into_raw();
            }
        }
    }
}

/// This is done here, and not once for the whole command, since scripts set `PYTHONPATH` anew.
fn add_python_folder(folder: PathBuf) {
    let given = env::var_os("PYTHONPATH").filter(|value| !value.is_empty());
    let others = given.iter().flat_map(env::split_paths).filter(|other| *other != folder);
    if let Ok(all) = env::join_paths([folder.clone()].into_iter().chain(others)) {
        set_variable("PYTHONPATH", all);
    }
}
