//! The constants of the cycle model. Times are cycles of the multiprocessors' clock.

use super::h100::H100;

/// What one machine instruction of one warp takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cost {
    /// The cycles until an instruction on the same pipe can use its result.
    pub latency: f32,
    /// The cycles until the pipe accepts the next instruction.
    pub interval: f32,
    /// The cycles until the scheduler can issue any other instruction.
    pub slots: f32,
}

impl Cost {
    /// The cost of no instruction.
    pub(crate) const FREE: Self = Self { latency: 0.0, interval: 0.0, slots: 0.0 };
}

/// How fast a GPU is. `tools/bench/micro/constants.py` says how each figure of the H100 follows from a measurement.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Speeds {
    /// The boost clock.
    pub megahertz: f32,
    /// Warp schedulers in a multiprocessor. Each has arithmetic and tensor pipes of its own.
    pub schedulers: u32,
    /// 32-bit registers in a multiprocessor.
    pub registers: u32,
    /// The bytes that a multiprocessor divides between shared memory and its L1 cache.
    pub l1_bytes: u32,
    /// The size of the L2 cache.
    pub l2_bytes: u32,

    /// f32 arithmetic.
    pub float: Cost,
    /// Arithmetic on one or two f16 or bf16.
    pub half: Cost,
    /// f64 arithmetic.
    pub double: Cost,
    /// Integer multiplication.
    pub multiply: Cost,
    /// A product of 64 bits, as in the address of an element. It holds its scheduler for most of its interval.
    pub wide: Cost,
    /// Logic, shifts, comparisons, and conversions to f16.
    pub logic: Cost,
    /// The special function unit, which also counts bits and converts to integers.
    pub special: Cost,
    /// `vote`
    pub vote: Cost,
    /// `redux` and `match`.
    pub reduce: Cost,
    /// Reading a special register.
    pub register: Cost,
    /// The usual path through the subroutine for an IEEE division, reciprocal or square root of f32.
    pub divide_f32: Cost,
    /// What a dividend of zero adds to that.
    pub slow_division: Cost,
    /// What an operand of zero adds to a square root. A reciprocal is taken to be alike.
    pub slow_root: Cost,
    /// The usual path through the subroutine for an IEEE division, reciprocal or square root of f64.
    pub divide_f64: Cost,
    /// The usual path through the subroutine for a division of 64-bit integers.
    pub divide_64: Cost,
    /// `m16n8k16` of f16, and the same number of operand bits in other types.
    pub mma: Cost,
    /// An `mma` with half the operand bits of an `m16n8k16` of f16.
    pub short_mma: Cost,
    /// The sparse `m16n8k32` of f16.
    pub sparse_mma: Cost,
    /// `m8n8k4` of f64.
    pub double_mma: Cost,
    /// `m16n8k64` of int4.
    pub int4_mma: Cost,
    /// `wgmma`. The interval is for each 8 columns, and the latency runs from the end of that to the end of a wait.
    pub wgmma: Cost,
    /// The share of its interval that an `mma` takes if its sums are f16 or integers. GeForce cards halve the rate of
    /// f32.
    pub narrow_accumulator_fraction: f32,
    /// The cycles that an operand of modelled code takes of each register bank: in general, and if the instruction before
    /// has read it too.
    pub operand_reads: [f32; 2],
    /// The extra cycles that a result takes to reach another pipe.
    pub crossing: f32,
    /// The extra cycles that a predicate takes when it is used as a guard.
    pub guard: f32,

    /// The cycles from a branch that is not taken to the next instruction.
    pub branch: f32,
    /// The cycles from a taken branch to the next instruction.
    pub jump: f32,
    /// The cycles from a call or a return to the next instruction.
    pub call: f32,
    /// The cycles that a divergent warp takes to switch to other lanes.
    pub divergence: f32,
    /// The cycles from the last arrival at a barrier to its opening.
    pub barrier: f32,
    /// The cycles that each participating warp adds to a barrier.
    pub barrier_per_warp: f32,
    /// The cycles of a fence with block scope.
    pub block_fence: f32,
    /// The cycles of a fence with device scope.
    pub device_fence: f32,
    /// The extra cycles of a fence with device scope when all multiprocessors are active.
    pub fence_contention: f32,
    /// The capacity of a multiprocessor's instruction cache, in instructions.
    pub cached_instructions: f32,
    /// The cycles to fetch each instruction that misses the instruction cache.
    pub fetch: f32,
    /// The extra cycles of each fetch of an instruction when all multiprocessors are active.
    pub fetch_contention: f32,
    /// The cycles by which each instruction of the kernel delays its parameters when all multiprocessors fetch it.
    pub code_prefetch: f32,
    /// The latency of a jump to an instruction that misses the instruction cache.
    pub fetch_latency: f32,
    /// The extra cycles of a jump that misses the instruction cache when all multiprocessors are active.
    pub jump_contention: f32,

    /// The latency of a shared load with one wavefront. The pipe takes one wavefront a cycle.
    pub shared_latency: f32,
    /// The latency of a shuffle.
    pub shuffle_latency: f32,
    /// The cycles between one scheduler's memory instructions.
    pub request_interval: f32,
    /// The cycles between one scheduler's wavefronts.
    pub wavefront_interval: f32,
    /// The cycles that each request adds to the intervals between its scheduler's wavefronts.
    pub request_gap: f32,
    /// The cycles until the registers of a store can be written again.
    pub release: f32,
    /// The memory instructions that may wait in a multiprocessor.
    pub queue: f32,
    /// The latency of the constant cache.
    pub constant_latency: f32,
    /// The cycles between a multiprocessor's loads from the constant cache.
    pub constant_interval: f32,
    /// The cycles that each further distinct address in a warp adds to a constant load.
    pub constant_replay: f32,
    /// The fewest cycles from the first instruction until the parameters have arrived.
    pub constant_miss: f32,
    /// The latency of a hit in the L1 cache.
    pub l1_latency: f32,
    /// The latency of a hit in the L2 cache.
    pub l2_latency: f32,
    /// The extra latency of the L2 cache for the farthest of all multiprocessors.
    pub l2_distance: f32,
    /// The fraction of its own lines that the unluckiest multiprocessor misses in a warm L2 cache, for each
    /// [`Self::exposed_bytes`] of the footprint.
    pub stray_misses: f32,
    /// The cycles that the first of the [`Self::stray_misses`] takes beyond its latency.
    pub first_miss: f32,
    /// The footprint from which on a launch is sure to have [`Self::stray_misses`].
    pub exposed_bytes: f32,
    /// The latency of a miss in the L2 cache.
    pub dram_latency: f32,
    /// The latency of a global atomic.
    pub atomic_latency: f32,
    /// The cycles for each sector of the atomics on one cache line, from any multiprocessor.
    pub atomic_interval: f32,
    /// The fewest cycles for each atomic on one cache line whose result is used.
    pub returning_atomic: f32,
    /// The cycles from the issue of a strong write until that of the poll of another block which sees it.
    pub signal: f32,
    /// The cycles for each 32-byte sector that one multiprocessor receives.
    pub sector_in: f32,
    /// The fewest cycles for each 128-byte line that misses the L1 cache.
    pub line_in: f32,
    /// The number of lines that the L1 cache looks up in one cycle.
    pub lines_at_once: u32,
    /// The cycles for which a `cp.async.cg` occupies the memory pipe.
    pub copy: f32,
    /// The cycles that a `cp.async.cg` takes for each pair of a source line and a destination line.
    pub copy_pass: f32,
    /// The cycles of passes that may be left of a warp's copies when its next load is served.
    pub copy_queue: f32,
    /// The cycles for which a `cp.async.ca` without conflicts occupies the memory pipe.
    pub cached_copy: f32,
    /// A bulk copy that loads little. Its interval is the least that the copy engine takes for one.
    pub bulk_copy: Cost,
    /// The cycles that the copy engine takes for each row of a box.
    pub bulk_row: f32,
    /// The fewest cycles that the copy engine takes for each sector that it loads.
    pub bulk_sector: f32,
    /// The cycles until a bulk copy that stores little has read its source, and until it is complete.
    pub bulk_store: [f32; 2],
    /// The cycles that the first use of a tensor map adds.
    pub tensor_map_miss: f32,
    /// The cycles from the last arrival at an `mbarrier` to the end of a wait for it.
    pub mbarrier: f32,
    /// The cycles from the last relaxed arrival at the cluster's barrier to the end of a wait for it.
    pub cluster_barrier: f32,
    /// The cycles that an arrival at the cluster's barrier adds if it releases.
    pub cluster_release: f32,
    /// The latency of an access to another block's shared memory.
    pub peer_latency: f32,
    /// How many times as long the multiplier takes for an instruction while a `wgmma` runs. It holds up its scheduler
    /// for the extra cycles.
    pub multiply_beside_wgmma: f32,
    /// The cycles of a proxy fence, or of one that is restricted to some operations.
    pub light_fence: f32,
    /// The cycles for each sector that leaves the multiprocessor.
    pub sector_out: f32,
    /// The cycles for each partly written sector that leaves the multiprocessor.
    pub partial_sector_out: f32,
    /// The fewest cycles for each 128-byte line that is written to.
    pub line_out: f32,
    /// How far a multiprocessor's stores may lag behind before they hold up their scheduler's requests.
    pub store_buffer: f32,
    /// The bandwidths of the L2 cache grow with this power of the fraction of multiprocessors that are active.
    pub l2_scaling: f32,
    /// The same power for [`l2_sector_writes`](Self::l2_sector_writes).
    pub l2_sector_scaling: f32,
    /// The read bandwidth of the L2 cache, in bytes per cycle.
    pub l2_reads: f32,
    /// The write bandwidth of the L2 cache, in bytes per cycle.
    pub l2_writes: f32,
    /// The bandwidth of the L2 cache for writes of one whole sector of a line, in bytes per cycle.
    pub l2_sector_writes: f32,
    /// The bandwidth of the L2 cache for atomics, in bytes per cycle.
    pub l2_atomics: f32,
    /// How many consecutive blocks run so close together that their reads of one sector are combined.
    pub neighbours: u32,
    /// The fractions of [`Self::l2_bytes`] from which on a footprint loses any lines in a warm run, and all.
    pub losing_footprints: [f32; 2],
    /// The fraction of [`Self::l2_bytes`] that the profiler evicts between its passes because the GPU is full of warps.
    pub evicted_by_warps: f32,
    /// For footprints as fractions of [`Self::l2_bytes`], the bytes that DRAM moves for each of theirs in a warm run:
    /// if they are written, if one half is copied to the other, if they are read, and if they are updated.
    pub dram_traffic: [(f32, [f32; 4]); 8],
    /// The bandwidth of DRAM, in bytes per cycle.
    pub dram: f32,

    /// The cycles from a launch to its first instruction.
    pub launch: f32,
    /// The extra cycles of a launch when all multiprocessors are active.
    pub launch_contention: f32,
    /// The cycles from the end of a block until the launch of another can begin in its place.
    pub turnaround: f32,
    /// The fewest cycles between the blocks of one multiprocessor after the first wave, on average.
    pub dispatch: f32,
    /// What [`Self::dispatch`] is for the blocks of clusters.
    pub cluster_dispatch: f32,
    /// The cycles for a multiprocessor to start a block.
    pub block_launch: f32,
    /// The cycles that each warp adds to the start of its block.
    pub warp_launch: f32,
}

