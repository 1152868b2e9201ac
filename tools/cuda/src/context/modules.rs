//! The program's modules, with their kernels and variables. A module's PTX is loaded when one of those is first used.

use std::collections::HashMap;
use std::sync::Arc;

use lanescope_sim::{Error, Gpu, Kernel, Module, Resources};

use super::{Caller, LaunchConfig, MemoryKind};
use crate::Refusal;
use crate::codes::{
    CallError, ErrorCode, INVALID_CLUSTER_SIZE, INVALID_FUNCTION, INVALID_HANDLE, INVALID_SYMBOL, INVALID_VALUE,
    NOT_FOUND, Result,
};
use crate::fatbin::Image;

/// The shared memory that a kernel may use without opting in through `cudaFuncSetAttribute`.
const DEFAULT_SHARED_BYTES: u32 = 48 << 10;
const MAX_THREADS: u32 = 1024;
/// The blocks that a cluster may have without opting in.
const PORTABLE_CLUSTER_BLOCKS: u32 = 8;
/// The driver's handles of kernels and variables start here. The runtime's are addresses in the program.
const FIRST_SYMBOL_HANDLE: u64 = 0x0d00_0000_0000;
/// The addresses that the program gets for constant memory start here, with a window for each module.
const FIRST_CONSTANT_WINDOW: u64 = 0x0e00_0000_0000;
const CONSTANT_WINDOW_BYTES: u64 = 1 << 16;

#[derive(Clone, Default)]
pub(crate) struct Registry {
    /// A module's handle is its position, counted from 1.
    modules: Vec<RegisteredModule>,
    /// Each kernel and variable, by its handle.
    symbols: HashMap<u64, Symbol>,
    /// The handles that the driver has given out, by module and name.
    handles: HashMap<(u64, String), u64>,
}

/// Where a module's code is.
#[derive(Clone)]
pub(crate) enum Source {
    /// In the program's memory, at this address, when it is needed.
    Wrapper(u64),
    Image(Arc<Image>),
    Unloaded,
}

#[derive(Clone)]
struct RegisteredModule {
    source: Source,
    loaded: Option<Arc<LoadedModule>>,
    /// The name and the size of each `__managed__` variable, and where the program keeps its address.
    managed: Vec<(String, u64, u64)>,
}

pub(crate) struct LoadedModule {
    pub(super) module: Module,
    pub(super) ptx: Arc<str>,
    /// The module's handle.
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
    pub(crate) fn add_module(&mut self, source: Source) -> u64 {
        self.modules.push(RegisteredModule { source, loaded: None, managed: Vec::new() });
        self.modules.len() as u64
    }

    fn module(&mut self, handle: u64) -> Result<&mut RegisteredModule> {
        Ok(self.modules.get_mut((handle as usize).wrapping_sub(1)).ok_or(INVALID_HANDLE)?)
    }

    pub(crate) fn remove_module(&mut self, handle: u64) -> Result {
        *self.module(handle)? = RegisteredModule { source: Source::Unloaded, loaded: None, managed: Vec::new() };
        Ok(())
    }

    /// `pointer` is where the program keeps the variable's address.
    pub(crate) fn add_managed_variable(&mut self, handle: u64, pointer: u64, name: String, bytes: u64) -> Result {
        self.module(handle)?.managed.push((name, bytes, pointer));
        Ok(())
    }

    /// The module and the name of the `.const` variable at an address, the offset there, and the variable's size.
    pub(super) fn constant_at(&self, address: u64) -> Option<(Arc<LoadedModule>, String, u64, u64)> {
        let address = address.checked_sub(FIRST_CONSTANT_WINDOW)?;
        let loaded = self.modules.get((address / CONSTANT_WINDOW_BYTES) as usize)?.loaded.as_ref()?;
        loaded.module.variables().find_map(|name| {
            let offset = (address % CONSTANT_WINDOW_BYTES).checked_sub(loaded.module.constant_offset(name)?)?;
            let (bytes, _) = loaded.module.variable(name)?;
            (offset < bytes).then(|| (loaded.clone(), name.into(), offset, bytes))
        })
    }

