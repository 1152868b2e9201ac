//! The facts of each finding, as data. The JSON report has them as a finding's `detail`, its `remarks`, and the `role`
//! of each place. A finding's sentences are made from these alone.
//!
//! Fields may be added to any of these types. An `instruction` is a name such as `load` or `ldmatrix`.

// A field whose name says all has no comment.
#![allow(missing_docs)]

mod banks;
mod explanations;
mod faults;
mod fragments;
mod hazards;
mod host;
mod mismatches;
mod names;
mod tensor_memory;
mod values;

use serde::Serialize;

pub use self::banks::*;
pub use self::explanations::*;
pub use self::faults::*;
pub use self::fragments::*;
pub use self::hazards::*;
pub use self::host::*;
pub use self::mismatches::*;
pub use self::names::*;
pub use self::tensor_memory::*;
pub use self::values::*;
use super::{Gap, Kind};
use crate::Rejection;

/// What a finding has found.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "cause", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Detail {
    /// An access leaves the memory that its pointer has to stay in.
    OutOfBounds(BadAccess),
    /// An address is no multiple of `alignment`.
    Misaligned {
        alignment: u32,
        #[serde(flatten)]
        access: BadAccess,
    },
    StackOverflow {
        limit_bytes: u64,
        depth: usize,
    },
    /// An indirect call goes to an address that is no function.
    UnknownFunction {
        address: u64,
    },
    /// The index of a `brx.idx` is past its list of targets.
    BranchIndex {
        index: u32,
        targets: usize,
    },
    /// A block has no barrier with that number.
    BarrierNumber {
        number: u32,
    },
    /// An address lies in the block with that rank, which the cluster lacks or the instruction cannot reach.
    UnreachableBlock {
        instruction: &'static str,
        rank: u32,
        blocks: u32,
    },
    IllegalOperand {
        instruction: &'static str,
        operand: IllegalOperand,
    },
    TensorMemory {
        instruction: &'static str,
        misuse: TensorMemoryMisuse,
    },
    DivergentSync(DivergentSync),
    Deadlock(Deadlock),
    /// A `setmaxnreg` waits for `count` registers a thread, and the block's warps hold too many of them.
    RegisterShortage {
        count: u32,
        /// The registers that each thread has started with.
        initial: u32,
        /// The registers of a thread, for each warp.
        held: Vec<u32>,
    },
    Assertion {
        condition: String,
        file: String,
        line: u32,
        function: String,
    },
    Trap,
    Race(Race),
    AsyncHazard(AsyncHazard),
    MissingProxyFence(MissingProxyFence),
    RegisterHazard(RegisterHazard),
    TensorMemoryHazard(TensorMemoryHazard),
    AbsentPeer(AbsentPeer),
    UninitializedRead(UninitializedRead),
    BankConflict(BankConflict),
    /// An operand or the accumulator of an `mma` holds the wrong elements.
    WrongOperand(WrongOperand),
    /// The results of an `mma` are stored in the wrong places.
    WrongStore(WrongStore),
    /// An output is not the product that the launch declares.
    WrongProduct(WrongProduct),
    WrongScale(WrongScale),
    WrongSoftmax(WrongSoftmax),
    NonFinite(NonFinite),
    /// All that a line has stored in a block, from `address` on, is overwritten unread.
    LostWrite {
        address: NamedAddress,
        bytes: u64,
    },
    /// A tensor differs from what it is compared with.
    Mismatch(Mismatch),
    /// Single instructions give other results on real hardware.
    InstructionMismatch(InstructionMismatch),
    /// A GPU would reject the launch.
    Rejected {
        reason: Rejection,
        explanation: String,
    },
    /// A GPU would refuse a copy or a fill, and return that error.
    RefusedCall {
        call: String,
        explanation: String,
        error: &'static str,
    },
    /// Commands of different streams touch the same bytes in no order.
    StreamRace {
        earlier: StreamAccess,
        later: StreamAccess,
        bytes: String,
        remedy: StreamRemedy,
    },
    /// A command touches memory that has been freed, or that its graph has not allocated yet.
    UseAfterFree {
        command: StreamAccess,
        allocation: String,
    },
    /// A call of a library, such as cuBLAS, is given a matrix that does not lie in one allocation.
    BadMatrix {
        command: StreamAccess,
        explanation: String,
    },
    /// One of PyTorch's operators reads bytes that nothing has written.
    UnwrittenInput {
        command: StreamAccess,
        bytes: String,
    },
    /// The host touches bytes of a command that it has not waited for.
    HostRace {
        command: StreamAccess,
        address: Option<NamedAddress>,
    },
    /// The run has left something unchecked, and that is denied.
    Unchecked {
        gaps: Vec<Gap>,
    },
    /// A waiver matches no finding. It has no text if it is a comment in the source.
    UnusedWaiver {
        waiver: Option<String>,
    },
}

