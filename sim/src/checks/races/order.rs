//! The happens-before order within a cluster: its barriers, fences, waits, and releases and acquires.
//!
//! The terms are those of the PTX manual's chapter "Memory Consistency Model". A *release pattern* is a release
//! operation, or a fence and then a strong write. An *acquire pattern* is an acquire operation, or a strong read and then
//! a fence. A barrier may lie between the fence and the access, and they may then be those of different threads.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use lanescope_isa::op::{Fence, Queue, Scope};
use lanescope_isa::{LANES, Lanes};
use rustc_hash::FxHashMap;

use super::clock::{Agent, Clock, Clocks, PerScope, VectorClock};
use super::record::Record;
use crate::events::{Arrival, BarrierId, Completion, Phase, Release, Time};

/// What a strong write passes on, or a strong read observes.
pub(super) type Released = PerScope<VectorClock>;

/// A warp's clocks. What a lane's own program order adds is kept beside them, so that lanes can share a clock.
#[derive(Clone)]
pub(super) struct Warp {
    /// The warp's index in its cluster.
    index: u16,
    pub(super) clocks: Clocks,
    /// For each lane, the time before which its asynchronous operations are complete.
    pub(super) completed: [Time; LANES],
    /// For each lane, the time after its last fence.
    fenced: PerScope<[Time; LANES]>,
    /// For each lane, what `completed` was at that fence.
    fenced_completed: PerScope<[Time; LANES]>,
}

/// What the arrivals at one barrier have released.
#[derive(Default)]
struct BarrierClocks {
    arrived: Clock,
    /// What had been released when the last phase completed.
    completed: Clock,
}

/// The times before which a warp's accesses and copies happen before every future access of its block.
#[derive(Clone, Copy, Default)]
struct Settled {
    accesses: Time,
    copies: Time,
}

pub(super) struct Order {
    pub(super) warps: Vec<Warp>,
    settled: Vec<Settled>,
    block_warps: u32,
    barriers: FxHashMap<BarrierId, BarrierClocks>,
    /// For each warpgroup, what its warps have released with their recent groups of `wgmma`s.
    product_groups: FxHashMap<BarrierId, BTreeMap<u32, Clock>>,
}

/// How many groups of `wgmma`s are remembered, and how many of those before one that has been waited for.
const MAX_PRODUCT_GROUPS: usize = 64;
const PASSED_PRODUCT_GROUPS: u32 = 8;

/// The positions in a [`PerScope`] that a scope includes.
fn included_scopes(scope: Scope) -> Range<usize> {
    0..scope.min(Scope::Device) as usize + 1
}

impl Warp {
    /// A warp that has synchronised with no other.
    pub(super) fn new(index: u16) -> Self {
        let clocks = Clocks::Uniform(Arc::default());
        Self { index, clocks, completed: [0; LANES], fenced: [[0; LANES]; 3], fenced_completed: [[0; LANES]; 3] }
    }

    /// Replaces the clocks of `lanes`, once for all lanes that share theirs. `None` keeps a clock.
    fn update(&mut self, mut lanes: Lanes, change: impl Fn(&Clock) -> Option<Clock>) {
        while let Some((old, sharing)) = self.clocks.first(lanes) {
            if let Some(new) = change(old) {
                self.clocks.set(sharing, Arc::new(new));
            }
            lanes &= !sharing;
        }
    }

    fn acquire(&mut self, lanes: Lanes, more: &Clock) {
        self.update(lanes, |clock| {
            (!clock.covers(more)).then(|| {
                let mut both = clock.clone();
                both.join(more);
                both
            })
        });
    }

    /// Adds the lanes' own accesses before `time`, and their copies that are complete.
    fn add_own(&self, lanes: Lanes, time: Time, to: &mut VectorClock) {
        to.cluster.raise(Agent::Threads(self.index), lanes, &[time; LANES]);
        to.cluster.raise(Agent::Queue(Queue::Copies, self.index), lanes, &self.completed);
    }

    /// Adds the lanes' own accesses and copies that they have fenced.
    fn add_own_fenced(&self, lanes: Lanes, to: &mut Released) {
        // A fence of any scope also counts as a fence of the narrowest scope.
        if self.fenced[0] == [0; LANES] {
            return;
        }
        for (scope, to) in to.iter_mut().enumerate() {
            to.cluster.raise(Agent::Threads(self.index), lanes, &self.fenced[scope]);
            to.cluster.raise(Agent::Queue(Queue::Copies, self.index), lanes, &self.fenced_completed[scope]);
        }
    }

