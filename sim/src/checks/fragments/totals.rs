//! Adds two sums of the same results: the parts of a split k, or of a product that is scaled group by group.

use super::Fragments;
use super::points::{Point, halves};
use super::rulings::Violation;
use super::sums::{MAX_HISTORY, Sum, Term};
use super::tile::Nesting;
use crate::shadow::origins::{Marks, Origin, Place};

/// The most steps of a part that is not long.
const SHORT_PART: u32 = 64;

/// How far the rows of a result of one term lie from those of a result of another, if the two differ only in k.
fn distances([own, other]: [(&Term, [usize; 2]); 2]) -> Option<[Point; 2]> {
    let mut distances = [0; 2];
    for side in 0..2 {
        let factors = [own, other].map(|(term, at)| term.frame.factors[side].as_ref().map(|it| (it, it.row(at[side]))));
        match factors {
            [Some((factor, Some(own))), Some((_, Some(other)))] if factor.tile.is_along_k(other - own) => {
                distances[side] = other - own;
            }
            [None, None] if own.1[side] == other.1[side] => {}
            _ => return None,
        }
    }
    // Where a tile does not show which way k runs, the other operand has to have moved too.
    let is_doubtful = |side: usize| {
        let is_unclear = own.0.frame.factors[side].as_ref().is_some_and(|it| it.tile.nesting == Nesting::Interleaved);
        is_unclear && distances[side] != 0 && distances[1 - side] == 0
    };
    (!(0..2).any(is_doubtful)).then_some(distances)
}

/// A total has the places of its first part, and compilers exchange the operands of an addition at will. So the part
/// with the lower k goes first, whichever operand it is. Of long parts it is the longer, which saves copying its steps.
fn goes_second([own, other]: [&Term; 2], distances: [Point; 2]) -> bool {
    let [own, other] = [own, other].map(|term| term.step.length.max(SHORT_PART));
    own < other || own == other && distances < [0; 2]
}

impl<'a> Fragments<'a> {
    /// The sum of two results, unless they are different results of one product.
    pub(super) fn total(&mut self, parts: [Origin; 2]) -> Option<Origin> {
        let [
            Place::Result { index: own, lane, value },
            Place::Result { index: other, lane: other_lane, value: other_value },
        ] = parts.map(Origin::place)
        else {
            return None;
        };
        let sums = [own, other].map(|index| &self.values.sums[index]);
        let at = [sums[0].coordinates(lane, value), sums[1].coordinates(other_lane, other_value)];
        let leading = &sums[1].terms[0];
        let moved = match sums[0].terms.iter().find(|term| term.frame.families() == leading.frame.families()) {
            Some(term) => {
                let moved = distances([(term, at[0]), (leading, at[1])])?;
                if std::ptr::eq(term, &sums[0].terms[0]) && goes_second([term, leading], moved) {
                    return self.total([parts[1], parts[0]]);
                }
                moved
            }
            // Another product has no place in this sum unless its results lie where these do.
            None if at[0] == at[1] && sums[0].matrix.columns == sums[1].matrix.columns => [0; 2],
            None => return None,
        };
        let (index, marks) = match self.values.totals.get(&([own, other], moved)) {
            Some(&known) => known,
            None => {
                let (total, marks) = self.join([sums[0].clone(), sums[1].clone()], at);
                let index = self.values.sums.insert(total);
                *self.values.totals.entry(([own, other], moved)).or_insert((index, marks))
            }
        };
        Some(Origin::new(Place::Result { index, lane, value }).marked(parts[0].marks() | parts[1].marks() | marks))
    }

    /// The first sum with the steps of the second after its own. `at` has a row and a column of each that are added.
    fn join(&mut self, [mut total, other]: [Sum<'a>; 2], at: [[usize; 2]; 2]) -> (Sum<'a>, Marks) {
        let mut marks = Marks::NONE;
        for term in other.terms {
            let Some(own) = total.terms.iter_mut().find(|own| own.frame.families() == term.frame.families()) else {
                if at[0] != at[1] || !total.push(term) {
                    marks |= Marks::BLENDED;
                }
                continue;
            };
            let Some((moved, addends)) = distances([(own, at[0]), (&term, at[1])]).zip(term.step.addends()) else {
                marks |= Marks::BLENDED;
                continue;
            };
            for addend in addends {
                let offsets = [0, 1].map(|side| {
                    let half = addend.tiles[side].as_ref().map_or(0, |tile| tile.k_half);
                    addend.offsets[side] + halves(moved[side])[half]
                });
                let key = (addend.tiles.each_ref().map(Option::as_ref), offsets, addend.marks, addend.is_loose);
                own.step = self.steps.after(Some(&own.step), key, addend.sparse_group);
                if let Some(violation @ (Violation::Stuck(_) | Violation::Transposed(_))) = own.step.violation {
                    marks |= self.suspect_total(own, violation);
                }
            }
        }
        let room = (MAX_HISTORY as usize).saturating_sub(total.history.len());
        total.history.extend(other.history.into_iter().take(room));
        (total, marks)
    }
}
