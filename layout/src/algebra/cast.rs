//! Casts, which describe the same memory in elements of another width.

use super::laws;
use crate::error::{Result, ceil_div, checked_product, gcd, refuse};
use crate::explain::warn_if;
use crate::leaf::Leaf;
use crate::swizzle::OuterSwizzle;
use crate::{AnyLayout, Layout, Swizzle};

/// The bits by which a swizzle moves when elements change by `factor`.
fn swizzle_shift(outer: OuterSwizzle, factor: i64) -> Result<u32> {
    if factor < 1 {
        refuse!(Invalid, "the factor {factor} is not positive");
    }
    if !outer.is_none() && factor.count_ones() != 1 {
        refuse!(Indivisible, "{} can be recast only by a power of two, and not by {factor}", outer.swizzle);
    }
    Ok(if outer.is_none() { 0 } else { factor.ilog2() })
}

/// `a` in elements `factor` times as wide: its offsets are those of `a`, divided by `factor`.
///
/// A swizzle's `M` falls by log₂ `factor`, and its `B` shrinks if `M` would go below 0. As in CuTe, the result keeps
/// the swizzle even if `B` becomes 0.
///
/// ```
/// # use lanescope_layout::*;
/// let halves: SwizzledLayout = "Sw<3,3,3> o 0 o (8,64):(64,1)".parse()?;
/// let chunks = upcast(&halves, 8)?;
/// assert_eq!(chunks.to_string(), "Sw<3,0,3> o 0 o (8,8):(8,1)");
/// assert_eq!(downcast(&chunks, 8)?, halves);
/// assert_eq!(recast(&halves, 16, 128)?, chunks);
/// # Ok::<(), Error>(())
/// ```
pub fn upcast<A: AnyLayout>(a: &A, factor: i64) -> Result<A> {
    let OuterSwizzle { swizzle, offset, dynamic_bits } = a.outer();
    let shift = swizzle_shift(a.outer(), factor)?;
    if (offset | dynamic_bits) % factor != 0 {
        refuse!(Indivisible, "the offset {offset} within the swizzle is no multiple of {factor} for every thread");
    }
    let lost_bits = shift.saturating_sub(swizzle.base());
    let wider =
        Swizzle::new(swizzle.bits().saturating_sub(lost_bits), swizzle.base() + lost_bits - shift, swizzle.shift())?;
    let inner = widen(a.inner(), factor)?;
    warn_if(|| laws::upcast(a.inner(), &inner, factor).or_else(|| laws::swizzled_cast(swizzle, factor)));
    Ok(a.with_layout(
        OuterSwizzle { swizzle: wider, offset: offset / factor, dynamic_bits: dynamic_bits / factor },
        inner,
    ))
}

/// [`upcast`] for a layout without a swizzle. It rounds up where a leaf ends within a wide element.
pub(crate) fn widen(a: &Layout, factor: i64) -> Result<Layout> {
    a.reject_coordinate_strides()?;
    a.map_leaves(|leaf| match leaf.stride.abs() {
        step if step % factor == 0 => Ok(Leaf { stride: leaf.stride / factor, ..leaf }),
        step if factor % step == 0 && !leaf.is_dynamic => {
            Ok(Leaf::new(ceil_div(leaf.extent, factor / step), leaf.stride.signum()))
        }
        _ => refuse!(
            Indivisible,
            "cannot widen the mode {leaf} by {factor}: neither it nor the stride divides the other"
        ),
    })
}

/// `a` in elements `factor` times as narrow. The mode of stride 1 grows: `upcast(downcast(a, n), n) == a`.
pub fn downcast<A: AnyLayout>(a: &A, factor: i64) -> Result<A> {
    let OuterSwizzle { swizzle, offset, dynamic_bits } = a.outer();
    let swizzle = Swizzle::new(swizzle.bits(), swizzle.base() + swizzle_shift(a.outer(), factor)?, swizzle.shift())?;
    let is_unit = |leaf: &Leaf| leaf.stride.abs() == 1 && !leaf.is_dynamic;
    a.inner().reject_coordinate_strides()?;
    if !a.inner().leaves().iter().any(|leaf| is_unit(leaf) && leaf.stride > 0) {
        refuse!(Indivisible, "{} has no mode of stride 1, which could hold the narrower elements", a.inner());
    }
    let inner = a.inner().map_leaves(|leaf| {
        if is_unit(&leaf) {
            Ok(Leaf { extent: checked_product(leaf.extent, factor)?, ..leaf })
        } else {
            Ok(Leaf { stride: checked_product(leaf.stride, factor)?, ..leaf })
        }
    })?;
    warn_if(|| laws::same_memory(&inner, a.inner(), factor));
    Ok(a.with_layout(
        OuterSwizzle {
            swizzle,
            offset: checked_product(offset, factor)?,
            dynamic_bits: checked_product(dynamic_bits, factor)?,
        },
        inner,
    ))
}

/// The memory of `a`, whose elements have `from_bits`, in elements of `to_bits`: CuTe's `recast_layout`.
///
/// Where `a` fills wider elements only in part, the result has all of them, and [`explain`](crate::explain()) warns.
pub fn recast<A: AnyLayout>(a: &A, from_bits: u32, to_bits: u32) -> Result<A> {
    if from_bits == 0 || to_bits == 0 {
        refuse!(Invalid, "an element cannot have 0 bits");
    }
    let common = gcd(from_bits.into(), to_bits.into());
    let up = i64::from(to_bits) / common;
    let down = i64::from(from_bits) / common;
    let wider = upcast(a, up)?;
    warn_if(|| laws::same_memory(a.inner(), wider.inner(), up));
    if down == 1 { Ok(wider) } else { downcast(&wider, down) }
}
