//! The shadows of registers and memory: which of their bits are marked, and why.

use lanescope_isa::{LANES, Lanes, Pc, Row, Slot, Space};

/// The words that a memory grows by.
const GROWTH: usize = 64;

/// The instruction that first read marked bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FirstRead {
    pub(crate) pc: Pc,
    pub(crate) source: Source,
}

/// Where an instruction got marked bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Register,
    Memory(Space, u64),
    /// A shuffle's source lane, which does not take part in it.
    AbsentLane(u8),
    /// A number that means something to the rules.
    Numbered(u32),
}

/// The shadow of 32 bits.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Mark {
    pub(crate) bits: u32,
    /// `None` as long as nothing has read them.
    pub(crate) first_read: Option<FirstRead>,
}

/// The shadow of a lane's bytes in memory, as up to four words.
pub(crate) type Words = [Mark; 4];

impl Mark {
    pub(crate) const NONE: Self = Self { bits: 0, first_read: None };
    pub(crate) const FRESH: Self = Self { bits: !0, first_read: None };

    /// The mark as an instruction gets it, which may be the first to look.
    fn seen(self, pc: Pc, source: Source) -> Self {
        Self { first_read: self.first_read.or(Some(FirstRead { pc, source })), ..self }
    }

    pub(crate) fn new(bits: u32, pc: Pc, source: Source) -> Self {
        Self { bits, first_read: Some(FirstRead { pc, source }) }
    }

    /// Marks whole bytes, which are given as bits.
    pub(crate) fn of_bytes(bytes: u16, pc: Pc, source: Source) -> Words {
        let bits = |word: usize| ((u32::from(bytes >> (4 * word) & 0xf) * 0x20_4081) & 0x101_0101) * 0xff;
        std::array::from_fn(|word| Self::new(bits(word), pc, source))
    }

    /// The marks of its four bytes, lowest first.
    pub(crate) fn bytes(self) -> [Self; 4] {
        self.bits.to_le_bytes().map(|bits| self.with_bits(bits.into()))
    }

    /// The mark of a word, from those of up to four bytes.
    pub(crate) fn joined(bytes: &[Self]) -> Self {
        bytes
            .iter()
            .zip((0..).step_by(8))
            .fold(Self::NONE, |word, (byte, shift)| word.or(byte.with_bits(byte.bits << shift)))
    }

    pub(crate) fn masked(self, mask: u32) -> Option<Self> {
        (self.bits & mask != 0).then_some(Self { bits: self.bits & mask, ..self })
    }

    pub(crate) fn with_bits(self, bits: u32) -> Self {
        Self { bits, ..self }
    }

    pub(crate) fn or(self, other: Self) -> Self {
        Self { bits: self.bits | other.bits, ..if self.bits != 0 { self } else { other } }
    }
}

/// A warp's registers. Nearly all are clean nearly always, and then only `dirty` is looked at.
#[derive(Clone)]
pub(crate) struct MarkedRegisters {
    dirty: Vec<Lanes>,
    rows: Vec<Option<Box<[Mark; LANES]>>>,
}

impl MarkedRegisters {
    pub(crate) fn new(rows: usize) -> Self {
        Self { dirty: vec![Lanes::NONE; rows], rows: Vec::new() }
    }

    /// The lanes in which any of these rows is marked.
    #[inline(always)]
    pub(crate) fn dirty(&self, slots: &[Slot]) -> Lanes {
        slots.iter().fold(Lanes::NONE, |lanes, slot| lanes | self.dirty[slot.0 as usize])
    }

    #[inline(always)]
    pub(crate) fn clean(&mut self, slots: &[Slot], lanes: Lanes) {
        slots.iter().for_each(|slot| self.dirty[slot.0 as usize] &= !lanes);
    }

    /// One lane's mark, as the instruction at `pc` reads it.
    pub(crate) fn get(&self, slot: Slot, lane: usize, pc: Pc) -> Mark {
        let row = self.rows.get(slot.0 as usize).and_then(Option::as_ref).filter(|_| self.dirty(&[slot]).has(lane));
        row.map_or(Mark::NONE, |row| row[lane].seen(pc, Source::Register))
    }

    /// The mark of the first of these rows that has one in the lane.
    pub(crate) fn first(&self, slots: &[Slot], lane: usize, pc: Pc) -> Mark {
        slots.iter().map(|&slot| self.get(slot, lane, pc)).find(|mark| mark.bits != 0).unwrap_or_default()
    }

