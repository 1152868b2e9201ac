//! The scales of an fp8 GEMM, which are applied to each step's products in f32.

use lanescope_layout::{Layout, Operand, TiledMma, composition};
use lanescope_sim::Type;

use crate::Result;
use crate::builder::{Int, Kernel, Tensor, gcd};
use crate::design::fault::{self, FaultInjector};

pub(crate) const SOURCE: (&str, &str) = (file!(), include_str!("block_scales.rs"));

/// The scales of A, one for each row and block of k, and those of B, one for each square block.
pub(super) struct BlockScales<'a> {
    pub(super) a: Tensor,
    pub(super) b: Tensor,
    pub(super) block: i64,
    pub(super) tile: [i64; 3],
    pub(super) mma: &'a TiledMma,
}

impl BlockScales<'_> {
    /// Returns the products of both scales for a thread's rows, for each run of columns that has one scale of B.
    pub(super) fn load(
        &self,
        k: &mut Kernel,
        [row, column]: &[Int; 2],
        step: &Int,
        injector: &FaultInjector,
    ) -> Result<Vec<Tensor>> {
        let [tile_m, tile_n, tile_k] = self.tile;
        let k_block = step * tile_k / self.block;
        let spread = Layout::new((tile_m, self.mma.tile_shape()[1]), (1, 0))?;
        let of_rows = self.a.window([tile_m, 1], [row.clone(), k_block.clone()])?.view(|it| composition(it, spread))?;
        let mut of_rows = of_rows.partition(self.mma, Operand::C)?.as_matrix(self.mma)?.at(1, 0)?;
        let rows = of_rows.extents()[0];
        if injector.injects(&fault::SHARED_SCALE) {
            of_rows = of_rows.view(|it| composition(it, Layout::new(rows, 0)?))?;
        }
        let of_a = k.registers("scale_a", Type::F32, &Layout::column_major(rows)?)?;
        k.copy(&of_rows, &of_a)?;
        let run = gcd(tile_n, self.block);
        let load_run = |index: i64| {
            let of_b = k.registers("scale_b", Type::F32, &Layout::column_major(1)?)?;
            k.copy(&self.b.window([1, 1], [(column + index * run) / self.block, k_block.clone()])?, &of_b)?;
            let factors = k.registers("factors", Type::F32, &Layout::column_major(rows)?)?;
            k.assign(&factors, &of_a * &of_b.view(|it| composition(it, Layout::new(rows, 0)?))?)?;
            Ok(factors)
        };
        (0..tile_n / run).map(load_run).collect()
    }

    /// Adds one step's products to the sums, with their scales.
    pub(super) fn add(
        &self,
        k: &mut Kernel,
        sums: &Tensor,
        part: &Tensor,
        factors: &[Tensor],
        injector: &FaultInjector,
    ) -> Result<()> {
        let [sums, part] = [sums.as_matrix(self.mma)?, part.as_matrix(self.mma)?];
        let shape = [sums.extents()[0], sums.extents()[1] / factors.len() as i64];
        for (run, factors) in (0..).zip(factors) {
            let index = [0, run].map(Int::from);
            let [sums, part] = [sums.tile(shape, index.clone())?, part.tile(shape, index)?];
            if injector.injects(&fault::SCALED_TWICE) {
                k.assign(&sums, (&sums + &part) * factors)?;
            } else {
                k.assign(&sums, part.value().mul_add(factors, &sums))?;
            }
        }
        Ok(())
    }
}
