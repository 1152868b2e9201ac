//! A wgpu adapter that runs compute shaders with one buffer in and one out.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use pollster::block_on;
use wgpu::util::{BufferInitDescriptor, DeviceExt};
use wgpu::{BufferUsages, DeviceType, ErrorFilter, Features};

use crate::{Error, Result};

const NVIDIA: u32 = 0x10de;
const COOPERATIVE: Features = Features::EXPERIMENTAL_COOPERATIVE_MATRIX.union(Features::SHADER_F16);

/// A GPU of any vendor, or a driver that imitates one.
pub struct Adapter {
    pub(super) info: wgpu::AdapterInfo,
    /// The cooperative matrices that the adapter can multiply.
    pub(super) matrices: Vec<wgpu::CooperativeMatrixProperties>,
    device: wgpu::Device,
    queue: wgpu::Queue,
    /// The pipelines, by their source.
    pipelines: Mutex<HashMap<String, wgpu::ComputePipeline>>,
}

/// Experimental features need an unsafe opt-in, because wgpu does not validate all of their use.
#[allow(unsafe_code)]
fn experimental_features() -> wgpu::ExperimentalFeatures {
    // SAFETY: the one shader that uses them loads and stores whole matrices, within buffers that are sized for it.
    unsafe { wgpu::ExperimentalFeatures::enabled() }
}

impl Adapter {
    /// Opens the best adapter whose name contains `name`. It prefers hardware to software, and then cooperative
    /// matrices.
    pub fn open(name: Option<&str>) -> Result<Self> {
        let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
        let all = block_on(instance.enumerate_adapters(wgpu::Backends::all()));
        let names: Vec<_> = all.iter().map(|adapter| format!("`{}`", adapter.get_info().name)).collect();
        let is_named = |adapter: &wgpu::Adapter| {
            name.is_none_or(|name| adapter.get_info().name.to_lowercase().contains(&name.to_lowercase()))
        };
        let rank = |adapter: &wgpu::Adapter| {
            let kind = adapter.get_info().device_type;
            (kind == DeviceType::Cpu, !adapter.features().contains(COOPERATIVE), kind != DeviceType::DiscreteGpu)
        };
        let adapter = all.into_iter().filter(is_named).min_by_key(rank).ok_or_else(|| {
            Error(match name.filter(|_| !names.is_empty()) {
                Some(name) => format!("no wgpu adapter is called `{name}`; there is {}", names.join(", ")),
                None => {
                    "there is no wgpu adapter: install a Vulkan driver, such as Debian's `mesa-vulkan-drivers`".into()
                }
            })
        })?;

        let info = adapter.get_info();
        let mut descriptor = wgpu::DeviceDescriptor::default();
        let mut matrices = Vec::new();
        if adapter.features().contains(COOPERATIVE) {
            descriptor.required_features = COOPERATIVE;
            descriptor.experimental_features = experimental_features();
            matrices = adapter.cooperative_matrix_properties();
        }
        descriptor.required_limits = adapter.limits();
        let opened = block_on(adapter.request_device(&descriptor));
        let (device, queue) = opened.map_err(|error| Error(format!("wgpu cannot open `{}`: {error}", info.name)))?;
        Ok(Self { info, matrices, device, queue, pipelines: Mutex::default() })
    }

    /// The adapter's name, as its driver gives it.
    pub fn name(&self) -> &str {
        &self.info.name
    }

    /// Whether the adapter's tensor cores are of the kind that the simulator imitates.
    pub fn is_nvidia(&self) -> bool {
        self.info.vendor == NVIDIA
    }

    /// Runs a shader with `input` as binding 0 and `output` as binding 1, and returns the final contents of binding 1.
    pub(super) fn run(&self, source: String, input: &[u8], output: &[u8], workgroups: usize) -> Result<Vec<u8>> {
        // The lock also stops threads from catching each other's wgpu errors.
        let mut pipelines = self.pipelines.lock().unwrap_or_else(PoisonError::into_inner);
        let filters = [ErrorFilter::Validation, ErrorFilter::OutOfMemory, ErrorFilter::Internal];
        let scopes = filters.map(|filter| self.device.push_error_scope(filter));
        let pipeline = pipelines.entry(source).or_insert_with_key(|source| self.compile(source));
        let results = self.dispatch(pipeline, input, output, workgroups as u32);
        let errors: Vec<_> = scopes.into_iter().rev().filter_map(|scope| block_on(scope.pop())).collect();
        let results = errors.last().map_or(results, |error| Err(error.to_string()));
        results.map_err(|why| Error(format!("wgpu cannot run a shader on `{}`: {why}", self.info.name)))
    }

    fn compile(&self, source: &str) -> wgpu::ComputePipeline {
        let source = wgpu::ShaderSource::Wgsl(source.into());
        self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: None,
            module: &self.device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source }),
            entry_point: None,
            compilation_options: Default::default(),
            cache: None,
        })
    }

    fn dispatch(
        &self,
        pipeline: &wgpu::ComputePipeline,
        input: &[u8],
        output: &[u8],
        workgroups: u32,
    ) -> std::result::Result<Vec<u8>, String> {
        let buffer =
            |contents, usage| self.device.create_buffer_init(&BufferInitDescriptor { label: None, contents, usage });
        let bound = [input, output].map(|contents| buffer(contents, BufferUsages::STORAGE | BufferUsages::COPY_SRC));
        let readable = buffer(output, BufferUsages::MAP_READ | BufferUsages::COPY_DST);
        let entries = [0, 1]
            .map(|binding| wgpu::BindGroupEntry { binding, resource: bound[binding as usize].as_entire_binding() });
        let layout = &pipeline.get_bind_group_layout(0);
        let group =
            self.device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &entries });

        let mut encoder = self.device.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(pipeline);
        pass.set_bind_group(0, &group, &[]);
        pass.dispatch_workgroups(workgroups, 1, 1);
        drop(pass);
        encoder.copy_buffer_to_buffer(&bound[1], 0, &readable, 0, None);
        self.queue.submit([encoder.finish()]);

        // If the mapping fails, reading its range reports that.
        readable.map_async(wgpu::MapMode::Read, .., drop);
        self.device.poll(wgpu::PollType::wait_indefinitely()).map_err(|error| error.to_string())?;
        readable.get_mapped_range(..).map(|view| view.to_vec()).map_err(|error| error.to_string())
    }
}
