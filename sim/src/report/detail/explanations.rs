//! Where an output differs from what is expected of it, and why.

use serde::Serialize;

use super::IndexSet;
use crate::report::Location;

/// Some elements of a tensor.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ElementSet {
    pub tensor: String,
    pub count: u64,
    /// Each has a range for every axis.
    pub boxes: Vec<Vec<AxisRange>>,
    /// Whether the boxes hold all of them.
    pub is_complete: bool,
}

/// The coordinates from `start` on in steps, before `end`, on an axis of that `extent`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct AxisRange {
    pub start: u64,
    pub end: u64,
    pub step: u64,
    pub extent: u64,
}

impl AxisRange {
    /// Splits rising coordinates into ranges. A step other than 1 takes three of them.
    pub(crate) fn cover(mut coordinates: &[u64], extent: u64) -> Vec<Self> {
        let mut ranges = Vec::new();
        while let Some(&start) = coordinates.first() {
            let step = coordinates.get(1).map_or(1, |next| next - start);
            let count = 1 + coordinates.windows(2).take_while(|pair| pair[1] - pair[0] == step).count();
            let (count, step) = if step > 1 && count < 3 { (1, 1) } else { (count, step) };
            ranges.push(Self { start, end: coordinates[count - 1] + 1, step, extent });
            coordinates = &coordinates[count..];
        }
        ranges
    }
}

/// The operation that has lost most of an element to rounding.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Loss {
    pub location: Location,
    #[serde(flatten)]
    pub cause: Lossy,
    /// The type that it rounds to.
    #[serde(rename = "type")]
    pub ty: &'static str,
    /// Its part of the total, from 0 to 1.
    pub share: f64,
    /// What all lines together have lost.
    pub total: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(tag = "is", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Lossy {
    Conversion,
    Arithmetic {
        operation: &'static str,
    },
    /// The accumulator of an `mma`.
    Accumulator,
    /// An `mma` drops the low bits of its operands.
    Operands,
    /// An `mma` on fp8 adds with fewer bits than its accumulator has.
    ShortSums,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Explanation {
    /// What all wrong elements have in common.
    pub patterns: Vec<Pattern>,
    /// How their values relate to the expected ones.
    pub relation: Option<Relation>,
    /// What the histories of some of them show.
    pub clues: Vec<Clue>,
    /// Other outputs that differ for the same cause.
    pub also: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "is", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Pattern {
    /// Their coordinates on one of so many axes.
    Axis { axis: usize, axes: usize, coordinates: Coordinates },
    /// The least and the greatest column less row, where that is a limit.
    Diagonal { least: Option<i64>, most: Option<i64> },
    /// The coordinates of the blocks that have written them, on one axis of the grid.
    Blocks { axis: usize, coordinates: Coordinates },
    /// Every block but this one has written some.
    AllBlocksBut { block: [u32; 3] },
    /// The warps of a block that have written them.
    Warps { warps: IndexSet },
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Coordinates {
    Ranges(Vec<AxisRange>),
    /// The same ranges in each period. Its length is their extent.
    Periodic(Vec<AxisRange>),
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "is", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Relation {
    NeverWritten {
        count: u64,
    },
    Constant {
        value: String,
    },
    Factor {
        factor: String,
    },
    Offset {
        offset: String,
    },
    /// The last two axes are exchanged.
    Transposed,
    /// Each has what is expected so far along each axis.
    Shifted {
        by: Vec<i64>,
    },
    /// They have what is expected of other elements, as the first of these has that of the second.
    Permuted {
        element: String,
        belongs_at: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "is", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Clue {
    /// The difference is within what rounding explains, but not within the tolerance that was given.
    OnlyRounding { loss: Option<Loss> },
    /// No store has reached an element.
    Unwritten { element: String, reason: Unreached },
    /// An element depends on other elements of an input than it should.
    Dependence {
        element: String,
        /// What it should depend on, if that is known.
        needed: Option<ElementSet>,
        missing: Option<ElementSet>,
        /// Whether only some of `missing` are known to be needed.
        is_missing_a_bound: bool,
        extra: Option<ElementSet>,
        /// Whether others of those that it needs are used again in place of the missing ones.
        is_displaced: bool,
    },
    /// An element agrees once each product of a row and a column is added once. These of one factor are not.
    Terms { element: String, missing: Option<ElementSet>, repeated: Option<ElementSet> },
    /// An element has the right derivatives by these, but in another order.
    Pairing { element: String, inputs: ElementSet },
    /// An element's derivatives by these are the reference's times a factor, or differ in some other way.
    Weights { element: String, inputs: ElementSet, factor: Option<String> },
    /// With an edit at the first place, so many wrong elements agree, which are all that were followed.
    Edit { edit: Edit, elements: usize },
    /// The values of a line are those of an operation of the reference, and those of no later line are.
    Parting { location: Location, operation: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Unreached {
    /// A store has its address, and is masked off.
    Masked,
    /// Some blocks store nothing.
    IdleBlocks,
    /// No store of the blocks around it has its address.
    NoAddress,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "is", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Edit {
    Constant {
        from: String,
        to: String,
    },
    /// An operation's result, or its operand with that number from 0, is multiplied by a factor.
    Scale {
        operation: &'static str,
        operand: Option<usize>,
        factor: String,
    },
    Offset {
        operation: &'static str,
        offset: String,
    },
    Remove {
        operation: &'static str,
    },
    Replace {
        operation: &'static str,
        by: &'static str,
    },
    /// An operation takes the value of another line for one of its operands.
    Operand {
        operation: &'static str,
        operand: usize,
        value_of: Location,
    },
    /// An operation's result is combined with the value of another line.
    Combine {
        operation: &'static str,
        by: &'static str,
        value_of: Location,
    },
}

/// What a line may have to do with a mismatch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "part", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Suspicion {
    /// The edit is here.
    Edit,
    /// Another edit here has the same effect.
    OtherEdit,
    /// The edited value comes from here.
    Value,
    /// It goes into the choice of that tensor's elements.
    Address {
        tensor: String,
    },
    /// It moves that tensor's elements.
    Move {
        tensor: String,
    },
    Mask,
    /// It goes into a mask or a branch.
    Condition,
    Loop,
    Branch,
    /// Only the wrong elements pass through it.
    OnlyWrong,
    /// Its values are the first that match none of the reference's.
    Parting,
    Arithmetic,
    Store,
}
