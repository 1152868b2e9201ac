//! One `mma`: what its operands are, and what its accumulator becomes.

use std::sync::Arc;

use lanescope_isa::{LANES, Lanes, Matrix, Mma, OperandLocation, Registers, Row, Slot};
use smallvec::SmallVec;

use super::Fragments;
use super::operand::{Operand, element_origins};
use super::points::{Point, Points, family_of, halves};
use super::rulings::{Reason, UNFOLLOWED, Violation};
use super::sums::{ExecutedMma, Factor, Frame, Sum, Term, results_of};
use super::tile::ABSENT;
use super::values::lost;
use crate::events::Site;
use crate::shadow::origins::{Field, Marks, Origin, Origins, Place, Register, Source, SourceKind, Table};

/// An `mma` while it is judged.
pub(super) struct Product<'a> {
    pub(super) site: Site<'a>,
    pub(super) mma: &'a Mma,
    /// The registers of A, B and C.
    pub(super) slots: [&'a [Slot]; 3],
    pub(super) registers: &'a Registers,
    pub(super) operands: [Operand; 2],
    pub(super) start: Start,
    /// The suspicion of each row of A and of B. A side without any is empty.
    suspicions: [Vec<u8>; 2],
}

/// What C holds.
#[derive(Default)]
pub(super) struct Start {
    /// The index of the sum of its first result.
    pub(super) sum: Option<u32>,
    /// If its results are not each where that sum's `mma` left them: what they are.
    pub(super) rearranged: Option<Points>,
    marks: Marks,
    /// The suspicion of each element. It is empty if no element has one.
    suspicions: Vec<u8>,
}

/// How an operand lies relative to that of an accumulator's first step.
#[derive(Default)]
pub(super) struct Movement {
    pub(super) distance: Point,
    /// The rows that have moved by another distance, as bits.
    pub(super) stray_rows: u64,
    /// Whether it has rows that the accumulator lacks.
    is_richer: bool,
}

impl Movement {
    #[inline]
    pub(super) fn of(factor: &Factor, operand: &Operand) -> Option<Self> {
        let rows = &operand.tile.as_ref()?.rows;
        if Arc::ptr_eq(rows, &factor.rows) {
            return Some(Self { distance: operand.base - factor.base, ..Self::default() });
        }
        let distance = |row: usize| Some(operand.base + Some(rows[row]).filter(|&it| it != ABSENT)? - factor.row(row)?);
        let first = (0..rows.len()).find_map(distance)?;
        let strays = (0..rows.len()).filter(|&row| distance(row).is_some_and(|own| own != first));
        let is_richer = (0..rows.len()).any(|row| rows[row] != ABSENT && factor.row(row).is_none());
        Some(Self { distance: first, stray_rows: strays.map(|row| 1 << row).sum(), is_richer })
    }
}

impl Product<'_> {
    pub(super) fn matrix(&self, side: usize) -> &Matrix {
        self.mma.matrices()[side]
    }

    pub(super) fn points(&self, side: usize) -> Points {
        self.operands[side].points(self.matrix(side))
    }

    pub(super) fn is_zero(&self, side: usize, element: usize) -> bool {
        let matrix = self.matrix(side);
        let (lane, value) = matrix.holders[element];
        matrix.ty.number(matrix.bits(self.registers, self.slots[side], lane, value)) == Some(0.0)
    }

    /// Marks the results of some rows of an operand, which are given as bits.
    pub(super) fn suspect(&mut self, side: usize, rows: u64, number: u8) {
        let count = self.matrix(side).rows;
        self.suspicions[side].resize(count, 0);
        for row in (0..count).filter(|row| rows >> row & 1 == 1) {
            self.suspicions[side][row] = self.suspicions[side][row].max(number);
        }
    }
}

