//! A PTX file: reading it, loading it, and quoting it.

use std::collections::BTreeSet;
use std::path::Path;

use lanescope_sim::{Device, Error, Html, Limits, Location, Module, Report, Text};

use super::dump::Dump;
use super::recognise::{self, Format};
use super::text::{Contents, read};
use crate::Failure;

pub(crate) struct Ptx {
    pub(crate) path: String,
    pub(crate) text: String,
}

fn not_ptx(path: &str, Format { name, way_out }: Format) -> String {
    format!("`{path}` is {name}, not PTX; {way_out}")
}

impl Ptx {
    pub(crate) fn read(file: &Path, Limits { ptx_bytes, .. }: Limits) -> Result<Self, String> {
        let path = file.display().to_string();
        match read(file, ptx_bytes)? {
            Contents::Text(text) => Ok(Self { path, text }),
            Contents::Binary(format) => Err(not_ptx(&path, format)),
            Contents::TooLarge => {
                Err(format!("`{path}` is larger than {ptx_bytes} bytes; `--max-ptx-size` raises the limit"))
            }
        }
    }

    /// Of the output of `cuobjdump`, only the section that has the kernel is kept and loaded.
    pub(crate) fn load(
        &mut self,
        device: &mut Device,
        limits: Limits,
        kernel: Option<&str>,
    ) -> Result<Module, Failure> {
        if let Some(dump) = self.dump(device, limits)? {
            self.text = dump.section_with(kernel).map_err(|error| self.explain(error))?;
        }
        let foreign = || recognise::text(&self.text).map(|format| not_ptx(&self.path, format).into());
        device.load(&self.text).map_err(|error| foreign().unwrap_or_else(|| self.explain(error)))
    }

    /// If it is the output of `cuobjdump`.
    pub(crate) fn dump(&self, device: &Device, limits: Limits) -> Result<Option<Dump<'_>>, Failure> {
        Dump::of(&self.text, device.gpu(), limits).map_err(|error| self.explain(error))
    }

    pub(crate) fn folder(&self) -> &Path {
        Path::new(&self.path).parent().unwrap_or(Path::new(""))
    }

    /// Calls `render` with a renderer that can quote the sources of these locations. `find` gives a path and a text.
    pub(crate) fn render<'a>(
        &self,
        locations: impl Iterator<Item = &'a Location>,
        find: impl Fn(&str) -> Option<(String, String)>,
        render: impl FnOnce(&Text) -> String,
    ) -> String {
        let files: BTreeSet<&str> = locations.filter(|at| !at.inlined).filter_map(|at| at.file.as_deref()).collect();
        let sources: Vec<_> = files.into_iter().filter_map(|file| Some((file, find(file)?))).collect();
        let mut text = Text::new(&self.path, &self.text);
        sources.iter().for_each(|(file, (path, source))| text.add_source(file, path, source));
        render(&text)
    }

    /// Puts a launch of this PTX on a page.
    pub(crate) fn add_to(&self, html: &mut Html, report: &Report, find: impl Fn(&str) -> Option<(String, String)>) {
        html.add(report, &self.path, &self.text, |file| find(file).map(|(_, text)| text));
    }

    pub(crate) fn explain(&self, error: Error) -> Failure {
        match error {
            Error::Ptx(problems) => {
                Failure::Rendered(Text::new(&self.path, &self.text).problems(&problems).trim_end().to_owned() + "\n")
            }
            Error::Limit(message) => format!("{message}; `--max-instructions` raises it").into(),
            other => other.to_string().into(),
        }
    }
}
