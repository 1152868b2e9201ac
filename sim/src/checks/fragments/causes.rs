//! Which operand is wrong, what it should hold, and which known slip would explain it.
//!
//! A cause is proved by undoing it: the registers are transposed or exchanged and read again. Slips in shared memory
//! are proved in [`addresses`](super::addresses).

use lanescope_isa::Route;
use rustc_hash::FxHashSet;

use super::Fragments;
use super::product::{Product, compare};
use super::rulings::Violation;
use crate::checks::fragments::origins::{ABSENT, Axis, Operand, Point, Points};
use crate::shadow::routed;
use crate::swizzle::Swizzle;

/// Tiles in which weights are stored have fewer elements in a row.
const NARROW_TILE: i64 = 128;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    /// Each 8×8 matrix is transposed.
    Transposed,
    /// Register `i` should be the present register `order[i]`, perhaps transposed as well.
    Exchanged { order: Vec<usize>, transposed: bool },
    /// Register `i` should be this output of its `ldmatrix`.
    Paired(Vec<usize>),
    /// The `ldmatrix` has the right rows from the wrong lanes: this lane should give the address of that one.
    RowAddresses(usize, usize),
    /// What is needed lies this many bytes further on.
    Stage(i64),
    /// This many bytes are added to a swizzled address, where they should go in before the swizzle.
    AddedLate(u32),
    /// The writer's and the reader's.
    Swizzles([Option<Swizzle>; 2]),
    /// The writer's and the reader's bytes from row to row.
    Pitches([i64; 2]),
    /// The tensor is walked with this many elements from row to row, and has that many.
    Stride(i64, u64),
}

#[derive(Default)]
pub(super) struct Diagnosis {
    pub(super) side: usize,
    /// What the operand should hold, as far as that can be said.
    pub(super) needs: Option<Points>,
    pub(super) cause: Option<Cause>,
    /// On the diagonal of a square matrix, a tile with a1 and a2 exchanged is also its transpose with `.trans` amiss.
    pub(super) is_tentative: bool,
    /// For each element: the shared address that it was read from, and that of the element that is needed.
    pub(super) addresses: Vec<[Option<u32>; 2]>,
}

/// All orders of that many things, those that move the fewest first.
pub(super) fn orders(count: usize) -> Vec<Vec<usize>> {
    let digits =
        |number: usize| (0..count as u32).rev().map(|place| number / count.pow(place) % count).collect::<Vec<_>>();
    let mut orders: Vec<_> =
        (0..count.pow(count as u32)).map(digits).filter(|order| (0..count).all(|i| order.contains(&i))).collect();
    orders.sort_by_key(|order| order.iter().enumerate().filter(|(i, j)| i != *j).count());
    orders
}

fn live_slots(operand: &Operand) -> usize {
    (0..operand.grid().columns).filter(|&slot| operand.grid().rows().any(|row| row[slot] != 0)).count()
}

