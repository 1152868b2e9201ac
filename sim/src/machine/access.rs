//! Loads, stores, atomics and `cp.async`.

use lanescope_isa::op::{Access, AsyncCopy, Order};
use lanescope_isa::{Atomic, Instruction, LANES, Lanes, Row, Slot, Space, vectorized};

use super::fault::Step;
use super::regions::{Addresses, Region, Spaces, Want, addresses, with_words};
use super::warp::Running;
use crate::memory::{self, Word};
use crate::observer::{Observer, Site};

/// The memory of a [`Running`] warp, borrowed so that its registers and its observer stay free.
macro_rules! spaces {
    ($running:expr) => {
        $crate::machine::regions::Spaces {
            grid: $running.grid,
            shared: &$running.commons.shared,
            stacks: &$running.warp.stacks,
        }
    };
}
pub(super) use spaces;

/// Reads `bytes` bytes for each lane, from `skip` bytes past its address.
#[inline(always)]
pub(super) fn read_row(region: Region, addresses: &Addresses, skip: usize, bytes: usize, lanes: Lanes, row: &mut Row) {
    with_words!(words = region.words => match bytes {
        4 => each_lane(lanes, |lane| row[lane] = words[(region.offset(addresses[lane]) + skip) / 4].get()),
        _ => each_lane(lanes, |lane| row[lane] = memory::get(words, region.offset(addresses[lane]) + skip, bytes)),
    });
}

/// Writes `bytes` of the `width` bytes that each lane has. An H100 writes 128 bytes' worth of lanes at a time, and of
/// those that write the same bytes the lowest wins.
#[inline(always)]
pub(super) fn write_row(
    region: Region,
    addresses: &Addresses,
    skip: usize,
    width: usize,
    bytes: usize,
    lanes: Lanes,
    row: &Row,
) {
    let last = 128 / width.max(4) - 1;
    let order = (0..LANES).map(|i| (i ^ last) % LANES).filter(|&lane| lanes.has(lane));
    with_words!(words = region.words => match bytes {
        4 => order.for_each(|lane| words[(region.offset(addresses[lane]) + skip) / 4].set(row[lane])),
        _ => order.for_each(|lane| memory::set(words, region.offset(addresses[lane]) + skip, bytes, row[lane])),
    });
}

#[inline(always)]
fn each_lane(lanes: Lanes, work: impl FnMut(usize)) {
    if lanes == Lanes::ALL { (0..LANES).for_each(work) } else { lanes.iter().for_each(work) }
}

