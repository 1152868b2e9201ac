//! Building layouts and tuples, looking at them, and regrouping their modes.

use super::{Arguments, Engine, Function, Kind, function, wrap};
use crate::atom::Major;
use crate::calc::operators::{pair, ungrouped};
use crate::error::{Result, refuse};
use crate::explain::warn_if;
use crate::leaf::{Axis, Leaf};
use crate::limits::check_count;
use crate::view::ViewParts;
use crate::*;

#[rustfmt::skip]
pub(super) const BUILDING: &[Function] = &[
    function("make_layout Layout", "shape, [stride…]",
        "a layout: compact by default, or by LayoutLeft or LayoutRight; from layouts, their tuple", make_layout),
    function("make_ordered_layout", "shape, order", "compact, with its modes by rising order", |args| wrap(
        match args.values[1] {
            Kind::Major(Major::Col) => Layout::column_major(args.ints(0)?),
            Kind::Major(Major::Row) => Layout::row_major(args.ints(0)?),
            _ => Layout::ordered(args.ints(0)?, args.ints(1)?),
        })),
    function("make_identity_layout", "shape", "each coordinate → itself",
        |args| wrap(Layout::identity(&args.ints(0)?, 0))),
    function("make_shape make_stride make_coord make_tile make_step make_tuple Shape Stride Coord Tile Step tuple",
        "item…", "a tuple", |args| Kind::tuple(args.values.into())),
    function("repeat", "item, rank", "a tuple of that rank; of one item, the item", |args| match args.natural(1)? {
        1 => Ok(args.values[0].clone()),
        rank => check_count(rank).and_then(|()| Kind::tuple(vec![args.values[0].clone(); rank])),
    }),
    function("Int C Bool bool_constant", "n", "an integer",
        |args| wrap(args.get(0, "an integer", |value| ungrouped(value).int()))),
    function("E", "mode…", "the coordinate stride of one step in that mode",
        |args| args.path(0)?.into_iter().try_rfold(Axis::NONE, Axis::inside).map(|axis| Kind::Scaled(1, axis))),
    function("ScaledBasis", "n, mode…", "that of n steps", |args| {
        Ok(Kind::Scaled(args.int(0)?, args.path(1)?.into_iter().try_rfold(Axis::NONE, Axis::inside)?))
    }),
    function("Sw Swizzle make_swizzle", "B, M, [S]", "a swizzle", |args| {
        let shift = args.natural(if args.has(2) { 2 } else { 0 })?;
        Swizzle::new(args.natural(0)?, args.natural(1)?, shift).map(Kind::Swizzle)
    }),
];