/// The H100's speeds with a tensor pipe that has this interval for an `m16n8k16` of f16, and proportional intervals for
/// the other forms.
const fn with_mma_interval(interval: f32) -> Speeds {
    let mma = Cost { interval, latency: H100.mma.latency - H100.mma.interval + interval, ..H100.mma };
    let short_mma = Cost { interval: interval / 2.0, ..H100.short_mma };
    Speeds { mma, short_mma, sparse_mma: mma, int4_mma: mma, ..H100 }
}

/// The named figures are published, in NVIDIA's whitepaper on the A100. The others are the H100's.
pub(super) const A100: Speeds = Speeds {
    megahertz: 1410.0,
    l1_bytes: 192 << 10,
    float: Cost { interval: 2.0, ..H100.float },
    double: Cost { interval: 4.0, ..H100.double },
    l2_bytes: 40 << 20,
    dram: 1555e3 / 1410.0,
    ..with_mma_interval(8.0)
};

/// The named figures are published, in NVIDIA's whitepaper on Ada. The others are the H100's.
pub(super) const RTX_4090: Speeds = Speeds {
    megahertz: 2520.0,
    l1_bytes: 128 << 10,
    half: Cost { interval: 2.0, ..H100.half },
    narrow_accumulator_fraction: 0.5,
    double: Cost { interval: 64.0, latency: 64.0, ..H100.double },
    double_mma: Cost { interval: 512.0, latency: 512.0, ..H100.double_mma },
    l2_bytes: 72 << 20,
    dram: 1008e3 / 2520.0,
    ..with_mma_interval(32.0)
};

/// The named figures are published, in NVIDIA's whitepaper on GA102. The others are those of the RTX 4090.
pub(super) const RTX_3090: Speeds = Speeds { megahertz: 1695.0, l2_bytes: 6 << 20, dram: 936e3 / 1695.0, ..RTX_4090 };

/// The named figures are published, in NVIDIA's whitepaper on Blackwell for desktops. The others are those of the
/// RTX 4090.
pub(super) const RTX_5090: Speeds = Speeds { megahertz: 2407.0, l2_bytes: 96 << 20, dram: 1792e3 / 2407.0, ..RTX_4090 };

/// The named figures are published, in NVIDIA's tuning guide and data sheet. The others are the H100's.
pub(super) const B200: Speeds = Speeds { l2_bytes: 126 << 20, dram: 8000e3 / H100.megahertz, ..H100 };

/// The named figures are published, in NVIDIA's whitepaper on Turing. The others are the H100's.
pub(super) const T4: Speeds = Speeds {
    megahertz: 1590.0,
    l1_bytes: 96 << 10,
    float: A100.float,
    double: RTX_4090.double,
    l2_bytes: 4 << 20,
    dram: 320e3 / 1590.0,
    ..with_mma_interval(16.0)
};
