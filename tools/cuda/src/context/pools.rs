//! The stream-ordered allocator: its pools, and the commands that begin and end the life of an allocation.

use std::collections::HashMap;
use std::sync::Arc;

use lanescope_sim::detail::Verb;
use lanescope_sim::{Accesses, Footprint};

use super::history::Operation;
use super::queue::Command;
use super::{Caller, Context, MemoryKind, Work};
use crate::codes::{INVALID_VALUE, Result};

pub(crate) const DEFAULT_POOL: u64 = 0x7000_0000;

/// A pool keeps nothing that has been freed, so what it has reserved is what is in use.
#[derive(Default)]
pub(crate) struct Pool {
    pub(crate) used_bytes: u64,
    pub(crate) most_bytes: u64,
    /// The attributes that the program has set. They affect only performance.
    pub(crate) attributes: HashMap<u32, u64>,
}

pub(crate) struct Pools {
    pools: HashMap<u64, Pool>,
    created: u64,
    /// The pool of `cudaMallocAsync`.
    pub(crate) current: u64,
}

impl Default for Pools {
    fn default() -> Self {
        Self { pools: [(DEFAULT_POOL, Pool::default())].into(), created: 0, current: DEFAULT_POOL }
    }
}

impl Pools {
    pub(crate) fn create(&mut self) -> u64 {
        self.created += 1;
        self.pools.insert(DEFAULT_POOL + self.created, Pool::default());
        DEFAULT_POOL + self.created
    }

    pub(crate) fn get(&mut self, pool: u64) -> Result<&mut Pool> {
        Ok(self.pools.get_mut(&pool).ok_or(INVALID_VALUE)?)
    }

    pub(crate) fn destroy(&mut self, pool: u64) -> Result {
        if self.current == pool {
            self.current = DEFAULT_POOL;
        }
        Ok((pool != DEFAULT_POOL).then(|| self.pools.remove(&pool)).flatten().map(drop).ok_or(INVALID_VALUE)?)
    }
}

impl Context {
    /// Records an allocation or a free as a write of all bytes, so that it races with each access that it is not
    /// ordered with.
    fn record_lifetime(&mut self, command: &Command, address: u64, call: &str, verb: Verb) {
        if let Some(allocation) = self.memory.at(address).filter(|_| self.checks_hazards()) {
            let accesses =
                Accesses { writes: true, runs: [allocation.addresses.clone()].into(), ..Accesses::default() };
            let footprint = Footprint { accesses: vec![accesses], ..Footprint::default() };
            self.check_and_record(command, Operation::Call { name: call.into(), verb: Some(verb) }, footprint, None);
        }
    }

    pub(super) fn begin_life(&mut self, command: &Command, address: u64) {
        let Some(allocation) = self.memory.at_mut(address) else { return };
        allocation.is_dormant = false;
        let bytes = allocation.bytes();
        _ = self.device.forget(address, bytes as usize);
        self.record_lifetime(command, address, "cudaMallocAsync", Verb::Allocates);
    }

    pub(super) fn end_life(&mut self, command: &Command, address: u64) {
        self.record_lifetime(command, address, "cudaFreeAsync", Verb::Frees);
        _ = self.remove(address);
    }
}

impl Caller<'_> {
    /// The work of a graph's allocation node. The address stays the same in all launches of the graph.
    pub(crate) fn allocation_node(&mut self, bytes: u64) -> Result<(u64, Work)> {
        let address = Arc::new(self.allocate(bytes, MemoryKind::Device)?);
        let allocation = self.memory.at_mut(*address).ok_or(INVALID_VALUE)?;
        allocation.node = Arc::downgrade(&address);
        allocation.is_dormant = true;
        Ok((*address, Work::Allocate(address)))
    }

    /// Implements `cudaMallocFromPoolAsync`.
    pub(crate) fn allocate_in_stream(&mut self, bytes: u64, pool: u64, stream: u64) -> Result<u64> {
        self.pools.get(pool)?;
        if bytes == 0 {
            return Ok(0);
        }
        if self.is_capturing(stream)? {
            let (address, work) = self.allocation_node(bytes)?;
            return self.capture(stream, work).map(|()| address);
        }
        let address = self.allocate(bytes, MemoryKind::Device)?;
        self.memory.at_mut(address).ok_or(INVALID_VALUE)?.pool = Some(pool);
        let pool = self.pools.get(pool)?;
        pool.used_bytes += bytes;
        pool.most_bytes = pool.most_bytes.max(pool.used_bytes);
        self.enqueue(stream, Work::Allocate(Arc::new(address))).map(|()| address)
    }

    /// Implements `cudaFreeAsync`.
    pub(crate) fn free_in_stream(&mut self, address: u64, stream: u64) -> Result {
        match self.memory.at(address) {
            Some(allocation) if allocation.kind == MemoryKind::Device && allocation.addresses.start == address => {
                self.enqueue(stream, Work::Free(address))
            }
            _ => self.free(address, &[MemoryKind::Managed]),
        }
    }
}
