//! The table of the driver API. Most of its calls take the same arguments as one of the runtime's, and go to that.

mod contexts;
mod entry_points;
mod memory;
mod modules;
mod tensor_maps;

use std::collections::HashMap;

pub(crate) use self::entry_points::find_entry_point;
pub(crate) use self::memory::read_3d_copy;
use crate::api::{Api, Family};
use crate::codes::{self, ErrorCode, Result, lack};
use crate::fatbin::Image;
use crate::runtime;
use crate::server::Library;

pub(crate) const LIBRARY: Library = Library { call, status };
const FAMILIES: [Family; 4] = [modules::call, memory::call, contexts::call, tensor_maps::call];

/// The number and the name of each `CUresult` in CUDA 13.0.
const RESULTS: &str = include_str!("results.tsv");

/// The calls that start with one of these are the runtime's, with `cu` for `cuda`.
const SAME_NAMES: [&str; 13] = [
    "Stream",
    "Event",
    "Graph",
    "MemPool",
    "Library",
    "Occupancy",
    "Func",
    "Launch",
    "Device",
    "Thread",
    "Profiler",
    "Driver",
    "MemGetInfo",
];

/// The calls that are the runtime's under another name.
const OTHER_NAMES: [(&str, &str); 39] = [
    ("cuCtxGetCacheConfig", "cudaDeviceGetCacheConfig"),
    ("cuCtxGetDevice", "cudaGetDevice"),
    ("cuCtxGetFlags", "cudaGetDeviceFlags"),
    ("cuCtxGetLimit", "cudaDeviceGetLimit"),
    ("cuCtxGetStreamPriorityRange", "cudaDeviceGetStreamPriorityRange"),
    ("cuCtxResetPersistingL2Cache", "cudaCtxResetPersistingL2Cache"),
    ("cuCtxSetCacheConfig", "cudaDeviceSetCacheConfig"),
    ("cuCtxSetLimit", "cudaDeviceSetLimit"),
    ("cuCtxSynchronize", "cudaDeviceSynchronize"),
    ("cuDeviceGetCount", "cudaGetDeviceCount"),
    ("cuEventCreate", "cudaEventCreateWithFlags"),
    ("cuKernelGetName", "cudaFuncGetName"),
    ("cuKernelGetParamInfo", "cudaFuncGetParamInfo"),
    ("cuKernelSetCacheConfig", "cudaFuncSetCacheConfig"),
    ("cuMemAdvise", "cudaMemAdvise"),
    ("cuMemAlloc", "cudaMalloc"),
    ("cuMemAllocAsync", "cudaMallocAsync"),
    ("cuMemAllocFromPoolAsync", "cudaMallocFromPoolAsync"),
    ("cuMemAllocHost", "cudaMallocHost"),
    ("cuMemAllocManaged", "cudaMallocManaged"),
    ("cuMemAllocPitch", "cudaMallocPitch"),
    ("cuMemFree", "cudaFree"),
    ("cuMemFreeAsync", "cudaFreeAsync"),
    ("cuMemFreeHost", "cudaFreeHost"),
    ("cuMemHostAlloc", "cudaHostAlloc"),
    ("cuMemHostGetDevicePointer", "cudaHostGetDevicePointer"),
    ("cuMemHostRegister", "cudaHostRegister"),
    ("cuMemHostUnregister", "cudaHostUnregister"),
    ("cuMemPrefetchAsync", "cudaMemPrefetchAsync"),
    ("cuModuleEnumerateFunctions", "cudaLibraryEnumerateKernels"),
    ("cuModuleGetFunction", "cudaLibraryGetKernel"),
    ("cuModuleGetFunctionCount", "cudaLibraryGetKernelCount"),
    ("cuModuleGetGlobal", "cudaLibraryGetGlobal"),
    ("cuModuleLoad", "cudaLibraryLoadFromFile"),
    ("cuModuleLoadData", "cudaLibraryLoadData"),
    ("cuModuleLoadDataEx", "cudaLibraryLoadData"),
    ("cuModuleLoadFatBinary", "cudaLibraryLoadData"),
    ("cuModuleUnload", "cudaLibraryUnload"),
    ("cuStreamCreate", "cudaStreamCreateWithFlags"),
];

#[derive(Default)]
pub(crate) struct State {
    handles: u64,
    /// The inputs of each `CUlinkState`.
    links: HashMap<u64, Vec<Image>>,
}

impl State {
    fn new_handle(&mut self) -> u64 {
        self.handles += 1;
        contexts::PRIMARY + self.handles
    }
}

fn runtime_name(name: &str) -> Option<String> {
    let other = OTHER_NAMES.iter().find(|(driver, _)| *driver == name).map(|(_, runtime)| (*runtime).into());
    let rest = name.strip_prefix("cu").filter(|rest| SAME_NAMES.iter().any(|start| rest.starts_with(start)));
    other.or(rest.map(|rest| format!("cuda{rest}")))
}

/// A `CUresult` has the number of the runtime's error, but the runtime has some that the driver lacks.
fn status(_: &Api, code: ErrorCode) -> u32 {
    match code {
        codes::INVALID_CONFIGURATION | codes::INVALID_PITCH | codes::INVALID_DIRECTION => codes::INVALID_VALUE.0,
        codes::INVALID_FUNCTION => codes::INVALID_HANDLE.0,
        _ => code.0,
    }
}

fn call(api: &mut Api, name: &str) -> Result<u64> {
    match (name, api.call.arguments) {
        ("cuGetErrorName" | "cuGetErrorString", [code, result, ..]) => {
            let number = format!("{}\t", code as u32);
            let known = RESULTS.lines().find_map(|row| row.strip_prefix(&number));
            let text = known.map(|known| if name.ends_with("Name") { known } else { ErrorCode(code as u32).string() });
            api.put_word(result, text.map_or(Ok(0), |text| api.lasting_text(text))?)?;
            known.ok_or(codes::INVALID_VALUE)?;
        }
        ("cuGetProcAddress", [symbol, result, version, flags, status, ..]) => {
            find_entry_point(api, [symbol, result, version, flags, if api.call.has_version(2) { status } else { 0 }])?;
        }
        ("cuGetExportTable", _) => entry_points::refuse_export_table(api)?,
        ("cuDevicePrimaryCtxReset", _) => api.caller.reset()?,
        _ => {
            api.check_fault()?;
            let is_known = api.dispatch(&FAMILIES, name)?
                || runtime_name(name).map_or(Ok(false), |name| api.dispatch(&runtime::FAMILIES, &name))?;
            if !is_known {
                lack(name)?;
            }
        }
    }
    Ok(0)
}
