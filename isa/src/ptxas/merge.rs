//! Which shared-memory accesses the machine code really has.
//!
//! `ptxas` splits accesses into elements, removes the loads that nothing uses, and vectorises neighbouring elements
//! again where it can prove their alignment. A wide access has other phases than its parts, so the bank model must
//! count the accesses that remain. Execution still follows the PTX: only each access's [`Piece`]s change.

use std::collections::BTreeMap;

use petgraph::graph::NodeIndex;
use rustc_hash::FxHashMap;

use super::addresses::{AddressAnalysis, Terms};
use super::values::ValueNumbering;
use super::{is_subroutine, ptxas_blocks, splits_block};
use crate::atomic::{Atomic, Update};
use crate::error::Result;
use crate::ir::{Action, Body, IrInstruction};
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
    /// The size in bytes of the elements that the access is split into.
    element_bytes: u32,
    /// Whether `nvcc` has widened the load. Such a load is narrowed like any other, but is never merged.
    is_widened: bool,
}

/// The aligned range of addresses that one access of the greatest width covers.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Chunk {
    base: Base,
    element_bytes: u32,
    start: u32,
}

/// Accesses that may become one.
struct Group {
    chunk: Chunk,
    width: u32,
    /// For the offset of each element, the first instruction that accesses it.
    elements: BTreeMap<u32, usize>,
}

fn may_be_shared(space: Space) -> bool {
    matches!(space, Space::Shared | Space::Generic)
}

/// Whether `ptxas` moves no shared load across the instruction. `ptxas` decides this without alias analysis.
fn clobbers(instruction: &IrInstruction) -> bool {
    is_subroutine(instruction)
        || match instruction.op() {
            Some(
                Op::WaitGroup(..)
                | Op::Mbarrier(..)
                | Op::Barrier(_)
                | Op::Fence(_)
                | Op::ProxyFence(_)
                | Op::GridDependency(_)
                | Op::Warpgroup(_)
                | Op::Tcgen05(_)
                | Op::Exchange(Exchange::Sync),
            ) => true,
            op => op.and_then(|op| op.data_flow().destination()).is_some_and(|address| may_be_shared(address.space)),
        }
}

fn reads_shared(instruction: &IrInstruction) -> bool {
    match instruction.op() {
        Some(Op::Load(Access { address, .. }) | Op::LoadMatrix(address, _) | Op::LoadTile(address, _)) => {
            may_be_shared(address.space)
        }
        _ => false,
    }
}

struct Merger<'a> {
    body: &'a Body,
    values: &'a ValueNumbering,
    needed: Vec<bool>,
    candidates: FxHashMap<usize, Candidate>,
    alignments: FxHashMap<Base, u32>,
    pieces: FxHashMap<usize, Vec<Piece>>,
}

/// Returns the number of accesses that changed.
pub(super) fn merge(body: &mut Body) -> Result<u32> {
    let accesses = |instruction: &IrInstruction| match instruction.op() {
        Some(Op::Load(a) | Op::Store(a) | Op::Atomic(a, _)) => may_be_shared(a.address.space),
        _ => false,
    };
    if !body.instructions.iter().any(accesses) {
        return Ok(0);
    }
    let values = ValueNumbering::of(body)?;
    let addresses = AddressAnalysis::new(body, &values);

    let mut merger = Merger {
        body,
        values: &values,
        needed: values.needed(body),
        candidates: FxHashMap::default(),
        alignments: FxHashMap::default(),
        pieces: FxHashMap::default(),
    };
    for index in 0..body.instructions.len() {
        merger.classify(index, &addresses);
    }
    merger.merge_loads();
    merger.merge_stores();

    let mut count = 0;
    for (index, pieces) in merger.pieces {
        if let Action::Op(Op::Load(access) | Op::Store(access) | Op::Atomic(access, _)) =
            &mut body.instructions[index].action
        {
            count += u32::from(access.pieces[..] != pieces[..]);
            access.pieces = pieces.into();
        }
    }
    Ok(count)
}

