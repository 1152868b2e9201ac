//! How garbage moves through each kind of instruction.

use lanescope_isa::op::Op;
use lanescope_isa::{Compute, Exchange, Instruction, LANES, Lanes, Mma, Program, Route, Row, Slot, Space};

use super::store::{Garbage, Memory, Registers};
use crate::observer::{Meeting, Site, Touch, data_rows};

/// A lane's bytes in memory, as up to four words.
pub(super) type Words = [Garbage; 4];

impl Registers {
    /// `lanes` have come to it, and it runs in the `active` ones.
    pub(super) fn compute(
        &mut self,
        site: Site,
        compute: &Compute,
        lanes: Lanes,
        active: Lanes,
        values: &lanescope_isa::Registers,
    ) {
        let Instruction { inputs, outputs, guard, .. } = site.instruction;
        let results =
            compute.unknown_bits(values, inputs, &inputs.iter().map(|&slot| self.bits(slot)).collect::<Vec<_>>());
        for lane in lanes.iter() {
            let undecided = guard.and_then(|(slot, _)| self.get(slot, lane, site.pc).masked(1));
            let cause = self.first(inputs, lane, site.pc);
            for (&slot, bits) in outputs.iter().zip(&results).filter(|_| active.has(lane) || undecided.is_some()) {
                self.set(slot, lane, undecided.map_or(cause.with_bits(bits[lane]), |guard| guard.with_bits(!0)));
            }
        }
    }

    pub(super) fn mma(&mut self, site: Site, mma: &Mma) {
        let (Instruction { inputs, outputs, .. }, mut results) = (site.instruction, [[Garbage::NONE; LANES]; 8]);
        mma.dependents(
            |field| self.get(inputs[field.row], field.lane, site.pc).masked(field.mask),
            |field, cause| {
                results[field.row][field.lane] = results[field.row][field.lane].or(cause.with_bits(field.mask))
            },
        );
        self.set_rows(outputs, results.as_flattened());
    }

    fn set_rows(&mut self, slots: &[Slot], words: &[Garbage]) {
        for (&slot, row) in slots.iter().zip(words.chunks(LANES)) {
            row.iter().enumerate().for_each(|(lane, &garbage)| self.set(slot, lane, garbage));
        }
    }

    fn rows(&self, site: Site, slots: &[Slot]) -> [Garbage; 4 * LANES] {
        std::array::from_fn(|i| slots.get(i / LANES).map_or(Garbage::NONE, |&slot| self.get(slot, i % LANES, site.pc)))
    }

    pub(super) fn move_matrix(&mut self, site: Site, route: &Route) {
        self.set_rows(&site.instruction.outputs, &routed(route, &self.rows(site, &site.instruction.inputs)));
    }

    pub(super) fn exchange(
        &mut self,
        program: &Program,
        &Meeting { exchange, places, selectors: [b, c], .. }: &Meeting,
    ) {
        // For each lane: the value that it gives, and what it chooses by.
        let mut given = [[Garbage::NONE; 2]; LANES];
        for (pc, lane) in places.iter().flat_map(|&(pc, lanes)| lanes.iter().map(move |lane| (pc, lane))) {
            let operands = &program[pc].inputs[1..];
            if !self.dirty(operands).has(lane) {
                continue;
            }
            let (value, selectors) =
                operands.split_at(if matches!(exchange, Exchange::Shuffle(_)) { 1 } else { operands.len() });
            given[lane] = [self.first(value, lane, pc), self.first(selectors, lane, pc)];
        }
        let relevant = if matches!(exchange, Exchange::Vote(_)) { 1 } else { !0 };
        let any = given.iter().find_map(|[value, _]| value.masked(relevant)).map(|cause| cause.with_bits(!0));
        for (pc, lane) in places.iter().flat_map(|&(pc, lanes)| lanes.iter().map(move |lane| (pc, lane))) {
            let results = match exchange {
                Exchange::Shuffle(_) if given[lane][1].bits != 0 => [given[lane][1].with_bits(!0); 2],
                Exchange::Shuffle(mode) => {
                    [given[mode.source(lane, b[lane], c[lane]).unwrap_or(lane)][0], Garbage::NONE]
                }
                _ => [any.unwrap_or_default(); 2],
            };
            program[pc].outputs.iter().zip(results).for_each(|(&slot, garbage)| self.set(slot, lane, garbage));
        }
    }

