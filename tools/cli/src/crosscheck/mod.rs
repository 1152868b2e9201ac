//! `lanescope crosscheck`, and what `--crosscheck` and `--golden` add to other commands.

mod card;
mod case;
mod golden;
mod suite;

use std::path::{Path, PathBuf};

use lanescope_crosscheck::{Adapter, Card, Executor, Mode, Replay, Shader};
use lanescope_session::config::one_of;
use lanescope_session::files::PendingFile;
use lanescope_session::prepared::Prepared;
use lanescope_session::{Config, LaunchSettings, Session};
use lanescope_sim::Report;
use lanescope_sim::tap::Product;

use self::golden::Golden;
use crate::run::run_file;
use crate::{Failure, Status, hardware_failure};

const DEFAULT_SAMPLE: usize = 50_000;
/// A sample is held in memory, at up to 5 KB a tile.
const MAX_SAMPLE: usize = 500_000;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Backend {
    /// The whole launch on an NVIDIA card
    Cuda,
    /// Its mma tiles in compute shaders, on any adapter
    Wgpu,
}

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The launch file; `lanescope init` prints one
    #[arg(value_name = "LAUNCH.toml", required_unless_present = "suite")]
    launch: Option<PathBuf>,
    /// What to compare with
    #[arg(long, default_value = "cuda")]
    backend: Backend,
    #[command(flatten)]
    suite: suite::SuiteFlags,
    #[command(flatten)]
    flags: Config,
    #[command(flatten)]
    hardware: HardwareFlags,
}

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Hardware")]
pub(crate) struct HardwareFlags {
    /// With cuda: keep the card's buffers as a golden file, for `run --golden`
    #[arg(long, value_name = "FILE")]
    pub(crate) record: Option<PathBuf>,
    /// With wgpu: how the shaders multiply [default: both, where the adapter can]
    #[arg(long, value_delimiter = ',', value_parser = one_of(Mode::ALL, Mode::name))]
    mode: Vec<Mode>,
    /// With wgpu: a part of the adapter's name [default: the best one]
    #[arg(long, value_name = "NAME")]
    adapter: Option<String>,
    /// With wgpu: how many of the run's mma tiles to compare [default: 50000]
    #[arg(long, value_name = "N|all", value_parser = sample)]
    sample: Option<Sample>,
    /// Where a tile that differs is saved, as a launch of its own [default: lanescope-mismatch]
    #[arg(long, value_name = "FOLDER")]
    save: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq)]
struct Sample(Option<usize>);

fn sample(text: &str) -> Result<Sample, String> {
    match text.parse() {
        _ if text == "all" => Ok(Sample(None)),
        Ok(tiles @ 1..=MAX_SAMPLE) => Ok(Sample(Some(tiles))),
        _ => Err(format!("expected `all`, or a number from 1 to {MAX_SAMPLE}")),
    }
}

/// What a run's results are compared with.
pub(crate) enum Baseline<'a> {
    Nothing,
    Golden(Golden),
    Card(Card, &'a HardwareFlags),
    Adapter(Box<Adapter>, &'a HardwareFlags),
}

pub(crate) fn crosscheck(arguments: &Arguments) -> Result<Status, Failure> {
    let baseline = Baseline::hardware(Some(arguments.backend), &arguments.hardware)?;
    let session = baseline.session(&arguments.flags)?;
    match &arguments.launch {
        Some(launch) => run_file(&session, launch, &baseline),
        None => arguments.suite.run(&session, &baseline),
    }
}

impl HardwareFlags {
    /// A shader for each mode that was asked for, and a note if a mode was left out.
    fn shaders<'a>(&self, adapter: &'a Adapter) -> Result<(Vec<Shader<'a>>, Option<String>), Failure> {
        let mut shaders = Vec::new();
        let mut note = None;
        for &mode in Mode::ALL.iter().filter(|mode| self.mode.is_empty() || self.mode.contains(mode)) {
            match Shader::new(adapter, mode) {
                Ok(shader) => shaders.push(shader),
                Err(why) if self.mode.is_empty() => note = Some(format!("the {} mode did not run: {why}", mode.name())),
                Err(why) => return Err(hardware_failure(why)),
            }
        }
        Ok((shaders, note))
    }
}

impl<'a> Baseline<'a> {
    pub(crate) fn golden(path: Option<&Path>) -> Result<Self, Failure> {
        Ok(path.map(Golden::read).transpose()?.map_or(Self::Nothing, Self::Golden))
    }

