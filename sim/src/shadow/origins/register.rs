//! The origins of one register, in all lanes.
//!
//! Nearly every instruction does the same in all lanes. So a register is a few *fields* of bits, each of which refers to
//! a [`Source`] of 32 origins. A shift or a mask then changes the fields, and touches no lane:
//!
//! ```text
//! ld.global.b32 w            bits 0..32 are table 7
//! shr.b32 x, w, 4            bits 0..28 are table 7 from its bit 4 on
//! and.b32 y, x, 0x000f000f   bits 0..4 are table 7 from bit 4 on, and bits 16..20 from bit 20 on
//! ```

use lanescope_isa::{LANES, Pc};

use super::origin::{Marks, Origin, Place};

/// A register with more fields loses the origins of its highest bits.
const MAX_FIELDS: usize = 4;

/// An origin for each lane.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Source {
    pub(crate) kind: SourceKind,
    /// For a table, the bits that are skipped. For a matrix, 32 times the `ldmatrix`'s output plus the bits that are
    /// skipped. For results, which of a lane's values.
    pub(crate) part: u8,
    /// Marks that all its origins have besides their own.
    pub(crate) marks: Marks,
    pub(crate) index: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum SourceKind {
    #[default]
    Nowhere,
    /// A [`Table`] has each lane's origin.
    Table,
    /// A [`Table`] has the origin of each row that an `ldmatrix` has read.
    Matrix,
    /// A [`Table`] has the origin of each row that an `ldmatrix.trans` has read.
    TransposedMatrix,
    /// Each lane has its [`Place::Computed`].
    Computed,
    /// Each lane has one of its [`Place::Result`]s.
    Result,
    /// All lanes have one [`Place::Lost`].
    Lost,
}

#[derive(Clone, Debug)]
pub(crate) struct Table {
    pub(crate) origins: [Origin; LANES],
    /// All marks that any of the origins has.
    pub(crate) marks: Marks,
    /// Whether all origins that come from anywhere are elements.
    pub(crate) has_only_elements: bool,
    /// Whether a shuffle has made it.
    pub(crate) is_shuffled: bool,
    /// The load that the data last came through.
    pub(crate) load: Option<Pc>,
    /// If `load` has made the table from shared memory: where it has read each origin.
    pub(super) addresses: Option<[u32; LANES]>,
    /// Which output of the load it is, unless it serves all of them.
    pub(super) output: u8,
    /// The bit of that output at which it starts.
    pub(super) start: u8,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Field {
    pub(crate) source: Source,
    /// Its lowest bit in the register.
    pub(crate) start: u8,
    pub(crate) width: u8,
}

/// The fields of a register, from the lowest. They do not overlap.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Register {
    fields: [Field; MAX_FIELDS],
    count: u8,
    /// The instruction that has put the fields side by side, unless a load has.
    pub(crate) packed_by: Option<Pc>,
}

impl Source {
    pub(crate) const NONE: Self = Self::new(SourceKind::Nowhere, 0, 0);

    pub(crate) const fn new(kind: SourceKind, index: u32, part: usize) -> Self {
        Self { kind, part: part as u8, marks: Marks::NONE, index }
    }

    pub(crate) const fn lost(why: u32) -> Self {
        Self::new(SourceKind::Lost, why, 0)
    }

    #[inline(always)]
    pub(crate) fn is_none(self) -> bool {
        self.kind == SourceKind::Nowhere
    }

    #[inline(always)]
    pub(crate) fn has_table(self) -> bool {
        matches!(self.kind, SourceKind::Table | SourceKind::Matrix | SourceKind::TransposedMatrix)
    }

    #[inline(always)]
    pub(crate) fn marked(self, marks: Marks) -> Self {
        if self.is_none() { self } else { Self { marks: self.marks | marks, ..self } }
    }

    /// Whether the two are the same but for their marks.
    #[inline(always)]
    pub(crate) fn is_like(self, other: Self) -> bool {
        (self.kind, self.index, self.part) == (other.kind, other.index, other.part)
    }

    /// The source of the bits that lie so many bits higher in the same values.
    #[inline(always)]
    pub(super) fn skip(self, bits: u8) -> Self {
        if self.has_table() && !self.marks.has(Marks::NUMBER) { Self { part: self.part + bits, ..self } } else { self }
    }

