//! The program's kernels and variables. It registers them when it starts, and their PTX is loaded when one is used.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use lanescope_sim::{Argument, Error, Kernel, Kind, Launch, Module, Report, Resources, demangled};

use crate::codes::{self, Code, INVALID_FUNCTION, INVALID_LAUNCH, INVALID_SYMBOL, INVALID_VALUE, Result, Stop, refuse};
use crate::runtime::Runtime;
use crate::{Refusal, Request, fatbin, properties};

/// What a kernel may have without asking.
const SHARED_BYTES: u32 = 48 << 10;
/// `cudaFuncAttributeMaxDynamicSharedMemorySize`
const MAX_DYNAMIC_SHARED: u32 = 8;
/// `cudaLaunchAttributeClusterDimension`
const CLUSTER: u32 = 4;
const LAUNCH_ATTRIBUTE_BYTES: u64 = 72;

#[derive(Default)]
pub(crate) struct Registry {
    /// The address of each fat binary in the program. Its handle is its position, counted from 1.
    binaries: Vec<(u64, Option<Rc<Loaded>>)>,
    /// By the address that the program knows it by.
    symbols: HashMap<u64, Symbol>,
}

struct Loaded {
    module: Module,
    ptx: Arc<str>,
    target: u64,
}

struct Symbol {
    binary: usize,
    name: String,
    resources: Option<Resources>,
    /// What the program has allowed a kernel.
    dynamic_bytes: Option<u32>,
}

#[derive(Clone, Copy)]
pub(crate) struct Shape {
    grid: [u32; 3],
    block: [u32; 3],
    shared: u64,
}

impl Shape {
    pub(crate) fn new(grid: [u64; 2], block: [u64; 2], shared: u64) -> Self {
        let [grid, block] = [grid, block].map(|[xy, z]| [xy as u32, (xy >> 32) as u32, z as u32]);
        Self { grid, block, shared }
    }
}

impl Registry {
    pub(crate) fn unload(&mut self) {
        self.binaries.iter_mut().for_each(|binary| binary.1 = None);
    }
}

impl Loaded {
    fn refusal(&self, error: Error) -> Stop {
        Stop::Refused(Refusal::Simulator(self.ptx.clone(), error))
    }
}

/// What CUDA says after a kernel has ended like that.
fn fault(report: &Report) -> Option<Code> {
    let code = report.findings.iter().find_map(|finding| match finding.kind {
        Kind::OutOfBounds => Some(codes::ILLEGAL_ADDRESS),
        Kind::Misaligned => Some(codes::MISALIGNED),
        Kind::Assertion => Some(codes::ASSERTION),
        _ => None,
    });
    (!report.complete).then_some(code.unwrap_or(codes::LAUNCH_FAILURE))
}

