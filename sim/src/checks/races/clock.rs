//! Vector clocks, in a form that is small for real kernels.
//!
//! [`Time`] counts the instructions that a cluster has issued. An entry of 7 for a thread means that its accesses before
//! time 7 happen before the clock's owner's next one. After a `__syncthreads()` at time 7 and a `__syncwarp()` of warp 2
//! at time 9, a lane of that warp has:
//!
//! ```text
//! floor                  7       every thread of the cluster
//! accesses of warp 2     9 … 9   one row, with an entry for each lane
//! copies of warp 0       4 … 4   its copies from before time 4 are complete; no floor stands for these
//! ```

use std::ops::Index;
use std::sync::Arc;

use lanescope_isa::op::Queue;
use lanescope_isa::{LANES, Lanes, Row, vectorized};

use crate::events::Time;

/// One value for each of the scopes `.cta`, `.cluster` and `.gpu`.
pub(super) type PerScope<T> = [T; 3];

/// Something that makes accesses in an order. Each number but that of `Transactions` is a warp.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Agent {
    Threads(u16),
    /// The asynchronous operations that the threads have issued into a queue.
    Queue(Queue, u16),
    /// The operations that count their bytes at the `mbarrier` with that index.
    Transactions(u16),
    /// The threads again, as far as a proxy fence lies between their accesses and the clock's owner.
    Fenced(u16),
}

/// The entries for the threads of one cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct ClusterClock {
    /// The least entry of all [`Agent::Threads`].
    floor: Time,
    /// The least entry of all [`Agent::Fenced`].
    fenced_floor: Time,
    /// The entries above the floors, sorted by their agents' [keys](Agent::key).
    rows: Vec<ClockRow>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct ClockRow {
    key: u32,
    agent: Agent,
    times: [Time; LANES],
}

impl Agent {
    /// A number that no other agent has.
    #[inline(always)]
    fn key(self) -> u32 {
        let (kind, number) = match self {
            Self::Threads(warp) => (0, warp),
            Self::Transactions(index) => (1, index),
            Self::Fenced(warp) => (2, warp),
            Self::Queue(queue, warp) => (3 + queue as u32, warp),
        };
        kind << 16 | u32::from(number)
    }
}

/// Sets each entry to the later of the two.
#[inline(never)]
fn raise_entries(entries: &mut [Time; LANES], times: &[Time; LANES]) {
    vectorized(
        #[inline(always)]
        || {
            for (entry, &time) in entries.iter_mut().zip(times) {
                *entry = time.max(*entry);
            }
        },
    );
}

/// The lanes whose entries are no later than `time`.
#[inline(never)]
fn lanes_until(entries: &[Time; LANES], time: Time) -> Lanes {
    vectorized(
        #[inline(always)]
        || Lanes::such_that(|lane| entries[lane] <= time),
    )
}

impl ClusterClock {
    pub(super) fn is_empty(&self) -> bool {
        self.floor == 0 && self.rows.is_empty()
    }

    fn floor_of(&self, agent: Agent) -> Time {
        match agent {
            Agent::Threads(_) => self.floor,
            Agent::Fenced(_) => self.fenced_floor,
            Agent::Queue(..) | Agent::Transactions(_) => 0,
        }
    }

    #[inline]
    fn position(&self, key: u32) -> Result<usize, usize> {
        self.rows.binary_search_by_key(&key, |row| row.key)
    }

    #[inline]
    fn row(&self, agent: Agent) -> Option<&[Time; LANES]> {
        self.position(agent.key()).ok().map(|at| &self.rows[at].times)
    }

    pub(super) fn of(&self, agent: Agent, lane: usize) -> Time {
        self.row(agent).map_or(0, |row| row[lane]).max(self.floor_of(agent))
    }

    /// The minimum of the entries of all the agent's lanes.
    pub(super) fn of_all(&self, agent: Agent) -> Time {
        self.row(agent).and_then(|row| row.iter().copied().min()).unwrap_or(0).max(self.floor_of(agent))
    }

    /// The subset of `lanes` whose accesses at `time` do not happen before this clock.
    #[inline]
    pub(super) fn unordered(&self, agent: Agent, time: Time, lanes: Lanes) -> Lanes {
        if time < self.floor_of(agent) {
            return Lanes::NONE;
        }
        self.row(agent).map_or(lanes, |row| lanes & lanes_until(row, time))
    }

    pub(super) fn raise(&mut self, agent: Agent, lanes: Lanes, times: &[Time; LANES]) {
        let mut masked = Row::ZERO;
        masked.assign(&Row(*times), lanes);
        self.raise_row(&ClockRow { key: agent.key(), agent, times: masked.0 }, self.position(agent.key()));
    }

