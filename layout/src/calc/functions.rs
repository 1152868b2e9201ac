//! The calculator's functions, as one table.

use std::sync::Arc;

use super::arguments::Arguments;
use super::parser::pair;
use super::printed::extents;
use super::{Engine, Kind};
use crate::atom::{CopyAtom, CopyOp, Major};
use crate::error::{Result, refuse};
use crate::view::ViewParts;
use crate::*;

/// A function of the calculator.
#[derive(Debug)]
#[non_exhaustive]
pub struct Function {
    /// Its names, separated by spaces. `{A,B,C}` stands for each of those letters.
    pub names: &'static str,
    /// Its parameters. `[…]` is optional, and `…` repeats.
    pub parameters: &'static str,
    /// One line that says what it returns.
    pub summary: &'static str,
    run: Run,
}

type Run = fn(&Arguments) -> Result<Kind>;

const fn function(names: &'static str, parameters: &'static str, summary: &'static str, run: Run) -> Function {
    Function { names, parameters, summary, run }
}

fn wrap(result: Result<impl Into<Kind>>) -> Result<Kind> {
    result.map(Into::into)
}

/// All functions, by topic.
#[rustfmt::skip]
pub const FUNCTIONS: &[(&str, &[Function])] = &[
    ("Building", &[
        function("make_layout Layout", "shape, [stride…]",
            "a layout: compact by default, or by LayoutLeft or LayoutRight; from layouts, their tuple", make_layout),
        function("make_ordered_layout", "shape, order", "compact, with its modes by rising order",
            |args| wrap(Layout::ordered(args.ints(0)?, args.ints(1)?))),
        function("make_fragment_like", "A", "registers for a thread's part A",
            |args| wrap(make_fragment_like(&args.view(0)?))),
        function("make_shape make_stride make_coord make_tile make_step Shape Stride Coord Tile Step tuple", "item…",
            "a tuple", |args| Kind::tuple(args.values.into())),
        function("Int C", "n", "an integer", |args| wrap(args.int(0))),
        function("Sw Swizzle", "B, M, [S]", "a swizzle", |args| {
            let shift = args.natural(if args.has(2) { 2 } else { 0 })?;
            Swizzle::new(args.natural(0)?, args.natural(1)?, shift).map(Kind::Swizzle)
        }),
    ]),
    ("Looking", &[
        function("size", "A, [mode…]", "the number of coordinates, or of threads",
            |args| wrap(Ok(args.domain()?.size()))),
        function("cosize", "A, [mode…]", "1 + Σ (extent − 1)·|stride|", |args| wrap(args.domain()?.cosize())),
        function("rank", "A, [mode…]", "the number of modes", |args| wrap(Ok(args.domain()?.rank() as i64))),
        function("depth", "A, [mode…]", "how deep the modes are nested",
            |args| wrap(Ok(args.domain()?.depth() as i64))),
        function("shape", "A, [mode…]", "the extents", |args| wrap(Ok(args.domain()?.shape()))),
        function("stride", "A, [mode…]", "the strides",
            |args| wrap(Ok(args.plain(0)?.descend(args.path(1)?)?.stride()))),
        function("product_each", "A", "the size of each mode",
            |args| wrap(Ok(IntTuple::from_iter(args.domain()?.extents())))),
        function("get layout", "A, [mode…]", "one mode, or a mode of that",
            |args| wrap(args.view(0)?.map(|a| a.descend(args.path(1)?)))),
        function("crd2idx", "A, c", "A at the coordinate c", |args| wrap(args.view(0)?.coordinate(args.ints(1)?))),
        function("get_flat_coord", "A, offset", "the coordinate that has this offset",
            |args| wrap(args.plain(0)?.coordinate_of(args.int(1)?).map(IntTuple::from_iter))),
        function("slice", "A, c", "the modes where c has _", |args| {
            let (a, c) = if args.values[1].view().is_some() { (1, 0) } else { (0, 1) };
            wrap(slice(&args.view(a)?, args.coord(c)?))
        }),
    ]),
    ("Regrouping", &[
        function("flatten", "A", "the leaves", |args| wrap(flatten(&args.view(0)?))),
        function("group", "A, b, e", "modes b to e − 1 wrapped into one", |args| {
            let end = if args.int(2)? == -1 { args.swizzled(0)?.inner().rank() } else { args.natural(2)? };
            wrap(group(&args.view(0)?, args.natural(1)?..end))
        }),
        function("select", "A, mode…", "the tuple of these modes",
            |args| wrap(args.view(0)?.map(|a| Layout::try_from_modes(args.path(1)?.into_iter().map(|i| a.mode(i)))))),
        function("zip", "A", "the two outer levels transposed", |args| wrap(zip(&args.view(0)?))),
        function("coalesce", "A, [profile]", "the fewest modes for the same function",
            |args| wrap(coalesce_by(&args.view(0)?, if args.has(1) { args.tiler(1)? } else { 1.into() }))),
        function("filter", "A, [profile]", "coalesce without the leaves of stride 0",
            |args| wrap(filter_by(&args.view(0)?, if args.has(1) { args.tiler(1)? } else { 1.into() }))),
    ]),
    ("Algebra", &[
        function("composition", "A, T", "A after T; A may be a swizzle", |args| match args.values[0] {
            Kind::Swizzle(swizzle) => wrap(Ok(SwizzledLayout::new(swizzle, 0, args.plain(1)?.clone()))),
            _ => wrap(composition(&args.view(0)?, args.tiler(1)?)),
        }),
        function("complement", "A, [n]", "the ordered layout that fills the gaps of A, up to at least n", |args| {
            let a = args.swizzled(0)?.inner();
            wrap(if args.has(1) { complement_to(a, args.ints(1)?) } else { complement(a) })
        }),
        function("right_inverse", "A", "R with A(R(i)) = i", |args| wrap(right_inverse(args.swizzled(0)?))),
        function("left_inverse", "A", "L with L(A(i)) = i", |args| wrap(left_inverse(args.swizzled(0)?))),
        function("logical_divide", "A, T", "(tile, rest), in each mode if T is a tuple",
            |args| wrap(logical_divide(&args.view(0)?, args.tiler(1)?))),
        function("zipped_divide", "A, T", "((tiles), (rests))",
            |args| wrap(zipped_divide(&args.view(0)?, args.tiler(1)?))),
        function("tiled_divide", "A, T", "((tiles), rests…)",
            |args| wrap(tiled_divide(&args.view(0)?, args.tiler(1)?))),
        function("flat_divide", "A, T", "(tiles…, rests…)", |args| wrap(flat_divide(&args.view(0)?, args.tiler(1)?))),
        function("logical_product", "A, T", "(A, its repetition by T), in each mode if T is a tuple",
            |args| wrap(logical_product(args.swizzled(0)?, args.tiler(1)?))),
        function("zipped_product", "A, T", "((modes of A), (repetitions))",
            |args| wrap(zipped_product(args.swizzled(0)?, args.tiler(1)?))),
        function("tiled_product", "A, T", "((modes of A), repetitions…)",
            |args| wrap(tiled_product(args.swizzled(0)?, args.tiler(1)?))),
        function("flat_product", "A, T", "(modes of A…, repetitions…)",
            |args| wrap(flat_product(args.swizzled(0)?, args.tiler(1)?))),
        function("blocked_product", "A, B", "(block, repetition) in each mode",
            |args| wrap(blocked_product(args.swizzled(0)?, args.plain(1)?))),
        function("raked_product", "A, B", "(repetition, block) in each mode",
            |args| wrap(raked_product(args.swizzled(0)?, args.plain(1)?))),
        function("tile_to_shape", "A, shape, [order]", "A repeated to fill the shape", fill_shape),
        function("upcast", "A, n", "A in elements n times as wide",
            |args| wrap(upcast(args.swizzled(0)?, args.int(1)?))),
        function("downcast", "A, n", "A in elements n times as narrow",
            |args| wrap(downcast(args.swizzled(0)?, args.int(1)?))),
        function("max_common_vector", "A, B", "how many elements from 0 are contiguous in both",
            |args| wrap(max_common_vector(&args.view(0)?, &args.view(1)?))),
    ]),
    ("Tensors", &[
        function("make_tensor", "A", "a tensor of offsets; unlike a layout, it keeps the offset of a slice",
            |args| wrap(Ok(Tensor::new(Engine::Counting, 0, args.swizzled(0)?.clone())))),
        function("make_identity_tensor", "shape", "a tensor of coordinates", |args| {
            let Tensor { origin, layout, .. } = Tensor::identity(args.ints(0)?)?;
            wrap(Ok(Tensor { storage: Engine::Counting, origin, layout }))
        }),
        function("local_tile", "A, T, c, [projection]",
            "the tile at c; a projection drops the modes of T and c where it has X", projected_tile),
        function("local_partition", "A, threads, thread", "one thread's element of every tile",
            |args| wrap(local_partition(&args.view(0)?, args.plain(1)?, args.int(2)?))),
        function("recast recast_layout", "A, [from], to", "A in another type; a pointer knows its own", recast_view),
    ]),
    ("Tiled MMAs", &[
        function("MMA_Atom", "atom", "the atom", |args| args.mma_atom(0).map(|_| args.values[0].clone())),
        function("make_tiled_mma TiledMMA", "atom, [warps], [permutations]", "the atom for each warp of (m,n,k) → warp",
            make_tiled_mma),
        function("Layout{A,B,C}_TV", "atom", "the atom's table: (lane, value) → column-major index", atom_table),
        function("get_thr_layout_vmnk", "mma", "(lane, warp m, warp n, warp k) → thread",
            |args| wrap(Ok(args.mma(0)?.thread_layout().clone()))),
        function("tile_shape", "mma", "the tile of a tiled MMA or copy", |args| wrap(Ok(match &args.values[0] {
            Kind::Copy(copy) => IntTuple::from_iter(copy.tile_shape().iter().copied()),
            _ => args.mma(0)?.tile_shape().into(),
        }))),
        function("get_layout{A,B,C}_TV", "mma", "(thread, value) → column-major index in the tile",
            |args| thread_values(args.mma(0)?.layout_tv(args.operand())?, &args.mma(0)?.operand_tile(args.operand()))),
        function("thrfrg_{A,B,C}", "mma, L", "L as (thread, value) for all threads",
            |args| wrap(args.mma(0)?.thrfrg(args.operand(), &args.view(1)?))),
        function("partition_{A,B,C}", "mma, L, [thread]", "one thread's part of L",
            |args| wrap(args.mma(0)?.partition(args.operand(), &args.view(1)?, args.thread(2)?))),
        function("partition_fragment_{A,B,C}", "mma, L, [thread]", "the registers for that part; L may be a shape",
            |args| {
            let view = match args.values[1].ints() {
                Some(shape) => Layout::column_major(shape)?.into(),
                None => args.swizzled(1)?.clone(),
            };
            wrap(args.mma(0)?.partition_fragment(args.operand(), &view, args.thread(2)?))
        }),
    ]),
    ("Tiled copies", &[
        function("UniversalCopy", "type", "one thread moves one such",
            |args| Ok(Kind::CopyOp(CopyOp::Universal { bits: args.bits(0)? }))),
        function("SM80_CP_ASYNC_CACHEALWAYS SM80_CP_ASYNC_CACHEALWAYS_ZFILL", "type", "cp.async.ca",
            |args| Ok(Kind::CopyOp(CopyOp::Async { bits: args.bits(0)?, bypasses_l1: false }))),
        function("SM80_CP_ASYNC_CACHEGLOBAL SM80_CP_ASYNC_CACHEGLOBAL_ZFILL", "type", "cp.async.cg",
            |args| Ok(Kind::CopyOp(CopyOp::Async { bits: args.bits(0)?, bypasses_l1: true }))),
        function("AutoVectorizingCopyWithAssumedAlignment", "bits", "one thread moves one element",
            |args| Ok(Kind::CopyOp(CopyOp::AutoVectorizing { bits: args.natural(0)? }))),
        function("Copy_Atom", "operation, type", "a copy atom", |args| {
            let as_op = |value: &Kind| if let Kind::CopyOp(op) = value { Some(*op) } else { None };
            let op = args.get(0, "a copy operation", as_op)?;
            CopyAtom::new(op, args.bits(1)?).map(|atom| Kind::CopyAtom(Arc::new(atom)))
        }),
        function("ValLayout{Src,Dst,Ref}", "atom", "the atom's (thread, value) → element", |args| {
            let atom = args.copy_atom(0)?;
            wrap(Ok(if args.letter == 'R' { atom.reference() } else { atom.layout(args.side()) }.clone()))
        }),
        function("make_tiled_copy",  "atom, threads, [values]", "from (m,n) → thread and (m,n) → value", |args| {
            let values = if args.has(2) { args.plain(2)? } else { &Layout::column_major(1)? };
            wrap(TiledCopy::new(args.copy_atom(0)?, args.plain(1)?, values))
        }),
        function("make_tiled_copy_{A,B,C}", "atom, mma", "the copy that matches an MMA operand",
            |args| wrap(TiledCopy::for_operand(args.copy_atom(0)?, args.mma(1)?, args.operand()))),
        function("make_tiled_copy_impl TiledCopy", "atom, TV, tile", "from (thread, value) → index in the tile",
            |args| {
            let tile = args.get(2, "a tuple of extents", extents)?;
            wrap(TiledCopy::from_tv(args.copy_atom(0)?, args.plain(1)?.clone(), tile))
        }),
        function("TiledLayout_TV", "copy", "the (thread, value) → index that it was made from",
            |args| thread_values(args.copy(0)?.reference_tv().clone(), args.copy(0)?.tile_shape())),
        function("get_layout{S,D}_TV", "copy", "(thread, value) → column-major index in the tile",
            |args| thread_values(args.copy(0)?.layout_tv(args.side())?, args.copy(0)?.tile_shape())),
        function("tidfrg_{S,D}", "copy, L", "L as (thread, values, rests) for all threads",
            |args| wrap(args.copy(0)?.tidfrg(args.side(), &args.view(1)?))),
        function("partition_{S,D}", "copy, L, [thread]", "one thread's part of L",
            |args| wrap(args.copy(0)?.partition(args.side(), &args.view(1)?, args.thread(2)?))),
        function("retile_{S,D}", "copy, F", "the registers F, regrouped for the copy",
            |args| wrap(args.copy(0)?.retile(&args.view(1)?))),
    ]),
];

