//! How origins are read from memory and written to it. The [shadow driver](crate::shadow) moves them in between.

use lanescope_isa::op::{DataFlow, Packing};
use lanescope_isa::{LANES, Lanes, Route, Slot, Space};

use super::shared::{RUN_BYTES, Writer, grown, read, spell};
use super::{Field, Marks, Origin, OriginDomain, OriginRules, Place, Register, Source, SourceKind, Table};
use crate::events::{CopySource, MemoryAccess, Site};
use crate::memory::region_of;
use crate::shadow::{AccessBytes, Read, RegisterBytes, Stack};

/// What the registers that a load fills get besides the origins of their bytes.
pub(crate) struct Load {
    space: Space,
    marks: Marks,
    /// Each lane's address, if it reads shared memory.
    addresses: [u32; LANES],
    /// If it looks a small code up in a table: that code, whose origin the value takes.
    code: Source,
}

impl Stack<Origin> for Vec<Origin> {
    fn byte(&self, address: u32) -> Origin {
        self.get(address as usize).copied().unwrap_or_default()
    }

    fn set_byte(&mut self, address: u32, byte: Origin) {
        if !byte.is_none() || (address as usize) < self.len() {
            grown(self, address as usize, 1)[0] = byte;
        }
    }

    fn forget_from(&mut self, top: u32) {
        self.truncate(top as usize);
    }
}

