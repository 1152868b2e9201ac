//! Launches, and the attributes and the occupancy of kernels.

use crate::api::{Api, extents};
use crate::codes::{INVALID_VALUE, Result};
use crate::context::{LaunchArguments, LaunchConfig};

/// `cudaFuncAttributeMaxDynamicSharedMemorySize`
const MAX_DYNAMIC_SHARED: u32 = 8;
/// `cudaFuncAttributeRequiredClusterWidth`, which the height and the depth follow.
const CLUSTER_WIDTH: u32 = 11;
/// `cudaFuncAttributeNonPortableClusterSizeAllowed`
const NON_PORTABLE_CLUSTERS: u32 = 14;
/// `cudaLaunchAttributeCooperative`
const COOPERATIVE: u32 = 2;
/// `cudaLaunchAttributeClusterDimension`
const CLUSTER: u32 = 4;
/// `cudaLaunchAttributeProgrammaticStreamSerialization`
const DEPENDENT: u32 = 6;
/// `cudaLaunchAttributeProgrammaticEvent`
const PROGRAMMATIC_EVENT: u32 = 7;
/// `cudaLaunchAttributeLaunchCompletionEvent`
const COMPLETION_EVENT: u32 = 12;
const LAUNCH_ATTRIBUTE_BYTES: u64 = 72;
/// Shared memory is handed out in multiples of this.
const SHARED_UNIT: u64 = 128;
/// `CU_LAUNCH_PARAM_BUFFER_POINTER`
const BUFFER_POINTER: u64 = 1;

/// A `cudaLaunchConfig_t` or a `CUlaunchConfig`.
struct ExtendedConfig {
    config: LaunchConfig,
    stream: u64,
    /// The events to record for the launch. They count as recorded when the kernel has ended.
    events: Vec<u64>,
}

/// The grid, the block and the shared memory at the start of a struct, as four words.
pub(super) fn config_of([grid, middle, block, shared]: [u64; 4]) -> LaunchConfig {
    LaunchConfig {
        grid: extents(grid, middle),
        block: extents(middle >> 32 | block << 32, block >> 32),
        shared,
        ..LaunchConfig::default()
    }
}

/// Applies a `cudaLaunchAttribute`. Those that are not named here affect only performance.
pub(super) fn apply_attribute(config: &mut LaunchConfig, id: u32, [value, more]: [u64; 2]) {
    match id {
        COOPERATIVE => config.is_cooperative = value as u32 != 0,
        CLUSTER => config.cluster = Some(extents(value, more)),
        DEPENDENT => config.is_dependent = value as u32 != 0,
        _ => {}
    }
}

fn read_config(api: &Api, address: u64) -> Result<ExtendedConfig> {
    let [grid, middle, block, shared, stream, attributes, count] = api.caller.words(address)?;
    let mut config =
        config_of([grid, middle, block, if api.call.is_of_driver() { shared & 0xffff_ffff } else { shared }]);
    let mut events = Vec::new();
    for index in 0..u64::from(count as u32) {
        let [id, value, more] = api.caller.words(attributes.wrapping_add(index * LAUNCH_ATTRIBUTE_BYTES))?;
        apply_attribute(&mut config, id as u32, [value, more]);
        events.extend(matches!(id as u32, PROGRAMMATIC_EVENT | COMPLETION_EVENT).then_some(value));
    }
    Ok(ExtendedConfig { config, stream, events })
}

/// The arguments of a launch, from its `kernelParams` or else from its `extra`.
pub(crate) fn driver_arguments(api: &Api, pointers: u64, mut extra: u64) -> Result<LaunchArguments> {
    while pointers == 0 && extra != 0 {
        match api.caller.words(extra)? {
            [0] => break,
            [BUFFER_POINTER] => return api.caller.words(extra + 8).map(|[buffer]| LaunchArguments::Packed(buffer)),
            _ => extra += 16,
        }
    }
    Ok(LaunchArguments::Pointers(pointers))
}

impl Api<'_, '_> {
    pub(crate) fn launch(
        &mut self,
        function: u64,
        config: LaunchConfig,
        arguments: LaunchArguments,
        stream: u64,
    ) -> Result {
        let stream = self.stream(stream)?;
        let work = self.caller.kernel_work(function, config, arguments)?;
        self.caller.enqueue(stream, work)
    }
}

/// A kernel's attributes, in the order of `CUfunction_attribute`.
pub(crate) fn attribute_values(api: &mut Api, function: u64) -> Result<[u32; 16]> {
    let attributes = api.caller.attributes(function)?;
    let [width, height, depth] = attributes.clusters.extents;
    Ok([
        attributes.max_threads,
        attributes.resources.shared_bytes,
        0, // constant memory
        attributes.resources.local_bytes,
        attributes.resources.registers,
        attributes.ptx_version as u32,
        api.caller.frontend.gpu().capability(),
        0, // the cache mode
        attributes.max_dynamic_bytes,
        u32::MAX, // no preferred carveout
        attributes.needs_cluster.into(),
        width,
        height,
        depth,
        attributes.clusters.allows_non_portable.into(),
        0, // the scheduling policy
    ])
}

