//! Which operand is wrong, what it should hold, and which known slip would explain it.
//!
//! A cause is proved by undoing it. Slips among registers are tried in [`repairs`], those in shared memory in
//! [`addresses`], and those of a `wgmma` in [`descriptors`].

mod addresses;
mod descriptors;
mod findings;
mod fixes;
mod repairs;

pub(super) use self::findings::register_row;
pub(super) use self::repairs::orders;
use super::Fragments;
use super::judge::are_alike;
use super::points::{Point, Points, halves, point_of};
use super::product::Product;
use super::rulings::Violation;
use super::sums::Term;
use super::tile::{Nesting, Tile, present};
use crate::detail::DescriptorFix;
use crate::shadow::origins::Origins;
use crate::swizzle::Swizzle;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    /// Register `i` should be the present register `order[i]`. Each 8×8 block may have to be transposed too, or the two
    /// halves of some registers swapped, which are given as bits.
    Registers {
        order: Vec<usize>,
        is_transposed: bool,
        swapped_halves: u8,
    },
    /// Register `i` should be this output of its `ldmatrix`.
    Paired(Vec<usize>),
    /// The `ldmatrix` has the right rows from the wrong lanes: this lane should give the address of that one.
    RowAddresses(usize, usize),
    /// What is needed lies this many bytes further on.
    Stage(i64),
    /// This many bytes are added to a swizzled address, where they should go in before the swizzle.
    AddedLate(u32),
    /// The writer's swizzle and the reader's.
    Swizzles([Option<Swizzle>; 2]),
    /// The writer's and the reader's bytes from row to row.
    Pitches([i64; 2]),
    /// The elements from row to row: as the tensor is walked, and as it is declared.
    Stride(i64, i64),
    Descriptor(DescriptorFix),
}

#[derive(Default)]
pub(super) struct Diagnosis {
    pub(super) side: usize,
    /// What the operand should hold, as far as that can be said.
    pub(super) needs: Option<Points>,
    pub(super) cause: Option<Cause>,
    /// A tile with a1 and a2 exchanged is also its transpose with `.trans` amiss. Only the next step tells which.
    pub(super) is_tentative: bool,
    /// For each element: the shared address that it was read from, and that of the element that is needed.
    pub(super) addresses: Vec<[Option<u32>; 2]>,
}

