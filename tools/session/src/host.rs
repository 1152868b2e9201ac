//! A launch on arrays in the caller's own memory, which are mapped and not copied.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use lanescope_sim::{Argument, Device, Error, Gpu, Launch, Limits, Mapping, Module, Tensor, View};

use crate::files::{Ptx, Sources};
use crate::launch_file::Buffer;
use crate::prepared::{LaunchSource, Prepared};
use crate::tensor::DType;
use crate::tensor_map::{MapSpec, MappedTensor};
use crate::{Failure, Session, nvcc};

/// The most modules that are cached, with their lowered kernels.
const MAX_MODULES: usize = 128;

/// The cache of modules, with the most recently used first.
static MODULES: Mutex<VecDeque<CachedModule>> = Mutex::new(VecDeque::new());

struct CachedModule {
    text: Arc<str>,
    gpu: &'static Gpu,
    limits: Limits,
    module: Module,
}

pub enum Code {
    /// PTX, with the path to show. `is_trusted` says that the caller has just compiled it.
    Text { path: String, text: String, is_trusted: bool },
    /// PTX, or CUDA with the flags for `nvcc`.
    File { path: PathBuf, flags: Vec<String> },
}

/// An address, as the index of a mapping and an offset in that mapping.
#[derive(Clone, Copy)]
pub struct MappedAddress {
    pub mapping: usize,
    pub offset: u64,
}

pub enum HostArgument {
    Address(MappedAddress),
    /// A tensor map, with its name, of the array at that address.
    TensorMap(MappedAddress, String, Box<MapSpec>),
    Value(Argument),
}

pub struct Array {
    pub name: String,
    pub place: MappedAddress,
    pub element_bytes: u64,
    /// For each axis, its extent and its stride in bytes.
    pub axes: Vec<(u64, i64)>,
    pub dtype: Option<DType>,
}

pub struct HostLaunch {
    pub code: Code,
    /// The launch, without arguments, tensors and views.
    pub launch: Launch,
    /// The mappings, with their names. Those that the arguments point into come first.
    pub mappings: Vec<(String, Mapping)>,
    pub arguments: Vec<HostArgument>,
    pub arrays: Vec<Array>,
}

/// The row-major tensor that contains a view, if there is one.
pub fn tensor_around(view: &View, dtype: DType) -> Option<Tensor> {
    let (name, shape) = view.dense()?;
    Some(Buffer { address: view.address, ..Buffer::on_host(&name, dtype, shape) }.view())
}

/// Loads a module through the cache. Each launch has a new device, so only the code is reused and the variables start
/// anew.
fn load(ptx: &mut Ptx, device: &mut Device, limits: Limits, kernel: Option<&str>) -> Result<Module, Failure> {
    let modules = || MODULES.lock().unwrap_or_else(PoisonError::into_inner);
    let gpu = device.gpu();
    let is_same = |known: &CachedModule| (known.gpu.arch, known.limits) == (gpu.arch, limits) && known.text == ptx.text;
    let known = {
        let mut modules = modules();
        modules.iter().position(is_same).and_then(|position| modules.remove(position))
    };
    let loaded = match known {
        Some(known) => known,
        None => {
            let module = ptx.load(&mut Device::with_limits(gpu, limits), limits, kernel)?;
            CachedModule { text: ptx.text.clone(), gpu, limits, module }
        }
    };
    let module = device.load_again(&loaded.module).map_err(|error| ptx.explain(error));
    let mut modules = modules();
    modules.push_front(loaded);
    modules.truncate(MAX_MODULES);
    module
}

impl Code {
    fn read(self, session: &Session) -> Result<(Ptx, Sources), Failure> {
        let machine = &session.config.machine;
        let inputs = &session.inputs;
        let (path, flags) = match self {
            Self::Text { path, text, is_trusted } => {
                let sources = if is_trusted { Sources::trusted } else { Sources::within };
                return Ok((Ptx { path, text: text.into() }, sources(machine.sources.clone(), inputs)));
            }
            Self::File { path, flags } => (path, flags),
        };
        inputs.add(&path);
        let ptx = if nvcc::is_source(&path) {
            let flags = nvcc::Flags::trusted(Path::new(""), flags, inputs)?;
            nvcc::compile(Path::new(""), &path, &flags, machine.gpu(), inputs)?
        } else {
            Ptx::read(&path, machine.limits())?
        };
        let folder = path.parent().unwrap_or(&path).to_owned();
        Ok((ptx, Sources::within([&[folder], &machine.sources[..]].concat(), inputs)))
    }
}

impl HostLaunch {
    pub fn prepare(self, session: &Session) -> Result<Prepared, Failure> {
        let Self { code, mut launch, mappings, arguments, arrays } = self;
        let machine = &session.config.machine;
        let mapping_counts = arguments.iter().filter_map(|argument| match argument {
            HostArgument::Address(place) | HostArgument::TensorMap(place, ..) => Some(place.mapping + 1),
            HostArgument::Value(_) => None,
        });
        let argument_mappings = mapping_counts.max().unwrap_or(0);
        let (mut ptx, sources) = code.read(session)?;
        let mut device = machine.device_for(&ptx.text);
        let module = load(&mut ptx, &mut device, machine.limits(), launch.kernel.as_deref())?;
        session.protect_inputs()?;
        let bytes: u64 = mappings.iter().take(argument_mappings).map(|(_, mapping)| mapping.bytes).sum();
        let limit = machine.limits().buffer_bytes;
        if bytes > limit {
            return Err(format!(
                "the arrays have {bytes} bytes, more than {limit}; `--max-buffer-memory` raises the limit"
            )
            .into());
        }
        let map = |(name, mapping): (String, Mapping)| {
            let buffer = Buffer::on_host(&name, DType::U8, vec![mapping.bytes]);
            Ok(Buffer { address: device.map(&name, mapping)?, ..buffer })
        };
        let buffers: Vec<_> =
            mappings.into_iter().map(map).collect::<Result<_, Error>>().map_err(|error| ptx.explain(error))?;
        let address =
            |place: MappedAddress| buffers.get(place.mapping).map_or(0, |buffer| buffer.address + place.offset);
        let argument = |given| match given {
            HostArgument::Address(place) => Ok(Argument::Address(address(place))),
            HostArgument::TensorMap(place, name, spec) => {
                let map = spec.encode(&MappedTensor { address: address(place), dtype: None, shape: None });
                map.map(|map| Argument::Bytes(map.to_vec())).map_err(|why| format!("tensor map `{name}`: {why}"))
            }
            HostArgument::Value(value) => Ok(value),
        };
        launch.arguments = arguments.into_iter().map(argument).collect::<Result<_, _>>()?;
        for Array { name, place, element_bytes, axes, dtype } in arrays {
            let mut view = View::new(name, address(place), element_bytes, axes);
            view.ty = dtype.map(DType::in_ptx);
            launch.tensors.extend(dtype.and_then(|dtype| tensor_around(&view, dtype)));
            launch.views.push(view);
        }
        let buffers = buffers.into_iter().take(argument_mappings).collect();
        Ok(Prepared { ptx, sources, device, buffers, origin: LaunchSource::Host(module, launch) })
    }
}
