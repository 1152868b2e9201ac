//! A or B, unpacked for the vector code, and kept for as long as instructions come with the same bits.

use super::{groups, integers, slab};
use crate::lanes::{Row, Slot};
use crate::matrix::forms::Sum;
use crate::matrix::kernels::plan::Plan;
use crate::matrix::mma::{Field, MmaInputs};
use crate::simd::{Simd, Vector};
use crate::types::Type;

/// An operand as an instruction has it. Its *lines* are the rows of C for `side` 0, and the columns for `side` 1.
#[derive(Clone, Copy)]
pub(super) struct Source<'a> {
    pub(super) plan: &'a Plan,
    pub(super) operands: MmaInputs<'a>,
    pub(super) side: usize,
}

/// What unpacking has found out about the values.
#[derive(Clone, Copy, Default)]
pub(super) struct Traits {
    /// Whether the vector code can take them at all.
    pub(super) is_supported: bool,
    pub(super) has_non_finite: bool,
    /// Whether a finite one is so large that a sum of products could overflow f32.
    pub(super) has_large: bool,
}

impl Traits {
    pub(super) const ORDINARY: Self = Self { is_supported: true, has_non_finite: false, has_large: false };
}

#[derive(Default)]
pub(super) struct Unpacked {
    /// The [`Plan::id`] and the rows that it was made from.
    plan: u64,
    given: Vec<Row>,
    /// Its slabs as registers, `slabs` for each eight lines. They are dense, and those of side 1 are sorted by columns.
    words: Vec<Row>,
    /// What the kernel for its type makes of those, `stride` rows for each eight lines.
    rows: Vec<Row>,
    stride: usize,
    pub(super) traits: Traits,
}

impl<'a> Source<'a> {
    pub(super) fn ty(self) -> Type {
        [self.plan.types.a, self.plan.types.b][self.side]
    }

    fn fragment(self) -> &'a [Slot] {
        if (self.side == 1) == self.plan.transposed { self.operands.a } else { self.operands.b }
    }

    /// The slots that the operand depends on: its fragment, its metadata, and its scales with their selectors.
    #[inline(always)]
    fn slots(self) -> [&'a [Slot]; 3] {
        let MmaInputs { metadata, scales, .. } = self.operands;
        let (of_a, of_b) = scales.split_at(scales.len() / 2);
        if self.side == 0 { [self.fragment(), metadata, of_a] } else { [self.fragment(), &[], of_b] }
    }

    #[inline(always)]
    fn arranged<S: Simd>(self, simd: S, row: &Row) -> Row {
        if self.side == 0 { *row } else { simd.by_columns(row) }
    }

    /// The scales of the eight lines with that index, arranged like a slab. The four words of a line stand for the
    /// quarters of k.
    #[inline(always)]
    pub(super) fn scales<S: Simd>(self, simd: S, lines: usize) -> Option<Row> {
        let scaling = self.plan.scaling?;
        let MmaInputs { registers, scales, .. } = self.operands;
        let mut codes = Row::ZERO;
        let Field { row, lane, mask } = scaling.field(self.side, 8 * lines, 0, |row| registers[scales[row]][0]);
        let shifts = [0, 1, 2, 3].map(|quarter| mask.trailing_zeros() + 8 * (quarter * scaling.blocks as u32 / 4));
        for (quad, words) in codes.0.as_chunks_mut::<4>().0.iter_mut().zip(registers[scales[row]].0.as_chunks::<4>().0)
        {
            for (code, shift) in quad.iter_mut().zip(shifts) {
                *code = words[lane] >> shift & 0xff;
            }
        }
        Some(self.arranged(simd, &codes))
    }
}

impl Unpacked {
    /// The rows for the eight lines with that index.
    #[inline(always)]
    pub(super) fn lines(&self, index: usize) -> &[Row] {
        &self.rows[index * self.stride..][..self.stride]
    }

    #[inline(always)]
    pub(super) fn update<S: Simd>(&mut self, simd: S, source: Source) {
        if !self.remember(simd, source) {
            self.traits = simd.enable(
                #[inline(always)]
                || self.unpack(simd, source),
            );
        }
    }

    /// Keeps the source's rows, and says whether they are those of the last time.
    #[inline(always)]
    fn remember<S: Simd>(&mut self, simd: S, source: Source) -> bool {
        let slots = source.slots();
        let mut differences = simd.splat(0);
        if self.plan != source.plan.id {
            self.plan = source.plan.id;
            self.given.resize(slots.iter().map(|slots| slots.len()).sum(), Row::ZERO);
            differences = simd.splat(1);
        }
        let mut given = self.given.iter_mut();
        for slots in slots {
            for (&slot, given) in slots.iter().zip(&mut given) {
                for part in 0..S::PARTS {
                    let words = simd.load(&source.operands.registers[slot], part);
                    differences = differences | words ^ simd.load(given, part);
                    words.store(given, part);
                }
            }
        }
        !differences.any_nonzero()
    }

    #[inline(always)]
    fn unpack<S: Simd>(&mut self, simd: S, source: Source) -> Traits {
        let Source { plan, operands, side } = source;
        let all_lines = [&plan.rows, &plan.columns][side];
        let slabs = plan.columns[0].len();
        self.words.resize(all_lines.len() * slabs, Row::ZERO);
        if side == 0 && plan.is_sparse() {
            if !plan.expand(operands, &mut self.words) {
                return Traits::default();
            }
        } else {
            for (lines, registers) in all_lines.iter().enumerate() {
                for (words, &register) in self.words[lines * slabs..].iter_mut().zip(registers) {
                    *words = source.arranged(simd, &self.given[register]);
                }
            }
        }
        self.stride = match plan.sum {
            Sum::Steps(_) | Sum::WidenedFp8(_) => slab::rows(plan),
            Sum::Groups => groups::rows(slabs),
            _ => slabs * integers::pairs(source.ty()),
        };
        self.rows.resize(all_lines.len() * self.stride, Row::ZERO);
        let mut traits = Traits::ORDINARY;
        for lines in 0..all_lines.len() {
            let words = &self.words[lines * slabs..][..slabs];
            let rows = &mut self.rows[lines * self.stride..][..self.stride];
            match plan.sum {
                Sum::Steps(_) | Sum::WidenedFp8(_) => slab::unpack(simd, source, lines, words, rows, &mut traits),
                Sum::Groups => traits.is_supported &= groups::unpack(simd, source, lines, words, rows),
                _ => integers::unpack(simd, source.ty(), words, rows),
            }
        }
        traits
    }
}
