//! Asynchronous copies, and the commits and waits for them.
//!
//! The machine copies the data at once. To add a kind of copy, call [`RunningWarp::issue_async`], and pass the operation
//! that it returns to the copy's accesses. The checks learn everything else from the events.

use lanescope_isa::op::AsyncCopy;
use lanescope_isa::{LANES, Lanes, Row, Space, vectorized};

use super::access::{for_each_lane_in_write_order, read_quads, spaces};
use super::fault::Execution;
use super::regions::{AddressSpaces, Request, with_words};
use super::warp::RunningWarp;
use crate::events::{AsyncOperation, CopySource, Observer, Proxy, Site};
use crate::memory::{self, Word};

impl<O: Observer> RunningWarp<'_, O> {
    fn issue_async(&mut self, site: Site, lanes: Lanes, proxy: Proxy) -> AsyncOperation {
        let groups = self.cluster.groups.get(site.warp as usize);
        let group = groups.map_or(0, |groups| groups.committed(lanes.first().unwrap_or(0)));
        let operation = AsyncOperation { issued: site.time, lanes, proxy, group };
        self.cluster.observer.async_issue(site, &operation);
        operation
    }

    pub(super) fn commit_group(&mut self, site: Site, lanes: Lanes) {
        if let Some(groups) = self.cluster.groups.get_mut(site.warp as usize) {
            groups.commit(lanes, site.time);
            self.cluster.observer.async_commit(site, lanes);
        }
    }

    pub(super) fn wait_group(&mut self, site: Site, lanes: Lanes, pending: u32) {
        if let Some(groups) = self.cluster.groups.get_mut(site.warp as usize) {
            self.cluster.observer.async_complete(site, lanes, groups.wait(lanes, site.pc, site.time, pending));
        }
    }

    /// `cp.async`
    pub(super) fn copy_async(&mut self, site: Site, copy: &AsyncCopy, active: Lanes) -> Execution<()> {
        let operation = self.issue_async(site, active, Proxy::Generic);
        let operands = site.instruction.operands();
        let bytes = usize::from(copy.bytes);
        let request = |address| Request { operation: Some(&operation), ..Request::reading(address, bytes) };
        let spaces: AddressSpaces = spaces!(self);
        let registers = &self.warp.registers;
        let observer = &mut self.cluster.observer;
        vectorized(
            #[inline(always)]
            || {
                let to = self.grid.addresses(registers, operands.address, copy.to);
                let from = self.grid.addresses(registers, operands.source, copy.from);
                let sizes = &registers[operands.source_bytes[0]];
                let mut data = [[0; 4]; LANES];
                let whole = active & Lanes::such_that(|lane| sizes[lane] as usize >= bytes);
                spaces.for_each_region(
                    site,
                    request(copy.from),
                    &from,
                    whole,
                    observer,
                    #[inline(always)]
                    |region, lanes| match bytes {
                        16 => read_quads(region, &from, lanes, &mut data),
                        _ => with_words!(words = region.words => for lane in lanes.iter() {
                            let words = &words[region.offset(from[lane]) / 4..][..bytes / 4];
                            for (copied, word) in data[lane].iter_mut().zip(words) {
                                *copied = word.get();
                            }
                        }),
                    },
                )?;
                // A lane that reads nothing may have any source address.
                for lane in (active & !whole).iter().filter(|&lane| sizes[lane] > 0) {
                    let partial = Request { bytes: sizes[lane] as usize, ..request(copy.from) };
                    spaces.for_each_region(site, partial, &from, Lanes::only(lane), observer, |region, _| {
                        for i in 0..partial.bytes {
                            data[lane][i / 4] |= (region.get(from[lane] + i as u64, 1) as u32) << (8 * (i % 4));
                        }
                    })?;
                }
                let source = CopySource { addresses: from, bytes: Row::from_fn(|lane| sizes[lane].min(bytes as u32)) };
                let copied = |lane: usize| memory::joined(data[lane]);
                spaces.for_each_region(
                    site,
                    Request { source: Some(&source), ..request(copy.to).storing(&copied) },
                    &to,
                    active,
                    observer,
                    #[inline(always)]
                    |region, lanes| {
                        with_words!(words = region.words => for_each_lane_in_write_order(lanes, bytes, #[inline(always)] |lane| {
                            let first = region.offset(to[lane]) / 4;
                            match bytes {
                                16 => for (word, value) in words.as_chunks::<4>().0[first / 4].iter().zip(data[lane]) {
                                    word.set(value);
                                },
                                _ => for i in 0..bytes / 4 {
                                    words[first + i].set(data[lane][i]);
                                },
                            }
                        }));
                    },
                )
            },
        )?;
        self.wrote_to(Space::Shared);
        Ok(())
    }
}
