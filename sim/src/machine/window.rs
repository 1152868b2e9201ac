//! Moves a warp's data between its registers and the part of one region that a request touches.
//!
//! The lanes of nearly every request lie close together. So only the first lane's address is looked up, and the rest is
//! done with offsets of 32 bits, in vector code.

use std::ops::{Range, RangeInclusive};

use lanescope_isa::op::Address;
use lanescope_isa::{LANES, Lanes, Row, Slot, Space, prefetch};

use super::Grid;
use super::fault::Execution;
use super::regions::{AddressSpaces, Addresses, Region, Request, Words, permits, with_words};
use super::warp::Warp;
use crate::events::{Observer, Site};
use crate::memory::{self, Word};

/// How far past its source a copy asks the host to fetch, in units of 16 bytes.
const PREFETCH_QUADS: usize = 8;

/// Up to 16 bytes for each lane.
pub(super) type Quads = [[u32; 4]; LANES];

/// Each lane's address, in two rows like a register of 64 bits.
pub(super) struct AddressRows {
    low: Row,
    high: Row,
}

/// The words that some lanes access.
pub(super) struct Window<'a> {
    pub(super) space: Space,
    pub(super) lanes: Lanes,
    words: Words<'a>,
    /// The low words of the lanes' addresses, and that of the first of the words.
    addresses: &'a Row,
    start: u32,
}

impl AddressRows {
    #[inline(always)]
    pub(super) fn from_fn(address: impl Fn(usize) -> u64) -> Self {
        Self { low: Row::from_fn(|lane| address(lane) as u32), high: Row::from_fn(|lane| (address(lane) >> 32) as u32) }
    }

    #[inline(always)]
    pub(super) fn short(low: Row) -> Self {
        Self { low, high: Row::ZERO }
    }

    #[inline(always)]
    pub(super) fn of(&self, lane: usize) -> u64 {
        u64::from(self.low[lane]) | u64::from(self.high[lane]) << 32
    }

    #[inline(always)]
    pub(super) fn joined(&self) -> Addresses {
        let mut addresses = [0; LANES];
        for (lane, address) in addresses.iter_mut().enumerate() {
            *address = self.of(lane);
        }
        addresses
    }

    /// Whether these lanes' addresses are aligned, and lie in a range whose ends differ only in their low words.
    #[inline(always)]
    fn lie_within(&self, lanes: Lanes, range: RangeInclusive<u64>, align: usize) -> bool {
        let (lowest, high) = (*range.start() as u32, (range.start() >> 32) as u32);
        let room = *range.end() as u32 - lowest;
        let strays = Row::from_fn(|lane| {
            let excess = self.low[lane].wrapping_sub(lowest).saturating_sub(room);
            excess | self.low[lane] & (align as u32 - 1) | self.high[lane] ^ high
        });
        strays.is_zero() || (strays.true_lanes() & lanes).is_empty()
    }

    /// The bytes from the lowest of these lanes to past the highest. Their addresses differ only in the low words.
    #[inline(never)]
    fn span(&self, lanes: Lanes, bytes: usize) -> Range<u64> {
        let mut low = self.low;
        low.fill_from(lanes);
        let (lowest, highest) = low.bounds();
        let upper = self.of(lanes.first().unwrap_or(0)) >> 32 << 32;
        upper + u64::from(lowest)..upper + u64::from(highest) + bytes as u64
    }
}

impl Warp {
    /// Each lane's address as [`Self::addresses`] gives it, in two rows.
    #[inline(always)]
    pub(super) fn address_rows(&self, grid: &Grid, inputs: &[Slot], address: Address) -> AddressRows {
        let is_wide = matches!(address.space, Space::Global | Space::Generic);
        if is_wide && grid.global.has_host_addresses() || Self::has_ranks(grid, address) {
            return self.converted_rows(grid, inputs, address);
        }
        let base = &self.registers[inputs[0]];
        let low = Row::from_fn(|lane| base[lane].wrapping_add(address.offset as u32));
        if !is_wide {
            return AddressRows::short(low);
        }
        let high = &self.registers[inputs[1]];
        let added = |lane: usize| ((address.offset >> 32) as u32).wrapping_add((low[lane] < base[lane]).into());
        AddressRows { low, high: Row::from_fn(|lane| high[lane].wrapping_add(added(lane))) }
    }

