//! A filter that saves the stages of a pipeline from being entered in the shadow cells.
//!
//! A *stage* is shared memory that one bulk copy has filled. In a correct kernel, all reads of it happen after that copy, and
//! before the copy that fills it again. Those accesses are only kept in a list, which the next copy drops. Any other access
//! first has the stage's write and reads entered in the cells, which are empty until then, and is judged there.

use std::ops::Range;

use lanescope_isa::{LANES, Lanes};
use rustc_hash::FxHashSet;

use super::Races;
use super::clock::Agent;
use super::in_cluster::{MERGED, uncovered};
use super::order::Warp;
use super::record::{AccessKind, CELL_BYTES, Record};
use crate::events::{MemoryAccess, Time};
use crate::memory;

/// The most reads that a stage keeps.
const CAPACITY: usize = 4096;

/// The stages of a cluster, in the order of their addresses. They do not overlap.
#[derive(Default)]
pub(super) struct Stages(Vec<Stage>);

struct Stage {
    addresses: Range<u32>,
    /// The copy's record without any lane, and the lane that has issued it.
    write: (Record, usize),
    reads: Vec<Read>,
    /// The time of a copy that is known to happen after the write and all reads.
    followed_by: Option<Time>,
}

struct Read {
    record: Record,
    lanes: Lanes,
    issuer: Option<usize>,
    addresses: [u32; LANES],
}

fn happens_before(record: &Record, lanes: Lanes, warp: &Warp, mut later: Lanes) -> bool {
    while let Some((clock, sharing)) = warp.clocks.first(later) {
        if !uncovered(&clock.acquired.cluster, record, lanes).is_empty() {
            return false;
        }
        later &= !sharing;
    }
    true
}

impl Stage {
    fn is_written_before(&self, warp: &Warp, lanes: Lanes) -> bool {
        happens_before(&self.write.0, Lanes::only(self.write.1), warp, lanes)
    }

    /// Whether all its accesses happen before the copy that a lane issues at a time.
    fn is_followed_by(&mut self, warp: &Warp, issuer: Lanes, time: Time) -> bool {
        let is_before =
            |read: &Read| happens_before(&read.record, read.issuer.map_or(read.lanes, Lanes::only), warp, issuer);
        let is_followed = self.followed_by == Some(time)
            && self.reads.last().is_none_or(|read| read.record.time < time)
            || self.is_written_before(warp, issuer) && self.reads.iter().all(is_before);
        self.followed_by = is_followed.then_some(time);
        is_followed
    }

    /// Says whether there is room for another read. Of a thread's repeated reads only the last is needed, as in a cell.
    fn make_room(&mut self) -> bool {
        if self.reads.len() < CAPACITY {
            return true;
        }
        let mut later = FxHashSet::default();
        self.reads.reverse();
        self.reads.retain(|it| later.insert((it.record.warp, it.record.pc, it.lanes.0, it.issuer, it.addresses)));
        self.reads.reverse();
        self.reads.len() <= CAPACITY / 2
    }
}

impl Stages {
    /// The position of the first stage that ends after an address.
    fn position(&self, address: u32) -> usize {
        self.0.partition_point(|stage| stage.addresses.end <= address)
    }

    /// The stage at a position, if it starts before an address.
    fn before(&mut self, position: usize, end: u32) -> Option<&mut Stage> {
        self.0.get_mut(position).filter(|stage| stage.addresses.start < end)
    }

    /// Adds a batch of a copy's pieces, which no stage overlaps.
    fn add(&mut self, addresses: Range<u32>, record: Record, issuer: usize) {
        let position = self.position(addresses.start);
        let is_same_copy = |stage: &&mut Stage| {
            let (known, lane) = stage.write;
            stage.addresses.end == addresses.start
                && (known.time, known.channel, lane) == (record.time, record.channel, issuer)
        };
        match self.0[..position].last_mut().filter(is_same_copy) {
            Some(stage) => stage.addresses.end = addresses.end,
            None => self
                .0
                .insert(position, Stage { addresses, write: (record, issuer), reads: Vec::new(), followed_by: None }),
        }
    }
}

