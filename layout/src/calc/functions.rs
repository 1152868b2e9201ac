//! The calculator's functions, as one table.

use std::sync::Arc;

use super::arguments::Arguments;
use super::printed::extents;
use super::reader::pair;
use super::{Engine, Kind};
use crate::atom::{CopyAtom, CopyOp, Major};
use crate::error::{Result, refuse};
use crate::view::Parts;
use crate::*;

/// A function of the calculator.
#[derive(Debug)]
#[non_exhaustive]
pub struct Function {
    /// Its names, separated by spaces. `{A,B,C}` stands for each of those letters.
    pub names: &'static str,
    /// Its parameters. `[…]` is optional, and `…` repeats.
    pub parameters: &'static str,
    /// What it gives.
    pub summary: &'static str,
    run: Run,
}

type Run = fn(&Arguments) -> Result<Kind>;

const fn function(names: &'static str, parameters: &'static str, summary: &'static str, run: Run) -> Function {
    Function { names, parameters, summary, run }
}

fn give(result: Result<impl Into<Kind>>) -> Result<Kind> {
    result.map(Into::into)
}

/// All functions, by topic.
#[rustfmt::skip]
pub const FUNCTIONS: &[(&str, &[Function])] = &[
    ("Building", &[
        function("make_layout Layout", "shape, [stride…]",
            "a layout: compact by default, or by LayoutLeft or LayoutRight; from layouts, their tuple", make_layout),
        function("make_ordered_layout", "shape, order", "compact, with its modes by rising order",
            |x| give(Layout::ordered(x.ints(0)?, x.ints(1)?))),
        function("make_fragment_like", "A", "registers for a thread's part A",
            |x| give(make_fragment_like(&x.view(0)?))),
        function("make_shape make_stride make_coord make_tile make_step Shape Stride Coord Tile Step tuple", "item…",
            "a tuple", |x| Kind::tuple(x.values.into())),
        function("Int C", "n", "an integer", |x| give(x.int(0))),
        function("Sw Swizzle", "B, M, [S]", "a swizzle", |x| {
            let shift = x.natural(if x.has(2) { 2 } else { 0 })?;
            Swizzle::new(x.natural(0)?, x.natural(1)?, shift).map(Kind::Swizzle)
        }),
    ]),
    ("Looking", &[
        function("size", "A, [mode…]", "the number of coordinates, or of threads", |x| give(Ok(x.domain()?.size()))),
        function("cosize", "A, [mode…]", "1 + Σ (extent − 1)·|stride|", |x| give(x.domain()?.cosize())),
        function("rank", "A, [mode…]", "the number of modes", |x| give(Ok(x.domain()?.rank() as i64))),
        function("depth", "A, [mode…]", "how deep the modes are nested", |x| give(Ok(x.domain()?.depth() as i64))),
        function("shape", "A, [mode…]", "the extents", |x| give(Ok(x.domain()?.shape()))),
        function("stride", "A, [mode…]", "the strides", |x| give(Ok(x.plain(0)?.descend(x.path(1)?)?.stride()))),
        function("product_each", "A", "the size of each mode",
            |x| give(Ok(IntTuple::from_iter(x.domain()?.extents())))),
        function("get layout", "A, [mode…]", "one mode, or a mode of that",
            |x| give(x.view(0)?.map(|a| a.descend(x.path(1)?)))),
        function("crd2idx", "A, c", "A at the coordinate c", |x| give(x.view(0)?.coordinate(x.ints(1)?))),
        function("get_flat_coord", "A, offset", "the coordinate that has this offset",
            |x| give(x.plain(0)?.coordinate_of(x.int(1)?).map(IntTuple::from_iter))),
        function("slice", "A, c", "the modes where c has _", |x| {
            let (a, c) = if x.values[1].view().is_some() { (1, 0) } else { (0, 1) };
            give(slice(&x.view(a)?, x.coord(c)?))
        }),
    ]),
    ("Regrouping", &[
        function("flatten", "A", "the leaves", |x| give(flatten(&x.view(0)?))),
        function("group", "A, b, e", "modes b to e − 1 wrapped into one", |x| {
            let end = if x.int(2)? == -1 { x.swizzled(0)?.inner().rank() } else { x.natural(2)? };
            give(group(&x.view(0)?, x.natural(1)?..end))
        }),
        function("select", "A, mode…", "the tuple of these modes",
            |x| give(x.view(0)?.map(|a| Layout::try_from_modes(x.path(1)?.into_iter().map(|i| a.mode(i)))))),
        function("zip", "A", "the two outer levels transposed", |x| give(zip(&x.view(0)?))),
        function("coalesce", "A, [profile]", "the fewest modes for the same function",
            |x| give(coalesce_by(&x.view(0)?, if x.has(1) { x.tiler(1)? } else { 1.into() }))),
        function("filter", "A, [profile]", "coalesce without the leaves of stride 0",
            |x| give(filter_by(&x.view(0)?, if x.has(1) { x.tiler(1)? } else { 1.into() }))),
    ]),
    ("Algebra", &[
        function("composition", "A, T", "A after T; A may be a swizzle", |x| match x.values[0] {
            Kind::Swizzle(swizzle) => give(Ok(SwizzledLayout::new(swizzle, 0, x.plain(1)?.clone()))),
            _ => give(composition(&x.view(0)?, x.tiler(1)?)),
        }),
        function("complement", "A, [n]", "the ordered layout that fills the gaps of A, up to at least n", |x| {
            let a = x.swizzled(0)?.inner();
            give(if x.has(1) { complement_to(a, x.ints(1)?) } else { complement(a) })
        }),
        function("right_inverse", "A", "R with A(R(i)) = i", |x| give(right_inverse(x.swizzled(0)?))),
        function("left_inverse", "A", "L with L(A(i)) = i", |x| give(left_inverse(x.swizzled(0)?))),
        function("logical_divide", "A, T", "(tile, rest), in each mode if T is a tuple",
            |x| give(logical_divide(&x.view(0)?, x.tiler(1)?))),
        function("zipped_divide", "A, T", "((tiles), (rests))", |x| give(zipped_divide(&x.view(0)?, x.tiler(1)?))),
        function("tiled_divide", "A, T", "((tiles), rests…)", |x| give(tiled_divide(&x.view(0)?, x.tiler(1)?))),
        function("flat_divide", "A, T", "(tiles…, rests…)", |x| give(flat_divide(&x.view(0)?, x.tiler(1)?))),
        function("logical_product", "A, T", "(A, its repetition by T), in each mode if T is a tuple",
            |x| give(logical_product(x.swizzled(0)?, x.tiler(1)?))),
        function("zipped_product", "A, T", "((modes of A), (repetitions))",
            |x| give(zipped_product(x.swizzled(0)?, x.tiler(1)?))),
        function("tiled_product", "A, T", "((modes of A), repetitions…)",
            |x| give(tiled_product(x.swizzled(0)?, x.tiler(1)?))),
        function("flat_product", "A, T", "(modes of A…, repetitions…)",
            |x| give(flat_product(x.swizzled(0)?, x.tiler(1)?))),
        function("blocked_product", "A, B", "(block, repetition) in each mode",
            |x| give(blocked_product(x.swizzled(0)?, x.plain(1)?))),
        function("raked_product", "A, B", "(repetition, block) in each mode",
            |x| give(raked_product(x.swizzled(0)?, x.plain(1)?))),
        function("tile_to_shape", "A, shape, [order]", "A repeated to fill the shape", fill_shape),
        function("upcast", "A, n", "A in elements n times as wide", |x| give(upcast(x.swizzled(0)?, x.int(1)?))),
        function("downcast", "A, n", "A in elements n times as narrow", |x| give(downcast(x.swizzled(0)?, x.int(1)?))),
        function("max_common_vector", "A, B", "how many elements from 0 are contiguous in both",
            |x| give(max_common_vector(&x.view(0)?, &x.view(1)?))),
    ]),
    ("Tensors", &[
        function("make_tensor", "A", "a tensor of offsets; unlike a layout, it keeps the offset of a slice",
            |x| give(Ok(Tensor::new(Engine::Counting, 0, x.swizzled(0)?.clone())))),
        function("make_identity_tensor", "shape", "a tensor of coordinates", |x| {
            let Tensor { origin, layout, .. } = Tensor::identity(x.ints(0)?)?;
            give(Ok(Tensor { storage: Engine::Counting, origin, layout }))
        }),
        function("local_tile", "A, T, c, [projection]",
            "the tile at c; a projection drops the modes of T and c where it has X", projected_tile),
        function("local_partition", "A, threads, thread", "one thread's element of every tile",
            |x| give(local_partition(&x.view(0)?, x.plain(1)?, x.int(2)?))),
        function("recast recast_layout", "A, [from], to", "A in another type; a pointer knows its own", recast_view),
    ]),
    ("Tiled MMAs", &[
        function("MMA_Atom", "atom", "the atom", |x| x.mma_atom(0).map(|_| x.values[0].clone())),
        function("make_tiled_mma TiledMMA", "atom, [warps], [permutations]", "the atom for each warp of (m,n,k) → warp",
            make_tiled_mma),
        function("Layout{A,B,C}_TV", "atom", "the atom's table: (lane, value) → column-major index", atom_table),
        function("get_thr_layout_vmnk", "mma", "(lane, warp m, warp n, warp k) → thread",
            |x| give(Ok(x.mma(0)?.thread_layout().clone()))),
        function("tile_shape", "mma", "the tile of a tiled MMA or copy", |x| give(Ok(match &x.values[0] {
            Kind::Copy(copy) => IntTuple::from_iter(copy.tile_shape().iter().copied()),
            _ => x.mma(0)?.tile_shape().into(),
        }))),
        function("get_layout{A,B,C}_TV", "mma", "(thread, value) → column-major index in the tile",
            |x| thread_values(x.mma(0)?.layout_tv(x.operand())?, &x.mma(0)?.operand_tile(x.operand()))),
        function("thrfrg_{A,B,C}", "mma, L", "L as (thread, value) for all threads",
            |x| give(x.mma(0)?.thrfrg(x.operand(), &x.view(1)?))),
        function("partition_{A,B,C}", "mma, L, [thread]", "one thread's part of L",
            |x| give(x.mma(0)?.partition(x.operand(), &x.view(1)?, x.thread(2)?))),
        function("partition_fragment_{A,B,C}", "mma, L, [thread]", "the registers for that part; L may be a shape",
            |x| {
            let view = match x.values[1].ints() {
                Some(shape) => Layout::column_major(shape)?.into(),
                None => x.swizzled(1)?.clone(),
            };
            give(x.mma(0)?.partition_fragment(x.operand(), &view, x.thread(2)?))
        }),
    ]),
    ("Tiled copies", &[
        function("UniversalCopy", "type", "one thread moves one such",
            |x| Ok(Kind::CopyOp(CopyOp::Universal { bits: x.bits(0)? }))),
        function("SM80_CP_ASYNC_CACHEALWAYS SM80_CP_ASYNC_CACHEALWAYS_ZFILL", "type", "cp.async.ca",
            |x| Ok(Kind::CopyOp(CopyOp::Async { bits: x.bits(0)?, bypasses_l1: false }))),
        function("SM80_CP_ASYNC_CACHEGLOBAL SM80_CP_ASYNC_CACHEGLOBAL_ZFILL", "type", "cp.async.cg",
            |x| Ok(Kind::CopyOp(CopyOp::Async { bits: x.bits(0)?, bypasses_l1: true }))),
        function("AutoVectorizingCopyWithAssumedAlignment", "bits", "one thread moves one element",
            |x| Ok(Kind::CopyOp(CopyOp::AutoVectorizing { bits: x.natural(0)? }))),
        function("Copy_Atom", "operation, type", "a copy atom", |x| {
            let op = x.get(0, "a copy operation", |value| if let Kind::CopyOp(op) = value { Some(*op) } else { None })?;
            CopyAtom::new(op, x.bits(1)?).map(|atom| Kind::CopyAtom(Arc::new(atom)))
        }),
        function("ValLayout{Src,Dst,Ref}", "atom", "the atom's (thread, value) → element", |x| {
            let atom = x.copy_atom(0)?;
            give(Ok(if x.letter == 'R' { atom.reference() } else { atom.layout(x.side()) }.clone()))
        }),
        function("make_tiled_copy",  "atom, threads, [values]", "from (m,n) → thread and (m,n) → value", |x| {
            let values = if x.has(2) { x.plain(2)? } else { &Layout::column_major(1)? };
            give(TiledCopy::new(x.copy_atom(0)?, x.plain(1)?, values))
        }),
        function("make_tiled_copy_{A,B,C}", "atom, mma", "the copy that matches an MMA operand",
            |x| give(TiledCopy::for_operand(x.copy_atom(0)?, x.mma(1)?, x.operand()))),
        function("make_tiled_copy_impl TiledCopy", "atom, TV, tile", "from (thread, value) → index in the tile", |x| {
            let tile = x.get(2, "a tuple of extents", extents)?;
            give(TiledCopy::from_tv(x.copy_atom(0)?, x.plain(1)?.clone(), tile))
        }),
        function("TiledLayout_TV", "copy", "the (thread, value) → index that it was made from",
            |x| thread_values(x.copy(0)?.reference_tv().clone(), x.copy(0)?.tile_shape())),
        function("get_layout{S,D}_TV", "copy", "(thread, value) → column-major index in the tile",
            |x| thread_values(x.copy(0)?.layout_tv(x.side())?, x.copy(0)?.tile_shape())),
        function("tidfrg_{S,D}", "copy, L", "L as (thread, values, rests) for all threads",
            |x| give(x.copy(0)?.tidfrg(x.side(), &x.view(1)?))),
        function("partition_{S,D}", "copy, L, [thread]", "one thread's part of L",
            |x| give(x.copy(0)?.partition(x.side(), &x.view(1)?, x.thread(2)?))),
        function("retile_{S,D}", "copy, F", "the registers F, regrouped for the copy",
            |x| give(x.copy(0)?.retile(&x.view(1)?))),
    ]),
];

