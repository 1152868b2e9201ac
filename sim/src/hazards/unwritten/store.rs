//! Which bits of registers and memory come from bytes that nothing wrote, and from which read of them.

use lanescope_isa::{LANES, Lanes, Pc, Row, Slot, Space};

/// The words that a memory grows by.
const GROWTH: usize = 64;

/// A read of something unwritten.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Read {
    pub(super) pc: Pc,
    /// Shared or local memory, with the address. `None` is a register.
    pub(super) place: Option<(Space, u32)>,
}

/// The state of 32 bits.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Garbage {
    pub(super) bits: u32,
    /// `None` as long as nothing has read them.
    pub(super) read: Option<Read>,
}

impl Garbage {
    pub(super) const NONE: Self = Self { bits: 0, read: None };
    pub(super) const FRESH: Self = Self { bits: !0, read: None };

    /// As an instruction gets it, which may be the first to look.
    fn seen(self, pc: Pc, place: Option<(Space, u32)>) -> Self {
        Self { read: self.read.or(Some(Read { pc, place })), ..self }
    }

    pub(super) fn masked(self, mask: u32) -> Option<Self> {
        (self.bits & mask != 0).then_some(Self { bits: self.bits & mask, ..self })
    }

    pub(super) fn with_bits(self, bits: u32) -> Self {
        Self { bits, ..self }
    }

    pub(super) fn or(self, other: Self) -> Self {
        Self { bits: self.bits | other.bits, ..if self.bits != 0 { self } else { other } }
    }
}

/// A warp's registers. Nearly all are clean nearly always, and then only `dirty` is looked at.
#[derive(Clone)]
pub(super) struct Registers {
    dirty: Vec<Lanes>,
    rows: Vec<Option<Box<[Garbage; LANES]>>>,
}

impl Registers {
    pub(super) fn new(rows: usize) -> Self {
        Self { dirty: vec![Lanes::NONE; rows], rows: Vec::new() }
    }

    /// The lanes in which any of these rows has garbage.
    #[inline(always)]
    pub(super) fn dirty(&self, slots: &[Slot]) -> Lanes {
        slots.iter().fold(Lanes::NONE, |lanes, slot| lanes | self.dirty[slot.0 as usize])
    }

    #[inline(always)]
    pub(super) fn clean(&mut self, slots: &[Slot], lanes: Lanes) {
        slots.iter().for_each(|slot| self.dirty[slot.0 as usize] &= !lanes);
    }

    /// As the instruction at `pc` reads it.
    pub(super) fn get(&self, slot: Slot, lane: usize, pc: Pc) -> Garbage {
        let row = self.rows.get(slot.0 as usize).and_then(Option::as_ref).filter(|_| self.dirty(&[slot]).has(lane));
        row.map_or(Garbage::NONE, |row| row[lane].seen(pc, None))
    }

    /// The first of these rows that has garbage in the lane.
    pub(super) fn first(&self, slots: &[Slot], lane: usize, pc: Pc) -> Garbage {
        slots.iter().map(|&slot| self.get(slot, lane, pc)).find(|garbage| garbage.bits != 0).unwrap_or_default()
    }

    pub(super) fn bits(&self, slot: Slot) -> Row {
        Row::from_fn(|lane| self.get(slot, lane, Pc(0)).bits)
    }

    pub(super) fn set(&mut self, slot: Slot, lane: usize, garbage: Garbage) {
        self.clean(&[slot], Lanes::only(lane));
        if garbage.bits != 0 {
            if self.rows.is_empty() {
                self.rows = vec![None; self.dirty.len()];
            }
            self.rows[slot.0 as usize].get_or_insert_default()[lane] = garbage;
            self.dirty[slot.0 as usize] |= Lanes::only(lane);
        }
    }
}

/// A block's shared memory or a thread's local memory. What lies beyond the end of `bits` is unwritten.
#[derive(Clone, Default)]
pub(super) struct Memory {
    bits: Vec<u32>,
    /// For words that garbage has been stored in. It is empty in most kernels.
    reads: Vec<Option<Read>>,
}

fn field(address: u32, bytes: usize) -> (usize, u32, u32) {
    (address as usize / 4, 8 * (address % 4), u32::MAX >> (32 - 8 * bytes.min(4)))
}

impl Memory {
    /// Whether the words that these bytes lie in have no garbage.
    #[inline(always)]
    pub(super) fn is_clean(&self, address: u32, bytes: usize) -> bool {
        let words = self.bits.get(address as usize / 4..).unwrap_or_default();
        match bytes {
            ..=4 => words.first() == Some(&0),
            16 => words.first_chunk() == Some(&[0; 4]),
            _ => words.get(..bytes.div_ceil(4)).is_some_and(|words| words.iter().all(|&word| word == 0)),
        }
    }

    /// Up to four bytes within a word, without counting as a read of them.
    pub(super) fn peek(&self, address: u32, bytes: usize) -> Garbage {
        let (word, shift, mask) = field(address, bytes);
        Garbage {
            bits: self.bits.get(word).map_or(mask, |bits| bits >> shift & mask),
            read: self.reads.get(word).copied().flatten(),
        }
    }

    /// The same, as the instruction at `pc` reads them.
    pub(super) fn get(&self, space: Space, address: u32, bytes: usize, pc: Pc) -> Garbage {
        let garbage = self.peek(address, bytes);
        garbage.seen(pc, Some((space, address + garbage.bits.trailing_zeros() % 32 / 8)))
    }

    pub(super) fn set(&mut self, address: u32, bytes: usize, garbage: Garbage) {
        let (word, shift, mask) = field(address, bytes);
        if word >= self.bits.len() {
            self.bits.resize((word + 1).next_multiple_of(GROWTH), !0);
        }
        self.bits[word] = self.bits[word] & !(mask << shift) | (garbage.bits & mask) << shift;
        if garbage.bits & mask != 0 {
            self.reads.resize(self.reads.len().max(word + 1), None);
            self.reads[word] = garbage.read;
        }
    }

    #[inline(always)]
    pub(super) fn clean(&mut self, address: u32, bytes: usize) {
        match self.bits.get_mut(address as usize / 4..(address as usize + bytes) / 4).filter(|_| bytes >= 4) {
            Some([word]) => *word = 0,
            Some([a, b, c, d]) => [*a, *b, *c, *d] = [0; 4],
            _ => (0..bytes as u32).step_by(4).for_each(|i| self.set(address + i, bytes, Garbage::NONE)),
        }
    }

    /// Makes all from `top` on unwritten.
    pub(super) fn forget(&mut self, top: u32) {
        self.bits.truncate(top as usize / 4);
        self.reads.truncate(top as usize / 4);
    }
}