/// The marks that D takes over from C, A and B.
#[inline]
fn result_marks(start: Marks, [a, b]: [&Operand; 2]) -> Marks {
    Marks::NUMBER
        | start.only(Marks::ALTERED | Marks::GATHERED | Marks::MIXED | Marks::BLENDED)
        | (a.marks | b.marks).only(Marks::GATHERED)
}

/// The register whose fields have these sources, from the lowest.
#[inline]
fn result_register(matrix: &Matrix, register: usize, mut source: impl FnMut(usize) -> Source) -> Register {
    let bits = matrix.ty.bits() as usize;
    let first = register * 32 / bits;
    let mut fields = Register::of(source(first), bits.min(32) as u8);
    if bits == 16 {
        fields.add(Field { source: source(first + 1), start: 16, width: 16 });
    }
    fields
}

impl<'a> Fragments<'a> {
    pub(super) fn check_product(&mut self, origins: &mut Origins, site: Site, mma: &Mma, registers: &Registers) {
        self.mmas += 1;
        let slots = mma.locations(&site.instruction.inputs).map(|OperandLocation::Registers(slots)| slots);
        if mma.products() > 1 {
            *self.unchecked.entry((Reason::QuadPairs, self.context.line(site.pc))).or_default() += 2;
            for &slot in &site.instruction.outputs {
                origins.set(site.warp, slot, Lanes::ALL, Register::of(Source::lost(lost::OTHER), 32));
            }
            return;
        }
        let known = (&*origins, &self.values, &self.context.shapes);
        for (side, slots) in slots[..2].iter().enumerate() {
            self.reader.read(known, (site.pc, site.warp, side), mma.matrices()[side], slots);
        }
        if mma.form().scaling.is_some() {
            self.pair_scales(origins, site, mma, registers);
        }
        let in_place = self.sum_in_place(origins, site.warp, mma.matrices()[2], slots[2]);
        let misdescribed = if mma.is_tile() { self.descriptors.next_tile(site.warp) } else { None };
        if let Some(accumulated) = in_place.filter(|_| misdescribed.is_none())
            && let Some((sum, marks)) = self.next_step(site, mma, slots, accumulated)
        {
            let matrix = sum.matrix;
            let index = self.values.sums.insert(sum);
            for (position, &slot) in site.instruction.outputs.iter().enumerate() {
                let source = |value| Source { marks, ..Source::new(SourceKind::Result, index, value) };
                match matrix.ty.bits() {
                    32 => origins.set_number(site.warp, slot, Lanes::ALL, source(position), 32),
                    _ => origins.set(site.warp, slot, Lanes::ALL, result_register(matrix, position, source)),
                }
            }
            return;
        }
        let start = match in_place {
            Some(first) => Start { sum: Some(first.index), marks: first.marks, ..Start::default() },
            None => self.start(origins, site.warp, mma.matrices()[2], slots[2]),
        };
        self.judge_product(origins, site, mma, (slots, registers), start, misdescribed);
    }

