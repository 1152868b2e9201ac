//! A launch as the package describes it: see `Job` in `lanescope/_launch.py`.

use std::path::PathBuf;
use std::sync::Arc;

use lanescope_session::host::{Array, Code, HostArgument, HostLaunch, MappedAddress};
use lanescope_sim::{Argument, Launch, Mapping};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::memory::Borrowed;

#[derive(FromPyObject)]
pub(crate) struct Job {
    path: PathBuf,
    text: Option<String>,
    is_compiled_here: bool,
    flags: Vec<String>,
    kernel: Option<String>,
    grid: [u32; 3],
    block: [u32; 3],
    cluster: Option<[u32; 3]>,
    shared: u32,
    registers: Option<u32>,
    cooperative: Option<bool>,
    intents: Vec<String>,
}

/// An allocation's name, its address, its size, and whether it may be written.
type Allocation = (String, u64, u64, bool);
/// A view's name, its allocation and its offset there, the size of an element, its axes, and its type.
type View = (String, (usize, u64), u64, Vec<(u64, i64)>, Option<String>);

#[derive(FromPyObject)]
enum Value {
    Address(usize, u64),
    /// An address, a name, and the keys of a tensor map as JSON.
    TensorMap(usize, u64, String, String),
    Integer(i128),
    Float(f64),
    Bytes(PyBackedBytes),
}

#[derive(FromPyObject)]
pub(crate) struct Arguments {
    allocations: Vec<Allocation>,
    views: Vec<View>,
    values: Vec<Value>,
    /// Whether kernels reach the allocations by the host's addresses too.
    pub(crate) has_host_addresses: bool,
}

impl Job {
    pub(crate) fn into_host_launch(
        self,
        Arguments { allocations, views, values, has_host_addresses }: Arguments,
    ) -> Result<HostLaunch, String> {
        let code = match self.text {
            Some(text) => Code::Text { path: self.path.display().to_string(), text, is_trusted: self.is_compiled_here },
            None => Code::File { path: self.path, flags: self.flags },
        };
        let mut launch = Launch::new(self.grid, self.block, Vec::new());
        launch.kernel = self.kernel;
        launch.cluster = self.cluster;
        launch.shared = self.shared;
        launch.registers = self.registers;
        launch.cooperative = self.cooperative;
        launch.intents = self.intents;
        let mapping = |(name, host_address, bytes, is_writable): Allocation| {
            let memory = Arc::new(Borrowed::new(host_address, bytes));
            (
                name,
                Mapping {
                    memory,
                    host_address,
                    bytes,
                    is_writable,
                    has_host_addresses: has_host_addresses && bytes > 0,
                },
            )
        };
        let argument = |value| {
            Ok(match value {
                Value::Address(mapping, offset) => HostArgument::Address(MappedAddress { mapping, offset }),
                Value::TensorMap(mapping, offset, name, keys) => {
                    let spec = serde_json::from_str(&keys).and_then(serde_json::from_value);
                    let spec = spec.map_err(|why| format!("tensor map `{name}`: {why}"))?;
                    HostArgument::TensorMap(MappedAddress { mapping, offset }, name, spec)
                }
                Value::Integer(integer) => HostArgument::Value(Argument::Integer(integer)),
                Value::Float(float) => HostArgument::Value(Argument::Float(float)),
                Value::Bytes(bytes) => HostArgument::Value(Argument::Bytes(bytes.to_vec())),
            })
        };
        let array = |(name, (mapping, offset), element_bytes, axes, dtype): View| {
            let dtype = dtype.map(|dtype| dtype.parse()).transpose()?;
            Ok(Array { name, place: MappedAddress { mapping, offset }, element_bytes, axes, dtype })
        };
        Ok(HostLaunch {
            code,
            launch,
            mappings: allocations.into_iter().map(mapping).collect(),
            arguments: values.into_iter().map(argument).collect::<Result<_, String>>()?,
            arrays: views.into_iter().map(array).collect::<Result<_, String>>()?,
        })
    }
}
