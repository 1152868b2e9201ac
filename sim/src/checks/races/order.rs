//! The happens-before order within a block: its barriers, fences, waits, and releases and acquires.
//!
//! The terms are those of the PTX manual's chapter "Memory Consistency Model". A *release pattern* is a release
//! operation, or a fence and then a strong write. An *acquire pattern* is an acquire operation, or a strong read and then
//! a fence. A barrier may lie between the fence and the access, and they may then be those of different threads.

use std::sync::Arc;

use lanescope_isa::op::{Fence, Scope};
use lanescope_isa::{LANES, Lanes, Pc};
use rustc_hash::FxHashMap;

use super::clock::{Agent, Clock, Clocks, Time, VectorClock};
use super::pipeline::Pipeline;
use super::record::Record;
use crate::machine::BARRIERS;

/// For the scopes `.cta` and `.gpu`: what a strong write passes on, or a strong read gets.
pub(super) type Released = [VectorClock; 2];

/// A warp's clocks. What a lane's own program order adds is kept beside them, so that lanes can share a clock.
#[derive(Clone)]
pub(super) struct Warp {
    /// The time after its last synchronisation.
    pub(super) synchronised: Time,
    pub(super) pipeline: Pipeline,
    pub(super) clocks: Clocks,
    /// For each scope and each lane, the time of its last fence.
    fenced: [[Time; LANES]; 2],
    /// For each scope and each lane: its copies from before this time had landed by that fence.
    fenced_copies: [[Time; LANES]; 2],
}

/// An `mbarrier`.
#[derive(Default)]
struct Phases {
    arriving: Clock,
    completed: Clock,
}

/// What an arrival at an `mbarrier` releases.
#[derive(Clone, Copy)]
pub(super) enum Arrival {
    All,
    /// It is `.relaxed`.
    Fenced,
    /// `cp.async.mbarrier.arrive` waits for the lane's copies, and orders nothing else.
    Copies,
}

#[derive(Default)]
pub(super) struct Order {
    /// The accesses before this time happen before all that any thread will make.
    pub(super) floor: Time,
    /// For each warp: all threads know that its copies from before this time have landed.
    landed: [Time; LANES],
    pub(super) warps: Vec<Warp>,
    barriers: [Clock; BARRIERS],
    mbarriers: FxHashMap<u64, Phases>,
}

/// The positions in a pair of clocks that a scope includes.
fn included(scope: Scope) -> std::ops::Range<usize> {
    if scope != Scope::Block { 0..2 } else { 0..1 }
}

impl Warp {
    /// A warp that has synchronised with no other.
    pub(super) fn new() -> Self {
        let (clocks, [fenced, fenced_copies]) = (Clocks::LaunchState(Arc::default()), [[[0; LANES]; 2]; 2]);
        Self { synchronised: 0, pipeline: Pipeline::default(), clocks, fenced, fenced_copies }
    }

    /// Replaces the clocks of `lanes`, once for all lanes that share theirs. `None` keeps it.
    fn update(&mut self, mut lanes: Lanes, change: impl Fn(&Clock) -> Option<Clock>) {
        while let Some((old, sharing)) = self.clocks.first(lanes) {
            if let Some(new) = change(old) {
                self.clocks.set(sharing, Arc::new(new));
            }
            lanes &= !sharing;
        }
    }

    fn acquire(&mut self, lanes: Lanes, more: &Clock) {
        self.update(lanes, |own| {
            (!own.covers(more)).then(|| {
                let mut both = own.clone();
                both.join(more);
                both
            })
        });
    }

    /// Adds the lanes' own accesses before `time`, and their copies that have landed.
    fn add_own(&self, index: u32, lanes: Lanes, time: Time, to: &mut VectorClock) {
        to.block.raise(Agent::Threads(index as u8), lanes, &[time; LANES]);
        to.block.raise(Agent::Copies(index as u8), lanes, &self.pipeline.landed);
    }

    /// Adds those of them that the lanes have fenced.
    fn add_own_fenced(&self, index: u32, lanes: Lanes, to: &mut Released) {
        for (scope, to) in to.iter_mut().enumerate() {
            to.block.raise(Agent::Threads(index as u8), lanes, &self.fenced[scope]);
            to.block.raise(Agent::Copies(index as u8), lanes, &self.fenced_copies[scope]);
        }
    }

    /// Adds the lanes' clocks to that of a barrier.
    fn release(&self, index: u32, lanes: Lanes, time: Time, to: &mut Clock) {
        let mut rest = lanes;
        while let Some((clock, sharing)) = self.clocks.first(rest) {
            to.join(clock);
            rest &= !sharing;
        }
        self.add_own(index, lanes, time, &mut to.acquired);
        self.add_own_fenced(index, lanes, &mut to.fenced);
    }
}

/// Each `time` is the one after the instruction's own.
impl Order {
    pub(super) fn new(warps: u32) -> Self {
        Self { warps: vec![Warp::new(); warps as usize], ..Self::default() }
    }

    /// Whether this access happens before every access to come.
    #[inline(always)]
    pub(super) fn has_settled(&self, record: &Record) -> bool {
        record.time < if record.how.is_copy() { self.landed[usize::from(record.warp) % LANES] } else { self.floor }
    }

    fn synchronising(&mut self, warp: u32, time: Time) -> &mut Warp {
        let warp = &mut self.warps[warp as usize];
        warp.synchronised = time;
        warp
    }

