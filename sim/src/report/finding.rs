//! One thing that a kernel does wrong or slowly.

use serde::{Serialize, Serializer};

use super::detail::{Detail, Remark, Role};

/// What sort of thing a finding is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// Shared-memory requests that take more wavefronts than they need.
    BankConflict,
    /// An operand of an `mma` that holds the wrong elements, or a result in the wrong place.
    WrongFragment,
    /// Loaded scales that do not follow what they scale.
    WrongScale,
    /// A quotient of weights that are relative to different maxima, or whose divisor has the wrong scores.
    WrongSoftmax,
    /// A NaN or an infinity that the kernel makes and stores.
    NonFinite,
    /// Computed values that are overwritten before anything reads them.
    LostWrite,
    /// Two unordered accesses to the same bytes, of which one writes.
    Race,
    /// A race in which one of the accesses is asynchronous.
    AsyncHazard,
    /// Bytes that nothing wrote, and that reach an output, an address or a branch.
    UninitializedRead,
    /// An access outside its buffer, shared memory or stack.
    OutOfBounds,
    /// An address that is no multiple of the access's width.
    Misaligned,
    /// An operand that the hardware or the PTX manual refuses, such as an invalid tensor map.
    IllegalInstruction,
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
        Self::WrongScale,
        Self::WrongSoftmax,
        Self::NonFinite,
        Self::LostWrite,
        Self::Race,
        Self::AsyncHazard,
        Self::UninitializedRead,
        Self::OutOfBounds,
        Self::Misaligned,
        Self::IllegalInstruction,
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
            Self::WrongScale => "wrong-scale",
            Self::WrongSoftmax => "wrong-softmax",
            Self::NonFinite => "non-finite",
            Self::LostWrite => "lost-write",
            Self::Race => "race",
            Self::AsyncHazard => "async-hazard",
            Self::UninitializedRead => "uninitialized-read",
            Self::OutOfBounds => "out-of-bounds",
            Self::Misaligned => "misaligned",
            Self::IllegalInstruction => "illegal-instruction",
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
///
/// Its `message`, `notes` and `help`, and the labels of its places, are made from its `detail`, `remarks` and roles.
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
    /// Each place that is involved, the one to edit first, with every frame of its `inlined_at` chain.
    pub locations: Vec<Location>,
    /// The facts, as sentences.
    pub notes: Vec<String>,
    /// How to fix it.
    pub help: Option<String>,
    /// The facts, as data.
    pub detail: Detail,
    /// The facts that later stages have added.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub remarks: Vec<Remark>,
}

/// A PTX line, and one of the source lines that it comes from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Location {
    /// The line of the opcode, counted from 1.
    pub ptx_line: u32,
    /// The path as the compiler saw it. `None` without line information.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// The source line, counted from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    /// The column, as the compiler gave it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub column: Option<u32>,
    /// Whether this frame was inlined into the next location.
    pub inlined: bool,
    /// What happened here, in words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// What happened here, as data.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<Role>,
}
