//! Moves a warp's data between its registers and the part of one region that a request touches.
//!
//! The lanes of nearly every request lie close together. So only the lowest and the highest address are checked, and the
//! rest is done with offsets of 32 bits, in vector code.

use lanescope_isa::op::Address;
use lanescope_isa::{LANES, Lanes, Row, Slot, Space, vectorized};

use super::Grid;
use super::fault::Execution;
use super::regions::{AddressSpaces, Addresses, Region, Request, Words, permits, with_words};
use super::warp::Warp;
use crate::events::{Observer, Site};
use crate::memory::{self, Word};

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
    /// How far the highest address lies from the lowest, if that is known.
    extent: Option<u64>,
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

    #[inline(never)]
    pub(super) fn joined(&self) -> Addresses {
        let mut addresses = [0; LANES];
        vectorized(
            #[inline(always)]
            || {
                for (lane, address) in addresses.iter_mut().enumerate() {
                    *address = self.of(lane);
                }
            },
        );
        addresses
    }

    /// The lowest and the highest address of these lanes, if all are aligned and differ only in their low words.
    #[inline(never)]
    fn bounds(&self, first: usize, lanes: Lanes, align: usize) -> Option<(u64, u64)> {
        let (first_low, first_high) = (self.low[first], self.high[first]);
        let add = |(lowest, highest, strays): (u32, u32, u32), low: u32, high: u32| {
            (lowest.min(low), highest.max(low), strays | high ^ first_high | low & (align as u32 - 1))
        };
        let (lowest, highest, strays) = vectorized(
            #[inline(always)]
            || {
                let mut all = (u32::MAX, 0, 0);
                if lanes == Lanes::ALL {
                    for lane in 0..LANES {
                        all = add(all, self.low[lane], self.high[lane]);
                    }
                } else {
                    for lane in 0..LANES {
                        all = add(
                            all,
                            self.low.value_or(lane, lanes, first_low),
                            self.high.value_or(lane, lanes, first_high),
                        );
                    }
                }
                all
            },
        );
        let upper = u64::from(first_high) << 32;
        (strays == 0).then_some((upper | u64::from(lowest), upper | u64::from(highest)))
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
        let Some((region, extent)) = self.only_region(site, request, addresses, lanes) else {
            return self.for_each_scattered_window(site, request, addresses, lanes, observer, &mut visit);
        };
        self.announce(site, request, &region, lanes, observer, || addresses.joined());
        visit(&Window::new(&region, addresses, lanes, Some(extent)));
        Ok(())
    }

    /// The region that has the bytes of all lanes, if the bounds of their addresses show that there is one, and
    /// the distance between those bounds.
    #[inline(always)]
    fn only_region(
        &self,
        site: Site,
        request: Request,
        addresses: &AddressRows,
        lanes: Lanes,
    ) -> Option<(Region<'a>, u64)> {
        let first = lanes.first()?;
        let (lowest, highest) = addresses.bounds(first, lanes, request.align)?;
        let span = lowest..highest.checked_add(request.bytes as u64)?;
        let region = self.region(site, request.address, addresses.of(first), first)?;
        let is_inside = region.address <= span.start && span.end <= region.address + region.bytes;
        let is_whole = match region.space {
            Space::Local => false,
            Space::Global if self.grid.bounds.has_views() => {
                self.grid.bounds.is_within_view(request.address.parameters, span)
            }
            _ => true,
        };
        (is_inside && is_whole && permits(&region, request)).then_some((region, highest - lowest))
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
                visit(&Window::new(&region, addresses, near, None));
                rest &= !near;
            }
        })
    }
}

impl<'a> Window<'a> {
    /// The addresses of `lanes` lie in the region, and differ only in their low words.
    #[inline(always)]
    fn new(region: &Region<'a>, addresses: &'a AddressRows, lanes: Lanes, extent: Option<u64>) -> Self {
        let first = addresses.of(lanes.first().unwrap_or(0));
        let start = region.origin.max(first >> 32 << 32);
        let words = match region.words {
            Words::Global(words) => Words::Global(&words[region.offset(start) / 4..]),
            Words::Private(words) => Words::Private(&words[region.offset(start) / 4..]),
        };
        Self { space: region.space, lanes, words, addresses: &addresses.low, start: start as u32, extent }
    }

    /// A lane's offset in the words, in bytes.
    #[inline(always)]
    pub(super) fn offset(&self, lane: usize) -> usize {
        self.addresses[lane].wrapping_sub(self.start) as usize
    }

    /// Whether all lanes are active and access consecutive words.
    #[inline(always)]
    fn is_contiguous(&self) -> bool {
        self.extent == Some(4 * (LANES as u64 - 1)) && self.lanes == Lanes::ALL && self.addresses.counts_words()
    }

    /// Reads `bytes` bytes for each lane, from `skip` bytes past its address.
    #[inline(always)]
    pub(super) fn read_row(&self, skip: usize, bytes: usize, row: &mut Row) {
        with_words!(words = self.words => match bytes {
            _ if self.extent == Some(0) => {
                let value = memory::get(words, self.offset(self.lanes.first().unwrap_or(0)) + skip, bytes);
                row.assign(&Row::splat(value), self.lanes);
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
