//! Runs a launch in the simulator and then, if that is safe, on a card.

use std::path::Path;

use lanescope_crosscheck::{Card, Distances, Executor, Memory};
use lanescope_isa::significant_tokens;
use lanescope_session::files::PendingFile;
use lanescope_session::launch_file::Buffer;
use lanescope_session::prepared::{LaunchSource, Prepared};
use lanescope_session::{LaunchSettings, Session};
use lanescope_sim::detail::{HardwareDifference, Remark};
use lanescope_sim::{Comparison, Kind, Report, decode_tensor_map};

use super::golden::LaunchHashes;
use crate::{Failure, hardware_failure};

/// With any other kind of finding, a kernel may hang or trap. Unwritten bytes may steer an address or a loop.
const HARMLESS: [Kind; 7] = [
    Kind::BankConflict,
    Kind::WrongFragment,
    Kind::WrongScale,
    Kind::WrongSoftmax,
    Kind::NonFinite,
    Kind::LostWrite,
    Kind::Mismatch,
];
/// The kinds that are harmless unless they can upset the phases of an `mbarrier`.
const HAZARDS: [Kind; 2] = [Kind::Race, Kind::AsyncHazard];

pub(super) fn run(
    card: &Card,
    record: Option<&Path>,
    session: &Session,
    prepared: &mut Prepared,
) -> Result<(Report, Vec<PendingFile>), Failure> {
    let fmad = session.config.machine.fmad();
    let (module, launch) = prepared.origin.kernel();
    let kernel = module.kernel(launch.kernel.as_deref()).map_err(|error| prepared.explain(error))?;
    let loaded = card.load(&prepared.ptx.text, &kernel, fmad).map_err(hardware_failure)?;
    // The simulator explains a launch that does not fit better than the driver does, so this error is held back.
    let resident = loaded.resident_blocks(launch);
    let upload = |buffer| card.upload(&prepared.contents(buffer)?).map_err(hardware_failure);
    let memories = prepared.buffers.iter().map(upload).collect::<Result<Vec<_>, Failure>>()?;
    let hashes = record.map(|path| LaunchHashes::of(prepared).map(|hashes| (path, hashes))).transpose()?;

    let mut report = session
        .simulate(prepared, LaunchSettings { resident_blocks: resident.clone().ok(), ..LaunchSettings::default() })?;
    let mut comparison = card.describe();
    let has_mbarriers = significant_tokens(&prepared.ptx.text).any(|token| token.starts_with("mbarrier"));
    let is_harmless = |kind| HARMLESS.contains(&kind) || HAZARDS.contains(&kind) && !has_mbarriers;
    if let Some(finding) = report.findings.iter().find(|finding| !is_harmless(finding.kind)) {
        let kind = finding.kind.name();
        let device = comparison.device;
        report
            .notes
            .push(format!("the kernel was not launched on the {device}, which its `{kind}` could hang or trap"));
        return Ok((report, Vec::new()));
    }
    // The checks that would find a planted fault may be off.
    if matches!(&prepared.origin, LaunchSource::Scenario(scenario, _) if scenario.may_hang()) {
        let device = comparison.device;
        report.notes.push(format!("the kernel was not launched on the {device}, which its planted fault could hang"));
        return Ok((report, Vec::new()));
    }
    resident.map_err(hardware_failure)?;
    loaded
        .launch(&prepared.launch_at(&memories.iter().map(Memory::address).collect::<Vec<_>>())?)
        .map_err(hardware_failure)?;

    let results = memories.iter().map(Memory::download).collect::<Result<Vec<_>, _>>().map_err(hardware_failure)?;
    comparison.method.clone_from(&loaded.method);
    let gpu = card.gpu().map_err(hardware_failure)?;
    let golden = hashes.map(|(path, hashes)| hashes.record(path, &comparison, gpu, fmad, &prepared.buffers, &results));
    if gpu.arch != card.arch() {
        report.notes.push(format!("there is no description of {}; the nearest is {}", card.arch(), gpu.arch));
    }
    compare(prepared, &mut report, comparison, gpu.arch, |index, _| Ok(results[index].clone()))?;
    Ok((report, golden.into_iter().collect::<Result<_, _>>()?))
}

/// Compares every buffer with the contents that a card of architecture `arch` computed.
pub(super) fn compare(
    prepared: &Prepared,
    report: &mut Report,
    mut comparison: Comparison,
    arch: &str,
    read_card_buffer: impl Fn(usize, &Buffer) -> Result<Vec<u8>, String>,
) -> Result<(), Failure> {
    let races = report.findings.iter().any(|finding| HAZARDS.contains(&finding.kind));
    let cause = if report.arch != arch {
        HardwareDifference::Architecture { simulated: report.arch.into(), card: arch.into() }
    } else if races {
        HardwareDifference::Race
    } else if report.rewrites.fused > 0 {
        HardwareDifference::Fusing
    } else {
        HardwareDifference::Unknown
    };
    let mut distances = Distances::default();
    for (index, buffer) in prepared.buffers.iter().enumerate() {
        let (ours, mut theirs) = (prepared.contents(buffer)?, read_card_buffer(index, buffer)?);
        // The bits of a tensor map that the kernel has made are the driver's business.
        for (own, other) in ours.as_chunks().0.iter().zip(theirs.as_chunks_mut().0) {
            if own != other && decode_tensor_map(own).is_ok_and(|map| prepared.device.find(map.address).is_some()) {
                *other = *own;
            }
        }
        if let Some(mut finding) = distances.compare(&buffer.view(), &ours, &theirs, &comparison.device) {
            finding.add_remark(Remark::LikelyCause { cause: cause.clone() });
            report.findings.push(finding);
        }
    }
    comparison.method = format!("every buffer, with the kernel {}", comparison.method);
    report.comparisons.push(distances.summarize(comparison));
    Ok(())
}
