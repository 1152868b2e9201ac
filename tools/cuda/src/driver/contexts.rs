//! The device and its contexts. All contexts of a process share one state, and a call needs none to be current.

use crate::api::Api;
use crate::codes::{INVALID_CONTEXT, Result};
use crate::runtime::{DRIVER_VERSION, check_device, device_name};

pub(super) const PRIMARY: u64 = 0x5000_0000;

pub(super) fn call(api: &mut Api, name: &str) -> Result<bool> {
    let Api { client, call, .. } = *api;
    let gpu = api.caller.frontend.gpu();
    match (name, call.arguments) {
        ("cuInit" | "cuDevicePrimaryCtxRelease" | "cuDevicePrimaryCtxSetFlags" | "cuCtxSetFlags", _) => {}
        ("cuDeviceGet", [result, ordinal, ..]) => check_device(ordinal).and_then(|()| api.put_int(result, 0))?,
        ("cuDeviceGetName", [result, length, ..]) => api.put_text(result, length, &device_name(gpu))?,
        ("cuDeviceGetUuid", [result, ..]) => api.put_words(result, &[0; 2])?,
        ("cuDeviceTotalMem", [result, ..]) => api.put_word(result, api.caller.free_and_total_bytes().1)?,
        ("cuDeviceComputeCapability", [major, minor, ..]) => {
            api.put_int(major, (gpu.capability() / 10).into())
                .and(api.put_int(minor, (gpu.capability() % 10).into()))?;
        }
        ("cuDevicePrimaryCtxRetain", [result, device, ..]) => {
            check_device(device).and_then(|()| api.put_word(result, PRIMARY))?
        }
        ("cuDevicePrimaryCtxGetState", [_, flags, is_active, ..]) => {
            api.put_int(flags, 0).and(api.put_int(is_active, 1))?
        }
        ("cuCtxCreate", [result, ..]) => {
            let context = client.driver.lock().new_handle();
            client.with_thread(call, |thread| thread.contexts.push(context));
            api.put_word(result, context)?;
        }
        ("cuCtxDestroy", [context, ..]) => {
            api.caller.synchronize_device()?;
            client.with_thread(call, |thread| thread.contexts.retain(|&other| other != context));
        }
        ("cuCtxPushCurrent", [context, ..]) => client.with_thread(call, |thread| thread.contexts.push(context)),
        ("cuCtxPopCurrent", [result, ..]) => {
            let context = client.with_thread(call, |thread| thread.contexts.pop());
            api.put_optional_word(result, context.ok_or(INVALID_CONTEXT)?)?;
        }
        ("cuCtxSetCurrent", [context, ..]) => client.with_thread(call, |thread| {
            thread.contexts.pop();
            thread.contexts.push(context);
        }),
        ("cuCtxGetCurrent", [result, ..]) | ("cuStreamGetCtx", [_, result, ..]) => {
            api.put_word(
                result,
                client.with_thread(call, |thread| thread.contexts.last().copied()).unwrap_or(PRIMARY),
            )?;
        }
        ("cuCtxGetId", [context, result, ..]) => api.put_word(result, context.max(PRIMARY))?,
        ("cuCtxGetApiVersion", [_, result, ..]) => api.put_int(result, DRIVER_VERSION)?,
        _ => return Ok(false),
    }
    Ok(true)
}
