//! `C = A · Wᵀ`, for weights of four bits that are widened in registers and scaled by groups along k.

use lanescope_layout::{Layout, Operand, composition};
use lanescope_sim::Type;

use super::Context;
use super::common::{CommonSettings, Major, require_size, tile_count};
use super::fault::{SCALE_OF_C_COLUMN, SHARED_SCALE};
use super::pipeline::pipeline;
use super::refusal::{Change, Checked, refuse_with};
use super::staging::Staging;
use crate::Result;
use crate::builder::{Int, Kernel, Program, gcd};

pub(super) const SOURCE: (&str, &str) = (file!(), include_str!("int4_gemm.rs"));

/// The weights in 16 bytes, which are one row of an `ldmatrix`.
pub(super) const CHUNK: i64 = 32;

/// A nibble's place in its chunk → its k.
///
/// An `ldmatrix` gives word q of a row to lane q of a quad. That lane's fragments of B have k = 2q + h + 8r as value
/// 2r + h, which [`Kernel::dequantize`] takes from nibble r + 4h.
pub(super) fn packing() -> Result<Layout> {
    Ok(Layout::new(((4, 2), 4), ((8, 1), 2))?)
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Int4Gemm {
    pub(super) extents: [i64; 3],
    /// The weights along k that share a scale.
    pub(super) group: i64,
    pub(super) tile: [i64; 3],
}

impl Default for Int4Gemm {
    fn default() -> Self {
        Self { extents: [256; 3], group: 128, tile: [64, 128, 64] }
    }
}

impl Int4Gemm {
    fn check(&self, common: &CommonSettings) -> Checked<()> {
        let Self { extents: [m, n, depth], group, tile: [tile_m, tile_n, tile_k] } = *self;
        if !matches!(common.ty, Type::F16 | Type::Bf16) {
            refuse_with!([Change::set("dtype", "f16")], "int4 weights are widened to f16 or bf16");
        }
        for (name, extent) in [("k", depth), ("group", group)] {
            if extent % CHUNK != 0 {
                refuse_with!(
                    [Change::Round(name, extent, CHUNK)],
                    "`{name}` is {extent}, but the weights are packed in chunks of {CHUNK}"
                );
            }
        }
        if tile_k % (2 * CHUNK) != 0 {
            refuse_with!(
                [Change::Round("tile", tile_k, 2 * CHUNK)],
                "a tile has {tile_k} in K, but an ldmatrix takes {} weights of a row",
                2 * CHUNK
            );
        }
        let [rows, columns, steps] = [tile_count(m, tile_m), tile_count(n, tile_n), tile_count(depth, tile_k)];
        require_size(&[&[m, depth], &[n, depth], &[m, n]], &[rows, columns, steps, tile_m, tile_n, tile_k])
    }

    pub(super) fn build(&self, context: &Context) -> Checked<Program> {
        let Context { common, injector, .. } = context;
        self.check(common)?;
        let Self { extents: [m, n, depth], tile: [tile_m, tile_n, tile_k], .. } = *self;
        let group = self.group.min(depth);
        let ty = common.ty;
        let mma = common.tiled_mma(&[self.tile], injector)?;
        // The packed weights reach their lanes as the bytes of an int8 operand would.
        let of_bytes = CommonSettings { ty: Type::S8, ..(*common).clone() };
        let byte_mma = of_bytes.tiled_mma(&[[tile_m, tile_n, tile_k / 2]], injector)?;
        context.require_room(0, (16 * tile_m + 4 * tile_n) * tile_k)?;

        let grid = [tile_count(m, tile_m), tile_count(n, tile_n)];
        let mut k = Kernel::new("int4_gemm", grid, mma.thread_layout().size())?;
        let [row, column, _] = k.block();
        let a = k.global("A", ty, [m, depth])?;
        let w = k.global("W", Type::U8, [n, depth / 2])?;
        let scales = k.global("scales", ty, [tile_count(depth, group), n])?;
        let c = k.global("C", Type::F32, [m, n])?.tile([tile_m, tile_n], [row.clone(), column.clone()])?;
        let staging = Staging { common, mma: &mma, injector, stages: common.stages };
        let shared_a = staging.operand(&mut k, Operand::A, &a, Major::K, [tile_m, tile_k])?;
        let shared_w =
            Staging { mma: &byte_mma, ..staging }.operand(&mut k, Operand::B, &w, Major::K, [tile_n, tile_k / 2])?;
        let sums = k.fragment("sums", Type::F32, &mma, Operand::C, [tile_m, tile_n])?;
        let atoms = sums.extents()[2];
        let widened = k.registers("widened", ty, &Layout::column_major((4, 2, atoms))?)?;

        // A lane has one row of the weights in each atom, and needs the scales of those rows.
        let load_scales = |k: &mut Kernel, first_k: Int| {
            let of_group = scales.window([1, tile_n], [first_k / group, &column * tile_n])?;
            let (operand, spread) = if injector.injects(&SCALE_OF_C_COLUMN) {
                (Operand::C, Layout::new((mma.tile_shape()[0], tile_n), (0, 1))?)
            } else {
                (Operand::B, Layout::new((tile_n, 16), (1, 0))?)
            };
            let mut own = of_group.view(|view| composition(view, spread))?.partition(&mma, operand)?.at(0, 0)?;
            if atoms > 1 && injector.injects(&SHARED_SCALE) {
                own = own.view(|view| composition(view, Layout::new(atoms, 0)?))?;
            }
            let factors = k.registers("factors", ty, &Layout::new(atoms, 2)?)?;
            k.copy(&own, &factors).map(|()| factors)
        };
        // No group ends within a run of this many weights.
        let run = gcd(group, tile_k);

        k.assign(&sums, 0.0)?;
        let fill = |k: &mut Kernel, step: &Int, stage: &Int| {
            shared_a.fill(k, [&row, step], stage)?;
            shared_w.fill(k, [&column, step], stage)
        };
        pipeline(&mut k, tile_count(depth, tile_k).into(), common.stages, injector, fill, |k, step, stage| {
            let factors = (0..tile_k / run).map(|index| load_scales(k, step * tile_k + index * run));
            let factors = factors.collect::<Result<Vec<_>>>()?;
            for slice in 0..shared_w.slices() {
                let packed = shared_w.read(k, stage, slice)?;
                for word in 0..2 {
                    let chunk = 2 * slice + word;
                    let codes = packed.tile([4, atoms], [word, 0].map(Int::from))?;
                    k.dequantize(&widened, &codes, &factors[(chunk * CHUNK / run) as usize])?;
                    for half in 0..2 {
                        let a = shared_a.read(k, stage, 2 * chunk + half)?;
                        let b = Layout::new((4, atoms, 1), (1, 4, 0))?;
                        k.gemm(&sums, &a, &widened.at(1, half)?.view(|view| composition(view, b))?)?;
                    }
                }
            }
            Ok(())
        })?;
        k.copy(&sums, &c.partition(&mma, Operand::C)?)?;
        Ok(k.finish())
    }
}
