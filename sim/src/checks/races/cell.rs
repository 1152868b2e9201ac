//! For each 16 bytes of memory, the accesses that a later one could still race with.
//!
//! An access replaces the earlier ones of its kind that happen before it, since what follows it follows them too. So
//! the records follow the bytes that were touched, and not the length of the run.

use lanescope_isa::Lanes;
use smallvec::SmallVec;

use super::record::{Bytes, DATA_WRITES, OBSERVERS, Record, STRONG_WRITES, Use, set};

/// Compares earlier records with the access that is being entered.
pub(super) trait Judge {
    /// The most records that a list keeps. Beyond that some are forgotten, which can hide a race but not invent one.
    const CAPACITY: usize;
    /// Whether the records may be those of other blocks.
    const SPANS_BLOCKS: bool;

    /// Those of `old`'s `lanes` that do not happen before the new access.
    fn unordered(&self, old: &Record, lanes: Lanes) -> Lanes;

    /// Whether any lane of an earlier poll happens before the new access.
    fn follows(&self, poll: &Record) -> bool;

    /// Whether `old` and the new access are of the same warp of the same block.
    fn is_own_warp(&self, old: &Record) -> bool;

    /// Whether the scope of one of the two leaves out the other's thread.
    fn is_out_of_scope(&self, old: &Record) -> bool;

    /// Whether `old` is needed for no more than the comparison with later accesses.
    fn may_replace(&self, old: &Record) -> bool;

    /// Whether `old` is known to happen before every access to come, by any thread.
    fn is_settled(&self, old: &Record) -> bool;

    fn conflict(&mut self, old: &Record, lanes: Lanes, bytes: Bytes);

    /// Two unordered writes of the same value.
    fn equal_writes(&mut self, old: &Record, lanes: Lanes, bytes: Bytes);

    /// The new access might have raced with a record that was forgotten.
    fn missed(&mut self);
}

type List = SmallVec<[Record; 1]>;

#[derive(Default)]
pub(super) struct Cell {
    /// What the `writes` wrote.
    value: [u64; 2],
    /// The [`DATA_WRITES`], which every access has to be compared with.
    pub(super) writes: List,
    pub(super) others: List,
    /// The uses that may be among the others.
    uses: u16,
    /// The uses of the unordered records that there was no room for.
    forgotten: u16,
    has_block_scope: bool,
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

/// Gives the uses of the records that it had to forget.
#[inline(always)]
fn push<J: Judge>(list: &mut List, new: Record, judge: &J) -> u16 {
    if list.last_mut().is_some_and(|last| last.merge(&new)) {
        return 0;
    }
    let forgotten = if list.len() == list.capacity() { make_room(list, &new, judge) } else { 0 };
    list.push(new);
    forgotten
}

/// Drops the records that the new one stands for.
#[inline(never)]
fn make_room<J: Judge>(list: &mut List, new: &Record, judge: &J) -> u16 {
    let is_before =
        |old: &Record, common| judge.may_replace(old) && judge.unordered(old, old.lanes_at(common)).is_empty();
    // A load stands only for its own thread's, since which thread's value is used decides whether a race matters.
    let is_own = |old: &Record, common| judge.is_own_warp(old) && new.lanes_at(common).covers(old.lanes_at(common));
    let is_alike = |old: &Record| old.how == new.how && old.has_block_scope <= new.has_block_scope;
    sift(list, new.bytes, |old, common| {
        let is_needed = old.how.reads_data() && !is_own(old, common) || old.is_in_observation && old.how == Use::Poll;
        judge.is_settled(old) || is_alike(old) && !is_needed && is_before(old, common)
    });
    let mut forgotten = 0;
    if list.len() >= J::CAPACITY {
        sift(list, new.bytes, |old, common| !old.is_in_observation && is_before(old, common));
        if list.len() > J::CAPACITY / 2 {
            let dropped = list.drain(J::CAPACITY / 4..list.len() - J::CAPACITY / 4);
            forgotten = dropped.fold(0, |uses, old| uses | set(&[old.how]));
        }
    } else if 2 * list.len() > list.capacity() {
        list.reserve(list.len());
    }
    forgotten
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
        self.has_block_scope = new.has_block_scope;
        if new.how.is_in(DATA_WRITES) {
            self.value = bytemuck::cast(value);
            self.writes.push(new);
        } else {
            self.uses = set(&[new.how]);
            self.others.push(new);
        }
    }

    /// Compares an access with the records, and adds it. `value` has what it writes, in place, unless it is an atomic.
    #[inline(always)]
    pub(super) fn enter<J: Judge>(&mut self, mut new: Record, value: Option<u128>, judge: &mut J) {
        let replaces = new.how.is_in(DATA_WRITES);
        if self.forgotten != 0 {
            self.check_forgotten(&new, value, judge);
        }
        // Nearly always, a barrier has settled all that was written.
        if !self.writes.iter().all(|old| old.bytes & new.bytes == 0 || judge.is_settled(old)) {
            self.compare_with_writes(&new, value, judge);
        } else if replaces {
            sift(&mut self.writes, new.bytes, |_, _| true);
        }
        self.has_block_scope |= new.has_block_scope;
        let out_of_scope = if J::SPANS_BLOCKS && self.has_block_scope { new.how.rivals_out_of_scope() } else { 0 };
        if self.uses & (new.how.rivals() | out_of_scope) != 0 {
            if self.others.iter().all(|old| judge.is_settled(old)) {
                self.others.clear();
                self.uses = 0;
            } else {
                self.compare_with_others(&new, judge);
            }
        }
        if new.how.is_in(OBSERVERS) || new.how.is_in(STRONG_WRITES) && self.uses & OBSERVERS != 0 {
            self.observe(&mut new, judge);
        }
        if replaces {
            let (old, bits) = (self.value(), bits_of(new.bytes));
            self.value = bytemuck::cast(old & !bits | value.unwrap_or(0) & bits);
            self.forgotten |= push(&mut self.writes, new, judge);
        } else {
            self.add_other(new, judge);
        }
    }

