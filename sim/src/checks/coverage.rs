//! Which elements of its outputs a launch has never written. An element counts as written if any of its bytes is.

use crate::machine::{Grid, source_name};
use crate::memory::{Allocation, Axis, Elements, region_of};
use crate::{Computed, Report, View};

/// The elements of an array that the launch has left out.
pub(crate) struct Skipped {
    pub(crate) count: u64,
    /// For each axis, the first coordinate of those and one past the last. Empty if there are none.
    pub(crate) within: Vec<[u64; 2]>,
}

impl Skipped {
    /// Takes in the coordinates that the elements `first..=last` have, counted along these axes from the fastest.
    fn widen<'a>(&mut self, axes: impl Iterator<Item = &'a Axis>, mut first: u64, mut last: u64) {
        for axis in axes {
            let wraps = first / axis.extent != last / axis.extent;
            let (from, to) = if wraps { (0, axis.extent) } else { (first % axis.extent, last % axis.extent + 1) };
            let (from, to) = if axis.is_reversed { (axis.extent - to, axis.extent - from) } else { (from, to) };
            let bounds = &mut self.within[axis.position];
            *bounds = [bounds[0].min(from), bounds[1].max(to)];
            (first, last) = (first / axis.extent, last / axis.extent);
        }
    }
}

/// The number of distinct elements of a view, and those of them that were never written. `None` if they overlap, or do
/// not lie in one allocation.
pub(crate) fn of(grid: &Grid, view: &View) -> Option<(u64, Skipped)> {
    let Elements { span, run_bytes, outer, inner, is_regular } = Elements::of(view)?;
    let (allocation, _) =
        grid.global.locate(span.start, (span.end - span.start) as usize).ok().filter(|_| is_regular)?;
    let (runs, size) = (outer.iter().map(|axis| axis.extent).product::<u64>(), view.element_bytes);
    let mut skipped = Skipped { count: 0, within: view.axes.iter().map(|&(extent, _)| [0, extent]).collect() };
    outer.iter().chain(&inner).for_each(|axis| skipped.within[axis.position] = [u64::MAX, 0]);
    for run in 0..runs {
        let step =
            |(rest, start): (u64, u64), axis: &Axis| (rest / axis.extent, start + rest % axis.extent * axis.stride);
        let (_, start) = outer.iter().rev().fold((run, span.start), step);
        for bytes in grid.journal.runs_not_written(allocation, start..start + run_bytes) {
            let (first, end) = ((bytes.start as u64).div_ceil(size), bytes.end as u64 / size);
            if first < end {
                skipped.count += end - first;
                skipped.widen(inner.iter(), first, end - 1);
                skipped.widen(outer.iter().rev(), run, run);
            }
        }
    }
    if skipped.count == 0 {
        skipped.within.clear();
    }
    Some((runs * run_bytes / size, skipped))
}

/// The allocations that the kernel has written, and those that a parameter leads to which its code writes through.
fn outputs<'a>(grid: &Grid<'a>) -> Vec<&'a Allocation> {
    let mut outputs: Vec<_> = grid.journal.written_allocations(grid.global).collect();
    let meant = grid.pointers().filter(|pointer| pointer.is_written == Some(true));
    outputs.extend(meant.filter_map(|pointer| grid.global.near(pointer.address)));
    outputs.sort_by_key(|allocation| allocation.address);
    outputs.dedup_by_key(|allocation| allocation.address);
    outputs
}

/// Gives each output an entry in [`Report::computed`], with what was never written of it.
pub(crate) fn add(grid: &Grid, report: &mut Report) {
    let is_read_only = |view: &View| {
        let mut pointers = grid.pointers().filter(|pointer| pointer.address == view.address).peekable();
        pointers.peek().is_some() && pointers.all(|pointer| pointer.is_written == Some(false))
    };
    for allocation in outputs(grid).into_iter().filter(|_| report.complete) {
        let is_here = |address: u64| region_of(address) == region_of(allocation.address);
        let tensors = || grid.launch.tensors.iter().filter(|tensor| is_here(tensor.address));
        let mut views: Vec<_> = grid.launch.views.iter().filter(|view| is_here(view.address)).cloned().collect();
        if views.is_empty() {
            views.extend(tensors().map(|it| View::row_major(&it.name, it.address, it.element_bytes, &it.shape)));
        }
        let in_bytes = views.is_empty();
        if in_bytes {
            views.push(View::row_major(source_name(&allocation.name), allocation.address, 1, &[allocation.bytes]));
        }
        for view in views.iter().filter(|view| !is_read_only(view)) {
            let Some((elements, skipped)) = of(grid, view) else { continue };
            // The fragment check may know the same elements as a dense tensor, under a name like `b.T`.
            let dense = tensors().find(|tensor| tensor.address == view.address).map_or(&view.name, |it| &it.name);
            let known = report.computed.iter().position(|computed| computed.tensor == *dense);
            let formulas = known.map(|index| std::mem::take(&mut report.computed[index].formulas)).unwrap_or_default();
            let (unwritten, unwritten_within) = (skipped.count, skipped.within);
            let computed =
                Computed { tensor: view.name.clone(), elements, in_bytes, formulas, unwritten, unwritten_within };
            match known {
                Some(index) => report.computed[index] = computed,
                None => report.computed.push(computed),
            }
        }
    }
}
