//! Where each accumulator's results go in global memory.

use std::sync::Arc;

use lanescope_isa::{LANES, Pc};
use rustc_hash::FxHashMap;

use super::causes::orders;
use super::excuses::{is_dense, is_in_lane_order};
use super::findings::register_row;
use super::rulings::{Key, PendingFinding, Violation};
use super::{FragmentContext, Fragments, exhibits};
use crate::checks::fragments::origins::{Marks, Origin, Place, Point, Points, Source, Sum, TensorTable, results};
use crate::detail::{MmaOperand, RegisterTable, Role, RowTitle, StoreSymptom, WrongStore};
use crate::events::{MemoryAccess, Site};
use crate::report::finding_locations;
use crate::shadow::AccessBytes;
use crate::{Detail, Finding};

/// The instructions that results last went through.
#[derive(Clone, Copy, Debug)]
pub(super) struct StoreSite {
    pub(super) cluster: u64,
    pub(super) warp: u32,
    pub(super) store: Pc,
    /// If they were staged in shared memory: the load, and the store before it.
    pub(super) staging: Option<(Pc, Option<Pc>)>,
}

/// The results of one `mma`, as far as they have been stored in one tensor.
pub(super) struct Tile {
    number: usize,
    pub(super) sum: Arc<Sum>,
    pub(super) tensor: usize,
    /// For each result, where it went first.
    pub(super) places: Points,
    /// One that went to another place too.
    again: Option<(usize, Point)>,
    pub(super) marks: Marks,
    pub(super) exit: StoreSite,
}

#[derive(Default)]
pub(super) struct Tiles {
    open: Vec<Tile>,
    /// The positions of the tiles, by the numbers of the sum and the tensor.
    positions: FxHashMap<(usize, usize), usize>,
}

impl StoreSite {
    /// A finding with these places, and then `further` ones.
    pub(super) fn pending_finding(
        self,
        context: &FragmentContext,
        detail: Detail,
        further: Vec<(Pc, Role)>,
        loads: Vec<Pc>,
    ) -> PendingFinding {
        let (load, writer) = (self.staging.map(|staging| staging.0), self.staging.and_then(|staging| staging.1));
        let staged = [writer.map(|pc| (pc, Role::StagingWrite)), load.map(|pc| (pc, Role::StagingRead))];
        let grid = context.grid;
        let store = vec![(self.store, grid.warp_role(self.cluster, self.warp))];
        let locations = finding_locations(grid.program, store, staged.into_iter().flatten().chain(further));
        PendingFinding {
            finding: Finding::in_language(grid.program.language, detail, locations),
            picture: None,
            cluster: self.cluster,
            loads: loads.into_iter().chain(load).collect(),
            rests_on: None,
            is_tentative: false,
        }
    }

    pub(super) fn key(self, context: &FragmentContext, violation: Violation, tensor: usize) -> Key {
        // However many lines store it, an epilogue has one map.
        Key {
            violation,
            lines: [self.staging.map(|staging| context.line(staging.0)), None],
            families: [Some(tensor), None],
        }
    }
}

impl Tile {
    /// Whether a result may rightly go to several places, or to one that its coordinates do not tell.
    pub(super) fn is_free(&self) -> bool {
        let [a, b] = &self.sum.frame().form.factors;
        let is_symmetric = matches!(a.source, Source::Tensor(_)) && a.source == b.source;
        is_symmetric || self.marks.has(Marks::GATHERED | Marks::BLENDED)
    }

    /// Whether each of these axes of the destination is as long as one that tells the results apart, so that it has
    /// room for each once.
    fn is_tight(&self, tensor_table: &TensorTable, axes: Point) -> bool {
        let frame = self.sum.frame();
        let own = |side: usize| {
            tensor_table.axes_in(frame.first_line(side).map_or(0, |line| line.0.into()), frame.spreads[side].into())
        };
        tensor_table
            .axes_in(self.places.example(), axes)
            .all(|axis| own(0).chain(own(1)).any(|own| own.extent == axis.extent))
    }
}

