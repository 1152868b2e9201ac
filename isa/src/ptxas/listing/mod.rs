//! A likely machine code for a program: what the cycle model replays. No value is ever computed from it.
//!
//! ```text
//! IR ─ form regions ─ select instructions ─ remove dead code ─ hoist invariants ─ reload pointers
//!    ─ unroll ─ schedule ─ charge register banks ─ share scoreboards ─ count stalls ─ spill ─▶ Listing
//! ```
//!
//! A *region* is code that `ptxas` schedules as a unit: a basic block whose short branches have been if-converted to
//! guards. Within a region each value is defined once, so only true dependences and memory dependences order
//! instructions.

mod baseline;
mod expansions;
mod live_ranges;
mod loops;
mod pointers;
mod pressure;
mod regions;
mod register_banks;
mod registers;
mod sass;
mod schedule;
mod scoreboards;
mod select;
mod slow_path;
mod spills;
mod stalls;
mod unroll;
mod unscheduled;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

pub(crate) use self::registers::RegisterLimits;
pub use self::sass::{Block, Control, Disassembly, Sass, Source, Step};
pub(crate) use self::select::Selector;
pub use self::slow_path::SlowPath;
pub use self::unroll::Unrolled;
use self::unscheduled::UnscheduledListing;
use crate::gpu::Cost;
use crate::op::{Queue, Scope};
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

impl Pipe {
    /// The number of pipes.
    pub const COUNT: usize = Self::Double as usize + 1;
}

/// The class of a machine instruction, as far as timing goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A copy that needs no instruction, because it only gives a value another name.
    Rename,
    /// Arithmetic on that pipe.
    Compute(Pipe),
    /// An addition, a move or a left shift, which `ptxas` gives to the multiplier or the logic pipe, whichever is free.
    Either,
    /// A subroutine with branches of its own, during which the warp issues nothing else.
    Routine(Pipe),
    /// A read of a special register.
    Register,
    /// A read of the block's index. It takes turns with loads of constants, as does such a load that nothing waits for.
    BlockIndex,
    /// A read of the kernel's parameters.
    Parameter,
    /// Any load.
    Load,
    /// Any store.
    Store,
    /// An atomic, with or without a result.
    Atomic,
    /// `cp.async`
    Copy,
    /// A bulk copy, which the copy engine makes.
    BulkCopy,
    /// A `wgmma`, which takes the tensor pipe for its interval while the warp goes on.
    Product,
    /// `shfl` and `movmatrix`.
    Shuffle,
    /// A `commit_group`.
    Commit(Queue),
    /// A `wait_group`, which leaves that many groups in flight.
    Wait(Queue, u32),
    /// A barrier or an `mbarrier`.
    Barrier {
        /// Whether the warp's arrival counts.
        arrives: bool,
        /// Whether the warp waits for the other warps.
        waits: bool,
        /// Whether the warp arrives only when its copies are complete.
        after_copies: bool,
    },
    /// `fence`
    Fence(Scope),
    /// A fence that waits only for the warp's requests to pass the L1 pipe.
    LightFence,
    /// A branch or an `exit`.
    Branch,
    /// A call or a return.
    Call,
}

/// A value of a [`Listing`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value(pub u32);

type ValueList = SmallVec<[Value; 4]>;

/// A machine instruction, or a few that stay together.
#[derive(Clone, Debug)]
pub struct MachineOp {
    /// The instruction of the program that this one was selected for.
    pub pc: Pc,
    /// The class of the instruction.
    pub kind: Kind,
    /// The instruction's cost. For a memory instruction it is the scheduler's estimate.
    pub cost: Cost,
    /// The guard predicate.
    pub guard: Option<Value>,
    /// The values that the instruction uses.
    pub reads: ValueList,
    /// The values that the instruction defines.
    pub writes: ValueList,
    /// For an instruction whose cost is known only at run time, its number among the requests of its region.
    pub request: Option<u32>,
    /// For an instruction of real machine code, its schedule. That takes the place of the values.
    pub control: Option<Control>,
    /// For a modelled instruction, the least cycles until its warp issues the next one.
    pub stall: f32,
    /// The position in the code, counted in machine instructions.
    pub address: u32,
    effect: MemoryEffect,
}

/// The state spaces that an instruction reads and writes, as bit masks. They give its memory dependences.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct MemoryEffect {
    reads: u8,
    writes: u8,
}

impl MemoryEffect {
    const SHARED: u8 = 1;
    const GLOBAL: u8 = 2;
    const LOCAL: u8 = 4;
    /// The effect of an instruction that no memory access may be moved across.
    const ALL: Self = Self { reads: 7, writes: 7 };
    /// The effect of an instruction that touches no memory, but passes a value out of its region and so is never dead.
    const LIVE_OUT: Self = Self { reads: 0, writes: 8 };
    /// The effect of an instruction that touches no memory, but is not moved out of its loop.
    const STAYS_IN_LOOP: Self = Self { reads: 8, writes: 0 };
}

/// Code that is entered at its start and left at its end.
#[derive(Debug, Default)]
pub struct Region {
    /// The instructions, in the order of issue.
    pub code: Vec<MachineOp>,
    /// The number of the region's operations that have a [`Place::request`].
    pub requests: u32,
    /// The number of machine instructions in the region.
    pub instructions: u32,
}

/// Where an operation of the program lies in the listing.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    /// The index of the operation's region.
    pub region: u32,
    /// Whether the operation is the first of its region.
    pub is_entry: bool,
    /// For an operation whose cost is known only at run time, its number among such operations of the region.
    pub request: Option<u32>,
    /// Whether the operation is an atomic whose result is not used.
    pub is_reduction: bool,
    /// The routine that the operation calls for unusual operands.
    pub slow_path: Option<SlowPath>,
}

/// A likely machine code for a program.
#[derive(Debug)]
pub struct Listing {
    /// The regions, in the order of the program.
    pub regions: Vec<Region>,
    /// For the region of each loop that `ptxas` unrolls, a further region with several of its iterations.
    pub unrolled: FxHashMap<u32, Unrolled>,
    /// The place of each [`Pc`].
    pub places: Vec<Place>,
    /// How many [`Value`]s there are.
    pub values: usize,
    /// The registers of a thread.
    pub registers: u32,
    /// Whether the code seems to need so many more registers than the kernel allows that it spills.
    pub spills: bool,
}

impl Kind {
    /// Whether the instruction runs on one of the two pipes for integers.
    fn is_integer(self) -> bool {
        matches!(self, Self::Either | Self::Compute(Pipe::Multiply | Pipe::Logic))
    }

    /// Whether the instruction goes through the queue of memory instructions.
    pub fn is_queued(self) -> bool {
        matches!(
            self,
            Self::Load | Self::Store | Self::Atomic | Self::Copy | Self::Shuffle | Self::Commit(Queue::Copies)
        )
    }
}

impl Value {
    /// The position in a table of values.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl MachineOp {
    fn sources(&self) -> impl Iterator<Item = Value> {
        self.reads.iter().copied().chain(self.guard)
    }

    /// The number of machine instructions that this operation stands for.
    pub fn instructions(&self) -> u32 {
        match self.kind {
            Kind::Rename => 0,
            Kind::Compute(_) | Kind::Either => 1,
            _ => self.cost.slots as u32,
        }
    }
}
