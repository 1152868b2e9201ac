//! Reports as one page that needs nothing but a browser.
//!
//! The page is `page/index.html`, with the styles, the script and the data pasted in. The data is JSON, and the script
//! only ever sets it as text.

mod excerpt;

use serde::Serialize;

use self::excerpt::Excerpts;
use crate::Report;
use crate::render::thousands;
use crate::report::exhibits::Exhibits;

/// The most characters of what a kernel printed.
const MAX_OUTPUT_CHARS: usize = 1 << 16;

const PAGE: &str = include_str!("page/index.html");
const STYLES: [&str; 7] = [
    include_str!("page/page.css"),
    include_str!("page/overview.css"),
    include_str!("page/source.css"),
    include_str!("page/banks.css"),
    include_str!("page/fragments.css"),
    include_str!("page/pipeline.css"),
    include_str!("page/mismatch.css"),
];
/// Each module comes after those that it imports.
const MODULES: [&str; 20] = [
    include_str!("page/dom.js"),
    include_str!("page/words.js"),
    include_str!("page/state.js"),
    include_str!("page/costs.js"),
    include_str!("page/controls.js"),
    include_str!("page/grid.js"),
    include_str!("page/finding.js"),
    include_str!("page/tensor_memory.js"),
    include_str!("page/overview.js"),
    include_str!("page/listing.js"),
    include_str!("page/source.js"),
    include_str!("page/tile.js"),
    include_str!("page/banks.js"),
    include_str!("page/data_path.js"),
    include_str!("page/cell_labels.js"),
    include_str!("page/fragments.js"),
    include_str!("page/chart.js"),
    include_str!("page/pipeline.js"),
    include_str!("page/mismatch.js"),
    include_str!("page/main.js"),
];

/// Renders the reports of one or more launches as an interactive page.
///
/// Its pictures need a launch with [`Options::html`](crate::Options::html).
#[derive(Debug, Default)]
pub struct Html {
    /// Each launch, as JSON.
    launches: Vec<String>,
}

#[derive(Serialize)]
struct Launch<'a> {
    /// The kernel's demangled name.
    name: String,
    report: &'a Report,
    #[serde(flatten)]
    exhibits: &'a Exhibits,
    #[serde(flatten)]
    excerpts: Excerpts<'a>,
}

impl Html {
    /// Adds a launch of the PTX at that path. `source` gives the text of a file that the PTX names, if it can be found.
    pub fn add(&mut self, report: &Report, ptx_path: &str, ptx: &str, source: impl Fn(&str) -> Option<String>) {
        let mut report = report.clone();
        let mut exhibits = report.exhibits.take().unwrap_or_default();
        if let Some((end, _)) = report.output.char_indices().nth(MAX_OUTPUT_CHARS) {
            exhibits.omissions.push(format!("the kernel's output ends after {} bytes", thousands(end as u64)));
            report.output.truncate(end);
        }
        if let Some(timeline) = report.timing.as_ref().and_then(|timing| timing.timeline.as_ref()) {
            timeline.add_to(&mut exhibits);
        }
        let mut omissions = Vec::new();
        let places = std::mem::take(&mut exhibits.places);
        let files = std::mem::take(&mut exhibits.files);
        let excerpts = Excerpts::new(&report, &places, &files, (ptx_path, ptx), source, &mut omissions);
        exhibits.omissions.extend(omissions);
        let launch = Launch { name: crate::demangled(&report.kernel), report: &report, exhibits: &exhibits, excerpts };
        self.launches.push(serde_json::to_string(&launch).expect("all keys are strings or numbers"));
    }

    /// The whole page.
    pub fn page(&self) -> String {
        // `<` occurs only in JSON strings. With it escaped, nothing in the data can end the `<script>` element.
        let data = format!("[{}]", self.launches.join(",")).replace('<', "\\u003c");
        let page = PAGE.replacen("/* styles */", &STYLES.concat(), 1).replacen("/* script */", &script(), 1);
        page.replacen("\"data goes here\"", &data, 1)
    }
}

/// The modules joined into one script. They share its scope, so their imports are dropped, and no two may declare the
/// same name.
fn script() -> String {
    let lines = MODULES.iter().flat_map(|module| module.lines()).filter(|line| !line.starts_with("import "));
    lines.flat_map(|line| [line.strip_prefix("export ").unwrap_or(line), "\n"]).collect()
}