    /// The handle of a kernel's module.
    pub(crate) fn module_of(&self, function: u64) -> Result<u64> {
        Ok(self.symbols.get(&function).ok_or(INVALID_FUNCTION)?.handle)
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

    pub(crate) fn name(&self, symbol: u64) -> Option<&str> {
        Some(&self.symbols.get(&symbol)?.name)
    }

    /// Drops the loaded modules and the kernels' attributes, which belong to one device.
    pub(crate) fn unload(&mut self) {
        for module in &mut self.modules {
            module.loaded = None;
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
    /// Loads a module if it is not loaded, with its managed variables.
    pub(crate) fn load(&mut self, handle: u64) -> Result<Arc<LoadedModule>> {
        let RegisteredModule { source, loaded, managed } = self.registry.module(handle)?.clone();
        let image = match (loaded, source) {
            (Some(loaded), _) => return Ok(loaded),
            (None, Source::Wrapper(address)) => Arc::new(self.read_image(address)?),
            (None, Source::Image(image)) => image,
            (None, Source::Unloaded) => return Err(INVALID_HANDLE.into()),
        };
        let mut addresses = HashMap::new();
        for (name, bytes, pointer) in managed {
            let address = self.allocate_named(bytes, MemoryKind::Managed, |_| name.clone())?;
            self.write(pointer, &address.to_ne_bytes())?;
            self.registry.add_symbol(handle, address, name.clone());
            addresses.insert(name, address);
        }
        let ptx: Arc<str> = image.ptx.as_str().into();
        let module = self.device.load_with_addresses(&ptx, |name| addresses.get(name).copied());
        let module = module.map_err(|error| CallError::Refused(Refusal::Simulator(ptx.clone(), error)))?;
        let loaded = Arc::new(LoadedModule { module, ptx, handle, target: image.target, binary: image.binary });
        self.registry.module(handle)?.loaded = Some(loaded.clone());
        Ok(loaded)
    }

    /// A symbol's module and name.
    fn resolve(&mut self, symbol: u64, unknown: ErrorCode) -> Result<(Arc<LoadedModule>, String)> {
        let Symbol { handle, name, .. } = self.registry.symbols.get(&symbol).ok_or(unknown)?.clone();
        Ok((self.load(handle)?, name))
    }

    pub(crate) fn kernel_names(&mut self, module: u64) -> Result<Vec<String>> {
        Ok(self.load(module)?.module.kernels().into_iter().map(|kernel| kernel.name).collect())
    }

    /// The handle of a module's kernel.
    pub(crate) fn find_kernel(&mut self, module: u64, name: String) -> Result<u64> {
        self.load(module)?.module.kernel(Some(&name)).ok().filter(|kernel| kernel.name == name).ok_or(NOT_FOUND)?;
        let registry = &mut self.registry;
        let new = FIRST_SYMBOL_HANDLE + registry.handles.len() as u64;
        let handle = *registry.handles.entry((module, name.clone())).or_insert(new);
        if handle == new {
            registry.add_symbol(module, handle, name);
        }
        Ok(handle)
    }

    /// The address and the size of a module's variable.
    pub(crate) fn find_variable(&mut self, module: u64, name: &str) -> Result<(u64, u64)> {
        let loaded = self.load(module)?;
        let (bytes, address) = loaded.module.variable(name).ok_or(NOT_FOUND)?;
        let window = FIRST_CONSTANT_WINDOW + (module - 1) * CONSTANT_WINDOW_BYTES;
        Ok((address.unwrap_or(window + loaded.module.constant_offset(name).unwrap_or(0)), bytes))
    }

    /// The address and the size of a variable that the program has registered.
    pub(crate) fn variable(&mut self, symbol: u64) -> Result<(u64, u64)> {
        let (loaded, name) = self.resolve(symbol, INVALID_SYMBOL)?;
        Ok(self.find_variable(loaded.handle, &name).map_err(|_| INVALID_SYMBOL)?)
    }

    pub(crate) fn kernel(&mut self, function: u64) -> Result<(Arc<LoadedModule>, Kernel)> {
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
