//! `tcgen05`: Blackwell's tensor cores and their memory.
//!
//! One thread issues a whole `tcgen05.mma`, and only a register says which shape and types it has. So the instruction
//! brings a [`Routine`]: instructions for every [`Step`] that it may need, on rows that no PTX register uses. The
//! machine runs those for all 32 lanes of the issuing warp, one m16n8 tile after another:
//!
//! ```text
//! for each 16 rows         Load A                      through its descriptor, or from tensor memory
//!     for each 8 columns   Load B
//!                          LoadAccumulator, or Clear
//!                          Multiply                    an `Op::Mma`
//!                          StoreAccumulator
//! ```
//!
//! Everything that follows values through loads, an `mma` and stores therefore follows them through tensor memory too.

use std::ops::Range;
use std::sync::Arc;

use lanescope_layout::atom::TmemCopyShape;
use rustc_hash::FxHashMap;

use crate::ir::IrInstruction;
use crate::lanes::Row;
use crate::matrix::{ProductKind, Route, Scaling, Types};
use crate::program::Pc;
use crate::types::{Space, Type};

/// A `tcgen05` instruction that moves no data between registers and memory. `is_pair` stands for `.cta_group::2`.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub enum Tcgen05 {
    /// `tcgen05.alloc`, without its store. It takes the number of columns, and gives their address.
    Allocate { is_pair: bool },
    /// `tcgen05.dealloc`, which takes the address and the number of columns.
    Free,
    /// `tcgen05.relinquish_alloc_permit`
    Relinquish,
    /// `tcgen05.wait::ld`
    WaitForLoads,
    /// `tcgen05.wait::st`
    WaitForStores,
    /// `tcgen05.fence::before_thread_sync`
    FenceBefore,
    /// `tcgen05.fence::after_thread_sync`
    FenceAfter,
    /// An operation of the tensor cores, which a `tcgen05.commit` tracks.
    Issue { operation: TensorOperation, is_pair: bool, routine: Arc<Routine> },
}

/// What the tensor cores do for one thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TensorOperation {
    /// `tcgen05.mma`. [`ProductOperands`] names its inputs.
    Multiply(TensorProduct),
    /// `tcgen05.cp`, which takes an address and a descriptor.
    Copy {
        /// The rows that it copies.
        shape: TmemCopyShape,
        /// The width of an element in shared memory, if it widens each to a byte.
        packed_bits: Option<u32>,
    },
    /// `tcgen05.shift`, which takes an address.
    Shift,
}

/// What the modifiers and the constant operands of a `tcgen05.mma` say.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TensorProduct {
    /// `.kind`
    pub kind: ProductKind,
    /// The number of scales in a row, or 0 without `.block_scale`.
    pub blocks: usize,
    /// `.sp`
    pub is_sparse: bool,
    /// `.ws`
    pub is_weight_stationary: bool,
    /// Whether A lies in tensor memory.
    pub has_a_in_tensor_memory: bool,
    /// `.ashift`
    pub shifts_a: bool,
    /// D is multiplied by 2 to the minus this before the products are added.
    pub halvings: u32,
}

/// The inputs of a `tcgen05.mma`. Those that it lacks are zeros.
#[derive(Clone, Copy, Debug)]
pub struct ProductOperands {
    /// The address of D.
    pub d: u32,
    /// The descriptors of A and B. An A in tensor memory has its address here.
    pub descriptors: [u64; 2],
    /// The instruction descriptor.
    pub instruction: u32,
    /// `enable-input-d`
    pub accumulates: bool,
    /// The address of a sparse A's metadata.
    pub metadata: u32,
    /// The addresses of the scales of A and B.
    pub scales: [u32; 2],
    /// For each quarter of the block and then of its peer, the lanes that keep their D.
    pub disabled: [u32; 8],
}

impl ProductOperands {
    /// The operands of one lane, whose word of each input row `input` gives.
    pub fn read(input: impl Fn(usize) -> u32) -> Self {
        Self {
            d: input(0),
            descriptors: [1, 3].map(|low| u64::from(input(low)) | u64::from(input(low + 1)) << 32),
            instruction: input(5),
            accumulates: input(6) & 1 == 1,
            metadata: input(7),
            scales: [input(8), input(9)],
            disabled: std::array::from_fn(|quarter| input(10 + quarter)),
        }
    }
}