    /// `position` is that of the agent's row, or that at which it belongs.
    #[inline(always)]
    fn raise_row(&mut self, row: &ClockRow, position: Result<usize, usize>) {
        match position {
            Ok(at) => raise_entries(&mut self.rows[at].times, &row.times),
            Err(_) if lanes_until(&row.times, self.floor_of(row.agent)) == Lanes::ALL => {}
            Err(at) => self.rows.insert(at, *row),
        }
    }

    pub(super) fn raise_floor(&mut self, floor: Time) {
        if floor > self.floor {
            self.floor = floor;
            self.rows
                .retain(|row| !matches!(row.agent, Agent::Threads(_)) || lanes_until(&row.times, floor) != Lanes::ALL);
        }
    }

    /// Records a proxy fence, which covers all that happens before it.
    pub(super) fn fence_proxy(&mut self) {
        self.fenced_floor = self.floor;
        for row in self.rows.clone() {
            if let Agent::Threads(warp) = row.agent {
                self.raise(Agent::Fenced(warp), Lanes::ALL, &row.times);
            }
        }
    }

    pub(super) fn join(&mut self, other: &Self) {
        self.raise_floor(other.floor);
        self.fenced_floor = self.fenced_floor.max(other.fenced_floor);
        let mut at = 0;
        for row in &other.rows {
            at += self.rows[at..].iter().take_while(|own| own.key < row.key).count();
            self.raise_row(row, if self.rows.get(at).is_some_and(|own| own.key == row.key) { Ok(at) } else { Err(at) });
        }
    }

    fn covers(&self, other: &Self) -> bool {
        let covered = |row: &ClockRow| {
            let own = self.row(row.agent).unwrap_or(&[0; LANES]);
            let floor = self.floor_of(row.agent);
            *own == row.times || own.iter().zip(&row.times).all(|(&own, &time)| time <= own.max(floor))
        };
        self.floor >= other.floor && self.fenced_floor >= other.fenced_floor && other.rows.iter().all(covered)
    }
}

/// The entries for many clusters, as a trie over the octal digits of their numbers.
///
/// Clones share their nodes. A counter that ten thousand clusters have added to holds one leaf for each, and passing
/// its clock on costs nothing.
#[derive(Clone, Debug, Default)]
pub(super) struct GridClock(Option<Arc<Node>>);

#[derive(Debug)]
enum Node {
    Leaf(u32, ClusterClock),
    Branch([GridClock; 8]),
}

fn digit(cluster: u32, level: u32) -> usize {
    (cluster >> (3 * level)) as usize % 8
}

impl GridClock {
    pub(super) fn one(cluster: u32, times: ClusterClock) -> Self {
        Self((!times.is_empty()).then(|| Arc::new(Node::Leaf(cluster, times))))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Whether the two clocks share their root node, which is a quick test that implies equality.
    pub(super) fn ptr_eq(&self, other: &Self) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }

    pub(super) fn get(&self, cluster: u32) -> Option<&ClusterClock> {
        let mut node = self.0.as_deref()?;
        let mut level = 0;
        loop {
            match node {
                Node::Leaf(own, times) => return (*own == cluster).then_some(times),
                Node::Branch(children) => (node, level) = (children[digit(cluster, level)].0.as_deref()?, level + 1),
            }
        }
    }

    pub(super) fn join(&self, other: &Self) -> Self {
        self.join_at(other, 0)
    }

    fn join_at(&self, other: &Self, level: u32) -> Self {
        let node = match (self.0.as_deref(), other.0.as_deref()) {
            (None, _) => return other.clone(),
            _ if other.is_empty() || self.ptr_eq(other) => return self.clone(),
            (Some(Node::Leaf(cluster, own)), Some(Node::Leaf(same, more))) if cluster == same => {
                if more.covers(own) {
                    return other.clone();
                } else if own.covers(more) {
                    return self.clone();
                }
                let mut both = own.clone();
                both.join(more);
                Node::Leaf(*cluster, both)
            }
            _ => {
                let children = std::array::from_fn(|i| self.child(i, level).join_at(other.child(i, level), level + 1));
                let has_these_children =
                    |side: &&Self| children.iter().enumerate().all(|(i, child)| child.ptr_eq(side.child(i, level)));
                match [other, self].into_iter().find(has_these_children) {
                    Some(side) => return side.clone(),
                    None => Node::Branch(children),
                }
            }
        };
        Self(Some(Arc::new(node)))
    }

    /// The child under the digit `i`. A leaf counts as its own child under its digit.
    fn child(&self, i: usize, level: u32) -> &Self {
        match self.0.as_deref() {
            Some(Node::Branch(children)) => &children[i],
            Some(Node::Leaf(cluster, _)) if digit(*cluster, level) == i => self,
            _ => const { &Self(None) },
        }
    }
}

