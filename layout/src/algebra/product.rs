//! Repeating a layout.

use super::complement::complement_unchecked;
use super::compose::compose;
use super::regroup::{padded, unpack_modes, unzip};
use super::tile_by_mode;
use crate::error::{Result, checked_product, refuse};
use crate::explain::{record_step, step};
use crate::leaf::Leaf;
use crate::{AnyLayout, IntTuple, Layout, Tiler, zip};

/// Where the copies of `a` start, if they are arranged as the elements of `b` are.
fn repetition(a: &Layout, b: &Layout) -> Result<Layout> {
    let target = checked_product(a.size(), b.cosize()?)?;
    let starts =
        step("places", format_args!("complement({a}, {target})"), || complement_unchecked(a, &[Leaf::new(target, 1)]))?;
    step("repetition", format_args!("composition({starts}, {b})"), || compose(&starts, b))
}

/// (`a`, its repetition): a copy of `a` for each element of the tiler. If both are injective, no two copies meet.
///
/// A tuple multiplies mode by mode, and keeps the modes beyond it.
///
/// ```
/// # use lanescope_layout::*;
/// let a = Layout::new((2, 2), (4, 1))?;
/// assert_eq!(logical_product(&a, 6)?.to_string(), "((2,2),(2,3)):((4,1),(2,8))");
/// assert_eq!(tiled_product(&a, 6)?.to_string(), "((2,2),2,3):((4,1),2,8)");
/// # Ok::<(), Error>(())
/// ```
pub fn logical_product<A: AnyLayout>(a: &A, tiler: impl Into<Tiler>) -> Result<A> {
    a.map(|a| tile_by_mode(a, &tiler.into(), |a, b| Layout::from_modes([a.clone(), repetition(a, b)?])))
}

/// The [`logical_product`] as ((modes of `a`), (repetitions)).
pub fn zipped_product<A: AnyLayout>(a: &A, tiler: impl Into<Tiler>) -> Result<A> {
    let tiler = tiler.into();
    a.map(|a| {
        unzip(
            &record_step("logical", format_args!("logical_product({a}, {tiler})"), logical_product(a, &tiler)?)?,
            &tiler,
        )
    })
}

/// The [`logical_product`] as ((modes of `a`), repetitions…).
pub fn tiled_product<A: AnyLayout>(a: &A, tiler: impl Into<Tiler>) -> Result<A> {
    a.map(|a| unpack_modes(&zipped_product(a, tiler)?, 1))
}

/// The [`logical_product`] as (modes of `a`…, repetitions…).
pub fn flat_product<A: AnyLayout>(a: &A, tiler: impl Into<Tiler>) -> Result<A> {
    a.map(|a| unpack_modes(&zipped_product(a, tiler)?, 0))
}

/// `a` and its repetition by `b`, both at the higher of the two ranks.
fn block_and_repetition(a: &Layout, b: &Layout) -> Result<[Layout; 2]> {
    let rank = a.rank().max(b.rank());
    let block = padded(a, rank)?;
    repetition(&block, &padded(b, rank)?).map(|repetition| [block, repetition])
}

/// Copies of `a` as whole blocks, arranged by `b`: each mode is (block, repetition).
///
/// ```
/// # use lanescope_layout::*;
/// let (a, b) = (Layout::column_major((2, 2))?, Layout::row_major((3, 4))?);
/// assert_eq!(blocked_product(&a, &b)?.to_string(), "((2,3),(2,4)):((1,16),(2,4))");
/// assert_eq!(raked_product(&a, &b)?.to_string(), "((3,2),(4,2)):((16,1),(4,2))");
/// # Ok::<(), Error>(())
/// ```
pub fn blocked_product<A: AnyLayout>(a: &A, b: &Layout) -> Result<A> {
    a.map(|a| zip(&Layout::from_modes(block_and_repetition(a, b)?)?))
}

/// Copies of `a` that are interleaved: each mode is (repetition, block).
pub fn raked_product<A: AnyLayout>(a: &A, b: &Layout) -> Result<A> {
    a.map(|a| zip(&Layout::from_modes(block_and_repetition(a, b)?.into_iter().rev())?))
}

/// Blocks of `a` that fill `shape`, repeated along the first mode first.
///
/// ```
/// # use lanescope_layout::*;
/// let atom: SwizzledLayout = "Sw<3,3,3> o 0 o (8,64):(64,1)".parse()?;
/// assert_eq!(tile_to_shape(&atom, (32, 128))?.to_string(), "Sw<3,3,3> o 0 o ((8,4),(64,2)):((64,512),(1,2048))");
/// # Ok::<(), Error>(())
/// ```
pub fn tile_to_shape<A: AnyLayout>(a: &A, shape: impl Into<IntTuple>) -> Result<A> {
    tile_to_shape_ordered(a, shape, 0)
}

/// [`tile_to_shape`], where the mode with the smallest entry of `order` is repeated first.
pub fn tile_to_shape_ordered<A: AnyLayout>(a: &A, shape: impl Into<IntTuple>, order: impl Into<IntTuple>) -> Result<A> {
    let shape = shape.into();
    let order = order.into();
    let target = Layout::column_major(&shape)?;
    if a.inner().rank() > target.rank() {
        refuse!(Invalid, "the block {} has more modes than the shape {shape}", a.inner());
    }
    let count = |(i, (whole, block)): (usize, (i64, i64))| match whole % block {
        0 => Ok(whole / block),
        _ => refuse!(Indivisible, "in mode {i}: the block's {block} elements do not divide the shape's {whole}"),
    };
    let extents = target.extents().into_iter().zip(padded(a.inner(), target.rank())?.extents());
    let counts = extents.enumerate().map(count).collect::<Result<IntTuple>>()?;
    let blocks =
        step("blocks", format_args!("make_ordered_layout({counts}, {order})"), || Layout::ordered(&counts, &order))?;
    blocked_product(a, &blocks)
}
