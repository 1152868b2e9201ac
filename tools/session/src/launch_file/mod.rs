//! Launch files: see `docs/reference/launch-files.md`.

mod arguments;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use lanescope_sim::{Argument, Device, Launch, Module, Tolerance};
use serde::Deserialize;
use toml::Value;

use self::arguments::{Names, Places};
use crate::config::MachineOptions;
use crate::expect::{Expected, given_tolerance};
use crate::files::{Inputs, Ptx, read_toml};
use crate::nvcc;
use crate::tensor::{DType, Tensor, byte_count, fill_normal};
use crate::tensor_map::MapSpec;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LaunchFile {
    /// The folder of the launch file, which the other paths are relative to.
    #[serde(skip)]
    pub folder: PathBuf,
    ptx: Option<PathBuf>,
    source: Option<PathBuf>,
    #[serde(default)]
    flags: Vec<String>,
    #[serde(default)]
    include: Vec<PathBuf>,
    pub kernel: Option<String>,
    grid: Extents,
    block: Extents,
    cluster: Option<Extents>,
    #[serde(default)]
    shared: u32,
    registers: Option<u32>,
    cooperative: Option<bool>,
    #[serde(default)]
    args: Vec<Value>,
    #[serde(default)]
    buffers: BTreeMap<String, BufferSpec>,
    #[serde(default)]
    variables: BTreeMap<String, VariableSpec>,
    #[serde(default)]
    tensor_maps: BTreeMap<String, MapSpec>,
    intent: Option<Intents>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a product like \"C[m,n] = A[m,k] * B[n,k]\", or a list of them")]
enum Intents {
    One(String),
    Several(Vec<String>),
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
struct Extents([u32; 3]);

/// A buffer's type. Both `e2m1` and `e2m1x2` have two elements in a byte, and with the first the shape counts those.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
struct WrittenType {
    dtype: DType,
    counts_halves: bool,
}

impl TryFrom<String> for WrittenType {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let counts_halves = text.trim().eq_ignore_ascii_case("e2m1");
        Ok(Self { dtype: if counts_halves { DType::E2m1x2 } else { text.parse()? }, counts_halves })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `file`, or with `dtype` and `shape`")]
struct BufferSpec {
    file: Option<PathBuf>,
    key: Option<String>,
    dtype: Option<WrittenType>,
    shape: Option<Vec<u64>>,
    fill: Option<Fill>,
    seed: Option<u64>,
    expect: Option<ExpectSpec>,
    #[serde(default)]
    pointers: Places,
    #[serde(default)]
    tensor_maps: Places,
    /// Ranges of bytes, each with its end excluded.
    #[serde(default)]
    unwritten: Vec<[usize; 2]>,
}

/// The initial value of a module's `.global` or `.const` variable.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `file`, and perhaps `key` and `pointers`")]
struct VariableSpec {
    file: PathBuf,
    key: Option<String>,
    #[serde(default)]
    pointers: Places,
    #[serde(default)]
    tensor_maps: Places,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Fill {
    Normal,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `file`, and perhaps `key`, `atol`, `rtol` and `rounding`")]
struct ExpectSpec {
    file: PathBuf,
    key: Option<String>,
    atol: Option<f64>,
    rtol: Option<f64>,
    /// Whether a tensor of the buffer's own type may differ by rounding too.
    #[serde(default)]
    rounding: bool,
}

/// A buffer on the device.
pub struct Buffer {
    pub name: String,
    pub address: u64,
    pub dtype: DType,
    pub shape: Vec<u64>,
    pub bytes: usize,
    pub expected: Option<Expected>,
    /// Whether it holds zeros or random numbers, and not the data of a file or a program.
    pub is_made_up: bool,
}

impl TryFrom<Value> for Extents {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let items = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice);
        let numbers: Option<Vec<u32>> = items.iter().map(|item| item.as_integer()?.try_into().ok()).collect();
        let numbers = numbers
            .filter(|numbers| (1..=3).contains(&numbers.len()))
            .ok_or("expected one to three positive whole numbers, like [128, 2]")?;
        Ok(Self(std::array::from_fn(|axis| numbers.get(axis).copied().unwrap_or(1))))
    }
}

impl LaunchFile {
    pub fn read(path: &Path) -> Result<Self, String> {
        if path.extension().is_some_and(|extension| extension == "ptx") || nvcc::is_source(path) {
            return Err(format!(
                "`run` takes a launch file; `lanescope init {}` prints one to fill in",
                path.display()
            ));
        }
        let file: Self = read_toml(path)?;
        let why = match (&file.ptx, &file.source) {
            (None, None) => "it needs a `ptx` or a `source`",
            (Some(_), Some(_)) => "it has both a `ptx` and a `source`",
            (Some(_), None) if !(file.flags.is_empty() && file.include.is_empty()) => {
                "`flags` and `include` need a `source`"
            }
            _ => return Ok(Self { folder: path.parent().unwrap_or(path).to_owned(), ..file }),
        };
        Err(format!("{}: {why}", path.display()))
    }

