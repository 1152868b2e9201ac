//! `C = A · B`, with a pipeline of `cp.async` stages.

use lanescope_layout::Operand;
use lanescope_sim::Type;

use super::common::{CommonSettings, Major, require_size, tile_count};
use super::fault::FaultInjector;
use super::pipeline::pipeline;
use super::staging::Staging;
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

    pub(super) fn build(&self, common: &CommonSettings, injector: &FaultInjector) -> Result<Program> {
        let Self { extents: [m, n, depth], majors: [a_major, b_major], tile: [tile_m, tile_n, tile_k] } = *self;
        let ty = common.ty;
        let sum_ty = if common.ty == Type::S8 { Type::S32 } else { Type::F32 };
        let mma = common.tiled_mma(&[self.tile], injector)?;
        let [rows, columns, steps] = [tile_count(m, tile_m), tile_count(n, tile_n), tile_count(depth, tile_k)];
        require_size(&[&[m, depth], &[n, depth], &[m, n]], &[rows, columns, steps, tile_m, tile_n, tile_k])?;

        let mut k = Kernel::new("gemm", [rows, columns], mma.thread_layout().size())?;
        let [row, column, _] = k.block();
        let a = k.global("A", ty, a_major.in_memory([m, depth]))?;
        let b = k.global("B", ty, b_major.in_memory([n, depth]))?;
        let c = k.global("C", sum_ty, [m, n])?.tile([tile_m, tile_n], [row.clone(), column.clone()])?;
        let staging = Staging { common, mma: &mma, injector, stages: common.stages };
        let shared_a = staging.operand(&mut k, Operand::A, &a, a_major, [tile_m, tile_k])?;
        let shared_b = staging.operand(&mut k, Operand::B, &b, b_major, [tile_n, tile_k])?;
        let sums = k.fragment("sums", sum_ty, &mma, Operand::C, [tile_m, tile_n])?;

        k.assign(&sums, 0.0)?;
        let fill = |k: &mut Kernel, step: &Int, stage: &Int| {
            shared_a.fill(k, [&row, step], stage)?;
            shared_b.fill(k, [&column, step], stage)
        };
        pipeline(&mut k, steps.into(), common.stages, injector, fill, |k, _, stage| {
            for slice in 0..shared_a.slices() {
                let a = shared_a.read(k, stage, slice)?;
                let b = shared_b.read(k, stage, slice)?;
                k.gemm(&sums, &a, &b)?;
            }
            Ok(())
        })?;
        k.copy(&sums, &c.partition(&mma, Operand::C)?)?;
        Ok(k.finish())
    }
}
