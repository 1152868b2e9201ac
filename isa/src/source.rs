//! Places in the author's source, from `.loc` and `.file`.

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
    /// Counted from 1.
    pub line: u32,
    /// 0 if unknown.
    pub column: u32,
}

/// Far beyond the depth of CuTe's templates; it bounds the size of a report.
const MAX_CHAIN: usize = 256;

#[derive(Debug, Default)]
pub(crate) struct Sources {
    pub(crate) files: FxHashMap<u32, String>,
    /// Each position with its caller, which comes earlier.
    entries: Vec<(Position, Option<SourceId>)>,
    ids: FxHashMap<(Position, Option<SourceId>), SourceId>,
}

impl Sources {
    pub(crate) fn intern(&mut self, position: Position, caller: Option<SourceId>) -> SourceId {
        *self.ids.entry((position, caller)).or_insert_with(|| {
            self.entries.push((position, caller));
            SourceId(self.entries.len() as u32 - 1)
        })
    }

    /// Innermost first. Line 0, which compilers give to code that belongs to no line, is left out.
    pub(crate) fn chain(&self, id: Option<SourceId>) -> impl Iterator<Item = SourceLine<'_>> {
        let entry = |id: Option<SourceId>| id.map(|id| self.entries[id.0 as usize]);
        std::iter::successors(entry(id), move |&(_, caller)| entry(caller)).take(MAX_CHAIN).filter_map(|(at, _)| {
            Some(SourceLine {
                file: self.files.get(&at.file).filter(|_| at.line > 0)?,
                line: at.line,
                column: at.column,
            })
        })
    }
}
