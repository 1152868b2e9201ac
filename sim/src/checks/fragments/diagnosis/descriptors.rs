//! Causes in a matrix descriptor: a field that spoils the layout, or a start at the wrong k.

use super::{Cause, Diagnosis, in_step};
use crate::checks::fragments::Fragments;
use crate::checks::fragments::descriptors::{Described, Mended};
use crate::checks::fragments::points::{Point, halves, point_of};
use crate::checks::fragments::product::Product;
use crate::checks::fragments::rulings::Violation;
use crate::checks::fragments::sums::Term;
use crate::shadow::origins::Origins;

/// Where an operand would start if it had gone as far along k since its accumulator's first step as the other has.
fn start_in_step(product: &Product, side: usize, term: &Term) -> Option<Point> {
    let [own, other] = [side, 1 - side].map(|side| term.frame.factors[side].as_ref());
    let (own, other) = own.zip(other)?;
    let distance = halves(product.operands[1 - side].base - other.base)[other.tile.k_half];
    let columns = |side: usize| product.matrix(side).columns as i64;
    let mut shift = [0; 2];
    shift[own.tile.k_half] = distance.checked_div(other.tile.slot_spacing.gap)? * columns(side) / columns(1 - side)
        * own.tile.slot_spacing.gap;
    Some(own.base + point_of(shift))
}

impl Fragments<'_> {
    /// An operand of a product, if a descriptor gives it.
    pub(in crate::checks::fragments) fn described_operand(&self, product: &Product, side: usize) -> Option<Described> {
        self.described(product.site.warp, side).filter(|_| product.mma.is_tile())
    }

    pub(super) fn diagnose_descriptor(
        &self,
        origins: &Origins,
        product: &Product,
        term: Option<&Term>,
        violation: Violation,
        side: usize,
    ) -> Option<Diagnosis> {
        let own = self.described_operand(product, side)?;
        let warp = product.site.warp;
        let read = |operand: &Described| self.read_tile(origins, (warp, side), product.matrix(side), operand);
        let (given, held) = read(&own);
        let moved_to = |needed: Point| {
            let copies = self.shared_copies(origins, product, side);
            let wanted = copies[copies.binary_search_by_key(&needed, |copy| copy.0).ok()?].1;
            let moved = own.moved(given[held.points.iter().position(|&point| point != 0)?], wanted)?;
            (needed != held.first() && self.is_even(origins, &moved.operand)).then_some(moved)
        };
        // A start that is off may spoil the layout too. If the fields have served an earlier step, they are right.
        let earlier = self.earlier_term(product).filter(|_| violation != Violation::Twice);
        let Mended { fix, operand } = earlier
            .and_then(|earlier| moved_to(start_in_step(product, side, earlier)?))
            .or_else(|| self.mended_descriptor(origins, warp, side))
            .or_else(|| moved_to(in_step(product, side, term?)?.first()))?;
        let (wanted, needs) = read(&operand);
        let addresses = given.iter().zip(wanted).map(|(&given, wanted)| [Some(given), Some(wanted)]).collect();
        Some(Diagnosis {
            side,
            needs: Some(needs),
            cause: Some(Cause::Descriptor(fix)),
            is_tentative: false,
            addresses,
        })
    }

    /// Judges a tile of an operand whose descriptor is wrong, unless this tile is right all the same.
    #[cold]
    pub(in crate::checks::fragments) fn judge_descriptor(
        &mut self,
        origins: &Origins,
        product: &mut Product,
        side: usize,
    ) {
        let violation = Violation::Descriptor(side);
        let diagnosis = self.diagnose_descriptor(origins, product, None, violation, side);
        if diagnosis.is_some_and(|it| it.addresses.iter().any(|[given, wanted]| given != wanted)) {
            self.judge(origins, product, None, violation, (side, !0));
        }
    }
}