/// The entries for all threads of the grid.
#[derive(Clone, Debug, Default)]
pub(super) struct VectorClock {
    /// The entries for the owner's cluster.
    pub(super) cluster: ClusterClock,
    pub(super) others: GridClock,
}

impl VectorClock {
    pub(super) fn is_empty(&self) -> bool {
        self.cluster.is_empty() && self.others.is_empty()
    }

    pub(super) fn join(&mut self, other: &Self) {
        self.cluster.join(&other.cluster);
        self.others = self.others.join(&other.others);
    }

    /// Whether no entry is below that of `other`. The answer may be a false negative.
    fn covers(&self, other: &Self) -> bool {
        self.cluster.covers(&other.cluster) && (other.others.is_empty() || self.others.ptr_eq(&other.others))
    }
}

/// The vector clocks that a thread has received from other threads.
#[derive(Clone, Debug, Default)]
pub(super) struct Clock {
    /// The accesses that happen before the thread's next one.
    pub(super) acquired: VectorClock,
    /// For each scope, what the thread's strong reads have observed, which an acquire fence of that scope would
    /// acquire.
    pub(super) observed: PerScope<VectorClock>,
    /// For each scope, what the thread's release fences have covered, which its next strong write releases.
    pub(super) fenced: PerScope<VectorClock>,
}

/// The clock of each lane of a warp. Usually all lanes share one clock.
#[derive(Clone)]
pub(super) enum Clocks {
    Uniform(Arc<Clock>),
    PerLane(Box<[Arc<Clock>; LANES]>),
}

impl Clocks {
    pub(super) fn set(&mut self, lanes: Lanes, clock: Arc<Clock>) {
        match self {
            _ if lanes == Lanes::ALL => *self = Self::Uniform(clock),
            Self::Uniform(old) => {
                *self = Self::PerLane(Box::new(std::array::from_fn(|lane| {
                    if lanes.has(lane) { &clock } else { &*old }.clone()
                })));
            }
            Self::PerLane(clocks) => {
                for lane in lanes.iter() {
                    clocks[lane] = clock.clone();
                }
            }
        }
    }

    /// The clock of the first of `lanes`, and the subset of `lanes` that shares that clock.
    #[inline]
    pub(super) fn first(&self, lanes: Lanes) -> Option<(&Arc<Clock>, Lanes)> {
        let first = lanes.first()?;
        Some(match self {
            Self::Uniform(clock) => (clock, lanes),
            Self::PerLane(all) => (&all[first], lanes & Lanes::such_that(|lane| Arc::ptr_eq(&all[lane], &all[first]))),
        })
    }
}

impl Index<usize> for Clocks {
    type Output = Clock;

    #[inline(always)]
    fn index(&self, lane: usize) -> &Clock {
        match self {
            Self::Uniform(clock) => clock,
            Self::PerLane(clocks) => &clocks[lane],
        }
    }
}

impl Clock {
    fn parts(&self) -> impl Iterator<Item = &VectorClock> {
        [&self.acquired].into_iter().chain(&self.observed).chain(&self.fenced)
    }

    pub(super) fn join(&mut self, other: &Self) {
        let own = [&mut self.acquired].into_iter().chain(&mut self.observed).chain(&mut self.fenced);
        for (own, other) in own.zip(other.parts()).filter(|(_, other)| !other.is_empty()) {
            own.join(other);
        }
    }

    pub(super) fn covers(&self, other: &Self) -> bool {
        self.parts().zip(other.parts()).all(|(own, other)| own.covers(other))
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn joining_takes_the_later_time_of_each_thread() {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
        let clusters = [0, 1, 8, 9, 64, 4096, u32::MAX];
        let mut pool = vec![(GridClock::default(), [[0; 4]; 7])];
        for _ in 0..2000 {
            let cluster = random.random_range(0..7);
            let lane = random.random_range(0..4);
            let time = random.random_range(0..50);
            let mut times = ClusterClock::default();
            let mut table = [[0; 4]; 7];
            if random.random_ratio(1, 4) {
                times.raise_floor(time);
                table[cluster] = [time; 4];
            } else {
                times.raise(Agent::Threads(3), Lanes::only(lane), &[time; LANES]);
                table[cluster][lane] = time;
            }
            pool.push((GridClock::one(clusters[cluster], times), table));

            let [(a, left), (b, right)] = [(); 2].map(|()| &pool[random.random_range(0..pool.len())]);
            let joined = a.join(b);
            let table = std::array::from_fn(|i| [0, 1, 2, 3].map(|j| left[i][j].max(right[i][j])));
            let known = |cluster| {
                [0, 1, 2, 3].map(|lane| joined.get(cluster).map_or(0, |times| times.of(Agent::Threads(3), lane)))
            };
            assert_eq!(clusters.map(known), table);
            pool.push((joined, table));
        }
    }
}
