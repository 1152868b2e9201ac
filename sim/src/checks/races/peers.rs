//! Accesses to the shared memory of another block, which has to be running: it must be known to have started, and each
//! access has to happen before its last thread exits. A relaxed barrier of the cluster is enough for either.

use std::collections::BTreeMap;

use lanescope_isa::{LANES, Lanes, Pc};
use rustc_hash::FxHashMap;

use super::Races;
use super::clock::{Agent, ClusterClock};
use super::pair_faults::PairFault;
use super::record::Record;
use crate::Detail;
use crate::detail::{AbsentPeer, Role, Verb};
use crate::events::{MemoryAccess, Site, Time};

/// The latest accesses of one instruction of a warp to one block.
struct RemoteAccesses {
    /// For each lane, the time of its last access, or 0.
    times: [Time; LANES],
    address: u32,
    verb: Verb,
}

#[derive(Default)]
pub(super) struct Peers {
    cluster: u64,
    /// The accesses by the block's rank, their instruction, their warp and their agent.
    accesses: BTreeMap<(u32, Pc, u16, Agent), RemoteAccesses>,
    /// The time of each warp's last arrival at the cluster's barrier.
    arrivals: FxHashMap<u16, Time>,
    /// The blocks that have waited at that barrier, and those that have exited, as bits.
    has_waited: u32,
    has_exited: u32,
}

impl Peers {
    pub(super) fn arrive(&mut self, warp: u32, time: Time) {
        self.arrivals.insert(warp as u16, time);
    }

    /// A warp of the block with that rank has waited for the cluster's barrier.
    pub(super) fn pass(&mut self, rank: u32) {
        self.has_waited |= 1 << rank;
        self.accesses.retain(|&(peer, _, warp, agent), accesses| {
            let arrival = self.arrivals.get(&warp).copied().unwrap_or(0);
            peer != rank || agent != Agent::Threads(warp) || accesses.times.iter().any(|&time| time > arrival)
        });
    }

    pub(super) fn exit(&mut self, rank: u32) {
        self.has_exited |= 1 << rank;
    }
}

impl Races<'_> {
    /// Notes an access to another block, which these lanes have made or issued.
    pub(super) fn note_remote(&mut self, site: Site, access: &MemoryAccess, record: &Record, lanes: Lanes) {
        let grid = self.launch.grid;
        let address = access.short_address(access.lanes.first().unwrap_or(0));
        let peer = address / grid.shared_stride();
        let verb = if access.writes { Verb::Writes } else { Verb::Reads };
        self.peers.cluster = site.cluster;
        let key = (peer, site.pc, record.warp, record.agent());
        let accesses = self.peers.accesses.entry(key).or_insert(RemoteAccesses { times: [0; LANES], address, verb });
        for lane in lanes.iter() {
            accesses.times[lane] = site.time;
        }
        let Some(order) =
            self.order.as_ref().filter(|_| self.peers.has_waited >> (site.warp / grid.block_warps()) & 1 == 0)
        else {
            return;
        };
        let lane = lanes.first().unwrap_or(0);
        let clock = &order.warps[site.warp as usize].clocks[lane].acquired.cluster;
        let mut threads = order.block_of((peer * grid.block_warps()) as u16).map(Agent::Threads);
        if threads.all(|agent| clock.unordered(agent, 0, Lanes::ALL) == Lanes::ALL) {
            self.add_absent_peer(key, (lane, address, verb), false);
        }
    }

    /// Checks the accesses to the blocks that have exited, once the cluster has ended.
    pub(super) fn check_exits(&mut self) {
        let Some(order) = &self.order else { return };
        let mut at_exit = FxHashMap::<u32, ClusterClock>::default();
        let mut late = Vec::new();
        for (&key @ (peer, _, _, agent), accesses) in &self.peers.accesses {
            let clock = at_exit.entry(peer).or_insert_with(|| {
                let mut all = ClusterClock::default();
                for warp in order.block_of((peer * self.launch.grid.block_warps()) as u16) {
                    for clock in (0..LANES).map(|lane| &order.warps[usize::from(warp)].clocks[lane]) {
                        all.join(&clock.acquired.cluster);
                        all.join(&clock.observed[0].cluster);
                    }
                }
                all
            });
            let is_late = |&lane: &usize| accesses.times[lane] != 0 && accesses.times[lane] >= clock.of(agent, lane);
            if let Some(lane) = (0..LANES).find(is_late).filter(|_| self.peers.has_exited >> peer & 1 == 1) {
                late.push((key, (lane, accesses.address, accesses.verb)));
            }
        }
        for (key, access) in late {
            self.add_absent_peer(key, access, true);
        }
    }

    fn add_absent_peer(
        &mut self,
        (peer, pc, warp, _): (u32, Pc, u16, Agent),
        (lane, address, verb): (usize, u32, Verb),
        has_exited: bool,
    ) {
        let grid = self.launch.grid;
        let cluster = self.peers.cluster;
        self.pair_faults.add(pc, || PairFault {
            detail: Detail::AbsentPeer(AbsentPeer {
                instruction: grid.program[pc].op.name(),
                address: grid.shared_address(address),
                peer: grid.block_coordinates(cluster, peer),
                has_exited,
            }),
            cluster,
            places: vec![(pc, Role::Access { verb, thread: Some(grid.thread_id(cluster, warp.into(), lane)) })],
        });
    }
}
