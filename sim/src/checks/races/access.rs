//! The handling of one warp's access: through the filter, into the shadow cells, and if it is strong through the
//! release sequences.

use lanescope_isa::op::{DataFlow, Mbarrier, Op, Scope};
use lanescope_isa::{Lanes, Row, Space};

use super::Races;
use super::cell_map::CellMap;
use super::filter::SharedAccess;
use super::in_cluster::{ClusterDetector, MERGED};
use super::in_grid::ClockView;
use super::order::Released;
use super::record::{AccessKind, CELL_BYTES, Record, STRONG_READS};
use super::runs::Run;
use super::sequences::{BlockId, WordAccess};
use crate::events::{CopySource, MemoryAccess, Site};
use crate::memory;

impl Races<'_> {
    /// Compares each lane's access with the earlier ones, and records it. With `may_defer`, the filter may defer both.
    pub(super) fn record(&mut self, site: Site, access: &MemoryAccess, kind: AccessKind, may_defer: bool) {
        self.order();
        let mut record = Record::new(site.warp, site.time, site.pc, kind, access.bytes);
        let mut issuer = None;
        if let Some(operation) = access.operation {
            let Some(channel) = self.signals.channel(operation, access.writes) else {
                self.conflicts.has_missed = true;
                return;
            };
            record.channel = channel;
            issuer = operation.lanes.first().filter(|_| matches!(site.instruction.op, Op::CopyBulk(_) | Op::Step(_)));
        }
        // An asynchronous operation's only access of its thread's own is that to its `mbarrier`.
        let is_count = access.operation.is_none() && matches!(site.instruction.op, Op::CopyBulk(_) | Op::StoreAsync(_));
        if self.launch.has_async_proxy && !matches!(site.instruction.op, Op::Mbarrier(..)) && !is_count {
            self.follow_proxies(site, access, issuer);
        }
        let is_relaxed_arrival = matches!(
            site.instruction.op,
            Op::Mbarrier(_, Mbarrier::Arrive { relaxed: true, .. } | Mbarrier::ExpectBytes | Mbarrier::CompleteBytes)
        );
        if self.launch.has_peers && access.is_remote() && !is_relaxed_arrival {
            self.note_remote(site, access, &record, issuer.map_or(access.lanes, Lanes::only));
        }
        if access.space == Space::Shared && !self.launch.uses_filter {
            self.note_sources(access);
            return self.record_in_stages(site.cluster, access, record, issuer);
        } else if access.space == Space::Shared {
            let Row(addresses) = access.short_addresses();
            if self.access_filter.defer(
                &SharedAccess { record, lanes: access.lanes, addresses },
                may_defer,
                access.source,
            ) {
                return;
            }
            let mut access_filter = std::mem::take(&mut self.access_filter);
            access_filter.flush(|deferred, source| self.enter_deferred(site.cluster, deferred, source, access));
            self.access_filter = access_filter;
            self.note_sources(access);
        } else if let Some(scope) = site.instruction.op.order().scope() {
            record.scope = scope.min(Scope::Device);
        }
        self.enter(site.cluster, access, record, issuer, false);
    }

    /// Enters an access that was deferred. The data that it wrote is still in shared memory, which is read through the
    /// `present` access.
    fn enter_deferred(
        &mut self,
        cluster: u64,
        deferred: &SharedAccess,
        source: Option<&CopySource>,
        present: &MemoryAccess,
    ) {
        let base = self.launch.grid.program.shared.base;
        let bytes = deferred.record.bytes.count_ones() as usize;
        let data = |lane: usize| {
            let offset = (deferred.addresses[lane] - base) as usize;
            let word = |i: usize| present.shared.get(offset / 4 + i).map_or(0, |word| word.get());
            memory::joined([word(0), word(1), word(2), word(3)]) >> (8 * (offset % 4)) & u128::MAX >> (128 - 8 * bytes)
        };
        let access = MemoryAccess {
            lanes: deferred.lanes,
            addresses: &deferred.addresses.map(u64::from),
            shared_offset: 0,
            bytes,
            writes: deferred.record.kind.writes(),
            data: Some(&data),
            source,
            ..*present
        };
        self.note_sources(&access);
        self.enter(cluster, &access, deferred.record, None, true);
    }

    /// Enters each lane's access into its shadow cell. `blank` is the access's record without any lane. All pieces of a
    /// bulk copy or of an operation of the tensor cores are accesses of the lane that is its `issuer`.
    pub(super) fn enter(
        &mut self,
        cluster: u64,
        access: &MemoryAccess,
        blank: Record,
        issuer: Option<usize>,
        was_deferred: bool,
    ) {
        let Some(order) = self.order.as_deref().filter(|_| !access.lanes.is_empty()) else { return };
        let warp = if was_deferred { &self.launch.unsynchronized_warp } else { &order.warps[usize::from(blank.warp)] };
        let mut detector = ClusterDetector {
            order,
            warp,
            block: order.block_of(blank.warp),
            groups: access.groups,
            signals: &self.signals,
            has_peers: self.launch.has_peers,
            cluster,
            space: access.space,
            is_lockstep: self.launch.is_lockstep,
            sources: &self.sources,
            conflicts: &mut self.conflicts,
            counted: Default::default(),
            new: blank,
            lane: 0,
            address: 0,
        };
        let shadow = if access.space == Space::Shared { &mut self.shared } else { &mut self.global };
        let data = access.data.filter(|_| access.writes);
        let mut rest = access.lanes;
        while let Some((clock, sharing)) =
            warp.clocks.first(issuer.filter(|_| !rest.is_empty()).map_or(rest, Lanes::only))
        {
            let mut sharing = if issuer.is_some() { rest } else { sharing };
            let owner = if access.space == Space::Shared { MERGED } else { ClockView::intern(&mut self.views, clock) };
            rest &= !sharing;
            if access.space == Space::Global && Run::can_be(blank.kind) {
                sharing = add_runs(shadow, access, sharing, blank.owned_by(owner), issuer);
            }
            let mut previous = None;
            while let Some(lane) = sharing.first() {
                let address = access.address(lane);
                let cell = shadow.cell(address);
                let new = blank.for_lane(issuer.unwrap_or(lane), address, owner);
                let value = |lane| data.map(|data| data(lane) << (8 * (access.addresses[lane] % CELL_BYTES)));
                if let Some(filling) =
                    filling_lanes(access, lane, sharing).filter(|_| cell.is_empty() && issuer.is_none())
                {
                    cell.append(new.filling(), filling.iter().filter_map(value).fold(0, |all, part| all | part));
                    sharing &= !filling;
                } else {
                    detector.new = new;
                    detector.lane = issuer.unwrap_or(lane);
                    detector.address = address;
                    cell.enter(new, value(lane), &mut detector);
                    sharing &= !Lanes::only(lane);
                    // An access is in the program order of one lane at most. So what two lanes can read, all can.
                    let is_second = previous.replace(address) == Some(address);
                    if is_second && !blank.kind.writes() && issuer.is_none() && detector.counted.is_empty() {
                        let alike =
                            sharing & Lanes::such_that(|other| access.addresses[other] == access.addresses[lane]);
                        cell.append(blank.for_lanes(alike | Lanes::only(lane), address, owner), 0);
                        sharing &= !alike;
                    }
                }
            }
        }
    }

    /// Remembers where a copy into shared memory has read each word.
    fn note_sources(&mut self, access: &MemoryAccess) {
        let Some(source) = access.source.filter(|source| source.space == Space::Global) else { return };
        self.sources.resize(self.sources.len().max(access.short_span().end as usize / 4), 0);
        for lane in access.lanes.iter() {
            let address = |word: u64| if source.bytes[lane] == 0 { 0 } else { source.addresses[lane] + 4 * word };
            match &mut self.sources[access.short_address(lane) as usize / 4..][..access.bytes / 4] {
                [a, b, c, d] => [*a, *b, *c, *d] = [0, 1, 2, 3].map(address),
                words => (0..).zip(words).for_each(|(index, word)| *word = address(index)),
            }
        }
    }

    /// Records a strong access. Each lane acquires before its access and releases with it. The lanes of an atomic do so
    /// one after another.
    pub(super) fn strong_access(&mut self, site: Site, access: &MemoryAccess, kind: AccessKind) {
        let launch = self.launch.clone();
        if !launch.has_strong_reads {
            return self.record(site, access, kind, false);
        }
        let order = site.instruction.op.order();
        let scope = order.scope().unwrap_or(Scope::Device);
        let global = (access.space == Space::Global).then_some(&launch.sequences);
        let block = BlockId { cluster: site.cluster as u32, rank: site.warp / launch.grid.block_warps() };
        let words = |lane: usize| WordAccess::each(access.address(lane), access.bytes, block, scope);
        let mut rest = access.lanes;
        while let Some(lane) = rest.first() {
            let is_alike = |other: usize| !access.writes && access.addresses[other] == access.addresses[lane];
            let lanes = rest & Lanes::such_that(is_alike) | Lanes::only(lane);
            let in_order = launch.program_order(lanes);
            if kind.is_in(STRONG_READS) {
                let mut observed = Released::default();
                for word in words(lane) {
                    self.sequences.read(global, word, &mut observed);
                }
                self.warp(site).observe(in_order, observed, order.acquires().then_some(scope));
            }
            if access.writes {
                let warp = self.warp(site);
                let mut released = warp.released_by_fences(lane, in_order);
                let by_itself =
                    order.releases().then(|| warp.released_by_operation(lane, in_order, scope, site.time + 1));
                // A release operation also heads the pattern of its thread's later strong writes to the same location.
                let key = (access.address(lane), site.warp, in_order.first());
                for more in by_itself.iter().chain(self.last_releases.get(&key)) {
                    for (all, more) in released.iter_mut().zip(more) {
                        all.join(more);
                    }
                }
                if by_itself.is_some() && launch.has_relaxed_writes {
                    self.last_releases.insert(key, released.clone());
                }
                let modifies = matches!(site.instruction.op.data_flow(), DataFlow::ReadModifyWrite(..));
                for word in words(lane) {
                    self.sequences.write(global, word, modifies, &released);
                }
            }
            rest &= !lanes;
        }
        self.record(site, access, kind, false);
    }
}

