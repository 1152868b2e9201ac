//! A copy atom, repeated over threads and values.

use std::fmt;
use std::iter::once;

use super::{require_rank, require_thread};
use crate::algebra::{slice_for_thread, widen};
use crate::atom::{CopyAtom, thread_value_counts};
use crate::error::{Result, checked_product, refuse};
use crate::explain::{step, warn_if};
use crate::{
    Coord, IntTuple, Layout, Operand, TiledMma, Tiler, View, coalesce_by, composition, logical_product, raked_product,
    right_inverse, slice, zip, zipped_divide,
};

/// An end of a copy: the `S` or `D` in CuTe's names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    /// What is read.
    Source,
    /// What is written.
    Destination,
}

/// A copy atom, repeated until it moves a tile: CuTe's `TiledCopy`.
///
/// ```
/// # use lanescope_layout::{atom::*, *};
/// let atom = MmaAtom::named("SM80_16x8x16_F32F16F16F32_TN")?;
/// let mma = TiledMma::new(&atom, &Layout::column_major((1, 1))?, ..)?;
/// let ldmatrix = CopyAtom::new(CopyOp::LoadMatrix { matrices: 4, transposed: false }, 16)?;
/// let copy = TiledCopy::for_operand(ldmatrix, &mma, Operand::A)?;
///
/// // Lane 16 gives the address of A[0, 8..16], and lane 0 receives A[0, 9] as its value 5.
/// let tile = Tensor::identity((16, 16))?;
/// assert_eq!(copy.partition(Side::Source, &tile, 16)?.coordinate(0)?, (0, 8).into());
/// assert_eq!(copy.partition(Side::Destination, &tile, 0)?.coordinate(5)?, (0, 9).into());
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TiledCopy {
    atom: CopyAtom,
    tv: Layout,
    tiler: Tiler,
    /// The size of each mode of the tiler.
    tile: Vec<i64>,
}

impl TiledCopy {
    /// CuTe's `make_tiled_copy`: each thread of (m, n) → thread moves a block of (m, n) → value.
    pub fn new(atom: CopyAtom, threads: &Layout, values: &Layout) -> Result<Self> {
        let mn =
            step("layout_mn", format_args!("raked_product({threads}, {values})"), || raked_product(threads, values))?;
        let inverse = step("inverse", "right_inverse(layout_mn)", || right_inverse(&mn))?;
        warn_if(|| {
            let text = format!("{threads} and {values} do not number their threads and values from 0 without a gap");
            (inverse.size() != mn.size()).then_some(text)
        });
        let shape = Layout::column_major((threads.size(), values.size()))?;
        let tv = step("TV", format_args!("composition(inverse, {shape})"), || composition(&inverse, &shape))?;
        Self::from_tv(atom, tv, mn.extents())
    }

    /// The copy whose registers are those of an MMA's operand: CuTe's `make_tiled_copy_A`, `_B` and `_C`.
    pub fn for_operand(atom: CopyAtom, mma: &TiledMma, operand: Operand) -> Result<Self> {
        Self::from_tv(atom, mma.layout_tv(operand)?, mma.operand_tile(operand))
    }

    /// From (thread, value) → column-major index in the tile, on the atom's [reference](CopyAtom::reference) side.
    pub fn from_tv(atom: CopyAtom, tv: Layout, tile: impl Into<Vec<i64>>) -> Result<Self> {
        Self::with_tiler(atom, tv, tile.into().into_iter().collect())
    }

    /// [`from_tv`](Self::from_tv) for a tile that a tuple of extents and layouts picks from a tensor.
    pub fn with_tiler(atom: CopyAtom, tv: Layout, tiler: Tiler) -> Result<Self> {
        let size = |mode: &Tiler| match mode {
            Tiler::Int(extent) => Ok(*extent),
            Tiler::Layout(layout) => Ok(layout.size()),
            _ => refuse!(Invalid, "a mode of a copy's tile is an extent or a layout, and not {mode}"),
        };
        let tile = tiler.modes().iter().map(size).collect::<Result<_>>()?;
        let copy = Self { atom, tv, tiler: tiler.modes().iter().collect(), tile };
        copy.tile_layout()?.mode(0)?;
        if copy.tv.rank() != 2 {
            refuse!(Invalid, "the thread-value layout {} must have rank 2", copy.tv);
        }
        let counts = thread_value_counts(&copy.tv).into_iter().zip(thread_value_counts(copy.atom.reference()));
        for ((given, needed), what) in counts.zip(["threads", "values a thread"]) {
            if given % needed != 0 {
                let op = copy.atom.op();
                let tile = copy.tiler();
                refuse!(Indivisible, "{op} needs a multiple of {needed} {what}, but the tile {tile} has {given}");
            }
        }
        Ok(copy)
    }

    /// The atom that is repeated.
    pub fn atom(&self) -> &CopyAtom {
        &self.atom
    }

    /// The extents of the tile.
    pub fn tile_shape(&self) -> &[i64] {
        &self.tile
    }

    /// The thread-value layout on the atom's reference side: CuTe's `TiledLayout_TV`.
    pub fn reference_tv(&self) -> &Layout {
        &self.tv
    }

