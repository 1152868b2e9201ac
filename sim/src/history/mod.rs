//! The history of values: how one element of an output was computed, down to the inputs.
//!
//! ```text
//! a run ─ writers ─▶ which clusters?   a second run ─ trace ─▶ History ─ expand ─▶ Computation of one element
//! ```
//!
//! The [`trace`] only logs what each instruction read. All else is worked out backwards, for the few elements that are
//! asked about. A [`Computation`] is a graph of numbers, with the derivative of the element by each. From it come the
//! [`rounding`] error that the element may have, and the account of [`why`](why()) it has its value.

mod arrays;
mod computation;
mod control;
mod expand;
mod lines;
mod memory;
mod rounding;
mod trace;
mod why;
mod writers;

use std::collections::BTreeSet;
use std::sync::atomic::AtomicU64;

use lanescope_isa::{Instruction, Program};

pub(crate) use self::arrays::{Arrays, number};
pub(crate) use self::computation::{Computation, Kind, Node, NodeId};
pub(crate) use self::control::{Branch, Control};
pub(crate) use self::lines::{Line, Lines};
use self::memory::WriteIndex;
pub(crate) use self::rounding::Rounding;
pub(crate) use self::trace::{At, Cell};
use self::trace::{Recorder, Trace};
pub(crate) use self::why::{account, why};
pub(crate) use self::writers::Writers;
use self::writers::WritersTable;
use crate::machine::Grid;
use crate::{Error, Options, schedule};

/// The most memory that all traces of one history may take.
const MAX_BYTES: usize = 640 << 20;
/// The most clusters of one history.
const MAX_CLUSTERS: usize = 256;
/// How often a value is followed through global memory into further clusters.
const MAX_HANDOVERS: usize = 3;

/// What the analyses of one launch share. They run while global memory is as it was before the launch.
pub(crate) struct Context<'a> {
    pub(crate) grid: &'a Grid<'a>,
    pub(crate) options: &'a Options<'a>,
    pub(crate) arrays: &'a Arrays<'a>,
    pub(crate) writers: &'a WritersTable,
    pub(crate) lines: Lines<'a>,
}

/// An element of an array, with the value that the launch has left in it.
#[derive(Clone, Copy)]
pub(crate) struct Element {
    pub(crate) array: usize,
    pub(crate) index: u64,
    pub(crate) value: f64,
}

/// All that some clusters have done.
pub(crate) struct History<'a> {
    pub(crate) context: &'a Context<'a>,
    pub(crate) program: &'a Program,
    traces: Vec<Trace>,
    writes: WriteIndex,
    clusters: BTreeSet<u64>,
    /// For each instruction, whether the traces have a step of it.
    is_executed: Vec<bool>,
}

impl<'a> History<'a> {
    /// The instructions that its clusters have come to.
    fn executed(&self) -> impl Iterator<Item = &'a Instruction> {
        let code = self.program.code.iter().zip(&self.is_executed);
        code.filter_map(|(instruction, &is_executed)| is_executed.then_some(instruction))
    }

    /// Runs clusters again. Their traces are kept at least until they have written to the `wanted` addresses.
    pub(crate) fn record(context: &'a Context<'a>, clusters: BTreeSet<u64>, wanted: &[u64]) -> Result<Self, Error> {
        let grid = context.grid;
        let chosen: Vec<_> = clusters.iter().copied().take(MAX_CLUSTERS).collect();
        let clock = AtomicU64::new(0);
        let recorder = Recorder::new(grid, &chosen, wanted, &clock, MAX_BYTES / chosen.len().max(1));
        let observer = (None::<Writers>, Some(recorder));
        let replayed =
            if chosen.is_empty() { None } else { schedule::replay(grid, context.options, chosen.clone(), observer)? };
        let mut traces = replayed.and_then(|(_, recorder)| recorder).map(|it| it.traces).unwrap_or_default();
        traces.sort_by_key(|trace| trace.cluster);
        let mut is_executed = vec![false; grid.program.code.len()];
        traces.iter().flat_map(|trace| &trace.steps).for_each(|step| is_executed[step.pc.0 as usize] = true);
        Ok(Self { context, program: grid.program, writes: WriteIndex::of(&traces), traces, clusters, is_executed })
    }

    /// Records the clusters that have a part in these elements, and gives the computation of each.
    pub(crate) fn of(context: &'a Context<'a>, elements: &[Element]) -> Result<(Self, Vec<Computation>), Error> {
        let addresses: Vec<_> =
            elements.iter().map(|element| context.arrays.views[element.array].address_of(element.index)).collect();
        let last_writers = elements.iter().filter_map(|it| context.writers.last(context, it.array, it.index));
        let mut clusters: BTreeSet<_> = last_writers.map(|(cluster, _)| cluster).collect();
        clusters.extend(addresses.iter().flat_map(|&address| context.writers.all_near(address)));
        let mut handovers = 0;
        loop {
            let history = Self::record(context, clusters.clone(), &addresses)?;
            let computations = history.computations(elements);
            let loaded = computations.iter().flat_map(|computation| computation.elements());
            clusters.extend(loaded.flat_map(|(_, bytes)| context.writers.all_near(bytes.start)));
            if clusters == history.clusters || handovers == MAX_HANDOVERS {
                return Ok((history, computations));
            }
            handovers += 1;
        }
    }

    fn computations(&self, elements: &[Element]) -> Vec<Computation> {
        let most_nodes = expand::MAX_NODES / elements.len().max(3);
        elements.iter().map(|&element| expand::element(self, element, most_nodes)).collect()
    }

    /// The computation of the values that these selects have rejected.
    pub(crate) fn rejected(&self, selects: &[&Node]) -> Computation {
        expand::rejected(self, selects)
    }
}