    #[inline(never)]
    fn judge_product(
        &mut self,
        origins: &mut Origins,
        site: Site,
        mma: &Mma,
        (slots, registers): ([&[Slot]; 3], &Registers),
        start: Start,
        misdescribed: Option<usize>,
    ) {
        let line = self.context.line(site.pc);
        let operands = [0, 1].map(|side| self.reader.operand(side, slots[side]).clone());
        let is_padding =
            |side: usize| operands[side].tile.is_none() && slots[side].iter().all(|&it| registers[it] == Row::ZERO);
        if (0..2).any(is_padding) && slots[2].len() == site.instruction.outputs.len() {
            let kept: SmallVec<[Register; 8]> =
                slots[2].iter().map(|&slot| *origins.register(site.warp, slot)).collect();
            for (&slot, register) in site.instruction.outputs.iter().zip(kept) {
                origins.set(site.warp, slot, Lanes::ALL, register);
            }
            return;
        }
        let suspicions = operands.each_ref().map(|it| it.suspicions.as_deref().map(Vec::from).unwrap_or_default());
        let mut product = Product { site, mma, slots, registers, operands, start, suspicions };
        if self.wants_sample(site) {
            self.sample(origins, &product);
        }
        let history = self
            .context
            .keeps_history
            .then(|| [0, 1].map(|side| (product.points(side), self.blank(&product.operands[side]))));
        if let Some(side) = misdescribed {
            self.judge_descriptor(origins, &mut product, side);
        }
        for side in 0..2 {
            if product.operands[side].is_flawed {
                self.judge_tile(origins, &mut product, side);
            }
            if let Some(reason) = product.operands[side].reason {
                *self.unchecked.entry((reason, line)).or_default() += 1;
            }
        }
        let (mut sum, marks) = self.accumulate(origins, &mut product);
        if let Some(operands) = history {
            let (earlier, depth) =
                ExecutedMma::after(product.start.sum.map_or(&[], |it| &self.values.sums[it].history));
            let executed = ExecutedMma { pc: site.pc, warp: site.warp, number: self.mmas, operands, earlier, depth };
            sum.history = vec![Arc::new(executed)];
        }
        self.deliver(origins, &product, sum, marks);
    }

    /// What [`Self::accumulate`] does with nearly every `mma`: the same tiles as before, a little further along k.
    #[inline(always)]
    fn next_step(&mut self, site: Site, mma: &Mma, slots: [&[Slot]; 3], start: Source) -> Option<(Sum<'a>, Marks)> {
        if self.context.keeps_history || self.wants_sample(site) {
            return None;
        }
        let before = &self.values.sums[start.index];
        let [term] = &before.terms[..] else { return None };
        let [a, b] = [self.reader.operand(0, slots[0]), self.reader.operand(1, slots[1])];
        let offset = |side: usize, operand: &Operand| {
            let factor = term.frame.factors[side].as_ref()?;
            let is_alike =
                Arc::ptr_eq(&factor.tile, operand.tile.as_ref()?) && Arc::ptr_eq(&factor.rows, &factor.tile.rows);
            let is_plain = is_alike
                && !operand.is_flawed
                && operand.suspicions.is_none()
                && !self.has_other_inner(factor, operand);
            is_plain.then(|| halves(operand.base - factor.base)[factor.tile.k_half])
        };
        let fields = ([a.tile.as_ref(), b.tile.as_ref()], [offset(0, a)?, offset(1, b)?], [a.marks, b.marks], false);
        let step = self.steps.after(Some(&term.step), fields, mma.sparse_group());
        let needs_no_shapes = a.k_axis.is_some() == b.k_axis.is_some() && (a.k_axis.is_none() || step.goes_on_alike());
        if step.violation.is_some() || !needs_no_shapes {
            return None;
        }
        let terms = SmallVec::from_buf([Term { frame: term.frame.clone(), step }]);
        Some((
            Sum { pc: site.pc, matrix: results_of(self.context.grid.program, site.pc), terms, history: Vec::new() },
            result_marks(start.marks, [a, b]),
        ))
    }

    /// Whether an operand has the results of another product than a factor had, as the scores of another head are.
    #[inline]
    fn has_other_inner(&self, factor: &Factor, operand: &Operand) -> bool {
        operand.sum.is_some_and(|index| {
            let runs = self.values.sums[index].terms[0].step.runs().map(|it| &it.runs);
            factor.inner.as_ref().is_some_and(|inner| inner.1.as_ref().map(|it| &it.runs) != runs)
                || Movement::of(factor, operand).is_some_and(|it| halves(it.distance)[factor.tile.line_half()] != 0)
        })
    }

    /// The strides of the axes that are blank in an operand's points.
    pub(super) fn blank(&self, operand: &Operand) -> [i64; 2] {
        operand.sum.map_or([0; 2], |index| self.values.sums[index].frame().blank())
    }

