//! The last line of a report: what was found, and what was left unchecked.

use std::fmt;

use serde::{Serialize, Serializer};

use crate::render::{counted, thousands};
use crate::{Gap, Severity, Verdict};

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Check(name) => f.write_str(name),
            Self::Rest => f.write_str("the rest of the launch"),
            Self::Blocks { count, of } => write!(
                f,
                "{} of {} and races with them, intents, and which elements are never read or written",
                thousands(*count),
                counted(*of, "block")
            ),
            Self::Operands { count, of } => write!(f, "{} of {}", thousands(*count), counted(*of, "mma operand")),
            Self::Arithmetic { blocks, of } => {
                write!(f, "the arithmetic of {} of {}", thousands(*blocks), counted(*of, "block"))
            }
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

pub(super) fn gap_list(gaps: &[Gap]) -> String {
    gaps.iter().map(Gap::to_string).collect::<Vec<_>>().join(", ")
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
        write!(f, "partly checked: {found} in {checked}; not checked: {}", gap_list(self.unchecked))
    }
}
