//! What the `fragments` check finds. Elements are written as in `A[3, 0..2]`, and results as in `Q[3, :]·K[8, :]`.

use std::ops::Range;

use serde::Serialize;

use super::{InstructionAt, NamedAddress, ThreadId};
use crate::report::Computed;

/// One of the four matrices of an `mma`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum MmaOperand {
    A,
    B,
    C,
    D,
}

impl MmaOperand {
    /// The operands in the order of [`Mma::matrices`](lanescope_isa::Mma::matrices).
    pub(crate) const ALL: [Self; 4] = [Self::A, Self::B, Self::C, Self::D];
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct WrongOperand {
    /// Such as `mma` or `wgmma`.
    pub instruction: &'static str,
    pub operand: MmaOperand,
    /// The tensor that its values come from, or the two whose product they are.
    pub tensors: Vec<String>,
    /// The tensors of the other one of A and B.
    pub other_tensors: Vec<String>,
    pub symptom: OperandSymptom,
    pub tables: Vec<RegisterTable>,
    /// How the first wrong value has got from its tensor to its register.
    pub data_path: Vec<DataPathStep>,
    /// The element that belongs in that value's place, and where it lies in shared memory.
    pub needed: Option<(String, NamedAddress)>,
    /// Where that value lies in the operand, if a descriptor gives the operand.
    pub described: Option<DescribedElement>,
    /// Whether only tiles on the diagonal were seen, on which a matrix and its transpose have the same elements.
    pub may_mean_transpose: bool,
    pub fixes: Vec<OperandFix>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "is", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum OperandSymptom {
    /// Each 8×8 block is transposed.
    TransposedBlocks,
    /// Whole tiles are transposed.
    TransposedTiles,
    /// It has the right elements in the wrong places.
    Misplaced,
    WrongElements,
    /// A and B have their k in different orders.
    OrdersDiffer,
    /// A and B have different ranges of k.
    RangesDiffer {
        k: Vec<Range<i64>>,
        other_k: Vec<Range<i64>>,
    },
    /// It has the elements that it had when the other operand was at `earlier_k`.
    SameElements {
        other_k: Vec<Range<i64>>,
        earlier_k: Vec<Range<i64>>,
    },
    /// The accumulator belongs to other results.
    WrongAccumulator,
    /// The accumulator has these k already.
    RepeatedK {
        k: Vec<Range<i64>>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct DescribedElement {
    /// The descriptor's fields, with its offsets in bytes.
    pub start: NamedAddress,
    pub leading: u32,
    pub stride: u32,
    pub swizzle: String,
    /// The row counts along M for A, and along N for B.
    pub row: u32,
    pub k: u32,
}

/// A change to the matrix descriptor of a `wgmma` or a `tcgen05.mma`. Offsets are in bytes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "field", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum DescriptorFix {
    /// The tile has another swizzle, which may need another `stride` too.
    Swizzle {
        given: String,
        needed: String,
        stride: Option<u32>,
    },
    /// The tile has the rows that the descriptor needs, and another swizzle.
    WriterSwizzle {
        written: String,
        needed: String,
    },
    Leading {
        given: u32,
        needed: u32,
    },
    Stride {
        given: u32,
        needed: u32,
    },
    ExchangeOffsets {
        leading: u32,
        stride: u32,
    },
    /// The tile is swizzled from its own start, which lies `past` a multiple of the swizzle's `period`.
    Alignment {
        past: u32,
        period: u32,
    },
    BaseOffset {
        given: u32,
        needed: u32,
    },
    /// The instruction has the wrong major.
    Major {
        is_k_major: bool,
    },
    /// `steps` are the given and the needed distance from the start in the `wgmma` before.
    Start {
        given: u32,
        needed: u32,
        steps: Option<[i64; 2]>,
    },
}

impl DescriptorFix {
    /// Whether the operand has the wrong layout, and not just the wrong start.
    pub(crate) fn concerns_layout(&self) -> bool {
        !matches!(self, Self::Start { .. })
    }
}

/// Why a tensor copy reads a box otherwise than the threads have written it.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "is", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum TensorStoreFix {
    Swizzle {
        written: String,
        map: String,
    },
    /// The box is swizzled from its own start, which lies `past` a multiple of the swizzle's `period`.
    Alignment {
        past: u32,
        period: u32,
    },
}

/// What each register of an operand holds in one lane, beside what it should hold.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct RegisterTable {
    pub operand: MmaOperand,
    pub rows: Vec<RegisterRow>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct RegisterRow {
    #[serde(flatten)]
    pub title: RowTitle,
    pub registers: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "is", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum RowTitle {
    Held {
        lane: u32,
    },
    Needed,
    /// The row shows the operand that the wrong one is multiplied by.
    OtherOperand,
    /// The row shows the results that the `mma` adds to the accumulator.
    Added,
    StoredIn,
    BelongIn,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "is", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum DataPathStep {
    Element {
        element: String,
    },
    Instruction(InstructionAt),
    /// A thread writes the value to shared memory.
    Write {
        #[serde(flatten)]
        at: InstructionAt,
        thread: ThreadId,
    },
    Shared {
        address: NamedAddress,
    },
    /// An `ldmatrix` reads it in the row that a lane addresses, into one of its outputs.
    MatrixLoad {
        #[serde(flatten)]
        at: InstructionAt,
        address_lane: u32,
        output: u32,
    },
    Register {
        operand: MmaOperand,
        register: u32,
        lane: u32,
    },
}

/// A change that would mend an operand. In an `order`, register `i` should be the present register `order[i]`.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "is", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum OperandFix {
    AddTrans,
    RemoveTrans,
    /// Each 8×8 block has to be transposed, and no `ldmatrix` loads it.
    TransposeBlocks,
    /// Row-major and column-major have to be exchanged.
    TransposeTiles,
    /// Accumulators are repacked in the wrong order.
    Repack {
        order: Vec<usize>,
    },
    /// Accumulators are repacked wrongly, in a way that no order of registers mends.
    RepackValues,
    /// The registers are consecutive outputs of one `ldmatrix`, from `first_output` on, whose addresses are misordered.
    ReorderMatrices {
        order: Vec<usize>,
        first_output: usize,
    },
    ReorderRegisters {
        order: Vec<usize>,
    },
    /// The two values in each of these registers are in each other's place.
    SwapHalves {
        registers: Vec<usize>,
    },
    /// The `mma` needs other outputs of its `ldmatrix`.
    UseOutputs {
        needed: Vec<usize>,
        given: Option<Vec<usize>>,
    },
    /// One lane of an `ldmatrix` needs the address that another gives.
    ReorderRows {
        lane: usize,
        other_lane: usize,
    },
    /// What is needed lies so many bytes after what is read.
    MoveAddress {
        bytes: i64,
    },
    /// So many bytes are added to a swizzled address, and belong in it before the swizzle.
    AddBeforeSwizzle {
        bytes: u32,
    },
    /// The writer and the reader use different swizzles, which count elements. `None` is no swizzle.
    MatchSwizzles {
        writer: Option<String>,
        reader: Option<String>,
    },
    /// The writer and the reader use different numbers of bytes from row to row.
    MatchPitches {
        writer: i64,
        reader: i64,
    },
    /// The kernel steps through a tensor with the wrong number of elements from row to row.
    LeadingDimension {
        used: i64,
        actual: u64,
    },
    Descriptor {
        #[serde(flatten)]
        fix: DescriptorFix,
    },
    /// No change of one field explains it.
    CheckDescriptor,
    SeparateAccumulators,
    StepThroughKOnce,
    MatchTilesOfK,
    AdvanceAlongK,
    /// No known slip explains it, so the addresses of this instruction need a look.
    CheckAddresses {
        instruction: &'static str,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct WrongStore {
    pub tensor: String,
    #[serde(flatten)]
    pub symptom: StoreSymptom,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "is", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum StoreSymptom {
    /// One value of one lane goes to two elements.
    ResultTwice { result: String, lane: usize, value: usize, elements: [String; 2] },
    /// The results of one row of A, or of one column of B, go to two places. The second would get those of
    /// `needed` if the operand went on as the destination does.
    VectorTwice {
        operand: MmaOperand,
        vector: String,
        needed: Option<String>,
        stores: [VectorStore; 2],
        is_from_ldmatrix: bool,
    },
    /// An axis of the tensor follows both the results' rows and their columns.
    Scattered {
        instruction: &'static str,
        tables: Vec<RegisterTable>,
        order: Option<Vec<usize>>,
        is_staged: bool,
        tensor_store: Option<TensorStoreFix>,
    },
}

/// Where a row or a column of an `mma`'s results is stored.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct VectorStore {
    pub block: [u32; 3],
    /// Which row or column of the `mma` it is.
    pub index: usize,
    pub elements: String,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct WrongProduct {
    pub tensor: String,
    /// The launch's intent.
    pub declared: String,
    /// The formula of what is stored, if any product is.
    pub computed: Option<String>,
    pub difference: ProductDifference,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "is", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ProductDifference {
    /// Some elements are never written.
    Unwritten(Computed),
    OtherTensors,
    /// The factors' k differ by so much.
    ShiftedK {
        by: u64,
    },
    /// So many elements have only these k, of `extent`.
    PartialK {
        elements: u64,
        k: Vec<Range<i64>>,
        extent: i64,
    },
    /// A factor is summed over an index that it should keep, or the reverse.
    WrongAxis {
        factor: String,
        index: String,
        is_summed: bool,
    },
    /// An index of the output does not follow that of a factor.
    MovedIndex {
        factor: String,
        index: String,
    },
}