#[rustfmt::skip]
pub(super) const LOOKING: &[Function] = &[
    function("size size_v thr_size", "A, [mode…]", "the number of coordinates, or of threads",
        |args| wrap(Ok(args.domain()?.size()))),
    function("cosize cosize_v", "A, [mode…]", "1 + Σ (extent − 1)·|stride|", |args| wrap(args.domain()?.cosize())),
    function("rank rank_v len tuple_size tuple_size_v", "A, [mode…]", "the number of modes", |args| wrap(Ok(
        match &args.values[0] {
            tuple @ Kind::Tuple(_) => modes(&descend(tuple, &args.path(1)?)?)?.len(),
            _ => args.domain()?.rank(),
        } as i64))),
    function("depth depth_v", "A, [mode…]", "how deep the modes are nested",
        |args| wrap(Ok(args.domain()?.depth() as i64))),
    function("shape", "A, [mode…]", "the extents", |args| wrap(Ok(args.domain()?.shape()))),
    function("stride", "A, [mode…]", "the strides", |args| {
        let view = args.view(0)?;
        let layout = view.layout.as_plain().map_or_else(|| args.plain(0), Ok)?;
        Ok(strides(&layout.descend(args.path(1)?)?))
    }),
    function("product", "A", "the size", |args| wrap(Ok(args.domain()?.size()))),
    function("product_each", "A", "the size of each mode",
        |args| wrap(Ok(IntTuple::from_iter(args.domain()?.extents())))),
    function("get tensor", "A, [mode…]", "one mode, or a mode of that", |args| match &args.values[0] {
        tuple @ (Kind::Tuple(_) | Kind::Int(_) | Kind::Pointer(..)) => descend(tuple, &args.path(1)?),
        Kind::Several(items) => Ok(items[index(items.len(), args.natural(1)?)?].clone()),
        _ => wrap(args.view(0)?.map(|a| a.descend(args.path(1)?))),
    }),
    function("layout", "A, [mode…]", "the same, of a tensor's layout", |args| {
        let view = args.view(0)?.map(|a| a.descend(args.path(1)?))?;
        if view.storage.has_origin() { wrap(Ok(view.layout)) } else { wrap(Ok(view)) }
    }),
    function("get_nonswizzle_portion layout_b outer", "A", "A without its swizzle",
        |args| wrap(Ok(args.swizzled(0)?.inner().clone()))),
    function("get_swizzle_portion layout_a inner", "A", "the swizzle of A",
        |args| swizzle_of(&args.view(0)?).map(Kind::Swizzle)),
    function("crd2idx", "A, c", "A at the coordinate c", element),
    function("get_flat_coord", "A, offset", "the coordinate that has this offset",
        |args| wrap(args.plain(0)?.coordinate_of(args.int(1)?).map(IntTuple::from_iter))),
    function("slice slice_", "A, c", "the modes where c has _", slice_modes),
    function("dice", "A, c", "the modes where c has no _; as in C++, c may come first", |args| {
        let is_first = args.values[1].view().is_some() || has_gap(&args.values[0]);
        dice(&args.values[usize::from(is_first)], &args.coord(usize::from(!is_first))?)
    }),
    function("print print_layout print_tensor print_latex printf const_expr declval remove_cvref_t remove_cv_t decay_t",
        "A", "A itself", |args| Ok(args.values[0].clone())),
];

#[rustfmt::skip]
pub(super) const REGROUPING: &[Function] = &[
    function("flatten", "A", "the leaves", |args| match &args.values[0] {
        tuple @ Kind::Tuple(_) => Kind::tuple(leaves(tuple)),
        _ => wrap(flatten(&args.view(0)?)),
    }),
    function("group group_modes", "A, b, [e]", "modes b to e − 1 wrapped into one", |args| {
        let range = range(args)?;
        match &args.values[0] {
            Kind::Tuple(_) => rearranged(args, |modes| {
                let grouped = Kind::tuple(modes.drain(range.clone()).collect())?;
                modes.insert(range.start, grouped);
                Ok(())
            }),
            _ => wrap(group(&args.view(0)?, range)),
        }
    }),
    function("take", "A, b, e", "modes b to e − 1", |args| {
        let range = range(args)?;
        rearranged(args, |modes| { *modes = modes[range].into(); Ok(()) })
    }),
    function("select", "A, mode…", "the tuple of these modes", |args| rearranged(args, |modes| {
        *modes = args.path(1)?.into_iter().map(|i| Ok(modes[index(modes.len(), i)?].clone())).collect::<Result<_>>()?;
        Ok(())
    })),
    function("append prepend", "A, [item], [rank]", "A with one more mode, or with as many as give it that rank",
        extend),
    function("replace", "A, item, mode", "A with another mode in that place", |args| rearranged(args, |modes| {
        let at = index(modes.len(), args.natural(2)?)?;
        modes[at] = args.values[1].clone();
        Ok(())
    })),
    function("insert", "A, item, mode", "A with one more mode in that place", |args| rearranged(args, |modes| {
        modes.insert(index(modes.len() + 1, args.natural(2)?)?, args.values[1].clone());
        Ok(())
    })),
    function("remove", "A, mode", "A without that mode", |args| rearranged(args, |modes| {
        modes.remove(index(modes.len(), args.natural(1)?)?);
        Ok(())
    })),
    function("reverse", "A", "the modes backwards", |args| rearranged(args, |modes| { modes.reverse(); Ok(()) })),
    function("zip", "A", "the two outer levels transposed", |args| wrap(zip(&args.view(0)?))),
    function("coalesce", "A, [profile]", "the fewest modes for the same function",
        |args| wrap(coalesce_by(&args.view(0)?, if args.has(1) { args.tiler(1)? } else { 1.into() }))),
    function("filter", "A, [profile]", "coalesce without the leaves of stride 0",
        |args| wrap(filter_by(&args.view(0)?, if args.has(1) { args.tiler(1)? } else { 1.into() }))),
    function("filter_zeros", "A", "A with extent 1 where the stride is 0",
        |args| wrap(args.view(0)?.map(filter_zeros))),
];

