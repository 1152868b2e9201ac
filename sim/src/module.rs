//! PTX that is loaded on a device, and the kernels of it that have been lowered.

use std::sync::{Arc, Mutex};

use lanescope_isa::{CompileOptions, Gpu, Image, Kernel, Program, Space};
use rustc_hash::FxHashMap;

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
    programs: Mutex<FxHashMap<(String, CompileOptions), Arc<Program>>>,
}

impl Code {
    pub(crate) fn new(image: Image, gpu: &'static Gpu) -> Self {
        Self { image, gpu, programs: Mutex::default() }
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
