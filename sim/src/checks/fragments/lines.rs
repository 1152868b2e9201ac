//! Each row of results goes to one row of the destination, and each column to one column, in all tiles and blocks.

use lanescope_isa::Pc;
use lanescope_isa::op::Op;
use rustc_hash::FxHashMap;

use super::rulings::{PendingFinding, Rulings, Violation};
use super::stores::{StoreSite, Tile};
use super::{FragmentContext, exhibits};
use crate::checks::fragments::origins::{Axis, Origin, Point};
use crate::detail::{Detail, MmaOperand, Role, StoreSymptom, VectorStore, WrongStore};

/// A line of results, with all else that tells its product from others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Line {
    tensor: usize,
    side: usize,
    line: Origin,
    /// The other side's line, less the axes that vary within a tile.
    context: (u64, i64),
}

/// Where a line went.
#[derive(Clone, Copy, Debug)]
struct Destination {
    place: Point,
    axis: Axis,
    blank: u64,
    exit: StoreSite,
    mma: Pc,
    load: Option<Pc>,
    /// Its position among the lines of its `mma`.
    index: usize,
}

#[derive(Default)]
pub(super) struct Lines(FxHashMap<Line, Destination>);

impl Lines {
    /// `places` has the first place of each line on that side, which differ in `axes`.
    pub(super) fn add(
        &mut self,
        context: &FragmentContext,
        tile: &Tile,
        side: usize,
        (places, axes): (&[Point], Point),
        rulings: &mut Rulings,
    ) {
        let (tensor_table, frame) = (&context.tensor_table, tile.sum.frame());
        let mut axes = tensor_table.axes_in(tile.places.example(), axes);
        let (Some(axis), None, false) = (axes.next(), axes.next(), frame.form.is_loose) else { return };
        let Some(other) = frame.first_line(1 - side).map(|line| line.0 & !frame.spreads[1 - side]) else { return };
        let blank = frame.form.factors[side].blank();
        for (index, &place) in places.iter().enumerate().filter(|(_, place)| **place != 0) {
            let Some(line) = frame.line(side, index) else { continue };
            // A longer axis has room for copies.
            if tensor_table.axes_in(line.0.into(), (!blank).into()).any(|own| own.extent == axis.extent) {
                let spot =
                    Destination { place, axis, blank, exit: tile.exit, mma: frame.pc, load: frame.loads[side], index };
                let line = Line { tensor: tile.tensor, side, line, context: (other, frame.offset) };
                self.place(context, line, spot, Some(tile), rulings);
            }
        }
    }

    /// The `tile` of the spot is gone once its block has ended.
    fn place(
        &mut self,
        context: &FragmentContext,
        line: Line,
        spot: Destination,
        tile: Option<&Tile>,
        rulings: &mut Rulings,
    ) {
        let known = *self.0.entry(line).or_insert(spot);
        if known.axis != spot.axis || (known.place ^ spot.place) & spot.axis.mask != 0 {
            let picture = |tile: &Tile| {
                let index = |element: usize| [element / tile.places.columns, element % tile.places.columns][line.side];
                exhibits::stored(context, tile, |element| (index(element) == spot.index).then_some(None))
            };
            let key = spot.exit.key(context, Violation::Repeated, line.tensor);
            rulings.add_certain(key, || PendingFinding {
                picture: tile.and_then(picture),
                ..two_places(context, line, [known, spot])
            });
        }
    }

    pub(super) fn absorb(&mut self, cluster: Self, context: &FragmentContext, rulings: &mut Rulings) {
        cluster.0.into_iter().for_each(|(line, spot)| self.place(context, line, spot, None, rulings));
    }
}

fn two_places(
    context: &FragmentContext,
    Line { tensor, side, line, .. }: Line,
    spots: [Destination; 2],
) -> PendingFinding {
    let FragmentContext { grid, tensor_table, .. } = context;
    let [first, second] = spots;
    let operand = MmaOperand::ALL[side];
    let store = |spot: Destination| VectorStore {
        block: grid.warp_id(spot.exit.cluster, spot.exit.warp).block,
        index: spot.index,
        elements: tensor_table.name(&[spot.place], tensor_table.widen(spot.place, !spot.axis.mask)),
    };
    let symptom = StoreSymptom::VectorTwice {
        operand,
        vector: tensor_table.name(&[line.0.into()], first.blank.into()),
        stores: spots.map(store),
        is_from_ldmatrix: second.load.is_some_and(|pc| matches!(grid.program[pc].op, Op::LoadMatrix(..))),
    };
    let detail = Detail::WrongStore(WrongStore { tensor: tensor_table.infos[tensor].tensor.name.clone(), symptom });
    let load = second.load.map(|pc| (pc, Role::OperandLoad { operand }));
    let further = [(second.mma, Role::Product)].into_iter().chain(load).collect();
    second.exit.pending_finding(context, detail, further, second.load.into_iter().collect())
}
