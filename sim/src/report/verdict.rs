//! What a run has found, and what it has left unchecked.

use super::Finding;

/// Something that a run has not judged, so that the lack of a finding says nothing about it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Gap {
    /// An optional check that was off, by its name.
    Check(&'static str),
    /// What the kernel would have done after the finding that stopped it.
    Rest,
    /// Blocks that were not chosen to run, their races with those that were, and what only a whole launch shows.
    Blocks {
        /// The number of blocks that were left out.
        count: u64,
        /// The number of blocks in the grid.
        of: u64,
    },
    /// Operands of `mma`s whose origins prove nothing.
    Operands {
        /// The number of operands that were not judged.
        count: u64,
        /// The number of all operands.
        of: u64,
    },
    /// Scales, softmaxes and NaNs in the blocks whose arithmetic was not followed.
    Arithmetic {
        /// The number of blocks that were not followed.
        blocks: u64,
        /// The number of all blocks.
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
            Self::Blocks { .. } => "blocks",
            Self::Operands { .. } => "operands",
            Self::Arithmetic { .. } => "arithmetic",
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