fn all() -> impl Iterator<Item = &'static Function> {
    FUNCTIONS.iter().flat_map(|(_, functions)| *functions)
}

/// The function of that name, and the letter that the name has in the braces.
pub(super) fn find(name: &str) -> Option<(&'static Function, char)> {
    all().find_map(|function| {
        let spelling = function.spellings().find(|spelling| spelling.matches(name))?;
        Some((function, spelling.letter.chars().next().unwrap_or(' ')))
    })
}

pub(super) fn names() -> impl Iterator<Item = String> {
    all().flat_map(Function::spellings).map(|Spelling { before, letter, after }| [before, letter, after].concat())
}

/// One name of a function: the text before the braces, one choice from within them, and the text after them.
struct Spelling {
    before: &'static str,
    letter: &'static str,
    after: &'static str,
}

impl Spelling {
    fn matches(&self, name: &str) -> bool {
        name.strip_prefix(self.before).and_then(|rest| rest.strip_prefix(self.letter)) == Some(self.after)
    }
}

impl Function {
    fn spellings(&self) -> impl Iterator<Item = Spelling> {
        self.names.split(' ').flat_map(|name| {
            let mut parts = name.split(['{', '}']);
            let [before, letters, after] = [(); 3].map(|()| parts.next().unwrap_or_default());
            letters.split(',').map(move |letter| Spelling { before, letter, after })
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

/// Evaluates `a(c…)` for a name that the user defined. It gives an element, or a slice if `c` has a `_`.
pub(super) fn apply(view: Kind, mut coordinates: Vec<Kind>) -> Result<Kind> {
    let coordinate = if coordinates.len() == 1 { coordinates.remove(0) } else { Kind::tuple(coordinates)? };
    let name = if coordinate.ints().is_some() { "crd2idx" } else { "slice" };
    let (function, letter) = find(name).expect("both are in the table");
    function.call(name, letter, &[view, coordinate])
}

fn thread_values(layout: Layout, tile: &[i64]) -> Result<Kind> {
    Ok(Tensor::new(Engine::ThreadValue(tile.into()), 0, layout).into())
}

fn atom_table(args: &Arguments) -> Result<Kind> {
    let (atom, _) = args.mma_atom(0)?;
    thread_values(atom.tables[args.operand() as usize].clone(), &args.operand().mnk_indices().map(|i| atom.shape[i]))
}

fn make_layout(args: &Arguments) -> Result<Kind> {
    wrap(match args.values {
        [Kind::View(_), ..] => Layout::try_from_modes((0..args.values.len()).map(|i| args.plain(i).cloned())),
        [_] | [_, Kind::Major(Major::Col)] => Layout::column_major(args.ints(0)?),
        [_, Kind::Major(Major::Row)] => Layout::row_major(args.ints(0)?),
        [shape, stride] => pair(shape, stride),
        _ => refuse!(Invalid, "it takes a shape and a stride, or only layouts"),
    })
}

fn fill_shape(args: &Arguments) -> Result<Kind> {
    let shape = args.ints(1)?;
    let order = match args.values.get(2) {
        None | Some(Kind::Major(Major::Col)) => 0.into(),
        Some(Kind::Major(Major::Row)) => (0..shape.modes().len() as i64).rev().collect(),
        Some(_) => args.ints(2)?,
    };
    wrap(tile_to_shape_ordered(args.swizzled(0)?, shape, order))
}

fn projected_tile(args: &Arguments) -> Result<Kind> {
    let mut tiler = args.tiler(1)?;
    let mut coordinate = args.coord(2)?;
    if args.has(3) {
        let projection = args.coord(3)?;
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
    wrap(local_tile(&args.view(0)?, tiler, coordinate))
}

fn recast_view(args: &Arguments) -> Result<Kind> {
    let view = args.view(0)?;
    let to = args.bits(args.values.len() - 1)?;
    let (from, storage) = match view.storage.clone() {
        Engine::Pointer { name, bits, address } => (Some(bits), Engine::Pointer { name, bits: to, address }),
        other => (None, other),
    };
    let Some(from) = (if args.has(2) { Some(args.bits(1)?) } else { from }) else {
        refuse!(Invalid, "{} has no type of its own, so give both: recast(A, from, to)", args.values[0].noun())
    };
    wrap(view.recast_over(storage, from, to))
}

fn make_tiled_mma(args: &Arguments) -> Result<Kind> {
    let (atom, fault) = args.mma_atom(0)?;
    let warps = if args.has(1) { args.plain(1)?.clone() } else { Layout::column_major((1, 1, 1))? };
    let permutations = if args.has(2) { args.tiler(2)? } else { Tiler::Keep };
    TiledMma::over_warps(atom.clone(), &warps, &permutations).map(|mma| Kind::Mma(Arc::new(mma), fault))
}
