//! `lanescope exec`

mod capture;
mod causes;
mod declared;
mod frontend;
mod process;
mod selection;
mod summary;
mod text;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lanescope_session::config::{CheckOptions, MachineOptions};
use lanescope_session::files::PendingFile;
use lanescope_session::{Config, Failure, Session};

use self::declared::DeclaredTensor;
use self::frontend::Simulator;
use self::selection::Selection;
use crate::{Status, show, signals, write_to};

#[derive(clap::Args)]
#[command(after_help = "Exit status: 1 with an error in a kernel or if the program fails, 2 if it could not run.")]
pub(crate) struct Arguments {
    /// The command and its arguments
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    /// Name and shape the program's Nth allocation, counted from 1, as in `1=A:f16[256,128]`
    #[arg(long, value_name = "N=NAME:TYPE[SHAPE]")]
    tensor: Vec<DeclaredTensor>,
    /// Save each launch as a launch file, with its PTX and its inputs
    #[arg(long, value_name = "FOLDER")]
    capture: Option<PathBuf>,
    #[command(flatten)]
    selection: Selection,
    /// Print the whole report of each kernel, however many there are
    #[arg(long)]
    full: bool,
    #[command(flatten)]
    machine: MachineOptions,
    #[command(flatten)]
    checking: CheckOptions,
}

pub(crate) fn exec(arguments: &Arguments) -> Result<Status, Failure> {
    let Arguments { command, tensor, capture, selection, full, machine, checking } = arguments;
    let session = Session::new(Config { machine: machine.clone(), checking: checking.clone(), ..Config::default() })?;
    let program = process::find(&command[0]);
    for path in program.iter().map(PathBuf::as_path).chain(command.iter().map(Path::new)) {
        session.inputs.add(path);
    }
    session.protect_inputs()?;

    let simulator = Arc::new(Simulator::new(session, tensor.clone(), capture.clone(), selection.clone()));
    let Simulator { session, sources, .. } = &*simulator;
    let exit = process::run(command, simulator.server(), session.writes_to_stdout())?;
    let summary = simulator.conclude(exit.signal.is_some());
    let text = text::report(&summary, &command[0], exit.status, sources, *full);
    // A command without kernels, such as a build, keeps its standard output to itself.
    let shown = if summary.is_empty() { write_to(anstream::stderr(), &text) } else { show(session, &text) };
    let write_files = || {
        let json = checking.json.as_ref().map(|path| PendingFile::new(path)?.write_json(&summary.json(exit.status)));
        let html = checking.html.as_ref().map(|path| PendingFile::new(path)?.write_text(&summary.html(sources)));
        let mut files = json.into_iter().chain(html).collect::<Result<Vec<_>, _>>()?;
        files.extend(summary.for_ci(exit.status, sources).files(checking)?);
        session.commit(files)
    };
    // A run that is interrupted before its first launch has nothing that is worth an earlier report.
    let written = if exit.signal.is_some() && summary.launches == 0 { Ok(()) } else { write_files() };
    if let Some(signal) = exit.signal {
        signals::die_of(signal);
    }
    shown?;
    written?;
    if !summary.refusals.is_empty() {
        return Err(Failure::Rendered(text::refusals(&summary)));
    }
    Ok(u8::from(summary.has_errors() || !exit.status.success()))
}
