//! Finds where an answer of CuTe's breaks the law of its operation. Each function gives the warning, or nothing.
//!
//! A layout may have 2⁶² coordinates, so only some are tried: those at which a digit first becomes nonzero or a sum
//! carries. If two layouts differ, they differ at one of these. Every warning names a coordinate at which the law does
//! fail.

use super::coalesce::filtered;
use super::complement::ascending;
use super::slice::FixedMode;
use crate::leaf::{Axis, digits};
use crate::swizzle::OuterSwizzle;
use crate::{IntTuple, Layout, Swizzle, SwizzledLayout, View};

/// Every coordinate below this is tried first, so that a warning gives a small example.
const LOW_COORDINATES: i64 = 256;

/// The coordinates to try: the lowest ones, then the second and the last position of each leaf. Each position is tried
/// alone, with such a position of an earlier leaf, and with all earlier leaves at their last.
fn probes(layout: &Layout) -> impl Iterator<Item = i64> {
    let mut weight = 1;
    let mut ends = Vec::new();
    let mut probes = Vec::new();
    for leaf in layout.leaves().iter().filter(|leaf| leaf.extent > 1) {
        let leaf_ends = [weight, weight * (leaf.extent - 1)];
        for end in leaf_ends {
            probes.extend([0, weight - 1].iter().chain(&ends).map(|other| end + other));
        }
        ends.extend(leaf_ends);
        weight *= leaf.extent;
    }
    (0..weight.min(LOW_COORDINATES)).chain(probes)
}

/// The offset of an index. For an identity tensor it is a number that stands for the coordinate.
fn fingerprint(a: &Layout, index: i64) -> i64 {
    let weight = |axis: Axis| i64::from(axis.0).wrapping_mul(0x1e37_79b9_7f4a_7c16).wrapping_add(1);
    let terms =
        digits(a.leaves(), index).map(|(leaf, digit)| digit.wrapping_mul(leaf.stride).wrapping_mul(weight(leaf.axis)));
    terms.fold(0, i64::wrapping_add)
}

fn offset_at(a: &impl View, index: i64) -> Option<i64> {
    a.outer().apply(a.inner().eval(index).ok()?).ok()
}

pub(super) fn composition(a: &Layout, b: &Layout, result: &Layout) -> Option<String> {
    b.cosize().ok()?;
    let i = probes(result).find(|&i| fingerprint(result, i) != fingerprint(a, fingerprint(b, i)))?;
    let value = |layout: &Layout, index: i64| layout.eval_from(IntTuple::Int(0), &index.into()).ok();
    let middle = offset_at(b, i)?;
    Some(format!(
        "CuTe composes A = {a} and B = {b} to {result}, which is not A after B: at {i} it gives {}, but A(B({i})) = \
         A({middle}) = {}",
        value(result, i)?,
        value(a, middle)?
    ))
}

pub(super) fn complement(a: &Layout) -> Option<String> {
    let leaves = ascending(a).ok()?;
    leaves.windows(2).find_map(|pair| {
        let covered = pair[0].extent.checked_mul(pair[0].stride).filter(|&n| n > 0)?;
        let next = pair[1];
        let missed = next.stride - next.stride % covered;
        (0 < missed && missed < next.stride).then(|| {
            format!(
                "CuTe rounds the gap below the mode {next} of {a} down, so that with its complement it never \
                 reaches offset {missed}"
            )
        })
    })
}

pub(super) fn right_inverse<A: View>(a: &A, inverse: &A) -> Option<String> {
    let round_trip = |i| offset_at(a, offset_at(inverse, i)?);
    let i = probes(inverse.inner()).find(|&i| round_trip(i).is_some_and(|round_trip| round_trip != i))?;
    Some(format!("CuTe's answer R is no right inverse: A(R({i})) = {}", round_trip(i)?))
}

pub(super) fn left_inverse<A: View>(a: &A, inverse: &A) -> Option<String> {
    probes(a.inner()).find_map(|i| {
        let offset = offset_at(a, i)?;
        let found = offset_at(inverse, offset)?;
        let actual = offset_at(a, found).filter(|&actual| actual != offset)?;
        Some(format!(
            "CuTe's answer L is no left inverse: A({i}) = {offset} and L({offset}) = {found}, but A({found}) = {actual}"
        ))
    })
}

pub(super) fn common_vector(a: &Layout, inverse: &Layout, run: i64) -> Option<String> {
    let offset = |i| offset_at(a, offset_at(inverse, i)?);
    let i = probes(inverse).chain([run - 1]).find(|&i| i < run && offset(i).is_some_and(|offset| offset != i))?;
    Some(format!(
        "CuTe's answer is too large: what lies at offset {i} in one layout lies at {} in the other",
        offset(i)?
    ))
}

/// Leaves that each stay within one wide element may reach beyond it when their offsets are added.
pub(super) fn upcast(narrow: &Layout, wide: &Layout, factor: i64) -> Option<String> {
    let last = (narrow.cosize().ok()? - 1) / factor;
    let reached = wide.cosize().ok()? - 1;
    (last != reached)
        .then(|| format!("CuTe's answer {wide} spans {} wide elements, but {narrow} spans {}", reached + 1, last + 1))
}

pub(super) fn same_memory(narrow: &Layout, wide: &Layout, factor: i64) -> Option<String> {
    let count = |layout| Some(filtered(layout).ok()?.iter().map(|leaf| leaf.extent).product::<i64>());
    let parts = count(narrow)?;
    let wholes = count(wide)?;
    (wholes.checked_mul(factor) != Some(parts)).then(|| {
        format!(
            "CuTe's answer is not the same memory: {narrow} has {parts} elements, and {wide} has {wholes} of \
             {factor} times the width"
        )
    })
}

pub(super) fn swizzled_cast(swizzle: Swizzle, factor: i64) -> Option<String> {
    (swizzle.bits() > 0 && factor > 1 << swizzle.base()).then(|| {
        format!("{swizzle} keeps only {} elements together, so it tears the runs of {factor}", 1i64 << swizzle.base())
    })
}

pub(super) fn slice(
    outer: OuterSwizzle,
    kept: &Layout,
    fixed: &[FixedMode],
    result: &SwizzledLayout,
    origin: i64,
) -> Option<String> {
    let start =
        fixed.iter().try_fold(0i64, |start, FixedMode { mode, index }| start.checked_add(offset_at(mode, *index)?))?;
    probes(result.inner()).find_map(|i| {
        let expected = outer.apply(start.checked_add(offset_at(kept, i)?)?).ok()?;
        let given = origin.checked_add(offset_at(result, i)?).filter(|&given| given != expected)?;
        Some(format!(
            "CuTe slices {} wrongly here: element {i} of the slice lies at offset {expected}, but {origin} + \
             {result} puts it at {given}",
            outer.swizzle
        ))
    })
}
