//! `lanescope run`

use std::path::{Path, PathBuf};

use lanescope_session::files::PendingFile;
use lanescope_session::prepared::Prepared;
use lanescope_session::{Config, LaunchSettings, Session};
use lanescope_sim::Report;

use crate::crosscheck::Baseline;
use crate::reference::{FunctionName, Python};
use crate::{Failure, Status, show};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The launch file; `lanescope init` prints one
    #[arg(value_name = "LAUNCH.toml")]
    launch: PathBuf,
    /// Compare every buffer with a recording from `crosscheck --record`
    #[arg(long, value_name = "FILE")]
    golden: Option<PathBuf>,
    /// Compare the outputs with those of a PyTorch or NumPy function, and explain a difference
    #[arg(long, value_name = "FILE.py:FUNCTION", conflicts_with = "golden")]
    reference: Option<FunctionName>,
    #[command(flatten)]
    config: Config,
}

pub(crate) fn run(Arguments { launch, golden, reference, config }: &Arguments) -> Result<Status, Failure> {
    let baseline = Baseline::golden(golden.as_deref())?;
    let session = baseline.session(config)?;
    let Some(reference) = reference else { return run_file(&session, launch, &baseline) };
    session.inputs.add(&reference.file);
    let python = Python::start(reference)?;
    let mut prepared = session.prepare_file(launch)?;
    let settings = LaunchSettings { reference: Some(&|question| python.ask(&question)), ..LaunchSettings::default() };
    let report = session.simulate(&mut prepared, settings)?;
    finish_run(&session, &prepared, report, Vec::new())
}

pub(crate) fn run_file(session: &Session, launch: &Path, baseline: &Baseline) -> Result<Status, Failure> {
    let mut prepared = session.prepare_file(launch)?;
    let (report, files) = baseline.run(session, &mut prepared)?;
    finish_run(session, &prepared, report, files)
}

/// Prints the report and writes the files. All are written before any takes the place of an existing one.
pub(crate) fn finish_run(
    session: &Session,
    prepared: &Prepared,
    mut report: Report,
    mut files: Vec<PendingFile>,
) -> Result<Status, Failure> {
    session.conclude(&mut report, &prepared.sources);
    files.extend(session.outputs(prepared, &report)?);
    show(session, &prepared.text(&report))?;
    session.commit(files)?;
    Ok(u8::from(report.has_errors()))
}
