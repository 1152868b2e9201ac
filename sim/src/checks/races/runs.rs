//! A compact form of a page of cells, for as long as its accesses are plainly no races with each other.
//!
//! Most of an output is written once, by neighbouring lanes at even steps. Such a *run* of lanes is kept as one entry.

use std::ops::Range;

use lanescope_isa::Lanes;
use smallvec::SmallVec;

use super::cell::Cell;
use super::record::{AccessKind, CELL_BYTES, Channel, Record};
use crate::events::MemoryAccess;

/// Pages are small, because a tile of an output has short rows, and its cluster should not pay for the memory between
/// them.
pub(super) const PAGE_CELLS: usize = 8;
pub(super) const PAGE_BYTES: u64 = PAGE_CELLS as u64 * CELL_BYTES;
/// A page with more runs becomes cells.
const CAPACITY: usize = 16;

/// The bytes of a page, as bits.
type PageMask = u128;

/// Neighbouring lanes of one instruction, whose addresses lie at even steps in one page.
#[derive(Clone, Copy)]
pub(super) struct Run {
    /// The record without any lane.
    pub(super) record: Record,
    first_lane: u8,
    /// Whether all pieces are accesses of the first lane, which has issued them.
    is_of_one_lane: bool,
    count: u8,
    /// The first lane's offset in the page, and the distance to that of the next.
    start: u8,
    step: u8,
}

#[derive(Default)]
pub(super) struct Runs {
    pub(super) runs: SmallVec<[Run; 2]>,
    read: PageMask,
    written: PageMask,
    /// What the runs have written.
    values: [u128; PAGE_CELLS],
}

impl Run {
    /// The run that starts at the first of `among`, with its lanes. See [`Races::enter`](super::Races::enter) for `issuer`.
    #[inline(always)]
    pub(super) fn of(
        access: &MemoryAccess,
        among: Lanes,
        record: Record,
        issuer: Option<usize>,
    ) -> (Self, Range<usize>) {
        let first = among.first().unwrap_or(0);
        let addresses = &access.addresses[first..][..(among.0 >> first).trailing_ones() as usize];
        let start = addresses[0] % PAGE_BYTES;
        // Lanes that write the same bytes have to be compared.
        let steps = u64::from(access.writes)..PAGE_BYTES;
        let step = addresses.get(1).map(|next| next.wrapping_sub(addresses[0])).filter(|step| steps.contains(step));
        let follows = |step: u64| {
            let distances = (0..).map(|index| index * step);
            let is_next =
                |&(&own, distance): &(&u64, u64)| start + distance < PAGE_BYTES && own == addresses[0] + distance;
            addresses.iter().zip(distances).take_while(is_next).count()
        };
        let count = step.map_or(1, follows);
        let run = Self {
            record,
            first_lane: issuer.unwrap_or(first) as u8,
            is_of_one_lane: issuer.is_some(),
            count: count as u8,
            start: start as u8,
            step: step.unwrap_or(0) as u8,
        };
        (run, first..first + count)
    }

    /// Whether a run can stand for an access of this kind.
    pub(super) fn can_be(kind: AccessKind) -> bool {
        use AccessKind::*;
        matches!(kind, Read | WarpRead | ReadOnly | CopyFrom | Write | CopyTo)
    }

    /// Each lane's offset in the page.
    #[inline(always)]
    fn offsets(&self) -> impl Iterator<Item = usize> + use<> {
        let Self { start, step, count, .. } = *self;
        (0..usize::from(count)).map(move |index| usize::from(start) + index * usize::from(step))
    }

    #[inline(always)]
    fn bytes(&self) -> PageMask {
        match self.record.bytes.count_ones() {
            bytes if bytes == u32::from(self.step) => {
                PageMask::MAX >> (PageMask::BITS - bytes * u32::from(self.count)) << self.start
            }
            _ => self.offsets().fold(0, |all, offset| all | PageMask::from(self.record.bytes) << offset),
        }
    }

    /// Whether each thread writes just what it has read `earlier`, in the same cluster.
    fn updates(&self, earlier: &Self) -> bool {
        let threads =
            |run: &Self| (run.record.warp, run.record.channel, run.first_lane, run.record.bytes, run.start, run.step);
        [earlier.record.kind, self.record.kind] == [AccessKind::Read, AccessKind::Write]
            && self.record.channel == Channel::THREAD
            && threads(self) == threads(earlier)
            // Without a step, all lanes have read the same bytes.
            && (earlier.step > 0 || earlier.count == 1)
    }
}

impl Runs {
    /// Adds a run of some lanes of an access, unless it has to be compared with the others. Says whether it has.
    #[inline(always)]
    pub(super) fn add(&mut self, run: Run, access: &MemoryAccess, lanes: Range<usize>) -> bool {
        let bytes = run.bytes();
        let follows_reads = || self.runs.iter().all(|old| old.bytes() & bytes == 0 || run.updates(old));
        let may_race = self.written & bytes != 0 || access.writes && self.read & bytes != 0 && !follows_reads();
        if may_race || self.runs.len() == CAPACITY {
            return false;
        }
        self.runs.push(run);
        *if access.writes { &mut self.written } else { &mut self.read } |= bytes;
        if let Some(data) = access.data.filter(|_| access.writes) {
            let page: &mut [u8; PAGE_BYTES as usize] = bytemuck::cast_mut(&mut self.values);
            for (offset, value) in run.offsets().zip(lanes.map(|lane| data(lane).to_le_bytes())) {
                match access.bytes {
                    4 => page[offset..][..4].copy_from_slice(&value[..4]),
                    count => page[offset..][..count].copy_from_slice(&value[..count]),
                }
            }
        }
        true
    }

    /// Adds the runs of another cluster, unless they have to be compared with these. Says whether it has.
    pub(super) fn join(&mut self, other: &Self, owner: u32) -> bool {
        let may_race = self.written & (other.read | other.written) | self.read & other.written != 0;
        if may_race || self.runs.len() + other.runs.len() > CAPACITY {
            return false;
        }
        self.runs.extend(other.runs.iter().map(|&run| Run { record: run.record.owned_by(owner), ..run }));
        self.read |= other.read;
        self.written |= other.written;
        for (own, value) in self.values.iter_mut().zip(other.values) {
            *own |= value;
        }
        true
    }

    pub(super) fn into_cells(self) -> Box<[Cell; PAGE_CELLS]> {
        let mut cells = Box::<[Cell; PAGE_CELLS]>::default();
        for run @ Run { record, .. } in self.runs {
            for (index, offset) in run.offsets().enumerate() {
                let lane = usize::from(run.first_lane) + if run.is_of_one_lane { 0 } else { index };
                let cell = offset / CELL_BYTES as usize;
                cells[cell]
                    .append(record.for_lane(lane, offset as u64, record.owner), u128::from_le(self.values[cell]));
            }
        }
        cells
    }
}