/// A `tcgen05.ld` or a `tcgen05.st`. A register's place is the sum of its thread's and its own, each as lane and
/// column.
#[derive(Clone, Debug)]
pub struct TensorMove {
    /// Whether it is a store.
    pub writes: bool,
    /// The lanes of tensor memory that it covers.
    pub lanes: u32,
    /// Whether each half of a register has a column of its own.
    pub is_packed: bool,
    /// The lane and the column of each thread's first register.
    pub threads: [Row; 2],
    /// The lane and the column of each register of the first thread.
    pub registers: Vec<(u32, u32)>,
    /// The columns that it covers. Only `.16x32bx2` has a second run.
    pub columns: [Range<u32>; 2],
}

/// How the elements of A or B get into registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fetch {
    /// From shared memory, as `ldmatrix` would.
    Rows,
    /// From shared memory, as `ldmatrix.trans` would.
    TransposedRows,
    /// From shared memory, one element at a time.
    Elements,
    /// From shared memory, where each sixteen elements of that width start 16 bytes. Each gets a byte.
    Packed(u32),
    /// From tensor memory.
    TensorMemory,
}

/// A part of a [`Routine`]. The machine makes the accesses of its first instruction, if that has any.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    /// Loads a tile of A, or 16 bytes for each lane of a copy.
    LoadA(Fetch),
    /// Loads a tile of B.
    LoadB {
        /// How the elements get into registers.
        fetch: Fetch,
        /// Whether the same instruction has loaded this tile before.
        is_repeat: bool,
    },
    /// Negates an A of that type.
    Negate(Type),
    /// Loads the metadata of a sparse A.
    LoadMetadata,
    /// Loads the scales of A (0) or of B (1).
    LoadScales(usize),
    /// Loads a tile of D.
    LoadAccumulator(Type),
    /// Sets a tile of D to zero.
    Clear,
    /// The product of one tile.
    Multiply {
        /// The types of the matrices.
        types: Types,
        /// The block scales.
        scaling: Option<Scaling>,
        /// Whether integers saturate.
        saturates: bool,
    },
    /// Stores a tile of D.
    StoreAccumulator(Type),
    /// Stores the rows of A in tensor memory, for a copy or a shift.
    StoreA,
}

/// An access of a [`Routine`]. The machine works out its addresses.
#[derive(Clone, Debug)]
pub struct StepAccess {
    /// The name of the instruction that it is a part of.
    pub name: &'static str,
    /// Shared or tensor memory.
    pub space: Space,
    /// Whether it is a store.
    pub writes: bool,
    /// The route to the registers, if it loads as `ldmatrix` does.
    pub route: Option<Arc<Route>>,
    /// See [`Step::LoadB`].
    pub is_repeat: bool,
}

/// The instructions that a [`TensorOperation`] is made of. In a program they follow it, behind a jump past them.
#[derive(Debug, Default)]
pub struct Routine {
    /// The instructions, whose registers are the program's [`ROWS`](Self::ROWS) rows for routines.
    pub(crate) code: Vec<IrInstruction>,
    pub(crate) steps: FxHashMap<Step, Range<u32>>,
}

impl Routine {
    pub(crate) const ROWS: u32 = 20;

    /// The instructions of a step, in the routine of the instruction at `issue`.
    ///
    /// # Panics
    /// If no valid descriptor makes the instruction take that step.
    pub fn step(&self, issue: Pc, step: Step) -> Range<u32> {
        let Range { start, end } = self.steps[&step];
        issue.0 + 2 + start..issue.0 + 2 + end
    }
}

impl TensorOperation {
    /// Its name in PTX.
    pub fn name(self) -> &'static str {
        match self {
            Self::Multiply(_) => "tcgen05.mma",
            Self::Copy { .. } => "tcgen05.cp",
            Self::Shift => "tcgen05.shift",
        }
    }
}

impl Tcgen05 {
    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Allocate { .. } => "tcgen05.alloc",
            Self::Free => "tcgen05.dealloc",
            Self::Relinquish => "tcgen05.relinquish_alloc_permit",
            Self::WaitForLoads => "tcgen05.wait::ld",
            Self::WaitForStores => "tcgen05.wait::st",
            Self::FenceBefore => "tcgen05.fence::before_thread_sync",
            Self::FenceAfter => "tcgen05.fence::after_thread_sync",
            Self::Issue { operation, .. } => operation.name(),
        }
    }
}