    #[inline(never)]
    fn converted_rows(&self, grid: &Grid, inputs: &[Slot], address: Address) -> AddressRows {
        let addresses = self.addresses(grid, inputs, address);
        AddressRows::from_fn(|lane| addresses[lane])
    }
}

impl<'a> AddressSpaces<'a> {
    /// Does what [`Self::for_each_region`] does, and calls `visit` with the words that the lanes access.
    #[inline(always)]
    pub(super) fn for_each_window(
        &self,
        site: Site,
        request: Request,
        addresses: &AddressRows,
        lanes: Lanes,
        observer: &mut impl Observer,
        mut visit: impl FnMut(&Window),
    ) -> Execution<()> {
        let Some(region) = self.only_region(site, request, addresses, lanes) else {
            return self.for_each_scattered_window(site, request, addresses, lanes, observer, &mut visit);
        };
        visit(&self.open(site, request, &region, addresses, lanes, observer));
        Ok(())
    }

    /// Announces an access to its [only region](Self::only_region), and gives its words.
    #[inline(always)]
    pub(super) fn open<'b, O: Observer>(
        &self,
        site: Site,
        request: Request,
        region: &Region<'b>,
        addresses: &'b AddressRows,
        lanes: Lanes,
        observer: &mut O,
    ) -> Window<'b> {
        match region.allocation {
            None if !O::IS_OBSERVING => {}
            Some(allocation) if !O::IS_OBSERVING && !request.writes && allocation.host_memory().is_none() => {
                self.note_read(allocation, addresses.of(lanes.first().unwrap_or(0)));
            }
            _ => self.announce(site, request, region, lanes, observer, &addresses.joined()),
        }
        Window::new(region, addresses, lanes)
    }

    /// The region that has the bytes of all lanes, if they lie close together in one.
    #[inline(always)]
    pub(super) fn only_region(
        &self,
        site: Site,
        request: Request,
        addresses: &AddressRows,
        lanes: Lanes,
    ) -> Option<Region<'a>> {
        let first = lanes.first()?;
        let address = addresses.of(first);
        let region = self.region(site, request.address, address, first)?;
        let last = (region.address + region.bytes).checked_sub(request.bytes as u64)?;
        let range = region.address.max(address >> 32 << 32)..=last.min(address | u64::from(u32::MAX));
        let is_inside = range.contains(&address) && addresses.lie_within(lanes, range, request.align);
        let is_whole = || match region.space {
            Space::Local => false,
            Space::Global if self.grid.bounds.has_views() => {
                self.grid.bounds.is_within_view(request.address.parameters, addresses.span(lanes, request.bytes))
            }
            _ => true,
        };
        (is_inside && is_whole() && permits(&region, request)).then_some(region)
    }

    /// Copies 16 bytes for each lane from global to shared memory, if each side has [only one
    /// region](Self::only_region). Returns false, and does nothing, in any other case.
    #[inline(always)]
    pub(super) fn copy_at_once(
        &self,
        site: Site,
        [read, write]: [Request; 2],
        [from, to]: [&AddressRows; 2],
        lanes: Lanes,
        observer: &mut impl Observer,
    ) -> bool {
        let Some(source) = self.only_region(site, read, from, lanes) else { return false };
        let Some(destination) = self.only_region(site, write, to, lanes) else { return false };
        if (source.space, destination.space) != (Space::Global, Space::Shared) {
            return false;
        }
        let source = self.open(site, read, &source, from, lanes, observer);
        let data = |lane: usize| source.quad_around(lane);
        let destination = self.open(site, write.storing(&data), &destination, to, lanes, observer);
        let (Words::Global(from), Words::Private(to)) = (source.words, destination.words) else {
            unreachable!("global memory is public, and shared memory is not")
        };
        let (from, to) = (from.as_chunks::<4>().0, to.as_chunks::<4>().0);
        destination.in_write_order(
            16,
            #[inline(always)]
            |lane| {
                // The next tile along k mostly lies just behind this one, in rows too far apart for the host to notice.
                prefetch(from, source.offset(lane) / 16 + PREFETCH_QUADS);
                for (to, from) in to[destination.offset(lane) / 16].iter().zip(&from[source.offset(lane) / 16]) {
                    to.set(from.get());
                }
            },
        );
        true
    }

    #[inline(never)]
    fn for_each_scattered_window(
        &self,
        site: Site,
        request: Request,
        addresses: &AddressRows,
        lanes: Lanes,
        observer: &mut impl Observer,
        visit: &mut dyn FnMut(&Window),
    ) -> Execution<()> {
        self.for_each_region(site, request, &addresses.joined(), lanes, observer, |region, mut rest| {
            while let Some(first) = rest.first() {
                let near = rest & Lanes::such_that(|lane| addresses.high[lane] == addresses.high[first]);
                visit(&Window::new(&region, addresses, near));
                rest &= !near;
            }
        })
    }
}