fn all() -> impl Iterator<Item = &'static Function> {
    FUNCTIONS.iter().flat_map(|(_, functions)| *functions)
}

/// The function of that name, and the letter that the name has in the braces.
pub(super) fn find(name: &str) -> Option<(&'static Function, char)> {
    all().find_map(|function| {
        let mut spellings = function.spellings();
        let is_it = |&(before, letter, after): &(&str, &str, &str)| {
            name.strip_prefix(before).and_then(|rest| rest.strip_prefix(letter)) == Some(after)
        };
        spellings.find(is_it).map(|(_, letter, _)| (function, letter.chars().next().unwrap_or(' ')))
    })
}

pub(super) fn names() -> impl Iterator<Item = String> {
    all().flat_map(Function::spellings).map(|(before, letter, after)| [before, letter, after].concat())
}

impl Function {
    /// Each name, as what comes before the braces, a letter from them, and what comes after.
    fn spellings(&self) -> impl Iterator<Item = (&'static str, &'static str, &'static str)> {
        self.names.split(' ').flat_map(|name| {
            let mut parts = name.split(['{', '}']);
            let [before, letters, after] = [(); 3].map(|()| parts.next().unwrap_or_default());
            letters.split(',').map(move |letter| (before, letter, after))
        })
    }

    pub(super) fn call(&self, name: &str, letter: char, values: &[Kind]) -> Result<Kind> {
        let parameters = self.parameters.split(", ");
        let least = parameters.clone().filter(|parameter| !parameter.starts_with('[')).count();
        let most = if self.parameters.contains('…') { usize::MAX } else { parameters.count() };
        if !(least..=most).contains(&values.len()) {
            refuse!(
                Invalid,
                "too {} arguments for {name}({})",
                if values.len() < least { "few" } else { "many" },
                self.parameters
            );
        }
        (self.run)(&Arguments { function: self, letter, values }).map_err(|error| error.within(name))
    }
}

