//! The `lanescope` command.

fn main() -> std::process::ExitCode {
    lanescope::main(std::env::args_os().collect()).into()
}
