//! The table of the runtime API: how each call's arguments are passed, and what they mean to the context. The driver
//! uses it too, for its calls that differ only in their names.

mod copies;
mod device;
mod graphs;
mod kernels;
mod memory;
mod modules;
mod nodes;
mod properties;
mod streams;

pub(crate) use self::copies::box_at;
pub(crate) use self::device::{DRIVER_VERSION, check_device};
pub(crate) use self::kernels::{attribute_values, driver_arguments, set_attribute};
pub(crate) use self::properties::device_name;
use crate::api::{Api, Family};
use crate::codes::{ErrorCode, NOT_READY, Result, lack};
use crate::context::Source;
use crate::server::Library;

pub(crate) const LIBRARY: Library = Library { call, status };
pub(crate) const FAMILIES: [Family; 8] =
    [kernels::call, copies::call, memory::call, streams::call, device::call, modules::call, graphs::call, nodes::call];

fn status(api: &Api, code: ErrorCode) -> u32 {
    if code != NOT_READY {
        api.client.with_thread(api.call, |thread| thread.error = Some(code));
    }
    code.0
}

/// Handles the calls that work after a sticky error too, and passes the others to their families.
fn call(api: &mut Api, name: &str) -> Result<u64> {
    let Api { client, call, .. } = *api;
    let number = |code: Option<ErrorCode>| Ok(code.or(api.caller.fault).map_or(0, |code| code.0.into()));
    match (name, call.arguments) {
        ("cudaGetLastError", _) => return number(client.with_thread(call, |thread| thread.error.take())),
        ("cudaPeekAtLastError", _) => return number(client.with_thread(call, |thread| thread.error)),
        ("cudaGetErrorName", [code, ..]) => return api.lasting_text(ErrorCode(code as u32).name()),
        ("cudaGetErrorString", [code, ..]) => return api.lasting_text(ErrorCode(code as u32).string()),
        ("__cudaRegisterFatBinary", [wrapper, ..]) => {
            return Ok(api.caller.registry.add_module(Source::Wrapper(wrapper)));
        }
        ("__cudaRegisterFunction" | "__cudaRegisterVar", [module, address, _, name, ..]) => {
            let name = api.text(name)?;
            api.caller.registry.add_symbol(module, address, name);
        }
        ("__cudaRegisterManagedVar", [module, pointer, _, name, _, bytes, ..]) => {
            let name = api.text(name)?;
            api.caller.registry.add_managed_variable(module, pointer, name, bytes)?;
        }
        // The program calls this before it first uses a managed variable.
        ("__cudaInitModule", [module, ..]) => return api.caller.load(module).map(|_| 1),
        ("__cudaRegisterFatBinaryEnd" | "__cudaUnregisterFatBinary" | "__cudaRegisterHostVar", _) => {}
        ("__cudaPushCallConfiguration", [grid_xy, grid_z, block_xy, block_z, shared, stream, ..]) => {
            client.with_thread(call, |thread| {
                thread.configurations.push([grid_xy, grid_z, block_xy, block_z, shared, stream])
            });
        }
        ("__cudaPopCallConfiguration", [grid, block, shared, stream, ..]) => {
            let words = client
                .with_thread(call, |thread| thread.configurations.pop())
                .unwrap_or_default()
                .map(u64::to_ne_bytes);
            for (to, from, bytes) in [(grid, 0, 12), (block, 16, 12), (shared, 32, 8), (stream, 40, 8)] {
                api.caller.write(to, &words.as_flattened()[from..][..bytes])?;
            }
        }
        // A kernel's handle is the address of its stub.
        ("__cudaGetKernel" | "cudaGetKernel" | "cudaGetFuncBySymbol", [result, stub, ..]) => {
            api.put_word(result, stub)?
        }
        ("cudaDeviceReset" | "cudaThreadExit", _) => {
            client.with_thread(call, |thread| thread.error = None);
            api.caller.reset()?;
        }
        _ => {
            api.check_fault()?;
            if !api.dispatch(&FAMILIES, name)? {
                lack(name)?;
            }
        }
    }
    Ok(0)
}