impl Detail {
    /// The kind of a finding with this detail.
    pub fn kind(&self) -> Kind {
        match self {
            Self::OutOfBounds(_)
            | Self::UseAfterFree { .. }
            | Self::BadMatrix { .. }
            | Self::StackOverflow { .. }
            | Self::UnknownFunction { .. }
            | Self::BranchIndex { .. }
            | Self::UnreachableBlock { .. }
            | Self::BarrierNumber { .. } => Kind::OutOfBounds,
            Self::Misaligned { .. } => Kind::Misaligned,
            Self::DivergentSync(_) => Kind::DivergentSync,
            Self::IllegalOperand { .. } => Kind::IllegalInstruction,
            Self::Deadlock(_) | Self::RegisterShortage { .. } => Kind::Deadlock,
            Self::TensorMemory { misuse, .. } => match misuse {
                TensorMemoryMisuse::NotAllocated { .. } | TensorMemoryMisuse::OutsideQuarter { .. } => {
                    Kind::OutOfBounds
                }
                TensorMemoryMisuse::AddressesDiffer { .. } => Kind::DivergentSync,
                TensorMemoryMisuse::Exhausted { .. } => Kind::Deadlock,
                _ => Kind::IllegalInstruction,
            },
            Self::Assertion { .. } => Kind::Assertion,
            Self::Trap => Kind::Trap,
            Self::Race(race) if race.is_asynchronous() => Kind::AsyncHazard,
            Self::Race(_) | Self::AbsentPeer(_) | Self::StreamRace { .. } | Self::HostRace { .. } => Kind::Race,
            Self::AsyncHazard(_)
            | Self::MissingProxyFence(_)
            | Self::RegisterHazard(_)
            | Self::TensorMemoryHazard(_) => Kind::AsyncHazard,
            Self::UninitializedRead(_) | Self::UnwrittenInput { .. } => Kind::UninitializedRead,
            Self::BankConflict(_) => Kind::BankConflict,
            Self::WrongOperand(_) | Self::WrongStore(_) | Self::WrongProduct(_) => Kind::WrongFragment,
            Self::WrongScale(_) => Kind::WrongScale,
            Self::WrongSoftmax(_) => Kind::WrongSoftmax,
            Self::NonFinite(_) => Kind::NonFinite,
            Self::LostWrite { .. } => Kind::LostWrite,
            Self::Mismatch(_) | Self::InstructionMismatch(_) => Kind::Mismatch,
            Self::Rejected { .. } | Self::RefusedCall { .. } => Kind::InvalidLaunch,
            Self::Unchecked { .. } => Kind::Unchecked,
            Self::UnusedWaiver { .. } => Kind::UnusedWaiver,
        }
    }

    /// Whether it is a read of an allocation that nothing has written any of, whose values reach only outputs.
    pub fn is_unfilled_input(&self) -> bool {
        matches!(self, Self::UninitializedRead(read) if read.is_unfilled_input)
    }
}

/// A fact that a later stage adds to a finding.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "is", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Remark {
    /// The cycle model has timed the launch with this bank conflict and without it.
    Price { cycles: u64, cycles_without: u64 },
    /// The finding is only a warning, since the program never looks at a result.
    ResultsUnused,
    /// The finding is only a warning, since these buffers hold made-up data.
    MadeUpInputs { buffers: Vec<String> },
    /// The address comes from a 32-bit operation whose `exact` result has `wrapped`.
    Wrapped { operation: &'static str, exact: i64, wrapped: i32 },
    /// The address comes from a matrix descriptor with these fields.
    Descriptor { operand: MmaOperand, fields: String },
    /// The copy goes through a tensor map with these fields, from these coordinates on.
    TensorMap { fields: String, start: Vec<i32> },
    /// An autotuner is trying these settings, or has chosen them.
    Autotuned { settings: String, is_trial: bool },
    /// Why a whole kernel's results may differ from a card's.
    LikelyCause { cause: HardwareDifference },
    /// The first example is saved as a launch, which this command runs.
    Saved { command: String },
    /// The first example could not be saved.
    NotSaved { error: String },
}

