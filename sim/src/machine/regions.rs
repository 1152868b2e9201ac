//! From lanes' addresses to the memory that they lie in.

use std::cell::Cell;
use std::sync::atomic::AtomicU32;

use lanescope_isa::op::Address;
use lanescope_isa::{LANES, Lanes, Registers, Slot, Space};

use super::Grid;
use super::calls::Stack;
use super::fault::Step;
use crate::memory::{self, Allocation};
use crate::observer::{Data, Observer, Site, Touch};

pub(super) type Addresses = [u64; LANES];

/// Each lane's address from the two rows at the start of `inputs`.
#[inline(always)]
pub(super) fn addresses(registers: &Registers, inputs: &[Slot], address: Address) -> Addresses {
    let (low, high) = (&registers[inputs[0]], &registers[inputs[1]]);
    let mask = if matches!(address.space, Space::Global | Space::Generic) { u64::MAX } else { u32::MAX.into() };
    let mut addresses = [0; LANES];
    for (lane, sum) in addresses.iter_mut().enumerate() {
        *sum = (u64::from(low[lane]) | u64::from(high[lane]) << 32).wrapping_add_signed(address.offset) & mask;
    }
    addresses
}

#[derive(Clone, Copy)]
pub(super) enum Words<'a> {
    /// Other host threads may use them meanwhile.
    Global(&'a [AtomicU32]),
    Own(&'a [Cell<u32>]),
}

/// Runs the same code on either kind of words.
macro_rules! with_words {
    ($words:ident = $of:expr => $body:expr) => {
        match $of {
            $crate::machine::regions::Words::Global($words) => $body,
            $crate::machine::regions::Words::Own($words) => $body,
        }
    };
}
pub(super) use with_words;

/// One buffer, a block's shared memory, or one thread's stack.
#[derive(Clone, Copy)]
pub(super) struct Region<'a> {
    pub(super) space: Space,
    pub(super) words: Words<'a>,
    /// Of its first byte, as the instruction sees it.
    pub(super) address: u64,
    pub(super) bytes: u64,
}

impl Region<'_> {
    #[inline(always)]
    pub(super) fn offset(&self, address: u64) -> usize {
        (address - self.address) as usize
    }

    /// Up to 16 bytes that are aligned to their size.
    pub(super) fn get(&self, address: u64, bytes: usize) -> u128 {
        let start = self.offset(address);
        let word = |i: usize| with_words!(words = self.words => memory::get(words, start + 4 * i, bytes.min(4)));
        (0..bytes.div_ceil(4)).fold(0, |value, i| value | u128::from(word(i)) << (32 * i))
    }

    pub(super) fn set(&self, address: u64, bytes: usize, value: u128) {
        for i in 0..bytes.div_ceil(4) {
            let (offset, word) = (self.offset(address) + 4 * i, (value >> (32 * i)) as u32);
            with_words!(words = self.words => memory::set(words, offset, bytes.min(4), word));
        }
    }
}

/// What each lane of an instruction wants at its address.
#[derive(Clone, Copy)]
pub(super) struct Want<'a> {
    pub(super) space: Space,
    pub(super) bytes: usize,
    pub(super) align: usize,
    pub(super) writes: bool,
    /// Whether a generic address has to be a shared one.
    pub(super) only_shared: bool,
    /// For observers: see [`Touch`].
    pub(super) data: Option<Data<'a>>,
    pub(super) position: usize,
}

impl<'a> Want<'a> {
    pub(super) fn reading(space: Space, bytes: usize) -> Self {
        Self { space, bytes, align: bytes, writes: false, only_shared: false, data: None, position: 0 }
    }

    pub(super) fn writing(space: Space, bytes: usize) -> Self {
        Self { writes: true, ..Self::reading(space, bytes) }
    }

    pub(super) fn storing(space: Space, bytes: usize, data: Data<'a>) -> Self {
        Self { data: Some(data), ..Self::writing(space, bytes) }
    }

    pub(super) fn in_shared(self) -> Self {
        Self { only_shared: true, ..self }
    }
}

/// All the memory that a warp can address.
#[derive(Clone, Copy)]
pub(super) struct Spaces<'a> {
    pub(super) grid: &'a Grid<'a>,
    pub(super) shared: &'a [Cell<u32>],
    pub(super) stacks: &'a [Stack],
}