/// `a(c…)` for a name that the user defined: an element, or with `_` a slice.
pub(super) fn apply(view: Kind, mut coordinates: Vec<Kind>) -> Result<Kind> {
    let coordinate = if coordinates.len() == 1 { coordinates.remove(0) } else { Kind::tuple(coordinates)? };
    let name = if coordinate.ints().is_some() { "crd2idx" } else { "slice" };
    let (function, letter) = find(name).expect("both are in the table");
    function.call(name, letter, &[view, coordinate])
}

fn thread_values(layout: Layout, tile: &[i64]) -> Result<Kind> {
    Ok(Tensor::new(Engine::ThreadValue(tile.into()), 0, layout).into())
}

fn atom_table(x: &Arguments) -> Result<Kind> {
    let (atom, _) = x.mma_atom(0)?;
    thread_values(atom.tables[x.operand() as usize].clone(), &x.operand().directions().map(|i| atom.shape[i]))
}

fn make_layout(x: &Arguments) -> Result<Kind> {
    give(match x.values {
        [Kind::View(_), ..] => Layout::try_from_modes((0..x.values.len()).map(|i| x.plain(i).cloned())),
        [_] | [_, Kind::Major(Major::Col)] => Layout::column_major(x.ints(0)?),
        [_, Kind::Major(Major::Row)] => Layout::row_major(x.ints(0)?),
        [shape, stride] => pair(shape, stride),
        _ => refuse!(Invalid, "it takes a shape and a stride, or only layouts"),
    })
}

