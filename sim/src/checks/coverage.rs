//! Which elements of its inputs a launch has never read or never used, and which of its outputs it has never written or
//! written twice. An element counts as read, used or written if any of its bytes is.

use std::ops::Range;

use lanescope_isa::Lanes;
use rustc_hash::FxHashSet;

use crate::events::{CopySource, MemoryAccess};
use crate::machine::{Grid, source_name};
use crate::memory::{Allocation, Axis, ByteLog, Elements, region_of, slot_of};
use crate::{Computed, Input, Report, View};

/// The bytes of global memory that a launch has touched, as far as a check has noted them. Atomics are left out.
pub(crate) struct Traffic {
    pub(crate) read: ByteLog,
    written: ByteLog,
    rewritten: ByteLog,
}

impl Traffic {
    pub(crate) fn new(grid: &Grid) -> Self {
        Self {
            read: ByteLog::new(grid.global),
            written: ByteLog::new(grid.global),
            rewritten: ByteLog::new(grid.global),
        }
    }

    #[inline]
    pub(crate) fn add(&self, grid: &Grid, access: &MemoryAccess, is_atomic: bool) {
        let allocation = access.lanes.first().and_then(|lane| grid.global.near(access.addresses[lane]));
        let Some(allocation) = allocation.filter(|_| !is_atomic) else { return };
        let mut insert = if access.writes { &self.written } else { &self.read }.inserter(allocation);
        let mut rewrite = self.rewritten.inserter(allocation);
        ByteLog::for_each_word(allocation, access.addresses, access.lanes, access.bytes, |word, bits| {
            let again = insert(word, bits);
            if access.writes && again != 0 {
                rewrite(word, again);
            }
        });
    }

    #[inline]
    pub(crate) fn add_copy(&self, grid: &Grid, mut lanes: Lanes, source: &CopySource) {
        while let Some(first) = lanes.first() {
            let (address, bytes) = (source.addresses[first], source.bytes[first]);
            let alike = lanes
                & Lanes::such_that(|lane| {
                    (source.bytes[lane] == bytes) & (region_of(source.addresses[lane]) == region_of(address))
                });
            lanes &= !alike;
            if let Some(allocation) = grid.global.near(address).filter(|_| bytes > 0) {
                let mut insert = self.read.inserter(allocation);
                ByteLog::for_each_word(allocation, &source.addresses, alike, bytes as usize, |word, bits| {
                    insert(word, bits);
                });
            }
        }
    }

    /// Whether the launch reads a byte. If only some blocks have run, the others may read any.
    pub(crate) fn may_read(&self, grid: &Grid, address: u64) -> bool {
        grid.selected.is_some() || self.read.contains(grid.global, address)
    }

    /// The slots of the allocations of which a quarter or more is known to be never read.
    pub(crate) fn partly_unread(&self, grid: &Grid) -> FxHashSet<usize> {
        let partly_read = self.read.allocations(grid.global).filter(|it| 4 * self.read.count(it) <= 3 * it.bytes);
        partly_read.filter(|_| grid.selected.is_none()).filter_map(|allocation| slot_of(allocation.address)).collect()
    }
}

/// Some elements of an array.
#[derive(Default)]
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

/// The number of distinct elements of a view, and those that the launch has not written. See [`select`] for `None`.
pub(crate) fn unwritten(grid: &Grid, view: &View) -> Option<(u64, Skipped)> {
    select(grid, view, |allocation, addresses| grid.journal.runs_not_written(allocation, addresses))
}

/// The number of distinct elements of a view, and those of them that lie in the runs of bytes which `runs_in` gives for
/// some addresses. `None` if the elements overlap, or do not lie in one allocation.
fn select(
    grid: &Grid,
    view: &View,
    runs_in: impl Fn(&Allocation, Range<u64>) -> Vec<Range<usize>>,
) -> Option<(u64, Skipped)> {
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
        for bytes in runs_in(allocation, start..start + run_bytes) {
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

/// Each of these allocations once, in the order of their addresses.
fn distinct<'a>(allocations: impl Iterator<Item = &'a Allocation>) -> Vec<&'a Allocation> {
    let mut allocations: Vec<_> = allocations.collect();
    allocations.sort_by_key(|allocation| allocation.address);
    allocations.dedup_by_key(|allocation| allocation.address);
    allocations
}

/// The allocations that the kernel has written, and those that a parameter leads to which its code writes through.
fn outputs<'a>(grid: &Grid<'a>) -> Vec<&'a Allocation> {
    let meant = grid.pointers().filter(|pointer| pointer.is_written == Some(true));
    let meant = meant.filter_map(|pointer| grid.global.near(pointer.address));
    distinct(grid.journal.written_allocations(grid.global).chain(meant))
}

