//! `lanescope walkthrough`

use clap::builder::styling::{AnsiColor, Style};
use lanescope_scenarios::walkthrough::{Check, Entry, Transcript, Walkthrough};
use lanescope_session::config::one_of;

use crate::{Failure, Status, print};

const WIDTH: usize = 100;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Which one; without a name they are listed
    #[arg(value_parser = one_of(Walkthrough::ALL, |walkthrough| walkthrough.name))]
    name: Option<&'static Walkthrough>,
}

pub(crate) fn walkthrough(arguments: &Arguments) -> Result<Status, Failure> {
    let Some(walkthrough) = arguments.name else {
        let line = |walkthrough: &&Walkthrough| format!("{:17} {}\n", walkthrough.name, walkthrough.summary);
        return print(&Walkthrough::ALL.iter().map(line).collect::<String>()).map(|()| 0);
    };
    let transcript = walkthrough.run()?;
    print(&render(walkthrough, &transcript))?;
    Ok(if transcript.checks().all(|check| check.failure.is_none()) { 0 } else { 1 })
}

fn render(walkthrough: &Walkthrough, transcript: &Transcript) -> String {
    let (bold, dim) = (Style::new().bold(), Style::new().dimmed());
    let mut text = format!("{bold}{}{bold:#}: {}\n", walkthrough.name, walkthrough.summary);
    let mut last = None;
    for entry in &transcript.entries {
        // Prose, derivations and checks each stand in a block of their own.
        let block = match entry {
            Entry::Heading(_) | Entry::Text(_) | Entry::Lines(_) => None,
            _ => Some(matches!(entry, Entry::Check(_))),
        };
        text += if block.is_none() || block != last { "\n" } else { "" };
        last = block;
        text += &match entry {
            Entry::Heading(heading) => format!("\n{bold}{heading}{bold:#}\n{}\n", "─".repeat(heading.chars().count())),
            Entry::Text(prose) => textwrap::fill(prose, WIDTH) + "\n",
            Entry::Statement(statement) => format!("  {dim}>{dim:#} {statement}\n"),
            Entry::Value { label, value, .. } => format!("    {label}: {bold}{value}{bold:#}\n"),
            Entry::Lines(lines) => textwrap::indent(lines.trim_end(), "    ") + "\n",
            Entry::Check(check) => check_line(check),
            _ => String::new(),
        };
    }
    let count =
        |executed| transcript.checks().filter(|check| check.executed == executed).map(|check| check.count).sum::<u64>();
    let (algebra, executed) = (count(false), count(true));
    text + &match transcript.checks().filter(|check| check.failure.is_some()).count() {
        0 => format!("\nAll hold: {algebra} checks of the algebra, and {executed} of what the simulator computed.\n"),
        failed => format!("\n{failed} of the claims above do not hold.\n"),
    }
}

fn check_line(Check { claim, count, failure, .. }: &Check) -> String {
    let (colour, verdict) = if failure.is_none() { (AnsiColor::Green, "ok") } else { (AnsiColor::BrightRed, "NO") };
    let claim = failure.as_ref().map_or_else(|| claim.clone(), |at| format!("{claim}; it fails at {at:?}"));
    let style = colour.on_default();
    format!(
        "  {style}{verdict}{style:#} {count:>6} × {}\n",
        textwrap::fill(&claim, WIDTH - 14).replace('\n', &format!("\n{:14}", ""))
    )
}