    /// The entry of its table that a lane's origin comes from, and the bits that the lane skips there.
    #[inline(always)]
    pub(crate) fn entry(self, lane: usize) -> (usize, usize) {
        let part = usize::from(self.part);
        let first_row = part / 32 * 8;
        match self.kind {
            SourceKind::Matrix => (first_row + lane / 4, lane % 4 * 32 + part % 32),
            SourceKind::TransposedMatrix => (first_row + lane % 4 * 2 + part / 16 % 2, lane / 4 * 16 + part % 16),
            _ => (lane, part),
        }
    }

    /// A lane's origin, if the source has no table.
    #[inline(always)]
    pub(super) fn place(self, lane: usize) -> Place {
        match self.kind {
            SourceKind::Computed => Place::Computed { index: self.index, lane },
            SourceKind::Result => Place::Result { index: self.index, lane, value: self.part.into() },
            SourceKind::Lost => Place::Lost(self.index),
            _ => Place::Nowhere,
        }
    }
}

impl Table {
    #[inline(always)]
    pub(crate) fn new(origins: [Origin; LANES], load: Option<Pc>) -> Self {
        let (marks, has_only_elements) = Origin::summary(&origins);
        Self { origins, marks, has_only_elements, is_shuffled: false, load, addresses: None, output: 0, start: 0 }
    }
}

impl Field {
    fn end(self) -> u8 {
        self.start + self.width
    }

    /// The part of it that lies in `start..start + width`.
    #[inline(always)]
    pub(crate) fn within(self, start: u8, width: u8) -> Option<Self> {
        let first = self.start.max(start);
        let end = self.end().min(start + width);
        (first < end).then(|| Self { source: self.source.skip(first - self.start), start: first, width: end - first })
    }

    pub(super) fn mask(self) -> u32 {
        u32::MAX >> (32 - self.width) << self.start
    }
}

impl PartialEq for Register {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.fields() == other.fields() && self.packed_by == other.packed_by
    }
}

impl Register {
    /// Makes it [`Self::of`] these in place, which is several times as fast as a copy of that.
    #[inline(always)]
    pub(super) fn assign(&mut self, source: Source, width: u8) {
        self.fields[0] = Field { source, start: 0, width };
        self.count = (!source.is_none()).into();
        self.packed_by = None;
    }

    /// A register with one field in its lowest bits.
    #[inline(always)]
    pub(crate) fn of(source: Source, width: u8) -> Self {
        let mut register = Self::default();
        register.assign(source, width);
        register
    }

    #[inline(always)]
    pub(crate) fn fields(&self) -> &[Field] {
        &self.fields[..usize::from(self.count).min(MAX_FIELDS)]
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Whether all its bits are from that source.
    #[inline(always)]
    pub(crate) fn is_all(&self, source: Source) -> bool {
        self.count == 1 && self.fields[0] == Field { source, start: 0, width: 32 }
    }

    /// Adds a field, unless it overlaps another or there is no room. Says whether its origins are kept.
    #[inline]
    pub(crate) fn add(&mut self, field: Field) -> bool {
        let count = usize::from(self.count);
        if field.source.is_none() {
            return true;
        }
        if count == MAX_FIELDS || self.fields().iter().any(|old| old.mask() & field.mask() != 0) {
            return false;
        }
        let place = self.fields().partition_point(|old| old.start < field.start);
        self.fields.copy_within(place..count, place + 1);
        self.fields[place] = field;
        self.count += 1;
        true
    }

    /// The same fields with other sources.
    #[inline]
    pub(crate) fn map(&self, mut change: impl FnMut(Source) -> Source) -> Self {
        let mut changed = Self { packed_by: self.packed_by, ..Self::default() };
        for &field in self.fields() {
            changed.add(Field { source: change(field.source), ..field });
        }
        changed
    }

    /// The source of the number in `start..start + width`, and how many of those bits have origins. Of several pieces
    /// of one table, such as a sign and a magnitude, the one that comes first in memory counts.
    #[inline]
    pub(crate) fn number(&self, start: u8, width: u8) -> (Source, u8) {
        // Nearly always the number lies in one field.
        for field in self.fields() {
            if field.start <= start && start + width <= field.end() {
                return (field.source.skip(start - field.start), width);
            }
        }
        let mut number = Source::NONE;
        let mut bits = 0;
        for piece in self.fields().iter().filter_map(|field| field.within(start, width)) {
            let is_earlier = piece.source.index == number.index && piece.source.part < number.part;
            if number.is_none() || is_earlier && piece.source.kind == number.kind && number.has_table() {
                number = piece.source;
            }
            bits += piece.width;
        }
        (number, bits)
    }
}
