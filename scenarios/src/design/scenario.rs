//! A built kernel, with its inputs and its reference.

use std::num::NonZero;

use lanescope_sim::{Device, Gpu, Kind, Options, Report, Type};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use rayon::ThreadPoolBuilder;

use super::common::Form;
use super::{Design, Fault, Problem, Reference, attention, gemm, hopper, int4_gemm, pipeline, sequence, softmax};
use crate::builder::{Buffer, Loaded, Program};
use crate::{Result, refuse};

/// The kernel of a [`Design`]. Its last buffer is the output.
#[derive(Clone, Debug)]
pub struct Scenario {
    pub(super) design: Design,
    pub(super) program: Program,
    pub(super) threads: Option<NonZero<usize>>,
}

impl Scenario {
    /// The PTX and its launch.
    pub fn program(&self) -> &Program {
        &self.program
    }

    /// The scenario, with its reference computed on so many host threads. `None` is one for each core.
    pub fn with_threads(self, threads: Option<NonZero<usize>>) -> Self {
        Self { threads, ..self }
    }

    /// The path and the text of each Rust file that the line information refers to.
    pub fn sources(&self) -> Vec<(&'static str, &'static str)> {
        match (&self.design.problem, self.design.common.form) {
            (Problem::Gemm(_), Form::Ampere) => vec![gemm::SOURCE, pipeline::SOURCE],
            (Problem::Gemm(_), Form::Hopper) => vec![hopper::GEMM_SOURCE, hopper::SCALES_SOURCE],
            (Problem::Int4Gemm(_), _) => vec![int4_gemm::SOURCE, pipeline::SOURCE],
            (Problem::Attention(_), Form::Ampere) => {
                vec![attention::SOURCE, pipeline::SOURCE, sequence::SOURCE, softmax::SOURCE]
            }
            (Problem::Attention(_), Form::Hopper) => vec![hopper::ATTENTION_SOURCE, sequence::SOURCE, softmax::SOURCE],
        }
    }

    /// Whether it has a planted fault that can upset the phases of an `mbarrier`, and so must not be launched on a GPU.
    pub fn may_hang(&self) -> bool {
        let is_of_synchronisation =
            |fault: &Fault| matches!(fault.kind, Kind::AsyncHazard | Kind::Race | Kind::Deadlock);
        self.design.common.form == Form::Hopper && self.design.common.fault.is_some_and(is_of_synchronisation)
    }

    fn output_and_inputs(&self) -> (&Buffer, &[Buffer]) {
        self.program.buffers.split_last().expect("each scenario has an output")
    }

    /// Loads the kernel and fills its inputs from the seed: floats are standard normal, and integers and scales
    /// uniform.
    pub fn load(&self, device: &mut Device) -> Result<Loaded> {
        let mut loaded = self.program.load(device)?;
        let mut random = Xoshiro256PlusPlus::seed_from_u64(self.design.common.seed);
        let starts =
            if let Problem::Attention(attention) = &self.design.problem { attention.starts() } else { Vec::new() };
        for Buffer { name, ty, .. } in self.output_and_inputs().1 {
            loaded.write(device, name, |index| match (name.as_str(), ty) {
                ("starts", _) => starts[index] as f64,
                ("SA" | "SB", _) => random.random_range(0.5..2.0),
                ("scales", _) => random.random_range(0.125..0.5),
                (_, Type::S8) => random.random::<i8>().into(),
                (_, Type::U8) => random.random::<u8>().into(),
                _ => random.sample(StandardNormal),
            })?;
        }
        if let Problem::Gemm(gemm) = &self.design.problem {
            loaded.launch.intents.push(gemm.intent());
        }
        Ok(loaded)
    }

    /// What the output should be, for the inputs that are on the device.
    pub fn reference(&self, device: &Device, loaded: &Loaded) -> Result<Reference> {
        // Rayon's global pool would have no threads in a process that Python has forked.
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        match ThreadPoolBuilder::new().num_threads(self.threads.map_or(cores, |most| cores.min(most.get()))).build() {
            Ok(pool) => pool.install(|| self.compute_reference(device, loaded)),
            Err(why) => refuse!("the threads of the reference cannot be started: {why}"),
        }
    }

    fn compute_reference(&self, device: &Device, loaded: &Loaded) -> Result<Reference> {
        let read = |name| loaded.read(device, name);
        let ty = self.design.common.ty;
        Ok(match &self.design.problem {
            Problem::Gemm(gemm) if self.design.common.form == Form::Hopper && ty.bits() == 8 && ty != Type::S8 => {
                let scales = gemm.scale_block.map(|_| Result::Ok([read("SA")?, read("SB")?])).transpose()?;
                Reference::fp8_wgmma(gemm, ty, [read("A")?, read("B")?], scales)
            }
            Problem::Gemm(gemm) => Reference::gemm(gemm, ty, device.gpu().arch, [read("A")?, read("B")?]),
            Problem::Int4Gemm(gemm) => Reference::int4_gemm(gemm, ty, [read("A")?, read("W")?, read("scales")?])?,
            Problem::Attention(attention) => Reference::attention(attention, ty, [read("Q")?, read("K")?, read("V")?]),
        })
    }

    /// Compares the output of a run with the reference, and adds the verdict to its report.
    pub fn verify(&self, device: &Device, loaded: &Loaded, report: &mut Report) -> Result<()> {
        let Buffer { name, shape, .. } = self.output_and_inputs().0;
        // The clock only limits the waits, and no result depends on it.
        report.notes.retain(|note| !note.starts_with("the kernel reads a clock"));
        if report.is_whole() {
            self.reference(device, loaded)?.judge(name, shape, &loaded.read(device, name)?, report);
        } else if report.complete {
            report.notes.push(format!("`{name}` was not compared, since only some blocks ran"));
        } else {
            report.notes.push(format!("`{name}` was not compared, since the run stopped early"));
        }
        if let Some(fault) = self.design.common.fault {
            report.notes.push(format!("the planted fault is `{}`: {}", fault.name, fault.about));
        }
        Ok(())
    }

    /// Loads, launches and verifies, on a device of its own.
    pub fn run(&self, gpu: &'static Gpu, options: &Options) -> Result<Report> {
        let mut device = Device::new(gpu);
        let loaded = self.load(&mut device)?;
        let mut report = device.launch(&loaded.module, &loaded.launch, options)?;
        self.verify(&device, &loaded, &mut report)?;
        Ok(report)
    }
}
