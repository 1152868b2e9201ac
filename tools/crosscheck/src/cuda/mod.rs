//! An NVIDIA card, through its driver.

mod driver;

use std::num::NonZero;
use std::process::Command;

use cudarc::driver::sys::CUdevice_attribute::*;
use lanescope_isa::{Module, Row, significant_tokens, with_explicit_rounding};
use lanescope_sim::{Comparison, Gpu, Kernel, Launch, Parameter, TENSOR_MAP_BYTES, find_tensor_maps};

pub use self::driver::Memory;
use self::driver::{Context, Function};
use crate::compare::{Execution, Executor};
use crate::probe::Probe;
use crate::{Error, Result};

/// The first GPU that the driver shows; `CUDA_VISIBLE_DEVICES` picks another.
pub struct Card {
    context: Context,
    name: String,
    driver: String,
    /// The compute capability, such as 90 for sm_90.
    capability: u32,
    multiprocessors: u32,
}

/// A kernel on a card.
pub struct LoadedKernel {
    function: Function,
    kernel: Kernel,
    /// Whether the kernel uses the grid barrier of cooperative groups.
    cooperative: bool,
    multiprocessors: u32,
    /// How the kernel was assembled, in words for the report.
    pub method: String,
}

impl Card {
    /// Fails if there is no driver, or no GPU.
    pub fn open() -> Result<Self> {
        let context = Context::open()?;
        let major = context.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let version = context.version()?;
        Ok(Self {
            context,
            name: context.name()?,
            driver: format!("CUDA {}.{}", version / 1000, version % 1000 / 10),
            capability: 10 * major + context.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            multiprocessors: context.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        })
    }

    /// The card's architecture, as `--arch` would name it.
    pub fn arch(&self) -> String {
        format!("sm_{}", self.capability)
    }

    /// The newest simulated GPU that is not newer than the card.
    pub fn gpu(&self) -> Result<&'static Gpu> {
        let fitting = Gpu::ALL.iter().copied().filter(|gpu| gpu.capability() <= self.capability);
        let too_old = || Error(format!("the {} is {}, and the simulator starts at sm_75", self.name, self.arch()));
        fitting.max_by_key(|gpu| gpu.capability()).ok_or_else(too_old)
    }

    /// Allocates memory on the card, and copies `data` into it.
    pub fn upload(&self, data: &[u8]) -> Result<Memory> {
        self.context.upload(data)
    }

    /// Assembles a kernel, and runs nothing. The driver has no switch for `fmad`, so if that is off `ptxas` assembles
    /// the kernel, or else its instructions get an explicit rounding.
    pub fn load(&self, ptx: &str, kernel: &Kernel, fmad: bool) -> Result<LoadedKernel> {
        let rounded = |why: String| {
            let (text, count) = with_explicit_rounding(ptx);
            (text.into(), format!("assembled by the driver with `.rn` added to {count} instructions, since {why}"))
        };
        let (image, method): (Vec<u8>, String) = if fmad {
            (ptx.into(), "assembled by the driver".into())
        } else {
            self.unfused(ptx).map_or_else(rounded, |cubin| (cubin, "assembled by `ptxas --fmad=false`".into()))
        };
        let refused = |why| Error(format!("the driver cannot assemble the PTX for the {}:\n{why}", self.name));
        let function = self.context.load(&image, &kernel.name)?.map_err(refused)?;
        let cooperative = significant_tokens(ptx).any(|token| token == "%envreg1");
        Ok(LoadedKernel {
            function,
            kernel: kernel.clone(),
            cooperative,
            multiprocessors: self.multiprocessors,
            method,
        })
    }

    /// A cubin from the `ptxas` on the `PATH`, or why there is none.
    fn unfused(&self, ptx: &str) -> std::result::Result<Vec<u8>, String> {
        let io_error = |error: std::io::Error| format!("`ptxas` has no folder to work in ({error})");
        let folder = tempfile::tempdir().map_err(io_error)?;
        let (source, cubin) = (folder.path().join("kernel.ptx"), folder.path().join("kernel.cubin"));
        std::fs::write(&source, ptx).map_err(io_error)?;
        let specific = format!("{}a", self.arch());
        let arch = if significant_tokens(ptx).any(|token| token == specific) { specific } else { self.arch() };
        let ran = Command::new("ptxas").args(["--fmad=false", "-arch", &arch, "-o"]).args([&cubin, &source]).output();
        let output = ran.map_err(|_| "there is no `ptxas` on the PATH".to_owned())?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        if output.status.success() {
            std::fs::read(cubin).map_err(io_error)
        } else {
            Err(format!("`ptxas` failed ({})", stderr.lines().next().unwrap_or_default()))
        }
    }
}

impl LoadedKernel {
    /// The blocks of this launch that the card holds at once.
    pub fn resident_blocks(&self, launch: &Launch) -> Result<NonZero<u64>> {
        let blocks = u64::from(self.function.occupancy(launch)? * self.multiprocessors);
        NonZero::new(blocks)
            .ok_or_else(|| Error("a block needs more registers or shared memory than the card has".into()))
    }

    /// Launches the kernel and waits for it. The launch's addresses must be those of the card.
    pub fn launch(&self, launch: &Launch) -> Result<()> {
        let bytes = launch.parameter_bytes(&self.kernel)?;
        let argument = |parameter: &Parameter| {
            let mut argument = bytes[parameter.offset as usize..][..parameter.bytes as usize].to_vec();
            for (offset, map) in find_tensor_maps(&argument).collect::<Vec<_>>() {
                argument[offset..][..TENSOR_MAP_BYTES].copy_from_slice(&self.function.context.encode(&map)?);
            }
            Ok(argument)
        };
        let arguments = self.kernel.parameters.iter().map(argument).collect::<Result<Vec<_>>>()?;
        self.function.launch(launch, &arguments, self.cooperative)
    }
}

impl Executor for Card {
    fn describe(&self) -> Comparison {
        let mut comparison = Comparison::default();
        comparison.backend = "cuda";
        comparison.method = "assembled by the driver".into();
        comparison.device = self.name.clone();
        comparison.driver = self.driver.clone();
        comparison
    }

    fn execute(&self, probe: &Probe, operands: &[Row]) -> Result<Execution> {
        let ptx = probe.ptx(self.gpu()?);
        let kernel = Module::parse(&ptx).ok().and_then(|module| module.kernels().next()).expect("a probe is a kernel");
        let function = match self.context.load(ptx.as_bytes(), &kernel.name)? {
            Ok(function) => function,
            Err(why) => return Ok(Execution::Unsupported(why.lines().next().unwrap_or_default().into())),
        };
        let from = self.upload(bytemuck::cast_slice(operands))?;
        let to = self.upload(bytemuck::cast_slice(&probe.blank_results(operands)))?;
        let loaded = LoadedKernel { function, kernel, cooperative: false, multiprocessors: 0, method: String::new() };
        loaded.launch(&probe.launch(operands, [from.address(), to.address()]))?;
        Ok(Execution::Results(bytemuck::pod_collect_to_vec(&to.download()?)))
    }
}
