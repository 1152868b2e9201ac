//! `lanescope scenario`

mod emit;
mod settings;
mod sweep;

use std::fmt::Write;
use std::path::PathBuf;

use lanescope_scenarios::Design;

use self::settings::{Choices, FlashAttention, Gemm, ScenarioKind, Settings};
use crate::crosscheck::{Backend, Baseline, HardwareFlags};
use crate::run::finish_run;
use crate::{Failure, Status, print, show};
use lanescope_session::Config;

const SWEEPS: &str = "Several values for a setting, as in `--smem plain,swizzled --stages 2,3`, make a sweep.";

#[derive(clap::Subcommand)]
pub(crate) enum Arguments {
    /// C = A·B, with a pipeline of cp.async stages
    #[command(after_help = SWEEPS)]
    Gemm(Options<Gemm>),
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
        Arguments::FlashAttention(options) => options.run(),
    }
}

impl<K: ScenarioKind> Options<K> {
    fn run(&self) -> Result<Status, Failure> {
        let Self { flags, emit, .. } = self;
        let choices = self.settings.choices(self.file.as_deref())?;
        if choices.get("fault").is_some_and(|values| values == &["list"]) {
            return print(&list_faults(&K::design())).map(|()| 0);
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
        let mut prepared = session.prepare_scenario(design.build()?)?;
        let (report, mut files) = baseline.run(&session, &mut prepared)?;
        if let Some(folder) = emit {
            files.extend(emit::emit(folder, K::NAME, design, &prepared)?);
        }
        show(&session, &format!("{}\n\n", describe(K::NAME, design, &Choices::new())))?;
        finish_run(&session, &prepared, report, files)
    }
}

/// The command that gives this design, without the settings that are `varied`.
fn describe(name: &str, design: &Design, varied: &Choices) -> String {
    let mut text = format!("lanescope scenario {name}");
    for setting in
        design.settings().into_iter().filter(|setting| varied.get(setting.name).is_none_or(|values| values.len() < 2))
    {
        let quote = if setting.value.chars().all(|c| c.is_alphanumeric() || c == '-') { "" } else { "'" };
        if setting.value != "none" {
            _ = write!(text, " --{}={quote}{}{quote}", setting.name, setting.value);
        }
    }
    text
}

fn list_faults(design: &Design) -> String {
    let line =
        |fault: &&lanescope_scenarios::Fault| format!("{:24}{:16}{}\n", fault.name, fault.kind.name(), fault.about);
    design.faults().iter().map(line).collect()
}
