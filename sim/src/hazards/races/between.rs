//! Races between blocks.
//!
//! Blocks run in parallel, so each keeps its own records of global memory. Between epochs these are compared with those
//! of the whole grid, in block order, and so the findings do not depend on the host's threads.

use lanescope_isa::{Lanes, Pc, Space};
use rustc_hash::FxHashSet;

use super::cell::Judge;
use super::clock::{Agent, Blocks};
use super::conflict::{Conflict, Conflicts, Party};
use super::record::{Bytes, Record};
use super::shadow::Shadow;
use super::within::TOLD;

/// The accesses of all blocks to global memory. A record's owner is its block.
#[derive(Default)]
pub(super) struct Between {
    shadow: Shadow,
}

impl Between {
    /// Before the last [`Self::meet`] of a block: what no other block has come near needs no comparing.
    pub(super) fn inherit(&mut self, block: u64, own: &mut Shadow) {
        self.shadow.adopt(own, |_, cell| {
            cell.writes.iter_mut().chain(&mut cell.others).for_each(|record| record.owner = block as u32);
        });
    }

    /// Enters the new records of a block, whose owners say which of its `views` they were made under.
    pub(super) fn meet(&mut self, block: u64, own: &mut Shadow, views: &[Blocks], conflicts: &mut Conflicts) {
        let mut counted = FxHashSet::default();
        own.drain_dirty(|address, cell| {
            // A poll comes first, since a write may rely on what it saw.
            let value = Some(cell.value());
            let others = cell.others.iter_mut().map(|record| (record, None));
            for (record, value) in others.chain(cell.writes.iter_mut().map(|record| (record, value))) {
                if let Some(view) = views.get(std::mem::replace(&mut record.owner, TOLD) as usize) {
                    let mut new = *record;
                    new.owner = block as u32;
                    let mut judge = Across { new, view, address, conflicts, counted: &mut counted };
                    self.shadow.cell(address).enter(new, value, &mut judge);
                }
            }
        });
    }
}

struct Across<'a> {
    new: Record,
    view: &'a Blocks,
    address: u64,
    conflicts: &'a mut Conflicts,
    /// The warp instructions that have been found to conflict, each with the other instruction.
    counted: &'a mut FxHashSet<(u8, u32, [Pc; 2])>,
}

impl Judge for Across<'_> {
    const CAPACITY: usize = 32;

    fn open(&self, old: &Record, lanes: Lanes) -> Lanes {
        if old.owner == self.new.owner {
            return if old.warp == self.new.warp { lanes & !self.new.lanes_at(old.bytes) } else { lanes };
        }
        self.view.get(old.owner).map_or(lanes, |times| times.open(Agent::Threads(old.warp), old.time, lanes))
    }

    fn may_replace(&self, _: &Record) -> bool {
        true
    }

    fn is_settled(&self, _: &Record) -> bool {
        false
    }

    #[cold]
    fn conflict(&mut self, old: &Record, lanes: Lanes, bytes: Bytes) {
        let new = &self.new;
        // The block has judged its own threads.
        if old.owner == new.owner || lanes.is_empty() || !self.counted.insert((new.warp, new.time, [old.pc, new.pc])) {
            return;
        }
        let first = 1 << bytes.trailing_zeros();
        let lanes = Some(lanes & old.lanes_at(first)).filter(|lanes| !lanes.is_empty()).unwrap_or(lanes);
        self.conflicts.add(Conflict {
            parties: [Party::new(old.owner.into(), old, lanes), Party::new(new.owner.into(), new, new.lanes_at(first))],
            space: Space::Global,
            address: self.address + u64::from(bytes.trailing_zeros()),
            copy: None,
            is_signalled: self.view.get(old.owner).is_some(),
            count: 1,
        });
    }
}
