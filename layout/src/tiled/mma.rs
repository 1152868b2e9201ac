//! An MMA atom, repeated over warps and values.

use std::fmt;

use super::{require_rank, require_thread};
use crate::algebra::{padded, slice_for_thread};
use crate::atom::{MmaAtom, Shape};
use crate::banks::LANES;
use crate::error::{Result, checked_product, refuse};
use crate::explain::{record_step, step, warn_if};
use crate::{
    Coord, Layout, Tiler, View, complement, composition, logical_divide, make_fragment_like, right_inverse,
    tiled_product, zipped_divide,
};

/// An operand of `C += A · Bᵀ`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operand {
    /// The M×K operand.
    A,
    /// The N×K operand.
    B,
    /// The M×N accumulator.
    C,
}

impl Operand {
    /// The indices into (M, N, K) of the operand's rows and columns.
    pub(crate) fn mnk_indices(self) -> [usize; 2] {
        [[0, 2], [1, 2], [0, 1]][self as usize]
    }
}

/// All that tiling needs of an atom, and all that CuTe prints of one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct MmaTables {
    /// The atom's thread → the thread index.
    pub(crate) threads: Layout,
    pub(crate) shape: [i64; 3],
    /// For A, B and C: (thread, value) → column-major index.
    pub(crate) tables: [Layout; 3],
}

impl MmaTables {
    pub(crate) fn new(atom: &MmaAtom) -> Result<Self> {
        if atom.products != 1 || atom.metadata.is_some() {
            refuse!(Invalid, "only an atom that computes one dense product can be tiled");
        }
        let Shape { m, n, k } = atom.shape;
        if [m, n, k].iter().any(|&extent| extent as i64 <= 0) {
            refuse!(Invalid, "the atom's shape {} has an extent that is out of range", atom.shape);
        }
        let tables = [&atom.a, &atom.b, &atom.c].map(|fragment| fragment.layout().clone());
        Ok(Self { threads: Layout::leaf(LANES as i64, 1)?, shape: [m, n, k].map(|extent| extent as i64), tables })
    }
}

/// An MMA atom for each warp of a block, repeated to fill a tile: CuTe's `TiledMMA`.
///
/// ```
/// # use lanescope_layout::{atom::MmaAtom, *};
/// // 2×2 warps on a 32×32×16 tile.
/// let atom = MmaAtom::named("SM80_16x8x16_F32F16F16F32_TN")?;
/// let mma = TiledMma::new(&atom, &Layout::column_major((2, 2))?, (32, 32, 16))?;
///
/// // Thread 45 is lane 13 of the second warp along M.
/// let part = mma.partition(Operand::A, &Tensor::identity((128, 64))?, 45)?;
/// assert_eq!(part.shape(), ((2, 2, 2), 4, 4).into());
/// assert_eq!(part.coordinate((6, 0, 0))?, (27, 10).into());
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TiledMma {
    pub(crate) atom: MmaTables,
    vmnk: Layout,
    /// The permutations, as they were given.
    permutations: [Tiler; 3],
    tile: [i64; 3],
}

impl TiledMma {
    /// CuTe's `make_tiled_mma`.
    ///
    /// `warps` maps (m, n, k) to a warp, and may have gaps or leave out modes. `permutations` has for each of M, N and
    /// K the extent of the tile, or a layout that also reorders it, or `..` for what the warps cover at once.
    pub fn new(atom: &MmaAtom, warps: &Layout, permutations: impl Into<Tiler>) -> Result<Self> {
        Self::over_warps(MmaTables::new(atom)?, warps, &permutations.into())
    }

    pub(crate) fn over_warps(atom: MmaTables, warps: &Layout, permutations: &Tiler) -> Result<Self> {
        if warps.rank() > 3 {
            refuse!(Invalid, "the warp layout {warps} has more modes than M, N and K");
        }
        let lanes = &atom.threads;
        let warps = padded(warps, 3)?;
        let vmnk = step("VMNK", format_args!("tiled_product({lanes}, {warps})"), || tiled_product(lanes, &warps))?;
        Self::from_parts(atom, vmnk, permutations)
    }

