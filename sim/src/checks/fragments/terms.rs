//! How a product joins a term of its accumulator, which must keep its lines and never add the same k twice.

use std::sync::Arc;

use super::Fragments;
use super::product::{LEAST_SLIP, Product};
use super::rulings::{Ruling, Violation};
use crate::checks::fragments::origins::{Axis, Form, Frame, Operand, Origin, Point, Ranges, Reading, Term, halves};

/// How a product's lines on one side differ from the accumulator's.
#[derive(Clone, Copy, Default)]
struct Change {
    /// The change in axes that tell the tile's lines apart.
    moved: u64,
    /// The change in other axes, such as a batch or a filter's tap.
    stepped: u64,
    /// The lines that differ, as bits.
    lines: u64,
    /// Whether the first of them has moved by no multiple of 8.
    is_slight: bool,
    /// Whether it has lines that the accumulator lacks.
    is_richer: bool,
}

impl Product<'_> {
    fn readings(&self) -> [Option<&Reading>; 2] {
        self.operands.each_ref().map(|operand| operand.reading.as_ref())
    }

    /// Which of the accumulator's terms it adds to.
    pub(super) fn term(&self) -> Option<usize> {
        let (readings, operands) = (self.readings(), &self.operands);
        let fits = |frame: &Frame, side: usize| {
            frame.families[side] == readings[side].and(operands[side].family)
                && frame.form.factors[side].k == readings[side].map_or(0, |reading| reading.factor.k)
        };
        self.start.sum.as_ref()?.terms.iter().position(|term| (0..2).all(|side| fits(&term.frame, side)))
    }

    pub(super) fn frame(&self, offset: i64) -> Frame {
        let (readings, is_sparse) = (self.readings(), self.mma.sparse_group().is_some());
        let mut factors = readings.map(|reading| reading.map(|reading| reading.factor.clone()).unwrap_or_default());
        factors[0].extent <<= usize::from(is_sparse);
        Frame {
            form: Form { factors, is_loose: false, slides: false, is_sparse },
            families: [0, 1].map(|side| readings[side].and(self.operands[side].family)),
            lines: readings.map(|reading| reading?.lines.clone()),
            spreads: readings.map(|reading| reading.map_or(0, |reading| reading.spread)),
            keys: readings.map(|reading| reading.map_or(Origin::NONE, |reading| reading.key)),
            offset,
            pc: self.site.pc,
            loads: self.operands.each_ref().map(|operand| operand.load),
        }
    }

    /// B's k less A's, the k as `leader` counts it, and whether one comes twice. A lone operand's k proves nothing.
    pub(super) fn k(&self, leader: usize) -> (i64, Option<Ranges>, bool) {
        match self.compare() {
            Some(Ok(agreement)) => (agreement.offset, Some(agreement.k[leader].0.clone()), agreement.k[leader].1),
            _ if self.mma.sparse_group().is_some() => (0, None, false),
            _ => (0, self.readings()[leader].map(|reading| reading.k.0.clone()), false),
        }
    }

    fn has_parts(&self) -> bool {
        self.operands.iter().any(|operand| operand.is_part())
    }
}

/// Whether an operand is the result of another product than before, as the scores of another head are.
#[inline]
pub(super) fn has_other_inner(operand: &Operand, frame: &Frame, side: usize) -> bool {
    let differs = |own: &Reading| own.key != frame.keys[side] || own.factor.source != frame.form.factors[side].source;
    operand.sum.is_some() && operand.reading.as_ref().is_some_and(differs)
}