    pub(super) fn sync_warp(&mut self, index: u32, lanes: Lanes, time: Time) {
        let (warp, mut common) = (self.synchronising(index, time), Clock::default());
        warp.release(index, lanes, time, &mut common);
        warp.clocks.set(lanes, Arc::new(common));
    }

    /// Lanes that have exited arrive with the others.
    pub(super) fn arrive(&mut self, index: u32, number: usize, time: Time) {
        self.synchronising(index, time);
        self.warps[index as usize].release(index, Lanes::ALL, time, &mut self.barriers[number]);
    }

    /// Says whether all threads have met.
    pub(super) fn open(&mut self, number: usize, waiting: u32, exited: u32, time: Time) -> bool {
        Lanes(exited).iter().for_each(|index| self.arrive(index as u32, number, time));
        let mut common = std::mem::take(&mut self.barriers[number]);
        let is_whole = (waiting | exited).count_ones() as usize == self.warps.len();
        if is_whole {
            self.floor = time;
            common.acquired.block.raise_floor(time);
            for (index, landed) in self.landed.iter_mut().enumerate().take(self.warps.len()) {
                *landed = common.acquired.block.of_all(Agent::Copies(index as u8));
            }
        }
        // Each warp that waits has put its whole clock into the barrier's.
        let common = Arc::new(common);
        for index in Lanes(waiting).iter() {
            self.synchronising(index as u32, time).clocks = Clocks::LaunchState(common.clone());
        }
        is_whole
    }

    pub(super) fn commit(&mut self, index: u32, lanes: Lanes, pc: Pc, time: Time) {
        self.synchronising(index, time).pipeline.commit(lanes, time, pc);
    }

    pub(super) fn wait(&mut self, index: u32, lanes: Lanes, pc: Pc, allowed: u32, time: Time) {
        self.synchronising(index, time).pipeline.wait(lanes, time, pc, allowed);
    }

    pub(super) fn fence(&mut self, index: u32, lanes: Lanes, fence: Fence, time: Time) {
        let warp = self.synchronising(index, time);
        for scope in included(fence.scope).filter(|_| fence.releases) {
            for lane in lanes.iter() {
                (warp.fenced[scope][lane], warp.fenced_copies[scope][lane]) = (time, warp.pipeline.landed[lane]);
            }
        }
        warp.update(lanes, |clock| {
            let mut clock = clock.clone();
            for scope in included(fence.scope).filter(|_| fence.acquires) {
                clock.acquired.join(&std::mem::take(&mut clock.observed[scope]));
            }
            for scope in included(fence.scope).filter(|_| fence.releases) {
                clock.fenced[scope].join(&clock.acquired);
            }
            Some(clock)
        });
    }

    /// What a strong write by `lane` releases after the fences before it. `own` are the lanes in its program order.
    pub(super) fn fenced(&self, index: u32, lane: usize, own: Lanes) -> Released {
        let warp = &self.warps[index as usize];
        let mut released = warp.clocks[lane].fenced.clone();
        warp.add_own_fenced(index, own, &mut released);
        released
    }

    /// What a release operation of that scope releases by itself.
    pub(super) fn released(&self, index: u32, lane: usize, own: Lanes, scope: Scope, time: Time) -> Released {
        let warp = &self.warps[index as usize];
        let mut all = warp.clocks[lane].acquired.clone();
        warp.add_own(index, own, time, &mut all);
        [all.clone(), if scope != Scope::Block { all } else { VectorClock::default() }]
    }

    /// A strong read, which is an acquire operation if it has a scope here.
    pub(super) fn observe(&mut self, index: u32, lanes: Lanes, released: Released, acquires: Option<Scope>) {
        let mut more = Clock { observed: released, ..Clock::default() };
        for scope in acquires.into_iter().flat_map(included) {
            more.acquired.join(&std::mem::take(&mut more.observed[scope]));
        }
        self.warps[index as usize].acquire(lanes, &more);
    }

    pub(super) fn reset_mbarrier(&mut self, address: u64) {
        self.mbarriers.remove(&address);
    }

    pub(super) fn arrive_at_mbarrier(&mut self, index: u32, lanes: Lanes, address: u64, arrival: Arrival, time: Time) {
        self.synchronising(index, time);
        let fenced = matches!(arrival, Arrival::Fenced).then(|| self.fenced(index, lanes.first().unwrap_or(0), lanes));
        let arriving = &mut self.mbarriers.entry(address).or_default().arriving;
        match arrival {
            Arrival::All => self.warps[index as usize].release(index, lanes, time, arriving),
            Arrival::Fenced => arriving.acquired.join(&fenced.unwrap_or_default()[0]),
            Arrival::Copies => arriving.acquired.block.raise(Agent::Copies(index as u8), lanes, &[time; LANES]),
        }
    }

    pub(super) fn complete_phase(&mut self, address: u64) {
        self.mbarriers.entry(address).and_modify(|phases| phases.completed = phases.arriving.clone());
    }

    /// A wait that has found its phase over.
    pub(super) fn pass_mbarrier(&mut self, index: u32, lanes: Lanes, address: u64, acquires: bool) {
        let Some(Phases { completed, .. }) = self.mbarriers.get(&address) else { return };
        if acquires {
            self.warps[index as usize].acquire(lanes, completed);
        } else {
            self.observe(index, lanes, [completed.acquired.clone(), VectorClock::default()], None);
        }
    }
}
