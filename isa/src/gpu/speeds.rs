//! The constants of the cycle model. Times are cycles of the multiprocessors' clock.

use super::h100::H100;

/// What one machine instruction of one warp takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cost {
    /// The cycles until an instruction on the same pipe can use its result.
    pub latency: f32,
    /// The cycles until its scheduler's pipe takes the next.
    pub interval: f32,
    /// The cycles until its scheduler can issue anything else.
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
    /// What a multiprocessor divides between shared memory and its L1 cache.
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
    /// The usual way through the routine of an IEEE division, reciprocal or square root of f32.
    pub divide_f32: Cost,
    /// The same for f64.
    pub divide_f64: Cost,
    /// The same for 64-bit integers.
    pub divide_64: Cost,
    /// `m16n8k16` of f16, and the same number of operand bits in other types.
    pub mma: Cost,
    /// Half as many.
    pub short_mma: Cost,
    /// The sparse `m16n8k32` of f16.
    pub sparse_mma: Cost,
    /// `m8n8k4` of f64.
    pub double_mma: Cost,
    /// `m16n8k64` of int4.
    pub int4_mma: Cost,
    /// The share of its interval that an `mma` takes if its sums are f16 or integers. GeForce cards halve the rate of f32.
    pub narrow_sums: f32,
    /// What a result takes longer to reach another pipe.
    pub crossing: f32,
    /// What a predicate takes longer as a guard.
    pub guard: f32,

    /// The cycles from a branch that is not taken to the next instruction.
    pub branch: f32,
    /// The same if it is taken.
    pub jump: f32,
    /// The same for a call or a return.
    pub call: f32,
    /// The cycles for a warp to go on with other lanes.
    pub divergence: f32,
    /// The cycles from the last arrival at a barrier to its opening.
    pub barrier: f32,
    /// What each of its warps adds to that.
    pub barrier_per_warp: f32,
    /// A fence for the block.
    pub block_fence: f32,
    /// A fence for the device.
    pub device_fence: f32,
    /// The instructions that a multiprocessor keeps.
    pub cached_instructions: f32,
    /// For each instruction that it does not have.
    pub fetch: f32,
    /// After a jump to one.
    pub fetch_latency: f32,

    /// The latency of a shared load with one wavefront. The pipe takes one wavefront a cycle.
    pub shared_latency: f32,
    /// The latency of a shuffle.
    pub shuffle_latency: f32,
    /// Between one scheduler's memory instructions.
    pub request_interval: f32,
    /// Between one scheduler's wavefronts.
    pub wavefront_interval: f32,
    /// What each of its requests adds to those.
    pub request_gap: f32,
    /// The cycles until the registers of a store can be written again.
    pub release: f32,
    /// The memory instructions that may wait in a multiprocessor.
    pub queue: f32,
    /// The latency of the constant cache.
    pub constant_latency: f32,
    /// For each further address of a warp.
    pub constant_replay: f32,
    /// The latency of the first look at a line of parameters.
    pub constant_miss: f32,
    /// The latency of a hit in the L1 cache.
    pub l1_latency: f32,
    /// The latency of a hit in the L2 cache.
    pub l2_latency: f32,
    /// What that takes longer when all multiprocessors read data of their own, some of it from the far partition.
    pub l2_distance: f32,
    /// The latency of a miss in the L2 cache.
    pub dram_latency: f32,
    /// The latency of a global atomic.
    pub atomic_latency: f32,
    /// Between atomics on one line, from anywhere.
    pub atomic_interval: f32,
    /// For each 32-byte sector that comes to one multiprocessor.
    pub sector_in: f32,
    /// What a `cp.async.cg` takes of the pipe.
    pub copy: f32,
    /// What it takes for each pair of lines that it copies between.
    pub copy_pass: f32,
    /// What a `cp.async.ca` without conflicts takes of the pipe.
    pub cached_copy: f32,
    /// For each sector that leaves the multiprocessor.
    pub sector_out: f32,
    /// The same if only some of its bytes are written.
    pub partial_sector_out: f32,
    /// The least for each 128-byte line that is written to.
    pub line_out: f32,
    /// How far a multiprocessor's stores may lag behind before they hold up its pipe.
    pub store_buffer: f32,
    /// Bytes a cycle that the L2 cache gives.
    pub l2_reads: f32,
    /// Bytes a cycle that it takes.
    pub l2_writes: f32,
    /// For a kernel that touches so much of [`Self::l2_bytes`]: the share of it that comes from DRAM in a warm run.
    pub l2_misses: [(f32, f32); 5],
    /// Bytes a cycle to and from DRAM.
    pub dram: f32,

    /// The cycles from a launch to its first instruction.
    pub launch: f32,
    /// The cycles for a multiprocessor to start a block.
    pub block_launch: f32,
    /// What each of its warps adds to that.
    pub warp_launch: f32,
}

/// A tensor pipe that takes so long for an `m16n8k16` of f16, and in proportion for the other forms.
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
    narrow_sums: 0.5,
    double: Cost { interval: 64.0, latency: 64.0, ..H100.double },
    double_mma: Cost { interval: 512.0, latency: 512.0, ..H100.double_mma },
    l2_bytes: 72 << 20,
    dram: 1008e3 / 2520.0,
    ..with_mma_interval(32.0)
};