    fn has_form(&self, sum: u32, matrix: &Matrix) -> bool {
        let own = self.values.sums[sum].matrix;
        (own.rows, own.columns) == (matrix.rows, matrix.columns)
    }

    /// The source of C's first value, if C has the results of one sum where its `mma` left them, and none is suspected.
    #[inline(always)]
    fn sum_in_place(&self, origins: &Origins, warp: u32, matrix: &Matrix, slots: &[Slot]) -> Option<Source> {
        let first = origins.register(warp, slots[0]).fields().first()?.source;
        if first.kind != SourceKind::Result || first.marks.suspicion() > 0 || !self.has_form(first.index, matrix) {
            return None;
        }
        let source = |value| Source { part: value as u8, ..first };
        let is_word = matrix.ty.bits() == 32;
        for (position, &slot) in slots.iter().enumerate() {
            let register = origins.register(warp, slot);
            let is_in_place = match is_word {
                true => register.is_all(source(position)),
                false => register.fields() == result_register(matrix, position, source).fields(),
            };
            if !is_in_place {
                return None;
            }
        }
        Some(first)
    }

    /// What C holds, if it is no [sum in place](Self::sum_in_place).
    fn start(&self, origins: &Origins, warp: u32, matrix: &Matrix, slots: &[Slot]) -> Start {
        if origins.are_empty(warp, slots) {
            return Start::default();
        }
        let all = element_origins(origins, warp, slots, matrix);
        let marks = all.iter().fold(Marks::NONE, |marks, origin| marks | origin.marks());
        let suspicions = all.iter().filter(|_| marks.suspicion() > 0).map(|it| it.marks().suspicion()).collect();
        let results = all.iter().zip(&matrix.holders).filter_map(|(origin, &holder)| match origin.place() {
            Place::Result { index, lane, value } => Some((index, (lane, value) == holder)),
            _ => None,
        });
        let Some((index, _)) = results.clone().next() else {
            return Start { marks: Marks::ALTERED, suspicions, ..Start::default() };
        };
        let is_in_place = self.has_form(index, matrix) && results.clone().all(|result| result == (index, true));
        let point = |origin: &Origin| Some(self.values.point(*origin)).filter(|&it| halves(it)[1] != 0).unwrap_or(0);
        let rearranged =
            (!is_in_place).then(|| Points { columns: matrix.columns, points: all.iter().map(point).collect() });
        Start { sum: Some(index), rearranged, marks, suspicions }
    }

    pub(super) fn frame(&self, product: &Product) -> Frame {
        let factor = |operand: &Operand| Factor::new(operand, operand.sum.map(|index| &self.values.sums[index]));
        Frame::new(product.site.pc, product.operands.each_ref().map(factor))
    }

    /// The position of the term that a product adds to, among those of the sum in C.
    #[inline]
    pub(super) fn term_position(&self, product: &Product) -> Option<usize> {
        let families =
            product.operands.each_ref().map(|it| it.tile.as_ref().map(|tile| (family_of(it.base), tile.k_half)));
        self.values.sums[product.start.sum?].terms.iter().position(|term| term.frame.families() == families)
    }

    pub(super) fn earlier_term(&self, product: &Product) -> Option<&Term> {
        Some(&self.values.sums[product.start.sum?].terms[self.term_position(product)?])
    }