    /// What each lane of a store, an atomic, an `stmatrix` or a `wmma.store` writes.
    pub(super) fn stored(&self, site: Site, touch: &Touch) -> [Words; LANES] {
        let (op, data) = (&site.instruction.op, data_rows(site.instruction));
        if let Op::StoreMatrix(_, route) = op {
            let words = routed(route, &self.rows(site, data));
            return std::array::from_fn(|lane| words.as_chunks().0[lane]);
        }
        std::array::from_fn(|lane| {
            let mut words = [Garbage::NONE; 4];
            for Part { row, in_row, word, in_word, mask } in parts(op, touch) {
                let garbage = match op {
                    Op::Atomic(..) => self
                        .first(data, lane, site.pc)
                        .masked(mask)
                        .map(|cause| cause.with_bits(!0))
                        .unwrap_or_default(),
                    _ => self.get(data[row], lane, site.pc),
                };
                words[word] = words[word].or(garbage.with_bits((garbage.bits >> in_row & mask) << in_word));
            }
            words
        })
    }

    /// Gives the outputs of a load, an atomic, an `ldmatrix` or a `wmma.load` what each lane has read.
    pub(super) fn load(&mut self, site: Site, touch: &Touch, read: impl Fn(usize) -> Words) {
        let Instruction { op, outputs, .. } = site.instruction;
        if let Op::LoadMatrix(_, route) = op {
            let rows: [Words; LANES] =
                std::array::from_fn(|lane| if touch.lanes.has(lane) { read(lane) } else { Words::default() });
            return self.set_rows(outputs, &routed(route, rows.as_flattened()));
        }
        for lane in touch.lanes.iter() {
            let words = read(lane);
            for Part { row, in_row, word, in_word, mask } in parts(op, touch).filter(|part| part.row < outputs.len()) {
                let garbage = words[word].with_bits((words[word].bits >> in_word & mask) << in_row);
                self.set(outputs[row], lane, self.get(outputs[row], lane, site.pc).or(garbage));
            }
        }
    }
}

impl Memory {
    pub(super) fn words(&self, site: Site, space: Space, address: u32, bytes: usize) -> Words {
        std::array::from_fn(|i| {
            if 4 * i < bytes { self.get(space, address + 4 * i as u32, bytes, site.pc) } else { Garbage::NONE }
        })
    }

    pub(super) fn set_words(&mut self, address: u32, bytes: usize, words: Words) {
        (0..bytes.div_ceil(4)).for_each(|i| self.set(address + 4 * i as u32, bytes, words[i]));
    }
}

/// A [`Part`](crate::observer::Part), in bits.
struct Part {
    row: usize,
    in_row: usize,
    word: usize,
    in_word: usize,
    mask: u32,
}

fn parts(op: &Op, touch: &Touch) -> impl Iterator<Item = Part> {
    touch.parts(op).map(|part| Part {
        row: part.row,
        in_row: 8 * part.in_row,
        word: part.in_memory / 4,
        in_word: 8 * (part.in_memory % 4),
        mask: u32::MAX >> (32 - 8 * part.bytes),
    })
}

/// Sends 128 words along a route, which moves their halves.
fn routed(route: &Route, words: &[Garbage]) -> [Garbage; 4 * LANES] {
    let rows = |value: &dyn Fn(usize) -> u32| {
        let mut rows = [0, 1, 2, 3].map(|row| Row::from_fn(|lane| value(row * LANES + lane)));
        route.apply(&mut rows);
        rows
    };
    let (bits, sources) = (rows(&|i| words[i].bits), rows(&|i| i as u32 * 0x1_0001));
    std::array::from_fn(|i| {
        let (bits, sources) = (bits[i / LANES][i % LANES], sources[i / LANES][i % LANES]);
        words[(if bits & 0xffff != 0 { sources & 0xffff } else { sources >> 16 }) as usize].with_bits(bits)
    })
}
