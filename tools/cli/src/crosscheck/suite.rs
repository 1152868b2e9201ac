//! `lanescope crosscheck --suite`

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::atomic::{AtomicU64, Ordering};

use lanescope_crosscheck::{Executor, Suite, SuiteReport};
use lanescope_session::Session;
use lanescope_session::files::PendingFile;
use lanescope_session::progress::Bar;
use lanescope_sim::Text;

use super::{Baseline, case};
use crate::{Failure, Status, hardware_failure, show};

#[derive(clap::Args)]
pub(super) struct SuiteFlags {
    /// In place of a launch: try hard inputs on every mma form, the lane routes and the approximate instructions
    #[arg(long, conflicts_with_all = ["launch", "record", "sample", "out", "html", "trace", "sarif", "junit"])]
    #[arg(conflicts_with_all = ["timing", "infer_shapes", "fmad", "deny", "checks"])]
    suite: bool,
    /// With --suite: the tiles for each instruction
    #[arg(long, value_name = "N", default_value_t = 4000, value_parser = clap::value_parser!(u32).range(1..))]
    #[arg(conflicts_with = "launch")]
    tiles: u32,
    /// With --suite: the seed of the inputs
    #[arg(long, value_name = "N", default_value_t = 0, conflicts_with = "launch")]
    seed: u64,
}

impl SuiteFlags {
    pub(super) fn run(&self, session: &Session, baseline: &Baseline) -> Result<Status, Failure> {
        let gpu = session.config.machine.gpu();
        let try_on = |executor: &dyn Executor| {
            let bar = Bar::new("instructions");
            let finished = AtomicU64::new(0);
            let progress = |total| {
                if let Some(bar) = &bar {
                    bar.show(finished.fetch_add(1, Ordering::Relaxed) + 1, total as u64);
                }
            };
            let tiles = self.tiles as usize;
            let threads = session.config.machine.threads;
            Suite { gpu, tiles, seed: self.seed, threads, progress: &progress }.run(executor).map_err(hardware_failure)
        };
        let (mut reports, note, hardware) = match baseline {
            Baseline::Card(card, hardware) => (vec![try_on(card)?], None, hardware),
            Baseline::Adapter(adapter, hardware) => {
                let (shaders, note) = hardware.shaders(adapter)?;
                (shaders.iter().map(|shader| try_on(shader)).collect::<Result<_, _>>()?, note, hardware)
            }
            Baseline::Nothing | Baseline::Golden(_) => unreachable!("`crosscheck` always has a back end"),
        };

        let cases = reports.iter_mut().flat_map(|report| report.findings.iter_mut().zip(&report.cases)).collect();
        let mut files = case::save(hardware.save.as_deref(), gpu, cases)?;
        let whole = serde_json::json!({ "schema": 1, "arch": gpu.arch, "suite": reports });
        if let Some(path) = &session.config.checking.json {
            files.push(PendingFile::new(path)?.write_json(&whole)?);
        }
        let texts: Vec<_> = reports.iter().map(text).chain(note.map(|note| format!("note: {note}\n"))).collect();
        show(session, &texts.join("\n"))?;
        session.commit(files)?;
        Ok(u8::from(reports.iter().any(|report| !report.comparison.agrees)))
    }
}

fn text(report: &SuiteReport) -> String {
    let mut rows = vec![["instructions", "forms", "compared", "differ"].map(String::from).into()];
    let mut left_out = BTreeMap::<&str, Vec<&str>>::new();
    for family in &report.families {
        let counts = [family.forms as u64, family.compared, family.differing].map(Text::count);
        if family.forms > 0 {
            rows.push([family.name.clone()].into_iter().chain(counts).collect());
        }
        for (name, why) in &family.left_out {
            left_out.entry(why).or_default().push(name);
        }
    }
    let mut text = Text::table(rows, |column| column > 0) + "\n";
    for finding in &report.findings {
        text += &Text::new("", "").finding(finding);
    }
    _ = writeln!(
        text,
        "{}\n  {} of the elements are outputs of an mma",
        report.comparison,
        Text::count(report.mma_outputs)
    );
    for (why, names) in left_out {
        let others = if names.len() > 1 { format!(" and {} more", names.len() - 1) } else { String::new() };
        _ = writeln!(text, "note: left out {}{others}: {why}", names[0]);
    }
    text
}
