//! What the checks of arithmetic find.

use serde::Serialize;

use super::{InstructionAt, NamedAddress};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct WrongScale {
    /// The buffer that the scales come from.
    pub table: String,
    pub symptom: ScaleSymptom,
    /// The uses that show it.
    pub uses: Vec<ScaleUse>,
    /// The orders of the table, if it holds the block scales of an `mma`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub orders: Option<ScaleOrders>,
}

/// Layouts from a row and a block of it to a byte of the table.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ScaleOrders {
    /// The order in which the `mma` takes the entries.
    pub taken: String,
    /// The order of the table's shape, if that is another.
    pub declared: Option<String>,
    /// The entry that the first use would get in that order.
    pub declared_entry: Option<NamedAddress>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "is", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ScaleSymptom {
    /// So many neighbours share an entry, and the index leaps over the entries that they would have had.
    Leap { length: usize },
    /// Groups that share an entry have these different lengths.
    UnevenGroups { lengths: [usize; 2] },
    /// The elements that share an entry are no run.
    ScatteredGroup,
    /// An axis of the table follows two coordinates.
    Crossed,
    /// Terms that have been scaled are scaled again, by the entries for another k.
    ScaledAgain,
    /// Elements share a scale and not an offset, or the reverse.
    Unpaired,
    /// One block of an `mma`'s operand gets two different entries.
    TwoEntries,
    /// An `mma` takes the entries in another order than the table's shape has.
    Order,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ScaleUse {
    pub entry: NamedAddress,
    /// The element that it is applied to, or the first elements of a result's row and column.
    pub scaled: Vec<NamedAddress>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct WrongSoftmax {
    pub symptom: SoftmaxSymptom,
    /// A score that shows it: an element, or the first elements of a result's row and column. It may be empty.
    pub score: Vec<NamedAddress>,
}

/// What is wrong with a softmax. Bases are in powers of two.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "is", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum SoftmaxSymptom {
    /// One sum has weights with these bases.
    MixedBases {
        bases: [f32; 2],
    },
    /// The dividend's base less the divisor's is this.
    DivisorOnOtherBase {
        difference: f32,
    },
    /// The divisor lacks so many of a dividend's scores.
    MissingScores {
        missing: usize,
        of: usize,
        in_divisor: usize,
    },
    RepeatedScore,
    /// So many of the divisor's scores are in none of its dividends, and some are in those of another divisor.
    ForeignScores {
        foreign: usize,
        of: usize,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct NonFinite {
    pub exception: FloatException,
    /// Such as `subtraction`.
    pub operation: &'static str,
    /// The type of the result, as PTX names it.
    pub ty: &'static str,
    /// `NaN`, `inf` or `-inf`.
    pub result: String,
    pub operands: Vec<NumberOperand>,
    /// The first element that it reaches.
    pub output: NamedAddress,
    /// The buffers that its operands are computed from.
    pub buffers: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum FloatException {
    Invalid,
    Overflow,
    DivisionByZero,
    /// A loaded NaN is multiplied by a zero that was to remove it.
    NanTimesZero,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct NumberOperand {
    /// The value as text, since JSON has no infinities.
    pub value: String,
    pub source: NumberSource,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "is", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum NumberSource {
    Constant,
    Element { address: NamedAddress },
    Instruction(InstructionAt),
    Unknown,
}
