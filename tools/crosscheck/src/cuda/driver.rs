//! The calls into the CUDA driver, which is loaded at run time.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_void};
use std::mem::transmute;
use std::ptr::null_mut;

use cudarc::driver::sys::{
    self, CUdevice_attribute, CUfunction_attribute, CUjit_option, CUlaunchAttributeID, CUlaunchAttributeValue,
};
use cudarc::driver::{DriverError, result};
use lanescope_sim::{Launch, MapBox, TENSOR_MAP_BYTES, TensorMap};

use crate::{Error, Result};

fn failed(doing: &str) -> impl Fn(DriverError) -> Error {
    move |error| {
        let why = error.error_string().map_or_else(|_| "an unknown error".into(), CStr::to_string_lossy);
        Error(format!("the CUDA driver cannot {doing}: {why} ({:?})", error.0))
    }
}

/// The primary context of the first device. It lives as long as the process.
#[derive(Clone, Copy)]
pub(super) struct Context {
    device: sys::CUdevice,
    handle: sys::CUcontext,
}

// SAFETY: a context may be current on any number of threads, and the driver's calls are thread-safe.
unsafe impl Sync for Context {}

/// A module with one of its kernels.
pub(super) struct Function {
    pub(super) context: Context,
    module: sys::CUmodule,
    handle: sys::CUfunction,
}

/// Memory on a card.
pub struct Memory {
    context: Context,
    address: u64,
    bytes: usize,
}

impl Context {
    pub(super) fn open() -> Result<Self> {
        // SAFETY: this only tries to load the vendor's library. Any other call panics without it.
        if !unsafe { sys::is_culib_present() } {
            let way_out = "`run --golden` compares with a recording, and `--backend wgpu` runs on other adapters";
            return Err(Error(format!("there is no CUDA driver (libcuda) on this machine; {way_out}")));
        }
        let device = result::init().and_then(|()| result::device::get(0)).map_err(failed("find a GPU"))?;
        // SAFETY: the driver has just named the device.
        let handle = unsafe { result::primary_ctx::retain(device) }.map_err(failed("open the GPU"))?;
        Ok(Self { device, handle })
    }

    fn enter(self) -> Result<()> {
        // SAFETY: the context is never released.
        unsafe { result::ctx::set_current(self.handle) }.map_err(failed("use the GPU"))
    }

    pub(super) fn name(self) -> Result<String> {
        result::device::get_name(self.device).map_err(failed("name the GPU"))
    }

    /// The driver's version, such as 13000 for CUDA 13.0.
    pub(super) fn version(self) -> Result<i32> {
        let mut version = 0;
        // SAFETY: it writes one integer.
        unsafe { sys::cuDriverGetVersion(&mut version) }.result().map(|()| version).map_err(failed("give its version"))
    }

    pub(super) fn attribute(self, attribute: CUdevice_attribute) -> Result<u32> {
        // SAFETY: the device is the driver's.
        let value = unsafe { result::device::get_attribute(self.device, attribute) };
        value.map(|value| value as u32).map_err(failed("describe the GPU"))
    }

    pub(super) fn upload(self, data: &[u8]) -> Result<Memory> {
        self.enter()?;
        // SAFETY: the memory is written before anything reads it.
        let address = unsafe { result::malloc_sync(data.len().max(1)) }.map_err(failed("allocate a buffer"))?;
        let memory = Memory { context: self, address, bytes: data.len() };
        // SAFETY: the allocation holds all of `data`.
        unsafe { result::memcpy_htod_sync(address, data) }.map(|()| memory).map_err(failed("copy to the GPU"))
    }

    /// The driver's own bytes for a valid tensor map.
    pub(super) fn encode(self, map: &TensorMap) -> Result<[u8; TENSOR_MAP_BYTES]> {
        self.enter()?;
        let mut encoded = sys::CUtensorMap { opaque: [0; 16] };
        let to = &raw mut encoded;
        let address = std::ptr::without_provenance_mut(map.address as usize);
        let rank = map.dims.len() as u32;
        let dims = map.dims.as_ptr();
        // The driver wants an array of strides even where a map has none.
        let strides = [&map.strides[..], &[0]].concat();
        let strides = strides.as_ptr();
        let steps = map.element_strides.as_ptr();
        let promotion = (map.l2_promotion / 32).max(1).ilog2();
        // SAFETY: our enums have the driver's order, and a valid map's lists have the lengths that its rank needs.
        let result = unsafe {
            let element = transmute::<u32, sys::CUtensorMapDataType>(map.element as u32);
            let interleave = transmute::<u32, sys::CUtensorMapInterleave>(map.interleave as u32);
            let swizzle = transmute::<u32, sys::CUtensorMapSwizzle>(map.swizzle as u32);
            let promotion = transmute::<u32, sys::CUtensorMapL2promotion>(promotion);
            let fill = transmute::<u32, sys::CUtensorMapFloatOOBfill>(u32::from(map.fills_nan));
            match &map.copied {
                MapBox::Tiled(extents) => sys::cuTensorMapEncodeTiled(
                    to,
                    element,
                    rank,
                    address,
                    dims,
                    strides,
                    extents.as_ptr(),
                    steps,
                    interleave,
                    swizzle,
                    promotion,
                    fill,
                ),
                MapBox::Im2col { lower, upper, channels, pixels } => sys::cuTensorMapEncodeIm2col(
                    to,
                    element,
                    rank,
                    address,
                    dims,
                    strides,
                    lower.as_ptr(),
                    upper.as_ptr(),
                    *channels,
                    *pixels,
                    steps,
                    interleave,
                    swizzle,
                    promotion,
                    fill,
                ),
            }
        };
        result.result().map(|()| bytemuck::cast(encoded.opaque)).map_err(failed("encode a tensor map"))
    }