fn make_layout(args: &Arguments) -> Result<Kind> {
    wrap(match args.values {
        [Kind::View(_), ..] => Layout::try_from_modes((0..args.values.len()).map(|i| args.plain(i).cloned())),
        [_] | [_, Kind::Major(Major::Col) | Kind::Keep] => Layout::column_major(args.ints(0)?),
        [_, Kind::Major(Major::Row)] => Layout::row_major(args.ints(0)?),
        [shape, stride] => pair(shape, stride),
        _ => refuse!(Invalid, "it takes a shape and a stride, or only layouts"),
    })
}

/// The swizzle as CuTe has it, which for a plain layout is `Sw<0,4,3>`.
pub(super) fn swizzle_of(view: &Tensor<Engine>) -> Result<Swizzle> {
    match view.storage {
        Engine::Swizzling { swizzle, .. } => Ok(swizzle),
        _ if view.layout.as_plain().is_some() => Swizzle::new(0, 4, 3),
        _ => Ok(view.layout.swizzle()),
    }
}

pub(super) fn filter_zeros(a: &Layout) -> Result<Layout> {
    a.map_leaves(|leaf| Ok(if leaf.stride == 0 { Leaf::UNIT } else { leaf }))
}

fn strides(layout: &Layout) -> Kind {
    match layout.leaves() {
        _ if layout.is_tuple() => Kind::Tuple(layout.modes().map(|mode| strides(&mode)).collect()),
        [leaf] if leaf.axis != Axis::NONE => Kind::Scaled(leaf.stride, leaf.axis),
        _ => layout.stride().into(),
    }
}

fn leaves(value: &Kind) -> Vec<Kind> {
    if let Kind::Tuple(items) = value { items.iter().flat_map(leaves).collect() } else { vec![value.clone()] }
}

fn has_gap(value: &Kind) -> bool {
    leaves(value).iter().any(|leaf| matches!(leaf, Kind::Keep))
}

/// The items of a tuple, or the modes of a layout without its swizzle.
fn modes(value: &Kind) -> Result<Vec<Kind>> {
    Ok(match (value, value.view()) {
        (Kind::Tuple(items), _) => items.clone(),
        (Kind::Int(_) | Kind::Scaled(..) | Kind::Keep, _) => vec![value.clone()],
        (_, Some(view)) => view.layout.inner().modes().map(Kind::from).collect(),
        _ => refuse!(Invalid, "{} has no modes", value.noun()),
    })
}

fn index(count: usize, i: usize) -> Result<usize> {
    if i >= count {
        refuse!(Invalid, "it has rank {count}, so it has no mode {i}");
    }
    Ok(i)
}

fn descend(value: &Kind, path: &[usize]) -> Result<Kind> {
    path.iter().try_fold(value.clone(), |value, &i| {
        let mut modes = modes(&value)?;
        Ok(modes.swap_remove(index(modes.len(), i)?))
    })
}

/// The modes from argument 1 up to argument 2. An end of −1 is the rank.
fn range(args: &Arguments) -> Result<std::ops::Range<usize>> {
    let rank = modes(&args.values[0])?.len();
    let range = args.natural(1)?..if !args.has(2) || args.int(2)? == -1 { rank } else { args.natural(2)? };
    if range.start > range.end || range.end > rank {
        refuse!(Invalid, "{} has rank {rank}, so it has no modes {range:?}", args.values[0]);
    }
    Ok(range)
}

/// A value like `original`, with other modes.
fn rebuilt(original: &Kind, modes: Vec<Kind>) -> Result<Kind> {
    let Some(view) = original.view() else { return Kind::tuple(modes) };
    let layout = |mode: &Kind| match mode.plain() {
        Some(layout) => Ok(layout.clone()),
        None => refuse!(Invalid, "a mode of a layout must be a layout without a swizzle, and not {}", mode.noun()),
    };
    wrap(view.for_algebra().map(|_| Layout::try_from_modes(modes.iter().map(layout))))
}