impl Fragments<'_> {
    pub(super) fn diagnose(&mut self, product: &Product, violation: Violation) -> Diagnosis {
        let ks = |side: usize| {
            product.operands[side].reading.iter().flat_map(|reading| &reading.ks).filter(|&&k| k != ABSENT)
        };
        let sides = match violation {
            Violation::Mixed(side) => vec![side],
            Violation::Moved(side) | Violation::Transposed(side) => return Diagnosis { side, ..Diagnosis::default() },
            // The likelier culprit first: the one whose k is out of order, or else ahead.
            Violation::Order if ks(0).is_sorted() => vec![1, 0],
            Violation::Offset if ks(1).next() > ks(0).next() => vec![1, 0],
            Violation::Order | Violation::Offset => vec![0, 1],
            _ => {
                return Diagnosis { addresses: self.addresses(product, 0, &Points::default()), ..Diagnosis::default() };
            }
        };
        let mut diagnoses = Vec::new();
        for &side in sides.iter().filter(|_| violation != Violation::Offset) {
            if let Some(repair) = self.repair(product, side) {
                return repair;
            }
        }
        if let (Violation::Mixed(side), Some(cause)) = (violation, self.wrong_stride(product, sides[0])) {
            diagnoses.extend(self.candidates(product, side, violation).pop().map(|needs| {
                let addresses = self.addresses(product, side, &Points::default());
                Diagnosis { side, needs: Some(needs), cause: Some(cause), addresses, is_tentative: false }
            }));
        }
        for &side in &sides {
            for needs in self.candidates(product, side, violation) {
                let addresses = self.addresses(product, side, &needs);
                let cause = self.misaddressing(product, side, &addresses);
                diagnoses.push(Diagnosis { side, needs: Some(needs), cause, addresses, is_tentative: false });
            }
        }
        // A slip in shared memory can look like one in global memory, but not the other way round.
        let rank = |diagnosis: &Diagnosis| {
            diagnosis.cause.as_ref().map_or(2, |cause| usize::from(matches!(cause, Cause::Stride(..))))
        };
        let best = (0..diagnoses.len()).min_by_key(|&i| rank(&diagnoses[i])).unwrap_or(0);
        diagnoses.into_iter().nth(best).unwrap_or_else(|| {
            let addresses = self.addresses(product, sides[0], &Points::default());
            Diagnosis { side: sides[0], addresses, ..Diagnosis::default() }
        })
    }

    /// Tries the registers in every order, as they are and transposed.
    fn repair(&mut self, product: &Product, side: usize) -> Option<Diagnosis> {
        let (matrix, other, route) =
            (product.mma.matrices()[side], &*product.operands[1 - side], Route::transposition());
        let plain: Vec<_> =
            product.slots[side].iter().map(|&slot| self.origins.bytes(product.site.warp, slot)).collect();
        let turned: Vec<_> = plain.iter().map(|bytes| routed(&route, bytes.as_flattened(), 0)).collect();
        let orders = if plain.len() <= 4 { orders(plain.len()) } else { vec![(0..plain.len()).collect()] };
        let tries = orders.iter().map(|order| (order, false)).skip(1);
        let tries = [(&orders[0], true)].into_iter().chain(tries.clone()).chain(tries.map(|(order, _)| (order, true)));
        let (tensor_table, own) = (&self.context.tensor_table, &product.operands[side]);
        let (_, [down, along]) = own.grid().outline(tensor_table);
        // If an axis is as long as the other operand's k, then k runs along such a one.
        let extent = other.reading.as_ref().map(|reading| reading.factor.extent);
        let fitting = tensor_table
            .axes_in(own.grid().example(), down | along)
            .filter(|axis| Some(axis.extent as i64) == extent)
            .count();
        let repairs = tries.filter_map(|(order, transposed)| {
            let rows: Vec<_> = order.iter().map(|&i| if transposed { turned[i] } else { plain[i] }).collect();
            let repaired = self.origins.operand_of(matrix, &rows);
            let pair = if side == 0 { [&repaired, other] } else { [other, &repaired] };
            let agrees = other.reading.is_none() || matches!(compare(product.mma, pair), Some(Ok(_)));
            let reading = repaired.reading.as_ref().filter(|reading| agrees && reading.is_plain && !reading.k.1)?;
            let is_whole =
                live_slots(&repaired) >= live_slots(own) && (fitting == 0 || Some(reading.factor.extent) == extent);
            let cause = match order.is_sorted() {
                true => Cause::Transposed,
                false => Cause::Exchanged { order: order.clone(), transposed },
            };
            // By custom A has k as its last axis, and scores have their keys as columns.
            let is_customary = side == 0
                && tensor_table
                    .axes_in(own.grid().example(), down | along)
                    .last()
                    .is_some_and(|axis| axis.mask == reading.factor.k);
            is_whole.then_some((!is_customary, cause, repaired.grid().clone()))
        });
        let (_, cause, needs) = repairs.min_by_key(|repair| repair.0)?;
        let least = |axis: Axis| needs.known().map(|point| axis.of(point)).min();
        let corners: FxHashSet<_> = tensor_table.axes_in(needs.example(), down | along).map(least).collect();
        let is_tentative = down & along != 0 && fitting != 1 && corners.len() == 1;
        Some(Diagnosis {
            side,
            addresses: self.addresses(product, side, &needs),
            needs: Some(needs),
            cause: Some(cause),
            is_tentative,
        })
    }

    /// Whether the operand is a plain tile of its tensor under another leading dimension. A narrow one that divides
    /// the true one is left alone, since a tensor that is stored tile by tile looks the same.
    fn wrong_stride(&self, product: &Product, side: usize) -> Option<Cause> {
        let (own, other, tensor_table) =
            (&product.operands[side], product.operands[1 - side].reading.as_ref()?, &self.context.tensor_table);
        let (grid, columns) = (own.grid(), own.grid().columns);
        let mut axes =
            tensor_table.axes(grid.example()).filter(|_| own.sum.is_none() && !own.is_doubtful()).collect::<Vec<_>>();
        let (inner, outer) = axes.pop().zip(axes.pop())?;
        let steps = |by: usize| {
            let pairs =
                grid.points.iter().zip(&grid.points[by..]).enumerate().filter(|(i, _)| by > 1 || (i + 1) % columns > 0);
            let known = pairs.filter(|(_, (a, b))| **a != 0 && **b != 0);
            let steps: FxHashSet<_> =
                known.map(|(_, (&a, &b))| tensor_table.index(b, !0) - tensor_table.index(a, !0)).collect();
            steps.iter().next().copied().filter(|_| steps.len() == 1)
        };
        let (pitch, run, k) = match (steps(columns)?, steps(1)?) {
            (pitch, 1) => (pitch, columns, inner),
            (1, pitch) => (pitch, grid.rows().count(), outer),
            _ => return None,
        };
        let is_tiled = pitch < NARROW_TILE && inner.extent as i64 % pitch.max(1) == 0;
        let is_plain = pitch >= run as i64 && inner.extent >= run as u64 && k.extent as i64 == other.factor.extent;
        // One more or one less than the true one is a band or a skew.
        (is_plain && !is_tiled && pitch.abs_diff(inner.extent as i64) > 1).then_some(Cause::Stride(pitch, inner.extent))
    }

    /// The axis that an operand means by k.
    fn k_axis(&self, own: &Operand, other: &Operand) -> Option<Axis> {
        let (tensor_table, other) = (&self.context.tensor_table, other.reading.as_ref());
        let (_, [down, along]) = own.grid().outline(tensor_table);
        let first = own.grid().rows().find(|row| row.iter().any(|&point| point != 0))?;
        tensor_table.axes_in(own.grid().example(), along).max_by_key(|axis| {
            let fits = other.is_some_and(|other| other.factor.extent == axis.extent as i64);
            let shared =
                own.grid().known().filter(|&point| other.is_some_and(|other| other.ks.contains(&axis.of(point))));
            let values =
                first.iter().filter(|&&point| point != 0).map(|&point| axis.of(point)).collect::<FxHashSet<_>>();
            (fits, axis.mask & down == 0, shared.count(), values.len())
        })
    }

    /// What the operand may be meant to hold: the other's k, in its own rows as best they can be made out.
    fn candidates(&self, product: &Product, side: usize, violation: Violation) -> Vec<Points> {
        let (own, other, tensor_table) =
            (&product.operands[side], &product.operands[1 - side], &self.context.tensor_table);
        let Some(axis) = self.k_axis(own, other) else { return Vec::new() };
        let (([heads, tops], _), columns) = (own.grid().outline(tensor_table), own.grid().columns);
        let first = tops.iter().position(|&top| top != 0).unwrap_or(0);
        let ks: Vec<i64> =
            match other.reading.as_ref().filter(|other| other.ks.len() == columns && other.ks[first] != ABSENT) {
                Some(other) => {
                    let earlier =
                        product.term().zip(product.start.sum.as_ref()).map(|(term, sum)| sum.terms[term].frame.offset);
                    let offset = match earlier.filter(|_| violation == Violation::Offset) {
                        Some(offset) => [-offset, offset][side],
                        None if other.factor.extent == axis.extent as i64 => 0,
                        None => axis.of(tops[first]) - other.ks[first],
                    };
                    other.ks.iter().map(|&k| k.saturating_add(offset)).collect()
                }
                None => (0..columns).map(|slot| axis.of(tops[first]) + slot as i64 - first as i64).collect(),
            };
        let sorted = |points: &mut dyn Iterator<Item = Point>| {
            Vec::from_iter(
                points.filter(|&p| p != 0).map(|p| p & !axis.mask).collect::<std::collections::BTreeSet<_>>(),
            )
        };
        let (all, known) = (sorted(&mut own.grid().known()), heads.iter().filter(|&&head| head != 0).count());
        let across = tensor_table
            .axes(tops[first])
            .filter(|other| *other != axis)
            .max_by_key(|other| own.grid().known().map(|point| other.of(point)).collect::<FxHashSet<_>>().len());
        let counted = |row: usize| across.and_then(|across| across.moved(heads[0], across.of(heads[0]) + row as i64));
        let lists = [
            (sorted(&mut heads.iter().copied()).len() == known).then(|| heads.clone()),
            (all.len() == heads.len()).then_some(all),
            (heads[0] != 0).then(|| (0..heads.len()).map(|row| counted(row).unwrap_or(0)).collect()),
        ];
        let grid = |lines: Vec<Point>| {
            let row = |line: Point| ks.iter().map(move |&k| axis.moved(line, k).filter(|_| line != 0).unwrap_or(0));
            Points { columns, points: lines.into_iter().flat_map(row).collect() }
        };
        lists.into_iter().flatten().map(grid).collect()
    }
}