    /// Loads PTX, or a cubin from `ptxas`. The inner error is the assembler's message.
    pub(super) fn load(self, image: &[u8], kernel: &str) -> Result<std::result::Result<Function, String>> {
        use sys::cudaError_enum::{
            CUDA_ERROR_INVALID_PTX, CUDA_ERROR_NO_BINARY_FOR_GPU, CUDA_ERROR_UNSUPPORTED_PTX_VERSION,
        };

        self.enter()?;
        let image = [image, &[0]].concat();
        let mut log = [0u8; 2048];
        let mut module = null_mut();
        let mut options = [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values: [*mut c_void; 2] = [log.as_mut_ptr().cast(), std::ptr::without_provenance_mut(log.len())];
        // SAFETY: the image ends in a NUL, there are two options, and the log has the size that they state.
        let loaded = unsafe {
            sys::cuModuleLoadDataEx(&mut module, image.as_ptr().cast(), 2, options.as_mut_ptr(), values.as_mut_ptr())
        };
        if matches!(loaded, CUDA_ERROR_INVALID_PTX | CUDA_ERROR_UNSUPPORTED_PTX_VERSION | CUDA_ERROR_NO_BINARY_FOR_GPU)
        {
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            return Ok(Err(if log.is_empty() { format!("{loaded:?}") } else { log.trim_end().into() }));
        }
        loaded.result().map_err(failed("load the kernel"))?;
        let mut function = Function { context: self, module, handle: null_mut() };
        // SAFETY: the module is loaded.
        let handle = unsafe { result::module::get_function(module, CString::new(kernel).unwrap_or_default()) };
        function.handle = handle.map_err(failed("find the kernel"))?;
        Ok(Ok(function))
    }
}

impl Function {
    fn set_max_dynamic_shared(&self, shared: u32) -> Result<()> {
        let attribute = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        self.context.enter()?;
        // SAFETY: the function's module is loaded until it is dropped.
        let allowed = unsafe { result::function::set_function_attribute(self.handle, attribute, shared as i32) };
        allowed.map_err(failed("give the kernel its shared memory"))
    }

    /// The blocks that one multiprocessor holds at once.
    pub(super) fn occupancy(&self, launch: &Launch) -> Result<u32> {
        let threads = launch.block.iter().fold(1, |threads: u32, &extent| threads.saturating_mul(extent)) as i32;
        self.set_max_dynamic_shared(launch.shared)?;
        // SAFETY: the function's module is loaded until it is dropped.
        let blocks = unsafe {
            result::occupancy::max_active_block_per_multiprocessor(self.handle, threads, launch.shared as usize)
        };
        blocks.map(|blocks| blocks as u32).map_err(failed("fit the kernel on the GPU"))
    }

    /// Launches the kernel and waits for it. `arguments` must have the number and the sizes of the kernel's parameters.
    pub(super) fn launch(&self, launch: &Launch, arguments: &[Vec<u8>], cooperative: bool) -> Result<()> {
        let mut pointers: Vec<*mut c_void> = arguments.iter().map(|bytes| bytes.as_ptr().cast_mut().cast()).collect();
        let attribute = |id, value| sys::CUlaunchAttribute { id, pad: [0; 4], value };
        let mut attributes = vec![attribute(
            CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_COOPERATIVE,
            CUlaunchAttributeValue { cooperative: cooperative.into() },
        )];
        if let Some([x, y, z]) = launch.cluster {
            attributes.push(attribute(
                CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                CUlaunchAttributeValue { clusterDim: sys::CUlaunchAttributeValue_union__bindgen_ty_1 { x, y, z } },
            ));
        }
        let config = sys::CUlaunchConfig {
            gridDimX: launch.grid[0],
            gridDimY: launch.grid[1],
            gridDimZ: launch.grid[2],
            blockDimX: launch.block[0],
            blockDimY: launch.block[1],
            blockDimZ: launch.block[2],
            sharedMemBytes: launch.shared,
            hStream: null_mut(),
            attrs: attributes.as_mut_ptr(),
            numAttrs: attributes.len() as u32,
        };
        self.set_max_dynamic_shared(launch.shared)?;
        let large_clusters = CUfunction_attribute::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED;
        // SAFETY: the function's module is loaded. A card without clusters refuses, and needs no such leave.
        _ = unsafe { result::function::set_function_attribute(self.handle, large_clusters, 1) };
        // SAFETY: the driver only reads the arguments, whose sizes were parsed from the text that it assembled. The
        // kernel can reach no memory of the host.
        unsafe { sys::cuLaunchKernelEx(&raw const config, self.handle, pointers.as_mut_ptr(), null_mut()) }
            .result()
            .map_err(failed("launch the kernel"))?;
        result::ctx::synchronize().map_err(failed("finish the kernel"))
    }
}

impl Drop for Function {
    fn drop(&mut self) {
        // SAFETY: launches have ended, and nothing else has the module.
        _ = self.context.enter().map(|()| unsafe { result::module::unload(self.module) });
    }
}

impl Memory {
    /// The memory's address on the card.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Copies the memory to the host.
    pub fn download(&self) -> Result<Vec<u8>> {
        let mut data = vec![0; self.bytes];
        self.context.enter()?;
        // SAFETY: the allocation is as long as `data`.
        unsafe { result::memcpy_dtoh_sync(&mut data, self.address) }.map(|()| data).map_err(failed("copy from the GPU"))
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: launches have ended, and it is freed once.
        _ = self.context.enter().map(|()| unsafe { result::free_sync(self.address) });
    }
}
