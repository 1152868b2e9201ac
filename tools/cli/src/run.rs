//! `lanescope run`

use std::path::PathBuf;
use std::process::ExitCode;

use lanescope_sim::{Checks, Device, Error, Kind, Report};

use crate::files::Pending;
use crate::launch_file::Buffer;
use crate::launching::{Flags, one_of};
use crate::tensor::write_safetensors;
use crate::{Failure, print};

const CHECKS: [&str; 5] = ["all", "none", "banks", "hazards", "fragments"];

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    flags: Flags,
    /// The optional checks, separated by commas
    #[arg(long, value_name = "LIST", default_value = "all", value_delimiter = ',', value_parser = CHECKS)]
    checks: Vec<String>,
    /// Treat a kind of warning as an error
    #[arg(long, value_name = "KIND", value_delimiter = ',', value_parser = one_of(Kind::ALL, Kind::name))]
    deny: Vec<Kind>,
    /// Write every buffer after the run, also when there are findings
    #[arg(long, value_name = "FILE.safetensors")]
    out: Option<PathBuf>,
    /// Write the report as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

pub(crate) fn run(arguments: &Arguments) -> Result<ExitCode, Failure> {
    let mut prepared = arguments.flags.prepare(&[&arguments.out, &arguments.json])?;
    let mut report = prepared.simulate(|device, module, launch, mut options| {
        let wants = |check: &str| arguments.checks.iter().any(|given| given == check || given == "all");
        options.checks = Checks::NONE;
        (options.checks.banks, options.checks.hazards) = (wants("banks"), wants("hazards"));
        options.checks.fragments = wants("fragments");
        device.launch(module, launch, &options)
    })?;
    let (device, buffers) = (&prepared.device, &prepared.buffers);
    compare(device, buffers, &mut report).map_err(|error| prepared.explain(error))?;
    arguments.deny.iter().for_each(|&kind| report.deny(kind));

    // All are written before any takes the place of an existing file.
    let out = arguments
        .out
        .as_ref()
        .map(|path| Pending::new(path)?.write(|writer| write_safetensors(writer, device, buffers)));
    let json = arguments.json.as_ref().map(|path| Pending::new(path)?.write_json(&report));
    let written = out.into_iter().chain(json).collect::<Result<Vec<_>, _>>()?;
    let text =
        prepared.render(report.findings.iter().flat_map(|finding| &finding.locations), |text| text.report(&report));
    let gap = if report.output.is_empty() || report.output.ends_with('\n') { "" } else { "\n" };
    print(&format!("{}{gap}{text}", report.output))?;
    written.into_iter().try_for_each(Pending::commit)?;
    Ok(ExitCode::from(u8::from(report.has_errors())))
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