    pub(crate) fn from_parts(atom: MmaTables, vmnk: Layout, given: &Tiler) -> Result<Self> {
        if vmnk.rank() != 4 {
            refuse!(Invalid, "the thread layout {vmnk} must have the four modes V, M, N and K");
        }
        if given.modes().len() > 3 {
            refuse!(Invalid, "the permutations {given} have more modes than M, N and K");
        }
        let permutations = [0, 1, 2].map(|i| given.modes().get(i).cloned().unwrap_or(Tiler::Keep));
        let mut tile = [0; 3];
        for (i, name) in ["M", "N", "K"].into_iter().enumerate() {
            let covered = checked_product(atom.shape[i], vmnk.extents()[i + 1])?;
            tile[i] = match &permutations[i] {
                Tiler::Keep => covered,
                &Tiler::Int(extent) if extent > 0 => extent,
                Tiler::Layout(layout) => layout.size(),
                other => {
                    refuse!(Invalid, "the permutation of {name} is {other}, but must be an extent, a layout or `_`")
                }
            };
            let extent = tile[i];
            warn_if(|| {
                let text =
                    format!("the tile's {extent} in {name} is no multiple of the {covered} that its warps cover");
                (extent % covered != 0).then_some(text)
            });
        }
        Ok(Self { atom, vmnk, permutations, tile })
    }

    /// (lane, warp m, warp n, warp k) → thread: CuTe's `get_thr_layout_vmnk`.
    pub fn thread_layout(&self) -> &Layout {
        &self.vmnk
    }

    /// The extents in M, N and K.
    pub fn tile_shape(&self) -> [i64; 3] {
        self.tile
    }

    /// The rows and columns of one operand's tile.
    pub fn operand_tile(&self, operand: Operand) -> [i64; 2] {
        operand.mnk_indices().map(|i| self.tile[i])
    }

    fn warps(&self, direction: usize) -> i64 {
        self.vmnk.extents()[direction + 1]
    }

    /// `a` for all threads, as ((lane, (warp row, warp column)), (value, (rest row, rest column, …))).
    pub fn thrfrg<A: View>(&self, operand: Operand, a: &A) -> Result<A> {
        let compact = |extents: [i64; 2]| extents.map(Layout::column_major).into_iter().collect::<Result<Tiler>>();
        let t_tile = Tiler::from(operand.mnk_indices().map(|i| match &self.permutations[i] {
            Tiler::Keep => Tiler::Int(self.tile[i]),
            given => given.clone(),
        }));
        let a_tile = compact(operand.mnk_indices().map(|i| self.atom.shape[i]))?;
        let tv_tile = Tiler::from((&self.atom.tables[operand as usize], ..));
        let thr_tile = Tiler::from((.., compact(operand.mnk_indices().map(|i| self.warps(i)))?));
        a.map(|a| {
            require_rank(a, 2)?;
            let t_tensor =
                step("t_tensor", format_args!("logical_divide({a}, {t_tile})"), || logical_divide(a, &t_tile))?;
            let a = step("a_tensor", format_args!("zipped_divide(t_tensor, {a_tile})"), || {
                zipped_divide(&t_tensor, &a_tile)
            })?;
            let tv = step("tv_tensor", format_args!("composition(a_tensor, {tv_tile})"), || composition(&a, &tv_tile))?;
            step("thrfrg", format_args!("zipped_divide(tv_tensor, {thr_tile})"), || zipped_divide(&tv, &thr_tile))
        })
    }

