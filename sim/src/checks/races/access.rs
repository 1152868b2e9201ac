//! One warp's access: past the filter, into the shadow, and through the release sequences if it is strong.

use lanescope_isa::op::{self, Op, Scope};
use lanescope_isa::{Lanes, Row, Space};

use super::Races;
use super::between::ClockView;
use super::filter::Access;
use super::order::Released;
use super::record::{CELL_BYTES, OBSERVERS, Record, Use};
use super::sequences::WordAccess;
use super::within::{MERGED, Within};
use crate::events::{CopySource, Site, Touch};
use crate::memory;

/// An address that is the same however the instruction names it. Global ones lie above all shared ones.
#[inline(always)]
pub(super) fn address_of(touch: &Touch, lane: usize) -> u64 {
    if touch.space == Space::Shared { touch.addresses[lane] & u64::from(u32::MAX) } else { touch.addresses[lane] }
}

fn order_of(op: &Op) -> op::Order {
    match op {
        Op::Load(access) | Op::Store(access) | Op::Atomic(access, _) => access.order,
        _ => op::Order::Weak,
    }
}

impl Races<'_> {
    /// Compares each lane's access with the earlier ones, and records it.
    pub(super) fn record(&mut self, site: Site, touch: &Touch, how: Use) {
        self.order();
        let mut record = Record::new(site.warp, self.time, site.pc, how, touch.bytes);
        if touch.space == Space::Shared {
            let addresses = Row::from_fn(|lane| touch.addresses[lane] as u32).0;
            let may_wait = !how.synchronises() && !matches!(site.instruction.op, Op::Mbarrier(..));
            if self.access_filter.hold(&Access { record, lanes: touch.lanes, addresses }, may_wait, touch.source) {
                return;
            }
            let mut access_filter = std::mem::take(&mut self.access_filter);
            access_filter.release(|access, source| self.enter_late(site.block, access, source, touch));
            self.access_filter = access_filter;
            self.note_sources(touch);
        } else {
            record.has_block_scope = order_of(&site.instruction.op).scope() == Some(Scope::Block);
        }
        self.enter(site.block, touch, record, false);
    }

    /// An access that was held. What it wrote is still in the memory that the `present` one sees.
    fn enter_late(&mut self, block: u64, access: &Access, source: Option<&CopySource>, present: &Touch) {
        let (base, bytes) = (self.common.program.shared.base, access.record.bytes.count_ones() as usize);
        let data = |lane: usize| {
            let offset = (access.addresses[lane] - base) as usize;
            let word = |i: usize| present.shared.get(offset / 4 + i).map_or(0, |word| word.get());
            memory::joined([word(0), word(1), word(2), word(3)]) >> (8 * (offset % 4)) & u128::MAX >> (128 - 8 * bytes)
        };
        let (addresses, writes) = (&access.addresses.map(u64::from), access.record.how.writes());
        let touch = Touch { lanes: access.lanes, addresses, bytes, writes, data: Some(&data), source, ..*present };
        self.note_sources(&touch);
        self.enter(block, &touch, access.record, true);
    }

    /// `blank` is the record for no lane yet.
    fn enter(&mut self, block: u64, touch: &Touch, blank: Record, is_late: bool) {
        let Some(order) = self.order.as_deref() else { return };
        let own = if is_late { &self.common.stranger } else { &order.warps[usize::from(blank.warp)] };
        let mut judge = Within {
            order,
            own,
            block,
            space: touch.space,
            is_lockstep: self.common.is_lockstep,
            sources: &self.sources,
            conflicts: &mut self.conflicts,
            counted: Default::default(),
            new: blank,
            lane: 0,
            address: 0,
        };
        let shadow = if touch.space == Space::Shared { &mut self.shared } else { &mut self.global };
        let (data, mut rest) = (touch.data.filter(|_| touch.writes), touch.lanes);
        while let Some((clock, mut sharing)) = own.clocks.first(rest) {
            let owner = if touch.space == Space::Shared { MERGED } else { ClockView::number(&mut self.views, clock) };
            rest &= !sharing;
            while let Some(lane) = sharing.first() {
                let address = address_of(touch, lane);
                let (cell, new) = (shadow.cell(address), blank.by(lane, address, owner));
                let value = |lane| data.map(|data| data(lane) << (8 * (touch.addresses[lane] % CELL_BYTES)));
                if let Some(filling) = filling_lanes(touch, lane, sharing).filter(|_| cell.is_empty()) {
                    cell.start(new.filling(), filling.iter().filter_map(value).fold(0, |all, part| all | part));
                    sharing &= !filling;
                } else {
                    (judge.new, judge.lane, judge.address) = (new, lane, address);
                    cell.enter(new, value(lane), &mut judge);
                    sharing &= !Lanes::only(lane);
                }
            }
        }
    }

    /// Remembers where a copy into shared memory has read each word.
    fn note_sources(&mut self, touch: &Touch) {
        let Some(source) = touch.source else { return };
        for lane in touch.lanes.iter() {
            let (first, words) = (address_of(touch, lane) as usize / 4, touch.bytes / 4);
            self.sources.resize(self.sources.len().max(first + words), 0);
            for i in 0..words {
                self.sources[first + i] =
                    if source.bytes[lane] == 0 { 0 } else { source.addresses[lane] + 4 * i as u64 };
            }
        }
    }

    /// Lanes acquire before their access, and release with it. Those of an atomic do so one after the other.
    pub(super) fn strong_access(&mut self, site: Site, touch: &Touch, how: Use) {
        let (common, order) = (self.common.clone(), order_of(&site.instruction.op));
        if !common.has_observers {
            return self.record(site, touch, how);
        }
        let (scope, time) = (order.scope().unwrap_or(Scope::Device), self.time + 1);
        let global = (touch.space == Space::Global).then_some(&common.sequences);
        let words = |lane: usize| WordAccess::each(address_of(touch, lane), touch.bytes, site.block as u32, scope);
        let mut rest = touch.lanes;
        while let Some(lane) = rest.first() {
            let is_alike = |other: usize| !touch.writes && touch.addresses[other] == touch.addresses[lane];
            let lanes = rest & Lanes::such_that(is_alike) | Lanes::only(lane);
            let own = common.program_order(lanes);
            if how.is_in(OBSERVERS) {
                let mut got = Released::default();
                words(lane).for_each(|word| self.sequences.read(global, word, &mut got));
                self.order().observe(site.warp, own, got, order.acquires().then_some(scope));
            }
            if touch.writes {
                let mut released = self.order().fenced(site.warp, lane, own);
                // A release operation also heads the pattern of its thread's later strong writes to the same location.
                let key = (address_of(touch, lane), site.warp, own.first());
                let by_itself = order.releases().then(|| self.order().released(site.warp, lane, own, scope, time));
                for more in by_itself.iter().chain(self.last_releases.get(&key)) {
                    released.iter_mut().zip(more).for_each(|(all, more)| all.join(more));
                }
                if by_itself.is_some() && common.has_relaxed_writes {
                    self.last_releases.insert(key, released.clone());
                }
                let modifies = matches!(site.instruction.op, Op::Atomic(..));
                words(lane).for_each(|word| self.sequences.write(global, word, modifies, &released));
            }
            rest &= !lanes;
        }
        self.record(site, touch, how);
    }
}

/// The lanes from this one on that fill a cell side by side, if they are all `among` these.
#[inline(always)]
fn filling_lanes(touch: &Touch, first: usize, among: Lanes) -> Option<Lanes> {
    let (start, count) = (touch.addresses[first], CELL_BYTES as usize >> touch.bytes.ilog2());
    let mut addresses = (0..).zip(touch.addresses.get(first..first + count)?);
    let lanes = Lanes(Lanes::below(count).0 << first);
    let fills = start % CELL_BYTES == 0 && touch.bytes.is_power_of_two() && among.covers(lanes);
    (fills && addresses.all(|(i, &address)| address == start + i * touch.bytes as u64)).then_some(lanes)
}
