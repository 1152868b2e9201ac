//! The table of the calls that are not CUDA's: those of the code in `python/` and of the shim, and CuTe DSL's.

use std::path::Path;

use crate::api::Api;
use crate::codes::{Result, lack, refuse};
use crate::context::Rows;
use crate::cubins;
use crate::server::Library;

pub(crate) const LIBRARY: Library = Library { call, status: |_, code| code.0 };

fn optional_text(api: &Api, address: u64) -> Result<Option<String>> {
    (address != 0).then(|| api.text(address)).transpose()
}

fn call(api: &mut Api, name: &str) -> Result<u64> {
    match (name, api.call.arguments) {
        ("lanescopeAcquire", [result, bytes, stream, tensor, ..]) => {
            let tensor = optional_text(api, tensor)?.unwrap_or_default();
            let address = api.caller.acquire_tensor(bytes, api.stream(stream)?, &tensor)?;
            api.put_word(result, address)?;
        }
        ("lanescopeRelease", [address, streams, count, ..]) => {
            let streams: Vec<_> =
                api.caller.list(streams, count)?.into_iter().filter_map(|stream| api.stream(stream).ok()).collect();
            api.caller.release_tensor(address, &streams)?;
        }
        // The host's bytes are dense. `axes` has the count and the pitch of each of the device's, the innermost first.
        ("lanescopeCopy", [operator, device, host, is_to_device, width, axes, count, stream, ..]) => {
            api.check_fault()?;
            let axes = api.caller.list(axes, count.saturating_mul(2))?;
            let on_device =
                axes.chunks_exact(2).fold(Rows::one(device, width), |rows, axis| rows.repeated(axis[0], axis[1]));
            let on_host = Rows::one(host, on_device.bytes());
            let (to, from) = if is_to_device as u32 != 0 { (on_device, on_host) } else { (on_host, on_device) };
            api.caller.copy_for_operator(&api.text(operator)?, to, from, api.stream(stream)?)?;
        }
        ("lanescopeKeepPtx", [cubin, ptx, ..]) => api.caller.keep_ptx(cubin, &api.text(ptx)?)?,
        ("lanescopeKeepPtxFile", [cubin, ptx, ..]) => {
            _ = cubins::keep_files(Path::new(&api.text(cubin)?), Path::new(&api.text(ptx)?))
        }
        ("lanescopeSetDescriber", [function, ..]) => api.caller.tensors.describer = Some(function),
        // This call returns the errors since the last one, or null. A fault does not outlast the test that it has
        // failed.
        ("lanescopeSetTest", [test, ..]) => {
            if test == 0 {
                api.caller.tensors.forget_freed();
            }
            let errors = api.caller.frontend.set_test(optional_text(api, test)?);
            if !errors.is_empty() {
                api.caller.fault = None;
                api.client.with_thread(api.call, |thread| thread.error = None);
                return api.caller.program.allocate_string(&errors);
            }
        }
        ("lanescopeRefuse", [message, ..]) => refuse(api.text(message)?)?,
        // Code for TVM FFI calls this before each launch. CuTe DSL's own would ask its static runtime for the devices.
        ("cuda_dialect_init_library_once", [library, load, load_to_device, ..]) => {
            if api.caller.words(library)? == [0] {
                for function in [load, load_to_device].into_iter().filter(|&function| function != 0) {
                    if let code @ 1.. = api.caller.call_back([function, library, 0, 0])? as u32 {
                        return api.put_word(library, 0).map(|()| code.into());
                    }
                }
            }
        }
        ("cuda_dialect_unload_library_once", _) => {}
        _ => lack(name)?,
    }
    Ok(0)
}