impl Fragments<'_> {
    pub(super) fn store(&mut self, site: Site, access: &MemoryAccess, chunks: &AccessBytes<Origin>) {
        let (data, tensor_table) = (site.instruction.operands().data, &self.context.tensor_table);
        if self.origins.are_nothing(site.warp, data) {
            return;
        }
        let via = data.iter().find_map(|&slot| self.origins.held(site.warp, slot).via());
        let staging = via.and_then(|via| Some((via.pc, via.shared?.1)));
        let exit = StoreSite { cluster: site.cluster, warp: site.warp, store: site.pc, staging };
        let address_marks = self.origins.address_marks(site.warp, site.instruction.operands().address);
        let (mut places, mut last) = ([Origin::NONE; 16], None);
        for lane in access.lanes.iter() {
            let chunk = &chunks[lane][..access.bytes];
            chunk.iter().for_each(|origin| self.rulings.confirm(origin.marks()));
            tensor_table.read(access.addresses[lane], &mut places[..access.bytes]);
            let Some(info) = tensor_table.info(places[0]) else { continue };
            let (tensor, bytes) = (places[0].family(), info.element_bytes());
            for first in (0..access.bytes >> info.shift()).map(|element| element * bytes) {
                let (value, place) = (&chunk[first..][..bytes], places[first]);
                let origin = value[bytes - 1];
                let Place::Result { sum, row, column } = origin.place() else { continue };
                if origin.marks().suspicion() > 0 || value[0].bare() != origin.bare() || place.family() != tensor {
                    continue;
                }
                let position = match last {
                    Some((known, position)) if known == (sum, tensor) => position,
                    _ => last.insert(((sum, tensor), self.tile(sum, tensor, exit))).1,
                };
                let tile = &mut self.tiles.open[position];
                let (element, place) = (row * tile.places.columns + column, Point::from(place.0));
                match tile.places.points[element] {
                    0 => tile.places.points[element] = place,
                    known if known != place => _ = tile.again.get_or_insert((element, place)),
                    _ => {}
                }
                tile.marks = tile.marks | origin.marks() | address_marks;
            }
        }
    }

    fn tile(&mut self, number: usize, tensor: usize, exit: StoreSite) -> usize {
        *self.tiles.positions.entry((number, tensor)).or_insert_with(|| {
            let sum = self.origins.sums.get(number).clone();
            let matrix = results(self.origins.program, &sum);
            let places = Points { columns: matrix.columns, points: vec![0; matrix.holders.len()] };
            self.tiles.open.push(Tile { number, sum, tensor, places, again: None, marks: Marks::NONE, exit });
            self.tiles.open.len() - 1
        })
    }

    /// Judges the tiles of the sums that will not be stored any more.
    pub(super) fn settle(&mut self, is_over: impl Fn(usize) -> bool) {
        for tile in self.tiles.open.extract_if(.., |tile| is_over(tile.number)).collect::<Vec<_>>() {
            self.judge_tile(&tile);
        }
        self.tiles.positions =
            (self.tiles.open.iter().zip(0..)).map(|(tile, i)| ((tile.number, tile.tensor), i)).collect();
    }

    fn judge_tile(&mut self, tile: &Tile) {
        let (context, tensor_table, matrix) =
            (self.context, &self.context.tensor_table, results(self.origins.program, &tile.sum));
        let (heads, [down, along]) = tile.places.outline(tensor_table);
        if down & along == 0 {
            if let Some((element, again)) = tile.again.filter(|_| !tile.is_free()) {
                let axes = tensor_table.widen(again, again ^ tile.places.points[element]);
                if axes & !(down | along) == 0 && tile.is_tight(tensor_table, axes) {
                    let key = tile.exit.key(context, Violation::Repeated, tile.tensor);
                    return self.rulings.add_certain(key, || stored_twice(context, tile, element, again));
                }
            }
            return self.outputs.add(context, tile, Some((heads, [down, along])), &mut self.rulings);
        }
        // Value `i` of each lane goes where value `order[i]` went.
        let reordered = |order: &Vec<usize>| {
            let points =
                matrix.holders.iter().map(|&(lane, value)| tile.places.points[matrix.element(lane, order[value])]);
            Points { columns: matrix.columns, points: points.collect() }
        };
        let is_coherent = |places: &Points| {
            let (_, [down, along]) = places.outline(tensor_table);
            down & along == 0 && down != 0 && along != 0
        };
        let is_declared = context.intents.iter().any(|intent| intent.output() == tile.tensor);
        let is_prepacked = || {
            tile.exit.staging.is_none() && is_in_lane_order(tensor_table, &tile.places, matrix)
                || is_dense(tensor_table, &tile.places)
        };
        let repair =
            || (matrix.values() == 4).then(|| orders(4).into_iter().find(|order| is_coherent(&reordered(order))))?;
        let key = tile.exit.key(context, Violation::Scattered, tile.tensor);
        let is_excused = self.rulings.get(key).is_some()
            || !is_declared
                && (tensor_table.infos[tile.tensor].is_flat()
                    || is_prepacked()
                    || (tile.is_free() || !tile.is_tight(tensor_table, down & along)) && repair().is_none());
        if is_excused {
            self.rulings.excuse(key, super::excuses::Reason::Prepacked, None);
            return self.outputs.add(context, tile, None, &mut self.rulings);
        }
        self.rulings.add_certain(key, || scattered(context, tile, repair().map(|order| (reordered(&order), order))));
    }
}

