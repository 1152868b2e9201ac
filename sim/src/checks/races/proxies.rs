//! Proxy fences. The copy engine and the tensor cores see an ordinary write to shared memory only if a `fence.proxy.async` lies
//! between the two, in the writer or in any thread after it. A tensor copy sees a changed map only after it is acquired.
//!
//! What a `cp.async` or an `st.async` has written needs no fence, and neither does a write after an ordinary access: Triton
//! and CUTLASS rely on both.

use lanescope_isa::op::Purpose;
use lanescope_isa::{Pc, Space, TENSOR_MAP_BYTES};
use rustc_hash::FxHashMap;

use super::Races;
use super::clock::Agent;
use super::pair_faults::PairFault;
use crate::Detail;
use crate::detail::{MissingProxyFence, NamedAddress, Role, Verb};
use crate::events::{MemoryAccess, Proxy, Site, Time};

const CELL_WORDS: usize = 4;

#[derive(Clone, Copy)]
struct OrdinaryWrite {
    pc: Pc,
    time: Time,
    warp: u16,
    lane: u8,
}

#[derive(Default)]
pub(super) struct OrdinaryWrites {
    /// For each word of shared memory, its last write if that was an ordinary one.
    words: Vec<Option<OrdinaryWrite>>,
    /// The lowest address that an ordinary write has gone to.
    lowest: Option<u32>,
    /// The last write to each tensor map that has not been acquired since, by the map's address.
    maps: FxHashMap<u64, OrdinaryWrite>,
}

impl OrdinaryWrite {
    fn at(site: Site, lane: usize) -> Self {
        Self { pc: site.pc, time: site.time, warp: site.warp as u16, lane: lane as u8 }
    }
}

impl OrdinaryWrites {
    /// Whether an ordinary write may have gone to any of the shared addresses of an access.
    fn may_overlap(&self, access: &MemoryAccess) -> bool {
        self.lowest.is_some_and(|lowest| {
            let span = access.short_span();
            lowest < span.end && (span.start as usize) < 4 * self.words.len()
        })
    }

    pub(super) fn acquire_map(&mut self, address: u64) {
        self.maps.remove(&address);
    }
}

impl Races<'_> {
    /// Notes a write, and checks a read by the async proxy. `issuer` is the lane that has issued a bulk copy.
    pub(super) fn follow_proxies(&mut self, site: Site, access: &MemoryAccess, issuer: Option<usize>) {
        let writes = &mut self.ordinary_writes;
        if access.space == Space::Global {
            if site.instruction.op.access().is_some_and(|access| access.purpose == Purpose::TensorMap) {
                for lane in access.lanes.iter() {
                    // A map that the kernel changes is aligned to its size.
                    let map = access.addresses[lane] - access.addresses[lane] % TENSOR_MAP_BYTES as u64;
                    writes.maps.insert(map, OrdinaryWrite::at(site, lane));
                }
            }
        } else if access.writes && (access.operation.is_none() || writes.may_overlap(access)) {
            if access.operation.is_none() {
                let start = access.short_span().start / 4 * 4;
                writes.lowest = Some(writes.lowest.map_or(start, |lowest| lowest.min(start)));
            }
            for lane in access.lanes.iter() {
                let first = access.short_address(lane) as usize / 4;
                let end = first + access.bytes.div_ceil(4);
                let write = access.operation.is_none().then(|| OrdinaryWrite::at(site, lane));
                if write.is_some() && writes.words.len() < end {
                    writes.words.resize(end.next_multiple_of(CELL_WORDS), None);
                }
                writes.words.get_mut(first..end).unwrap_or_default().fill(write);
            }
        } else if access.operation.is_some_and(|operation| operation.proxy == Proxy::Async)
            && writes.may_overlap(access)
        {
            self.require_proxy_fence(site, access, issuer);
        }
    }

    fn require_proxy_fence(&mut self, site: Site, access: &MemoryAccess, issuer: Option<usize>) {
        let Some(order) = &self.order else { return };
        for piece in access.lanes.iter() {
            let lane = issuer.unwrap_or(piece);
            let clock = &order.warps[site.warp as usize].clocks[lane].acquired.cluster;
            let address = access.short_address(piece);
            let words = self.ordinary_writes.words.iter().skip(address as usize / 4).take(access.bytes.div_ceil(4));
            let is_fenced =
                |write: &&OrdinaryWrite| write.time < clock.of(Agent::Fenced(write.warp), write.lane.into());
            if let Some(&write) = words.flatten().find(|write| !is_fenced(write)) {
                return self.add_unfenced(site, lane, write, self.launch.grid.shared_address(address), false);
            }
        }
    }

    pub(super) fn require_acquired_map(&mut self, site: Site, lane: usize, address: u64) {
        if let Some(&write) = self.ordinary_writes.maps.get(&address) {
            self.add_unfenced(site, lane, write, self.launch.grid.global_address(address), true);
        }
    }

    #[cold]
    fn add_unfenced(
        &mut self,
        site: Site,
        lane: usize,
        write: OrdinaryWrite,
        address: NamedAddress,
        is_tensor_map: bool,
    ) {
        let grid = self.launch.grid;
        let access = |verb, warp, lane| Role::Access { verb, thread: Some(grid.thread_id(site.cluster, warp, lane)) };
        let [reader, writer] = [site.pc, write.pc].map(|pc| grid.program[pc].op.name());
        self.pair_faults.add(write.pc, || PairFault {
            detail: Detail::MissingProxyFence(MissingProxyFence { address, reader, writer, is_tensor_map }),
            cluster: site.cluster,
            places: vec![
                (site.pc, access(Verb::Reads, site.warp, lane)),
                (write.pc, access(Verb::Writes, write.warp.into(), write.lane.into())),
            ],
        });
    }
}
