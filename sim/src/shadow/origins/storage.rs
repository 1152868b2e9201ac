//! The origins of all registers and memories of one cluster.

use lanescope_isa::op::Op;
use lanescope_isa::{LANES, Lanes, Pc, Program, Slot};

use super::origin::{Marks, Origin, Place};
use super::register::{Field, Register, Source, SourceKind, Table};
use super::shared::Shared;
use super::slab::{LiveSet, Slab};
use super::tensor::Piece;
use crate::shadow::RegisterBytes;

pub(crate) struct Origins<'a> {
    pub(crate) program: &'a Program,
    /// The registers of each warp, one warp after the other.
    registers: Vec<Register>,
    /// For each register, its [version](Self::version). Most instructions need to look at nothing else.
    versions: Vec<u64>,
    last_version: u64,
    pub(crate) shared: Shared,
    /// Tensor memory, as far as it has been written.
    pub(super) tensor: Vec<Piece>,
    /// The local memory of each thread, as far as it has been written.
    pub(super) local: Vec<Vec<Origin>>,
    pub(crate) tables: Slab<Table>,
}

/// Where a lane's value was read in shared memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SharedRead {
    pub(crate) address: u32,
    /// The output of the load that it went to.
    pub(crate) output: usize,
}

/// The indices of the rules' that origins still refer to.
#[derive(Default)]
pub(crate) struct Live {
    pub(crate) computed: LiveSet,
    pub(crate) results: LiveSet,
}

impl<'a> Origins<'a> {
    pub(super) fn new(program: &'a Program, warps: u32) -> Self {
        let count = warps as usize * program.registers.0.len();
        Self {
            program,
            registers: vec![Register::default(); count],
            versions: vec![0; count],
            last_version: 0,
            shared: Shared::default(),
            tensor: Vec::new(),
            local: Vec::new(),
            tables: Slab::default(),
        }
    }

    #[inline(always)]
    fn index(&self, warp: u32, slot: Slot) -> usize {
        warp as usize * self.program.registers.0.len() + slot.0 as usize
    }

    #[inline(always)]
    pub(crate) fn register(&self, warp: u32, slot: Slot) -> &Register {
        &self.registers[self.index(warp, slot)]
    }

    #[inline(always)]
    pub(crate) fn are_empty(&self, warp: u32, slots: &[Slot]) -> bool {
        let mut versions = 0;
        for &slot in slots {
            versions |= self.version(warp, slot);
        }
        versions == 0
    }

    /// A number that is new whenever a register gets origins, and 0 while it has none.
    #[inline(always)]
    pub(crate) fn version(&self, warp: u32, slot: Slot) -> u64 {
        self.versions[self.index(warp, slot)]
    }

    #[inline(always)]
    fn renew(&mut self, index: usize, has_origins: bool) {
        self.last_version += 1;
        self.versions[index] = if has_origins { self.last_version } else { 0 };
    }

    /// Gives some lanes of a register the origins that they have in `register`.
    #[inline(always)]
    pub(crate) fn set(&mut self, warp: u32, slot: Slot, lanes: Lanes, register: Register) {
        let index = self.index(warp, slot);
        let register = if lanes == Lanes::ALL { register } else { self.select(lanes, register, self.registers[index]) };
        self.renew(index, !register.is_empty());
        self.registers[index] = register;
    }

    /// Like [`Self::set`], for a register with one field in its lowest bits.
    #[inline(always)]
    pub(crate) fn set_number(&mut self, warp: u32, slot: Slot, lanes: Lanes, source: Source, width: u8) {
        if lanes != Lanes::ALL {
            return self.set(warp, slot, lanes, Register::of(source, width));
        }
        let index = self.index(warp, slot);
        self.renew(index, !source.is_none());
        self.registers[index].assign(source, width);
    }

    #[inline(always)]
    pub(crate) fn clear(&mut self, warp: u32, slots: &[Slot], lanes: Lanes) {
        for &slot in slots {
            if self.version(warp, slot) != 0 {
                self.set_number(warp, slot, lanes, Source::NONE, 0);
            }
        }
    }

    /// A thread's local memory.
    pub(crate) fn stack(&self, warp: u32, lane: usize) -> &[Origin] {
        self.local.get(warp as usize * LANES + lane).map_or(&[], Vec::as_slice)
    }