    /// (thread, value) → the column-major index in the operand's tile: CuTe's `get_layoutA_TV`, likewise for B and C.
    ///
    /// It agrees with [`partition`](Self::partition), except that CuTe's answer for C is wrong with several warps along
    /// both N and K. There [`explain`](crate::explain()) warns.
    pub fn layout_tv(&self, operand: Operand) -> Result<Layout> {
        let mut tv = self.thrfrg(operand, &Layout::column_major(self.operand_tile(operand))?)?;
        let mut last_step = "thrfrg";
        // The warps along N all hold the same A, and those along M the same B.
        if let Some(strides) = [(1, 0), (0, 1)].get(operand as usize) {
            let broadcast = Layout::new((self.warps(0), self.warps(1)), *strides)?;
            let tile = Tiler::from(((.., (broadcast, ..)), ..));
            tv = step("all_warps", format_args!("composition(thrfrg, {tile})"), || composition(&tv, &tile))?;
            last_step = "all_warps";
        }
        // Without the complement, the inverse would end at the first gap among the warps.
        let formula = "right_inverse(make_layout(VMNK, complement(VMNK)))";
        let inverse = step("inverse", formula, || {
            right_inverse(&Layout::from_modes([self.vmnk.clone(), complement(&self.vmnk)?])?)
        })?;
        let project = Layout::new((self.vmnk.size(), 1), (1, 0))?;
        let ids =
            step("thridx_2_thrid", format_args!("composition({project}, inverse)"), || composition(&project, inverse))?;
        let tv =
            step("TV", format_args!("composition({last_step}, (thridx_2_thrid,_))"), || composition(&tv, (ids, ..)))?;
        warn_if(|| {
            let thread = self.vmnk.eval((0, 0, 0, 1)).ok().filter(|_| operand == Operand::C && self.warps(2) > 1)?;
            let index = tv.eval((thread, 0)).ok().filter(|&index| index != 0)?;
            Some(format!(
                "CuTe's C layout takes the warps along K for further warps along N: it gives thread {thread} \
                 index {index}, where partition_C gives it index 0"
            ))
        });
        Ok(tv)
    }

    /// One thread's part of `a`, as (values, rest row, rest column, …).
    ///
    /// The thread is a run-time value, as in a kernel. Where a swizzle dissolves into strides whose signs depend on the
    /// thread, those strides therefore never merge.
    pub fn partition<A: View>(&self, operand: Operand, a: &A, thread: i64) -> Result<A> {
        require_thread(thread)?;
        let vmnk_coordinate = self.vmnk.coordinate_of(thread)?;
        warn_if(|| {
            let treated_as = self.vmnk.eval(vmnk_coordinate.iter().copied().collect::<crate::IntTuple>()).ok()?;
            (treated_as != thread)
                .then(|| format!("thread {thread} is not in {}, and CuTe treats it as thread {treated_as}", self.vmnk))
        });
        let all = self.thrfrg(operand, a)?;
        let rests = Coord::keep_each(all.inner().descend([1, 1])?.rank());
        let coordinate =
            Coord::from(((vmnk_coordinate[0], operand.mnk_indices().map(|i| vmnk_coordinate[i + 1])), (.., rests)));
        slice_for_thread(
            &all,
            record_step("place", format_args!("thread {thread} in VMNK, as a slice of thrfrg"), &coordinate)?,
        )
    }

    /// The registers for a thread's [`partition`](Self::partition). Those of A and B follow the order of its strides.
    pub fn partition_fragment(&self, operand: Operand, a: &impl View, thread: i64) -> Result<Layout> {
        let part = self.partition(operand, a, thread)?;
        let part = record_step("part", format_args!("thrfrg at thread {thread}"), part.inner())?;
        if operand == Operand::C { Layout::column_major(part.shape()) } else { make_fragment_like(part) }
    }
}

/// Writes the same text as `cute::print`.
impl fmt::Display for MmaTables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [m, n, k] = self.shape;
        let [a, b, c] = &self.tables;
        writeln!(f, "MMA_Atom\n  ThrID:      {}\n  Shape_MNK:  ({m},{n},{k})", self.threads)?;
        write!(f, "  LayoutA_TV: {a}\n  LayoutB_TV: {b}\n  LayoutC_TV: {c}")
    }
}

/// Writes the same text as `cute::print`.
impl fmt::Display for TiledMma {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [m, n, k] = &self.permutations;
        write!(f, "TiledMMA\n  ThrLayoutVMNK:  {}\n  PermutationMNK: ({m},{n},{k})\n{}", self.vmnk, self.atom)
    }
}
