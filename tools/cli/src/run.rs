//! `lanescope run`

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use lanescope_sim::tap::Listener;
use lanescope_sim::{Checks, Kind, Options, Report};

use crate::crosscheck::Against;
use crate::files::Pending;
use crate::flags::{Flags, one_of};
use crate::prepared::Prepared;
use crate::tensor::write_safetensors;
use crate::{Failure, print};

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

/// What to check, and where the results go.
#[derive(Clone, clap::Args)]
pub(crate) struct RunFlags {
    #[command(flatten)]
    pub(crate) machine: Flags,
    /// The optional checks, separated by commas
    #[arg(long, value_name = "LIST", default_value = "all", value_delimiter = ',', value_parser = CHECKS)]
    checks: Vec<String>,
    /// Estimate cycles, what bounds them, and where warps stall
    #[arg(long)]
    timing: bool,
    /// Write a timeline of warps, pipes and copies that Perfetto opens; implies --timing
    #[arg(long, value_name = "FILE.json")]
    pub(crate) trace: Option<PathBuf>,
    /// Treat a kind of warning as an error
    #[arg(long, value_name = "KIND", value_delimiter = ',', value_parser = one_of(Kind::ALL, Kind::name))]
    deny: Vec<Kind>,
    /// Write every buffer after the run, also when there are findings
    #[arg(long, value_name = "FILE.safetensors")]
    pub(crate) out: Option<PathBuf>,
    /// Write the report as JSON
    #[arg(long, value_name = "FILE")]
    pub(crate) json: Option<PathBuf>,
}

pub(crate) fn run(Arguments { launch, golden, flags }: &Arguments) -> Result<ExitCode, Failure> {
    flags.try_outputs()?;
    let against = Against::golden(golden.as_deref())?;
    against.settle(flags)?.run_file(launch, &against)
}

impl RunFlags {
    pub(crate) fn run_file(&self, launch: &Path, against: &Against) -> Result<ExitCode, Failure> {
        let mut prepared = Prepared::from_file(launch, self.machine.gpu())?;
        let (report, files) = against.run(self, &mut prepared)?;
        self.deliver(&prepared, &report, files)
    }

    /// A path that cannot be written should not cost the whole run.
    pub(crate) fn try_outputs(&self) -> Result<(), String> {
        [&self.out, &self.json, &self.trace].into_iter().flatten().try_for_each(|path| Pending::new(path).map(drop))
    }

    pub(crate) fn checks(&self) -> Checks {
        let wants = |check: &str| self.checks.iter().any(|given| given == check || given == "all");
        let mut checks = Checks::NONE;
        (checks.banks, checks.hazards, checks.fragments) = (wants("banks"), wants("hazards"), wants("fragments"));
        checks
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
            (options.checks, options.resident_blocks, options.tap) = (self.checks(), resident_blocks, tap);
            (options.timing, options.timeline) = (self.timing, self.trace.is_some());
            device.launch(module, launch, &options)
        })?;
        prepared.verify(&mut report)?;
        self.deny.iter().for_each(|&kind| report.deny(kind));
        Ok(report)
    }

    /// Prints the report and writes the files. All are written before any takes the place of an existing one.
    pub(crate) fn deliver(
        &self,
        prepared: &Prepared,
        report: &Report,
        mut files: Vec<Pending>,
    ) -> Result<ExitCode, Failure> {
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
        let locations = report.findings.iter().flat_map(|finding| &finding.locations);
        let text = prepared.render(locations, |text| text.report(report));
        let gap = if report.output.is_empty() || report.output.ends_with('\n') { "" } else { "\n" };
        print(&format!("{}{gap}{text}", report.output))?;
        files.into_iter().try_for_each(Pending::commit)?;
        Ok(ExitCode::from(u8::from(report.has_errors())))
    }
}