    #[inline(always)]
    pub(crate) fn table(&self, source: Source) -> Option<&Table> {
        source.has_table().then(|| &self.tables[source.index])
    }

    /// One lane's origin.
    #[inline(always)]
    pub(crate) fn get(&self, source: Source, lane: usize) -> Origin {
        let origin = match self.table(source) {
            Some(table) => {
                let (entry, skipped) = source.entry(lane);
                table.origins[entry % LANES].skip(skipped)
            }
            None => Origin::new(source.place(lane)),
        };
        origin.marked(source.marks)
    }

    #[inline]
    pub(crate) fn lanes(&self, source: Source) -> [Origin; LANES] {
        let mut origins = [Origin::NONE; LANES];
        let is_indexed = matches!(source.kind, SourceKind::Computed | SourceKind::Result);
        let first = self.get(source, 0);
        for (lane, origin) in origins.iter_mut().enumerate() {
            *origin = if is_indexed { first.of_lane(lane) } else { self.get(source, lane) };
        }
        origins
    }

    /// All marks that any lane has.
    #[inline(always)]
    pub(crate) fn marks(&self, source: Source) -> Marks {
        self.table(source).map_or(source.marks, |table| table.marks | source.marks)
    }

    /// The load that a source's data last came through.
    pub(crate) fn load(&self, source: Source) -> Option<Pc> {
        self.table(source)?.load
    }

    /// Where a source's load has read a lane's value, if that was in shared memory and no lanes have been exchanged since.
    pub(crate) fn shared_read(&self, source: Source, lane: usize) -> Option<SharedRead> {
        let table = self.table(source)?;
        let (entry, skipped) = source.entry(lane);
        let output = table.output + source.part / 32;
        Some(SharedRead { address: table.addresses?[entry] + skipped as u32 / 8, output: output.into() })
    }

    /// If a source's `load` is an `ldmatrix`: the lane that gave it the address of a lane's value.
    pub(crate) fn address_lane(&self, load: Pc, source: Source, lane: usize) -> Option<usize> {
        let Op::LoadMatrix(_, route) = &self.program[load].op else { return None };
        let table = self.table(source)?;
        if source.kind != SourceKind::Table {
            return Some(source.entry(lane).0);
        }
        let half = (usize::from(table.start) + usize::from(source.part)) / 16 % 2;
        Some(route.source(2 * (usize::from(table.output) * LANES + lane) + half) / 8)
    }

    /// The simplest source with a table's origins.
    pub(crate) fn source(&mut self, table: Table) -> Source {
        let first = table.origins[0];
        let is_uniform = || table.origins.iter().all(|&origin| origin == first);
        match first.place() {
            Place::Nowhere if is_uniform() => Source::NONE,
            Place::Lost(why) if is_uniform() => Source::lost(why).marked(first.marks()),
            _ => Source::new(SourceKind::Table, self.tables.insert(table), 0),
        }
    }

    /// The register that is `chosen` in some lanes, and `other` in the rest.
    pub(super) fn select(&mut self, lanes: Lanes, chosen: Register, other: Register) -> Register {
        if lanes == Lanes::ALL || chosen == other {
            return chosen;
        }
        if lanes.is_empty() {
            return other;
        }
        let model = if chosen.is_empty() { other } else { chosen };
        let bits = |field: &Field| (field.start, field.width);
        let fits = |register: &Register| {
            register.is_empty() || register.fields().iter().map(bits).eq(model.fields().iter().map(bits))
        };
        if !fits(&other) {
            let mut bytes = self.bytes(&other);
            let chosen_bytes = self.bytes(&chosen);
            for lane in lanes.iter() {
                bytes[lane] = chosen_bytes[lane];
            }
            let load = self.load(model.fields()[0].source);
            return self.register_of(&bytes, |_, origins| Table::new(origins, load));
        }
        let mut merged = Register::default();
        for (index, &field) in model.fields().iter().enumerate() {
            let source = |register: &Register| register.fields().get(index).map_or(Source::NONE, |field| field.source);
            let mut origins = self.lanes(source(&other));
            for lane in lanes.iter() {
                origins[lane] = self.get(source(&chosen), lane);
            }
            let load = self.load(source(&chosen)).or(self.load(source(&other)));
            merged.add(Field { source: self.source(Table::new(origins, load)), ..field });
        }
        merged.packed_by = model.packed_by;
        merged
    }

