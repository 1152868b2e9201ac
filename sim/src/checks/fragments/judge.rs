//! Decides which contradictions in an `mma` are faults.
//!
//! Tiles and steps find contradictions from offsets alone. Declared shapes add some more. A few of them are also what a
//! layout in memory can look like, and those count only if a known slip explains them.

use lanescope_isa::Language;

use super::Fragments;
use super::diagnosis::{Cause, Diagnosis};
use super::operand::Operand;
use super::points::{Point, family_of, halves};
use super::product::Product;
use super::rulings::{Key, Reason, Ruling, Violation};
use super::sums::Term;
use super::tile::{Nesting, Spacing};
use crate::shadow::origins::{Marks, Origins, address_of};

/// Smaller offsets between two k are arithmetic on neighbours, as in complex numbers, and no slip of a tile.
const LEAST_SLIP: i64 = 4;
/// Tiles in which weights are stored have fewer elements in a row.
const NARROW_TILE: i64 = 128;

/// Whether both operands have k on a declared axis of one length, so that their coordinates must be equal.
#[inline]
pub(super) fn are_alike(product: &Product) -> bool {
    let [a, b] = &product.operands;
    let extents =
        a.k_axis.zip(b.k_axis).map(|(a, b)| [a.extent << usize::from(product.mma.sparse_group().is_some()), b.extent]);
    extents.is_some_and(|[a, b]| a == b) && !(a.marks | b.marks).has(Marks::GATHERED | Marks::MIXED)
}