impl Runtime<'_> {
    /// The wrapper has a magic number and a version, and then the address.
    pub(crate) fn register_binary(&mut self, wrapper: u64) -> Result<u64> {
        self.registry.binaries.push((self.program.words::<2>(wrapper)?[1], None));
        Ok(self.registry.binaries.len() as u64)
    }

    pub(crate) fn register_symbol(&mut self, handle: u64, address: u64, name: u64) -> Result {
        let symbol = Symbol {
            binary: (handle as usize).wrapping_sub(1),
            name: self.program.text(name)?,
            resources: None,
            dynamic_bytes: None,
        };
        self.registry.symbols.insert(address, symbol);
        Ok(())
    }

    /// A symbol's module and name.
    fn resolve(&mut self, symbol: u64, unknown: Code) -> Result<(Rc<Loaded>, String)> {
        let Symbol { binary, name, .. } = self.registry.symbols.get(&symbol).ok_or(unknown)?;
        let (address, loaded) = self.registry.binaries.get_mut(*binary).ok_or(unknown)?;
        if let Some(loaded) = loaded {
            return Ok((loaded.clone(), name.clone()));
        }
        let unusable =
            |why| Stop::Refused(Refusal::Message(format!("`{:.200}` cannot be simulated: {why}", demangled(name))));
        let size = fatbin::size(&self.program.read(*address, fatbin::HEADER_BYTES)?).map_err(unusable)?;
        let (arch, max_bytes) = (properties::arch(self.host.gpu()), self.host.limits().ptx_bytes);
        let (ptx, target) = fatbin::ptx(&self.program.read(*address, size)?, arch, max_bytes).map_err(unusable)?;
        let ptx: Arc<str> = ptx.into();
        let module = self.device.load(&ptx).map_err(|error| Stop::Refused(Refusal::Simulator(ptx.clone(), error)))?;
        Ok((loaded.insert(Rc::new(Loaded { module, ptx, target })).clone(), name.clone()))
    }

    /// Its size, and its address if it is global.
    pub(crate) fn variable(&mut self, symbol: u64) -> Result<(u64, Option<u64>)> {
        let (loaded, name) = self.resolve(symbol, INVALID_SYMBOL)?;
        Ok(loaded.module.variable(&name).ok_or(INVALID_SYMBOL)?)
    }

    fn part_of_variable(&mut self, symbol: u64, offset: u64, bytes: u64) -> Result<(Rc<Loaded>, String)> {
        if offset.saturating_add(bytes) > self.variable(symbol)?.0 {
            Err(INVALID_VALUE.into())
        } else {
            self.resolve(symbol, INVALID_SYMBOL)
        }
    }

    pub(crate) fn copy_to_symbol(&mut self, symbol: u64, offset: u64, from: u64, bytes: u64) -> Result {
        let ((loaded, name), data) = (self.part_of_variable(symbol, offset, bytes)?, self.fetch(from, bytes)?);
        Ok(self.device.write_variable(&loaded.module, &name, offset, &data)?)
    }

    pub(crate) fn copy_from_symbol(&mut self, symbol: u64, offset: u64, to: u64, bytes: u64) -> Result {
        let ((loaded, name), mut data) = (self.part_of_variable(symbol, offset, bytes)?, vec![0; bytes as usize]);
        self.device.read_variable(&loaded.module, &name, offset, &mut data)?;
        self.store(to, &data)
    }

    fn kernel(&mut self, function: u64) -> Result<(Rc<Loaded>, Kernel)> {
        let (loaded, name) = self.resolve(function, INVALID_FUNCTION)?;
        let kernel = loaded.module.kernel(Some(&name)).map_err(|error| loaded.refusal(error))?;
        Ok((loaded, kernel))
    }

    pub(crate) fn resources(&mut self, function: u64) -> Result<Resources> {
        let (loaded, name) = self.resolve(function, INVALID_FUNCTION)?;
        let known = &mut self.registry.symbols.get_mut(&function).ok_or(INVALID_FUNCTION)?.resources;
        let resources = known.map_or_else(|| self.device.resources(&loaded.module, Some(&name)), Ok);
        Ok(*known.insert(resources.map_err(|error| loaded.refusal(error))?))
    }

    /// The most dynamic shared memory of a launch.
    fn allowed_bytes(&mut self, function: u64) -> Result<u32> {
        let fixed = self.resources(function)?.shared_bytes;
        Ok(self.registry.symbols[&function].dynamic_bytes.unwrap_or(SHARED_BYTES.saturating_sub(fixed)))
    }

    /// The start of a `cudaFuncAttributes`. The rest is about clusters, and is zero.
    pub(crate) fn kernel_attributes(&mut self, result: u64, function: u64) -> Result {
        let ((loaded, kernel), resources) = (self.kernel(function)?, self.resources(function)?);
        let threads =
            kernel.required_block.map(|block| block.into_iter().fold(1, u32::saturating_mul)).or(kernel.max_threads);
        let sizes = [resources.shared_bytes, 0, resources.local_bytes].map(|bytes| u64::from(bytes).to_ne_bytes());
        let (target, arch) = (loaded.target as u32, properties::arch(self.host.gpu()) as u32);
        let ints =
            [threads.unwrap_or(1024), resources.registers, target, arch, 0, self.allowed_bytes(function)?, u32::MAX];
        self.program
            .write(result, &[sizes.as_flattened(), ints.map(u32::to_ne_bytes).as_flattened(), &[0; 92]].concat())
    }

    pub(crate) fn set_kernel_attribute(&mut self, function: u64, attribute: u32, value: u32) -> Result {
        if attribute == MAX_DYNAMIC_SHARED {
            if value.saturating_add(self.resources(function)?.shared_bytes) > self.host.gpu().shared_bytes {
                return Err(INVALID_VALUE.into());
            }
            self.registry.symbols.entry(function).and_modify(|symbol| symbol.dynamic_bytes = Some(value));
        }
        Ok(())
    }

    /// From a `cudaLaunchConfig_t`.
    pub(crate) fn configured_shape(&self, configuration: u64) -> Result<Shape> {
        let [grid, middle, block, shared, _, attributes, count] = self.program.words(configuration)?;
        for index in 0..u64::from(count as u32) {
            let [id, xy, z] = self.program.words(attributes.wrapping_add(index * LAUNCH_ATTRIBUTE_BYTES))?;
            if id as u32 == CLUSTER && (xy, z as u32) != (1 << 32 | 1, 1) {
                return refuse(
                    "the program launches clusters, which are not supported; build it for sm_80 or sm_89".into(),
                );
            }
        }
        Ok(Shape::new([grid, middle], [middle >> 32 | block << 32, block >> 32], shared))
    }

    /// `arguments` is the address of a pointer to each.
    pub(crate) fn launch(&mut self, function: u64, Shape { grid, block, shared }: Shape, arguments: u64) -> Result {
        let ((loaded, kernel), allowed) = (self.kernel(function)?, self.allowed_bytes(function)?);
        if shared > allowed.into() {
            return reject(
                self.host,
                &kernel,
                &format!("{shared} bytes of dynamic shared memory need `cudaFuncSetAttribute`"),
                INVALID_VALUE,
            );
        }
        let argument = |(index, parameter): (u64, &lanescope_sim::Parameter)| {
            let [address] = self.program.words(arguments.wrapping_add(8 * index))?;
            self.program.read(address, parameter.bytes).map(Argument::Bytes)
        };
        let mut launch = Launch::new(grid, block, (0..).zip(&kernel.parameters).map(argument).collect::<Result<_>>()?);
        (launch.kernel, launch.shared) = (Some(kernel.name.clone()), shared as u32);

        self.synchronise(true)?;
        let (start, Loaded { module, ptx, .. }) = (Instant::now(), &*loaded);
        let report = match self.host.launch(Request {
            device: &mut self.device,
            module,
            ptx,
            launch,
            allocations: &self.allocations,
        }) {
            Err(Refusal::Simulator(_, Error::Launch(why))) => return reject(self.host, &kernel, &why, INVALID_LAUNCH),
            other => other.map_err(Stop::Refused)?,
        };
        self.clock +=
            report.timing.as_ref().map_or(start.elapsed().as_secs_f64() * 1e3, |timing| timing.microseconds / 1e3);
        self.fault = fault(&report);
        self.synchronise(false)?;
        self.program.print(&report.output)
    }
}

fn reject(host: &dyn crate::Host, kernel: &Kernel, why: &str, code: Code) -> Result {
    host.warn(&format!("a launch of `{:.200}` fails, as it would on a GPU: {why}", demangled(&kernel.name)));
    Err(code.into())
}
