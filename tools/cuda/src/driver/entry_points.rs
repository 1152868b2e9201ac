//! How programs and libraries ask the driver for its functions.

use crate::api::Api;
use crate::builds::rebuild_advice;
use crate::codes::{NOT_SUPPORTED, Result, refuse};
use crate::protocol::ShimOp;

/// For each call with several versions, the CUDA releases that brought its `_v2`, its `_v3` and so on.
const VERSIONS: &str = include_str!("versions.tsv");
const EXPORTED: &str = include_str!("../../shim/calls/driver.txt");
/// `CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM`
const PER_THREAD_STREAM: u64 = 2;
/// Compilers ask for a table to use the driver's cache of compiled code, and do without.
const COMPILERS: [&str; 4] = ["libnvrtc", "libnvJitLink", "libnvvm", "_cutlass_ir"];
/// NVIDIA's libraries, which no flag can rebuild.
const VENDOR_LIBRARIES: [&str; 10] = [
    "libcudnn",
    "libcute_dsl",
    "libcufft",
    "libcurand",
    "libcusolver",
    "libcusparse",
    "libcutensor",
    "libnccl",
    "libnpp",
    "libnvjpeg",
];

/// The exported name of a call as a release of CUDA knows it.
fn exported_name(name: &str, release: u32, is_per_thread: bool) -> Option<String> {
    let releases = VERSIONS.lines().find_map(|row| row.strip_prefix(name)?.strip_prefix('\t')).unwrap_or_default();
    let newer = releases.split('\t').filter(|since| since.parse().is_ok_and(|since: u32| since <= release)).count();
    let versioned = if newer == 0 { name.into() } else { format!("{name}_v{}", newer + 1) };
    let suffixes = if is_per_thread { &["_ptsz", "_ptds", ""][..] } else { &[""] };
    let mut names = suffixes.iter().map(|suffix| format!("{versioned}{suffix}"));
    names.find(|name| EXPORTED.split_ascii_whitespace().any(|exported| exported == name))
}

/// Implements `cuGetProcAddress`. `status` may be null.
pub(crate) fn find_entry_point(api: &Api, [symbol, result, release, flags, status]: [u64; 5]) -> Result {
    let is_per_thread = flags & PER_THREAD_STREAM != 0 || flags == 0 && api.call.name.contains("_pt");
    let address = match exported_name(&api.text(symbol)?, release as u32, is_per_thread) {
        Some(name) => api.caller.program.request(ShimOp::Symbol, &[api.lasting_text(&name)?])?,
        None => 0,
    };
    api.put_word(result, address).and(api.put_optional_int(status, (address == 0).into()))
}

/// The tables of `cuGetExportTable` are not documented. A runtime that is linked into a file cannot do without them.
pub(super) fn refuse_export_table(api: &Api) -> Result {
    let file = api.caller.program.calling_file()?.unwrap_or_default();
    let is_among = |starts: &[&str]| {
        file.file_name().is_some_and(|name| starts.iter().any(|start| name.to_string_lossy().starts_with(start)))
    };
    if is_among(&COMPILERS) {
        Err(NOT_SUPPORTED.into())
    } else if is_among(&VENDOR_LIBRARIES) {
        refuse(format!("the program uses `{}`, which needs a real driver; leave its calls out", file.display()))
    } else {
        refuse(format!(
            "`{}` has the CUDA runtime linked in, so lanescope cannot take its place. {}",
            file.display(),
            rebuild_advice(&file)
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_has_the_version_of_its_release() {
        let names = [3000, 11_000, 12_000, 13_000].map(|release| exported_name("cuCtxCreate", release, false).unwrap());
        assert_eq!(names, ["cuCtxCreate", "cuCtxCreate_v2", "cuCtxCreate_v3", "cuCtxCreate_v4"]);
        assert_eq!(exported_name("cuMemcpyHtoD", 12_000, true).unwrap(), "cuMemcpyHtoD_v2_ptds");
        assert_eq!(exported_name("malloc", 12_000, false), None);
    }
}
