//! Operations on layouts. Each gives the answer of CuTe (CUTLASS 4.2), mode for mode.

mod cast;
mod coalesce;
mod complement;
mod compose;
mod divide;
mod inverse;
mod laws;
mod product;
mod regroup;
mod slice;

pub(crate) use cast::widen;
pub use cast::{downcast, recast, upcast};
pub use coalesce::{coalesce, coalesce_by, filter, filter_by};
pub use complement::{complement, complement_to};
pub use compose::composition;
pub use divide::{flat_divide, local_partition, local_tile, logical_divide, tiled_divide, zipped_divide};
pub use inverse::{left_inverse, max_common_vector, right_inverse};
pub use product::{
    blocked_product, flat_product, logical_product, raked_product, tile_to_shape, tile_to_shape_ordered, tiled_product,
    zipped_product,
};
pub(crate) use regroup::padded;
pub use regroup::{flatten, group, zip};
pub use slice::slice;
pub(crate) use slice::slice_for_thread;

use crate::error::{Result, refuse};
use crate::leaf::Leaves;
use crate::limits::check_depth;
use crate::{Layout, Tiler};

/// What becomes of the modes that a tuple of tilers does not reach.
#[derive(Clone, Copy, PartialEq)]
enum ExtraModes {
    Kept,
    Dropped,
}

/// Follows the tuples of `tiler` into `a`, and applies `apply` where they end.
#[inline]
fn by_mode(
    a: &Layout,
    tiler: &Tiler,
    extra_modes: ExtraModes,
    apply: impl Fn(&Layout, &Tiler) -> Result<Layout>,
) -> Result<Layout> {
    match tiler {
        Tiler::Tuple(tilers) => each_mode(a, tilers, extra_modes, &apply, 1),
        _ => apply(a, tiler),
    }
}

fn each_mode(
    a: &Layout,
    tilers: &[Tiler],
    extra_modes: ExtraModes,
    apply: &impl Fn(&Layout, &Tiler) -> Result<Layout>,
    depth: usize,
) -> Result<Layout> {
    check_depth(depth)?;
    if tilers.len() > a.rank() {
        refuse!(
            Invalid,
            "the tuple {} has {} modes, but {a} has only {}",
            Tiler::from_iter(tilers),
            tilers.len(),
            a.rank()
        );
    }
    let mut leaves = Leaves::new();
    for (i, mode) in a.modes().enumerate() {
        let changed = match tilers.get(i) {
            Some(Tiler::Tuple(inner)) => each_mode(&mode, inner, extra_modes, apply, depth + 1),
            Some(tiler) => apply(&mode, tiler),
            None if extra_modes == ExtraModes::Kept => Ok(mode),
            None => break,
        };
        match changed {
            Ok(mode) => mode.append_as_mode(&mut leaves)?,
            Err(error) => return Err(error.within(format_args!("in mode {i}"))),
        }
    }
    Layout::checked(leaves)
}

/// Applies a divide or a product mode by mode. An integer tiler stands for the compact layout of that size.
#[inline]
fn tile_by_mode(a: &Layout, tiler: &Tiler, apply: impl Fn(&Layout, &Layout) -> Result<Layout>) -> Result<Layout> {
    by_mode(a, tiler, ExtraModes::Kept, |mode, tiler| match tiler {
        Tiler::Layout(tile) => apply(mode, tile),
        &Tiler::Int(extent) => apply(mode, &Layout::column_major(extent)?),
        _ => Ok(mode.clone()),
    })
}
