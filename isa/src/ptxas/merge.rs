//! Which shared-memory accesses the machine code really has.
//!
//! `ptxas` takes accesses apart into elements, drops the loads that nothing uses, and puts neighbours together again
//! where it can prove their alignment. A wide access has other phases than its parts, so the bank model must count
//! what is left. Execution still follows the PTX: only each access's [`Piece`]s change.

use std::collections::BTreeMap;

use petgraph::graph::NodeIndex;
use rustc_hash::FxHashMap;

use super::addresses::{Addresses, Terms};
use super::values::Values;
use super::{is_subroutine, regions, splits_block};
use crate::atomic::{Atomic, Update};
use crate::error::Result;
use crate::ir::{Action, Body, Step};
use crate::op::{Access, Op, Piece};
use crate::types::{Space, Type};
use crate::warp::Exchange;

/// What addresses that differ by a constant have in common: the space, the terms, and the part of the constant that
/// makes them aligned.
type Base = (Space, Terms, u32);

/// A weak load or store that may be merged.
struct Candidate {
    base: Base,
    offset: u32,
    bytes: u32,
    /// The size of the elements that it is taken apart into.
    unit: u32,
    /// A load that `nvcc` has widened is narrowed like others, but merges with none.
    is_widened: bool,
}

/// The neighbourhood of one widest access: a base, the unit, and the start.
type Chunk = (Base, u32, u32);

/// Accesses that may become one.
struct Group {
    chunk: Chunk,
    width: u32,
    /// Each element by its offset, with the first step that has it.
    elements: BTreeMap<u32, usize>,
}

fn may_be_shared(space: Space) -> bool {
    matches!(space, Space::Shared | Space::Generic)
}

/// Whether `ptxas` moves no shared load across the step. It does not look at addresses for this.
fn clobbers(step: &Step) -> bool {
    is_subroutine(step)
        || match step.op() {
            Some(
                Op::WaitGroup(_) | Op::Mbarrier(..) | Op::Barrier(_) | Op::Fence(_) | Op::Exchange(Exchange::Sync),
            ) => true,
            op => op.and_then(|op| op.data_flow().destination()).is_some_and(|address| may_be_shared(address.space)),
        }
}

fn reads_shared(step: &Step) -> bool {
    match step.op() {
        Some(Op::Load(Access { address, .. }) | Op::LoadMatrix(address, _) | Op::LoadTile(address, _)) => {
            may_be_shared(address.space)
        }
        _ => false,
    }
}

struct Merger<'a> {
    body: &'a Body,
    values: &'a Values,
    needed: Vec<bool>,
    candidates: FxHashMap<usize, Candidate>,
    alignments: FxHashMap<Base, u32>,
    pieces: FxHashMap<usize, Vec<Piece>>,
}

/// Gives the number of accesses that changed.
pub(super) fn merge(body: &mut Body) -> Result<u32> {
    let accesses = |step: &Step| match step.op() {
        Some(Op::Load(a) | Op::Store(a) | Op::Atomic(a, _)) => may_be_shared(a.address.space),
        _ => false,
    };
    if !body.steps.iter().any(accesses) {
        return Ok(0);
    }
    let values = Values::of(body)?;
    let addresses = Addresses::new(body, &values);

    let mut merger = Merger {
        body,
        values: &values,
        needed: values.needed(body),
        candidates: FxHashMap::default(),
        alignments: FxHashMap::default(),
        pieces: FxHashMap::default(),
    };
    (0..body.steps.len()).for_each(|index| merger.consider(index, &addresses));
    merger.loads();
    merger.stores();

    let mut count = 0;
    for (index, pieces) in merger.pieces {
        if let Action::Op(Op::Load(access) | Op::Store(access) | Op::Atomic(access, _)) = &mut body.steps[index].action
        {
            count += u32::from(access.pieces[..] != pieces[..]);
            access.pieces = pieces.into();
        }
    }
    Ok(count)
}

