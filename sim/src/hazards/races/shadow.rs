//! For each 16 bytes of memory, the accesses that a later one could still race with.
//!
//! An access replaces the earlier ones of its kind that are ordered before it, since what follows it follows them too.
//! So the records follow the bytes that were touched, and not the length of the run.

use std::collections::hash_map::Entry;

use lanescope_isa::{Lanes, Pc};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::clock::Time;

/// The bytes of a cell, as bits.
pub(super) type Bytes = u16;

pub(super) const CELL_BYTES: u64 = 16;
/// A tile of an output has short rows, and its block should not pay for what lies between them.
const PAGE_CELLS: usize = 8;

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

    /// Whoever reads a flag comes after the strong writes that it sees there, and takes their place.
    fn sees(self) -> u16 {
        if self.observes() { STRONG_WRITES } else { 0 }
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

    /// The same for as many lanes from this one on as fill its cell.
    #[inline(always)]
    pub(super) fn filling(self) -> Self {
        Self { bytes: !0, ..self }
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

    /// Whether every access to come, by any thread, is known to be ordered after `old`.
    fn is_settled(&self, old: &Record) -> bool;

    fn conflict(&mut self, old: &Record, lanes: Lanes, bytes: Bytes);
}

type List = SmallVec<[Record; 1]>;

#[derive(Default)]
pub(super) struct Cell {
    /// What the `writes` wrote.
    value: [u64; 2],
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
#[inline(never)]
fn make_room<J: Judge>(list: &mut List, new: &Record, judge: &J) {
    let is_alike = |old: &Record| {
        old.how == new.how || !(old.how.writes() || new.how.writes() || old.how.is_strong() || new.how.is_strong())
    };
    sift(list, new.bytes, |old, common| {
        judge.is_settled(old)
            || is_alike(old) && judge.may_replace(old) && judge.open(old, old.lanes_at(common)).is_empty()
    });
    if list.len() >= J::CAPACITY {
        list.drain(J::CAPACITY / 4..list.len() - J::CAPACITY / 4);
    } else if 2 * list.len() > list.capacity() {
        list.reserve(list.len());
    }
}

/// The bytes in which two values differ.
fn differing(a: u128, b: u128) -> Bytes {
    (a ^ b).to_le_bytes().iter().rfold(0, |bytes, &byte| bytes << 1 | Bytes::from(byte != 0))
}

/// All bits of these bytes.
#[inline(always)]
fn bits_of(bytes: Bytes) -> u128 {
    let word = |i: u32| u128::from(((u32::from(bytes >> (4 * i) & 0xf) * 0x20_4081) & 0x101_0101) * 0xff) << (32 * i);
    word(0) | word(1) | word(2) | word(3)
}

impl Cell {
    pub(super) fn value(&self) -> u128 {
        bytemuck::cast(self.value)
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.writes.is_empty() && self.others.is_empty()
    }

    /// What [`Self::enter`] does to an empty cell.
    #[inline(always)]
    pub(super) fn start(&mut self, new: Record, value: u128) {
        if new.how.is_in(WEAK_WRITES) {
            self.value = bytemuck::cast(value);
            self.writes.push(new);
        } else {
            self.uses = set(&[new.how]);
            self.others.push(new);
        }
    }

    /// Compares an access with the records, and adds it. `value` has what it writes, in place, unless it is an atomic.
    #[inline(always)]
    pub(super) fn enter<J: Judge>(&mut self, new: Record, value: Option<u128>, judge: &mut J) {
        let replaces = new.how.is_in(WEAK_WRITES);
        // Nearly always, a barrier has settled all that was written.
        if !self.writes.iter().all(|old| old.bytes & new.bytes == 0 || judge.is_settled(old)) {
            self.compare_with_writes(&new, value, judge);
        } else if replaces {
            sift(&mut self.writes, new.bytes, |_, _| true);
        }
        if self.uses & (new.how.rivals() | new.how.sees()) != 0 {
            if self.others.iter().all(|old| judge.is_settled(old)) {
                self.others.clear();
                self.uses = 0;
            } else {
                self.compare_with_others(&new, judge);
            }
        }
        if replaces {
            let (old, bits) = (self.value(), bits_of(new.bytes));
            self.value = bytemuck::cast(old & !bits | value.unwrap_or(0) & bits);
            push(&mut self.writes, new, judge);
        } else {
            self.add_other(new, judge);
        }
    }

    #[inline(always)]
    fn add_other(&mut self, new: Record, judge: &impl Judge) {
        self.uses |= set(&[new.how]);
        push(&mut self.others, new, judge);
    }

    #[inline(never)]
    fn compare_with_writes(&mut self, new: &Record, value: Option<u128>, judge: &mut impl Judge) {
        let (replaces, changed) =
            (new.how.is_in(WEAK_WRITES), value.map_or(!0, |value| differing(value, self.value())));
        let mut overwritten = List::new();
        sift(&mut self.writes, new.bytes, |old, common| {
            let (is_ordered, changed) = (judge.open(old, old.lanes_at(common)).is_empty(), common & changed);
            match (is_ordered, changed) {
                // Equal writes do not race, and neither stands for the other.
                (false, 0) => return false,
                (false, _) => judge.conflict(old, judge.open(old, old.lanes_at(changed)), changed),
                (true, 1..) if replaces && !judge.is_settled(old) => {
                    overwritten.push(Record { how: Use::Overwritten, bytes: changed, ..*old });
                    return true;
                }
                (true, _) => {}
            }
            replaces && judge.may_replace(old)
        });
        overwritten.into_iter().for_each(|old| self.add_other(old, judge));
    }

    #[inline(never)]
    fn compare_with_others(&mut self, new: &Record, judge: &mut impl Judge) {
        sift(&mut self.others, new.bytes, |old, common| {
            if judge.is_settled(old) || !old.how.is_in(new.how.rivals()) {
                return judge.is_settled(old) || old.how.is_in(new.how.sees());
            }
            let open = judge.open(old, old.lanes_at(common));
            if !open.is_empty() {
                judge.conflict(old, open, common);
            }
            // A write cannot stand for it, since an equal write would pass the one and race with the other.
            false
        });
        self.uses = self.others.iter().fold(0, |uses, old| uses | set(&[old.how]));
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
            self.pages[place].is_dirty = false;
            self.pages[place].each(&mut visit);
        }
    }

    /// Takes over the pages of another shadow that it does not have, once `adapt` has seen their cells. The other
    /// keeps only those that are left and may have changed.
    pub(super) fn adopt(&mut self, other: &mut Self, mut adapt: impl FnMut(u64, &mut Cell)) {
        let mut pages: Vec<_> = std::mem::take(&mut other.pages).into_iter().map(Some).collect();
        for mut page in std::mem::take(other).dirty.into_iter().filter_map(|place| pages[place].take()) {
            if let Entry::Vacant(entry) = self.places.entry(page.number) {
                page.each(&mut adapt);
                entry.insert(self.pages.len());
                self.pages.push(Page { is_dirty: false, ..page });
            } else {
                other.dirty.push(other.pages.len());
                other.pages.push(page);
            }
        }
    }
}

impl Page {
    #[inline]
    fn each(&mut self, visit: &mut impl FnMut(u64, &mut Cell)) {
        let cells = (self.number * PAGE_CELLS as u64..).zip(&mut self.cells[..]);
        cells.for_each(|(index, cell)| visit(index * CELL_BYTES, cell));
    }
}
