//! Asynchronous copies, and the commits and waits for them.
//!
//! The machine copies the data at once. To add a kind of copy, get an operation from [`RunningWarp::issue_in_group`] or
//! [`RunningWarp::transact`], and pass it to the copy's accesses. The checks learn everything else from the events.

use lanescope_isa::op::{AsyncCopy, AsyncStore, Queue};
use lanescope_isa::{LANES, Lanes, Row, Space, vectorized};

use super::access::spaces;
use super::fault::Execution;
use super::mbarrier::{Transaction, require_same_block};
use super::regions::{AddressSpaces, Request};
use super::warp::RunningWarp;
use crate::events::{AsyncOperation, CopySource, Observer, Proxy, Signal, Site};
use crate::memory;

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
                let to = self.warp.address_rows(self.grid, operands.address, copy.to);
                let from = self.warp.address_rows(self.grid, operands.source, copy.from);
                let sizes = &registers[operands.source_bytes[0]];
                let sizes = Row::from_fn(|lane| sizes[lane].min(bytes as u32));
                let source = O::IS_OBSERVING.then(
                    #[inline(always)]
                    || CopySource { tensor_box: None, space: Space::Global, addresses: from.joined(), bytes: sizes },
                );
                let write = Request { source: source.as_ref(), ..request(copy.to).writing() };
                if sizes.lanes_with(16).covers(active)
                    && spaces.copy_at_once(site, [request(copy.from), write], [&from, &to], active, observer)
                {
                    return Ok(());
                }
                let mut data = [[0; 4]; LANES];
                // A lane that reads nothing may have any source address.
                let mut rest = active & sizes.true_lanes();
                while let Some(first) = rest.first() {
                    let alike = rest & sizes.lanes_with(sizes[first]);
                    let request = Request { bytes: sizes[first] as usize, ..request(copy.from) };
                    spaces.for_each_window(
                        site,
                        request,
                        &from,
                        alike,
                        observer,
                        #[inline(always)]
                        |window| window.read_quads(request.bytes, &mut data),
                    )?;
                    rest &= !alike;
                }
                let copied = |lane: usize| memory::joined(data[lane]);
                spaces.for_each_window(
                    site,
                    write.storing(&copied),
                    &to,
                    active,
                    observer,
                    #[inline(always)]
                    |window| match bytes {
                        16 => window.in_write_order(16, |lane| window.write_quad(lane, 16, data[lane])),
                        _ => window.in_write_order(bytes, |lane| window.write_quad(lane, bytes, data[lane])),
                    },
                )
            },
        )?;
        self.wrote_to(Space::Shared);
        Ok(())
    }
}
