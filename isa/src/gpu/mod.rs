//! The GPUs that can be imitated, as data.

mod h100;
mod speeds;

pub use speeds::{Cost, Speeds};

/// How a tensor core adds products: see [`crate::Mma`] for the step that these parameters describe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Accumulation {
    /// The most products in one step.
    pub products: usize,
    /// The bits that each term keeps below the step's exponent.
    pub kept_bits: i32,
    /// The lowest exponent of a step, with an f32 and with an f16 accumulator.
    pub floors: (i32, i32),
    /// The fraction bits of an f32 result.
    pub result_bits: u32,
}

/// How `mma.sync` treats fp8 operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fp8 {
    /// The GPU has no fp8 `mma`.
    Absent,
    /// The products are made on fp8 tensor cores.
    Native(Accumulation),
    /// `ptxas` widens the operands to f16, and emits two f16 instructions and an addition.
    Widened,
}

/// A GPU's description.
#[derive(Debug, PartialEq)]
#[non_exhaustive]
pub struct Gpu {
    /// The architecture, as `--arch` names it.
    pub arch: &'static str,
    /// The card whose figures these are.
    pub card: &'static str,
    /// Whether the tensor-core parameters were measured by this project, and not just published.
    pub measured: bool,
    /// The number of multiprocessors.
    pub multiprocessors: u32,
    /// The most warps on one multiprocessor.
    pub resident_warps: u32,
    /// The most blocks on one multiprocessor.
    pub resident_blocks: u32,
    /// The most shared memory of one block, in bytes.
    pub shared_bytes: u32,
    /// The most blocks in a cluster. The limit is 1 before sm_90.
    pub max_cluster_blocks: u32,
    #[doc(hidden)]
    pub speeds: &'static Speeds,

    pub(crate) halves: Accumulation,
    pub(crate) tf32: Accumulation,
    pub(crate) fp8: Fp8,
    /// How `m8n8k4` adds f16, if it runs on the tensor cores.
    pub(crate) quad_pairs: Option<Accumulation>,
    /// How `wgmma` adds fp8, if the GPU has that instruction. It adds other types as `mma.sync` does.
    pub(crate) warpgroup_fp8: Option<Accumulation>,
    has_tensor_memory: bool,
}

// Equality is reflexive, because no speed is a NaN.
impl Eq for Gpu {}

const HOPPER: Accumulation = Accumulation { products: 16, kept_bits: 25, floors: (-133, -21), result_bits: 23 };
/// Ampere's accumulation, as published with MMA-Sim (Microsoft, `mmasim` 2.1.1), like all others but Hopper's.
const AMPERE: Accumulation = Accumulation { products: 8, kept_bits: 24, floors: (-132, -20), result_bits: 23 };

impl Gpu {
    /// The compute capability, as in 90 for `sm_90`.
    pub fn capability(&self) -> u32 {
        self.arch.trim_start_matches("sm_").parse().unwrap_or(0)
    }

    /// The compiler's target that has all of this GPU's instructions, such as `sm_90a`.
    pub fn target(&self) -> String {
        format!("{}{}", self.arch, if self.capability() >= 90 { "a" } else { "" })
    }

