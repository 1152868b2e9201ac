//! What a cluster would write if global memory held other data, while its addresses and branches stay as they are.
//!
//! A mark is the XOR of the real value and the other one. Each word of global memory has a made-up value that depends on
//! its address, so two writes agree just if they are computed alike from the same elements.

use lanescope_isa::op::Op;
use lanescope_isa::{Compute, Instruction, LANES, Lanes, Mma, Program, Registers, Row, Slot, Space};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::checks::races::conflict::{EqualWrites, Side};
use crate::checks::races::record::CELL_BYTES;
use crate::events::{MemoryAccess, Site, Time, WarpExchange};
use crate::machine::Grid;
use crate::shadow::Read;
use crate::shadow::marks::{LaneWords, Mark, MarkRules, MarkedRegisters, Source};

/// The source of a value that this launch has itself stored in global memory. Such a value is not followed, so nothing
/// is known about results that depend on it.
const UNKNOWN: Source = Source::Numbered(0);

/// The times of the writes that matter, by their clusters.
pub(super) type WatchedWrites = FxHashMap<u64, FxHashSet<Time>>;

pub(super) fn watched_writes(writers: &[Side]) -> WatchedWrites {
    let mut watched_writes = WatchedWrites::default();
    for side in writers {
        watched_writes.entry(side.cluster).or_default().insert(side.time);
    }
    watched_writes
}

pub(super) struct OtherData<'a> {
    grid: &'a Grid<'a>,
    watched_writes: &'a WatchedWrites,
    /// The marks of the bytes that were written, by cluster, time, lane and cell. `None` if the marks are unknown.
    written: FxHashMap<(u64, Time, usize, u64), Option<[u8; CELL_BYTES as usize]>>,
}

