//! The scenarios in Hopper's form: a producer fills stages with tensor copies, and warpgroups multiply with `wgmma`.

mod block_scales;
mod operand;
mod roles;
mod specialized_attention;
mod specialized_gemm;

pub(super) use block_scales::SOURCE as SCALES_SOURCE;
pub(super) use specialized_attention::{SOURCE as ATTENTION_SOURCE, attention};
pub(super) use specialized_gemm::{SOURCE as GEMM_SOURCE, gemm};

/// The multiprocessors of an H100, each of which takes one persistent block.
pub(super) const MULTIPROCESSORS: i64 = 132;
/// The rows of one `wgmma`.
pub(super) const WARPGROUP_ROWS: i64 = 64;

/// The consumers for a tile with so many rows: two warpgroups if they divide it, and else one for each 64 rows.
pub(super) fn default_warps(rows: i64) -> [i64; 3] {
    let groups = if rows % (2 * WARPGROUP_ROWS) == 0 { 2 } else { (rows / WARPGROUP_ROWS).clamp(1, 3) };
    [4 * groups, 1, 1]
}
