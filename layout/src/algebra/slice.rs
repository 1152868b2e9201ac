//! Fixing some modes and keeping the others.
//!
//! That is simple without a swizzle. With one, the fixed modes are split: what they add to the swizzle's bits stays
//! inside it, and the rest moves the origin. Then the swizzle may dissolve. Take row 1 of
//! `Sw<3,3,3> o 0 o (8,64):(64,1)`. Its bits 6 to 8 are 001 throughout, so the swizzle flips bit 3 and no other. The
//! row starts at 72, and a step in bit 3 goes *back* by 8: it is the plain layout `(8,2,4):(1,-8,16)`.

use super::compose::compose_unchecked;
use super::laws;
use crate::error::{Result, checked_product, checked_sum, refuse};
use crate::explain::{step, warn_if};
use crate::leaf::{Axis, Leaf, Leaves, digits};
use crate::swizzle::OuterSwizzle;
use crate::{Coord, Layout, Swizzle, SwizzledLayout, View};

/// The tuple of the modes where `coordinate` has `..`: `a(c) == offset + slice(a, c)(kept part of c)`.
///
/// A [`Tensor`](crate::Tensor) adds that offset to its origin, and a layout drops it. A swizzle turns into plain
/// strides, even negative ones, unless the kept modes change both a bit that it reads and the bit that this one flips.
///
/// ```
/// # use lanescope_layout::*;
/// let a = Layout::new((3, (2, 4)), (8, (4, 1)))?;
/// assert_eq!(slice(&a, (.., (1, ..)))?.to_string(), "(3,4):(8,1)");
/// assert_eq!(slice(&Tensor::counting(a), (.., (1, ..)))?.offset(0)?, 4);
/// # Ok::<(), Error>(())
/// ```
pub fn slice<A: View>(a: &A, coordinate: impl Into<Coord>) -> Result<A> {
    slice_view(a, &coordinate.into(), false)
}

/// A slice whose integers a kernel would compute from its thread index.
pub(crate) fn slice_for_thread<A: View>(a: &A, coordinate: &Coord) -> Result<A> {
    slice_view(a, coordinate, true)
}

/// A mode that a slice fixes at `index`.
pub(super) struct FixedMode {
    pub(super) mode: Layout,
    pub(super) index: i64,
}

fn split_modes(a: &Layout, coordinate: &Coord, kept: &mut Vec<Layout>, fixed: &mut Vec<FixedMode>) -> Result<()> {
    match coordinate {
        Coord::Keep => kept.push(a.clone()),
        &Coord::Int(index) => fixed.push(FixedMode { mode: a.clone(), index: checked_product(index, 1)? }),
        Coord::Tuple(parts) => {
            a.require_modes(parts.len(), coordinate)?;
            for (mode, part) in a.modes().zip(parts) {
                split_modes(&mode, part, kept, fixed)?;
            }
        }
    }
    Ok(())
}

fn slice_view<A: View>(a: &A, coordinate: &Coord, is_dynamic: bool) -> Result<A> {
    let mut kept = Vec::new();
    let mut fixed = Vec::new();
    split_modes(a.inner(), coordinate, &mut kept, &mut fixed)?;
    let kept = if *coordinate == Coord::Keep { a.inner().clone() } else { Layout::from_modes(kept)? };
    if a.outer().is_none() || fixed.is_empty() {
        let mut result = a.with_layout(a.outer(), kept);
        for (leaf, digit) in fixed.iter().flat_map(|FixedMode { mode, index }| digits(mode.leaves(), *index)) {
            result.advance(leaf.axis, checked_product(digit, leaf.stride)?)?;
        }
        return Ok(result);
    }
    a.inner().reject_coordinate_strides()?;
    if kept.leaves().is_empty() {
        refuse!(Invalid, "the coordinate {coordinate} keeps no mode, and a swizzled slice needs one");
    }
    let swizzle = a.outer().swizzle;
    let (sliced, offset) = slice_swizzled(a.outer(), &kept, &fixed, is_dynamic)
        .map_err(|error| error.within(format_args!("the modes do not line up with the bits of {swizzle}")))?;
    warn_if(|| laws::slice(a.outer(), &kept, &fixed, &sliced, offset));
    let mut result = a.with_layout(sliced.outer, sliced.layout);
    result.advance(Axis::NONE, offset)?;
    Ok(result)
}

