//! The sources that a PTX names in its `.file` lines, as far as they may be read.
//!
//! PTX that someone has sent can name any file, and a report that quoted it could leak it. So such a PTX gets only
//! files that lie within the folders of the launch and that have device code.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use super::{Inputs, read_text};

/// No system opens a longer path.
const MAX_PATH_BYTES: usize = 4096;
/// The extensions of each language, and words of which its device code has at least one.
const LANGUAGES: [(&[&str], &[&str]); 4] = [
    (&["cu", "cuh"], &[""]),
    (
        &["h", "hh", "hpp", "hxx", "inl", "inc", "c", "cc", "cpp", "cxx"],
        &["__global__", "__device__", "_DEVICE", "_GLOBAL"],
    ),
    (&["py"], &["@triton.", ".jit", "@jit", "@cute.", "prim_func"]),
    // The sources of the scenarios are in Rust, and `--emit` writes them beside the PTX.
    (&["rs"], &["builder::"]),
];

#[derive(Clone)]
pub struct Source {
    /// The path, as it is shown.
    pub path: String,
    pub text: Arc<str>,
}

#[derive(Clone)]
enum Lookup {
    Found(Source),
    Missing,
    /// The file exists, but may not be quoted.
    Withheld,
}

pub struct Sources {
    /// Where a file that has moved is looked for.
    folders: Vec<PathBuf>,
    /// Whether the user has compiled the PTX, so that any file that it names may be read.
    is_trusted: bool,
    inputs: Arc<Inputs>,
    known: Mutex<BTreeMap<String, Lookup>>,
}

fn has_device_code(path: &Path, text: &str) -> bool {
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let language = LANGUAGES.iter().find(|(extensions, _)| extensions.contains(&&extension[..]));
    language.is_some_and(|(_, words)| words.iter().any(|word| text.contains(word)))
}

impl Sources {
    /// The sources for untrusted PTX, which may quote only device code within these folders.
    pub fn within(folders: Vec<PathBuf>, inputs: &Arc<Inputs>) -> Self {
        Self { folders, is_trusted: false, inputs: inputs.clone(), known: Mutex::default() }
    }

    /// The sources for the PTX of a program that the user runs anyway.
    pub fn trusted(folders: Vec<PathBuf>, inputs: &Arc<Inputs>) -> Self {
        Self { is_trusted: true, ..Self::within(folders, inputs) }
    }

    /// Supplies a source that is no file.
    pub fn insert(&self, file: String, text: &str) {
        let source = Lookup::Found(Source { path: file.clone(), text: text.into() });
        self.known.lock().unwrap_or_else(PoisonError::into_inner).insert(file, source);
    }

    fn lookup(&self, file: &str) -> Lookup {
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        known.entry(file.into()).or_insert_with(|| self.search(file)).clone()
    }

    /// The source that the compiler knew as `file`.
    pub fn find(&self, file: &str) -> Option<Source> {
        if let Lookup::Found(source) = self.lookup(file) { Some(source) } else { None }
    }

    pub fn text(&self, file: &str) -> Option<Arc<str>> {
        self.find(file).map(|source| source.text)
    }

    pub(crate) fn is_withheld(&self, file: &str) -> bool {
        matches!(self.lookup(file), Lookup::Withheld)
    }

    /// Looks for a file at the path that it was compiled from, and then for ever shorter suffixes of that path in the
    /// folders.
    fn search(&self, file: &str) -> Lookup {
        if file.len() > MAX_PATH_BYTES {
            return Lookup::Missing;
        }
        let parts: Vec<&str> = file.split(['/', '\\']).filter(|part| !part.is_empty()).collect();
        let suffixes = (0..parts.len()).flat_map(|skipped| self.folders.iter().map(move |folder| (folder, skipped)));
        let moved = suffixes.map(|(folder, skipped)| folder.join(parts[skipped..].join("/")));
        let as_compiled = Some(PathBuf::from(file)).filter(|path| path.is_absolute());
        // A file in `/proc` has the length 0, and reading it may never end.
        let has_text = |path: &PathBuf| path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() > 0);
        let mut result = Lookup::Missing;
        for path in as_compiled.into_iter().chain(moved).chain([file.into()]).filter(has_text) {
            self.inputs.add(&path);
            match self.read(&path) {
                Some(text) => return Lookup::Found(Source { path: path.display().to_string(), text: text.into() }),
                None => result = Lookup::Withheld,
            }
        }
        result
    }

    fn read(&self, path: &Path) -> Option<String> {
        if self.is_trusted {
            return read_text(path).ok();
        }
        let real = path.canonicalize().ok()?;
        let holds = |folder: &PathBuf| folder.join(".").canonicalize().is_ok_and(|folder| real.starts_with(folder));
        if !self.folders.iter().any(holds) {
            return None;
        }
        read_text(&real).ok().filter(|text| has_device_code(&real, text))
    }
}
