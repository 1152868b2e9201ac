//! Waivers and denials: `--allow` and comments in the source accept findings, and `--deny` turns warnings into errors.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::{Detail, Finding, Kind, Location, Report, Severity, Verdict, names};

/// Gives the text of a source file that the PTX names, if it may be read.
pub type SourceReader<'a> = &'a (dyn Fn(&str) -> Option<Arc<str>> + Sync);

/// The text that starts a waiver in a comment.
const MARKER: &str = "lanescope: allow";

/// `race`, `gemm`, `kernel.cu:57`, or a kind and one of the others, as in `race@kernel.cu:57`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Waiver {
    kind: Option<Kind>,
    place: Option<Place>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Place {
    Kernel(String),
    /// The end of a path, and a line.
    Line(String, u32),
}

impl FromStr for Waiver {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if let Some(kind) = Kind::named(text) {
            return Ok(Self { kind: Some(kind), place: None });
        }
        let (kind, place) = match text.split_once('@').map(|(kind, place)| (Kind::named(kind.trim()), place.trim())) {
            Some((Some(kind), place)) => (Some(kind), place),
            _ => (None, text),
        };
        let line = place.rsplit_once(':').and_then(|(file, line)| Some(Place::Line(file.into(), line.parse().ok()?)));
        let is_misspelt_kind = place.split('<').next().is_some_and(|name| name.contains(['-', '@']));
        if line.is_none() && (place.is_empty() || is_misspelt_kind) {
            let kinds: Vec<_> = Kind::ALL.iter().map(|kind| kind.name()).collect();
            return Err(format!(
                "expected a kind, a kernel, FILE:LINE or KIND@either; the kinds are {}",
                kinds.join(", ")
            ));
        }
        Ok(Self { kind, place: Some(line.unwrap_or_else(|| Place::Kernel(place.into()))) })
    }
}

impl fmt::Display for Waiver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = self.place.as_ref().map(|place| match place {
            Place::Kernel(name) => name.clone(),
            Place::Line(file, line) => format!("{file}:{line}"),
        });
        let parts: Vec<_> = self.kind.map(|kind| kind.name().to_owned()).into_iter().chain(place).collect();
        f.write_str(&parts.join("@"))
    }
}

/// The frames of a finding's first two locations, which are the ones that it is about. A waiver does not match any
/// further location.
fn main_frames(finding: &Finding) -> impl Iterator<Item = (&str, u32)> {
    let frames = finding.locations.split_inclusive(|frame| !frame.inlined).take(2).flatten();
    frames.filter_map(|frame| frame.file.as_deref().zip(frame.line))
}

impl Waiver {
    fn matches(&self, finding: &Finding, kernel: &str) -> bool {
        let is_at = |place: &Place| match place {
            Place::Kernel(name) => names::is_called(kernel, name),
            Place::Line(end, line) => main_frames(finding).any(|(file, frame_line)| {
                let rest = file.strip_suffix(end.trim_start_matches("./"));
                frame_line == *line && rest.is_some_and(|rest| rest.is_empty() || rest.ends_with(['/', '\\']))
            }),
        };
        self.kind.is_none_or(|kind| kind == finding.kind) && self.place.as_ref().is_none_or(is_at)
    }
}

/// The kinds that a waiver comment on this line allows, or `None` without such a comment. An empty list allows all.
fn allowed_by_comment(line: &str) -> Option<Vec<&str>> {
    let words = line.split_once(MARKER)?.1.split([' ', ',', '(', ')', '=']).filter(|word| !word.is_empty());
    let is_name = |word: &&str| word.starts_with(|c: char| c.is_ascii_alphabetic());
    let mut words = words.take_while(is_name).map(|word| word.trim_end_matches([':', '.', ';']));
    // Words after the kinds are the author's reason. A first word that is no kind must not allow everything.
    let first = words.next();
    Some(first.into_iter().chain(words.take_while(|word| Kind::named(word).is_some())).collect())
}

