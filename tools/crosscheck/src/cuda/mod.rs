//! An NVIDIA card, through its driver.

mod driver;

use std::num::NonZero;
use std::process::Command;

use cudarc::driver::sys::CUdevice_attribute::*;
use lanescope_isa::{Module, Row, essence, with_explicit_rounding};
use lanescope_sim::{Comparison, Gpu, Kernel, Launch};

pub use self::driver::Memory;
use self::driver::{Context, Function};
use crate::probe::Probe;
use crate::verdict::{Answer, Witness};
use crate::{Error, Result};

/// The first GPU that the driver shows; `CUDA_VISIBLE_DEVICES` picks another.
pub struct Card {
    context: Context,
    name: String,
    driver: String,
    /// 90 for sm_90.
    capability: u32,
    multiprocessors: u32,
}

/// A kernel on a card.
pub struct Loaded {
    function: Function,
    kernel: Kernel,
    /// Whether it uses the grid barrier of cooperative groups.
    cooperative: bool,
    multiprocessors: u32,
    /// How it was assembled.
    pub method: String,
}

impl Card {
    /// Fails if there is no driver, or no GPU.
    pub fn open() -> Result<Self> {
        let context = Context::open()?;
        let (major, version) = (context.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?, context.version()?);
        Ok(Self {
            context,
            name: context.name()?,
            driver: format!("CUDA {}.{}", version / 1000, version % 1000 / 10),
            capability: 10 * major + context.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            multiprocessors: context.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        })
    }

    /// Its architecture, as `--arch` would name it.
    pub fn arch(&self) -> String {
        format!("sm_{}", self.capability)
    }

    /// The newest description that is not newer than the card.
    pub fn gpu(&self) -> Result<&'static Gpu> {
        let capability = Gpu::capability;
        let fitting = Gpu::ALL.iter().copied().filter(|gpu| capability(gpu) <= self.capability);
        let too_old = || Error(format!("the {} is {}, and the simulator starts at sm_80", self.name, self.arch()));
        fitting.max_by_key(|gpu| capability(gpu)).ok_or_else(too_old)
    }

    /// Copies to new memory.
    pub fn upload(&self, data: &[u8]) -> Result<Memory> {
        self.context.upload(data)
    }

    /// Assembles a kernel, and runs nothing. The driver has no switch for `fmad`.
    pub fn load(&self, ptx: &str, kernel: &Kernel, fmad: bool) -> Result<Loaded> {
        let as_given = || (ptx.into(), "assembled by the driver".into());
        let rounded = |why: String| {
            let (text, count) = with_explicit_rounding(ptx);
            (text.into(), format!("assembled by the driver with `.rn` added to {count} instructions, since {why}"))
        };
        let (image, method): (Vec<u8>, String) = match fmad {
            true => as_given(),
            false => {
                self.unfused(ptx).map_or_else(rounded, |cubin| (cubin, "assembled by `ptxas --fmad=false`".into()))
            }
        };
        let refused = |why| Error(format!("the driver cannot assemble the PTX for the {}:\n{why}", self.name));
        let function = self.context.load(&image, &kernel.name)?.map_err(refused)?;
        let cooperative = essence(ptx).any(|token| token == "%envreg1");
        Ok(Loaded { function, kernel: kernel.clone(), cooperative, multiprocessors: self.multiprocessors, method })
    }

    /// A cubin from the `ptxas` on the `PATH`, or why there is none.
    fn unfused(&self, ptx: &str) -> std::result::Result<Vec<u8>, String> {
        let trouble = |error: std::io::Error| format!("`ptxas` has no folder to work in ({error})");
        let folder = tempfile::tempdir().map_err(trouble)?;
        let (source, cubin) = (folder.path().join("kernel.ptx"), folder.path().join("kernel.cubin"));
        std::fs::write(&source, ptx).map_err(trouble)?;
        let specific = format!("{}a", self.arch());
        let arch = if essence(ptx).any(|token| token == specific) { specific } else { self.arch() };
        let ran = Command::new("ptxas").args(["--fmad=false", "-arch", &arch, "-o"]).args([&cubin, &source]).output();
        let output = ran.map_err(|_| "there is no `ptxas` on the PATH".to_owned())?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        match output.status.success() {
            true => std::fs::read(cubin).map_err(trouble),
            false => Err(format!("`ptxas` failed ({})", complaint.lines().next().unwrap_or_default())),
        }
    }
}

impl Loaded {
    /// The blocks of this launch that the card holds at once.
    pub fn resident_blocks(&self, launch: &Launch) -> Result<NonZero<u64>> {
        let blocks = u64::from(self.function.occupancy(launch)? * self.multiprocessors);
        NonZero::new(blocks)
            .ok_or_else(|| Error("a block needs more registers or shared memory than the card has".into()))
    }

    /// Runs it to its end. The launch's addresses are those of the card.
    pub fn launch(&self, launch: &Launch) -> Result<()> {
        let bytes = launch.parameter_bytes(&self.kernel)?;
        let arguments = self.kernel.parameters.iter().map(|it| &bytes[it.offset as usize..][..it.bytes as usize]);
        self.function.launch(launch, &arguments.collect::<Vec<_>>(), self.cooperative)
    }
}

impl Witness for Card {
    fn describe(&self) -> Comparison {
        let mut comparison = Comparison::default();
        (comparison.backend, comparison.method) = ("cuda", "assembled by the driver".into());
        (comparison.device, comparison.driver) = (self.name.clone(), self.driver.clone());
        comparison
    }

    fn execute(&self, probe: &Probe, operands: &[Row]) -> Result<Answer> {
        let ptx = probe.ptx(self.gpu()?);
        let kernel = Module::parse(&ptx).ok().and_then(|module| module.kernels().next()).expect("a probe is a kernel");
        let function = match self.context.load(ptx.as_bytes(), &kernel.name)? {
            Ok(function) => function,
            Err(why) => return Ok(Answer::Cannot(why.lines().next().unwrap_or_default().into())),
        };
        let from = self.upload(bytemuck::cast_slice(operands))?;
        let to = self.upload(bytemuck::cast_slice(&probe.blank_results(operands)))?;
        let loaded = Loaded { function, kernel, cooperative: false, multiprocessors: 0, method: String::new() };
        loaded.launch(&probe.launch(operands, [from.address(), to.address()]))?;
        Ok(Answer::Results(bytemuck::pod_collect_to_vec(&to.download()?)))
    }
}
