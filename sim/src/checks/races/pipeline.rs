//! A warp's `cp.async` groups: which copies have landed, and why one has not.

use std::collections::VecDeque;

use lanescope_isa::{LANES, Lanes, Pc};

use super::clock::Time;

/// How many commits and waits are remembered. A wait that leaves more groups in flight covers nothing.
const HISTORY: usize = 256;

#[derive(Clone, Copy)]
struct Event {
    lanes: Lanes,
    time: Time,
    pc: Pc,
    /// Of a wait: the groups that it leaves in flight.
    allowed: u32,
}

#[derive(Clone, Default)]
pub(super) struct Pipeline {
    /// For each lane: its copies from before this time have landed.
    pub(super) landed: [Time; LANES],
    groups: [u32; LANES],
    commits: VecDeque<Event>,
    waits: VecDeque<Event>,
}

/// A `wait_group`, as one thread executed it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Wait {
    pub(super) pc: Pc,
    time: Time,
    /// The groups that the thread had committed by then.
    pub(super) committed: u32,
    pub(super) allowed: u32,
}

impl Wait {
    fn covers(self, group: u32) -> bool {
        group < self.committed.saturating_sub(self.allowed)
    }
}

fn remember(events: &mut VecDeque<Event>, event: Event) {
    if events.len() == HISTORY {
        events.pop_front();
    }
    events.push_back(event);
}

impl Pipeline {
    pub(super) fn commit(&mut self, lanes: Lanes, time: Time, pc: Pc) {
        lanes.iter().for_each(|lane| self.groups[lane] += 1);
        remember(&mut self.commits, Event { lanes, time, pc, allowed: 0 });
    }

    pub(super) fn wait(&mut self, lanes: Lanes, time: Time, pc: Pc, allowed: u32) {
        for lane in lanes.iter().filter(|&lane| self.groups[lane] > allowed) {
            let newest = self.commits.iter().rev().filter(|commit| commit.lanes.has(lane)).nth(allowed as usize);
            self.landed[lane] = self.landed[lane].max(newest.map_or(0, |commit| commit.time));
        }
        remember(&mut self.waits, Event { lanes, time, pc, allowed });
    }
}

/// A thread at a moment.
#[derive(Clone, Copy)]
pub(super) struct Moment<'a> {
    pub(super) pipeline: &'a Pipeline,
    pub(super) lane: usize,
    pub(super) time: Time,
}

impl Moment<'_> {
    /// The groups that it has committed, which is the number of the group that a copy now goes into.
    pub(super) fn group(self) -> u32 {
        let later = self.pipeline.commits.iter().rev().take_while(|commit| commit.time > self.time);
        self.pipeline.groups[self.lane] - later.filter(|commit| commit.lanes.has(self.lane)).count() as u32
    }

    fn wait(self, &Event { pc, time, allowed, .. }: &Event) -> Wait {
        Wait { pc, time, allowed, committed: Self { time, ..self }.group() }
    }

    fn last_wait(self) -> Option<Wait> {
        let mut waits = self.pipeline.waits.iter().rev();
        waits.find(|wait| wait.time <= self.time && wait.lanes.has(self.lane)).map(|wait| self.wait(wait))
    }

    /// The wait that has covered the copies of this moment, if it has come by now.
    fn covering_wait(self) -> Option<Wait> {
        let later = self.pipeline.waits.iter().filter(|wait| wait.time > self.time && wait.lanes.has(self.lane));
        let group = self.group();
        later.map(|wait| self.wait(wait)).find(|wait| wait.covers(group))
    }
}

/// What is missing between a copy and another access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum MissingWait {
    /// The wait leaves the copy's group in flight.
    Count(Wait),
    /// The copy is in no group at the wait.
    Commit(Wait),
    /// No wait comes between the two.
    Wait,
    /// The wait covers the copy, but only the thread that copied knows.
    Barrier(Wait),
    /// The other access is meant to come first, and nothing makes it.
    Overwrite,
}

/// Finds the gap between a `copy` and an `access`. `known` is the time up to which the accessing thread knows the
/// copying one, if the copy came first in this run.
///
/// Which of two unordered threads ran first says nothing about their author's intent. Their own counts of groups do,
/// since all threads of a pipeline commit and wait alike.
pub(super) fn gap(copy: Moment, access: Moment, known: Option<Time>) -> MissingWait {
    let (group, own_wait) = (copy.group(), access.last_wait());
    let gap_at = |wait: Wait| match group < wait.committed {
        true if wait.covers(group) => MissingWait::Barrier(wait),
        true => MissingWait::Count(wait),
        false => MissingWait::Commit(wait),
    };
    let issue_is_known = known.filter(|&time| time > copy.time);
    match (issue_is_known, own_wait) {
        (_, Some(wait)) if wait.covers(group) && known != Some(Time::MAX) => MissingWait::Barrier(wait),
        // The accessing thread copies nothing itself.
        _ if access.pipeline.groups[access.lane] == 0 && known.is_some() && copy.pipeline.groups[copy.lane] > 0 => {
            let last = Moment { time: Time::MAX, ..copy }.last_wait().filter(|wait| wait.time > copy.time);
            copy.covering_wait().map(MissingWait::Barrier).or(last.map(gap_at)).unwrap_or(MissingWait::Wait)
        }
        (Some(time), _) => {
            let known_wait = Moment { time, ..copy }.last_wait().filter(|wait| wait.time > copy.time);
            known_wait.or(own_wait.filter(|wait| wait.time > copy.time)).map_or(MissingWait::Wait, gap_at)
        }
        (None, Some(wait)) if group < wait.committed => MissingWait::Count(wait),
        (None, _) if group < access.group() || known.is_some() && access.group() == 0 => MissingWait::Wait,
        (None, _) => MissingWait::Overwrite,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_that_covers_the_copy_is_not_blamed_for_its_count() {
        let (mut copier, idle) = (Pipeline::default(), Pipeline::default());
        (1..=2).for_each(|time| copier.commit(Lanes::ALL, time, Pc(0)));
        copier.wait(Lanes::ALL, 3, Pc(1), 0);
        let mut reader = idle.clone();
        reader.commit(Lanes::ALL, 4, Pc(0));
        for pipeline in [&idle, &reader] {
            let (copy, access) =
                (Moment { pipeline: &copier, lane: 0, time: 0 }, Moment { pipeline, lane: 0, time: 5 });
            assert!(matches!(gap(copy, access, Some(4)), MissingWait::Barrier(_)));
        }
    }
}