    /// The number of threads.
    pub fn threads(&self) -> i64 {
        thread_value_counts(&self.tv)[0]
    }

    /// What picks the tile from a tensor: CuTe's `Tiler_MN`.
    pub fn tiler(&self) -> &Tiler {
        &self.tiler
    }

    fn tile_layout(&self) -> Result<Layout> {
        Layout::column_major(self.tile.iter().copied().collect::<IntTuple>())
    }

    /// (thread, (the atom's values, further values)) → column-major index in the tile.
    fn side_tv(&self, side: Side) -> Result<Layout> {
        let reference = self.atom.reference();
        let side_layout = self.atom.layout(side);
        let formula = format_args!("composition(right_inverse({reference}), {side_layout})");
        let to_ref = step("to_ref", formula, || composition(&right_inverse(reference)?, side_layout))?;
        let tv = &self.tv;
        let counts = Tiler::from(thread_value_counts(reference));
        let atoms =
            step("atom_layout_TV", format_args!("zipped_divide({tv}, {counts})"), || zipped_divide(tv, &counts))?;
        let target =
            step("trg_layout_TV", "composition(atom_layout_TV, (to_ref,_))", || composition(&atoms, (to_ref, ..)))?;
        step("thrval2mn", "coalesce(zip(trg_layout_TV), (1,(1,1)))", || coalesce_by(&zip(&target)?, (1, (1, 1))))
    }

    /// (thread, value) → column-major index in the tile: CuTe's `get_layoutS_TV` and `get_layoutD_TV`.
    pub fn layout_tv(&self, side: Side) -> Result<Layout> {
        composition(&self.tile_layout()?, self.side_tv(side)?)
    }

    /// `a` for all threads, as (thread, (the atom's values, further values), (rests…)).
    pub fn tidfrg<A: View>(&self, side: Side, a: &A) -> Result<A> {
        require_rank(a.inner(), self.tile.len())?;
        let tv = self.side_tv(side)?;
        let tiler = self.tiler();
        a.map(|a| {
            let tiled = step("tiled", format_args!("zipped_divide({a}, {tiler})"), || zipped_divide(a, tiler))?;
            let formula = "slice(composition(tiled, (thrval2mn,_)), ((_,_),_))";
            step("tidfrg", formula, || slice(&composition(&tiled, (tv, ..))?, ((.., ..), ..)))
        })
    }

    /// One thread's part of `a`, as (values, rests…). The thread is a run-time value, as in [`TiledMma::partition`].
    pub fn partition<A: View>(&self, side: Side, a: &A, thread: i64) -> Result<A> {
        require_thread(thread)?;
        let threads = self.threads();
        warn_if(|| (thread >= threads).then(|| format!("thread {thread} is not among the copy's {threads} threads")));
        slice_for_thread(&self.tidfrg(side, a)?, &(thread, .., Coord::keep_each(a.inner().rank())).into())
    }

    /// An MMA's fragment, regrouped so that it lines up with [`partition`](Self::partition). No register moves. This is
    /// CuTe's `retile_S` and `retile_D`, which are the same.
    pub fn retile<A: View>(&self, fragment: &A) -> Result<A> {
        fragment.map(|fragment| {
            require_rank(fragment, 1 + self.tile.len())?;
            let values = fragment.mode(0)?.size();
            let tv = &self.tv;
            let tile = self.tile_layout()?;
            let formula = format_args!("composition(right_inverse({tv}), {tile})");
            let inverse = step("inverse", formula, || composition(&right_inverse(tv)?, &tile))?;

            // Where in the tile the fragments lie that one copy fills, and in which order it fills them.
            let factor = checked_product(self.threads(), values)?;
            let mn = step("frg_layout_mn", format_args!("upcast(inverse, {factor})"), || widen(&inverse, factor))?;
            let gather = step("gather", "right_inverse(frg_layout_mn)", || right_inverse(&mn))?;
            let one_fragment = Layout::column_major(values)?;
            let all = step("product", format_args!("logical_product({one_fragment}, gather)"), || {
                logical_product(&one_fragment, gather)
            })?;
            let [_, atom_values] = thread_value_counts(self.atom.reference());
            let by_atom = step("frg_layout_v", format_args!("zipped_divide(product, {atom_values})"), || {
                zipped_divide(&all, atom_values)
            })?;

            let tiler = Tiler::from_iter(once(values).chain(mn.extents()));
            let t_tensor = step("t_tensor", format_args!("zipped_divide({fragment}, {tiler})"), || {
                zipped_divide(fragment, &tiler)
            })?;
            let v_tensor =
                step("v_tensor", "composition(t_tensor, (frg_layout_v,_))", || composition(&t_tensor, (by_atom, ..)))?;
            slice(&v_tensor, (.., Coord::Int(0).padded(fragment.rank())))
        })
    }
}

/// Writes the same text as `cute::print`.
impl fmt::Display for TiledCopy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TiledCopy\n  Tiler_MN:       {}\n  TiledLayout_TV: {}\n{}", self.tiler(), self.tv, self.atom)
    }
}
