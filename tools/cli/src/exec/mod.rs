//! `lanescope exec`

mod capture;
mod declared;
mod process;
mod session;
mod summary;

use std::ffi::OsString;
use std::path::PathBuf;

use self::declared::Declared;
use self::session::Session;
use crate::files::Pending;
use crate::flags::Flags;
use crate::run::CheckFlags;
use crate::{Failure, Status, guard, print};

#[derive(clap::Args)]
#[command(after_help = "Exit status: 1 with an error in a kernel or if the program fails, 2 if it could not run.")]
pub(crate) struct Arguments {
    /// A program that is linked with `-cudart shared`, and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    /// Name and shape the program's Nth allocation, counted from 1, as in `1=A:f16[256,128]`
    #[arg(long, value_name = "N=NAME:TYPE[SHAPE]")]
    tensor: Vec<Declared>,
    /// Save each launch as a launch file, with its PTX and its inputs
    #[arg(long, value_name = "FOLDER")]
    capture: Option<PathBuf>,
    #[command(flatten)]
    machine: Flags,
    #[command(flatten)]
    checking: CheckFlags,
    /// Write the reports as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

pub(crate) fn exec(arguments: &Arguments) -> Result<Status, Failure> {
    let (json, html) = (&arguments.json, &arguments.checking.html);
    Pending::try_paths([json, html])?;
    let session = Session::new(arguments);
    let (status, refusal) = process::run(&arguments.command, &session)?;
    guard::give_way_to_signal();
    let summary = session.into_summary();
    print(&summary.text(status))?;
    if let Some(refusal) = refusal {
        return Err(summary::explain(refusal));
    }
    let json = json.as_ref().map(|path| Pending::new(path)?.write_json(&summary.json(status))).transpose()?;
    let html = html.as_ref().map(|path| Pending::new(path)?.write_text(&summary.html())).transpose()?;
    Pending::commit(json.into_iter().chain(html))?;
    Ok(u8::from(summary.has_errors() || !status.success()))
}