    pub(crate) fn hardware(backend: Option<Backend>, flags: &'a HardwareFlags) -> Result<Self, Failure> {
        let for_wgpu = !flags.mode.is_empty() || flags.adapter.is_some() || flags.sample.is_some();
        PendingFile::check_writable(&flags.record)?;
        let why = match backend {
            None if *flags == HardwareFlags::default() => return Ok(Self::Nothing),
            None => "`--record`, `--mode`, `--adapter`, `--sample` and `--save` need `--crosscheck`",
            Some(Backend::Cuda) if for_wgpu => "`--mode`, `--adapter` and `--sample` are for the wgpu back end",
            Some(Backend::Cuda) => return Ok(Self::Card(Card::open().map_err(hardware_failure)?, flags)),
            Some(Backend::Wgpu) if flags.record.is_some() => {
                "`--record` needs the cuda back end, which runs whole kernels"
            }
            Some(Backend::Wgpu) => {
                return Ok(Self::Adapter(
                    Adapter::open(flags.adapter.as_deref()).map_err(hardware_failure)?.into(),
                    flags,
                ));
            }
        };
        Err(why.to_owned().into())
    }

    /// Opens a session. Options that were not given are taken from the golden file or the hardware.
    pub(crate) fn session(&self, config: &Config) -> Result<Session, Failure> {
        if !config.single_launch.blocks.is_empty() && !matches!(self, Self::Nothing) {
            return Err(
                String::from("a comparison with hardware needs the whole grid, so it takes no `--blocks`").into()
            );
        }
        let mut config = config.clone();
        let machine = &mut config.machine;
        match self {
            Self::Golden(golden) => golden.fill_in_options(machine)?,
            Self::Card(card, _) => {
                machine.arch.get_or_insert(card.gpu().map_err(hardware_failure)?);
            }
            // Vulkan does not name NVIDIA's generations, but CUDA does.
            Self::Adapter(adapter, _) if machine.arch.is_none() && adapter.is_nvidia() => {
                let card = Card::open().ok().filter(|card| card.describe().device == adapter.name());
                machine.arch = card.and_then(|card| card.gpu().ok());
            }
            Self::Adapter(..) | Self::Nothing => {}
        }
        let session = Session::new(config)?;
        match self {
            Self::Golden(golden) => session.inputs.add(&golden.path),
            Self::Card(_, hardware) => PendingFile::check_writable(session.config.outputs().chain(&hardware.record))?,
            Self::Adapter(..) | Self::Nothing => {}
        }
        Ok(session)
    }

    /// Simulates and compares. The files are a recording, or the cases that reproduce mismatches.
    pub(crate) fn run(
        &self,
        session: &Session,
        prepared: &mut Prepared,
    ) -> Result<(Report, Vec<PendingFile>), Failure> {
        match self {
            Self::Nothing => Ok((session.simulate(prepared, LaunchSettings::default())?, Vec::new())),
            Self::Golden(golden) => Ok((golden.run(session, prepared)?, Vec::new())),
            Self::Card(card, hardware) => card::run(card, hardware.record.as_deref(), session, prepared),
            Self::Adapter(adapter, hardware) => replay(adapter, hardware, session, prepared),
        }
    }
}

fn replay(
    adapter: &Adapter,
    hardware: &HardwareFlags,
    session: &Session,
    prepared: &mut Prepared,
) -> Result<(Report, Vec<PendingFile>), Failure> {
    let (shaders, note) = hardware.shaders(adapter)?;
    let gpu = session.config.machine.gpu();
    let sample = hardware.sample.map_or(Some(DEFAULT_SAMPLE), |sample| sample.0);
    let replay = Replay::new(shaders.iter().map(|shader| shader as &dyn Executor).collect(), gpu, sample);
    let record_product = |product: Product| replay.record_product(product);
    let mut report =
        session.simulate(prepared, LaunchSettings { tap: Some(&record_product), ..LaunchSettings::default() })?;
    let before = report.findings.len();
    let cases = replay.finish(&mut report).map_err(hardware_failure)?;
    if let Some(note) = note {
        report.notes.push(note);
    }
    let files = case::save(hardware.save.as_deref(), gpu, report.findings[before..].iter_mut().zip(&cases).collect())?;
    Ok((report, files))
}
