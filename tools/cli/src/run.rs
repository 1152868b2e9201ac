//! `lanescope run`

use std::collections::BTreeSet;
use std::num::NonZero;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use lanescope_sim::{Checks, Device, Error, Gpu, Kind, Launch, Module, Options, Progress, Report, Text};

use crate::files::{Pending, Ptx, find_source};
use crate::launch_file::{Buffer, LaunchFile};
use crate::tensor::write_safetensors;
use crate::{Failure, print};

/// Runs that are over sooner show no progress bar.
const PATIENCE: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The launch file; `lanescope init` prints one
    #[arg(value_name = "LAUNCH.toml")]
    launch: PathBuf,
    /// The GPU to imitate, whatever the PTX's .target
    #[arg(long, default_value = Gpu::ALL[0].arch, value_parser = one_of(Gpu::ALL, |gpu| gpu.arch))]
    arch: &'static Gpu,
    /// Fuse mul and add as ptxas does by default, or run the PTX as written
    #[arg(long, default_value = "on", value_parser = ["on", "off"])]
    fmad: String,
    /// The optional checks, separated by commas
    #[arg(long, value_name = "LIST", default_value = "all", value_delimiter = ',', value_parser = ["all", "none", "banks", "hazards"])]
    checks: Vec<String>,
    /// Treat a kind of warning as an error
    #[arg(long, value_name = "KIND", value_delimiter = ',', value_parser = one_of(Kind::ALL, Kind::name))]
    deny: Vec<Kind>,
    /// Host threads; results do not depend on them [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZero<usize>>,
    /// Give up on a block after this many warp instructions
    #[arg(long, value_name = "N", default_value_t = Options::default().max_instructions)]
    max_instructions: u64,
    /// Write every buffer after the run, also when there are findings
    #[arg(long, value_name = "FILE.safetensors")]
    out: Option<PathBuf>,
    /// Write the report as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

pub(crate) fn one_of<T: Copy + Send + Sync>(
    values: &'static [T],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    let named = move |given: String| values.iter().copied().find(|&value| name(value) == given).ok_or("unknown");
    PossibleValuesParser::new(values.iter().map(|&value| name(value))).try_map(named)
}

pub(crate) fn run(arguments: &Arguments) -> Result<ExitCode, Failure> {
    let in_launch_file = |why: String| Failure::from(format!("{}: {why}", arguments.launch.display()));
    let file = LaunchFile::read(&arguments.launch)?;
    // A path that cannot be written should not cost the whole run.
    [&arguments.out, &arguments.json].into_iter().flatten().try_for_each(|path| Pending::new(path).map(drop))?;

    let ptx = Ptx::read(&file.ptx)?;
    let mut device = Device::new(arguments.arch);
    let module = device.load(&ptx.text).map_err(|error| ptx.explain(error))?;
    let (launch, buffers) = file.set_up(&mut device).map_err(in_launch_file)?;
    let mut report = simulate(arguments, &mut device, &module, &launch).map_err(|error| match error {
        Error::Launch(why) => in_launch_file(why),
        other => ptx.explain(other),
    })?;
    compare(&device, &buffers, &mut report).map_err(|error| ptx.explain(error))?;
    arguments.deny.iter().for_each(|&kind| report.deny(kind));

    // All are written before any takes the place of an existing file.
    let out = arguments
        .out
        .as_ref()
        .map(|path| Pending::new(path)?.write(|writer| write_safetensors(writer, &device, &buffers)));
    let json = arguments.json.as_ref().map(|path| {
        Pending::new(path)?.write(|writer| {
            serde_json::to_writer_pretty(&mut *writer, &report).map_err(Into::into).and_then(|()| writeln!(writer))
        })
    });
    let written = out.into_iter().chain(json).collect::<Result<Vec<_>, _>>()?;
    print(&render(&report, &ptx, &[file.ptx.parent().unwrap_or(&file.folder), &file.folder]))?;
    written.into_iter().try_for_each(Pending::commit)?;
    Ok(ExitCode::from(u8::from(report.has_errors())))
}

fn simulate(arguments: &Arguments, device: &mut Device, module: &Module, launch: &Launch) -> Result<Report, Error> {
    // The bar draws itself only on a terminal, and clears itself when it is dropped.
    let bar = LazyLock::new(|| {
        let style = ProgressStyle::with_template("{spinner} {wide_bar} {human_pos}/{human_len} blocks, {eta} left");
        let bar = ProgressBar::no_length()
            .with_style(style.expect("the template is valid"))
            .with_finish(ProgressFinish::AndClear);
        bar.enable_steady_tick(Duration::from_millis(100));
        bar
    });
    let start = Instant::now();
    let show = |Progress { finished, blocks, .. }| {
        if start.elapsed() > PATIENCE && (bar.position() < finished || bar.length().is_none()) {
            bar.set_length(blocks);
            bar.set_position(finished);
        }
        ControlFlow::Continue(())
    };

    let wants = |check: &str| arguments.checks.iter().any(|given| given == check || given == "all");
    let mut options = Options::default();
    (options.fmad, options.threads, options.max_instructions) =
        (arguments.fmad == "on", arguments.threads, arguments.max_instructions);
    options.checks = Checks::NONE;
    (options.checks.banks, options.checks.hazards) = (wants("banks"), wants("hazards"));
    options.progress = std::io::IsTerminal::is_terminal(&std::io::stderr()).then_some(&show);
    device.launch(module, launch, &options)
}

/// Adds a `mismatch` for each buffer that differs from its expected tensor.
fn compare(device: &Device, buffers: &[Buffer], report: &mut Report) -> Result<(), Error> {
    for (buffer, expected) in buffers.iter().filter_map(|buffer| Some((buffer, buffer.expected.as_ref()?))) {
        if !report.complete {
            report.notes.push(format!("`{}` was not compared, since the run stopped early", buffer.name));
            continue;
        }
        let mut data = vec![0; buffer.bytes];
        device.read(buffer.address, &mut data)?;
        match expected.compare(&buffer.name, buffer.dtype, &data) {
            Some(finding) => report.findings.push(finding),
            None => report.notes.push(format!("`{}` matches the expected tensor", buffer.name)),
        }
    }
    Ok(())
}

fn render(report: &Report, ptx: &Ptx, folders: &[&Path]) -> String {
    let own_lines = report.findings.iter().flat_map(|finding| &finding.locations).filter(|location| !location.inlined);
    let files: BTreeSet<&str> = own_lines.filter_map(|location| location.file.as_deref()).collect();
    let sources: Vec<_> = files.into_iter().filter_map(|file| Some((file, find_source(file, folders)?))).collect();
    let mut text = Text::new(&ptx.path, &ptx.text);
    sources.iter().for_each(|(file, (path, source))| text.add_source(file, path, source));
    let gap = if report.output.is_empty() || report.output.ends_with('\n') { "" } else { "\n" };
    format!("{}{gap}{}", report.output, text.report(report))
}
