//! How origins move between registers and memory.

use std::sync::Arc;

use lanescope_isa::op::Op;
use lanescope_isa::{Instruction, LANES, Lanes, Mix, Route, Row, Slot, Space};

use super::held::{NO_BYTES, Runs};
use super::shared::{RUN_BYTES, Writer, read, room};
use super::{Bytes, Cells, Content, Held, Loss, Marks, Origin, Origins, Via};
use crate::events::{Site, StackChange, Touch, data_rows};

/// What one lane moves at most.
pub(crate) type Chunk = [Origin; 16];
const NO_CHUNKS: [Chunk; LANES] = [[Origin::NONE; 16]; LANES];

/// One side of a [`Route`].
type Halves = [[Origin; 2]; 256];

/// One register's worth of a route's destination side.
#[inline(always)]
fn routed(route: &Route, from: &Halves, register: usize) -> Bytes {
    let halves: [_; 2 * LANES] = std::array::from_fn(|i| from[route.source(2 * LANES * register + i) % 256]);
    bytemuck::cast(halves)
}

/// A register after the route of a `movmatrix`.
pub(crate) fn permuted(route: &Route, bytes: &Bytes) -> Bytes {
    routed(route, bytemuck::cast_ref(&[*bytes; 4]), 0)
}

impl Origins<'_> {
    /// Any access but a store to global memory, which leaves nothing to follow.
    pub(crate) fn access(&mut self, site: Site, touch: &Touch) {
        let Instruction { op, outputs, .. } = site.instruction;
        match (op, touch.space) {
            (Op::CopyAsync(_), _) => self.copy(site, touch),
            (Op::LoadMatrix(_, route), _) => self.load_matrix(site, touch, route),
            (_, Space::Param) => self.clear(site.warp, outputs, touch.lanes),
            (_, Space::Shared | Space::Local) if touch.writes => self.store(site, touch),
            _ if outputs.is_empty() => {}
            _ => self.load(site, touch),
        }
    }

    /// [`Marks::GATHERED`], if loaded data has gone into the address in these rows.
    pub(crate) fn steering(&self, warp: u32, address: &[Slot]) -> Marks {
        if self.are_nothing(warp, &address[..2]) { Marks::NONE } else { Marks::GATHERED }
    }

    fn via(&self, site: Site, touch: &Touch) -> Via {
        let shared = (touch.space == Space::Shared).then(|| {
            let Row(addresses) = Row::from_fn(|lane| touch.addresses[lane] as u32);
            (addresses, self.shared.writer(addresses[touch.lanes.first().unwrap_or(0)]).map(|writer| writer.pc))
        });
        Via { pc: site.pc, register: None, shared }
    }

    fn local_memory(&mut self, warp: u32, lane: usize) -> &mut Vec<Origin> {
        let thread = warp as usize * LANES + lane;
        self.local.resize(self.local.len().max(thread + 1), Vec::new());
        &mut self.local[thread]
    }

    fn copy(&mut self, site: Site, touch: &Touch) {
        let (tensor_table, marks) = (self.tensor_table, self.steering(site.warp, &site.instruction.inputs[2..]));
        let Some(from) = touch.source else { return };
        for lane in touch.lanes.iter() {
            let (source, bytes) = (from.addresses[lane], from.bytes[lane] as usize);
            let (writer, address) = (Writer::at(site, lane), touch.addresses[lane] as u32);
            if let Some(run) = tensor_table.run_at(source, bytes).filter(|_| bytes == RUN_BYTES) {
                self.shared.write_run(writer, address, run.marked(marks));
                continue;
            }
            let mut chunk = [Origin::NONE; RUN_BYTES];
            tensor_table.read(source, &mut chunk[..bytes]);
            self.shared.write(writer, address, &chunk.map(|origin| origin.marked(marks))[..touch.bytes]);
        }
    }

    fn load_matrix(&mut self, site: Site, touch: &Touch, route: &Route) {
        let (via, marks) = (self.via(site, touch), self.steering(site.warp, &site.instruction.inputs));
        let outputs = site.instruction.outputs.iter().copied().enumerate();
        let (mut firsts, mut differences) = ([Origin::NONE; LANES], 0);
        for lane in 0..8 * outputs.len() {
            firsts[lane] = self.shared.run(touch.addresses[lane] as u32);
            differences |= firsts[lane].0 ^ firsts[0].0;
        }
        if !firsts[0].is_none() && Origin(differences).class() == 0 {
            let shift = self.tensor_table.infos[firsts[0].family()].shift();
            let runs = Arc::new(Runs { firsts, shift, is_transposed: route.transposes(), via });
            for (register, slot) in outputs {
                self.set(site.warp, slot, Lanes::ALL, Held { content: Content::Runs(runs.clone(), register), marks });
            }
            return;
        }
        let mut rows = NO_CHUNKS;
        touch.lanes.iter().for_each(|lane| self.shared.read(touch.addresses[lane] as u32, &mut rows[lane]));
        for (register, slot) in outputs {
            let cells = Cells::new(routed(route, bytemuck::cast_ref(&rows), register), Some(via.output(register)));
            self.set(site.warp, slot, Lanes::ALL, Held { marks, ..Held::of(cells) });
        }
    }

    pub(crate) fn move_matrix(&mut self, site: Site, route: &Route) {
        let Instruction { inputs, outputs, .. } = site.instruction;
        let via = self.held(site.warp, inputs[0]).via().map(Via::worked_on);
        let moved = permuted(route, &self.bytes(site.warp, inputs[0]));
        self.set(site.warp, outputs[0], Lanes::ALL, Held::of(Cells::new(moved, via)));
    }

    fn load(&mut self, site: Site, touch: &Touch) {
        let Instruction { op, inputs, outputs, .. } = site.instruction;
        if touch.space == Space::Local && touch.position == 0 && self.are_nothing(site.warp, outputs) {
            let is_plain = |lane: usize| {
                let from = self.stack(site.warp, lane).iter().skip(touch.addresses[lane] as u32 as usize);
                from.take(touch.bytes).all(|origin| origin.is_none())
            };
            if touch.lanes.iter().all(is_plain) {
                return;
            }
        }
        let (mut chunks, via, marks) = (NO_CHUNKS, self.via(site, touch), self.steering(site.warp, inputs));
        for lane in touch.lanes.iter() {
            let (address, bytes) = (touch.addresses[lane], &mut chunks[lane][..touch.bytes]);
            match touch.space {
                Space::Shared => self.shared.read(address as u32, bytes),
                Space::Local => read(self.stack(site.warp, lane), address as u32, bytes),
                Space::Global => self.tensor_table.read(address, bytes),
                _ => bytes.fill(Origin::lost(0, Loss::Unnamed)),
            }
        }
        for part in touch.parts(op).filter(|part| part.row < outputs.len()) {
            let mut bytes = if part.in_row == 0 { NO_BYTES } else { self.bytes(site.warp, outputs[part.row]) };
            for (word, chunk) in bytes.iter_mut().zip(&chunks) {
                match chunk[part.in_memory..].first_chunk().filter(|_| part.bytes == 4) {
                    Some(whole) => *word = *whole,
                    None => word[part.in_row..][..part.bytes].copy_from_slice(&chunk[part.in_memory..][..part.bytes]),
                }
            }
            let via = (touch.space != Space::Local).then_some(via.output(part.row));
            self.set(site.warp, outputs[part.row], touch.lanes, Held { marks, ..Held::of(Cells::new(bytes, via)) });
        }
    }

    /// What each lane of a store, an atomic, an `stmatrix` or a `wmma.store` writes.
    pub(crate) fn stored(&mut self, site: Site, touch: &Touch) -> [Chunk; LANES] {
        let (op, data) = (&site.instruction.op, data_rows(site.instruction));
        if let Op::StoreMatrix(_, route) = op {
            let rows = [0, 1, 2, 3].map(|row| data.get(row).map_or(NO_BYTES, |&slot| self.bytes(site.warp, slot)));
            return bytemuck::cast([0, 1, 2, 3].map(|quarter| routed(route, bytemuck::cast_ref(&rows), quarter)));
        }
        let mut chunks = NO_CHUNKS;
        for part in touch.parts(op) {
            let bytes = data.get(part.row).map_or(NO_BYTES, |&slot| self.bytes(site.warp, slot));
            for (chunk, word) in chunks.iter_mut().zip(&bytes) {
                match chunk[part.in_memory..].first_chunk_mut().filter(|_| part.bytes == 4) {
                    Some(whole) => *whole = *word,
                    None => chunk[part.in_memory..][..part.bytes].copy_from_slice(&word[part.in_row..][..part.bytes]),
                }
            }
        }
        chunks
    }

    fn store(&mut self, site: Site, touch: &Touch) {
        let Instruction { op, inputs, outputs, .. } = site.instruction;
        let address = |lane: usize| touch.addresses[lane] as u32;
        if touch.space == Space::Local && self.are_nothing(site.warp, data_rows(site.instruction)) {
            for lane in touch.lanes.iter() {
                let known = self.local_memory(site.warp, lane).iter_mut().skip(address(lane) as usize);
                known.take(touch.bytes).for_each(|origin| *origin = Origin::NONE);
            }
            return self.clear(site.warp, outputs, touch.lanes);
        }
        let (chunks, marks) = (self.stored(site, touch), self.steering(site.warp, inputs));
        if !outputs.is_empty() {
            self.load(site, touch);
        }
        for lane in touch.lanes.iter() {
            let mut chunk = chunks[lane].map(|origin| origin.marked(marks));
            if let (Op::Atomic(_, atomic), Space::Shared) = (op, touch.space)
                && !atomic.replaces()
            {
                for (byte, new) in (address(lane)..).zip(&mut chunk[..touch.bytes]) {
                    *new = self.combine(self.shared.get(byte), *new, Mix::Sum);
                }
            }
            let chunk = &chunk[..touch.bytes];
            match touch.space {
                Space::Shared => self.shared.write(Writer::at(site, lane), address(lane), chunk),
                _ => {
                    room(self.local_memory(site.warp, lane), address(lane) as usize, chunk.len()).copy_from_slice(chunk)
                }
            }
        }
    }

    pub(crate) fn change_stack(&mut self, warp: u32, lane: usize, change: StackChange) {
        let (functions, memory) = (&self.program.functions, self.local_memory(warp, lane));
        match change {
            StackChange::Grown { top } | StackChange::Entered { top, .. } => memory.truncate(top as usize),
            StackChange::Written { to } => memory.iter_mut().skip(to as usize).take(4).for_each(|o| *o = Origin::NONE),
            StackChange::Copied { from, to, bytes } if (from.min(to) as usize) < memory.len() => {
                let mut copied = vec![Origin::NONE; bytes as usize];
                read(memory, from, &mut copied);
                room(memory, to as usize, copied.len()).copy_from_slice(&copied);
            }
            StackChange::Copied { .. } => {}
            // What they held before the call is not kept.
            StackChange::Restored { function } => {
                let slots = functions[function].slots.clone();
                slots.for_each(|slot| self.clear(warp, &[Slot(slot as u32)], Lanes::only(lane)));
            }
        }
    }
}