impl Merger<'_> {
    fn classify(&mut self, index: usize, addresses: &AddressAnalysis) {
        let instruction = &self.body.instructions[index];
        let access = match instruction.op() {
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
        let bytes = u32::from(access.bytes);
        let element = u32::from(access.element_bytes);
        // A 16-bit load that is extended into a wider register is never merged, and neither are bytes.
        let extended = !instruction.outputs.is_empty()
            && self.body.instructions[index + 1].origin.line == instruction.origin.line
            && self.body.instructions[index + 1].inputs[..] == [instruction.outputs[0].into()];
        if element == 1 || bytes == 2 && extended {
            return;
        }
        let sum = addresses.sum(self.values.input(index, 0));
        let constant = sum.constant.wrapping_add(access.address.offset as u32);
        let proven_alignment = 1 << addresses.zeros(&sum.terms).min(4);
        // An access proves its own alignment.
        let residue = if proven_alignment < bytes { constant % bytes } else { 0 };
        let base = (access.address.space, sum.terms, residue);
        let alignment = self.alignments.entry(base.clone()).or_default();
        *alignment = bytes.max(proven_alignment).max(*alignment);
        if (constant - residue).is_multiple_of(bytes) {
            self.candidates.insert(
                index,
                Candidate {
                    base,
                    offset: constant - residue,
                    bytes,
                    element_bytes: element.max(bytes.min(4)),
                    is_widened: access.used_bytes.is_some(),
                },
            );
            self.pieces.insert(index, Vec::new());
        }
    }

    /// Whether the lanes of an atomic that address one word are served together: by `ATOMS.POPC.INC` for a counter, or
    /// by one lane after a warp reduction if the address is uniform.
    fn combines(&self, index: usize, Atomic { op, ty }: Atomic, addresses: &AddressAnalysis) -> bool {
        let unused = self.body.instructions[index].outputs.is_empty() || !self.needed[self.values.output(index, 0).0];
        let uniform = ty.bits() == 32 && !ty.is_float() && addresses.is_uniform(self.values.input(index, 0));
        match (op, self.values.as_constant(self.values.input(index, 2))) {
            (Update::Add, Some(1)) | (Update::Increment, Some(u32::MAX)) if ty == Type::U32 && unused => true,
            (Update::Add, _) => uniform,
            (Update::Min | Update::Max | Update::And | Update::Or | Update::Xor, _) => uniform && unused,
            _ => false,
        }
    }

    /// An empty group for the element of instruction `index` at `offset`.
    fn group(&self, index: usize, offset: u32) -> Group {
        let Candidate { base, element_bytes, .. } = &self.candidates[&index];
        let width = self.alignments[base].min(4 * element_bytes);
        Group {
            chunk: Chunk { base: base.clone(), element_bytes: *element_bytes, start: offset / width * width },
            width,
            elements: BTreeMap::new(),
        }
    }

    fn elements(&self, index: usize) -> impl Iterator<Item = u32> + use<> {
        let Candidate { offset, bytes, element_bytes, .. } = self.candidates[&index];
        (0..bytes / element_bytes).map(move |i| offset + i * element_bytes)
    }

    /// Merges each load into an earlier one that dominates it, if shared memory cannot have changed in between. Single
    /// 16-bit elements merge only within a basic block.
    fn merge_loads(&mut self) {
        let cfg = &self.values.cfg;
        let versions = self.versions();
        let dominators = cfg.dominators();
        let ptxas_blocks = ptxas_blocks(self.body, cfg);
        let dominates = |a: usize, b: usize| {
            let chain = dominators.dominators(NodeIndex::new(cfg.block_of[b]));
            self.body.instructions[a].guard.is_none()
                && chain.is_some_and(|chain| chain.take(256).any(|block| block.index() == cfg.block_of[a]))
        };
        let mut groups = Vec::<Group>::new();
        let mut open = FxHashMap::<_, (usize, usize)>::default();
        for index in cfg.reverse_postorder.iter().flat_map(|&block| cfg.blocks[block].instructions.clone()) {
            let (Some(load), outputs @ 1..) =
                (self.candidates.get(&index), self.body.instructions[index].outputs.len())
            else {
                continue;
            };
            let is_needed = |offset: u32| {
                let row = |offset: u32| (offset * outputs as u32 / load.bytes) as usize;
                (row(offset - load.offset)..row(offset - load.offset + load.element_bytes))
                    .any(|row| self.needed[self.values.output(index, row).0])
            };
            // `ptxas` forwards what the last store wrote, since it is still in registers.
            let is_stored = |offset: u32| {
                self.candidates.get(&versions[index]).is_some_and(|store| {
                    store.base == load.base
                        && offset.wrapping_sub(store.offset) < store.bytes
                        && store.element_bytes == load.element_bytes
                        && self.body.instructions[versions[index]].guard.is_none()
                })
            };
            for offset in self.elements(index).filter(|&offset| is_needed(offset) && !is_stored(offset)) {
                let new = self.group(index, offset);
                let partition =
                    (load.is_widened.then_some(index), (load.element_bytes == 2).then_some(ptxas_blocks[index]));
                let key = (versions[index], partition, new.chunk.clone());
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
        for group in &groups {
            self.cover(group, group.chunk.start, group.width, true);
        }
    }

    /// For each instruction, the version of shared memory that it sees: the index of the last instruction that may have
    /// changed that memory. A block that several versions reach starts a version of its own, numbered past all
    /// instructions.
    fn versions(&self) -> Vec<usize> {
        let cfg = &self.values.cfg;
        let count = self.body.instructions.len();
        let mut versions = vec![0; count];
        let mut at_end = vec![None; cfg.blocks.len()];
        let mut has_several_versions: Vec<bool> = (0..cfg.blocks.len()).map(|block| block == 0).collect();
        for sweep in 0.. {
            let mut changed = false;
            for &block in &cfg.reverse_postorder {
                let mut arriving = cfg.blocks[block].predecessors.iter().filter_map(|&from| at_end[from]);
                let first = arriving.next();
                has_several_versions[block] |= sweep > 16 || arriving.any(|other| Some(other) != first);
                let mut version = first.filter(|_| !has_several_versions[block]).unwrap_or(count + block);
                for index in cfg.blocks[block].instructions.clone() {
                    versions[index] = version;
                    if clobbers(&self.body.instructions[index]) {
                        version = index;
                    }
                }
                changed |= at_end[block].replace(version) != Some(version);
            }
            if !changed {
                break;
            }
        }
        versions
    }

    /// Merges stores that follow each other in a basic block, with no other shared access in between.
    fn merge_stores(&mut self) {
        let mut groups = Vec::<Group>::new();
        let mut is_open = false;
        for (index, instruction) in self.body.instructions.iter().enumerate() {
            is_open &=
                !splits_block(instruction) && !matches!(instruction.action, Action::Label(_) | Action::Branch(_));
            let Some(store) = self.candidates.get(&index).filter(|_| instruction.outputs.is_empty()) else {
                is_open &= !clobbers(instruction) && !reads_shared(instruction);
                continue;
            };
            let mut new = self.group(index, store.offset);
            new.elements.extend(self.elements(index).map(|offset| (offset, index)));
            let is_disjoint = |open: &Group| new.elements.keys().all(|offset| !open.elements.contains_key(offset));
            match groups.last_mut() {
                Some(open) if is_open && open.chunk == new.chunk && is_disjoint(open) => {
                    open.elements.extend(new.elements)
                }
                _ => groups.push(new),
            }
            is_open = instruction.guard.is_none();
        }
        for group in &groups {
            self.cover(group, group.chunk.start, group.width, false);
        }
    }

    /// Covers the group's elements in `width` bytes from `start` with the widest possible accesses. A load of four
    /// elements may include one that is unused.
    fn cover(&mut self, group: &Group, start: u32, width: u32, is_load: bool) {
        let present = group.elements.range(start..=start + (width - 1));
        let capacity = width / group.chunk.element_bytes;
        let Some(&first) = present.clone().map(|(_, instruction)| instruction).min() else { return };
        if present.count() as u32 + u32::from(is_load && capacity == 4) < capacity {
            self.cover(group, start, width / 2, is_load);
            self.cover(group, start + width / 2, width / 2, is_load);
            return;
        }
        let piece = Piece {
            offset: start.wrapping_sub(self.candidates[&first].offset) as i8,
            bytes: width as u8,
            combined: false,
        };
        self.pieces.entry(first).or_default().push(piece);
    }
}
