//! Reading the PTX and the sources, and writing results without putting existing files at risk.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use lanescope_sim::{Error, Html, Location, Report, Text};
use tempfile::NamedTempFile;

use crate::Failure;

const MAX_TEXT_BYTES: u64 = 1 << 30;

pub(crate) fn cannot(verb: &str, path: &Path, error: impl std::fmt::Display) -> String {
    format!("cannot {verb} `{}`: {error}", path.display())
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub(crate) fn read_text(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_TEXT_BYTES).read_to_end(&mut bytes))
        .map_err(|error| cannot("read", path, error))?;
    if bytes.len() as u64 == MAX_TEXT_BYTES {
        return Err(cannot("read", path, "it is larger than 1 GiB"));
    }
    Ok(String::from_utf8_lossy(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes)).into_owned())
}

/// A PTX file.
pub(crate) struct Ptx {
    pub(crate) path: String,
    pub(crate) text: String,
}

impl Ptx {
    pub(crate) fn read(path: &Path) -> Result<Self, String> {
        let text = read_text(path)?;
        if text.starts_with("\x7fELF") {
            return Err(format!("`{}` is machine code, not PTX: compile with `nvcc -ptx`", path.display()));
        }
        Ok(Self { path: path.display().to_string(), text })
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

/// Finds a source that the compiler knew as `file`: there, or else by ever shorter ends of that path in `folders`.
pub(crate) fn find_source(file: &str, folders: &[&Path]) -> Option<(String, String)> {
    let parts: Vec<&str> = file.split(['/', '\\']).filter(|part| !part.is_empty()).collect();
    let ends = (0..parts.len()).flat_map(|skipped| folders.iter().map(move |folder| (folder, skipped)));
    let moved = ends.map(|(folder, skipped)| folder.join(parts[skipped..].join("/")));
    let as_compiled = Some(PathBuf::from(file)).filter(|path| path.is_absolute());
    let path = as_compiled.into_iter().chain(moved).chain([file.into()]).find(|path| path.is_file())?;
    Some((path.display().to_string(), read_text(&path).ok()?))
}

/// A file's new contents, which replace the old only on [`Pending::commit`].
pub(crate) struct Pending {
    path: PathBuf,
    /// With the path that it is renamed to. Devices and pipes are written directly.
    temporary: Option<(NamedTempFile, PathBuf)>,
}

impl Pending {
    pub(crate) fn new(path: &Path) -> Result<Self, String> {
        let existing = fs::metadata(path).ok();
        match &existing {
            Some(existing) if existing.is_dir() => return Err(cannot("write", path, "it is a folder")),
            Some(existing) if !existing.is_file() => return Ok(Self { path: path.into(), temporary: None }),
            _ => {}
        }
        let create = || {
            let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
            let folder = target.parent().unwrap_or(&target);
            fs::metadata(folder)?;
            let temporary =
                tempfile::Builder::new().prefix(".lanescope").make_in(folder, |path| File::create_new(path))?;
            existing.map_or(Ok(()), |existing| temporary.as_file().set_permissions(existing.permissions()))?;
            io::Result::Ok(Self { path: path.into(), temporary: Some((temporary, target)) })
        };
        create().map_err(|error| cannot("write", path, error))
    }

    pub(crate) fn write(self, contents: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<Self, String> {
        let file = self
            .temporary
            .as_ref()
            .map_or_else(|| File::create(&self.path), |(temporary, _)| temporary.as_file().try_clone());
        let written =
            file.map(BufWriter::new).and_then(|mut writer| contents(&mut writer).and_then(|()| writer.flush()));
        written.map_err(|error| cannot("write", &self.path, error)).map(|()| self)
    }

    pub(crate) fn write_text(self, text: &str) -> Result<Self, String> {
        self.write(|to| to.write_all(text.as_bytes()))
    }

    pub(crate) fn write_json(self, value: &impl serde::Serialize) -> Result<Self, String> {
        self.write(|writer| {
            serde_json::to_writer_pretty(&mut *writer, value).map_err(Into::into).and_then(|()| writeln!(writer))
        })
    }

    pub(crate) fn commit(self) -> Result<(), String> {
        let Some((temporary, target)) = self.temporary else { return Ok(()) };
        temporary.persist(target).map(drop).map_err(|error| cannot("write", &self.path, error.error))
    }
}
