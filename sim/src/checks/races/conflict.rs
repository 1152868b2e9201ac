//! Pairs of unordered accesses, as they are collected.

use std::mem::{Discriminant, discriminant};
use std::ops::RangeInclusive;

use lanescope_isa::{Lanes, Pc, Space};
use rustc_hash::FxHashMap;

use super::clock::Time;
use super::pipeline::MissingWait;
use super::record::{Bytes, Record, Use};

/// The most racing loads that a launch keeps for its replay.
const MAX_LOADS: usize = 1 << 21;
/// Of the equal writes of two instructions, so many are kept from each block, from the first few blocks and the last.
const EQUAL_WRITES_OF_BLOCK: usize = 512;
const FIRST_BLOCKS: usize = 3;

/// One side of a conflict.
#[derive(Clone, Copy, Debug)]
pub(super) struct Party {
    pub(super) block: u64,
    pub(super) warp: u32,
    pub(super) lane: usize,
    pub(super) pc: Pc,
    pub(super) time: Time,
    pub(super) how: Use,
}

impl Party {
    pub(super) fn new(block: u64, record: &Record, lanes: Lanes) -> Self {
        let Record { warp, pc, time, how, .. } = *record;
        Self { block, warp: warp.into(), lane: lanes.first().unwrap_or(0), pc, time, how }
    }
}

/// What is known of a `cp.async` in a conflict.
#[derive(Clone, Copy, Debug)]
pub(super) struct Copy {
    /// Which of the parties it is.
    pub(super) party: usize,
    pub(super) group: u32,
    pub(super) gap: MissingWait,
    /// The global address of the byte that it brings.
    pub(super) source: Option<u64>,
}

/// What the run shows of why two accesses are unordered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Missing {
    Anything,
    /// The earlier was released and observed, and nothing acquired it.
    Acquire,
    /// The earlier one's block has released other accesses to the later, but not this one.
    Release,
    /// Both are strong, and the scope of one leaves out the other.
    Scope,
    /// The later is an `ld.global.nc`, which nothing can order.
    Coherence,
}

/// The loads of some bytes by some threads over a stretch of time, all of which race with one write.
#[derive(Clone, Debug)]
pub(super) struct RacingLoads {
    pub(super) block: u64,
    pub(super) warp: u32,
    pub(super) lanes: Lanes,
    pub(super) times: RangeInclusive<Time>,
    /// The address of the cell, and the bytes in it.
    pub(super) cell: u64,
    pub(super) bytes: Bytes,
}

/// Two unordered writes that gave some bytes the same value.
#[derive(Clone, Copy, Debug)]
pub(super) struct EqualWrites {
    pub(super) parties: [Party; 2],
    pub(super) cell: u64,
    pub(super) bytes: Bytes,
}

/// What it takes to make a conflict a finding.
#[derive(Clone, Debug)]
pub(super) enum Proof {
    /// Nothing more.
    Given,
    /// The value of one of these loads has to be used. `is_partial` says that there were more.
    Loads { loads: Vec<RacingLoads>, is_partial: bool },
    /// Two of these writes have to differ on other data. There is a list for each block that was sampled.
    EqualWrites(Vec<Vec<EqualWrites>>),
}

#[derive(Clone, Debug)]
pub(super) struct Conflict {
    /// The two accesses, in the order of this run.
    pub(super) parties: [Party; 2],
    pub(super) space: Space,
    pub(super) address: u64,
    pub(super) copy: Option<Copy>,
    pub(super) missing: Missing,
    pub(super) proof: Proof,
    /// Warp instructions.
    pub(super) count: u64,
}

/// The two instructions, whether they are of different blocks, what a copy lacks, and the kind of proof.
type Cause = ([Pc; 2], bool, Option<Discriminant<MissingWait>>, Discriminant<Proof>);

/// The first example of each cause, in the order in which they were found.
#[derive(Default)]
pub(super) struct Conflicts {
    pub(super) all: Vec<Conflict>,
    positions: FxHashMap<Cause, usize>,
    loads: usize,
    /// Whether an access might have raced with one that was forgotten.
    pub(super) has_missed: bool,
}

impl Proof {
    /// The proof for a conflict between accesses with these uses, which has no examples yet.
    pub(super) fn needed_by(uses: [Use; 2], are_equal: bool) -> Self {
        match uses {
            _ if are_equal => Self::EqualWrites(vec![Vec::new()]),
            [a, b] if a.reads_data() || b.reads_data() => Self::Loads { loads: Vec::new(), is_partial: false },
            _ => Self::Given,
        }
    }
}

