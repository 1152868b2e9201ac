//! What is missing between an asynchronous copy and an access that is not ordered with it.

use crate::detail::MissingWait;
use crate::events::{AsyncGroups, Time, Wait};

/// A thread's async-groups as they were at some time.
#[derive(Clone, Copy)]
pub(super) struct ThreadAt<'a> {
    pub(super) groups: &'a AsyncGroups,
    pub(super) lane: usize,
    pub(super) time: Time,
}

impl ThreadAt<'_> {
    /// The number of the group that a copy issued at `self.time` belongs to.
    pub(super) fn open_group(self) -> u32 {
        self.groups.committed_before(self.lane, self.time)
    }

    pub(super) fn has_ever_committed(self) -> bool {
        self.groups.committed(self.lane) > 0
    }

    fn last_wait(self) -> Option<Wait> {
        self.groups.waits(self.lane).rfind(|wait| wait.time < self.time)
    }

    /// The first wait that covers a copy issued at `self.time`, if the thread has executed one yet.
    fn covering_wait(self) -> Option<Wait> {
        let group = self.open_group();
        self.groups.waits(self.lane).find(|wait| wait.time > self.time && wait.covers(group))
    }
}

/// What is missing if `wait` is all that stands between an operation of `group` and an access.
fn blame(group: u32, wait: Option<Wait>) -> (MissingWait, Option<Wait>) {
    let missing = match wait {
        None => MissingWait::Wait,
        Some(wait) if wait.covers(group) => MissingWait::BarrierAfterWait,
        Some(wait) if group < wait.committed => MissingWait::LowerCount,
        Some(_) => MissingWait::Commit,
    };
    (missing, wait)
}

/// Finds what is missing between a `copy` and an `access`, and the wait that this concerns. If the copy came first in
/// this run, `known` is the time before which the copying thread's instructions happen before the access.
///
/// Which of two unordered threads ran first says nothing about their author's intent. Their own counts of groups do,
/// since all threads of a pipeline commit and wait alike.
pub(super) fn missing_wait(copy: ThreadAt, access: ThreadAt, known: Option<Time>) -> (MissingWait, Option<Wait>) {
    let group = copy.open_group();
    let accessor_wait = access.last_wait();
    let is_after_copy = |wait: &Wait| wait.time > copy.time;
    match (known.filter(|&time| time > copy.time), accessor_wait) {
        (_, Some(wait)) if wait.covers(group) && known != Some(Time::MAX) => blame(group, Some(wait)),
        // The accessing thread copies nothing itself.
        _ if !access.has_ever_committed() && known.is_some() && copy.has_ever_committed() => {
            let last = ThreadAt { time: Time::MAX, ..copy }.last_wait().filter(is_after_copy);
            blame(group, copy.covering_wait().or(last))
        }
        (Some(time), _) => {
            let known_wait = ThreadAt { time, ..copy }.last_wait().filter(is_after_copy);
            blame(group, known_wait.or(accessor_wait.filter(is_after_copy)))
        }
        (None, Some(wait)) if group < wait.committed => (MissingWait::LowerCount, Some(wait)),
        (None, _) if group < access.open_group() || known.is_some() && access.open_group() == 0 => blame(group, None),
        (None, _) => (MissingWait::BarrierBeforeCopy, None),
    }
}

/// Like [`missing_wait`], for an operation that came first in this run, and that only its own thread or warpgroup can
/// wait for.
pub(super) fn missing_issuer_wait(operation: ThreadAt, known: Time) -> (MissingWait, Option<Wait>) {
    if known <= operation.time {
        let wait = operation.covering_wait();
        return (if wait.is_some() { MissingWait::BarrierAfterWait } else { MissingWait::Wait }, wait);
    }
    let last_wait = ThreadAt { time: known, ..operation }.last_wait();
    blame(operation.open_group(), last_wait.filter(|wait| wait.time > operation.time))
}

#[cfg(test)]
mod tests {
    use lanescope_isa::{Lanes, Pc};

    use super::*;

    #[test]
    fn a_wait_that_covers_the_copy_is_not_blamed_for_its_count() {
        let mut copier = AsyncGroups::default();
        for time in 1..=2 {
            copier.commit(Lanes::ALL, time);
        }
        copier.wait(Lanes::ALL, Pc(1), 3, 0);
        let idle = AsyncGroups::default();
        let mut reader = idle.clone();
        reader.commit(Lanes::ALL, 4);
        for groups in [&idle, &reader] {
            let copy = ThreadAt { groups: &copier, lane: 0, time: 0 };
            let access = ThreadAt { groups, lane: 0, time: 5 };
            assert_eq!(missing_wait(copy, access, Some(4)).0, MissingWait::BarrierAfterWait);
        }
    }
}