impl Merger<'_> {
    fn consider(&mut self, index: usize, addresses: &Addresses) {
        let step = &self.body.steps[index];
        let access = match step.op() {
            Some(Op::Atomic(access, atomic))
                if access.address.space == Space::Shared && self.combines(index, *atomic, addresses) =>
            {
                self.pieces.insert(index, vec![Piece { combined: true, ..access.pieces[0] }]);
                return;
            }
            Some(Op::Load(access) | Op::Store(access))
                if may_be_shared(access.address.space) && !access.order.is_strong() =>
            {
                access
            }
            _ => return,
        };
        let (bytes, element) = (u32::from(access.bytes), u32::from(access.element_bytes));
        // A half that is extended into a wider register stays apart, as bytes do.
        let extended = !step.outputs.is_empty()
            && self.body.steps[index + 1].origin.line == step.origin.line
            && self.body.steps[index + 1].inputs[..] == [step.outputs[0].into()];
        if element == 1 || bytes == 2 && extended {
            return;
        }
        let sum = addresses.sum(self.values.input(index, 0));
        let (constant, proven) =
            (sum.constant.wrapping_add(access.address.offset as u32), 1 << addresses.zeros(&sum.terms).min(4));
        // An access proves its own alignment.
        let residue = if proven < bytes { constant % bytes } else { 0 };
        let base = (access.address.space, sum.terms, residue);
        let alignment = self.alignments.entry(base.clone()).or_default();
        *alignment = bytes.max(proven).max(*alignment);
        if (constant - residue).is_multiple_of(bytes) {
            self.candidates.insert(
                index,
                Candidate {
                    base,
                    offset: constant - residue,
                    bytes,
                    unit: element.max(bytes.min(4)),
                    is_widened: access.used_bytes.is_some(),
                },
            );
            self.pieces.insert(index, Vec::new());
        }
    }

    /// Whether the lanes of an atomic that are on one word are served together: by `ATOMS.POPC.INC` for a count, or
    /// by one lane after a reduction where the address is the same in all.
    fn combines(&self, index: usize, Atomic { op, ty }: Atomic, addresses: &Addresses) -> bool {
        let unused = self.body.steps[index].outputs.is_empty() || !self.needed[self.values.output(index, 0).0];
        let uniform = ty.bits() == 32 && !ty.is_float() && addresses.is_uniform(self.values.input(index, 0));
        match (op, self.values.as_constant(self.values.input(index, 2))) {
            (Update::Add, Some(1)) | (Update::Increment, Some(u32::MAX)) if ty == Type::U32 && unused => true,
            (Update::Add, _) => uniform,
            (Update::Min | Update::Max | Update::And | Update::Or | Update::Xor, _) => uniform && unused,
            _ => false,
        }
    }

    /// An empty group for the element of step `index` at `offset`.
    fn group(&self, index: usize, offset: u32) -> Group {
        let Candidate { base, unit, .. } = &self.candidates[&index];
        let width = self.alignments[base].min(4 * unit);
        Group { chunk: (base.clone(), *unit, offset / width * width), width, elements: BTreeMap::new() }
    }

    fn elements(&self, index: usize) -> impl Iterator<Item = u32> + use<> {
        let Candidate { offset, bytes, unit, .. } = self.candidates[&index];
        (0..bytes / unit).map(move |i| offset + i * unit)
    }

    /// Loads merge into an earlier one that dominates them, as long as shared memory cannot have changed between.
    /// Lone halves merge only within a basic block.
    fn loads(&mut self) {
        let (flow, versions) = (&self.values.flow, self.versions());
        let (dominators, regions) = (flow.dominators(), regions(self.body, flow));
        let dominates = |a: usize, b: usize| {
            let chain = dominators.dominators(NodeIndex::new(flow.block_of[b]));
            self.body.steps[a].guard.is_none()
                && chain.is_some_and(|chain| chain.take(256).any(|block| block.index() == flow.block_of[a]))
        };
        let (mut groups, mut open) = (Vec::<Group>::new(), FxHashMap::<_, (usize, usize)>::default());
        for index in flow.order.iter().flat_map(|&block| flow.blocks[block].steps.clone()) {
            let (Some(load), outputs @ 1..) = (self.candidates.get(&index), self.body.steps[index].outputs.len())
            else {
                continue;
            };
            let is_needed = |offset: u32| {
                let row = |offset: u32| (offset * outputs as u32 / load.bytes) as usize;
                (row(offset - load.offset)..row(offset - load.offset + load.unit))
                    .any(|row| self.needed[self.values.output(index, row).0])
            };
            // What the last store wrote is still in registers.
            let is_stored = |offset: u32| {
                self.candidates.get(&versions[index]).is_some_and(|store| {
                    store.base == load.base
                        && offset.wrapping_sub(store.offset) < store.bytes
                        && store.unit == load.unit
                        && self.body.steps[versions[index]].guard.is_none()
                })
            };
            for offset in self.elements(index).filter(|&offset| is_needed(offset) && !is_stored(offset)) {
                let new = self.group(index, offset);
                let apart = (load.is_widened.then_some(index), (load.unit == 2).then_some(regions[index]));
                let key = (versions[index], apart, new.chunk.clone());
                let joined = open
                    .get(&key)
                    .filter(|&&(_, first)| first == index || dominates(first, index))
                    .map(|entry| entry.0);
                let group = joined.unwrap_or_else(|| {
                    open.insert(key, (groups.len(), index));
                    groups.push(new);
                    groups.len() - 1
                });
                groups[group].elements.entry(offset).or_insert(index);
            }
        }
        groups.iter().for_each(|group| self.split(group, group.chunk.2, group.width, true));
    }

    /// For each step, the last step that may have changed shared memory, or a number past all steps for a block that
    /// can be reached with several.
    fn versions(&self) -> Vec<usize> {
        let (flow, count) = (&self.values.flow, self.body.steps.len());
        let (mut versions, mut at_end) = (vec![0; count], vec![None; flow.blocks.len()]);
        let mut mixed: Vec<bool> = (0..flow.blocks.len()).map(|block| block == 0).collect();
        for sweep in 0.. {
            let mut changed = false;
            for &block in &flow.order {
                let mut arriving = flow.blocks[block].predecessors.iter().filter_map(|&from| at_end[from]);
                let first = arriving.next();
                mixed[block] |= sweep > 16 || arriving.any(|other| Some(other) != first);
                let mut version = first.filter(|_| !mixed[block]).unwrap_or(count + block);
                for index in flow.blocks[block].steps.clone() {
                    versions[index] = version;
                    version = if clobbers(&self.body.steps[index]) { index } else { version };
                }
                changed |= at_end[block].replace(version) != Some(version);
            }
            if !changed {
                break;
            }
        }
        versions
    }

    /// Stores merge only if they follow each other in a basic block, with no other shared access between.
    fn stores(&mut self) {
        let (mut groups, mut is_open) = (Vec::<Group>::new(), false);
        for (index, step) in self.body.steps.iter().enumerate() {
            is_open &= !splits_block(step) && !matches!(step.action, Action::Label(_) | Action::Branch(_));
            let Some(store) = self.candidates.get(&index).filter(|_| step.outputs.is_empty()) else {
                is_open &= !clobbers(step) && !reads_shared(step);
                continue;
            };
            let mut new = self.group(index, store.offset);
            new.elements.extend(self.elements(index).map(|offset| (offset, index)));
            let is_apart = |open: &Group| new.elements.keys().all(|offset| !open.elements.contains_key(offset));
            match groups.last_mut() {
                Some(open) if is_open && open.chunk == new.chunk && is_apart(open) => {
                    open.elements.extend(new.elements)
                }
                _ => groups.push(new),
            }
            is_open = step.guard.is_none();
        }
        groups.iter().for_each(|group| self.split(group, group.chunk.2, group.width, false));
    }

    /// Makes the widest accesses of the elements in a part of a group. A load of four may skip one.
    fn split(&mut self, group: &Group, start: u32, width: u32, loads: bool) {
        let (present, room) = (group.elements.range(start..=start + (width - 1)), width / group.chunk.1);
        let Some(&first) = present.clone().map(|(_, step)| step).min() else { return };
        if present.count() as u32 + u32::from(loads && room == 4) < room {
            return [start, start + width / 2].into_iter().for_each(|start| self.split(group, start, width / 2, loads));
        }
        let piece = Piece {
            offset: start.wrapping_sub(self.candidates[&first].offset) as i8,
            bytes: width as u8,
            combined: false,
        };
        self.pieces.entry(first).or_default().push(piece);
    }
}