impl<'a> Spaces<'a> {
    /// The region that an address lies in or near.
    #[inline(always)]
    pub(super) fn region(&self, seen_from: Space, address: u64, lane: usize) -> Option<Region<'a>> {
        let space = if seen_from == Space::Generic { Space::of(address) } else { seen_from };
        let of = |allocation: &'a Allocation| (Words::Global(&allocation.words), allocation.address, allocation.bytes);
        let (words, start, bytes) = match space {
            Space::Shared => {
                (Words::Own(self.shared), self.grid.program.shared.base.into(), self.grid.shared_extent().into())
            }
            Space::Local => self.stacks.get(lane).map(|stack| (Words::Own(&stack.words), 0, stack.top().into()))?,
            Space::Const => of(self.grid.constants),
            Space::Param => of(self.grid.parameters),
            Space::Global | Space::Generic => of(self.grid.global.near(address)?),
        };
        Some(Region {
            space,
            words,
            address: start + if seen_from == Space::Generic { space.window() } else { 0 },
            bytes,
        })
    }

    #[inline(always)]
    pub(super) fn touch<'b>(
        &'b self,
        want: Want<'b>,
        space: Space,
        lanes: Lanes,
        addresses: &'b Addresses,
    ) -> Touch<'b> {
        let Want { bytes, writes, data, position, .. } = want;
        Touch { space, lanes, addresses, bytes, writes, data, position, shared: self.shared }
    }

    /// Tells the observer of each region that the lanes touch, and calls `visit` with it and the lanes that touch it.
    /// Mostly there is just one.
    #[inline(always)]
    pub(super) fn each(
        &self,
        site: Site,
        want: Want,
        addresses: &Addresses,
        lanes: Lanes,
        observer: &mut impl Observer,
        mut visit: impl FnMut(Region<'a>, Lanes),
    ) -> Step<()> {
        let mut rest = lanes;
        while let Some(lane) = rest.first() {
            let region = self.region(want.space, addresses[lane], lane).filter(|region| permits(region, want));
            let inside = region.map_or(
                Lanes::NONE,
                #[inline(always)]
                |region| {
                    let sharing = if region.space == Space::Local { Lanes::only(lane) } else { rest };
                    sharing & fitting(&region, want, addresses)
                },
            );
            match region {
                Some(region) if inside.has(lane) => {
                    observer.access(site, &self.touch(want, region.space, inside, addresses));
                    visit(region, inside);
                }
                _ => return Err(self.fault(site, want, addresses, lane, rest)),
            }
            rest &= !inside;
        }
        Ok(())
    }

    /// The region of one lane's access.
    pub(super) fn one(&self, site: Site, want: Want, address: u64, lane: usize) -> Step<Region<'a>> {
        let region = self
            .region(want.space, address, lane)
            .filter(|region| permits(region, want) && fits(region, want, address));
        region.ok_or_else(|| self.fault(site, want, &[address; LANES], lane, Lanes::only(lane)))
    }
}

#[inline(always)]
pub(super) fn permits(region: &Region, want: Want) -> bool {
    !(want.writes && matches!(region.space, Space::Const | Space::Param)
        || want.only_shared && region.space != Space::Shared)
}

#[inline(always)]
pub(super) fn fits(region: &Region, want: Want, address: u64) -> bool {
    let room = (region.bytes + 1).saturating_sub(want.bytes as u64);
    (address.wrapping_sub(region.address) < room) & (address & (want.align as u64 - 1) == 0)
}

#[inline(always)]
fn fitting(region: &Region, want: Want, addresses: &Addresses) -> Lanes {
    // Offsets and the room left after them are all far below 2^63, unless an address lies outside.
    let (last, mut outside, mut bits) = (region.bytes.wrapping_sub(want.bytes as u64), 0, 0);
    for offset in addresses.iter().map(|address| address.wrapping_sub(region.address)) {
        (outside, bits) = (outside | last.wrapping_sub(offset), bits | offset);
    }
    match (outside | bits) >> 63 == 0 && (bits | region.address) & (want.align as u64 - 1) == 0 {
        true => Lanes::ALL,
        false => Lanes::such_that(|lane| fits(region, want, addresses[lane])),
    }
}
