//! Compositions, inverses, divides, products and casts.

use super::{Arguments, Engine, Function, Kind, function, wrap};
use crate::atom::Major;
use crate::error::{Result, refuse};
use crate::*;

#[rustfmt::skip]
pub(super) const ALGEBRA: &[Function] = &[
    function("composition ComposedLayout make_composed_layout", "A, T, [B]",
        "A after T; A may be a swizzle, and then T an offset before B", compose),
    function("compose", "A, T…", "A after T, or after the tuple of several", |args| match args.values {
        [_, _] => compose(args),
        _ => {
            let tiler: Result<Tiler> = (1..args.values.len()).map(|i| args.tiler(i)).collect();
            wrap(composition(&args.view(0)?, tiler?))
        }
    }),
    function("with_shape", "A, extent…", "A after the compact layout of that shape", |args| {
        let shape = if args.has(2) { (1..args.values.len()).map(|i| args.ints(i)).collect() } else { args.ints(1) };
        wrap(composition(&args.view(0)?, Layout::column_major(shape?)?))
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
        |args| args.keeping_swizzle(|a| logical_product(a, args.tiler(1)?))),
    function("zipped_product", "A, T", "((modes of A), (repetitions))",
        |args| args.keeping_swizzle(|a| zipped_product(a, args.tiler(1)?))),
    function("tiled_product", "A, T", "((modes of A), repetitions…)",
        |args| args.keeping_swizzle(|a| tiled_product(a, args.tiler(1)?))),
    function("flat_product", "A, T", "(modes of A…, repetitions…)",
        |args| args.keeping_swizzle(|a| flat_product(a, args.tiler(1)?))),
    function("blocked_product", "A, B", "(block, repetition) in each mode",
        |args| args.keeping_swizzle(|a| blocked_product(a, args.plain(1)?))),
    function("raked_product", "A, B", "(repetition, block) in each mode",
        |args| args.keeping_swizzle(|a| raked_product(a, args.plain(1)?))),
    function("tile_to_shape", "A, shape, [order]", "A repeated to fill the shape", fill_shape),
    function("upcast", "A, n", "A in elements n times as wide",
        |args| cast(args, true)),
    function("downcast", "A, n", "A in elements n times as narrow",
        |args| cast(args, false)),
    function("max_common_vector", "A, B", "how many elements from 0 are contiguous in both",
        |args| wrap(max_common_vector(&args.view(0)?, &args.view(1)?))),
];

fn compose(args: &Arguments) -> Result<Kind> {
    match *args.values {
        [Kind::Swizzle(swizzle), _] => wrap(Ok(SwizzledLayout::new(swizzle, 0, args.plain(1)?.clone()))),
        [Kind::Swizzle(swizzle), Kind::Pointer(Engine::Typed(bits), _), _] => {
            wrap(Ok(Tensor::new(Engine::swizzling(swizzle, bits, None)?, 0, args.plain(2)?.clone())))
        }
        [Kind::Swizzle(swizzle), _, _] => wrap(Ok(SwizzledLayout::new(swizzle, args.int(1)?, args.plain(2)?.clone()))),
        [_, _] => wrap(composition(&args.view(0)?, args.tiler(1)?)),
        _ => refuse!(Invalid, "of three parts, the first must be a swizzle"),
    }
}

/// A layout that waits for a pointer keeps its swizzle of bytes, and changes the width of its elements.
fn cast(args: &Arguments, is_up: bool) -> Result<Kind> {
    let view = args.view(0)?;
    let factor = args.int(1)?;
    let layout = if is_up { upcast(&view.layout, factor) } else { downcast(&view.layout, factor) }?;
    let Engine::Swizzling { swizzle, bits, .. } = view.storage else { return wrap(Ok(layout)) };
    let bits = if is_up { i64::from(bits).saturating_mul(factor) } else { i64::from(bits) / factor };
    wrap(Ok(Tensor::new(Engine::swizzling(swizzle, bits.try_into().unwrap_or(0), None)?, 0, layout)))
}

/// The order in which the modes of a shape are filled, from argument 2.
pub(super) fn order(args: &Arguments, shape: &IntTuple) -> Result<IntTuple> {
    match args.values.get(2) {
        None | Some(Kind::Major(Major::Col)) => Ok(0.into()),
        Some(Kind::Major(Major::Row)) => Ok((0..shape.modes().len() as i64).rev().collect()),
        Some(_) => args.ints(2),
    }
}

fn fill_shape(args: &Arguments) -> Result<Kind> {
    let shape = args.ints(1)?;
    let order = order(args, &shape)?;
    args.keeping_swizzle(|a| tile_to_shape_ordered(a, shape, order))
}
