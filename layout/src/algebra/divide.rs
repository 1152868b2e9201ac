//! Cutting a layout into tiles.

use super::coalesce::merged;
use super::complement::complement_unchecked;
use super::compose::compose;
use super::regroup::{unpack_modes, unzip};
use super::{laws, tile_by_mode};
use crate::error::Result;
use crate::explain::{is_recording, record_step, step, warn_if};
use crate::leaf::Leaves;
use crate::{Coord, Layout, Tiler, View, coalesce, slice};

/// `a` as (tile, rest): `composition(a, (tile, complement(tile)))`. It has the offsets of `a`, each as often.
///
/// A tuple divides mode by mode, and keeps the modes beyond it. A tile need not divide its mode: the rest is rounded
/// up, and the last tile reaches beyond `a`.
///
/// ```
/// # use lanescope_layout::*;
/// let a = Layout::row_major((8, 12))?;
/// assert_eq!(logical_divide(&a, (4, 3))?.to_string(), "((4,2),(3,4)):((12,48),(1,3))");
/// assert_eq!(zipped_divide(&a, (4, 3))?.to_string(), "((4,3),(2,4)):((12,1),(48,3))");
/// assert_eq!(tiled_divide(&a, (4, 3))?.to_string(), "((4,3),2,4):((12,1),48,3)");
/// assert_eq!(flat_divide(&a, (4, 3))?.to_string(), "(4,3,2,4):(12,1,48,3)");
/// # Ok::<(), Error>(())
/// ```
#[inline]
pub fn logical_divide<A: View>(a: &A, tiler: impl Into<Tiler>) -> Result<A> {
    a.map(|a| divide_by_mode(a, &tiler.into()))
}

fn divide_by_mode(a: &Layout, tiler: &Tiler) -> Result<Layout> {
    tile_by_mode(a, tiler, if is_recording() { divide_in_steps } else { divide })
}

fn rest(a: &Layout, tile: &Layout) -> Result<Layout> {
    complement_unchecked(tile, &merged(a.leaves())?)
}

fn divide(a: &Layout, tile: &Layout) -> Result<Layout> {
    let mut both = Leaves::new();
    tile.append_as_mode(&mut both)?;
    rest(a, tile)?.append_as_mode(&mut both)?;
    compose(a, &Layout::checked(both)?)
}

fn divide_in_steps(a: &Layout, tile: &Layout) -> Result<Layout> {
    let shape = coalesce(a)?.shape();
    let rest = step("rest", format_args!("complement({tile}, {shape})"), || rest(a, tile))?;
    warn_if(|| laws::complement(tile).filter(|_| rest.size() * tile.size().min(i64::MAX / rest.size()) < a.size()));
    step("divided", format_args!("composition({a}, make_layout({tile}, {rest}))"), || divide(a, tile))
}

/// The [`logical_divide`] as ((tiles), (rests)).
pub fn zipped_divide<A: View>(a: &A, tiler: impl Into<Tiler>) -> Result<A> {
    let tiler = tiler.into();
    a.map(|a| {
        unzip(
            &record_step("logical", format_args!("logical_divide({a}, {tiler})"), divide_by_mode(a, &tiler)?)?,
            &tiler,
        )
    })
}

/// The [`logical_divide`] as ((tiles), rests…).
pub fn tiled_divide<A: View>(a: &A, tiler: impl Into<Tiler>) -> Result<A> {
    a.map(|a| unpack_modes(&zipped_divide(a, tiler)?, 1))
}

/// The [`logical_divide`] as (tiles…, rests…).
pub fn flat_divide<A: View>(a: &A, tiler: impl Into<Tiler>) -> Result<A> {
    a.map(|a| unpack_modes(&zipped_divide(a, tiler)?, 0))
}

/// The tile at `coordinate`, followed by the modes of the rest that the coordinate keeps or does not reach.
///
/// ```
/// # use lanescope_layout::*;
/// // Block row 2 of a matrix with 100 rows, as tiles along k. Its last rows are beyond the edge.
/// let tiles = local_tile(&Tensor::identity((100, 64))?, (48, 16), (2, ..))?;
/// assert_eq!(tiles.shape(), (48, 16, 4).into());
/// assert_eq!(tiles.coordinate((47, 1, 3))?, (143, 49).into());
/// # Ok::<(), Error>(())
/// ```
pub fn local_tile<A: View>(a: &A, tiler: impl Into<Tiler>, coordinate: impl Into<Coord>) -> Result<A> {
    let (tiled, [tile_rank, rest_rank]) = into_tiles(a, tiler.into())?;
    let coordinate = match coordinate.into() {
        modes @ Coord::Tuple(_) => modes.padded(rest_rank),
        index => index,
    };
    slice(&tiled, (Coord::keep_each(tile_rank), coordinate))
}

/// One thread's element of every tile, where `threads` maps a tile's coordinates to threads.
///
/// ```
/// # use lanescope_layout::*;
/// let part = local_partition(&Tensor::identity((8, 16))?, &Layout::row_major((4, 8))?, 9)?;
/// assert_eq!([part.coordinate((0, 0))?, part.coordinate((1, 1))?], [(1, 1).into(), (5, 9).into()]);
/// # Ok::<(), Error>(())
/// ```
pub fn local_partition<A: View>(a: &A, threads: &Layout, thread: i64) -> Result<A> {
    let (tiled, [_, rest_rank]) = into_tiles(a, threads.extents().into_iter().collect())?;
    let thread_coordinate = Coord::from_iter(threads.coordinate_of(thread)?);
    super::slice_for_thread(&tiled, &(thread_coordinate, Coord::keep_each(rest_rank)).into())
}

/// The zipped divide of `a`, with the ranks of its tile mode and its rest mode.
fn into_tiles<A: View>(a: &A, tiler: Tiler) -> Result<(A, [usize; 2])> {
    let tiled = a.map(|a| step("tiled", format_args!("zipped_divide({a}, {tiler})"), || zipped_divide(a, &tiler)))?;
    let ranks = [tiled.inner().mode(0)?.rank(), tiled.inner().mode(1)?.rank()];
    Ok((tiled, ranks))
}
