//! `lanescope crosscheck --suite`

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::atomic::{AtomicU64, Ordering};

use lanescope_crosscheck::{Suite, Trial, Witness};
use lanescope_sim::Text;

use super::{Against, case};
use crate::{Failure, Status, hardware_failure, show};
use lanescope_session::Session;
use lanescope_session::files::Pending;
use lanescope_session::progress::Bar;

#[derive(clap::Args)]
pub(super) struct SuiteFlags {
    /// In place of a launch: try hard inputs on every mma form, the lane routes and the approximate instructions
    #[arg(long, conflicts_with_all = ["launch", "record", "sample", "out", "html", "trace"])]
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
    pub(super) fn run(&self, session: &Session, against: &Against) -> Result<Status, Failure> {
        let gpu = session.config.machine.gpu();
        let try_on = |witness: &dyn Witness| {
            let (bar, finished) = (Bar::new("instructions"), AtomicU64::new(0));
            let progress =
                |all| bar.iter().for_each(|bar| bar.show(finished.fetch_add(1, Ordering::Relaxed) + 1, all as u64));
            let (tiles, threads) = (self.tiles as usize, session.config.machine.threads);
            Suite { gpu, tiles, seed: self.seed, threads, progress: &progress }.run(witness).map_err(hardware_failure)
        };
        let (mut trials, note, hardware) = match against {
            Against::Card(card, hardware) => (vec![try_on(card)?], None, hardware),
            Against::Adapter(adapter, hardware) => {
                let (shaders, note) = hardware.shaders(adapter)?;
                (shaders.iter().map(|shader| try_on(shader)).collect::<Result<_, _>>()?, note, hardware)
            }
            Against::Nothing | Against::Golden(_) => unreachable!("`crosscheck` always has a back end"),
        };

        let cases = trials.iter_mut().flat_map(|trial| trial.findings.iter_mut().zip(&trial.cases)).collect();
        let mut files = case::save(hardware.save.as_deref(), gpu, cases)?;
        let whole = serde_json::json!({ "schema": 1, "arch": gpu.arch, "suite": trials });
        files.extend(
            session.config.checking.json.as_ref().map(|path| Pending::new(path)?.write_json(&whole)).transpose()?,
        );
        let texts: Vec<_> = trials.iter().map(text).chain(note.map(|note| format!("note: {note}\n"))).collect();
        show(session, &texts.join("\n"))?;
        session.commit(files)?;
        Ok(u8::from(trials.iter().any(|trial| !trial.comparison.agrees)))
    }
}

fn text(trial: &Trial) -> String {
    let mut rows = vec![["instructions", "forms", "compared", "differ"].map(String::from).into()];
    let mut left_out = BTreeMap::<&str, Vec<&str>>::new();
    for family in &trial.families {
        let counts = [family.forms as u64, family.compared, family.differing].map(Text::count);
        rows.extend((family.forms > 0).then(|| [family.name.clone()].into_iter().chain(counts).collect()));
        family.left_out.iter().for_each(|(name, why)| left_out.entry(why).or_default().push(name));
    }
    let mut text = Text::table(rows, |column| column > 0) + "\n";
    trial.findings.iter().for_each(|finding| text += &Text::new("", "").finding(finding));
    _ = writeln!(
        text,
        "{}\n  {} of the elements are outputs of an mma",
        trial.comparison,
        Text::count(trial.mma_outputs)
    );
    for (why, names) in left_out {
        let others = if names.len() > 1 { format!(" and {} more", names.len() - 1) } else { String::new() };
        _ = writeln!(text, "note: left out {}{others}: {why}", names[0]);
    }
    text
}
