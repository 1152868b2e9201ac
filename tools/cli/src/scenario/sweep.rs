//! Runs every combination of the settings' values, and ranks them.

use std::collections::BTreeMap;
use std::path::Path;

use lanescope_scenarios::Design;
use lanescope_session::files::PendingFile;
use lanescope_session::{Config, Session};
use lanescope_sim::{Report, Severity, Text};
use serde::Serialize;

use super::{Choices, describe, emit::emit};
use crate::crosscheck::Baseline;
use crate::{Failure, Status, show};

const MAX_COMBINATIONS: usize = 1024;

#[derive(Serialize)]
struct Row {
    settings: BTreeMap<&'static str, String>,
    #[serde(flatten)]
    outcome: Outcome,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Outcome {
    Ran { wavefronts: u64, conflicts: u64, shared_bytes: u32, report: Box<Report> },
    Refused { refused: String },
}

pub(super) fn combinations(design: Design, choices: &Choices) -> Result<Vec<Design>, Failure> {
    choices.iter().try_fold(vec![design], |designs, (name, values)| {
        match designs.len().saturating_mul(values.len()) {
            0 => return Err(format!("the list of `{name}` is empty").into()),
            1..=MAX_COMBINATIONS => {}
            _ => return Err(format!("a sweep can have at most {MAX_COMBINATIONS} combinations").into()),
        }
        let each = designs.iter().flat_map(|design| values.iter().map(|value| design.clone().with(name, value)));
        Ok(each.collect::<Result<_, _>>()?)
    })
}

impl Outcome {
    fn rank(&self) -> (u8, Option<u64>, u64, u32) {
        match self {
            Self::Ran { wavefronts, shared_bytes, report, .. } => {
                (report.has_errors().into(), self.cycles(), *wavefronts, *shared_bytes)
            }
            Self::Refused { .. } => (2, None, 0, 0),
        }
    }

    fn cycles(&self) -> Option<u64> {
        if let Self::Ran { report, .. } = self { report.timing.as_ref().map(|timing| timing.cycles) } else { None }
    }

    fn cells(&self) -> Vec<String> {
        match self {
            Self::Ran { wavefronts, conflicts, shared_bytes, report } => {
                let errors = report.findings.iter().filter(|finding| finding.severity == Severity::Error);
                let mut kinds: Vec<_> = errors.map(|finding| finding.kind.name()).collect();
                kinds.dedup();
                let mut verdict = if kinds.is_empty() { "right".into() } else { kinds.join(", ") };
                for comparison in report.comparisons.iter().filter(|comparison| comparison.agrees) {
                    verdict += &format!(", agrees with {}", comparison.backend);
                }
                vec![wavefronts.to_string(), conflicts.to_string(), shared_bytes.to_string(), verdict]
            }
            Self::Refused { refused } => ["-", "-", "-", &format!("refused: {refused}")].map(String::from).into(),
        }
    }
}

pub(super) fn sweep(
    name: &str,
    designs: &[Design],
    choices: &Choices,
    session: &Session,
    baseline: &Baseline,
    folder: Option<&Path>,
) -> Result<Status, Failure> {
    let Config { checking, single_launch, .. } = &session.config;
    if single_launch.out.is_some()
        || single_launch.trace.is_some()
        || !single_launch.blocks.is_empty()
        || [&checking.html, &checking.sarif, &checking.junit].into_iter().any(Option::is_some)
        || !checking.checks().banks
    {
        return Err(
            "a sweep needs the `banks` check and all blocks, and has no single run for `--out`, `--trace`, `--html`, `--sarif` or `--junit`"
                .to_owned()
                .into(),
        );
    }
    let names = designs[0].settings().into_iter().map(|setting| setting.name);
    let varied: Vec<_> = names.filter(|&name| choices.get(name).is_some_and(|values| values.len() > 1)).collect();
    let mut rows = Vec::new();
    for (number, design) in (1..).zip(designs) {
        let settings: BTreeMap<_, _> =
            design.settings().into_iter().map(|setting| (setting.name, setting.value)).collect();
        let prepare = || {
            let scenario = design.build_for(session.config.machine.gpu())?;
            Ok::<_, Failure>((scenario.program().shared, session.prepare_scenario(scenario)?))
        };
        let run = |(shared_bytes, mut prepared)| Ok((baseline.run(session, &mut prepared)?, shared_bytes, prepared));
        let outcome = match prepare().and_then(run) {
            Err(Failure::Message(refused) | Failure::Rejected(_, refused)) => Outcome::Refused { refused },
            Err(other) => return Err(other),
            Ok(((mut report, files), shared_bytes, prepared)) => {
                session.apply_policy(&mut report, &prepared.sources);
                session.commit(files)?;
                if let Some(folder) = folder {
                    let words = varied.iter().map(|name| settings[name].replace(|c: char| !c.is_alphanumeric(), ""));
                    let subfolder = words.fold(format!("{number:02}"), |prefix, word| format!("{prefix}-{word:.20}"));
                    session.commit(emit(&folder.join(subfolder), name, design, &prepared)?)?;
                }
                let traffic = report.shared.iter().map(|line| line.traffic);
                let (wavefronts, ideal) =
                    traffic.fold((0, 0), |sum, line| (sum.0 + line.wavefronts, sum.1 + line.ideal));
                Outcome::Ran { wavefronts, conflicts: wavefronts - ideal, shared_bytes, report: report.into() }
            }
        };
        rows.push(Row { settings, outcome });
    }
    rows.sort_by_key(|row| row.outcome.rank());

    let is_timed = rows.iter().any(|row| row.outcome.cycles().is_some());
    let figures = &["cycles", "wavefronts", "conflicts", "shared bytes"][usize::from(!is_timed)..];
    let heads = varied.iter().chain(figures).chain(&["verdict"]).map(|&head| head.into());
    let cells = |row: &Row| {
        let cycles = is_timed.then(|| row.outcome.cycles().map_or("-".into(), |cycles| cycles.to_string()));
        varied.iter().map(|name| row.settings[name].clone()).chain(cycles).chain(row.outcome.cells()).collect()
    };
    let lines = [heads.collect()].into_iter().chain(rows.iter().map(cells)).collect();
    let table = Text::table(lines, |column| (varied.len()..varied.len() + figures.len()).contains(&column));
    if matches!(rows[0].outcome, Outcome::Refused { .. }) {
        return Err(format!("no combination can be run\n{table}").into());
    }
    let whole = serde_json::json!({ "schema": 1, "sweep": rows });
    let json = checking.json.as_ref().map(|path| PendingFile::new(path)?.write_json(&whole)).transpose()?;
    let unused = session.unused_waivers();
    let warnings: String = unused.iter().map(|finding| Text::new("", "").finding(finding)).collect();
    show(session, &format!("{}\n\n{warnings}{table}", describe(name, designs)))?;
    session.commit(json)?;
    Ok(u8::from(
        rows.iter().any(|row| row.outcome.rank().0 == 1)
            || unused.iter().any(|finding| finding.severity == Severity::Error),
    ))
}
