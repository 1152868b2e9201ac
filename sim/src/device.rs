//! The simulated GPU, which every front end drives.

use std::ops::Range;
use std::sync::Arc;

use lanescope_isa::listing::MAX_REGISTERS;
use lanescope_isa::op::{Op, Special};
use lanescope_isa::{CompileOptions, Gpu, Image, Kernel, Limits, Space};

use crate::admission::Registers;
use crate::inspect::{self, Inspection, Query};
use crate::machine::{Bounds, Grid};
use crate::memory::{Allocation, GlobalMemory, Journal};
use crate::module::{Code, Lowered};
use crate::{Error, Gap, Launch, Mapping, Module, Options, Report, Resources, run};

const LOWERING_FOR_RESOURCES: CompileOptions = CompileOptions { fuse: true, listing: true, registers: None };

/// A launch that a GPU would take.
struct Admitted {
    kernel: Kernel,
    lowered: Lowered,
    cluster: [u32; 3],
    shared_bytes: u32,
    /// The bytes of the parameter space.
    arguments: Vec<u8>,
    gaps: Vec<Gap>,
}

/// An allocation, a mapping or a module's `.global` variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Extent<'a> {
    /// The name that findings use for the memory.
    pub name: &'a str,
    /// The device's address of its first byte.
    pub address: u64,
    /// The size in bytes.
    pub bytes: u64,
}

/// A GPU with its memory. Allocations and module variables keep their addresses and contents across launches.
#[derive(Debug)]
pub struct Device {
    gpu: &'static Gpu,
    limits: Limits,
    memory: GlobalMemory,
    /// The bytes of all allocations that it owns.
    allocated: u64,
    launches: u64,
}

impl Device {
    /// A device with no memory in use.
    pub fn new(gpu: &'static Gpu) -> Self {
        Self::with_limits(gpu, Limits::default())
    }

    /// A device that accepts larger or smaller inputs than the default [`Limits`] allow.
    pub fn with_limits(gpu: &'static Gpu, limits: Limits) -> Self {
        Self { gpu, limits, memory: GlobalMemory::default(), allocated: 0, launches: 0 }
    }

