//! Runs `ptxas` and `nvdisasm` for the cycle model.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use lanescope_sim::assembler::{Assembly, Source};

use crate::files::temporary::Temporary;
use crate::toolkit;

/// How long each of the programs may take.
const PATIENCE: Duration = Duration::from_secs(60);

static PTXAS: LazyLock<Option<PathBuf>> = LazyLock::new(|| toolkit::find("ptxas"));
static NVDISASM: LazyLock<Option<PathBuf>> = LazyLock::new(|| toolkit::find("nvdisasm"));

/// Runs a program in a folder, and returns all that it prints.
fn run(
    name: &str,
    program: &Option<PathBuf>,
    folder: &Path,
    arguments: &[impl AsRef<OsStr>],
) -> Result<String, String> {
    let program = program.as_ref().ok_or_else(|| format!("`{name}` is not installed"))?;
    let log = folder.join("log");
    let finish = || {
        let file = File::create(&log)?;
        let mut command = Command::new(program);
        command.args(arguments).current_dir(folder).stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file);
        let mut child = command.spawn()?;
        let start = Instant::now();
        while child.try_wait()?.is_none() && start.elapsed() < PATIENCE {
            std::thread::sleep(Duration::from_millis(2));
        }
        child.kill()?;
        Ok::<_, std::io::Error>((child.wait()?, fs::read(&log)?))
    };
    let (status, printed) = finish().map_err(|error| format!("`{name}` does not run: {error}"))?;
    let printed = String::from_utf8_lossy(&printed).into_owned();
    if status.success() {
        return Ok(printed);
    }
    let complaint = printed.lines().find(|line| line.contains("error") || line.contains("fatal"));
    Err(match complaint.and_then(|line| line.split_once(" : ")) {
        Some((_, why)) => format!("`{name}` says \"{why}\""),
        None => format!("`{name}` has failed, or has taken more than {} s", PATIENCE.as_secs()),
    })
}

pub(crate) fn assemble(Source { ptx, kernel, target, fmad, .. }: Source) -> Result<Assembly, String> {
    PTXAS.as_ref().ok_or("`ptxas` is not installed")?;
    let no_folder = |error| format!("`ptxas` has no folder to work in: {error}");
    let scratch = Temporary::folder().map_err(no_folder)?;
    let folder = scratch.path();
    fs::write(folder.join("kernel.ptx"), ptx).map_err(no_folder)?;
    let flags = [format!("--gpu-name={target}"), format!("--entry={kernel}"), format!("--fmad={fmad}")];
    let files = ["--verbose", "--generate-line-info", "kernel.ptx", "--output-file=kernel.cubin"].map(String::from);
    let log = run("ptxas", &PTXAS, folder, &[&flags[..], &files].concat())?;
    let registers = log.split_once("Used ").and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
    Ok(Assembly {
        registers: registers.ok_or("`ptxas` prints an unknown format")?,
        disassembly: run("nvdisasm", &NVDISASM, folder, &["-g", "-c", "-hex", "kernel.cubin"]),
    })
}
