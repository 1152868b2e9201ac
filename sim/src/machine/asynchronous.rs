//! Asynchronous copies, and the commits and waits for them.
//!
//! The machine copies the data at once. To add a kind of copy, get an operation from [`RunningWarp::issue_in_group`] or
//! [`RunningWarp::transact`], and pass it to the copy's accesses. The checks learn everything else from the events.

use lanescope_isa::op::{AsyncCopy, AsyncStore, Queue};
use lanescope_isa::{LANES, Lanes, Row, Space, vectorized};

use super::access::{for_each_lane_in_write_order, read_quads, spaces};
use super::fault::Execution;
use super::mbarrier::{Transaction, require_same_block};
use super::regions::{AddressSpaces, Request, with_words};
use super::warp::RunningWarp;
use crate::events::{AsyncOperation, CopySource, Observer, Proxy, Signal, Site};
use crate::memory::{self, Word};

impl<O: Observer> RunningWarp<'_, O> {
    /// Begins an operation that joins the lanes' next group of a queue.
    pub(super) fn issue_in_group(&mut self, site: Site, lanes: Lanes, queue: Queue) -> AsyncOperation {
        let groups = self.cluster.groups.get(site.warp as usize);
        let group = groups.map_or(0, |groups| groups[queue as usize].committed(lanes.first().unwrap_or(0)));
        let proxy = if queue == Queue::Copies { Proxy::Generic } else { Proxy::Async };
        let operation = AsyncOperation { issued: site.time, lanes, proxy, signal: Signal::Group(queue, group) };
        self.cluster.observer.async_issue(site, &operation);
        operation
    }

    pub(super) fn commit_group(&mut self, site: Site, lanes: Lanes, queue: Queue) {
        if let Some(groups) = self.cluster.groups.get_mut(site.warp as usize) {
            for queue in queue.with_implied() {
                groups[queue as usize].commit(lanes, site.time);
            }
            self.cluster.observer.async_commit(site, lanes, queue);
        }
    }

    pub(super) fn wait_group(&mut self, site: Site, lanes: Lanes, queue: Queue, pending: u32) {
        let Some(groups) = self.cluster.groups.get_mut(site.warp as usize) else { return };
        for queue in queue.with_implied() {
            let completed = groups[queue as usize].wait(lanes, site.pc, site.time, pending);
            self.cluster.observer.async_complete(site, lanes, queue, completed);
        }
    }

    /// `st.async` and `red.async`. The lanes that name one barrier make one operation.
    pub(super) fn store_async(&mut self, site: Site, store: &AsyncStore, active: Lanes) -> Execution<()> {
        let operands = site.instruction.operands();
        let addresses = self.warp.addresses(self.grid, operands.address, store.access.address);
        let barriers = self.warp.addresses(self.grid, operands.barrier, store.barrier);
        let mut rest = active;
        while let Some(first) = rest.first() {
            let lanes = rest & Lanes::such_that(|lane| barriers[lane] == barriers[first]);
            for lane in lanes.iter() {
                require_same_block(site, addresses[lane], barriers[lane])
                    .map_err(|fault| fault.in_lanes(Lanes::only(lane)))?;
            }
            let bytes = lanes.len() * u32::from(store.access.bytes);
            let transaction = Transaction { via: store.barrier, address: barriers[first], lanes, bytes };
            self.transact(site, Proxy::Generic, transaction, |this, operation| match store.atomic {
                Some(atomic) => this.atomic(site, &store.access, atomic, lanes, Some(operation)),
                None => this.store(site, &store.access, lanes, Some(operation)),
            })?;
            rest &= !lanes;
        }
        Ok(())
    }

    /// `cp.async`
    pub(super) fn copy_async(&mut self, site: Site, copy: &AsyncCopy, active: Lanes) -> Execution<()> {
        let operation = self.issue_in_group(site, active, Queue::Copies);
        let operands = site.instruction.operands();
        let bytes = usize::from(copy.bytes);
        let request = |address| Request::reading(address, bytes).by(Some(&operation));
        let spaces: AddressSpaces = spaces!(self);
        let registers = &self.warp.registers;
        let observer = &mut self.cluster.observer;
        vectorized(
            #[inline(always)]
            || {
                let to = self.warp.addresses(self.grid, operands.address, copy.to);
                let from = self.warp.addresses(self.grid, operands.source, copy.from);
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
                let source = CopySource {
                    tensor_box: None,
                    space: Space::Global,
                    addresses: from,
                    bytes: Row::from_fn(|lane| sizes[lane].min(bytes as u32)),
                };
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