    /// The PTX, with the folder that its code lies in.
    pub(crate) fn ptx(&self, machine: &MachineOptions, inputs: &Inputs) -> Result<(Ptx, PathBuf), String> {
        let path = self.folder.join(self.source.as_ref().or(self.ptx.as_ref()).unwrap_or(&self.folder));
        inputs.add(&path);
        let ptx = match &self.source {
            Some(source) => {
                let includes = self.include.iter().map(|folder| format!("-I{}", folder.display()));
                let flags = nvcc::Flags::untrusted(&self.folder, includes.chain(self.flags.clone()).collect(), inputs)?;
                nvcc::compile(&self.folder, source, &flags, machine.gpu(), inputs)?
            }
            None => Ptx::read(&path, machine.limits())?,
        };
        Ok((ptx, path.parent().unwrap_or(&path).to_owned()))
    }

    /// Whether the launch sets variables, or stores addresses in its buffers.
    pub(crate) fn needs_addresses(&self) -> bool {
        !self.variables.is_empty() || self.buffers.values().any(BufferSpec::holds_addresses)
    }

    /// Puts the buffers on the device, and gives the module's variables their values.
    pub(crate) fn set_up(
        &self,
        device: &mut Device,
        module: &Module,
        machine: &MachineOptions,
        inputs: &Inputs,
    ) -> Result<(Launch, Vec<Buffer>), String> {
        let read = |file: &Path, key: &str| {
            inputs.add(&self.folder.join(file));
            Tensor::read(&self.folder.join(file), key, machine.limits().buffer_bytes)
        };
        let buffer = |(name, spec): (&String, &BufferSpec)| {
            spec.create(name, device, machine, &read).map_err(|why| format!("buffer `{name}`: {why}"))
        };
        let buffers = self.buffers.iter().map(buffer).collect::<Result<Vec<_>, _>>()?;
        let variables = module.variables().filter_map(|name| Some((name, module.variable(name)?.1?)));
        let addresses = variables.chain(buffers.iter().map(|buffer| (&buffer.name[..], buffer.address))).collect();
        let names = Names::new(addresses, &buffers, &self.tensor_maps)?;
        for (buffer, spec) in buffers.iter().zip(self.buffers.values()) {
            spec.finish(buffer, device, &names).map_err(|why| format!("buffer `{}`: {why}", buffer.name))?;
        }
        for (name, VariableSpec { file, key, pointers, tensor_maps }) in &self.variables {
            let mut write = || {
                let mut data = read(file, key.as_ref().unwrap_or(name))?.data;
                names.fill_in(&mut data, pointers, tensor_maps)?;
                device.write_variable(module, name, 0, &data).map_err(|error| error.to_string())
            };
            write().map_err(|why| format!("variable `{name}`: {why}"))?;
        }
        let arguments = self.arguments(&names)?;
        let mut launch = Launch::new(self.grid.0, self.block.0, arguments);
        launch.kernel = self.kernel.clone();
        launch.cluster = self.cluster.as_ref().map(|extents| extents.0);
        launch.shared = self.shared;
        launch.tensors = buffers.iter().map(Buffer::view).collect();
        launch.registers = self.registers;
        launch.cooperative = self.cooperative;
        launch.intents = match &self.intent {
            Some(Intents::One(intent)) => vec![intent.clone()],
            Some(Intents::Several(intents)) => intents.clone(),
            None => Vec::new(),
        };
        Ok((launch, buffers))
    }

    /// The arguments as they would be with the buffers at these addresses.
    pub(crate) fn arguments_at(&self, buffers: &[Buffer], addresses: &[u64]) -> Result<Vec<Argument>, String> {
        let addresses = buffers.iter().map(|buffer| &buffer.name[..]).zip(addresses.iter().copied()).collect();
        self.arguments(&Names::new(addresses, buffers, &self.tensor_maps)?)
    }