/// Argument 0, a tuple or a layout, after a change to the list of its modes.
fn rearranged(args: &Arguments, change: impl FnOnce(&mut Vec<Kind>) -> Result<()>) -> Result<Kind> {
    let mut modes = modes(&args.values[0])?;
    change(&mut modes)?;
    rebuilt(&args.values[0], modes)
}

fn extend(args: &Arguments) -> Result<Kind> {
    let has_item = args.values.len() - args.templates.min(1) > 1;
    let item = if has_item { args.values[1].clone() } else { Layout::leaf(1, 0)?.into() };
    let rank = modes(&args.values[0])?.len();
    let wanted = args.optional(1 + usize::from(has_item), Arguments::natural)?.unwrap_or(rank + 1);
    check_count(wanted)?;
    if wanted <= rank {
        return index(wanted + 1, rank).map(|_| args.values[0].clone());
    }
    rearranged(args, |modes| {
        modes.resize(wanted, item);
        if args.name == "prepend" {
            modes.rotate_left(rank);
        }
        Ok(())
    })
}

/// The modes of a value where a coordinate has `_`, or else those where it has none.
fn selected(value: &Kind, coordinate: &Coord, keeps_gaps: bool, found: &mut Vec<Kind>) -> Result<()> {
    let Coord::Tuple(parts) = coordinate else {
        found.extend(((*coordinate == Coord::Keep) == keeps_gaps).then(|| value.clone()));
        return Ok(());
    };
    let modes = modes(value)?;
    if modes.len() != parts.len() {
        refuse!(Invalid, "{value} and {coordinate} differ in rank");
    }
    modes.iter().zip(parts).try_for_each(|(mode, part)| selected(mode, part, keeps_gaps, found))
}

pub(super) fn dice(value: &Kind, projection: &Coord) -> Result<Kind> {
    let mut found = Vec::new();
    selected(value, projection, false, &mut found)?;
    rebuilt(value, found)
}

/// CuTe evaluates and slices a layout that waits for a pointer as if its swizzle were one of elements.
fn as_evaluated(view: Tensor<Engine>) -> Tensor<Engine> {
    let Engine::Swizzling { swizzle, bits, address: None } = view.storage else { return view };
    let text = || {
        format!(
            "without a pointer CuTe applies {swizzle} to the offsets of elements, where a tensor applies it to bytes"
        )
    };
    warn_if(|| (bits != 8 && swizzle.bits() > 0).then(text));
    Tensor::new(Engine::None, 0, SwizzledLayout::new(swizzle, 0, view.layout.layout))
}

fn element(args: &Arguments) -> Result<Kind> {
    let is_first = args.values[0].view().is_none() && args.values[1].view().is_some();
    let view = as_evaluated(args.view(is_first.into())?);
    let at = view.coordinate(args.ints((!is_first).into())?)?;
    match (&view.storage, &at) {
        (Engine::Descriptors(format, first), &IntTuple::Int(offset)) => {
            Kind::descriptor(format.encode(*first).wrapping_add_signed(offset))
        }
        (&Engine::Swizzling { swizzle, bits, address: Some(start) }, _) => {
            let address = swizzle.apply(view.storage.address(&at).unwrap_or(start) as i64);
            wrap(Ok((i128::from(address.wrapping_sub(start as i64)) * 8 / i128::from(bits)) as i64))
        }
        _ => wrap(Ok(at)),
    }
}

fn slice_modes(args: &Arguments) -> Result<Kind> {
    let is_first = args.values[1].view().is_some() || has_gap(&args.values[0]);
    let coordinate = args.coord((!is_first).into())?;
    if let tuple @ Kind::Tuple(_) = &args.values[usize::from(is_first)] {
        let mut found = Vec::new();
        return selected(tuple, &coordinate, true, &mut found).and_then(|()| Kind::tuple(found));
    }
    wrap(slice(&as_evaluated(args.view(is_first.into())?), coordinate))
}