    #[inline(always)]
    fn add_other(&mut self, new: Record, judge: &impl Judge) {
        self.uses |= set(&[new.how]);
        self.forgotten |= push(&mut self.others, new, judge);
    }

    #[cold]
    fn check_forgotten(&mut self, new: &Record, value: Option<u128>, judge: &mut impl Judge) {
        let is_equal = value.is_some_and(|value| differing(value, self.value()) & new.bytes == 0);
        let mut kept = self.writes.iter().chain(&self.others).filter(|old| old.how.is_in(self.forgotten));
        if kept.all(|old| judge.is_settled(old)) {
            // Older records are settled too.
            self.forgotten = 0;
        } else if self.forgotten & new.how.rivals() & if is_equal { !DATA_WRITES } else { !0 } != 0 {
            judge.missed();
        }
    }

    /// Keeps up the PTX manual's *observation order*: a strong write happens before all that follows a read of its value.
    #[inline(never)]
    fn observe(&mut self, new: &mut Record, judge: &impl Judge) {
        let bytes = new.bytes;
        let is_write = |old: &Record| old.bytes & bytes != 0 && old.how.is_in(STRONG_WRITES);
        if new.how.is_in(OBSERVERS) {
            let mut writes = self.writes.iter_mut().chain(&mut self.others).filter(|old| is_write(old)).peekable();
            let has_writes = writes.peek().is_some();
            writes.for_each(|old| old.is_in_observation = true);
            new.is_in_observation = new.how == Use::Poll && has_writes && !self.has_witness(bytes, judge);
        }
        if new.how.writes() {
            // The new write takes the place of those that have been observed, and no poll has seen it yet.
            let is_superseded = |old: &Record, _| is_write(old) && old.is_in_observation && judge.may_replace(old);
            sift(&mut self.writes, bytes, is_superseded);
            sift(&mut self.others, bytes, is_superseded);
            if !self.writes.iter().chain(&self.others).any(|old| old.how.writes() && old.is_in_observation) {
                self.others.iter_mut().for_each(|old| old.is_in_observation = false);
            }
        }
    }

    /// Whether the new access follows a read that has observed the strong writes to these bytes.
    fn has_witness(&self, bytes: Bytes, judge: &impl Judge) -> bool {
        let is_witness = |old: &Record| old.how == Use::Update || old.how == Use::Poll && old.is_in_observation;
        self.others.iter().any(|old| old.bytes & bytes != 0 && is_witness(old) && judge.follows(old))
    }

    /// Whether the strong writes that have been observed happen before the new access.
    fn follows_observed(&self, new: &Record, judge: &impl Judge) -> bool {
        self.uses & OBSERVERS != 0
            && new.how != Use::ReadOnly
            && (self.forgotten & OBSERVERS != 0 || self.has_witness(new.bytes, judge))
    }

    #[inline(never)]
    fn compare_with_writes(&mut self, new: &Record, value: Option<u128>, judge: &mut impl Judge) {
        let (replaces, follows_observed) = (new.how.is_in(DATA_WRITES), self.follows_observed(new, judge));
        let changed = value.map_or(!0, |value| differing(value, self.value()));
        let mut overwritten = List::new();
        sift(&mut self.writes, new.bytes, |old, common| {
            if !is_rival(old, new, judge) {
                return false;
            }
            let is_observed = old.is_in_observation && follows_observed;
            let unordered = if is_observed { Lanes::NONE } else { judge.unordered(old, old.lanes_at(common)) };
            let changed = common & changed;
            match (unordered.is_empty(), changed) {
                // Neither of two equal writes stands for the other.
                (false, 0) => {
                    judge.equal_writes(old, unordered, common);
                    return false;
                }
                (false, _) => judge.conflict(old, unordered & old.lanes_at(changed), changed),
                _ if !replaces || judge.is_settled(old) || old.how == Use::VolatileWrite => {}
                // A poll may meet a volatile write, but not the weak one before it.
                _ if new.how == Use::VolatileWrite => {
                    overwritten.push(old.overwritten(common));
                    return true;
                }
                (true, 1..) => {
                    overwritten.push(old.overwritten(changed));
                    return true;
                }
                (true, 0) => {}
            }
            replaces && judge.may_replace(old)
        });
        overwritten.into_iter().for_each(|old| self.add_other(old, judge));
    }

    #[inline(never)]
    fn compare_with_others(&mut self, new: &Record, judge: &mut impl Judge) {
        let follows_observed = self.follows_observed(new, judge);
        sift(&mut self.others, new.bytes, |old, common| {
            if judge.is_settled(old) {
                return true;
            }
            let is_observed = old.how.writes() && old.is_in_observation && follows_observed;
            if is_rival(old, new, judge) && (!is_observed || judge.is_out_of_scope(old)) {
                let unordered = judge.unordered(old, old.lanes_at(common));
                if !unordered.is_empty() {
                    judge.conflict(old, unordered, common);
                }
            }
            // A write cannot stand for it, since an equal write would pass the one and race with the other.
            false
        });
        self.uses = self.others.iter().fold(0, |uses, old| uses | set(&[old.how]));
    }
}

#[inline(always)]
fn is_rival(old: &Record, new: &Record, judge: &impl Judge) -> bool {
    old.how.is_in(new.how.rivals()) || old.how.is_in(new.how.rivals_out_of_scope()) && judge.is_out_of_scope(old)
}
