//! A likely machine code for a program: what the cycle model replays. No value is ever computed from it.
//!
//! ```text
//! steps ─ regions ─ select ─ prune and hoist ─ schedule ─▶ Listing
//! ```
//!
//! A *region* is code that `ptxas` schedules as one: a basic block, with the short branches in it turned into guards.
//! Within a region each value is written once, so only true dependences and memory hold instructions in order.

mod draft;
mod lifetimes;
mod loops;
mod recipes;
mod regions;
mod registers;
mod schedule;
mod select;

use smallvec::SmallVec;

use self::draft::Draft;
pub(crate) use self::registers::Allowance;
pub(crate) use self::select::Selector;
use crate::gpu::Cost;
use crate::op::Scope;
use crate::program::Pc;

/// The most registers of a thread.
pub const MAX_REGISTERS: u32 = 255;

/// An arithmetic pipe of a scheduler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Pipe {
    Tensor,
    Float,
    Multiply,
    Logic,
    Special,
    Double,
}

/// What a machine instruction does to time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// No instruction: a value goes on under another name.
    Rename,
    /// Arithmetic.
    Compute(Pipe),
    /// An addition, a move or a left shift, which `ptxas` gives to the multiplier or the logic pipe, whichever is free.
    Either,
    /// A routine with branches of its own. The warp does nothing else meanwhile.
    Routine(Pipe),
    /// Reads a special register.
    Register,
    /// Reads that line of the kernel's parameters.
    Parameter(u32),
    /// Any load.
    Load,
    /// Any store.
    Store,
    /// An atomic, with or without a result.
    Atomic,
    /// `cp.async`
    Copy,
    /// `shfl` and `movmatrix`.
    Shuffle,
    /// `cp.async.commit_group`
    Commit,
    /// A wait for asynchronous copies. A run says for which.
    Wait,
    /// A barrier or an `mbarrier`.
    Barrier {
        /// Whether the warp's arrival counts.
        arrives: bool,
        /// Whether it waits for the others.
        waits: bool,
        /// Whether it arrives only when its copies have landed.
        after_copies: bool,
    },
    /// `fence`
    Fence(Scope),
    /// A branch or an `exit`.
    Branch,
    /// A call or a return.
    Call,
}

/// A value of a [`Listing`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value(pub u32);

type Values = SmallVec<[Value; 4]>;

/// A machine instruction, or a few that stay together.
#[derive(Clone, Debug)]
pub struct MachineOp {
    /// What it was made from.
    pub pc: Pc,
    /// What it does.
    pub kind: Kind,
    /// For a memory instruction, what the scheduling assumes.
    pub cost: Cost,
    /// Its predicate.
    pub guard: Option<Value>,
    /// What it waits for.
    pub reads: Values,
    /// What waits for it.
    pub writes: Values,
    /// Its place in the code, counted in instructions.
    pub address: u32,
    effect: Effect,
}

/// Which memories an instruction reads and writes, as bits. That orders it among the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Effect {
    reads: u8,
    writes: u8,
}

impl Effect {
    const SHARED: u8 = 1;
    const GLOBAL: u8 = 2;
    const LOCAL: u8 = 4;
    /// Nothing that touches memory may pass.
    const ALL: Self = Self { reads: 7, writes: 7 };
    /// It touches no memory, but is needed elsewhere.
    const CARRIES: Self = Self { reads: 0, writes: 8 };
}

/// Code that is entered at its start and left at its end.
#[derive(Debug, Default)]
pub struct Region {
    /// The instructions, in the order of issue.
    pub code: Vec<MachineOp>,
    /// How many of its operations have a [`Place::request`].
    pub requests: u32,
    /// The machine instructions that it stands for.
    pub instructions: u32,
}

/// Where an operation of the program lies in the listing.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    /// Its region's index.
    pub region: u32,
    /// Whether it is the first of that region.
    pub is_entry: bool,
    /// If its cost is only known when it runs: its number among such operations of the region.
    pub request: Option<u32>,
}

/// A likely machine code for a program.
#[derive(Debug)]
pub struct Listing {
    /// The regions, in the order of the program.
    pub regions: Vec<Region>,
    /// For each [`Pc`].
    pub places: Vec<Place>,
    /// How many [`Value`]s there are.
    pub values: usize,
    /// The registers of a thread.
    pub registers: u32,
    /// What a thread needs in the order of the PTX, whatever the kernel allows it.
    pub needed_registers: u32,
    /// Whether the code seems to need more than that.
    pub spills: bool,
}

impl Kind {
    /// Whether it goes through the queue to memory.
    pub fn is_queued(self) -> bool {
        matches!(self, Self::Load | Self::Store | Self::Atomic | Self::Copy | Self::Shuffle | Self::Commit)
    }
}

impl Value {
    /// Its position in a table of values.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl MachineOp {
    fn sources(&self) -> impl Iterator<Item = Value> {
        self.reads.iter().copied().chain(self.guard)
    }

    /// The instructions that it stands for.
    pub fn instructions(&self) -> u32 {
        match self.kind {
            Kind::Rename => 0,
            Kind::Compute(_) => 1,
            _ => self.cost.slots as u32,
        }
    }
}