impl Fragments<'_> {
    /// Marks these lines of the results, unless the violation has an excuse.
    fn violation(&mut self, product: &mut Product, violation: Violation, side: usize, lines: u64) {
        if let Ruling::Suspected(number) = self.ruling(product, violation) {
            product.suspect(side, (0..product.mma.matrices()[side].rows).filter(|line| lines >> line & 1 == 1), number);
        }
    }

    /// A new term. `rearranged` is an earlier one of its kind, whose results have since been moved about.
    pub(super) fn begin(&mut self, product: &mut Product, rearranged: Option<&Term>) -> Term {
        let mut frame = product.frame(0);
        let (offset, k, repeats) = product.k(frame.form.leader());
        frame.offset = offset;
        let has_parts = product.has_parts();
        if repeats && !has_parts {
            self.violation(product, Violation::Twice, 0, !0);
        }
        if let Some((earlier, points)) = rearranged.zip(product.start.rearranged.as_ref()) {
            let differs = |side: usize, (element, &point): (usize, &Point)| {
                let own = frame.point(element / points.columns, element % points.columns);
                own != 0 && point != 0 && halves(own ^ point)[side].0 & frame.spreads[side] != 0
            };
            let is_doubtful = product.operands.iter().any(|operand| operand.is_doubtful());
            let side = (0..2).find(|&side| points.points.iter().enumerate().any(|cell| differs(side, cell)));
            if let Some(side) = side.filter(|_| !earlier.frame.form.is_loose && !is_doubtful) {
                self.violation(product, Violation::Moved(side), side, !0);
            }
        }
        Term { frame: Arc::new(frame), k: k.filter(|_| rearranged.is_none()), has_parts }
    }

    pub(super) fn extend(&mut self, product: &mut Product, term: &Term) -> Term {
        let (mut frame, leader) = (term.frame.clone(), term.frame.form.leader());
        let (offset, mut k, repeats) = product.k(leader);
        let changes = [0, 1].map(|side| self.change(&frame, side, product.readings()[side]));
        let (has_parts, shift) = (term.has_parts || product.has_parts(), offset - frame.offset);
        let moved = (0..2).find(|&side| changes[side].moved != 0);
        // An accumulator slips by whole tiles, and a filter's window by single rows.
        let is_window = changes.iter().all(|change| change.moved != 0) && changes.iter().any(|change| change.is_slight);
        let has_stepped = is_window
            || changes.iter().any(|change| change.stepped != 0)
            || (0..2).any(|side| has_other_inner(&product.operands[side], &frame, side));
        let is_free =
            frame.form.is_loose || frame.known_sides() < 2 || product.operands.iter().any(|o| o.is_doubtful());
        // Each element of the shorter operand may stand for several k.
        let is_unpacked = has_parts && frame.form.factors[0].extent != frame.form.factors[1].extent;
        match moved {
            None if !has_stepped && shift == 0 => {
                let overlaps =
                    k.as_ref().zip(term.k.as_ref()).is_some_and(|(new, old)| !new.common(old).pieces().is_empty());
                if (repeats || overlaps) && !has_parts && !frame.form.is_loose {
                    self.violation(product, Violation::Twice, 0, !0);
                }
            }
            Some(side) if !is_free && !has_stepped && shift == 0 => {
                self.violation(product, Violation::Moved(side), side, changes[side].lines);
            }
            Some(side) if !is_free && !has_stepped && self.follows_k(product, side, changes[side].moved) => {
                self.violation(product, Violation::Transposed(side), side, !0);
            }
            None if !is_free && !has_stepped && shift.abs() >= LEAST_SLIP && !is_unpacked => {
                self.violation(product, Violation::Offset, 0, !0)
            }
            // It sums over further axes too.
            _ => {
                let frame = Arc::make_mut(&mut frame);
                (frame.form.is_loose, frame.form.slides) = (true, frame.form.slides || shift != 0);
                k = k.filter(|_| shift == 0);
                for (side, change) in changes.iter().enumerate() {
                    frame.form.factors[side].summed |= change.stepped;
                    let blank =
                        |lines: Arc<[Origin]>| lines.iter().map(|line| Origin(line.0 & !change.stepped)).collect();
                    frame.lines[side] =
                        frame.lines[side].take().filter(|_| change.moved == 0 && !change.is_richer).map(blank);
                }
            }
        }
        for side in (0..2).filter(|&side| changes[side].is_richer) {
            let (frame, reading) = (Arc::make_mut(&mut frame), product.readings()[side]);
            let new = reading.and_then(|reading| reading.lines.as_ref()).filter(|_| !frame.form.is_loose);
            let either = |(old, new): (&Origin, &Origin)| if old.is_none() { *new } else { *old };
            frame.lines[side] =
                frame.lines[side].take().zip(new).map(|(old, new)| old.iter().zip(&**new).map(either).collect());
            frame.spreads[side] |= reading.map_or(0, |reading| reading.spread);
        }
        Term { frame, k: k.zip(term.k.as_ref()).and_then(|(new, old)| old.union(&new)), has_parts }
    }

    #[inline]
    fn change(&self, frame: &Frame, side: usize, reading: Option<&Reading>) -> Change {
        let lines = frame.lines[side].as_ref().zip(reading.and_then(|reading| reading.lines.as_ref()));
        let Some((old, new)) = lines.filter(|(old, new)| old != new) else { return Change::default() };
        let (mut change, mut bits, mut example) = (Change::default(), 0, 0);
        for (line, (old, new)) in old.iter().zip(&**new).enumerate().filter(|(_, (_, new))| !new.is_none()) {
            let difference = if old.is_none() { 0 } else { (old.0 ^ new.0) & !frame.form.factors[side].summed };
            (bits, example, change.is_richer) = (bits | difference, new.0, change.is_richer || old.is_none());
            if change.lines == 0 {
                let mut axes = self.context.tensor_table.axes_in(new.0.into(), difference.into());
                change.is_slight = axes.any(|axis| axis.of(difference.into()) % 8 != 0);
            }
            change.lines |= u64::from(difference != 0) << line;
        }
        let axes = self.context.tensor_table.widen(example.into(), bits.into()) as u64;
        let spread = frame.spreads[side] | reading.map_or(0, |reading| reading.spread);
        Change { moved: axes & spread, stepped: axes & !spread, ..change }
    }

    /// Whether an operand's lines have moved to where the other's k is, along an axis that is as long as k.
    fn follows_k(&self, product: &Product, side: usize, moved: u64) -> bool {
        let (Some(own), Some(other)) = (product.readings()[side], product.readings()[1 - side]) else { return false };
        let line = own.lines.as_ref().map_or(0, |lines| lines[0].0.into());
        let is_k = |axis: Axis| axis.extent as i64 == other.factor.extent && axis.of(line) == other.ks[0];
        self.context.tensor_table.axes_in(line, moved.into()).any(is_k)
    }
}