impl<R: OriginRules> OriginDomain<'_, R> {
    /// [`Marks::GATHERED`], if loaded data picks what the address in these rows leads to. `global` is one lane's address,
    /// if it is in global memory.
    #[inline(always)]
    pub(super) fn address_marks(&mut self, warp: u32, address: &[Slot], global: Option<u64>) -> Marks {
        if self.origins.are_empty(warp, address) {
            return Marks::NONE;
        }
        let index = address.iter().find_map(|&slot| self.origins.register(warp, slot).fields().first());
        let is_gathered = index.is_some_and(|index| self.rules.is_gathering(&self.origins, index.source, global));
        if is_gathered { Marks::GATHERED } else { Marks::NONE }
    }

    #[inline(always)]
    fn load(&mut self, read: &Read) -> Load {
        let address = read.site.instruction.operands().address;
        let marks = self.address_marks(read.site.warp, address, read.global());
        let mut load = Load { space: read.space, marks, addresses: [0; LANES], code: Source::NONE };
        if read.space == Space::Shared {
            load.addresses = read.short_addresses().0;
        }
        if marks != Marks::NONE && read.bytes <= 4 {
            let (index, bits) = self.origins.register(read.site.warp, address[0]).number(0, 32);
            if bits <= 8 && index.has_table() && self.origins.spread(index) >= 3 {
                let parts = if read.bytes == 4 && bits == 8 { Marks::PART } else { Marks::NONE };
                load.code = index.marked(Marks::NUMBER | Marks::NARROW | Marks::ALTERED | parts);
            }
        }
        load
    }

    pub(super) fn stack_mut(&mut self, warp: u32, lane: usize) -> &mut Vec<Origin> {
        &mut grown(&mut self.origins.local, warp as usize * LANES + lane, 1)[0]
    }

    pub(super) fn read_bytes(&mut self, access: &Read, chunks: &mut AccessBytes<Origin>) -> Option<Load> {
        for lane in access.lanes.iter() {
            let bytes = &mut chunks[lane][..access.bytes];
            match access.space {
                Space::Param => return None,
                Space::Shared => self.origins.shared.read(access.short_address(lane), bytes),
                Space::Local => read(self.origins.stack(access.site.warp, lane), access.short_address(lane), bytes),
                Space::Tensor => self.origins.read_tensor(access.short_address(lane), bytes),
                Space::Global => spell(Origin::at(access.address(lane)), bytes),
                Space::Const | Space::Generic => bytes.fill(Origin::new(Place::Lost(0))),
            }
        }
        if access.space == Space::Global && self.rules.may_have_stored(access) {
            self.rules.read_stored(access, chunks);
        }
        let load = self.load(access);
        let is_blank = |lane: usize| chunks[lane][..access.bytes].iter().all(|origin| origin.is_none());
        (!load.code.is_none() || !access.lanes.iter().all(is_blank)).then_some(load)
    }

    pub(super) fn set_loaded_bytes(
        &mut self,
        site: Site,
        output: usize,
        lanes: Lanes,
        bytes: &RegisterBytes<Origin>,
        load: &Load,
    ) {
        let shared_address = |lane: usize, byte: usize| match site.instruction.op.data_flow() {
            DataFlow::Load(_, Packing::Matrices(route)) => {
                let source = route.source_byte(4 * (output * LANES + lane) + byte);
                Some(load.addresses[source / 16] + (source % 16) as u32)
            }
            DataFlow::Load(_, Packing::Elements(access)) => {
                Some(load.addresses[lane].wrapping_add((output * access.row_bytes() + byte) as u32))
            }
            _ => None,
        };
        let register = self.origins.register_of(bytes, |byte, origins| {
            let mut table = Table::new(origins, (load.space != Space::Local).then_some(site.pc));
            if load.space == Space::Shared && shared_address(0, 0).is_some() {
                table.addresses = Some(std::array::from_fn(|lane| shared_address(lane, byte).unwrap_or(0)));
                table.output = output as u8;
                table.start = 8 * byte as u8;
            }
            table
        });
        let mut register = register.map(|source| source.marked(load.marks));
        if !load.code.is_none() {
            self.consume_register(&register);
            let width = site.instruction.op.access().map_or(4, |access| access.row_bytes());
            register = Register::of(load.code, 8 * width as u8);
        }
        self.origins.set(site.warp, site.instruction.outputs[output], lanes, register);
    }

    /// Writes to shared, tensor or local memory. `None` stands for bytes that come from nowhere.
    pub(super) fn write_bytes(&mut self, site: Site, access: &MemoryAccess, chunks: Option<&AccessBytes<Origin>>) {
        let operands = site.instruction.operands();
        let address = if access.source.is_some() { operands.source } else { operands.address };
        let global = access.source.and_then(|source| Read::of_source(site, access, source).global());
        let marks = self.address_marks(site.warp, address, global);
        for lane in access.lanes.iter() {
            let mut chunk = [Origin::NONE; RUN_BYTES];
            let chunk = &mut chunk[..access.bytes];
            if let Some(chunks) = chunks {
                for (byte, origin) in chunk.iter_mut().zip(&chunks[lane]) {
                    *byte = origin.marked(marks);
                }
            }
            let address = access.short_address(lane);
            if access.space == Space::Shared {
                self.origins.shared.write(Writer::of(site, access, lane), address, chunk);
            } else if access.space == Space::Tensor {
                self.origins.write_tensor(address, chunk);
            } else if chunks.is_some() || (address as usize) < self.origins.stack(site.warp, lane).len() {
                grown(self.stack_mut(site.warp, lane), address as usize, chunk.len()).copy_from_slice(chunk);
            }
        }
    }

    /// Follows the lanes of a copy that each bring one whole run, and gives those.
    pub(super) fn copy_runs(&mut self, site: Site, access: &MemoryAccess, source: &CopySource) -> Lanes {
        let read = Read::of_source(site, access, source);
        let Some(start) =
            read.global().filter(|&start| Origin::at(start).is_raw() && !self.rules.may_have_stored(&read))
        else {
            return Lanes::NONE;
        };
        let marks = self.address_marks(site.warp, site.instruction.operands().source, Some(start));
        let is_whole =
            |lane: usize| (source.bytes[lane] as usize == RUN_BYTES) & (region_of(source.addresses[lane] ^ start) == 0);
        let copied = access.lanes & Lanes::such_that(is_whole);
        let firsts = Origin::at_each(&source.addresses, copied, marks);
        for lane in copied.iter() {
            self.origins.shared.write_run(Writer::of(site, access, lane), access.short_address(lane), firsts[lane]);
        }
        copied
    }

    /// Follows a store of 16 bytes to shared memory that one load has brought, and says whether it is one.
    pub(super) fn store_runs(&mut self, site: Site, access: &MemoryAccess) -> bool {
        let operands = site.instruction.operands();
        if access.space != Space::Shared || access.bytes != RUN_BYTES || operands.data.len() != 4 {
            return false;
        }
        let (first, _) = self.origins.register(site.warp, operands.data[0]).number(0, 32);
        let continues = |(word, &slot): (usize, &Slot)| {
            let source = Source { part: first.part.wrapping_add(32 * word as u8), ..first };
            self.origins.register(site.warp, slot).is_all(source)
        };
        if first.kind != SourceKind::Table || !operands.data.iter().enumerate().all(continues) {
            return false;
        }
        let marks = self.address_marks(site.warp, operands.address, None);
        let firsts = self.origins.lanes(first.marked(marks));
        let are_runs = access.lanes.iter().all(|lane| firsts[lane].is_raw());
        for lane in access.lanes.iter().filter(|_| are_runs) {
            self.origins.shared.write_run(Writer::of(site, access, lane), access.short_address(lane), firsts[lane]);
        }
        are_runs
    }

    /// Follows a load in which each lane's bytes are or were neighbours in global memory, and says whether it is one.
    #[inline]
    pub(super) fn load_runs(&mut self, site: Site, access: &MemoryAccess, packing: Packing) -> bool {
        let read = Read::of(site, access);
        let firsts = match access.space {
            Space::Global if !self.rules.may_have_stored(&read) => {
                Origin::at_each(access.addresses, access.lanes, Marks::NONE)
            }
            Space::Shared => {
                let Some(mut firsts) = self.origins.shared.in_runs(&access.short_addresses()) else { return false };
                (!access.lanes).iter().for_each(|lane| firsts[lane] = Origin::NONE);
                firsts
            }
            _ => return false,
        };
        let load = self.load(&read);
        let mut table = Table::new(firsts, Some(site.pc));
        table.addresses = (access.space == Space::Shared).then_some(load.addresses);
        match packing {
            Packing::Elements(elements) if load.code.is_none() => {
                let index = self.origins.tables.insert(table);
                let width = 8 * elements.row_bytes();
                for (output, &slot) in site.instruction.outputs.iter().enumerate() {
                    let is_loaded = output * width < 8 * access.bytes;
                    let source = Source::new(SourceKind::Table, index, output * width).marked(load.marks);
                    let register = if is_loaded { Register::of(source, width as u8) } else { Register::default() };
                    // The table has no origins in the other lanes, so an empty register needs no merging.
                    let lanes = if self.origins.are_empty(site.warp, &[slot]) { Lanes::ALL } else { access.lanes };
                    self.origins.set(site.warp, slot, lanes, register);
                }
                true
            }
            Packing::Matrices(route) if access.lanes.covers(route.address_lanes()) => {
                self.set_matrices(site, route, table, load.marks);
                true
            }
            _ => false,
        }
    }

    #[inline]
    fn set_matrices(&mut self, site: Site, route: &Route, table: Table, marks: Marks) {
        let index = self.origins.tables.insert(table);
        for (output, &slot) in site.instruction.outputs.iter().enumerate() {
            let source = |kind, start: usize| Source::new(kind, index, 32 * output + start).marked(marks);
            if route.transposes() {
                let mut halves = Register::of(source(SourceKind::TransposedMatrix, 0), 16);
                halves.add(Field { source: source(SourceKind::TransposedMatrix, 16), start: 16, width: 16 });
                self.origins.set(site.warp, slot, Lanes::ALL, halves);
            } else {
                self.origins.set_number(site.warp, slot, Lanes::ALL, source(SourceKind::Matrix, 0), 32);
            }
        }
    }
}
