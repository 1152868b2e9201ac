//! How marks move with the bits that loads, stores, matrix routes and shuffles move. That is the same in every domain.

use lanescope_isa::op::Op;
use lanescope_isa::{Instruction, LANES, Program, Route, Row, Shuffle, Slot, Space};

use super::marks::{Mark, Memory, Registers, Source, Words};
use crate::events::{Meeting, Site, Touch, data_rows};

impl Registers {
    pub(crate) fn set_rows(&mut self, slots: &[Slot], words: &[Mark]) {
        for (&slot, row) in slots.iter().zip(words.chunks(LANES)) {
            row.iter().enumerate().for_each(|(lane, &mark)| self.set(slot, lane, mark));
        }
    }

    fn rows(&self, site: Site, slots: &[Slot]) -> [Mark; 4 * LANES] {
        std::array::from_fn(|i| slots.get(i / LANES).map_or(Mark::NONE, |&slot| self.get(slot, i % LANES, site.pc)))
    }

    pub(super) fn move_matrix(&mut self, site: Site, route: &Route) {
        self.set_rows(&site.instruction.outputs, &routed(route, &self.rows(site, &site.instruction.inputs)));
    }

    /// With `marks_absent`, what a lane gets from one that does not take part is marked.
    pub(super) fn shuffle(&mut self, program: &Program, mode: Shuffle, meeting: &Meeting, marks_absent: bool) {
        let ([_, b, c], members) = (meeting.operands, meeting.members());
        // For each lane: the value that it gives, and what it chooses by.
        let mut given = [[Mark::NONE; 2]; LANES];
        for (pc, lane) in meeting.lanes() {
            let (value, selectors) = program[pc].inputs[1..].split_at(1);
            given[lane] = [self.first(value, lane, pc), self.first(selectors, lane, pc)];
        }
        for (pc, lane) in meeting.lanes() {
            let results = match mode.source(lane, b[lane], c[lane]).unwrap_or(lane) {
                _ if given[lane][1].bits != 0 => [given[lane][1].with_bits(!0), given[lane][1].with_bits(1)],
                source if marks_absent && !members.has(source) => {
                    [Mark::new(!0, pc, Source::AbsentLane(source as u8)), Mark::NONE]
                }
                source => [given[source][0], Mark::NONE],
            };
            program[pc].outputs.iter().zip(results).for_each(|(&slot, mark)| self.set(slot, lane, mark));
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
            let mut words = [Mark::NONE; 4];
            for Part { row, in_row, word, in_word, mask } in parts(op, touch) {
                let mark = match op {
                    Op::Atomic(..) => self
                        .first(data, lane, site.pc)
                        .masked(mask)
                        .map(|cause| cause.with_bits(!0))
                        .unwrap_or_default(),
                    _ => self.get(data[row], lane, site.pc),
                };
                words[word] = words[word].or(mark.with_bits((mark.bits >> in_row & mask) << in_word));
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
                let mark = words[word].with_bits((words[word].bits >> in_word & mask) << in_row);
                self.set(outputs[row], lane, self.get(outputs[row], lane, site.pc).or(mark));
            }
        }
    }
}

impl Memory {
    pub(super) fn words(&self, site: Site, space: Space, address: u32, bytes: usize) -> Words {
        std::array::from_fn(|i| {
            if 4 * i < bytes { self.get(space, address + 4 * i as u32, bytes, site.pc) } else { Mark::NONE }
        })
    }

    pub(super) fn set_words(&mut self, address: u32, bytes: usize, words: Words) {
        (0..bytes.div_ceil(4)).for_each(|i| self.set(address + 4 * i as u32, bytes, words[i]));
    }
}

/// A [`Part`](crate::events::Part), in bits.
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
fn routed(route: &Route, words: &[Mark]) -> [Mark; 4 * LANES] {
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
