//! Finds the instructions of a modelled listing by their PTX lines.

use std::collections::BTreeMap;

use super::super::{Kind, Listing, MachineOp};
use super::opcodes::Family;
use crate::error::PtxLine;
use crate::program::{Instruction, Pc};
use crate::types::Space;

pub(super) struct LineIndex<'a> {
    code: &'a [Instruction],
    listing: &'a Listing,
    /// The first instruction of each line that has any.
    pcs: BTreeMap<PtxLine, Pc>,
    selected: BTreeMap<PtxLine, Vec<&'a MachineOp>>,
}

impl<'a> LineIndex<'a> {
    pub(super) fn new(code: &'a [Instruction], listing: &'a Listing) -> Self {
        let mut pcs = BTreeMap::new();
        for (pc, instruction) in (0..).map(Pc).zip(code) {
            pcs.entry(instruction.origin.line).or_insert(pc);
        }
        let mut selected = BTreeMap::<_, Vec<_>>::new();
        for op in listing.regions.iter().flat_map(|region| &region.code).filter(|op| op.kind != Kind::Rename) {
            selected.entry(code[op.pc.0 as usize].origin.line).or_default().push(op);
        }
        for ops in selected.values_mut() {
            ops.sort_by_key(|op| op.pc);
        }
        Self { code, listing, pcs, selected }
    }

    /// The first instruction on a line, or else that of the nearest line before.
    pub(super) fn pc(&self, line: PtxLine) -> Pc {
        self.pcs.range(..=line).next_back().map_or(Pc(0), |(_, &pc)| pc)
    }

    pub(super) fn line(&self, op: &MachineOp) -> PtxLine {
        self.code[op.pc.0 as usize].origin.line
    }

    pub(super) fn family(&self, op: &MachineOp) -> Option<Family> {
        op.request.and(Family::of(op.kind, &self.code[op.pc.0 as usize].op))
    }

    pub(super) fn may_be_local(&self, op: &MachineOp) -> bool {
        let address = self.code[op.pc.0 as usize].op.data_flow().address();
        address.is_some_and(|address| matches!(address.space, Space::Local | Space::Generic))
    }

    /// The instructions that were selected for a line.
    pub(super) fn on(&self, line: PtxLine) -> &[&'a MachineOp] {
        self.selected.get(&line).map_or(&[], Vec::as_slice)
    }

    /// The instructions that were selected for a line and for all later lines.
    pub(super) fn from(&self, line: PtxLine) -> impl Iterator<Item = &'a MachineOp> {
        self.selected.range(line..).flat_map(|(_, ops)| ops.iter().copied())
    }

    pub(super) fn region_of(&self, pc: Pc) -> u32 {
        self.listing.places[pc.0 as usize].region
    }

    pub(super) fn in_region(&self, region: u32) -> &'a [MachineOp] {
        &self.listing.regions[region as usize].code
    }
}