/// A layout that masks an offset. The swizzle's two bit fields cut the offset into five digits: below the lower field,
/// that field, between the fields, the upper field, and above. With `onto_fields` it keeps the two fields, and
/// otherwise the other three.
fn projection(swizzle: Swizzle, onto_fields: bool) -> Result<Layout> {
    let widths = [swizzle.base(), swizzle.bits(), swizzle.shift().unsigned_abs() - swizzle.bits(), swizzle.bits(), 0];
    let mut start = 0;
    let digit = |(i, width): (usize, u32)| {
        let leaf = Leaf::new(1 << width, if (i % 2 == 1) == onto_fields { 1 << start } else { 0 });
        start += width;
        leaf
    };
    Layout::flat(widths.into_iter().enumerate().map(digit).collect())
}

/// Slices a swizzled layout. It returns the slice, and what to add to the origin.
fn slice_swizzled(
    mut outer: OuterSwizzle,
    kept: &Layout,
    fixed: &[FixedMode],
    is_dynamic: bool,
) -> Result<(SwizzledLayout, i64)> {
    let swizzle = outer.swizzle;
    let fields = projection(swizzle, true)?;
    let others = projection(swizzle, false)?;
    let mut origin_offset = 0;
    for FixedMode { mode, index } in fixed {
        origin_offset = checked_sum(origin_offset, compose_unchecked(&others, mode)?.eval(*index)?)?;
        for (leaf, digit) in digits(compose_unchecked(&fields, mode)?.leaves(), *index) {
            let end = checked_product(leaf.extent, leaf.stride)?;
            if end.count_ones() > 1 {
                refuse!(
                    Indivisible,
                    "the fixed mode {mode} has {leaf} within them, which does not end at a power of two"
                );
            }
            outer.offset ^= checked_product(digit, leaf.stride)? & (end - leaf.stride);
            if is_dynamic {
                outer.dynamic_bits |= end - leaf.stride;
            }
        }
    }
    let changing_bits = compose_unchecked(&fields, kept)?.eval(kept.size() - 1)?;
    if changing_bits & !swizzle.apply(changing_bits) != 0 {
        return Ok((SwizzledLayout { outer, layout: kept.clone() }, origin_offset));
    }
    let formula = format_args!("{swizzle} around offset {}, as strides", outer.offset);
    let strides = step("dissolved", formula, || as_strides(outer))?;
    Ok((compose_unchecked(&strides, kept)?.into(), checked_sum(swizzle.apply(outer.offset), origin_offset)?))
}

/// The swizzle as a plain layout with a leaf for each bit of its fields. A stride is what setting that bit adds to
/// `swizzle(offset)`, while the bit that it is paired with in the other field stays the same.
fn as_strides(OuterSwizzle { swizzle, offset, dynamic_bits }: OuterSwizzle) -> Result<Layout> {
    let (source, _) = swizzle.masks();
    let bits = swizzle.bits();
    let base = swizzle.base();
    let distance = swizzle.shift().unsigned_abs();
    let leaf_of_bit = |position: u32, partner_position: u32| {
        let bit = 1i64 << position;
        let partner = 1i64 << partner_position;
        let sign = if offset & partner == 0 { 1 } else { -1 };
        let stride = if source & bit == 0 { sign * bit } else { bit + sign * partner };
        Leaf { is_dynamic: dynamic_bits & partner != 0, ..Leaf::new(2, stride) }
    };
    let mut leaves = Leaves::from_slice(&[Leaf::new(1 << base, 1)]);
    leaves.extend((base..base + bits).map(|low| leaf_of_bit(low, low + distance)));
    leaves.push(Leaf::new(1 << (distance - bits), 1 << (base + bits)));
    leaves.extend((base..base + bits).map(|low| leaf_of_bit(low + distance, low)));
    leaves.push(Leaf::new(1, 1 << (base + bits + distance)));
    Layout::flat(leaves)
}
