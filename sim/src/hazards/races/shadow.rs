//! For each 16 bytes of memory, the accesses that a later one could still race with.
//!
//! An access replaces the earlier ones that are ordered before it, since whatever comes after it comes after them too.
//! So the records follow the bytes that were touched, and not the length of the run.

use lanescope_isa::{Lanes, Pc};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::clock::Time;

/// The bytes of a cell, as bits.
pub(super) type Bytes = u16;

pub(super) const CELL_BYTES: u64 = 16;
const PAGE_CELLS: usize = 32;

/// What an access does to its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Use {
    Read,
    /// A read by an aligned instruction, which is over for the whole warp when it is for one lane.
    WarpRead,
    /// The source of a `cp.async`.
    CopyFrom,
    /// A write that its own thread, or one ordered after it, has changed since. No other write can equal both.
    Overwritten,
    Write,
    /// The destination of a `cp.async`.
    CopyTo,
    /// A volatile, relaxed or acquire load.
    Poll,
    /// Such a store, or an atomic whose result is not used.
    Signal,
    /// An atomic whose result is used.
    Update,
}

/// Sets of uses, as bits.
const fn set(uses: &[Use]) -> u16 {
    match uses {
        [] => 0,
        [first, rest @ ..] => 1 << *first as u16 | set(rest),
    }
}

const WEAK_WRITES: u16 = set(&[Use::Write, Use::CopyTo]);
const STRONG_WRITES: u16 = set(&[Use::Signal, Use::Update]);
const STRONG: u16 = set(&[Use::Poll]) | STRONG_WRITES;

impl Use {
    fn is_in(self, set: u16) -> bool {
        set >> self as u16 & 1 == 1
    }

    pub(super) fn is_strong(self) -> bool {
        self.is_in(STRONG)
    }

    pub(super) fn is_copy(self) -> bool {
        matches!(self, Self::CopyFrom | Self::CopyTo)
    }

    pub(super) fn observes(self) -> bool {
        matches!(self, Self::Poll | Self::Update)
    }

    pub(super) fn writes(self) -> bool {
        self.is_in(WEAK_WRITES | STRONG_WRITES) || self == Self::Overwritten
    }

    /// The uses that it races with, besides weak writes.
    fn rivals(self) -> u16 {
        match self {
            Self::Write | Self::CopyTo | Self::Overwritten => !0,
            Self::Signal | Self::Update => !STRONG,
            Self::Poll => 0,
            Self::Read | Self::WarpRead | Self::CopyFrom => STRONG_WRITES,
        }
    }
}

/// What one warp instruction did to a cell.
#[derive(Clone, Copy, Debug)]
pub(super) struct Record {
    pub(super) time: Time,
    pub(super) pc: Pc,
    /// Which block's it is, or what it knew of other blocks: that is up to the [`Judge`].
    pub(super) owner: u32,
    /// The lanes at the cell's first element. Those at element `i` are `i` higher, so that neighbours share a record.
    lanes: u32,
    pub(super) bytes: Bytes,
    pub(super) warp: u8,
    pub(super) how: Use,
    /// log₂ of an element's size.
    shift: u8,
}

impl Record {
    /// For no lane yet.
    pub(super) fn new(warp: u32, time: Time, pc: Pc, how: Use, size: usize) -> Self {
        let shift = size.next_power_of_two().ilog2() as u8;
        Self { time, pc, owner: 0, lanes: 0, bytes: ((1u32 << size) - 1) as Bytes, warp: warp as u8, how, shift }
    }

    /// The same for one lane, at its address.
    #[inline(always)]
    pub(super) fn by(self, lane: usize, address: u64, owner: u32) -> Self {
        let offset = (address % CELL_BYTES) as u32;
        Self { lanes: (1u32 << lane).rotate_right(offset >> self.shift), bytes: self.bytes << offset, owner, ..self }
    }

    /// The lanes that touched any of these bytes.
    #[inline(always)]
    pub(super) fn lanes_at(&self, bytes: Bytes) -> Lanes {
        let (mut lanes, mut rest) = (0, u32::from(bytes & self.bytes));
        while rest != 0 {
            let element = rest.trailing_zeros() >> self.shift;
            lanes |= self.lanes.rotate_left(element);
            rest &= u32::MAX << ((element + 1) << self.shift);
        }
        Lanes(lanes)
    }

    /// Takes in another record of the same instruction, if one record can say both.
    #[inline(always)]
    fn merge(&mut self, other: &Self) -> bool {
        let key = |record: &Self| (record.time, record.pc, record.owner, record.warp, record.how, record.shift);
        let fits = key(self) == key(other) && (self.lanes == other.lanes || self.bytes == other.bytes);
        if fits {
            (self.lanes, self.bytes) = (self.lanes | other.lanes, self.bytes | other.bytes);
        }
        fits
    }
}

/// Compares earlier records with the access that is being entered.
pub(super) trait Judge {
    /// The most records that a list keeps. Beyond that some are forgotten, which can hide a race but not invent one.
    const CAPACITY: usize;

    /// Those of `old`'s `lanes` that are not ordered before the new access.
    fn open(&self, old: &Record, lanes: Lanes) -> Lanes;

    /// Whether `old` is needed for no more than the comparison with later accesses.
    fn may_replace(&self, old: &Record) -> bool;

    /// Whether no access to come can be unordered with `old`.
    fn is_settled(&self, old: &Record) -> bool;

    fn conflict(&mut self, old: &Record, lanes: Lanes, bytes: Bytes);
}

type List = SmallVec<[Record; 1]>;

#[derive(Default)]
pub(super) struct Cell {
    /// What the `writes` wrote.
    pub(super) value: [u8; CELL_BYTES as usize],
    /// The weak writes, which every access has to be compared with.
    pub(super) writes: List,
    pub(super) others: List,
    /// The uses that may be among the others.
    uses: u16,
}