/// Adds the accesses of some lanes as runs, and returns the lanes for which that was not possible.
fn add_runs(
    shadow: &mut CellMap,
    access: &MemoryAccess,
    mut lanes: Lanes,
    record: Record,
    issuer: Option<usize>,
) -> Lanes {
    let mut left = Lanes::NONE;
    while let Some(first) = lanes.first() {
        let (run, range) = Run::of(access, lanes, record, issuer);
        let own = Lanes(Lanes::below(range.len()).0 << first);
        if !shadow.runs(access.addresses[first]).is_some_and(|runs| runs.add(run, access, range)) {
            // Its page becomes cells now, so that the lanes after it stay after it.
            shadow.cell(access.addresses[first]);
            left |= own;
        }
        lanes &= !own;
    }
    left
}

/// The consecutive lanes from `first` on whose accesses exactly fill one cell, if there are such lanes in `among`.
#[inline(always)]
fn filling_lanes(access: &MemoryAccess, first: usize, among: Lanes) -> Option<Lanes> {
    let start = access.addresses[first];
    let count = CELL_BYTES as usize >> access.bytes.ilog2();
    let mut addresses = (0..).zip(access.addresses.get(first..first + count)?);
    let lanes = Lanes(Lanes::below(count).0 << first);
    let fills = start.is_multiple_of(CELL_BYTES) && access.bytes.is_power_of_two() && among.covers(lanes);
    (fills && addresses.all(|(i, &address)| address == start + i * access.bytes as u64)).then_some(lanes)
}
