//! What an accumulator holds before an `mma`, and after it.

use std::sync::Arc;

use lanescope_isa::{Lanes, Matrix, Mma, Slot};
use smallvec::SmallVec;

use super::Fragments;
use super::excuses::Reason;
use super::product::Product;
use super::terms::has_other_inner;
use crate::checks::fragments::origins::{
    Content, ExecutedMma, Marks, Operand, Origin, Place, Point, Points, Reading, RegisterOrigins, Sum, Term, results,
};
use crate::events::Site;

/// What C holds.
#[derive(Default)]
pub(super) struct Start {
    pub(super) sum: Option<Arc<Sum>>,
    /// If its results are not each where that sum's `mma` left them: what they are.
    pub(super) rearranged: Option<Points>,
    marks: Marks,
    /// For each element.
    suspicions: Option<Arc<[u8]>>,
}

impl Start {
    /// The axes along which k has run so far, in an operand of that family.
    pub(super) fn k_axes(&self, side: usize, family: Option<usize>) -> Option<Point> {
        let term = self.sum.as_ref()?.terms.iter().find(|term| term.frame.families[side] == family)?;
        Some(term.frame.form.factors[side].k)
    }
}

impl Fragments<'_> {
    /// If these registers are the D of one `mma`, each in its place: its sum, and all their marks.
    #[inline]
    fn whole_sum(&self, warp: u32, matrix: &Matrix, slots: &[Slot]) -> Option<(&Arc<Sum>, Marks)> {
        let Content::Result(sum, _) = &self.origins.held(warp, slots[0]).content else { return None };
        let (own, mut marks) = (results(self.origins.program, sum), sum.marks);
        for (position, held) in slots.iter().map(|&slot| self.origins.held(warp, slot)).enumerate() {
            let Content::Result(other, register) = &held.content else { return None };
            if !Arc::ptr_eq(sum, other) || *register != position || held.marks.suspicion() > 0 {
                return None;
            }
            marks = marks | held.marks;
        }
        ((own.ty, own.rows, own.columns) == (matrix.ty, matrix.rows, matrix.columns)).then_some((sum, marks))
    }

    /// What [`Self::accumulate`] does with nearly every `mma`: the same lines as before, and the next k.
    #[inline]
    pub(super) fn continue_sum(&mut self, site: Site, mma: &Mma, slots: [&[Slot]; 3]) -> bool {
        let continued = || {
            let (sum, marks) = self.whole_sum(site.warp, mma.matrices()[2], slots[2])?;
            let ([term], operands) = (&sum.terms[..], self.recent.operands(slots)) else { return None };
            let reading = |side: usize| {
                let (operand, frame) = (operands[side], &term.frame);
                let is_plain = !operand.is_part() && operand.suspicions.is_empty();
                let is_same = |own: &&Reading| {
                    let is_alike = operand.family == frame.families[side] && own.factor.k == frame.form.factors[side].k;
                    is_alike && own.lines == frame.lines[side] && !has_other_inner(operand, frame, side)
                };
                operand.reading.as_ref().filter(is_same).filter(|_| is_plain)
            };
            let (a, b) = (reading(0)?, reading(1)?);
            let k = term.k.as_ref()?.continued(&a.k.0).filter(|_| a.ks == b.ks && !a.k.1 && term.frame.offset == 0)?;
            let term = Term { frame: term.frame.clone(), k: Some(k), has_parts: term.has_parts };
            let (terms, suspicions) = (SmallVec::from_buf([term]), sum.suspicions.clone());
            Some(Sum { pc: site.pc, terms, marks: inherited(marks), suspicions, history: Vec::new() })
        };
        let is_ordinary = !self.context.keeps_history && !self.wants_sample(site) && mma.sparse_group().is_none();
        is_ordinary.then(continued).flatten().map(|sum| self.deliver(site, sum)).is_some()
    }

    fn deliver(&mut self, site: Site, sum: Sum) {
        let sum = Arc::new(sum);
        for (register, &slot) in site.instruction.outputs.iter().enumerate() {
            self.origins.set(site.warp, slot, Lanes::ALL, RegisterOrigins::new(Content::Result(sum.clone(), register)));
        }
    }

    pub(super) fn start(&mut self, site: Site, mma: &Mma, slots: &[Slot]) -> Start {
        let (matrix, mut registers) = (mma.matrices()[2], slots.iter().map(|&slot| self.origins.held(site.warp, slot)));
        if let Some((sum, marks)) = self.whole_sum(site.warp, matrix, slots) {
            return Start { sum: Some(sum.clone()), rearranged: None, marks, suspicions: sum.suspicions.clone() };
        }
        if registers.all(RegisterOrigins::is_nothing) {
            return Start::default();
        }
        let (rows, bits) = (slots.iter().map(|&slot| self.origins.bytes(site.warp, slot)), matrix.ty.bits() as usize);
        let rows: Vec<_> = rows.collect();
        let origin = |&(lane, value): &(usize, usize)| rows[value * bits / 32][lane][value * bits / 8 % 4];
        let origins: Vec<Origin> = matrix.holders.iter().map(origin).collect();
        let marks = origins.iter().fold(Marks::NONE, |marks, origin| marks | origin.marks());
        let suspicions = (marks.suspicion() > 0).then(|| origins.iter().map(|o| o.marks().suspicion()).collect());
        let places = origins.iter().enumerate().filter_map(|(element, origin)| match origin.place() {
            Place::Result { sum, row, column } => Some((sum, row * matrix.columns + column == element)),
            _ => None,
        });
        let Some((number, _)) = places.clone().next() else {
            return Start { marks: Marks::ALTERED, suspicions, ..Start::default() };
        };
        let points = origins.iter().map(|&origin| match origin.place() {
            Place::Result { .. } => self.origins.sums.point(origin),
            _ => 0,
        });
        let is_in_place = places.clone().all(|place| place == (number, true));
        let rearranged = (!is_in_place).then(|| Points { columns: matrix.columns, points: points.collect() });
        Start { sum: Some(self.origins.sums.get(number).clone()), rearranged, marks, suspicions }
    }

    /// D is C, since an operand is all zeros.
    pub(super) fn keep_accumulator(&mut self, site: Site, slots: &[Slot]) {
        (0..2).for_each(|_| self.skip(site.pc, Reason::Zeros));
        let outputs = &site.instruction.outputs;
        let kept = |&slot: &Slot| {
            if slots.len() == outputs.len() {
                self.origins.held(site.warp, slot).clone()
            } else {
                RegisterOrigins::default()
            }
        };
        let registers: SmallVec<[RegisterOrigins; 8]> = slots.iter().map(kept).collect();
        for (position, &slot) in outputs.iter().enumerate() {
            self.origins.set(site.warp, slot, Lanes::ALL, registers.get(position).cloned().unwrap_or_default());
        }
    }

    /// `operands` are the product's, as they were in the registers.
    pub(super) fn accumulate(&mut self, mut product: Product, operands: [Arc<Operand>; 2]) {
        let (site, position) = (product.site, product.term());
        let before = product.start.sum.clone();
        let earlier = before.as_ref().filter(|_| product.start.rearranged.is_none());
        let term = match earlier.zip(position) {
            Some((sum, position)) => self.extend(&mut product, &sum.terms[position]),
            None => self.begin(&mut product, before.as_ref().zip(position).map(|(sum, position)| &sum.terms[position])),
        };
        let doubts = (operands[0].marks | operands[1].marks).only(Marks::GATHERED | Marks::BLENDED);
        let mut sum = Sum {
            pc: site.pc,
            terms: SmallVec::new(),
            marks: inherited(product.start.marks) | doubts,
            suspicions: suspicions(&product),
            history: Vec::new(),
        };
        match (earlier, position) {
            (Some(earlier), Some(position)) => {
                sum.terms.extend(earlier.terms[..position].iter().cloned());
                sum.terms.push(term);
                sum.terms.extend(earlier.terms[position + 1..].iter().cloned());
            }
            (Some(earlier), None) => {
                sum.terms.clone_from(&earlier.terms);
                sum.push(term);
            }
            _ => sum.terms.push(term),
        }
        if self.context.keeps_history {
            let (earlier, depth) = ExecutedMma::after(before.as_ref().map_or(&[], |sum| &sum.history));
            sum.history = vec![Arc::new(ExecutedMma {
                pc: site.pc,
                warp: site.warp,
                number: self.mmas,
                operands,
                earlier,
                depth,
            })];
        }
        self.deliver(site, sum);
    }
}

/// The marks of C that D has too.
fn inherited(marks: Marks) -> Marks {
    marks.only(Marks::ALTERED | Marks::GATHERED | Marks::BLENDED)
}

/// For each result, the earliest suspicion of its row of A, its row of B and its element of C.
fn suspicions(product: &Product) -> Option<Arc<[u8]>> {
    let ([rows, columns], old, matrix) = (&product.suspicions, &product.start.suspicions, product.mma.matrices()[3]);
    if rows.is_empty() && columns.is_empty() {
        return old.clone();
    }
    let of = |list: &[u8], index: usize| list.get(index).copied().unwrap_or(0);
    let own =
        |i| of(rows, i / matrix.columns).max(of(columns, i % matrix.columns)).max(of(old.as_deref().unwrap_or(&[]), i));
    Some((0..matrix.holders.len()).map(own).collect())
}