    /// The GPU that the device simulates.
    pub fn gpu(&self) -> &'static Gpu {
        self.gpu
    }

    /// A device with the allocations that this one has now, for a launch on another thread. They share their contents.
    #[doc(hidden)]
    pub fn share(&mut self) -> Self {
        self.launches += 1;
        Self { memory: self.memory.clone(), launches: self.launches - 1, ..*self }
    }

    /// Allocates zeroed memory, and returns its address, a multiple of 256. Findings call the memory `name`.
    pub fn allocate(&mut self, name: &str, bytes: u64) -> Result<u64, Error> {
        self.allocate_with(name, bytes, Allocation::new)
    }

    /// Like [`allocate`](Self::allocate), but as with `cudaMalloc` the memory counts as never written.
    pub fn allocate_unwritten(&mut self, name: &str, bytes: u64) -> Result<u64, Error> {
        self.allocate_with(name, bytes, Allocation::unwritten)
    }

    fn allocate_with(
        &mut self,
        name: &str,
        bytes: u64,
        create: fn(&str, u64, u64) -> Result<Allocation, Error>,
    ) -> Result<u64, Error> {
        let limit = self.limits.buffer_bytes;
        if bytes > self.free_bytes() {
            return Err(Error::Memory(format!(
                "the {bytes} bytes of `{name}` take the buffers past {limit} bytes; \
                 `--max-buffer-memory` raises the limit"
            )));
        }
        self.memory.insert(|address| create(name, address, bytes)).inspect(|_| self.allocated += bytes)
    }

    /// The number of bytes that may still be allocated.
    pub fn free_bytes(&self) -> u64 {
        self.limits.buffer_bytes - self.allocated
    }

    /// Returns a device address for host memory, which kernels then read and write in place. A launch that ends with an
    /// [`Error`] leaves that memory as it was.
    pub fn map(&mut self, name: &str, mapping: Mapping) -> Result<u64, Error> {
        self.memory.insert(|address| Allocation::mapped(name, address, mapping))
    }

    /// Frees an allocation or a mapping. A kernel that touches it afterwards is out of bounds.
    pub fn free(&mut self, address: u64) -> Result<(), Error> {
        let freed = self.memory.free(address)?;
        if freed.host_memory().is_none() {
            self.allocated -= freed.bytes;
        }
        Ok(())
    }

    /// Changes what findings call the allocation around an address. It has no effect while a launch is running.
    #[doc(hidden)]
    pub fn rename(&mut self, address: u64, name: &str) {
        self.memory.rename(address, name);
    }

    /// The memory that an address points into or just past, and the address's offset in it. The address may be a host
    /// address of mapped memory.
    pub fn find(&self, address: u64) -> Option<(Extent<'_>, u64)> {
        let (allocation, offset) =
            self.memory.locate(address, 0).ok().filter(|(allocation, _)| allocation.bytes > 0)?;
        Some((Extent { name: &allocation.name, address: allocation.address, bytes: allocation.bytes }, offset as u64))
    }

    /// The runs that count as never written among the `bytes` bytes at `address`, as offsets from `address`.
    pub fn unwritten(&self, address: u64, bytes: usize) -> Result<Vec<Range<usize>>, Error> {
        let (allocation, offset) = self.memory.locate(address, bytes)?;
        let runs = allocation.unwritten_runs(offset..offset + bytes).into_iter();
        Ok(runs.map(|run| run.start - offset..run.end - offset).collect())
    }

    /// Makes bytes count as never written again, if they are from [`allocate_unwritten`](Self::allocate_unwritten).
    pub fn forget(&self, address: u64, bytes: usize) -> Result<(), Error> {
        self.memory.locate(address, bytes).map(|(allocation, offset)| allocation.forget(offset..offset + bytes))
    }

    /// Copies to the device.
    pub fn write(&self, address: u64, data: &[u8]) -> Result<(), Error> {
        self.memory.locate(address, data.len()).map(|(allocation, offset)| allocation.write(offset, data))
    }

    /// Copies from the device.
    pub fn read(&self, address: u64, data: &mut [u8]) -> Result<(), Error> {
        self.memory.locate(address, data.len()).map(|(allocation, offset)| allocation.read(offset, data))
    }

    /// Copies to a module's `.global` or `.const` variable, from an offset on.
    pub fn write_variable(&mut self, module: &Module, name: &str, offset: u64, data: &[u8]) -> Result<(), Error> {
        self.locate(module, name, offset, data.len()).map(|(allocation, offset)| allocation.write(offset, data))
    }

    /// Copies from a module's `.global` or `.const` variable, from an offset on.
    pub fn read_variable(&self, module: &Module, name: &str, offset: u64, data: &mut [u8]) -> Result<(), Error> {
        self.locate(module, name, offset, data.len()).map(|(allocation, offset)| allocation.read(offset, data))
    }

    fn locate<'a>(
        &'a self,
        module: &'a Module,
        name: &str,
        offset: u64,
        bytes: usize,
    ) -> Result<(&'a Allocation, usize), Error> {
        match module.code.image.variable(name).filter(|&(_, _, size)| offset.saturating_add(bytes as u64) <= size) {
            Some((Space::Global, address, _)) => self.memory.locate(address + offset, bytes),
            Some((_, address, _)) => Ok((&module.constants, (address + offset) as usize)),
            None => Err(Error::Memory(format!("there is no variable `{name}` with {bytes} bytes at offset {offset}"))),
        }
    }

    /// The resources of a multiprocessor that a kernel uses.
    #[doc(hidden)]
    pub fn resources(&self, module: &Module, kernel: Option<&str>) -> Result<Resources, Error> {
        let program = module.code.program(&module.kernel(kernel)?, LOWERING_FOR_RESOURCES)?;
        Ok(Resources::of(&program))
    }

    /// Parses PTX and sets up its variables. A kernel's instructions are looked at only when it is launched.
    pub fn load(&mut self, ptx: &str) -> Result<Module, Error> {
        self.load_with_addresses(ptx, |_| None)
    }

    /// Like [`load`](Self::load), with the `.global` variables that `address_of` names in memory that exists already.
    #[doc(hidden)]
    pub fn load_with_addresses(
        &mut self,
        ptx: &str,
        address_of: impl Fn(&str) -> Option<u64>,
    ) -> Result<Module, Error> {
        let module = lanescope_isa::Module::parse_within(ptx, self.limits)?;
        let allocate = |name: &str, bytes| {
            address_of(name).map_or_else(|| self.allocate(name, bytes).map_err(|error| error.to_string()), Ok)
        };
        let image = Image::new(module, allocate)?;
        self.initialize(Arc::new(Code::new(image, self.gpu)))
    }

    /// Loads a module of another device without parsing or lowering it again. Its variables must get the same
    /// addresses, so it must be the first thing that is loaded or allocated on both devices.
    pub fn load_again(&mut self, module: &Module) -> Result<Module, Error> {
        let mut has_same_addresses = module.code.gpu.arch == self.gpu.arch;
        for name in module.variables() {
            if let Some((bytes, Some(address))) = module.variable(name) {
                has_same_addresses &= self.allocate(name, bytes)? == address;
            }
        }
        if !has_same_addresses {
            return Err(Error::Memory("a module can be loaded again only at the same addresses".into()));
        }
        self.initialize(module.code.clone())
    }

    fn initialize(&self, code: Arc<Code>) -> Result<Module, Error> {
        let constants = Allocation::new("constant memory", 0, code.image.constant_bytes())?;
        let mut written = Ok(());
        code.image.initialize(|space, address, bytes| match space {
            Space::Const => constants.write(address as usize, bytes),
            _ => written = written.clone().and(self.write(address, bytes)),
        })?;
        written.map(|()| Module { code, constants })
    }

    /// Runs a kernel of a module that this device has loaded, to its end or to a fault.
    pub fn launch(&mut self, module: &Module, launch: &Launch, options: &Options) -> Result<Report, Error> {
        self.with_grid(module, launch, options, |kernel, grid, gaps| {
            let mut report = run::run(kernel, grid, options)?;
            report.unchecked.extend(gaps);
            if options.undo_if.is_some_and(|undo_if| undo_if(&report)) {
                grid.journal.undo(grid.global);
            }
            Ok(report)
        })
    }

    /// Runs a kernel up to a breakpoint, or to its end for an element. The options' checks do not matter, and memory is
    /// left as it was when the run stopped.
    pub fn inspect(
        &mut self,
        module: &Module,
        launch: &Launch,
        options: &Options,
        query: &Query,
    ) -> Result<Inspection, Error> {
        self.with_grid(module, launch, options, |kernel, grid, _| inspect::inspect(kernel, grid, options, query))
    }

    /// The registers of a thread. An estimate takes another lowering, so it is made only for a cooperative launch, or
    /// if the kernel's `rows` of virtual registers could be too many.
    fn registers(&self, module: &Module, kernel: &Kernel, launch: &Launch, rows: usize) -> Result<Registers, Error> {
        if let Some(count) = launch.registers {
            return Ok(Registers::Known(count));
        }
        let limit = launch.max_registers(self.gpu);
        if launch.cooperative != Some(true) && (limit == MAX_REGISTERS || rows < limit as usize) {
            return Ok(Registers::Estimated(1));
        }
        Ok(Registers::Estimated(Resources::of(&*module.code.program(kernel, LOWERING_FOR_RESOURCES)?).registers))
    }

    /// Returns the error that [`launch`](Self::launch) would return before it runs anything.
    pub fn check(&self, module: &Module, launch: &Launch, options: &Options) -> Result<(), Error> {
        self.admit(module, launch, options).map(drop)
    }

    fn admit(&self, module: &Module, launch: &Launch, options: &Options) -> Result<Admitted, Error> {
        let kernel = module.kernel(launch.kernel.as_deref())?;
        let listing = options.timing || options.timeline || options.html;
        let lowering = CompileOptions { fuse: options.fmad, listing, registers: launch.registers.filter(|_| listing) };
        let lowered =
            module.code.assembled(&kernel, lowering, options.assembler.filter(|_| options.blocks.is_empty()))?;
        let program = lowered.program.clone();
        launch.check_extents(&kernel)?;
        let cluster = launch.cluster_extents(&kernel, self.gpu)?;
        let rows = if program.declares_block_size {
            0
        } else {
            program.functions.iter().map(|function| function.slots.len()).sum()
        };
        let registers = self.registers(module, &kernel, launch, rows)?;
        launch.check_registers(self.gpu, registers)?;
        let shared_bytes = launch.shared_bytes(&program, self.gpu)?;
        let mut gaps = Vec::new();
        if launch.cooperative == Some(true) {
            gaps.extend(launch.check_residency(&program, self.gpu, registers)?);
        }
        if let (Registers::Estimated(estimate), limit) = (registers, launch.max_registers(self.gpu))
            && estimate > limit
        {
            gaps.push(Gap::Registers { estimate, limit });
        }
        let arguments = launch.parameter_bytes(&kernel)?;
        Ok(Admitted { kernel, lowered, cluster, shared_bytes, arguments, gaps })
    }

    /// Admits a launch, sets up its grid, and calls `work` with the gaps that admission has left unchecked.
    fn with_grid<T>(
        &mut self,
        module: &Module,
        launch: &Launch,
        options: &Options,
        work: impl FnOnce(&Kernel, &Grid, Vec<Gap>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let Admitted { kernel, lowered, cluster, shared_bytes, arguments, gaps } =
            self.admit(module, launch, options)?;
        let program = &*lowered.program;
        let has_grid_barrier =
            program.code.iter().any(|instruction| matches!(instruction.op, Op::Special(Special::Workspace(_))));
        let parameters = Allocation::new("the kernel's parameters", 0, arguments.len() as u64)?;
        parameters.write(0, &arguments);
        let (global, workspace) = if has_grid_barrier && launch.cooperative != Some(false) {
            self.memory.with_grid_barrier()?
        } else {
            (self.memory.clone(), 0)
        };
        self.launches += 1;
        let may_replay = options.checks.hazards || options.checks.fragments || options.expectation.is_some();
        let journal = Journal::new(&global, may_replay || options.dry_run);
        let grid = Grid {
            gpu: self.gpu,
            program,
            lowered: &lowered,
            launch,
            global: &global,
            journal: &journal,
            bounds: &Bounds::new(program, launch, &global, &arguments),
            cluster,
            has_explicit_cluster: launch.cluster.or(kernel.required_cluster).is_some(),
            selected: None,
            constants: &module.constants,
            parameters: &parameters,
            shared_bytes,
            workspace,
            id: self.launches,
        };
        let result = work(&kernel, &grid, gaps);
        if result.is_err() || options.dry_run {
            journal.undo(&global);
        } else {
            journal.commit(&global);
        }
        result
    }
}
