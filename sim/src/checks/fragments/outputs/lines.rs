//! Each row of results goes to one row of the destination, and each column to one column.
//!
//! A declared shape shows that a destination has room for each line only once. Without one, the same results may rightly
//! be stored for each entry of a batch. So they count only within a tile, if a warp computes them twice, or if much of
//! a factor is never read.

use lanescope_isa::op::Op;
use rustc_hash::{FxHashMap, FxHashSet};

use super::StoredTile;
use super::form::Form;
use crate::Finding;
use crate::checks::fragments::points::halves;
use crate::checks::fragments::rulings::{PendingFinding, Rulings, Violation};
use crate::checks::fragments::shapes::{Axes, Shapes};
use crate::checks::fragments::sums::results_of;
use crate::checks::fragments::tile::Spacing;
use crate::checks::fragments::{FragmentContext, exhibits};
use crate::detail::{Detail, MmaOperand, Role, StoreSymptom, VectorStore, WrongStore};
use crate::report::finding_locations;
use crate::shadow::origins::{Marks, Position, allocation_of};

/// A line of results, with all else that tells its product from others.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Line {
    tensor: usize,
    side: usize,
    line: Position,
    /// Where the other side's lines lie, and where the k of the two factors start.
    context: [Position; 3],
}

/// A row or a column of a stored tile.
#[derive(Clone, Copy)]
struct Destination<'a> {
    stored: &'a StoredTile,
    index: usize,
    place: Position,
}

pub(super) struct Lines<'a> {
    context: &'a FragmentContext<'a>,
    shapes: &'a Shapes,
    /// See [`Outputs::indexed`](super::Outputs::indexed).
    indexed: &'a FxHashSet<usize>,
    /// The first place of each line, where the destination has room for it once.
    lines: FxHashMap<Line, Destination<'a>>,
    /// The first place of each tile, by its first row.
    tiles: FxHashMap<Line, Destination<'a>>,
}

impl<'a> Lines<'a> {
    pub(super) fn new(context: &'a FragmentContext<'a>, shapes: &'a Shapes, indexed: &'a FxHashSet<usize>) -> Self {
        Self { context, shapes, indexed, lines: FxHashMap::default(), tiles: FxHashMap::default() }
    }

    /// The tile lies in the shape `tensor`, whose `axes` follow its rows and its columns.
    pub(super) fn add(
        &mut self,
        stored: &'a StoredTile,
        form: &Form,
        (tensor, axes): (usize, [Axes; 2]),
        is_partly_unread: impl Fn(Position) -> bool,
        rulings: &mut Rulings,
    ) {
        let (frame, Some(runs)) = &stored.terms[0] else { return };
        let [Some(a), Some(b)] = &frame.factors else { return };
        let factors = [a, b];
        // Different functions of the same elements give different results.
        let is_altered = |side: usize| {
            runs.marks[side].has(Marks::ALTERED)
                && !runs.marks[side].has(Marks::NARROW)
                && !factors[side].tile.has_results
        };
        if frame.is_free(stored.marks | runs.marks[0] | runs.marks[1])
            || runs.is_loose
            || stored.terms.len() > 1
            || (0..2).any(is_altered)
        {
            return;
        }
        let shapes = self.shapes;
        let context = self.context;
        let mut report = |side: usize, both: [Destination; 2]| {
            let key = stored.exit.key(Violation::Repeated, stored.base.into());
            rulings.add_certain(key, || two_places(context, shapes, side, both, axes[side]));
        };
        let destinations = |side: usize| {
            stored.places(side).filter_map(move |(index, place)| {
                Some((factors[side].line(index)?, Destination { stored, index, place }))
            })
        };
        for side in 0..2 {
            let spacing = Spacing::of(destinations(side).map(|it| it.0));
            let is_same = |own: &(Position, Destination), other: &(Position, Destination)| {
                own.0 == other.0 && other.1.index < own.1.index && own.1.place != other.1.place
            };
            let mut repeats = destinations(side)
                .filter_map(|own| Some([destinations(side).find(|other| is_same(&own, other))?.1, own.1]));
            if let Some(both) = ((2..spacing.count).contains(&spacing.distinct)).then(|| repeats.next()).flatten() {
                return report(side, both);
            }
        }
        let mut positions = factors.iter().flat_map(|factor| halves(factor.base)).chain([stored.base]);
        if positions.any(|position| self.indexed.contains(&allocation_of(position))) {
            return;
        }
        let k_starts = factors.map(|factor| factor.k_start());
        if !shapes.0[tensor].is_declared {
            let Some(((row, own), (column, _))) = destinations(0).next().zip(destinations(1).next()) else { return };
            let known = *self
                .tiles
                .entry(Line { tensor, side: 0, line: row, context: [column, k_starts[0], k_starts[1]] })
                .or_insert(own);
            let is_recomputed = (known.stored.exit.cluster, known.stored.exit.warp)
                == (stored.exit.cluster, stored.exit.warp)
                && known.stored.mma != stored.mma;
            let moved_side = usize::from((own.place - known.place).abs() < stored.tile.pitch().unwrap_or(0));
            let side =
                (0..2).find(|&side| is_partly_unread([row, column][side])).or(is_recomputed.then_some(moved_side));
            if let Some(side) = side.filter(|_| known.place != own.place) {
                let first = |stored| Destination { stored, index: 0, place: stored.base };
                report(side, [first(known.stored), first(stored)]);
            }
            return;
        }
        for side in
            (0..2).filter(|_| !form.is_loose && axes[0] & axes[1] == 0 && form.factors.iter().all(|it| it.has_k()))
        {
            let Some(axis) = shapes.0[tensor].only(axes[side]) else { continue };
            let shape = |side: usize| factors[side].lines().next().and_then(|line| Some((line, shapes.find(line)?)));
            let Some(((first, own), (other_line, other))) = shape(side).zip(shape(1 - side)) else { continue };
            let summed = form.summed_axes(side);
            let spread = own.differing(first, factors[side].lines());
            // A longer axis has room for copies.
            if !own.is_declared
                || !own.axes_in(if spread == 0 { !summed } else { spread }).any(|own| own.extent == axis.extent)
            {
                continue;
            }
            let other_axes = other.differing(other_line, factors[1 - side].lines()) | form.summed_axes(1 - side);
            let keys = [0, 1].map(|side| {
                let key = shapes.find(k_starts[side]).filter(|_| factors[side].tile.has_results);
                key.map_or(0, |shape| shape.cleared(k_starts[side], form.factors[side].k))
            });
            let context = [other.cleared(other_line, other_axes), keys[0] ^ keys[1], form.shift.unwrap_or(0)];
            for (line, destination) in destinations(side) {
                let known = *self
                    .lines
                    .entry(Line { tensor, side, line: own.cleared(line, summed), context })
                    .or_insert(destination);
                if axis.of(known.place) != axis.of(destination.place) {
                    report(side, [known, destination]);
                }
            }
        }
    }
}

