//! `lanescope inspect`

use std::path::PathBuf;

use lanescope_session::config::MachineOptions;
use lanescope_session::files::PendingFile;
use lanescope_session::tensor::parse_element;
use lanescope_session::{Config, LaunchSettings, Session};
use lanescope_sim::inspect::{Breakpoint, Query};

use crate::{Failure, show};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("query").required(true))]
pub(crate) struct Arguments {
    /// The launch file; `lanescope init` prints one
    #[arg(value_name = "LAUNCH.toml")]
    launch: PathBuf,
    /// Stop at this source line; without line information, at this line of the PTX
    #[arg(long, value_name = "[FILE:]N", group = "query", value_parser = source_line)]
    line: Option<Breakpoint>,
    /// Stop at this line of the PTX
    #[arg(long, value_name = "N", group = "query")]
    ptx_line: Option<u32>,
    /// Say where this element of an output came from, as in `C[17,3]`
    #[arg(long, group = "query", value_parser = element, conflicts_with_all = ["block", "warp", "visit", "operand"])]
    element: Option<Query>,
    /// Say why this element of an output has its value: its whole computation backwards, by source line
    #[arg(long, value_name = "ELEMENT", group = "query", value_parser = why, conflicts_with_all = ["block", "warp", "visit", "operand"])]
    why: Option<Query>,
    /// The block to stop in
    #[arg(long, value_name = "X[,Y[,Z]]", default_value = "0", value_parser = block)]
    block: [u32; 3],
    /// The warp of that block
    #[arg(long, value_name = "N", default_value_t = 0)]
    warp: u32,
    /// Which of that warp's executions of the line, counting from 0
    #[arg(long, value_name = "N", default_value_t = 0)]
    visit: u64,
    /// Show only these operands, as in A,B
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    operand: Vec<String>,
    /// Write the same as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    #[command(flatten)]
    flags: MachineOptions,
}

fn source_line(text: &str) -> Result<Breakpoint, &'static str> {
    let (file, line) = text.rsplit_once(':').map_or((None, text), |(file, line)| (Some(file.into()), line));
    let mut breakpoint = Breakpoint::new(line.parse().map_err(|_| "expected a line like 57 or kernel.cu:57")?);
    breakpoint.file = file;
    Ok(breakpoint)
}

fn element(text: &str) -> Result<Query, &'static str> {
    parse_element(text).map(|(tensor, coordinates)| Query::Element { tensor, coordinates })
}

fn why(text: &str) -> Result<Query, &'static str> {
    parse_element(text).map(|(tensor, coordinates)| Query::Why { tensor, coordinates })
}

fn block(text: &str) -> Result<[u32; 3], &'static str> {
    let list = text.trim_matches(['(', ')']);
    let given: Option<Vec<u32>> = list.split(',').map(|number| number.trim().parse().ok()).collect();
    let given = given.filter(|given| given.len() <= 3).ok_or("expected one to three whole numbers, like 1,0")?;
    Ok(std::array::from_fn(|axis| given.get(axis).copied().unwrap_or(0)))
}

pub(crate) fn inspect(arguments: &Arguments) -> Result<(), Failure> {
    let query = arguments.element.clone().or(arguments.why.clone()).unwrap_or_else(|| {
        let mut at = arguments.line.clone().unwrap_or(Breakpoint::new(arguments.ptx_line.unwrap_or(0)));
        at.in_ptx = arguments.ptx_line.is_some();
        at.block = arguments.block;
        at.warp = arguments.warp;
        at.visit = arguments.visit;
        Query::Stop(at)
    });
    let mut config = Config { machine: arguments.flags.clone(), ..Config::default() };
    config.checking.json = arguments.json.clone();
    let session = Session::new(config)?;
    let mut prepared = session.prepare_file(&arguments.launch)?;
    let mut inspection = session.inspect(&mut prepared, &query, LaunchSettings::default())?;
    if let Some(stop) = inspection.stop.as_mut().filter(|_| !arguments.operand.is_empty()) {
        let names: Vec<_> = stop.operands.iter().map(|operand| operand.name).collect();
        if let Some(unknown) =
            arguments.operand.iter().find(|given| !names.iter().any(|name| name.eq_ignore_ascii_case(given)))
        {
            return Err(format!("this {} has no operand `{unknown}`; it has {}", stop.op, names.join(", ")).into());
        }
        stop.operands.retain(|operand| arguments.operand.iter().any(|given| given.eq_ignore_ascii_case(operand.name)));
    }

    let json = arguments.json.as_ref().map(|path| PendingFile::new(path)?.write_json(&inspection)).transpose()?;
    show(&session, &prepared.inspection_text(&inspection))?;
    Ok(session.commit(json)?)
}
