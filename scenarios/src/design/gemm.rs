//! `C = A · B`, with a pipeline of `cp.async` stages.

use lanescope_layout::Operand;
use lanescope_sim::Type;

use super::common::{Form, Major, require_size, tile_count};
use super::pipeline::pipeline;
use super::refusal::Checked;
use super::staging::Staging;
use super::{Context, hopper};
use crate::builder::{Int, Kernel, Program};

pub(super) const SOURCE: (&str, &str) = (file!(), include_str!("gemm.rs"));

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Gemm {
    pub(super) extents: [i64; 3],
    pub(super) majors: [Major; 2],
    pub(super) tile: [i64; 3],
    /// The blocks of a cluster along M and N.
    pub(super) cluster: [i64; 2],
    /// The most blocks of the grid, if a block may take several tiles.
    pub(super) persistent: Option<i64>,
    /// The elements along k that share a scale, and for B also along n.
    pub(super) scale_block: Option<i64>,
}

impl Default for Gemm {
    fn default() -> Self {
        Self {
            extents: [256; 3],
            majors: [Major::K, Major::Mn],
            tile: [128, 128, 64],
            cluster: [1, 1],
            persistent: None,
            scale_block: None,
        }
    }
}

impl Gemm {
    pub(super) fn intent(&self) -> String {
        let [a, b] = [0, 1].map(|i| self.majors[i].in_memory([["m", "n"][i], "k"]).join(","));
        format!("C[m,n] = A[{a}] * B[{b}]")
    }

    pub(super) fn build(&self, context: &Context) -> Checked<Program> {
        let Context { common, injector, .. } = context;
        if common.form == Form::Hopper {
            return hopper::gemm(self, context);
        }
        common.require_hopper_for("cluster", self.cluster != [1, 1])?;
        common.require_hopper_for("persistent", self.persistent.is_some())?;
        common.require_hopper_for("scale-block", self.scale_block.is_some())?;
        let Self { extents: [m, n, depth], majors: [a_major, b_major], tile: [tile_m, tile_n, tile_k], .. } = *self;
        let ty = common.ty;
        let sum_ty = if common.ty == Type::S8 { Type::S32 } else { Type::F32 };
        let mma = common.tiled_mma(&[self.tile], injector)?;
        let [rows, columns, steps] = [tile_count(m, tile_m), tile_count(n, tile_n), tile_count(depth, tile_k)];
        require_size(&[&[m, depth], &[n, depth], &[m, n]], &[rows, columns, steps, tile_m, tile_n, tile_k])?;
        context.require_room(0, (tile_m + tile_n) * tile_k * i64::from(ty.bits()))?;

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
