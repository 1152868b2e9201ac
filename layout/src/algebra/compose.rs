//! Composition, on which everything else is built.
//!
//! To compose `(6,2):(8,2)` with the leaf `4:3` is to take every third of its elements until there are four:
//!
//! ```text
//! leaf of A   step in it   gives   so far         still wanted
//! 6:8                  3       2   2:24           2, at a step of 3/6, rounded up
//! 2:2                  1       2   (2,2):(24,2)
//! ```

use super::coalesce::merge_into;
use super::{ExtraModes, by_mode, laws};
use crate::error::{Result, ceil_div, checked_product, refuse};
use crate::explain::warn_if;
use crate::leaf::{Axis, Leaf, Leaves};
use crate::{Layout, Tiler, View};

/// `a` after `tiler`: `composition(a, b)(i) == a(b(i))`, with the modes of `b`.
///
/// A tuple applies mode by mode, and drops the modes of `a` beyond it. The last leaf of `a` has no bound.
///
/// Like CuTe, it composes with each leaf of `b` separately, and accepts a stride that is smaller than an extent of `a`
/// without dividing it. The law holds where the strides divide and the leaves of `b` do not overlap. Elsewhere
/// [`explain`](crate::explain()) warns.
///
/// ```
/// # use lanescope_layout::*;
/// let a = Layout::new((6, 2), (8, 2))?;
/// assert_eq!(composition(&a, Layout::new((4, 3), (3, 1))?)?.to_string(), "((2,2),3):((24,2),8)");
/// assert_eq!(composition(&a, (3, ..))?.to_string(), "(3,2):(8,2)");
/// # Ok::<(), Error>(())
/// ```
#[inline]
pub fn composition<A: View>(a: &A, tiler: impl Into<Tiler>) -> Result<A> {
    a.map(|a| compose_by_mode(a, &tiler.into()))
}

fn compose_by_mode(a: &Layout, tiler: &Tiler) -> Result<Layout> {
    by_mode(a, tiler, ExtraModes::Dropped, |mode, tiler| match tiler {
        Tiler::Layout(b) => compose(mode, b),
        &Tiler::Int(extent) => compose(mode, &Layout::leaf(extent, 1)?),
        _ => Ok(mode.clone()),
    })
}

#[inline]
pub(super) fn compose(a: &Layout, b: &Layout) -> Result<Layout> {
    compose_unchecked(a, b).inspect(|result| warn_if(|| laws::composition(a, b, result)))
}

/// Composes without checking the law, for callers that have a law of their own.
pub(super) fn compose_unchecked(a: &Layout, b: &Layout) -> Result<Layout> {
    let mut a_leaves = Leaves::new();
    let mut result = Leaves::new();
    coalesce_unbounded(a, &mut a_leaves)?;
    for leaf in b.leaves() {
        let first = result.len();
        if leaf.axis == Axis::NONE {
            compose_leaf(&a_leaves, leaf, &mut result)?;
        } else {
            let mut mode = Leaves::new();
            coalesce_unbounded(&a.descend(leaf.axis.path())?, &mut mode)?;
            compose_leaf(&mode, leaf, &mut result)?;
        }
        // The new leaves take the place of `leaf` in the nesting. Several of them form a tuple.
        let taken = &mut result[first..];
        let depth = leaf.depth + u8::from(taken.len() > 1);
        for new_leaf in taken.iter_mut() {
            new_leaf.depth = depth;
            new_leaf.common_depth = depth;
        }
        taken[0].common_depth = leaf.common_depth;
    }
    Layout::checked(result)
}

/// Coalesces `a` as a function of all integers: the last leaf stays, even if its extent is 1.
#[inline]
fn coalesce_unbounded(a: &Layout, leaves: &mut Leaves) -> Result<()> {
    let (last, inner) = a.leaves().split_last().unwrap_or((&Leaf::UNIT, &[]));
    for &leaf in inner {
        merge_into(leaves, leaf)?;
    }
    if !leaves.last().is_some_and(|before| before.is_continued_by(last)) {
        leaves.push(*last);
    }
    Ok(())
}

/// Takes every `b.stride`-th element of `a`, until there are `b.extent` of them. It adds at least one leaf.
#[inline]
fn compose_leaf(a: &[Leaf], b: &Leaf, taken: &mut Leaves) -> Result<()> {
    let Some((last, inner)) = a.split_last().filter(|_| b.stride != 0) else {
        taken.push(Leaf::new(b.extent, 0));
        return Ok(());
    };
    let part = |source: &Leaf, extent, step: i64| {
        let stride = checked_product(step * b.stride.signum(), source.stride)?;
        Ok(Leaf { extent, stride, is_dynamic: source.is_dynamic || b.is_dynamic && stride != 0, ..*source })
    };
    let mut remaining = b.extent;
    let mut step = b.stride.abs();
    for leaf in inner {
        if step >= leaf.extent {
            // CuTe's divisibility check accepts every negative stride.
            if b.stride > 0 && step % leaf.extent != 0 {
                refuse!(
                    Indivisible,
                    "cannot take {b} from the mode {leaf}: a step of {step} is more than its extent, and no multiple \
                     of it"
                );
            }
            step = ceil_div(step, leaf.extent);
        } else {
            let count = ceil_div(leaf.extent, step).min(remaining);
            if remaining % count != 0 {
                refuse!(
                    Indivisible,
                    "cannot take {b} from the mode {leaf}: it gives {count} elements, which do not divide the \
                     {remaining} wanted"
                );
            }
            if count > 1 {
                taken.push(part(leaf, count, step)?);
            }
            remaining /= count;
            step = 1;
        }
    }
    if remaining > 1 || b.extent == 1 {
        taken.push(part(last, remaining, step)?);
    }
    Ok(())
}
