//! The runtime's calls: how each one's arguments are passed, and what they mean to the context.

use super::properties;
use crate::codes::{INVALID_DEVICE, INVALID_DIRECTION, INVALID_VALUE, Result, refuse};
use crate::context::{Caller, LEGACY, LaunchConfig, MemcpyKind, MemoryKind, PER_THREAD, PitchedRows};
use crate::program::Call;

/// The alignment of the rows of `cudaMallocPitch`.
const PITCH_UNIT: u64 = 512;
pub(super) const DRIVER_VERSION: u64 = 13_000;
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
const LAUNCH_ATTRIBUTE_BYTES: u64 = 72;
/// `cudaHostRegisterReadOnly`
const READ_ONLY: u64 = 8;
/// The calls that move bytes. Findings name them, and the program's own strings do not live long enough.
const TRANSFERS: [&str; 12] = [
    "cudaMemcpy",
    "cudaMemcpyAsync",
    "cudaMemcpy2D",
    "cudaMemcpy2DAsync",
    "cudaMemcpyToSymbol",
    "cudaMemcpyToSymbolAsync",
    "cudaMemcpyFromSymbol",
    "cudaMemcpyFromSymbolAsync",
    "cudaMemset",
    "cudaMemsetAsync",
    "cudaMemset2D",
    "cudaMemset2DAsync",
];

pub(super) struct Dispatcher<'a, 'b> {
    pub(super) caller: &'a mut Caller<'b>,
    pub(super) call: &'a Call,
}

/// A `dim3` that is passed as two words.
fn extents(xy: u64, z: u64) -> [u32; 3] {
    [xy as u32, (xy >> 32) as u32, z as u32]
}

fn check_device(ordinal: u64) -> Result {
    if ordinal as u32 == 0 { Ok(()) } else { Err(INVALID_DEVICE.into()) }
}

impl Dispatcher<'_, '_> {
    pub(super) fn put_word(&self, address: u64, word: u64) -> Result {
        self.caller.write(address, &word.to_ne_bytes())
    }

    pub(super) fn put_int(&self, address: u64, int: u64) -> Result {
        self.caller.write(address, &(int as u32).to_ne_bytes())
    }

    /// A program that was compiled with `--default-stream per-thread` calls other names.
    fn stream(&self, handle: u64) -> Result<u64> {
        let default = if self.call.name.contains("_pt") { PER_THREAD } else { LEGACY };
        self.caller.stream(if handle == 0 { default } else { handle }, self.call.thread)
    }

    pub(super) fn call(&mut self, name: &str) -> Result {
        if let Some(name) = TRANSFERS.into_iter().find(|&transfer| transfer == name) {
            return self.transfer(name);
        }
        // Each of these functions returns whether the call is one of those that it handles.
        for family in [Self::device_call, Self::memory_call, Self::kernel_call, Self::stream_call, Self::driver_call] {
            if family(self, name)? {
                return Ok(());
            }
        }
        refuse(format!("the program calls `{name}`, which lanescope's runtime does not have; {}", advice(name)))
    }

