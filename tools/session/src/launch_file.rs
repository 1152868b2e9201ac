//! Launch files: see `docs/launch-files.md`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use lanescope_sim::{Argument, Device, Launch, Module};
use serde::Deserialize;
use toml::Value;

use crate::config::MachineOptions;
use crate::expect::Expected;
use crate::files::{Inputs, Ptx, read_toml};
use crate::nvcc;
use crate::tensor::{DType, Tensor, byte_count, choices, fill_normal};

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

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `file`, or with `dtype` and `shape`")]
struct BufferSpec {
    file: Option<PathBuf>,
    key: Option<String>,
    dtype: Option<DType>,
    shape: Option<Vec<u64>>,
    fill: Option<Fill>,
    seed: Option<u64>,
    expect: Option<ExpectSpec>,
    #[serde(default)]
    pointers: Pointers,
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
    pointers: Pointers,
}

/// Maps a byte offset to the buffer or the variable whose address is added to the 8 bytes at that offset.
#[derive(Default, Deserialize)]
struct Pointers(BTreeMap<String, String>);

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Fill {
    Normal,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `file`, and perhaps `key`, `atol` and `rtol`")]
struct ExpectSpec {
    file: PathBuf,
    key: Option<String>,
    atol: Option<f64>,
    rtol: Option<f64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StructSpec {
    bytes: String,
    #[serde(default)]
    pointers: Pointers,
}

/// The addresses of buffers, by their names.
type Addresses<'a> = BTreeMap<&'a str, u64>;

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
        !self.variables.is_empty() || self.buffers.values().any(|buffer| !buffer.pointers.0.is_empty())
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
        let variables = self.variables.keys().filter_map(|name| Some((&name[..], module.variable(name)?.1?)));
        let addresses = variables.chain(buffers.iter().map(|buffer| (&buffer.name[..], buffer.address))).collect();
        for (buffer, spec) in buffers.iter().zip(self.buffers.values()) {
            spec.finish(buffer, device, &addresses).map_err(|why| format!("buffer `{}`: {why}", buffer.name))?;
        }
        for (name, VariableSpec { file, key, pointers }) in &self.variables {
            let mut write = || {
                let mut data = read(file, key.as_ref().unwrap_or(name))?.data;
                pointers.add_to(&mut data, &addresses)?;
                device.write_variable(module, name, 0, &data).map_err(|error| error.to_string())
            };
            write().map_err(|why| format!("variable `{name}`: {why}"))?;
        }
        let arguments = self.arguments(&addresses)?;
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

    pub fn arguments(&self, buffers: &Addresses) -> Result<Vec<Argument>, String> {
        let argument = |(i, value)| argument(value, buffers).map_err(|why| format!("argument {}: {why}", i + 1));
        self.args.iter().enumerate().map(argument).collect()
    }
}

impl Buffer {
    /// Describes a tensor that is only written to a file.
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
        let (dtype, shape, data) = match (&self.file, self.dtype, &self.shape) {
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
        let expected = self
            .expect
            .as_ref()
            .map(|spec| Expected::new(read(&spec.file, &spec.key)?, dtype, &shape, spec.atol, spec.rtol));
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

    /// Writes the buffer's pointers and marks its unwritten ranges. All buffers must have their addresses by now.
    fn finish(&self, buffer: &Buffer, device: &Device, addresses: &Addresses) -> Result<(), String> {
        if !self.pointers.0.is_empty() {
            let mut data = vec![0; buffer.bytes];
            device.read(buffer.address, &mut data).map_err(|error| error.to_string())?;
            self.pointers.add_to(&mut data, addresses)?;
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

fn address_of(name: &str, buffers: &Addresses) -> Result<u64, String> {
    let missing = || format!("there is no buffer `{name}` in `[buffers]`{}", choices(buffers.keys().copied()));
    buffers.get(name).copied().ok_or_else(missing)
}

fn argument(value: &Value, buffers: &Addresses) -> Result<Argument, String> {
    Ok(match value {
        Value::String(name) => Argument::Address(address_of(name, buffers)?),
        Value::Integer(n) => Argument::Integer((*n).into()),
        Value::Boolean(true_lanes) => Argument::Integer((*true_lanes).into()),
        Value::Float(x) => Argument::Float(*x),
        Value::Table(table) => {
            Argument::Bytes(table.clone().try_into::<StructSpec>().map_err(|error| error.to_string())?.encode(buffers)?)
        }
        _ => return Err("expected a buffer's name, a number, or a table with `bytes`".into()),
    })
}

impl StructSpec {
    fn encode(&self, buffers: &Addresses) -> Result<Vec<u8>, String> {
        let digits: Option<Vec<u32>> =
            self.bytes.chars().filter(|c| !c.is_whitespace()).map(|c| c.to_digit(16)).collect();
        let digits =
            digits.filter(|digits| digits.len() % 2 == 0).ok_or("`bytes` must be pairs of hexadecimal digits")?;
        let mut bytes: Vec<u8> = digits.chunks(2).map(|pair| (16 * pair[0] + pair[1]) as u8).collect();
        self.pointers.add_to(&mut bytes, buffers).map(|()| bytes)
    }
}

impl Pointers {
    fn add_to(&self, bytes: &mut [u8], buffers: &Addresses) -> Result<(), String> {
        for (offset, name) in &self.0 {
            let length = bytes.len();
            let pointer = offset.parse().ok().and_then(|offset: usize| bytes.get_mut(offset..)?.first_chunk_mut::<8>());
            let pointer =
                pointer.ok_or_else(|| format!("a pointer at offset `{offset}` does not fit the {length} bytes"))?;
            *pointer = u64::from_le_bytes(*pointer).wrapping_add(address_of(name, buffers)?).to_le_bytes();
        }
        Ok(())
    }
}
