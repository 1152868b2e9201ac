//! A PTX file: reading it, loading it, and quoting it.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use lanescope_sim::{Device, Error, Html, Limits, Location, Module, Report, Text};

use super::Sources;
use super::dump::Dump;
use super::recognise::{self, Format, USE_NVCC};
use super::text::{Contents, read};
use crate::Failure;

#[derive(Clone)]
pub struct Ptx {
    pub path: String,
    pub text: Arc<str>,
}

fn not_ptx(path: &str, Format { name, advice }: Format) -> String {
    format!("`{path}` is {name}, not PTX; {advice}")
}

impl Ptx {
    pub fn read(file: &Path, Limits { ptx_bytes, .. }: Limits) -> Result<Self, String> {
        let path = file.display().to_string();
        match read(file, ptx_bytes)? {
            Contents::Text(text) => Ok(Self { path, text: text.into() }),
            Contents::Binary(format) => Err(not_ptx(&path, format)),
            Contents::TooLarge => {
                Err(format!("`{path}` is larger than {ptx_bytes} bytes; `--max-ptx-size` raises the limit"))
            }
        }
    }

    /// Loads the PTX on a device. If the text is the output of `cuobjdump`, only the kernel's section is kept and
    /// loaded.
    pub fn load(&mut self, device: &mut Device, limits: Limits, kernel: Option<&str>) -> Result<Module, Failure> {
        if let Some(dump) = self.dump(device, limits)? {
            self.text = dump.section_with(kernel).map_err(|error| self.explain(error))?.into();
        }
        let foreign = || recognise::text(&self.text).map(|format| not_ptx(&self.path, format).into());
        device.load(&self.text).map_err(|error| match foreign() {
            Some(failure) => failure,
            // A launch file can name any file, so one that is no PTX is not quoted.
            None if !self.text.contains(".version") && !self.text.contains(".entry") => {
                not_ptx(&self.path, Format { name: "text without a `.version`", advice: USE_NVCC }).into()
            }
            None => self.explain(error),
        })
    }

    /// The file's sections, if it is the output of `cuobjdump`.
    pub fn dump(&self, device: &Device, limits: Limits) -> Result<Option<Dump<'_>>, Failure> {
        Dump::of(&self.text, device.gpu(), limits).map_err(|error| self.explain(error))
    }

    /// Calls `render` with a renderer that can quote the sources of these locations.
    pub fn render<'a>(
        &self,
        locations: impl Iterator<Item = &'a Location>,
        sources: &Sources,
        render: impl FnOnce(&Text) -> String,
    ) -> String {
        let files: BTreeSet<&str> =
            locations.filter(|at| !at.inlined || at.label.is_some()).filter_map(|at| at.file.as_deref()).collect();
        let found: Vec<_> = files.into_iter().filter_map(|file| Some((file, sources.find(file)?))).collect();
        let mut text = Text::new(&self.path, &self.text);
        for (file, source) in &found {
            text.add_source(file, &source.path, &source.text);
        }
        render(&text)
    }

    /// Renders the report of a launch of this PTX as text.
    pub fn report(&self, report: &Report, sources: &Sources) -> String {
        let locations = || report.findings.iter().flat_map(|finding| &finding.locations);
        let withheld = locations()
            .filter(|at| !at.inlined)
            .filter_map(|at| at.file.as_deref())
            .find(|file| sources.is_withheld(file));
        let note = withheld.map(|file| {
            format!("note: {file:?} is not quoted, since it is no kernel's source within the launch's folder or `--sources`\n\n")
        });
        note.unwrap_or_default() + &self.render(locations(), sources, |text| text.report(report))
    }

    /// Adds the report of a launch of this PTX to an HTML page.
    pub fn add_to(&self, html: &mut Html, report: &Report, sources: &Sources) {
        html.add(report, &self.path, &self.text, |file| sources.text(file).map(|text| text.to_string()));
    }

    pub fn explain(&self, error: Error) -> Failure {
        match error {
            Error::Ptx(problems) => {
                Failure::Rendered(Text::new(&self.path, &self.text).problems(&problems).trim_end().to_owned() + "\n")
            }
            Error::Limit(message) => format!("{message}; `--max-instructions` raises it").into(),
            Error::Rejected(reason, message) => Failure::Rejected(reason, message),
            other => other.to_string().into(),
        }
    }
}
