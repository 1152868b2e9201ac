//! The way of one warp's access: past the screen, into the shadow, and through the flags if it is strong.

use lanescope_isa::op::{self, Op};
use lanescope_isa::{LANES, Lanes, Row, Space};

use super::Races;
use super::clock::Blocks;
use super::record::{CELL_BYTES, Record, Use};
use super::screen::Access;
use super::within::{TOLD, Within};
use crate::observer::{Site, Touch};
use crate::{lock, memory};

/// An address that is the same however the instruction names it. Global ones lie above all shared ones.
#[inline(always)]
pub(super) fn address_of(touch: &Touch, lane: usize) -> u64 {
    if touch.space == Space::Shared { touch.addresses[lane] & u64::from(u32::MAX) } else { touch.addresses[lane] }
}

impl Races<'_> {
    /// Compares each lane's access with the earlier ones, and records it.
    pub(super) fn record(&mut self, site: Site, touch: &Touch, how: Use) {
        let record = Record::new(site.warp, self.order().warps[site.warp as usize].time, site.pc, how, touch.bytes);
        if touch.space == Space::Shared {
            let addresses = Row::from_fn(|lane| touch.addresses[lane] as u32).0;
            let may_wait = !how.is_strong() && !matches!(site.instruction.op, Op::Mbarrier(..));
            let is_held = self.screen.hold(&Access { record, lanes: touch.lanes, addresses }, may_wait, &self.copying);
            let copying = how.is_copy().then(|| std::mem::take(&mut self.copying));
            if is_held {
                return;
            }
            let mut screen = std::mem::take(&mut self.screen);
            screen.release(|access, sources| self.enter_late(site.block, access, sources, touch));
            self.screen = screen;
            copying.inspect(|sources| self.note_sources(touch, sources));
        }
        self.enter(site.block, touch, record, false);
    }

    /// An access that was held. What it wrote is still in the memory that the `present` one sees.
    fn enter_late(&mut self, block: u64, access: &Access, sources: Option<&[u64; LANES]>, present: &Touch) {
        let (base, bytes) = (self.common.program.shared.base, access.record.bytes.count_ones() as usize);
        let data = |lane: usize| {
            let offset = (access.addresses[lane] - base) as usize;
            let word = |i: usize| present.shared.get(offset / 4 + i).map_or(0, |word| word.get());
            memory::joined([word(0), word(1), word(2), word(3)]) >> (8 * (offset % 4)) & u128::MAX >> (128 - 8 * bytes)
        };
        let (addresses, writes) = (&access.addresses.map(u64::from), access.record.how.writes());
        let touch = Touch { lanes: access.lanes, addresses, bytes, writes, data: Some(&data), ..*present };
        sources.inspect(|sources| self.note_sources(&touch, sources));
        self.enter(block, &touch, access.record, true);
    }

    /// `blank` is the record for no lane yet.
    fn enter(&mut self, block: u64, touch: &Touch, blank: Record, is_late: bool) {
        let Some(order) = self.order.as_deref() else { return };
        let (own, space) =
            (if is_late { &self.common.stranger } else { &order.warps[usize::from(blank.warp)] }, touch.space);
        let mut judge = Within {
            program: self.common.program,
            order,
            own,
            block,
            space,
            sources: &self.sources,
            conflicts: &mut self.conflicts,
            replicas: &mut self.replicas,
            counted: Default::default(),
            new: blank,
            lane: 0,
            address: 0,
        };
        let shadow = if space == Space::Shared { &mut self.shared } else { &mut self.global };
        let (data, mut rest) = (touch.data.filter(|_| touch.writes), touch.lanes);
        while let Some((clock, mut sharing)) = own.clocks.first(rest) {
            let owner = if space == Space::Shared { TOLD } else { view_number(&mut self.views, &clock.others) };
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

    /// Of a copy into shared memory.
    fn note_sources(&mut self, touch: &Touch, sources: &[u64; LANES]) {
        for lane in touch.lanes.iter() {
            let (first, words, source) = (address_of(touch, lane) as usize / 4, touch.bytes / 4, sources[lane]);
            self.sources.resize(self.sources.len().max(first + words), 0);
            (0..words).for_each(|i| self.sources[first + i] = if source == 0 { 0 } else { source + 4 * i as u64 });
        }
    }

    /// Lanes learn from the flag before their access, and tell it after.
    pub(super) fn strong_access(&mut self, site: Site, touch: &Touch, how: Use) {
        let (common, block, is_global) = (self.common.clone(), site.block as u32, touch.space == Space::Global);
        let mut rest = if how.observes() { touch.lanes } else { Lanes::NONE };
        while let Some(flag) = rest.first().map(|lane| address_of(touch, lane)) {
            let lanes = rest & Lanes::such_that(|lane| address_of(touch, lane) == flag);
            let others = is_global.then(|| lock(&common.flags).get(&flag).cloned()).flatten();
            self.order().observe(block, site.warp, lanes, flag, others);
            rest &= !lanes;
        }
        if let Op::Store(access) | Op::Atomic(access, _) = &site.instruction.op
            && let op::Order::Release(scope) | op::Order::AcquireRelease(scope) = access.order
            && common.has_observers
        {
            self.order().fence(site.warp, touch.lanes, scope);
        }
        self.record(site, touch, how);
        for lane in touch.lanes.iter().filter(|_| touch.writes && common.has_observers) {
            let passed = self.order().signal(block, site.warp, lane, address_of(touch, lane));
            if is_global && !passed.is_empty() {
                let mut flags = lock(&common.flags);
                let flag = flags.entry(address_of(touch, lane)).or_default();
                *flag = flag.join(&passed);
            }
        }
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

/// The place of a view among the recent ones, where it is added if need be.
#[inline(always)]
fn view_number(views: &mut Vec<Blocks>, view: &Blocks) -> u32 {
    let back = views.iter().rev().take(LANES).position(|other| other.is(view)).unwrap_or_else(|| {
        views.push(view.clone());
        0
    });
    (views.len() - 1 - back) as u32
}