    /// The sum in D, and the marks of its results.
    #[inline]
    fn accumulate(&mut self, origins: &Origins, product: &mut Product) -> (Sum<'a>, Marks) {
        let pc = product.site.pc;
        let mut sum =
            Sum { pc, matrix: results_of(self.context.grid.program, pc), terms: SmallVec::new(), history: Vec::new() };
        let mut marks = result_marks(product.start.marks, product.operands.each_ref());
        let position = self.term_position(product);
        if product.start.rearranged.is_some() {
            marks |= Marks::BLENDED;
            if position.is_some() {
                self.judge_rearrangement(origins, product);
            }
        } else if let Some(index) = product.start.sum {
            sum.terms.clone_from(&self.values.sums[index].terms);
        }
        match position.and_then(|position| sum.terms.get_mut(position)) {
            Some(term) => self.extend(origins, product, term),
            None => {
                let key = (
                    product.operands.each_ref().map(|it| it.tile.as_ref()),
                    [0; 2],
                    product.operands.each_ref().map(|it| it.marks),
                    false,
                );
                let term = Term {
                    frame: Arc::new(self.frame(product)),
                    step: self.steps.after(None, key, product.mma.sparse_group()),
                };
                self.judge_step(origins, product, &term);
                if !sum.push(term) {
                    marks |= Marks::BLENDED;
                }
            }
        }
        (sum, marks)
    }

    /// Adds a step to a term of the accumulator.
    #[inline]
    fn extend(&mut self, origins: &Origins, product: &mut Product, term: &mut Term) {
        let mut offsets = [0; 2];
        let mut is_loose = false;
        for (side, offset) in offsets.iter_mut().enumerate() {
            let (Some(factor), operand) = (&term.frame.factors[side], &product.operands[side]) else { continue };
            let Some(movement) = Movement::of(factor, operand) else {
                is_loose = true;
                continue;
            };
            let distances = halves(movement.distance);
            *offset = distances[factor.tile.k_half];
            is_loose |= self.has_other_inner(factor, operand);
            if movement.is_richer {
                let tile = operand.tile.as_ref().unwrap_or(&factor.tile);
                let shift = operand.base - movement.distance - factor.base;
                let either =
                    |(&old, &new): (&Point, &Point)| if old != ABSENT || new == ABSENT { old } else { new + shift };
                let rows = factor.rows.iter().zip(tile.rows.iter()).map(either).collect();
                let richer = Factor { rows, ..factor.clone() };
                Arc::make_mut(&mut term.frame).factors[side] = Some(richer);
            }
            if movement.stray_rows != 0 && !term.step.is_loose {
                let is_fault =
                    self.judge(origins, product, None, Violation::StrayRows(side), (side, movement.stray_rows));
                // Rows that stay as an earlier tile left them are seldom stored, and then the others keep their formula.
                if !is_fault && !self.is_triton() {
                    product.suspect(side, movement.stray_rows, UNFOLLOWED);
                }
                is_loose |= self.is_triton();
            }
        }
        let operands = product.operands.each_ref();
        let key = (operands.map(|it| it.tile.as_ref()), offsets, operands.map(|it| it.marks), is_loose);
        term.step = self.steps.after(Some(&term.step), key, product.mma.sparse_group());
        self.judge_step(origins, product, term);
    }

    /// Sets the outputs. Where some results are suspected, each lane gets its own marks.
    #[inline]
    fn deliver(&mut self, origins: &mut Origins, product: &Product, sum: Sum<'a>, marks: Marks) {
        let matrix = sum.matrix;
        let index = self.values.sums.insert(sum);
        let [rows, columns] = &product.suspicions;
        let old = &product.start.suspicions;
        let is_suspected = !(rows.is_empty() && columns.is_empty() && old.is_empty());
        for (position, &slot) in product.site.instruction.outputs.iter().enumerate() {
            let register = result_register(matrix, position, |value| {
                let source = Source::new(SourceKind::Result, index, value).marked(marks);
                if !is_suspected {
                    return source;
                }
                let lanes: [Origin; LANES] = std::array::from_fn(|lane| {
                    let element = matrix.element(lane, value);
                    let numbers =
                        [rows.get(element / matrix.columns), columns.get(element % matrix.columns), old.get(element)];
                    origins
                        .get(source, lane)
                        .marked(Marks::suspected(numbers.into_iter().flatten().copied().max().unwrap_or(0)))
                });
                origins.source(Table::new(lanes, None))
            });
            origins.set(product.site.warp, slot, Lanes::ALL, register);
        }
    }
}