/// The made-up value of a word. Both halves are from 0x3c00 to 0x3fff, which is moderate in every floating-point
/// format.
fn made_up_word(word_address: u64) -> u32 {
    let mixed = (word_address ^ word_address >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mixed = (mixed ^ mixed >> 32).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    0x3c00_3c00 | (mixed >> 32) as u32 & 0x03ff_03ff
}

fn is_unknown(mark: &Mark) -> bool {
    mark.bits != 0 && mark.first_read.is_some_and(|first_read| first_read.source == UNKNOWN)
}

impl<'a> OtherData<'a> {
    pub(super) fn new(grid: &'a Grid<'a>, watched_writes: &'a WatchedWrites) -> Self {
        Self { grid, watched_writes, written: FxHashMap::default() }
    }

    pub(super) fn would_differ(&self, pair: &EqualWrites) -> bool {
        let marks = pair
            .sides
            .map(|side| self.written.get(&(side.cluster, side.time, side.lane, pair.cell)).copied().flatten());
        let [Some(a), Some(b)] = marks else { return false };
        (0..a.len()).any(|byte| pair.bytes >> byte & 1 == 1 && a[byte] != b[byte])
    }

    /// Runs an instruction on the real values and on the others, and marks its outputs with the difference.
    fn rerun(
        registers: &mut MarkedRegisters,
        site: Site,
        active: Lanes,
        values: &Registers,
        run: impl Fn(&mut Registers, &[Slot], &[Slot]),
    ) {
        let Instruction { inputs, outputs, .. } = site.instruction;
        let slots: Vec<_> = (0..inputs.len() + outputs.len()).map(|index| Slot(index as u32)).collect();
        let (own_inputs, own_outputs) = slots.split_at(inputs.len());
        let mut real = Registers(inputs.iter().map(|&slot| values[slot]).collect());
        real.0.resize(slots.len(), Row::ZERO);
        let mut other = real.clone();
        for (row, bits) in other.0.iter_mut().zip(inputs.iter().map(|&slot| registers.bits(slot))) {
            *row = Row::from_fn(|lane| row[lane] ^ bits[lane]);
        }
        run(&mut real, own_outputs, own_inputs);
        run(&mut other, own_outputs, own_inputs);
        let unknown_in = |lane| inputs.iter().map(|&slot| registers.get(slot, lane, site.pc)).find(is_unknown);
        let mut unknown: [Option<Mark>; LANES] = std::array::from_fn(unknown_in);
        if site.instruction.op.is_aligned() {
            unknown = [unknown.into_iter().flatten().next(); LANES];
        }
        for (&slot, &own) in outputs.iter().zip(own_outputs) {
            for lane in active.iter() {
                let mark = Mark { bits: real[own][lane] ^ other[own][lane], first_read: None };
                registers.set(slot, lane, unknown[lane].map_or(mark, |unknown| unknown.with_bits(1)));
            }
        }
    }
}

impl MarkRules for OtherData<'_> {
    const MARKS_UNDEFINED: bool = false;

    fn fork(&self) -> Self {
        Self::new(self.grid, self.watched_writes)
    }

    fn absorb(&mut self, cluster: Self) {
        self.written.extend(cluster.written);
    }

    fn start(&mut self, cluster: u64) -> bool {
        self.watched_writes.contains_key(&cluster)
    }

    fn read(&mut self, read: &Read) -> Option<Box<LaneWords>> {
        if read.space != Space::Global || matches!(read.site.instruction.op, Op::Atomic(..)) {
            return None;
        }
        let mut marks = Box::<LaneWords>::default();
        for lane in read.lanes.iter() {
            for (mark, address) in
                marks[lane].iter_mut().zip((read.address(lane)..).step_by(4).take(read.bytes.div_ceil(4)))
            {
                let Some(allocation) = self.grid.global.near(address) else { continue };
                let Some(pair) = self.grid.aligned_u64_at(address) else { continue };
                let real = (pair >> (8 * (address & 4))) as u32;
                let bytes = read.bytes.min(4);
                let kept = u32::MAX >> (32 - 8 * bytes);
                *mark = match self.grid.journal.written_bytes(allocation, address, bytes) {
                    0 => Mark {
                        bits: (real ^ made_up_word(address & !3)) >> (8 * (address % 4)) & kept,
                        first_read: None,
                    },
                    _ => Mark::new(kept, read.site.pc, UNKNOWN),
                };
            }
        }
        Some(marks)
    }

    fn write(&mut self, site: Site, access: &MemoryAccess, marks: Option<&LaneWords>) {
        let time = site.time;
        if !self.watched_writes[&site.cluster].contains(&time) {
            return;
        }
        for lane in access.lanes.iter() {
            let address = access.address(lane);
            let words = marks.map(|marks| marks[lane]).unwrap_or_default();
            let bits = crate::memory::joined(words.map(|mark| mark.bits)) << (8 * (address % CELL_BYTES));
            let known = (!words.iter().any(is_unknown)).then_some(bits.to_le_bytes());
            // A `wmma.store` may write one cell in several parts.
            let entry =
                self.written.entry((site.cluster, time, lane, address - address % CELL_BYTES)).or_insert(Some([0; 16]));
            *entry = entry.zip(known).map(|(old, new)| std::array::from_fn(|byte| old[byte] | new[byte]));
        }
    }

    fn compute(
        &self,
        registers: &mut MarkedRegisters,
        site: Site,
        compute: &Compute,
        [_, active]: [Lanes; 2],
        values: &Registers,
    ) {
        Self::rerun(registers, site, active, values, |rows, outputs, inputs| {
            compute.run(rows, outputs, inputs, Lanes::ALL)
        });
    }

    fn multiply(&self, registers: &mut MarkedRegisters, site: Site, mma: &Mma, values: &Registers) {
        Self::rerun(registers, site, Lanes::ALL, values, |rows, outputs, inputs| mma.run(rows, outputs, inputs));
    }

    fn reduce(&self, registers: &mut MarkedRegisters, program: &Program, exchange: &WarpExchange) {
        let mut other = exchange.operands.map(|row| *row);
        let mut unknown = None;
        for (pc, lane) in exchange.lanes() {
            for (row, &slot) in other.iter_mut().zip(program[pc].operands().data) {
                let mark = registers.get(slot, lane, pc);
                row[lane] ^= mark.bits;
                unknown = unknown.or(is_unknown(&mark).then_some(mark.with_bits(1)));
            }
        }
        let real = exchange.kind.apply(exchange.operands, exchange.members());
        let other = exchange.kind.apply(other.each_ref(), exchange.members());
        for (pc, lane) in exchange.lanes() {
            for (row, &slot) in program[pc].outputs.iter().enumerate() {
                registers.set(
                    slot,
                    lane,
                    unknown.unwrap_or(Mark { bits: real[row][lane] ^ other[row][lane], first_read: None }),
                );
            }
        }
    }
}
