//! `lanescope explain`

use lanescope_session::Failure;
use lanescope_session::config::one_of;
use lanescope_sim::Kind;

/// The manual's page, which has a section for each kind.
const KINDS: &str = include_str!("../kinds.md");

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The kind, as in `error[race]` [default: list them]
    #[arg(value_parser = one_of(Kind::ALL, Kind::name))]
    kind: Option<Kind>,
}

/// A kind's section, without its heading.
fn entry(kind: Kind) -> &'static str {
    let mut sections = KINDS.split("\n## ").filter_map(|section| section.split_once('\n'));
    sections.find(|(heading, _)| heading.trim() == kind.name()).map_or("", |(_, text)| text.trim())
}

pub(crate) fn explain(arguments: &Arguments) -> Result<(), Failure> {
    let summary = |&kind: &Kind| format!("{:20} {}\n", kind.name(), entry(kind).lines().next().unwrap_or_default());
    crate::print(&match arguments.kind {
        Some(kind) => format!("{}\n", entry(kind)),
        None => Kind::ALL.iter().map(summary).collect(),
    })
}
