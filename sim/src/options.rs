//! How to run a launch.

use std::num::NonZero;
use std::ops::ControlFlow;

/// Which optional checks run. Bad addresses and broken synchronisation are always found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Checks {
    /// Count shared-memory wavefronts, and report bank conflicts.
    pub banks: bool,
    /// Find races, missing waits for `cp.async`, and reads of what nothing wrote.
    pub hazards: bool,
    /// Follow where values came from, to find wrong fragments and to say what was computed.
    pub fragments: bool,
}

impl Checks {
    /// Every check.
    pub const ALL: Self = Self { banks: true, hazards: true, fragments: true };
    /// None, which is fastest.
    pub const NONE: Self = Self { banks: false, hazards: false, fragments: false };

    pub(crate) fn names(self) -> Vec<&'static str> {
        [(self.banks, "banks"), (self.hazards, "hazards"), (self.fragments, "fragments")]
            .into_iter()
            .filter_map(|(is_on, name)| is_on.then_some(name))
            .collect()
    }
}

/// How far a launch has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// Blocks that have ended.
    pub finished: u64,
    /// Blocks in the grid.
    pub blocks: u64,
}

/// How to run a launch. Start from the default, and set fields.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Options<'a> {
    /// Whether to fuse `mul` and `add` as `ptxas` does by default.
    pub fmad: bool,
    /// The optional checks.
    pub checks: Checks,
    /// Whether to estimate cycles, for [`Report::timing`](crate::Report::timing).
    pub timing: bool,
    /// Whether that estimate has a [`Timeline`](crate::Timeline). It implies `timing`.
    pub timeline: bool,
    /// Whether the report keeps the samples that [`Html`](crate::Html) draws. It implies `timeline`.
    pub html: bool,
    /// Host threads; by default one for each core. Results do not depend on it.
    pub threads: Option<NonZero<usize>>,
    /// The most warp instructions that one block may execute. Blocks that have not ended may have four times as many
    /// together.
    pub max_instructions: u64,
    /// Called often, from any thread. `Break` cancels the run.
    pub progress: Option<&'a (dyn Fn(Progress) -> ControlFlow<()> + Sync)>,
    /// The most blocks that can be resident at once, where a real card is known to hold fewer than its description.
    #[doc(hidden)]
    pub resident_blocks: Option<NonZero<u64>>,
    #[doc(hidden)]
    pub tap: Option<crate::tap::Listener<'a>>,
}

impl Default for Options<'_> {
    fn default() -> Self {
        Self {
            fmad: true,
            checks: Checks::ALL,
            timing: false,
            timeline: false,
            html: false,
            threads: None,
            max_instructions: 100_000_000,
            progress: None,
            resident_blocks: None,
            tap: None,
        }
    }
}
