//! Why an element has its value. Its serialized form is in the JSON of `lanescope inspect --why`.

use serde::Serialize;

use super::Location;
use super::detail::{ElementSet, Loss, ThreadId};

/// The computation of one element backwards, folded by source line. Numbers are texts, since JSON has no NaN.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Why {
    /// Such as `O[3, 17]`.
    pub element: String,
    /// What the launch has left in it.
    pub value: String,
    /// The thread that has last written it, if any has.
    pub writer: Option<ThreadId>,
    /// The lines that have a part in it, from the store to the loads.
    pub stages: Vec<Stage>,
    /// The masks, branches and loops that have decided which values take part.
    pub decisions: Vec<Decision>,
    /// The operation that has lost most to rounding.
    pub loss: Option<Loss>,
    /// False if some values come from unwritten memory, or lie past the limits of a history.
    pub is_complete: bool,
}

/// What one line has done for the element, in all turns of its loops and in all threads.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Stage {
    /// The line.
    pub location: Location,
    /// The name and the count of each kind of operation, the commonest first.
    pub operations: Vec<(&'static str, u64)>,
    /// How many values it has passed to other lines.
    pub results: u64,
    /// The least and the greatest of its results, or the one value that they all have.
    pub range: Vec<String>,
    /// The elements of inputs that it has loaded.
    pub inputs: Vec<ElementSet>,
}

/// A line that has decided which values take part.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Decision {
    /// The line.
    pub location: Location,
    /// What it has done.
    #[serde(flatten)]
    pub decider: Decider,
    /// The line of the comparison that it follows, if that is another.
    pub condition: Option<Location>,
}

/// How a line decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "is", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Decider {
    /// A select, or the mask of a load or a store.
    Mask {
        /// How many values it has let through.
        passed: u64,
        /// How many it has replaced by a constant.
        replaced: u64,
    },
    /// The test of a loop.
    Loop {
        /// How often a thread has come to it. A compiler may have unrolled the loop, so that one turn is several.
        turns: u64,
    },
    /// Any other branch around a line that has a part in the element.
    Branch,
}