/// The waivers of a run of any number of launches, and which of them have matched.
#[derive(Clone, Debug, Default)]
pub struct Waivers {
    /// The waivers of `--allow`, each with whether it has matched.
    given: Vec<(Waiver, bool)>,
    /// Whether each waiver comment has matched, by file and line. Only lines with code in a kernel that ran are listed.
    comments: BTreeMap<(String, u32), bool>,
}

impl Waivers {
    /// Starts with the waivers that `--allow` gives.
    pub fn new(given: &[Waiver]) -> Self {
        Self { given: given.iter().map(|waiver| (waiver.clone(), false)).collect(), comments: BTreeMap::new() }
    }

    /// Gives each finding that a waiver matches the severity [`Severity::Waived`].
    pub fn apply(&mut self, report: &mut Report, sources: SourceReader) {
        for (file, lines) in report.source_lines.iter() {
            let Some(text) = sources(file).filter(|text| text.contains(MARKER)) else { continue };
            for (number, _) in
                (1..).zip(text.lines()).filter(|(number, line)| line.contains(MARKER) && lines.contains(number))
            {
                self.comments.entry((file.clone(), number)).or_default();
            }
        }
        let kernel = report.kernel.clone();
        for finding in &mut report.findings {
            self.apply_to(finding, &kernel, sources);
        }
    }

    /// Gives one finding in `kernel` the severity [`Severity::Waived`], if a waiver matches it.
    pub fn apply_to(&mut self, finding: &mut Finding, kernel: &str, sources: SourceReader) {
        let mut is_waived = false;
        for (_, has_matched) in self.given.iter_mut().filter(|(waiver, _)| waiver.matches(finding, kernel)) {
            is_waived = true;
            *has_matched = true;
        }
        for (file, number) in main_frames(finding) {
            let text = sources(file);
            let kinds =
                text.as_ref().and_then(|text| allowed_by_comment(text.lines().nth(number.checked_sub(1)? as usize)?));
            if kinds.is_some_and(|kinds| kinds.is_empty() || kinds.contains(&finding.kind.name())) {
                self.comments.insert((file.into(), number), true);
                is_waived = true;
            }
        }
        if is_waived {
            finding.severity = Severity::Waived;
        }
    }

    /// A warning for each waiver that has matched nothing so far.
    pub fn unused(&self) -> Vec<Finding> {
        let warning = |waiver, locations| Finding::new(Detail::UnusedWaiver { waiver }, locations);
        let given = self.given.iter().filter(|(_, has_matched)| !has_matched);
        let given = given.map(|(waiver, _)| warning(Some(waiver.to_string()), Vec::new()));
        let comments = self.comments.iter().filter(|(_, has_matched)| !**has_matched);
        let comments = comments.map(|((file, line), _)| {
            warning(None, vec![Location { file: Some(file.clone()), line: Some(*line), ..Location::default() }])
        });
        given.chain(comments).collect()
    }
}

impl Verdict<'_> {
    /// The error that `--deny unchecked` adds, if anything was left unchecked.
    pub fn denial(&self) -> Option<Finding> {
        let finding = Finding::new(Detail::Unchecked { gaps: self.unchecked.to_vec() }, Vec::new());
        (!self.unchecked.is_empty()).then_some(Finding { count: self.unchecked.len() as u64, ..finding })
    }
}

impl Report {
    /// Makes every warning of that kind an error. [`Kind::Unchecked`] adds one if anything was left unchecked.
    pub fn deny(&mut self, kind: Kind) {
        if kind == Kind::Unchecked && self.findings.iter().all(|finding| finding.kind != kind) {
            self.findings.extend(self.verdict().denial());
        }
        for finding in &mut self.findings {
            if finding.kind == kind && finding.severity == Severity::Warning {
                finding.severity = Severity::Error;
            }
        }
    }
}
