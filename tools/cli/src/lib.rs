//! The `lanescope` command. It is a library only so that the Python package can carry it, and may change at any time.

mod crosscheck;
#[cfg(target_os = "linux")]
mod exec;
mod expect;
mod failure;
mod files;
mod flags;
#[cfg(unix)]
mod guard;
pub mod host;
mod init;
mod inspect;
mod launch_file;
mod layout;
mod limits;
mod nvcc;
mod prepared;
mod progress;
mod run;
mod scenario;
mod tensor;
mod walkthrough;

use std::ffi::OsString;
use std::io::Write;

use clap::Parser;
use clap::builder::styling::AnsiColor;

use self::failure::Failure;

/// Runs PTX kernels on a CPU, bit for bit as an H100 does, and reports what they do wrong at their source lines.
#[derive(Parser)]
#[command(
    name = "lanescope",
    version,
    after_help = "Exit status: 0 with no findings or only warnings, 1 with an error, 2 if it could not run."
)]
enum Command {
    /// Run a kernel, as a launch file describes it
    Run(run::Arguments),
    /// Run a CUDA program, with its kernels in the simulator
    #[cfg(target_os = "linux")]
    Exec(exec::Arguments),
    /// Show an instruction's registers as tensor elements, or where an output came from
    Inspect(inspect::Arguments),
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

impl From<lanescope_scenarios::Error> for Failure {
    fn from(error: lanescope_scenarios::Error) -> Self {
        error.to_string().into()
    }
}

impl From<lanescope_crosscheck::Error> for Failure {
    fn from(error: lanescope_crosscheck::Error) -> Self {
        Self::Hardware(error.to_string())
    }
}

/// Prints to standard output. A reader that has gone away, like `head`, is no failure.
fn print(text: &str) -> Result<(), Failure> {
    match anstream::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(format!("cannot print: {error}").into()),
        _ => Ok(()),
    }
}

/// The exit status of a command that could run.
type Status = u8;

fn warn(warning: &str) {
    let style = AnsiColor::Yellow.on_default().bold();
    _ = writeln!(anstream::stderr(), "{style}warning{style:#}: {warning}");
}

/// Carries out a command line, and gives its exit status. From then on, signals and a want of memory end the process.
pub fn main(arguments: Vec<OsString>) -> u8 {
    #[cfg(unix)]
    guard::install();
    let result = match Command::parse_from(arguments) {
        #[cfg(target_os = "linux")]
        Command::Exec(arguments) => exec::exec(&arguments),
        Command::Run(arguments) => run::run(&arguments),
        Command::Inspect(arguments) => inspect::inspect(&arguments).map(|()| 0),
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
