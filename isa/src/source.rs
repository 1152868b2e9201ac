//! Places in the author's source, from `.loc` and `.file`.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use crate::syntax::Position;

/// A source position together with the chain of calls that it was inlined through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SourceId(u32);

/// A place in a source file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SourceLine<'a> {
    /// The path as the compiler saw it.
    pub file: &'a str,
    /// The line, counted from 1.
    pub line: u32,
    /// The column, or 0 if it is unknown.
    pub column: u32,
}

/// The files that a kernel's functions are written in, each with the lines that have code.
pub type SourceFiles = BTreeMap<String, BTreeSet<u32>>;

/// The longest chain of inlined calls. The limit bounds the size of a report, and is far beyond the depth of CuTe's
/// templates.
const MAX_CHAIN: usize = 256;
/// The most files that a name in a comment is compared with.
const MAX_FILES: usize = 1024;

#[derive(Debug, Default)]
pub(crate) struct Sources {
    pub(crate) files: FxHashMap<u32, String>,
    /// Each position with its caller, which comes earlier.
    entries: Vec<(Position, Option<SourceId>)>,
    ids: FxHashMap<(Position, Option<SourceId>), SourceId>,
    /// The files that comments have named.
    named: FxHashMap<String, u32>,
}

/// The parts of `kernel.py:15:29 ]`, in which the column may be missing.
fn split_position(text: &str) -> Option<(&str, u32, u32)> {
    let (rest, last) = text.trim_matches([' ', ']', '\r']).rsplit_once(':')?;
    let last = last.parse().ok()?;
    let with_column = rest.rsplit_once(':').and_then(|(name, line)| Some((name, line.parse().ok()?, last)));
    with_column.or(Some((rest, last, 0)))
}

impl Sources {
    pub(crate) fn intern(&mut self, position: Position, caller: Option<SourceId>) -> SourceId {
        *self.ids.entry((position, caller)).or_insert_with(|| {
            self.entries.push((position, caller));
            SourceId(self.entries.len() as u32 - 1)
        })
    }

    /// The callers in a comment like `standard.py:170:27 @[ standard.py:191:40 @[ kernel.py:15:29 ] ]`.
    ///
    /// A file that only calls has no `.file` line. It keeps the name that the comment gives it.
    pub(crate) fn callers_in_comment(&mut self, comment: &str) -> Option<SourceId> {
        let calls: Vec<_> = comment.split("@[").skip(1).take(MAX_CHAIN).filter_map(split_position).collect();
        calls.into_iter().rfold(None, |caller, (name, line, column)| {
            let file = self.file_named(name);
            Some(self.intern(Position { file, line, column }, caller))
        })
    }

    /// The first file with that name in any folder. The kernel's own file is the first of all.
    fn file_named(&mut self, name: &str) -> u32 {
        if let Some(&file) = self.named.get(name) {
            return file;
        }
        let has_name = |path: &str| path.strip_suffix(name).is_some_and(|rest| rest.is_empty() || rest.ends_with('/'));
        let declared = self.files.iter().take(MAX_FILES).filter(|(_, path)| has_name(path)).map(|(&file, _)| file);
        let file = declared.min().unwrap_or(u32::MAX - self.named.len() as u32);
        self.files.entry(file).or_insert_with(|| name.into());
        self.named.insert(name.into(), file);
        file
    }

    /// The files that the kernel's functions are written in. Files that are only ever inlined from are left out.
    pub(crate) fn own_files(&self) -> SourceFiles {
        let outermost = self.entries.iter().filter(|(_, caller)| caller.is_none());
        let mut lines: BTreeMap<u32, BTreeSet<u32>> =
            outermost.map(|(position, _)| (position.file, BTreeSet::new())).collect();
        for (position, _) in &self.entries {
            if let Some(lines) = lines.get_mut(&position.file) {
                lines.insert(position.line);
            }
        }
        lines.into_iter().filter_map(|(file, lines)| Some((self.files.get(&file)?.clone(), lines))).collect()
    }

    /// A position and the calls that it was inlined through, innermost first. Line 0, which compilers give to code that
    /// belongs to no line, is left out.
    pub(crate) fn chain(&self, id: Option<SourceId>) -> impl Iterator<Item = SourceLine<'_>> {
        let entry = |id: Option<SourceId>| id.map(|id| self.entries[id.0 as usize]);
        std::iter::successors(entry(id), move |&(_, caller)| entry(caller)).take(MAX_CHAIN).filter_map(
            |(position, _)| {
                Some(SourceLine {
                    file: self.files.get(&position.file).filter(|_| position.line > 0)?,
                    line: position.line,
                    column: position.column,
                })
            },
        )
    }
}
