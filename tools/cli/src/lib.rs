//! The `lanescope` command. It is a library only so that the Python package can carry it, and may change at any time.
//!
//! It runs GPU kernels on a CPU, and reports their faults at their source lines. `lanescope --help` lists its commands.
//! To run kernels from Rust, use the crate `lanescope-sim`.

mod crosscheck;
#[cfg(target_os = "linux")]
mod env;
#[cfg(target_os = "linux")]
mod exec;
mod explain;
mod init;
mod inspect;
mod layout;
mod reference;
mod run;
mod scenario;
#[cfg(unix)]
mod signals;
mod walkthrough;

use std::ffi::OsString;
use std::io::Write;

use clap::Parser;
use clap::builder::styling::AnsiColor;
use lanescope_session::{Failure, Session};

pub use self::layout::evaluate_after;

/// Runs PTX kernels on a CPU, bit for bit as an H100 does, and reports what they do wrong at their source lines.
#[derive(Parser)]
#[command(
    name = "lanescope",
    bin_name = "lanescope",
    version,
    after_help = "Exit status: 0 with no findings or only warnings, 1 with an error, 2 if it could not run."
)]
enum Command {
    /// Run a kernel, as a launch file describes it
    Run(run::Arguments),
    /// Run any command, such as a build, a CUDA program or pytest, with its kernels in the simulator
    #[cfg(target_os = "linux")]
    Exec(exec::Arguments),
    /// Print the variables for a build that runs apart from `exec`
    #[cfg(target_os = "linux")]
    Env(env::Arguments),
    /// Show an instruction's registers as tensor elements, or why an output has its value
    Inspect(inspect::Arguments),
    /// Say what a kind of finding means, with a wrong kernel and its fix
    Explain(explain::Arguments),
    /// Build a GEMM or flash attention from layouts, and run it
    #[command(subcommand)]
    Scenario(scenario::Arguments),
    /// Compare the simulator with a real GPU, through CUDA or wgpu
    Crosscheck(crosscheck::Arguments),
    /// Print a launch file to fill in
    Init(init::Arguments),
    /// Evaluate an expression of CuTe's layout algebra, and explain or draw it
    Layout(layout::Arguments),
    /// Derive the layouts of a classic construction step by step, then run it
    Walkthrough(walkthrough::Arguments),
}

/// The exit status of a command that could run.
type Status = u8;

/// A text as a string of TOML.
fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

fn hardware_failure(error: lanescope_crosscheck::Error) -> Failure {
    Failure::Hardware(error.to_string())
}

/// A reader that has gone away, like `head`, is no failure.
fn write_to(mut stream: impl Write, text: &str) -> Result<(), Failure> {
    match stream.write_all(text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(format!("cannot print: {error}").into()),
        _ => Ok(()),
    }
}

fn print(text: &str) -> Result<(), Failure> {
    write_to(anstream::stdout(), text)
}

/// Prints to standard output, or to standard error if one of the run's files is written to standard output.
fn show(session: &Session, text: &str) -> Result<(), Failure> {
    if session.writes_to_stdout() { write_to(anstream::stderr(), text) } else { print(text) }
}

fn warn(warning: &str) {
    let style = AnsiColor::Yellow.on_default().bold();
    _ = writeln!(anstream::stderr(), "{style}warning{style:#}: {warning}");
}

/// Carries out a command line, and gives its exit status. From then on, signals end the process.
pub fn main(arguments: Vec<OsString>) -> u8 {
    #[cfg(unix)]
    signals::install();
    let result = match Command::parse_from(arguments) {
        #[cfg(target_os = "linux")]
        Command::Exec(arguments) => exec::exec(&arguments),
        #[cfg(target_os = "linux")]
        Command::Env(arguments) => env::env(&arguments).map(|()| 0),
        Command::Run(arguments) => run::run(&arguments),
        Command::Inspect(arguments) => inspect::inspect(&arguments).map(|()| 0),
        Command::Explain(arguments) => explain::explain(&arguments).map(|()| 0),
        Command::Scenario(arguments) => scenario::scenario(&arguments),
        Command::Crosscheck(arguments) => crosscheck::crosscheck(&arguments),
        Command::Init(arguments) => init::init(&arguments).map(|()| 0),
        Command::Layout(arguments) => layout::layout(&arguments),
        Command::Walkthrough(arguments) => walkthrough::walkthrough(&arguments),
    };
    result.unwrap_or_else(|failure| {
        _ = anstream::stderr().write_all(failure.text().as_bytes());
        2
    })
}
