//! Findings in the formats that CI services show on a pull request: SARIF 2.1.0 and JUnit's XML.

use std::collections::BTreeSet;
use std::io;
use std::path::{Component, Path, PathBuf};

use lanescope_sim::{Finding, Gap, Location, Severity};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};
use serde_json::{Value, json};

use crate::config::CheckOptions;
use crate::files::{PendingFile, Sources};

/// What is escaped in the path of a URI.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

/// All that a run has to say to a CI service.
pub struct CiReport<'a> {
    /// The kernels that have run without a finding.
    pub clean_kernels: Vec<&'a str>,
    /// Each finding, with its kernel if it has one.
    pub findings: Vec<(Option<&'a str>, &'a Finding)>,
    pub unchecked: &'a [Gap],
    /// Why the run has failed, apart from its findings.
    pub failures: Vec<String>,
    pub sources: &'a Sources,
    /// The file of the PTX, if there is one. It stands in for missing line information.
    pub ptx: Option<&'a str>,
}

/// A line of a file, whose path starts from the working folder if the file lies within it.
struct Line {
    path: PathBuf,
    number: u32,
}

/// One row of a JUnit report.
struct TestCase {
    class: String,
    name: String,
    line: Option<Line>,
    /// The element that says how it went, and its text. A case without one has passed.
    outcome: Option<(&'static str, String)>,
}

fn whole_text(finding: &Finding) -> String {
    let help = finding.help.as_ref().map(|help| format!("help: {help}"));
    let lines: Vec<_> = [&finding.message].into_iter().chain(&finding.notes).chain(&help).map(String::as_str).collect();
    lines.join("\n")
}

/// One frame for each place of a finding, the place to edit first: the frame with the label, or else the outermost.
fn places(finding: &Finding) -> impl Iterator<Item = &Location> {
    let chains = finding.locations.split_inclusive(|frame| !frame.inlined);
    chains.filter_map(|frames| frames.iter().find(|frame| frame.label.is_some()).or(frames.last()))
}

/// XML cannot hold most control characters, even as entities.
fn for_xml(text: &str) -> String {
    text.replace(|it: char| it.is_control() && it != '\n' || matches!(it, '\u{fffe}' | '\u{ffff}'), "\u{fffd}")
}

impl CiReport<'_> {
    /// Writes the files that the options ask for.
    pub fn files(&self, options: &CheckOptions) -> Result<Vec<PendingFile>, String> {
        let sarif = options.sarif.as_ref().map(|path| PendingFile::new(path)?.write_json(&self.sarif()));
        let junit = options.junit.as_ref().map(|path| PendingFile::new(path)?.write(|to| self.write_junit(to)));
        sarif.into_iter().chain(junit).collect()
    }

    fn line(&self, location: &Location) -> Option<Line> {
        let (file, number) = match (&location.file, location.line) {
            (Some(file), Some(line @ 1..)) => (self.sources.find(file).map_or(file.clone(), |found| found.path), line),
            _ => (self.ptx?.into(), location.ptx_line),
        };
        let path = Path::new(&file).canonicalize().unwrap_or(file.into());
        let within = Path::new(".").canonicalize().ok().and_then(|folder| Some(path.strip_prefix(folder).ok()?.into()));
        Some(Line { path: within.unwrap_or(path), number })
    }

    fn sarif_location(&self, location: &Location) -> Option<Value> {
        let Line { path, number } = self.line(location)?;
        let parts = path.components().filter(|part| *part != Component::RootDir);
        let parts: Vec<_> = parts.map(|part| part.as_os_str().to_string_lossy()).collect();
        let scheme = if path.has_root() { "file:///" } else { "" };
        let uri = format!("{scheme}{}", utf8_percent_encode(&parts.join("/"), ESCAPED));
        let physical = json!({ "artifactLocation": { "uri": uri }, "region": { "startLine": number } });
        let label = location.label.as_deref().unwrap_or("here");
        Some(json!({ "physicalLocation": physical, "message": { "text": label } }))
    }

    fn sarif_result(&self, kernel: Option<&str>, finding: &Finding) -> Value {
        let mut locations = places(finding).filter_map(|place| self.sarif_location(place));
        let main = Vec::from_iter(locations.next());
        let with_id = |(id, mut location): (usize, Value)| {
            location["id"] = id.into();
            location
        };
        let waivers = Vec::from_iter((finding.severity == Severity::Waived).then(|| json!({ "kind": "external" })));
        let level = match finding.severity {
            Severity::Error => "error",
            Severity::Warning => "warning",
            _ => "note",
        };
        json!({
            "ruleId": finding.kind,
            "level": level,
            // SARIF would take `[text](target)` for a link.
            "message": { "text": whole_text(finding).replace("](", "] (") },
            "locations": main,
            "relatedLocations": locations.enumerate().map(with_id).collect::<Vec<_>>(),
            "suppressions": waivers,
            "properties": { "kernel": kernel, "count": finding.count },
        })
    }