    /// The origin of each byte of a register. A byte that is only partly from its origin counts as a narrow number.
    pub(crate) fn bytes(&self, register: &Register) -> RegisterBytes<Origin> {
        let mut bytes = [[Origin::NONE; 4]; LANES];
        for field in register.fields().iter().rev() {
            let origins = self.lanes(field.source);
            for byte in field.start / 8..(field.start + field.width).div_ceil(8) {
                let Some(piece) = field.within(8 * byte, 8) else { continue };
                let skipped = usize::from(piece.start - field.start);
                let is_shared = register.number(8 * byte, 8).1 > piece.width;
                let marks = match piece.width {
                    8 => Marks::NONE,
                    _ if field.width > 8 => Marks::NONE,
                    _ if is_shared => Marks::NUMBER | Marks::NARROW | Marks::PART,
                    _ => Marks::NUMBER | Marks::NARROW,
                };
                for (word, origin) in bytes.iter_mut().zip(origins) {
                    let origin = origin.skip(skipped);
                    word[usize::from(byte)] = if marks == Marks::NONE { origin } else { origin.marked(marks) };
                }
            }
        }
        bytes
    }

    /// The register whose bytes have these origins. `table` makes the table of the field that starts at a byte.
    pub(super) fn register_of(
        &mut self,
        bytes: &RegisterBytes<Origin>,
        table: impl Fn(usize, [Origin; LANES]) -> Table,
    ) -> Register {
        let continues = |byte: usize| bytes.iter().all(|word| word[byte] == word[byte - 1].skip(8));
        let mut register = Register::default();
        let mut start = 0;
        for end in (1..=4).filter(|&end| end == 4 || !continues(end)) {
            let source = self.source(table(start, std::array::from_fn(|lane| bytes[lane][start])));
            register.add(Field { source, start: 8 * start as u8, width: 8 * (end - start) as u8 });
            start = end;
        }
        register
    }

    /// The work that [`Self::collect`] takes besides looking at what is live, in origins.
    pub(crate) fn roots(&self) -> usize {
        let tensor = self.tensor.iter().map(|piece| 2 + piece.bytes().len()).sum::<usize>();
        self.registers.len() + tensor + self.shared.indexed().len() + self.local.iter().map(Vec::len).sum::<usize>()
    }

    /// Frees the tables that nothing refers to, and says which of the rules' indices are still in use. `parts` gives the
    /// sources that a computed value refers to.
    pub(crate) fn collect<'p>(&mut self, parts: impl Fn(u32) -> &'p [Source]) -> Live {
        let mut live = Live::default();
        let mut live_tables = LiveSet::default();
        let fields = self.registers.iter().flat_map(Register::fields);
        let mut open: Vec<Source> = fields.map(|field| field.source).collect();
        open.extend(self.tensor.iter().flat_map(Piece::sources));
        let mut visit = |place: Place, open: &mut Vec<Source>| match place {
            Place::Computed { index, .. } if live.computed.insert(index) => open.extend(parts(index)),
            Place::Result { index, .. } => _ = live.results.insert(index),
            _ => {}
        };
        let tensor = self.tensor.iter().flat_map(Piece::bytes);
        for origin in self.shared.indexed().iter().chain(tensor).chain(self.local.iter().flatten()) {
            visit(origin.place(), &mut open);
        }
        while let Some(source) = open.pop() {
            match self.table(source) {
                Some(table) if live_tables.insert(source.index) && !table.has_only_elements => {
                    for origin in table.origins {
                        visit(origin.place(), &mut open);
                    }
                }
                Some(_) => {}
                None => visit(source.place(0), &mut open),
            }
        }
        self.tables.retain(&live_tables);
        live
    }

    /// On how many of the five bits of a lane's number its origin depends. A value that many lanes share, as they do a
    /// scale, has few.
    pub(crate) fn spread(&self, source: Source) -> usize {
        if !source.has_table() {
            return if source.kind == SourceKind::Lost { 0 } else { 5 };
        }
        let first = self.get(source, 0);
        (0..5).filter(|bit| first.is_none() || self.get(source, 1 << bit).bare() != first.bare()).count()
    }
}