/// What a place has to do with its finding.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "is", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Role {
    /// These warps of a block execute the instruction.
    Warps {
        block: [u32; 3],
        warps: IndexSet,
    },
    /// These lanes of a warp execute it. A single lane has its thread's coordinates.
    Lanes {
        #[serde(flatten)]
        warp: WarpId,
        lanes: IndexSet,
        thread: Option<[u32; 3]>,
    },
    /// The faulting instruction's function is called here.
    Caller,
    /// Other warps stand here during a deadlock.
    OtherWarps {
        warps: IndexSet,
        are_waiting: bool,
    },
    /// These warps wait here for a phase of an `mbarrier`.
    Waiters {
        block: [u32; 3],
        warps: IndexSet,
    },
    /// The `mbarrier` gets its count here.
    BarrierSetup,
    /// Threads arrive at the `mbarrier` here.
    Arrival,
    /// The `mbarrier` is told here how many bytes to expect.
    Expectation,
    /// This copy counts its bytes at the `mbarrier`.
    CountedCopy,
    /// The thread that has issued an asynchronous operation lets others go on here.
    Release,
    /// The `tcgen05.commit` that tracks an operation of the tensor cores.
    Commit,
    /// The columns of tensor memory are freed here.
    Free,
    /// The block gives up its right to allocate tensor memory here.
    Relinquish,
    /// This `wgmma` uses the registers.
    ProductInFlight,
    /// The registers are written here.
    RegisterWrite,
    /// Other lanes of the warp wait here.
    OtherLanes {
        lanes: IndexSet,
        instruction: &'static str,
    },
    /// One of the two accesses of a race. Further accesses with the same cause have no thread.
    Access {
        verb: Verb,
        thread: Option<ThreadId>,
    },
    /// The wait that should have covered an asynchronous operation.
    Wait,
    /// Unwritten bits are first read here.
    Read {
        block: [u32; 3],
    },
    /// Unwritten bits take effect here. Further uses have no thread.
    Use {
        thread: Option<ThreadId>,
    },
    /// So many PTX instructions of the line make so many requests to shared memory.
    Requests {
        requests: u64,
        instructions: usize,
    },
    OperandLoad {
        operand: MmaOperand,
    },
    OperandPacking {
        operand: MmaOperand,
    },
    /// The `mma` whose results are the wrong operand.
    OperandProduct,
    /// The write that has put the wrong operand into shared memory.
    OperandWrite,
    /// The `mma` whose results are in the wrong accumulator.
    AccumulatorProduct,
    /// The `mma` whose results are stored wrongly.
    Product,
    /// Results are written to shared memory here, before they are stored.
    StagingWrite,
    /// Results are read back from shared memory here.
    StagingRead,
    /// Scales are loaded here.
    ScaleLoad,
    /// Scales are applied here.
    Scaling,
    /// The scores of a softmax are loaded here.
    ScoreLoad,
    /// A weight of a softmax is computed here.
    Weight,
    /// Earlier weights are moved to a new maximum here.
    Rescaling,
    /// The maximum that weights are relative to is taken here.
    Maximum,
    /// Weights are added here.
    Sum,
    /// Weights are divided by their sum here.
    Division,
    /// The value goes to an output here.
    Store,
    /// The values are overwritten here.
    Overwrite,
    /// A 32-bit result wraps here.
    Wrap,
    /// The first `mma` that differs on a card: its block's index, its warp, and its number among the warp's, from 1.
    FirstProduct {
        block: u64,
        warp: u32,
        number: u64,
    },
    /// The line may have a part in a mismatch.
    Suspect(Suspicion),
    /// A kernel in a stream touches the bytes here.
    Command {
        #[serde(flatten)]
        access: StreamAccess,
    },
}
