//! The driver's launches, the attributes of its functions, and its linker.

use lanescope_sim::link;

use crate::api::Api;
use crate::codes::{INVALID_HANDLE, INVALID_VALUE, Result};
use crate::context::LaunchConfig;
use crate::fatbin::Image;
use crate::runtime::{attribute_values, driver_arguments, set_attribute};

fn add_to_link(api: &Api, state: u64, image: Image) -> Result {
    api.client.driver.lock().links.get_mut(&state).ok_or(INVALID_HANDLE)?.push(image);
    Ok(())
}

/// The block with which most threads are resident, and how many of those the device holds.
fn best_block(api: &mut Api, function: u64, shared_of_block: u64, shared: u64, limit: u32) -> Result<(u32, u32)> {
    let max_threads = api.caller.attributes(function)?.max_threads;
    let mut best = (0, 0);
    for threads in (32..=if limit == 0 { max_threads } else { limit.min(max_threads) }).step_by(32) {
        let shared = if shared_of_block == 0 {
            shared
        } else {
            api.caller.call_back([shared_of_block, threads.into(), 0, 0])?
        };
        let blocks = api.caller.occupancy(function, threads, shared)?;
        if threads * blocks >= best.0 * best.1 {
            best = (threads, blocks);
        }
    }
    Ok((best.0, best.1 * api.caller.frontend.gpu().multiprocessors))
}

pub(super) fn call(api: &mut Api, name: &str) -> Result<bool> {
    match (name, api.call.arguments) {
        (
            "cuLaunchKernel" | "cuLaunchCooperativeKernel",
            [function, x, y, z, width, height, depth, shared, stream, pointers, extra, ..],
        ) => {
            let config = LaunchConfig {
                grid: [x, y, z].map(|extent| extent as u32),
                block: [width, height, depth].map(|extent| extent as u32),
                shared: (shared as u32).into(),
                is_cooperative: name.contains("Cooperative"),
                ..LaunchConfig::default()
            };
            let arguments = driver_arguments(api, pointers, if config.is_cooperative { 0 } else { extra })?;
            api.launch(function, config, arguments, stream)?;
        }
        ("cuFuncGetAttribute" | "cuKernelGetAttribute", [result, attribute, function, ..]) => {
            let value = *attribute_values(api, function)?.get(attribute as u32 as usize).ok_or(INVALID_VALUE)?;
            api.put_int(result, value.into())?;
        }
        ("cuKernelSetAttribute", [attribute, value, function, ..]) => set_attribute(api, function, attribute, value)?,
        ("cuKernelGetFunction" | "cuLibraryGetModule", [result, handle, ..]) => api.put_word(result, handle)?,
        ("cuFuncGetModule" | "cuKernelGetLibrary", [result, function, ..]) => {
            api.put_word(result, api.caller.registry.module_of(function)?)?
        }
        ("cuFuncLoad", _) => {}
        // Functions are loaded, and modules are loaded eagerly.
        ("cuFuncIsLoaded" | "cuModuleGetLoadingMode", [result, ..]) => api.put_int(result, 1)?,
        (
            "cuOccupancyMaxPotentialBlockSize" | "cuOccupancyMaxPotentialBlockSizeWithFlags",
            [grid_result, block_result, function, shared_of_block, shared, limit, ..],
        ) => {
            let (threads, blocks) = best_block(api, function, shared_of_block, shared, limit as u32)?;
            api.put_int(grid_result, blocks.into()).and(api.put_int(block_result, threads.into()))?;
        }
        ("cuLinkCreate", [_, _, _, result, ..]) => {
            let mut state = api.client.driver.lock();
            let handle = state.new_handle();
            state.links.insert(handle, Vec::new());
            api.put_word(result, handle)?;
        }
        ("cuLinkAddData", [state, _, data, bytes, ..]) => {
            add_to_link(api, state, api.caller.image_of(&api.caller.read(data, bytes)?, None)?)?
        }
        ("cuLinkAddFile", [state, _, path, ..]) => {
            add_to_link(api, state, api.caller.image_of(&api.read_file(path)?, None)?)?
        }
        // The program gets the linked PTX in place of a cubin, and can load that.
        ("cuLinkComplete", [state, result, size_result, ..]) => {
            let links = &api.client.driver.lock().links;
            let ptx =
                link(&links.get(&state).ok_or(INVALID_HANDLE)?.iter().map(|image| &image.ptx[..]).collect::<Vec<_>>());
            api.put_word(result, api.caller.program.allocate_string(&ptx)?)?;
            api.put_optional_word(size_result, ptx.len() as u64 + 1)?;
        }
        ("cuLinkDestroy", [state, ..]) => _ = api.client.driver.lock().links.remove(&state).ok_or(INVALID_HANDLE)?,
        _ => return Ok(false),
    }
    Ok(true)
}
