//! The runtime's calls, by name. `a`, `b`, `c` and so on are the words of their arguments.

use crate::codes::{INVALID_DEVICE, INVALID_HANDLE, INVALID_VALUE, Result, refuse};
use crate::kernels::Shape;
use crate::memory::Rows;
use crate::program::Call;
use crate::properties;
use crate::protocol::Verb;
use crate::runtime::Runtime;

/// Of the rows of `cudaMallocPitch`.
const PITCH_UNIT: u64 = 512;
/// Lower handles are the default streams.
const FIRST_STREAM: u64 = 0x100;
const DRIVER_VERSION: u64 = 13_000;

impl Runtime<'_> {
    pub(crate) fn call(&mut self, name: &str, call: &Call) -> Result {
        let ([a, b, c, d, e, f, g, ..], gpu, program) = (call.arguments, self.host.gpu(), &self.program);
        let only_device = |ordinal: u64| if ordinal as u32 == 0 { Ok(()) } else { Err(INVALID_DEVICE.into()) };
        match name.strip_suffix("Async").unwrap_or(name) {
            "cudaGetDeviceCount" => program.put_int(a, 1),
            "cudaGetDevice"
            | "cudaGetDeviceFlags"
            | "cudaDeviceGetCacheConfig"
            | "cudaDeviceCanAccessPeer"
            | "cudaChooseDevice" => program.put_int(a, 0),
            "cudaSetDevice" | "cudaInitDevice" => only_device(a),
            "cudaGetDeviceProperties" => {
                only_device(b).and_then(|()| program.write(a, &properties::of_device(gpu, call.major)))
            }
            "cudaDeviceGetAttribute" => {
                only_device(c).and_then(|()| program.put_int(a, properties::attribute(gpu, b as u32)))
            }
            "cudaDriverGetVersion" => program.put_int(a, DRIVER_VERSION),
            "cudaRuntimeGetVersion" => program.put_int(a, 1000 * call.major),
            "cudaDeviceGetLimit" => program.put_word(a, self.limits.get(&(b as u32)).copied().unwrap_or(0)),
            "cudaDeviceSetLimit" => Ok(_ = self.limits.insert(a as u32, b)),
            "cudaMemGetInfo" => {
                let used = self.allocations.values().map(|allocation| allocation.bytes).sum();
                program.put_word(a, properties::MEMORY.saturating_sub(used))?;
                program.put_word(b, properties::MEMORY)
            }

            "cudaMalloc" => self.allocate(a, b, false),
            "cudaMallocManaged" | "cudaMallocHost" | "cudaHostAlloc" => self.allocate(a, b, true),
            "cudaMallocPitch" => {
                let pitch = c.checked_next_multiple_of(PITCH_UNIT).ok_or(INVALID_VALUE)?;
                program.put_word(b, pitch)?;
                self.allocate(a, pitch.saturating_mul(d), false)
            }
            "cudaFree" | "cudaFreeHost" => self.free(a),
            "cudaHostGetDevicePointer" if self.allocation_at(b).is_some() => program.put_word(a, b),
            "cudaPointerGetAttributes" => self.pointer_attributes(a, b),
            "cudaMemcpy" => self.copy(Rows::one(a, c), Rows::one(b, c), d as u32),
            "cudaMemcpy2D" => self.copy(
                Rows { start: a, pitch: b, width: e, count: f },
                Rows { start: c, pitch: d, width: e, count: f },
                g as u32,
            ),
            "cudaMemset" => self.fill(Rows::one(a, c), b as u8),
            "cudaMemset2D" => self.fill(Rows { start: a, pitch: b, width: d, count: e }, c as u8),
            "cudaMemcpyToSymbol" => self.copy_to_symbol(a, d, b, c),
            "cudaMemcpyFromSymbol" => self.copy_from_symbol(b, d, a, c),
            "cudaGetSymbolSize" => self.variable(b).and_then(|(bytes, _)| self.program.put_word(a, bytes)),
            "cudaGetSymbolAddress" => match self.variable(b)? {
                (_, Some(address)) => self.program.put_word(a, address),
                _ => refuse(
                    "the program takes the address of a `__constant__` variable; use `cudaMemcpyToSymbol`".into(),
                ),
            },

            "cudaLaunchKernel" | "__cudaLaunchKernel" | "cudaLaunchCooperativeKernel" => {
                self.launch(a, Shape::new([b, c], [d, e], g), f)
            }
            "cudaLaunchKernelExC" => self.launch(b, self.configured_shape(a)?, c),
            "cudaFuncGetAttributes" => self.kernel_attributes(a, b),
            "cudaFuncSetAttribute" => self.set_kernel_attribute(a, b as u32, c as u32),
            "cudaOccupancyMaxActiveBlocksPerMultiprocessor"
            | "cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags" => {
                let blocks = self.resources(b)?.resident_blocks(gpu, c as u32, d.try_into().unwrap_or(u32::MAX));
                self.program.put_int(a, blocks.into())
            }

            "cudaStreamCreate" | "cudaStreamCreateWithFlags" | "cudaStreamCreateWithPriority" => {
                self.streams += 1;
                program.put_word(a, FIRST_STREAM + self.streams)
            }
            "cudaStreamIsCapturing"
            | "cudaStreamGetCaptureInfo"
            | "cudaStreamGetFlags"
            | "cudaStreamGetPriority"
            | "cudaStreamGetDevice" => program.put_int(b, 0),
            "cudaDeviceGetStreamPriorityRange" => {
                [a, b].into_iter().filter(|&to| to != 0).try_for_each(|to| program.put_int(to, 0))
            }
            "cudaLaunchHostFunc" => program.order(Verb::Call, &[b, c]),
            "cudaStreamAddCallback" => program.order(Verb::Call, &[b, a, 0, c]),
            "cudaEventCreate" | "cudaEventCreateWithFlags" => {
                self.events.push(None);
                program.put_word(a, self.events.len() as u64)
            }
            "cudaEventRecord" | "cudaEventRecordWithFlags" => {
                *self.events.get_mut((a as usize).wrapping_sub(1)).ok_or(INVALID_HANDLE)? = Some(self.clock);
                Ok(())
            }
            "cudaEventElapsedTime" => {
                let time = |event: u64| {
                    self.events.get((event as usize).wrapping_sub(1)).copied().flatten().ok_or(INVALID_HANDLE)
                };
                program.write(a, &((time(c)? - time(b)?) as f32).to_ne_bytes())
            }

            // Nothing is ever pending.
            "cudaDeviceSynchronize"
            | "cudaThreadSynchronize"
            | "cudaStreamSynchronize"
            | "cudaStreamQuery"
            | "cudaStreamWaitEvent" => Ok(()),
            "cudaStreamDestroy" | "cudaEventSynchronize" | "cudaEventQuery" | "cudaEventDestroy" => Ok(()),
            // These change only how fast a GPU is.
            "cudaSetDeviceFlags"
            | "cudaDeviceSetCacheConfig"
            | "cudaFuncSetCacheConfig"
            | "cudaMemAdvise"
            | "cudaMemPrefetch" => Ok(()),
            "cudaDeviceSetSharedMemConfig"
            | "cudaFuncSetSharedMemConfig"
            | "cudaStreamAttachMem"
            | "cudaStreamSetAttribute" => Ok(()),
            "cudaHostRegister"
            | "cudaHostUnregister"
            | "cudaProfilerStart"
            | "cudaProfilerStop"
            | "cudaCtxResetPersistingL2Cache" => Ok(()),
            _ => refuse(format!(
                "the program calls `{name}`, which lanescope's runtime does not have; {}",
                way_out(name)
            )),
        }
    }
}

fn way_out(call: &str) -> &'static str {
    let is_about = |words: &[&str]| words.iter().any(|word| call.contains(word));
    match () {
        () if is_about(&["Graph", "Capture"]) => "launch the kernels directly",
        () if is_about(&["ManagedVar", "InitModule"]) => "use `cudaMallocManaged` in place of `__managed__` variables",
        () if is_about(&["Texture", "Surface", "Array"]) => "use plain global memory",
        () if is_about(&["HostGetDevicePointer"]) => "get the memory from `cudaHostAlloc`",
        () if is_about(&["DriverEntryPoint", "ExportTable", "Library"]) => {
            "there is no driver, so build without the libraries that need one"
        }
        () => "leave that call out, or run the kernel from a launch file",
    }
}
