//! Reports and PTX errors for a terminal.

mod products;
mod timing;
mod why;

use std::collections::BTreeMap;
use std::fmt::Write;

use annotate_snippets::{AnnotationKind, Element, Group, Level, Origin, Renderer, Snippet};
use lanescope_isa::Problem;

use crate::render::{aligned, counted, thousands};
use crate::{Finding, Kind, Location, Report, Severity, Traffic};

const MAX_TABLE_ROWS: usize = 16;
const MAX_CONFLICTS: usize = 5;
/// Problems that are shown with their line of PTX. Further ones get a line each.
const MAX_QUOTED_PROBLEMS: usize = 10;
const MAX_QUOTED_CHARS: usize = 400;

/// Renders as text, with ANSI styles, quoting the PTX and the sources.
pub struct Text<'a> {
    ptx: File<'a>,
    sources: BTreeMap<&'a str, File<'a>>,
}

struct File<'a> {
    path: &'a str,
    lines: Vec<&'a str>,
}

impl<'a> File<'a> {
    fn new(path: &'a str, text: &'a str) -> Self {
        Self { path, lines: text.lines().collect() }
    }

    /// A line with its code underlined, if the file has it.
    fn quote(&self, line: u32, kind: AnnotationKind, label: String) -> Option<Element<'a>> {
        let text = self.lines.get(line.checked_sub(1)? as usize)?.trim_end();
        let text = text.char_indices().nth(MAX_QUOTED_CHARS).map_or(text, |(end, _)| &text[..end]);
        let code = text.split(" //").next().unwrap_or(text).trim_end();
        let span = code.len() - code.trim_start().len()..code.len();
        let annotation = kind.span(span).label(Some(label).filter(|label| !label.is_empty()));
        Some(Snippet::source(text).path(self.path).line_start(line as usize).annotation(annotation).into())
    }
}

impl<'a> Text<'a> {
    /// A renderer for the PTX at that path.
    pub fn new(ptx_path: &'a str, ptx: &'a str) -> Self {
        Self { ptx: File::new(ptx_path, ptx), sources: BTreeMap::new() }
    }

    /// Supplies the source that locations call `file`, and the path to show for it.
    pub fn add_source(&mut self, file: &'a str, path: &'a str, text: &'a str) {
        self.sources.insert(file, File::new(path, text));
    }

    /// PTX that cannot be run. Lines with the same problem are listed together.
    pub fn problems(&self, problems: &[Problem]) -> String {
        let mut groups = Vec::<Vec<&Problem>>::new();
        let mut places = BTreeMap::new();
        for problem in problems {
            let place = *places.entry(&problem.message).or_insert(groups.len());
            groups.resize_with(groups.len().max(place + 1), Vec::new);
            groups[place].push(problem);
        }
        let mut text = String::new();
        for (index, group) in groups.iter().enumerate() {
            let first = group[0];
            let others = group[1..].iter().map(|other| other.line.to_string()).collect::<Vec<_>>().join(", ");
            let quote = self
                .ptx
                .quote(first.line.0, AnnotationKind::Primary, String::new())
                .filter(|_| index < MAX_QUOTED_PROBLEMS);
            let report = Level::ERROR
                .primary_title(&first.message)
                .element(quote.unwrap_or_else(|| Origin::path(self.ptx.path).line(first.line.0 as usize).into()))
                .elements((!others.is_empty()).then(|| {
                    Level::NOTE.message(format!("also on {} {others}", if group.len() > 2 { "lines" } else { "line" }))
                }))
                .elements(first.help.map(|help| Level::HELP.message(help)));
            text += &(Renderer::styled().render(&[report]) + "\n\n");
        }
        text
    }

