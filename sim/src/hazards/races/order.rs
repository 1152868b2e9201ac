//! Which accesses of a block come before which: its barriers, fences, flags and waits.

use std::sync::Arc;

use lanescope_isa::op::Scope;
use lanescope_isa::{LANES, Lanes, Pc};
use rustc_hash::FxHashMap;

use super::clock::{Agent, Blocks, Clock, Clocks, Time};
use super::pipeline::Pipeline;
use super::record::Record;
use crate::machine::BARRIERS;

/// What a warp's threads have learnt from others, and what they know of themselves.
#[derive(Clone)]
pub(super) struct Warp {
    /// Of its accesses from now on.
    pub(super) time: Time,
    pub(super) pipeline: Pipeline,
    pub(super) clocks: Clocks,
    /// For each lane, the time of its last fence, and that of its last one for the whole device.
    fenced: [Time; LANES],
    published: [Time; LANES],
    /// For each lane: its copies from before this time had landed by its last fence.
    fenced_copies: [Time; LANES],
}

/// An `mbarrier`.
#[derive(Default)]
struct Phases {
    arriving: Clock,
    completed: Clock,
}

#[derive(Default)]
pub(super) struct Order {
    now: Time,
    /// All threads know all accesses before this time.
    pub(super) floor: Time,
    /// For each warp: all threads know that its copies from before this time have landed.
    landed: [Time; LANES],
    pub(super) warps: Vec<Warp>,
    barriers: [Clock; BARRIERS],
    mbarriers: FxHashMap<u64, Phases>,
    /// What the strong writes to each address pass on within the block.
    flags: FxHashMap<u64, Clock>,
}

impl Warp {
    /// A warp that knows nothing.
    pub(super) fn new() -> Self {
        let (clocks, [fenced, published, fenced_copies]) = (Clocks::Common(Arc::default()), [[0; LANES]; 3]);
        Self { time: 0, pipeline: Pipeline::default(), clocks, fenced, published, fenced_copies }
    }

    /// Replaces the clocks of `lanes`, once for all lanes that share theirs. `None` keeps it.
    fn update(&mut self, mut lanes: Lanes, change: impl Fn(&Clock) -> Option<Clock>) {
        while let Some((old, sharing)) = self.clocks.first(lanes) {
            change(old).into_iter().for_each(|new| self.clocks.set(sharing, Arc::new(new)));
            lanes &= !sharing;
        }
    }

    fn learn(&mut self, lanes: Lanes, more: &Clock) {
        self.update(lanes, |own| {
            (!own.covers(more)).then(|| {
                let mut both = own.clone();
                both.join(more);
                both
            })
        });
    }

    /// Adds all that `lanes` know to a clock, with their own accesses up to now.
    fn tell(&self, index: u32, lanes: Lanes, to: &mut Clock) {
        let mut rest = lanes;
        while let Some((clock, sharing)) = self.clocks.first(rest) {
            to.join(clock);
            rest &= !sharing;
        }
        let (threads, copies) = (Agent::Threads(index as u8), Agent::Copies(index as u8));
        to.seen.raise(threads, lanes, &[self.time; LANES]);
        to.seen.raise(copies, lanes, &self.pipeline.landed);
        to.fenced.raise(threads, lanes, &self.fenced);
        to.fenced.raise(copies, lanes, &self.fenced_copies);
        to.published.raise(threads, lanes, &self.published);
    }
}

impl Order {
    pub(super) fn new(warps: u32) -> Self {
        Self { warps: vec![Warp::new(); warps as usize], ..Self::default() }
    }

    /// Whether every access to come is known to be ordered after this one.
    #[inline(always)]
    pub(super) fn has_settled(&self, record: &Record) -> bool {
        record.time < if record.how.is_copy() { self.landed[usize::from(record.warp) % LANES] } else { self.floor }
    }

    /// Parts a warp's earlier accesses from its later ones.
    fn tick(&mut self, warp: u32) -> &mut Warp {
        self.now = self.now.saturating_add(1);
        let warp = &mut self.warps[warp as usize];
        warp.time = self.now;
        warp
    }

    pub(super) fn sync_warp(&mut self, index: u32, lanes: Lanes) {
        let (warp, mut common) = (self.tick(index), Clock::default());
        warp.tell(index, lanes, &mut common);
        warp.clocks.set(lanes, Arc::new(common));
    }

    /// Lanes that have exited arrive with the others.
    pub(super) fn arrive(&mut self, index: u32, number: usize) {
        self.tick(index);
        self.warps[index as usize].tell(index, Lanes::ALL, &mut self.barriers[number]);
    }

