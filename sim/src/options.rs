//! How to run a launch.

use std::num::NonZero;
use std::ops::ControlFlow;
use std::time::Duration;

use crate::{Blocks, Expectation, SourceReader};

/// Which optional checks run. Bad addresses and broken synchronisation are always found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Checks {
    /// Count shared-memory wavefronts, and report bank conflicts.
    pub banks: bool,
    /// Find races, missing waits for `cp.async`, reads of what nothing wrote, and writes that are lost.
    pub hazards: bool,
    /// Follow where values came from, to find wrong fragments, scales and softmaxes, and NaNs, and to say what was computed.
    pub fragments: bool,
}

impl Checks {
    /// Every check.
    pub const ALL: Self = Self { banks: true, hazards: true, fragments: true };
    /// None, which is fastest.
    pub const NONE: Self = Self { banks: false, hazards: false, fragments: false };

    /// The names of the checks that are on, or of those that are off.
    #[doc(hidden)]
    pub fn names(self, on: bool) -> Vec<&'static str> {
        [(self.banks, "banks"), (self.hazards, "hazards"), (self.fragments, "fragments")]
            .into_iter()
            .filter_map(|(is_on, name)| (is_on == on).then_some(name))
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

/// A kernel that seems to wait for something outside its launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Waiting {
    /// Whether it can do nothing until memory changes.
    pub is_stuck: bool,
    /// Whether it has made strong accesses to the host's memory.
    pub on_host: bool,
    /// For how many rounds of the scheduler it has changed nothing in global memory.
    pub idle_epochs: u64,
}

/// How to run a launch. Start from the default, and set fields.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Options<'a> {
    /// Whether to fuse `mul` and `add` as `ptxas` does by default.
    pub fmad: bool,
    /// The parts of the grid to run. With none, all of it runs.
    pub blocks: &'a [Blocks],
    /// The optional checks.
    pub checks: Checks,
    /// Whether the `fragments` check follows the arithmetic of all blocks of a large launch, and not of a sample.
    pub is_exhaustive: bool,
    /// Whether to estimate cycles, for [`Report::timing`](crate::Report::timing).
    pub timing: bool,
    /// Whether the estimate of cycles has a [`Timeline`](crate::Timeline). It implies `timing`.
    pub timeline: bool,
    /// Whether the report keeps the samples that [`Html`](crate::Html) draws. It implies `timeline`.
    pub html: bool,
    /// With an assembler, the estimate of cycles follows the real machine code, and not a model of `ptxas`.
    #[doc(hidden)]
    pub assembler: Option<crate::assembler::Assembler<'a>>,
    /// Host threads; by default one for each core. Results do not depend on it.
    pub threads: Option<NonZero<usize>>,
    /// The most warp instructions that one block may execute while the launch makes no progress: no block ends, and
    /// none touches global memory that is new to the launch.
    pub max_instructions: u64,
    /// How long the launch may go without progress. With `None` there is no limit on time, progress does not count, and
    /// blocks that have not ended may have four times `max_instructions` together.
    pub patience: Option<Duration>,
    /// What the outputs should be. A difference is explained in a `mismatch`.
    #[doc(hidden)]
    pub expectation: Option<&'a Expectation<'a>>,
    /// Whether to undo the kernel's writes afterwards.
    pub dry_run: bool,
    /// Decides from the report whether to undo what the kernel has written to the host's memory.
    #[doc(hidden)]
    pub undo_if: Option<&'a (dyn Fn(&crate::Report) -> bool + Sync)>,
    /// Reads the kernel's sources, so that advice can speak of arrays as they are declared.
    pub sources: Option<SourceReader<'a>>,
    /// Whether the report says which bytes of global memory the kernel touched.
    #[doc(hidden)]
    pub footprint: bool,
    /// Says whether the kernel should go on waiting, and may block for a while.
    #[doc(hidden)]
    pub waiting: Option<&'a (dyn Fn(Waiting) -> bool + Sync)>,
    /// Called often, from any thread. `Break` cancels the run.
    pub progress: Option<&'a (dyn Fn(Progress) -> ControlFlow<()> + Sync)>,
    /// The most blocks that can be resident at once, where a real card is known to hold fewer than its description.
    #[doc(hidden)]
    pub resident_blocks: Option<NonZero<u64>>,
    /// Called for each `mma` that a warp executes.
    #[doc(hidden)]
    pub tap: Option<crate::tap::Listener<'a>>,
}

impl Default for Options<'_> {
    fn default() -> Self {
        Self {
            fmad: true,
            blocks: &[],
            checks: Checks::ALL,
            is_exhaustive: false,
            timing: false,
            timeline: false,
            html: false,
            assembler: None,
            threads: None,
            max_instructions: 100_000_000,
            patience: Some(Duration::from_secs(45)),
            expectation: None,
            dry_run: false,
            undo_if: None,
            sources: None,
            footprint: false,
            waiting: None,
            progress: None,
            resident_blocks: None,
            tap: None,
        }
    }
}
