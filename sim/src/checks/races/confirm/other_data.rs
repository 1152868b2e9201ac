//! What a block would write if global memory held other data, while its addresses and branches stay as they are.
//!
//! A mark is the XOR of the real value and the other one. Each word of global memory has a made-up value that depends on
//! its address, so two writes agree just if they are computed alike from the same elements.

use lanescope_isa::op::Op;
use lanescope_isa::{Compute, Instruction, LANES, Lanes, Mma, Program, Row, Slot, Space};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::checks::races::clock::Time;
use crate::checks::races::conflict::{EqualWrites, Party};
use crate::checks::races::record::CELL_BYTES;
use crate::events::{Meeting, Site, Touch};
use crate::machine::Grid;
use crate::shadow::{Domain, LaneWords, Mark, Read, Registers, Source, Values};

/// A value that this launch has stored in global memory is not followed, so nothing is known of what comes of it.
const UNKNOWN: Source = Source::Numbered(0);

/// The times of the writes that matter, by their blocks.
pub(super) type Wanted = FxHashMap<u64, FxHashSet<Time>>;

pub(super) fn wanted(writers: &[Party]) -> Wanted {
    let mut wanted = Wanted::default();
    writers.iter().for_each(|party| _ = wanted.entry(party.block).or_default().insert(party.time));
    wanted
}

pub(super) struct OtherData<'a> {
    grid: &'a Grid<'a>,
    wanted: &'a Wanted,
    /// By the block, the time, the lane and the cell: the mark of each byte. `None` if it is unknown.
    written: FxHashMap<(u64, Time, usize, u64), Option<[u8; CELL_BYTES as usize]>>,
}

/// Both halves lie from 0x3c00 to 0x3fff, which is of moderate size in every floating-point format.
fn made_up(word_address: u64) -> u32 {
    let mixed = (word_address ^ word_address >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mixed = (mixed ^ mixed >> 32).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    0x3c00_3c00 | (mixed >> 32) as u32 & 0x03ff_03ff
}

fn is_unknown(mark: &Mark) -> bool {
    mark.bits != 0 && mark.cause.is_some_and(|cause| cause.source == UNKNOWN)
}

impl<'a> OtherData<'a> {
    pub(super) fn new(grid: &'a Grid<'a>, wanted: &'a Wanted) -> Self {
        Self { grid, wanted, written: FxHashMap::default() }
    }

    pub(super) fn would_differ(&self, pair: &EqualWrites) -> bool {
        let marks =
            pair.parties.map(|it| self.written.get(&(it.block, it.time, it.lane, pair.cell)).copied().flatten());
        let [Some(a), Some(b)] = marks else { return false };
        (0..a.len()).any(|byte| pair.bytes >> byte & 1 == 1 && a[byte] != b[byte])
    }

    /// Runs an instruction on the real values and on the others, and marks its outputs with the difference.
    fn rerun(
        registers: &mut Registers,
        site: Site,
        active: Lanes,
        values: &Values,
        run: impl Fn(&mut Values, &[Slot], &[Slot]),
    ) {
        let Instruction { inputs, outputs, .. } = site.instruction;
        let slots: Vec<_> = (0..inputs.len() + outputs.len()).map(|index| Slot(index as u32)).collect();
        let (own_inputs, own_outputs) = slots.split_at(inputs.len());
        let mut real = lanescope_isa::Registers(inputs.iter().map(|&slot| values[slot]).collect());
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
                let mark = Mark { bits: real[own][lane] ^ other[own][lane], cause: None };
                registers.set(slot, lane, unknown[lane].map_or(mark, |unknown| unknown.with_bits(1)));
            }
        }
    }
}

impl Domain for OtherData<'_> {
    const MARKS_UNDEFINED: bool = false;

    fn fork(&self) -> Self {
        Self::new(self.grid, self.wanted)
    }

    fn absorb(&mut self, block: Self) {
        self.written.extend(block.written);
    }

    fn start(&mut self, block: u64) -> bool {
        self.wanted.contains_key(&block)
    }

    fn read(&mut self, read: &Read) -> Option<Box<LaneWords>> {
        if read.space != Space::Global || matches!(read.site.instruction.op, Op::Atomic(..)) {
            return None;
        }
        let mut marks = Box::<LaneWords>::default();
        for lane in read.lanes.iter() {
            for (mark, address) in
                marks[lane].iter_mut().zip((read.addresses[lane]..).step_by(4).take(read.bytes.div_ceil(4)))
            {
                let (Some(allocation), Some(pair)) = (self.grid.global.near(address), self.grid.word_at(address))
                else {
                    continue;
                };
                let (real, bytes) = ((pair >> (8 * (address & 4))) as u32, read.bytes.min(4));
                let kept = u32::MAX >> (32 - 8 * bytes);
                *mark = match self.grid.journal.written_bytes(allocation, address, bytes) {
                    0 => Mark { bits: (real ^ made_up(address & !3)) >> (8 * (address % 4)) & kept, cause: None },
                    _ => Mark::new(kept, read.site.pc, UNKNOWN),
                };
            }
        }
        Some(marks)
    }

    fn write(&mut self, site: Site, time: u64, touch: &Touch, marks: Option<&LaneWords>) {
        let Some(time) = Time::try_from(time).ok().filter(|time| self.wanted[&site.block].contains(time)) else {
            return;
        };
        for lane in touch.lanes.iter() {
            let address =
                if touch.space == Space::Shared { touch.addresses[lane] & 0xffff_ffff } else { touch.addresses[lane] };
            let words = marks.map(|marks| marks[lane]).unwrap_or_default();
            let bits = crate::memory::joined(words.map(|mark| mark.bits)) << (8 * (address % CELL_BYTES));
            let known = (!words.iter().any(is_unknown)).then_some(bits.to_le_bytes());
            // A `wmma.store` may write one cell in several parts.
            let entry =
                self.written.entry((site.block, time, lane, address - address % CELL_BYTES)).or_insert(Some([0; 16]));
            *entry = entry.zip(known).map(|(old, new)| std::array::from_fn(|byte| old[byte] | new[byte]));
        }
    }

    fn compute(
        &self,
        registers: &mut Registers,
        site: Site,
        compute: &Compute,
        [_, active]: [Lanes; 2],
        values: &Values,
    ) {
        Self::rerun(registers, site, active, values, |rows, outputs, inputs| {
            compute.run(rows, outputs, inputs, Lanes::ALL)
        });
    }

    fn mma(&self, registers: &mut Registers, site: Site, mma: &Mma, values: &Values) {
        Self::rerun(registers, site, Lanes::ALL, values, |rows, outputs, inputs| mma.run(rows, outputs, inputs));
    }

    fn combine(&self, registers: &mut Registers, program: &Program, meeting: &Meeting) {
        let (mut other, mut unknown) = (meeting.operands.map(|row| *row), None);
        for (pc, lane) in meeting.lanes() {
            for (row, &slot) in other.iter_mut().zip(&program[pc].inputs[1..]) {
                let mark = registers.get(slot, lane, pc);
                row[lane] ^= mark.bits;
                unknown = unknown.or(is_unknown(&mark).then_some(mark.with_bits(1)));
            }
        }
        let real = meeting.exchange.apply(meeting.operands, meeting.members());
        let other = meeting.exchange.apply(other.each_ref(), meeting.members());
        for (pc, lane) in meeting.lanes() {
            for (row, &slot) in program[pc].outputs.iter().enumerate() {
                registers.set(
                    slot,
                    lane,
                    unknown.unwrap_or(Mark { bits: real[row][lane] ^ other[row][lane], cause: None }),
                );
            }
        }
    }
}