impl Fragments<'_> {
    pub(super) fn is_triton(&self) -> bool {
        self.context.grid.program.language == Language::Triton
    }

    /// Deals with an operand whose tile is jagged or twisted. Afterwards it has only rows that agree, or no tile.
    #[cold]
    pub(super) fn judge_tile(&mut self, origins: &Origins, product: &mut Product, side: usize) {
        let own = product.operands[side].clone();
        let columns = product.matrix(side).columns;
        // What is multiplied by nothing, and a weight that a mask has made zero, have no place that matters.
        let other = product.operands[1 - side].tile.as_ref().filter(|tile| tile.slots.len() == columns);
        let has_zeros = own.marks.has(Marks::ALTERED)
            && !(0..product.matrix(side).holders.len()).all(|it| product.is_zero(side, it));
        let points = product.points(side).without(|row, slot| {
            other.is_some_and(|tile| tile.k(slot).is_none()) || has_zeros && product.is_zero(side, row * columns + slot)
        });
        let replace = |this: &mut Self, product: &mut Product, points| {
            let new = this.reader.of_points(&this.context.shapes, &points, own.marks);
            product.operands[side] = Operand { sum: own.sum.filter(|_| new.tile.is_some()), load: own.load, ..new };
        };
        replace(self, product, points.clone());
        let Some(tile) = product.operands[side].tile.clone().filter(|_| product.operands[side].is_flawed) else {
            return;
        };
        // Stale rows are harmless unless their results are stored, so the rows that are like the first may pass.
        let first = points.rows().find(|row| row.iter().any(|&point| point != 0)).unwrap_or_default();
        let is_like_first = |row: &[Point]| {
            let mut distances =
                row.iter().zip(first).filter(|(own, first)| **own != 0 && **first != 0).map(|(own, first)| own - first);
            distances.next().is_none_or(|distance| distances.all(|other| other == distance))
        };
        let unlike: u64 =
            points.rows().enumerate().filter(|(_, row)| !is_like_first(row)).map(|(row, _)| 1 << row).sum();
        let wrong_rows = if unlike == 0 { !0 } else { unlike };
        let is_fault = self.judge(origins, product, None, Violation::Jumbled(side), (side, wrong_rows));
        if tile.nesting == Nesting::Jagged || tile.has_results && !is_fault {
            replace(self, product, points.without(|row, _| !is_fault || wrong_rows >> row & 1 == 1));
            product.operands[side].reason = (!is_fault).then_some(Reason::Irregular);
        }
    }

    /// Judges a step that has just been added to a term.
    #[inline]
    pub(super) fn judge_step(&mut self, origins: &Origins, product: &mut Product, term: &Term) {
        let violation = match term.step.violation {
            Some(own @ (Violation::Twice | Violation::Stuck(_) | Violation::Transposed(_))) => Some(own),
            own if term.step.is_loose && own.is_none() => None,
            own => self.declared_violation(product, term).or(own),
        };
        if let Some(violation) = violation {
            self.judge(origins, product, Some(term), violation, (0, !0));
        }
    }

    /// What only the declared shapes show.
    #[inline]
    fn declared_violation(&mut self, product: &Product, term: &Term) -> Option<Violation> {
        if !are_alike(product) {
            return (0..2).find(|&side| self.wrong_stride(product, side, term).is_some()).map(Violation::Stride);
        }
        // Later steps of operands that go on alike have the offset of the first.
        if term.step.goes_on_alike() && term.step.addend.offsets != [0; 2] {
            return None;
        }
        let shapes = &self.context.shapes;
        let [a, b] = &product.operands;
        let scale = 1 << usize::from(product.mma.sparse_group().is_some());
        let offset = |slot: usize| Some(b.k(slot * scale)? - a.k(slot)? * scale as i64);
        let first = (0..product.matrix(0).columns).step_by(product.mma.sparse_group().unwrap_or(1)).find_map(offset)?;
        let moves = [0, 1].map(|side| {
            let (factor, operand) = (term.frame.factors[side].as_ref()?, &product.operands[side]);
            let half = factor.tile.line_half();
            let [old, new] = [factor.base, operand.base].map(|base| halves(base)[half]);
            let has_same_rows = operand.tile.as_ref()?.rows == factor.rows;
            let shape = shapes.find(old).filter(|_| old != new && has_same_rows)?;
            let changed = shape.differing(old, [new].into_iter()) & !shape.along(factor.line_stride);
            let spread = shape.differing(old, factor.lines());
            Some([changed & spread != 0, changed & !spread != 0])
        });
        let moves = moves.map(Option::unwrap_or_default);
        if moves.iter().any(|[_, is_on_other_axis]| *is_on_other_axis) {
            return None;
        }
        if let Some(side) = (0..2).find(|&side| moves[side][0]) {
            let old_k = term.frame.factors[0].as_ref().zip(a.k_axis).map(|(factor, axis)| axis.of(factor.k_start()));
            return (first == 0 && old_k != a.k(0)).then_some(Violation::Moved(side));
        }
        // Queries and keys may lie side by side in one tensor.
        let is_one_tensor =
            a.sum.is_none() && b.sum.is_none() && shapes.index_of(a.base as i64) == shapes.index_of(b.base as i64);
        let is_shifted = first.abs() >= LEAST_SLIP && !is_one_tensor && term.step.addend.is_in_order();
        is_shifted.then_some(Violation::Offset)
    }

    /// If an operand is a plain tile of its tensor under another leading dimension: that one, and the declared one.
    #[inline]
    pub(super) fn wrong_stride(&self, product: &Product, side: usize, term: &Term) -> Option<(i64, i64)> {
        let own = &product.operands[side];
        let extent = product.operands[1 - side].k_axis.filter(|_| own.k_axis.is_none() && !term.step.is_free())?.extent;
        let tile = own.tile.as_ref()?;
        let pitch = tile.pitch().filter(|_| tile.row_spacing.is_even() && tile.slot_spacing.is_even())?;
        let shape = self
            .context
            .shapes
            .find(own.base as i64)
            .filter(|shape| shape.element_bits == tile.row_spacing.gap.min(tile.slot_spacing.gap))?;
        let [.., outer, inner] = shape.axes[..] else { return None };
        let used = pitch / shape.element_bits;
        let k_axis = if tile.nesting == Nesting::RowMajor { inner } else { outer };
        // A tensor that is stored tile by tile looks the same, but its k does not run on into the next row.
        let is_tiled =
            used < NARROW_TILE && inner.extent % used == 0 && !(term.step.is_window(side) && term.step.is_dense(side));
        // One more or one less than the true one is a band or a skew.
        let is_view = used % inner.extent == 0 || (used - inner.extent).abs() <= 1;
        (k_axis.extent == extent && !is_tiled && !is_view && !shape.is_flat() && !own.marks.has(Marks::NARROW))
            .then_some((used, inner.extent))
    }

    /// An accumulator whose results were moved about must still have them in the product's rows and columns.
    #[cold]
    pub(super) fn judge_rearrangement(&mut self, origins: &Origins, product: &mut Product) {
        let Some(old) = &product.start.rearranged else { return };
        let new = self.frame(product).points(product.matrix(2));
        let pairs =
            old.points.iter().zip(&new.points).filter(|(old, new)| **new != 0 && family_of(**old) == family_of(**new));
        let has_moved =
            |&side: &usize| Spacing::of(pairs.clone().map(|(old, new)| halves(new - old)[side])).distinct > 1;
        if let Some(side) = (0..2).find(has_moved) {
            self.judge(origins, product, None, Violation::Moved(side), (side, !0));
        }
    }

    /// Looks into a violation, unless one like it has been. If it is a fault, marks the results of some rows of an
    /// operand, and says so.
    #[cold]
    pub(super) fn judge(
        &mut self,
        origins: &Origins,
        product: &mut Product,
        term: Option<&Term>,
        violation: Violation,
        (side, rows): (usize, u64),
    ) -> bool {
        if term.is_some_and(|term| self.is_harmless(product, term, violation)) {
            return false;
        }
        let is_blamed = |side: usize| violation.side().is_none_or(|own| own == side);
        let operands = [0, 1].map(|side| Some(&product.operands[side]).filter(|_| is_blamed(side)));
        let lines = operands.map(|operand| Some(self.context.line(operand?.load.unwrap_or(product.site.pc))));
        let key = Key { violation, lines, families: operands.map(|operand| Some(family_of(operand?.base))) };
        let has_past = self.earlier_term(product).is_some();
        let ruling = self.rulings.repeat(key, has_past).unwrap_or_else(|| {
            let diagnosis = self.diagnose(origins, product, term, violation);
            if self.rulings.get(key).is_none() && !self.is_fault(product, term, violation, &diagnosis) {
                return self.rulings.excuse(key);
            }
            let finding = self.pending_finding(origins, product, term, violation, &diagnosis);
            self.rulings.suspect(key, finding)
        });
        if let Ruling::Suspected(number) = ruling {
            product.suspect(side, rows, number);
        }
        ruling != Ruling::Excused
    }

    /// Whether a k that comes again is masked by zeros, or belongs to an operand that has rightly started over.
    fn is_harmless(&self, product: &Product, term: &Term, violation: Violation) -> bool {
        let is_masked = |side: usize| {
            let matrix = product.matrix(side);
            let mut repeated =
                (0..matrix.holders.len()).filter(|it| term.step.repeated.0 >> (it % matrix.columns % 128) & 1 == 1);
            product.operands[side].marks.has(Marks::ALTERED) && repeated.all(|element| product.is_zero(side, element))
        };
        match violation {
            Violation::Twice => (0..2).any(is_masked),
            Violation::Stuck(side) => (0..2).any(is_masked) || self.has_no_more_k(term, side),
            _ => false,
        }
    }

    /// Whether an operand has been through all of its k, as weights have that several heads share.
    fn has_no_more_k(&self, term: &Term, side: usize) -> bool {
        let Some(factor) = &term.frame.factors[side] else { return true };
        let span = term.step.span(side);
        let start = factor.k_start();
        let unit = term.step.units[side];
        let declared = self
            .context
            .shapes
            .find(start)
            .and_then(|shape| shape.only(shape.along(unit)).filter(|_| !shape.is_flat()));
        let allocation = self.context.grid.global.near(address_of(start));
        factor.tile.nesting == Nesting::RowMajor && factor.tile.pitch().is_some_and(|pitch| span >= pitch)
            || declared.is_some_and(|axis| axis.stride == unit && span >= axis.stride * axis.extent)
            || allocation.is_some_and(|allocation| span as u64 >= 8 * allocation.bytes)
    }

    /// The mark for the total of partial sums whose steps break a rule.
    pub(super) fn suspect_total(&mut self, term: &Term, violation: Violation) -> Marks {
        let Some((side, factor)) = violation.side().and_then(|side| Some((side, term.frame.factors[side].as_ref()?)))
        else {
            return Marks::NONE;
        };
        if violation == Violation::Stuck(side) && self.has_no_more_k(term, side) {
            return Marks::NONE;
        }
        let line = Some(self.context.line(factor.load.unwrap_or(term.frame.pc)));
        let key = Key { violation, lines: [line, None], families: [Some(family_of(factor.base)), None] };
        let ruling = self.rulings.repeat(key, false).unwrap_or_else(|| {
            let finding = self.pending_finding_of_total(term, violation, side);
            self.rulings.suspect(key, finding)
        });
        if let Ruling::Suspected(number) = ruling { Marks::suspected(number) } else { Marks::NONE }
    }

    fn is_fault(&self, product: &Product, term: Option<&Term>, violation: Violation, diagnosis: &Diagnosis) -> bool {
        let is_explained = diagnosis.cause.as_ref().is_some_and(|cause| !matches!(cause, Cause::Stage(_)));
        let operand = |side: usize| &product.operands[side];
        // A tensor of which the launch says what it means is laid out as it says.
        let has_intent = |side: usize| {
            let shape = self.context.shapes.index_of(operand(side).base as i64).filter(|_| operand(side).sum.is_none());
            self.context.intents.iter().any(|intent| intent.multiplies(shape))
        };
        let is_free = |side: usize| operand(side).marks.has(Marks::GATHERED | Marks::MIXED | Marks::BLENDED);
        match violation {
            // An order of k that both operands share is right.
            Violation::Descriptor(side) => {
                let has_uneven_k =
                    |side: usize| operand(side).tile.as_ref().is_some_and(|it| !it.slot_spacing.is_even());
                !is_free(side) && !(0..2).all(has_uneven_k)
            }
            // Triton's compiler makes the fragments, so what looks like a slip of lanes is its author's `join` or `reshape`.
            // Those move whole rows and columns, and cannot make a jagged tile that a slip of lanes explains.
            Violation::Jumbled(side) if self.is_triton() => {
                let is_jagged = operand(side).tile.as_ref().is_some_and(|it| it.nesting == Nesting::Jagged);
                is_jagged && is_explained && !is_free(side)
            }
            Violation::StrayRows(side) if self.is_triton() => is_explained && !is_free(side),
            Violation::Moved(_) if self.is_triton() && (term.is_none() || !are_alike(product)) => false,
            Violation::Jumbled(side)
                if has_intent(side) && !operand(side).tile.as_ref().is_some_and(|it| it.is_swizzled()) =>
            {
                true
            }
            Violation::Jumbled(side) => operand(side).tile.as_ref().is_some_and(|tile| {
                let may_be_layout = is_free(side)
                    || side == 0 && product.mma.sparse_group().is_some()
                    || tile.is_swizzled()
                    || tile.nesting != Nesting::Jagged && operand(side).marks.has(Marks::NARROW);
                !tile.is_packed() && (is_explained || !may_be_layout)
            }),
            Violation::StrayRows(_) => is_explained || are_alike(product),
            Violation::Moved(side) => !is_free(side),
            Violation::Order => {
                // Rows that abut are one run, whose k may be in the order of lanes.
                let may_be_layout = |side: usize| {
                    let is_declared = operand(side).k_axis.is_some() && are_alike(product);
                    let fills_rows =
                        operand(side).tile.as_ref().and_then(|it| it.pitch()) == term.map(|it| it.step.span(side));
                    !has_intent(side) && operand(side).sum.is_none() && !is_declared && fills_rows
                };
                is_explained || !(0..2).any(|side| may_be_layout(side) && !operand(side).has_sorted_k())
            }
            _ => true,
        }
    }
}