pub(crate) fn set_attribute(api: &mut Api, function: u64, attribute: u64, value: u64) -> Result {
    match attribute as u32 {
        MAX_DYNAMIC_SHARED => api.caller.set_max_dynamic_shared(function, value as u32)?,
        attribute @ CLUSTER_WIDTH..NON_PORTABLE_CLUSTERS => {
            api.caller.registry.clusters_mut(function)?.extents[(attribute - CLUSTER_WIDTH) as usize] = value as u32;
        }
        NON_PORTABLE_CLUSTERS => api.caller.registry.clusters_mut(function)?.allows_non_portable = value as u32 != 0,
        // The others affect only performance.
        _ => {}
    }
    Ok(())
}

pub(super) fn call(api: &mut Api, name: &str) -> Result<bool> {
    match (name, api.call.arguments) {
        (
            "cudaLaunchKernel" | "__cudaLaunchKernel" | "cudaLaunchCooperativeKernel",
            [function, grid_xy, grid_z, block_xy, block_z, arguments, shared, stream, ..],
        ) => {
            let config = LaunchConfig {
                grid: extents(grid_xy, grid_z),
                block: extents(block_xy, block_z),
                shared,
                is_cooperative: name.contains("Cooperative"),
                ..LaunchConfig::default()
            };
            api.launch(function, config, LaunchArguments::Pointers(arguments), stream)?;
        }
        ("cudaLaunchKernelExC" | "cudaLaunchKernelEx", [configuration, function, pointers, extra, ..]) => {
            let ExtendedConfig { config, stream, events } = read_config(api, configuration)?;
            let arguments = driver_arguments(api, pointers, if api.call.is_of_driver() { extra } else { 0 })?;
            api.launch(function, config, arguments, stream)?;
            for event in events {
                api.caller.record_event(event, api.stream(stream)?, false)?;
            }
        }
        ("cudaFuncGetAttributes", [result, function, ..]) => {
            let [threads, shared, constant, local, rest @ .., non_portable, policy] = attribute_values(api, function)?;
            api.put_words(result, &[shared, constant, local].map(u64::from))?;
            let ints = [&[threads], &rest[..], &[policy, non_portable], &[0; 17]].concat();
            api.caller.write(result + 24, bytemuck::cast_slice(&ints))?;
        }
        ("cudaFuncSetAttribute" | "cudaKernelSetAttributeForDevice", [function, attribute, value, ..]) => {
            set_attribute(api, function, attribute, value)?;
        }
        ("cudaFuncGetName", [result, function, ..]) => {
            api.put_word(result, api.lasting_text(api.caller.registry.name(function).ok_or(INVALID_VALUE)?)?)?;
        }
        ("cudaFuncGetParamInfo", [function, index, offset_result, size_result, ..]) => {
            let (_, kernel) = api.caller.kernel(function)?;
            let parameter = kernel.parameters.get(index as usize).ok_or(INVALID_VALUE)?;
            api.put_word(offset_result, parameter.offset).and(api.put_optional_word(size_result, parameter.bytes))?;
        }
        ("cudaOccupancyAvailableDynamicSMemPerBlock", [result, function, blocks, threads, ..]) => {
            let mut bytes = u64::from(api.caller.attributes(function)?.max_dynamic_bytes);
            while api.caller.occupancy(function, threads as u32, bytes)? < blocks as u32 {
                bytes = bytes.checked_sub(1).ok_or(INVALID_VALUE)? / SHARED_UNIT * SHARED_UNIT;
            }
            api.put_word(result, bytes)?;
        }
        ("cudaOccupancyMaxActiveClusters", [result, function, configuration, ..]) => {
            let clusters = api.caller.resident_clusters(function, read_config(api, configuration)?.config)?;
            api.put_int(result, clusters.into())?;
        }
        ("cudaOccupancyMaxPotentialClusterSize", [result, function, ..]) => {
            let blocks = api.caller.attributes(function)?.clusters.max_blocks(api.caller.frontend.gpu());
            api.put_int(result, blocks.into())?;
        }
        (
            "cudaOccupancyMaxActiveBlocksPerMultiprocessor" | "cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags",
            [result, function, threads, dynamic_bytes, ..],
        ) => {
            let blocks = api.caller.occupancy(function, threads as u32, dynamic_bytes)?;
            api.put_int(result, blocks.into())?;
        }
        _ => return Ok(false),
    }
    Ok(true)
}
