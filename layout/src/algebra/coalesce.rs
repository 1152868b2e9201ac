//! Coalescing and filtering, which give a layout fewer modes.

use super::{ExtraModes, by_mode};
use crate::error::{Result, checked_product};
use crate::leaf::{Axis, Leaf, Leaves};
use crate::{Layout, Tiler, View};

/// Appends `leaf` to coalesced `leaves`. It is dropped if its extent is 1, and merged with the last leaf if it
/// continues that.
#[inline]
pub(super) fn merge_into(leaves: &mut Leaves, leaf: Leaf) -> Result<()> {
    match leaves.last_mut() {
        _ if leaf.extent == 1 => {}
        Some(last) if last.is_continued_by(&leaf) => last.extent = checked_product(last.extent, leaf.extent)?,
        _ => leaves.push(leaf),
    }
    Ok(())
}

#[inline]
pub(super) fn merged<'a>(leaves: impl IntoIterator<Item = &'a Leaf>) -> Result<Leaves> {
    let mut result = Leaves::new();
    for &leaf in leaves {
        merge_into(&mut result, leaf)?;
    }
    Ok(result)
}

/// The coalesced leaves that move the offset.
#[inline]
pub(super) fn filtered(a: &Layout) -> Result<Leaves> {
    merged(a.leaves().iter().filter(|leaf| leaf.stride != 0 || leaf.axis != Axis::NONE))
}

/// The fewest modes for the same function: `coalesce(a)(i) == a(i)` for `i < size(a)`.
///
/// ```
/// # use lanescope_layout::*;
/// let a = Layout::new((2, (1, 6)), (1, (6, 2)))?;
/// assert_eq!(coalesce(&a)?.to_string(), "12:1");
/// assert_eq!(coalesce_by(&a, (1, 1))?.to_string(), "(2,6):(1,2)");
/// # Ok::<(), Error>(())
/// ```
pub fn coalesce<A: View>(a: &A) -> Result<A> {
    coalesce_by(a, 1)
}

/// [`coalesce`] within each mode that has an integer in `profile`. Modes beyond the profile stay as they are.
pub fn coalesce_by<A: View>(a: &A, profile: impl Into<Tiler>) -> Result<A> {
    a.map(|a| by_mode(a, &profile.into(), ExtraModes::Kept, |mode, _| Layout::flat(merged(mode.leaves())?)))
}

/// [`coalesce`] after dropping the leaves of stride 0: `filter(a)` has the offsets of `a`.
///
/// ```
/// # use lanescope_layout::*;
/// assert_eq!(filter(&Layout::new((4, 3, 2), (1, 0, 4))?)?.to_string(), "8:1");
/// # Ok::<(), Error>(())
/// ```
pub fn filter<A: View>(a: &A) -> Result<A> {
    filter_by(a, 1)
}

/// [`filter`] within each mode that has an integer in `profile`. Modes beyond the profile stay as they are.
pub fn filter_by<A: View>(a: &A, profile: impl Into<Tiler>) -> Result<A> {
    a.map(|a| by_mode(a, &profile.into(), ExtraModes::Kept, |mode, _| Layout::flat(filtered(mode)?)))
}