impl Conflict {
    pub(super) fn is_between_blocks(&self) -> bool {
        self.parties[0].block != self.parties[1].block
    }

    pub(super) fn both_write(&self) -> bool {
        self.parties.iter().all(|party| party.how.writes())
    }

    /// The `wait_group` count that would cover the copy, if the count is what is wrong.
    pub(super) fn needed_count(&self) -> Option<u32> {
        match self.copy? {
            Copy { gap: MissingWait::Count(wait), group, .. } => Some(wait.committed - 1 - group),
            _ => None,
        }
    }

    /// Of two examples of one cause, the better is the one whose fix covers both.
    fn is_better_than(&self, other: &Self) -> bool {
        let spans_warps = |conflict: &Self| conflict.parties[0].warp != conflict.parties[1].warp;
        self.needed_count() < other.needed_count() || other.copy.is_none() && spans_warps(self) && !spans_warps(other)
    }
}

impl Conflicts {
    /// Gives the position of its cause.
    pub(super) fn add(&mut self, conflict: Conflict) -> usize {
        let gap = conflict.copy.map(|copy| discriminant(&copy.gap));
        let pcs = conflict.parties.map(|party| party.pc);
        let cause = (pcs, conflict.is_between_blocks(), gap, discriminant(&conflict.proof));
        let position = *self.positions.entry(cause).or_insert(self.all.len());
        match self.all.get_mut(position) {
            None => self.all.push(conflict),
            Some(known) => {
                known.count += conflict.count;
                if conflict.is_better_than(known) {
                    let Conflict { parties, space, address, copy, missing, .. } = conflict;
                    (known.parties, known.space, known.address) = (parties, space, address);
                    (known.copy, known.missing) = (copy, missing);
                }
            }
        }
        position
    }

    pub(super) fn add_loads(&mut self, position: usize, new: RacingLoads) {
        let Proof::Loads { loads, is_partial } = &mut self.all[position].proof else { return };
        let key = |it: &RacingLoads| (it.block, it.warp, it.times.clone(), it.cell);
        match loads.last_mut() {
            Some(last) if key(last) == key(&new) && (last.lanes == new.lanes || last.bytes == new.bytes) => {
                (last.lanes, last.bytes) = (last.lanes | new.lanes, last.bytes | new.bytes);
            }
            _ if self.loads >= MAX_LOADS => *is_partial = true,
            _ => {
                loads.push(new);
                self.loads += 1;
            }
        }
    }

    pub(super) fn add_equal_writes(&mut self, position: usize, writes: impl FnOnce() -> EqualWrites) {
        if let Proof::EqualWrites(blocks) = &mut self.all[position].proof
            && blocks[0].len() < EQUAL_WRITES_OF_BLOCK
        {
            blocks[0].push(writes());
        }
    }

    /// Takes in those of a block.
    pub(super) fn absorb(&mut self, block: Self) {
        self.has_missed |= block.has_missed;
        for mut conflict in block.all {
            let empty = match conflict.proof {
                Proof::Given => Proof::Given,
                Proof::Loads { .. } => Proof::Loads { loads: Vec::new(), is_partial: false },
                Proof::EqualWrites(_) => Proof::EqualWrites(Vec::new()),
            };
            let proof = std::mem::replace(&mut conflict.proof, empty);
            let position = self.add(conflict);
            match (proof, &mut self.all[position].proof) {
                (Proof::Loads { loads, is_partial }, Proof::Loads { is_partial: known, .. }) => {
                    *known |= is_partial;
                    loads.into_iter().for_each(|loads| self.add_loads(position, loads));
                }
                (Proof::EqualWrites(own), Proof::EqualWrites(known)) => {
                    known.truncate(FIRST_BLOCKS);
                    known.extend(own);
                }
                _ => {}
            }
        }
    }
}

impl EqualWrites {
    /// The first of the `common` bytes of two records, as far as one lane of each writes them.
    pub(super) fn new(sides: [(u64, &Record, Lanes); 2], cell: u64, common: Bytes) -> Self {
        let [(_, old, unordered), (_, new, _)] = sides;
        let mut bytes = (0..16).map(|byte| common & 1 << byte);
        let first = bytes.find(|&byte| !(old.lanes_at(byte) & unordered).is_empty()).unwrap_or(common);
        let parties = sides.map(|(block, record, lanes)| Party::new(block, record, record.lanes_at(first) & lanes));
        Self { parties, cell, bytes: common & old.element_at(first) & new.element_at(first) }
    }
}
