//! PTX that cannot be run.

use std::fmt;

/// A line of the PTX text, counted from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PtxLine(pub u32);

impl fmt::Display for PtxLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One line that is malformed, or whose meaning is not implemented.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Problem {
    /// The line that has the problem.
    pub line: PtxLine,
    /// What is wrong.
    pub message: String,
    /// Advice on how to fix the problem, if there is any.
    pub help: Option<&'static str>,
}

pub(crate) type Result<T> = std::result::Result<T, Problem>;

impl Problem {
    pub(crate) fn new(line: PtxLine, message: impl Into<String>) -> Self {
        Self { line, message: message.into(), help: None }
    }

    pub(crate) fn with_help(self, help: &'static str) -> Self {
        Self { help: Some(help), ..self }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: {}", self.line, self.message)?;
        self.help.map_or(Ok(()), |help| write!(f, " ({help})"))
    }
}