    fn device_call(&mut self, name: &str) -> Result<bool> {
        let gpu = self.caller.frontend.gpu();
        let major = self.call.major;
        let (free, memory) = self.caller.free_and_total_bytes();
        match (name, self.call.arguments) {
            ("cudaGetDeviceCount", [result, ..]) => self.put_int(result, 1)?,
            (
                "cudaGetDevice"
                | "cudaGetDeviceFlags"
                | "cudaDeviceGetCacheConfig"
                | "cudaDeviceCanAccessPeer"
                | "cudaChooseDevice",
                [result, ..],
            ) => self.put_int(result, 0)?,
            ("cudaSetDevice" | "cudaInitDevice", [device, ..]) => check_device(device)?,
            ("cudaGetDeviceProperties", [result, device, ..]) => {
                check_device(device)?;
                self.caller.write(result, &properties::of_device(gpu, memory, major))?;
            }
            ("cudaDeviceGetAttribute", [result, attribute, device, ..]) => {
                check_device(device)?;
                self.put_int(result, properties::attribute(gpu, attribute as u32).ok_or(INVALID_VALUE)?)?;
            }
            ("cudaDriverGetVersion", [result, ..]) => self.put_int(result, DRIVER_VERSION)?,
            ("cudaRuntimeGetVersion", [result, ..]) => self.put_int(result, 1000 * major)?,
            ("cudaDeviceGetLimit", [result, limit, ..]) => {
                self.put_word(result, self.caller.limits.get(&(limit as u32)).copied().unwrap_or(0))?;
            }
            ("cudaDeviceSetLimit", [limit, value, ..]) => _ = self.caller.limits.insert(limit as u32, value),
            ("cudaMemGetInfo", [free_result, total_result, ..]) => {
                self.put_word(free_result, free).and(self.put_word(total_result, memory))?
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
                | "cudaProfilerStart"
                | "cudaProfilerStop"
                | "cudaCtxResetPersistingL2Cache",
                _,
            ) => {}
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn allocate(&mut self, result: u64, bytes: u64, kind: MemoryKind) -> Result {
        self.put_word(result, 0)?;
        let address = self.caller.allocate(bytes, kind)?;
        self.put_word(result, address)
    }

    fn memory_call(&mut self, name: &str) -> Result<bool> {
        match (name, self.call.arguments) {
            ("cudaMalloc" | "cudaMallocAsync", [result, bytes, ..]) => {
                self.allocate(result, bytes, MemoryKind::Device)?
            }
            ("cudaMallocManaged", [result, bytes, ..]) => self.allocate(result, bytes, MemoryKind::Managed)?,
            ("cudaMallocHost" | "cudaHostAlloc", [result, bytes, ..]) => {
                self.allocate(result, bytes, MemoryKind::Pinned)?
            }
            ("cudaMallocPitch", [result, pitch_result, width, height, ..]) => {
                let pitch = width.checked_next_multiple_of(PITCH_UNIT).ok_or(INVALID_VALUE)?;
                self.put_word(pitch_result, pitch)?;
                self.allocate(result, pitch.saturating_mul(height), MemoryKind::Device)?;
            }
            ("cudaFree", [address, ..]) => self.caller.free(address, &[MemoryKind::Device, MemoryKind::Managed])?,
            ("cudaFreeHost", [address, ..]) => self.caller.free(address, &[MemoryKind::Pinned])?,
            ("cudaFreeAsync", [address, stream, ..]) => self.caller.free_in_stream(address, self.stream(stream)?)?,
            ("cudaHostRegister", [address, bytes, flags, ..]) => {
                self.caller.register(address, bytes, flags & READ_ONLY == 0)?
            }
            ("cudaHostUnregister", [address, ..]) => self.caller.unregister(address)?,
            ("cudaHostGetDevicePointer", [result, address, ..]) => {
                self.caller.kind_at(address).filter(|&kind| kind != MemoryKind::Device).ok_or(INVALID_VALUE)?;
                self.put_word(result, address)?;
            }
            ("cudaPointerGetAttributes", [result, address, ..]) => {
                // The `cudaMemoryType`, then the pointers for the device and the host.
                let words = match self.caller.kind_at(address) {
                    None => [0, 0, address],
                    Some(MemoryKind::Pinned | MemoryKind::Registered { .. }) => [1, address, address],
                    Some(MemoryKind::Device) => [2, address, 0],
                    Some(MemoryKind::Managed) => [3, address, address],
                };
                self.caller.write(result, words.map(u64::to_ne_bytes).as_flattened())?;
            }
            ("cudaGetSymbolSize", [result, symbol, ..]) => {
                let (bytes, _) = self.caller.variable(symbol)?;
                self.put_word(result, bytes)?;
            }
            ("cudaGetSymbolAddress", [result, symbol, ..]) => match self.caller.variable(symbol)? {
                (_, Some(address)) => self.put_word(result, address)?,
                _ => refuse(
                    "the program takes the address of a `__constant__` variable; use `cudaMemcpyToSymbol`".into(),
                )?,
            },
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn transfer(&mut self, call: &'static str) -> Result {
        let synchronous_name = call.trim_end_matches("Async");
        // Only the `Async` calls have a stream argument.
        let stream =
            |dispatcher: &Self, handle: u64| dispatcher.stream(if synchronous_name == call { 0 } else { handle });
        let (to, from, handle) = match (synchronous_name, self.call.arguments) {
            ("cudaMemset", [start, byte, bytes, handle, ..]) => {
                return self.caller.fill(call, PitchedRows::one(start, bytes), byte as u8, stream(self, handle)?);
            }
            ("cudaMemset2D", [start, pitch, byte, width, count, handle, ..]) => {
                return self.caller.fill(
                    call,
                    PitchedRows { start, pitch, width, count },
                    byte as u8,
                    stream(self, handle)?,
                );
            }
            ("cudaMemcpyToSymbol", [symbol, from, bytes, offset, kind, handle, ..]) => {
                let direction = MemcpyKind::of(kind)?;
                if !direction.is_to_device() && direction != MemcpyKind::Default {
                    return Err(INVALID_DIRECTION.into());
                }
                let from = self.caller.endpoint(call, PitchedRows::one(from, bytes), direction.is_from_device())?;
                (self.caller.endpoint_in_variable(call, symbol, offset, bytes)?, from, handle)
            }
            ("cudaMemcpyFromSymbol", [to, symbol, bytes, offset, kind, handle, ..]) => {
                let direction = MemcpyKind::of(kind)?;
                if !direction.is_from_device() && direction != MemcpyKind::Default {
                    return Err(INVALID_DIRECTION.into());
                }
                let to = self.caller.endpoint(call, PitchedRows::one(to, bytes), direction.is_to_device())?;
                (to, self.caller.endpoint_in_variable(call, symbol, offset, bytes)?, handle)
            }
            (_, arguments) => {
                let (to, from, kind, handle) = match arguments {
                    [to, from, bytes, kind, handle, ..] if synchronous_name == "cudaMemcpy" => {
                        (PitchedRows::one(to, bytes), PitchedRows::one(from, bytes), kind, handle)
                    }
                    [start, pitch, from, from_pitch, width, count, kind, handle, ..] => {
                        let to = PitchedRows { start, pitch, width, count };
                        (to, PitchedRows { start: from, pitch: from_pitch, ..to }, kind, handle)
                    }
                };
                let direction = MemcpyKind::of(kind)?;
                let to = self.caller.endpoint(call, to, direction.is_to_device())?;
                (to, self.caller.endpoint(call, from, direction.is_from_device())?, handle)
            }
        };
        self.caller.copy(call, to, from, stream(self, handle)?)
    }

    /// Reads a `cudaLaunchConfig_t`.
    fn read_launch_config(&self, configuration: u64) -> Result<LaunchConfig> {
        let [grid, middle, block, shared, stream, attributes, count] = self.caller.words(configuration)?;
        let mut is_cooperative = false;
        let mut cluster = None;
        for index in 0..u64::from(count as u32) {
            let [id, value, more] = self.caller.words(attributes.wrapping_add(index * LAUNCH_ATTRIBUTE_BYTES))?;
            is_cooperative |= id as u32 == COOPERATIVE && value as u32 != 0;
            if id as u32 == CLUSTER {
                cluster = Some(extents(value, more));
            }
        }
        let (grid, block) = (extents(grid, middle), extents(middle >> 32 | block << 32, block >> 32));
        Ok(LaunchConfig { grid, block, cluster, shared, stream: self.stream(stream)?, is_cooperative })
    }

    fn kernel_call(&mut self, name: &str) -> Result<bool> {
        match (name, self.call.arguments) {
            (
                "cudaLaunchKernel" | "__cudaLaunchKernel" | "cudaLaunchCooperativeKernel",
                [function, grid_xy, grid_z, block_xy, block_z, arguments, shared, stream, ..],
            ) => {
                let (grid, block) = (extents(grid_xy, grid_z), extents(block_xy, block_z));
                let config = LaunchConfig {
                    grid,
                    block,
                    cluster: None,
                    shared,
                    stream: self.stream(stream)?,
                    is_cooperative: name.contains("Cooperative"),
                };
                self.caller.launch(function, config, arguments)?;
            }
            ("cudaLaunchKernelExC", [configuration, function, arguments, ..]) => {
                self.caller.launch(function, self.read_launch_config(configuration)?, arguments)?;
            }
            ("cudaFuncGetAttributes", [result, function, ..]) => {
                let attributes = self.caller.attributes(function)?;
                let sizes = [attributes.resources.shared_bytes, 0, attributes.resources.local_bytes]
                    .map(|bytes| u64::from(bytes).to_ne_bytes());
                let ptx = attributes.ptx_version as u32;
                let binary = self.caller.frontend.gpu().capability();
                let ints = [
                    attributes.max_threads,
                    attributes.resources.registers,
                    ptx,
                    binary,
                    0,
                    attributes.max_dynamic_bytes,
                    u32::MAX,
                    attributes.needs_cluster.into(),
                    attributes.clusters.extents[0],
                    attributes.clusters.extents[1],
                    attributes.clusters.extents[2],
                    0,
                    attributes.clusters.allows_non_portable.into(),
                ];
                self.caller.write(
                    result,
                    &[sizes.as_flattened(), ints.map(u32::to_ne_bytes).as_flattened(), &[0; 68]].concat(),
                )?;
            }
            ("cudaFuncSetAttribute", [function, attribute, value, ..]) => match attribute as u32 {
                MAX_DYNAMIC_SHARED => self.caller.set_max_dynamic_shared(function, value as u32)?,
                attribute @ CLUSTER_WIDTH..NON_PORTABLE_CLUSTERS => {
                    self.caller.registry.clusters_mut(function)?.extents[(attribute - CLUSTER_WIDTH) as usize] =
                        value as u32;
                }
                NON_PORTABLE_CLUSTERS => {
                    self.caller.registry.clusters_mut(function)?.allows_non_portable = value as u32 != 0
                }
                // The others affect only performance.
                _ => {}
            },
            ("cudaOccupancyMaxActiveClusters", [result, function, configuration, ..]) => {
                let clusters = self.caller.resident_clusters(function, self.read_launch_config(configuration)?)?;
                self.put_int(result, clusters.into())?;
            }
            ("cudaOccupancyMaxPotentialClusterSize", [result, function, ..]) => {
                let blocks = self.caller.attributes(function)?.clusters.max_blocks(self.caller.frontend.gpu());
                self.put_int(result, blocks.into())?;
            }
            (
                "cudaOccupancyMaxActiveBlocksPerMultiprocessor"
                | "cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags",
                [result, function, threads, dynamic_bytes, ..],
            ) => {
                let blocks = self.caller.occupancy(function, threads as u32, dynamic_bytes)?;
                self.put_int(result, blocks.into())?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn create_stream(&mut self, result: u64, flags: u64, priority: u64) -> Result {
        let stream = self.caller.create_stream(flags as u32, priority as i32)?;
        self.put_word(result, stream)
    }

    fn stream_call(&mut self, name: &str) -> Result<bool> {
        match (name, self.call.arguments) {
            ("cudaStreamCreate", [result, ..]) => self.create_stream(result, 0, 0)?,
            ("cudaStreamCreateWithFlags", [result, flags, ..]) => self.create_stream(result, flags, 0)?,
            ("cudaStreamCreateWithPriority", [result, flags, priority, ..]) => {
                self.create_stream(result, flags, priority)?
            }
            ("cudaStreamDestroy", [stream, ..]) => self.caller.destroy_stream(stream)?,
            ("cudaStreamGetFlags", [stream, result, ..]) => {
                self.put_int(result, self.caller.flags_and_priority(self.stream(stream)?).0.into())?;
            }
            ("cudaStreamGetPriority", [stream, result, ..]) => {
                self.put_int(result, self.caller.flags_and_priority(self.stream(stream)?).1 as u64)?;
            }
            ("cudaStreamIsCapturing" | "cudaStreamGetCaptureInfo" | "cudaStreamGetDevice", [_, result, ..]) => {
                self.put_int(result, 0)?
            }
            ("cudaDeviceGetStreamPriorityRange", [least, greatest, ..]) => {
                for result in [least, greatest].into_iter().filter(|&result| result != 0) {
                    self.put_int(result, 0)?;
                }
            }
            ("cudaLaunchHostFunc", [stream, function, data, ..]) => {
                self.caller.add_host_function(self.stream(stream)?, [function, data, 0, 0])?;
            }
            ("cudaStreamAddCallback", [stream, function, data, ..]) => {
                self.caller.add_host_function(self.stream(stream)?, [function, stream, 0, data])?;
            }
            ("cudaEventCreate" | "cudaEventCreateWithFlags", [result, flags, ..]) => {
                let event = self.caller.create_event(if name == "cudaEventCreate" { 0 } else { flags as u32 });
                self.put_word(result, event)?;
            }
            ("cudaEventDestroy", [event, ..]) => self.caller.destroy_event(event)?,
            ("cudaEventRecord" | "cudaEventRecordWithFlags", [event, stream, ..]) => {
                self.caller.record_event(event, self.stream(stream)?)?;
            }
            ("cudaEventElapsedTime", [result, start, end, ..]) => {
                let milliseconds = self.caller.elapsed(start, end)?;
                self.caller.write(result, &(milliseconds as f32).to_ne_bytes())?;
            }
            ("cudaStreamWaitEvent", [stream, event, ..]) => {
                self.caller.make_stream_wait(self.stream(stream)?, event)?
            }
            ("cudaDeviceSynchronize" | "cudaThreadSynchronize", _) => {
                self.caller.synchronize_device()?;
                self.caller.fault.map_or(Ok(()), Err)?;
            }
            ("cudaStreamSynchronize" | "cudaStreamQuery" | "cudaEventSynchronize" | "cudaEventQuery", [handle, ..]) => {
                let clock = if name.contains("Stream") {
                    self.caller.before_stream(self.stream(handle)?)
                } else {
                    self.caller.before_event(handle)?
                };
                if name.ends_with("Query") { self.caller.query(&clock) } else { self.caller.synchronize(&clock) }?;
                self.caller.fault.map_or(Ok(()), Err)?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}

fn advice(call: &str) -> &'static str {
    let is_about = |words: &[&str]| words.iter().any(|word| call.contains(word));
    if is_about(&["Graph", "Capture"]) {
        "launch the kernels directly"
    } else if is_about(&["ManagedVar", "InitModule"]) {
        "use `cudaMallocManaged` in place of `__managed__` variables"
    } else if is_about(&["Texture", "Surface", "Array"]) {
        "use plain global memory"
    } else if !call.contains("cuda") || is_about(&["ExportTable", "Library"]) {
        "the driver only encodes tensor maps, so build without the libraries that need more"
    } else {
        "leave that call out, or run the kernel from a launch file"
    }
}
