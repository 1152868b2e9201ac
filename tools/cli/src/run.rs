//! `lanescope run`

use std::path::{Path, PathBuf};

use lanescope_session::files::Pending;
use lanescope_session::prepared::Prepared;
use lanescope_session::{Config, Session};
use lanescope_sim::Report;

use crate::crosscheck::Against;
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
    let against = Against::golden(golden.as_deref())?;
    run_file(&against.session(config)?, launch, &against)
}

pub(crate) fn run_file(session: &Session, launch: &Path, against: &Against) -> Result<Status, Failure> {
    let mut prepared = session.prepare_file(launch)?;
    let (report, files) = against.run(session, &mut prepared)?;
    deliver(session, &prepared, report, files)
}

/// Prints the report and writes the files. All are written before any takes the place of an existing one.
pub(crate) fn deliver(
    session: &Session,
    prepared: &Prepared,
    mut report: Report,
    mut files: Vec<Pending>,
) -> Result<Status, Failure> {
    session.conclude(&mut report, &prepared.sources);
    files.extend(session.outputs(prepared, &report)?);
    show(session, &prepared.text(&report))?;
    session.commit(files)?;
    Ok(u8::from(report.has_errors()))
}