impl<'a> Window<'a> {
    /// The addresses of `lanes` lie in the region, and differ only in their low words.
    #[inline(always)]
    fn new(region: &Region<'a>, addresses: &'a AddressRows, lanes: Lanes) -> Self {
        let first = addresses.of(lanes.first().unwrap_or(0));
        let start = region.origin.max(first >> 32 << 32);
        let words = match region.words {
            Words::Global(words) => Words::Global(&words[region.offset(start) / 4..]),
            Words::Private(words) => Words::Private(&words[region.offset(start) / 4..]),
        };
        Self { space: region.space, lanes, words, addresses: &addresses.low, start: start as u32 }
    }

    /// A lane's offset in the words, in bytes.
    #[inline(always)]
    pub(super) fn offset(&self, lane: usize) -> usize {
        self.addresses[lane].wrapping_sub(self.start) as usize
    }

    /// Whether all lanes are active and access consecutive words.
    #[inline(always)]
    fn is_contiguous(&self) -> bool {
        self.lanes == Lanes::ALL && self.addresses.counts_words()
    }

    /// Reads `bytes` bytes for each lane, from `skip` bytes past its address.
    #[inline(always)]
    pub(super) fn read_row(&self, skip: usize, bytes: usize, row: &mut Row) {
        with_words!(words = self.words => match bytes {
            _ if self.addresses.is_all(self.addresses[0]) => {
                row.assign(&Row::splat(memory::get(words, self.offset(0) + skip, bytes)), self.lanes);
            }
            4 if self.is_contiguous() => {
                for (value, word) in row.0.iter_mut().zip(&words[(self.offset(0) + skip) / 4..][..LANES]) {
                    *value = word.get();
                }
            }
            4 => {
                let words = &words[skip / 4..];
                self.in_lane_order(|lane| row[lane] = words[self.offset(lane) / 4].get());
            }
            _ => self.in_lane_order(|lane| row[lane] = memory::get(words, self.offset(lane) + skip, bytes)),
        });
    }

    /// Writes `bytes` bytes for each lane, at `skip` bytes past its address. `width` is the size of the lane's whole
    /// access, which decides the order of the lanes.
    #[inline(always)]
    pub(super) fn write_row(&self, skip: usize, width: usize, bytes: usize, row: &Row) {
        with_words!(words = self.words => match bytes {
            4 if self.is_contiguous() => {
                for (word, value) in words[(self.offset(0) + skip) / 4..][..LANES].iter().zip(row.0) {
                    word.set(value);
                }
            }
            4 => {
                let words = &words[skip / 4..];
                self.in_write_order(width, |lane| words[self.offset(lane) / 4].set(row[lane]));
            }
            _ => self.in_write_order(width, |lane| memory::set(words, self.offset(lane) + skip, bytes, row[lane])),
        });
    }

