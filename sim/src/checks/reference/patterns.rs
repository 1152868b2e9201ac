//! What the wrong elements have in common: in the tensor's coordinates, and in those of the grid.

use std::collections::BTreeSet;

use super::output::Output;
use crate::View;
use crate::detail::{AxisRange, Coordinates, IndexSet, Pattern};
use crate::history::Context;

/// More ranges than this are no pattern.
const MAX_RANGES: usize = 3;
/// A band takes this many wrong elements, so that it is no accident.
const MIN_ELEMENTS: usize = 8;

/// For each axis, the first coordinate of a wrong element and one past the last.
pub(super) fn bounds(view: &View, wrong: &[u64]) -> Vec<[u64; 2]> {
    on_axes(view, wrong).iter().map(|all| [all[0], all[all.len() - 1] + 1]).collect()
}

/// For each axis, the coordinates that wrong elements have.
fn on_axes(view: &View, wrong: &[u64]) -> Vec<Vec<u64>> {
    let mut stride = view.len();
    let on_axis = |&(extent, _): &(u64, i64)| {
        stride /= extent;
        let mut is_present = vec![false; extent as usize];
        wrong.iter().for_each(|index| is_present[(index / stride % extent) as usize] = true);
        (0..extent).filter(|&coordinate| is_present[coordinate as usize]).collect()
    };
    view.axes.iter().map(on_axis).collect()
}

/// Describes rising coordinates, unless they are all or lack an order.
fn describe(present: &[u64], extent: u64) -> Option<Coordinates> {
    let count = present.len() as u64;
    let span =
        AxisRange { start: *present.first()?, end: present.last().filter(|_| count < extent)? + 1, step: 1, extent };
    let periods = (1..=10).map(|power| 1u64 << power).chain(3..=40).filter(|period| 2 * period <= extent);
    let periodic = periods.filter(|_| count < span.end - span.start).find_map(|period| {
        let mut is_present = vec![false; period as usize];
        present.iter().for_each(|it| is_present[(it % period) as usize] = true);
        let residues: Vec<_> = (0..period).filter(|&residue| is_present[residue as usize]).collect();
        let room: u64 = residues.iter().map(|residue| (extent - residue).div_ceil(period)).sum();
        let ranges = AxisRange::cover(&residues, period);
        // A few elements are right by chance.
        (room < extent && 8 * count >= 7 * room && ranges.len() <= MAX_RANGES).then_some(Coordinates::Periodic(ranges))
    });
    let ranges = AxisRange::cover(present, extent);
    let are_few = ranges.len() <= MAX_RANGES && ranges.len() as u64 * 4 <= extent.max(4);
    periodic
        .or(are_few.then_some(Coordinates::Ranges(ranges)))
        .or((4 * (span.end - span.start) <= 3 * extent).then_some(Coordinates::Ranges(vec![span])))
}

/// The limits of column less row, where they are tighter than the ranges of the rows and the columns make them.
fn diagonal(view: &View, wrong: &[u64], on_axes: &[Vec<u64>]) -> Option<Pattern> {
    let ([.., (rows, _), (columns, _)], [.., in_rows, in_columns]) = (&view.axes[..], on_axes) else { return None };
    let offsets = || wrong.iter().map(|index| (index % columns) as i64 - (index / columns % rows) as i64);
    let ends = |all: &[u64]| [all[0] as i64, all[all.len() - 1] as i64];
    let [top, bottom] = ends(in_rows);
    let [left, right] = ends(in_columns);
    let margin = ((bottom - top).min(right - left) * 3 / 4).max(2);
    let least = offsets().min().filter(|least| least - (left - bottom) > margin);
    let most = offsets().max().filter(|most| right - top - most > margin);
    let is_dense = wrong.len() >= MIN_ELEMENTS && 8 * in_rows.len() as i64 > 7 * (bottom - top);
    (least.or(most).is_some() && is_dense).then_some(Pattern::Diagonal { least, most })
}

/// The blocks that have written some elements, and the mask of their warps.
fn writers(context: &Context, output: &Output, indices: impl Iterator<Item = u64>) -> (BTreeSet<[u32; 3]>, u32) {
    let mut all = BTreeSet::new();
    let mut last = None;
    for writer in indices.filter_map(|index| output.writer(context, index)) {
        all.extend((last.replace(writer) != Some(writer)).then_some(writer));
    }
    let ids: Vec<_> = all.into_iter().map(|(cluster, warp)| context.grid.warp_id(cluster, warp)).collect();
    (ids.iter().map(|id| id.block).collect(), ids.iter().fold(0, |warps, id| warps | 1 << id.warp))
}

fn in_grid(context: &Context, output: &Output, wrong: &[u64]) -> Vec<Pattern> {
    let (blocks, warps) = writers(context, output, wrong.iter().copied());
    let (all_blocks, all_warps) = writers(context, output, 0..output.len());
    let mut patterns = Vec::new();
    for axis in 0..3 {
        let on_axis =
            |blocks: &BTreeSet<[u32; 3]>| blocks.iter().map(|block| u64::from(block[axis])).collect::<BTreeSet<_>>();
        let present: Vec<_> = on_axis(&blocks).into_iter().collect();
        let coordinates = describe(&present, context.grid.launch.grid[axis].into())
            .filter(|_| present.len() < on_axis(&all_blocks).len());
        patterns.extend(coordinates.map(|coordinates| Pattern::Blocks { axis, coordinates }));
    }
    if patterns.is_empty() && !blocks.is_empty() && blocks.len() + 1 == all_blocks.len() {
        patterns.extend(all_blocks.difference(&blocks).map(|&block| Pattern::AllBlocksBut { block }));
    }
    patterns.extend((warps != 0 && warps != all_warps).then_some(Pattern::Warps { warps: IndexSet(warps) }));
    patterns
}

pub(super) fn find(context: &Context, output: &Output, wrong: &[u64]) -> Vec<Pattern> {
    let view = output.view;
    let on_axes = on_axes(view, wrong);
    let axes = on_axes.len();
    let diagonal = diagonal(view, wrong, &on_axes);
    // A triangle lacks its first row or column, which says nothing more.
    let says_more =
        |axis: usize| diagonal.is_none() || axis + 2 < axes || on_axes[axis].len() as u64 + 1 < view.axes[axis].0;
    let on_axis =
        |axis: usize| Some(Pattern::Axis { axis, axes, coordinates: describe(&on_axes[axis], view.axes[axis].0)? });
    let mut patterns: Vec<_> = (0..axes).filter(|&axis| says_more(axis)).filter_map(on_axis).collect();
    patterns.extend(diagonal);
    patterns.extend(in_grid(context, output, wrong));
    patterns
}
