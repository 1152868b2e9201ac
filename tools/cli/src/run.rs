//! `lanescope run`

use std::num::NonZero;
use std::path::{Path, PathBuf};

use lanescope_sim::tap::Listener;
use lanescope_sim::{Checks, Device, Error, Html, Kind, Launch, Module, Options, Report};

use crate::crosscheck::Against;
use crate::files::Pending;
use crate::flags::{Flags, one_of};
use crate::prepared::Prepared;
use crate::tensor::write_safetensors;
use crate::{Failure, Status, print};

const CHECKS: [&str; 5] = ["all", "none", "banks", "hazards", "fragments"];

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The launch file; `lanescope init` prints one
    #[arg(value_name = "LAUNCH.toml")]
    launch: PathBuf,
    /// Compare every buffer with a recording from `crosscheck --record`
    #[arg(long, value_name = "FILE")]
    golden: Option<PathBuf>,
    #[command(flatten)]
    flags: RunFlags,
}

/// What to check.
#[derive(Clone, clap::Args)]
pub(crate) struct CheckFlags {
    /// The optional checks, separated by commas
    #[arg(long, value_name = "LIST", default_value = "all", value_delimiter = ',', value_parser = CHECKS)]
    checks: Vec<String>,
    /// Estimate cycles, what bounds them, and where warps stall
    #[arg(long)]
    timing: bool,
    /// Write the report as one interactive page, with pictures of banks, fragments and waits; implies --timing
    #[arg(long, value_name = "FILE")]
    pub(crate) html: Option<PathBuf>,
    /// Treat a kind of warning as an error
    #[arg(long, value_name = "KIND", value_delimiter = ',', value_parser = one_of(Kind::ALL, Kind::name))]
    deny: Vec<Kind>,
}

/// How to run one launch, and where the results go.
#[derive(Clone, clap::Args)]
pub(crate) struct RunFlags {
    #[command(flatten)]
    pub(crate) machine: Flags,
    #[command(flatten)]
    pub(crate) checking: CheckFlags,
    /// Take shapes from the kernel's accesses, as `exec` does, and not from the buffers
    #[arg(long)]
    infer_shapes: bool,
    /// Write a timeline of warps, pipes and copies that Perfetto opens; implies --timing
    #[arg(long, value_name = "FILE.json")]
    pub(crate) trace: Option<PathBuf>,
    /// Write every buffer after the run, also when there are findings
    #[arg(long, value_name = "FILE.safetensors")]
    pub(crate) out: Option<PathBuf>,
    /// Write the report as JSON
    #[arg(long, value_name = "FILE")]
    pub(crate) json: Option<PathBuf>,
}

pub(crate) fn run(Arguments { launch, golden, flags }: &Arguments) -> Result<Status, Failure> {
    flags.try_outputs()?;
    let against = Against::golden(golden.as_deref())?;
    against.settle(flags)?.run_file(launch, &against)
}

impl CheckFlags {
    pub(crate) fn checks(&self) -> Checks {
        let wants = |check: &str| self.checks.iter().any(|given| given == check || given == "all");
        let mut checks = Checks::NONE;
        (checks.banks, checks.hazards, checks.fragments) = (wants("banks"), wants("hazards"), wants("fragments"));
        checks
    }

    pub(crate) fn launch(
        &self,
        device: &mut Device,
        module: &Module,
        launch: &Launch,
        mut options: Options,
    ) -> Result<Report, Error> {
        (options.checks, options.timing, options.html) = (self.checks(), self.timing, self.html.is_some());
        let mut report = device.launch(module, launch, &options)?;
        self.deny.iter().for_each(|&kind| report.deny(kind));
        Ok(report)
    }
}

impl RunFlags {
    pub(crate) fn run_file(&self, launch: &Path, against: &Against) -> Result<Status, Failure> {
        let mut prepared = Prepared::from_file(launch, &self.machine)?;
        let (report, files) = against.run(self, &mut prepared)?;
        self.deliver(&prepared, &report, files)
    }

    pub(crate) fn try_outputs(&self) -> Result<(), String> {
        Pending::try_paths([&self.out, &self.json, &self.trace, &self.checking.html])
    }

    /// Runs the kernel, and compares its outputs with what is expected of them.
    pub(crate) fn simulate(
        &self,
        prepared: &mut Prepared,
        resident_blocks: Option<NonZero<u64>>,
        tap: Option<Listener>,
    ) -> Result<Report, Failure> {
        let mut report = prepared.simulate(&self.machine, |device, module, launch, options| {
            let mut options: Options = options;
            let mut launch = launch.clone();
            options.resident_blocks = resident_blocks;
            if self.infer_shapes {
                (launch.intents, launch.tensors) = (Vec::new(), device.infer_tensors(module, &launch, &options)?);
            }
            (options.timeline, options.tap) = (self.trace.is_some(), tap);
            self.checking.launch(device, module, &launch, options)
        })?;
        prepared.verify(&mut report).map(|()| report)
    }

    /// Writes the files that the flags ask for.
    pub(crate) fn outputs(&self, prepared: &Prepared, report: &Report) -> Result<Vec<Pending>, Failure> {
        let mut files = Vec::new();
        if let Some(path) = &self.out {
            files.push(
                Pending::new(path)?
                    .write(|to| write_safetensors(to, &prepared.buffers, [].into(), prepared.reader()))?,
            );
        }
        if let Some(path) = &self.json {
            files.push(Pending::new(path)?.write_json(report)?);
        }
        if let Some((path, timing)) = self.trace.as_ref().zip(report.timing.as_ref()) {
            files.push(Pending::new(path)?.write(|to| Ok(serde_json::to_writer(to, &timing.timeline)?))?);
        }
        if let Some(path) = &self.checking.html {
            let mut html = Html::default();
            prepared.ptx.add_to(&mut html, report, |name| prepared.source(name));
            files.push(Pending::new(path)?.write_text(&html.page())?);
        }
        Ok(files)
    }

    /// Prints the report and writes the files. All are written before any takes the place of an existing one.
    pub(crate) fn deliver(
        &self,
        prepared: &Prepared,
        report: &Report,
        mut files: Vec<Pending>,
    ) -> Result<Status, Failure> {
        files.extend(self.outputs(prepared, report)?);
        print(&prepared.text(report))?;
        Pending::commit(files)?;
        Ok(u8::from(report.has_errors()))
    }
}
