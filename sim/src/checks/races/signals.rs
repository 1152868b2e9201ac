//! The `mbarrier`s that count a cluster's asynchronous operations, and the warps' latest arrivals at any barrier.

use std::collections::VecDeque;

use lanescope_isa::Pc;
use lanescope_isa::op::Queue;
use rustc_hash::FxHashMap;

use super::clock::Agent;
use super::conflict::Awaited;
use super::record::Channel;
use crate::events::{AsyncOperation, BarrierId, Signal, Site, Surplus, Time};

/// How many operations of a barrier, and how many arrivals of a warp, are remembered for the findings.
const REMEMBERED: usize = 32;

#[derive(Default)]
pub(super) struct Signals {
    channels: FxHashMap<BarrierId, Channel>,
    /// For each [`Agent::Transactions`]: the barrier's address, and its latest operations with their phases.
    barriers: Vec<(u32, VecDeque<Counted>)>,
    /// For each warp, the time after each arrival, and its instruction.
    arrivals: FxHashMap<u32, VecDeque<(Time, Pc)>>,
}

struct Counted {
    issued: Time,
    phase: u32,
    surplus: Option<Surplus>,
}

fn remember<T>(list: &mut VecDeque<T>, item: T) {
    list.truncate(REMEMBERED - 1);
    list.push_front(item);
}

impl Signals {
    pub(super) fn issue(&mut self, operation: &AsyncOperation) {
        let Signal::Phase { phase, ordinal, surplus } = operation.signal else { return };
        let BarrierId::Mbarrier(address) = phase.barrier else { return };
        if let Some(channel) =
            Channel::of_mbarrier(self.barriers.len()).filter(|_| !self.channels.contains_key(&phase.barrier))
        {
            self.channels.insert(phase.barrier, channel);
            self.barriers.push((address, VecDeque::new()));
        }
        if let Some(Agent::Transactions(index)) = self.agent(phase.barrier) {
            remember(
                &mut self.barriers[usize::from(index)].1,
                Counted { issued: operation.issued, phase: ordinal, surplus },
            );
        }
    }

    /// The agent of the operations that a barrier counts. There is none if too many barriers count any.
    pub(super) fn agent(&self, barrier: BarrierId) -> Option<Agent> {
        Some(self.channels.get(&barrier)?.agent(0))
    }

    /// The channel of an operation's read or write.
    #[inline]
    pub(super) fn channel(&self, operation: &AsyncOperation, writes: bool) -> Option<Channel> {
        match operation.signal {
            Signal::Group(Queue::Bulk, _) if !writes => Some(Channel::of_queue(Queue::BulkReads)),
            Signal::Group(queue, _) => Some(Channel::of_queue(queue)),
            Signal::Phase { phase, .. } => self.channels.get(&phase.barrier).copied(),
        }
    }

    /// The barrier and the phase that have counted the operation issued at that time.
    pub(super) fn phase_of(&self, agent: Agent, issued: Time) -> Option<(Awaited, u32)> {
        let Agent::Transactions(index) = agent else { return None };
        let (address, recent) = &self.barriers[usize::from(index)];
        let own = recent.iter().find(|counted| counted.issued <= issued).or(recent.back())?;
        // The last copy of a phase knows all the bytes.
        let surplus =
            own.surplus.and_then(|_| recent.iter().filter(|it| it.phase == own.phase).find_map(|it| it.surplus));
        Some((Awaited::Phase(*address, surplus), own.phase))
    }

    pub(super) fn arrive(&mut self, site: Site) {
        remember(self.arrivals.entry(site.warp).or_default(), (site.time + 1, site.pc));
    }

    /// The arrival of a warp that comes just before a time.
    pub(super) fn arrival_before(&self, warp: u16, time: Time) -> Option<Pc> {
        self.arrivals.get(&warp.into())?.iter().find(|arrival| arrival.0 == time).map(|arrival| arrival.1)
    }
}
