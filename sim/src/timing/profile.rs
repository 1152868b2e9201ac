//! The profile of a replay: the cycles for which each unit is busy, and for which warps stall at each instruction.

use lanescope_isa::Pc;
use lanescope_isa::listing::Pipe;

use super::timeline::TimelineRecorder;

/// A number of cycles. A point in time is counted from the start of the launch.
pub(super) type Cycles = f64;

/// Why a warp does not issue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum StallReason {
    #[default]
    Arithmetic,
    Mma,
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

impl StallReason {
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

/// A hardware unit whose throughput can bound a kernel.
#[derive(Clone, Copy)]
pub(super) enum Unit {
    Pipe(Pipe),
    Issue,
    L1,
    Copies,
    L2Reads,
    L2Writes,
    Dram,
    CopyEngine,
}

impl Unit {
    /// The names, by [`Self::index`].
    pub(super) const NAMES: [&str; 13] = [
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
        "copy engine",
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
            Self::CopyEngine => 12,
        }
    }
}

/// One of a multiprocessor's warp slots, and the block whose warp occupies it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct WarpSlot {
    pub(super) index: usize,
    /// The block's position among those that are replayed.
    pub(super) block: usize,
}

/// A receiver of the events of a replay.
pub(super) trait ReplayListener {
    /// A unit is busy for `cycles`. For a unit that each scheduler has, the cycles are divided by the number of
    /// schedulers.
    fn busy(&mut self, _unit: Unit, _from: Cycles, _cycles: Cycles) {}

    /// A warp stalls at the instruction `pc`.
    fn stall(&mut self, _slot: WarpSlot, _pc: Pc, _reason: StallReason, _from: Cycles, _to: Cycles) {}

    /// A warp issues an instruction.
    fn issue(&mut self, _slot: WarpSlot, _at: Cycles) {}

    /// A warp issues its block's signal with that number.
    fn signal(&mut self, _slot: WarpSlot, _number: u16, _at: Cycles) {}

    /// A warp has a group of asynchronous copies in flight.
    fn copies(&mut self, _slot: WarpSlot, _pc: Pc, _from: Cycles, _to: Cycles) {}
}

impl ReplayListener for () {}

/// The listener that sums busy cycles and stalls.
pub(super) struct Profile {
    pub(super) busy_cycles: [Cycles; Unit::NAMES.len()],
    /// For each instruction and each reason, the stall cycles of all warps.
    pub(super) stalls: Vec<[Cycles; StallReason::NAMES.len()]>,
    pub(super) recorder: Option<TimelineRecorder>,
}

impl Profile {
    pub(super) fn new(instructions: usize, wants_timeline: bool) -> Self {
        Self {
            busy_cycles: Default::default(),
            stalls: vec![[0.0; StallReason::NAMES.len()]; instructions],
            recorder: wants_timeline.then(TimelineRecorder::new),
        }
    }
}

impl ReplayListener for Profile {
    fn busy(&mut self, unit: Unit, from: Cycles, cycles: Cycles) {
        self.busy_cycles[unit.index()] += cycles;
        if let Some(recorder) = &mut self.recorder {
            recorder.busy(unit, from, cycles);
        }
    }

    fn stall(&mut self, slot: WarpSlot, pc: Pc, reason: StallReason, from: Cycles, to: Cycles) {
        self.stalls[pc.0 as usize][reason as usize] += to - from;
        if let Some(recorder) = &mut self.recorder {
            recorder.stall(slot, pc, reason, from, to);
        }
    }

    fn issue(&mut self, slot: WarpSlot, at: Cycles) {
        if let Some(recorder) = &mut self.recorder {
            recorder.issue(slot, at);
        }
    }

    fn copies(&mut self, slot: WarpSlot, pc: Pc, from: Cycles, to: Cycles) {
        if let Some(recorder) = &mut self.recorder {
            recorder.copies(slot, pc, from, to);
        }
    }
}
