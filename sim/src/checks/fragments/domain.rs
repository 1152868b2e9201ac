//! The fragment check as a domain of the shadow: it follows origins, and looks at each `mma` and each store to an output.

use lanescope_isa::op::DataFlow;
use lanescope_isa::{Atomic, Lanes, Mma, Pc, Registers, Route, Slot, Space};

use super::Fragments;
use super::origins::{Bytes, Load, Origin, Origins};
use crate::events::{CopySource, MemoryAccess, Site, WarpExchange};
use crate::shadow::{AccessBytes, Domain, Read, Stack};

impl Domain for Fragments<'_> {
    type Byte = Origin;
    type Load = Load;

    fn fork(&self) -> Self {
        Self::new(self.context)
    }

    fn absorb(&mut self, cluster: Self) {
        self.mmas += cluster.mmas;
        self.samples.absorb(cluster.samples);
        for (key, count) in cluster.unchecked {
            *self.unchecked.entry(key).or_default() += count;
        }
        self.rulings.absorb(cluster.rulings);
        self.outputs.absorb(cluster.outputs, self.context, &mut self.rulings);
    }

    fn start(&mut self, _: u64) -> bool {
        self.origins.start(self.context.grid.cluster_warps());
        true
    }

    fn finish(&mut self) {
        self.settle(|_| true);
        self.origins = Origins::new(self.context.grid.program, &self.context.tensor_table);
        (self.recent, self.tiles) = Default::default();
    }

    #[inline(always)]
    fn shadowed_lanes(&self, warp: u32, slots: &[Slot]) -> Lanes {
        if self.origins.are_nothing(warp, slots) { Lanes::NONE } else { Lanes::ALL }
    }

    fn register(&mut self, warp: u32, slot: Slot, _: Pc) -> Bytes {
        self.origins.bytes(warp, slot)
    }

    #[inline(always)]
    fn clear(&mut self, warp: u32, slots: &[Slot], lanes: Lanes) {
        self.origins.clear(warp, slots, lanes);
    }

    fn read(&mut self, read: &Read, bytes: &mut AccessBytes<Origin>) -> Option<Load> {
        self.origins.read(read, bytes)
    }

    fn write(&mut self, site: Site, access: &MemoryAccess, bytes: Option<&AccessBytes<Origin>>) {
        match (access.space, bytes) {
            (Space::Global, Some(bytes)) => self.store(site, access, bytes),
            (Space::Global, None) => {}
            _ => self.origins.write(site, access, bytes),
        }
    }

    fn stack(&mut self, warp: u32, lane: usize) -> &mut impl Stack<Origin> {
        self.origins.stack_mut(warp, lane)
    }

    fn set_loaded(&mut self, site: Site, output: usize, lanes: Lanes, bytes: &Bytes, load: &Load) {
        self.origins.set_loaded(site, output, lanes, bytes, load);
    }

    fn set_permuted(&mut self, site: Site, bytes: &Bytes) {
        self.origins.set_permuted(site, bytes);
    }

    fn set_shuffled(&mut self, site: Site, exchange: &WarpExchange, bytes: &Bytes) {
        self.origins.set_shuffled(site.warp, exchange, bytes);
    }

    #[inline(always)]
    fn issue(&mut self, site: Site, _: Lanes, active: Lanes, values: &Registers) {
        if let DataFlow::Compute(compute) = site.instruction.op.data_flow()
            && !active.is_empty()
        {
            self.origins.compute(site, compute, active, values);
        }
    }

    #[inline]
    fn multiply(&mut self, site: Site, mma: &Mma, values: &Registers) {
        self.check_product(site, mma, values);
    }

    fn reduce(&mut self, site: Site, exchange: &WarpExchange) {
        self.origins.reduce(site.warp, exchange);
    }

    /// In global memory only the operand matters, since it is what goes to the output.
    fn modify(
        &mut self,
        _: Site,
        access: &MemoryAccess,
        atomic: Atomic,
        old: Option<&AccessBytes<Origin>>,
        operand: &mut AccessBytes<Origin>,
    ) {
        if let Some(old) = old.filter(|_| access.space == Space::Shared && !atomic.replaces()) {
            self.origins.add_old(access, old, operand);
        }
    }

    fn print(&mut self, site: Site, lane: usize) {
        for origin in self.origins.stack(site.warp, lane) {
            self.rulings.confirm(origin.marks());
        }
    }

    #[inline]
    fn load_matrices_at_once(&mut self, site: Site, access: &MemoryAccess, route: &Route) -> bool {
        self.origins.load_runs(site, access, route)
    }

    #[inline]
    fn copy_at_once(&mut self, site: Site, access: &MemoryAccess, source: &CopySource) -> Lanes {
        self.origins.copy_runs(site, access, source)
    }
}
