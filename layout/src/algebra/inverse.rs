//! Inverses, which lead from offsets back to coordinates.

use smallvec::SmallVec;

use super::coalesce::{merge_into, merged};
use super::compose::compose_unchecked;
use super::laws;
use crate::error::{Result, refuse};
use crate::explain::{step, warn_if};
use crate::leaf::{Leaf, Leaves};
use crate::swizzle::OuterSwizzle;
use crate::{AnyLayout, Layout, Swizzle, View, coalesce};

/// A coalesced leaf. Its `weight` is what one step in it adds to the 1-D coordinate.
#[derive(Clone, Copy)]
struct WeightedLeaf {
    extent: i64,
    stride: i64,
    weight: i64,
}

/// The coalesced leaves of `a` by rising stride. Strides that depend on the thread index have no place in that order.
#[inline]
fn sort_by_stride(a: &Layout, sorted: &mut SmallVec<[WeightedLeaf; 8]>) -> Result<()> {
    a.reject_coordinate_strides()?;
    let mut weight = 1;
    for &Leaf { extent, stride, is_dynamic, .. } in &merged(a.leaves())? {
        if !is_dynamic {
            sorted.push(WeightedLeaf { extent, stride, weight });
        }
        weight *= extent;
    }
    // The order of equal strides shows in the result, so this is the same exchange sort as CuTe's.
    let mut rest = sorted.as_mut_slice();
    while let [least, others @ ..] = rest {
        for other in others.iter_mut() {
            if other.stride < least.stride {
                std::mem::swap(least, other);
            }
        }
        rest = others;
    }
    Ok(())
}

/// The coordinates of the offsets 0, 1, 2, … for as long as `a` has them: `a(right_inverse(a)(i)) == i`.
///
/// ```
/// # use lanescope_layout::*;
/// assert_eq!(right_inverse(&Layout::row_major((2, 3))?)?.to_string(), "(3,2):(2,1)");
/// // Offset 3 is missing.
/// assert_eq!(right_inverse(&Layout::new((2, 3), (4, 1))?)?.to_string(), "3:2");
/// # Ok::<(), Error>(())
/// ```
#[inline]
pub fn right_inverse<A: AnyLayout>(a: &A) -> Result<A> {
    if a.outer().is_none() {
        return a.map(invert_right);
    }
    swizzled_inverse(a, invert_right(a.inner())?).inspect(|inverse| warn_if(|| laws::right_inverse(a, inverse)))
}

fn invert_right(a: &Layout) -> Result<Layout> {
    let mut sorted = SmallVec::new();
    let mut inverse = Leaves::new();
    let mut reached = 1;
    sort_by_stride(a, &mut sorted)?;
    for leaf in &sorted {
        if leaf.stride == reached {
            merge_into(&mut inverse, Leaf::new(leaf.extent, leaf.weight))?;
            reached *= leaf.extent;
        }
    }
    Layout::flat(inverse)
}

/// A coordinate for each offset of `a`: `a(left_inverse(a)(a(i))) == a(i)`. If `a` is injective, it is `i`.
///
/// ```
/// # use lanescope_layout::*;
/// let a = Layout::new((2, 3), (4, 1))?;
/// assert_eq!(composition(&left_inverse(&a)?, &a)?, Layout::column_major((2, 3))?);
/// # Ok::<(), Error>(())
/// ```
pub fn left_inverse<A: AnyLayout>(a: &A) -> Result<A> {
    swizzled_inverse(a, invert_left(a.inner())?).inspect(|inverse| warn_if(|| laws::left_inverse(a, inverse)))
}

fn invert_left(a: &Layout) -> Result<Layout> {
    if let Some(leaf) = a.leaves().iter().find(|leaf| leaf.is_dynamic && leaf.extent > 1) {
        refuse!(Invalid, "{a} has no left inverse: the stride of its mode {leaf} depends on the thread index");
    }
    let mut sorted = SmallVec::new();
    let mut inverse = Leaves::new();
    sort_by_stride(a, &mut sorted)?;
    // Each stride is a digit of the offset, which ends where the next stride begins.
    let mut digit = WeightedLeaf { extent: a.size(), stride: 1, weight: 0 };
    for &leaf in sorted.iter().filter(|leaf| leaf.stride != 0) {
        if leaf.stride < 0 || leaf.stride % digit.stride != 0 {
            let mode = Leaf::new(leaf.extent, leaf.stride);
            let below = digit.stride;
            refuse!(
                Indivisible,
                "{a} has no left inverse: the stride of its mode {mode} is no positive multiple of {below}"
            );
        }
        merge_into(&mut inverse, Leaf::new(leaf.stride / digit.stride, digit.weight))?;
        digit = leaf;
    }
    merge_into(&mut inverse, Leaf::new(digit.extent, digit.weight))?;
    Layout::flat(inverse)
}

/// Adds the swizzle of `a` to the `inverse` of its inner layout. The swizzle would be applied first, but a layout can
/// only end in one, so it moves to the bits that `inverse` maps its bits to.
fn swizzled_inverse<A: AnyLayout>(a: &A, inverse: Layout) -> Result<A> {
    let OuterSwizzle { swizzle, offset, dynamic_bits } = a.outer();
    if offset | dynamic_bits != 0 {
        refuse!(Invalid, "a swizzled layout has an inverse only at offset 0");
    }
    let (source, target) = swizzle.masks();
    let swizzle = Swizzle::from_masks(inverse.eval(source)?, inverse.eval(target)?)?;
    Ok(a.with_layout(OuterSwizzle { swizzle, ..OuterSwizzle::NONE }, inverse))
}

/// How many elements from offset 0 on lie one after the other, in the same order, in both `a` and `b`.
///
/// A swizzle limits that to its 2<sup>M</sup>, unless both have the same one.
///
/// ```
/// # use lanescope_layout::*;
/// let global = Layout::new((64, 64), (4096, 1))?;
/// let shared: SwizzledLayout = "Sw<3,3,3> o 0 o (64,64):(64,1)".parse()?;
/// assert_eq!(max_common_vector(&shared, &global)?, 8);
/// # Ok::<(), Error>(())
/// ```
pub fn max_common_vector(a: &impl View, b: &impl View) -> Result<i64> {
    let outers = [a.outer(), b.outer()];
    // CuTe inverts the one without a swizzle.
    let (a, b) =
        if outers[0].is_none() && !outers[1].is_none() { (b.inner(), a.inner()) } else { (a.inner(), b.inner()) };
    a.reject_coordinate_strides()?;
    let inverse = step("inverse", format_args!("right_inverse({b})"), || invert_right(b))?;
    let common = step("common", format_args!("coalesce(composition({a}, inverse))"), || {
        coalesce(&compose_unchecked(a, &inverse)?)
    })?;
    let run = common.leaves().first().filter(|leaf| leaf.stride == 1 && !leaf.is_dynamic).map_or(1, |leaf| leaf.extent);
    warn_if(|| laws::common_vector(a, &inverse, run));

    let have_same_swizzle = outers[0].swizzle == outers[1].swizzle && !outers.iter().any(|outer| outer.is_none());
    let limits =
        outers.iter().filter(|outer| !outer.is_none() && !have_same_swizzle).map(|outer| 1 << outer.swizzle.base());
    Ok(limits.fold(run, i64::min))
}
