//! `C = A · B`, with a pipeline of `cp.async` stages.

use lanescope_layout::Operand;
use lanescope_sim::Type;

use super::common::{Common, Major, require_size, tiles};
use super::fault::Plant;
use super::pipeline::pipeline;
use super::staged::Staging;
use crate::Result;
use crate::builder::{Int, Kernel, Program};

pub(super) const SOURCE: (&str, &str) = (file!(), include_str!("gemm.rs"));

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Gemm {
    pub(super) extents: [i64; 3],
    pub(super) majors: [Major; 2],
    pub(super) tile: [i64; 3],
}

impl Default for Gemm {
    fn default() -> Self {
        Self { extents: [256; 3], majors: [Major::K, Major::Mn], tile: [128, 128, 64] }
    }
}

impl Gemm {
    pub(super) fn intent(&self) -> String {
        let [a, b] = [0, 1].map(|i| self.majors[i].in_memory([["m", "n"][i], "k"]).join(","));
        format!("C[m,n] = A[{a}] * B[{b}]")
    }

    pub(super) fn build(&self, common: &Common, plant: &Plant) -> Result<Program> {
        let Self { extents: [m, n, depth], majors: [a_major, b_major], tile: [tile_m, tile_n, tile_k] } = *self;
        let (ty, sum_ty) = (common.ty, if common.ty == Type::S8 { Type::S32 } else { Type::F32 });
        let mma = common.tiled_mma(&[self.tile], plant)?;
        let [rows, columns, steps] = [tiles(m, tile_m), tiles(n, tile_n), tiles(depth, tile_k)];
        require_size(&[&[m, depth], &[n, depth], &[m, n]], &[rows, columns, steps, tile_m, tile_n, tile_k])?;

        let mut k = Kernel::new("gemm", [rows, columns], mma.thread_layout().size())?;
        let [row, column, _] = k.block();
        let a = k.global("A", ty, a_major.in_memory([m, depth]))?;
        let b = k.global("B", ty, b_major.in_memory([n, depth]))?;
        let c = k.global("C", sum_ty, [m, n])?.tile([tile_m, tile_n], [row.clone(), column.clone()])?;
        let staging = Staging { common, mma: &mma, plant, stages: common.stages };
        let sa = staging.operand(&mut k, Operand::A, &a, a_major, [tile_m, tile_k])?;
        let sb = staging.operand(&mut k, Operand::B, &b, b_major, [tile_n, tile_k])?;
        let sums = k.fragment("sums", sum_ty, &mma, Operand::C, [tile_m, tile_n])?;

        k.assign(&sums, 0.0)?;
        let fill = |k: &mut Kernel, step: &Int, stage: &Int| {
            sa.fill(k, [&row, step], stage)?;
            sb.fill(k, [&column, step], stage)
        };
        pipeline(&mut k, steps.into(), common.stages, plant, fill, |k, _, stage| {
            for slice in 0..sa.slices() {
                let a = sa.read(k, stage, slice)?;
                let b = sb.read(k, stage, slice)?;
                k.gemm(&sums, &a, &b)?;
            }
            Ok(())
        })?;
        k.copy(&sums, &c.partition(&mma, Operand::C)?)?;
        Ok(k.finish())
    }
}
