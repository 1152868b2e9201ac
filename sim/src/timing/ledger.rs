//! Where the time of a replay goes.

use lanescope_isa::Pc;
use lanescope_isa::listing::Pipe;

/// Cycles since the launch.
pub(super) type Time = f64;

/// Why a warp does not issue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Reason {
    #[default]
    Arithmetic,
    Product,
    Shared,
    Global,
    Constant,
    Copy,
    Barrier,
    Fence,
    Branch,
    Fetch,
    TensorPipe,
    ArithmeticPipe,
    MemoryQueue,
    Scheduler,
}

impl Reason {
    /// The names, in the order of the variants.
    pub(super) const NAMES: [&str; 14] = [
        "arithmetic result",
        "mma result",
        "shared memory",
        "global memory",
        "constant",
        "cp.async",
        "barrier",
        "fence",
        "branch",
        "instruction fetch",
        "tensor pipe",
        "arithmetic pipe",
        "memory queue",
        "scheduler",
    ];
}

/// What can be too busy.
#[derive(Clone, Copy)]
pub(super) enum Unit {
    Pipe(Pipe),
    Issue,
    L1,
    Copies,
    L2Reads,
    L2Writes,
    Dram,
}

impl Unit {
    /// The names, by [`Self::index`].
    pub(super) const NAMES: [&str; 12] = [
        "tensor",
        "float",
        "multiply",
        "logic",
        "special",
        "double",
        "issue",
        "shared memory and L1",
        "cp.async",
        "L2 reads",
        "L2 writes",
        "DRAM",
    ];

    pub(super) fn index(self) -> usize {
        match self {
            Self::Pipe(pipe) => pipe as usize,
            Self::Issue => 6,
            Self::L1 => 7,
            Self::Copies => 8,
            Self::L2Reads => 9,
            Self::L2Writes => 10,
            Self::Dram => 11,
        }
    }
}

/// A warp's place in a multiprocessor, and the block that has it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Seat {
    pub(super) index: usize,
    /// The block's position among those that are replayed.
    pub(super) block: usize,
}

/// Hears what a replay does.
pub(super) trait Listener {
    /// A unit works for some cycles. For those of a scheduler, that is divided by the number of schedulers.
    fn work(&mut self, _unit: Unit, _from: Time, _cycles: Time) {}

    /// A warp waits before an instruction.
    fn stall(&mut self, _seat: Seat, _pc: Pc, _reason: Reason, _from: Time, _to: Time) {}

    fn issue(&mut self, _seat: Seat, _at: Time) {}

    /// A group of copies is in flight.
    fn copies(&mut self, _seat: Seat, _pc: Pc, _from: Time, _to: Time) {}
}

impl Listener for () {}

/// The sums.
pub(super) struct Ledger {
    pub(super) work: [Time; Unit::NAMES.len()],
    /// For each instruction, summed over warps.
    pub(super) stalls: Vec<[Time; Reason::NAMES.len()]>,
    pub(super) recorder: Option<super::recorder::Recorder>,
}

impl Listener for Ledger {
    fn work(&mut self, unit: Unit, from: Time, cycles: Time) {
        self.work[unit.index()] += cycles;
        self.recorder.iter_mut().for_each(|recorder| recorder.work(unit, from, cycles));
    }

    fn stall(&mut self, seat: Seat, pc: Pc, reason: Reason, from: Time, to: Time) {
        self.stalls[pc.0 as usize][reason as usize] += to - from;
        self.recorder.iter_mut().for_each(|recorder| recorder.stall(seat, pc, reason, from, to));
    }

    fn issue(&mut self, seat: Seat, at: Time) {
        self.recorder.iter_mut().for_each(|recorder| recorder.issue(seat, at));
    }

    fn copies(&mut self, seat: Seat, pc: Pc, from: Time, to: Time) {
        self.recorder.iter_mut().for_each(|recorder| recorder.copies(seat, pc, from, to));
    }
}
