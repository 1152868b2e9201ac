//! The program's kernels and variables. It registers them when it starts, and their PTX is loaded when one is used.

use std::collections::HashMap;
use std::sync::Arc;

use lanescope_sim::{Error, Gpu, Kernel, Module, Resources, short_name};

use super::{Caller, LaunchConfig};
use crate::codes::{
    CallError, ErrorCode, INVALID_CLUSTER_SIZE, INVALID_FUNCTION, INVALID_SYMBOL, INVALID_VALUE, NO_KERNEL_IMAGE,
    Result,
};
use crate::{Refusal, fatbin};

/// The shared memory that a kernel may use without opting in through `cudaFuncSetAttribute`.
const DEFAULT_SHARED_BYTES: u32 = 48 << 10;
const MAX_THREADS: u32 = 1024;
/// The blocks that a cluster may have without opting in.
const PORTABLE_CLUSTER_BLOCKS: u32 = 8;

#[derive(Clone, Default)]
pub(crate) struct Registry {
    /// The address of each fat binary in the program. Its handle is its position, counted from 1.
    binaries: Vec<(u64, Option<Arc<LoadedModule>>)>,
    /// Each kernel and variable, by the address that the program knows it by.
    symbols: HashMap<u64, Symbol>,
}

pub(crate) struct LoadedModule {
    pub(super) module: Module,
    pub(super) ptx: Arc<str>,
    /// The handle of the module's fat binary.
    pub(super) handle: u64,
    /// The architecture of the PTX.
    pub(super) target: u64,
    /// The architecture of the machine code that a GPU would run in place of the PTX.
    pub(super) binary: Option<u64>,
}

#[derive(Clone)]
struct Symbol {
    handle: u64,
    name: String,
    resources: Option<Resources>,
    /// The kernel's `cudaFuncAttributeMaxDynamicSharedMemorySize`, if the program has set it.
    dynamic_bytes: Option<u32>,
    clusters: ClusterAttributes,
}

/// What the program has set for a kernel's clusters.
#[derive(Clone, Copy, Default)]
pub(crate) struct ClusterAttributes {
    /// The extents of a cluster, or zeros.
    pub(crate) extents: [u32; 3],
    pub(crate) allows_non_portable: bool,
}

impl ClusterAttributes {
    pub(super) fn required(self) -> Option<[u32; 3]> {
        (self.extents != [0; 3]).then(|| self.extents.map(|extent| extent.max(1)))
    }

    pub(crate) fn max_blocks(self, gpu: &Gpu) -> u32 {
        gpu.max_cluster_blocks.min(if self.allows_non_portable { u32::MAX } else { PORTABLE_CLUSTER_BLOCKS })
    }
}

/// The result of `cudaFuncGetAttributes`.
pub(crate) struct Attributes {
    pub(crate) resources: Resources,
    pub(crate) max_threads: u32,
    pub(crate) max_dynamic_bytes: u32,
    pub(crate) ptx_version: u64,
    pub(crate) needs_cluster: bool,
    pub(crate) clusters: ClusterAttributes,
}

impl Registry {
    pub(crate) fn add_binary(&mut self, address: u64) -> u64 {
        self.binaries.push((address, None));
        self.binaries.len() as u64
    }

    pub(crate) fn add_symbol(&mut self, handle: u64, address: u64, name: String) {
        let clusters = ClusterAttributes::default();
        self.symbols.insert(address, Symbol { handle, name, resources: None, dynamic_bytes: None, clusters });
    }

    pub(crate) fn clusters(&self, function: u64) -> ClusterAttributes {
        self.symbols.get(&function).map(|symbol| symbol.clusters).unwrap_or_default()
    }

    pub(crate) fn clusters_mut(&mut self, function: u64) -> Result<&mut ClusterAttributes> {
        Ok(&mut self.symbols.get_mut(&function).ok_or(INVALID_FUNCTION)?.clusters)
    }

    pub(super) fn name(&self, symbol: u64) -> Option<&str> {
        Some(&self.symbols.get(&symbol)?.name)
    }

    /// Drops the loaded modules and the kernels' attributes, which belong to one device.
    pub(crate) fn unload(&mut self) {
        for (_, loaded) in &mut self.binaries {
            *loaded = None;
        }
        for symbol in self.symbols.values_mut() {
            symbol.dynamic_bytes = None;
            symbol.clusters = ClusterAttributes::default();
        }
    }
}

impl LoadedModule {
    pub(super) fn refusal(&self, error: Error) -> CallError {
        CallError::Refused(Refusal::Simulator(self.ptx.clone(), error))
    }
}

