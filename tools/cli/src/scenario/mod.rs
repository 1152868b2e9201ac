//! `lanescope scenario`

mod emit;
mod settings;
mod sweep;

use std::fmt::Write;
use std::path::PathBuf;

use lanescope_scenarios::{Design, Fault};
use lanescope_session::Config;

use self::settings::{Choices, FlashAttention, Gemm, Int4Gemm, ScenarioKind, Settings};
use crate::crosscheck::{Backend, Baseline, HardwareFlags};
use crate::run::finish_run;
use crate::{Failure, Status, print, show};

const SWEEPS: &str = "Several values for a setting, as in `--smem plain,swizzled --stages 2,3`, make a sweep.";

#[derive(clap::Subcommand)]
pub(crate) enum Arguments {
    /// C = A·B, with a pipeline of cp.async stages, or in Hopper's form
    #[command(after_help = SWEEPS)]
    Gemm(Options<Gemm>),
    /// C = A·Wᵀ, for int4 weights with group scales
    #[command(after_help = SWEEPS)]
    Int4Gemm(Options<Int4Gemm>),
    /// Flash attention, forward
    #[command(after_help = SWEEPS)]
    FlashAttention(Options<FlashAttention>),
}

#[derive(clap::Args)]
pub(crate) struct Options<K: ScenarioKind> {
    /// A file of settings, as in `tile = "64x64x32"`; flags take precedence
    #[arg(value_name = "SETTINGS.toml")]
    file: Option<PathBuf>,
    /// Write kernel.ptx, launch.toml and the inputs; in a sweep, a folder for each
    #[arg(long, value_name = "FOLDER")]
    emit: Option<PathBuf>,
    /// Compare with real hardware, as `lanescope crosscheck` does
    #[arg(long, value_name = "BACKEND")]
    crosscheck: Option<Backend>,
    /// Compare every buffer with a recording from `--record`
    #[arg(long, value_name = "FILE", conflicts_with = "crosscheck")]
    golden: Option<PathBuf>,
    #[command(flatten)]
    flags: Config,
    #[command(flatten)]
    hardware: HardwareFlags,
    #[command(flatten)]
    settings: Settings<K>,
}

pub(crate) fn scenario(arguments: &Arguments) -> Result<Status, Failure> {
    match arguments {
        Arguments::Gemm(options) => options.run(),
        Arguments::Int4Gemm(options) => options.run(),
        Arguments::FlashAttention(options) => options.run(),
    }
}

impl<K: ScenarioKind> Options<K> {
    fn run(&self) -> Result<Status, Failure> {
        let Self { flags, emit, .. } = self;
        let mut choices = self.settings.choices(self.file.as_deref())?;
        if choices.get("fault").is_some_and(|values| values == &["list"]) {
            choices.remove("fault");
            return print(&list_faults(&sweep::combinations(K::design(), &choices)?[0])).map(|()| 0);
        }
        let designs = sweep::combinations(K::design(), &choices)?;
        if designs.len() > 1 && (self.golden.is_some() || self.hardware.record.is_some()) {
            return Err("a sweep has no single set of buffers for a golden file".to_owned().into());
        }
        let baseline = match Baseline::hardware(self.crosscheck, &self.hardware)? {
            Baseline::Nothing => Baseline::golden(self.golden.as_deref())?,
            hardware => hardware,
        };
        let session = baseline.session(flags)?;
        if let Some(file) = &self.file {
            session.inputs.add(file);
        }
        let [design] = &designs[..] else {
            return sweep::sweep(K::NAME, &designs, &choices, &session, &baseline, emit.as_deref());
        };
        let mut prepared = session.prepare_scenario(design.build_for(session.config.machine.gpu())?)?;
        let (report, mut files) = baseline.run(&session, &mut prepared)?;
        if let Some(folder) = emit {
            files.extend(emit::emit(folder, K::NAME, design, &prepared)?);
        }
        show(&session, &format!("{}\n\n", describe(K::NAME, &designs)))?;
        finish_run(&session, &prepared, report, files)
    }
}

/// The command that gives these designs, without the settings in which they differ.
fn describe(name: &str, designs: &[Design]) -> String {
    let mut text = format!("lanescope scenario {name}");
    let all: Vec<_> = designs.iter().map(Design::settings).collect();
    for setting in all[0].iter().filter(|&setting| all.iter().all(|settings| settings.contains(setting))) {
        let quote = if setting.value.chars().all(|c| c.is_alphanumeric() || c == '-') { "" } else { "'" };
        if setting.value != "none" {
            _ = write!(text, " --{}={quote}{}{quote}", setting.name, setting.value);
        }
    }
    text
}

fn list_faults(design: &Design) -> String {
    let line = |fault: &&Fault| format!("{:24}{:16}{}\n", fault.name, fault.kind.name(), fault.about);
    design.faults().iter().map(line).collect()
}
