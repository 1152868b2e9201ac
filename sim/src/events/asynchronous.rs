//! Asynchronous operations, and the async-groups by which threads wait for them.
//!
//! The machine moves an operation's bytes when it is issued, which no kernel that waits properly can tell. It keeps
//! count of which operations a GPU would be sure to have completed, and checks take that from here.
//!
//! An operation is known by the [`Time`] of its issue. The operations of one [`Queue`] of a thread complete in that
//! order, so one time for each thread says which have:
//!
//! ```text
//! time   1         2       3         4       5
//!        cp.async  commit  cp.async  commit  wait_group 1
//!        ╰── group 0 ───╯  ╰── group 1 ───╯  the operations before time 2 are complete
//! ```

use std::collections::VecDeque;

use lanescope_isa::op::Queue;
use lanescope_isa::{LANES, Lanes, Pc};

use super::{Phase, Time};

/// How many commits and how many waits are remembered. A wait that leaves more groups pending completes nothing.
const HISTORY: usize = 256;

/// What the PTX manual calls the path by which an operation accesses memory. A proxy fence has to lie between accesses
/// through different ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Proxy {
    /// The path of ordinary loads and stores.
    Generic,
    /// The path of bulk copies, `wgmma` and `tcgen05`.
    Async,
}

/// How a thread can learn that an asynchronous operation is complete.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Signal {
    /// By a wait for its group, which has that number if the operation's first lane commits it next.
    Group(Queue, u32),
    /// By a wait for the phase of the `mbarrier` that has counted its bytes.
    Phase {
        phase: Phase,
        /// How many phases the object has completed since it was set up.
        ordinal: u32,
        surplus: Option<Surplus>,
    },
}

/// The copies that a warp has issued in one go bring more bytes than their phase expects, so the last count towards the next.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Surplus {
    pub(crate) expected_at: Pc,
    pub(crate) expected: u32,
    pub(crate) brought: u32,
}

/// The async-groups of a warp, for each queue.
pub(crate) type Queues = [AsyncGroups; Queue::ALL.len()];

/// One asynchronous instruction of a warp, or one bulk copy of a lane.
#[derive(Clone, Copy, Debug)]
pub(crate) struct AsyncOperation {
    pub(crate) issued: Time,
    pub(crate) lanes: Lanes,
    pub(crate) proxy: Proxy,
    pub(crate) signal: Signal,
}

/// A `wait_group`, as one thread executed it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Wait {
    pub(crate) pc: Pc,
    pub(crate) time: Time,
    /// The groups that the thread had committed by then.
    pub(crate) committed: u32,
    /// The most recent groups that it leaves in flight.
    pub(crate) pending: u32,
}

#[derive(Clone, Copy)]
struct WarpWait {
    lanes: Lanes,
    pc: Pc,
    time: Time,
    pending: u32,
}

/// The async-groups of a warp's threads, in one queue.
#[derive(Clone, Default)]
pub(crate) struct AsyncGroups {
    /// For each lane, the time before which its operations are complete.
    completed: [Time; LANES],
    committed: [u32; LANES],
    commits: VecDeque<(Lanes, Time)>,
    waits: VecDeque<WarpWait>,
}

fn remember<T>(history: &mut VecDeque<T>, event: T) {
    if history.len() == HISTORY {
        history.pop_front();
    }
    history.push_back(event);
}

impl Wait {
    /// Whether it completes the group with that number.
    pub(crate) fn covers(self, group: u32) -> bool {
        group < self.committed.saturating_sub(self.pending)
    }
}

impl AsyncGroups {
    pub(crate) fn commit(&mut self, lanes: Lanes, time: Time) {
        for lane in lanes.iter() {
            self.committed[lane] += 1;
        }
        remember(&mut self.commits, (lanes, time));
    }

    /// Completes all but the `pending` most recent groups of these lanes, and gives each lane's new time of completion.
    pub(crate) fn wait(&mut self, lanes: Lanes, pc: Pc, time: Time, pending: u32) -> &[Time; LANES] {
        let mut rest = lanes;
        while let Some(first) = rest.first() {
            // Lanes that have taken part in the same recent commits are handled together.
            let mut alike = rest;
            let commits = self.commits.iter().rev().filter(|&&(committing, _)| {
                alike &= if committing.has(first) { committing } else { !committing };
                committing.has(first)
            });
            let newest_complete = commits.map(|&(_, time)| time).nth(pending as usize).unwrap_or(0);
            for lane in alike.iter() {
                self.completed[lane] = self.completed[lane].max(newest_complete);
            }
            rest &= !alike;
        }
        remember(&mut self.waits, WarpWait { lanes, pc, time, pending });
        &self.completed
    }

    /// How many groups a lane has committed so far.
    pub(crate) fn committed(&self, lane: usize) -> u32 {
        self.committed[lane]
    }

    /// How many groups a lane had committed before a time, which is the number of the group that was open then.
    pub(crate) fn committed_before(&self, lane: usize, time: Time) -> u32 {
        let later = self.commits.iter().rev().take_while(|&&(_, committed)| committed >= time);
        self.committed[lane] - later.filter(|(lanes, _)| lanes.has(lane)).count() as u32
    }

    /// A lane's recent waits, the earliest first.
    pub(crate) fn waits(&self, lane: usize) -> impl DoubleEndedIterator<Item = Wait> {
        self.waits.iter().filter(move |wait| wait.lanes.has(lane)).map(
            move |&WarpWait { pc, time, pending, .. }| Wait {
                pc,
                time,
                pending,
                committed: self.committed_before(lane, time),
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn each_lane_waits_for_its_own_groups() {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
        let mut groups = AsyncGroups::default();
        let mut commits: [Vec<Time>; LANES] = Default::default();
        let mut expected = [0; LANES];
        for time in 1..200 {
            let lanes = if random.random() { Lanes::ALL } else { Lanes(random.random()) };
            if random.random() {
                groups.commit(lanes, time);
                lanes.iter().for_each(|lane| commits[lane].push(time));
                continue;
            }
            let pending = random.random_range(0..4);
            for lane in lanes.iter() {
                expected[lane] = expected[lane].max(commits[lane].iter().rev().nth(pending).copied().unwrap_or(0));
            }
            assert_eq!(groups.wait(lanes, Pc(0), time, pending as u32), &expected);
        }
    }
}
