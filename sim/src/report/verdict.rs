//! What a run has found, and what it has left unchecked.

use std::fmt;

use serde::{Serialize, Serializer};

use super::{Finding, Kind, Severity, counted, thousands};

/// Something that a run has not judged, so that the lack of a finding says nothing about it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Gap {
    /// An optional check that was off, by its name.
    Check(&'static str),
    /// What the kernel would have done after the finding that stopped it.
    Rest,
    /// Operands of `mma`s whose origins prove nothing.
    Operands {
        /// How many.
        count: u64,
        /// How many there were in all.
        of: u64,
    },
    /// Whether an access stayed in its variable, at a place where the code does not show which that is.
    Variable(String),
    /// Races with accesses that the check had no room for.
    ForgottenAccesses,
    /// Races of reads of a buffer that is written through a pointer which the code does not show.
    HiddenWriter,
    /// Whether racing loads or equal writes matter, where the launch could not be run again to find out.
    UnconfirmedRaces,
    /// Whether a thread's registers fit its block.
    Registers {
        /// What the model of `ptxas` says.
        estimate: u32,
        /// What the block allows.
        limit: u32,
    },
    /// Whether the registers let all blocks of a cooperative launch be resident.
    Residency,
    /// Something that a front end has left out.
    Other {
        /// Its name in the JSON report.
        reason: &'static str,
        /// Its words, which follow "not checked".
        message: String,
    },
}

impl Gap {
    /// The name in the JSON report.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Check(_) => "check-off",
            Self::Rest => "stopped-early",
            Self::Operands { .. } => "operands",
            Self::Variable(_) => "unknown-variable",
            Self::ForgottenAccesses => "forgotten-accesses",
            Self::HiddenWriter => "hidden-writer",
            Self::UnconfirmedRaces => "unconfirmed-races",
            Self::Registers { .. } => "registers",
            Self::Residency => "residency",
            Self::Other { reason, .. } => reason,
        }
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Check(name) => f.write_str(name),
            Self::Rest => f.write_str("the rest of the launch"),
            Self::Operands { count, of } => write!(f, "{} of {}", thousands(*count), counted(*of, "mma operand")),
            Self::Variable(place) => write!(f, "which variable the pointer at {place} has to stay in"),
            Self::ForgottenAccesses => f.write_str("some races on bytes that very many threads touch"),
            Self::HiddenWriter => f.write_str("races of reads of a buffer that is written through a hidden pointer"),
            Self::UnconfirmedRaces => f.write_str("whether some unordered accesses matter"),
            Self::Registers { estimate, limit } => {
                write!(f, "whether a thread's registers, about {estimate}, fit the {limit} that its block allows")
            }
            Self::Residency => {
                f.write_str("whether the registers let all blocks of the cooperative launch be resident")
            }
            Self::Other { message, .. } => f.write_str(message),
        }
    }
}

impl Serialize for Gap {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map([("reason", self.reason()), ("message", &self.to_string())])
    }
}

/// The end of a report's last line.
#[derive(Clone, Copy, Debug)]
pub struct Verdict<'a> {
    /// The findings of one launch or of many.
    pub findings: &'a [Finding],
    /// The optional checks that were on.
    pub checks: &'a [&'static str],
    /// What was left out.
    pub unchecked: &'a [Gap],
}

impl Verdict<'_> {
    fn gaps(&self) -> String {
        self.unchecked.iter().map(Gap::to_string).collect::<Vec<_>>().join(", ")
    }

    /// The error that `--deny unchecked` adds, if anything was left unchecked.
    pub fn denial(&self) -> Option<Finding> {
        let finding = Finding::new(Kind::Unchecked, format!("the run has not checked {}", self.gaps()));
        (!self.unchecked.is_empty()).then_some(Finding { count: self.unchecked.len() as u64, ..finding })
    }
}

impl fmt::Display for Verdict<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = |severity| self.findings.iter().filter(|finding| finding.severity == severity).count() as u64;
        let nouns = [(Severity::Error, "error"), (Severity::Warning, "warning"), (Severity::Waived, "waived finding")];
        let counts: Vec<_> = nouns.iter().filter(|it| count(it.0) > 0).map(|it| counted(count(it.0), it.1)).collect();
        let found = if counts.is_empty() { "no findings".into() } else { counts.join(", ") };
        if self.unchecked.is_empty() {
            return write!(f, "all checked: {found}");
        }
        let checked = [&["bounds", "synchronisation"], self.checks].concat().join(", ");
        write!(f, "partly checked: {found} in {checked}; not checked: {}", self.gaps())
    }
}
