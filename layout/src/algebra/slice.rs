//! Fixing some modes and keeping the others.
//!
//! That is simple without a swizzle. With one, the fixed modes are split: what they add to the swizzle's bits stays
//! inside it, and the rest moves the origin. Then the swizzle may dissolve. Take row 1 of
//! `Sw<3,3,3> o 0 o (8,64):(64,1)`. Its bits 6 to 8 are 001 throughout, so the swizzle flips bit 3 and no other. The
//! row starts at 72, and a step in bit 3 goes *back* by 8: it is the plain layout `(8,2,4):(1,-8,16)`.

use super::compose::compose_unchecked;
use super::laws;
use crate::error::{Result, product, refuse, sum};
use crate::explain::{step, warn_if};
use crate::leaf::{Axis, Leaf, Leaves, digits};
use crate::swizzle::Front;
use crate::{Coord, Layout, Swizzle, SwizzledLayout, View};

/// The tuple of the modes where `coordinate` has `..`: `a(c) == offset + slice(a, c)(kept part of c)`.
///
/// A [`Tensor`](crate::Tensor) moves on by that offset, and a layout drops it. A swizzle dissolves into strides, even
/// negative ones, unless the kept modes change both a bit that it reads and the bit that this flips.
///
/// ```
/// # use lanescope_layout::*;
/// let a = Layout::new((3, (2, 4)), (8, (4, 1)))?;
/// assert_eq!(slice(&a, (.., (1, ..)))?.to_string(), "(3,4):(8,1)");
/// assert_eq!(slice(&Tensor::counting(a), (.., (1, ..)))?.offset(0)?, 4);
/// # Ok::<(), Error>(())
/// ```
pub fn slice<A: View>(a: &A, coordinate: impl Into<Coord>) -> Result<A> {
    cut(a, &coordinate.into(), false)
}

/// A slice whose integers a kernel would compute from its thread index.
pub(crate) fn slice_for_thread<A: View>(a: &A, coordinate: &Coord) -> Result<A> {
    cut(a, coordinate, true)
}

/// A mode, and the position at which it is fixed.
type Fixed = (Layout, i64);

fn split(a: &Layout, coordinate: &Coord, kept: &mut Vec<Layout>, fixed: &mut Vec<Fixed>) -> Result<()> {
    match coordinate {
        Coord::Keep => kept.push(a.clone()),
        &Coord::Int(index) => fixed.push((a.clone(), product(index, 1)?)),
        Coord::Tuple(parts) => {
            a.require_modes(parts.len(), coordinate)?;
            a.modes().zip(parts).try_for_each(|(mode, part)| split(&mode, part, kept, fixed))?;
        }
    }
    Ok(())
}

fn cut<A: View>(a: &A, coordinate: &Coord, run_time: bool) -> Result<A> {
    let (mut kept, mut fixed) = (Vec::new(), Vec::new());
    split(a.inner(), coordinate, &mut kept, &mut fixed)?;
    let kept = if *coordinate == Coord::Keep { a.inner().clone() } else { Layout::from_modes(kept)? };
    if a.front().is_none() || fixed.is_empty() {
        let mut result = a.rebuilt(a.front(), kept);
        for (leaf, digit) in fixed.iter().flat_map(|(mode, index)| digits(mode.leaves(), *index)) {
            result.advance(leaf.axis, product(digit, leaf.stride)?)?;
        }
        return Ok(result);
    }
    a.inner().require_offsets()?;
    if kept.leaves().is_empty() {
        refuse!(Invalid, "the coordinate {coordinate} keeps no mode, and a swizzled slice needs one");
    }
    let swizzle = a.front().swizzle;
    let (sliced, offset) = cut_swizzled(a.front(), &kept, &fixed, run_time)
        .map_err(|error| error.within(format_args!("the modes do not line up with the bits of {swizzle}")))?;
    warn_if(|| laws::slice(a.front(), &kept, &fixed, &sliced, offset));
    let mut result = a.rebuilt(sliced.front, sliced.layout);
    result.advance(Axis::NONE, offset).map(|()| result)
}

/// An offset as five digits: below the swizzle's lower field, that field, between the fields, the upper field, and
/// above. The result keeps the two fields, or else the other three.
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

/// The slice, and what it adds to the origin.
fn cut_swizzled(mut front: Front, kept: &Layout, fixed: &[Fixed], run_time: bool) -> Result<(SwizzledLayout, i64)> {
    let swizzle = front.swizzle;
    let (fields, others) = (projection(swizzle, true)?, projection(swizzle, false)?);
    let mut outside = 0;
    for (mode, index) in fixed {
        outside = sum(outside, compose_unchecked(&others, mode)?.eval(*index)?)?;
        for (leaf, digit) in digits(compose_unchecked(&fields, mode)?.leaves(), *index) {
            let end = product(leaf.extent, leaf.stride)?;
            if end.count_ones() > 1 {
                refuse!(
                    Indivisible,
                    "the fixed mode {mode} has {leaf} within them, which does not end at a power of two"
                );
            }
            front.offset ^= product(digit, leaf.stride)? & (end - leaf.stride);
            front.run_time |= if run_time { end - leaf.stride } else { 0 };
        }
    }
    let changing = compose_unchecked(&fields, kept)?.eval(kept.size() - 1)?;
    if changing & !swizzle.apply(changing) != 0 {
        return Ok((SwizzledLayout { front, layout: kept.clone() }, outside));
    }
    let formula = format_args!("{swizzle} around offset {}, as strides", front.offset);
    let strides = step("dissolved", formula, || as_strides(front))?;
    Ok((compose_unchecked(&strides, kept)?.into(), sum(swizzle.apply(front.offset), outside)?))
}

/// What setting each bit adds to `swizzle(offset)`, as long as its partner in the other field stays.
fn as_strides(Front { swizzle, offset, run_time }: Front) -> Result<Layout> {
    let (source, _) = swizzle.masks();
    let (bits, base, distance) = (swizzle.bits(), swizzle.base(), swizzle.shift().unsigned_abs());
    let bit = |own: u32, partner: u32| {
        let (own, partner) = (1i64 << own, 1i64 << partner);
        let sign = if offset & partner == 0 { 1 } else { -1 };
        let stride = if source & own == 0 { sign * own } else { own + sign * partner };
        Leaf { run_time: run_time & partner != 0, ..Leaf::new(2, stride) }
    };
    let mut leaves = Leaves::from_slice(&[Leaf::new(1 << base, 1)]);
    leaves.extend((base..base + bits).map(|low| bit(low, low + distance)));
    leaves.push(Leaf::new(1 << (distance - bits), 1 << (base + bits)));
    leaves.extend((base..base + bits).map(|low| bit(low + distance, low)));
    leaves.push(Leaf::new(1, 1 << (base + bits + distance)));
    Layout::flat(leaves)
}
