//! Tries an operand's registers in other orders, transposed, and with their halves swapped.

use lanescope_isa::{LANES, Matrix, Route};

use super::Cause;
use crate::checks::fragments::Fragments;
use crate::checks::fragments::points::{Points, halves};
use crate::checks::fragments::product::Product;
use crate::checks::fragments::tile::{Nesting, Tile};

/// All orders of that many things, those that move the fewest first.
pub(in crate::checks::fragments) fn orders(count: usize) -> Vec<Vec<usize>> {
    let digits =
        |number: usize| (0..count as u32).rev().map(|place| number / count.pow(place) % count).collect::<Vec<_>>();
    let mut orders: Vec<_> =
        (0..count.pow(count as u32)).map(digits).filter(|order| (0..count).all(|i| order.contains(&i))).collect();
    orders.sort_by_key(|order| order.iter().enumerate().filter(|(i, j)| i != *j).count());
    orders
}

/// What a matrix with these points holds after a change to its registers.
fn changed(matrix: &Matrix, points: &Points, (order, is_transposed, swapped_halves): (&[usize], bool, u8)) -> Points {
    let bits = matrix.ty.bits() as usize;
    let route = Route::transposition();
    let point = |&(lane, value): &(usize, usize)| {
        let register = value * bits / 32;
        let mut half = 2 * lane + ((value * bits / 16 % 2) ^ usize::from(swapped_halves >> register & 1));
        if is_transposed {
            half = route.source(half);
        }
        let bit = 32 * order[register] + 16 * (half % 2) + value * bits % 16;
        points.points[matrix.element(half / 2 % LANES, bit / bits)]
    };
    Points { columns: points.columns, points: matrix.holders.iter().map(point).collect() }
}

/// Whether two tiles have their slots in one order.
fn agree(own: &Tile, other: &Tile) -> bool {
    let mut pairs: Vec<_> = (0..own.slots.len()).filter_map(|slot| own.k(slot).zip(other.k(slot))).collect();
    pairs.sort_unstable();
    pairs.windows(2).all(|pair| pair[0].0 < pair[1].0 && pair[0].1 < pair[1].1)
}

impl Fragments<'_> {
    /// The change that mends an operand and leaves the plainest tile: that tile, the change, and whether the transposed
    /// tile might be meant as well.
    pub(super) fn repair(&self, product: &Product, side: usize) -> Option<(Points, Cause, bool)> {
        let matrix = product.matrix(side);
        let [own, other] = [side, 1 - side].map(|side| &product.operands[side]);
        let other_tile = other.tile.as_ref().filter(|it| it.is_nested() && it.slots.len() == matrix.columns);
        let points = product.points(side);
        let bits = matrix.ty.bits();
        let registers = matrix.registers();
        let orders = if registers <= 4 && bits <= 32 { orders(registers) } else { vec![(0..registers).collect()] };
        let mut changes = Vec::new();
        for is_transposed in [false, true].into_iter().filter(|&it| !it || bits <= 16) {
            changes.extend(orders.iter().map(|order| (&order[..], is_transposed, 0)));
        }
        if bits == 16 && registers <= 4 {
            changes.extend((1..1 << registers).map(|swapped_halves| (&orders[0][..], false, swapped_halves)));
        }
        // An earlier step shows which way k runs, and so does a declared axis that is as long as the other operand's k.
        let earlier = self.earlier_term(product).and_then(|term| term.frame.factors[side].as_ref());
        let runs_along_k = |tile: &Tile, start: i64| {
            let by_step =
                earlier.filter(|it| it.base != own.base).map(|earlier| tile.is_along_k(own.base - earlier.base));
            let axis = self.context.shapes.find(start).and_then(|it| it.only(it.along(tile.slot_spacing.gap)));
            (by_step, axis.zip(other.k_axis).map(|(own, other)| own.extent == other.extent))
        };
        let mut repairs = Vec::new();
        for (index, &change) in changes.iter().enumerate().skip(1) {
            let needs = changed(matrix, &points, change);
            let tile = Tile::new(&needs);
            let is_whole = own.tile.as_ref().is_some_and(|it| tile.slot_spacing.count >= it.slot_spacing.count);
            if tile.is_nested() && is_whole && other_tile.is_none_or(|other| agree(&tile, other)) {
                let (by_step, by_shape) = runs_along_k(&tile, halves(needs.first())[tile.k_half]);
                let doubts = [by_step, by_shape].map(|it| it == Some(false));
                // By custom an operand has k as its last axis, and scores have their keys as columns.
                let is_customary = tile.nesting == Nesting::RowMajor;
                repairs.push(((doubts, tile.complexity(), !is_customary, index), needs));
            }
        }
        let ((doubts, complexity, is_unusual, index), needs) = repairs.iter().min_by_key(|repair| repair.0)?.clone();
        let has_rival =
            repairs.iter().any(|(rank, _)| (rank.0, rank.1) == (doubts, complexity) && rank.2 != is_unusual);
        let (order, is_transposed, swapped_halves) = changes[index];
        let is_tentative = has_rival && self.earlier_term(product).is_none() && own.sum.is_none();
        Some((needs, Cause::Registers { order: order.to_vec(), is_transposed, swapped_halves }, is_tentative))
    }
}