    fn sarif(&self) -> Value {
        let kinds: BTreeSet<_> = self.findings.iter().map(|(_, finding)| finding.kind.name()).collect();
        let rule = |kind| {
            let help = format!("`lanescope explain {kind}` shows an example and its fix.");
            json!({ "id": kind, "shortDescription": { "text": kind }, "help": { "text": help } })
        };
        let notification = |level, text: &str| json!({ "level": level, "message": { "text": text } });
        let failures = self.failures.iter().map(|failure| notification("error", failure));
        let gaps = self.unchecked.iter().map(|gap| notification("warning", &format!("not checked: {gap}")));
        let results = self.findings.iter().map(|&(kernel, finding)| self.sarif_result(kernel, finding));
        json!({
            "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
            "version": "2.1.0",
            "runs": [{
                "tool": { "driver": {
                    "name": "lanescope",
                    "version": env!("CARGO_PKG_VERSION"),
                    "rules": kinds.into_iter().map(rule).collect::<Vec<_>>(),
                } },
                "invocations": [{
                    "executionSuccessful": self.failures.is_empty(),
                    "toolExecutionNotifications": failures.chain(gaps).collect::<Vec<_>>(),
                }],
                "results": results.collect::<Vec<_>>(),
            }],
        })
    }

    /// A case for each finding, for each kernel without one, for each failure and for each thing that was not checked.
    fn test_cases(&self) -> Vec<TestCase> {
        let class = |kernel: Option<&str>| kernel.map_or("lanescope".into(), lanescope_sim::demangled);
        let of_finding = |&(kernel, finding): &(Option<&str>, &Finding)| {
            let element = match finding.severity {
                Severity::Error => "failure",
                Severity::Warning => "system-out",
                _ => "skipped",
            };
            let place = places(finding).next();
            let at = place.map(|place| format!(" at {}", place.short_name())).unwrap_or_default();
            TestCase {
                class: class(kernel),
                name: format!("{}{at}", finding.kind.name()),
                line: place.and_then(|place| self.line(place)),
                outcome: Some((element, whole_text(finding))),
            }
        };
        let case = |kernel, name, outcome| TestCase { class: class(kernel), name, line: None, outcome };
        let mut cases: Vec<_> = self.findings.iter().map(of_finding).collect();
        cases.extend(self.clean_kernels.iter().map(|&name| case(Some(name), "no findings".into(), None)));
        cases.extend(self.failures.iter().map(|text| case(None, "the run".into(), Some(("error", text.clone())))));
        let of_gap =
            |gap: &Gap| case(None, format!("not checked: {}", gap.reason()), Some(("skipped", gap.to_string())));
        cases.extend(self.unchecked.iter().map(of_gap));
        cases
    }

    fn write_junit(&self, to: impl io::Write) -> io::Result<()> {
        let cases = self.test_cases();
        let count = |element| {
            cases
                .iter()
                .filter(|case| case.outcome.as_ref().is_some_and(|(own, _)| *own == element))
                .count()
                .to_string()
        };
        let mut xml = Writer::new_with_indent(to, ' ', 2);
        xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
        let suite = xml.create_element("testsuite").with_attributes([
            ("name", "lanescope"),
            ("tests", &cases.len().to_string()),
            ("failures", &count("failure")),
            ("errors", &count("error")),
            ("skipped", &count("skipped")),
        ]);
        suite.write_inner_content(|xml| cases.iter().try_for_each(|case| case.write(xml))).map(drop)
    }
}

impl TestCase {
    fn write(&self, xml: &mut Writer<impl io::Write>) -> io::Result<()> {
        let mut attributes = vec![("classname", for_xml(&self.class)), ("name", for_xml(&self.name))];
        if let Some(Line { path, number }) = &self.line {
            attributes.extend([("file", for_xml(&path.to_string_lossy())), ("line", number.to_string())]);
        }
        let case =
            xml.create_element("testcase").with_attributes(attributes.iter().map(|(key, text)| (*key, &text[..])));
        let Some((element, text)) = &self.outcome else { return case.write_empty().map(drop) };
        let text = for_xml(text);
        let headline = text.lines().next().filter(|_| *element != "system-out").map(|line| ("message", line));
        let write_outcome = |xml: &mut Writer<_>| {
            xml.create_element(*element).with_attributes(headline).write_text_content(BytesText::new(&text)).map(drop)
        };
        case.write_inner_content(write_outcome).map(drop)
    }
}
