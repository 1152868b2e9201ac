//! The simulated GPU, which every front end drives.

use lanescope_isa::op::{Op, Special};
use lanescope_isa::{Gpu, Image, Kernel, Limits, Lowering, Program, Space};

use crate::banks::Banks;
use crate::fragments::{Fragments, Survey};
use crate::hazards::{self, Races, Unwritten};
use crate::inspect::{self, Inspection, Query};
use crate::machine::Grid;
use crate::memory::{Allocation, GlobalMemory};
use crate::tap::Tap;
use crate::timing::Tracer;
use crate::{Checks, Error, Launch, Options, Report, Resources, Tensor, names, schedule, shapes};

/// A GPU with its memory. Allocations and module variables keep their addresses and contents across launches.
#[derive(Debug)]
pub struct Device {
    gpu: &'static Gpu,
    limits: Limits,
    memory: GlobalMemory,
    /// The bytes of all allocations.
    allocated: u64,
    /// The grid barrier of cooperative groups, which a driver would provide.
    workspace: Option<u64>,
    launches: u64,
}

/// PTX that is loaded on a device.
#[derive(Debug)]
pub struct Module {
    image: Image,
    constants: Allocation,
}

impl Module {
    /// The kernels, in the order of the text.
    pub fn kernels(&self) -> Vec<Kernel> {
        self.image.module().kernels().collect()
    }

    /// The kernel of that name, or without a name the only one. A C++ name may be demangled, and may leave out its
    /// parameters, template arguments and namespaces if only one kernel fits.
    pub fn kernel(&self, name: Option<&str>) -> Result<Kernel, Error> {
        names::choose(self.kernels(), name).map_err(Error::Launch)
    }

    /// The size of a `.global` or `.const` variable, and the address of a global one.
    #[doc(hidden)]
    pub fn variable(&self, name: &str) -> Option<(u64, Option<u64>)> {
        self.image.variable(name).map(|(space, address, bytes)| (bytes, (space == Space::Global).then_some(address)))
    }
}

impl Device {
    /// A device with no memory in use.
    pub fn new(gpu: &'static Gpu) -> Self {
        Self::with_limits(gpu, Limits::default())
    }

    /// The same, accepting more or less than by default.
    pub fn with_limits(gpu: &'static Gpu, limits: Limits) -> Self {
        Self { gpu, limits, memory: GlobalMemory::default(), allocated: 0, workspace: None, launches: 0 }
    }

