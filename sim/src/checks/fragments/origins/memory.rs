//! How origins are read from memory and written to it. The [shadow driver](crate::shadow) moves them in between.

use std::sync::Arc;

use lanescope_isa::{ArithmeticKind, LANES, Lanes, Route, Row, Slot, Space};

use super::register::Runs;
use super::shared::{RUN_BYTES, Writer, read, room};
use super::{Bytes, Cells, Content, LastLoad, Loss, Marks, Origin, Origins, RegisterOrigins};
use crate::events::{CopySource, MemoryAccess, Site};
use crate::shadow::{AccessBytes, Read, Stack};

/// What the registers that a load fills get besides the origins of their bytes.
pub(crate) struct Load {
    via: Option<LastLoad>,
    marks: Marks,
}

impl Stack<Origin> for Vec<Origin> {
    fn byte(&self, address: u32) -> Origin {
        self.get(address as usize).copied().unwrap_or_default()
    }

    fn set_byte(&mut self, address: u32, byte: Origin) {
        if !byte.is_none() || (address as usize) < self.len() {
            room(self, address as usize, 1)[0] = byte;
        }
    }

    fn forget_from(&mut self, top: u32) {
        self.truncate(top as usize);
    }
}

impl Origins<'_> {
    /// [`Marks::GATHERED`], if loaded data has gone into the address in these rows.
    pub(crate) fn address_marks(&self, warp: u32, address: &[Slot]) -> Marks {
        if self.are_nothing(warp, address) { Marks::NONE } else { Marks::GATHERED }
    }

    fn load(&self, read: &Read) -> Load {
        let shared = (read.space == Space::Shared).then(|| {
            let Row(addresses) = Row::from_fn(|lane| read.short_address(lane));
            (addresses, self.shared.writer(addresses[read.lanes.first().unwrap_or(0)]).map(|writer| writer.pc))
        });
        Load {
            via: (read.space != Space::Local).then_some(LastLoad { pc: read.site.pc, register: None, shared }),
            marks: self.address_marks(read.site.warp, read.site.instruction.operands().address),
        }
    }

    pub(crate) fn stack_mut(&mut self, warp: u32, lane: usize) -> &mut Vec<Origin> {
        let thread = warp as usize * LANES + lane;
        self.local.resize(self.local.len().max(thread + 1), Vec::new());
        &mut self.local[thread]
    }

    pub(crate) fn read(&self, access: &Read, chunks: &mut AccessBytes<Origin>) -> Option<Load> {
        for lane in access.lanes.iter() {
            let bytes = &mut chunks[lane][..access.bytes];
            match access.space {
                Space::Param => return None,
                Space::Shared => self.shared.read(access.short_address(lane), bytes),
                Space::Local => read(self.stack(access.site.warp, lane), access.short_address(lane), bytes),
                Space::Global => self.tensor_table.read(access.address(lane), bytes),
                Space::Const | Space::Generic => bytes.fill(Origin::lost(0, Loss::Unnamed)),
            }
        }
        let is_blank = |lane: usize| chunks[lane][..access.bytes].iter().all(|origin| origin.is_none());
        (access.space != Space::Local || !access.lanes.iter().all(is_blank)).then(|| self.load(access))
    }

    pub(crate) fn set_loaded(&mut self, site: Site, output: usize, lanes: Lanes, bytes: &Bytes, load: &Load) {
        let held = RegisterOrigins::of(Cells::new(*bytes, load.via.map(|via| via.output(output))));
        self.set(site.warp, site.instruction.outputs[output], lanes, RegisterOrigins { marks: load.marks, ..held });
    }

    /// Writes to shared or local memory. `None` stands for bytes that come from nowhere.
    pub(crate) fn write(&mut self, site: Site, access: &MemoryAccess, chunks: Option<&AccessBytes<Origin>>) {
        let operands = site.instruction.operands();
        let marks =
            self.address_marks(site.warp, if access.source.is_some() { operands.source } else { operands.address });
        for lane in access.lanes.iter() {
            let mut chunk = [Origin::NONE; 16];
            let chunk = &mut chunk[..access.bytes];
            if let Some(chunks) = chunks {
                chunk.iter_mut().zip(&chunks[lane]).for_each(|(byte, origin)| *byte = origin.marked(marks));
            }
            let address = access.short_address(lane);
            if access.space == Space::Shared {
                self.shared.write(Writer::at(site, lane), address, chunk);
            } else if chunks.is_some() || (address as usize) < self.stack(site.warp, lane).len() {
                room(self.stack_mut(site.warp, lane), address as usize, chunk.len()).copy_from_slice(chunk);
            }
        }
    }

    /// Turns the operand of an atomic that keeps some of the old value into a sum of the two.
    pub(crate) fn add_old(
        &mut self,
        access: &MemoryAccess,
        old: &AccessBytes<Origin>,
        operand: &mut AccessBytes<Origin>,
    ) {
        for lane in access.lanes.iter() {
            for (new, &old) in operand[lane][..access.bytes].iter_mut().zip(&old[lane]) {
                *new = self.combine(old, *new, ArithmeticKind::Sum);
            }
        }
    }

    /// Follows the lanes of a copy that each bring one whole run, and gives those.
    pub(crate) fn copy_runs(&mut self, site: Site, access: &MemoryAccess, source: &CopySource) -> Lanes {
        let marks = self.address_marks(site.warp, site.instruction.operands().source);
        let mut copied = Lanes::NONE;
        for lane in access.lanes.iter().filter(|&lane| source.bytes[lane] as usize == RUN_BYTES) {
            if let Some(run) = self.tensor_table.run_at(source.addresses[lane], RUN_BYTES) {
                self.shared.write_run(Writer::at(site, lane), access.short_address(lane), run.marked(marks));
                copied |= Lanes::only(lane);
            }
        }
        copied
    }

    /// Follows an `ldmatrix` whose rows are all runs of one tensor, and says whether they are.
    pub(crate) fn load_runs(&mut self, site: Site, access: &MemoryAccess, route: &Route) -> bool {
        let outputs = &site.instruction.outputs;
        let mut firsts = [Origin::NONE; LANES];
        let mut differences = 0;
        for lane in 0..8 * outputs.len() {
            firsts[lane] = self.shared.run(access.short_address(lane));
            differences |= firsts[lane].0 ^ firsts[0].0;
        }
        if firsts[0].is_none() || Origin(differences).class() != 0 {
            return false;
        }
        let Load { via: Some(via), marks } = self.load(&Read::of(site, access)) else { return false };
        let shift = self.tensor_table.infos[firsts[0].family()].shift();
        let runs = Arc::new(Runs { firsts, shift, is_transposed: route.transposes(), via });
        for (register, &slot) in outputs.iter().enumerate() {
            self.set(
                site.warp,
                slot,
                Lanes::ALL,
                RegisterOrigins { content: Content::Runs(runs.clone(), register), marks },
            );
        }
        true
    }

    /// Sets the output of a `movmatrix`.
    pub(crate) fn set_permuted(&mut self, site: Site, bytes: &Bytes) {
        let via = self.held(site.warp, site.instruction.operands().data[0]).via().map(LastLoad::worked_on);
        self.set(site.warp, site.instruction.outputs[0], Lanes::ALL, RegisterOrigins::of(Cells::new(*bytes, via)));
    }
}
