//! The one device, and what a program may ask about it.

use super::properties;
use crate::api::Api;
use crate::codes::{INVALID_DEVICE, INVALID_VALUE, Result};
use crate::driver::find_entry_point;

pub(crate) const DRIVER_VERSION: u64 = 13_000;

pub(crate) fn check_device(ordinal: u64) -> Result {
    if ordinal as u32 == 0 { Ok(()) } else { Err(INVALID_DEVICE.into()) }
}

pub(super) fn call(api: &mut Api, name: &str) -> Result<bool> {
    let gpu = api.caller.frontend.gpu();
    let major = api.call.major;
    let (free, memory) = api.caller.free_and_total_bytes();
    match (name, api.call.arguments) {
        ("cudaGetDeviceCount", [result, ..]) => api.put_int(result, 1)?,
        (
            "cudaGetDevice"
            | "cudaGetDeviceFlags"
            | "cudaDeviceGetCacheConfig"
            | "cudaDeviceGetSharedMemConfig"
            | "cudaDeviceCanAccessPeer"
            | "cudaChooseDevice"
            | "cudaDeviceGetByPCIBusId",
            [result, ..],
        ) => api.put_int(result, 0)?,
        ("cudaSetDevice" | "cudaInitDevice", [device, ..]) => check_device(device)?,
        ("cudaGetDeviceProperties", [result, device, ..]) => {
            check_device(device)?;
            api.caller.write(result, &properties::of_device(gpu, memory, major))?;
        }
        ("cudaDeviceGetAttribute", [result, attribute, device, ..]) => {
            check_device(device)?;
            api.put_int(result, properties::attribute(gpu, attribute as u32).ok_or(INVALID_VALUE)?)?;
        }
        ("cudaDeviceGetPCIBusId", [result, length, ..]) => api.put_text(result, length, "0000:00:00.0")?,
        ("cudaDriverGetVersion", [result, ..]) => api.put_int(result, DRIVER_VERSION)?,
        ("cudaRuntimeGetVersion", [result, ..]) => api.put_int(result, 1000 * major)?,
        ("cudaGetDriverEntryPoint", [symbol, result, flags, status, ..]) => {
            find_entry_point(api, [symbol, result, 1000 * major, flags, status])?;
        }
        ("cudaGetDriverEntryPointByVersion", [symbol, result, version, flags, status, ..]) => {
            find_entry_point(api, [symbol, result, version, flags, status])?;
        }
        ("cudaDeviceGetLimit", [result, limit, ..]) => {
            api.put_word(result, api.caller.limits.get(&(limit as u32)).copied().unwrap_or(0))?;
        }
        ("cudaDeviceSetLimit", [limit, value, ..]) => _ = api.caller.limits.insert(limit as u32, value),
        ("cudaMemGetInfo", [free_result, total_result, ..]) => {
            api.put_optional_word(free_result, free).and(api.put_optional_word(total_result, memory))?;
        }
        // These calls affect only performance.
        (
            "cudaSetDeviceFlags"
            | "cudaDeviceSetCacheConfig"
            | "cudaFuncSetCacheConfig"
            | "cudaMemAdvise"
            | "cudaMemPrefetchAsync"
            | "cudaDeviceSetSharedMemConfig"
            | "cudaFuncSetSharedMemConfig"
            | "cudaStreamAttachMemAsync"
            | "cudaStreamSetAttribute"
            | "cudaStreamCopyAttributes"
            | "cudaProfilerStart"
            | "cudaProfilerStop"
            | "cudaCtxResetPersistingL2Cache",
            _,
        ) => {}
        _ => return Ok(false),
    }
    Ok(true)
}
