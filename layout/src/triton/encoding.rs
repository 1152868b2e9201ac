//! The attributes by which Triton's IR names a layout.

use std::fmt;

use crate::error::{Result, refuse};

/// A layout of Triton, before it is given a shape. It prints as in Triton's IR. An order lists the fastest axis first.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum Encoding {
    /// `#ttg.blocked`
    Blocked { size_per_thread: Vec<i64>, threads_per_warp: Vec<i64>, warps: Vec<i64>, order: Vec<usize> },
    /// `#ttg.nvidia_mma`: the accumulators of `mma` in version 2, and of `wgmma` in version 3.
    Mma { version: [i64; 2], warps: Vec<i64>, instruction: Vec<i64> },
    /// `#ttg.dot_op`: A if `operand` is 0, and B if it is 1.
    DotOperand { operand: i64, parent: Box<Encoding>, k_width: i64 },
    /// `#ttg.slice`: what is left of the parent after a reduction along an axis.
    Slice { axis: usize, parent: Box<Encoding> },
    /// `#ttg.linear`
    Linear { registers: Vec<Vec<i64>>, lanes: Vec<Vec<i64>>, warps: Vec<Vec<i64>> },
    /// `#ttg.swizzled_shared`
    SwizzledShared { vector: i64, per_phase: i64, max_phase: i64, order: Vec<usize> },
    /// `#ttg.nvmma_shared`: as tensor copies write it, and descriptors read it.
    MmaShared { swizzle_bytes: i64, transposed: bool, element_bits: i64, rank: usize },
    /// `#ttg.shared_linear`
    SharedLinear { offsets: Vec<Vec<i64>> },
}

impl Encoding {
    /// Whether it describes shared memory, and not registers.
    pub fn is_shared(&self) -> bool {
        matches!(self, Self::SwizzledShared { .. } | Self::MmaShared { .. } | Self::SharedLinear { .. })
    }

    /// The number of axes, if the encoding fixes it.
    pub(crate) fn rank(&self) -> Option<usize> {
        match self {
            Self::Blocked { order, .. } | Self::SwizzledShared { order, .. } => Some(order.len()),
            Self::Mma { warps, .. } => Some(warps.len()),
            Self::DotOperand { parent, .. } => parent.rank(),
            Self::Slice { parent, .. } => parent.rank().map(|rank| rank.saturating_sub(1)),
            Self::Linear { lanes: bases, .. } | Self::SharedLinear { offsets: bases } => bases.first().map(Vec::len),
            Self::MmaShared { rank, .. } => Some(*rank),
        }
    }

    /// Refuses a shape of another rank, and lists that do not have one entry for each axis.
    pub(super) fn check(&self, shape: &[i64]) -> Result<()> {
        let rank = shape.len();
        let is_order = |order: &[usize]| (0..rank).all(|axis| order.contains(&axis));
        let are_coordinates =
            |bases: &[Vec<i64>]| bases.iter().all(|base| base.len() == rank && base.iter().all(|&at| at >= 0));
        let fits = match self {
            Self::Blocked { size_per_thread, threads_per_warp, warps, order } => {
                is_order(order) && [size_per_thread, threads_per_warp, warps].iter().all(|list| list.len() == rank)
            }
            Self::SwizzledShared { order, .. } => is_order(order),
            Self::Mma { instruction, .. } => matches!(rank, 2 | 3) && instruction.len() >= 2,
            Self::DotOperand { operand, parent, .. } => {
                matches!(operand, 0 | 1) && rank >= 2 && parent.check(shape).is_ok()
            }
            Self::Slice { axis, .. } => *axis <= rank,
            Self::Linear { registers, lanes, warps } => {
                [registers, lanes, warps].iter().all(|bases| are_coordinates(bases))
            }
            Self::SharedLinear { offsets } => are_coordinates(offsets),
            Self::MmaShared { swizzle_bytes, element_bits, .. } => {
                matches!((swizzle_bytes, element_bits), (0 | 32 | 64 | 128, 8 | 16 | 32 | 64))
            }
        };
        if !fits || self.rank().is_some_and(|own| own != rank) {
            refuse!(Invalid, "{self} is no valid encoding of a tensor of {shape:?}");
        }
        Ok(())
    }
}

impl fmt::Display for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, fields) = match self {
            Self::Blocked { size_per_thread, threads_per_warp, warps, order } => (
                "blocked",
                format!(
                    "sizePerThread = {size_per_thread:?}, threadsPerWarp = {threads_per_warp:?}, \
                     warpsPerCTA = {warps:?}, order = {order:?}"
                ),
            ),
            Self::Mma { version: [major, minor], warps, instruction } => (
                "nvidia_mma",
                format!(
                    "versionMajor = {major}, versionMinor = {minor}, warpsPerCTA = {warps:?}, \
                     instrShape = {instruction:?}"
                ),
            ),
            Self::DotOperand { operand, parent, k_width: 0 } => {
                ("dot_op", format!("opIdx = {operand}, parent = {parent}"))
            }
            Self::DotOperand { operand, parent, k_width } => {
                ("dot_op", format!("opIdx = {operand}, parent = {parent}, kWidth = {k_width}"))
            }
            Self::Slice { axis, parent } => ("slice", format!("dim = {axis}, parent = {parent}")),
            Self::Linear { registers, lanes, warps } => {
                ("linear", format!("register = {registers:?}, lane = {lanes:?}, warp = {warps:?}, block = []"))
            }
            Self::SwizzledShared { vector, per_phase, max_phase, order } => (
                "swizzled_shared",
                format!("vec = {vector}, perPhase = {per_phase}, maxPhase = {max_phase}, order = {order:?}"),
            ),
            Self::MmaShared { swizzle_bytes, transposed, element_bits, rank } => (
                "nvmma_shared",
                format!(
                    "swizzlingByteWidth = {swizzle_bytes}, transposed = {transposed}, \
                     elementBitWidth = {element_bits}{}",
                    if *rank == 2 { String::new() } else { format!(", rank = {rank}") }
                ),
            ),
            Self::SharedLinear { offsets } => ("shared_linear", format!("offset = {offsets:?}, block = []")),
        };
        write!(f, "#ttg.{name}<{{{fields}}}>")
    }
}
