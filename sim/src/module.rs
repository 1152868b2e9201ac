//! PTX that is loaded on a device, and the kernels of it that have been lowered.

use std::sync::{Arc, Mutex};

use lanescope_isa::listing::Disassembly;
use lanescope_isa::{CompileOptions, Gpu, Image, Kernel, Program, Space};
use rustc_hash::FxHashMap;

use crate::assembler::{Assembler, Assembly, Source};
use crate::memory::Allocation;
use crate::{Error, lock, names};

/// PTX that is loaded on a device.
#[derive(Debug)]
pub struct Module {
    pub(crate) code: Arc<Code>,
    pub(crate) constants: Allocation,
}

/// The part of a module that no launch changes.
#[derive(Debug)]
pub(crate) struct Code {
    pub(crate) image: Image,
    pub(crate) gpu: &'static Gpu,
    programs: Cache<Arc<Program>>,
    assembled: Cache<Lowered>,
}

type Cache<T> = Mutex<FxHashMap<(String, CompileOptions), T>>;

/// A lowered kernel, and what its listing owes to `ptxas`.
#[derive(Clone, Debug)]
pub(crate) struct Lowered {
    pub(crate) program: Arc<Program>,
    /// Whether the number of registers is that of `ptxas`.
    pub(crate) has_real_registers: bool,
    /// Why the program has no machine code, although that was tried.
    pub(crate) obstacle: Option<String>,
}

impl Code {
    pub(crate) fn new(image: Image, gpu: &'static Gpu) -> Self {
        Self { image, gpu, programs: Mutex::default(), assembled: Mutex::default() }
    }

    /// The lowered kernel. The result is cached for each kernel and each [`CompileOptions`].
    pub(crate) fn program(&self, kernel: &Kernel, lowering: CompileOptions) -> Result<Arc<Program>, Error> {
        let key = (kernel.name.clone(), lowering);
        if let Some(known) = lock(&self.programs).get(&key) {
            return Ok(known.clone());
        }
        let program = Program::compile(&self.image, &kernel.name, self.gpu, lowering).map_err(Error::Ptx)?;
        Ok(lock(&self.programs).entry(key).or_insert(Arc::new(program)).clone())
    }

    /// The lowered kernel, with as much of its machine code as the assembler gives. The result is cached.
    pub(crate) fn assembled(
        &self,
        kernel: &Kernel,
        lowering: CompileOptions,
        assembler: Option<Assembler>,
    ) -> Result<Lowered, Error> {
        // Our own refusals come first, and so `ptxas` sees only kernels that are within the limits.
        let program = self.program(kernel, lowering)?;
        let mut lowered = Lowered { program, has_real_registers: false, obstacle: None };
        let is_timed = lowering.listing && !lowered.program.uses_tensor_memory && !lowered.program.is_debug;
        let Some(assembler) = assembler.filter(|_| is_timed) else { return Ok(lowered) };
        let key = (kernel.name.clone(), lowering);
        if let Some(known) = lock(&self.assembled).get(&key) {
            return Ok(known.clone());
        }
        let ptx = &self.image.module().with_own_lines();
        let target = if lowered.program.is_architecture_specific { &self.gpu.target() } else { self.gpu.arch };
        match assembler(Source { ptx, kernel: &kernel.name, target, fmad: lowering.fuse }) {
            Err(why) => lowered.obstacle = Some(why),
            Ok(Assembly { registers, disassembly }) => {
                let parse = |text| Disassembly::parse(text, &kernel.name).ok_or("`nvdisasm` prints an unknown format");
                let parsed = disassembly.as_deref().map_err(String::as_str).and_then(parse);
                let lowering = CompileOptions { registers: lowering.registers.or(Some(registers)), ..lowering };
                let program =
                    Program::compile_beside(&self.image, &kernel.name, self.gpu, lowering, parsed.as_ref().ok());
                let program = Arc::new(program.map_err(Error::Ptx)?);
                lowered = Lowered { program, has_real_registers: true, obstacle: parsed.err().map(str::to_owned) };
            }
        }
        Ok(lock(&self.assembled).entry(key).or_insert(lowered).clone())
    }
}

impl Module {
    /// The kernels, in the order of the text.
    pub fn kernels(&self) -> Vec<Kernel> {
        self.code.image.module().kernels().collect()
    }

    /// The kernel of that name, or without a name the only one. A C++ name may be demangled, and may leave out its
    /// parameters, template arguments and namespaces if only one kernel fits.
    pub fn kernel(&self, name: Option<&str>) -> Result<Kernel, Error> {
        let exact = name.and_then(|name| self.code.image.module().kernel(name));
        exact.map_or_else(|| names::choose(self.kernels(), name).map_err(Error::Launch), Ok)
    }

    /// The names of the `.global` and `.const` variables.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.code.image.variable_names()
    }

    /// The offset of a `.const` variable in the module's constant memory.
    pub fn constant_offset(&self, name: &str) -> Option<u64> {
        let (space, offset, _) = self.code.image.variable(name)?;
        (space == Space::Const).then_some(offset)
    }

    /// The size of a `.global` or `.const` variable, and the address of a global one.
    pub fn variable(&self, name: &str) -> Option<(u64, Option<u64>)> {
        let (space, address, bytes) = self.code.image.variable(name)?;
        Some((bytes, (space == Space::Global).then_some(address)))
    }
}
