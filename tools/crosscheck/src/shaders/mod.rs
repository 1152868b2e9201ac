//! `mma` in compute shaders, through wgpu.

mod adapter;
mod portable;
mod tensor_cores;

use lanescope_isa::Row;
use lanescope_sim::Comparison;

pub use self::adapter::Adapter;
use crate::compare::{Execution, Executor};
use crate::probe::Probe;
use crate::{Error, Result};

/// How a shader multiplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// The shader multiplies with cooperative matrices.
    TensorCores,
    /// The shader multiplies with integers, by rules that share no code with the simulator's.
    Portable,
}

impl Mode {
    /// All modes.
    pub const ALL: &[Self] = &[Self::TensorCores, Self::Portable];

    /// The mode's name on the command line.
    pub fn name(self) -> &'static str {
        ["tensor-cores", "portable"][self as usize]
    }
}

/// An executor that multiplies in one mode on one adapter.
pub struct Shader<'a> {
    adapter: &'a Adapter,
    mode: Mode,
}

impl<'a> Shader<'a> {
    /// Fails if the adapter has nothing for the mode to run on.
    pub fn new(adapter: &'a Adapter, mode: Mode) -> Result<Self> {
        if mode == Mode::Portable || tensor_cores::exist(adapter) {
            Ok(Self { adapter, mode })
        } else {
            Err(Error(format!("`{}` has no cooperative matrices of f16", adapter.info.name)))
        }
    }
}

impl Executor for Shader<'_> {
    fn describe(&self) -> Comparison {
        let wgpu::AdapterInfo { name, driver, driver_info, backend, device_type, .. } = &self.adapter.info;
        let mut comparison = Comparison::default();
        let software = if *device_type == wgpu::DeviceType::Cpu { ", which is software on the CPU" } else { "" };
        comparison.device = format!("{name}{software}");
        comparison.driver = format!("{driver} {driver_info} ({backend})");
        (comparison.backend, comparison.method) = match self.mode {
            Mode::TensorCores => ("wgpu-tensor-cores", "as cooperative matrices".into()),
            Mode::Portable => ("wgpu-portable", "by a second implementation of the rules, in integer WGSL".into()),
        };
        comparison
    }

    fn execute(&self, probe: &Probe, operands: &[Row]) -> Result<Execution> {
        match (&probe.mma, self.mode) {
            (None, _) => Ok(Execution::Unsupported("the shaders have only `mma`".into())),
            (Some(mma), Mode::TensorCores) => tensor_cores::execute(self.adapter, probe, mma, operands),
            (Some(mma), Mode::Portable) => portable::execute(self.adapter, probe, mma, operands),
        }
    }

    fn is_exact(&self) -> bool {
        self.mode == Mode::Portable || self.adapter.is_nvidia()
    }
}