    /// Says whether all threads have met.
    pub(super) fn open(&mut self, number: usize, waiting: u32, exited: u32) -> bool {
        Lanes(exited).iter().for_each(|index| self.arrive(index as u32, number));
        let mut common = std::mem::take(&mut self.barriers[number]);
        let is_whole = (waiting | exited).count_ones() as usize == self.warps.len();
        if is_whole {
            self.floor = self.now;
            common.seen.raise_floor(self.now);
            for (index, landed) in self.landed.iter_mut().enumerate().take(self.warps.len()) {
                *landed = common.seen.of_all(Agent::Copies(index as u8));
            }
        }
        // Each warp that waits has put all it knew into the barrier.
        let common = Arc::new(common);
        for index in Lanes(waiting).iter() {
            self.tick(index as u32).clocks = Clocks::Common(common.clone());
        }
        is_whole
    }

    pub(super) fn commit(&mut self, index: u32, lanes: Lanes, pc: Pc) {
        let warp = self.tick(index);
        warp.pipeline.commit(lanes, warp.time, pc);
    }

    pub(super) fn wait(&mut self, index: u32, lanes: Lanes, pc: Pc, allowed: u32) {
        let warp = self.tick(index);
        warp.pipeline.wait(lanes, warp.time, pc, allowed);
    }

    pub(super) fn fence(&mut self, index: u32, lanes: Lanes, scope: Scope) {
        let warp = self.tick(index);
        for lane in lanes.iter() {
            (warp.fenced[lane], warp.fenced_copies[lane]) = (warp.time, warp.pipeline.landed[lane]);
            warp.published[lane] = if scope == Scope::Device { warp.time } else { warp.published[lane] };
        }
        warp.update(lanes, |clock| {
            let published = if scope == Scope::Device { &clock.seen } else { &clock.published };
            Some(Clock { fenced: clock.seen.clone(), published: published.clone(), ..clock.clone() })
        });
    }

    /// A strong write: the flag takes on what has been fenced. Gives what other blocks may learn from it.
    pub(super) fn signal(&mut self, block: u32, index: u32, lane: usize, flag: u64) -> Blocks {
        let (warp, threads) = (&self.warps[index as usize], Agent::Threads(index as u8));
        let clock = &warp.clocks[lane];
        if warp.fenced[lane] == 0 && clock.fenced.is_empty() && clock.others.is_empty() {
            return Blocks::default();
        }
        let mut passed = Clock { seen: clock.fenced.clone(), ..Clock::clone(clock) };
        passed.seen.raise(threads, Lanes::only(lane), &warp.fenced);
        if warp.fenced[lane] != 0 {
            passed.seen.raise(Agent::Copies(index as u8), Lanes::only(lane), &warp.pipeline.landed);
        }
        passed.fenced.join(&passed.seen);
        passed.published.raise(threads, Lanes::only(lane), &warp.published);
        self.flags.entry(flag).or_default().join(&passed);
        passed.others.join(&Blocks::one(block, passed.published))
    }

    /// A strong read of a flag, which other blocks have told `others`.
    pub(super) fn observe(&mut self, block: u32, index: u32, lanes: Lanes, flag: u64, others: Option<Blocks>) {
        let warp = &mut self.warps[index as usize];
        self.flags.get(&flag).into_iter().for_each(|near| warp.learn(lanes, near));
        if let Some(others) = others {
            // What this block has published may come back by way of another.
            let seen = others.get(block).cloned().unwrap_or_default();
            warp.learn(lanes, &Clock { seen, others, ..Clock::default() });
        }
    }

    pub(super) fn reset_mbarrier(&mut self, address: u64) {
        self.mbarriers.remove(&address);
    }

    /// With `after_copies`, the arrival waits for all the copies that the lane has issued.
    pub(super) fn arrive_at_mbarrier(
        &mut self,
        index: u32,
        lanes: Lanes,
        address: u64,
        after_copies: bool,
        completes: bool,
    ) {
        let time = self.tick(index).time;
        let phases = self.mbarriers.entry(address).or_default();
        self.warps[index as usize].tell(index, lanes, &mut phases.arriving);
        if after_copies {
            phases.arriving.seen.raise(Agent::Copies(index as u8), lanes, &[time; LANES]);
        }
        if completes {
            phases.completed = phases.arriving.clone();
        }
    }

    pub(super) fn pass_mbarrier(&mut self, index: u32, lanes: Lanes, address: u64) {
        self.mbarriers
            .get(&address)
            .into_iter()
            .for_each(|phases| self.warps[index as usize].learn(lanes, &phases.completed));
    }
}