impl Caller<'_> {
    /// A symbol's module and name.
    pub(super) fn resolve(&mut self, symbol: u64, unknown: ErrorCode) -> Result<(Arc<LoadedModule>, String)> {
        let Symbol { handle, name, .. } = self.registry.symbols.get(&symbol).ok_or(unknown)?.clone();
        let position = (handle as usize).wrapping_sub(1);
        let address = match self.registry.binaries.get(position).ok_or(unknown)? {
            (_, Some(loaded)) => return Ok((loaded.clone(), name)),
            (address, None) => *address,
        };
        let unusable = |why: &str| {
            CallError::Refused(Refusal::Message(format!("`{}` cannot be simulated: {why}", short_name(&name))))
        };
        let size = fatbin::size(&self.program.read(address, fatbin::HEADER_BYTES)?).map_err(unusable)?;
        let arch = self.frontend.gpu().capability();
        let max_bytes = self.frontend.limits().ptx_bytes;
        let image =
            fatbin::image(&self.program.read(address, size)?, arch.into(), max_bytes).map_err(|why| unusable(&why))?;
        let fatbin::Image { ptx, target, binary } = image.ok_or(NO_KERNEL_IMAGE)?;
        let ptx: Arc<str> = ptx.into();
        let module =
            self.device.load(&ptx).map_err(|error| CallError::Refused(Refusal::Simulator(ptx.clone(), error)))?;
        let loaded = Arc::new(LoadedModule { module, ptx, handle, target, binary });
        self.registry.binaries[position].1 = Some(loaded.clone());
        Ok((loaded, name))
    }

    /// A variable's size, and its address if it is in global memory.
    pub(crate) fn variable(&mut self, symbol: u64) -> Result<(u64, Option<u64>)> {
        let (loaded, name) = self.resolve(symbol, INVALID_SYMBOL)?;
        Ok(loaded.module.variable(&name).ok_or(INVALID_SYMBOL)?)
    }

    pub(super) fn kernel(&mut self, function: u64) -> Result<(Arc<LoadedModule>, Kernel)> {
        let (loaded, name) = self.resolve(function, INVALID_FUNCTION)?;
        let kernel = loaded.module.kernel(Some(&name)).map_err(|error| loaded.refusal(error))?;
        Ok((loaded, kernel))
    }

    fn resources(&mut self, function: u64) -> Result<Resources> {
        let (loaded, name) = self.resolve(function, INVALID_FUNCTION)?;
        let known = self.registry.symbols[&function].resources;
        let resources = known.map_or_else(|| self.device.resources(&loaded.module, Some(&name)), Ok);
        let resources = resources.map_err(|error| loaded.refusal(error))?;
        self.registry.symbols.entry(function).and_modify(|symbol| symbol.resources = Some(resources));
        Ok(resources)
    }

    /// The most dynamic shared memory of a launch.
    pub(super) fn max_dynamic_shared(&mut self, function: u64) -> Result<u32> {
        let fixed = self.resources(function)?.shared_bytes;
        Ok(self.registry.symbols[&function].dynamic_bytes.unwrap_or(DEFAULT_SHARED_BYTES.saturating_sub(fixed)))
    }

    pub(crate) fn set_max_dynamic_shared(&mut self, function: u64, bytes: u32) -> Result {
        if bytes.saturating_add(self.resources(function)?.shared_bytes) > self.frontend.gpu().shared_bytes {
            return Err(INVALID_VALUE.into());
        }
        self.registry.symbols.entry(function).and_modify(|symbol| symbol.dynamic_bytes = Some(bytes));
        Ok(())
    }

    pub(crate) fn attributes(&mut self, function: u64) -> Result<Attributes> {
        let (loaded, kernel) = self.kernel(function)?;
        let resources = self.resources(function)?;
        let required = kernel.required_block.map(|block| block.into_iter().fold(1, u32::saturating_mul));
        let by_registers = 32 * self.frontend.gpu().speeds.warps_with(resources.registers);
        let max_threads = required.or(kernel.max_threads).unwrap_or(by_registers).min(MAX_THREADS);
        let mut clusters = self.registry.clusters(function);
        clusters.extents = kernel.required_cluster.unwrap_or(clusters.extents);
        Ok(Attributes {
            resources,
            max_threads,
            max_dynamic_bytes: self.max_dynamic_shared(function)?,
            ptx_version: loaded.target,
            needs_cluster: kernel.needs_cluster,
            clusters,
        })
    }

    /// How many clusters the device holds, if blocks of any multiprocessors could form one.
    pub(crate) fn resident_clusters(&mut self, function: u64, config: LaunchConfig) -> Result<u32> {
        let product = |extents: [u32; 3]| extents.into_iter().fold(1, u32::saturating_mul);
        let clusters = self.attributes(function)?.clusters;
        let blocks = config.cluster.or(clusters.required()).map(product);
        let blocks = blocks.filter(|blocks| (1..=clusters.max_blocks(self.frontend.gpu())).contains(blocks));
        let resident = self.occupancy(function, product(config.block), config.shared)?;
        Ok(resident * self.frontend.gpu().multiprocessors / blocks.ok_or(INVALID_CLUSTER_SIZE)?)
    }

    /// How many blocks a multiprocessor holds. As in NVIDIA's calculator, launch bounds do not count.
    pub(crate) fn occupancy(&mut self, function: u64, threads: u32, dynamic_bytes: u64) -> Result<u32> {
        if threads as i32 <= 0 {
            return Err(INVALID_VALUE.into());
        }
        let fits = threads <= MAX_THREADS && dynamic_bytes <= self.max_dynamic_shared(function)?.into();
        Ok(if fits {
            self.resources(function)?.resident_blocks(self.frontend.gpu(), threads, dynamic_bytes as u32)
        } else {
            0
        })
    }
}
