//! The `lanescope` command.

mod expect;
mod files;
mod init;
mod inspect;
mod launch_file;
mod launching;
mod layout;
mod run;
mod tensor;
mod walkthrough;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;
use clap::builder::styling::AnsiColor;

/// Runs PTX kernels on a CPU, bit for bit as an H100 does, and reports what they do wrong at their source lines.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit status: 0 with no findings or only warnings, 1 with an error, 2 if it could not run."
)]
enum Command {
    /// Run a kernel, as a launch file describes it
    Run(run::Arguments),
    /// Show an instruction's registers as tensor elements, or where an output came from
    Inspect(inspect::Arguments),
    /// Print a launch file to fill in
    Init(init::Arguments),
    /// Evaluate an expression of CuTe's layout algebra, and explain or draw it
    Layout(layout::Arguments),
    /// Derive the layouts of a classic construction step by step, then run it
    Walkthrough(walkthrough::Arguments),
}

/// Why a command could not run, ready to print.
struct Failure(String);

impl From<String> for Failure {
    fn from(message: String) -> Self {
        let style = AnsiColor::BrightRed.on_default().bold();
        Self(format!("{style}error{style:#}: {}\n", message.trim_end()))
    }
}

/// Prints to standard output. A reader that has gone away, like `head`, is no failure.
fn print(text: &str) -> Result<(), Failure> {
    match anstream::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(format!("cannot print: {error}").into()),
        _ => Ok(()),
    }
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Run(arguments) => run::run(&arguments),
        Command::Inspect(arguments) => inspect::inspect(&arguments).map(|()| ExitCode::SUCCESS),
        Command::Init(arguments) => init::init(&arguments).map(|()| ExitCode::SUCCESS),
        Command::Layout(arguments) => layout::layout(&arguments),
        Command::Walkthrough(arguments) => walkthrough::walkthrough(&arguments),
    };
    result.unwrap_or_else(|Failure(text)| {
        _ = anstream::stderr().write_all(text.as_bytes());
        ExitCode::from(2)
    })
}