    /// The findings, the shared-memory table and a summary. What the kernel printed is not part of it.
    pub fn report(&self, report: &Report) -> String {
        let (conflicts, others): (Vec<_>, Vec<_>) =
            report.findings.iter().partition(|it| it.kind == Kind::BankConflict && it.severity != Severity::Waived);
        let mut text = shared_table(report);
        for finding in conflicts.iter().take(MAX_CONFLICTS).chain(&others) {
            text += &self.finding(finding);
        }

        text.extend(report.timing.as_ref().map(timing::text));
        text += &products::text(report);
        for comparison in &report.comparisons {
            _ = writeln!(text, "{comparison}");
        }
        let mut notes = report.notes.clone();
        if let more @ 1.. = conflicts.len().saturating_sub(MAX_CONFLICTS) {
            notes.push(format!("`--json` has {} more", counted(more as u64, "bank conflict")));
        }
        if report
            .findings
            .iter()
            .filter_map(|finding| finding.locations.first())
            .any(|location| location.file.is_none())
        {
            notes.push("to see your own source lines, compile with line information (`nvcc -lineinfo`)".into());
        }
        let rewrites =
            [(report.rewrites.fused, "fused"), (report.rewrites.folded, "folded"), (report.rewrites.merged, "merged")];
        let rewrites: Vec<_> =
            rewrites.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}")).collect();
        if !rewrites.is_empty() {
            notes.push(format!("instructions rewritten by the model of ptxas: {}", rewrites.join(", ")));
        }
        for note in notes {
            _ = writeln!(text, "note: {note}");
        }
        text + &summary(report)
    }

    /// Rows of cells, in columns that are as wide as they need to be.
    #[doc(hidden)]
    pub fn table(rows: Vec<Vec<String>>, is_flush_right: impl Fn(usize) -> bool) -> String {
        aligned(rows, is_flush_right)
    }

    /// A count with its thousands set off, as in `1,234,567`.
    #[doc(hidden)]
    pub fn count(count: u64) -> String {
        thousands(count)
    }

    /// A count with its noun, as in `2 blocks`.
    #[doc(hidden)]
    pub fn counted(count: u64, noun: &str) -> String {
        counted(count, noun)
    }

    fn quote_source(&self, at: &Location, kind: AnnotationKind, label: String) -> Option<Element<'a>> {
        self.sources.get(at.file.as_deref()?)?.quote(at.line?, kind, label)
    }

    /// A title over a quoted place, and the PTX that it was compiled to.
    pub(crate) fn place(&self, title: &str, locations: &[Location]) -> String {
        let Some(own) = locations.last() else { return format!("{title}\n") };
        let quote = self.quote_source(own, AnnotationKind::Primary, String::new());
        let origin = own.file.as_ref().zip(own.line).map(|(file, line)| Origin::path(file).line(line as usize).into());
        let ptx = self.ptx.quote(own.ptx_line, AnnotationKind::Context, String::new());
        let group = Level::NOTE.no_name().primary_title(title).elements(quote.or(origin).into_iter().chain(ptx));
        Renderer::styled().render(&[group]) + "\n"
    }

    /// One finding, and an empty line.
    pub fn finding(&self, finding: &Finding) -> String {
        if finding.severity == Severity::Waived {
            let own = finding.locations.iter().find(|frame| !frame.inlined);
            let place = own.map(|own| format!(" at {}", own.short_name())).unwrap_or_default();
            return format!("waived[{}]{place}: {}\n\n", finding.kind.name(), finding.message);
        }
        let level = if finding.severity == Severity::Error { Level::ERROR } else { Level::WARNING };
        let mut group = Group::with_title(level.primary_title(&finding.message).id(finding.kind.name()));
        let mut notes = Vec::new();
        for (index, frames) in finding.locations.split_inclusive(|frame| !frame.inlined).enumerate() {
            let (inlined, rest) =
                frames.split_at(frames.iter().position(|it| it.label.is_some()).unwrap_or(frames.len() - 1));
            let [own, callers @ ..] = rest else { continue };
            let kind = if index == 0 { AnnotationKind::Primary } else { AnnotationKind::Context };
            let mut label = own.label.clone().unwrap_or_default();
            label.extend(callers.last().map(|caller| format!(" (called at {})", caller.short_name())));
            if index == 0 && finding.count > 1 && !matches!(finding.kind, Kind::BankConflict | Kind::Mismatch) {
                label += &format!(", and {}", counted(finding.count - 1, "more time"));
            }
            let quote = self.quote_source(own, kind, label.clone());
            let is_quoted = quote.is_some();
            if let Some((file, line)) = own.file.as_ref().zip(own.line).filter(|_| !is_quoted) {
                group = group.element(Origin::path(file).line(line as usize));
            }
            group = group.elements(quote.or_else(|| self.ptx.quote(own.ptx_line, kind, label)));
            if index == 0 && (is_quoted || !inlined.is_empty()) {
                let calls: String = inlined.iter().rev().map(|frame| frame.short_name() + " → ").collect();
                notes.push(format!("the instruction is at {calls}{}:{}", self.ptx.path, own.ptx_line));
            }
        }
        let notes = finding.notes.iter().cloned().chain(notes).map(|note| Level::NOTE.no_name().message(note));
        let help = finding.help.as_ref().map(|help| Level::HELP.message(help));
        Renderer::styled().render(&[group.elements(notes).elements(help)]) + "\n\n"
    }
}

/// A source line in the first column of a table.
fn row_name(locations: &[Location], ptx_lines: &[u32]) -> String {
    match locations {
        [only] if only.file.is_none() && ptx_lines.len() > 1 => {
            format!("{} and {} more", only.short_name(), ptx_lines.len() - 1)
        }
        frames => frames.last().map(Location::short_name).unwrap_or_default(),
    }
}

fn shared_table(report: &Report) -> String {
    if report.shared_lines.is_empty() {
        return String::new();
    }
    let row = |place: String, op: &str, traffic: Traffic| {
        let excess = if traffic.excess() == 0 {
            String::new()
        } else {
            format!("{:.1}×", traffic.wavefronts as f64 / traffic.ideal as f64)
        };
        [place, op.into(), thousands(traffic.requests), thousands(traffic.wavefronts), thousands(traffic.ideal), excess]
    };
    let mut rows = vec![["shared memory", "access", "requests", "wavefronts", "ideal", ""].map(String::from)];
    let mut total = Traffic::default();
    let mut rest = Traffic::default();
    for (index, line) in report.shared_lines.iter().enumerate() {
        total += line.traffic;
        if index < MAX_TABLE_ROWS {
            rows.push(row(row_name(&line.locations, &line.ptx_lines), line.op, line.traffic));
        } else {
            rest += line.traffic;
        }
    }
    if let more @ 1.. = report.shared_lines.len().saturating_sub(MAX_TABLE_ROWS) {
        rows.push(row(counted(more as u64, "more line"), "", rest));
    }
    rows.push(row("total".into(), "", total));

    aligned(rows.into_iter().map(Vec::from).collect(), |column| column > 1) + "\n"
}

fn summary(report: &Report) -> String {
    let product = |extents: [u32; 3]| extents.into_iter().fold(1u64, |product, it| product.saturating_mul(it.into()));
    format!(
        "{}{}: {} of {} on {}, {}, {}\n",
        crate::short_name(&report.kernel),
        report.configuration.as_ref().map(|settings| format!(" with {settings}")).unwrap_or_default(),
        counted(product(report.grid), "block"),
        counted(product(report.block), "thread"),
        report.arch,
        match report.warp_instructions {
            count if report.complete => counted(count, "warp instruction"),
            0 if report.findings.iter().any(|finding| finding.kind == Kind::InvalidLaunch) => "rejected".into(),
            _ => "stopped early".into(),
        },
        report.verdict(),
    )
}
