//! For each 16 bytes of memory, the accesses that a later one could still race with.
//!
//! An access replaces the earlier ones of its kind that happen before it, because whatever happens after the new access
//! also happens after those. So the number of records grows with the bytes that are touched, and not with the length of
//! the run.

use lanescope_isa::Lanes;
use lanescope_isa::op::Scope;
use smallvec::SmallVec;

use super::clock::Agent;
use super::record::{AccessKind, ByteMask, DATA_WRITES, Record, STRONG_READS, STRONG_WRITES, kind_set};
use crate::events::Time;

/// Compares earlier records with the access that is being entered.
pub(super) trait RaceDetector {
    /// The most records that a list keeps. Beyond that some are forgotten, which can hide a race but not invent one.
    const CAPACITY: usize;

    /// The subset of `lanes` whose accesses in `old` do not happen before the new access.
    fn unordered(&self, old: &Record, lanes: Lanes) -> Lanes;

    /// Whether any lane of an earlier poll happens before the new access.
    fn follows(&self, poll: &Record) -> bool;

    /// Whether `old` and the new access are of the same warp of the same cluster.
    fn is_own_warp(&self, old: &Record) -> bool;

    /// Whether the scope of `old` or of the new access excludes the other's thread.
    fn is_out_of_scope(&self, old: &Record) -> bool;

    /// Whether a later record may replace `old`. It may not if `old` has yet to be merged into the grid's shadow under
    /// another clock.
    fn may_replace(&self, old: &Record) -> bool;

    /// Whether `old` is known to happen before every access to come, by any thread.
    fn is_settled(&self, old: &Record) -> bool;

    fn conflict(&mut self, old: &Record, lanes: Lanes, bytes: ByteMask);

    /// Records two unordered writes of the same value.
    fn equal_writes(&mut self, old: &Record, lanes: Lanes, bytes: ByteMask);

    /// Records that the new access might have raced with a record that was forgotten.
    fn missed(&mut self);
}

type Records = SmallVec<[Record; 1]>;

#[derive(Default)]
pub(super) struct Cell {
    /// The cell's 16 bytes as `writes` have left them.
    value: [u64; 2],
    /// The [`DATA_WRITES`], which every access has to be compared with.
    pub(super) writes: Records,
    /// The records of all other kinds.
    pub(super) others: Records,
    /// A set that includes the kinds of all records in `others`.
    kinds: u16,
    /// The kinds of the unordered records that there was no room for.
    forgotten: u16,
    /// Whether any record has had a scope narrower than the device.
    has_narrow_scope: bool,
}

