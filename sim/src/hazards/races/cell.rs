//! For each 16 bytes of memory, the accesses that a later one could still race with.
//!
//! An access replaces the earlier ones of its kind that are ordered before it, since what follows it follows them too.
//! So the records follow the bytes that were touched, and not the length of the run.

use lanescope_isa::Lanes;
use smallvec::SmallVec;

use super::record::{Bytes, Record, WEAK_WRITES, set};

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
                    overwritten.push(old.overwritten(changed));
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
