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
    /// How many rows have dirty lanes.
    dirty_rows: usize,
    rows: Vec<Option<Box<MarkedRow>>>,
}

/// The marks of a row's dirty lanes.
#[derive(Clone)]
struct MarkedRow {
    bits: Row,
    first_reads: FirstReads,
}

#[derive(Clone)]
enum FirstReads {
    Common(Option<FirstRead>),
    OfEachLane(Box<[Option<FirstRead>; LANES]>),
}

impl MarkedRegisters {
    pub(crate) fn new(rows: usize) -> Self {
        Self { dirty: vec![Lanes::NONE; rows], dirty_rows: 0, rows: Vec::new() }
    }

    /// The lanes in which any of these rows is marked.
    #[inline(always)]
    pub(crate) fn dirty(&self, slots: &[Slot]) -> Lanes {
        if self.dirty_rows == 0 {
            return Lanes::NONE;
        }
        slots.iter().fold(Lanes::NONE, |lanes, slot| lanes | self.dirty[slot.0 as usize])
    }

    #[inline(always)]
    pub(crate) fn clean(&mut self, slots: &[Slot], lanes: Lanes) {
        if self.dirty_rows == 0 {
            return;
        }
        for slot in slots {
            let dirty = &mut self.dirty[slot.0 as usize];
            self.dirty_rows -= usize::from(!dirty.is_empty() && lanes.covers(*dirty));
            *dirty &= !lanes;
        }
    }

    /// One lane's mark, as the instruction at `pc` reads it.
    pub(crate) fn get(&self, slot: Slot, lane: usize, pc: Pc) -> Mark {
        let Some(row) = self.row(slot).filter(|_| self.dirty(&[slot]).has(lane)) else { return Mark::NONE };
        let first_read = match &row.first_reads {
            FirstReads::Common(first_read) => *first_read,
            FirstReads::OfEachLane(first_reads) => first_reads[lane],
        };
        Mark { bits: row.bits[lane], first_read }.seen(pc, Source::Register)
    }

    fn row(&self, slot: Slot) -> Option<&MarkedRow> {
        self.rows.get(slot.0 as usize)?.as_deref()
    }

    /// What [`Self::first`] gives as the first read in all of these dirty lanes, if that is plainly the same.
    pub(crate) fn common_read(&self, slots: &[Slot], lanes: Lanes, pc: Pc) -> Option<FirstRead> {
        let &slot = slots.iter().find(|&&slot| !(self.dirty(&[slot]) & lanes).is_empty())?;
        match self.row(slot)?.first_reads {
            FirstReads::Common(first_read) if self.dirty(&[slot]).covers(lanes) => {
                Some(first_read.unwrap_or(FirstRead { pc, source: Source::Register }))
            }
            _ => None,
        }
    }

    /// The mark of the first of these rows that has one in the lane.
    pub(crate) fn first(&self, slots: &[Slot], lane: usize, pc: Pc) -> Mark {
        slots.iter().map(|&slot| self.get(slot, lane, pc)).find(|mark| mark.bits != 0).unwrap_or_default()
    }

    pub(crate) fn bits(&self, slot: Slot) -> Row {
        let mut bits = Row::ZERO;
        if let Some(row) = self.row(slot) {
            bits.assign(&row.bits, self.dirty(&[slot]));
        }
        bits
    }

    pub(crate) fn set(&mut self, slot: Slot, lane: usize, mark: Mark) {
        self.clean(&[slot], Lanes::only(lane));
        if mark.bits != 0 {
            self.make_dirty(slot, Lanes::only(lane), mark.first_read)[lane] = mark.bits;
        }
    }

    /// Gives some lanes marks that have their first read in common.
    pub(crate) fn set_lanes(&mut self, slot: Slot, lanes: Lanes, bits: &Row, first_read: Option<FirstRead>) {
        self.clean(&[slot], lanes);
        let marked = lanes & bits.true_lanes();
        if !marked.is_empty() {
            self.make_dirty(slot, marked, first_read).assign(bits, marked);
        }
    }

    /// Gives clean lanes a first read, and returns the row in which they are to get their bits.
    fn make_dirty(&mut self, slot: Slot, lanes: Lanes, first_read: Option<FirstRead>) -> &mut Row {
        self.rows.resize(self.dirty.len(), None);
        let blank = || Box::new(MarkedRow { bits: Row::ZERO, first_reads: FirstReads::Common(None) });
        let row = self.rows[slot.0 as usize].get_or_insert_with(blank);
        let dirty = &mut self.dirty[slot.0 as usize];
        match &mut row.first_reads {
            _ if dirty.is_empty() => row.first_reads = FirstReads::Common(first_read),
            FirstReads::Common(common) if *common == first_read => {}
            FirstReads::Common(common) => {
                let of_lane = |lane| if lanes.has(lane) { first_read } else { *common };
                row.first_reads = FirstReads::OfEachLane(Box::new(std::array::from_fn(of_lane)));
            }
            FirstReads::OfEachLane(first_reads) => lanes.iter().for_each(|lane| first_reads[lane] = first_read),
        }
        self.dirty_rows += usize::from(dirty.is_empty());
        *dirty |= lanes;
        &mut row.bits
    }
}

/// A cluster's shared or tensor memory, or a thread's local memory.
#[derive(Clone, Default)]
pub(crate) struct MarkedMemory {
    bits: Vec<u32>,
    /// The bits of each word beyond the end of `bits`.
    fresh: u32,
    /// The first read of each word that marks have been stored in. The list is empty in most kernels.
    first_reads: Vec<Option<FirstRead>>,
}

/// The word that some bytes lie in, their shift within it, and the mask of their bits before that shift.
fn field(address: u32, bytes: usize) -> (usize, u32, u32) {
    (address as usize / 4, 8 * (address % 4), u32::MAX >> (32 - 8 * bytes.min(4)))
}

impl MarkedMemory {
    pub(crate) fn new(starts_marked: bool) -> Self {
        Self { fresh: if starts_marked { !0 } else { 0 }, ..Self::default() }
    }

    /// Whether the words that these bytes lie in are known to have no marks, at each of the addresses.
    #[inline(always)]
    pub(crate) fn are_clean(&self, addresses: &Row, bytes: usize) -> bool {
        match bytes {
            ..=4 => self.have_clean_words::<1>(addresses),
            5..=8 => self.have_clean_words::<2>(addresses),
            _ => self.have_clean_words::<4>(addresses),
        }
    }

    #[inline(always)]
    fn have_clean_words<const N: usize>(&self, addresses: &Row) -> bool {
        let (all, _) = self.bits.as_chunks::<N>();
        let mut marked = [0; N];
        for address in addresses.0 {
            let words = all.get(address as usize / (4 * N)).copied().unwrap_or([self.fresh; N]);
            marked = std::array::from_fn(|index| marked[index] | words[index]);
        }
        marked == [0; N]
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