    /// Reads `bytes` bytes for each lane, and leaves the rest of its quad.
    #[inline(always)]
    pub(super) fn read_quads(&self, bytes: usize, quads: &mut Quads) {
        with_words!(words = self.words => match bytes {
            16 => self.in_lane_order(#[inline(always)] |lane| {
                let [a, b, c, d] = &words.as_chunks().0[self.offset(lane) / 16];
                quads[lane] = [a.get(), b.get(), c.get(), d.get()];
            }),
            _ => for lane in self.lanes.iter() {
                let quad = &mut quads[lane];
                for byte in (0..bytes - bytes % 4).step_by(4) {
                    quad[byte / 4] = words[(self.offset(lane) + byte) / 4].get();
                }
                if let count @ 1.. = bytes % 4 {
                    let last = memory::get(words, self.offset(lane) + bytes - count, count);
                    quad[bytes / 4] = quad[bytes / 4] >> (8 * count) << (8 * count) | last;
                }
            },
        });
    }

    /// Reads the 16 bytes of each of the eight lanes that give the rows of a matrix.
    #[inline(always)]
    pub(super) fn read_matrix(&self, matrix: usize) -> Row {
        let mut rows = [[0; 4]; 8];
        with_words!(words = self.words => for (index, row) in rows.iter_mut().enumerate() {
            let [a, b, c, d] = &words.as_chunks().0[self.offset(matrix % 4 * 8 + index) / 16];
            *row = [a.get(), b.get(), c.get(), d.get()];
        });
        Row(bytemuck::cast(rows))
    }

    /// Writes the whole words of one lane.
    #[inline(always)]
    pub(super) fn write_quad(&self, lane: usize, bytes: usize, quad: [u32; 4]) {
        with_words!(words = self.words => match bytes {
            16 => for (word, value) in words.as_chunks::<4>().0[self.offset(lane) / 16].iter().zip(quad) {
                word.set(value);
            },
            _ => for (word, value) in words[self.offset(lane) / 4..][..bytes / 4].iter().zip(quad) {
                word.set(value);
            },
        });
    }

    /// The 16 aligned bytes that a lane's address lies in.
    pub(super) fn quad_around(&self, lane: usize) -> u128 {
        with_words!(words = self.words => {
            memory::joined(words.as_chunks::<4>().0[self.offset(lane) / 16].each_ref().map(Word::get))
        })
    }

    #[inline(always)]
    pub(super) fn in_lane_order(&self, work: impl FnMut(usize)) {
        self.in_order(0, work);
    }

    /// Calls `work` for the lanes in an order that lets the right lane write last. An H100 writes 128 bytes' worth of lanes
    /// at a time, and among the lanes of such a group that write the same bytes, the lowest wins.
    #[inline(always)]
    pub(super) fn in_write_order(&self, width: usize, work: impl FnMut(usize)) {
        self.in_order((128 >> width.max(4).ilog2()) - 1, work);
    }

    /// Counts through the lanes, with some bits of their numbers `inverted`.
    #[inline(always)]
    fn in_order(&self, inverted: usize, mut work: impl FnMut(usize)) {
        if self.lanes == Lanes::ALL {
            for index in 0..LANES {
                work((index ^ inverted) % LANES);
            }
        } else if inverted == 0 || self.lanes.len() == 1 {
            for lane in self.lanes.iter() {
                work(lane);
            }
        } else {
            for lane in (0..LANES).map(|index| (index ^ inverted) % LANES).filter(|&lane| self.lanes.has(lane)) {
                work(lane);
            }
        }
    }
}