impl<O: Observer> Running<'_, O> {
    /// Whether the access has to wait for the warp's turn.
    pub(super) fn is_ordered(&self, access: &Access, instruction: &Instruction, active: Lanes) -> bool {
        access.order.is_strong()
            && match access.address.space {
                Space::Generic => {
                    let addresses = addresses(&self.warp.registers, &instruction.inputs, access.address);
                    active.iter().any(|lane| Space::of(addresses[lane]) == Space::Global)
                }
                space => space == Space::Global,
            }
    }

    pub(super) fn wrote_to(&mut self, space: Space) {
        if space != Space::Local {
            self.commons.wrote_global |= space == Space::Global;
            self.warp.wrote();
        }
    }

    pub(super) fn load(&mut self, site: Site, access: &Access, active: Lanes) -> Step<()> {
        let Instruction { outputs, inputs, .. } = site.instruction;
        let want = Want {
            bytes: access.used_bytes.unwrap_or(access.bytes).into(),
            ..Want::reading(access.address.space, access.bytes.into())
        };
        let bytes = access.row_bytes();
        vectorized(
            #[inline(always)]
            || {
                let addresses = addresses(&self.warp.registers, inputs, access.address);
                if access.order != Order::Weak {
                    self.warp.polled(site.pc, addresses[active.first().unwrap_or(0)]);
                }
                spaces!(self).each(
                    site,
                    want,
                    &addresses,
                    active,
                    &mut self.commons.observer,
                    #[inline(always)]
                    |region, lanes| {
                        for (i, &slot) in outputs.iter().enumerate().take_while(|(i, _)| i * bytes < want.bytes) {
                            read_row(region, &addresses, i * bytes, bytes, lanes, &mut self.warp.registers[slot]);
                        }
                    },
                )
            },
        )
    }

    pub(super) fn store(&mut self, site: Site, access: &Access, active: Lanes) -> Step<()> {
        let (inputs, mut written) = (&site.instruction.inputs, Space::Local);
        let (registers, bytes) = (&self.warp.registers, access.row_bytes());
        let part = |value: u128, &slot: &Slot, lane| {
            value << (8 * bytes) | u128::from(registers[slot][lane] & u32::MAX >> (32 - 8 * bytes))
        };
        let data = |lane| inputs[2..].iter().rfold(0, |value, slot| part(value, slot, lane));
        let want = Want::storing(access.address.space, access.bytes.into(), &data);
        let result = vectorized(
            #[inline(always)]
            || {
                let addresses = addresses(&self.warp.registers, inputs, access.address);
                spaces!(self).each(
                    site,
                    want,
                    &addresses,
                    active,
                    &mut self.commons.observer,
                    #[inline(always)]
                    |region, lanes| {
                        written = widest(written, region.space);
                        for (i, &slot) in inputs[2..].iter().enumerate() {
                            write_row(
                                region,
                                &addresses,
                                i * bytes,
                                want.bytes,
                                bytes,
                                lanes,
                                &self.warp.registers[slot],
                            );
                        }
                    },
                )
            },
        );
        self.wrote_to(written);
        result
    }

    /// Lanes take effect in order, lowest first. In global memory the warp has its turn, so no other thread runs.
    pub(super) fn atomic(&mut self, site: Site, access: &Access, atomic: Atomic, active: Lanes) -> Step<()> {
        let (Instruction { outputs, inputs, .. }, bytes) = (site.instruction, usize::from(access.element_bytes));
        let (addresses, rows) = (addresses(&self.warp.registers, inputs, access.address), bytes.div_ceil(4));
        let (count, mut written) = (usize::from(access.bytes) / bytes, Space::Local);
        let want = Want::writing(access.address.space, access.bytes.into());
        spaces!(self).each(site, want, &addresses, active, &mut self.commons.observer, |region, lanes| {
            let registers = &mut self.warp.registers;
            for (lane, i) in lanes.iter().flat_map(|lane| (0..count).map(move |i| (lane, i))) {
                let operand = |i: usize| {
                    inputs.get(2 + i * rows..2 + (i + 1) * rows).map_or(0, |slots| registers.element(slots, lane))
                };
                let (address, unused) = (addresses[lane] + (i * bytes) as u64, 128 - 8 * bytes);
                let old = region.get(address, bytes);
                let new = atomic.apply(region.space, old, operand(i), operand(count + i));
                if new << unused != old << unused {
                    region.set(address, bytes, new);
                    written = widest(written, region.space);
                }
                for (row, &slot) in outputs.iter().skip(i * rows).take(rows).enumerate() {
                    registers[slot][lane] = (old >> (32 * row)) as u32;
                }
            }
        })?;
        self.warp.polled(site.pc, addresses[active.first().unwrap_or(0)]);
        self.wrote_to(written);
        Ok(())
    }

    /// The bytes land at once, which no kernel that waits properly can tell.
    pub(super) fn copy_async(&mut self, site: Site, copy: &AsyncCopy, active: Lanes) -> Step<()> {
        let (inputs, bytes) = (&site.instruction.inputs, usize::from(copy.bytes));
        let (spaces, registers, observer): (Spaces, _, _) =
            (spaces!(self), &self.warp.registers, &mut self.commons.observer);
        vectorized(
            #[inline(always)]
            || {
                let (to, from) = (addresses(registers, inputs, copy.to), addresses(registers, &inputs[2..], copy.from));
                let (sizes, mut data) = (&registers[inputs[4]], [Row::ZERO; 4]);
                let (data, want) = (&mut data[..bytes / 4], Want::reading(Space::Global, bytes));
                let whole = active & Lanes::such_that(|lane| sizes[lane] as usize >= bytes);
                spaces.each(
                    site,
                    want,
                    &from,
                    whole,
                    observer,
                    #[inline(always)]
                    |region, lanes| {
                        data.iter_mut().enumerate().for_each(|(i, row)| read_row(region, &from, 4 * i, 4, lanes, row));
                    },
                )?;
                // A lane that reads nothing may have any source address.
                for lane in (active & !whole).iter().filter(|&lane| sizes[lane] > 0) {
                    let want = Want { bytes: sizes[lane] as usize, ..want };
                    let region = spaces.one(site, want, from[lane], lane)?;
                    observer.access(site, &want.touch(region.space, Lanes::only(lane), &from));
                    for i in 0..sizes[lane] as usize {
                        data[i / 4][lane] |= (region.get(from[lane] + i as u64, 1) as u32) << (8 * (i % 4));
                    }
                }
                let copied = |lane| data.iter().rfold(0, |value, row| value << 32 | u128::from(row[lane]));
                spaces.each(
                    site,
                    Want::storing(Space::Shared, bytes, &copied),
                    &to,
                    active,
                    observer,
                    #[inline(always)]
                    |region, lanes| {
                        data.iter()
                            .enumerate()
                            .for_each(|(i, row)| write_row(region, &to, 4 * i, bytes, 4, lanes, row));
                    },
                )
            },
        )?;
        self.wrote_to(Space::Shared);
        Ok(())
    }
}

/// Of two spaces, the one that more threads can see.
fn widest(a: Space, b: Space) -> Space {
    if a == Space::Global || b == Space::Local { a } else { b }
}