fn fill_shape(x: &Arguments) -> Result<Kind> {
    let shape = x.ints(1)?;
    let order = match x.values.get(2) {
        None | Some(Kind::Major(Major::Col)) => 0.into(),
        Some(Kind::Major(Major::Row)) => (0..shape.modes().len() as i64).rev().collect(),
        Some(_) => x.ints(2)?,
    };
    give(tile_to_shape_ordered(x.swizzled(0)?, shape, order))
}

fn projected_tile(x: &Arguments) -> Result<Kind> {
    let (mut tiler, mut coordinate) = (x.tiler(1)?, x.coord(2)?);
    if x.has(3) {
        let projection = x.coord(3)?;
        let used: Vec<_> = projection.modes().iter().map(|entry| *entry != Coord::Keep).collect();
        if tiler.modes().len() != used.len() || coordinate.modes().len() != used.len() {
            refuse!(
                Invalid,
                "the tiler {tiler}, the coordinate {coordinate} and the projection {projection} differ in rank"
            );
        }
        tiler = tiler.modes().iter().zip(&used).filter_map(|(mode, &used)| used.then_some(mode)).collect();
        coordinate = coordinate.modes().iter().zip(&used).filter_map(|(mode, &used)| used.then_some(mode)).collect();
    }
    give(local_tile(&x.view(0)?, tiler, coordinate))
}

fn recast_view(x: &Arguments) -> Result<Kind> {
    let (view, to) = (x.view(0)?, x.bits(x.values.len() - 1)?);
    let (from, storage) = match view.storage.clone() {
        Engine::Pointer { name, bits, address } => (Some(bits), Engine::Pointer { name, bits: to, address }),
        other => (None, other),
    };
    let Some(from) = (if x.has(2) { Some(x.bits(1)?) } else { from }) else {
        refuse!(Invalid, "{} has no type of its own, so give both: recast(A, from, to)", x.values[0].noun())
    };
    give(view.recast_over(storage, from, to))
}

fn make_tiled_mma(x: &Arguments) -> Result<Kind> {
    let (atom, fault) = x.mma_atom(0)?;
    let warps = if x.has(1) { x.plain(1)?.clone() } else { Layout::column_major((1, 1, 1))? };
    let permutations = if x.has(2) { x.tiler(2)? } else { Tiler::Keep };
    TiledMma::over_warps(atom.clone(), &warps, &permutations).map(|mma| Kind::Mma(Arc::new(mma), fault))
}