    fn arguments(&self, names: &Names) -> Result<Vec<Argument>, String> {
        let argument = |(i, value)| names.argument(value).map_err(|why| format!("argument {}: {why}", i + 1));
        self.args.iter().enumerate().map(argument).collect()
    }
}

impl Buffer {
    /// A buffer that has no address on a device yet.
    pub fn on_host(name: &str, dtype: DType, shape: Vec<u64>) -> Self {
        let bytes = shape.iter().product::<u64>() as usize * dtype.bytes();
        Self { name: name.into(), address: 0, dtype, shape, bytes, expected: None, is_made_up: false }
    }

    pub fn view(&self) -> lanescope_sim::Tensor {
        let mut view =
            lanescope_sim::Tensor::new(&self.name, self.address, self.dtype.bytes() as u64, self.shape.clone());
        view.ty = Some(self.dtype.in_ptx());
        view
    }
}

impl BufferSpec {
    fn create(
        &self,
        name: &str,
        device: &mut Device,
        machine: &MachineOptions,
        read: &dyn Fn(&Path, &str) -> Result<Tensor, String>,
    ) -> Result<Buffer, String> {
        let read = |file: &Path, key: &Option<String>| read(file, key.as_deref().unwrap_or(name));
        let shape = match (self.dtype, &self.shape) {
            (Some(WrittenType { counts_halves: true, .. }), Some(shape)) => {
                Some(DType::in_pairs(shape).map_err(|why| format!("its shape {why}"))?)
            }
            _ => self.shape.clone(),
        };
        let (dtype, shape, data) = match (&self.file, self.dtype.map(|written| written.dtype), &shape) {
            _ if name == "__metadata__" => return Err("safetensors files reserve this name".into()),
            _ if self.seed.is_some() && self.fill.is_none() => return Err("`seed` needs a `fill`".into()),
            (Some(_), ..) if self.fill.is_some() => return Err("it has both a `file` and a `fill`".into()),
            (Some(file), dtype, shape) => {
                let tensor = read(file, &self.key)?.viewed_as(dtype, shape.as_deref())?;
                (tensor.dtype, tensor.shape, tensor.data)
            }
            _ if self.key.is_some() => return Err("`key` needs a `file`".into()),
            (None, Some(dtype), Some(shape)) => (dtype, shape.clone(), Vec::new()),
            _ => return Err("it needs a `file`, or a `dtype` and a `shape`".into()),
        };
        let bytes = byte_count(dtype, &shape)?;
        let address = if self.unwritten.is_empty() {
            device.allocate(name, bytes as u64)
        } else {
            device.allocate_unwritten(name, bytes as u64)
        };
        let address = address.map_err(|error| error.to_string())?;
        let write =
            |offset: usize, data: &[u8]| device.write(address + offset as u64, data).map_err(|error| error.to_string());
        match self.fill {
            Some(Fill::Normal) => fill_normal(dtype, bytes, self.seed.unwrap_or(0), machine.threads, write)?,
            None if data.is_empty() && !self.unwritten.is_empty() => write(0, &vec![0; bytes])?,
            None => write(0, &data)?,
        }
        let expected = self.expect.as_ref().map(|spec| {
            let derived = spec.rounding.then_some(Tolerance::Derived);
            Expected::new(
                read(&spec.file, &spec.key)?,
                dtype,
                &shape,
                given_tolerance(spec.atol, spec.rtol)?.or(derived),
            )
        });
        Ok(Buffer {
            name: name.into(),
            address,
            dtype,
            shape,
            bytes,
            expected: expected.transpose()?,
            is_made_up: self.file.is_none(),
        })
    }

    fn holds_addresses(&self) -> bool {
        !(self.pointers.is_empty() && self.tensor_maps.is_empty())
    }

    /// Writes the buffer's pointers and tensor maps, and marks its unwritten ranges. All buffers must have their
    /// addresses by now.
    fn finish(&self, buffer: &Buffer, device: &Device, names: &Names) -> Result<(), String> {
        if self.holds_addresses() {
            let mut data = vec![0; buffer.bytes];
            device.read(buffer.address, &mut data).map_err(|error| error.to_string())?;
            names.fill_in(&mut data, &self.pointers, &self.tensor_maps)?;
            device.write(buffer.address, &data).map_err(|error| error.to_string())?;
        }
        for &[start, end] in &self.unwritten {
            if start > end || end > buffer.bytes {
                return Err(format!(
                    "`unwritten` has [{start}, {end}], which is no range of its {} bytes",
                    buffer.bytes
                ));
            }
            device.forget(buffer.address + start as u64, end - start).map_err(|error| error.to_string())?;
        }
        Ok(())
    }
}