impl Fragments<'_> {
    /// The likeliest account of a violation. `term` is given if it is the steps of that term that break the rule.
    pub(super) fn diagnose(
        &self,
        origins: &Origins,
        product: &Product,
        term: Option<&Term>,
        violation: Violation,
    ) -> Diagnosis {
        let is_within_tile = term.is_none_or(|term| !term.step.addend.is_in_order());
        // The likelier culprit comes first: the one whose k is out of order, or else not at its end, or else ahead.
        let is_b_likelier = match violation {
            Violation::Order if is_within_tile => product.operands[0].has_sorted_k(),
            Violation::Order => {
                term.is_some_and(|term| term.step.addend.pairs().iter().any(|it| it.1[0] == term.step.bounds[0][1]))
            }
            _ => product.operands[1].k(0) > product.operands[0].k(0),
        };
        let sides = match violation {
            Violation::Order | Violation::Offset if is_b_likelier => vec![1, 0],
            Violation::Order | Violation::Offset => vec![0, 1],
            _ => vec![violation.side().unwrap_or(0)],
        };
        if let Some(found) =
            sides.iter().find_map(|&side| self.diagnose_descriptor(origins, product, term, violation, side))
        {
            return found;
        }
        let mut diagnoses = Vec::new();
        for &side in &sides {
            let copies = self.shared_copies(origins, product, side);
            let diagnosis = |needs: Option<Points>, cause| {
                let addresses = self.addresses(origins, product, side, &copies, needs.as_ref());
                Diagnosis { side, needs, cause, addresses, is_tentative: false }
            };
            let candidates = match violation {
                Violation::Jumbled(_) | Violation::Order if is_within_tile => {
                    let is_in_registers = self.described_operand(product, side).is_none();
                    let repairs = is_in_registers.then(|| self.repairs(product, side)).into_iter().flatten();
                    diagnoses.extend(repairs.map(|(needs, cause)| diagnosis(Some(needs), Some(cause))));
                    self.plain_tiles(product, side, &copies)
                }
                Violation::StrayRows(_) | Violation::Stride(_) => self.plain_tiles(product, side, &copies),
                Violation::Order | Violation::Offset | Violation::Stuck(_) => {
                    term.and_then(|term| in_step(product, side, term)).into_iter().collect()
                }
                _ => Vec::new(),
            };
            let stride = term
                .filter(|_| violation == Violation::Stride(side))
                .and_then(|it| self.wrong_stride(product, side, it));
            for needs in candidates {
                let found = diagnosis(Some(needs), None);
                let cause = self.misaddressing(origins, product, side, &found.addresses);
                diagnoses.push(Diagnosis {
                    cause: cause.or(stride.map(|(used, actual)| Cause::Stride(used, actual))),
                    ..found
                });
            }
            diagnoses.push(diagnosis(None, None));
        }
        let mut ranked: Vec<_> = diagnoses.into_iter().map(|it| (self.rank(product, &it), it)).collect();
        ranked.sort_by_key(|(rank, _)| *rank);
        let nesting = |diagnosis: &Diagnosis| diagnosis.needs.as_ref().map(|needs| Tile::new(needs).nesting);
        let mut ranked = ranked.into_iter();
        let Some((rank, best)) = ranked.next() else { return Diagnosis::default() };
        let has_rival =
            ranked.any(|(other, it)| other.0 == rank.0 && best.cause.is_some() && nesting(&it) != nesting(&best));
        let turns =
            |it: &Diagnosis| matches!(it.cause, Some(Cause::Registers { .. })) && product.operands[it.side].is_flawed;
        let is_tentative = turns(&best)
            && has_rival
            && self.earlier_term(product).is_none()
            && product.operands[best.side].sum.is_none();
        Diagnosis { is_tentative, ..best }
    }

    /// How unlikely a diagnosis is: whether an earlier step or the shapes have k run another way, whether it lacks a
    /// cause, and how much it asks for.
    fn rank(&self, product: &Product, Diagnosis { side, needs, cause, .. }: &Diagnosis) -> ([bool; 2], bool, u8) {
        let own = &product.operands[*side];
        let doubts = needs.as_ref().map_or([true; 2], |needs| {
            let tile = Tile::new(needs);
            let earlier = self.earlier_term(product).and_then(|term| term.frame.factors[*side].as_ref());
            let shape = self.context.shapes.find(halves(needs.first())[tile.k_half]).filter(|shape| !shape.is_flat());
            let axes = shape
                .and_then(|shape| shape.only(shape.along(tile.slot_spacing.gap)))
                .zip(product.operands[1 - side].k_axis);
            [
                earlier.is_some_and(|it| !tile.is_along_k(own.base - it.base)),
                axes.is_some_and(|(own, other)| own.extent != other.extent),
            ]
        });
        let effort = match cause {
            Some(Cause::Registers { order, is_transposed, .. }) => 2 * u8::from(*is_transposed && !order.is_sorted()),
            // A slip in shared memory can look like one in global memory, but not the other way round.
            Some(Cause::Stride(..)) => 3,
            _ => 1,
        };
        (doubts, cause.is_none(), effort)
    }

    /// The plain tiles that an operand may be meant to be, with the likeliest first. They start where it starts, and have
    /// the other operand's order of k. `copies` are its tensor's elements in shared memory.
    fn plain_tiles(&self, product: &Product, side: usize, copies: &[(Point, u32)]) -> Vec<Points> {
        let own = &product.operands[side];
        let matrix = product.matrix(side);
        let Some(tile) = own.tile.as_ref().filter(|tile| !tile.has_results && tile.k(0).is_some()) else {
            return Vec::new();
        };
        let bits = tile.element_bits;
        let other =
            product.operands[1 - side].tile.as_ref().filter(|it| it.slots.len() == matrix.columns && it.is_nested());
        let k = |slot: usize| {
            other.and_then(|it| (it.k(slot)? - it.k(0)?).checked_div(it.slot_spacing.gap)).unwrap_or(slot as i64)
        };
        let declared = self.context.shapes.find(own.base as i64).filter(|shape| !shape.is_flat());
        let mut pitches: Vec<i64> =
            declared.iter().flat_map(|it| it.axes.iter().rev().skip(1)).map(|it| it.stride).collect();
        // The rows of a tile in shared memory are runs, which start a pitch apart.
        let starts = copies.windows(2).filter(|pair| pair[1].0 - pair[0].0 > 64).map(|pair| pair[1].0 as i64);
        let starts: Vec<_> = copies.first().map(|first| first.0 as i64).into_iter().chain(starts).collect();
        pitches.extend(tile.box_pitch());
        pitches.extend(starts.windows(2).map(|pair| pair[1] - pair[0]).min());
        // Where the rows abut, their length is a little more or less than the distances in the operand.
        let reach = present(&tile.rows, 0).chain(present(&tile.slots, 0)).map(i64::abs).max().unwrap_or(0);
        for count in [matrix.rows, matrix.columns] {
            let estimate = (reach / (count as i64 - 1) + 64) / 128;
            pitches.extend([0, 1, -1, 2, -2, 3, -3].map(|more| 128 * (estimate + more)));
        }
        let is_row_major = tile.nesting != Nesting::ColumnMajor && tile.k(1).is_none_or(|next| next.abs() <= 8 * bits);
        let mut tiles = Vec::new();
        for is_row_major in [is_row_major, !is_row_major] {
            for &pitch in pitches.iter().filter(|&&pitch| pitch >= 8 * bits) {
                let [row_stride, k_stride] = if is_row_major { [pitch, bits] } else { [bits, pitch] };
                let offset = |element: usize| {
                    (element / matrix.columns) as i64 * row_stride + k(element % matrix.columns) * k_stride
                };
                let points = (0..matrix.holders.len()).map(|element| own.base + Point::from(offset(element)));
                tiles.push(Points { columns: matrix.columns, points: points.collect() });
            }
        }
        tiles
    }
}

/// An operand's own tile, moved to the k that the other operand has.
fn in_step(product: &Product, side: usize, term: &Term) -> Option<Points> {
    let [own, other] = [side, 1 - side].map(|side| &product.operands[side]);
    let tile = own.tile.as_ref().filter(|tile| tile.is_nested() && tile.slot_spacing.is_even())?;
    let step = &term.step;
    let &(slot, offsets) = step.addend.pairs().first().filter(|_| product.mma.sparse_group().is_none())?;
    let index = |side: usize| (offsets[side] - step.bounds[side][0]).checked_div(step.units[side]);
    let lag = if are_alike(product) { other.k(slot)? - own.k(slot)? } else { index(1 - side)? - index(side)? };
    let mut shift = [0; 2];
    shift[tile.k_half] = lag * step.units[side];
    (lag != 0).then(|| tile.points(own.base + point_of(shift)))
}