    /// Adds the lanes' clocks to that of a barrier.
    fn release(&self, lanes: Lanes, time: Time, to: &mut Clock) {
        let mut rest = lanes;
        while let Some((clock, sharing)) = self.clocks.first(rest) {
            to.join(clock);
            rest &= !sharing;
        }
        self.add_own(lanes, time, &mut to.acquired);
        self.add_own_fenced(lanes, &mut to.fenced);
    }

    /// `bar.warp.sync`
    pub(super) fn synchronize(&mut self, lanes: Lanes, time: Time) {
        let mut joined = Clock::default();
        self.release(lanes, time, &mut joined);
        self.clocks.set(lanes, Arc::new(joined));
    }

    /// Records that the operations of a queue before these times are complete.
    pub(super) fn complete(&mut self, lanes: Lanes, queue: Queue, completed: &[Time; LANES]) {
        match queue {
            Queue::Copies => self.completed = *completed,
            // These complete with a phase: of the warpgroup, or of a commit's `mbarrier`.
            Queue::Products | Queue::TensorCore => {}
            Queue::BulkReads | Queue::Bulk => {
                for lane in lanes.iter().filter(|&lane| completed[lane] > 0) {
                    let mut more = Clock::default();
                    more.acquired.cluster.raise(Agent::Queue(queue, self.index), Lanes::only(lane), completed);
                    self.acquire(Lanes::only(lane), &more);
                }
            }
        }
    }

    /// `fence.proxy.async`
    pub(super) fn fence_proxy(&mut self, lanes: Lanes, time: Time) {
        let own = Agent::Fenced(self.index);
        self.update(lanes, |clock| {
            let mut clock = clock.clone();
            clock.acquired.cluster.fence_proxy();
            clock.acquired.cluster.raise(own, lanes, &[time; LANES]);
            Some(clock)
        });
    }

    pub(super) fn fence(&mut self, lanes: Lanes, fence: Fence, time: Time) {
        let released_scopes = if fence.releases { included_scopes(fence.scope) } else { 0..0 };
        let acquired_scopes = if fence.acquires { included_scopes(fence.scope) } else { 0..0 };
        for scope in released_scopes.clone() {
            for lane in lanes.iter() {
                self.fenced[scope][lane] = time;
                self.fenced_completed[scope][lane] = self.completed[lane];
            }
        }
        self.update(lanes, |clock| {
            let mut clock = clock.clone();
            for scope in acquired_scopes.clone() {
                clock.acquired.join(&std::mem::take(&mut clock.observed[scope]));
            }
            for scope in released_scopes.clone() {
                clock.fenced[scope].join(&clock.acquired);
            }
            Some(clock)
        });
    }

    /// Lets the fences that lanes have executed also cover what they do up to `time`.
    pub(super) fn extend_fences(&mut self, lanes: Lanes, time: Time) {
        for fenced in &mut self.fenced {
            for lane in lanes.iter() {
                fenced[lane] = if fenced[lane] == 0 { 0 } else { time };
            }
        }
    }

    /// What a strong write by `lane` releases after the fences before it. `in_order` are the lanes in its program order.
    pub(super) fn released_by_fences(&self, lane: usize, in_order: Lanes) -> Released {
        let mut released = self.clocks[lane].fenced.clone();
        self.add_own_fenced(in_order, &mut released);
        released
    }

    /// What a release operation of that scope releases by itself.
    pub(super) fn released_by_operation(&self, lane: usize, in_order: Lanes, scope: Scope, time: Time) -> Released {
        let mut all = self.clocks[lane].acquired.clone();
        self.add_own(in_order, time, &mut all);
        std::array::from_fn(|position| {
            if included_scopes(scope).contains(&position) { all.clone() } else { VectorClock::default() }
        })
    }

    /// Records a strong read. If it is an acquire operation, `acquires` is its scope.
    pub(super) fn observe(&mut self, lanes: Lanes, released: Released, acquires: Option<Scope>) {
        let mut more = Clock { observed: released, ..Clock::default() };
        for scope in acquires.into_iter().flat_map(included_scopes) {
            more.acquired.join(&std::mem::take(&mut more.observed[scope]));
        }
        self.acquire(lanes, &more);
    }
}

/// Each `time` parameter is the time just after the instruction.
impl Order {
    pub(super) fn new(blocks: u32, block_warps: u32) -> Self {
        let warps: Vec<_> = (0..(blocks * block_warps) as u16).map(Warp::new).collect();
        Self {
            settled: vec![Settled::default(); warps.len()],
            warps,
            block_warps,
            barriers: FxHashMap::default(),
            product_groups: FxHashMap::default(),
        }
    }

    /// The warps of a warp's block.
    #[inline]
    pub(super) fn block_of(&self, warp: u16) -> Range<u16> {
        let first = warp - warp % self.block_warps as u16;
        first..first + self.block_warps as u16
    }

