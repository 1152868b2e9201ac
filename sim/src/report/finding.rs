//! One thing that a kernel does wrong or slowly.

use serde::{Serialize, Serializer};

use crate::Rejection;

/// What sort of thing a finding is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// Shared-memory requests that take more wavefronts than they need.
    BankConflict,
    /// An operand of an `mma` that holds the wrong elements, or a result in the wrong place.
    WrongFragment,
    /// Two unordered accesses to the same bytes, of which one writes.
    Race,
    /// The same, where one is a `cp.async`.
    AsyncHazard,
    /// Bytes that nothing wrote, and that reach an output, an address or a branch.
    UninitializedRead,
    /// An access outside its buffer, shared memory or stack.
    OutOfBounds,
    /// An address that is no multiple of the access's width.
    Misaligned,
    /// Lanes or warps that do not take part in a synchronisation as it needs them to.
    DivergentSync,
    /// Threads that wait for ever.
    Deadlock,
    /// A device `assert` that failed.
    Assertion,
    /// A `trap` that was executed.
    Trap,
    /// An output that differs from what was expected.
    Mismatch,
    /// A launch that a GPU would reject, or a copy that it would refuse.
    InvalidLaunch,
    /// Something that was left unchecked, where that is denied.
    Unchecked,
    /// A waiver that matches no finding.
    UnusedWaiver,
}

impl Kind {
    /// Every kind.
    pub const ALL: &[Self] = &[
        Self::BankConflict,
        Self::WrongFragment,
        Self::Race,
        Self::AsyncHazard,
        Self::UninitializedRead,
        Self::OutOfBounds,
        Self::Misaligned,
        Self::DivergentSync,
        Self::Deadlock,
        Self::Assertion,
        Self::Trap,
        Self::Mismatch,
        Self::InvalidLaunch,
        Self::Unchecked,
        Self::UnusedWaiver,
    ];

    /// The name in reports and on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::BankConflict => "bank-conflict",
            Self::WrongFragment => "wrong-fragment",
            Self::Race => "race",
            Self::AsyncHazard => "async-hazard",
            Self::UninitializedRead => "uninitialized-read",
            Self::OutOfBounds => "out-of-bounds",
            Self::Misaligned => "misaligned",
            Self::DivergentSync => "divergent-sync",
            Self::Deadlock => "deadlock",
            Self::Assertion => "assertion",
            Self::Trap => "trap",
            Self::Mismatch => "mismatch",
            Self::InvalidLaunch => "invalid-launch",
            Self::Unchecked => "unchecked",
            Self::UnusedWaiver => "unused-waiver",
        }
    }

    /// The kind with that name.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|kind| kind.name() == name)
    }
}

impl Serialize for Kind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// Whether a finding fails the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Severity {
    /// The user has accepted it.
    Waived,
    /// The kernel is slower than it has to be, or something else is worth a look.
    Warning,
    /// The kernel is wrong.
    Error,
}

/// One cause, however often it struck.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// What sort of thing it is.
    pub kind: Kind,
    /// Whether it fails the run.
    pub severity: Severity,
    /// The headline.
    pub message: String,
    /// How often it was seen: faults, warp instructions or requests that were involved, or elements that differ.
    pub count: u64,
    /// Each place that is involved, the guilty one first, with every frame of its `inlined_at` chain.
    pub locations: Vec<Location>,
    /// The facts.
    pub notes: Vec<String>,
    /// The way out.
    pub help: Option<String>,
    /// Facts that a program can act on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<Detail>,
}

/// The facts of a finding as data.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "cause", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Detail {
    /// An access to an address that lies in no allocation and near none.
    UnknownAddress {
        /// The address.
        address: u64,
    },
    /// A write to memory that the host has mapped for reading only.
    ReadOnly {
        /// Its name.
        allocation: String,
    },
    /// A read of an allocation that nothing has written any of, whose values reach only outputs.
    UnfilledInput,
    /// A launch that a GPU would reject.
    Rejected {
        /// What for.
        reason: Rejection,
    },
}

/// A PTX line, and one of the source lines that it comes from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Location {
    /// The line of the opcode, counted from 1.
    pub ptx_line: u32,
    /// The path as the compiler saw it. `None` without line information.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// Counted from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    /// The column, as the compiler gave it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub column: Option<u32>,
    /// Whether this frame was inlined into the next location.
    pub inlined: bool,
    /// What happened here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
}

impl Finding {
    /// A finding that was seen once, with its kind's usual severity and no place.
    #[doc(hidden)]
    pub fn new(kind: Kind, message: String) -> Self {
        let severity =
            if matches!(kind, Kind::BankConflict | Kind::UnusedWaiver) { Severity::Warning } else { Severity::Error };
        Self { kind, severity, message, count: 1, locations: Vec::new(), notes: Vec::new(), help: None, detail: None }
    }
}
