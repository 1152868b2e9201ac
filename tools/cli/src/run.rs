//! `lanescope run`

use std::path::{Path, PathBuf};

use lanescope_session::files::PendingFile;
use lanescope_session::prepared::Prepared;
use lanescope_session::{Config, Session};
use lanescope_sim::Report;

use crate::crosscheck::Baseline;
use crate::{Failure, Status, show};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The launch file; `lanescope init` prints one
    #[arg(value_name = "LAUNCH.toml")]
    launch: PathBuf,
    /// Compare every buffer with a recording from `crosscheck --record`
    #[arg(long, value_name = "FILE")]
    golden: Option<PathBuf>,
    #[command(flatten)]
    config: Config,
}

pub(crate) fn run(Arguments { launch, golden, config }: &Arguments) -> Result<Status, Failure> {
    let baseline = Baseline::golden(golden.as_deref())?;
    run_file(&baseline.session(config)?, launch, &baseline)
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