    /// What it imitates.
    pub fn gpu(&self) -> &'static Gpu {
        self.gpu
    }

    /// Gives the address of zeroed memory, a multiple of 256. Findings call it `name`.
    pub fn allocate(&mut self, name: &str, bytes: u64) -> Result<u64, Error> {
        let most = self.limits.buffer_bytes;
        if bytes > most - self.allocated {
            return Err(Error::Memory(format!(
                "the {bytes} bytes of `{name}` take the buffers past {most} bytes; \
                 `--max-buffer-memory` raises the limit"
            )));
        }
        self.memory.allocate(name, bytes).inspect(|_| self.allocated += bytes)
    }

    /// Gives back what [`allocate`](Self::allocate) gave. A kernel that touches it afterwards is out of bounds.
    pub fn free(&mut self, address: u64) -> Result<(), Error> {
        let bytes = self.memory.near(address).map_or(0, |allocation| allocation.bytes);
        self.memory.free(address).map(|()| self.allocated -= bytes)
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

    /// Copies from one.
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
        match module.image.variable(name).filter(|variable| offset.saturating_add(bytes as u64) <= variable.2) {
            Some((Space::Global, address, _)) => self.memory.locate(address + offset, bytes),
            Some((_, address, _)) => Ok((&module.constants, (address + offset) as usize)),
            None => Err(Error::Memory(format!("there is no variable `{name}` with {bytes} bytes at offset {offset}"))),
        }
    }

    /// What a kernel takes of a multiprocessor.
    #[doc(hidden)]
    pub fn resources(&self, module: &Module, kernel: Option<&str>) -> Result<Resources, Error> {
        let lowering = Lowering { fuse: true, listing: true, registers: None };
        let program = Program::compile(&module.image, &module.kernel(kernel)?.name, self.gpu, lowering);
        program.map(|program| Resources::of(&program)).map_err(Error::Ptx)
    }

    /// Parses PTX and sets up its variables. A kernel's instructions are looked at only when it is launched.
    pub fn load(&mut self, ptx: &str) -> Result<Module, Error> {
        let module = lanescope_isa::Module::parse_within(ptx, self.limits)?;
        let allocate = |name: &str, bytes| self.allocate(name, bytes).map_err(|error| error.to_string());
        let image = Image::new(module, allocate)?;
        let constants = Allocation::new("constant memory", 0, image.constant_bytes())?;
        let mut written = Ok(());
        image.initialize(|space, address, bytes| match space {
            Space::Const => constants.write(address as usize, bytes),
            _ => written = written.clone().and(self.write(address, bytes)),
        })?;
        written.map(|()| Module { image, constants })
    }

    /// Runs a kernel of a module that this device has loaded, to its end or to a fault.
    pub fn launch(&mut self, module: &Module, launch: &Launch, options: &Options) -> Result<Report, Error> {
        self.with_grid(module, launch, options, |kernel, grid| run(kernel, grid, options))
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
        self.with_grid(module, launch, options, |kernel, grid| inspect::inspect(kernel, grid, options, query))
    }

    /// The shapes of the matrices that a launch multiplies, as far as its accesses prove them: see `docs/fragments.md`.
    /// That takes runs, whose writes are undone.
    pub fn infer_tensors(&mut self, module: &Module, launch: &Launch, options: &Options) -> Result<Vec<Tensor>, Error> {
        let options = Options {
            checks: Checks { fragments: true, ..Checks::NONE },
            timing: false,
            timeline: false,
            html: false,
            tap: None,
            ..*options
        };
        self.with_grid(module, launch, &options, |kernel, grid| {
            shapes::infer(grid, &options, |grid| run(kernel, grid, &options))
        })
    }

    fn with_grid<T>(
        &mut self,
        module: &Module,
        launch: &Launch,
        options: &Options,
        work: impl FnOnce(&Kernel, &Grid) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let kernel = module.kernel(launch.kernel.as_deref())?;
        let listing = options.timing || options.timeline || options.html;
        let lowering = Lowering { fuse: options.fmad, listing, registers: launch.registers };
        let program = Program::compile(&module.image, &kernel.name, self.gpu, lowering).map_err(Error::Ptx)?;
        launch.check_shape(&kernel, self.gpu)?;
        let arguments = launch.parameter_bytes(&kernel)?;
        let parameters = Allocation::new("the kernel's parameters", 0, arguments.len() as u64)?;
        parameters.write(0, &arguments);
        if program.code.iter().any(|instruction| matches!(instruction.op, Op::Special(Special::Workspace(_)))) {
            let workspace = self.workspace.map_or_else(|| self.allocate("the grid barrier", 8), Ok)?;
            self.write(workspace, &[0; 8])?;
            self.workspace = Some(workspace);
        }
        self.launches += 1;

        let grid = Grid {
            gpu: self.gpu,
            program: &program,
            launch,
            global: &self.memory,
            constants: &module.constants,
            parameters: &parameters,
            shared_bytes: launch.shared_bytes(&program, self.gpu)?,
            workspace: self.workspace.unwrap_or(0),
            id: self.launches,
        };
        work(&kernel, &grid)
    }
}

fn run(kernel: &Kernel, grid: &Grid, options: &Options) -> Result<Report, Error> {
    let (Checks { banks, hazards, fragments }, survey) = (options.checks, Survey::new(grid, options.html)?);
    let fragments = fragments && survey.has_products();
    let tracer = Tracer::new(grid);
    if !(banks || hazards || fragments || options.tap.is_some() || tracer.is_some()) {
        return Ok(Report::new(kernel, grid, options, schedule::run(grid, options, &mut ())?));
    }
    let hazards = hazards.then(|| (Races::new(grid, options.html.then_some(&survey.lines)), Unwritten::new(grid)));
    let tap = options.tap.map(|listener| Tap::new(listener, grid.program));
    let mut checks = (
        (banks.then(|| Banks::new(grid, options.html)), (tap, tracer)),
        (hazards, fragments.then(|| Fragments::new(&survey))),
    );
    let mut report = Report::new(kernel, grid, options, schedule::run(grid, options, &mut checks)?);
    let ((banks, (_, tracer)), (hazards, fragments)) = checks;
    let racing = hazards.map(|(races, unwritten)| hazards::report(races, unwritten, grid, &mut report));
    fragments.into_iter().for_each(|fragments| fragments.report(racing.as_ref(), &mut report));
    banks.into_iter().for_each(|banks| banks.report(&mut report));
    tracer.into_iter().for_each(|tracer| tracer.report(options.timeline || options.html, &mut report));
    Ok(report)
}