/// The arrays in an allocation, and whether it has none and is taken as bytes.
fn views_in(grid: &Grid, allocation: &Allocation) -> (Vec<View>, bool) {
    let is_here = |address: u64| region_of(address) == region_of(allocation.address);
    let mut views: Vec<_> = grid.launch.views.iter().filter(|view| is_here(view.address)).cloned().collect();
    if views.is_empty() {
        let tensors = grid.launch.tensors.iter().filter(|tensor| is_here(tensor.address));
        views.extend(tensors.map(|it| View::row_major(&it.name, it.address, it.element_bytes, &it.shape)));
    }
    if views.is_empty() {
        return (
            vec![View::row_major(source_name(&allocation.name), allocation.address, 1, &[allocation.bytes])],
            true,
        );
    }
    (views, false)
}

/// Whether the kernel has a pointer to a view, and its code writes through none.
fn is_read_only(grid: &Grid, view: &View) -> bool {
    let mut pointers = grid.pointers().filter(|pointer| pointer.address == view.address).peekable();
    pointers.peek().is_some() && pointers.all(|pointer| pointer.is_written == Some(false))
}

/// An entry for each array that the launch reads, or has a pointer to that it never writes through. `used` has the bytes
/// that reach an output or steer the kernel, if those are known.
pub(crate) fn inputs(grid: &Grid, read: &ByteLog, used: Option<&ByteLog>) -> Vec<Input> {
    let meant = grid
        .pointers()
        .filter(|pointer| pointer.is_written == Some(false))
        .filter_map(|it| grid.global.near(it.address));
    let allocations = distinct(read.allocations(grid.global).chain(meant));
    let outputs: Vec<_> = outputs(grid).iter().map(|allocation| allocation.address).collect();
    let mut inputs = Vec::new();
    for allocation in allocations {
        let (views, in_bytes) = views_in(grid, allocation);
        for view in views.iter().filter(|view| !outputs.contains(&allocation.address) || is_read_only(grid, view)) {
            let Some((elements, unread)) =
                select(grid, view, |allocation, at| read.runs(read, allocation, at, |read, _| !read))
            else {
                continue;
            };
            let unused = used.and_then(|used| {
                select(grid, view, |allocation, at| read.runs(used, allocation, at, |read, used| read & !used))
            });
            let (unused, unused_within) = unused.map(|(_, unused)| (unused.count, unused.within)).unzip();
            inputs.push(Input {
                tensor: view.name.clone(),
                elements,
                in_bytes,
                unread: unread.count,
                unread_within: unread.within,
                unused,
                unused_within: unused_within.unwrap_or_default(),
            });
        }
    }
    inputs
}

/// Gives each output an entry in [`Report::computed`], with what was never written of it, and what was written twice.
pub(crate) fn add(grid: &Grid, traffic: &Traffic, fitted: &[View], report: &mut Report) {
    if !report.is_whole() {
        return;
    }
    for allocation in outputs(grid) {
        let (mut views, mut in_bytes) = views_in(grid, allocation);
        if let Some(fitted) = fitted.iter().find(|view| view.address == allocation.address) {
            (views, in_bytes) = (vec![fitted.clone()], false);
        }
        let has_rewrites = traffic.rewritten.count(allocation) > 0;
        for view in views.iter().filter(|view| !is_read_only(grid, view)) {
            let Some((elements, unwritten)) = unwritten(grid, view) else { continue };
            let twice = |allocation: &Allocation, at| {
                traffic.rewritten.runs(&traffic.rewritten, allocation, at, |bits, _| bits)
            };
            let (_, rewritten) = has_rewrites.then(|| select(grid, view, twice)).flatten().unwrap_or_default();
            // The fragment check may have listed the same elements as a dense tensor, under a name like `b.T`.
            let dense = grid
                .launch
                .tensors
                .iter()
                .find(|tensor| tensor.address == view.address)
                .map_or(&view.name, |it| &it.name);
            let known = report.computed.iter().position(|computed| computed.tensor == *dense);
            let computed = Computed {
                in_bytes,
                formulas: known.map(|index| std::mem::take(&mut report.computed[index].formulas)).unwrap_or_default(),
                unwritten: unwritten.count,
                unwritten_within: unwritten.within,
                rewritten: rewritten.count,
                rewritten_within: rewritten.within,
                ..Computed::new(&view.name, elements)
            };
            match known {
                Some(index) => report.computed[index] = computed,
                None => report.computed.push(computed),
            }
        }
    }
}