    pub(crate) fn bits(&self, slot: Slot) -> Row {
        Row::from_fn(|lane| self.get(slot, lane, Pc(0)).bits)
    }

    pub(crate) fn set(&mut self, slot: Slot, lane: usize, mark: Mark) {
        self.clean(&[slot], Lanes::only(lane));
        if mark.bits != 0 {
            if self.rows.is_empty() {
                self.rows = vec![None; self.dirty.len()];
            }
            self.rows[slot.0 as usize].get_or_insert_default()[lane] = mark;
            self.dirty[slot.0 as usize] |= Lanes::only(lane);
        }
    }
}

/// A cluster's shared or tensor memory, or a thread's local memory.
#[derive(Clone, Default)]
pub(crate) struct MarkedMemory {
    bits: Vec<u32>,
    /// The bits of each word beyond the end of `bits`.
    fresh: u32,
    /// The causes of the words that marks have been stored in. It is empty in most kernels.
    first_reads: Vec<Option<FirstRead>>,
}

fn field(address: u32, bytes: usize) -> (usize, u32, u32) {
    (address as usize / 4, 8 * (address % 4), u32::MAX >> (32 - 8 * bytes.min(4)))
}

impl MarkedMemory {
    pub(crate) fn new(starts_marked: bool) -> Self {
        Self { fresh: if starts_marked { !0 } else { 0 }, ..Self::default() }
    }

    /// Whether the words that these bytes lie in are known to have no marks.
    #[inline(always)]
    pub(crate) fn is_clean(&self, address: u32, bytes: usize) -> bool {
        let Some(words) = self.bits.get(address as usize / 4..).filter(|words| !words.is_empty()) else {
            return self.fresh == 0;
        };
        match bytes {
            ..=4 => words[0] == 0,
            8 => words.first_chunk() == Some(&[0; 2]),
            16 => words.first_chunk() == Some(&[0; 4]),
            _ => words.get(..bytes.div_ceil(4)).is_some_and(|words| words.iter().all(|&word| word == 0)),
        }
    }

    /// A mark that has been stored anywhere in it.
    pub(crate) fn any_stored(&self) -> Option<Mark> {
        let mut marks = self.bits.iter().zip(&self.first_reads).map(|(&bits, &first_read)| Mark { bits, first_read });
        marks.find(|mark| mark.bits != 0 && mark.first_read.is_some())
    }

    /// Up to four bytes within a word, without counting as a read of them.
    pub(crate) fn peek(&self, address: u32, bytes: usize) -> Mark {
        let (word, shift, mask) = field(address, bytes);
        Mark {
            bits: self.bits.get(word).unwrap_or(&self.fresh) >> shift & mask,
            first_read: self.first_reads.get(word).copied().flatten(),
        }
    }

    /// Up to four bytes within a word, as the instruction at `pc` reads them.
    pub(crate) fn get(&self, space: Space, address: u32, bytes: usize, pc: Pc) -> Mark {
        let mark = self.peek(address, bytes);
        mark.seen(pc, Source::Memory(space, (address + mark.bits.trailing_zeros() % 32 / 8).into()))
    }

    pub(crate) fn set(&mut self, address: u32, bytes: usize, mark: Mark) {
        let (word, shift, mask) = field(address, bytes);
        if word >= self.bits.len() {
            self.bits.resize((word + 1).next_multiple_of(GROWTH), self.fresh);
        }
        self.bits[word] = self.bits[word] & !(mask << shift) | (mark.bits & mask) << shift;
        if mark.bits & mask != 0 {
            self.first_reads.resize(self.first_reads.len().max(word + 1), None);
            self.first_reads[word] = mark.first_read;
        }
    }

    #[inline(always)]
    pub(crate) fn clean(&mut self, address: u32, bytes: usize) {
        match self.bits.get_mut(address as usize / 4..(address as usize + bytes) / 4).filter(|_| bytes >= 4) {
            Some([word]) => *word = 0,
            Some([a, b]) => [*a, *b] = [0; 2],
            Some([a, b, c, d]) => [*a, *b, *c, *d] = [0; 4],
            _ => (0..bytes as u32).step_by(4).for_each(|i| self.set(address + i, bytes, Mark::NONE)),
        }
    }

    /// Makes all from `top` on fresh again.
    pub(crate) fn forget(&mut self, top: u32) {
        self.bits.truncate(top as usize / 4);
        self.first_reads.truncate(top as usize / 4);
    }
}
