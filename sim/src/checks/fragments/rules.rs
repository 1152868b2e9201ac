//! The fragment check as rules for origins: it looks at each computation, each `mma` and each store to an output.

use lanescope_isa::{ArithmeticKind, LANES, Mma, Registers};

use super::Fragments;
use super::values::lost;
use crate::events::{DescribedOperand, MemoryAccess, Site};
use crate::memory::slot_of;
use crate::shadow::origins::{Arithmetic, Marks, Origin, OriginRules, Origins, Place, Source};
use crate::shadow::{AccessBytes, Read};

/// Fewer new tables, sums and blends than this are not worth a search for the dead ones.
const COLLECT_AFTER: usize = 2048;

impl OriginRules for Fragments<'_> {
    fn fork(&self) -> Self {
        Self { workspace: self.workspace.clone(), ..Self::new(self.context) }
    }

    fn absorb(&mut self, cluster: Self) {
        self.mmas += cluster.mmas;
        self.samples.absorb(cluster.samples);
        for (key, count) in cluster.unchecked {
            *self.unchecked.entry(key).or_default() += count;
        }
        for (allocation, fit) in cluster.reader.fits {
            fit.add_to(&mut self.reader.fits, allocation);
        }
        self.block_scales.absorb(cluster.block_scales);
        self.rulings.absorb(cluster.rulings);
        self.outputs.absorb(cluster.outputs);
    }

    fn start(&mut self, cluster: u64) -> bool {
        self.cluster = cluster;
        true
    }

    fn finish(&mut self, _: &Origins) {
        self.settle(|_| true);
        self.reader.forget_tiles();
        self.outputs.indexed.extend(std::mem::take(&mut self.sequence_starts).into_keys());
        (self.values, self.descriptors, self.steps, self.open_tiles, self.exchanged) = Default::default();
    }

    #[inline]
    fn tidy(&mut self, origins: &mut Origins) -> bool {
        let count =
            |this: &Self, origins: &Origins| origins.tables.len() + this.values.sums.len() + this.values.blends.len();
        if count(self, origins) > self.collect_at.max(COLLECT_AFTER) {
            let live = origins.collect(|index| &self.values.blends[index]);
            self.settle(|index| !live.results.contains(index));
            self.values.sums.retain(&live.results);
            self.values.blends.retain(&live.computed);
            self.values.totals.clear();
            self.exchanged = Default::default();
            self.reader.forget_recent();
            self.collect_at = 2 * count(self, origins) + origins.roots() / 8;
        }
        true
    }

    #[inline]
    fn combine(&mut self, origins: &mut Origins, step: &Arithmetic) -> Source {
        self.combine_sources(origins, step)
    }

    fn combine_atomically(&mut self, old: Origin, operand: Origin) -> Origin {
        self.combine_origins([old, operand], ArithmeticKind::Add).marked(Marks::ALTERED)
    }

    #[inline]
    fn multiply(&mut self, origins: &mut Origins, site: Site, mma: &Mma, values: &Registers) {
        self.check_product(origins, site, mma, values);
    }

    fn describe(&mut self, origins: &Origins, site: Site, operands: &[Option<DescribedOperand>; 2]) {
        self.see_descriptors(origins, site, operands);
    }

    fn store(
        &mut self,
        origins: &Origins,
        site: Site,
        access: &MemoryAccess,
        bytes: Option<&AccessBytes<Origin>>,
        marks: Marks,
    ) {
        if let Some(bytes) = bytes {
            self.store_results(origins, site, access, bytes, marks);
        }
        self.write_workspace(site, access, bytes);
    }

    fn print(&mut self, origin: Origin) {
        self.rulings.confirm(origin.marks());
    }

    /// An index that is the same in all lanes, and in all accesses to an allocation, is where a sequence starts. It may also
    /// be in the first lane alone, which then begins a tensor copy.
    fn is_gathering(&mut self, origins: &Origins, index: Source, address: Option<u64>) -> bool {
        let origin = origins.get(index, 0).bare();
        let is_in_first_lane = || (1..LANES).all(|lane| origins.get(index, lane).is_none());
        if origins.spread(index) > 0 && !is_in_first_lane()
            || matches!(origin.place(), Place::Lost(..lost::FIRST_INDEX))
        {
            return true;
        }
        let Some(allocation) = address.and_then(slot_of) else { return false };
        let known = self.sequence_starts.entry(allocation).or_insert(origin);
        if *known != origin {
            *known = Origin::NONE;
        }
        known.is_none()
    }

    #[inline]
    fn may_have_stored(&self, read: &Read) -> bool {
        self.workspace
            .as_ref()
            .is_some_and(|workspace| read.global().is_some_and(|address| workspace.may_hold(address)))
    }

    fn read_stored(&mut self, read: &Read, bytes: &mut AccessBytes<Origin>) {
        self.read_workspace(read, bytes);
    }
}
