//! The offsets that a layout leaves out.

use super::coalesce::{filtered, merge_into};
use super::laws;
use crate::error::{Result, ceil_div, checked_product, refuse};
use crate::explain::warn_if;
use crate::leaf::{Leaf, Leaves};
use crate::{IntTuple, Layout};

/// The ordered layout that fills the gaps of `a`: together, `(a, complement(a))` reach each offset below their size
/// once.
///
/// Like CuTe, it rounds a gap down where the strides of `a` do not divide, and then some offsets stay out of reach.
///
/// ```
/// # use lanescope_layout::*;
/// let a = Layout::new((2, 2), (1, 6))?;
/// assert_eq!(complement(&a)?.to_string(), "3:2");
/// assert_eq!(complement_to(&a, 24)?.to_string(), "(3,2):(2,12)");
/// # Ok::<(), Error>(())
/// ```
pub fn complement(a: &Layout) -> Result<Layout> {
    complement_to(a, a.cosize()?)
}

/// The [`complement`], continued until the two reach at least `target` offsets. A shape is rounded up mode by mode.
pub fn complement_to(a: &Layout, target: impl Into<IntTuple>) -> Result<Layout> {
    let target = Layout::column_major(target)?;
    warn_if(|| laws::complement(a));
    complement_unchecked(a, target.leaves())
}

/// The leaves of `a` that move the offset, by rising stride.
#[inline]
pub(super) fn ascending(a: &Layout) -> Result<Leaves> {
    a.reject_coordinate_strides()?;
    let mut leaves = filtered(a)?;
    leaves.sort_by_key(|leaf| leaf.stride);
    Ok(leaves)
}

/// The complement of `a`, without a check of its law. Only the extents of `target` count.
pub(super) fn complement_unchecked(a: &Layout, target: &[Leaf]) -> Result<Layout> {
    let mut gaps = Leaves::new();
    let mut covered = 1;
    for leaf in &ascending(a)? {
        if leaf.stride < 0 {
            refuse!(Invalid, "{a} has no complement: its mode {leaf} has a negative stride");
        }
        if leaf.stride < covered {
            refuse!(
                Indivisible,
                "{a} has no complement: its mode {leaf} starts within the {covered} offsets of other modes"
            );
        }
        merge_into(&mut gaps, Leaf::new(leaf.stride / covered, covered))?;
        covered = checked_product(leaf.stride, leaf.extent)?;
    }
    let mut repeats = 1;
    let mut divisor = covered;
    for &Leaf { extent, .. } in target {
        repeats *= ceil_div(extent, divisor);
        divisor = ceil_div(divisor, extent);
    }
    merge_into(&mut gaps, Leaf::new(repeats, covered))?;
    Layout::flat(gaps)
}