/// Removes `bytes` from each overlapping record for which `replaces` returns true, given the record and the common
/// bytes. A record that is left without bytes is dropped.
#[inline(always)]
fn remove_bytes_if(list: &mut Records, bytes: ByteMask, mut replaces: impl FnMut(&Record, ByteMask) -> bool) {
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

/// Adds a record to a list, and returns the kinds of the records that had to be forgotten to make room.
#[inline(always)]
fn push<D: RaceDetector>(list: &mut Records, new: Record, detector: &D) -> u16 {
    if list.last_mut().is_some_and(|last| last.merge(&new)) {
        return 0;
    }
    let forgotten = if list.len() == list.capacity() { make_room(list, &new, detector) } else { 0 };
    list.push(new);
    forgotten
}

/// Drops the records that the new one subsumes, and forgets some if the list is still too long. Returns the kinds of
/// the forgotten records.
#[inline(never)]
fn make_room<D: RaceDetector>(list: &mut Records, new: &Record, detector: &D) -> u16 {
    let is_before =
        |old: &Record, common| detector.may_replace(old) && detector.unordered(old, old.lanes_at(common)).is_empty();
    // A load subsumes only loads of its own thread, because whether a race matters depends on which thread's value is
    // used.
    let is_own = |old: &Record, common| detector.is_own_warp(old) && new.lanes_at(common).covers(old.lanes_at(common));
    let is_alike = |old: &Record| old.kind == new.kind && old.scope >= new.scope;
    remove_bytes_if(list, new.bytes, |old, common| {
        let is_needed = old.kind.reads_data() && !is_own(old, common)
            || old.is_in_observation && old.kind == AccessKind::StrongRead;
        detector.is_settled(old) || is_alike(old) && !is_needed && is_before(old, common)
    });
    let mut forgotten = 0;
    if list.len() >= D::CAPACITY {
        remove_bytes_if(list, new.bytes, |old, common| !old.is_in_observation && is_before(old, common));
        if list.len() > D::CAPACITY / 2 {
            let dropped = list.drain(D::CAPACITY / 4..list.len() - D::CAPACITY / 4);
            forgotten = dropped.fold(0, |kinds, old| kinds | kind_set(&[old.kind]));
        }
    } else if 2 * list.len() > list.capacity() {
        list.reserve(list.len());
    }
    forgotten
}

/// The bytes in which two values differ.
fn differing_bytes(a: u128, b: u128) -> ByteMask {
    (a ^ b).to_le_bytes().iter().rfold(0, |bytes, &byte| bytes << 1 | ByteMask::from(byte != 0))
}

/// Expands a mask of bytes to a mask of their bits.
#[inline(always)]
fn bits_of(bytes: ByteMask) -> u128 {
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

    /// Whether it remembers nothing but one write at that time.
    pub(super) fn has_only_write_at(&self, time: Time) -> bool {
        self.others.is_empty() && self.forgotten == 0 && matches!(self.writes[..], [only] if only.time == time)
    }

    /// Adds an access that needs no comparison with the records, and replaces none. `value` is as for [`Self::enter`].
    #[inline(always)]
    pub(super) fn append(&mut self, new: Record, value: u128) {
        self.has_narrow_scope |= new.scope < Scope::Device;
        let list = if new.kind.is_in(DATA_WRITES) {
            self.write(new.bytes, value);
            &mut self.writes
        } else {
            self.kinds |= kind_set(&[new.kind]);
            &mut self.others
        };
        if !list.last_mut().is_some_and(|last| last.merge(&new)) {
            list.push(new);
        }
    }

    #[inline(always)]
    fn write(&mut self, bytes: ByteMask, value: u128) {
        let bits = bits_of(bytes);
        self.value = bytemuck::cast(self.value() & !bits | value & bits);
    }

    /// Compares an access with the records, and adds it. `value` is the data that it writes, at its position in the
    /// cell. Reads and atomics have none.
    #[inline(always)]
    pub(super) fn enter<D: RaceDetector>(&mut self, mut new: Record, value: Option<u128>, detector: &mut D) {
        let replaces = new.kind.is_in(DATA_WRITES);
        if self.forgotten != 0 {
            self.check_forgotten(&new, value, detector);
        }
        // Nearly always, a barrier has settled all that was written.
        if !self.writes.iter().all(|old| old.bytes & new.bytes == 0 || detector.is_settled(old)) {
            self.compare_with_writes(&new, value, detector);
        } else if replaces {
            remove_bytes_if(&mut self.writes, new.bytes, |_, _| true);
        }
        self.has_narrow_scope |= new.scope < Scope::Device;
        let out_of_scope = if self.has_narrow_scope { new.kind.conflicting_out_of_scope() } else { 0 };
        if self.kinds & (new.kind.conflicting() | out_of_scope) != 0 {
            if self.others.iter().all(|old| detector.is_settled(old)) {
                self.others.clear();
                self.kinds = 0;
            } else {
                self.compare_with_others(&new, detector);
            }
        }
        if new.kind.is_in(STRONG_READS) || new.kind.is_in(STRONG_WRITES) && self.kinds & STRONG_READS != 0 {
            self.observe(&mut new, detector);
        }
        if replaces {
            self.write(new.bytes, value.unwrap_or(0));
            self.forgotten |= push(&mut self.writes, new, detector);
        } else {
            self.add_other(new, detector);
        }
    }

    #[inline(always)]
    fn add_other(&mut self, new: Record, detector: &impl RaceDetector) {
        self.kinds |= kind_set(&[new.kind]);
        self.forgotten |= push(&mut self.others, new, detector);
    }

    #[cold]
    fn check_forgotten(&mut self, new: &Record, value: Option<u128>, detector: &mut impl RaceDetector) {
        let is_equal = value.is_some_and(|value| differing_bytes(value, self.value()) & new.bytes == 0);
        let mut kept = self.writes.iter().chain(&self.others).filter(|old| old.kind.is_in(self.forgotten));
        if kept.all(|old| detector.is_settled(old)) {
            // Older records are settled too.
            self.forgotten = 0;
        } else if self.forgotten & new.kind.conflicting() & if is_equal { !DATA_WRITES } else { !0 } != 0 {
            detector.missed();
        }
    }

    /// Maintains the PTX manual's *observation order*: a strong write happens before all that follows a read of its
    /// value.
    #[inline(never)]
    fn observe(&mut self, new: &mut Record, detector: &impl RaceDetector) {
        let bytes = new.bytes;
        let is_write = |old: &Record| old.bytes & bytes != 0 && old.kind.is_in(STRONG_WRITES);
        if new.kind.is_in(STRONG_READS) {
            let mut writes = self.writes.iter_mut().chain(&mut self.others).filter(|old| is_write(old)).peekable();
            let has_writes = writes.peek().is_some();
            for old in writes {
                old.is_in_observation = true;
            }
            new.is_in_observation =
                new.kind == AccessKind::StrongRead && has_writes && !self.follows_observer(bytes, detector);
        }
        if new.kind.writes() {
            // The new write takes the place of those that have been observed, and no poll has seen it yet.
            let is_superseded = |old: &Record, _| is_write(old) && old.is_in_observation && detector.may_replace(old);
            remove_bytes_if(&mut self.writes, bytes, is_superseded);
            remove_bytes_if(&mut self.others, bytes, is_superseded);
            if !self.writes.iter().chain(&self.others).any(|old| old.kind.writes() && old.is_in_observation) {
                for old in &mut self.others {
                    old.is_in_observation = false;
                }
            }
        }
    }

    /// Whether the new access follows a read that has observed the strong writes to these bytes.
    fn follows_observer(&self, bytes: ByteMask, detector: &impl RaceDetector) -> bool {
        let is_observer = |old: &Record| {
            old.kind == AccessKind::ReadModifyWrite || old.kind == AccessKind::StrongRead && old.is_in_observation
        };
        self.others.iter().any(|old| old.bytes & bytes != 0 && is_observer(old) && detector.follows(old))
    }

    /// Whether the strong writes that have been observed happen before the new access.
    fn follows_observed(&self, new: &Record, detector: &impl RaceDetector) -> bool {
        self.kinds & STRONG_READS != 0
            && new.kind != AccessKind::ReadOnly
            && (self.forgotten & STRONG_READS != 0 || self.follows_observer(new.bytes, detector))
    }

    #[inline(never)]
    fn compare_with_writes(&mut self, new: &Record, value: Option<u128>, detector: &mut impl RaceDetector) {
        let replaces = new.kind.is_in(DATA_WRITES);
        let follows_observed = self.follows_observed(new, detector);
        let changed = value.map_or(!0, |value| differing_bytes(value, self.value()));
        let mut overwritten = Records::new();
        remove_bytes_if(&mut self.writes, new.bytes, |old, common| {
            if !conflicts(old, new, detector) {
                return false;
            }
            let is_observed = old.is_in_observation && follows_observed;
            let unordered = if is_observed { Lanes::NONE } else { detector.unordered(old, old.lanes_at(common)) };
            let changed = common & changed;
            match (unordered.is_empty(), changed) {
                // Neither of two unordered equal writes subsumes the other.
                (false, 0) => {
                    detector.equal_writes(old, unordered, common);
                    return false;
                }
                (false, _) => detector.conflict(old, unordered & old.lanes_at(changed), changed),
                _ if !replaces || detector.is_settled(old) || old.kind == AccessKind::VolatileWrite => {}
                // A poll does not race with a volatile write, but does race with the weak write before it.
                _ if new.kind == AccessKind::VolatileWrite => {
                    overwritten.push(old.overwritten(common));
                    return true;
                }
                (true, 1..) => {
                    overwritten.push(old.overwritten(changed));
                    return true;
                }
                (true, 0) => {}
            }
            replaces && detector.may_replace(old)
        });
        for old in overwritten {
            self.add_other(old, detector);
        }
    }

    #[inline(never)]
    fn compare_with_others(&mut self, new: &Record, detector: &mut impl RaceDetector) {
        let follows_observed = self.follows_observed(new, detector);
        // A pipeline without block-wide barriers settles nothing, so the copy that refills a stage drops what it follows.
        let refills = new.kind == AccessKind::CopyTo && matches!(new.agent(), Agent::Transactions(_));
        remove_bytes_if(&mut self.others, new.bytes, |old, common| {
            if detector.is_settled(old) {
                return true;
            }
            let is_observed = old.kind.writes() && old.is_in_observation && follows_observed;
            if conflicts(old, new, detector) && (!is_observed || detector.is_out_of_scope(old)) {
                let unordered = detector.unordered(old, old.lanes_at(common));
                if unordered.is_empty() {
                    return refills;
                }
                detector.conflict(old, unordered, common);
            }
            // The new write cannot replace `old`, because a later equal write would be excused against the new write
            // but would race with `old`.
            false
        });
        self.kinds = self.others.iter().fold(0, |kinds, old| kinds | kind_set(&[old.kind]));
    }
}

#[inline(always)]
fn conflicts(old: &Record, new: &Record, detector: &impl RaceDetector) -> bool {
    old.kind.is_in(new.kind.conflicting())
        || old.kind.is_in(new.kind.conflicting_out_of_scope()) && detector.is_out_of_scope(old)
}