/// The finding for a line of results that goes to `both` places.
/// `axes` are those of the destination that follow the lines of that side.
fn two_places(
    context: &FragmentContext,
    shapes: &Shapes,
    side: usize,
    both: [Destination; 2],
    axes: Axes,
) -> PendingFinding {
    let grid = context.grid;
    let [first, second] = both;
    let operand = MmaOperand::ALL[side];
    let frame = &second.stored.terms[0].0;
    let factor = frame.factors[side].as_ref();
    let destination = shapes.find(second.place);
    let store = |Destination { stored, index, place }: Destination| VectorStore {
        block: grid.warp_id(stored.exit.cluster, stored.exit.warp).block,
        index,
        elements: destination.map(|shape| shape.name_of([place; 2], !axes)).unwrap_or_default(),
    };
    let name = |line: Position| shapes.name(&[line.into()], [frame.blank()[side], 0]);
    let line = frame.line(side, second.index).unwrap_or(0);
    // The line that is as far from this one as the second place is from the first.
    let needed = factor.zip(destination).and_then(|(factor, destination)| {
        let rows = destination.index(second.place, axes) - destination.index(first.place, axes);
        Some(name(line + rows * factor.tile.row_spacing.gap))
            .filter(|name| factor.tile.row_spacing.gap > 0 && name != "?")
    });
    let load = factor.and_then(|factor| factor.load);
    let is_from_ldmatrix = load.is_some_and(|pc| matches!(grid.program[pc].op, Op::LoadMatrix(..)));
    let symptom =
        StoreSymptom::VectorTwice { operand, vector: name(line), needed, stores: both.map(store), is_from_ldmatrix };
    let detail =
        Detail::WrongStore(WrongStore { tensor: destination.map(|it| it.name.clone()).unwrap_or_default(), symptom });
    let load = load.map(|pc| (pc, Role::OperandLoad { operand }));
    let further = load.clone().into_iter().chain([(frame.pc, Role::Product)]).collect();
    let mut pending = second.stored.exit.pending_finding(context, detail.clone(), false, further);
    let matrix = results_of(grid.program, second.stored.mma);
    let places = second.stored.tile.points(second.stored.base.into());
    let is_in_line = |element: usize| [element / matrix.columns, element % matrix.columns][side] == second.index;
    pending.picture = exhibits::stored(context, shapes, (matrix, frame), (&places, second.stored.exit), |element| {
        is_in_line(element).then_some(None)
    });
    // Within one tile it is the load that has repeated a line.
    if let Some(load) = load.filter(|_| std::ptr::eq(first.stored, second.stored)) {
        let exit = second.stored.exit;
        let further = [(frame.pc, Role::Product), (exit.store, grid.warp_role(exit.cluster, exit.warp))];
        pending.finding =
            Finding::in_language(grid.program.language, detail, finding_locations(grid.program, vec![load], further));
    }
    pending
}