fn wrong_store(context: &FragmentContext, tile: &Tile, symptom: StoreSymptom) -> PendingFinding {
    let tensor = context.tensor_table.infos[tile.tensor].tensor.name.clone();
    let detail = Detail::WrongStore(WrongStore { tensor, symptom });
    tile.exit.pending_finding(context, detail, vec![(tile.sum.pc, Role::Product)], Vec::new())
}

fn stored_twice(context: &FragmentContext, tile: &Tile, element: usize, again: Point) -> PendingFinding {
    let (tensor_table, frame, columns) = (&context.tensor_table, tile.sum.frame(), tile.places.columns);
    let (lane, value) = results(context.grid.program, &tile.sum).holders[element];
    let result = tensor_table.name(&[frame.point(element / columns, element % columns)], frame.form.blank());
    let elements = [tile.places.points[element], again].map(|place| tensor_table.name(&[place], 0));
    let picture = exhibits::stored(context, tile, |own| (own == element).then_some(None));
    PendingFinding {
        picture,
        ..wrong_store(context, tile, StoreSymptom::ResultTwice { result, lane, value, elements })
    }
}

fn scattered(context: &FragmentContext, tile: &Tile, repair: Option<(Points, Vec<usize>)>) -> PendingFinding {
    let (tensor_table, frame, matrix) =
        (&context.tensor_table, tile.sum.frame(), results(context.grid.program, &tile.sum));
    let held = frame.points(matrix);
    // Without a repair, the first result is taken to be in its place, and the first lane that does not fit it is shown.
    let first = tile.places.example();
    let mixed = tile.places.outline(tensor_table).1.into_iter().fold(!0, |both, axes| both & axes);
    let is_stray = |element: usize| {
        let (own, top) = (tile.places.points[element], tile.places.points[element % matrix.columns]);
        own != 0 && top != 0 && element >= matrix.columns && tensor_table.widen(first, own ^ top) & mixed != 0
    };
    let strays = |lane: usize| (0..matrix.values()).any(|value| is_stray(matrix.element(lane, value)));
    let picture = exhibits::stored(context, tile, |element| match &repair {
        Some((places, _)) => {
            (places.points[element] != tile.places.points[element]).then_some(Some(places.points[element]))
        }
        None => is_stray(element).then_some(None),
    });
    let lane = if repair.is_some() { 0 } else { (0..LANES).find(|&lane| strays(lane)).unwrap_or(0) };
    let table = |lane: usize| {
        let row = |title, grid, blank| register_row(tensor_table, title, (matrix, lane), grid, blank);
        let mut rows = vec![
            row(RowTitle::Held { lane: lane as u32 }, &held, frame.form.blank()),
            row(RowTitle::StoredIn, &tile.places, 0),
        ];
        if let Some((places, _)) = &repair {
            rows.push(row(RowTitle::BelongIn, places, 0));
        }
        RegisterTable { operand: MmaOperand::C, rows }
    };
    let tables = if lane == 0 { vec![table(0)] } else { vec![table(0), table(lane)] };
    let is_staged = repair.is_none() && tile.exit.staging.is_some();
    let order = repair.map(|(_, order)| order).filter(|_| matrix.registers() == 4);
    PendingFinding { picture, ..wrong_store(context, tile, StoreSymptom::Scattered { tables, order, is_staged }) }
}