/// Takes `common` bytes from each record that has any and for which `replaces` says so.
#[inline(always)]
fn sift(list: &mut List, bytes: Bytes, mut replaces: impl FnMut(&Record, Bytes) -> bool) {
    let mut emptied = false;
    for old in list.iter_mut() {
        if old.bytes & bytes != 0 && replaces(old, old.bytes & bytes) {
            old.bytes &= !bytes;
            emptied |= old.bytes == 0;
        }
    }
    if emptied {
        list.retain(|old| old.bytes != 0);
    }
}

#[inline(always)]
fn push<J: Judge>(list: &mut List, new: Record, judge: &J) {
    if list.last_mut().is_some_and(|last| last.merge(&new)) {
        return;
    }
    if list.len() == list.capacity() {
        make_room(list, &new, judge);
    }
    list.push(new);
}

/// Drops the records of the same use that the new one stands for.
fn make_room<J: Judge>(list: &mut List, new: &Record, judge: &J) {
    let is_alike = |old: &Record| {
        old.how == new.how || !(old.how.writes() || new.how.writes() || old.how.is_strong() || new.how.is_strong())
    };
    sift(list, new.bytes, |old, common| {
        is_alike(old) && judge.may_replace(old) && judge.open(old, old.lanes_at(common)).is_empty()
    });
    if list.len() >= J::CAPACITY {
        list.drain(J::CAPACITY / 4..list.len() - J::CAPACITY / 4);
    } else if 2 * list.len() > list.capacity() {
        list.reserve(list.len());
    }
}

impl Cell {
    /// Compares an access with the records, and adds it. `value` has what it writes, in place, unless it is an atomic.
    #[inline(always)]
    pub(super) fn enter<J: Judge>(&mut self, new: Record, value: Option<[u8; 16]>, judge: &mut J) {
        let replaces = new.how.is_in(WEAK_WRITES);
        let differs = |i: usize, value: [u8; 16]| Bytes::from(value[i] != self.value[i]) << i;
        let changed = value.map_or(!0, |value| (0..16).fold(0, |bytes, i| bytes | differs(i, value)));
        let mut overwritten = List::new();
        sift(&mut self.writes, new.bytes, |old, common| {
            let open = judge.open(old, old.lanes_at(common));
            if !open.is_empty() && common & changed != 0 {
                judge.conflict(old, judge.open(old, old.lanes_at(common & changed)), common & changed);
            } else if !open.is_empty() {
                return false;
            } else if replaces && common & changed != 0 && !judge.is_settled(old) {
                overwritten.push(Record { how: Use::Overwritten, bytes: common & changed, ..*old });
                return true;
            }
            replaces && judge.may_replace(old)
        });
        // Whoever reads a flag comes after the strong writes that it sees there.
        let seen = if new.how.observes() { STRONG_WRITES } else { 0 };
        if self.uses & (new.how.rivals() | seen) != 0 {
            sift(&mut self.others, new.bytes, |old, common| {
                if !old.how.is_in(new.how.rivals()) {
                    return old.how.is_in(seen);
                }
                let open = judge.open(old, old.lanes_at(common));
                if !open.is_empty() {
                    judge.conflict(old, open, common);
                }
                replaces && old.how != Use::Overwritten && judge.may_replace(old)
                    || judge.is_settled(old) && open.is_empty()
            });
            self.uses = self.others.iter().fold(0, |uses, old| uses | set(&[old.how]));
        }
        for other in overwritten.into_iter().chain((!replaces).then_some(new)) {
            self.uses |= set(&[other.how]);
            push(&mut self.others, other, judge);
        }
        if replaces {
            let value = value.unwrap_or_default();
            (0..16).for_each(|i| self.value[i] = if new.bytes >> i & 1 == 1 { value[i] } else { self.value[i] });
            push(&mut self.writes, new, judge);
        }
    }
}

struct Page {
    number: u64,
    is_dirty: bool,
    cells: Box<[Cell; PAGE_CELLS]>,
}

/// The cells that have been touched.
#[derive(Default)]
pub(super) struct Shadow {
    pages: Vec<Page>,
    places: FxHashMap<u64, usize>,
    /// Places of recent pages, by the low bits of their numbers.
    recent: [u32; 32],
    dirty: Vec<usize>,
}

impl Shadow {
    #[inline(always)]
    pub(super) fn cell(&mut self, address: u64) -> &mut Cell {
        let index = address / CELL_BYTES;
        let number = index / PAGE_CELLS as u64;
        let mut place = self.recent[number as usize % 32] as usize;
        if !self.pages.get(place).is_some_and(|page| page.number == number && page.is_dirty) {
            place = self.open(number);
        }
        &mut self.pages[place].cells[index as usize % PAGE_CELLS]
    }

    fn open(&mut self, number: u64) -> usize {
        let place = *self.places.entry(number).or_insert_with(|| {
            self.pages.push(Page { number, is_dirty: false, cells: Box::default() });
            self.pages.len() - 1
        });
        if !std::mem::replace(&mut self.pages[place].is_dirty, true) {
            self.dirty.push(place);
        }
        self.recent[number as usize % 32] = place as u32;
        place
    }

    /// Visits each cell that may have changed since the last time, with its address.
    pub(super) fn drain_dirty(&mut self, mut visit: impl FnMut(u64, &mut Cell)) {
        for place in self.dirty.drain(..) {
            let page = &mut self.pages[place];
            page.is_dirty = false;
            (page.number * PAGE_CELLS as u64..)
                .zip(&mut page.cells[..])
                .for_each(|(index, cell)| visit(index * CELL_BYTES, cell));
        }
    }
}
