//! Tries an operand's registers in other orders, transposed, and with their halves swapped.

use std::sync::Arc;

use lanescope_isa::{LANES, Matrix, Route};

use super::Cause;
use crate::checks::fragments::Fragments;
use crate::checks::fragments::points::Points;
use crate::checks::fragments::product::Product;
use crate::checks::fragments::tile::{Nesting, Tile};
use crate::shadow::origins::Marks;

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
    /// Each change that mends an operand, with the tile that it leaves. The one that leaves the plainest comes first.
    pub(super) fn repairs(&self, product: &Product, side: usize) -> Vec<(Points, Cause)> {
        let matrix = product.matrix(side);
        let [own, other] = [side, 1 - side].map(|side| &product.operands[side]);
        let is_comparable =
            |tile: &&Arc<Tile>| tile.is_nested() && tile.slots.len() == matrix.columns && !other.is_flawed;
        let other_tile =
            other.tile.as_ref().filter(is_comparable).filter(|_| !(own.marks | other.marks).has(Marks::NARROW));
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
        let repair = |change @ (order, is_transposed, swapped_halves): (&[usize], bool, u8)| {
            let needs = changed(matrix, &points, change);
            let tile = Tile::new(&needs);
            let is_whole = own.tile.as_ref().is_some_and(|it| tile.slot_spacing.count >= it.slot_spacing.count);
            let is_mended = tile.is_plain() && is_whole && other_tile.is_none_or(|other| agree(&tile, other));
            // By custom an operand has k as its last axis, and scores have their keys as columns.
            let rank = (tile.complexity(), tile.nesting != Nesting::RowMajor);
            is_mended.then(|| (rank, needs, Cause::Registers { order: order.to_vec(), is_transposed, swapped_halves }))
        };
        let mut repairs: Vec<_> = changes.into_iter().skip(1).filter_map(repair).collect();
        repairs.sort_by_key(|repair| repair.0);
        repairs.into_iter().map(|(_, needs, cause)| (needs, cause)).collect()
    }
}

/// For each element of a matrix, whether a change to its registers moves it.
pub(super) fn moved_elements(matrix: &Matrix, change: (&[usize], bool, u8)) -> Vec<bool> {
    let indices = Points { columns: matrix.columns, points: (0..).take(matrix.holders.len()).collect() };
    changed(matrix, &indices, change).points.iter().zip(&indices.points).map(|(new, old)| new != old).collect()
}