    /// Whether this access happens before every future access of its block.
    #[inline(always)]
    pub(super) fn has_settled(&self, record: &Record) -> bool {
        let Settled { accesses, copies } = self.settled[usize::from(record.warp)];
        match record.agent() {
            Agent::Threads(_) => record.time < accesses,
            Agent::Queue(Queue::Copies, _) => record.time < copies,
            _ => false,
        }
    }

    pub(super) fn arrive(&mut self, warp: u32, &Arrival { phase, lanes, release, .. }: &Arrival, time: Time) {
        let warp = &self.warps[warp as usize];
        if let BarrierId::Warpgroup(_) = phase.barrier {
            let groups = self.product_groups.entry(phase.barrier).or_default();
            let group = groups.entry(phase.number).or_default();
            warp.release(lanes, time, group);
            group.acquired.cluster.raise(Agent::Queue(Queue::Products, warp.index), lanes, &[time; LANES]);
            if groups.len() > MAX_PRODUCT_GROUPS {
                groups.pop_first();
            }
            return;
        }
        let arrived = &mut self.barriers.entry(phase.barrier).or_default().arrived;
        match release {
            Release::All | Release::Transaction => warp.release(lanes, time, arrived),
            Release::TensorCore => {
                warp.release(lanes, time, arrived);
                arrived.acquired.cluster.raise(Agent::Queue(Queue::TensorCore, warp.index), lanes, &[time; LANES]);
            }
            Release::Fenced => {
                let scope = if phase.barrier == BarrierId::Cluster { Scope::Cluster } else { Scope::Block };
                arrived.acquired.join(&warp.released_by_fences(lanes.first().unwrap_or(0), lanes)[scope as usize]);
            }
            Release::AsyncOperations => {
                arrived.acquired.cluster.raise(Agent::Queue(Queue::Copies, warp.index), lanes, &[time; LANES])
            }
        }
    }

    /// Lets the barrier's current phase complete all operations that have counted bytes there so far.
    pub(super) fn count_transactions(&mut self, barrier: BarrierId, agent: Agent, time: Time) {
        self.barriers.entry(barrier).or_default().arrived.acquired.cluster.raise(agent, Lanes::ALL, &[time; LANES]);
    }

    /// Completes a phase of a barrier. Returns the block's rank if all threads of a block took part.
    pub(super) fn complete_phase(
        &mut self,
        &Completion { phase, waiting, exited }: &Completion,
        time: Time,
    ) -> Option<u32> {
        let clocks = self.barriers.entry(phase.barrier).or_default();
        let mut participants = waiting.iter().count() as u32;
        for warp in exited.iter().flat_map(|warps| warps.iter()) {
            self.warps[warp as usize].release(Lanes::ALL, time, &mut clocks.arrived);
            participants += 1;
        }
        let BarrierId::Named { rank, .. } = phase.barrier else {
            clocks.completed = clocks.arrived.clone();
            return None;
        };
        let mut joined = std::mem::take(&mut clocks.arrived);
        let is_whole_block = participants == self.block_warps;
        if is_whole_block {
            if self.warps.len() as u32 == self.block_warps {
                joined.acquired.cluster.raise_floor(time);
            }
            for warp in self.block_of(waiting.first as u16) {
                let copies = joined.acquired.cluster.of_all(Agent::Queue(Queue::Copies, warp));
                self.settled[usize::from(warp)] = Settled { accesses: time, copies };
            }
        }
        // Each warp that waits has put its whole clock into the barrier's.
        let joined = Arc::new(joined);
        for warp in waiting.iter() {
            self.warps[warp as usize].clocks = Clocks::Uniform(joined.clone());
        }
        is_whole_block.then_some(rank)
    }

    /// Records a wait that has found its phase complete.
    pub(super) fn pass_phase(&mut self, warp: u32, lanes: Lanes, Phase { barrier, number }: Phase, acquires: bool) {
        let warp = &mut self.warps[warp as usize];
        if let Some(groups) = self.product_groups.get_mut(&barrier) {
            groups.retain(|&group, _| group >= number.saturating_sub(PASSED_PRODUCT_GROUPS));
            if let Some(group) = groups.get(&number) {
                warp.acquire(lanes, group);
            }
            return;
        }
        let Some(BarrierClocks { completed, .. }) = self.barriers.get(&barrier) else { return };
        if acquires {
            warp.acquire(lanes, completed);
        } else {
            warp.observe(lanes, [completed.acquired.clone(), VectorClock::default(), VectorClock::default()], None);
        }
    }

    /// Forgets the arrivals at an `mbarrier` that is set up anew.
    pub(super) fn reset(&mut self, barrier: BarrierId) {
        self.barriers.remove(&barrier);
    }
}