impl Races<'_> {
    /// Compares an access to shared memory with the earlier ones, and keeps it in the stages or in the cells.
    pub(super) fn record_in_stages(
        &mut self,
        cluster: u64,
        access: &MemoryAccess,
        record: Record,
        issuer: Option<usize>,
    ) {
        let addresses = access.short_addresses();
        let (lowest, highest) = addresses.bounds();
        let span = lowest..highest + access.bytes as u32;
        let fills = record.kind == AccessKind::CopyTo
            && matches!(record.agent(), Agent::Transactions(_))
            && access.bytes == CELL_BYTES as usize
            && span.len() == access.lanes.len() as usize * access.bytes;
        if let Some(issuer) = issuer.filter(|_| fills) {
            return self.fill_stage(cluster, access, record, issuer, span);
        }
        let may_defer = matches!(record.kind, AccessKind::Read | AccessKind::WarpRead | AccessKind::CopyFrom);
        let mut rest = access.lanes;
        let mut position = self.stages.position(span.start);
        while let Some((stage, order)) = self.stages.before(position, span.end).zip(self.order.as_deref()) {
            let lanes = match stage.addresses.start <= span.start && span.end <= stage.addresses.end {
                true => rest,
                false => rest & Lanes::such_that(|lane| stage.addresses.contains(&addresses[lane])),
            };
            let warp = &order.warps[usize::from(record.warp)];
            if lanes.is_empty() {
                position += 1;
            } else if may_defer && stage.is_written_before(warp, issuer.map_or(lanes, Lanes::only)) && stage.make_room()
            {
                stage.reads.push(Read { record, lanes, issuer, addresses: addresses.0 });
                rest &= !lanes;
                position += 1;
            } else {
                self.enter_stage(position, access);
            }
        }
        self.enter(cluster, &MemoryAccess { lanes: rest, ..*access }, record, issuer, false);
    }

    fn fill_stage(&mut self, cluster: u64, access: &MemoryAccess, record: Record, issuer: usize, span: Range<u32>) {
        let mut position = self.stages.position(span.start);
        while let Some((stage, order)) = self.stages.before(position, span.end).zip(self.order.as_deref()) {
            let warp = &order.warps[usize::from(record.warp)];
            if stage.addresses.start < span.start || !stage.is_followed_by(warp, Lanes::only(issuer), record.time) {
                self.enter_stage(position, access);
            } else if stage.addresses.end <= span.end {
                self.stages.0.remove(position);
            } else {
                stage.addresses.start = span.end;
                position += 1;
            }
        }
        let cells = span.start.into()..span.end.into();
        if !self.shared.all_in(cells.clone(), |cell| cell.is_empty()) {
            self.enter(cluster, access, record, Some(issuer), false);
            if !self.shared.all_in(cells.clone(), |cell| cell.has_only_write_at(record.time)) {
                return;
            }
            for address in cells.step_by(CELL_BYTES as usize) {
                *self.shared.cell(address) = Default::default();
            }
        }
        self.stages.add(span, record, issuer);
    }

    /// Moves a stage into the cells. Its data is still in shared memory, which is read through the `present` access.
    #[cold]
    fn enter_stage(&mut self, position: usize, present: &MemoryAccess) {
        let Stage { addresses, write: (write, issuer), reads, .. } = self.stages.0.remove(position);
        let base = self.launch.grid.program.shared.base;
        for address in addresses.clone().step_by(CELL_BYTES as usize) {
            let word = |index: usize| present.shared[(address - base) as usize / 4 + index].get();
            let value = memory::joined([0, 1, 2, 3].map(word));
            self.shared.cell(address.into()).append(write.for_lane(issuer, address.into(), MERGED), value);
        }
        for read in reads {
            for lane in read.lanes.iter().filter(|&lane| addresses.contains(&read.addresses[lane])) {
                let address = read.addresses[lane].into();
                self.shared.cell(address).append(read.record.for_lane(read.issuer.unwrap_or(lane), address, MERGED), 0);
            }
        }
    }
}
