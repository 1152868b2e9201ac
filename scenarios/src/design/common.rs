//! The settings that all scenarios have, and the tiled MMA that follows from them.

use lanescope_layout::atom::{MmaAtom, Shape};
use lanescope_layout::{Layout, TiledMma};
use lanescope_sim::Type;

use super::fault::{DIRECT_GROUPING, Fault, FaultInjector};
use super::refusal::{Change, Checked, refuse_with};
use super::smem::SmemLayout;
use crate::builder::{BLOCK_REGISTERS, WARP_THREADS};

const MAX_WARPS: i64 = 32;
const MAX_STAGES: i64 = 16;
pub(super) const MAX_TILE: i64 = 1024;
const THREAD_REGISTERS: i64 = 255;
/// The reference keeps each element as an f64.
const MAX_ELEMENTS: i64 = 1 << 26;
const MAX_PRODUCTS: i64 = 1 << 37;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct CommonSettings {
    pub(super) form: Form,
    pub(super) ty: Type,
    pub(super) warps: [i64; 3],
    pub(super) stages: i64,
    pub(super) smem: SmemLayout,
    pub(super) fault: Option<&'static Fault>,
    pub(super) seed: u64,
}

/// The generation of GPUs whose instructions a kernel uses.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Form {
    Ampere,
    Hopper,
}

/// The axis along which an operand is contiguous in memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Major {
    K,
    Mn,
}

impl Major {
    /// Reorders (M or N, K) to (rows, contiguous columns).
    pub(super) fn in_memory<T>(self, [mn, k]: [T; 2]) -> [T; 2] {
        if self == Self::K { [mn, k] } else { [k, mn] }
    }
}

pub(super) fn tile_count(extent: i64, tile: i64) -> i64 {
    (extent - 1) / tile + 1
}

/// Refuses a problem that is too large. `products` are the factors of the number of multiplications, those of padding
/// included.
pub(super) fn require_size(shapes: &[&[i64]], products: &[i64]) -> Checked<()> {
    let size = |factors: &[i64]| factors.iter().copied().fold(1, i64::saturating_mul);
    if shapes.iter().map(|shape| size(shape)).fold(0, i64::saturating_add) > MAX_ELEMENTS {
        refuse_with!([], "the tensors would have more than 2^{} elements together", MAX_ELEMENTS.ilog2());
    }
    if size(products) > MAX_PRODUCTS {
        refuse_with!([], "the kernel would do more than 2^{} multiplications", MAX_PRODUCTS.ilog2());
    }
    Ok(())
}

impl CommonSettings {
    pub(super) fn new(warps: [i64; 3]) -> Self {
        Self { form: Form::Ampere, ty: Type::F16, warps, stages: 2, smem: SmemLayout::Swizzled, fault: None, seed: 0 }
    }

    /// Refuses a setting that `is_used` and that only Hopper's form has.
    pub(super) fn require_hopper_for(&self, name: &'static str, is_used: bool) -> Checked<()> {
        if is_used && self.form != Form::Hopper {
            refuse_with!([Change::set("form", "hopper"), Change::set(name, "none")], "only Hopper's form has `{name}`");
        }
        Ok(())
    }

    /// The change that puts all warps along M.
    pub(super) fn warps_along_m(&self) -> Change {
        Change::set("warps", self.warps.into_iter().fold(1, i64::saturating_mul))
    }

    pub(super) fn require_tile_limits(&self, tiles: &[[i64; 3]]) -> Checked<()> {
        let remedies = match tiles.as_flattened().iter().find(|&&extent| extent > MAX_TILE) {
            _ if self.stages > MAX_STAGES => vec![Change::set("stages", MAX_STAGES)],
            Some(&extent) => ["tile", "head-dim"].map(|name| Change::Cap(name, extent, MAX_TILE)).into(),
            None => return Ok(()),
        };
        refuse_with!(remedies, "there can be at most {MAX_STAGES} stages, and a tile's extents go up to {MAX_TILE}")
    }

    /// The tiled MMA for products of these block tiles, whose accumulators are all live at once.
    pub(super) fn tiled_mma(&self, tiles: &[[i64; 3]], injector: &FaultInjector) -> Checked<TiledMma> {
        let [warps_m, warps_n, warps_k] = self.warps;
        let bits = self.ty.bits() as usize;
        if warps_k > 1 {
            refuse_with!(
                [Change::set("warps", format!("{warps_m}x{warps_n}"))],
                "warps along K would each hold a part of every sum, and this kernel does not add those up"
            );
        }
        if warps_m.saturating_mul(warps_n) > MAX_WARPS {
            refuse_with!([Change::Halve("warps")], "a block has at most {MAX_WARPS} warps, not {warps_m}×{warps_n}");
        }
        self.require_tile_limits(tiles)?;
        let shape = Shape::new(16, 8, 256 / bits);
        let mut covered = [shape.m as i64 * warps_m, shape.n as i64 * warps_n, shape.k as i64];
        // One `ldmatrix.x4` fills two fragments of B. It takes them along N, unless the mistake needs them along K.
        if injector.fault == Some(&DIRECT_GROUPING) {
            covered[2] *= 2;
        } else if tiles.iter().all(|tile| tile[1] % (2 * covered[1]) == 0) {
            covered[1] *= 2;
        }
        for (tile, axis) in tiles.iter().flat_map(|tile| (0..3).map(move |axis| (tile, axis))) {
            let extent = tile[axis];
            let step = covered[axis];
            let name = ["M", "N", "K"][axis];
            if extent % step != 0 {
                let mut remedies = Vec::from(["tile", "head-dim"].map(|name| Change::Round(name, extent, step)));
                remedies.extend((axis < 2).then_some(Change::Halve("warps")));
                refuse_with!(
                    remedies,
                    "a tile has {extent} in {name}, but {warps_m}×{warps_n} warps of {shape} cover {step} at a time"
                );
            }
        }
        let threads = warps_m * warps_n * WARP_THREADS;
        let needed = tiles.iter().map(|[m, n, _]| m * n).sum::<i64>() / threads;
        let limit = THREAD_REGISTERS.min(BLOCK_REGISTERS / threads);
        if needed >= limit {
            let more =
                [[2 * warps_m, warps_n], [warps_m, 2 * warps_n]].map(|[m, n]| Change::set("warps", format!("{m}x{n}")));
            refuse_with!(
                more.into_iter().chain([Change::Halve("tile")]),
                "the accumulators alone take {needed} of a thread's {limit} registers: use a smaller tile"
            );
        }
        let Some(atom) = MmaAtom::dense(shape, bits) else {
            refuse_with!([], "there is no mma for {}", self.ty.name())
        };
        Ok(TiledMma::new(&atom, &Layout::column_major((warps_m, warps_n))?, covered)?)
    }
}
