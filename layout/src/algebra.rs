//! Operations on layouts. Each gives the answer of CuTe (CUTLASS 4.2), mode for mode.

use crate::error::{Error, Result, product};
use crate::layout::Leaf;
use crate::{IntTuple, Layout};

/// The same function with the fewest modes: `coalesce(a)(i) == a(i)` for `i < size(a)`.
pub fn coalesce(a: &Layout) -> Result<Layout> {
    Layout::from_leaves(&merged(a.leaves())?)
}

/// Drops the leaves of extent 1, and joins each leaf to the one that it continues.
fn merged(leaves: Vec<Leaf>) -> Result<Vec<Leaf>> {
    let mut result: Vec<Leaf> = Vec::with_capacity(leaves.len());
    for leaf in leaves.into_iter().filter(|leaf| leaf.extent != 1) {
        match result.last_mut() {
            Some(last) if last.extent.checked_mul(last.stride) == Some(leaf.stride) => {
                last.extent = product(last.extent, leaf.extent)?;
            }
            _ => result.push(leaf),
        }
    }
    Ok(result)
}

/// `a` after `b`: `composition(a, b)(i) == a(b(i))`, with the modes of `b`.
///
/// Like CuTe, it takes each leaf of `b` on its own, and lets a stride that is smaller than an extent of `a` pass
/// without dividing it. The law holds where the strides divide and the leaves of `b` do not overlap.
pub fn composition(a: &Layout, b: &Layout) -> Result<Layout> {
    let mut leaves = a.leaves();
    // The last leaf has no bound, so it stays even if its extent is 1.
    if let Some(last) = leaves.last_mut() {
        last.extent = last.extent.max(2);
    }
    compose_modes(&merged(leaves)?, b)
}

fn compose_modes(a: &[Leaf], b: &Layout) -> Result<Layout> {
    match (b.shape(), b.stride()) {
        (&IntTuple::Int(extent), &IntTuple::Int(stride)) => compose_leaf(a, Leaf { extent, stride }),
        _ => Layout::from_modes(b.modes().map(|mode| compose_modes(a, &mode)).collect::<Result<Vec<_>>>()?),
    }
}

/// Takes every `b.stride`-th element of `a`, until there are `b.extent` of them.
fn compose_leaf(a: &[Leaf], b: Leaf) -> Result<Layout> {
    let Some((last, inner)) = a.split_last().filter(|_| b.stride != 0) else {
        return Layout::from_leaves(&[Leaf { stride: 0, ..b }]);
    };
    let refuse = |mode: &Leaf, why: String| {
        let (b, mode) = (format!("{}:{}", b.extent, b.stride), format!("{}:{}", mode.extent, mode.stride));
        Err(Error::Indivisible(format!("cannot compose the mode {mode} with {b}: {why}")))
    };
    let (mut taken, mut rest) = (Vec::new(), b);
    for mode in inner {
        if rest.stride % mode.extent != 0 && rest.stride > mode.extent {
            return refuse(mode, format!("the stride left, {}, is no multiple of its extent", rest.stride));
        }
        let step = product(rest.stride, rest.stride.signum())?;
        let count = ((mode.extent - 1) / step + 1).min(rest.extent);
        if rest.extent % count != 0 {
            return refuse(mode, format!("it gives {count} elements, which do not divide the {} wanted", rest.extent));
        }
        if count > 1 {
            taken.push(Leaf { extent: count, stride: product(rest.stride, mode.stride)? });
        }
        rest = Leaf { extent: rest.extent / count, stride: ((step - 1) / mode.extent + 1) * rest.stride.signum() };
    }
    if taken.is_empty() || rest.extent > 1 {
        taken.push(Leaf { extent: rest.extent, stride: product(rest.stride, last.stride)? });
    }
    Layout::from_leaves(&taken)
}

/// The coalesced leaves of `a` by rising stride, each with what one step in it adds to the coordinate.
fn by_stride(a: &Layout) -> Result<Vec<(Leaf, i64)>> {
    let mut weight = 1;
    let mut leaves = Vec::new();
    for leaf in merged(a.leaves())? {
        leaves.push((leaf, weight));
        weight *= leaf.extent;
    }
    leaves.sort_by_key(|(leaf, _)| leaf.stride);
    Ok(leaves)
}

/// The coordinates of the offsets 0, 1, 2, … for as long as `a` has them: `a(right_inverse(a)(i)) == i`.
pub fn right_inverse(a: &Layout) -> Result<Layout> {
    let (mut inverse, mut reached) = (Vec::new(), 1);
    for (leaf, weight) in by_stride(a)? {
        if leaf.stride == reached {
            inverse.push(Leaf { extent: leaf.extent, stride: weight });
            reached *= leaf.extent;
        }
    }
    Layout::from_leaves(&merged(inverse)?)
}

/// From offsets back to coordinates: `left_inverse(a)(a(i)) == i` where `a` is injective.
pub fn left_inverse(a: &Layout) -> Result<Layout> {
    let mut inverse = Vec::new();
    let (mut below, mut open) = (1, Leaf { extent: 1, stride: 0 });
    for (leaf, weight) in by_stride(a)?.into_iter().filter(|(leaf, _)| leaf.stride != 0) {
        if leaf.stride < 0 || leaf.stride % below != 0 {
            let why = format!("its stride {} is no positive multiple of {below}", leaf.stride);
            return Err(Error::Indivisible(format!("{a} has no left inverse: {why}")));
        }
        inverse.push(Leaf { extent: leaf.stride / below, ..open });
        (below, open) = (leaf.stride, Leaf { extent: leaf.extent, stride: weight });
    }
    if inverse.is_empty() {
        open.extent = a.size();
    }
    inverse.push(open);
    Layout::from_leaves(&merged(inverse)?)
}