    /// The GPU that alone runs a PTX text, if its `.target` is one such as `sm_120a` or `sm_100f`.
    pub fn required_by(ptx: &str) -> Option<&'static Self> {
        let target = crate::significant_tokens(ptx).take(8).skip_while(|&token| token != ".target").nth(1)?;
        let arch = target.strip_suffix(['a', 'f'])?;
        // The members of a family, such as sm_100 and sm_103, differ only in their last digit.
        let family =
            |arch: &'_ str| arch.trim_start_matches("sm_").parse::<u32>().ok().map(|capability| capability / 10);
        Self::ALL.iter().copied().find(|gpu| gpu.capability() >= 90 && family(gpu.arch) == family(arch))
    }

    /// Whether it has `tcgen05`. Its kernels find the other block of a pair by a bit of a shared address, so such an
    /// address has its block's [rank](crate::PeerAddress::of_ranked) in it.
    #[inline(always)]
    pub fn has_tensor_memory(&self) -> bool {
        self.has_tensor_memory
    }

    /// The shared memory that the driver keeps for each resident block.
    pub fn reserved_shared_bytes(&self) -> u32 {
        if self.capability() >= 80 { 1024 } else { 0 }
    }

    /// Hopper, measured on an H100.
    pub const SM_90: Self = Self {
        arch: "sm_90",
        card: "H100",
        measured: true,
        multiprocessors: 132,
        resident_warps: 64,
        resident_blocks: 32,
        shared_bytes: 227 * 1024,
        max_cluster_blocks: 16,
        speeds: &h100::H100,

        halves: HOPPER,
        tf32: Accumulation { products: 8, ..HOPPER },
        fp8: Fp8::Widened,
        quad_pairs: None,
        warpgroup_fp8: Some(Accumulation { products: 32, kept_bits: 13, result_bits: 13, ..HOPPER }),
        has_tensor_memory: false,
    };

    /// Blackwell for data centres, from published parameters.
    pub const SM_100: Self = Self {
        arch: "sm_100",
        card: "B200",
        measured: false,
        multiprocessors: 148,
        speeds: &speeds::B200,
        warpgroup_fp8: None,
        has_tensor_memory: true,
        ..Self::SM_90
    };

    /// Blackwell for desktops, from published parameters.
    pub const SM_120: Self = Self {
        arch: "sm_120",
        card: "RTX 5090",
        multiprocessors: 170,
        resident_warps: 48,
        resident_blocks: 24,
        shared_bytes: 99 * 1024,
        max_cluster_blocks: 8,
        speeds: &speeds::RTX_5090,
        fp8: Fp8::Native(Accumulation { products: 32, ..HOPPER }),
        has_tensor_memory: false,
        ..Self::SM_100
    };

    /// Ada, from published parameters.
    pub const SM_89: Self = Self {
        arch: "sm_89",
        card: "RTX 4090",
        multiprocessors: 128,
        resident_warps: 48,
        resident_blocks: 24,
        shared_bytes: 99 * 1024,
        speeds: &speeds::RTX_4090,
        fp8: Fp8::Native(Accumulation { products: 16, kept_bits: 13, result_bits: 13, ..AMPERE }),
        ..Self::SM_80
    };

    /// Ampere for desktops, from published parameters.
    pub const SM_86: Self = Self {
        arch: "sm_86",
        card: "RTX 3090",
        multiprocessors: 82,
        resident_warps: 48,
        resident_blocks: 16,
        shared_bytes: 99 * 1024,
        speeds: &speeds::RTX_3090,
        ..Self::SM_80
    };

    /// Turing, from published parameters.
    pub const SM_75: Self = Self {
        arch: "sm_75",
        card: "T4",
        multiprocessors: 40,
        resident_warps: 32,
        resident_blocks: 16,
        shared_bytes: 64 * 1024,
        speeds: &speeds::T4,
        quad_pairs: Some(Accumulation { products: 4, kept_bits: 23, floors: (-131, -19), result_bits: 23 }),
        ..Self::SM_80
    };

    /// Ampere, from published parameters.
    pub const SM_80: Self = Self {
        arch: "sm_80",
        card: "A100",
        measured: false,
        multiprocessors: 108,
        resident_warps: 64,
        resident_blocks: 32,
        shared_bytes: 163 * 1024,
        max_cluster_blocks: 1,
        speeds: &speeds::A100,

        halves: AMPERE,
        tf32: Accumulation { products: 4, ..AMPERE },
        fp8: Fp8::Absent,
        quad_pairs: None,
        warpgroup_fp8: None,
        has_tensor_memory: false,
    };

    /// Every description, the default first.
    pub const ALL: &'static [&'static Self] =
        &[&Self::SM_90, &Self::SM_120, &Self::SM_100, &Self::SM_89, &Self::SM_86, &Self::SM_80, &Self::SM_75];
}
